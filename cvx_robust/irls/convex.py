"""The tuned path of the convex problems."""

import numpy as np

from cvx_robust.irls.finishing import Search
from cvx_robust.irls.tall import is_tall, solve_tall
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.anchoring import pinned
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import Answer
from cvx_robust.problems.status import Status

_ROUNDS = 6


def solve_convex(
    problem: ConvexProblem, max_iter: int | None = None, start: Floats | None = None
) -> Answer:
    """The exact optimum, from `start` if that is given."""
    if _zero_is_exact(problem):  # no scale would tell Newton's method when to stop
        return Answer(np.zeros(problem.rows.p), Status.CONVERGED, 0, ())
    answer, anchored = _solve_from(problem, max_iter or step_limit(problem.rows.p), start)
    for _ in range(_ROUNDS if anchored else 0):  # again, in a basis that suits what holds now
        assert problem.penalty is not None
        steps = max_iter - answer.n_iter if max_iter else step_limit(problem.rows.p)
        held = pinned(problem.penalty, answer.coef)
        better = _solve_from(problem, steps, answer.coef)[0]
        answer = better._replace(n_iter=answer.n_iter + better.n_iter)
        if answer.converged and (pinned(problem.penalty, answer.coef) == held).all():
            break
    return answer


def _solve_from(problem: ConvexProblem, steps: int, start: Floats | None) -> tuple[Answer, bool]:
    rows, search = problem.rows, Search(problem, steps)
    if is_tall(rows, search.term):
        answer = solve_tall(search, start)
        if answer.converged or rows.is_dask or search.steps == search.max_steps:
            return answer, search.anchored
    block = rows.whole()
    basis, Qt, b = search.set_up(block, start)
    return search.answer(basis, b, search.finish(Qt, block, b)), search.anchored


def _zero_is_exact(problem: ConvexProblem) -> bool:
    rows = problem.rows
    return not (rows.is_dask or rows.y[0] or rows.y.any() or problem.objective(np.zeros(rows.p)))


def step_limit(p: int) -> int:
    """The default limit on Newton steps: some twenty times what hard problems take."""
    return 2000 + 200 * p
