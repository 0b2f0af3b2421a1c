"""The textbook covariances, which other packages give.

All have the form scale²·B⁻¹MB⁻¹, where the bread B sums ψ′·xxᵀ and the meat M sums ψ²·xxᵀ. They
differ in how much of those sums is taken as independent of x.
"""

from typing import TYPE_CHECKING

import numpy as np

from cvx_robust import losses
from cvx_robust.estimators.inference.sums import (
    TIED_QUANTILE,
    Covariance,
    Linearised,
    NoCovariance,
    Sums,
    epanechnikov,
    hall_sheather,
    inverse_of,
    is_positive,
    sandwich_of,
)
from cvx_robust.numerics import loss_formulas
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.problems.scales import BISQUARE_C, normal_moments_within

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

S_LOSS = losses.get("tukey", c=BISQUARE_C)

_REACH = 1.1  # of Epanechnikov's kernel, over that of Hall and Sheather's flat one
_ALONE = 0.9  # the leverage beyond which a row cannot show its own noise


def least_squares(fit: "Fit", sums: Sums) -> Covariance:
    """scale²·(XᵀX)⁻¹."""
    dof = _dof(sums)
    return Covariance(fit.scale**2 * inverse_of(sums.gram(1.0)), dof, dof, "that of least squares")


def on_kept_rows(fit: "Fit", sums: Sums) -> Covariance:
    """Least squares on the kept rows, inflated because the rows were chosen by their residuals."""
    dof, kept = _dof(sums, sums.n * sums.mean(fit.rejected * 1.0)), ~fit.rejected * 1.0
    inside, squares = normal_moments_within(fit.score.loss.c)
    inner = fit.scale**2 * sandwich_of(*sums.bread_and_meat(kept, kept)) * inside / squares
    return Covariance(inner, dof, dof, "least squares on the kept rows")


def huber(fit: "Fit", sums: Sums) -> Covariance:
    """Huber's formula with his small-sample correction, as in R's rlm and statsmodels."""
    dof, (psi, slope) = _dof(sums), _psi_and_slope(fit, sums)
    # Rows that a redescending loss rejects say nothing, however far out their x lies.
    kept = 1.0 if fit.score.loss.convex else ~fit.rejected * 1.0
    squares, mean, mean_square, share = sums.means(psi**2, slope, slope**2, kept)
    if mean > 0:
        correction = 1 + sums.rank * (mean_square - mean**2) / (sums.n * mean**2)
        variance = (correction * fit.scale / mean) ** 2 * squares * sums.n / dof
        inner = variance * share * sandwich_of(*sums.bread_and_meat(kept, kept))
    else:
        inner = plain(fit, sums).inner
    return Covariance(inner, dof, dof, "Huber's formula")


def huber_with_noisy_slope(fit: "Fit", sums: Sums) -> Covariance:
    """Huber's formula where so few rows have curvature that the sandwich is too noisy.

    Var ψ′/(E ψ′)² at the normal distribution gives Satterthwaite's degrees of freedom.
    """
    found, u = huber(fit, sums), np.linspace(-6, 6, 1201)
    density, slope = np.exp(-u * u / 2), fit.score.loss.psi_prime(u)
    noise = float(density @ slope**2 * density.sum() / (density @ slope) ** 2 - 1)
    dof = max(found.dof / (1 + 2 * noise), min(found.dof, 3))
    return found._replace(dof=dof, residual_dof=dof)


def plain(fit: "Fit", sums: Sums) -> Covariance:
    """The sandwich of the rows' own slopes and scores."""
    dof, (psi, slope) = _dof(sums), _psi_and_slope(fit, sums)
    inner = fit.scale**2 * sandwich_of(_bread(fit, sums, slope), _meat(fit, sums, psi))
    return Covariance(inner * sums.n / dof, dof, dof, "the plain sandwich")


def with_s_scale(fit: "Fit", sums: Sums) -> Covariance:
    """The sandwich that allows for the S-scale's error (Croux, Dhaene and Hoorelbeke), as lmrob."""
    assert fit.estimates.s_coef is not None
    dof, (psi, slope) = _dof(sums), _psi_and_slope(fit, sums)
    start = fit.data.rows.residuals(fit.estimates.s_coef[fit.index]) / fit.scale
    top = BISQUARE_C**2 / 6
    excess = sums.each(S_LOSS.rho, start) / top - 0.5  # the row's term of the scale's equation
    centred = sums.relative_weights * excess**2
    reaction, spread, true_spread = sums.means(
        sums.each(S_LOSS.psi, start) * start / top, centred + excess, centred
    )
    drift, cross = sums.moments(
        slope * fit.standardized, psi * (sums.relative_weights * excess + 0.5)
    )
    drift = drift / (sums.n * reaction)
    at_known_scale, mixed = _meat(fit, sums, psi), np.outer(drift, cross)
    for variance in (spread, true_spread):  # lmrob's form can fail to be positive definite
        meat = at_known_scale - mixed - mixed.T + sums.n * variance * np.outer(drift, drift)
        if is_positive(meat):
            break
    inner = fit.scale**2 * sandwich_of(_bread(fit, sums, slope), meat)
    return Covariance(inner, dof, dof, "that of lmrob")


def powell(fit: "Fit", sums: Sums) -> Covariance:
    """Powell's sandwich for a quantile, with Hall and Sheather's bandwidth."""
    dof, tau, (prior, spread) = _dof(sums), fit.score.tau, fit.score.factors()
    share = min(max(hall_sheather(tau, sums.n), (sums.rank + 1) / sums.n), 0.5)
    low = sums.rows.quantile(fit.scaled_residuals, max(tau - share, 0.0))
    high = sums.rows.quantile(fit.scaled_residuals, min(tau + share, 1.0))
    # The kernel reaches as far on both sides, but not into the outliers.
    width = min(high - low, 2 * max(min(high, -low), fit.scale)) / 2 * _REACH
    if not width > fit.rounding:
        raise NoCovariance(TIED_QUANTILE)
    peak = 0.75 / width
    density = peak * sums.each(epanechnikov, fit.scaled_residuals / width)
    mean, factor = sums.mean(density), prior * spread
    density = np.where(sums.in_rare_category(), mean, density)
    bread, meat = sums.bread_and_meat(density * factor, tau * (1 - tau) * factor**2)
    # The fit passes through p rows. Most were near it anyway, so they count half.
    spurious = sums.rank / 2 * peak / (sums.n * mean)
    inner = sandwich_of(bread, meat) / max(1 - spurious, 0.5) ** 2
    return Covariance(inner, dof, dof, "Powell's kernel")


def linearised(fit: "Fit", sums: Sums) -> Linearised:
    """The rows' own scores and slopes, as R's sandwich takes them."""
    psi, slope = _psi_and_slope(fit, sums)
    if fit.score.loss.kind in (loss_formulas.SKIP, loss_formulas.RANDOM):  # ψ′ misses their jumps
        loss = fit.score.loss
        slope = sums.secant(loss, fit.standardized, min(sums.bandwidth, loss.c / 2))
    return Linearised(psi, _bread(fit, sums, slope), fit.scale)


def _dof(sums: Sums, rejected: float = 0) -> float:
    dof = sums.n - sums.rank - rejected
    if dof <= 0:
        raise NoCovariance("the fit keeps no more rows than it has coefficients")
    return dof


def _psi_and_slope(fit: "Fit", sums: Sums) -> tuple[Matrix, Matrix]:
    """Each row's term of the estimating equations, and its derivative in r/scale."""
    loss, (prior, spread) = fit.score.loss, fit.score.factors()
    u = fit.standardized / spread
    if (loss.kind == loss_formulas.LP and loss.c < 2) or loss.c < sums.bandwidth:
        # ψ′ has a spike at zero, where the fit puts p rows; a difference smooths it.
        slope = sums.secant(loss, u, sums.bandwidth)
    else:
        slope = sums.each(loss.psi_prime, u)
    return sums.each(loss.psi, u) * spread * prior, slope * prior


def _bread(fit: "Fit", sums: Sums, slope: Matrix) -> Floats:
    bread = sums.gram(slope)
    if is_positive(bread):
        return bread
    # Too few rows have curvature, so the weights stand in for it, with its mean.
    mean_slope, mean_weight = sums.means(slope, fit.weights)
    return sums.gram(fit.weights) * max(mean_slope / mean_weight, 0.1)


def _meat(fit: "Fit", sums: Sums, psi: Matrix) -> Floats:
    """The sum with ψ², but with its mean where rows are too few to show their own noise."""
    prior = fit.score.factors()[0]
    alone = sums.distances(fit.weights) * fit.weights > _ALONE
    mean, share = sums.means((psi / prior) ** 2, fit.weights / prior)
    typical = mean / share * prior * fit.weights
    return sums.meat(np.where(alone | sums.in_rare_category(), np.maximum(typical, psi**2), psi**2))
