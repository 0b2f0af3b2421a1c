"""The fast side and the checker together, on a convex loss with an `Absorbed` design.

A smooth loss comes with a point from reweighting, whose slopes are nearly a dual point. Otherwise
the interior-point method solves for the move from a rough fit. It sees far targets pulled in, and
in long groups only the rows near each group's quantile. Either way the checker sees all the rows.
"""

import math
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvx_robust.certificates import programs as checker
from cvx_robust.certificates.program_yardstick import Judge
from cvx_robust.irls.interior.absorbed import AbsorbedStep
from cvx_robust.irls.interior.search import Search
from cvx_robust.numerics.absorbed import Absorbed, nearer
from cvx_robust.numerics.arrays import Floats, Mask
from cvx_robust.numerics.balancing import Units
from cvx_robust.problems.program import Point, Program, typical
from cvx_robust.problems.terms import DualRange, Term

_REACHES = (1e3, 1e6, 1e12, math.inf)  # typical residuals, to which the targets are pulled in
_RIDGE = 1e-12  # of the weights, for a level whose rows are all at an end of their range
_CORRECTIONS = 5
_TALL = 20_000, 4, 300  # rows from which screening pays: in all, in a group, and for each other
_SCREENS = 5
_PROFILE_STEPS, _REWEIGHT = 20, 5  # at most, and with the same weights
_CAUTION = 3.0  # times the residuals' root mean square: the distance that a run expects


class Solved(NamedTuple):
    """The unknowns, whether a checked dual point proves them optimal, and the steps taken."""

    x: Floats
    converged: bool
    n_iter: int


class AbsorbedProblem:
    """Minimise Σ weight·loss(y − A·x). A group's effect that is not unique goes near `usual`."""

    def __init__(
        self, A: Absorbed, y: Floats, weights: Floats | None, dual_range: DualRange
    ) -> None:
        self.A, self.y, self.weights, (low, high, self.softness) = A, y, weights, dual_range
        self.tau, w = high / (high - low), 1.0 if weights is None else weights
        self.threshold = self.softness * high
        ranges = (np.broadcast_to(each, len(y)) for each in (low * w, high * w, self.softness / w))
        self.program = Program(Term(A, y, *ranges), np.zeros(A.shape[1]))
        unit = 1.0 if A.multipliers is None else 1 / typical(A.multipliers)
        self.program.units = Units(np.broadcast_to(1.0, len(y)), np.full(A.shape[1], unit))

    @np.errstate(all="ignore")  # a run that diverges overflows, and its points fail
    def solve(self, start: Floats, usual: Floats, max_iter: int | None = None) -> Solved:
        """From a rough fit, or for a smooth loss from what should be its optimum."""
        self.n_iter, self.max_iter = 0, sys.maxsize if max_iter is None else max_iter
        self.best, self.usual, self.has_stalled, least = start, usual, False, None
        for point in self._points():
            judge = Judge(self.program, point)
            if judge.certificate(judge.best).optimal:
                return Solved(point.x, True, self.n_iter)
            least = checker.primal(self.program, self.best).objective if least is None else least
            if judge.best.objective <= least:
                self.best, least = point.x, judge.best.objective
            del judge, point
        return Solved(self.best, False, self.n_iter)

    def _points(self) -> Iterator[Point]:
        """Each run starts from the best point so far."""
        if self.softness:
            slopes = self._balanced(self.program.rows.slope(self._residuals(self.best)))
            yield Point(self._at_ends(self.best), slopes)
            del slopes
        elif self._is_tall():
            self.best, margin = self._profiled(self.best)
            for _ in range(_SCREENS):
                yield from self._moves(_REACHES[0], self._near(self.best, margin))
                margin *= 3
        for reach in _REACHES:
            yield from self._moves(reach, None)

    def _residuals(self, x: Floats) -> Floats:
        return self.A.residuals(self.y, x)

    def _balanced(self, u: Floats) -> Floats:
        """The slopes, moved until Aᵀu = 0. Each moves as far as it has room within its range."""
        program, step = self.program, AbsorbedStep(self.A)
        room = np.minimum(u - program.low, program.high - u)
        room = room if room[0] < np.inf else 1 / program.softness
        step.factorise(room, np.full(self.A.shape[1], _RIDGE * room.mean()))
        for _ in range(_CORRECTIONS):
            u, imbalance, surplus = checker.dual(program, u)
            if not surplus.any():
                break
            u -= room * step.descent(np.zeros(len(u)), -imbalance)[1]
        return u

    def _moves(self, reach: float, kept: Mask | None) -> Iterator[Point]:
        """Offer optima for the `kept` rows, until a row strays from the side that was assumed."""
        if self.has_stalled or self.n_iter >= self.max_iter:
            return
        program, start, before, r = self.program, self.best, self.n_iter, self._residuals(self.best)
        rows = np.arange(len(r)) if kept is None else np.flatnonzero(kept)
        reach *= max(typical(np.abs(r)), self.threshold)
        is_above, is_assumed = r > 0, (np.abs(r) > reach) | (False if kept is None else ~kept)
        u, r = np.where(is_above, program.high, program.low), r[rows].clip(-reach, reach)
        u[rows] = 0.0
        A = self.A if kept is None else self.A[rows]
        term = Term(A, r, *(field[rows] for field in program.rows[2:5]))
        part = Program(term, -self.A.exact_imbalance(u, program.cost)).in_units_of(program, rows)
        search = Search(part, self.max_iter - before)
        search.step = step = AbsorbedStep(A)
        # From too near the ends of their ranges, rows with large residuals allow only tiny steps.
        distance = _CAUTION * math.sqrt(r @ r / len(r))
        for move, own in search.first_points(distance) if reach < np.inf else search.all_points():
            self.n_iter, u[rows] = before + search.n_iter, own
            if not np.isfinite(move).all():
                continue
            if not self.softness:  # rounding can send an effect far along its interval of optima
                move = np.append(move[: A.first_group], np.zeros(len(move) - A.first_group))
            yield Point(x := self._at_ends(start + move), u)
            has_crossed = (self._residuals(x) > 0) != is_above
            if (is_assumed & has_crossed).any() or np.abs(move).max() > 0.9 * reach:
                break
        self.has_stalled = step.has_stalled  # and another run would too

    def _at_ends(self, x: Floats) -> Floats:
        """Where a group's effect has an interval of optima, take the end nearer to the usual one.

        That leaves a row on the fit, or at the threshold, and not every row far from it.
        """
        A, r, threshold = self.A, self._residuals(x), self.threshold
        if threshold == np.inf:
            return x
        ends = A.quantiles(r + threshold, self.weights, self.tau)
        if threshold:
            ends[1] = A.quantiles(r - threshold, self.weights, self.tau)[1]
        moves = nearer(ends, (self.usual - x)[A.first_group :]) * (ends[0] <= ends[1])
        return x + np.append(np.zeros(A.first_group), moves)

    def _is_tall(self) -> bool:
        (n, p), m = self.A.shape, self.A.first_group
        return n >= max(_TALL[0], _TALL[1] * (p - m), _TALL[2] * m)

    def _profiled(self, x: Floats) -> tuple[Floats, float]:
        """A better start, and by how much its fitted values may be off.

        With each group's effect at its quantile, the objective is nearly quadratic in the other
        unknowns. A row's curvature is taken as a multiple of one over the size of its residual.
        """
        A, step, m = self.A, AbsorbedStep(self.A), self.A.first_group
        x, length = x.copy(), 2.0
        for count in range(_PROFILE_STEPS):
            if count % _REWEIGHT == 0:
                weights = np.abs(self._residuals(x))
                scale, last = typical(weights) or 1.0, None
                np.divide(self.program.high - self.program.low, weights + scale, out=weights)
                step.factorise(weights, np.full(A.shape[1], _RIDGE * weights.mean()))
            u = self._profile_slopes(x)
            pull, dx = A.moments(u)[:m], step.descent(u)[0][:m]
            del u
            if last is not None:  # the secant rule
                length /= float(np.clip(1 - (pull @ last[0]) / last[1], 0.3, 3.0))
            x[:m] += length * dx
            last, error = (dx, pull @ dx), scale * math.sqrt(m / A.shape[0])
            if (moved := length * math.sqrt(abs(last[1]) / weights.sum())) <= error / 4:
                break
        return x, 3 * (error + moved)

    def _profile_slopes(self, x: Floats) -> Floats:
        """Put each group's effect at its quantile, whose rows make the group's sum of u zero."""
        A, r = self.A, self._residuals(x)
        moves = nearer(A.quantiles(r, self.weights, self.tau), 0.0)
        x[A.first_group :] += moves
        r = A.multiplied(r, -1)
        r -= A.of_groups(moves)
        is_on, u = r == 0, np.where(r > 0, self.program.high, self.program.low)
        del r
        sums, counts = (np.add.reduceat(A.multiplied(each), A.starts[:-1]) for each in (u, is_on))
        return np.subtract(u, A.of_groups(sums / counts), out=u, where=is_on)

    def _near(self, x: Floats, margin: float) -> Mask:
        """Put each group's effect at its quantile, and find the rows within `margin` of that.

        It is wider for a row of high leverage, whose fitted value is less sure.
        """
        A, r = self.A, self._residuals(x)
        low, high = ends = A.quantiles(r, self.weights, self.tau)
        x[A.first_group :] += nearer(ends, 0.0)
        margins = np.einsum("ij,ij->i", A.X, A.X)
        margins *= margin**2 / max(typical(margins), np.finfo(float).tiny) / 4
        margins = np.sqrt(margins + A.multiplied(margin, -1) ** 2, out=margins)
        r = A.multiplied(r, -1)
        return (r + margins >= A.of_groups(low)) & (r - margins <= A.of_groups(high))
