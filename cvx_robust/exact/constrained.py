"""Convex problems with users' own constraints and penalty.

The rounds are those of `convex`, but no status is believed: each point goes to a referee, and so
does each ray.
"""

import os
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cvx_robust.arrays import Floats
from cvx_robust.conditioning.spread import response_spread
from cvx_robust.cones import ConicForm, ConicPoint, Referee
from cvx_robust.exact.conic import ConicModel, violation
from cvx_robust.exact.coordinates import Coordinates, no_penalty
from cvx_robust.exact.formulations import slopes_of
from cvx_robust.exact.program import Program
from cvx_robust.exact.rays import refuse_impossible
from cvx_robust.exact.side_conditions import SideConditions
from cvx_robust.exact.solvers import Runner
from cvx_robust.exact.window import Window
from cvx_robust.exact.zoom import Zoom
from cvx_robust.problems import ConvexProblem
from cvx_robust.results import CONVERGED, PILOT, Answer

_MAX_ROUNDS = 25
_PATIENCE = 5.0  # no finishing follows, so a first-order solver must go all the way


class Constrained(NamedTuple):
    """An answer, with the conic form that it was found in and its x there."""

    answer: Answer
    form: ConicForm
    x: Floats


class ConstrainedSolver:
    """Solves problems of one kind on the same data, under the same side conditions."""

    def __init__(self, problem: ConvexProblem, side: SideConditions, referee: Referee) -> None:
        self.coordinates = Coordinates(problem, no_penalty(problem.rows.p))
        self.program, self.side, self.referee = Program(problem, self.coordinates), side, referee
        self.form = side.conic_form(self.coordinates.start)

    def solve(self, problem: ConvexProblem, runner: Runner) -> Constrained:
        """The optimum if the referee accepts one, or a ValueError if it accepts a ray."""
        coordinates, program, form = self.coordinates, self.program, self.form
        T, p, slopes = coordinates.T, problem.rows.p, slopes_of(problem)
        x = np.concatenate([coordinates.start, np.zeros(len(form.c) - p)])
        window, author, doubted = coordinates.window(slopes, x[:p]), PILOT, False
        size = coordinates.spread(window) or response_spread(problem.y) or 1.0
        zoom = Zoom(max(size, violation(form, T, x)), _PATIENCE)
        for _ in range(_MAX_ROUNDS):
            scale, crossed = zoom.scale, True
            clipped, gain = window.zoomed(scale, coordinates.n)
            program.load(clipped)
            side = ConicModel(form, T, program.b, x, scale)
            objective = cp.Minimize(program.objective + side.cost(gain))
            model = cp.Problem(objective, program.constraints + side.constraints())
            outcome = runner.run(model, zoom.burst)
            if outcome.has_point:
                crossed = window.crossed(clipped, scale, gain, coordinates.A @ program.b.value)
                x, author = self._within_bounds(problem, side.point()), None
                window = coordinates.window(slopes, x[:p])
                if self._is_accepted(problem, x, model, side, clipped, gain):
                    return self._result(problem, x, CONVERGED, runner, author)
            if os.environ.get("DBG"): print(runner.solver, outcome.status, runner.n_iter, f"scale {scale:.2g} spread {coordinates.spread(window):.2g}", crossed)
            if outcome.status != cp.OPTIMAL and not doubted:
                refuse_impossible(problem, form, self.referee)
                doubted = True
            if runner.limit_reached():
                break
            zoom.update(outcome, crossed, coordinates.spread(window), violation(form, T, x))
            zoom.scale = max(zoom.scale, coordinates.least_scale(window))
        if not doubted:
            refuse_impossible(problem, form, self.referee)
        x = self._within_bounds(problem, x)
        return self._result(problem, x, runner.failure(outcome), runner, author)

    def _is_accepted(
        self,
        problem: ConvexProblem,
        x: Floats,
        model: cp.Problem,
        side: ConicModel,
        clipped: Window,
        gain: float,
    ) -> bool:
        if self.program.lacks_duals() or side.multipliers() is None:
            Runner("CLARABEL").run(model)  # for multipliers only: x stays the first solver's
        if (z := side.multipliers()) is None:
            return False
        coordinates, u = self.coordinates, np.zeros(problem.rows.n)
        u[coordinates.used] = self.program.dual(clipped) / (gain * coordinates.norms)
        point = ConicPoint(x, u, side.factors * z / gain, self.side.penalty_at(self.form, x))
        return self.referee.is_optimal(problem, self.form, point)

    def _within_bounds(self, problem: ConvexProblem, x: Floats) -> Floats:
        if (penalty := problem.penalty) is not None:
            x[: problem.rows.p] = x[: problem.rows.p].clip(penalty.low, penalty.high)
        return x

    def _result(
        self, problem: ConvexProblem, x: Floats, status: str, runner: Runner, author: str | None
    ) -> Constrained:
        coef, own = x[: problem.rows.p], problem.penalty
        cost = self.side.penalty_at(self.form, x) - (own.value(coef) if own else 0.0)
        collinear = self.coordinates.collinear
        answer = Answer(coef, status, runner.n_iter, collinear, author=author, side_cost=cost)
        return Constrained(answer, self.form, x)
