"""A quadratic form as a sum of squares."""

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.sparse import csr_array, diags_array, eye_array

from cvx_robust.numerics.arrays import EPS, Matrix, dense, is_sparse

_FEW = 500  # columns up to which a sparse form is factorised as a dense one
_SHIFT = 16 * EPS  # of the diagonal: what lets a singular sparse form be factorised


def square_root(P: Matrix) -> Matrix:
    """R with RᵀR = P to rounding, for a positive semidefinite P."""
    sizes = np.sqrt(P.diagonal().clip(0.0))
    scaling = diags_array(1 / np.where(sizes > 0, sizes, np.inf))
    unit = scaling @ (P + P.T) @ scaling / 2
    if is_sparse(P) and len(sizes) > _FEW:
        return (_sparse_root(unit) @ diags_array(sizes)).tocsr()
    upper, pivots, rank, _ = dpstrf(dense(unit), tol=_SHIFT * len(sizes))
    return np.triu(upper)[:rank, np.argsort(pivots)] * sizes


def _sparse_root(P: Matrix) -> Matrix:
    import qdldl

    identity = eye_array(P.shape[0])
    lower, pivots, order = qdldl.Solver((P + _SHIFT * identity).tocsc()).factors()
    upper = diags_array(np.sqrt(pivots.clip(0.0))) @ csr_array(lower + identity).T
    return upper.tocsr()[:, np.argsort(order)]
