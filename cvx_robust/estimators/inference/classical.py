"""The textbook covariances, which other packages give.

All have the form scale²·B⁻¹MB⁻¹, where the bread B sums ψ′·xxᵀ and the meat M sums ψ²·xxᵀ. They
differ in how much of those sums is taken as independent of x.
"""

from typing import TYPE_CHECKING

import numpy as np

from cvx_robust import losses
from cvx_robust.estimators.estimates import Score
from cvx_robust.estimators.inference.sums import (
    TIED_QUANTILE,
    Covariance,
    NoCovariance,
    Sums,
    hall_sheather,
    inverse_of,
    is_positive,
    loss_of,
)
from cvx_robust.numerics import loss_formulas
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.problems.scales import BISQUARE_C, normal_moments_within

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_WINDOW = 1.1  # the reach of Epanechnikov's kernel, over that of Hall and Sheather's flat one


def classical(fit: "Fit", sums: Sums) -> Covariance:
    """The asymptotic covariance that suits the fit's method."""
    dof, kind = sums.n - sums.rank, fit.score.covariance
    if kind == "kept":
        dof -= sums.n * sums.means(fit.rejected * 1.0)[0]
    if dof <= 0:
        raise NoCovariance("the fit keeps no more rows than it has coefficients")
    if fit.method == "s":  # so few rows have curvature that the sandwich is too noisy
        kind, dof = "huber", max(dof / (1 + 2 * _slope_noise(fit.score.loss)), min(dof, 3))
    estimator, name = _ESTIMATORS[kind]
    return Covariance(estimator(fit, sums), dof, dof, name)


def _slope_noise(loss: losses.Loss) -> float:
    """Var ψ′/(E ψ′)² at the normal distribution, which gives Satterthwaite's degrees of freedom."""
    u = np.linspace(-6, 6, 1201)
    density, slope = np.exp(-u * u / 2), loss.psi_prime(u)
    return float(density @ slope**2 * density.sum() / (density @ slope) ** 2 - 1)


def _least_squares(fit: "Fit", sums: Sums) -> Floats:
    return fit.scale**2 * inverse_of(sums.grams(1.0)[0])


def _on_kept_rows(fit: "Fit", sums: Sums) -> Floats:
    """Least squares on the kept rows, inflated because the rows were chosen by their residuals."""
    kept, c = ~fit.rejected * 1.0, loss_of(fit).c
    inside, squares = normal_moments_within(c)
    bread, meat = sums.grams(kept, kept * sums.again)
    return _sandwich_of(fit.scale, bread, meat) * inside / squares


def _huber(fit: "Fit", sums: Sums) -> Floats:
    """Huber's formula with his small-sample correction, as in R's rlm and statsmodels."""
    psi, slope = _psi_and_slope(fit, sums)
    # Rows that a redescending loss rejects say nothing, however far out their x lies.
    kept = 1.0 if fit.score.loss.convex else ~fit.rejected * 1.0
    squares, mean, mean_square, share = sums.means(psi**2, slope, slope**2, psi * 0 + kept)
    if not mean > 0:
        return _sandwich(fit, sums)
    correction = 1 + sums.rank * (mean_square - mean**2) / (sums.n * mean**2)
    variance = (correction * fit.scale / mean) ** 2 * squares * sums.n / (sums.n - sums.rank)
    return variance * share * _sandwich_of(1.0, *sums.grams(kept, kept * sums.again))


def _sandwich(fit: "Fit", sums: Sums) -> Floats:
    psi, slope = _psi_and_slope(fit, sums)
    bread = _bread(fit, sums, slope)
    meat = sums.grams(sums.again * _squares(fit, sums, psi))[0]
    return _sandwich_of(fit.scale, bread, meat * sums.n / (sums.n - sums.rank))


def _with_s_scale(fit: "Fit", sums: Sums) -> Floats:
    """The sandwich that allows for the S-scale's error (Croux, Dhaene and Hoorelbeke), as lmrob."""
    assert fit.estimates.s_coef is not None
    bisquare, top = losses.get("tukey", c=BISQUARE_C), BISQUARE_C**2 / 6
    start = fit.data.rows.residuals(fit.estimates.s_coef[fit.index]) / fit.scale
    chi, (psi, slope) = sums.each(bisquare.rho, start) / top, _psi_and_slope(fit, sums)
    centred = sums.again * (chi - 0.5) ** 2
    reaction, spread, true_spread = sums.means(
        sums.each(bisquare.psi, start) * start / top, centred + chi - 0.5, centred
    )
    drift, cross = sums.moments(slope * fit.standardized, psi * (sums.again * (chi - 0.5) + 0.5))
    drift, plain = drift / (sums.n * reaction), sums.grams(sums.again * _squares(fit, sums, psi))[0]
    for variance in (spread, true_spread):  # lmrob's form can fail to be positive definite
        mixed = np.outer(drift, cross)
        meat = plain - mixed - mixed.T + sums.n * variance * np.outer(drift, drift)
        if is_positive(meat):
            break
    return _sandwich_of(fit.scale, _bread(fit, sums, slope), meat)


def _quantile(fit: "Fit", sums: Sums) -> Floats:
    """Powell's sandwich, with Hall and Sheather's bandwidth."""
    tau, score = fit.score.tau, fit.score
    share = min(max(hall_sheather(tau, sums.n), (sums.rank + 1) / sums.n), 0.5)
    ends = (min(max(tau + side * share, 0.0), 1.0) for side in (-1, 1))
    low, high = (sums.rows.quantile(fit.scaled_residuals, end) for end in ends)
    # Windows reach as far on both sides, but not into the outliers.
    width = min(high - low, 2 * max(min(high, -low), fit.scale)) / 2 * _WINDOW
    if not width > fit.rounding:
        raise NoCovariance(TIED_QUANTILE)
    density = (
        sums.each(lambda t: 0.75 * (1 - np.minimum(t * t, 1.0)), fit.scaled_residuals / width)
        / width
    )
    say = (1.0 if score.prior is None else score.prior) * (
        1.0 if score.spread is None else score.spread
    )
    mean = sums.means(density)[0]
    density = np.where(sums.in_rare_category(), mean, density)
    bread, meat = sums.grams(density * say, tau * (1 - tau) * sums.again * say**2)
    # The fit pulls p rows to zero. Most were near it anyway, so they count half.
    spurious = sums.rank / 2 * 0.75 / width / (sums.n * mean)
    return _sandwich_of(1 / max(1 - spurious, 0.5), bread, meat)


_ESTIMATORS = {
    "ols": (_least_squares, "that of least squares"),
    "kept": (_on_kept_rows, "least squares on the kept rows"),
    "huber": (_huber, "Huber's formula"),
    "sandwich": (_sandwich, "the plain sandwich"),
    "s-scale": (_with_s_scale, "that of lmrob"),
    "quantile": (_quantile, "Powell's kernel"),
}


def _psi_and_slope(fit: "Fit", sums: Sums) -> tuple[Matrix, Matrix]:
    """Each row's term of the estimating equations, and its derivative in r/scale."""
    score: Score = fit.score
    loss, u = score.loss, fit.standardized
    u = u if score.spread is None else u / score.spread
    half = 1.5 * sums.n ** (-1 / 3)
    if (loss.kind == loss_formulas.LP and loss.c < 2) or loss.c < half:
        # ψ′ has a spike at zero, where the fit puts p rows; a difference smooths it.
        slope = sums.each(lambda u: (loss.psi(u + half) - loss.psi(u - half)) / (2 * half), u)
        slope = slope * (abs(u) < 1e6)
    else:
        slope = sums.each(loss.psi_prime, u)
    psi = sums.each(loss.psi, u)
    psi = psi if score.spread is None else psi * score.spread
    return (psi, slope) if score.prior is None else (psi * score.prior, slope * score.prior)


def _bread(fit: "Fit", sums: Sums, slope: Matrix) -> Floats:
    bread = sums.grams(slope)[0]
    if is_positive(bread):
        return bread
    # Too few rows have curvature, so the weights stand in for it, with its mean.
    mean_slope, mean_weight = sums.means(slope, fit.weights)
    return sums.grams(fit.weights)[0] * max(mean_slope / mean_weight, 0.1)


def _squares(fit: "Fit", sums: Sums, psi: Matrix) -> Matrix:
    """ψ², but its mean where rows are too few to show their own noise."""
    prior = 1.0 if fit.score.prior is None else fit.score.prior
    inverse = inverse_of(sums.grams(fit.weights)[0])
    alone = sums.leverage(inverse, fit.weights * sums.again) > 0.9
    mean, share = sums.means((psi / prior) ** 2, fit.weights / prior)
    typical = mean / share * prior * fit.weights
    return np.where(alone | sums.in_rare_category(), np.maximum(typical, psi**2), psi**2)


def _sandwich_of(scale: float, bread: Floats, meat: Floats) -> Floats:
    inverse = inverse_of(bread)
    return scale**2 * inverse @ meat @ inverse
