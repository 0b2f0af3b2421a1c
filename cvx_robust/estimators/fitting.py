"""`fit` and `fit_many`: from users' data and a method's name to a `Fit`."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from cvx_robust.data import validation
from cvx_robust.data.many_levels import MANY_LEVELS, TooManyLevels
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.cautions import warn_of_fit, warn_of_fits, warn_unconverged
from cvx_robust.estimators.data import Data, prepare
from cvx_robust.estimators.estimates import Estimates, joined
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.fits import Fits
from cvx_robust.estimators.inference.covariance import COVARIANCES, PENALTIES
from cvx_robust.estimators.inference.dependence import checked_lags
from cvx_robust.estimators.labelling import Labelling
from cvx_robust.estimators.mending import mend_each
from cvx_robust.estimators.methods import METHODS
from cvx_robust.estimators.weighting import Weighting
from cvx_robust.numerics.arrays import Floats, is_dask
from cvx_robust.numerics.threads import one_thread, threads_for
from cvx_robust.problems.results import warn_collinear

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
    cluster: Any = None,
    hac: int | bool | None = None,
    absorb: Any = None,
    **options: Any,
) -> Any:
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
    cluster : array, series or column name, or a list of two, optional
        Labels of groups within which the noise may be correlated. The covariance, tests and
        bootstrap allow for that, and the coefficients stay as they are.
    hac : int or True, optional
        For rows in the order of time: over how many lags the noise may be correlated. True
        chooses them.
    absorb : array, series or column name, or a list of them, optional
        Factors with an effect for each level, fitted without dummies. A formula may name them
        after a bar, as in ``"y ~ x | firm + year"``. `coef` then holds the slopes alone.
    **options
        - "quantile": `tau`, or a list of them, and with a list `noncrossing`.
        - "bpdn": `lam`. "l0": `k`.
        - "ht", "rm": `start`. The default "lts" iterates to a fixed point from a trimmed fit;
          "lad" and "ols" are the paper's forms.
        - "m", "mallows", "schweppe", "mm": `loss`, with `c` or `efficiency`; see `losses.get`.
        - "m", "mallows", "schweppe": `scale` ("mad", "mad-centered", "std", "proposal2" or a
          number), `scheme` ("weights", "residuals", "pseudo" or "huber-kleiner"), `studentize`,
          `start` ("ols", "lad", "s" or coefficients), `accelerate` and `tol`.
        - "mallows", "schweppe": `leverage` ("hat", "robust" or one weight per row).
        - Convex methods with a squared, Huber or L1 loss: `l1`, `l2`, `bounds`, `constraints` and
          `penalty`. They act on the slopes, and leave the intercept free. ``l1="cv"`` chooses
          l1 by cross-validation, in `n_folds` folds (5) that `rng` draws.
        - Methods with random starts: `rng` and `n_starts`. All but "ols": `max_iter`.

    Returns
    -------
    Fit, or Quantiles for a list of `tau`

    Examples
    --------
    >>> x = np.arange(20.0)
    >>> y = 1 + 2 * x + np.sin(7 * x) / 10
    >>> y[[3, 17]] = 1e6
    >>> line = fit(x, y)
    >>> line.coef.round(1), line.outliers
    (array([1., 2.]), array([ 3, 17]))
    """
    weighting = _checked_method(method, options, cov, Weighting(weights, counts, sigma))
    prepared = _prepared(
        X, y, data, weighting, intercept, missing, labelling=Labelling(cluster, absorb)
    )
    prepared.hac = checked_lags(hac, prepared)
    with threads_for(prepared.rows.n, prepared.rows.p):
        if method == "quantile" and np.ndim(options.get("tau", 0.5)):
            from cvx_robust.estimators.quantiles.fitting import fit_quantiles

            return fit_quantiles(prepared, options, cov)
        result = fit_data(prepared, method, options, cov)
    if prepared.absorbed:
        from cvx_robust.estimators.effects.notes import warn_of_effects

        warn_of_effects(result)  # type: ignore[arg-type]
    elif result.estimates.collinear:
        warn_collinear(result.estimates.collinear, result.names)
    if not result.converged:
        warn_unconverged(result.estimates)
    warn_of_fit(result)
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
    weighting = _checked_method(method, options, cov, Weighting(weights, counts, sigma))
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

    def fit_group(group: Floats) -> Estimates:
        estimates = METHODS[method](data, group, **options)
        mend_each(Fits(data, group, method, options, estimates))
        return estimates

    size = max(1, _GROUP_ENTRIES // max(Y.shape[1], 1))
    groups = [Y[start : start + size] for start in range(0, len(Y), size)]
    threads = validation.whole_number(n_threads or os.cpu_count() or 1, "n_threads")
    with one_thread(), ThreadPoolExecutor(threads) as pool:
        fits = Fits(data, Y, method, options, joined(list(pool.map(fit_group, groups))), cov)
    if fits.estimates.collinear:
        warn_collinear(fits.estimates.collinear, fits.names)
    if not fits.converged.all():
        warn_unconverged(fits.estimates)
    warn_of_fits(fits)
    return fits


def _prepared(X: Any, *others: Any, labelling: Labelling) -> Data:
    """`prepare`, which absorbs the factors after a bar, and any with too many levels."""
    if isinstance(X, str) and "|" in X:
        from cvx_robust.frames.bars import split_at_bar

        X, names = split_at_bar(X)
        if names and labelling.absorb is not None:
            raise ValueError("name the absorbed factors after the bar or in absorb, not both")
        labelling = labelling._replace(absorb=names or labelling.absorb)
    try:
        data = prepare(X, *others, labelling)  # type: ignore[call-arg]
        if data.absorbed and data.rows.p >= MANY_LEVELS:
            from cvx_robust.estimators.effects.automatic import refuse_large_categories

            refuse_large_categories(data)
    except TooManyLevels as error:
        from cvx_robust.estimators.effects.automatic import absorbing

        X, absorb = absorbing(error, X, others[1], labelling.absorb)
        return _prepared(X, *others, labelling=labelling._replace(absorb=absorb))
    return data


def fit_data(data: Data, method: str, options: dict[str, Any], cov: str = "sandwich") -> Fit:
    """`fit` on prepared data, without warnings."""
    if _asks_for_cv(options):
        from cvx_robust.estimators.cross_validation import cross_validated

        return cross_validated(data, METHODS[method], options, cov)
    return Fit.of(data, METHODS[method].with_options(options), cov)


def fit_rows(rows: Rows, method: str, **options: Any) -> Fit:
    """`fit` on validated rows whose X is the full design, without warnings."""
    return fit_data(Data(rows, intercept=False), method, options)


def options_of(method: str) -> tuple[str, ...]:
    """The names of a method's options."""
    return METHODS[validation.one_of(method, "method", METHODS)].option_names()


def _checked_method(method: str, options: dict[str, Any], cov: str, given: Weighting) -> Weighting:
    valid, owner = options_of(method), f"the method {method!r}"
    if unknown := [name for name in options if name in PENALTIES and name not in valid]:
        others = Message(Keyword("method", "="), "'m', 'lad', 'quantile', 'bpdn' or 'ols'")
        raise ValueError(Message(f"unknown option {unknown[0]!r} for {owner}: use ", others))
    if _asks_for_cv(options):
        valid = tuple(dict.fromkeys([*valid, "n_folds", "rng"]))
    return checked_call(options, valid, owner, cov, given)


def _asks_for_cv(options: dict[str, Any]) -> bool:
    return isinstance(options.get("l1"), str) and options["l1"] == "cv"


def checked_call(
    options: dict[str, Any], valid: tuple[str, ...], owner: str, cov: str, given: Weighting
) -> Weighting:
    """The weighting, less a `sigma` that is one number and so goes among the options."""
    validation.one_of(cov, "cov", COVARIANCES)
    validation.check_options(options, valid, owner)
    return given if given.sigma is None else given.less_number(options, valid)
