"""One round's small program for quantiles that do not cross: folded losses, and some orders.

Its unknowns are the differences from the first quantile of each run, so that the orders' targets
are exactly 0. Rounding in them could leave equal quantiles with no feasible point.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpbtrf, dpbtrs
from scipy.sparse import csr_array

from cvx_robust.irls.folding import Folded
from cvx_robust.irls.interior.search import Search
from cvx_robust.irls.interior.steps import SHIFT, Step
from cvx_robust.numerics.arrays import EPS, Floats
from cvx_robust.numerics.balancing import Units
from cvx_robust.numerics.grams import add_weighted
from cvx_robust.numerics.stacks import Stack
from cvx_robust.problems.program import Point, Program
from cvx_robust.problems.terms import Term

SOLVED = 1e-11  # of a model's scale: a hundredth of what the proof accepts
ROUGH = 1e-6  # and the error of a point that is worth moving to
_ENOUGH = 1e-10  # of the least scale in a run
_SHIFTS = SHIFT * 30.0 ** np.arange(10)  # of the diagonal: what may cover a Gram's rounding


class Attempt(NamedTuple):
    """The least wrong point of a search, with its error in the model's scale."""

    point: Point
    error: float
    n_iter: int


class Model:
    """That of some quantiles, with the rows of the `orders` and the `gaps` between neighbours.

    Neighbours that orders link form a run. Its scale is the largest of their residuals' `sizes`, as
    some may follow huge outliers, but the search aims at an error that is small for each.
    """

    def __init__(
        self, losses: list[Folded], cost: Floats, orders: list[Floats], gaps: Floats, sizes: Floats
    ) -> None:
        runs = np.append(0, np.cumsum([not len(X) for X in orders]))
        scales = np.array([sizes[runs == run].max() for run in runs])
        self.losses, self.sizes, self.scales = losses, sizes, scales
        self.aim = np.clip(_ENOUGH * (sizes / scales).min(), EPS, SOLVED)
        self.origin = np.zeros((len(losses), gaps.shape[1]))
        for k in np.flatnonzero([len(X) for X in orders]).tolist():
            self.origin[k + 1] = self.origin[k] + gaps[k] / scales[k]
        self.step = JointStep([loss.X for loss in losses] + orders)
        target, low, high, softness = table = np.zeros((4, self.step.A.shape[0]))
        high[:] = np.inf
        for k, (loss, part) in enumerate(zip(losses, self.by_line(table), strict=False)):
            part[0] = loss.X @ self.origin[k] + loss.r / scales[k]
            weights = loss.weights * loss.factors
            part[1], part[2] = (loss.tau - 1) * weights, loss.tau * weights
        self.program = Program(Term(self.step.A, target, low, high, softness), cost)
        lengths = [loss.lengths for loss in losses] + [np.linalg.norm(X, axis=1) for X in orders]
        self.program.units = Units(np.concatenate(lengths), np.ones(len(cost)))
        self.width = (high - low)[high < np.inf].sum()

    def by_line(self, values: Floats) -> list[Floats]:
        """Values for all rows, split into those of each loss and then of each line of orders."""
        return [values[..., span] for span in self.step.spans]

    def solve(self, max_iter: int | None, is_thorough: bool) -> Attempt:
        """Search until a point solves the model."""
        search = Search(self.program, max_iter)
        search.near *= self.aim / SOLVED  # the objective of fill values would hide the rest
        search.origin, search.step = self.origin.ravel(), self.step
        least, best = np.inf, Point(search.origin, np.zeros(len(self.program.target)))
        for point in search.all_points() if is_thorough else search.first_points():
            if (error := self._error(*point)) < least:
                least, best = error, point
            if error <= self.aim:
                break
        return Attempt(best, least, search.n_iter)

    def _error(self, x: Floats, u: Floats) -> float:
        program = self.program
        r = program.target - program.A @ x
        gap = np.abs((program.rows.slope(r, 0.0) - u) * r).sum()
        imbalance = np.abs(program.A.moments(u) - program.cost).sum()
        broken = program.violations(r) / program.units.rows[program.constraints]
        return float((gap + imbalance) / self.width + broken.max(initial=0.0))

    def moves(self, point: Point) -> Floats:
        """Those of the quantiles to this point."""
        return self.scales[:, None] * (point.x.reshape(self.origin.shape) - self.origin)


class JointStep(Step):
    """For the rows of T losses and T − 1 orders. Their Gram matrix is block tridiagonal: a band."""

    def __init__(self, lines: list[Floats]) -> None:
        self.count, self.p = (len(lines) + 1) // 2, lines[0].shape[1]
        self.lines = [np.asfortranarray(X) for X in lines]
        self.spans = [slice(*ends) for ends in pairwise(accumulate(map(len, lines), initial=0))]
        orders = [np.hstack([-X, X]) for X in lines[self.count :]]
        super().__init__(Stack.of([self._placed(b) for b in (lines[: self.count], orders) if b]))

    def _placed(self, lines: list[Floats]) -> csr_array:
        """The rows of each line, from the first column of its quantile on."""
        entries = np.vstack(lines)
        count, width = entries.shape
        firsts = self.p * np.repeat(np.arange(len(lines)), [len(X) for X in lines])
        columns = (firsts[:, None] + np.arange(width)).astype(np.int32)
        starts = width * np.arange(count + 1, dtype=np.int32)
        return csr_array((entries.ravel(), columns.ravel(), starts), (count, self.count * self.p))

    def _factorise(self, ridge: Floats) -> None:
        count, p = self.count, self.p
        grams = np.zeros((len(self.lines), p, p))
        for X, span, gram in zip(self.lines, self.spans, grams, strict=True):
            if len(X):
                add_weighted(X, self.weights[span], gram)
        orders = np.tril(grams[count:]) + np.tril(grams[count:], -1).transpose(0, 2, 1)
        columns = np.zeros((count, 3 * p, p))  # of blocks, from the diagonal one down
        columns[:, :p] = grams[:count]
        columns[1:, :p] += orders
        columns[:-1, : 2 * p] += np.concatenate([orders, -orders], axis=1)
        j = np.arange(p)[:, None]
        band = columns[:, j + np.arange(2 * p), j].reshape(count * p, 2 * p).T
        band[0] += ridge
        for shift in _SHIFTS:
            band[0] *= 1 + shift
            self.factor, failed = dpbtrf(band, lower=True)
            if not failed:
                break

    def inverse_times(self, right: Floats) -> Floats:
        return dpbtrs(self.factor, right.T, lower=True)[0].T
