"""Proofs of optimality from the original data alone. Nothing here imports a solver."""

from functools import partial
from typing import Any

from cvx_robust.certificates import checker
from cvx_robust.certificates.convex import certify_convex
from cvx_robust.certificates.l0 import exact_objective, judge_l0, prove_l0
from cvx_robust.data.refinement import exact_residuals
from cvx_robust.data.validation import coefficients, number_in
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.formulations import L0, ConvexProblem, Problem, require_problem
from cvx_robust.problems.results import Certificate


def certify(
    problem: Problem,
    coef: Any,
    tol: float | None = None,
    *,
    time_limit: float = 10.0,
    max_nodes: int | None = None,
) -> Certificate:
    """Judge whether anyone's coefficients are optimal.

    A convex problem gets a dual point, which bounds the optimum from below. L0 gets a branch and
    bound.

    Parameters
    ----------
    problem : LAD, Quantile, Huber, BPDN or L0
    coef : array of shape (p,)
    tol : float, optional
        The relative gap to accept. Left out, the gap must be within a millionth of one typical
        inlier's loss, or for L0 within 1e-8 of the objective.
    time_limit, max_nodes
        The budget of L0's branch and bound, in seconds and nodes. Past it the status is "unproved".

    Examples
    --------
    >>> import cvx_robust as cr
    >>> median = cr.LAD([[1.0], [1.0], [1.0]], [1.0, 2.0, 1e30])
    >>> cr.certify(median, [2.0]).optimal
    True
    >>> round(cr.certify(median, [2.5]).gap, 6)
    0.5
    >>> cr.certify(median, [2.0001]).optimal, cr.certify(median, [2.0001], tol=1e-3).optimal
    (False, True)
    """
    coef = coefficients(coef, require_problem(problem).rows.p)
    tol = None if tol is None else number_in(tol, "tol", 0.0, 1.0)
    if isinstance(problem, L0):
        return judge_l0(problem, coef, prove_l0(problem, coef, time_limit, max_nodes), tol)
    assert isinstance(problem, ConvexProblem)
    return certify_convex(problem, coef, tol)


def excess(problem: Problem, coef: Floats, other: Floats) -> float:
    """How much higher the objective is at `other`, clipped to any bounds, than at `coef`."""
    residuals = problem.rows.per_row(partial(exact_residuals, [coef]))
    other = problem.within_bounds(other)
    if isinstance(problem, ConvexProblem):
        return -checker.decrease(problem, coef, residuals, other - coef)
    return exact_objective(problem, other) - problem.objective_from(residuals, coef)
