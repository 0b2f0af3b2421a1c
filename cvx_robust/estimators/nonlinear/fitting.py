"""`curve_fit`: robust fits of y = s(n, θ) + noise + outliers (Schuster, eq. 1)."""

import copy
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cvx_robust import losses
from cvx_robust.data import validation
from cvx_robust.estimators.cautions import warn_of_fit
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.formulations import SKIP
from cvx_robust.estimators.inference import diagnostics, flags
from cvx_robust.estimators.inference.covariance import COVARIANCES
from cvx_robust.estimators.m_estimation import SCALES
from cvx_robust.estimators.noise import Noise
from cvx_robust.estimators.nonlinear.curves import Curve, as_points, rounding_errors
from cvx_robust.estimators.nonlinear.search import Start, search, thresholding
from cvx_robust.estimators.nonlinear.steps import STATIONARY, Linearised, Reweighted, Steps
from cvx_robust.estimators.nonlinear.stretches import stretch_caution
from cvx_robust.estimators.thresholding import RANDOM_MODEL
from cvx_robust.estimators.weighting import Weighting
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.whitening import basis_of
from cvx_robust.problems import scales
from cvx_robust.problems.results import ConvergenceWarning, Solution, warn_collinear
from cvx_robust.problems.status import Status
from cvx_robust.solving.thresholds import default_threshold, least_scale
from cvx_robust.solving.verification import Verdict, Verification

_SEARCH = ("n_starts", "rng")
_OPTIONS = {
    "ols": (),
    "lad": _SEARCH,
    "bpdn": ("lam", *_SEARCH),
    "ht": ("sigma", *_SEARCH),
    "rm": ("sigma", *_SEARCH),
    "m": ("loss", "c", "efficiency", "scale", *_SEARCH),
}
_HUBER = losses.get("huber")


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
        self,
        data: Data,
        method: str,
        options: dict[str, Any],
        estimates: Estimates,
        cov: str,
        steps: Steps,
        noise: Noise | None,
    ) -> None:
        super().__init__(data, method, options, estimates, 0, cov)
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
        centred = copy.copy(self)
        centred.data = replace(self.data, intercept=True)
        return diagnostics.r_squared(centred)

    def _predict(self, X: Any) -> tuple[Floats, Floats]:
        curve = self._curve.changed(x=self.x if X is None else as_points(X), sigma=None)
        values = curve.values(self.coef)
        return values, curve.jacobian(self.coef, values)

    def refit(self, index: Indices, counts: Floats | None) -> "CurveFit":
        """The same method from `coef`. The rows outside `index` stay, with a weight of 0."""
        counts = np.bincount(index, counts, len(self.y)).astype(float)
        options = self.options | {"trust_p0": True, "lam": self.settings.get("lam")}
        curve = self._curve.changed(weights=counts * self._curve.relative_weights, counts=counts)
        return _fit(replace(self.data, rows=curve), self.coef, self.method, options, self.cov_type)

    def verify(self, **options: Any) -> Verification:
        """Check that the fit is stationary. A nonlinear model has no proof of a global optimum."""
        validation.check_options(options, (), "the verification of a curve")
        steps = copy.copy(self._steps)
        steps.curve = self._curve.changed(jac=None)  # so that a wrong `jac` shows
        movement = steps.run(self.coef, float(self.estimates.scale[0]), 0).movement
        verdict: Verdict = "inconclusive" if movement <= 10 * STATIONARY else "disagree"
        notes = (
            f"one more step would move the fit by {movement:.1e} scales",
            "the fit is stationary; the model is nonlinear, so that is no proof of a global optimum"
            if verdict == "inconclusive"
            else "the fit is not stationary",
        )
        u = self.scaled_residuals / (self.scale or math.inf)
        objective = float(self._curve.whole().row_weights() @ self.score.loss.rho(u))
        outcome = self.converged, self.n_iter, 0.0, "irls"
        status = (Status.CONVERGED if self.converged else Status.NOT_CONVERGED).value
        own = Solution(self.coef, objective, self.residuals, None, *outcome, status)
        title = f"{self.method!r} with {self.score.loss} at scale {self.scale:.6g}"
        return Verification(title, verdict, {"irls": own}, {}, {"irls": 0.0}, notes, movement)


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
    valid = (*_OPTIONS[validation.one_of(method, "method", _OPTIONS)], "max_iter")
    validation.check_options(options, valid, f"curve_fit's method {method!r}")
    validation.one_of(cov, "cov", COVARIANCES)
    weighting = Weighting(weights, counts, sigma).less_number(options, valid)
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
    result = _fit(data, p0, method, {k: v for k, v in options.items() if v is not None}, cov)
    if result.estimates.collinear:
        warn_collinear(result.estimates.collinear, curve.names)
    if not result.converged:
        message = "the fit did not converge: try another p0, give bounds, or raise max_iter"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    warn_of_fit(result, stacklevel=3)
    return result


def _fit(data: Data, p0: Floats, method: str, options: dict[str, Any], cov: str) -> CurveFit:
    curve = data.rows
    assert isinstance(curve, Curve)
    limit = validation.whole_number(options.get("max_iter", 500), "max_iter")
    # Convex losses start there too: a curve can bend to one wild row, and they would let it.
    curve, p0, found, noise = (
        Start(curve, p0, 0.0) if method == "ols" else search(curve, p0, options)
    )
    steps, score, settings, scale = _plan(curve, p0, method, options)
    scale = scale or found
    outcome = steps.run(p0, scale, limit)
    coef, rows = outcome.coef, curve.at(outcome.coef)
    if ((coef == curve.low) | (coef == curve.high)).any():
        settings["bounds"] = curve.low, curve.high
    # Where a parameter has lost all effect, the iteration stopped on a plateau, not at an optimum.
    converged = outcome.movement <= STATIONARY and rows.X.any(axis=0).all()
    per_fit = (np.array([value]) for value in (coef, outcome.scale, converged, outcome.n_iter))
    collinear = basis_of(rows.X, rows.weights).collinear()
    estimates = Estimates(*per_fit, collinear, score, settings)  # type: ignore[call-arg, arg-type]
    estimates.step, data = np.array([curve.step]), replace(data, rows=rows, sigma=curve.sigma)
    return CurveFit(data, method, options, estimates, cov, steps, noise)


def _plan(
    curve: Curve, p0: Floats, method: str, options: dict[str, Any]
) -> tuple[Steps, Score, dict[str, Any], float]:
    """A method's steps, estimating equations and settings, and its scale if given, or else 0."""
    dof = curve.total_weight * (1 - curve.p / curve.n_observations)
    steps: Steps
    if method == "ols":
        rule = scales.Scale(scales.STD, 0.0, dof)
        return Reweighted(curve, None, rule), Score(losses.get("lp", c=2), "ols"), {}, 0.0
    if method == "bpdn":
        lam = options.get("lam")
        if lam is None:
            lam = default_threshold(curve, Linearised(curve, None).run(p0, 0.0, 100).coef)
            lam = max(lam, _HUBER.c * curve.least_scale)  # LAD ties with most low counts
        lam = validation.number_in(lam, "lam")
        # A lam as small as rounding error would only push an exact fit off its rows.
        steps = Linearised(curve, lam if lam > 2 * least_scale(curve) else None)
        return steps, Score(_HUBER, "huber"), {"lam": lam}, 0.0
    if method in ("ht", "rm"):
        known = "sigma" in options
        given = {"sigma": validation.number_in(options["sigma"], "sigma")} if known else {}
        loss = thresholding(curve, SKIP if method == "ht" else RANDOM_MODEL, known)[0]
        steps = Reweighted(curve, loss, scales.Scale(scales.FIXED))
        return steps, Score(loss, "kept", flags=True), given, given.get("sigma", 0.0)
    name = "l1" if method == "lad" else options.get("loss", "huber")
    loss, scale = (
        losses.get(name, options.get("c"), options.get("efficiency")),
        options.get("scale", "mad"),
    )
    if loss.name == "l1":
        return Linearised(curve, None), Score(loss, "quantile"), {}, 0.0
    if isinstance(scale, str):
        fixed, scale = 0.0, validation.one_of(scale, "scale", SCALES)
    else:
        fixed = scale = validation.number_in(scale, "scale")
    steps = Reweighted(curve, loss, scales.named(scale, loss, dof))
    return steps, Score(loss, "huber"), {"loss": loss, "scale": scale}, fixed


def _check_jac(curve: Curve, p0: Floats) -> None:
    given, measured = curve.at(p0).X, curve.changed(jac=None).at(p0).X
    wrong = np.abs(given - measured).max(axis=0) > 0.01 * np.abs(measured).max(axis=0) + 1e-300
    wrong &= measured.any(axis=0)
    if wrong.any():
        name = curve.names[np.argmax(wrong)]
        raise ValueError(f"jac is not the derivative of f: its column for {name} differs at p0")
