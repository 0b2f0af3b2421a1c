"""The steps of a nonlinear fit, as models for the one reweighting loop."""

import math
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data.rows import Rows
from cvx_robust.estimators.limits import LEAST_SCALE
from cvx_robust.estimators.nonlinear.curves import Curve, rounding_errors, without_underflow
from cvx_robust.irls.convex import solve_convex
from cvx_robust.irls.loop import reweight
from cvx_robust.losses import Loss
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.order import quantile
from cvx_robust.problems import scales
from cvx_robust.problems.formulations import LAD, ConvexProblem, Huber

STATIONARY = 1e-6  # scales by which one more step may move a converged fit

_TOL = 1e-8  # scales: about what a Jacobian from differences can resolve
RCOND = 1e-9  # singular values under this share of the largest are the differences' error
_NEAR = 1e-2  # scales within which a Gauss-Newton step needs no safeguard
_FAR = 1e3  # scales beyond which a residual's gradient is kept, but not its size
_FIRST_DAMPING, _LEAST_DAMPING = 1e-4, 1e-9  # under the least, a step is as good as undamped
_ENOUGH_GAIN = 1e-3  # relative: the weights change after each solve, so it need not be exact
_EXACT = 1e-14  # for those of SciPy's tests that are not to stop it early
_LEAST_BOX = 1e-12  # SciPy refuses bounds that rounding has made equal


class Point(NamedTuple):
    """The model linearised at `coef`."""

    coef: Floats
    values: Floats
    r: Floats
    J: Floats
    rounding: Floats

    @classmethod
    def of(cls, curve: Curve, coef: Floats) -> "Point":
        values = curve.values(coef)
        J = curve.jacobian(coef, values)
        if not np.isfinite(J).all():
            raise ValueError(f"f has no finite derivative at {coef}: give bounds that avoid it")
        return cls(coef, values, curve.y - values, J, rounding_errors(coef, values, J))


class Reached(NamedTuple):
    """Where an iteration ended. `movement` is what one more step would do, in scales."""

    coef: Floats
    scale: float
    n_iter: int
    movement: float


class Steps:
    """What `reweight` drives. Each of its steps is a move to the parameters that `improve` gives.

    A model that works in the user's own parameters judges for itself when a step is too small.
    """

    def __init__(self, curve: Curve) -> None:
        self.curve, self.weights = curve, curve.whole().row_weights()
        self.weights /= curve.total_weight

    def run(self, coef: Floats, scale: float, max_iter: int, tol: float = _TOL) -> Reached:
        """Iterate from `coef`. A `scale` of 0 is estimated first."""
        self.tol, self.movement, self.coef, self.last = tol, math.inf, coef, coef
        _, n_iter, scale, _ = reweight(self, np.zeros(1), scale, max_iter, tol, False)
        return Reached(self.last, scale, n_iter, self.movement)

    def measure(
        self, b: Floats, scale: float, refresh: bool, step: Floats
    ) -> tuple[float, float, float]:
        """The loop sees one coordinate: the distance that the fitted values have travelled."""
        self.last, point = self.coef, Point.of(self.curve, self.coef)
        floor = max(quantile(point.rounding, 0.5), self.curve.least_scale)
        scale, self.movement, coef = self.improve(point, scale, floor)
        self.coef = np.clip(coef, self.curve.low, self.curve.high)
        step[0] = 0.0 if np.array_equal(self.coef, self.last) else self.movement * scale
        return scale, 0.0, 0.0

    def improve(self, point: Point, scale: float, floor: float) -> tuple[float, float, Floats]:
        """The scale, the distance from stationarity in scales, and better parameters."""
        raise NotImplementedError


class Reweighted(Steps):
    """Weighted least squares, with the weights of a loss at the scale of a rule."""

    def __init__(self, curve: Curve, loss: Loss | None, rule: scales.Scale) -> None:
        super().__init__(curve)
        self.loss, self.rule = loss, rule.on(curve, curve.step)

    def improve(self, point: Point, scale: float, floor: float) -> tuple[float, float, Floats]:
        scale = max(scales.estimate(self.rule, point.r, self.curve.weights, scale), floor)
        r, weights = point.r, self.weights
        if self.loss is not None:
            # A nearer row with the same gradient leaves a sum of squares its precision.
            r = r.clip(-_FAR * scale, _FAR * scale)
            excess = np.maximum(np.abs(point.r) / (_FAR * scale), 1.0)
            weights = weights * self.loss.weight(point.r / scale) * excess
        if not weights.any():
            return scale, math.inf, point.coef
        weights = weights / weights.sum()
        step = _gauss_newton(self.curve, point, r, weights)
        movement = max(_rms(point.J @ step, weights) - _rms(point.rounding, weights), 0.0) / scale
        if movement <= self.tol:
            return scale, movement, point.coef
        coef = np.clip(point.coef + step, self.curve.low, self.curve.high)
        change = self.curve.values(coef) - point.values
        miss = _rms(change - point.J @ step, weights) - _rms(point.rounding, weights)
        # Near the optimum a sum of squares is too flat to judge by, but shrinking steps can.
        closing = movement < min(_NEAR, self.movement)
        descends = closing or _rms(r - change, weights) < _rms(r, weights)
        if descends and miss <= 0.5 * movement * scale:
            return scale, movement, coef
        return scale, movement, least_squares(self.curve, point, r, weights)


class Linearised(Steps):
    """LAD, or Huber's loss at a fixed threshold: the exact linear fit, damped until it descends."""

    def __init__(self, curve: Curve, threshold: float | None) -> None:
        super().__init__(curve)
        self.threshold, self.damping = threshold, 0.0

    def improve(self, point: Point, scale: float, floor: float) -> tuple[float, float, Floats]:
        scale = max(scales.residual_scale(self.curve, point.r), floor)
        problem, step, solved = self._solve(point, scale, 0.0)
        change, noise = point.J @ step, _rms(point.rounding, self.weights)
        movement = max(_rms(change, self.weights) - noise, 0.0) / scale
        if self.threshold is None:  # the linear problem may have a whole face of optima
            gain = self._gain(problem, point.r, change) * self.curve.n_observations
            movement = min(movement, max(gain, 0.0) / scale)
        movement = movement if solved else math.inf
        for _ in range(40 if movement > self.tol else 0):
            if self.damping:
                step = self._solve(point, scale, self.damping)[1]
            coef = np.clip(point.coef + step, self.curve.low, self.curve.high)
            promised = self._gain(problem, point.r, point.J @ step)
            gain = self._gain(problem, point.r, self.curve.values(coef) - point.values)
            if gain >= 0.25 * promised - noise * (self.threshold or 1.0) / 16:
                if gain >= 0.75 * promised:
                    self.damping = self.damping / 4 if self.damping > _LEAST_DAMPING else 0.0
                return scale, movement, coef
            self.damping = 4 * self.damping or _FIRST_DAMPING
        return scale, movement, point.coef

    def _solve(
        self, point: Point, scale: float, damping: float
    ) -> tuple[ConvexProblem, Floats, bool]:
        curve, units = self.curve, _column_sizes(point.J, self.weights)
        slope = 1.0 if self.threshold is None else min(self.threshold, scale)
        penalty: dict[str, Any] = {
            "l2": damping * curve.total_weight * slope / scale,
            "bounds": ((curve.low - point.coef) * units, (curve.high - point.coef) * units),
        }
        J = np.ascontiguousarray(without_underflow(point.J / units))
        rows = Rows(J, point.r, curve.weights)
        problem: ConvexProblem = LAD(rows, None, **penalty)
        if self.threshold is not None:
            problem = Huber(rows, None, self.threshold, **penalty)
        answer = solve_convex(problem)
        return problem, answer.coef / units, answer.converged

    def _gain(self, problem: ConvexProblem, r: Floats, change: Floats) -> float:
        """The fall in the mean loss, row by row so that a huge residual cannot hide it."""
        reach = np.abs(change) + (self.threshold or 0.0)
        with np.errstate(all="ignore"):
            r = r.clip(-reach, reach)
            return float(self.weights @ (problem.loss(r) - problem.loss(r - change)))


def least_squares(
    curve: Curve, point: Point, r: Floats, weights: Floats, tries: int = 30
) -> Floats:
    """Some trust-region steps towards the values at `point` plus r, for weights that sum to 1."""
    from scipy import optimize

    used, size = np.flatnonzero(weights), _rms(r, weights) or 1.0
    root, units = np.sqrt(weights[used]) / size, _reach(curve, point, weights, size)
    latest = [point.values]

    # SciPy's first trust region is as large as its variables, so each starts at 1.
    def parameters(z: Floats) -> Floats:
        return np.clip(point.coef + (z - 1) * units, curve.low, curve.high)

    def residuals(z: Floats) -> Floats:
        values = latest[0] = curve.values(parameters(z))
        if not np.abs(values).max() < 1 / LEAST_SCALE:
            return np.full(len(used), np.inf)
        return ((values - point.values) - r)[used] * root

    def jacobian(z: Floats) -> Floats:
        J = point.J if (z == 1).all() else curve.jacobian(parameters(z), latest[0])
        return np.nan_to_num(J[used] * units * root[:, None], posinf=0.0, neginf=0.0)

    with np.errstate(all="ignore"):
        box = [1 + (end - point.coef) / units for end in (curve.low, curve.high)]
        box[1] = np.maximum(box[1], box[0] + _LEAST_BOX)
        limits = {"ftol": _ENOUGH_GAIN, "xtol": _EXACT, "gtol": _EXACT, "max_nfev": tries}
        found = optimize.least_squares(residuals, np.ones(curve.p), jacobian, box, **limits)
    return parameters(found.x)


def _reach(curve: Curve, point: Point, weights: Floats, size: float) -> Floats:
    """The move of each parameter that changes f by `size`, or less if f bends before that."""
    slopes = _column_sizes(point.J, weights, np.nan)
    reach = np.where(slopes > 0, size / slopes, curve.steps)
    for j in np.flatnonzero(slopes > 0):
        for _ in range(40):
            coef, upwards = point.coef.copy(), curve.high[j] - point.coef[j] >= reach[j]
            coef[j] = max(coef[j] + (reach[j] if upwards else -reach[j]), curve.low[j])
            miss = curve.values(coef) - point.values - point.J[:, j] * (coef[j] - point.coef[j])
            allowed = 0.25 * slopes[j] * reach[j] + _rms(point.rounding, weights)
            if _rms(miss, weights) <= allowed:
                break
            reach[j] /= 4
    return reach


def _gauss_newton(curve: Curve, point: Point, r: Floats, weights: Floats) -> Floats:
    """The weighted least-squares step of the linearised model, within the bounds."""
    root, units = np.sqrt(weights), _column_sizes(point.J, weights)
    size = _rms(r, weights) or 1.0
    A, target, units = point.J / units * root[:, None], r * root / size, size / units
    low, high = (curve.low - point.coef) / units, (curve.high - point.coef) / units
    step = np.linalg.lstsq(A, target, rcond=RCOND)[0]
    if (step < low).any() or (step > high).any():
        from scipy.optimize import lsq_linear

        step = lsq_linear(A, target, (low, high), method="bvls", tol=_EXACT).x
    return step * units


def _column_sizes(J: Floats, weights: Floats, if_zero: float = 1.0) -> Floats:
    sizes = np.sqrt(weights @ J**2)
    return np.where(sizes > 0, sizes, if_zero)


def _rms(values: Floats, weights: Floats) -> float:
    with np.errstate(all="ignore"):
        return math.sqrt(weights @ values**2)
