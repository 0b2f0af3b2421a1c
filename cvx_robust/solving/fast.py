"""The fast side's answer to a convex problem, by the method that suits its structure."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from cvx_robust.certificates import conic
from cvx_robust.data.rows import Rows
from cvx_robust.irls.convex import solve_convex
from cvx_robust.numerics.arrays import Floats, is_sparse
from cvx_robust.problems.formulations import ConvexProblem, Problem
from cvx_robust.problems.impossible import Unreadable
from cvx_robust.problems.results import PILOT, Answer
from cvx_robust.problems.status import Status

if TYPE_CHECKING:
    from cvx_robust.solving.problem_form import ProblemForm

CONIC_SOLVER = "CLARABEL"
FAST_OPTIONS = ("max_iter", "start")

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
) -> Answer:
    """The optimum. Only Newton's method gains from a `start`."""
    if not needs_program(problem):
        return solve_convex(problem, max_iter, start)

    def fast() -> Answer:
        return form_of(problem).answer(max_iter)

    def exact() -> Answer:
        return solve_by_cvxpy(problem, CONIC_SOLVER, max_iter=max_iter)

    return fast_or_conic(fast, exact) if may_fall_back and problem.side else fast()


def solve_by_cvxpy(problem: Problem, solver: str, **options: Any) -> Answer:
    """A CVXPY solver's answer. Under side conditions, the referee has checked its status."""
    from cvx_robust.exact import solve_exact

    return solve_exact(problem, solver, referee=conic, **options)


def fast_or_conic(fast: Callable[[], Answer], exact: Callable[[], Answer]) -> Answer:
    """The fast side's answer, or a conic solver's where the fast side has none that is proved."""
    try:
        answer = fast()
    except Unreadable as cause:
        return _fallen_back(exact(), str(cause))
    if answer.status in (Status.CONVERGED, Status.ITERATION_LIMIT):
        return answer
    other = exact()
    is_better = other.converged or (answer.status is Status.FAILED and other.author != PILOT)
    return _fallen_back(other, "the fast side proved no optimum") if is_better else answer


def _fallen_back(answer: Answer, reason: str) -> Answer:
    return answer._replace(author=answer.author or CONIC_SOLVER, fallback=reason)
