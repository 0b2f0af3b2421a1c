"""A robust spread of each column, by which a lasso standardises them."""

import numpy as np

from cvx_robust.numerics.arrays import Floats, Matrix, dense, is_sparse
from cvx_robust.numerics.order import spread_indices

_REACH = 4.5  # median absolute deviations, which are 3 standard deviations of normal data
_SAMPLE = 201  # rows that place the limits
_BLOCK_ENTRIES = 1 << 20


def column_spreads(X: Matrix) -> Floats:
    """Standard deviations after winsorising, which leaves a dummy or a sparse column as it is.

    A constant column gets its size, and a column of zeros 1.
    """
    (n, p), spreads = X.shape, np.zeros(X.shape[1])
    full = np.arange(p)
    if is_sparse(X):
        full = np.flatnonzero(2 * np.bincount(X.indices, minlength=p) >= n)
        spreads = np.sqrt(np.maximum((X * X).mean(axis=0) - X.mean(axis=0) ** 2, 0.0))
    sample = spread_indices(n, min(n, _SAMPLE))
    for block in np.array_split(full, n * len(full) // _BLOCK_ENTRIES + 1):
        values = dense(X[:, block])
        centres = np.median(values[sample], axis=0)
        values = values - centres
        limits = _REACH * np.median(np.abs(values[sample]), axis=0)
        limits[limits == 0] = np.inf
        found = values.clip(-limits, limits).std(axis=0)
        spreads[block] = np.where(found > 0, found, np.abs(centres))
    return np.where(spreads > 0, spreads, 1.0)
