"""`solve`: one entry to the fast side, the branch and bound, and every CVXPY solver."""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cvx_robust.certificates import conic, excess
from cvx_robust.certificates.l0 import judge_l0, prove_l0
from cvx_robust.data.refinement import refined, swamped
from cvx_robust.data.rows import Rows
from cvx_robust.data.validation import check_options, coefficients, whole_number
from cvx_robust.irls.convex import solve_convex
from cvx_robust.irls.textbook import solve_textbook
from cvx_robust.irls.trimmed import solve_trimmed
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.leverage import outlyingness
from cvx_robust.problems.formulations import L0, ConvexProblem, Huber, Problem, require_problem
from cvx_robust.problems.penalties import MovedPenalty
from cvx_robust.problems.results import Answer, ConvergenceWarning, Solution, warn_collinear
from cvx_robust.problems.status import Status
from cvx_robust.solving.claims import confirmed, is_fragile, judged

_PROOF_TIME_LIMIT = 60.0
_REMOTE, _PULLED_TO = 1e6, 1e4  # robust spreads of X
_NO_THRESHOLD = 1e150  # makes Huber's loss least squares


def solve(
    problem: Problem,
    solver: str | None = None,
    *,
    accelerate: bool = True,
    constraints: Callable[[Any], Any] | None = None,
    penalty: Callable[[Any], Any] | None = None,
    **options: Any,
) -> Solution:
    """Minimise a problem's objective.

    Parameters
    ----------
    problem : LAD, Quantile, Huber, BPDN or L0
    solver : str, optional
        "irls" is the fast side, and the default. "bnb" proves the optimum of L0 by branch and
        bound. Any other name is an installed CVXPY solver, such as "SCS", "OSQP" or "SCIP".
    accelerate : bool
        False runs the textbook iteration, and fills `history`.
    constraints, penalty : function of the CVXPY variable `coef`, optional
        A list of convex constraints, and a convex term to add. They go through CVXPY.
    **options
        `max_iter` for all but "bnb". `start` (coefficients) for "irls" and "bnb". `n_starts` and
        `rng` for L0 by "irls". `time_limit` in seconds for all but "irls". `max_nodes` for "bnb".
        A CVXPY solver also takes its own settings.

    Examples
    --------
    >>> import cvx_robust as cr
    >>> X, y = [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]], [1, 3, 5, 700, 9]
    >>> cr.solve(cr.LAD(X, y)).coef.round(9)
    array([1., 2.])
    >>> cr.solve(cr.L0(X, y, k=1), solver="bnb").delta.round(9)
    array([  0.,   0.,   0., 693.,   0.])
    """
    solution, collinear = solve_quietly(problem, solver, accelerate, constraints, penalty, options)
    if collinear:
        warn_collinear(collinear)
    if not solution.converged:
        warnings.warn(f"{solution.solver}: {solution.status}", ConvergenceWarning, stacklevel=2)
    return solution


def solve_quietly(
    problem: Problem,
    solver: str | None = None,
    accelerate: bool = True,
    constraints: Callable[[Any], Any] | None = None,
    penalty: Callable[[Any], Any] | None = None,
    options: dict[str, Any] | None = None,
) -> tuple[Solution, Sequence[Sequence[int]]]:
    """`solve`, returning the groups of collinear columns in place of any warning."""
    modelled = constraints is not None or penalty is not None
    solver = solver_name(require_problem(problem), solver, modelled, accelerate)
    answer, seconds = answer_to(problem, solver, accelerate, constraints, penalty, options)
    return completed(problem, answer, solver, seconds), answer.collinear


def answer_to(
    problem: Problem,
    solver: str,
    accelerate: bool,
    constraints: Callable[[Any], Any] | None,
    penalty: Callable[[Any], Any] | None,
    options: dict[str, Any] | None,
) -> tuple[Answer, float]:
    """A solver's answer with a status that has been checked, and the seconds that it took."""
    options = _checked(problem, options) if options else {}
    modelled = constraints is not None or penalty is not None
    if solver == "irls":
        run = partial(_solve_fast, accelerate, options)
    elif solver == "bnb":
        run = partial(_solve_by_proof, options)
    else:
        from cvx_robust.exact import solve_exact

        side: dict[str, Any] = {"constraints": constraints, "penalty": penalty, "referee": conic}
        run = partial(solve_exact, solver=solver, **side, **options)
    began = time.perf_counter()
    if accelerate and solver != "bnb" and (pull := remote_pull(problem)) is not None:
        run = partial(_solve_pulled_in, run, pull, solver == "irls", modelled)
    answer = run(problem)
    options.pop("start", None)  # any further run fits the residuals
    if modelled:  # the referee has checked it
        return answer, time.perf_counter() - began
    r = problem.rows.residuals(answer.coef) if answer.residuals is None else answer.residuals
    answer, doubtful = answer._replace(residuals=r), swamped(problem.rows, answer.coef, r)
    if doubtful and accelerate and (problem.penalty is None or solver == "irls"):
        answer = _refine(problem, answer, run)
    seconds = time.perf_counter() - began
    if solver == "irls" and accelerate:
        if doubtful or is_fragile(problem, answer, r):
            answer = _confirmed_or_refined(problem, answer, run)
    elif doubtful or solver != "bnb":
        answer = confirmed(problem, answer, solver)
    return answer, seconds


def _confirmed_or_refined(
    problem: Problem, answer: Answer, run: Callable[[Problem], Answer]
) -> Answer:
    """If the fast side's claim fails, rounding is to blame, and a fit of the residuals has less."""
    first = confirmed(problem, answer, "irls")
    if first.converged or not answer.converged:
        return first
    second = confirmed(problem, _refine(problem, first, run), "irls")
    is_better = second.converged or excess(problem, first.coef, second.coef) < 0
    return second if is_better else first


def completed(problem: Problem, answer: Answer, solver: str, seconds: float) -> Solution:
    """The solution, with its residuals and objective taken from the original data."""
    coef, residuals = answer.coef, answer.residuals
    if residuals is None:
        residuals = problem.rows.residuals(coef)
    return Solution(
        coef,
        problem.objective_from(residuals, coef) + answer.side_cost,
        residuals,
        problem.delta(residuals),
        answer.converged,
        answer.n_iter,
        seconds,
        answer.author or solver,
        answer.message,
        answer.history,
        answer.polish,
        answer.lower_bound,
        answer.raw_coef,
        answer.status,
    )


def _refine(problem: Problem, answer: Answer, run: Callable[[Problem], Answer]) -> Answer:
    coef, penalty = answer.coef, problem.penalty

    def refit(rest: Rows) -> tuple[Floats, Answer]:
        nonlocal coef
        twin = problem.with_response(rest.y)
        if penalty is not None:
            twin._set(penalty=MovedPenalty.of(penalty, coef))
        found = run(twin)
        coef = coef + found.coef
        return found.coef, found

    base, last = refined(problem.rows, answer.coef, refit)
    coef = base + last.coef
    coef = coef if penalty is None else coef.clip(penalty.low, penalty.high)
    raw = None if last.raw_coef is None else base + last.raw_coef
    return last._replace(
        coef=coef, raw_coef=raw, residuals=None, n_iter=answer.n_iter + last.n_iter
    )


def remote_pull(problem: Problem) -> Floats | None:
    """For L0 with rows so far out in X that rounding hides the others, factors on the weights."""
    if not isinstance(problem, L0):
        return None
    distance = outlyingness(problem.X)
    if distance.max() <= _REMOTE:
        return None
    return np.clip(_PULLED_TO / distance, 1e-140, 1.0) ** 2


def _solve_pulled_in(
    run: Callable[[Problem], Answer], pull: Floats, local: bool, modelled: bool, problem: Any
) -> Answer:
    """Solve L0 with lower weights on its remote rows, then refit the kept rows at full weight.

    Lower weights bound the optimum from below, so a proof stands if the refit costs no more.
    """
    weights = problem.rows.whole().row_weights()
    relaxed = L0(problem.X, problem.y, problem.k, weights * pull)
    answer = run(relaxed)._replace(residuals=None)
    least, kept = relaxed.objective(answer.coef), relaxed.kept(problem.rows.residuals(answer.coef))
    if not modelled and (pull[kept] < 1).any():
        squares = Huber(problem.X[kept], problem.y[kept], _NO_THRESHOLD, weights[kept])
        answer = answer._replace(coef=solve_convex(squares).coef)
    if problem.objective(answer.coef) <= least * (1 + 1e-6):
        return answer
    if local:
        return min(answer, run(problem), key=lambda each: problem.objective(each.coef))
    return answer._replace(status=Status.REMOTE_ROWS) if answer.converged else answer


def _checked(problem: Problem, options: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in options.items() if value is not None}
    if "max_iter" in options:
        options["max_iter"] = whole_number(options["max_iter"], "max_iter")
    if "start" in options:
        options["start"] = coefficients(options["start"], problem.rows.p, "start")
    return options


def solver_name(problem: Problem, solver: str | None, modelled: bool, accelerate: bool) -> str:
    """The solver's proper name, or its default; refuses one that cannot take the problem."""
    if solver is None:
        solver = ("SCIP" if isinstance(problem, L0) else "CLARABEL") if modelled else "irls"
    elif not isinstance(solver, str):
        raise ValueError(f"solver must be a name such as 'irls' or 'SCS', not {solver!r}")
    else:
        solver = solver.lower() if solver.lower() in ("irls", "bnb") else solver.upper()
    if modelled and solver in ("irls", "bnb"):
        raise ValueError(
            f"{solver!r} takes no constraints= or penalty=: leave solver out to use CVXPY, "
            "or give the problem l1=, l2= or bounds="
        )
    if not accelerate and solver != "irls":
        raise ValueError(f"accelerate=False is the textbook iteration of 'irls', not of {solver!r}")
    if problem.rows.is_dask and solver != "irls":
        raise ValueError(f"{solver} would gather the Dask array: use the default solver")
    return solver


def _solve_fast(accelerate: bool, options: dict[str, Any], problem: Problem) -> Answer:
    if options:
        searching = ("n_starts", "rng") if isinstance(problem, L0) else ()
        check_options(options, ("max_iter", "start", *searching), "the solver 'irls'")
    if not accelerate:
        return solve_textbook(problem, **options)
    if isinstance(problem, ConvexProblem):
        return solve_convex(problem, **options)
    assert isinstance(problem, L0)
    return solve_trimmed(problem, **options)


def _solve_by_proof(options: dict[str, Any], problem: Problem) -> Answer:
    if not isinstance(problem, L0):
        raise ValueError(f"the solver 'bnb' is for L0 only, not {type(problem).__name__}")
    check_options(options, ("start", "time_limit", "max_nodes"), "the solver 'bnb'")
    start = options.get("start")
    if start is None:
        small = problem.rows.n <= 40  # there the proof is quicker than the search for a start
        start = np.zeros(problem.rows.p) if small else solve_trimmed(problem, n_starts=20).coef
    limits = options.get("time_limit", _PROOF_TIME_LIMIT), options.get("max_nodes")
    proof = prove_l0(problem, start, *limits)
    return judged(proof.answer, judge_l0(problem, proof.answer.coef, proof))


def to_cvxpy(problem: Problem) -> Any:
    """The problem as a plain CVXPY model on the data as given, to study or extend.

    The result has `problem`, the variable `coef` and, for BPDN and L0, `delta`. Solved as it is,
    the model can be far off on badly scaled data; `solve` conditions it first.

    Examples
    --------
    >>> import cvx_robust as cr
    >>> model = cr.to_cvxpy(cr.LAD([[1.0], [1.0], [1.0]], [1.0, 2.0, 10.0]))
    >>> round(float(model.problem.solve(solver="CLARABEL")), 5)
    9.0
    """
    from cvx_robust import exact

    solver_name(require_problem(problem), "CVXPY", True, True)
    return exact.to_cvxpy(problem)
