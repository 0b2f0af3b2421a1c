"""Convex problems through CVXPY, to the accuracy of the arithmetic.

Each round centres the problem on the solver's last point, scales and clips it, and runs the solver.
One linear solve on the solver's own active set then finishes its answer. A finish that replaces
the solver's multipliers proves nothing about the solver, and does not count.
"""

from collections.abc import Iterator

import numpy as np

from cvx_robust.exact.coordinates import Coordinates
from cvx_robust.exact.local import RADIUS, Clipped
from cvx_robust.exact.program import Program
from cvx_robust.exact.rounds import Finish, Round, Zoom, solve_in_rounds
from cvx_robust.exact.solvers import Runner
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import Answer
from cvx_robust.problems.status import Status

_MAX_ROUNDS = 60
_MAX_REUSED_SQUARES = 1000  # CVXPY's time to compile them with parameters grows quadratically
_FULL_BURST_ENTRIES = 25_000  # past this, zooming in is far cheaper than the last iterations
_FULL_ROUND_ROWS = 1000  # more rows put the pilot nearer, so the first round can be narrower
_FOLD_FROM = 300  # far rows, from which their sum saves more than a fresh compilation costs
_FOLDED_GROWTH = 3.0  # a folded round is cheap only while it is narrow
_OWN_MULTIPLIERS = 0.5  # the share by which a finish may change the solver's u


class ConvexSolver:
    """Solves problems of one kind on the same data. With `reuse`, all share one compilation."""

    def __init__(self, problem: ConvexProblem, reuse: bool) -> None:
        self.coordinates = Coordinates(problem, problem.penalty)
        self.program = Program(problem, self.coordinates)
        n_squares = np.count_nonzero(self.coordinates.term(problem).softness)
        self.reuse = reuse and int(n_squares) <= _MAX_REUSED_SQUARES

    def solve(self, problem: ConvexProblem, runner: Runner) -> Answer:
        """The optimum, checked by its own optimality conditions."""
        coordinates, start = self.coordinates, self.coordinates.start
        if not len(coordinates.y):
            return Answer(start, Status.CONVERGED, 0, tuple((j,) for j in range(len(start))))
        answer = solve_in_rounds(self._rounds(problem, runner), _MAX_ROUNDS, runner, start)
        coef = coordinates.within_bounds(answer.coef)
        return answer._replace(coef=coef, collinear=coordinates.collinear)

    def _rounds(self, problem: ConvexProblem, runner: Runner) -> Iterator[Round]:
        coordinates, whole, centre = self.coordinates, self.program, self.coordinates.start
        local = coordinates.around(problem, centre)
        zoom = Zoom(min(1.0, _FULL_ROUND_ROWS / max(coordinates.n, 1)) * local.first_scale())
        while True:
            clipped = local.clipped(zoom.scale)
            program = _loaded(problem, whole, clipped)
            if is_folded := program is not whole:
                zoom.growth = _FOLDED_GROWTH
            entries = len(program.near) * program.b.size + 1
            burst = np.clip(_FULL_BURST_ENTRIES / entries, 0.25, 1.0) * zoom.burst
            run = runner.run(program.problem, burst, self.reuse and not is_folded)
            if not run.has_point:
                yield Round()
                zoom.update(run.solved, True, local.spread(), local.violation())
                continue

            b, u = program.b.value, program.dual(clipped.term)
            step, slope, free = clipped.polished(b, u)
            raw = centre + zoom.scale * (coordinates.T @ b)
            polished = centre + zoom.scale * (coordinates.T @ step)
            dual = slope / clipped.gain if _is_near(u[program.near], slope[program.near]) else None
            candidates = [coordinates.snapped(coef, free) for coef in (polished, centre)]
            yield Round(raw, _finishes(problem, coordinates, candidates, dual, raw))

            if not run.solved and clipped.rise(b, u) > 0 and zoom.retry():
                continue  # the solver was stopped at a point that is worse than the centre
            crossed = clipped.crossed(b) or (is_folded and np.abs(b).max() > RADIUS)
            centre = coordinates.settled(problem, raw)
            local = coordinates.around(problem, centre)
            zoom.update(run.solved, crossed, local.spread(), local.violation())
            near = coordinates.snapped(centre, free)
            if not crossed and not coordinates.suit(near):
                coordinates = Coordinates(problem, problem.penalty, near)
                whole = Program(problem, coordinates)
                local = coordinates.around(problem, centre)
                zoom.scale = local.first_scale()


def _loaded(problem: ConvexProblem, program: Program, clipped: Clipped) -> Program:
    """`program` with these numbers; or if many rows are far, a smaller one with those summed."""
    far = (clipped.shortened | clipped.lowered)[: program.coordinates.n]
    if np.count_nonzero(far) >= max(_FOLD_FROM, len(far) / 4):
        program = Program(problem, program.coordinates, np.flatnonzero(~far))
        program.fold(clipped.term.take(np.flatnonzero(far)))
    program.load(clipped.term)
    return program


def _finishes(
    problem: ConvexProblem,
    coordinates: Coordinates,
    candidates: list[Floats],
    dual: Floats | None,
    raw: Floats,
) -> Iterator[Finish]:
    """The candidates that are optimal, each with its distance from the solver's point."""
    for coef in candidates:
        local = coordinates.around(problem, coef)
        if local.is_lossless() or (dual is not None and local.is_optimal(dual)):
            yield Finish(coef, coordinates.distance(coef, raw))


def _is_near(own: Floats, finished: Floats) -> bool:
    return bool(np.abs(finished - own).sum() <= _OWN_MULTIPLIERS * np.abs(finished).sum())
