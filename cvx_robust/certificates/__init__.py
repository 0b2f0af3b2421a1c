"""Proofs of optimality from the original data alone. Nothing here imports a solver."""

from functools import partial

from cvx_robust.certificates import checker
from cvx_robust.certificates.l0 import exact_objective
from cvx_robust.data.refinement import exact_residuals
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.formulations import ConvexProblem, Problem


def excess(problem: Problem, coef: Floats, other: Floats) -> float:
    """How much higher the objective is at `other`, clipped to any bounds, than at `coef`."""
    residuals = problem.rows.per_row(partial(exact_residuals, [coef]))
    other = problem.within_bounds(other)
    if isinstance(problem, ConvexProblem):
        return -checker.decrease(problem, coef, residuals, other - coef)
    return exact_objective(problem, other) - problem.objective_from(residuals, coef)
