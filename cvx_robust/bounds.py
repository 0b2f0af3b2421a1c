"""The covariances against which Schuster measures estimators (section 2.3).

X is the full design: no intercept is added. The square roots of a bound's diagonal are the
root-mean-square errors of the coefficients.
"""

import math
from typing import Any

import numpy as np

from cvx_robust.data import validation
from cvx_robust.numerics.arrays import Floats, Mask, dense
from cvx_robust.numerics.whitening import whiten

__all__ = ["crb", "lad", "oracle"]


def oracle(X: Any, sigma: float = 1.0, outliers: Any = ()) -> Floats:
    """σ²(XₒᵀXₒ)⁻¹: the covariance of least squares on Xₒ, the rows that are free of outliers.

    Parameters
    ----------
    X : array of shape (N, p)
    sigma : float
        The standard deviation of the noise.
    outliers : row positions, or a boolean mask of length N

    Examples
    --------
    >>> oracle(np.ones((10, 1)), sigma=2.0, outliers=[3, 7])
    array([[0.5]])
    """
    X, sigma = checked_design(X), validation.number_in(sigma, "sigma")
    return _covariance(X[~_mask(outliers, len(X))], sigma)


def crb(X: Any, sigma: float = 1.0, outlier_variances: Any = None) -> Floats:
    """(XᵀC⁻¹X)⁻¹ with C = diag(σ² + σₙ²): the Cramér-Rao bound of the random model (eq. 17).

    Parameters
    ----------
    X : array of shape (N, p)
    sigma : float
        The standard deviation of the noise.
    outlier_variances : array of shape (N,), optional
        σₙ², zero for a clean row. Left out, no row is an outlier and the bound is σ²(XᵀX)⁻¹.

    Examples
    --------
    >>> crb(np.ones((4, 1)))
    array([[0.25]])
    >>> crb(np.ones((3, 1)), outlier_variances=[0, 0, 1])
    array([[0.4]])
    """
    X, sigma = checked_design(X), validation.number_in(sigma, "sigma")
    if outlier_variances is None:
        return _covariance(X, sigma)
    variances = validation.row_vector(outlier_variances, "outlier_variances", len(X))
    if not (variances >= 0).all():
        row = np.argmin(variances >= 0)
        raise ValueError(f"outlier_variances must be 0 or more, but row {row} has {variances[row]}")
    return _covariance(X, sigma, (sigma / np.hypot(sigma, np.sqrt(variances))) ** 2)


def lad(X: Any, sigma: float = 1.0, outliers: Any = ()) -> Floats:
    """(π/2)·σ²(XₒᵀXₒ)⁻¹(XᵀX)(XₒᵀXₒ)⁻¹: LAD's covariance in large samples of Gaussian noise.

    Without outliers this is (π/2)·σ²(XᵀX)⁻¹. Outliers are taken to be gross and as often positive
    as negative: their scores are as large as any row's, and they add no density at zero. The
    arguments are those of `oracle`.

    Examples
    --------
    >>> (lad(np.ones((4, 1))) / crb(np.ones((4, 1)))).round(4)
    array([[1.5708]])
    """
    X, sigma = checked_design(X), validation.number_in(sigma, "sigma")
    root = inverse_root(X[~_mask(outliers, len(X))])
    half = sigma * root @ (X @ root).T
    return math.pi / 2 * half @ half.T


def inverse_root(X: Floats, weights: Floats | None = None) -> Floats:
    """T with T·Tᵀ = (XᵀWX)⁻¹, found without forming that ill-conditioned product."""
    n = len(X) if weights is None else np.count_nonzero(weights)
    if n < X.shape[1]:
        raise ValueError(f"{n} clean rows cannot determine {X.shape[1]} coefficients")
    basis, Qt = whiten(X, weights)
    if basis.null is not None:
        columns = sorted({column for group in basis.collinear() for column in group})
        raise ValueError(f"no finite bound: columns {columns} of X are collinear on the clean rows")
    gram = (Qt if weights is None else Qt * weights) @ Qt.T
    return basis.T @ np.linalg.inv(np.linalg.cholesky(gram)).T


def _covariance(X: Floats, sigma: float, weights: Floats | None = None) -> Floats:
    root = sigma * inverse_root(X, weights)
    return root @ root.T


def checked_design(X: Any) -> Floats:
    """X as a dense matrix of finite numbers."""
    X = dense(validation.design_matrix(X))
    validation.check_finite(X, "X")
    return X


def _mask(outliers: Any, n: int) -> Mask:
    given = np.asarray(outliers)
    if given.dtype == bool and given.shape == (n,):
        return given
    if given.size and given.dtype.kind not in "iu":
        raise ValueError(f"outliers must be row positions, or a boolean mask of length {n}")
    outside = given[(given < 0) | (given >= n)]
    if outside.size:
        raise ValueError(f"outliers has the position {outside[0]}, but X has rows 0 to {n - 1}")
    return np.isin(np.arange(n), given)
