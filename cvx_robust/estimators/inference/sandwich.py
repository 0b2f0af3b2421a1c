"""The default covariance, B⁻¹MB⁻¹, which holds under uneven noise and with few rows.

The bread B sums slope·xxᵀ and the meat M sums ψ²·xxᵀ. A row's own slope and ψ² are noisy, so each
is drawn towards the average of all rows as far as its leverage says that few rows are like it.
What noise remains lowers each coefficient's degrees of freedom, by Satterthwaite's rule. The
constants were chosen by simulation; benchmarks/coverage.py measures them on other samples.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.arrays import Matrix
from cvx_robust.estimators.inference.sums import Covariance, Sums, inverse_of, is_positive

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_CLEAR = 7.0  # standard deviations, beyond which a rejected row is surely an outlier
_MOST_CORRECTION = 1.8


def sandwich(fit: "Fit", sums: Sums) -> Covariance:
    """The sandwich of a loss that has a ψ′."""
    score, n, p = fit.score, sums.n, sums.rank
    prior = 1.0 if score.prior is None else score.prior
    spread = 1.0 if score.spread is None else score.spread
    u, levels, weights = fit.standardized / spread, fit.row_noise / fit.scale, fit.weights
    psi, own = sums.each(score.loss.psi, u) * spread, _slopes(fit, sums, u, levels) * prior
    # `distance` is the variance of a row's fitted value over that of the noise.
    distance = sums.leverage(inverse_of(sums.grams(weights)[0]), weights * 0 + sums.again)
    leverage = np.minimum(distance * weights, 1.0)
    free, shape = np.maximum(1 - leverage, 1e-8), (weights / prior * levels) ** 2
    mean_slope, mean_weight, mean_free, squares, expected, kept = sums.means(
        own, weights, free * weights, psi**2, shape * free, ~fit.rejected * 1.0
    )

    pooled = weights * max(mean_slope / mean_weight, 0.1)
    bread = sums.grams(free * own + leverage * pooled)[0]
    inverse = inverse_of(bread if is_positive(bread) else sums.grams(pooled)[0])

    # HC2, and as in HC4 more than that where a row's leverage exceeds the average.
    excess = np.minimum(mean_free / mean_weight / free, 4.0)
    alone = leverage**8  # a row that the fit passes through cannot show its own noise
    terms = (1 - alone) * psi**2 / free * excess**2 + alone * shape * squares / expected
    if not score.loss.convex:
        terms = terms + _doubtful_rejections(u / levels, weights / prior, distance) * levels**2
    meat = sums.grams(terms * prior**2 * sums.again)[0]

    # Huber's correction, as p rows' worth of the slopes go to the fit itself.
    slopes, lost = n * mean_slope, p * mean_slope / mean_weight
    correction = np.clip(max(slopes - lost, 1) / max(slopes - p, 1), 1.0, _MOST_CORRECTION)

    slope_noise = sums.means((own - pooled) ** 2)[0] / max(mean_slope, 0.1) ** 2
    doubts = (1 - alone) ** 2 + 0.3 * slope_noise * free**2
    rest = max(n * (1.0 if score.loss.convex else kept) - p, 1.0)
    concentration = sums.concentration(inverse, shape * prior**2 * sums.again, doubts)
    dof = 1 / np.maximum(concentration + p / n / rest, 1 / rest)
    inner = fit.scale**2 * correction * inverse @ meat @ inverse
    return Covariance(inner, dof, rest, "corrected for leverage", _doubt(fit, sums))


def _slopes(fit: "Fit", sums: Sums, u: Matrix, levels: Any) -> Matrix:
    """ψ′ as a difference, which also sees the jumps of ψ."""
    loss = fit.score.loss
    if fit.method == "ols":
        return u * 0 + 1.0
    half = 1.5 * sums.n ** (-1 / 3) * levels
    half = half if loss.convex else np.minimum(half, loss.c / 2)
    change = sums.each(loss.psi, u + half) - sums.each(loss.psi, u - half)
    return np.where(abs(u) < 1e6, change / (2 * half), 0.0)


def _doubtful_rejections(u: Matrix, weights: Matrix, distance: Matrix) -> Matrix:
    """What rejected rows add to the meat: the fit might as well have kept one that lies far out.

    It is about the squared move of the fit if it did, and vanishes as the rows become many.
    """
    distance = np.minimum(distance, 1e6)
    t = np.minimum(abs(u) / np.sqrt(1 + distance), _CLEAR)
    doubt = ((1 - weights) * (1 - (t / _CLEAR) ** 2) * distance / (1 + distance)) ** 2
    return 2 * doubt * t**2 / (1 + distance)


def _doubt(fit: "Fit", sums: Sums) -> str:
    return ""
