"""A quadratic form as a sum of squares."""

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.sparse import csr_array, diags_array, eye_array

from cvx_robust.numerics.arrays import EPS, Matrix, dense, is_sparse
from cvx_robust.problems.impossible import Unreadable

ROOT_ERROR = 32 * EPS

_SEMIDEFINITE = 1e-13  # of the diagonal: a larger error is that of a negative eigenvalue
_FEW = 500  # columns up to which a sparse form is factorised as a dense one
_SHIFT = 16 * EPS  # of the diagonal: what lets a singular sparse form be factorised


def square_root(P: Matrix) -> Matrix:
    """R such that RᵀR is P, give or take `ROOT_ERROR` of its diagonal."""
    root, probe = _root(P), np.random.default_rng(0).standard_normal(P.shape[0])
    sizes = np.sqrt(np.abs(P.diagonal()))
    sizes[sizes == 0] = sizes.max() or 1.0
    error = (P + P.T) @ (probe / sizes) / 2 - (root @ (probe / sizes)) @ root
    if not np.abs(error / sizes).max() <= _SEMIDEFINITE * np.abs(probe).sum():
        raise Unreadable("quad_form of a matrix that is not semidefinite to its last digits")
    return root


def _root(P: Matrix) -> Matrix:
    sizes = np.sqrt(P.diagonal().clip(0.0))
    scaling = diags_array(1 / np.where(sizes > 0, sizes, np.inf))
    unit = scaling @ (P + P.T) @ scaling / 2
    if is_sparse(P) and len(sizes) > _FEW:
        return (_sparse_root(unit) @ diags_array(sizes)).tocsr()
    upper, pivots, rank, _ = dpstrf(dense(unit), tol=_SHIFT * len(sizes) ** 0.5 / 2)
    return np.triu(upper)[:rank, np.argsort(pivots)] * sizes


def _sparse_root(P: Matrix) -> Matrix:
    import qdldl

    identity = eye_array(P.shape[0])
    lower, pivots, order = qdldl.Solver((P + _SHIFT * identity).tocsc()).factors()
    upper = diags_array(np.sqrt(pivots.clip(0.0))) @ csr_array(lower + identity).T
    return upper.tocsr()[:, np.argsort(order)]
