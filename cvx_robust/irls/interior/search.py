"""The search for a program's optimum: runs of the method, each more careful than the last."""

import math
from collections.abc import Iterator

import numpy as np

from cvx_robust.irls.interior.finishing import finished
from cvx_robust.irls.interior.method import InteriorPoint
from cvx_robust.irls.interior.steps import Step, WhitenedStep
from cvx_robust.irls.interior.structure import step_for
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.program import Point, Program, typical

import os
_LEAP = float(os.environ.get("LEAP", 1e-3))
_NEAR = float(os.environ.get("NEAR", 1e-9))  # the gap, as a share of the objective, from which finishing is tried
_EXACT = 1e-6  # of a typical cost at the start: the size of an objective that vanishes
_FINISHES = 8  # after which a run is given up
_PATIENCE = 30  # steps in which the gap must halve
_DIVERGED = 1e12  # times the first gap, or the expected distance
_GROSS = 1e3  # typical costs, beyond which a row is an outlier
_WHITENED_COLUMNS, _WHITENED_ENTRIES = 200, 2e7  # up to which the careful step is affordable


class Search:
    """Offers points that may be optimal. The caller checks each, and stops at one that is.

    `last` is the latest point, finished or not.
    """

    def __init__(self, program: Program, max_iter: int | None = None) -> None:
        self.program, self.n_iter, self.max_iter = program, 0, max_iter or math.inf
        self.step, self.origin = step_for(program.A), np.zeros(len(program.cost))
        self.last = Point(self.origin, np.zeros(len(program.target)))

    def first_points(self) -> Iterator[Point]:
        """Those of the run that nearly always suffices."""
        return self._run(self.step, self.origin)

    def further_points(self) -> Iterator[Point]:
        """Those of runs for an optimum far nearer or further than expected, or columns that cancel."""
        program, (m, n) = self.program, self.program.A.shape
        yield from self._run(self.step, self.last.x)
        if n <= _WHITENED_COLUMNS and m * n <= _WHITENED_ENTRIES:
            yield from self._run(WhitenedStep(program.A), self.origin)
        furthest = (np.abs(program.target) / program.units.rows).max(initial=0.0)
        yield from self._run(self.step, self.origin, _GROSS * program.typical_target)
        yield from self._run(self.step, self.origin, furthest)

    def all_points(self) -> Iterator[Point]:
        """Those of all runs."""
        yield from self.first_points()
        yield from self.further_points()

    def _run(self, step: Step, start: Floats, least_distance: float = 0.0) -> Iterator[Point]:
        iterate = InteriorPoint(self.program, step, start, least_distance)
        first, size, finishes = iterate.gap, _GROSS * iterate.gap, 0
        record, patience = math.inf, _PATIENCE
        while self.n_iter < self.max_iter and patience and finishes < _FINISHES:
            self.n_iter += 1
            predicted = iterate.predict()
            expected = iterate.gap * max(iterate.left, _LEAP)
            if expected <= _NEAR * size:
                size = _size(iterate) + _EXACT * iterate.level
                if expected <= _NEAR * size:
                    finishes += 1
                    for self.last in finished(iterate, predicted):  # noqa: B020
                        if size <= 2 * _EXACT * iterate.level and not self.program.cost.any():
                            yield self.last._replace(u=0 * self.last.u)  # no cost is negative
                        yield self.last
            iterate.advance(predicted)
            moved = np.abs((iterate.x - start) / self.program.units.columns).max() / iterate.scale
            if not (iterate.gap <= _DIVERGED * first and moved <= _DIVERGED):
                return
            if not finishes:
                self.last = Point(iterate.x.copy(), iterate.u)
            patience -= 1
            if iterate.gap < record / 2:
                record, patience = iterate.gap, _PATIENCE


def _size(iterate: InteriorPoint) -> float:
    """Roughly the objective, without what gross outliers add to it."""
    program = iterate.program
    costs = np.abs(iterate.u * iterate.r)[~program.is_constraint]
    costs = np.append(costs, np.abs(program.cost * iterate.x)[program.cost != 0])
    return float(np.minimum(costs, _GROSS * max(typical(costs), iterate.level)).sum())
