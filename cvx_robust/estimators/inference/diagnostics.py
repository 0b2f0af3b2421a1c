"""What a fit's residuals say: their scale, R² and Durbin-Watson."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvx_robust.data.rounding import RELATIVE_ERROR, SAMPLE, coarse_step
from cvx_robust.data.rows import Block, Rows, totals
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.limits import ROUNDING_MARGIN
from cvx_robust.numerics.arrays import MAX_COLUMNS, Floats, Indices, Mask, dense
from cvx_robust.numerics.order import quantile, spread_indices
from cvx_robust.numerics.whitening import whiten
from cvx_robust.problems import scales

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_OFF_THE_FIT = 1e100  # scales, beyond any cutoff, with a finite square
_NO_VARIANCE = 1e-12  # of Durbin and Watson's statistic, with one residual degree of freedom


class DurbinWatson(NamedTuple):
    """Σ(rᵢ − rᵢ₋₁)²/Σrᵢ², with the p-values of positive, negative and either autocorrelation."""

    statistic: float
    pvalue: float
    pvalue_positive: float
    pvalue_negative: float


def standardise(coef: Floats, scale: float, rounding: float, block: Block, r: Floats) -> Floats:
    """r/scale. An exact fit has no scale, so there each row is on the fit or far from it."""
    if scale:
        return r / scale
    error = rounding + RELATIVE_ERROR * (abs(block.X) @ np.abs(coef))
    on_fit = np.abs(r) <= ROUNDING_MARGIN * error
    return np.where(on_fit, 0.0, np.copysign(_OFF_THE_FIT, r))


def centre_of(fit: "Fit") -> float:
    """Where the residuals centre: at 0, but for a quantile other than the median."""
    rows = fit.data.rows
    if fit.estimates.score.tau == 0.5:
        return 0.0
    return rows.quantile(fit.scaled_residuals, 0.5, rows.mean_weight)


def allowing_for_step(data: Data, r: Floats, scale: float) -> tuple[float, float]:
    """The scale of r, raised if it has collapsed on rounded responses, and their step or 0."""
    rows = data.rows
    if step := coarse_step(rows, r, scale, data.sigma):
        scale = scales.rounded_scale(rows.sample_of(r, SAMPLE), rows.sample(SAMPLE).weights, step)
    return scale, step


def inlier_scale(rows: Rows, r: Floats, rank: float, step: float = 0.0) -> float:
    """The standard deviation of the residuals within √(2 log N), at least 3, times itself."""
    c = max(3.0, math.sqrt(2 * math.log(rows.n_observations)))
    rule = scales.inliers(c, rank * rows.mean_weight).on(rows, step)
    return scales.estimate(rule, r, rows.weights, max(scales.residual_scale(rows, r), step))


def r1(fit: "Fit") -> float:
    """Koenker and Machado's R¹: 1 − the fit's loss over that of a constant."""
    data, rows, tau, flat = fit.data, fit.data.rows, fit.score.tau, 0.0
    if data.intercept and data.sigma is None:
        flat = rows.quantile(rows.y, tau)
    elif data.intercept and data.sigma is not None:  # each row's loss is divided by its sigma
        sample, sigma = rows.sample(SAMPLE), data.sample_sigma(SAMPLE)
        flat = quantile(sample.y * sigma, tau, sample.row_weights() / sigma) / data.sigma

    def losses(block: Block, *residuals: Floats) -> list[Any]:
        return [block.row_weights() @ (r * (tau - (r < 0))) for r in residuals]

    own, null = totals(rows.map(losses, fit.scaled_residuals, rows.y - flat))
    return float(1 - own / null) if null > 0 else math.nan


def r_squared(fit: "Fit", centred: bool) -> float:
    """1 − Σr²/Σ(y − ȳ)² over the rows that are no outliers, and for "ols" over all rows."""
    data, rows, fit_all = fit.data, fit.data.rows, not fit.estimator.resists_outliers
    # The median is near ȳ, so that the sums about it do not cancel.
    sampled = rows.sample(1000).y * data.sample_sigma(1000)
    centre = float(np.median(sampled)) if centred else 0.0

    def sums(block: Block, r: Floats, flagged: Mask, sigma: Any = 1.0) -> tuple[Any, ...]:
        weights = block.row_weights() * (1.0 if fit_all else ~flagged) / sigma**2
        y = block.y * sigma - centre
        return weights.sum(), weights @ y, (weights * y) @ y, (weights * r) @ r

    vectors = [fit.residuals, fit.rejected, *([] if data.sigma is None else [data.sigma])]
    total, first, second, unexplained = totals(rows.map(sums, *vectors))
    spread = second - first**2 / total if centred else second
    return float(1 - unexplained / spread) if spread > 0 else math.nan


def durbin_watson_statistic(r: Floats) -> float:
    """Eq. 13 of Genov and Atanasov."""
    return float((np.diff(r) @ np.diff(r)) / (r @ r)) if r.any() else math.nan


def durbin_watson(fit: "Fit", robust: bool) -> DurbinWatson:
    """The p-values come from a beta distribution with the exact moments under least squares."""
    from scipy.special import betainc

    rows = fit.data.rows
    fit.data.refuse_dask("Durbin-Watson is not supported on Dask data")
    used = (rows.whole().row_weights() > 0) & ~(fit.is_outlier & robust)
    index, r = np.flatnonzero(used), fit.scaled_residuals[used] - fit.median_residual
    if not r.any() or not (fit.scale or (fit.is_outlier & used).any()):
        return DurbinWatson(*[math.nan] * 4)
    statistic = durbin_watson_statistic(r)
    if fit.data.absorbed or rows.p > min(len(r), MAX_COLUMNS):  # the moments need the whole design
        return DurbinWatson(statistic, *[math.nan] * 3)
    mean, variance = _null_moments(rows.X[_runs(index, rows.p)], len(r))
    if not variance > _NO_VARIANCE:
        return DurbinWatson(statistic, *[math.nan] * 3)
    size = mean * (4 - mean) / variance - 1
    below = float(betainc(size * mean / 4, size * (1 - mean / 4), statistic / 4))
    return DurbinWatson(statistic, 2 * min(below, 1 - below), below, 1 - below)


def _runs(index: Indices, p: int) -> Indices:
    """Runs of 100 rows. The design moves the moments by p/N, which a sample gives well enough."""
    count = max(200, p)
    if len(index) < 200 * count:
        return index
    return index[(spread_indices(len(index) // 100, count)[:, None] * 100 + np.arange(100)).ravel()]


def _null_moments(X: Floats, n: int) -> tuple[float, float]:
    """The mean and variance of the statistic for independent normal errors."""
    Qt = whiten(X)[1]
    dof = n - Qt.shape[0]
    if dof < 1:
        return math.nan, math.nan
    first = Qt[:, 1:] - Qt[:, :-1]
    second, ends = first[:, 1:] - first[:, :-1], first[:, [0, -1]]
    inverse = np.linalg.inv(dense(Qt @ Qt.T))
    once = inverse @ dense(first @ first.T)
    twice = inverse @ (dense(second @ second.T) + dense(ends @ ends.T))
    trace = 2 * (n - 1) - np.trace(once)
    trace_of_square = 2 * (3 * n - 4) - 2 * np.trace(twice) + (once * once.T).sum()
    return trace / dof, 2 * (trace_of_square - trace**2 / dof) / (dof * (dof + 2))
