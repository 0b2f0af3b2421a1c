"""A whitened design Q = X·T that is never formed, which spares a copy of a large X."""

from functools import cached_property

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices, Matrix
from cvx_robust.numerics.linear import product, row_sum, weighted_gram
from cvx_robust.numerics.whitening import Basis, basis_of, whiten

_LARGE = 1_000_000  # entries, from which a pass over X takes far longer than a call from Python
_CURVED = 1e-6  # of the largest curvature: a smaller one needs the rows whitened before the sum
_BLOCK = 4096  # rows that are whitened at a time


class Implicit:
    """Qᵀ, for products with vectors, samples of rows and Gram matrices."""

    __array_ufunc__ = None  # so that an array leaves `array @ self` to this class

    def __init__(self, X: Floats, T: Floats) -> None:
        self.X, self.transform, self.shape = X, T, (T.shape[1], len(X))

    def __matmul__(self, u: Floats) -> Floats:
        return self.transform.T @ row_sum(self.X, u)

    def __rmatmul__(self, b: Floats) -> Floats:
        return product(self.X, self.transform @ b)

    def take(self, index: Indices, axis: int = 1) -> Floats:
        """Qᵀ for these rows of X, as `ndarray.take` gives it."""
        return self.transform.T @ self.X[index].T

    @cached_property
    def squared_lengths(self) -> Floats:
        """Those of the rows of Q."""
        starts = range(0, len(self.X), _BLOCK)
        parts = (self.transform.T @ self.X[start : start + _BLOCK].T for start in starts)
        return np.concatenate([squared_lengths(part) for part in parts])

    def gram(self, weights: Floats) -> Floats:
        """Qᵀ·diag(weights)·Q."""
        if weights.min() >= 0:
            gram = self.transform.T @ weighted_gram(self.X, weights) @ self.transform
            curvatures = np.linalg.eigvalsh(gram)
            if (curvatures > _CURVED * curvatures[-1:]).all():
                return gram
        used, gram = np.flatnonzero(weights != 0), np.zeros((self.shape[0],) * 2)
        for start in range(0, len(used), _BLOCK):
            index = used[start : start + _BLOCK]
            part = self.take(index)
            gram += (part * weights[index]) @ part.T
        return gram


def whiten_lazily(X: Matrix, weights: Floats | None) -> tuple[Basis, Matrix]:
    """As `whiten`, with an `Implicit` Qᵀ if X is large, dense and well conditioned."""
    if X.size < _LARGE:
        return whiten(X, weights)
    basis = basis_of(X, weights)
    return basis, deferred(basis, X)


def deferred(basis: Basis, X: Matrix) -> Matrix:
    """Qᵀ, which is `Implicit` where that loses neither time nor digits."""
    return Implicit(X, basis.T) if X.size >= _LARGE and basis.is_benign(X) else basis.transposed(X)


def formed(Qt: Matrix) -> Matrix:
    """Qᵀ as a matrix."""
    return Qt.transform.T @ Qt.X.T if isinstance(Qt, Implicit) else Qt


def squared_lengths(Qt: Matrix) -> Floats:
    """Those of the rows of a dense Q, which are N times their leverages."""
    return Qt.squared_lengths if isinstance(Qt, Implicit) else np.einsum("ji,ji->i", Qt, Qt)
