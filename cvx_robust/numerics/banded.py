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

    Line j of `factor` holds 1/d[j], and then the entries to the right of R[j, j].
    """

    def __init__(self, S: Matrix) -> None:
        self.S, self.factor = S, np.empty((S.shape[1], bandwidth(S)))
        counts = np.diff(S.indptr)
        self.singletons, longer = (
            np.flatnonzero(rows).astype(np.uint32) for rows in (counts == 1, counts > 1)
        )
        self.longer = longer[np.argsort(S.indices[S.indptr[longer]], kind="stable")]

    def factorise(self, weights: Floats, ridge: Floats) -> None:
        """Take D from `weights`. The ridge must be positive."""
        entries = self.S.indptr, self.S.indices, self.S.data
        _start(*entries, self.singletons, weights, ridge, self.factor)
        _rotate_in(*entries, self.longer, weights, self.factor)

    def solve(self, right: Floats) -> Floats:
        """The inverse times a vector, or times each row of a matrix."""
        solved = np.array(right, order="C")
        for substitute in (_forward, _backward):
            substitute(self.factor, solved.reshape(-1, len(self.factor)))
        return solved

    def half_solve(self, right: Floats) -> Floats:
        """H with H·Hᵀ = right·inverse·rightᵀ."""
        half = np.array(right, order="C")
        _forward(self.factor, half)
        half *= np.sqrt(self.factor[:, 0])
        return half


@kernel
def _start(
    starts: Indices,
    columns: Indices,
    values: Floats,
    singletons: Matrix,
    weights: Floats,
    ridge: Floats,
    factor: Floats,
) -> None:
    """The factor of the ridge and of the rows with one entry, which is a diagonal."""
    for j in range(len(factor)):
        for k in range(factor.shape[1]):
            factor[j, k] = 0.0 if k else ridge[j]
    for i in singletons:
        entry = np.uint64(starts[i])
        factor[np.uint64(columns[entry]), 0] += weights[i] * values[entry] ** 2


@allocating_kernel
def _rotate_in(
    starts: Indices,
    columns: Indices,
    values: Floats,
    rows: Matrix,
    weights: Floats,
    factor: Floats,
) -> None:
    """Rows come in the order of their first columns, so each meets only `width` lines of R."""
    row, one, reached = np.zeros(factor.shape[1]), np.uint64(1), np.uint64(0)
    for i in rows:
        begin, end = np.uint64(starts[i]), np.uint64(starts[i + 1])
        first, weight = np.uint64(columns[begin]), weights[i]
        for entry in range(begin, end):
            row[np.uint64(columns[entry]) - first] = values[entry]
        reached = max(reached, np.uint64(columns[end - one]) + one)
        span = reached - first
        for j in range(span):
            lead, line, row[j] = row[j], first + j, 0.0
            before = factor[line, 0]
            factor[line, 0] = pivot = before + weight * lead * lead
            if j + one < span and lead != 0.0:
                inverse = 1.0 / pivot
                keep, take = before * inverse, weight * lead * inverse
                weight *= keep
                for k in range(one, span - j):
                    value, held = row[j + k], factor[line, k]
                    row[j + k], factor[line, k] = value - lead * held, keep * held + take * value
    for j in range(len(factor)):
        factor[j, 0] = 1.0 / factor[j, 0]


@kernel
def _forward(factor: Floats, right: Floats) -> None:
    """Overwrite each row with R⁻ᵀ times it. The last entry found stays in a register."""
    n, width, one = np.uint64(factor.shape[0]), np.uint64(factor.shape[1]), np.uint64(1)
    for x in right[: len(right) * (width > one)]:
        last = x[0]
        for j in range(one, n):
            value = x[j]
            for k in range(one + one, min(width, j + one)):
                value -= factor[j - k, k] * x[j - k]
            x[j] = last = value - factor[j - one, 1] * last


@kernel
def _backward(factor: Floats, right: Floats) -> None:
    """Overwrite each row with R⁻¹·diag(1/d) times it."""
    n, width, one = np.uint64(factor.shape[0]), np.uint64(factor.shape[1]), np.uint64(1)
    for x in right:
        last = 0.0
        for done in range(n):
            j = n - one - done
            value = x[j] * factor[j, 0]
            for k in range(one + one, min(width, done + one)):
                value -= factor[j, k] * x[j + k]
            x[j] = last = value - factor[j, 1] * last if width > one else value
