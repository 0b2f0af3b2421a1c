"""The search for a program's optimum: runs of the method, each more careful than the last."""

import math
import time
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from cvx_robust.irls.interior import screening
from cvx_robust.irls.interior.finishing import FEW_ROWS, Pieces, finished, pieces_of
from cvx_robust.irls.interior.method import InteriorPoint
from cvx_robust.irls.interior.steps import BandedStep, SparseStep, Step, WhitenedStep
from cvx_robust.irls.interior.structure import long_rows, step_for
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.problems.program import Point, Program, thinned, typical
from cvx_robust.problems.status import Status

_NEAR = 1e-9  # the gap, as a share of the objective, at which finishing should succeed
_ROUGH = 1e-3  # and the one that is enough for a sample
_LEAP = 1e-3  # the least share of the gap that a predicted step is trusted to leave
_VANISHING = 1e-6  # of a typical cost at the start: the size of an objective that vanishes
_FINISHES = 8  # after which a run is given up
_PATIENCE = 30  # steps in which the gap must halve
_SCREENS = 4
_DIVERGED = 1e12  # times the first gap, or the expected distance
_GROSS = 1e3  # typical costs, beyond which a row is an outlier
_WHITENED_COLUMNS, _WHITENED_ENTRIES = 200, 2e7  # up to which the careful step is affordable


class Search:
    """Offers points that may be optimal. The caller checks each, and stops at one that is."""

    near = _NEAR

    def __init__(
        self, program: Program, max_iter: int | None = None, time_limit: float | None = None
    ) -> None:
        self.program, self.n_iter, self._max_iter = program, 0, max_iter or math.inf
        self._deadline = time.perf_counter() + (time_limit or math.inf)
        self.origin = self._start = np.zeros(len(program.cost))

    @cached_property
    def step(self) -> Step:
        """The factorisation that suits the program."""
        return step_for(self.program.A)

    def limit_reached(self) -> Status | None:
        """The status for a limit that has been reached."""
        if self.n_iter >= self._max_iter:
            return Status.ITERATION_LIMIT
        return Status.TIME_LIMIT if time.perf_counter() >= self._deadline else None

    def first_points(self, least_distance: float = 0.0) -> Iterator[Point]:
        """Those of the runs that nearly always suffice."""
        if not least_distance and len(tall := screening.tall_rows(self.program)):
            yield from self._screened(tall)
        yield from self._run(self.program, self.step, self.origin, least_distance)

    def further_points(self) -> Iterator[Point]:
        """Those for an optimum far nearer or further than expected, or for columns that cancel."""
        program, (m, n) = self.program, self.program.A.shape
        yield from self._run(program, self.step, self._start)
        if isinstance(self.step, BandedStep):  # whose precision lets x wander in flat directions
            yield from self._run(program, SparseStep(program.A, long_rows(program.A)), self.origin)
        if n <= _WHITENED_COLUMNS and m * n <= _WHITENED_ENTRIES:
            yield from self._run(program, WhitenedStep(program.A), self.origin)
        furthest = (np.abs(program.target) / program.units.rows).max(initial=0.0)
        for distance in (_GROSS * program.typical_target, furthest):
            yield from self._run(program, self.step, self.origin, distance)

    def all_points(self) -> Iterator[Point]:
        """Those of all runs."""
        yield from self.first_points()
        yield from self.further_points()

    def _screened(self, tall: Indices) -> Iterator[Point]:
        """Solve a sample roughly, and then the rows that it leaves in doubt, until none strays."""
        sample = screening.sample(self.program, tall)
        pilot = InteriorPoint(sample, step_for(sample.A), self.origin)
        if next(self._approach(pilot, _ROUGH), None) is None:
            return
        screen = screening.Screen(self.program, tall, pilot.x)
        for _ in range(_SCREENS):
            folded = screen.folded()
            for x, u in self._run(folded, step_for(folded.A), pilot.x):
                if screen.widened(x):
                    break
                yield screen.unfolded(x, u)
            else:
                return

    def _run(
        self, program: Program, step: Step, start: Floats, least_distance: float = 0.0
    ) -> Iterator[Point]:
        iterate = InteriorPoint(program, step, start, least_distance)
        approach = self._approach(iterate, self.near)
        for count, (pieces, size) in enumerate(islice(approach, _FINISHES)):
            is_close = iterate.gap <= self.near * size
            if not (is_close or count) and len(program.target) > FEW_ROWS:
                continue  # one more step costs less than a finishing that fails
            for point in finished(iterate, pieces, is_close):
                if size <= 2 * _VANISHING * iterate.level and not program.cost.any():
                    yield point._replace(u=0 * point.u)  # which says that no cost is negative
                yield point
        if program is self.program:  # as the best that this run has, and for the next to start from
            self._start = iterate.best_x
            yield Point(iterate.best_x, np.zeros(len(iterate.u)))

    def _approach(self, iterate: InteriorPoint, near: float) -> Iterator[tuple[Pieces, float]]:
        """Iterate, and give the pieces and the objective if the next step should end `near`."""
        first, size = iterate.gap, _GROSS * iterate.gap
        units = iterate.program.units.columns
        furthest = _DIVERGED * iterate.scale + np.abs(iterate.x / units).max()
        record, patience = math.inf, _PATIENCE
        while patience and not self.limit_reached():
            self.n_iter += 1
            predicted = iterate.predict()
            expected = iterate.gap * max(iterate.left, _LEAP)
            if expected <= near * size:
                found = _size(iterate)
                size = found if iterate.gap < _ROUGH * found else size  # before, u says too little
                if expected <= near * found:
                    pieces = pieces_of(iterate, predicted)
                    del predicted  # the peak of memory comes next
                    yield pieces, found
                    predicted = iterate.predict()
            iterate.advance(predicted)
            if iterate.gap < record / 2:
                record, patience = iterate.gap, _PATIENCE
                iterate.remember()
                continue
            patience -= 1
            if not (
                iterate.gap <= _DIVERGED * first and np.abs(iterate.x / units).max() <= furthest
            ):
                return


def _size(iterate: InteriorPoint) -> float:
    """Roughly the objective, without what gross outliers add to it."""
    program = iterate.program
    rows, factor = program.some_losses
    own = np.abs(iterate.u[rows] * iterate.r[rows])
    linear = np.abs(program.cost * iterate.x)[program.cost != 0]
    most = _GROSS * max(typical(np.append(own, thinned(linear))), iterate.level)
    total = np.minimum(own, most).sum() * factor
    return float(total + np.minimum(linear, most).sum()) + _VANISHING * iterate.level
