"""What judges anyone's answers to a model: a dual point of its program or of its conic form."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from cvx_robust.certificates.programs import Primal
from cvx_robust.data.validation import coefficients, float_array
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.formulations import is_model
from cvx_robust.problems.impossible import InfeasibleError, Unreadable
from cvx_robust.problems.penalties import Side
from cvx_robust.problems.results import Certificate
from cvx_robust.solving.fast import form_of
from cvx_robust.solving.problem_form import ProblemForm
from cvx_robust.solving.programs import ProgramForm


class Examiner(Protocol):
    """Values are a problem's coefficients, or the entries of all of a model's variables."""

    fallback: str  # why the proof is not a program's

    def certificate(self, values: Floats, tol: float | None) -> Certificate:
        """The proof, or the refutation."""

    def distance(self, values: Floats, others: Floats) -> float:
        """How far two answers lie apart, in robust scales."""

    def polished(self, values: Floats) -> Floats | None:
        """An optimum within 0.01 robust scales, if one is found."""


class ProgramExaminer:
    """The fast side finds the dual point, and the checker decides what it proves."""

    fallback = ""

    def __init__(self, form: ProgramForm) -> None:
        self.form, self.judge = form, form.optimum().judge

    def certificate(self, values: Floats, tol: float | None) -> Certificate:
        certificate = self.form.certificate(self.judge, self._point(values), tol)
        return in_own_sense(certificate, self.form.written.sense if self.form.written else 1.0)

    def distance(self, values: Floats, others: Floats) -> float:
        return self.judge.distance(self._point(values), self._point(others))

    def polished(self, values: Floats) -> Floats | None:
        point = self.form.polished(self.judge, self._point(values))
        return None if point is None else point.x[: len(values)]

    def _point(self, values: Floats) -> Primal:
        form, others = self.form, self.judge.best.x[len(values) : self.form.n_own]
        if len(others) and isinstance(form, ProblemForm):  # the side conditions have variables too
            try:
                fixed = form_of(form.problem.with_side(Side(lambda coef: coef == values, None)))
                others = fixed.optimum().judge.best.x[len(values) : form.n_own]
            except InfeasibleError:
                pass
        return form.point_at(np.append(values, others))


def examiner_of(subject: Any) -> Examiner:
    """That of a `cvxpy.Problem`, or of a problem that needs a program."""
    try:
        if not is_model(subject):
            return ProgramExaminer(form_of(subject))
        from cvx_robust.modelling.written import Written

        return ProgramExaminer(ProgramForm(Written.of_model(subject)))
    except Unreadable as cause:
        from cvx_robust.solving.conic_examiner import ConicExaminer

        return ConicExaminer(subject, str(cause))


def values_of(subject: Any, given: Any, name: str = "coef") -> Floats:
    """An answer as one vector. For a model, None stands for the values that it holds."""
    if not is_model(subject):
        return coefficients(given, subject.rows.p, name)
    from cvx_robust.modelling.written import Written

    written = Written.of_model(subject)
    if given is None:
        return written.values()
    if isinstance(given, Mapping):
        by_id = {getattr(variable, "id", None): value for variable, value in given.items()}
        for variable in written.variables:
            if variable.id not in by_id or np.shape(by_id[variable.id]) != variable.shape:
                wanted = f"a value of shape {variable.shape} for the variable {variable.name()}"
                raise ValueError(f"{name} needs {wanted}")
        given = np.concatenate([np.ravel(by_id[variable.id]) for variable in written.variables])
    values, size = float_array(given, name), sum(variable.size for variable in written.variables)
    if values.shape != (size,) or not np.isfinite(values).all():
        raise ValueError(f"{name} must map each variable to finite values, or list all {size}")
    return values


def in_own_sense(certificate: Certificate, sense: float) -> Certificate:
    """The certificate of a cost, as that of the user's objective."""
    if sense > 0:
        return certificate
    flipped = {"objective": -certificate.objective, "lower_bound": -certificate.lower_bound}
    reason = certificate.reason.replace("lower the objective", "raise the objective")
    return replace(certificate, **flipped, reason=reason, is_maximised=True)  # type: ignore[arg-type]
