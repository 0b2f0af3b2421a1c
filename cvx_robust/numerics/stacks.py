"""A matrix of dense rows above sparse ones, such as a design above its constraints."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack

from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, Indices, Matrix, dense, is_sparse
from cvx_robust.numerics.compiling import kernel

SMALL = 30_000  # entries up to which a sparse matrix costs more in overhead than it saves


class Stack:
    """`top` is a dense matrix, which may have no rows. `bottom` is a CSR matrix, or None."""

    def __init__(self, top: Floats, bottom: Matrix | None = None) -> None:
        self.top, self.bottom = top, bottom if bottom is not None and bottom.shape[0] else None
        self.split = len(top)
        self.shape = len(top) + (0 if bottom is None else bottom.shape[0]), top.shape[1]

    @staticmethod
    def of(blocks: Sequence[Matrix]) -> "Stack":
        """The blocks in their order. All from the first sparse one on are held as sparse."""
        n, size = blocks[0].shape[1], sum(block.shape[0] for block in blocks)
        n_dense = next((i for i, block in enumerate(blocks) if is_sparse(block)), len(blocks))
        if n * (size - sum(map(len, blocks[:n_dense]))) <= SMALL:
            n_dense = len(blocks)
        upper, lower = [dense(block) for block in blocks[:n_dense]], blocks[n_dense:]
        top = np.empty((sum(map(len, upper)), n), order="F")
        if upper:
            np.concatenate(upper, out=top)
        if len(lower) > 1:
            lower = [vstack([csr_array(block) for block in lower], format="csr")]
        return Stack(top, *lower)

    @property
    def blocks(self) -> list[Matrix]:
        """The dense block, and the sparse one if there is any."""
        return [self.top] if self.bottom is None else [self.top, self.bottom]

    def __matmul__(self, x: Floats) -> Floats:
        return self._product(self.top, x, False)

    def terms(self, x: Floats) -> Floats:
        """|A|·|x|: the size of the terms of A·x."""
        return self._product(self._top_sizes, np.abs(x), True)

    def moments(self, u: Floats) -> Floats:
        """Aᵀu."""
        return self._moments(self.top, u, False)

    def moment_terms(self, u: Floats) -> Floats:
        """|A|ᵀ|u|."""
        return self._moments(self._top_sizes, np.abs(u), True)

    @cached_property
    def _top_sizes(self) -> Floats:
        return np.abs(self.top)

    def _product(self, top: Floats, x: Floats, of_sizes: bool) -> Floats:
        if (B := self.bottom) is None:
            return top.dot(x)
        out = np.empty(self.shape[0])
        if self.split:
            top.dot(x, out=out[: self.split])
        _row_sums(B.indptr, B.indices, B.data, of_sizes, x, out[self.split :])
        return out

    def _moments(self, top: Floats, u: Floats, of_sizes: bool) -> Floats:
        if (B := self.bottom) is None:
            return u.dot(top)
        out = u[: self.split].dot(top) if self.split else np.zeros(self.shape[1])
        _add_column_sums(B.indptr, B.indices, B.data, of_sizes, u[self.split :], out)
        return out

    def exact_residuals(self, target: Floats, x: Floats) -> Floats:
        """target − A·x, in compensated arithmetic."""
        parts = zip(self.blocks, (target[: self.split], target[self.split :]), strict=False)
        found = [compensated.residuals(block, part, x) for block, part in parts if len(part)]
        return found[0] if len(found) == 1 else np.concatenate([target[:0], *found])

    def exact_imbalance(self, u: Floats, cost: Floats) -> Floats:
        """Aᵀu − cost, in compensated arithmetic."""
        total, error = -cost, np.zeros(len(cost))
        for block, part in zip(self.blocks, (u[: self.split], u[self.split :]), strict=False):
            if len(part):
                compensated.moments(block, part, total, error)
        return total + error

    def __getitem__(self, rows: Indices) -> "Stack":
        """The rows at these positions, which must rise."""
        upper, lower = np.split(rows, [np.searchsorted(rows, self.split)])
        top = self.top.T.take(upper, axis=1).T
        return Stack(top, None if self.bottom is None else self.bottom[lower - self.split])

    @cached_property
    def counts(self) -> Indices:
        """The number of entries in each row."""
        upper = (self.top != 0).sum(axis=1, dtype=np.int32)
        return upper if self.bottom is None else np.append(upper, np.diff(self.bottom.indptr))

    def singletons(self, among: Indices) -> tuple[Indices, Indices, Floats]:
        """Which of these rows have one entry, with its column and its value."""
        rows = among[self.counts[among] == 1]
        upper = self.top[rows[rows < self.split]]
        columns, values = (upper != 0).argmax(axis=1), upper.sum(axis=1)
        if (B := self.bottom) is None:
            return rows, columns, values
        places = B.indptr[rows[len(upper) :] - self.split]
        return rows, np.append(columns, B.indices[places]), np.append(values, B.data[places])

    def as_dense(self) -> Floats:
        """All rows as one array."""
        return self.top if self.bottom is None else np.vstack([self.top, self.bottom.toarray()])

    def as_sparse(self) -> Matrix:
        """All rows as one CSR matrix."""
        if not self.split and self.bottom is not None:
            return self.bottom
        return vstack([csr_array(block) for block in self.blocks], format="csr")


# SciPy's own products spend 10 µs on each call, which is most of the time of a small model.


@kernel
def _row_sums(
    starts: Indices, columns: Indices, values: Floats, of_sizes: bool, x: Floats, out: Floats
) -> None:
    entry = np.uint64(0)
    for i in range(len(out)):
        total, end = 0.0, np.uint64(starts[i + 1])
        while entry < end:
            total += (abs(values[entry]) if of_sizes else values[entry]) * x[
                np.uint64(columns[entry])
            ]
            entry += np.uint64(1)
        out[i] = total


@kernel
def _add_column_sums(
    starts: Indices, columns: Indices, values: Floats, of_sizes: bool, u: Floats, out: Floats
) -> None:
    entry = np.uint64(0)
    for i in range(len(u)):
        factor, end = u[i], np.uint64(starts[i + 1])
        while entry < end:
            out[np.uint64(columns[entry])] += factor * (
                abs(values[entry]) if of_sizes else values[entry]
            )
            entry += np.uint64(1)
