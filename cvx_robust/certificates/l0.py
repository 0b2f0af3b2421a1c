"""The branch and bound, applied to an L0 problem."""

import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cvx_robust.certificates.branch_and_bound import search
from cvx_robust.certificates.dual_search import frame_of
from cvx_robust.certificates.yardstick import ROUNDING, Allowance, Findings, Yardstick
from cvx_robust.data.validation import number_in, whole_number
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import EPS, Floats
from cvx_robust.numerics.implicit import formed
from cvx_robust.numerics.leverage import EqualRows
from cvx_robust.problems.formulations import L0, Problem
from cvx_robust.problems.results import Answer, Certificate
from cvx_robust.problems.status import Status

_RELATIVE_TOLERANCE = 1e-8  # ten times the search's own, which works on whitened rows
_ROUNDED = 100 * EPS  # of the response: residuals that are only its rounding
_OFFSET = 1e4  # scales: a larger response is centred, so that its rounding cannot blur the bounds


class Proof(NamedTuple):
    """The best answer found, with its lower bound, and the columns that the search left out."""

    answer: Answer
    redundant: tuple[int, ...]


def prove_l0(problem: L0, start: Floats, time_limit: float, max_nodes: int | None) -> Proof:
    """Search from `start` for the optimum, and for a lower bound."""
    time_limit = number_in(time_limit, "time_limit")
    max_nodes = None if max_nodes is None else whole_number(max_nodes, "max_nodes")
    began = time.perf_counter()
    rows = EqualRows.of(problem.X, problem.weights)
    centre = start if _has_offset(problem, start) else np.zeros(len(start))
    y = rows.responses(compensated.residuals(problem.X, problem.y, centre))
    b = rows.basis.coordinates(start - centre)
    found = search(formed(rows.Qt).T, y, problem.k, b, time_limit=time_limit, max_nodes=max_nodes)
    bound = found.lower_bound * problem.rows.total_weight / problem.rows.n_weighted
    frame = frame_of(rows.basis)
    redundant = frame.redundant()
    if redundant is None or frame.unexplained(problem.X[rows.used]):
        status, bound, redundant = Status.NOT_REDUNDANT, 0.0, np.empty(0, np.intp)
    elif found.proved:
        status = Status.CONVERGED
    elif max_nodes is not None and found.nodes >= max_nodes:
        status = Status.NODE_LIMIT
    elif time.perf_counter() - began >= time_limit:
        status = Status.TIME_LIMIT
    else:
        status = Status.PRECISION_LIMIT
    coef = centre + rows.basis.T @ found.coef
    answer = Answer(coef, status, found.nodes, rows.basis.collinear(), lower_bound=bound)
    return Proof(answer, tuple(redundant.tolist()))


def judge_l0(problem: L0, coef: Floats, proof: Proof, tol: float | None = None) -> Certificate:
    """Hold `coef` against what a search found and proved."""
    X, y, _ = whole = problem.rows.whole()
    found, weights = proof.answer, whole.row_weights()
    assert found.lower_bound is not None
    objective = exact_objective(problem, coef)
    best = min(coef, found.coef, key=partial(exact_objective, problem))
    r = compensated.residuals(X, y, best)
    least, kept = problem.objective_from(r, best), problem.kept(r) & (weights > 0)
    yardstick = Yardstick.at(np.square, whole.take(np.flatnonzero(kept)), best)

    def cost(noise: Floats) -> float:
        return float(weights[kept] @ (noise * (2 * np.abs(r[kept]) + noise)))

    ordinary, full = yardstick.noises(np.abs(X[kept]) @ np.abs(best) + np.abs(y[kept]))
    allowance = Allowance(least, cost(full), cost(ordinary) * yardstick.well_scaled)
    moved = compensated.residuals(X, 0 * y, coef, -best)[weights > 0]
    bound, distance = min(found.lower_bound, least), np.abs(moved).max() / yardstick.scale
    findings = Findings(objective, bound, objective - bound, objective - least, distance, allowance)
    limit = ROUNDING if found.converged else found.message
    certificate = findings.certificate(_RELATIVE_TOLERANCE * least, tol, limit)
    return replace(certificate, redundant=proof.redundant)


def exact_objective(problem: Problem, coef: Floats) -> float:
    """The objective, from residuals in which nothing is lost to cancellation."""
    return problem.objective_from(compensated.residuals(problem.X, problem.y, coef), coef)


def _has_offset(problem: L0, start: Floats) -> bool:
    """Whether the response is far larger than residuals that are more than its rounding."""
    r = compensated.residuals(problem.X, problem.y, start)
    kept = problem.kept(r)
    size, residual = (np.median(np.abs(values[kept])) for values in (problem.y, r))
    return bool(_ROUNDED * size < residual < size / _OFFSET)
