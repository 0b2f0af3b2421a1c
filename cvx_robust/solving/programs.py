"""The fast side and the checker together, on whatever takes the form of a program.

That is a user's own model, a trend, or a problem with side conditions or many sparse columns.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvx_robust.certificates import programs as checker
from cvx_robust.certificates.program_yardstick import Judge
from cvx_robust.certificates.programs import Primal
from cvx_robust.certificates.yardstick import MATERIAL
from cvx_robust.data.messages import Message
from cvx_robust.irls.interior import derived
from cvx_robust.irls.interior.search import Search
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.impossible import InfeasibleError, UnboundedError
from cvx_robust.problems.program import Point, Program
from cvx_robust.problems.results import Answer, Certificate
from cvx_robust.problems.status import Status
from cvx_robust.problems.terms import Term
from cvx_robust.solving import rays

if TYPE_CHECKING:
    from cvx_robust.modelling.written import Written

POLISH = 0.0099  # robust scales by which finishing may move a CVXPY solver's point

_MISREAD = "the model was misread, so please report this: "


class Optimum(NamedTuple):
    """The judge of the best point that a search found, and that point's certificate."""

    judge: Judge
    certificate: Certificate
    search: Search

    @property
    def status(self) -> Status:
        """FAILED means that there is not even a bound."""
        if self.certificate.optimal:
            return Status.CONVERGED
        unproved = Status.UNCERTIFIED if self.certificate.gap < np.inf else Status.FAILED
        return self.search.limit_reached() or unproved


class ProgramForm:
    """A written model, some terms on its first unknowns, or both, beside their `program`.

    Raises `Unreadable` if the model is no sum of terms.
    """

    def __init__(self, written: "Written | None", terms: Sequence[Term] = ()) -> None:
        self.written, self.reading = written, None
        self._has_bounds = any(np.any(term.is_constraint) for term in terms)
        if written is None:
            self.program = Program.of(terms, np.zeros(terms[0].A.shape[1]))
        else:
            from cvx_robust.modelling.reading import Reading

            self.reading = Reading(written.variables, written.cost, written.constraints, terms)
            self.program = self.reading.program
        self.n_own = self.reading.n_own if self.reading else len(self.program.cost)

    def cost_of_terms(self, point: Primal) -> float:
        """What the terms cost at this point. A subclass that gives terms says how to tell."""
        return 0.0

    def optimum(self, **limits: Any) -> Optimum:
        """The proved optimum or the best point found. A checked ray raises its error."""
        search = Search(self.program, **limits)
        with np.errstate(all="ignore"):  # a run that diverges overflows, and its points fail
            judge, certificate = self._best(search.first_points())
            if not certificate.optimal and not search.limit_reached():
                self._refuse_impossible()
                known = judge, certificate
                judge, certificate = self._best(search.further_points(), known)
        return Optimum(judge, self._as_written(judge, judge.best, certificate), search)

    def _best(
        self, points: Iterable[Point], *known: tuple[Judge, Certificate]
    ) -> tuple[Judge, Certificate]:
        found = list(known)
        for point in points:
            found = [min([*found, self._judged(point)], key=_rank)]
            if found[0][1].optimal:
                return found[0]
        return found[0]

    def _judged(self, point: Point) -> tuple[Judge, Certificate]:
        judge = Judge(self.program, point)
        return judge, judge.certificate(judge.best)

    def answer(self, optimum: Optimum) -> Answer:
        """The fast side's answer, with the values of all variables."""
        (judge, certificate, search), status = optimum, optimum.status
        gap = f"stopped at a duality gap of {certificate.gap:.3g}: "
        return Answer(
            judge.best.x[: self.n_own],
            status,
            search.n_iter,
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
        return self._as_written(judge, point, judge.certificate(point, tol), tol)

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
        objective += self.cost_of_terms(point)
        violation = float(misses.max(initial=certificate.violation))
        certificate = replace(certificate, objective=objective, violation=violation)
        doubt = 0.0
        if self.written is not None and self.reading is not None and self.reading.roots:
            with self.written.trying(x):
                doubt = self.reading.doubt()
        if len(broken := judge.broken(point, tol)):
            reason = f"it breaks {self._name(broken[0])} by {abs(point.r[broken[0]]):.2g}"
            certificate = replace(certificate, status="suboptimal", reason=reason)
        elif reason := self._misreading(judge, point, certificate, misses, doubt, tol):
            certificate = replace(certificate, lower_bound=-np.inf, gap=np.inf)
            return replace(certificate, status="suboptimal", reason=_MISREAD + reason)
        return judge.in_doubt(certificate, doubt) if doubt else certificate

    def _misreading(
        self,
        judge: Judge,
        point: Primal,
        certificate: Certificate,
        misses: Floats,
        doubt: float,
        tol: float | None,
    ) -> str:
        objective, gap = certificate.objective, certificate.gap
        if gap == np.inf:
            return ""
        if not abs(objective - point.objective) <= gap + doubt + judge.evaluation_error(point, tol):
            return f"its objective is {objective:.10g}, not {point.objective:.10g}"
        if not misses.any() or self.reading is None:
            return ""
        allowed, rows = np.zeros(len(self.reading.limits) + 1), self.program.constraints
        np.maximum.at(allowed, self.reading.owners()[rows], judge.evaluated_violations(point, tol))
        for position in np.flatnonzero(~(misses <= allowed[: len(misses)])):
            name, _ = self.reading.limits[position].named()
            return f"this point breaks {name} by {misses[position]:.2g}"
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
            if self._has_bounds and (owners[conflict] < 0).any():
                names.append(("the bounds", None))
            raise InfeasibleError(names)
        if is_feasible and (ray := rays.descent(program)) is not None:
            raise UnboundedError([each.name() for each, part in written.split(ray) if part.any()])


def _rank(judged: tuple[Judge, Certificate]) -> tuple[bool, float, float]:
    """Without a proof, a point that is feasible and costs least; among equals, one with a bound."""
    _, certificate = judged
    worst = certificate.objective + min(MATERIAL * abs(certificate.objective), certificate.gap)
    return not certificate.optimal, certificate.violation, worst if worst < np.inf else np.inf
