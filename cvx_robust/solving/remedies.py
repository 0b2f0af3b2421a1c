"""Second solves, off the main path, for data whose huge values hide the others in rounding."""

from collections.abc import Callable

import numpy as np

from cvx_robust.certificates import excess
from cvx_robust.data.refinement import refined
from cvx_robust.data.rows import Rows
from cvx_robust.irls.convex import solve_convex
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.leverage import outlyingness
from cvx_robust.problems.formulations import L0, Problem, least_squares
from cvx_robust.problems.penalties import MovedPenalty
from cvx_robust.problems.results import Answer
from cvx_robust.problems.status import Status
from cvx_robust.solving.claims import confirmed

Run = Callable[[Problem], Answer]

_REMOTE, _PULLED_TO = 1e6, 1e4  # robust spreads of X
_SAME_COST = 1e-6  # the share by which a refit may exceed the bound that proves it


def refine(problem: Problem, answer: Answer, run: Run) -> Answer:
    """The answer plus a solve of its own residuals, in which fill values have cancelled."""
    coef, penalty = answer.coef, problem.penalty

    def refit(rest: Rows) -> tuple[Floats, Answer]:
        nonlocal coef
        moved = problem.with_response(rest.y)
        if penalty is not None:
            moved = moved.with_penalty(MovedPenalty.of(penalty, coef))
        found = run(moved)
        coef = coef + found.coef
        return found.coef, found

    base, last = refined(problem.rows, answer.coef, refit)
    return last._replace(
        coef=problem.within_bounds(base + last.coef),
        raw_coef=None if last.raw_coef is None else base + last.raw_coef,
        residuals=None,
        n_iter=answer.n_iter + last.n_iter,
    )


def confirmed_or_refined(problem: Problem, answer: Answer, run: Run) -> Answer:
    """If the fast side's claim fails, rounding is to blame, and a fit of the residuals has less."""
    first = confirmed(problem, answer, "irls")
    if first.converged or not answer.converged:
        return first
    second = confirmed(problem, refine(problem, first, run), "irls")
    return second if second.converged or excess(problem, first.coef, second.coef) < 0 else first


def remote_factors(problem: Problem) -> Floats | None:
    """For L0 with rows too far out in X for a mixed-integer solver, factors on the weights."""
    if not isinstance(problem, L0):
        return None
    distance = outlyingness(problem.X)
    if distance.max() <= _REMOTE:
        return None
    return np.clip(_PULLED_TO / distance, 1e-140, 1.0) ** 2


def solve_pulled_in(run: Run, factors: Floats, problem: Problem) -> Answer:
    """Solve L0 with lower weights on its remote rows, then refit the kept rows at full weight.

    Lower weights bound the optimum from below, so a proof stands if the refit costs no more.
    """
    assert isinstance(problem, L0)
    rows = problem.rows
    relaxed = L0(rows.reweighted(factors), None, problem.k)
    answer = run(relaxed.with_side(problem.side))._replace(residuals=None)
    least, kept = relaxed.objective(answer.coef), relaxed.kept(rows.residuals(answer.coef))
    if problem.side is None and (factors[kept] < 1).any():
        squares = least_squares(Rows(*rows.whole().take(np.flatnonzero(kept))))
        answer = answer._replace(coef=solve_convex(squares).coef)
    if answer.converged and problem.objective_from(
        rows.residuals(answer.coef), answer.coef
    ) > least * (1 + _SAME_COST):
        return answer._replace(status=Status.REMOTE_ROWS)
    return answer
