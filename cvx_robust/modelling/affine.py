"""Affine functions of the unknowns, in a form that keeps dense data dense and slices cheap."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from cvx_robust.numerics.arrays import EPS, Floats, Indices, Matrix, is_sparse

CANCELLED = 16 * EPS  # of a summand: a sum that small was meant to be zero


def _cleared(total: Floats, summand: Floats) -> Floats:
    """Left in, the rounding of x − x would be a coefficient, with which x could meet any limit."""
    return np.where(np.abs(total) < CANCELLED * np.abs(summand), 0.0, total)


class Part(NamedTuple):
    """The linear map x ↦ matrix·x[columns]. A matrix with one axis is a diagonal."""

    columns: Indices
    matrix: Matrix

    @property
    def is_diagonal(self) -> bool:
        """Whether each row has one entry, in a column of its own choosing."""
        return self.matrix.ndim == 1

    @property
    def n_entries(self) -> int:
        """The number of entries that are stored."""
        return int(self.matrix.size)

    def take(self, rows: Indices) -> "Part":
        """The chosen rows."""
        return Part(self.columns[rows] if self.is_diagonal else self.columns, self.matrix[rows])

    def times(self, factors: Floats) -> "Part":
        """Each row times its factor, or all times one number."""
        if factors.ndim and not self.is_diagonal:
            factors = factors[:, None]
        product = self.matrix * factors
        return Part(self.columns, product.tocsr() if is_sparse(product) else product)

    def mapped(self, M: Matrix) -> "Part":
        """M times this map."""
        if not self.is_diagonal:
            product = M @ self.matrix
            if not is_sparse(product):
                product = _cleared(product, abs(M) @ abs(self.matrix))
            return Part(self.columns, product)
        if (self.matrix == 1).all():
            return Part(self.columns, M)
        return Part(self.columns, (M * self.matrix).tocsr() if is_sparse(M) else M * self.matrix)

    def entries(self) -> tuple[Indices, Indices, Floats]:
        """The row, the column and the value of each entry."""
        if self.is_diagonal:
            return np.arange(len(self.columns)), self.columns, self.matrix
        if is_sparse(self.matrix):
            cells = self.matrix.tocoo()
            return cells.row, self.columns[cells.col], cells.data
        rows, columns = self.matrix.nonzero()
        return rows, self.columns[columns], self.matrix[rows, columns]

    def add_to(self, out: Floats, place: Indices) -> None:
        """Add this map to a dense matrix, in which unknown j has the column place[j]."""
        columns = place[self.columns]
        if self.is_diagonal:
            cells: Any = np.arange(len(columns)), columns
        elif not is_sparse(self.matrix) and (columns[1:] - columns[:-1] == 1).all():
            cells = np.s_[:, columns[0] : columns[-1] + 1]
        else:
            rows, columns, values = self.entries()
            np.add.at(out, cells := (rows, place[columns]), values)
            np.multiply.at(out, cells, _cleared(out[cells], values) != 0)
            return
        held = out[cells]
        out[cells] = _cleared(held + self.matrix, held) if held.any() else self.matrix


class Affine(NamedTuple):
    """The sum of the parts, plus a constant. Its rows are an expression's entries, in C order."""

    parts: tuple[Part, ...]
    constant: Floats

    @staticmethod
    def unknowns(first: int, size: int) -> "Affine":
        """x[first : first + size]."""
        return Affine((Part(np.arange(first, first + size), np.ones(size)),), np.zeros(size))

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.constant)

    def plus(self, other: "Affine") -> "Affine":
        """The sum, in which diagonals on the same columns are merged."""
        parts = list(self.parts)
        for new in other.parts:
            same = (i for i, old in enumerate(parts) if _same_diagonal(old, new))
            if (i := next(same, None)) is None:
                parts.append(new)
            else:
                parts[i] = Part(new.columns, _cleared(parts[i].matrix + new.matrix, new.matrix))
        return Affine(tuple(parts), self.constant + other.constant)

    def minus(self, other: "Affine") -> "Affine":
        """The difference."""
        return self.plus(other.times(-1.0))

    def times(self, factors: Floats | float) -> "Affine":
        """Each row times its factor, or all times one number."""
        by = np.asarray(factors)
        return Affine(tuple(part.times(by) for part in self.parts), self.constant * by)

    def take(self, rows: Indices) -> "Affine":
        """The chosen rows, which may repeat."""
        return Affine(tuple(part.take(rows) for part in self.parts), self.constant[rows])

    def mapped(self, M: Matrix) -> "Affine":
        """M times this function, for a dense or CSR matrix M."""
        constant = M @ self.constant if self.constant.any() else np.zeros(M.shape[0])
        return Affine(tuple(part.mapped(M) for part in self.parts), constant)

    def summed(self, groups: Indices, n_groups: int) -> "Affine":
        """The sum of the rows of each group."""
        if n_groups == 1:
            return self.mapped(np.ones((1, self.size)))
        cells = np.ones(self.size), (groups, np.arange(self.size))
        return self.mapped(csr_array(cells, shape=(n_groups, self.size)))


def _same_diagonal(a: Part, b: Part) -> bool:
    if not (a.is_diagonal and b.is_diagonal and a.columns[0] == b.columns[0]):
        return False
    return np.array_equal(a.columns, b.columns)


def stacked(functions: Sequence[Affine]) -> Affine:
    """The functions, one under another."""
    constant = np.concatenate([function.constant for function in functions])
    rows, columns, values = entries_of(functions)
    if not len(values):
        return Affine((), constant)
    used, columns = np.unique(columns, return_inverse=True)
    matrix = sparse_sum(rows, columns, values, (len(constant), len(used)))
    return Affine((Part(used, matrix),), constant)


def sparse_sum(rows: Matrix, columns: Matrix, values: Floats, shape: tuple[int, int]) -> Matrix:
    """The CSR matrix of these entries, in which repeated ones are summed."""
    cells = rows.astype(np.int32), columns.astype(np.int32)
    matrix = coo_array((values, cells), shape=shape).tocsr()
    if matrix.nnz < len(values):
        matrix.data = _cleared(matrix.data, coo_array((abs(values), cells), shape).tocsr().data)
    matrix.eliminate_zeros()
    return matrix


def entries_of(functions: Sequence[Affine]) -> tuple[Indices, Indices, Floats]:
    """The entries of the functions' matrices, one under another. Repeated ones are to be summed."""
    found, first = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))], 0
    for function in functions:
        for rows, columns, values in map(Part.entries, function.parts):
            found.append((rows + first, columns, values))
        first += function.size
    rows, columns, values = map(np.concatenate, zip(*found, strict=True))
    return rows, columns, values
