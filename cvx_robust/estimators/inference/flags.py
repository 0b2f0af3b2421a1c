"""What a row's residual is measured against: its own noise, and the fit's error at that row."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data import rounding
from cvx_robust.estimators import noise as noises
from cvx_robust.estimators.leverage import squared_lengths
from cvx_robust.estimators.limits import LEAST_SCALE
from cvx_robust.estimators.noise import Noise, Residuals
from cvx_robust.numerics.arrays import Matrix
from cvx_robust.numerics.order import quantile
from cvx_robust.numerics.whitening import basis_of
from cvx_robust.problems import scales

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_SHOWN = 1.645  # standard errors of a correlation: a one-sided test at 5%


def noise_of(fit: "Fit") -> Noise:
    """The noise of the rows as they were fitted: constant, unless the residuals clearly deny it."""
    rows, size, even = fit.data.rows, noises.SAMPLE, Noise(fit.scale, shift=fit.median_residual)
    if not fit.scale or fit.data.sigma is not None or "sigma" in fit.settings:
        return even
    r, fitted = rows.sample_of(fit.scaled_residuals, size), rows.sample_of(fit.fitted, size)
    counts, weights = rows.sample_counts(size), rows.relative_weights
    weights = weights if np.isscalar(weights) else rows.sample_of(weights, size)
    # Beyond the rows that the fit keeps, noise cannot be told from bad leverage points.
    limit = fit.cutoff * fit.scale
    kept = fitted[(np.abs(r - fit.median_residual) <= limit) & (counts > 0)]
    within = (fitted >= kept.min(initial=np.inf)) & (fitted <= kept.max(initial=-np.inf))
    rank = fit.rank * counts.sum() / rows.n_observations
    resolution = max(fit.step / 2, fit.rounding)
    found = Residuals(r, fitted, counts, weights, rank, resolution)
    even = even._replace(scale=fit.scale * _unweighted_ratio(found, fit.median_residual))
    found = found.at(within & (counts > 0))
    shift, tilt = _median_line(found) if fit.score.tau != 0.5 and len(kept) else (0.0, 0.0)
    found = found._replace(r=found.r - (shift + tilt * found.fitted)) if shift or tilt else found
    if not noises.hints_at_growth(found):
        return even
    # Only now is it worth the time to see whether ties in y have passed for quiet rows.
    least = scales.LEAST_IN_STEPS * rounding.resolution_of(rows.sample(size).y, counts)
    noise = noises.uneven_noise(found._replace(resolution=max(least, resolution)))
    if noise is None or not _shows_in_kept_rows(noise, found, limit):
        return even
    return noise._replace(shift=shift, tilt=tilt)


def _unweighted_ratio(found: Residuals, centre: float) -> float:
    """By how much the typical row's residual exceeds that of the rows which hold the weight."""
    if np.isscalar(found.weights):
        return 1.0
    sizes, counts = np.abs(found.r - centre), found.counts
    width = counts.sum() / 4  # a mean over the middle ranks is continuous in the weights
    weights = counts * found.weights * (counts.sum() / (counts @ found.weights))
    plain, weighted = (quantile(sizes, 0.6, each, width) for each in (counts, weights))
    return max(plain / max(weighted, found.resolution, LEAST_SCALE), 1.0)


def _shows_in_kept_rows(noise: Noise, found: Residuals, limit: float) -> bool:
    """Whether growth with the fitted value rests on more than a few outliers at one end."""
    if noise.growth.power < 0:
        return True
    kept = found.at(np.abs(found.r) <= limit)
    levels, sizes = np.log(noise.level(kept.fitted)), np.abs(kept.r)
    levels, sizes = (each - np.average(each, weights=kept.counts) for each in (levels, sizes))
    chance = np.sqrt((kept.counts @ levels**2) * (kept.counts @ sizes**2) / kept.counts.sum())
    return bool(kept.counts @ (levels * sizes) > _SHOWN * chance)


def _median_line(found: Residuals) -> tuple[float, float]:
    """Tukey's line through the outer thirds' medians, since a quantile drifts as noise grows."""
    r, fitted, counts = found.r, found.fitted, found.counts
    low, high = (quantile(fitted, share, counts) for share in (1 / 3, 2 / 3))
    (x0, r0), (x1, r1) = (
        [quantile(values[third], 0.5, counts[third]) for values in (fitted, r)]
        for third in (fitted <= low, fitted >= high)
    )
    tilt = (r1 - r0) / (x1 - x0) if x1 > x0 else 0.0
    return quantile(r - tilt * fitted, 0.5, counts), tilt


def studentized(fit: "Fit") -> Matrix:
    """See `Fit.studentized`."""
    if not fit.scale:
        return fit.standardized
    levels, score = (fit.noise.scale if fit.noise.is_even else fit.row_noise) / fit.scale, fit.score
    centred = fit.standardized - fit.noise.centre(fit.fitted if fit.noise.tilt else 0.0) / fit.scale
    # A convex loss follows a leverage point, so its residual is no larger for lying far out.
    if score.loss.convex and score.is_plain:
        return centred / levels
    return centred / np.sqrt(levels**2 + _prediction_variance(fit, levels))


def _prediction_variance(fit: "Fit", levels: Any) -> Matrix:
    """The variance of each fitted value over scale², as far as the fit left its row out.

    A row that did not move the fit is predicted from the others, and the less surely the further
    out it lies. `levels` are those of the noise, in scales.
    """
    rows, size = fit.data.rows, rounding.SAMPLE
    sample, counts = rows.sample(size), rows.sample_counts(size)
    weights = sample.row_weights() * rows.sample_of(fit.weights * ~fit.rejected, size)
    if not weights.any():
        return fit.weights * 0
    variances: Any = rows.relative_weights * levels**2
    variances = variances if isinstance(variances, float) else rows.sample_of(variances, size)
    total = weights.sum() / rows.mean_weight * rows.n_observations / counts.sum()
    unit = float(np.sum(weights * variances) / weights.sum()) / total
    lengths = rows.per_row(partial(squared_lengths, basis_of(sample.X, weights)))
    return unit * lengths * (1 - fit.weights)
