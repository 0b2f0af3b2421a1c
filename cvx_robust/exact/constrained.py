"""Convex problems with users' own constraints and penalty.

The rounds are those of `convex`, but no status is believed: each point goes to a referee, and so
does each ray.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cvx_robust.exact.conic import ConicModel, violation
from cvx_robust.exact.coordinates import Coordinates, no_penalty
from cvx_robust.exact.formulations import slopes_of
from cvx_robust.exact.program import Program
from cvx_robust.exact.rays import refuse_impossible
from cvx_robust.exact.side_conditions import SideConditions
from cvx_robust.exact.solvers import Outcome, Runner
from cvx_robust.exact.window import Window
from cvx_robust.exact.zoom import Zoom
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.order import response_spread
from cvx_robust.problems.anchoring import column_sizes
from cvx_robust.problems.cones import ConicForm, ConicPoint, Referee
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import PILOT, Answer
from cvx_robust.problems.status import Status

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

    def __init__(self, problem: ConvexProblem, side: SideConditions, referee: Referee) -> None:
        self.coordinates = Coordinates(problem, no_penalty(problem.rows.p))
        self.side, self.referee = side, referee
        self.form = side.conic_form(self.coordinates.start)

    def solve(self, problem: ConvexProblem, runner: Runner) -> Constrained:
        """The optimum if the referee accepts one, or a ValueError if it accepts a ray."""
        coordinates, form, slopes = self.coordinates, self.form, slopes_of(problem)
        p, doubted, moved = problem.rows.p, False, False
        x = np.concatenate([coordinates.start, np.zeros(len(form.c) - p)])
        spread = coordinates.spread(coordinates.window(slopes, x[:p]))
        z, zoom = self._likely_multipliers(), Zoom(spread or response_spread(problem.y) or 1.0)
        for count in range(_MAX_ROUNDS):
            if self.coordinates.cancellation > _ILL_CONDITIONED:
                coordinates = self._anchored(problem, x[:p], z)
            outcome, x, z, crossed, accepted = self._round(problem, coordinates, x, z, zoom, runner)
            if accepted:
                return self._result(problem, x, Status.CONVERGED, runner, None)
            moved |= outcome.has_point
            if not doubted and (outcome.status != cp.OPTIMAL or count == _ROUNDS_TO_DOUBT):
                refuse_impossible(problem, form, self.referee)
                doubted = True
            if runner.limit_reached():
                break
            spread = coordinates.spread(coordinates.window(slopes, x[:p]))
            zoom.update(outcome, crossed, spread, 0.0)
        x = self._within_bounds(problem, x)
        found = self._result(problem, x, Status.FAILED, runner, None if moved else PILOT)
        return found._replace(answer=runner.failed(found.answer, outcome))

    def _round(
        self,
        problem: ConvexProblem,
        coordinates: Coordinates,
        x: Floats,
        z: Floats,
        zoom: Zoom,
        runner: Runner,
    ) -> tuple[Outcome, Floats, Floats, bool, bool]:
        """One run from x: its outcome, new x and z, and whether it met clipping or is optimal."""
        form, T = self.form, coordinates.T
        window = coordinates.window(slopes_of(problem), x[: problem.rows.p])
        zoom.scale = scale = max(zoom.scale, violation(form, T, x), coordinates.least_scale(window))
        clipped, gain = window.zoomed(scale, coordinates.n)
        program = Program(problem, coordinates)
        program.load(clipped)
        side = ConicModel(form, T, program.b, x, scale)
        objective = cp.Minimize(program.objective + side.cost(gain))
        model = cp.Problem(objective, program.constraints + side.constraints())
        outcome = runner.run(model, _PATIENCE * zoom.burst)
        if not outcome.has_point:
            return outcome, x, z, True, False
        crossed = window.crossed(clipped, scale, gain, coordinates.A @ program.b.value)
        x = self._within_bounds(problem, side.point())
        cost = self.side.penalty_at(form, x)
        for u, z in _multipliers(model, program, side, clipped, gain, runner):
            if self.referee.is_optimal(problem, form, ConicPoint(x, cost, u, z, side.point())):
                return outcome, x, z, crossed, True
        return outcome, x, z, crossed, False

    def _likely_multipliers(self) -> Floats:
        """Before any solve: a row is as dear as the helper variables that it limits."""
        p = len(self.coordinates.start)
        return abs(self.form.G[:, p:]) @ np.abs(self.form.c[p:])

    def _anchored(self, problem: ConvexProblem, coef: Floats, z: Floats) -> Coordinates:
        """Coordinates in which side conditions on nearly collinear columns meet at a wide angle."""
        data, slopes = problem.rows.whole(), slopes_of(problem)
        scale = float(np.median(np.abs(problem.rows.residuals(coef)))) or response_spread(data.y)
        slope = problem.rows.total_weight * min(slopes.size, scale if slopes.smooth else np.inf)
        return self.coordinates.anchored(
            self.form.anchors(column_sizes(data), z, slope or 1.0, scale)
        )

    def _within_bounds(self, problem: ConvexProblem, x: Floats) -> Floats:
        if (penalty := problem.penalty) is not None:
            x[: problem.rows.p] = x[: problem.rows.p].clip(penalty.low, penalty.high)
        return x

    def _result(
        self, problem: ConvexProblem, x: Floats, status: Status, runner: Runner, author: str | None
    ) -> Constrained:
        coef, own = x[: problem.rows.p], problem.penalty
        cost = self.side.penalty_at(self.form, x) - (own.value(coef) if own else 0.0)
        collinear = self.coordinates.collinear
        answer = Answer(coef, status, runner.n_iter, collinear, author=author, side_cost=cost)
        return Constrained(answer, self.form, x)


def _multipliers(
    model: cp.Problem,
    program: Program,
    side: ConicModel,
    window: Window,
    gain: float,
    runner: Runner,
) -> Iterator[tuple[Floats, Floats]]:
    """The solver's u and z; then, as they are only a hint, Clarabel's. SCIP gives none."""
    coordinates = program.coordinates
    for hinted in (False, True):
        if hinted and (runner.solver == "CLARABEL" or not Runner("CLARABEL").run(model).has_point):
            return
        if not program.lacks_duals() and (z := side.multipliers()) is not None:
            u = np.zeros(coordinates.n_rows)
            u[coordinates.used] = program.dual(window) / (gain * coordinates.norms)
            yield u, side.factors * z / gain
