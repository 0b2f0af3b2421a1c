"""Newton's method on rows in memory, with screening as the undecided rows thin out."""

import math

import numpy as np

from cvx_robust.data.rows import Block, Rows
from cvx_robust.irls.newton import (
    OPTIMAL,
    OUT_OF_REACH,
    OUT_OF_STEPS,
    ROUGH,
    solve_rows,
    solve_rows_compiled,
)
from cvx_robust.irls.penalised import NO_PENALTY, appended, snapped, table_of
from cvx_robust.numerics.arrays import EPS, Floats, Matrix, is_sparse
from cvx_robust.numerics.linear import dot, suits_kernels
from cvx_robust.numerics.order import UNWEIGHTED, least_size, quantile
from cvx_robust.numerics.whitening import Basis
from cvx_robust.problems.anchoring import penalty_weight, whiten_problem
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import Answer
from cvx_robust.problems.screening import Screen, outweighing
from cvx_robust.problems.status import Status
from cvx_robust.problems.terms import Term

NOTHING_FOLDED = np.empty((0, 0))
WILD = -1  # a status: the basis is blind to rows that outweigh all others

_FRAGILE = 1e7  # the cancellation from which rounding the coefficients may matter
_REACH = 4.0  # in radii: a longer move has surely taken folded rows off their pieces
_ROUGH_STEPS = 3
_SCREEN_FROM = 1500  # rows from which a round of screening repays its overhead


class Search:
    """One solve: the loss, the penalty rows, and the steps that are left."""

    def __init__(self, problem: ConvexProblem, max_steps: int) -> None:
        self.problem, self.term = problem, problem.term
        self.max_steps, self.steps = max_steps, 0
        self.extra: Term | None = None
        self.anchored, self.noise = False, 0.0

    def set_up(self, block: Block, start: Floats | None) -> tuple[Basis, Matrix, Floats]:
        """The basis and Qᵀ of these rows, and the first b."""
        basis, Qt, self.anchored = whiten_problem(self.problem, block, start)
        if (penalty := self.problem.penalty) is not None:
            weight = penalty_weight(self.problem, block)
            term = penalty.term()._replace(weight=1 / self.term.weight)  # the data's is then 1
            self.extra = term.in_coordinates(basis.T, weight)[0]
        if start is not None:
            return basis, Qt, basis.coordinates(start)
        if suits_kernels(Qt) or is_sparse(Qt) or self.anchored or len(block.y) < 2 * len(Qt):
            return basis, Qt, np.zeros(Qt.shape[0])
        return basis, Qt, _rough_start(Qt, block, self.term.softness)

    def answer(self, basis: Basis, b: Floats, status: int) -> Answer:
        """The result, in the user's coefficients."""
        coef = basis.T.dot(b)
        if self.problem.penalty is not None and self.extra is not None:
            coef = snapped(coef, self.problem.penalty, self.extra, b, self.noise)
        outcome = Status.CONVERGED if status == OPTIMAL else Status.ITERATION_LIMIT
        fragile = basis.null is not None or basis.cancellation > _FRAGILE or self.anchored
        return Answer(coef, outcome, self.steps, basis.collinear(), fragile=fragile)

    def newton(
        self,
        Qt: Matrix,
        block: Block,
        b: Floats,
        folded: Floats = NOTHING_FOLDED,
        enough: int = -1,
        reach: float = math.inf,
    ) -> tuple[int, float]:
        """Run `newton` on these rows and the penalty rows; returns its status and width."""
        extra = NO_PENALTY
        if self.extra is not None:
            Qt, extra = appended(Qt, self.extra), table_of(self.extra)
        weights = UNWEIGHTED if block.weights is None else np.array(block.weights)
        y, start = np.array(block.y), b.copy()
        limits = enough, reach, self.max_steps - self.steps
        run = solve_rows_compiled if suits_kernels(Qt) else solve_rows
        status, steps, width = run(Qt, y, weights, self.term.dual_range, extra, folded, b, limits)
        self.steps += steps
        if not math.isfinite(dot(b, b)):  # a direction without curvature was followed out of range
            b[:], status = start, OUT_OF_STEPS
        if self.extra is not None:  # how near to its kink `newton` brings a penalty row
            self.noise = 16 * EPS * math.sqrt(len(b)) * least_size(y)
        return status, width

    def finish(
        self,
        Qt: Matrix,
        block: Block,
        b: Floats,
        folded: Floats = NOTHING_FOLDED,
        reach: float = math.inf,
    ) -> int:
        """Move `b` to the optimum of these rows, screening again as the undecided ones thin out."""
        p, n = Qt.shape
        if n < max(_SCREEN_FROM, 24 * p):
            return self.newton(Qt, block, b, folded, reach=reach)[0]
        start = b.copy()
        status, width = self.newton(Qt, block, b, folded, max(n // 8, 6 * p), reach)
        if status != ROUGH:
            return status
        folded = _moved(folded, b - start)
        screen = Screen(self.term.dual_range, None, 2 * width, by_leverage=not is_sparse(Qt))
        rows, rough = Rows(Qt.T, block.y, block.weights), b.copy()
        status, _ = self.screened(screen, rows, b, folded, rounds=3)
        if status == OPTIMAL:
            return status
        return self.newton(Qt, block, b, _moved(folded, b - rough), reach=reach)[0]

    def screened(
        self, screen: Screen, rows: Rows, b: Floats, folded: Floats, rounds: int
    ) -> tuple[int, Matrix]:
        """Solve the rows near the fit until no other changes side; returns the residuals too."""

        def residuals_at(b: Floats) -> Matrix:
            return rows.residuals(b if screen.basis is None else screen.basis.T @ b)

        residuals = residuals_at(b)
        for _ in range(rounds):
            near, far = screen.fold(rows, residuals)
            Qt, trial = screen.coordinates(near.X), b.copy()
            Qt = Qt if is_sparse(Qt) else np.ascontiguousarray(Qt)
            far = far + folded if len(folded) else far
            reach = _REACH * screen.radius
            if screen.basis is not None and outweighing(near, Qt, rows.total_weight).any():
                return WILD, residuals
            if screen.basis is None and 2 * len(near.y) > rows.n:  # ties: no screen gains more
                status = self.newton(Qt, near, trial, far, reach=reach)[0]
            else:
                status = self.finish(Qt, near, trial, far, reach)
            if status == OUT_OF_STEPS:
                break
            if status == OPTIMAL:
                before, residuals = residuals, residuals_at(trial)
                folded = _moved(folded, trial - b)
                b[:] = trial
                if not screen.strays(rows, before, residuals):
                    return status, residuals
            elif screen.basis is not None and len(screen.wild_rows(rows).y):
                return WILD, residuals
            widening = 3.0 if status == OUT_OF_REACH else 1.5 if screen.by_leverage else 1.0
            screen = screen._replace(radius=widening * screen.radius, by_leverage=not is_sparse(Qt))
        return OUT_OF_STEPS, residuals


def _rough_start(Qt: Floats, block: Block, softness: float) -> Floats:
    """Steps on clipped residuals. Q is whitened, so they spare Newton's first Gram matrices."""
    b, weights = np.zeros(len(Qt)), block.row_weights()
    for _ in range(_ROUGH_STEPS):
        r = block.y - b @ Qt
        limit = max(2 * quantile(np.abs(r), 0.5, block.weights), softness)
        clipped = r.clip(-limit, limit)
        b += Qt @ (weights * clipped) / (weights @ (clipped == r))
    return b


def _moved(folded: Floats, move: Floats) -> Floats:
    """The folded rows as seen after a move of b."""
    return np.vstack([folded[:-1], folded[-1] - folded[:-1] @ move]) if len(folded) else folded
