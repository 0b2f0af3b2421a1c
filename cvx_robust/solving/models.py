"""`solve` for a user's own `cvxpy.Problem`."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from cvx_robust import exact
from cvx_robust.certificates import conic
from cvx_robust.data.validation import check_options, number_in, whole_number
from cvx_robust.modelling.written import Written
from cvx_robust.problems.impossible import InfeasibleError, UnboundedError
from cvx_robust.problems.results import PILOT, Answer, Solution
from cvx_robust.problems.status import Status
from cvx_robust.solving.fast import CONIC_SOLVER, fast_or_conic, model_solver
from cvx_robust.solving.programs import ProgramForm

_LIMITS: dict[str, Any] = {"max_iter": whole_number, "time_limit": number_in}


def solve_model(
    model: cp.Problem, solver: str | None, accelerate: bool, options: dict[str, Any]
) -> Solution:
    """Solve, and leave the answer in the model as `model.solve` would."""
    began, written = time.perf_counter(), Written.of_model(model)
    try:
        answer, name = model_answer(model, written, solver, accelerate, options)
    except (InfeasibleError, UnboundedError) as error:
        written.leave_without_optimum(model, isinstance(error, InfeasibleError))
        raise
    written.leave_in(model, answer.converged, answer.coef, answer.duals)
    return model_solution(
        answer, np.real(np.asarray(model.value)).item(), name, time.perf_counter() - began
    )


def model_answer(
    model: cp.Problem,
    written: Written,
    solver: str | None,
    accelerate: bool,
    options: dict[str, Any],
) -> tuple[Answer, str]:
    """The checked answer, and the solver that was asked. The model stays as it is."""
    options = {name: value for name, value in options.items() if value is not None}
    name = model_solver(solver, accelerate, options)
    if name != "irls":
        return conic_answer(model, written, name, **options), name
    check_options(options, _LIMITS, "the solver 'irls' on a CVXPY model")
    limits = {limit: _LIMITS[limit](value, limit) for limit, value in options.items()}
    stand_in = partial(conic_answer, model, written, CONIC_SOLVER) if solver is None else None
    return fast_or_conic(partial(ProgramForm, written), stand_in, limits), name


def conic_answer(model: cp.Problem, written: Written, solver: str, **options: Any) -> Answer:
    """A CVXPY solver's answer to the model as it was written. Its `lower_bound` is of the cost."""
    with written.trying(np.zeros(sum(variable.size for variable in written.variables))):
        found = exact.solve_model(
            cp.Problem(model.objective, model.constraints), solver, conic, **options
        )
        duals = tuple(constraint.dual_value for constraint in written.constraints)
        return Answer(
            written.values(),
            found.status,
            found.n_iter,
            lower_bound=None if found.bound is None else written.sense * found.bound,
            detail=found.detail,
            duals=duals if found.has_point else (),
            author=None if found.has_point else PILOT,
        )


def plain_answers(model: cp.Problem, solver: str, options: dict[str, Any]) -> Iterator[Answer]:
    """A CVXPY solver's unchecked answers to the very model, from ever longer runs."""
    written, spare = Written.of_model(model), cp.Variable() == 0  # SCS needs a constraint
    copy = cp.Problem(model.objective, [*model.constraints, spare])
    points = exact.points_as_written(copy, solver, **options)
    while True:
        with written.trying():
            # CVXPY 1.10 would hold old values against new bounds.
            for variable in written.variables:
                variable.save_value(None)
            if (n_iter := next(points, None)) is None:
                return
            answer = Answer(written.values(), Status.NOT_CONVERGED, n_iter)
        yield answer


def model_solution(answer: Answer, objective: float, solver: str, seconds: float) -> Solution:
    """A model has no residuals of its own."""
    return answer._replace(lower_bound=None).solution(objective, np.empty(0), None, solver, seconds)
