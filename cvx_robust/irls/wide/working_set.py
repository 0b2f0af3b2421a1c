"""The working set: solve on some columns, and add those whose zero the optimum does not allow.

With u the slopes of the rows' losses, a zero coefficient is optimal if |xᵀu| ≤ l1. So each round
needs one pass over X, and all else follows the size of the support.
"""

import math

import numpy as np
from scipy.sparse import csr_array

from cvx_robust.data.rows import Rows, stack_rows
from cvx_robust.irls.convex import step_limit
from cvx_robust.irls.wide import proximal_newton, simplex
from cvx_robust.irls.wide.columns import Restricted
from cvx_robust.numerics.arrays import Floats, Indices, Mask, Matrix, dense, is_sparse
from cvx_robust.numerics.order import quantile
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.penalties import Penalty
from cvx_robust.problems.results import Answer
from cvx_robust.problems.status import Status

_NEAR = 0.8  # of l1: a zero whose |xᵀu| is this large may soon be wrong
_SAME_SLOPE = 1 + 1e-11
_CHEAP = 30_000  # entries of X, which cost less to carry along than one more round
_MANY = 0.3  # of the support
_ROUNDS, _DROPPING_ROUNDS = 100, 10  # later the set only grows, so that ties cannot make it cycle
_MOST_TABLEAU = 8_000_000  # entries, beyond which a Newton step is worth many pivots
_OFFSET = 1e4  # over the spread: from here on, the answer needs a certificate
_NEWTON_STEPS = 1000  # on one set: some five times what hard problems take


class WorkingSet:
    """Solves penalised problems on the same rows, each from the answer to the last.

    Columns are centred on the free column that is most like an intercept, the `anchor`.

    Attributes
    ----------
    columns, b : those in the set, and their coefficients.
    u, pull : the slopes of the used rows' losses, and Xᵀ·(weight·u) for all columns.
    """

    def __init__(self, problem: ConvexProblem, start: Floats | None = None) -> None:
        rows, penalty = problem.rows, _penalty_of(problem)
        self.rows, self.used = rows, _used(rows)
        self.y, self.weights = rows.y[self.used], rows.whole().row_weights()[self.used]
        self.required = penalty.required()
        self.free = np.flatnonzero(~penalty.reaches())
        self._choose_anchor()
        self.typical = quantile(np.abs(self.y[self.y != 0]), 0.4) if self.y.any() else 1.0
        coef = problem.within_bounds(np.zeros(rows.p) if start is None else start)
        self.columns = np.flatnonzero(self.required | (coef != 0))
        self.At, self.centres, self.lengths = self._gathered(self.columns)
        self.b = coef[self.columns]
        if start is not None:
            self.b += (self.columns == self.anchor) * (self.centres @ self.b - self.level)
        self.u, self.vertex = np.zeros(len(self.y)), simplex.ORIGIN
        self.pull = np.zeros(rows.p)

    def solve(self, problem: ConvexProblem, max_iter: int | None = None) -> Answer:
        """The optimum. Each problem must leave the same columns without an l1."""
        penalty, steps = _penalty_of(problem), 0
        shares = penalty.shares(self.pull)
        for turn in range(_ROUNDS):
            is_rough = shares.any() and self._revise(shares, turn < _DROPPING_ROUNDS)
            budget = None if max_iter is None else max_iter - steps
            status, taken = self.solve_within(problem, budget, is_rough)
            steps, shares = steps + taken, penalty.shares(self.pull)
            is_wrong = shares > _SAME_SLOPE
            is_wrong[self.columns] = False
            if status is Status.CONVERGED and not is_wrong.any():
                return self.answer(status, steps)
            if status is Status.ITERATION_LIMIT or not (status is Status.CONVERGED or is_rough):
                return self.answer(status, steps)
        return self.answer(Status.NOT_CONVERGED, steps)

    def solve_within(
        self, problem: ConvexProblem, max_iter: int | None = None, is_rough: bool = False
    ) -> tuple[Status, int]:
        """Solve on the set as it is, and find `pull`. Returns the number of steps too."""
        most = step_limit(len(self.b)) if max_iter is None else max_iter
        is_solved, steps = self._minimise(self._restricted(problem), most, is_rough)
        self.pull = self._spread(self.weights * self.u) @ self.rows.X
        unsolved = Status.ITERATION_LIMIT if steps >= most else Status.NOT_CONVERGED
        return Status.CONVERGED if is_solved else unsolved, steps

    def _revise(self, shares: Floats, may_drop: bool) -> bool:
        """Keep the support, and of the other columns those with the largest shares.

        Returns whether so many zeros are wrong that an exact solve on this set would be wasted.
        """
        kept = (self.b != 0) | self.required[self.columns] | (not may_drop)
        kept[self.vertex.columns] = True
        shares[self.columns[kept]] = 0.0
        near = np.flatnonzero(shares > _NEAR)
        is_rough = may_drop and np.count_nonzero(shares > 1) > _MANY * kept.sum() + 2
        most = max(kept.sum(), 3 * math.isqrt(self.rows.p), _CHEAP // len(self.y))
        if len(near) > most:
            near = near[np.argpartition(shares[near], -most)[-most:]]
        is_near = np.zeros(self.rows.p, dtype=bool)
        is_near[near] = True
        kept |= is_near[self.columns]
        is_near[self.columns] = False
        added = np.flatnonzero(is_near)
        if len(added):
            self._exchange(kept, added)
        return is_rough

    def _exchange(self, kept: Mask, added: Indices) -> None:
        At, centres, lengths = self._gathered(added)
        if len(self.vertex.columns):
            self.vertex = self.vertex._replace(columns=(np.cumsum(kept) - 1)[self.vertex.columns])
        self.At = stack_rows([self.At[kept], At])
        self.columns, self.b, self.centres, self.lengths = (
            np.concatenate([old[kept], new])
            for old, new in [
                (self.columns, added),
                (self.b, np.zeros(len(added))),
                (self.centres, centres),
                (self.lengths, lengths),
            ]
        )

    def _restricted(self, problem: ConvexProblem) -> Restricted:
        term = problem.term
        table = np.array([*(field[self.columns] for field in _penalty_of(problem)), self.lengths])
        loss = term.low * term.weight, term.high * term.weight, term.softness / term.weight
        return Restricted(self.At, table, self.y, self.weights, loss, self.typical)

    def _minimise(self, problem: Restricted, most: int, is_rough: bool) -> tuple[bool, int]:
        """Whether the optimality conditions were checked and hold, and the number of steps."""
        steps, (low, high, softness) = 0, problem.dual_range
        if softness and not len(self.b):
            self.u = (self.y / softness).clip(low, high)
            return True, 0
        if len(self.b) * len(self.y) <= _MOST_TABLEAU and simplex.suits_simplex(problem):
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

    def _choose_anchor(self) -> None:
        self.anchor, self.level, self.anchor_values = -1, 0.0, np.zeros(len(self.y))
        if not len(self.free):
            return
        At = self._taken(self.free)
        evenness = np.abs(At.sum(axis=1)) / _lengths(At)
        values = dense(At[[best := np.argmax(evenness)]])[0]
        if values.all():
            self.anchor, self.anchor_values = self.free[best], values
            self.level = quantile(self.y / values, 0.5)
            self.y = self.y - self.level * values

    def _taken(self, columns: Indices) -> Matrix:
        X = self.rows.X
        return X[:, columns][self.used].T.tocsr() if is_sparse(X) else X.T[columns][:, self.used]

    def _gathered(self, columns: Indices) -> tuple[Matrix, Floats, Floats]:
        """These columns as centred rows, the multiples of the anchor taken off, and lengths."""
        At, centres, anchor = self._taken(columns), np.zeros(len(columns)), self.anchor_values
        if self.anchor >= 0:
            centres = At @ anchor / (anchor @ anchor) * (columns != self.anchor)
            if is_sparse(At):  # only a column that is nearly full can have a large offset
                centres *= 2 * np.diff(At.indptr) > len(anchor)
                At = At - csr_array(centres[:, None]) @ csr_array(anchor[None])
            else:
                At = At - centres[:, None] * anchor
        return At if is_sparse(At) else np.ascontiguousarray(At), centres, _lengths(At)

    def answer(self, status: Status, steps: int) -> Answer:
        """The present point, in the user's coefficients."""
        coef = np.zeros(self.rows.p)
        coef[self.columns] = self.b
        if self.anchor >= 0:
            coef[self.anchor] += self.level - self.centres @ self.b
        return Answer(coef, status, steps, fragile=self._is_fragile(), slopes=self._spread(self.u))

    def _is_fragile(self) -> bool:
        """Whether free columns may be collinear, or offsets may hide the residuals in rounding."""
        anchor = np.abs(self.anchor_values)
        if (
            len(self.free) > 1
            or (self.centres**2 * (anchor @ anchor) > (_OFFSET * self.lengths) ** 2).any()
        ):
            return True
        sizes = np.abs(self.y - self.b @ self.At)
        terms = np.abs(self.y) - sizes + abs(self.level) * anchor
        return bool(terms.max() > _OFFSET * quantile(sizes, 0.75))

    def _spread(self, values: Floats) -> Floats:
        """Those of the used rows, with zeros for the others."""
        spread = np.zeros(self.rows.n)
        spread[self.used] = values
        return spread


def _penalty_of(problem: ConvexProblem) -> Penalty:
    assert problem.penalty is not None
    return problem.penalty


def _used(rows: Rows) -> Indices | slice:
    return slice(None) if rows.n_weighted == rows.n else np.flatnonzero(rows.weights)


def _lengths(At: Matrix) -> Floats:
    """Those of the rows of At, or 1 for a row of zeros."""
    squares = (At * At).sum(axis=1) if is_sparse(At) else np.vecdot(At, At)
    return np.sqrt(squares + (squares == 0))
