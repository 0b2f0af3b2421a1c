"""The smooth convex losses, Fair and Lp, as conic programs."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq

from cvx_robust.data.validation import number_in, one_of, row_vector
from cvx_robust.exact import pilot
from cvx_robust.exact.solvers import Runner
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.whitening import basis_of
from cvx_robust.problems.formulations import checked_rows
from cvx_robust.problems.results import PILOT, Answer
from cvx_robust.problems.status import Status

_FAR = 30.0  # in typical residuals: such a row enters through its second-order expansion
_TOLERANCE = 1e-7  # on the fitted values, in spreads
_MAX_ROUNDS = 30
_NEWTON_STEPS = 4


class _Fair(NamedTuple):
    """c²·(a − log(1 + a)) with a = |u|/c."""

    c: float

    def slope(self, u: Floats) -> Floats:
        return u / (1 + np.abs(u) / self.c)

    def curvature(self, u: Floats) -> Floats:
        return (1 + np.abs(u) / self.c) ** -2.0

    def drag(self, u: Floats, weights: Floats) -> float:
        """Nothing: the slope is bounded, so outliers cannot drag the fit far."""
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
        floor = 1e-10 * np.median(np.abs(u)) or 1e-10
        return (self.c - 1) * np.maximum(np.abs(u), floor) ** (self.c - 2)

    def drag(self, u: Floats, weights: Floats) -> float:
        """The residual whose slope is the mean slope: how far outliers can drag the fit."""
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
    rho: _Fair | _Lp = _Fair(number_in(c, "c"))
    if one_of(loss, "loss", ("fair", "lp")) == "lp":
        rho = _Lp(2.0 if c == 2 else number_in(c, "c of the Lp loss", 1.0, 2.0))
    data = checked_rows(X, y, weights).whole()
    spread = row_vector(np.broadcast_to(spread, data.y.shape), "spread", len(data.y))
    used = np.flatnonzero(data.row_weights() > 0)
    data, spread = data.take(used), spread[used]
    if not (np.isfinite(spread) & (spread > 0)).all():
        raise ValueError("spread must be positive and finite on every row of nonzero weight")
    weights = data.row_weights() / data.row_weights().mean()
    basis = basis_of(data.X, weights * (spread.min() / spread) ** 2)
    Q = pilot.scale_rows(pilot.whitened(basis, data.X), spread.min() / spread)
    T, runner = basis.T * spread.min(), Runner(solver, **options)

    def standardised(coef: Floats) -> Floats:
        return (data.y - data.X @ coef) / spread

    author: str | None
    coef, author = T @ pilot.pilot_step(Q, data.y / spread, weights), PILOT
    for _ in range(_MAX_ROUNDS):
        u = standardised(coef)
        unit = max(float(np.median(np.abs(u))), rho.drag(u, weights), 1.0)
        b, program = _program(rho, Q, u, weights, unit)
        outcome = runner.run(program, burst=2000)
        if not outcome.has_point:
            break
        coef = finished = coef + T @ (unit * b.value)
        for _ in range(_NEWTON_STEPS):
            u = standardised(finished)
            step = _newton(rho, Q, u, weights)
            finished = finished + T @ _best_multiple(rho, Q, u, weights, step)
        author, polish = None, pilot.distance(data.X, data.y, finished, coef)
        left = np.abs(Q @ _newton(rho, Q, standardised(finished), weights))
        rounding = pilot.rounded_residuals(data.X, data.X @ coef, coef)[1] / spread
        if polish <= pilot.MAX_POLISH and left.max() <= _TOLERANCE + 4 * rounding.max():
            found = runner.n_iter, basis.collinear()
            return Answer(finished, Status.CONVERGED, *found, polish=polish, raw_coef=coef)
        if runner.limit_reached():
            break
    answer = Answer(coef, Status.FAILED, runner.n_iter, basis.collinear(), author=author)
    return runner.failed(answer, outcome)


def _program(
    rho: _Fair | _Lp, Q: Matrix, u: Floats, weights: Floats, unit: float
) -> tuple[Any, cp.Problem]:
    """The model of the residuals u − unit·Q·b. A far row's own loss would swamp the tolerances."""
    b, near = cp.Variable(Q.shape[1], name="b"), np.abs(u) <= _FAR * unit
    losses, constraints = rho.conic(u[near] / unit - Q[near] @ b, unit)
    objective = weights[near] @ losses
    if not near.all():
        moved, far = Q[~near] @ b, weights[~near] * [rho.slope(u)[~near], rho.curvature(u)[~near]]
        objective += (unit**2 / 2 * far[1]) @ cp.square(moved) - (unit * far[0]) @ moved
    size = unit * float(np.average(np.abs(rho.slope(np.maximum(np.abs(u), unit))), weights=weights))
    return b, cp.Problem(cp.Minimize(objective / size), constraints)


def _newton(rho: _Fair | _Lp, Q: Matrix, u: Floats, weights: Floats) -> Floats:
    return pilot.inverse_gram(Q, weights * rho.curvature(u)) @ (Q.T @ (weights * rho.slope(u)))


def _best_multiple(rho: _Fair | _Lp, Q: Matrix, u: Floats, weights: Floats, step: Floats) -> Floats:
    """The step, shortened if it overshoots. Slopes decide, as outliers swamp the objective."""
    moved = Q @ step

    def descent(length: float) -> float:
        return float((weights * moved) @ rho.slope(u - length * moved))

    if descent(1.0) >= 0:
        return step
    return step * (brentq(descent, 0.0, 1.0, xtol=1e-15, disp=False) if descent(0.0) > 0 else 0.0)
