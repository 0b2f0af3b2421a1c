"""A rough robust fit to centre the data on, and the small tools that whitened rows need."""

import numpy as np

from cvx_robust.data.rows import Block, divide_rows
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import EPS, Floats, Matrix, is_sparse
from cvx_robust.numerics.linear import weighted_gram
from cvx_robust.numerics.order import order_statistics, response_spread
from cvx_robust.numerics.pseudo_inverse import pseudo_inverse
from cvx_robust.numerics.whitening import Basis, basis_of
from cvx_robust.problems.scales import NORMAL_MAD

EXACT_SCALE = 1e-3  # of the response's spread: what stands in for the scale of an exact fit

_MAX_STEPS = 200
_SETTLED = 0.01  # of the median residual: a step after which the pilot is good enough
_ROUNDING = 2 * EPS  # of its terms: the error of a residual whose y and coef are rounded
_LAST_DIGITS = 16 * EPS  # of the response: a median residual that no step can reduce


class Standardised:
    """The rows of nonzero weight, whitened for a loss of r/spread, with their pilot fit.

    Moving the coefficients by T·b lowers r/spread by Q·b. The weights have a mean of 1.
    """

    def __init__(self, data: Block, spread: Floats) -> None:
        used = np.flatnonzero(data.row_weights())
        data, self.spread = data.take(used), spread[used]
        if not (np.isfinite(self.spread) & (self.spread > 0)).all():
            raise ValueError("spread must be positive and finite on every row of nonzero weight")
        self.X, self.y, self.mean_weight = data.X, data.y, data.row_weights().mean()
        self.weights = data.row_weights() / self.mean_weight
        least = self.spread.min()
        basis = basis_of(self.X, self.weights * (least / self.spread) ** 2)
        self.Q = divide_rows(whitened(basis, self.X), self.spread / least)
        self.T, self.collinear = basis.T * least, basis.collinear()
        self.pilot = self.T @ pilot_step(self.Q, self.y / self.spread, self.weights)

    def residuals(self, coef: Floats) -> Floats:
        """r/spread."""
        return (self.y - self.X @ coef) / self.spread


def pilot_step(Q: Matrix, y: Floats, weights: Floats) -> Floats:
    """A Huber fit of y on Q whose threshold follows the median residual down.

    No row's slope exceeds that median, so a value of 1e30 does no harm.
    """
    b, residuals = np.zeros(Q.shape[1]), y
    floor = _LAST_DIGITS * weighted_median(np.abs(y), weights)
    for _ in range(_MAX_STEPS):
        threshold = weighted_median(np.abs(residuals), weights)
        if threshold <= floor or not len(b):
            break
        share = weights * (threshold / np.maximum(np.abs(residuals), threshold))
        step = inverse_gram(Q, share) @ (Q.T @ (share * residuals))
        b = b + step
        residuals = y - Q @ b
        if weighted_median(np.abs(Q @ step), weights) < _SETTLED * threshold:
            break
    return b


def inverse_gram(Q: Matrix, weights: Floats) -> Floats:
    """A generalised inverse of Qᵀ·diag(weights)·Q that ignores directions without curvature."""
    return pseudo_inverse(weighted_gram(Q, weights))


def weighted_median(values: Floats, weights: Floats) -> float:
    """The least value with half of the weight at or below it; zero if there are none."""
    if not len(values):
        return 0.0
    return order_statistics(values.copy(), weights.copy(), weights.sum() / 2)[0]


def rounded_residuals(X: Matrix, y: Floats, coef: Floats) -> tuple[Floats, Floats]:
    """y − X·coef, and the error that rounding y and coef may leave in each."""
    return compensated.residuals(X, y, coef), _ROUNDING * (np.abs(y) + abs(X) @ np.abs(coef))


def distance(X: Matrix, y: Floats, coef: Floats, other: Floats) -> float:
    """The largest difference in fitted values, beyond rounding, in robust scales at `coef`."""
    if not len(y):
        return 0.0
    residuals, rounding = rounded_residuals(X, y, coef)
    typical = float(np.median(np.sort(np.abs(residuals))[min(len(coef), len(y) // 2) :]))
    is_exact = typical <= min(100 * np.median(rounding), EXACT_SCALE * response_spread(y))
    scale = (EXACT_SCALE * response_spread(y) if is_exact else typical / NORMAL_MAD) or 1.0
    return float(shifts(X, y, coef, other).max() / scale)


def shifts(X: Matrix, y: Floats, coef: Floats, other: Floats) -> Floats:
    """Each row's difference in fitted values, less what rounding the coefficients can cause."""
    rounding = rounded_residuals(X, y, coef)[1]
    moved = np.abs(compensated.residuals(X, np.zeros(len(y)), other, -coef))
    return np.maximum(moved - 2 * (rounding + np.median(rounding)), 0.0)


def whitened(basis: Basis, X: Matrix) -> Matrix:
    """X·T, sparse if X is."""
    Q = basis.transposed(X).T
    return Q.tocsr() if is_sparse(Q) else np.ascontiguousarray(Q)
