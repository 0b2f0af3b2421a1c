"""Convex problems through CVXPY, to the accuracy of the arithmetic.

Each round centres the problem on the solver's last point, scales and clips it, and runs the solver.
Its answer is then finished on its own active set. The answer stays the solver's: a finish that
moves it by more than `MAX_POLISH`, or replaces its multipliers, is thrown away, and the solver
runs on. One that rests on other bounds than were expected gets coordinates that suit those.
"""

import os
from collections.abc import Iterator

import numpy as np

from cvx_robust.arrays import Floats, Mask, Matrix
from cvx_robust.exact.coordinates import Coordinates
from cvx_robust.exact.crossover import crossover
from cvx_robust.exact.formulations import Slopes, slopes_of
from cvx_robust.exact.pilot import MAX_POLISH
from cvx_robust.exact.program import Program
from cvx_robust.exact.solvers import Runner
from cvx_robust.exact.window import Window
from cvx_robust.exact.zoom import Zoom
from cvx_robust.problems import ConvexProblem
from cvx_robust.results import CONVERGED, PILOT, Answer

_MAX_ROUNDS = 60
_MAX_REUSED_SQUARES = 1000  # CVXPY's time to compile them with parameters grows quadratically
_FULL_BURST_ENTRIES = 25_000  # past this, zooming in is far cheaper than the last iterations
_OWN_MULTIPLIERS = 0.5  # the share by which a finish may change the solver's u


class ConvexSolver:
    """Solves problems of one kind on the same data. With `reuse`, all share one compilation."""

    def __init__(self, problem: ConvexProblem, reuse: bool = False) -> None:
        self.coordinates = coordinates = Coordinates(problem, problem.penalty)
        softness = coordinates.window(slopes_of(problem), coordinates.start).softness
        self.reuse = reuse and int(np.count_nonzero(softness)) <= _MAX_REUSED_SQUARES
        self.program = Program(problem, coordinates)

    def solve(self, problem: ConvexProblem, runner: Runner) -> Answer:
        """The optimum, checked by its own optimality conditions."""
        coordinates, program, slopes = self.coordinates, self.program, slopes_of(problem)
        centre, raw, collinear = coordinates.start, None, coordinates.collinear
        if not len(coordinates.y):
            return Answer(centre, CONVERGED, 0, tuple((j,) for j in range(len(centre))))
        window = coordinates.window(slopes, centre)
        patience = float(np.clip(_FULL_BURST_ENTRIES / max(coordinates.A.size, 1), 0.25, 1.0))
        zoom = Zoom(coordinates.first_scale(window), patience)
        for _ in range(_MAX_ROUNDS):
            scale, crossed = zoom.scale, True
            clipped, gain = window.zoomed(scale, coordinates.n)
            program.load(clipped)
            outcome = runner.run(program.problem, zoom.burst, self.reuse)
            if outcome.has_point:
                b, u = program.b.value, program.dual(clipped)
                raw = centre + scale * (coordinates.T @ b)
                for step, slope, free in _finishes(clipped, coordinates.A, b, u):
                    moved = centre + scale * (coordinates.T @ step)
                    own = np.abs(slope - u)[: coordinates.n].sum() <= _OWN_MULTIPLIERS * (
                        np.abs(slope[: coordinates.n]).sum()
                    )
                    for coef in (coordinates.snapped(each, free) for each in (moved, centre)):
                        polish = coordinates.distance(coef, raw)
                        if polish <= MAX_POLISH and _proves(coordinates, slopes, coef, own, slope / gain):
                            return Answer(
                                coef, CONVERGED, runner.n_iter, collinear, polish=polish, raw_coef=raw
                            )
                crossed = window.crossed(clipped, scale, gain, coordinates.A @ b)
                centre = coordinates.settled(slopes, raw)
                window = coordinates.window(slopes, centre)
            if os.environ.get("DBG"): print(runner.solver, outcome.status, runner.n_iter, f"scale {scale:.2g} spread {coordinates.spread(window):.2g}", crossed, outcome.has_point and (polish, own))
            if runner.limit_reached():
                break
            zoom.update(outcome, crossed, coordinates.spread(window), coordinates.violation(window))
            if outcome.has_point and not crossed and coordinates.n:
                near = coordinates.snapped(centre, free)
                if (coordinates.held(near) != coordinates.held(coordinates.start)).any():
                    coordinates = Coordinates(problem, problem.penalty, near)
                    program = Program(problem, coordinates)
                    window = coordinates.window(slopes, centre)
                    zoom.scale = coordinates.first_scale(window)
        coef, status = coordinates.snapped(centre), runner.failure(outcome)
        author = PILOT if raw is None else None
        return Answer(coef, status, runner.n_iter, collinear, raw_coef=raw, author=author)


def _proves(coordinates: Coordinates, slopes: Slopes, coef: Floats, own: bool, u: Floats) -> bool:
    there = coordinates.window(slopes, coef)
    if (np.abs(there.target) <= there.rounding).all():  # no loss at all, so u is only noise
        return True
    return own and there.is_optimal(coordinates.A, u, coordinates.n)


def _finishes(
    window: Window, A: Matrix, b: Floats, u: Floats
) -> Iterator[tuple[Floats, Floats, Mask]]:
    """The solver's answer polished on its own active set, then on the one beside it."""
    yield window.polished(A, b, u)
    if not os.environ.get("NOX"):
        yield window.polished(A, *crossover(window, A, b, u))
