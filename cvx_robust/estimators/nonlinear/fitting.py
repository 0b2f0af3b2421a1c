"""`curve_fit`: robust fits of y = s(n, θ) + noise + outliers (Schuster, eq. 1)."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cvx_robust.data import validation
from cvx_robust.estimators import verification
from cvx_robust.estimators.cautions import warn_of_fit, warn_unconverged
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.fitting import checked_call
from cvx_robust.estimators.inference import diagnostics, flags
from cvx_robust.estimators.methods import METHODS
from cvx_robust.estimators.methods.base import Method
from cvx_robust.estimators.noise import Noise
from cvx_robust.estimators.nonlinear.curves import Curve, as_points, rounding_errors
from cvx_robust.estimators.nonlinear.plans import CURVE_METHODS
from cvx_robust.estimators.nonlinear.search import Start, search, start_near
from cvx_robust.estimators.nonlinear.steps import STATIONARY, Steps
from cvx_robust.estimators.nonlinear.stretches import stretch_caution
from cvx_robust.estimators.weighting import Weighting
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.whitening import basis_of
from cvx_robust.problems.results import warn_collinear
from cvx_robust.solving.verification import Verification

_MAX_ITER = 500
_N_STARTS = 12
_WRONG_JAC = 0.01  # of a column's size: far more than differences can be off


class CurveFit(Fit):
    """The `Fit` of a nonlinear model. Its inference is that of the model linearised at `coef`.

    Attributes
    ----------
    f : function
    x, y : the data
    jacobian : array of shape (N, p)
        ∂f/∂coef at `coef`.
    """

    def __init__(
        self, data: Data, estimates: Estimates, cov: str, steps: Steps, noise: Noise | None
    ) -> None:
        super().__init__(data, estimates, cov=cov)
        curve = data.rows
        assert isinstance(curve, Curve)
        self._curve, self._steps, self._noise = curve, steps, noise
        self.f, self.x, self.y = curve.f, curve.x, data.undivided(curve.y)
        self.jacobian = data.undivided(curve.X.T).T

    @property
    def fitted(self) -> Floats:
        """f(x, *coef)."""
        return self._curve.changed(sigma=None).values(self.coef)

    @cached_property
    def noise(self) -> Noise:
        """How the noise's size differs between rows, which the fit allows for."""
        return self._noise or flags.noise_of(self)

    def breakdowns(self) -> list[str]:
        """A sentence on any stretch of the curve whose rows are mostly outliers."""
        return stretch_caution(self._curve, self.rejected)

    @cached_property
    def rounding(self) -> float:
        values = self._curve.values(self.coef)
        return float(np.median(rounding_errors(self.coef, values, self._curve.X)))

    @cached_property
    def r_squared(self) -> float:
        return diagnostics.r_squared(self, centred=True)

    def _predict(self, X: Any) -> tuple[Floats, Floats]:
        curve = self._curve.changed(x=self.x if X is None else as_points(X), sigma=None)
        values = curve.values(self.coef)
        return values, curve.jacobian(self.coef, values)

    def refit(self, index: Indices, counts: Floats | None) -> "CurveFit":
        """The same method from `coef`. The rows outside `index` stay, with a weight of 0."""
        counts = np.bincount(index, counts, len(self.y)).astype(float)
        curve = self._curve.changed(weights=counts * self._curve.relative_weights, counts=counts)
        method = self.estimator.resampled(self, index)
        start = start_near(curve, self.coef) if method.resists_outliers else Start(curve, self.coef)
        return _fit(self.data, method, start, self.cov_type)

    def verify(self, **options: Any) -> Verification:
        """Check that the fit is stationary. A nonlinear model has no proof of a global optimum."""
        validation.check_options(options, (), "the verification of a curve")
        steps = copy.copy(self._steps)
        steps.curve = self._curve.changed(jac=None)  # so that a wrong `jac` shows
        movement = steps.run(self.coef, self.estimated_scale, 0).movement
        finding = verification.NOT_STATIONARY
        if movement <= 10 * STATIONARY:
            finding = verification.only_stationary("the model is nonlinear")
        found = verification.by_stationarity(self, "step", movement, finding, {})
        found.solutions["irls"].residuals = self.residuals
        return found


def curve_fit(
    f: Callable[..., Any],
    x: Any,
    y: Any,
    p0: Any,
    method: str = "ht",
    jac: Callable[..., Any] | None = None,
    bounds: Any = None,
    weights: Any = None,
    *,
    counts: Any = None,
    sigma: Any = None,
    cov: str = "sandwich",
    **options: Any,
) -> CurveFit:
    """Fit y ≈ f(x, *params) in spite of outliers.

    Parameters
    ----------
    f : function
        ``f(x, *params)`` gives one value for each of y, as in SciPy. Its signature names them.
    x : array, or anything else that f takes
    y : array of shape (N,)
    p0 : array of shape (p,)
        The start. The fit is a local one, so a frequency or a peak's place must be near.
    method : "ht", "rm", "m", "bpdn", "lad" or "ols"
        As in `fit`.
    jac : function, optional
        ``jac(x, *params)`` gives ∂f/∂params, of shape (N, p). Left out, differences are used.
    bounds : (low, high), optional
        Each a number, one number per parameter, or None. f is never called outside them.
    weights, counts, sigma : arrays of shape (N,), optional
        As in `fit`. Without `sigma`, a robust fit estimates how the noise grows with the fitted
        value or with 1/weight, and allows for that where the evidence is clear.
    cov : "sandwich" or "classical"
        As in `fit`.
    **options
        `max_iter` for all. "bpdn": `lam`. "m": `loss`, `c`, `efficiency` and
        `scale`. All but "ols": `n_starts` and `rng`, for the random starts.

    Examples
    --------
    >>> def decay(t, height, rate):
    ...     return height * np.exp(-rate * t)
    >>> t = np.linspace(0, 4, 40)
    >>> y = decay(t, 5, 1.5) + np.sin(77 * t) / 100
    >>> y[[2, 30]] = 1e6
    >>> fit = curve_fit(decay, t, y, p0=[1, 1])
    >>> fit.names, fit.coef.round(1), fit.outliers
    (['height', 'rate'], array([5. , 1.5]), array([ 2, 30]))
    """
    searching = METHODS[validation.one_of(method, "method", CURVE_METHODS)].resists_outliers
    valid = (*CURVE_METHODS[method].options, *("n_starts", "rng") * searching, "max_iter")
    owner = f"curve_fit's method {method!r}"
    weighting = checked_call(options, valid, owner, cov, Weighting(weights, counts, sigma))
    p0 = np.atleast_1d(validation.float_array(p0, "p0"))
    if p0.ndim != 1 or not len(p0) or not np.isfinite(p0).all():
        raise ValueError(f"p0 must hold one finite number for each parameter, not {p0}")
    curve = Curve(f, x, y, p0, jac, bounds, weighting)
    if jac is not None:
        _check_jac(curve, p0)
    labelled = hasattr(y, "iloc")
    target = str(y.name) if labelled and y.name is not None else "y"
    data = Data(curve, False, curve.names, target, y.index if labelled else None)
    data.weighted_by, data.weight_unit = weighting.sources(), curve.weight_unit
    given = {name: value for name, value in options.items() if value is not None}
    n_starts, rng = given.pop("n_starts", _N_STARTS), given.pop("rng", None)
    estimator = METHODS[method].with_options(given)
    fixed_scale = {"sigma", "lam"} & given.keys() or not isinstance(given.get("scale", ""), str)
    # Convex losses start there too: a curve can bend to one wild row, and they would let it.
    start = search(curve, p0, n_starts, rng, not fixed_scale) if searching else Start(curve, p0)
    result = _fit(data, estimator, start, cov)
    if result.estimates.collinear:
        warn_collinear(result.estimates.collinear, curve.names)
    if not result.converged:
        warn_unconverged(result.estimates, "try another p0, give bounds, or ")
    warn_of_fit(result)
    return result


def _fit(data: Data, method: Method, start: Start, cov: str) -> CurveFit:
    curve = start.curve
    plan = CURVE_METHODS[method.name].plan(method, curve, start.coef)
    reached = plan.steps.run(start.coef, plan.scale or start.scale, method.max_iter or _MAX_ITER)
    coef, rows = reached.coef, curve.at(reached.coef)
    if ((coef == curve.low) | (coef == curve.high)).any():
        plan.settings["bounds"] = curve.low, curve.high
    # Where a parameter has lost all effect, the iteration stopped on a plateau, not at an optimum.
    converged = reached.movement <= STATIONARY and rows.X.any(axis=0).all()
    estimates = Estimates(
        method,
        plan.score,
        plan.settings,
        coef=np.array([coef]),
        scale=np.array([reached.scale]),
        converged=np.array([converged]),
        n_iter=np.array([reached.n_iter]),
        collinear=basis_of(rows.X, rows.weights).collinear(),
        step=np.array([curve.step]),
    )
    data = replace(data, rows=rows, sigma=curve.sigma)
    return CurveFit(data, estimates, cov, plan.steps, start.noise)


def _check_jac(curve: Curve, p0: Floats) -> None:
    given, measured = curve.at(p0).X, curve.changed(jac=None).at(p0).X
    sizes = np.abs(measured).max(axis=0)
    wrong = (np.abs(given - measured).max(axis=0) > _WRONG_JAC * sizes) & (sizes > 0)
    if wrong.any():
        name = curve.names[np.argmax(wrong)]
        raise ValueError(f"jac is not the derivative of f: its column for {name} differs at p0")
