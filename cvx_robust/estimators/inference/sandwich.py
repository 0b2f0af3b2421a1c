"""The default covariance, B⁻¹MB⁻¹, which holds under uneven noise and with few rows.

The bread B sums slope·xxᵀ and the meat M sums ψ²·xxᵀ. A row's own slope and ψ² are noisy, so each
is drawn towards the average of all rows as far as its leverage says that few rows are like it.
What noise remains lowers each coefficient's degrees of freedom, by Satterthwaite's rule. The
constants were chosen by simulation; benchmarks/intervals.py measures them on other samples.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvx_robust.estimators.inference.sums import (
    LEAST_EIGENVALUE,
    LEAST_FREE,
    Covariance,
    Sums,
    inverse_of,
    leverage_excess,
)
from cvx_robust.estimators.limits import ROUNDING_MARGIN
from cvx_robust.losses import Loss
from cvx_robust.numerics.arrays import Floats, Matrix

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_CLEAR = 3.5, 7.0  # standard deviations that make an outlier sure, among many rows and among few
_WILD = 4.0  # the distance beyond which a row would decide a coefficient alone, if it were kept
_FEWEST_DOF = 2.0  # below this, Satterthwaite's rule fails and intervals grow without bound
_MOST_CORRECTION = 1.6  # for p/n, whose formula fails where few rows have curvature
_MOST_DISTANCE = 1e6  # beyond which a row adds nothing, and its square could overflow
_FEWEST = 5  # rows beyond the coefficients, among which an outlier can stand out
_LEAST_BREAD = 0.3  # of its expected value, to which a few rows on a falling ψ can bring it


class Caution(NamedTuple):
    """The powers of a row's excess leverage, and the factors on two other doubts."""

    even_power: int
    uneven_power: int
    slope_noise: float
    rejections: float


SMOOTH = Caution(3, 2, 0.3, 2.0)
HARD = Caution(5, 3, 0.7, 6.0)  # a threshold follows a far row or drops it, which hides its noise


def sandwich(fit: "Fit", sums: Sums, caution: Caution = SMOOTH) -> Covariance:
    """The sandwich of a loss that has a ψ′."""
    loss, (prior, spread) = fit.score.loss, fit.score.factors()
    n, p, weights = sums.n, sums.rank, fit.weights
    u, levels = fit.standardized / spread, fit.row_noise / fit.scale
    psi, own = sums.each(loss.psi, u) * spread, _slopes(loss, sums, u, levels) * prior
    # `distance` is the variance of a row's fitted value over that of the noise.
    distance = sums.distances(weights)
    leverage = np.minimum(distance * weights, 1.0)
    free, is_even = np.maximum(1 - leverage, LEAST_FREE), np.isscalar(levels)
    # What ψ′ and ψ² should be, up to a factor, and how far that is to stand in for the row's ψ².
    if is_even:
        slope, square, pooling = weights, (weights / prior) ** 2, leverage**8
    else:
        slope, square = _expected(loss, sums, levels, 1.0 if loss.convex else ~fit.is_outlier)
        slope, pooling = slope * prior, leverage
    mean_own, mean_slope, mean_weight, mean_free, seen, expected, kept = sums.means(
        own, slope, weights, free * weights, psi**2, square * free, ~fit.rejected * 1.0
    )

    slope = slope * max(mean_own / mean_slope, 0.1)
    bread, smooth = sums.grams(free * own + leverage * slope, slope)
    inverse = inverse_of(_at_least(bread, _LEAST_BREAD * smooth))

    excess = leverage_excess(free, mean_free / mean_weight)
    power = caution.even_power if is_even else caution.uneven_power
    # With many columns, leverage says less of a row's noise. Only a convex loss can rely on that.
    excess = excess ** (power - 2 * p / n if loss.convex and is_even else power)
    terms = (1 - pooling) * psi**2 / free * excess + pooling * square * seen / expected
    # Rows that tie on the fit, such as a category of zeros, do not show that they have no noise.
    tied = abs(fit.scaled_residuals) <= ROUNDING_MARGIN * fit.rounding
    terms = np.where(tied, np.maximum(terms, leverage * seen), terms)
    if not loss.convex:
        terms = terms + caution.rejections * _doubtful_rejections(
            u, weights / prior, distance, n, p
        )
    meat = sums.meat(terms * prior**2)

    # Huber's correction: p rows' worth of ψ′ go to the fit itself, and not p rows of average ψ′.
    ratio = max(n * mean_own - p * mean_own / mean_weight, 1) / max(n * mean_own - p, 1)
    inner = fit.scale**2 * np.clip(ratio**0.5, 1.0, _MOST_CORRECTION) * inverse @ meat @ inverse

    slope_noise = sums.mean((own - slope) ** 2) / max(mean_own, 0.1) ** 2
    if not is_even:  # the noisiest rows have the least slope, and the least sure one
        slope_noise = slope_noise * np.minimum(mean_own / np.maximum(slope, 1e-9), 10)
    doubts = 0.6 * (1 - pooling) ** 2 + caution.slope_noise * slope_noise * free**2
    rest = max(n * (1.0 if loss.convex else kept) - p, 1.0)
    concentration = sums.concentration(inverse, square * prior**2, doubts)
    dof = 1 / np.maximum(concentration + p / n / rest, 1 / rest)
    dof = np.maximum(dof, min(rest, _FEWEST_DOF))
    return Covariance(inner, dof, rest, "corrected for leverage", _doubt(fit, sums))


def _at_least(matrix: Floats, floor: Floats) -> Floats:
    """The matrix, raised to `floor` in each direction in which it is less."""
    values, vectors = np.linalg.eigh(floor)
    root = np.sqrt(np.maximum(values, LEAST_EIGENVALUE * values.max(initial=0.0)))
    ratios, turn = np.linalg.eigh((vectors / root).T @ matrix @ (vectors / root))
    directions = (vectors * root) @ turn
    return matrix + (directions * np.maximum(1 - ratios, 0.0)) @ directions.T


def _slopes(loss: Loss, sums: Sums, u: Matrix, levels: Any) -> Matrix:
    """Each row's ψ′, smoothed over a part of its noise."""
    if loss.name == "lp" and loss.c == 2:
        return u * 0 + 1.0
    half = sums.bandwidth * levels
    return sums.secant(loss, u, half if loss.convex else np.minimum(half, loss.c / 2))


def _expected(loss: Loss, sums: Sums, levels: Matrix, counted: Any) -> tuple[Matrix, Matrix]:
    """E ψ′ and E ψ² of the `counted` rows, for normal noise of these levels."""
    z, grid = (np.arange(400) + 0.5) / 80, np.geomspace(1e-2, 30, 25)
    density, values = np.exp(-z * z / 2), loss.psi(grid[:, None] * z) / grid[:, None]
    slope, square = (
        sums.each(lambda t, table=table: np.interp(np.log(t), np.log(grid), table), levels)
        for table in np.array([values * z, values**2]) @ (density / density.sum())
    )
    return slope * counted, square * np.minimum(levels, grid[-1]) ** 2 * counted


def _doubtful_rejections(u: Matrix, weights: Matrix, distance: Matrix, n: float, p: int) -> Matrix:
    """What rejected rows add to the meat: the fit might as well have kept one that lies far out.

    It is about the squared move of the fit if it did, and vanishes as the rows become many.
    """
    # With few rows, the scale may be far too small, and so t too large.
    clear = min(_CLEAR[0] + 12 * p / n + 20 / max(n - p, 1), _CLEAR[1])
    distance = np.minimum(distance, _MOST_DISTANCE)
    t = np.minimum(abs(u) / np.sqrt(1 + distance), clear)
    doubt = ((1 - weights) * (1 - (t / clear) ** 2) * distance / (1 + distance)) ** 2
    return doubt * t**2 / (1 + distance) / (1 + (distance * (1 - p / n) / _WILD) ** 2)


def _doubt(fit: "Fit", sums: Sums) -> str:
    if not fit.score.loss.convex and sums.n < max(3 * sums.rank, sums.rank + _FEWEST):
        return (
            f"the intervals are rough: {sums.n:,.0f} rows for {sums.rank} coefficients are too few "
            "to tell outliers from chance"
        )
    effective = sums.n / fit.data.rows.heavy_weights[0]
    if effective < min(sums.n / 2, sums.rank + _FEWEST):
        return (
            f"the intervals are rough: the weights are so uneven that the rows count as about "
            f"{effective:.0f}. If they stand for noise levels, give those as sigma"
        )
    return ""
