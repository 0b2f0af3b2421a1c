"""The working set: solve on some columns, and add those whose zero the optimum does not allow.

With u the slopes of the rows' losses, a zero coefficient is optimal if |xᵀu| ≤ l1. So each round
needs one pass over X, and all else follows the size of the support.
"""

import math

import numpy as np

from cvx_robust.irls.convex import step_limit
from cvx_robust.irls.wide import proximal_newton, simplex
from cvx_robust.irls.wide.centring import Centred
from cvx_robust.irls.wide.columns import Restricted
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.penalties import Penalty
from cvx_robust.problems.results import Answer
from cvx_robust.problems.status import Status

_NEAR, _WRONG = 0.8, 1 + 1e-11  # shares of l1: a zero that may soon be wrong, and one that is
_CHEAP = 30_000  # entries of X, which cost less to carry along than one more round
_MANY = 0.3  # of the support
_ROUNDS, _DROPPING_ROUNDS = 100, 10  # later the set only grows, so that ties cannot make it cycle
_MOST_TABLEAU = 8_000_000  # entries, beyond which a Newton step is worth many pivots
_NEWTON_STEPS = 1000  # on one set: some five times what hard problems take


class WorkingSet:
    """Solves penalised problems on the same rows, each from the answer to the last.

    Attributes
    ----------
    held, b : the columns in the set, and their coefficients after centring.
    u, pull : the slopes of the used rows' losses, and Xᵀ·(weight·u) for all columns.
    """

    def __init__(self, problem: ConvexProblem, start: Floats | None = None) -> None:
        rows, penalty = problem.rows, _penalty_of(problem)
        self.required, self.free = penalty.required(), np.flatnonzero(~penalty.reaches())
        self.centred = Centred(rows, self.free)
        coef = problem.within_bounds(np.zeros(rows.p) if start is None else start)
        self.held = self.centred.gathered(np.flatnonzero(self.required | (coef != 0)))
        self.b = coef[self.held.columns]
        if start is not None:
            self.b -= self.centred.anchor_shift(self.held, self.b)
        self.u, self.pull = np.zeros(rows.n_weighted), np.zeros(rows.p)
        self.vertex = simplex.ORIGIN

    def solve(self, problem: ConvexProblem, max_iter: int | None = None) -> Answer:
        """The optimum. Each problem must leave the same columns without an l1."""
        penalty, steps = _penalty_of(problem), 0
        shares = penalty.shares(self.pull)
        for turn in range(_ROUNDS):
            is_rough = bool(shares.any()) and self._revise(shares, turn < _DROPPING_ROUNDS)
            budget = None if max_iter is None else max_iter - steps
            status, taken = self.solve_within(problem, budget, is_rough)
            steps, shares = steps + taken, penalty.shares(self.pull)
            is_wrong = shares > _WRONG
            is_wrong[self.held.columns] = False
            goes_on = is_rough if status is Status.NOT_CONVERGED else is_wrong.any()
            if status is Status.ITERATION_LIMIT or not goes_on:
                return self.answer(status, steps)
        return self.answer(Status.NOT_CONVERGED, steps)

    def solve_within(
        self, problem: ConvexProblem, max_iter: int | None = None, is_rough: bool = False
    ) -> tuple[Status, int]:
        """Solve on the set as it is, and find `pull`. Returns the number of steps too."""
        most = step_limit(len(self.b)) if max_iter is None else max_iter
        is_solved, steps = self._minimise(self._restricted(problem), most, is_rough)
        self.pull = self.centred.spread(self.centred.weights * self.u) @ problem.X
        unsolved = Status.ITERATION_LIMIT if steps >= most else Status.NOT_CONVERGED
        return Status.CONVERGED if is_solved else unsolved, steps

    def answer(self, status: Status, steps: int) -> Answer:
        """The present point. Several free columns may be collinear, which makes it fragile."""
        centred, coef = self.centred, np.zeros(len(self.pull))
        coef[self.held.columns] = self.b + centred.anchor_shift(self.held, self.b)
        fragile = len(self.free) > 1 or centred.has_offsets(self.held, self.b)
        return Answer(coef, status, steps, fragile=fragile, slopes=centred.spread(self.u))

    def _revise(self, shares: Floats, may_drop: bool) -> bool:
        """Keep the support, and of the other columns those with the largest shares.

        Returns whether so many zeros are wrong that an exact solve on this set would be wasted.
        """
        columns = self.held.columns
        kept = (self.b != 0) | self.required[columns] | (not may_drop)
        kept[self.vertex.columns] = True
        shares[columns[kept]], support = 0.0, int(kept.sum())
        most = max(support, 3 * math.isqrt(len(shares)), _CHEAP // len(self.u))
        near = np.flatnonzero(shares > _NEAR)
        if len(near) > most:
            near = near[np.argpartition(shares[near], -most)[-most:]]
        is_near = np.zeros(len(shares), dtype=bool)
        is_near[near] = True
        kept |= is_near[columns]
        is_near[columns] = False
        if len(added := np.flatnonzero(is_near)):
            self.held = self.held.exchanged(kept, self.centred.gathered(added))
            self.b = np.concatenate([self.b[kept], np.zeros(len(added))])
            self.vertex = self.vertex.among(kept)
        return may_drop and bool(np.count_nonzero(shares > 1) > _MANY * support + 2)

    def _restricted(self, problem: ConvexProblem) -> Restricted:
        term, centred, (columns, At, _, lengths) = problem.term, self.centred, self.held
        table = np.array([*(field[columns] for field in _penalty_of(problem)), lengths])
        loss = term.low * term.weight, term.high * term.weight, term.softness / term.weight
        return Restricted(At, table, centred.y, centred.weights, loss, centred.typical)

    def _minimise(self, problem: Restricted, most: int, is_rough: bool) -> tuple[bool, int]:
        """Whether the optimality conditions were checked and hold, and the number of steps."""
        steps, (low, high, softness) = 0, problem.dual_range
        if softness and not len(self.b):
            self.u = (problem.y / softness).clip(low, high)
            return True, 0
        if len(self.b) * len(self.u) <= _MOST_TABLEAU and simplex.suits_simplex(problem):
            self.vertex, self.b, self.u, steps = simplex.solve(problem, self.vertex, most)
            if problem.is_optimal(self.b, self.u):
                return True, steps
        elif is_rough and most:
            self.u = proximal_newton.approach(problem, self.b)
            return False, 1
        most = min(most, steps + _NEWTON_STEPS)
        for _ in range(3):  # fresh residuals shed the rounding of a long way
            self.u, taken = proximal_newton.minimise(problem, self.b, self.u, most - steps)
            steps += taken
            if problem.is_optimal(self.b, self.u):
                return True, steps
        return False, steps


def _penalty_of(problem: ConvexProblem) -> Penalty:
    assert problem.penalty is not None
    return problem.penalty
