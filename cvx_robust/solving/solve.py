"""`solve`: one entry to the fast side, the branch and bound, and every CVXPY solver."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.certificates.l0 import judge_l0, prove_l0
from cvx_robust.data.messages import Message, warn
from cvx_robust.data.refinement import hides_responses
from cvx_robust.data.validation import check_options, coefficients, number_in, whole_number
from cvx_robust.irls.textbook import solve_textbook
from cvx_robust.irls.trimmed import solve_trimmed
from cvx_robust.numerics.threads import threads_for
from cvx_robust.problems.formulations import L0, ConvexProblem, Problem, is_model, require_problem
from cvx_robust.problems.penalties import checked_side
from cvx_robust.problems.results import Answer, ConvergenceWarning, Solution, warn_collinear
from cvx_robust.solving import remedies
from cvx_robust.solving.claims import confirmed, is_fragile, judged, with_exact_residuals
from cvx_robust.solving.fast import (
    model_solver,
    needs_program,
    proper_name,
    solve_by_cvxpy,
    solve_fast,
)

_PROOF_TIME_LIMIT = 60.0
_FEW_ROWS = 40  # up to which a proof is quicker than the search for its start


class Plan(NamedTuple):
    """The arguments of `solve`, with the solver's proper name and no option that is None."""

    solver: str
    accelerate: bool
    options: dict[str, Any]
    is_default: bool  # whether the solver was left to us, so that another may stand in

    @classmethod
    def of(
        cls, problem: Problem, solver: str | None, accelerate: bool, options: Mapping[str, Any]
    ) -> "Plan":
        """Check the arguments."""
        given = {name: value for name, value in options.items() if value is not None}
        name = solver_name(problem, solver, accelerate, given)
        if "max_iter" in given:
            given["max_iter"] = whole_number(given["max_iter"], "max_iter")
        if "time_limit" in given and name == "irls":
            given["time_limit"] = number_in(given["time_limit"], "time_limit")
        if "start" in given:
            given["start"] = coefficients(given["start"], problem.rows.p, "start")
        return cls(name, accelerate, given, solver is None)

    def run(self, problem: Problem) -> Answer:
        """The solver's answer, with the status that it claims."""
        if self.solver == "irls":
            return self._run_fast(problem)
        if self.solver == "bnb":
            return _solve_by_proof(problem, self.options)
        run: remedies.Run = partial(solve_by_cvxpy, solver=self.solver, **self.options)
        factors = remedies.remote_factors(problem)
        if factors is None:
            return run(problem)
        return remedies.solve_pulled_in(run, factors, problem)

    def _run_fast(self, problem: Problem) -> Answer:
        if self.options:
            own: tuple[str, ...] = ("time_limit",) if needs_program(problem) else ()
            own = ("n_starts", "rng") if isinstance(problem, L0) else own
            check_options(self.options, ("max_iter", "start", *own), "the solver 'irls'")
        if not self.accelerate:
            return solve_textbook(problem, **self.options)
        if isinstance(problem, ConvexProblem):
            return solve_fast(problem, **self.options, may_fall_back=self.is_default)
        assert isinstance(problem, L0)
        return solve_trimmed(problem, **self.options)

    def again(self, problem: Problem) -> Answer:
        """`run` on a problem of residuals, which the given start does not suit."""
        options = {name: value for name, value in self.options.items() if name != "start"}
        return self._replace(options=options).run(problem)


def solve(
    problem: Any,
    solver: str | None = None,
    *,
    accelerate: bool = True,
    constraints: Callable[[Any], Any] | None = None,
    penalty: Callable[[Any], Any] | None = None,
    **options: Any,
) -> Solution:
    """Find the optimum of a problem, or of your own CVXPY model.

    Parameters
    ----------
    problem : LAD, Quantile, Huber, BPDN, L0 or cvxpy.Problem
        A `cvxpy.Problem` also gets its variables' values and its constraints' duals.
    solver : str, optional
        "irls" is the fast side, and the default. "bnb" proves the optimum of L0 by branch and
        bound. Any other name is an installed CVXPY solver, such as "SCS", "OSQP" or "SCIP".
        Left out, a model that the fast side does not take goes to Clarabel.
    accelerate : bool
        False runs the textbook iteration, and fills `history`.
    constraints, penalty : function of the CVXPY variable `coef`, optional
        A shorthand for giving them to the problem. L0 takes them only here, and goes to SCIP.
    **options
        `max_iter` for all but "bnb". `start` (coefficients) for "irls" and "bnb". `n_starts` and
        `rng` for L0 by "irls". `time_limit` in seconds, but for "irls" only on a model.
        `max_nodes` for "bnb". A CVXPY solver also takes its own settings.

    Raises
    ------
    InfeasibleError, UnboundedError
        If a checked ray shows that there is no optimum. Both are a `ValueError`.

    Examples
    --------
    >>> import cvx_robust as cr
    >>> X, y = [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]], [1, 3, 5, 700, 9]
    >>> cr.solve(cr.LAD(X, y)).coef.round(9)
    array([1., 2.])
    >>> cr.solve(cr.L0(X, y, k=1), solver="bnb").delta.round(9)
    array([  0.,   0.,   0., 693.,   0.])
    """
    if side := checked_side(constraints, penalty):
        if is_model(problem):
            raise ValueError(
                "a cvxpy.Problem holds its own constraints and penalty: add them to it"
            )
        problem = require_problem(problem).with_side(side)
    solution, collinear = solve_quietly(problem, solver, accelerate, options)
    if collinear:
        warn_collinear(collinear)
    if not solution.converged:
        message = Message(f"{solution.solver}: ", solution.status)
        warn(message, ConvergenceWarning)
    return solution


def solve_quietly(
    problem: Any,
    solver: str | None = None,
    accelerate: bool = True,
    options: dict[str, Any] | None = None,
) -> tuple[Solution, Sequence[Sequence[int]]]:
    """`solve`, returning the groups of collinear columns in place of any warning."""
    if is_model(problem):
        from cvx_robust.solving.models import solve_model

        return solve_model(problem, solver, accelerate, options or {}), ()
    plan = Plan.of(require_problem(problem), solver, accelerate, options or {})
    with threads_for(problem.rows.n, problem.rows.p):
        answer, seconds = answer_to(problem, plan)
        return completed(problem, answer, plan.solver, seconds), answer.collinear


def answer_to(problem: Problem, plan: Plan) -> tuple[Answer, float]:
    """A solver's answer with a status that has been checked, and the seconds that it took."""
    began, is_fast = time.perf_counter(), plan.solver == "irls"
    answer = plan.run(problem)
    is_program = problem.side or (is_fast and plan.accelerate and needs_program(problem))
    if is_program or answer.slopes is not None:  # checked already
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
    coef, r = answer.coef, answer.residuals
    r = problem.rows.residuals(coef) if r is None else r
    objective = problem.objective_from(r, coef) + answer.side_cost
    return answer.solution(objective, r, problem.delta(r), solver, seconds)


def solver_name(
    problem: Problem, solver: str | None, accelerate: bool = True, options: Collection[str] = ()
) -> str:
    """The solver's proper name, or its default; refuses one that cannot take the problem."""
    if problem.side is None:
        name = "irls" if solver is None else proper_name(solver)
    elif isinstance(problem, L0):
        name = "SCIP" if solver is None else proper_name(solver)
        if name in ("irls", "bnb"):
            raise ValueError(f"{name!r} takes no constraints= or penalty= for L0: leave solver out")
    else:
        name = model_solver(solver, accelerate, options)
    if not accelerate and name != "irls":
        raise ValueError(f"accelerate=False is the textbook iteration of 'irls', not of {name!r}")
    if problem.rows.is_dask and (name != "irls" or problem.side):
        what = "constraints= and penalty=" if name == "irls" else name
        raise ValueError(f"{what} would gather the Dask array: use the default solver alone")
    return name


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

    solver_name(require_problem(problem), "CVXPY")
    return exact.to_cvxpy(problem)
