"""What a row's residual is measured against: its own noise, and the fit's error at that row."""

import numbers
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data import rounding
from cvx_robust.data.rows import Block, totals
from cvx_robust.estimators import noise as noises
from cvx_robust.estimators.noise import Noise, Residuals
from cvx_robust.estimators.weighting import Weighting, per_row
from cvx_robust.numerics.arrays import Floats, Matrix, is_dask, is_sparse
from cvx_robust.numerics.order import quantile
from cvx_robust.numerics.whitening import Basis, basis_of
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
    return max(plain / max(weighted, found.resolution, 1e-150), 1.0)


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
    r, fitted, counts = found[:3]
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
    if score.loss.convex and score.prior is None and score.spread is None:
        return centred / levels
    return centred / np.sqrt(levels**2 + _prediction_variance(fit, levels))


def inlier_noise(fit: "Fit") -> Noise:
    """The noise of a new inlier. Outliers inflate most robust scales, and few rows shrink them."""
    rows, noise = fit.data.rows, fit.noise
    if not (noise.is_even and fit.scale) or "sigma" in fit.settings:
        return noise
    if fit.method == "ols":
        return noise._replace(scale=fit.scale) if fit.cov_type == "classical" else noise
    rule = scales.inliers(3.0, fit.rank * rows.mean_weight).on(rows, fit.step)
    r, scale = fit.scaled_residuals - fit.median_residual, noise.scale
    relative = np.maximum(rows.relative_weights + 0 * r, 1e-300)  # every observation counts alike
    for _ in range(3):
        sums = totals(rows.map(partial(_scale_sums, rule, scale), r, relative))
        scale = scales.next_scale(rule, scale, *sums)
    return noise._replace(scale=scale)


def noise_at(fit: "Fit", X: Any, values: Matrix, given: Weighting) -> tuple[Any, Any]:
    """The noise's standard deviation at the predicted `values` of rows X, and its centre.

    A new row's weight or sigma is given, or read from the column of its name, or else typical.
    """
    data, noise, found = fit.data, fit.inlier_noise, {}
    for role in given.given().keys() - data.weighted_by.keys():
        raise ValueError(f"the fit was given no {role} for its rows, so new rows take none")
    for role in data.weighted_by.keys() - {"counts"}:
        own, name = getattr(given, role), data.weighted_by[role]
        own = name if own is None and name in getattr(X, "columns", ()) else own
        own = X[own] if isinstance(own, str) and hasattr(X, "columns") else own
        if own is not None and not is_dask(values):
            own = np.full(len(values), own) if isinstance(own, numbers.Real) else own
            found[role] = per_row(own, role, len(values))
    if X is None and data.sigma is not None and not found:
        return (noise.scale if noise.is_even else fit.scale) * data.sigma, noise.shift * data.sigma
    weights = data.rows.relative_weights if X is None else 1.0
    weights = found["weights"] / data.weight_unit if "weights" in found else weights
    sigma = found.get("sigma", data.typical_sigma() if "sigma" in data.weighted_by else 1.0)
    return noise.level(values, weights) * sigma, noise.centre(values) * sigma


def _scale_sums(
    rule: scales.Scale, scale: float, block: Block, r: Floats, relative: Floats
) -> tuple[float, float]:
    return scales.scale_sums(rule, np.array(r), block.row_weights() / relative, scale)


def _prediction_variance(fit: "Fit", levels: Any) -> Matrix:
    """The variance of each fitted value over scale², as far as the fit left its row out.

    A row that did not pull the fit is predicted from the others, and the less surely the further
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
    lengths = rows.per_row(partial(_squared_lengths, basis_of(sample.X, weights)))
    return unit * lengths * (1 - fit.weights)


def _squared_lengths(basis: Basis, block: Block) -> Floats:
    Qt = basis.transposed(block.X)
    return np.einsum("ji,ji->i", Qt, Qt) if not is_sparse(Qt) else Qt.multiply(Qt).sum(axis=0)
