"""Data for the tests of Dask input, and a count of the passes over it."""

import dask.array as da
import numpy as np
import pandas as pd


def contaminated(n, p=4, seed=0):
    """A tenth of the rows are outliers, and they all come first."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    y = 1 + X @ np.arange(1.0, p + 1) + rng.normal(size=n)
    y[: n // 10] += 30 + 5 * rng.normal(size=n // 10)
    return X, y


def uneven(X, *vectors):
    """Chunks of very different sizes, the first and one more of them empty."""
    n = len(X)
    lengths = (0, n // 10, 3, 0, n // 2, n - n // 10 - 3 - n // 2)
    return [da.from_array(a, chunks=(lengths, *a.shape[1:])) for a in (X, *vectors)]


class Counted:
    """X and y from chunks that count how often they are made, on a scheduler in this process."""

    def __init__(self, X, y, n_chunks=5):
        table, reads = np.column_stack([X, y]), []
        self.reads, self.n_chunks = reads, n_chunks

        def read(index):
            reads.append(index[0])
            return table[index]

        rows = da.arange(len(y), chunks=-(-len(y) // n_chunks))
        chunks = rows.chunks[0], (table.shape[1],)
        lazy = rows.map_blocks(read, new_axis=1, chunks=chunks, meta=table[:0], name=f"r{id(self)}")
        self.X, self.y = lazy[:, :-1], lazy[:, -1]

    def passes(self):
        """The passes since the last call."""
        count = len(self.reads) / self.n_chunks
        self.reads.clear()
        return count


def plant_frame(n):
    """The site "annex" and the earliest time occur only in the last rows."""
    X, y = contaminated(n, 1)
    rng = np.random.default_rng(1)
    site = rng.choice(["north", "south"], n).astype(object)
    site[-5:] = "annex"
    when = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(1, 10**6, n), "s")
    frame = pd.DataFrame({"x": X[:, 0], "site": site, "when": when})
    frame.loc[n - 7, "when"] = pd.Timestamp("2023-12-31")
    return frame.assign(shift=rng.integers(1, 4, n), y=y + 2 * (site == "south"))
