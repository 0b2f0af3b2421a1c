"""Convex problems with users' own constraints and penalty.

No finishing follows the solver, and no status is believed: each point goes to a referee, and so
does each ray.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cvx_robust.exact.conic import ConicModel, violation
from cvx_robust.exact.coordinates import Coordinates, no_penalty
from cvx_robust.exact.formulations import loss_term
from cvx_robust.exact.local import Clipped
from cvx_robust.exact.program import Program
from cvx_robust.exact.rays import refuse_impossible
from cvx_robust.exact.rounds import Finish, Round, Zoom, solve_in_rounds
from cvx_robust.exact.side_conditions import SideConditions
from cvx_robust.exact.solvers import Runner
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.order import response_spread
from cvx_robust.problems.anchoring import column_sizes
from cvx_robust.problems.cones import ConicForm, ConicPoint
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import Answer

_MAX_ROUNDS = 25
_ROUNDS_TO_DOUBT = 3  # after which a ray is sought, even if the solver claims an optimum
_ILL_CONDITIONED = 1e3  # the cancellation from which the side conditions share in the whitening
_PATIENCE = 5.0  # no finishing follows, so a first-order solver must go all the way


class Constrained(NamedTuple):
    """An answer, with the conic form that it was found in and its x there."""

    answer: Answer
    form: ConicForm
    x: Floats


class ConstrainedSolver:
    """Solves problems of one kind on the same data, under the same side conditions."""

    def __init__(self, problem: ConvexProblem, side: SideConditions) -> None:
        self.coordinates = Coordinates(problem, no_penalty(problem.rows.p))
        self.side, self.translation = side, side.translated(self.coordinates.start)
        self.form = self.translation.form
        self._duals: tuple[Floats, ...] = ()

    def solve(self, problem: ConvexProblem, runner: Runner) -> Constrained:
        """The optimum if the referee accepts one, or a ValueError if it accepts a ray."""
        p = problem.rows.p
        start = np.concatenate([self.coordinates.start, np.zeros(len(self.form.c) - p)])
        rounds = self._rounds(problem, start, runner)
        found = solve_in_rounds(rounds, _MAX_ROUNDS, runner, _within_bounds(problem, start))
        x, own = found.coef, problem.penalty
        cost = self.side.penalty_at(self.form, x) - (own.value(x[:p]) if own else 0.0)
        collinear = self.coordinates.collinear
        answer = found._replace(coef=x[:p], collinear=collinear, raw_coef=None, side_cost=cost)
        duals = self._duals if answer.converged else ()
        return Constrained(answer._replace(duals=duals), self.form, x)

    def _rounds(self, problem: ConvexProblem, x: Floats, runner: Runner) -> Iterator[Round]:
        coordinates, form, referee = self.coordinates, self.form, self.side.referee
        p, doubted = problem.rows.p, False
        z = abs(form.G[:, p:]) @ np.abs(form.c[p:])  # a row is as dear as the helpers it limits
        spread = coordinates.around(problem, x[:p]).spread()
        zoom = Zoom(spread or response_spread(problem.y) or 1.0)
        for turn in count():
            if self.coordinates.cancellation > _ILL_CONDITIONED:
                coordinates = self._anchored(problem, x[:p], z)
            local = coordinates.around(problem, x[:p])
            zoom.scale = max(zoom.scale, violation(form, coordinates.T, x), local.least_scale())
            clipped, program = local.clipped(zoom.scale), Program(problem, coordinates)
            program.load(clipped.term)
            side = ConicModel(form, coordinates.T, program.b, x, zoom.scale)
            model = side.added_to(program.problem, clipped.gain)
            run = runner.run(model, _PATIENCE * zoom.burst)

            crossed = not run.has_point or clipped.crossed(program.b.value)
            if run.has_point:
                x = _within_bounds(problem, side.point())
                cost = self.side.penalty_at(form, x)
                for u, z in _multipliers(model, program, side, clipped, runner):
                    if referee.is_optimal(problem, form, ConicPoint(x, cost, u, z, side.point())):
                        self._duals = self.side.leave_duals(self.translation, z)
                        yield Round(x, [Finish(x)])
            if not doubted and (not run.solved or turn == _ROUNDS_TO_DOUBT):
                units = 1 / column_sizes(problem.rows.whole())
                refuse_impossible(problem, form, units, self.translation, referee)
                doubted = True
            yield Round(x if run.has_point else None)
            zoom.update(run.solved, crossed, coordinates.around(problem, x[:p]).spread())

    def _anchored(self, problem: ConvexProblem, coef: Floats, z: Floats) -> Coordinates:
        """Coordinates in which side conditions on nearly collinear columns meet at a wide angle."""
        data, loss = problem.rows.whole(), loss_term(problem)
        scale = float(np.median(np.abs(problem.rows.residuals(coef)))) or response_spread(data.y)
        slope = problem.rows.total_weight * min(loss.half_width, scale if loss.softness else np.inf)
        anchors = self.form.anchors(column_sizes(data), z, slope or 1.0, scale)
        return self.coordinates.anchored(anchors)


def _within_bounds(problem: ConvexProblem, x: Floats) -> Floats:
    x, p = x.copy(), problem.rows.p
    x[:p] = problem.within_bounds(x[:p])
    return x


def _multipliers(
    model: cp.Problem, program: Program, side: ConicModel, clipped: Clipped, runner: Runner
) -> Iterator[tuple[Floats, Floats]]:
    """The solver's u and z; then, as they are only a hint, Clarabel's. SCIP gives none."""
    coordinates = program.coordinates
    for hinted in (False, True):
        if hinted and (runner.solver == "CLARABEL" or not Runner("CLARABEL").run(model).has_point):
            return
        if not program.lacks_duals() and (z := side.multipliers()) is not None:
            u = np.zeros(len(coordinates.used))
            u[coordinates.used] = program.dual(clipped.term) / (clipped.gain * coordinates.norms)
            yield u, side.factors * z / clipped.gain
