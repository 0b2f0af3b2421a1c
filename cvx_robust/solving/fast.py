"""The fast side's answer to a convex problem, by the method that suits its structure."""

from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.certificates import conic
from cvx_robust.certificates.yardstick import ROUNDING
from cvx_robust.data.rows import Rows
from cvx_robust.irls.convex import solve_convex
from cvx_robust.numerics.arrays import Floats, is_sparse
from cvx_robust.problems.formulations import ConvexProblem, Problem
from cvx_robust.problems.impossible import Unreadable
from cvx_robust.problems.penalties import Penalty
from cvx_robust.problems.results import PILOT, Answer
from cvx_robust.problems.status import Status

if TYPE_CHECKING:
    from cvx_robust.irls.wide.working_set import WorkingSet
    from cvx_robust.solving.problem_form import ProblemForm
    from cvx_robust.solving.programs import ProgramForm

CONIC_SOLVER = "CLARABEL"
CONIC_ACCURACY = 1e-7  # the relative gap that it can be asked for
FAST_OPTIONS = ("max_iter", "start", "time_limit")
MOST_WHITENED = 2000  # columns, up to which all are whitened if a working set fails

_FEWEST_WIDE = 40
_QUICKLY_WHITENED = 20_000  # entries of X
_FEW_COLUMNS = 200  # up to which Newton's method on a dense factor suits a sparse design too


def proper_name(solver: Any) -> str:
    """A solver's name in its proper case."""
    if not isinstance(solver, str):
        raise ValueError(f"solver must be a name such as 'irls' or 'SCS', not {solver!r}")
    return solver.lower() if solver.lower() in ("irls", "bnb") else solver.upper()


def model_solver(solver: str | None, accelerate: bool, options: Collection[str]) -> str:
    """The solver of a convex model. Options that the fast side lacks ask for the conic one."""
    if not accelerate:
        raise ValueError("accelerate=False is the textbook iteration, which takes no CVXPY model")
    if solver is None:
        return "irls" if set(options) <= set(FAST_OPTIONS) else CONIC_SOLVER
    if proper_name(solver) == "bnb":
        raise ValueError("the solver 'bnb' is for L0 only, without constraints= or penalty=")
    return proper_name(solver)


def is_large_and_sparse(rows: Rows) -> bool:
    """Whether a dense p×p factor would waste the design's structure."""
    return rows.p > _FEW_COLUMNS and is_sparse(rows.X)


def suits_working_set(problem: Problem, is_repeated: bool = False) -> bool:
    """Whether passes over X are likely to cost less than factorising all of its columns."""
    penalty, n, p = problem.penalty, problem.rows.n_weighted, problem.rows.p
    if type(penalty) is not Penalty or problem.side or problem.rows.is_dask:
        return False
    assert isinstance(problem, ConvexProblem)
    is_wide = p >= _FEWEST_WIDE and (np.count_nonzero(penalty.l1) ** 2 > 2 * n or p > n)
    spares_whitening = is_repeated and problem.term.softness > 0 and n * p > _QUICKLY_WHITENED
    return (is_wide or spares_whitening) and penalty.n_free() <= _FEW_COLUMNS


def has_columns_to_spare(problem: Problem) -> bool:
    """Whether a lasso is so wide that the exact side too needs a working set."""
    if problem.penalty is None or not suits_working_set(problem):
        return False
    return bool(np.count_nonzero(problem.penalty.l1) > max(problem.rows.n_weighted, _FEW_COLUMNS))


def needs_program(problem: Problem) -> bool:
    """Whether this is a job for the interior-point method, and not for Newton's."""
    is_general = problem.side is not None or is_large_and_sparse(problem.rows)
    return is_general and isinstance(problem, ConvexProblem)


def form_of(problem: Problem) -> "ProblemForm":
    """The problem as a program. Raises `Unreadable` if its side conditions are no sum of terms."""
    from cvx_robust.solving.problem_form import ProblemForm

    assert isinstance(problem, ConvexProblem)
    return ProblemForm(problem)


def is_readable(problem: Problem) -> bool:
    """Whether the fast side takes the problem's side conditions, if it has any."""
    try:
        return problem.side is None or bool(form_of(problem))
    except Unreadable:
        return False


def solve_fast(
    problem: ConvexProblem,
    max_iter: int | None = None,
    start: Floats | None = None,
    may_fall_back: bool = True,
    working_set: "WorkingSet | None" = None,
    **limits: Any,
) -> Answer:
    """The optimum. A program takes a `time_limit`, and the other methods a `start`."""
    if working_set or (suits_working_set(problem) and not limits):
        from cvx_robust.solving.wide import WorkingSet, solve_wide

        answer = solve_wide(problem, working_set or WorkingSet(problem, start), max_iter)
        if answer.converged or answer.n_iter == max_iter or problem.rows.p > MOST_WHITENED:
            return answer
    if not needs_program(problem):
        return solve_convex(problem, max_iter, start)
    exact = (
        partial(solve_by_cvxpy, problem, CONIC_SOLVER) if may_fall_back and problem.side else None
    )
    return fast_or_conic(partial(form_of, problem), exact, limits | {"max_iter": max_iter})


def solve_by_cvxpy(problem: Problem, solver: str, **options: Any) -> Answer:
    """A CVXPY solver's answer. Under side conditions, the referee has checked its status."""
    from cvx_robust.exact import solve_exact

    def run(problem: Problem) -> Answer:
        return solve_exact(problem, solver, referee=conic, **options)

    if not has_columns_to_spare(problem):
        return run(problem)
    from cvx_robust.solving.column_generation import solve_by_columns

    return solve_by_columns(problem, run)  # type: ignore[arg-type]


def fast_or_conic(
    read: Callable[[], "ProgramForm"], exact: Callable[..., Answer] | None, limits: dict[str, Any]
) -> Answer:
    """The fast side's answer. Without a proof, the `exact` one stands in unless it is refuted.

    Where rounding stopped the proof, it would have stopped that of any other point too.
    """
    try:
        form = read()
    except Unreadable as cause:
        if exact is None:
            raise
        return _fallen_back(exact(**limits), str(cause))
    answer = form.answer(optimum := form.optimum(**limits))
    if exact is None or answer.status not in (Status.UNCERTIFIED, Status.FAILED):
        return answer
    if optimum.certificate.reason == ROUNDING:
        return answer
    try:
        other = exact(**limits)
    except NotImplementedError:  # CVXPY cannot compile every model that it can evaluate
        return answer
    if other.author == PILOT or not (other.converged or answer.status is Status.FAILED):
        return answer
    if other.converged and len(other.coef) == form.n_own:
        judged = partial(form.certificate, optimum.judge, form.point_at(other.coef))
        if judged(CONIC_ACCURACY).status == "suboptimal":
            return answer
        if (proof := judged(None)).status == "suboptimal":  # as `certify` would say
            other = other._replace(status=Status.UNCERTIFIED, detail=proof.reason)
    return _fallen_back(other, "the fast side proved no optimum")


def _fallen_back(answer: Answer, reason: str) -> Answer:
    return answer._replace(author=answer.author or CONIC_SOLVER, fallback=reason)
