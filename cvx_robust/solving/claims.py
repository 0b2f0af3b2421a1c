"""A solver's claim to have converged, held against a certificate."""

from functools import partial

from cvx_robust.data.messages import Message
from cvx_robust.data.refinement import exact_residuals, near_rounding
from cvx_robust.numerics.arrays import Matrix
from cvx_robust.problems.formulations import L0, Problem
from cvx_robust.problems.results import Answer, Certificate
from cvx_robust.problems.status import Status
from cvx_robust.solving.certification import certify


def is_fragile(problem: Problem, answer: Answer, residuals: Matrix) -> bool:
    """Whether rounding or a rank decision could mislead the fast side's own optimality check."""
    if isinstance(problem, L0) or problem.rows.is_dask:
        return answer.fragile
    return answer.fragile or near_rounding(problem.y, residuals)


def with_exact_residuals(problem: Problem, answer: Answer) -> Answer:
    """The answer with residuals that survive the cancellation of huge terms."""
    return answer._replace(residuals=problem.rows.per_row(partial(exact_residuals, [answer.coef])))


def confirmed(problem: Problem, answer: Answer, solver: str) -> Answer:
    """The answer with the status that its certificate gives, and with compensated residuals.

    A CVXPY solver that gave up stays unconverged even at an optimum, which may be the pilot's.
    """
    claimed = answer.converged
    answer = with_exact_residuals(problem, answer)
    if isinstance(problem, L0):
        provable = solver != "irls" and (claimed or answer.status.is_candidate)
        if answer.collinear and not provable:  # its bound rests on leaving those columns out
            answer = answer._replace(lower_bound=None)
    else:
        provable = claimed or solver == "irls"
    return judged(answer, certify(problem, answer.coef)) if provable else answer


def judged(answer: Answer, certificate: Certificate) -> Answer:
    """The answer, converged if and only if it is proved optimal."""
    if certificate.optimal:
        return answer._replace(status=Status.CONVERGED, detail="")
    if answer.lower_bound is not None and (answer.collinear or answer.converged):
        answer = answer._replace(lower_bound=min(answer.lower_bound, certificate.lower_bound))
    if not answer.converged:
        return answer
    detail = Message(f"stopped at a duality gap of {certificate.gap:.3g}: ", certificate.reason)
    return answer._replace(status=Status.UNCERTIFIED, detail=detail)
