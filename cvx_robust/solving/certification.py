"""`certify`: the kind of proof that suits each kind of problem."""

from typing import Any

from cvx_robust.certificates.convex import certify_convex
from cvx_robust.certificates.l0 import judge_l0, prove_l0
from cvx_robust.data.validation import coefficients, number_in
from cvx_robust.problems.formulations import L0, is_model, require_problem
from cvx_robust.problems.results import Certificate
from cvx_robust.solving.fast import MOST_WHITENED, needs_program, suits_working_set


def certify(
    problem: Any,
    coef: Any = None,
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
    problem : LAD, Quantile, Huber, BPDN, L0 or cvxpy.Problem
    coef : array of shape (p,)
        For a `cvxpy.Problem`, leave it out to judge the values that its variables hold, or map
        each variable to a value.
    tol : float, optional
        The relative gap to accept. Left out, the gap must be within a millionth of one typical
        inlier's loss; for L0 within 1e-8 of the objective, and for a model within 1e-9.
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
    tol = None if tol is None else number_in(tol, "tol", 0.0, 1.0)
    if not is_model(problem) and suits_working_set(require_problem(problem)):
        from cvx_robust.solving.wide import certificate_of

        certificate = certificate_of(problem, coefficients(coef, problem.rows.p), tol)
        if certificate.status != "unproved" or problem.rows.p > MOST_WHITENED:
            return certificate
    if is_model(problem) or needs_program(problem):
        from cvx_robust.solving.examiners import examiner_of, values_of

        values = values_of(problem, coef)
        return examiner_of(problem).certificate(values, tol)
    coef = coefficients(coef, problem.rows.p)
    if isinstance(problem, L0):
        return judge_l0(problem, coef, prove_l0(problem, coef, time_limit, max_nodes), tol)
    return certify_convex(problem, coef, tol)
