"""The search for a dual point, and for better coefficients. The checker judges what it finds."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from cvx_robust.certificates import checker
from cvx_robust.certificates.checker import DualPoint, Frame, Loss
from cvx_robust.certificates.softened import Descent, Softened
from cvx_robust.certificates.yardstick import LEAST_WIDTH, Yardstick
from cvx_robust.data.rows import Block, stack_rows, totals
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, Matrix, dense
from cvx_robust.numerics.linear import weighted_gram
from cvx_robust.numerics.order import quantile
from cvx_robust.numerics.pseudo_inverse import pseudo_inverse
from cvx_robust.numerics.whitening import Basis, basis_of
from cvx_robust.problems.anchoring import penalty_weight, whiten_problem
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.screening import Screen
from cvx_robust.problems.terms import Picks, Term

_SETTLED = 1e-3  # the share of the gap that a better dual point could still remove
_NEGLIGIBLE = 1e-10  # the share of the data's slopes under which a bound's u is noise
_NARROWEST = 1e-9  # in robust scales: the first width, where the fit passes through its rows
_PRESSING = 1e3  # in the data's slopes: a ridge this steep would drown them


class Guess(NamedTuple):
    """A dual point; a move towards the optimum; and the least gap there is, or 0 if unknown."""

    point: DualPoint
    move: Floats
    least_gap: float


class DualSearch:
    """The problem as seen from `coef`, in the basis of a `sample` of its rows.

    Inside, the data's u ranges over an interval 2 wide, and `factor` turns it into the checker's.
    """

    def __init__(
        self, problem: ConvexProblem, coef: Floats, r: Matrix, sample: Block, yardstick: Yardstick
    ) -> None:
        self.problem, self.coef, self.residuals, self.sample = problem, coef, r, sample
        self.yardstick, self.loss = yardstick, checker.loss_of(problem)
        self.level = yardstick.row_loss * problem.rows.n_weighted
        self.factor = factor = (self.loss.high - self.loss.low) / 2
        low, high, softness = self.loss
        self.dual_range = low / factor, high / factor, softness * factor
        self.basis, self.Qt, _ = whiten_problem(problem, sample, coef)
        self.near = sample._replace(y=compensated.residuals(sample.X, sample.y, coef))
        self.sizes = np.sort(np.abs(self.near.y[sample.row_weights() > 0]))
        self.column, self.target, self.penalty = checker.penalty_of(problem)
        self.extra, self.units, self.tangents = self._penalty_term()

    def guesses(self) -> Iterator[Guess]:
        """First as if the coefficients were optimal, then from afar."""
        rows, p, noise = self.problem.rows, self.Qt.shape[0], self.yardstick.noise
        if len(self.sample.y) == rows.n:
            yield from self._descend(self.Qt, self.near, np.zeros((p + 1, p)), math.inf)
            return
        untied = self.sizes[self.sizes > noise]
        for count in (1000 + 30 * p, min(rows.n // 8, 200_000)):
            radius = quantile(untied, min(count / rows.n, 0.5)) if len(untied) else 0.0
            radius = max(0.0 if self.yardstick.exact else radius, 100 * noise)
            screen = Screen(
                self.dual_range, self.basis, radius, by_leverage=False, residuals_for_y=True
            )
            near, folded = screen.fold(rows, self.residuals)
            yield from self._descend(self.basis.transposed(near.X), near, folded, radius / 4)

    def rebalanced(self, point: DualPoint) -> DualPoint:
        """The point with its imbalance moved onto the rows whose u is free to take it."""
        rows, T, u = self.problem.rows, point.frame.T, point.penalty_u
        basis, picked = Basis(T, math.inf, None, np.arange(T.shape[1])), dense(T[self.column])
        room = self._room()
        rooms = checker.penalty_rooms(self.penalty, u, self.level)
        leeway = _leeway(self.penalty, u, rooms) / room
        parts = rows.map(partial(_imbalance, self.loss, room, basis), point.u)
        imbalance, gram = totals([*parts, (u @ picked, weighted_gram(picked, leeway**2))])
        change = pseudo_inverse(gram) @ imbalance
        moved = rows.per_row(partial(_rebalanced, self.loss, room, basis, change), point.u)
        return DualPoint(moved, u - leeway**2 * (picked @ change), point.frame)

    def _descend(self, Qt: Matrix, near: Block, folded: Floats, reach: float) -> Iterator[Guess]:
        """`folded` holds the Hessian of the rows that are not `near`, above their descent."""
        data = Term(Qt.T, near.y, *self.dual_range, 1.0 if near.weights is None else near.weights)
        terms, p = [data, self.extra] if len(self.column) else [data], Qt.shape[0]
        sizes = np.abs(np.concatenate([near.y[near.row_weights() > 0], self.extra.target]))
        vertex = quantile(sizes, min(max(p - 0.5, 0.5) / len(sizes), 1 - 0.5 / len(sizes)))
        yardstick = self.yardstick
        floor = max(LEAST_WIDTH * yardstick.noise, _NARROWEST * yardstick.fine_scale, 1e-150)
        fine = floor if data.softness > 100 * floor else max(4 * vertex, floor)
        coarse = max(float(self.sizes[len(self.sizes) // 2]), 10 * fine)
        for first, farthest in ((fine, min(reach, 100 * fine + data.softness)), (coarse, reach)):
            descent = Descent(terms, folded[:-1], folded[-1], farthest)
            for shift, width in descent.minima(min(first, reach)):
                yield self._guess(descent, shift, width)

    def _guess(self, descent: Descent, shift: Floats, width: float) -> Guess:
        slopes, here, there = [], 0.0, 0.0  # the gaps at `coef`, and after the shift
        for term in descent.terms:
            r = term.target - term.A @ shift
            slopes.append(u := Softened(term, width).slope(r))
            here, there = here + _gap(term, term.target, u), there + _gap(term, r, u)
        here += float(shift @ descent.hessian @ shift) / 2
        least_gap = self.factor * here if there <= _SETTLED * here else 0.0

        penalty_u = np.zeros(0)
        if len(self.column):
            data, extra = descent.terms
            typical = np.abs(data.weight * slopes[0]).sum() + np.abs(descent.descent).sum()
            noise = extra.is_constraint & (np.abs(extra.weight * slopes[1]) < _NEGLIGIBLE * typical)
            penalty_u = _in_range(self.penalty, extra, slopes[1], self.units) + self.tangents
            penalty_u[noise & (self.tangents == 0)] = 0.0
        any_row = Softened(Term(None, np.empty(0), *self.dual_range), width)
        slopes_at = partial(_slopes, self.loss, any_row, self.factor, self.basis, shift)
        u = self.problem.rows.per_row(slopes_at, self.residuals)
        point = DualPoint(u, penalty_u, self._frame(penalty_u))
        return Guess(point, self.basis.T @ shift, least_gap)

    def _room(self) -> float:
        steepest = float(self.sizes[-1])
        return checker.data_room(self.loss, steepest, self.level / self.problem.rows.total_weight)

    def _frame(self, penalty_u: Floats) -> Frame:
        """Coordinates that whiten the rows as the checker weighs them."""
        rows, basis, weights = self.problem.rows, self.basis, self.sample.row_weights()
        if len(self.column) or rows.weights is not None:
            weights *= math.sqrt(rows.n / len(weights))
            rooms = checker.penalty_rooms(self.penalty, penalty_u, self.level) / self._room()
            sizes = np.concatenate([weights, rooms.clip(max=1e100 * weights.max())])
            X = stack_rows([self.sample.X, np.eye(rows.p)[self.column]])
            basis = basis_of(X, (sizes / weights.max()) ** 2)
        return frame_of(basis)

    def _penalty_term(self) -> tuple[Term, Floats, Floats]:
        """The rows at length 1; what turns their u into the checker's; and what to add to that."""
        column, tangents = self.column, np.zeros(len(self.column))
        weight = penalty_weight(self.problem, self.sample) if len(column) else 1.0
        rows = Term(Picks(column), self.target - self.coef[column], *self.penalty)
        rows, units = rows.in_coordinates(self.basis.T, weight * self.factor)
        _, r, low, high, softness, _ = rows
        # A ridge that presses hard on a bound is replaced by its tangent, which lies below it and
        # only shifts the range of the bound's u.
        for ridge in np.flatnonzero((softness > 0) & (np.abs(r) > _PRESSING * softness)):
            stops = (column == column[ridge]) & (r == 0) & ~rows.has_ends
            slope = r[ridge] / softness[ridge]
            for bound in np.flatnonzero(stops & np.isinf(np.where(slope < 0, high, low)))[:1]:
                low[bound], high[bound] = low[bound] + slope, high[bound] + slope
                low[ridge] = high[ridge] = 0.0
                tangents[[ridge, bound]] = slope * units[ridge], -slope * units[ridge]
        return rows._replace(weight=weight), units, tangents


def frame_of(basis: Basis) -> Frame:
    """A basis as the checker takes it."""
    return Frame(basis.T, np.zeros((basis.T.shape[0], 0)) if basis.null is None else basis.null)


def _gap(term: Term, r: Floats, u: Floats) -> float:
    """The duality gap of these rows, in which a broken bound costs u·r."""
    gaps = Loss(*term.dual_range).gaps(r, u)
    return float(np.sum(term.weight * np.where(term.is_constraint, np.abs(u * r), gaps)))


def _in_range(loss: Loss, term: Term, u: Floats, units: Floats | float) -> Floats:
    """u·units, and exactly at an end of the loss's range wherever u is at the end of its own."""
    two_sided = np.isfinite(loss.high - loss.low)
    below = np.where(two_sided & (u == term.low), loss.low, u * units)
    return np.where(two_sided & (u == term.high), loss.high, below)


def _slopes(
    loss: Loss, rows: Softened, units: float, basis: Basis, shift: Floats, block: Block, r: Floats
) -> Floats:
    moved = r - shift @ basis.transposed(block.X) if shift.any() else r
    return _in_range(loss, rows.term, rows.slope(moved), units)


def _leeway(loss: Loss, u: Floats, room: Floats | float) -> Floats:
    return np.minimum(np.minimum(u - loss.low, loss.high - u), room)


def _imbalance(
    loss: Loss, room: float, basis: Basis, block: Block, u: Floats
) -> tuple[Floats, Floats]:
    Qt, weights = basis.transposed(block.X), block.row_weights()
    return Qt @ (weights * u), weighted_gram(Qt.T, (weights * _leeway(loss, u, room) / room) ** 2)


def _rebalanced(
    loss: Loss, room: float, basis: Basis, change: Floats, block: Block, u: Floats
) -> Floats:
    share = block.row_weights() * (_leeway(loss, u, room) / room) ** 2
    return (u - share * (change @ basis.transposed(block.X))).clip(loss.low, loss.high)
