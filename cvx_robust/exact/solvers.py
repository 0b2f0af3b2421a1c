"""Solver settings, limits on iterations and time, and one quiet way to run a CVXPY problem."""

import math
import time
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints.cones import Cone

from cvx_robust.data.validation import number_in, whole_number
from cvx_robust.exact import versions
from cvx_robust.exact.interrupts import interruptible
from cvx_robust.problems.status import Status

_OPERATOR_SPLITTING = {"eps_abs": 1e-9, "eps_rel": 1e-9}
_SETTINGS: dict[str, dict[str, Any]] = {
    "SCS": {**_OPERATOR_SPLITTING, **versions.SCS_QDLDL},
    "OSQP": {**_OPERATOR_SPLITTING, "polishing": True},
    "CLARABEL": {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-11, "tol_feas": 1e-10},
    # Otherwise SCIP asks its LP solver for more digits than it has, and that complains aloud.
    "SCIP": {"constraints/nonlinear/tightenlpfeastol": False, "nlp/disable": True},
}
# On trimmed least squares, cuts and heuristics cost SCIP more time than they save.
_SCIP_SEARCH = {
    "separating/aggregation/freq": -1,
    "separating/gomory/freq": -1,
    "separating/maxroundsroot": 5,
    "separating/maxrounds": 1,
    "branching/pscost/priority": 100_000,
    "presolving/maxrestarts": 0,
    "misc/usesymmetry": 0,
}
# The nodes or iterations after which a solver is going round in circles on a convex model.
_STALLED = {"SCIP": 100, "HIGHS": 200_000}
# No one setting of OSQP suits every model, so a run that stalls is followed by the next of these.
_OSQP_STEPS = (
    {"scaling": 0, "adaptive_rho": True, "adaptive_rho_interval": 100, "rho": 0.1},
    {"scaling": 10, "adaptive_rho": True, "adaptive_rho_interval": 100, "rho": 1.0},
    {"scaling": 0, "adaptive_rho": False, "rho": 1.0},
)
STEADY_OSQP = 2  # the place of the setting that does best on linear programs
_ITERATION_OPTIONS = {
    "SCS": ("max_iters",),
    "OSQP": ("max_iter",),
    "CLARABEL": ("max_iter",),
    "HIGHS": ("simplex_iteration_limit", "qp_iteration_limit"),
    "SCIP": ("limits/totalnodes",),
}
_TIME_OPTIONS = {
    "SCS": "time_limit_secs",
    "OSQP": "time_limit",
    "CLARABEL": "time_limit",
    "HIGHS": "time_limit",
    "SCIP": "limits/time",
}
_SCIP_CLAIMS = {
    "infeasible": cp.INFEASIBLE,
    "unbounded": cp.UNBOUNDED,
    "inforunbd": cp.settings.INFEASIBLE_OR_UNBOUNDED,
}
_FIRST_ORDER = ("SCS", "OSQP")
_FIRST_ORDER_BUDGET = 200_000


class Run(NamedTuple):
    """CVXPY's status, whether the variables hold a point, the solver's own result and value."""

    status: str
    has_point: bool
    raw: Any = None
    value: float = math.nan

    @property
    def solved(self) -> bool:
        """Whether the solver claims an optimum. That steers the rounds, and proves nothing."""
        return self.status == cp.OPTIMAL


class Runner:
    """A solver with its options, and what is left of the limits that all of its runs share."""

    def __init__(
        self,
        solver: str,
        max_iter: int | None = None,
        time_limit: float | None = None,
        **options: Any,
    ) -> None:
        self.solver, self.options, self.n_iter = str(solver).upper(), options, 0
        for name in _ITERATION_OPTIONS.get(self.solver, ()):  # its own limit counts all rounds too
            max_iter = options.pop(name, max_iter)
        self.max_iter = _FIRST_ORDER_BUDGET if self.solver in _FIRST_ORDER else math.inf
        if max_iter is not None:
            self.max_iter = whole_number(max_iter, "max_iter")
        self.deadline, self.n_stalled, self.last_status = math.inf, 0, ""
        if time_limit is not None and time_limit != math.inf:
            self.deadline = time.perf_counter() + number_in(time_limit, "time_limit")

    def limit_reached(self) -> Status | None:
        """The status for a limit that has been reached."""
        if time.perf_counter() >= self.deadline:
            return Status.TIME_LIMIT
        return Status.ITERATION_LIMIT if self.n_iter >= self.max_iter else None

    def run(self, problem: cp.Problem, burst: float = 50_000, reuse: bool = False) -> Run:
        """Solve, a first-order solver for `burst` iterations at most.

        `reuse` keeps the compilation for the next run.
        """
        run = self._run(problem, burst, reuse)
        self.last_status = run.status
        return run

    def _run(self, problem: cp.Problem, burst: float, reuse: bool) -> Run:
        """The steps of `Problem.solve`, less the one that turns a status into a warning."""
        data, chain, inverse = self.compile(problem, reuse)
        options = self._options(burst, problem.is_mixed_integer())
        verbose = options.pop("verbose", False)

        def solve(options: dict[str, Any], handles: dict[str, Any]) -> Any:
            problem._solver_cache = handles
            return versions.solve_via_data(chain, problem, data, verbose, options)

        try:
            raw = interruptible(self.solver, solve, options)
            if self.solver == "SCIP" and not raw["model"].getNSols():  # CVXPY would look for one
                return Run(_SCIP_CLAIMS.get(raw["scip_status"], cp.USER_LIMIT), False, raw)
            solution = chain.invert(raw, inverse)
        except Exception as error:
            cause = error.__context__ if isinstance(error, cp.SolverError) else error
            if self.options and isinstance(cause, TypeError | KeyError | ValueError):
                raise ValueError(f"{self.solver} refused {self.options}: {cause}") from error
            if type(error) not in (cp.SolverError, Exception):  # SCIP's errors are plain ones
                raise
            return Run(cp.SOLVER_ERROR, False)
        self.n_iter += int(solution.attr.get("num_iters") or 0)
        self.n_stalled += solution.status != cp.OPTIMAL
        has_point = solution.status in cp.settings.SOLUTION_PRESENT and all(
            math.isfinite(abs(value).sum()) for value in solution.primal_vars.values()
        )
        if has_point:
            problem.unpack(solution)
        return Run(solution.status, has_point, raw, solution.opt_val)

    def compile(self, problem: cp.Problem, reuse: bool = False) -> Any:
        """The solver's input, or a ValueError that lists the solvers that suit the problem."""
        installed = cp.installed_solvers() if self.solver not in _SETTINGS else list(_SETTINGS)
        if self.solver in installed and (compiled := _compile(problem, self.solver, reuse)):
            return compiled
        suitable = [name for name in cp.installed_solvers() if _compile(problem, name, False)]
        if self.solver not in cp.installed_solvers():
            cause = "is unknown or not installed"
        elif problem.is_mixed_integer():
            cause = "cannot solve this mixed-integer program"
        elif not problem.is_qp() or any(isinstance(each, Cone) for each in problem.constraints):
            cause = "cannot solve this model, which is not a quadratic program"
        else:
            cause = "cannot solve this quadratic program"
        remedy = f"choose from {', '.join(suitable)}" if suitable else "no installed solver can"
        raise ValueError(f"solver {self.solver!r} {cause}: {remedy}")

    def failure(self) -> tuple[Status, str]:
        """The status and detail of a solve that ends without a checked optimum."""
        if limit := self.limit_reached():
            return limit, ""
        return Status.FAILED, (
            f"{self.solver} ended with status '{self.last_status}' at a point that fails the "
            "optimality check: try another solver"
        )

    def _options(self, burst: float, mixed_integer: bool) -> dict[str, Any]:
        options = dict(_SETTINGS.get(self.solver, {}))
        if self.solver == "OSQP":
            options |= _OSQP_STEPS[self.n_stalled % len(_OSQP_STEPS)]
        if self.solver == "SCIP" and mixed_integer:
            options |= _SCIP_SEARCH | dict.fromkeys(_scip_heuristics(), -1)
        left = max(self.max_iter - self.n_iter, 1)
        if self.solver in _FIRST_ORDER:
            left = min(left, burst)
        elif not mixed_integer:
            left = min(left, _STALLED.get(self.solver, math.inf))
        if left < math.inf:
            options |= dict.fromkeys(_ITERATION_OPTIONS.get(self.solver, ()), int(left))
        if self.deadline < math.inf and self.solver in _TIME_OPTIONS:
            options[_TIME_OPTIONS[self.solver]] = max(self.deadline - time.perf_counter(), 1e-3)
        return options | self.options


@cache
def _scip_heuristics() -> list[str]:
    """The settings that say how often each heuristic runs. They vary with SCIP's version."""
    from pyscipopt import Model

    return [name for name in Model().getParams() if fnmatchcase(name, "heuristics/*/freq")]


def _compile(problem: cp.Problem, solver: str, reuse: bool) -> Any:
    try:
        with np.errstate(invalid="ignore"):  # CVXPY's bounds on expressions meet 0·∞
            return problem.get_problem_data(solver, ignore_dpp=not reuse, solver_opts={})
    except cp.SolverError:
        return None
