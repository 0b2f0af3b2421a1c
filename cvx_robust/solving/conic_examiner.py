"""Answers to a conic model, judged against one that the referee has accepted."""

from dataclasses import replace
from typing import Any, cast

import cvxpy as cp
import numpy as np

from cvx_robust.certificates import excess
from cvx_robust.certificates.yardstick import GROSS, ROUNDING, Allowance, Findings, Yardstick
from cvx_robust.modelling.written import Written
from cvx_robust.numerics.arrays import Floats, dense
from cvx_robust.problems.formulations import is_model
from cvx_robust.problems.impossible import name_of
from cvx_robust.problems.results import Certificate
from cvx_robust.solving.examiners import in_own_sense
from cvx_robust.solving.fast import CONIC_ACCURACY, CONIC_SOLVER, solve_by_cvxpy
from cvx_robust.solving.models import conic_answer

_SUMS = type(cp.Variable() + 1), type(-cp.Variable())
_FEASIBLE = 1e-8  # of a constraint's largest term
_NEGLIGIBLE, _STAND_IN = (
    1e-12,
    1e-3,
)  # relative changes of the values: none, and an exact fit's scale


class ConicExaminer:
    """An `Examiner` for whatever has an atom that the fast side does not take."""

    def __init__(self, subject: Any, fallback: str) -> None:
        self.fallback, self.problem = fallback, None if is_model(subject) else subject
        if self.problem is None:
            self.written = Written.of_model(subject)
            self.best = conic_answer(subject, self.written, CONIC_SOLVER)
        else:
            self.written = Written.of_side(subject.side, subject.rows.p)
            if len(self.written.variables) > 1:
                raise ValueError(
                    f"{fallback}, and there are other variables: write a cvxpy.Problem"
                )
            self.best = solve_by_cvxpy(subject, CONIC_SOLVER)
        coef = self.best.coef
        self.cost = self.written.evaluate(coef)[0]
        bound = self.best.lower_bound
        self.own_gap = 0.0 if bound is None else max(self.cost - bound, 0.0)
        self.negligible, stand_in = (self._change(coef, by) for by in (_NEGLIGIBLE, _STAND_IN))
        with self.written.trying(coef):
            self.size = _summands(self.written.cost)
            self.size = self.size if self.size > GROSS * self.negligible else stand_in
            self.limits = np.array([_largest_term(each) for each in self.written.constraints])
        self.scale = float(np.abs(coef).max()) or 1.0
        if self.problem is not None:
            data = subject.rows.whole()
            yardstick = Yardstick.at(subject.loss, data, coef)
            bulk = yardstick.bulk(subject.loss, data.row_weights(), subject.rows.residuals(coef))
            self.scale, self.size = yardstick.scale, self.size + bulk

    def _change(self, values: Floats, share: float) -> float:
        """What the cost changes by if the values do by this share, up or down at random."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(values))
        sizes = np.abs(values) + _STAND_IN * np.median(np.abs(values))
        return float(
            np.nan_to_num(
                abs(self.written.evaluate(values + share * signs * sizes)[0] - self.cost), posinf=0
            )
        )

    def certificate(self, values: Floats, tol: float | None) -> Certificate:
        """See `Examiner`."""
        objective, misses = self.written.evaluate(values)
        decrease = objective - self.cost
        if (problem := self.problem) is not None:
            inside = problem.within_bounds(values)
            objective += problem.objective_from(problem.rows.residuals(inside), inside)
            decrease += excess(problem, self.best.coef, values)
            misses = np.append(misses, np.abs(values - inside).max())
        gap = abs(decrease + self.own_gap) if self.best.converged else np.inf
        bound = objective - decrease - self.own_gap if self.best.converged else -np.inf
        decrease = max(decrease, 0.0) if self.best.converged else 0.0
        distance, allowance = self.distance(values, self.best.coef), Allowance(self.size, 0.0, 0.0)
        accepted = CONIC_ACCURACY * self.size + self.negligible
        findings = Findings(objective, bound, gap, decrease, distance, allowance)
        certificate = findings.certificate(
            accepted, tol, ROUNDING if self.best.converged else self.best.message
        )
        certificate = replace(certificate, violation=float(misses.max(initial=0.0)))
        allowed = max(_FEASIBLE, tol or 0.0) * np.append(self.limits, np.abs(values).max())
        for position in np.flatnonzero(~(misses <= allowed[: len(misses)]))[:1]:
            own = self.written.constraints[position : position + 1]
            name = name_of(position, *own) if own else "a bound"
            reason = f"it breaks {name} by {misses[position]:.2g}"
            certificate = replace(certificate, status="suboptimal", reason=reason)
        return in_own_sense(certificate, self.written.sense)

    def distance(self, values: Floats, others: Floats) -> float:
        """See `Examiner`. Without a design, the unit is the largest value of a variable."""
        move = values - others if self.problem is None else self.problem.X @ (values - others)
        return float(np.abs(move).max() / self.scale)

    def polished(self, values: Floats) -> None:
        """A conic model has no finishing."""


def _summands(cost: Any) -> float:
    """The sum of the sizes of the parts that are added up to the cost, less any constants."""
    if isinstance(cost, _SUMS):
        return sum(map(_summands, cast(Any, cost).args))
    return 0.0 if cost.is_constant() else float(np.abs(cost.value).sum())


def _largest_term(node: Any) -> float:
    """The largest size that the expression, or a part of it with variables, has at their values."""
    parts = [_largest_term(arg) for arg in node.args if not arg.is_constant()]
    with np.errstate(all="ignore"):
        own = 0.0 if callable(node.value) else np.nan_to_num(np.abs(dense(node.value)), posinf=0.0)
    return float(max([np.max(own), *parts]))
