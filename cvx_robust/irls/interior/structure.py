"""The choice of a factorisation from the places of a matrix's entries."""

import numpy as np
from scipy.sparse.csgraph import reverse_cuthill_mckee

from cvx_robust.irls.interior.steps import (
    BandedStep,
    DenseStep,
    LongColumnsStep,
    LongRowsStep,
    SparseStep,
    Step,
)
from cvx_robust.numerics.arrays import MAX_COLUMNS, Indices, Matrix
from cvx_robust.numerics.banded import bandwidth
from cvx_robust.numerics.grams import gram_pattern
from cvx_robust.numerics.order import spread_indices
from cvx_robust.numerics.stacks import Stack

_FEW_COLUMNS = 100  # up to which no structure repays its overhead
_NARROW = 16  # the widest band for which rotations beat a sparse factorisation
_FILLED = 0.05  # the share of entries from which a Gram matrix fills in anyway
_LONG_ROWS = (5, 20, 100, 1000)  # entries
_LONG = 0.2  # the share of entries from which a column counts as dense


def step_for(A: Stack) -> Step:
    """The quickest step for this matrix."""
    n = A.shape[1]
    if A.bottom is None or n <= _FEW_COLUMNS or A.split > n / 2:
        return _dense_step(A)
    inner = _sparse_step(A.bottom)
    if isinstance(inner, DenseStep):
        return DenseStep(A)
    return LongRowsStep(A, inner) if A.split else inner


def _dense_step(A: Stack) -> Step:
    if A.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"the model has {A.shape[1]:,} unknowns in dense rows, past the limit of "
            f"{MAX_COLUMNS:,}: give sparse data as SciPy sparse matrices"
        )
    return DenseStep(A)


def _sparse_step(S: Matrix, may_absorb: bool = True) -> Step:
    m, n = S.shape
    A = Stack(np.empty((0, n)), S)
    if bandwidth(S) <= _NARROW:
        return BandedStep(A)
    is_long = np.bincount(S.indices, minlength=n) > _LONG * m
    if may_absorb and 0 < np.count_nonzero(is_long) < n / 2:
        long, short = np.flatnonzero(is_long), np.flatnonzero(~is_long)
        inner = _sparse_step(S[:, short], may_absorb=False)
        if not isinstance(inner, DenseStep):
            return LongColumnsStep(A, long, short, inner)
    most, long = _FILLED * n * n if n <= MAX_COLUMNS else np.inf, long_rows(A)
    short = S[np.setdiff1d(np.arange(m), long, True)] if len(long) else S
    if short.nnz * int(A.counts.max()) > most and gram_pattern(_sample(short)).nnz > most:
        return DenseStep(A)
    if A.counts.max() <= _NARROW and (order := _banded_order(S)) is not None:
        return BandedStep(A, order)
    step = SparseStep(A, long)
    return DenseStep(A) if most < np.inf and step.solver.factors()[0].nnz > 4 * most else step


def long_rows(A: Stack) -> Indices:
    """The rows to keep out of the Gram matrix: the longest, but fewer than the columns."""
    for least in _LONG_ROWS:
        if len(rows := np.flatnonzero(A.counts >= least)) <= A.shape[1]:
            return rows
    return rows[:0]


def _banded_order(S: Matrix) -> Indices | None:
    pattern = gram_pattern(S)
    order = reverse_cuthill_mckee(pattern, symmetric_mode=True)
    places = np.argsort(order)
    spans = np.repeat(places, np.diff(pattern.indptr)) - places[pattern.indices]
    return order if spans.max() < _NARROW else None


def _sample(S: Matrix) -> Matrix:
    """About as many rows as could fill the Gram matrix."""
    m, n = S.shape
    size = int(0.2 * (n * m / S.nnz) ** 2) + 1
    return S[spread_indices(m, size)] if size < m else S
