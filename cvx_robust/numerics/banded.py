"""Weighted least squares on a band, by Gentleman's rotations without square roots."""

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices, Matrix
from cvx_robust.numerics.compiling import allocating_kernel, kernel


def bandwidth(S: Matrix) -> int:
    """The most columns that a row of a CSR matrix spans."""
    S.sort_indices()
    starts, ends = S.indptr[:-1], S.indptr[1:]
    used = ends > starts
    return int((S.indices[ends[used] - 1] - S.indices[starts[used]]).max(initial=0)) + 1


class Band:
    """AᵀDA + ridge = Rᵀ·diag(d)·R, where R is upper triangular with ones on its diagonal.

    Line j of `factor` holds d[j], and then the entries to the right of R[j, j].
    """

    def __init__(self, S: Matrix) -> None:
        self.S, self.factor = S, np.empty((S.shape[1], bandwidth(S)))
        used = np.flatnonzero(np.diff(S.indptr))
        self.rows = used[np.argsort(S.indices[S.indptr[used]], kind="stable")]

    def factorise(self, weights: Floats, ridge: Floats) -> None:
        """Take D from `weights`. The ridge must be positive."""
        S = self.S
        _rotate_in(S.indptr, S.indices, S.data, self.rows, weights, ridge, self.factor)

    def solve(self, right: Floats) -> Floats:
        """The inverse times a vector, or times each row of a matrix."""
        solved = np.array(right, order="C")
        _substitute(self.factor, solved.reshape(-1, len(self.factor)))
        return solved


@allocating_kernel
def _rotate_in(
    starts: Indices,
    columns: Indices,
    values: Floats,
    rows: Indices,
    weights: Floats,
    ridge: Floats,
    factor: Floats,
) -> None:
    """Rows come in the order of their first columns, so each meets only `width` lines of R."""
    n, width = factor.shape
    for j in range(n):
        factor[j, 0] = ridge[j]
        for k in range(1, width):
            factor[j, k] = 0.0
    row = np.empty(width)
    for i in rows:
        first, weight = columns[starts[i]], weights[i]
        for k in range(width):
            row[k] = 0.0
        for entry in range(starts[i], starts[i + 1]):
            row[columns[entry] - first] = values[entry]
        for j in range(min(width, n - first)):
            lead, line = row[j], factor[first + j]
            if lead == 0.0:
                continue
            pivot = line[0] + weight * lead * lead
            inverse = 1.0 / pivot
            keep, take = line[0] * inverse, weight * lead * inverse
            line[0], weight = pivot, weight * keep
            for k in range(1, width - j):
                entry = row[j + k]
                row[j + k] = entry - lead * line[k]
                line[k] = keep * line[k] + take * entry
    for j in range(n):
        factor[j, 0] = 1.0 / factor[j, 0]


@kernel
def _substitute(factor: Floats, right: Floats) -> None:
    n, width = factor.shape
    for x in right:
        for j in range(n):
            value = x[j]
            for k in range(min(width - 1, j), 0, -1):
                value -= factor[j - k, k] * x[j - k]
            x[j] = value
        for j in range(n - 1, -1, -1):
            value = x[j] * factor[j, 0]
            for k in range(min(width - 1, n - 1 - j), 0, -1):
                value -= factor[j, k] * x[j + k]
            x[j] = value
