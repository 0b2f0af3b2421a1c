"""Fits that rounding has spoilt, of y or of their own sums, made again with more care."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cvx_robust.data.refinement import hides_responses, refined
from cvx_robust.data.rounding import coarse_step, mark_near_resolution, near_resolution, offset_of
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.cautions import TINY
from cvx_robust.estimators.estimates import Estimates
from cvx_robust.numerics.arrays import EPS, Floats
from cvx_robust.numerics.order import least_size

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit
    from cvx_robust.estimators.fits import Fits

_DWARFED = 1e-5  # of the largest fitted value: a wider net than `hides_responses` casts
_HUGE = 1e8  # times the least response: with no such coefficient, none cancels too far
_VISIBLE = 0.25, 1e-6  # of the noise, and of a row's response: an error beyond both shows
_CANCELLING = (
    "huge coefficients cancel, which leaves too few digits for some rows, as when a category's "
    "reference level holds only fill values. Replace fill values by NaN"
)


def mended(fit: "Fit") -> "Fit":
    """The fit itself, which a quick look mostly confirms, or a better one."""
    data = fit.data
    plain = data.sigma is None and not data.rows.is_dask
    if plain and not near_resolution(data.rows.y, fit.estimated_scale):
        return _refined(fit) if _has_lost_digits(fit) else fit
    return _allowing_for_step(_precise(fit))


def checked_for_digits(fit: "Fit") -> "Fit":
    """The fit, which has not converged if rounding its coefficients shows in the residuals."""
    rows, coef = fit.data.rows, fit.coef
    if not rows.is_dask and np.abs(coef).max(initial=0.0) < _HUGE * least_size(rows.y):
        return fit
    X, y, _ = rows.sample(2000)
    error, sizes = EPS * (abs(X) @ np.abs(coef)), np.abs(y - X @ coef)
    noise = np.maximum(sizes, np.quantile(sizes, 0.75))
    lost = (y != 0) & (error > _VISIBLE[0] * noise) & (error > _VISIBLE[1] * np.abs(y))
    if np.count_nonzero(lost) > min(rows.p, len(y) // 20):  # a few far rows may lie on the fit
        fit.converged = fit.estimates.converged[fit.index] = False
        fit.estimates.cause = _CANCELLING
    return fit


def mend_each(fits: "Fits") -> None:
    """Mend the estimates of many responses in place."""
    data, Y, estimates = fits.data, fits.Y, fits.estimates
    estimates.step = np.zeros(len(Y))
    peaks = np.abs(data.rows.X @ estimates.coef.T).max(axis=0)
    dwarfed = np.count_nonzero(np.abs(Y) < _DWARFED * peaks[:, None], axis=1)
    suspect = 20 * dwarfed > Y.shape[1]
    mark_near_resolution(data.undivided(Y), estimates.scale * data.typical_sigma(), suspect)
    for t in np.flatnonzero(suspect).tolist():
        fit = fits[t]
        if (better := checked_for_digits(_allowing_for_step(_precise(fit)))) is not fit:
            estimates.put(t, better.estimates)


def _allowing_for_step(fit: "Fit") -> "Fit":
    """The fit, made again if its scale has collapsed on responses that are rounded to a step."""
    data, rule = fit.data, fit.settings.get("scale", fit.settings.get("sigma"))
    if isinstance(rule, float) or rule == "std":  # neither collapses
        return fit
    step = coarse_step(data.rows, fit.scaled_residuals, fit.estimated_scale, data.sigma)
    if not step:
        return fit
    rounded = replace(data, step=step)
    again = _precise(type(fit)(rounded, fit.estimator.estimate(rounded, rounded.responses())))
    return type(fit)(data, replace(again.estimates, step=np.array([step])), cov=fit.cov_type)


def _precise(fit: "Fit") -> "Fit":
    """The fit, refined if huge responses have drowned the others, or an offset the noise."""
    hidden = fit.estimated_scale < TINY * offset_of(fit.data.rows.sample(200).y)
    return _refined(fit) if (hidden and not fit.penalty) or _has_lost_digits(fit) else fit


def _has_lost_digits(fit: "Fit") -> bool:
    return hides_responses(fit.data.rows, fit.coef, fit.scaled_residuals) and not fit.penalty


def _refined(fit: "Fit") -> "Fit":
    """The fit plus a fit of its own residuals, as one through a fill value of 1e30 needs."""
    method = fit.estimator.for_residuals()

    def refit(rest: Rows) -> tuple[Floats, Estimates]:
        data = replace(fit.data, rows=rest)
        estimates = method.estimate(data, data.responses())
        return estimates.coef[0], estimates

    base, last = refined(fit.data.rows, fit.coef, refit)
    s_coef = None if last.s_coef is None else base + last.s_coef
    estimates = replace(last, method=fit.estimator, coef=base + last.coef, s_coef=s_coef)
    return type(fit)(fit.data, estimates, cov=fit.cov_type)
