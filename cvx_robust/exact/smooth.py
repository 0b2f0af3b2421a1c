"""The smooth convex losses, Fair and Lp, as conic programs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq

from cvx_robust.data.rows import Block
from cvx_robust.data.validation import number_in, one_of
from cvx_robust.exact.pilot import Standardised, distance, inverse_gram, rounded_residuals
from cvx_robust.exact.rounds import Finish, Round, solve_in_rounds
from cvx_robust.exact.solvers import Runner
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.results import Answer

_FAR = 30.0  # in typical residuals: such a row enters through its second-order expansion
_TOLERANCE = 1e-7  # on the fitted values, in spreads
_LEAST_RESIDUAL = 1e-10  # of the median: keeps Lp's curvature finite on a row that fits
_MAX_ROUNDS = 30
_NEWTON_STEPS = 4


class _Fair(NamedTuple):
    """c²·(a − log(1 + a)) with a = |u|/c."""

    c: float

    def slope(self, u: Floats) -> Floats:
        return u / (1 + np.abs(u) / self.c)

    def curvature(self, u: Floats) -> Floats:
        return (1 + np.abs(u) / self.c) ** -2.0

    def bias(self, u: Floats, weights: Floats) -> float:
        """Nothing: the slope is bounded, so outliers cannot move the fit far."""
        return 0.0

    def conic(self, v: Any, unit: float) -> tuple[Any, list[Any]]:
        """ρ(unit·v). It rises with a, so a bound on |u|/c serves for a."""
        a = cp.Variable(v.shape)
        return self.c**2 * (unit / self.c * a - cp.log1p(unit / self.c * a)), [cp.abs(v) <= a]


class _Lp(NamedTuple):
    """|u|^c / c."""

    c: float

    def slope(self, u: Floats) -> Floats:
        return np.sign(u) * np.abs(u) ** (self.c - 1)

    def curvature(self, u: Floats) -> Floats:
        floor = _LEAST_RESIDUAL * (np.median(np.abs(u)) or 1.0)
        return (self.c - 1) * np.maximum(np.abs(u), floor) ** (self.c - 2)

    def bias(self, u: Floats, weights: Floats) -> float:
        """The residual whose slope is the mean slope: how far outliers can move the fit."""
        return float(np.average(np.abs(self.slope(u)), weights=weights) ** (1 / (self.c - 1)))

    def conic(self, v: Any, unit: float) -> tuple[Any, list[Any]]:
        """ρ(unit·v)."""
        power = cp.Variable(v.shape)
        return unit**self.c / self.c * power, [cp.PowCone3D(power, np.ones(v.shape), v, 1 / self.c)]


def solve_loss(
    X: Any, y: Any, weights: Any, spread: Any, loss: str, c: float, solver: str, **options: Any
) -> Answer:
    """Minimise Σ weights·ρ(r/spread) for Fair's ρ or for ρ(u) = |u|^c / c, on a conic solver.

    The solver's answer is finished by a few Newton steps. It is `CONVERGED` when these stay within
    `MAX_POLISH`, and a further one would move no fitted value by more than 1e-7 spreads.
    """
    rho: _Fair | _Lp = _Fair(c)
    if one_of(loss, "loss", ("fair", "lp")) == "lp":
        rho = _Lp(2.0 if c == 2 else number_in(c, "c of the Lp loss", 1.0, 2.0))
    rows, runner = Standardised(Block(X, y, weights), spread), Runner(solver, **options)
    answer = solve_in_rounds(_rounds(rho, rows, runner), _MAX_ROUNDS, runner, rows.pilot)
    return answer._replace(collinear=rows.collinear)


def _rounds(rho: _Fair | _Lp, rows: Standardised, runner: Runner) -> Iterator[Round]:
    coef = rows.pilot
    while True:
        u = rows.residuals(coef)
        unit = max(float(np.median(np.abs(u))), rho.bias(u, rows.weights), 1.0)
        b, program = _program(rho, rows, u, unit)
        if not runner.run(program, burst=2000).has_point:
            return
        coef = finished = coef + rows.T @ (unit * b.value)
        for _ in range(_NEWTON_STEPS):
            finished = finished + rows.T @ _damped_step(rho, rows, rows.residuals(finished))
        left = np.abs(rows.Q @ _newton_step(rho, rows, rows.residuals(finished)))
        rounding = rounded_residuals(rows.X, rows.X @ coef, coef)[1] / rows.spread
        finish = Finish(finished, distance(rows.X, rows.y, finished, coef))
        yield Round(coef, [finish] if left.max() <= _TOLERANCE + 4 * rounding.max() else [])


def _program(
    rho: _Fair | _Lp, rows: Standardised, u: Floats, unit: float
) -> tuple[Any, cp.Problem]:
    """The model of the residuals u − unit·Q·b. A far row's own loss would drown the tolerances."""
    Q, weights = rows.Q, rows.weights
    b, near = cp.Variable(Q.shape[1], name="b"), np.abs(u) <= _FAR * unit
    losses, constraints = rho.conic(u[near] / unit - Q[near] @ b, unit)
    objective = weights[near] @ losses
    if not near.all():
        slope, curvature = (weights * rho.slope(u))[~near], (weights * rho.curvature(u))[~near]
        moved = Q[~near] @ b
        objective += (unit**2 / 2 * curvature) @ cp.square(moved) - (unit * slope) @ moved
    size = unit * float(np.average(np.abs(rho.slope(np.maximum(np.abs(u), unit))), weights=weights))
    return b, cp.Problem(cp.Minimize(objective / size), constraints)


def _newton_step(rho: _Fair | _Lp, rows: Standardised, u: Floats) -> Floats:
    descent = rows.Q.T @ (rows.weights * rho.slope(u))
    return inverse_gram(rows.Q, rows.weights * rho.curvature(u)) @ descent


def _damped_step(rho: _Fair | _Lp, rows: Standardised, u: Floats) -> Floats:
    """Newton's step, shortened if it overshoots. Slopes decide, as outliers drown the objective."""
    step = _newton_step(rho, rows, u)
    moved = rows.Q @ step

    def descent(length: float) -> float:
        return float((rows.weights * moved) @ rho.slope(u - length * moved))

    if descent(1.0) >= 0:
        return step
    return step * (brentq(descent, 0.0, 1.0, xtol=1e-15, disp=False) if descent(0.0) > 0 else 0.0)
