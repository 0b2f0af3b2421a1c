"""One of the convex problems as a program."""

from dataclasses import replace

import numpy as np
from scipy.sparse import eye_array

from cvx_robust.certificates import programs as checker
from cvx_robust.certificates.program_yardstick import Judge
from cvx_robust.certificates.programs import Primal
from cvx_robust.irls.interior.redundancy import null_vectors
from cvx_robust.irls.interior.steps import Step
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import Answer, Certificate
from cvx_robust.problems.terms import Term
from cvx_robust.solving.programs import Optimum, ProgramForm

Groups = tuple[tuple[int, ...], ...]


class ProblemForm(ProgramForm):
    """Its terms are held against the textbook objective, and its answers are the coefficients."""

    def __init__(self, problem: ConvexProblem) -> None:
        self.problem, written = problem, None
        if problem.side is not None:
            from cvx_robust.modelling.written import Written

            written = Written.of_side(problem.side, problem.rows.p)
        super().__init__(written, _terms_of(problem))

    def cost_of_terms(self, point: Primal) -> float:
        coef = self.problem.within_bounds(point.x[: self.problem.rows.p])
        return self.problem.objective_from(self.problem.rows.residuals(coef), coef)

    def answer(self, optimum: Optimum) -> Answer:
        answer = super().answer(optimum)
        if self.written is not None:
            cost, _ = self.written.evaluate(answer.coef)
            return answer._replace(coef=answer.coef[: self.problem.rows.p], side_cost=cost)
        if not answer.converged:
            return answer
        point, groups = _without_redundant(optimum.judge, optimum.search.step)
        return answer._replace(coef=point.x, collinear=groups)

    def certificate(self, judge: Judge, point: Primal, tol: float | None) -> Certificate:
        u, is_used = judge.dual.u, self.problem.rows.whole().row_weights() > 0
        dual = np.zeros(len(is_used))
        dual[is_used] = self.reading.term_duals(u) if self.reading else u[: is_used.sum()]
        return replace(super().certificate(judge, point, tol), dual=dual)


def _without_redundant(judge: Judge, step: Step) -> tuple[Primal, Groups]:
    """The optimum with a zero for each column that depends on earlier ones, and their groups."""
    x, groups = judge.best.x, []
    for null in null_vectors(step, judge.program.units):
        groups.append(tuple(np.flatnonzero(null).tolist()))
        x = x - x[groups[-1][-1]] * null
    if groups and judge.certificate(point := checker.primal(judge.program, x)).optimal:
        return point, tuple(groups)
    return judge.best, tuple(groups)


def _terms_of(problem: ConvexProblem) -> list[Term]:
    term, rows = problem.term, problem.rows
    if rows.weights is not None:
        term = term._replace(weight=term.weight * rows.weights)
    if rows.n_weighted < rows.n:
        term = term.take(rows.used())
    if problem.penalty is None:
        return [term]
    picks = problem.penalty.term()
    return [term, picks._replace(A=eye_array(problem.rows.p, format="csr")[picks.A.columns])]
