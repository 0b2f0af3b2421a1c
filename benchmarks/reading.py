"""Time `read_table` against `pandas.read_csv` on 1,000,000×10: python -m benchmarks.reading"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from cvx_robust.reading import read_table


def tables(n_rows=1_000_000):
    rng = np.random.default_rng(0)
    floats = pd.DataFrame(rng.normal(size=(n_rows, 10)), columns=list("abcdefghiy"))
    yield "17 digits", floats
    yield "4 decimals", floats.round(4)
    yield "whole numbers", (1000 * floats).astype(int)
    site, day = rng.choice(["north", "south"], n_rows), rng.integers(0, 9000, n_rows)
    gaps = floats.round(4).mask(rng.random(floats.shape) < 0.01)
    yield "text, dates, gaps", gaps.assign(a=site, b=day.astype("datetime64[D]").astype(str))


def main(repeats=5):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, table in tables():
            options = pa.csv.WriteOptions(quoting_style="none")
            pa.csv.write_csv(pa.Table.from_pandas(table), path, options)
            best = {read_table: np.inf, pd.read_csv: np.inf}
            for read in list(best) * repeats:  # in turns, so that both meet the same load
                start = time.perf_counter()
                read(path)
                best[read] = min(best[read], time.perf_counter() - start)
            ours, theirs = best.values()
            print(f"{name:18} {ours:.2f} s against {theirs:.2f} s: {ours / theirs:.2f} times")


if __name__ == "__main__":
    main()
