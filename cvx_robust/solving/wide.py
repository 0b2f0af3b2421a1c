"""The working set and the checker together, on a penalised problem with many columns."""

from cvx_robust.certificates.wide import certify_wide
from cvx_robust.irls.wide.working_set import WorkingSet
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.threads import one_thread
from cvx_robust.numerics.whitening import basis_of
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import Answer, Certificate
from cvx_robust.problems.status import Status


def solve_wide(problem: ConvexProblem, working_set: WorkingSet, max_iter: int | None) -> Answer:
    """The answer, which needs a certificate too where rounding could mislead its own check."""
    with one_thread():
        answer = working_set.solve(problem, max_iter)
    if not (answer.converged and answer.fragile):
        return answer
    proof = certify_wide(problem, answer.coef, answer, None)
    if not proof.optimal:
        return answer._replace(status=Status.UNCERTIFIED, detail=proof.reason)
    if not proof.redundant:
        return answer
    free = working_set.free
    groups = basis_of(problem.X[:, free], problem.weights).collinear()
    return answer._replace(collinear=tuple(tuple(free[list(group)].tolist()) for group in groups))


def certificate_of(problem: ConvexProblem, coef: Floats, tol: float | None) -> Certificate:
    """The fast side finds the dual point, and the checker decides what it proves."""
    with one_thread():
        return certify_wide(problem, coef, WorkingSet(problem).solve(problem), tol)
