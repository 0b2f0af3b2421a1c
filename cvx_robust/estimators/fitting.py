"""`fit` and `fit_many`: from users' data and a method's name to a `Fit`."""

import functools
import inspect
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from cvx_robust.data import validation
from cvx_robust.data.refinement import refined, swamped
from cvx_robust.data.rounding import coarse_step, mark_near_resolution, near_resolution, offset_of
from cvx_robust.data.rows import Rows
from cvx_robust.estimators import formulations, high_breakdown, thresholding
from cvx_robust.estimators.cautions import TINY, warn_of_fit, warn_of_fits
from cvx_robust.estimators.data import Data, prepare
from cvx_robust.estimators.estimates import Estimates, joined
from cvx_robust.estimators.fit import Fit, Fits
from cvx_robust.estimators.inference.covariance import COVARIANCES, is_penalised
from cvx_robust.estimators.m_estimation import gm
from cvx_robust.estimators.weighting import Weighting
from cvx_robust.numerics.arrays import Floats, is_dask
from cvx_robust.problems.results import ConvergenceWarning, warn_collinear

METHODS: dict[str, Callable[..., Estimates]] = {
    "ols": formulations.ols,
    "lad": formulations.lad,
    "quantile": formulations.quantile,
    "bpdn": formulations.bpdn,
    "l0": formulations.l0,
    "ht": thresholding.ht,
    "rm": thresholding.rm,
    "m": functools.partial(gm, "m"),
    "mallows": functools.partial(gm, "mallows"),
    "schweppe": functools.partial(gm, "schweppe"),
    "s": high_breakdown.s,
    "mm": high_breakdown.mm,
}

_GROUP_ENTRIES = 50_000  # of Y, for each task of `fit_many`


def fit(
    X: Any,
    y: Any = None,
    method: str = "mm",
    intercept: bool = True,
    weights: Any = None,
    *,
    counts: Any = None,
    sigma: Any = None,
    data: Any = None,
    missing: str = "raise",
    cov: str = "sandwich",
    **options: Any,
) -> Fit:
    """Fit a linear model that resists outliers.

    Parameters
    ----------
    X : array, sparse matrix, data frame or formula
        The regressors, without a column of ones. A formula such as ``"y ~ a + C(b)"`` reads `data`.
    y : array, series or column name
        The response. A formula names its own.
    method : str
        - "mm": 50% breakdown and 95% efficiency. "s": its first stage.
        - "ht", "rm": Schuster's hard thresholding and random model.
        - "m", "mallows", "schweppe": M and GM estimators.
        - "ols", "lad", "quantile", "bpdn", "l0": the problem of that name.
    intercept : bool
        Whether to add a column of ones, which comes first.
    weights : array, series or column name, optional
        Each multiplies its row's loss. Only their ratios matter, and N is the number of rows.
    counts : array, series or column name, optional
        How many times each row was seen. Every result is that of the repeated rows.
    sigma : array, series or column name, optional
        Each row's noise level, up to a common factor, which `scale` then is. For "ht" and "rm" it
        may instead be one number: the noise's known standard deviation.
    data : data frame, optional
        What a formula reads.
    missing : "raise" or "drop"
        What to do about rows with a missing value. The summary counts dropped rows.
    cov : "sandwich" or "classical"
        The default allows for uneven noise and few rows. "classical" is the formula of lm, rlm,
        RLM and lmrob.
    **options
        - "quantile": `tau`. "bpdn": `lam`. "l0": `k`.
        - "ht", "rm": `start`. The default "lts" iterates to a fixed point from a trimmed fit;
          "lad" and "ols" are the paper's forms.
        - "m", "mallows", "schweppe", "mm": `loss`, with `c` or `efficiency`; see `losses.get`.
        - "m", "mallows", "schweppe": `scale` ("mad", "mad-centered", "std", "proposal2" or a
          number), `scheme` ("weights", "residuals", "pseudo" or "huber-kleiner"), `studentize`,
          `start` ("ols", "lad", "s" or coefficients), `accelerate` and `tol`.
        - "mallows", "schweppe": `leverage` ("hat", "robust" or one weight per row).
        - Convex methods with a squared, Huber or L1 loss: `l1`, `l2` and `bounds`, which leave
          the intercept free.
        - Methods with random starts: `rng` and `n_starts`. All but "ols": `max_iter`.

    Examples
    --------
    >>> x = np.arange(20.0)
    >>> y = 1 + 2 * x + np.sin(7 * x) / 10
    >>> y[[3, 17]] = 1e6
    >>> line = fit(x, y)
    >>> line.coef.round(1), line.outliers
    (array([1., 2.]), array([ 3, 17]))
    """
    weighting = _checked_call(method, options, cov, Weighting(weights, counts, sigma))
    result = fit_data(prepare(X, y, data, weighting, intercept, missing), method, options, cov)
    _warn(result.estimates, result.data)
    warn_of_fit(result, stacklevel=3)
    return result


def fit_many(
    X: Any,
    Y: Any,
    method: str = "mm",
    intercept: bool = True,
    weights: Any = None,
    *,
    counts: Any = None,
    sigma: Any = None,
    cov: str = "sandwich",
    n_threads: int | None = None,
    **options: Any,
) -> Fits:
    """`fit` for each column of Y, of shape (N, T), in compiled code on all cores.

    The arguments are those of `fit`. `n_threads` limits the number of threads.

    Examples
    --------
    >>> x = np.arange(10.0)
    >>> fit_many(x, np.column_stack([1 + 2 * x, 3 - x]), "lad").coef.round(9)
    array([[ 1.,  2.],
           [ 3., -1.]])
    """
    weighting = _checked_call(method, options, cov, Weighting(weights, counts, sigma))
    if is_dask(X) or is_dask(Y):
        raise ValueError("fit_many is not supported on Dask data: call fit for each response")
    Y = validation.float_array(Y, "Y")
    if Y.ndim != 2 or not Y.shape[1]:
        raise ValueError(f"Y must have shape (N, T), a column for each response, not {Y.shape}")
    validation.check_finite(Y, "Y")
    data, Y = prepare(X, Y[:, 0], None, weighting, intercept), np.array(Y.T, order="C")
    if data.sigma is not None:
        Y /= data.sigma
    if "rng" in options:  # every group must draw the same starts
        options["rng"] = validation.fixed_seed(options["rng"])
    size = max(1, _GROUP_ENTRIES // max(Y.shape[1], 1))
    groups = [Y[start : start + size] for start in range(0, len(Y), size)]
    threads = validation.whole_number(n_threads or os.cpu_count() or 1, "n_threads")
    with ThreadPoolExecutor(threads) as pool:
        estimates = joined(list(pool.map(lambda Y: _fit_group(data, Y, method, options), groups)))
    _warn(estimates, data)
    fits = Fits(data, Y, method, options, estimates, cov)
    warn_of_fits(fits, data.rows, Y, estimates)
    return fits


def fit_data(data: Data, method: str, options: dict[str, Any], cov: str = "sandwich") -> Fit:
    """`fit` on prepared data, without warnings."""
    Y = _responses(data.rows)
    found = Fit(data, method, options, METHODS[method](data, Y, **options), 0, cov)
    plain = data.sigma is None and not data.rows.is_dask
    if plain and not near_resolution(data.rows.y, found.estimates.scale[0]):
        return _refined(found) if _is_swamped(found) else found
    return _mended(found)


def _fit_group(data: Data, Y: Floats, method: str, options: dict[str, Any]) -> Estimates:
    """The estimates for the responses in the rows of Y, each mended as `fit` mends it."""
    estimates = METHODS[method](data, Y, **options)
    estimates.step = np.zeros(len(Y))
    fits = Fits(data, Y, method, options, estimates)
    peaks = np.abs(data.rows.X @ estimates.coef.T).max(axis=0)
    lost = np.count_nonzero(np.abs(Y) < 1e-5 * peaks[:, None], axis=1)
    suspect = 20 * lost > Y.shape[1]  # a wider net than `swamped`
    mark_near_resolution(data.undivided(Y), estimates.scale * data.typical_sigma(), suspect)
    for t in np.flatnonzero(suspect).tolist():
        found = fits[t]
        if (better := _mended(found)) is not found:
            estimates.put(t, better.estimates)
    return estimates


def _mended(found: Fit) -> Fit:
    """The fit itself, or a better one where rounding, of y or of its sums, has spoilt it."""
    found = _precise(found)
    scale = float(found.estimates.scale[found.index])
    rule = found.settings.get("scale", found.settings.get("sigma"))
    if isinstance(rule, float) or rule == "std":  # neither collapses
        return found
    step = coarse_step(found.data.rows, found.scaled_residuals, scale, found.data.sigma)
    if not step:
        return found
    data, method, options = replace(found.data, step=step), found.method, found.options
    estimates = METHODS[method](data, _responses(data.rows), **options)
    estimates = _precise(Fit(data, method, options, estimates)).estimates
    estimates.step = np.array([step])
    return Fit(found.data, method, options, estimates, 0, found.cov_type)


def _precise(found: Fit) -> Fit:
    """The fit, refined if huge responses have swamped the others, or an offset the noise."""
    scale = found.estimates.scale[found.index]
    hidden = scale < TINY * offset_of(found.data.rows.sample(200).y) and not is_penalised(found)
    return _refined(found) if hidden or _is_swamped(found) else found


def _is_swamped(found: Fit) -> bool:
    return swamped(found.data.rows, found.coef, found.scaled_residuals) and not is_penalised(found)


def _refined(found: Fit) -> Fit:
    """The fit, plus a fit of its own residuals."""
    data, method, options = found.data, found.method, found.options
    again = dict(options)
    if np.ndim(again.get("start", 0)):  # such coefficients were a start for y, not for the rest
        again["start"] = np.zeros(data.rows.p)

    def refit(rest: Rows) -> tuple[Floats, Estimates]:
        estimates = METHODS[method](replace(data, rows=rest), _responses(rest), **again)
        return estimates.coef[0], estimates

    base, last = refined(data.rows, found.coef, refit)
    s_coef = None if last.s_coef is None else base + last.s_coef
    estimates = replace(last, coef=base + last.coef, s_coef=s_coef)
    return Fit(data, method, options, estimates, 0, found.cov_type)


def fit_rows(rows: Rows, method: str, **options: Any) -> Fit:
    """`fit` on validated rows whose X is the full design, without warnings."""
    return fit_data(Data(rows, intercept=False), method, options)


@functools.cache
def options_of(method: str) -> tuple[str, ...]:
    """The names of a method's options."""
    parameters = inspect.signature(METHODS[method]).parameters.values()
    return tuple(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)


def _responses(rows: Rows) -> Floats:
    """The Y of one response. Lazy rows keep theirs to themselves."""
    return np.empty((1, 0)) if rows.is_dask else np.array(rows.y, ndmin=2)


def _checked_call(method: str, options: dict[str, Any], cov: str, given: Weighting) -> Weighting:
    """The weighting, less a `sigma` that is one number and so goes among the options."""
    validation.one_of(method, "method", METHODS)
    validation.one_of(cov, "cov", COVARIANCES)
    validation.check_options(options, options_of(method), f"the method {method!r}")
    return given if given.sigma is None else given.less_number(options, options_of(method))


def _warn(estimates: Estimates, data: Data) -> None:
    if estimates.collinear:
        warn_collinear(estimates.collinear, data.names)
    if not all(estimates.converged):
        failed, total = np.count_nonzero(~estimates.converged), len(estimates.converged)
        which = "the fit" if total == 1 else f"{failed} of {total} fits"
        warnings.warn(f"{which} did not converge: raise max_iter", ConvergenceWarning, stacklevel=3)
