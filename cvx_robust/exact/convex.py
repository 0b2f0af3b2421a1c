"""Convex problems through CVXPY, to the accuracy of the arithmetic.

Each round centres the problem on the solver's last point, scales and clips it, and runs the solver.
One linear solve on the solver's own active set then finishes its answer. The answer stays the
solver's: a finish that moves it by more than `MAX_POLISH`, or replaces its multipliers, is thrown
away, and the solver runs on.
"""

from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cvx_robust.exact.coordinates import Coordinates
from cvx_robust.exact.formulations import slopes_of
from cvx_robust.exact.pilot import MAX_POLISH
from cvx_robust.exact.program import Program
from cvx_robust.exact.solvers import Outcome, Runner
from cvx_robust.exact.window import RADIUS, Window
from cvx_robust.exact.zoom import Zoom
from cvx_robust.numerics.arrays import Floats, Mask
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import PILOT, Answer
from cvx_robust.problems.status import Status

_MAX_ROUNDS = 60
_MAX_REUSED_SQUARES = 1000  # CVXPY's time to compile them with parameters grows quadratically
_FULL_BURST_ENTRIES = 25_000  # past this, zooming in is far cheaper than the last iterations
_FULL_ROUND_ROWS = 1000  # more rows put the pilot nearer, so the first round can be narrower
_FOLD_FROM = 300  # far rows, from which their sum saves more than a fresh compilation costs
_FOLDED_GROWTH = 3.0  # a folded round is cheap only while it is narrow
_OWN_MULTIPLIERS = 0.5  # the share by which a finish may change the solver's u


class Round(NamedTuple):
    """A solver's point: as it left it, and finished if that is optimal.

    Attributes
    ----------
    free : mask
        The rows whose u is not at an end of its range.
    crossed : bool
        Whether the point met the clipping.
    lost : bool
        Whether the solver was stopped at a point that is worse than the centre.
    """

    raw: Floats
    finished: Floats | None
    free: Mask
    crossed: bool
    lost: bool


class ConvexSolver:
    """Solves problems of one kind on the same data. With `reuse`, all share one compilation."""

    def __init__(self, problem: ConvexProblem, reuse: bool = False) -> None:
        coordinates = Coordinates(problem, problem.penalty)
        softness = coordinates.window(slopes_of(problem), coordinates.start).softness
        self.reuse = reuse and int(np.count_nonzero(softness)) <= _MAX_REUSED_SQUARES
        self.program = Program(problem, coordinates)

    def solve(self, problem: ConvexProblem, runner: Runner) -> Answer:
        """The optimum, checked by its own optimality conditions."""
        program, slopes = self.program, slopes_of(problem)
        coordinates = program.coordinates
        centre, raw, collinear = coordinates.start, None, coordinates.collinear
        if not len(coordinates.y):
            return Answer(centre, Status.CONVERGED, 0, tuple((j,) for j in range(len(centre))))
        nearness = min(1.0, _FULL_ROUND_ROWS / max(coordinates.n, 1))
        zoom = Zoom(nearness * coordinates.first_scale(coordinates.window(slopes, centre)))
        for _ in range(_MAX_ROUNDS):
            outcome, found = self._round(problem, program, centre, zoom, runner)
            raw = raw if found is None else found.raw
            if found is not None and found.finished is not None:
                answer = Answer(
                    found.finished, Status.CONVERGED, runner.n_iter, collinear, raw_coef=raw
                )
                return answer._replace(polish=coordinates.distance(found.finished, found.raw))
            if runner.limit_reached():
                break
            if found is not None and found.lost and zoom.retry():
                continue
            centre = centre if found is None else coordinates.settled(slopes, found.raw)
            window, crossed = coordinates.window(slopes, centre), found is None or found.crossed
            zoom.update(outcome, crossed, coordinates.spread(window), coordinates.violation(window))
            if found is not None and not crossed and coordinates.n:
                near = coordinates.snapped(centre, found.free)
                if (coordinates.held(near) != coordinates.held(coordinates.start)).any():
                    coordinates = Coordinates(problem, problem.penalty, near)  # suit these bounds
                    program = Program(problem, coordinates)
                    zoom.scale = coordinates.first_scale(coordinates.window(slopes, centre))
        coef = coordinates.snapped(centre if raw is None else raw)
        author = PILOT if raw is None else None
        answer = Answer(coef, Status.FAILED, runner.n_iter, collinear, raw_coef=raw, author=author)
        return runner.failed(answer, outcome)

    def _round(
        self, problem: ConvexProblem, program: Program, centre: Floats, zoom: Zoom, runner: Runner
    ) -> tuple[Outcome, Round | None]:
        coordinates, slopes, scale = program.coordinates, slopes_of(problem), zoom.scale
        A, T, n = coordinates.A, coordinates.T, coordinates.n
        window = coordinates.window(slopes, centre)
        clipped, gain = window.zoomed(scale, n)
        far = np.logical_or(*window.altered(clipped, scale, gain))[:n]
        if folded := np.count_nonzero(far) >= max(_FOLD_FROM, n / 4):
            program = Program(problem, coordinates, np.flatnonzero(~far))
            program.fold(clipped)
            zoom.growth = _FOLDED_GROWTH
        program.load(clipped)
        patience = np.clip(_FULL_BURST_ENTRIES / (len(program.near) * T.shape[1] + 1), 0.25, 1.0)
        outcome = runner.run(program.problem, patience * zoom.burst, self.reuse and not folded)
        if not outcome.has_point:
            return outcome, None

        b, u = program.b.value, program.dual(clipped)
        raw, finished = centre + scale * (T @ b), None
        step, slope, free = clipped.polished(A, b, u)
        is_own = _is_near(u[program.near], slope[program.near])
        for coef in (centre, centre + scale * (T @ step)):
            coef = coordinates.snapped(coef, free)
            there = coordinates.window(slopes, coef)
            proved = there.is_lossless() or (is_own and there.is_optimal(A, slope / gain, n))
            if proved and coordinates.distance(coef, raw) <= MAX_POLISH:
                finished = coef
        boxed_in = folded and np.abs(b).max() > RADIUS
        crossed = boxed_in or window.crossed(clipped, scale, gain, A @ b)
        lost = outcome.status != cp.OPTIMAL and _rise(clipped, A @ b, u) > 0
        return outcome, Round(raw, finished, free, crossed, lost)


def _is_near(own: Floats, finished: Floats) -> bool:
    return bool(np.abs(finished - own).sum() <= _OWN_MULTIPLIERS * np.abs(finished).sum())


def _rise(window: Window, moved: Floats, u: Floats) -> float:
    """The change in the objective, with the solver's slopes as the price of a broken bound."""
    price = float(np.abs(u).sum())
    return float(
        np.sum(window.loss(window.target - moved, price) - window.loss(window.target, price))
    )
