"""Intervals around predictions, and the noise of new rows."""

import numbers
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.rows import Block, totals
from cvx_robust.data.validation import one_of
from cvx_robust.estimators.limits import LEAST_DIVISOR
from cvx_robust.estimators.noise import Noise
from cvx_robust.estimators.weighting import Weighting, per_row
from cvx_robust.numerics.arrays import Floats, Matrix, is_dask
from cvx_robust.problems import scales

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit


def with_interval(
    fit: "Fit", X: Any, values: Matrix, errors: Matrix, kind: str, level: float, given: Weighting
) -> Matrix:
    """The predicted `values` of rows X, whose standard `errors` are known, and the two ends."""
    centre = values
    if one_of(kind, "interval", ("confidence", "prediction")) == "prediction":
        noise, shift = _noise_at(fit, X, values, given)
        errors, centre = np.hypot(errors, noise), values + shift
    ends = fit.uncertainty.interval(centre, errors, level, fit.uncertainty.residual_dof)
    return np.stack([values, ends[:, 0], ends[:, 1]], axis=1)


def labelled(values: Matrix, X: Any, target: str) -> Any:
    """Predictions under the index of X, if that is pandas'."""
    if not hasattr(X, "iloc") or not isinstance(values, np.ndarray):
        return values
    import pandas as pd

    if values.ndim == 1:
        return pd.Series(values, index=X.index, name=target)
    return pd.DataFrame(values, index=X.index, columns=["prediction", "lower", "upper"])


def inlier_noise(fit: "Fit") -> Noise:
    """The noise of a new inlier. Outliers inflate most robust scales, and few rows shrink them."""
    rows, noise = fit.data.rows, fit.noise
    if not (noise.is_even and fit.scale) or "sigma" in fit.settings:
        return noise
    if not fit.estimator.resists_outliers:
        return noise._replace(scale=fit.scale) if fit.cov_type == "classical" else noise
    rule = scales.inliers(3.0, fit.rank * rows.mean_weight).on(rows, fit.step)
    r, scale = fit.scaled_residuals - fit.median_residual, noise.scale
    relative = np.maximum(rows.relative_weights + 0 * r, LEAST_DIVISOR)
    for _ in range(3):
        first, second = totals(rows.map(partial(_scale_sums, rule, scale), r, relative))
        scale = scales.next_scale(rule, scale, first, second)
    return noise._replace(scale=scale)


def _noise_at(fit: "Fit", X: Any, values: Matrix, given: Weighting) -> tuple[Any, Any]:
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
    """Those in which every observation counts alike."""
    return scales.scale_sums(rule, np.array(r), block.row_weights() / relative, scale)
