"""What older releases of CVXPY and SCS lack, made up for in one place."""

import copy
from typing import Any

import cvxpy as cp
import scs
from scipy.sparse import csc_matrix, issparse

_OSQP_OUT_OF_ITERATIONS, _OSQP_OUT_OF_TIME = 7, 8
_IS_OLD_CVXPY = tuple(map(int, cp.__version__.split(".")[:2])) < (1, 10)

# Before SCS 3.3 this was the default, and had no name.
SCS_QDLDL = {"linear_solver": "qdldl"} if hasattr(scs, "LinearSolver") else {}


def solve_via_data(
    chain: Any, problem: cp.Problem, data: Any, verbose: bool, options: dict[str, Any]
) -> Any:
    """The solver's own result, in the form that CVXPY 1.10 gives it."""
    solver = chain.solver.name()
    if solver == "SCS" and not SCS_QDLDL:  # an old one may warn of SciPy's sparse arrays
        data = {key: csc_matrix(each) if issparse(each) else each for key, each in data.items()}
    if solver == "SCIP" and _IS_OLD_CVXPY:
        chain = copy.copy(chain)
        chain.solver = _with_model(chain.solver)
    raw = chain.solve_via_data(problem, data, False, verbose, options)
    if solver == "OSQP" and _IS_OLD_CVXPY and raw.info.status_val == _OSQP_OUT_OF_ITERATIONS:
        raw.info.status_val = _OSQP_OUT_OF_TIME  # or CVXPY would throw the point away
    return raw


def _with_model(interface: Any) -> Any:
    """An interface to SCIP whose result holds the model, which knows the bound and the status."""

    def solve(model: Any, *args: Any) -> dict[str, Any]:
        return interface._solve(model, *args) | {"model": model, "scip_status": model.getStatus()}

    patched = copy.copy(interface)
    patched._solve = solve
    return patched
