"""M-estimates as convex problems: the L1 loss and Huber's, and the search for their scale."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust import losses
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import Rows, divide_rows
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score, joined
from cvx_robust.estimators.limits import LEAST_FACTOR
from cvx_robust.numerics import loss_formulas
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems import scales
from cvx_robust.problems.formulations import LAD, ConvexProblem, Huber
from cvx_robust.solving.continuation import Continuation

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit
    from cvx_robust.estimators.methods.base import Method

SCHEMES = ("weights", "residuals", "pseudo", "huber-kleiner")
SCALES = ("mad", "mad-centered", "std", "proposal2")

_ROUNDS = 200
_SAME_SCALE = 1e-9  # relative; each solve is exact, so this is the whole error of the fit
_LEAST_OF_SPREAD, _LEAST_OF_SIZE = 1e-13, 1e-15  # of y: the rounding error of a residual


def problem_at(rows: Rows, score: Score, scale: float, penalty: dict[str, Any]) -> ConvexProblem:
    """The problem that an L1 or Huber fit of any form minimises at a fixed scale."""
    if not score.is_l1 and score.loss.kind != loss_formulas.HUBER:
        raise ValueError(
            f"penalties and constraints need the loss 'huber' or 'l1', not {score.loss.name!r}"
        )
    if not score.is_plain:  # Σ v²·ρ(r/(s·v)) is Huber's sum for rows divided by v
        X, y = rows.X, rows.y
        if score.spread is not None:
            X, y = divide_rows(X, score.spread), y / score.spread
        rows = Rows(X, y, score.loss_weights(rows))
    if score.is_l1:
        return LAD(rows, None, **penalty)
    return Huber(rows, None, score.loss.c * scale, **penalty)


def equivalent_problem(fit: "Fit") -> ConvexProblem | None:
    """The problem that an M-estimate minimises at its final scale, if it is one of ours."""
    rows, score = fit.data.rows, fit.score
    if score.is_l1 or score.loss.kind == loss_formulas.HUBER:
        return problem_at(rows, score, fit.estimated_scale, fit.penalty)
    # As the scale vanishes Fair's loss becomes L1, and a fit through every row suits any loss.
    if not fit.scale and (score.loss.kind == loss_formulas.FAIR or not fit.is_outlier.any()):
        return problem_at(rows, replace(score, loss=losses.get("l1")), 0.0, {})
    return None


def solve_with_scale(
    method: "Method",
    score: Score,
    settings: dict[str, Any],
    penalty: dict[str, Any],
    data: Data,
    Y: Floats,
) -> Estimates:
    """Solve exactly at a scale, and find the scale that its own residuals give back."""
    others = Message(Keyword("method", "="), "'lad' or 'bpdn'")
    data.refuse_dask(Message("on Dask data, use ", others, " for the L1 loss and penalties"))
    if len(Y) > 1:
        each = [solve_with_scale(method, score, settings, penalty, data, y[None]) for y in Y]
        return joined(each)
    rows, given = data.rows_for(Y[0]), settings["scale"]
    n = rows.n_observations
    dof = rows.total_weight * (1 - rows.p / n if n > rows.p and not penalty else 1.0)
    rule = scales.named(given, score.loss, dof).on(rows, data.step)
    spread, floor = _spread_and_floor(rows, data.step)
    scale = given if isinstance(given, float) else spread
    problem, first = problem_at(rows, score, scale, penalty), scale
    solver, n_iter, tried = Continuation(method.max_iter), 0, []
    for _ in range(_ROUNDS):
        answer = solver.solve(problem.with_scale(scale / first))
        coef, n_iter = answer.coef, n_iter + answer.n_iter
        found = max(scales.estimate(rule, rows.residuals(coef), rows.weights, scale), floor)
        if score.is_l1:  # its minimiser does not depend on the scale
            scale = found
        settled = abs(found - scale) <= _SAME_SCALE * scale + floor
        if settled or not answer.converged:
            break
        tried.append((math.log(scale), math.log(found / scale)))
        scale = math.exp(_next_guess(tried))
    return Estimates(
        method,
        score,
        settings | penalty,
        coef=answer.coef[None],
        scale=np.array([scale]),
        converged=np.array([settled and answer.converged]),
        n_iter=np.array([n_iter]),
        collinear=answer.collinear,
    )


def _spread_and_floor(rows: Rows, step: float) -> tuple[float, float]:
    """The spread of y, from which the scale starts, and the scale that is only rounding error."""
    sizes = np.abs(rows.y)
    spread = scales.estimate(scales.Scale(scales.MAD_CENTERED), rows.y, rows.weights)
    if spread < LEAST_FACTOR:  # most responses are equal, and any small start will do
        spread = 1e-3 * sizes.mean()
    spread = max(spread, step, LEAST_FACTOR)
    return spread, max(_LEAST_OF_SPREAD * spread, _LEAST_OF_SIZE * rows.quantile(sizes, 0.5))


def _next_guess(tried: list[tuple[float, float]]) -> float:
    """A secant step towards a zero excess, bisecting where that leaves the known bracket."""
    (before, old), (now, excess) = tried[max(len(tried) - 2, 0)], tried[-1]
    slope = (excess - old) / (now - before) if now != before else -1.0
    guess = now + excess / min(max(-slope, 0.2), 1e3)
    below = max((x for x, e in tried if e > 0), default=-math.inf)
    above = min((x for x, e in tried if e < 0), default=math.inf)
    bracketed = math.isfinite(below) and math.isfinite(above)
    return (below + above) / 2 if bracketed and not below < guess < above else guess
