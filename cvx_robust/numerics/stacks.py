"""A matrix of dense rows above sparse ones, such as a design above its constraints."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack

from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, Indices, Matrix, dense, is_sparse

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
        if self.bottom is None:
            return self.top @ x
        return np.concatenate([self.top @ x, self.bottom @ x]) if self.split else self.bottom @ x

    def moments(self, u: Floats) -> Floats:
        """Aᵀu."""
        if self.bottom is None:
            return u @ self.top
        lower = self._bottom_transposed @ u[self.split :]
        return lower + u[: self.split] @ self.top if self.split else lower

    @cached_property
    def _bottom_transposed(self) -> Matrix:
        assert self.bottom is not None
        return self.bottom.T

    def exact_residuals(self, target: Floats, x: Floats) -> Floats:
        """target − A·x, in compensated arithmetic."""
        parts = zip(self.blocks, np.split(target, [self.split]), strict=False)
        return np.concatenate([compensated.residuals(block, part, x) for block, part in parts])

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
    def sizes(self) -> "Stack":
        """The absolute values."""
        if (B := self.bottom) is None:
            return Stack(np.abs(self.top))
        return Stack(np.abs(self.top), csr_array((np.abs(B.data), B.indices, B.indptr), B.shape))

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
