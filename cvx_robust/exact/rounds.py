"""The loop of every convex solve: recentre, rescale, run the solver, finish its point, check it.

Each kind of problem supplies its rounds as a generator. The answer stays the solver's: a finish
that moves its point by more than `MAX_POLISH` is thrown away, and the solver runs on.
"""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from cvx_robust.exact.local import RADIUS
from cvx_robust.exact.solvers import Runner
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.results import PILOT, Answer
from cvx_robust.problems.status import Status

MAX_POLISH = 0.01  # robust scales by which our finishing may move a solver's fitted values

_FIRST_BURST = 1000  # iterations of a first-order solver, after which zooming in gains more
_SOLVED_ZOOM = (1e-6, 1e-2)  # the range of the next scale over this one, after a claimed optimum
_STOPPED_ZOOM = (1e-2, 1e-1)  # and after a run that was stopped, whose point has fewer digits
_FRUITLESS = 1e-5  # of the spread: a stopped run this far in starts again, with longer bursts
_RETRIES = 2  # with the first run, one for each of OSQP's settings


class Finish(NamedTuple):
    """A point that has passed the optimality check, and its distance from the solver's own."""

    point: Floats
    polish: float | None = None


class Round(NamedTuple):
    """The solver's own point, if it gave one, and the finishes of it, the best first."""

    raw: Floats | None = None
    finishes: Iterable[Finish] = ()


def solve_in_rounds(rounds: Iterable[Round], limit: int, runner: Runner, pilot: Floats) -> Answer:
    """The first finish that stays near its solver's point, or else the last such point."""
    raw = None
    for found in islice(rounds, limit):
        if found.raw is not None:
            raw = found.raw
        for point, polish in found.finishes:
            if polish is None or polish <= MAX_POLISH:
                return Answer(point, Status.CONVERGED, runner.n_iter, polish=polish, raw_coef=raw)
        if runner.limit_reached():
            break
    status, detail = runner.failure()
    if raw is None:
        return Answer(pilot, status, runner.n_iter, author=PILOT, detail=detail)
    return Answer(raw, status, runner.n_iter, raw_coef=raw, detail=detail)


class Zoom:
    """The scale of the next round, and how long a first-order solver may run in it.

    An answer that met the clipping widens the next round; one that fails its check narrows it.
    """

    def __init__(self, scale: float) -> None:
        self.scale, self.growth, self.burst = scale, RADIUS, float(_FIRST_BURST)
        self.retries = 0

    def retry(self) -> bool:
        """Whether to run the same round for longer. If that keeps failing, the scale is wrong."""
        self.burst *= 1.3
        self.retries = (self.retries + 1) % (_RETRIES + 1)
        return self.retries > 0

    def update(self, solved: bool, crossed: bool, spread: float, violation: float = 0.0) -> None:
        """Move on, given the residuals' `spread` and the distance to the feasible set."""
        if not solved:
            self.burst *= 1.1 if crossed else 1.3
        if crossed and self.scale * self.growth * RADIUS < spread:
            scale, self.growth = spread, RADIUS
        elif crossed:
            scale, self.growth = self.scale * self.growth, min(self.growth * RADIUS, 1e6)
        else:
            finest, coarsest = _SOLVED_ZOOM if solved else _STOPPED_ZOOM
            scale = float(np.clip(spread, self.scale * finest, self.scale * coarsest))
            self.growth = RADIUS
            if not solved and scale < _FRUITLESS * spread:
                scale = spread
        self.scale = float(np.clip(max(scale, violation), 1e-150, 1e150))
