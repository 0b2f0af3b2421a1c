"""`solve`: one entry to the fast side, the branch and bound, and every CVXPY solver."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.certificates import conic
from cvx_robust.certificates.l0 import judge_l0, prove_l0
from cvx_robust.data.messages import Message
from cvx_robust.data.refinement import hides_responses
from cvx_robust.data.validation import check_options, coefficients, whole_number
from cvx_robust.irls.convex import solve_convex
from cvx_robust.irls.textbook import solve_textbook
from cvx_robust.irls.trimmed import solve_trimmed
from cvx_robust.problems.formulations import L0, ConvexProblem, Problem, require_problem
from cvx_robust.problems.results import Answer, ConvergenceWarning, Solution, warn_collinear
from cvx_robust.solving import remedies
from cvx_robust.solving.claims import confirmed, is_fragile, judged, with_exact_residuals

_PROOF_TIME_LIMIT = 60.0
_FEW_ROWS = 40  # up to which a proof is quicker than the search for its start


class Plan(NamedTuple):
    """The arguments of `solve`, with the solver's proper name and no option that is None."""

    solver: str
    accelerate: bool
    side: dict[str, Any]  # `constraints` and `penalty`, if either is given
    options: dict[str, Any]

    @classmethod
    def of(
        cls, problem: Problem, solver: str | None, accelerate: bool, options: Mapping[str, Any]
    ) -> "Plan":
        """Check the arguments."""
        given = {name: value for name, value in options.items() if value is not None}
        side: dict[str, Any] = {
            name: given.pop(name) for name in ("constraints", "penalty") if name in given
        }
        name = solver_name(require_problem(problem), solver, bool(side), accelerate)
        if "max_iter" in given:
            given["max_iter"] = whole_number(given["max_iter"], "max_iter")
        if "start" in given:
            given["start"] = coefficients(given["start"], problem.rows.p, "start")
        return cls(name, accelerate, side, given)

    def run(self, problem: Problem) -> Answer:
        """The solver's answer, with the status that it claims."""
        if self.solver == "irls":
            return _solve_fast(problem, self.accelerate, self.options)
        if self.solver == "bnb":
            return _solve_by_proof(problem, self.options)
        from cvx_robust.exact import solve_exact

        def run(problem: Problem) -> Answer:
            return solve_exact(problem, self.solver, referee=conic, **self.side, **self.options)

        factors = remedies.remote_factors(problem)
        if factors is None:
            return run(problem)
        return remedies.solve_pulled_in(run, factors, not self.side, problem)

    def again(self, problem: Problem) -> Answer:
        """`run` on a problem of residuals, which the given start does not suit."""
        options = {name: value for name, value in self.options.items() if name != "start"}
        return self._replace(options=options).run(problem)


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
        message = Message(f"{solution.solver}: ", solution.status)
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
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
    side = {"constraints": constraints, "penalty": penalty}
    plan = Plan.of(problem, solver, accelerate, side | options if options else side)
    answer, seconds = answer_to(problem, plan)
    return completed(problem, answer, plan.solver, seconds), answer.collinear


def answer_to(problem: Problem, plan: Plan) -> tuple[Answer, float]:
    """A solver's answer with a status that has been checked, and the seconds that it took."""
    began, is_fast = time.perf_counter(), plan.solver == "irls"
    answer = plan.run(problem)
    if plan.side:  # the referee has checked it
        return with_exact_residuals(problem, answer), time.perf_counter() - began
    r = problem.rows.residuals(answer.coef) if answer.residuals is None else answer.residuals
    answer, doubtful = answer._replace(residuals=r), hides_responses(problem.rows, answer.coef, r)
    if doubtful and plan.accelerate and (problem.penalty is None or is_fast):
        answer = remedies.refine(problem, answer, plan.again)
    seconds = time.perf_counter() - began
    if is_fast and plan.accelerate:
        if doubtful or is_fragile(problem, answer, r):
            answer = remedies.confirmed_or_refined(problem, answer, plan.again)
    elif doubtful or plan.solver != "bnb":
        answer = confirmed(problem, answer, plan.solver)
    return answer, seconds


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


def _solve_fast(problem: Problem, accelerate: bool, options: dict[str, Any]) -> Answer:
    if options:
        searching = ("n_starts", "rng") if isinstance(problem, L0) else ()
        check_options(options, ("max_iter", "start", *searching), "the solver 'irls'")
    if not accelerate:
        return solve_textbook(problem, **options)
    if isinstance(problem, ConvexProblem):
        return solve_convex(problem, **options)
    assert isinstance(problem, L0)
    return solve_trimmed(problem, **options)


def _solve_by_proof(problem: Problem, options: dict[str, Any]) -> Answer:
    if not isinstance(problem, L0):
        raise ValueError(f"the solver 'bnb' is for L0 only, not {type(problem).__name__}")
    check_options(options, ("start", "time_limit", "max_nodes"), "the solver 'bnb'")
    start = options.get("start")
    if start is None:
        small = problem.rows.n <= _FEW_ROWS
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
