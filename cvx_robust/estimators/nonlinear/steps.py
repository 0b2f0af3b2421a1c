"""The steps of a nonlinear fit, as models for the one reweighting loop."""

import math
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data.rows import Rows
from cvx_robust.estimators.nonlinear.curves import Curve, Point, without_underflow
from cvx_robust.estimators.nonlinear.least_squares import column_sizes, descend, gauss_newton, rms
from cvx_robust.irls.convex import solve_convex
from cvx_robust.irls.loop import reweight
from cvx_robust.losses import Loss
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.order import quantile
from cvx_robust.problems import scales
from cvx_robust.problems.formulations import LAD, ConvexProblem, Huber

STATIONARY = 1e-6  # scales by which one more step may move a converged fit

_TOL = 1e-8  # scales: about what a Jacobian from differences can resolve
_NEAR = 1e-2  # scales within which a Gauss-Newton step needs no safeguard
_FAR = 1e3  # scales beyond which a residual's gradient is kept, but not its size
_FIRST_DAMPING, _LEAST_DAMPING = 1e-4, 1e-9  # under the least, a step is as good as undamped


class Reached(NamedTuple):
    """Where an iteration ended. `movement` is what one more step would do, in scales."""

    coef: Floats
    scale: float
    n_iter: int
    movement: float


class Steps:
    """What `reweight` drives. Each of its steps is a move to the parameters that `improve` gives.

    A model that works in the user's own parameters judges for itself when a step is too small.
    A tolerance looser than `STATIONARY` makes do with rough Jacobians.
    """

    trial: tuple[Any, Any] = None, None  # the parameters last tried, and f's values there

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
        values = self.trial[1] if self.trial[0] is self.coef else None
        point = self.curve.linearised(self.coef, self.tol > STATIONARY, values)
        floor = max(quantile(point.rounding, 0.5), self.curve.least_scale)
        self.last = self.coef
        scale, self.movement, self.coef = self.improve(point, scale, floor)
        step[0] = 0.0 if self.coef.tolist() == self.last.tolist() else self.movement * scale
        return scale, 0.0, 0.0

    def improve(self, point: Point, scale: float, floor: float) -> tuple[float, float, Floats]:
        """The scale, the distance from stationarity in scales, and better parameters."""
        raise NotImplementedError

    def tried(self, point: Point, step: Floats) -> tuple[Floats, Floats]:
        """The parameters after a step, and the change in f."""
        coef = (point.coef + step).clip(self.curve.low, self.curve.high)
        _, values = self.trial = coef, self.curve.values(coef)
        return coef, values - point.values


class Reweighted(Steps):
    """Weighted least squares, with the weights of a loss at the scale of a rule."""

    def __init__(self, curve: Curve, loss: Loss | None, rule: scales.Scale) -> None:
        super().__init__(curve)
        self.loss, self.rule = loss, rule.on(curve, curve.step)

    def improve(self, point: Point, scale: float, floor: float) -> tuple[float, float, Floats]:
        scale = max(scales.estimate(self.rule, point.r, self.curve.weights, scale), floor)
        r, weights = point.r, self.weights
        if self.loss is not None:
            weights = weights * self.loss.weight(r / scale)
            if abs(r).max() > _FAR * scale:
                # A nearer row with the same gradient leaves a sum of squares its precision.
                weights *= np.maximum(abs(r) / (_FAR * scale), 1.0)
                r = r.clip(-_FAR * scale, _FAR * scale)
        total = weights.sum()
        if not total:
            return scale, math.inf, point.coef
        weights = weights / total
        point, step = gauss_newton(self.curve, point, r, weights)
        expected, noise = point.J @ step, rms(point.rounding, weights)
        movement = max(rms(expected, weights) - noise, 0.0) / scale
        if movement <= self.tol:
            return scale, movement, point.coef
        (coef, change), size = self.tried(point, step), rms(r, weights)
        # Near the optimum a sum of squares is too flat to judge by, but shrinking steps can.
        descends = movement < min(_NEAR, self.movement) or rms(r - change, weights) < size
        if descends and rms(change - expected, weights) - noise <= 0.5 * movement * scale:
            return scale, movement, coef
        self.trial = descend(self.curve, point, r, weights)
        return scale, movement, self.trial[0]


class Linearised(Steps):
    """LAD, or Huber's loss at a fixed threshold: the exact linear fit, damped until it descends."""

    def __init__(self, curve: Curve, threshold: float | None) -> None:
        super().__init__(curve)
        self.threshold, self.damping = threshold, 0.0

    def improve(self, point: Point, scale: float, floor: float) -> tuple[float, float, Floats]:
        scale = max(scales.residual_scale(self.curve, point.r), floor)
        problem, step, solved = self._solve(point, scale, 0.0)
        change, noise = point.J @ step, rms(point.rounding, self.weights)
        movement = max(rms(change, self.weights) - noise, 0.0) / scale
        if self.threshold is None:  # the linear problem may have a whole face of optima
            gain = self._gain(problem, point.r, change) * self.curve.n_observations
            movement = min(movement, max(gain, 0.0) / scale)
        movement = movement if solved else math.inf
        for _ in range(40 if movement > self.tol else 0):
            if self.damping:
                step = self._solve(point, scale, self.damping)[1]
            coef, change = self.tried(point, step)
            promised = self._gain(problem, point.r, point.J @ step)
            gain = self._gain(problem, point.r, change)
            if gain >= 0.25 * promised - noise * (self.threshold or 1.0) / 16:
                if gain >= 0.75 * promised:
                    self.damping = self.damping / 4 if self.damping > _LEAST_DAMPING else 0.0
                return scale, movement, coef
            self.damping = 4 * self.damping or _FIRST_DAMPING
        return scale, movement, point.coef

    def _solve(
        self, point: Point, scale: float, damping: float
    ) -> tuple[ConvexProblem, Floats, bool]:
        curve, units = self.curve, column_sizes(point.J, self.weights)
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
