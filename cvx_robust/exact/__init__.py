"""The exact side: the formulations in CVXPY, conditioned so that its solvers get them right."""

from cvx_robust.exact.mixed_integer import MAX_SCIP_ROWS, suits_scip
from cvx_robust.exact.models import ModelAnswer, points_as_written, solve_model
from cvx_robust.exact.plain import Model, to_cvxpy
from cvx_robust.exact.proposal2 import solve_proposal2
from cvx_robust.exact.smooth import solve_loss
from cvx_robust.exact.solving import solve_exact, solve_exact_path

__all__ = [
    "MAX_SCIP_ROWS",
    "Model",
    "ModelAnswer",
    "points_as_written",
    "solve_exact",
    "solve_exact_path",
    "solve_loss",
    "solve_model",
    "solve_proposal2",
    "suits_scip",
    "to_cvxpy",
]
