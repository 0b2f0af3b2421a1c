"""M and GM fits that the exact convex solver makes: the L1 loss, and Huber's with a penalty."""

import math
from typing import Any

import numpy as np

from cvx_robust.data.rows import Rows, divide_rows
from cvx_robust.data.validation import whole_number
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score, joined
from cvx_robust.irls.convex import solve_convex
from cvx_robust.numerics import loss_formulas
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems import scales
from cvx_robust.problems.formulations import LAD, ConvexProblem, Huber

_ROUNDS = 200


def problem_at(rows: Rows, score: Score, scale: float, penalty: dict[str, Any]) -> ConvexProblem:
    """The problem that an L1 or Huber fit of any form minimises at a fixed scale."""
    X, y, weights = rows.X, rows.y, rows.weights
    if score.prior is not None:
        weights = score.prior * rows.whole().row_weights()
    if score.spread is not None:  # Σ v²·ρ(r/(s·v)) is Huber's sum for rows divided by v
        X, y = divide_rows(X, score.spread), y / score.spread
        weights = score.spread**2 * (1.0 if weights is None else weights)
    if weights is not rows.weights:
        rows = Rows(X, y, weights)
    if score.loss.name == "l1":
        return LAD(rows, None, **penalty)
    return Huber(rows, None, score.loss.c * scale, **penalty)


def solve_with_scale(
    data: Data,
    Y: Floats,
    score: Score,
    settings: dict[str, Any],
    penalty: dict[str, Any],
    max_iter: int | None,
) -> Estimates:
    """Solve exactly at a scale, and find the scale that its own residuals give back."""
    if score.loss.name != "l1" and score.loss.kind != loss_formulas.HUBER:
        raise ValueError(
            f"l1, l2 and bounds need the loss 'huber' or 'l1', not {score.loss.name!r}"
        )
    if data.rows.is_dask:
        raise ValueError("on Dask data, use method='lad' or 'bpdn' for the L1 loss and penalties")
    if score.loss.name == "l1":
        score.covariance = "quantile"
    limit = None if max_iter is None else whole_number(max_iter, "max_iter")
    each = (data.rows.with_response(y) for y in Y)
    return joined([_solve_one(rows, data.step, score, settings, penalty, limit) for rows in each])


def _solve_one(
    rows: Rows,
    step: float,
    score: Score,
    settings: dict[str, Any],
    penalty: dict[str, Any],
    limit: int | None,
) -> Estimates:
    n, given = rows.n_observations, settings["scale"]
    dof = rows.total_weight * (1 - rows.p / n if n > rows.p and not penalty else 1.0)
    rule = scales.named(given, score.loss, dof).on(rows, step)
    spread = scales.estimate(scales.Scale(scales.MAD_CENTERED), rows.y, rows.weights)
    spread = max(spread, 1e-3 * np.abs(rows.y).mean() if spread < 1e-100 else 0.0, step, 1e-100)
    floor = max(1e-13 * spread, 1e-15 * rows.quantile(np.abs(rows.y), 0.5))
    scale = given if isinstance(given, float) else spread
    coef, n_iter, tried = None, 0, []
    for _ in range(_ROUNDS):
        answer = solve_convex(problem_at(rows, score, scale, penalty), limit, coef)
        coef, n_iter = answer.coef, n_iter + answer.n_iter
        found = max(scales.estimate(rule, rows.residuals(coef), rows.weights, scale), floor)
        settled = score.loss.name == "l1" or abs(found - scale) <= 1e-9 * scale + floor
        if settled or not answer.converged:
            break
        tried.append((math.log(scale), math.log(found / scale)))
        scale = math.exp(_next_guess(tried))
    converged = np.array([settled and answer.converged])
    scale = found if score.loss.name == "l1" else scale
    outcome = np.array([scale]), converged, np.array([n_iter]), answer.collinear
    return Estimates(answer.coef[None], *outcome, score, settings | penalty)


def _next_guess(tried: list[tuple[float, float]]) -> float:
    """A secant step towards a zero excess, bisecting where that leaves the known bracket."""
    (before, old), (now, excess) = tried[max(len(tried) - 2, 0)], tried[-1]
    slope = (excess - old) / (now - before) if now != before else -1.0
    guess = now + excess / min(max(-slope, 0.2), 1e3)
    below = max((x for x, e in tried if e > 0), default=-math.inf)
    above = min((x for x, e in tried if e < 0), default=math.inf)
    bracketed = math.isfinite(below) and math.isfinite(above)
    return (below + above) / 2 if bracketed and not below < guess < above else guess
