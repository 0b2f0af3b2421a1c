"""`verify` for a user's own model, and for a problem that needs a program."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from cvx_robust.modelling.written import Written
from cvx_robust.problems.formulations import is_model
from cvx_robust.problems.results import PILOT, Answer, Solution
from cvx_robust.problems.status import Status
from cvx_robust.solving.examiners import Examiner, examiner_of, values_of
from cvx_robust.solving.fast import CONIC_SOLVER, proper_name
from cvx_robust.solving.models import model_answer, model_solution, plain_answers
from cvx_robust.solving.solve import Plan, answer_to, completed
from cvx_robust.solving.verification import Finding, Verification, concluded, findings_on, runs


def verify_model(
    subject: Any,
    solvers: Sequence[str] | None,
    candidates: Mapping[str, Any],
    options: Any,
    tol: float | None,
    time_limit: float,
) -> Verification:
    """See `verify`."""
    given = {name: values_of(subject, values, name) for name, values in candidates.items()}
    examiner = examiner_of(subject)
    if solvers is None:
        solvers = [CONIC_SOLVER, "SCS"] if examiner.fallback else ["irls", "SCS", "OSQP"]
    answers = {name: (Answer(values, Status.GIVEN, 0), 0.0) for name, values in given.items()}
    found = {}
    for name, accelerate, own in runs(solvers, given, options, time_limit):
        began = time.perf_counter()
        answer = _answer(subject, examiner, proper_name(name), accelerate, own, tol)
        found[name] = answer, time.perf_counter() - began
    answers = found | answers
    certificates = {name: examiner.certificate(a.coef, tol) for name, (a, _) in answers.items()}
    solutions = {
        name: _solution(subject, answer, certificates[name].objective, name, seconds)
        for name, (answer, seconds) in answers.items()
    }
    first = next(iter(solutions.values())).coef
    distances = {name: examiner.distance(each.coef, first) for name, each in solutions.items()}
    raw_gaps = {
        name: examiner.certificate(each.raw_coef, tol).gap
        for name, each in solutions.items()
        if each.raw_coef is not None
    }
    findings = [
        Finding(note=examiner.fallback),
        *findings_on(solutions, certificates, distances, tol),
    ]
    return concluded(
        _title(subject), solutions, distances, findings, certificates, raw_gaps=raw_gaps
    )


def _answer(
    subject: Any,
    examiner: Examiner,
    solver: str,
    accelerate: bool,
    options: dict[str, Any],
    tol: float | None,
) -> Answer:
    """A CVXPY solver first gets a model just as it is, and only then rescaled and recentred."""
    if is_model(subject):
        for answer in () if solver == "irls" else plain_answers(subject, solver, options):
            if (answer := _finished(answer, examiner, tol)).converged:
                return answer
        answer = model_answer(subject, Written.of_model(subject), solver, accelerate, options)[0]
    else:
        answer = answer_to(subject, Plan.of(subject, solver, accelerate, options))[0]
    return (
        answer if solver == "irls" or answer.author == PILOT else _finished(answer, examiner, tol)
    )


def _finished(answer: Answer, examiner: Examiner, tol: float | None) -> Answer:
    """A CVXPY solver's answer, moved to an optimum if it falls just short of one."""
    raw = answer.coef
    coef = raw if examiner.certificate(raw, tol).optimal else examiner.polished(raw)
    if coef is None:
        return answer
    polish = examiner.distance(coef, raw)
    changes = {"coef": coef, "raw_coef": raw, "polish": polish, "residuals": None}
    return answer._replace(status=Status.CONVERGED, detail="", **changes)  # type: ignore[arg-type]


def _solution(
    subject: Any, answer: Answer, objective: float, name: str, seconds: float
) -> Solution:
    if is_model(subject):
        return model_solution(answer, objective, name, seconds)
    solution = completed(subject, answer, name, seconds)
    solution.objective = objective
    return solution


def _title(subject: Any) -> str:
    if not is_model(subject):
        return repr(subject)
    n_unknowns = sum(variable.size for variable in subject.variables())
    n_limits = sum(constraint.size for constraint in subject.constraints)
    return f"CVXPY model (unknowns: {n_unknowns:,}, constraints: {n_limits:,})"
