"""Units for the rows and columns of a matrix, in which its entries are all of one size."""

from typing import NamedTuple

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.stacks import Stack

_ROUNDS = 200
_BALANCED = 1.3  # the ratio of the columns' largest and least change at which balancing stops
_ROUNDING = 1e-14  # of the other groups' sizes: those of a group that were meant to be zero
_ALONE = 1e-6  # the say of a row with one entry, which any unit of its column would suit


class Units(NamedTuple):
    """A change of each x by its unit in `columns` changes A·x by about its unit in `rows`."""

    rows: Floats
    columns: Floats


def balanced(A: Stack, sizes: Floats) -> Units:
    """Sinkhorn's balancing, after which each row sums to 1 and the columns' entries are alike.

    That leaves one factor free in each group of columns that shares no row with the others. It is
    set so that the rows' positive `sizes` have the same median in every group.
    """
    rows, columns = _sinkhorn(A)
    if A.counts.max(initial=0) < A.shape[1]:
        row_groups, column_groups = _groups(A)
        if column_groups.any():
            factors = _medians(sizes / rows, row_groups, len(columns) + 1)
            rows, columns = rows * factors[row_groups], columns * factors[column_groups]
    return Units(rows, columns)


def _sinkhorn(A: Stack) -> tuple[Floats, Floats]:
    say = np.where(A.counts > 1, 1.0, _ALONE)
    n_entries = say[: A.split] @ (A.top != 0).astype(float)
    if A.bottom is not None:
        repeated = np.repeat(say[A.split :], A.counts[A.split :])
        n_entries += np.bincount(A.bottom.indices, repeated, A.shape[1])
    columns, per_row = np.ones(len(n_entries)), say
    for turn in range(_ROUNDS):
        sums = A.moment_terms(per_row)
        last, columns = columns, np.divide(n_entries, sums, out=columns.copy(), where=sums > 0)
        rows = A.terms(columns)
        rows[rows == 0] = 1.0
        change = columns / last
        if turn and change.max() < _BALANCED * change.min():
            break
        per_row = say * A.counts / rows
    return rows, columns


def _medians(values: Floats, groups: Indices, n_groups: int) -> Floats:
    """Each group's median positive value; for a group without any, that of the others."""
    values, groups = values[values > 0], groups[values > 0]
    if not len(values):
        return np.ones(n_groups)
    counts = np.bincount(groups, minlength=n_groups)
    middles = (np.cumsum(counts) - counts + (counts - 1) // 2)[counts > 0]
    found = values[np.lexsort((values, groups))[middles]]
    usual = np.sort(found)[(len(found) - 1) // 2]
    medians = np.full(n_groups, usual)
    medians[counts > 0] = np.where(found > _ROUNDING * usual, found, usual)
    return medians


def _groups(A: Stack) -> tuple[Indices, Indices]:
    """For each row and column, the first column of its group. An empty row gets one more."""
    m, n = A.shape
    leaders, firsts = np.arange(n + 1), np.full(m, n)
    rows, columns = np.nonzero(A.top)
    if A.bottom is not None:
        rows = np.append(rows, np.repeat(np.arange(A.split, m), A.counts[A.split :]))
        columns = np.append(columns, A.bottom.indices)
    _unite(np.ascontiguousarray(rows), np.ascontiguousarray(columns), firsts, leaders)
    return leaders[firsts], leaders[:n]


@kernel
def _leader(leaders: Indices, j: int) -> int:
    while leaders[j] != j:
        leaders[j] = leaders[leaders[j]]
        j = leaders[j]
    return j


@kernel
def _unite(rows: Indices, columns: Indices, firsts: Indices, leaders: Indices) -> None:
    for k in range(len(rows)):
        i = rows[k]
        firsts[i] = columns[k] if firsts[i] == len(leaders) - 1 else firsts[i]
        a, b = _leader(leaders, firsts[i]), _leader(leaders, columns[k])
        leaders[max(a, b)] = min(a, b)
    for j in range(len(leaders)):
        leaders[j] = leaders[leaders[j]]
