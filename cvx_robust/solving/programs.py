"""The fast side and the checker together, on whatever takes the form of a program.

That is a user's own model, a problem with side conditions, or one with many sparse columns.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import eye_array

from cvx_robust.certificates import programs as checker
from cvx_robust.certificates.program_yardstick import Judge
from cvx_robust.certificates.programs import Primal
from cvx_robust.data.messages import Message
from cvx_robust.irls.interior import derived
from cvx_robust.irls.interior.redundancy import null_vectors
from cvx_robust.irls.interior.search import Search
from cvx_robust.irls.interior.steps import Step
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.impossible import InfeasibleError, UnboundedError
from cvx_robust.problems.program import Point, Program
from cvx_robust.problems.results import Answer, Certificate
from cvx_robust.problems.status import Status
from cvx_robust.problems.terms import Term
from cvx_robust.solving import rays

if TYPE_CHECKING:
    from cvx_robust.modelling.written import Written

Groups = tuple[tuple[int, ...], ...]

POLISH = 0.0099  # robust scales by which finishing may move a CVXPY solver's point

_MISREAD = "the model was misread, so please report this: "


class Optimum(NamedTuple):
    """The best point that the search found, with its judge and its certificate."""

    x: Floats
    judge: Judge
    certificate: Certificate
    status: Status
    n_iter: int
    collinear: Groups


class ProgramForm:
    """A problem, a written model, or the two added together, beside its `program`.

    Raises `Unreadable` if the model is no sum of terms.
    """

    def __init__(self, problem: ConvexProblem | None, written: "Written | None") -> None:
        self.problem, self.written, self.reading = problem, written, None
        terms = [] if problem is None else _terms_of(problem)
        if written is None:
            self.program = Program.of(terms, np.zeros(terms[0].A.shape[1]))
        else:
            from cvx_robust.modelling.reading import Reading

            self.reading = Reading(written.variables, written.cost, written.constraints, terms)
            self.program = self.reading.program
        self.n_own = self.reading.n_own if self.reading else len(self.program.cost)

    def optimum(self, max_iter: int | None = None) -> Optimum:
        """The proved optimum or the best point found. A checked ray raises its error."""
        search = Search(self.program, max_iter)
        with np.errstate(all="ignore"):  # a run that diverges overflows, and its points fail
            judge, certificate = self._best(search.first_points(), search)
            if not certificate.optimal and search.n_iter < search.max_iter:
                self._refuse_impossible()
                known = judge, certificate
                judge, certificate = self._best(search.further_points(), search, known)
        point, collinear = judge.best, Groups()
        if self.reading is None and certificate.optimal:
            point, collinear = _without_redundant(judge, search.step)
        certificate = self._as_written(judge, point, certificate)
        status = _status(certificate, search.n_iter >= search.max_iter)
        return Optimum(point.x, judge, certificate, status, search.n_iter, collinear)

    def _best(
        self, points: Iterable[Point], search: Search, *known: tuple[Judge, Certificate]
    ) -> tuple[Judge, Certificate]:
        found = list(known)
        for point in chain(points, (search.last for _ in range(1))):
            judge = Judge(self.program, point)
            found.append((judge, judge.certificate(judge.best)))
            found = [min(found, key=lambda each: _rank(each[1]))]
            if found[0][1].optimal:
                break
        return found[0]

    def answer(self, optimum: Optimum) -> Answer:
        """The fast side's answer: the coefficients of a problem, or all values of a model."""
        x, judge, certificate, status, n_iter, collinear = optimum
        x, cost = x[: self.n_own], 0.0
        if self.problem is not None and self.written is not None:
            cost = self.written.evaluate(x)[0]
        gap = f"stopped at a duality gap of {certificate.gap:.3g}: "
        return Answer(
            x if self.problem is None else x[: self.problem.rows.p],
            status,
            n_iter,
            collinear,
            side_cost=cost,
            detail=Message(gap, certificate.reason) if status is Status.UNCERTIFIED else "",
            duals=self.reading.duals(judge.dual.u) if self.reading else (),
        )

    def point_at(self, values: Floats) -> Primal:
        """The program's point for the values of all variables."""
        if self.reading is not None and self.written is not None:
            with self.written.trying(values):
                values = self.reading.unknowns()
        return checker.primal(self.program, values)

    def certificate(self, judge: Judge, point: Primal, tol: float | None) -> Certificate:
        """The judge's certificate of this point, held against the model as it was written."""
        certificate = self._as_written(judge, point, judge.certificate(point, tol), tol)
        if self.problem is None:
            return certificate
        u, weights = judge.dual.u, self.problem.rows.whole().row_weights()
        dual = np.zeros(len(weights))
        own = self.reading.term_duals(u) if self.reading else u[: np.count_nonzero(weights)]
        dual[weights > 0] = own
        return replace(certificate, dual=dual)

    @np.errstate(all="ignore")
    def polished(self, judge: Judge, point: Primal) -> Primal | None:
        """An optimum within `POLISH` robust scales of this point, if there is one."""
        nearby = derived.near(self.program, point.r, radius := POLISH * judge.scale)
        for move, _ in Search(nearby).first_points(radius):
            moved = checker.primal(self.program, point.x + move)
            if judge.certificate(moved).optimal and judge.distance(moved, point) <= 1.01 * POLISH:
                return moved
        return None

    def _as_written(
        self, judge: Judge, point: Primal, certificate: Certificate, tol: float | None = None
    ) -> Certificate:
        """The certificate with the objective as it was written, which the terms must reproduce."""
        objective, misses, x = 0.0, np.empty(0), point.x[: self.n_own]
        if self.written is not None:
            objective, misses = self.written.evaluate(x)
        if (problem := self.problem) is not None:
            coef = problem.within_bounds(x[: problem.rows.p])
            objective += problem.objective_from(problem.rows.residuals(coef), coef)
        reason = ""
        if len(broken := judge.broken(point, tol)):
            reason = f"it breaks {self._name(broken[0])} by {abs(point.r[broken[0]]):.2g}"
        elif np.isfinite(certificate.gap):
            reason = self._misreading(judge, point, objective, misses, certificate.gap, tol)
        certificate = replace(
            certificate,
            objective=objective,
            violation=float(misses.max(initial=certificate.violation)),
        )
        return replace(certificate, status="suboptimal", reason=reason) if reason else certificate

    def _misreading(
        self,
        judge: Judge,
        point: Primal,
        objective: float,
        misses: Floats,
        gap: float,
        tol: float | None,
    ) -> str:
        if not abs(objective - point.objective) <= gap + judge.evaluation_error(point, tol):
            return f"{_MISREAD}its objective is {objective:.10g}, not {point.objective:.10g}"
        if not misses.any() or self.reading is None:
            return ""
        allowed, rows = np.zeros(len(self.reading.limits) + 1), self.program.constraints
        np.maximum.at(allowed, self.reading.owners()[rows], judge.evaluated_violations(point, tol))
        for position in np.flatnonzero(~(misses <= allowed[: len(misses)])):
            name, _ = self.reading.limits[position].named()
            return f"{_MISREAD}this point breaks {name} by {misses[position]:.2g}"
        return ""

    def _name(self, row: int) -> str:
        limits = self.reading.limits_of(np.array([row])) if self.reading else []
        return limits[0].named()[0] if limits else "a bound"

    def _refuse_impossible(self) -> None:
        program, reading, written = self.program, self.reading, self.written
        if reading is None or written is None:  # a loss is never negative, and bounds are validated
            return
        conflict, is_feasible = rays.conflict(program, program.constraints)
        if conflict is not None:
            owners = reading.owners()
            optional = np.where(owners < len(written.constraints), owners, -1)  # bounds are not
            conflict = rays.sifted(program, conflict, optional)
            names = [limit.named() for limit in reading.limits_of(conflict)]
            if self.problem and self.problem.penalty and (owners[conflict] < 0).any():
                names.append(("the bounds", None))
            raise InfeasibleError(names)
        if is_feasible and (ray := rays.descent(program)) is not None:
            raise UnboundedError([each.name() for each, part in written.split(ray) if part.any()])


def _status(certificate: Certificate, is_out_of_steps: bool) -> Status:
    if certificate.optimal:
        return Status.CONVERGED
    if is_out_of_steps:
        return Status.ITERATION_LIMIT
    return Status.UNCERTIFIED if certificate.gap < np.inf else Status.FAILED


def _rank(certificate: Certificate) -> tuple[bool, float, float]:
    """Without a proof, a point that is feasible, has a bound, and costs least."""
    worst = certificate.objective + certificate.gap
    return not certificate.optimal, certificate.violation, worst if worst < np.inf else np.inf


def _without_redundant(judge: Judge, step: Step) -> tuple[Primal, Groups]:
    """The optimum with a zero for each column that depends on earlier ones, and their groups."""
    x, groups = judge.best.x, []
    for null in null_vectors(step, judge.program.units):
        groups.append(tuple(np.flatnonzero(null).tolist()))
        x = x - x[groups[-1][-1]] * null
    point = checker.primal(judge.program, x) if groups else judge.best
    return point if not groups or judge.certificate(point).optimal else judge.best, tuple(groups)


def _terms_of(problem: ConvexProblem) -> list[Term]:
    term, weights = problem.term, problem.weights
    if weights is not None:
        used = np.flatnonzero(weights)
        term = term._replace(weight=term.weight * weights)
        term = term if len(used) == len(weights) else term.take(used)
    if problem.penalty is None:
        return [term]
    picks = problem.penalty.term()
    return [term, picks._replace(A=eye_array(problem.rows.p, format="csr")[picks.A.columns])]
