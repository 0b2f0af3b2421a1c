"""A robust spread of each column, by which a lasso standardises them."""

import numpy as np

from cvx_robust.numerics.arrays import Floats, Matrix, dense, is_sparse
from cvx_robust.numerics.order import spread_indices

# A narrower limit would shorten the tail of a skewed column, and so let it off its penalty.
_SHARE, _REACH = 0.95, 6.0  # this quantile of the deviations, times this
_SAMPLE = 201  # rows that place the limits
_BLOCK_ENTRIES = 1 << 20


def column_spreads(X: Matrix) -> Floats:
    """Standard deviations with wild entries clipped. A column that is mostly one value has none.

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
        typical, high = np.quantile(np.abs(values[sample]), [0.5, _SHARE], axis=0)
        limits = np.where(typical > 0, _REACH * high, np.inf)
        found = values.clip(-limits, limits).std(axis=0)
        spreads[block] = np.where(found > 0, found, np.abs(centres))
    return np.where(spreads > 0, spreads, 1.0)
