"""The proximal Newton method for a working set, under any loss.

Each step minimises a model of the objective that keeps the penalty P as it is:

    −uᵀA·d + ½ (A·d)ᵀ D (A·d) + P(b + d).

Here u holds the slopes of the rows' losses. D is their curvature where they are quadratic, and
elsewhere damping·u/r, which is the weight of IRLS at a damping of 1 and Newton's at 0. Coordinate
descent finds the model's support, and one linear solve there its minimum. A line search follows.

A loss with a kink, or nearly one, is softened by a width around the last u. Minimising and
softening again is the method of multipliers, as in `irls.newton`.
"""

import numpy as np

from cvx_robust.irls.wide.columns import (
    HIGH,
    L1,
    L2,
    LOW,
    ROUNDING,
    Packed,
    Restricted,
    add_column,
    column_curvature,
    column_dot,
    imbalance,
)
from cvx_robust.irls.wide.support import improve_on_support
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.linear import clip
from cvx_robust.problems.terms import DualRange

# The lines of the rows' table. MODEL is the model's slope, u − D·A·d, and MOVE is A·d.
WEIGHT, R, SLOPE, CURVATURE, MODEL, MOVE, ONE = range(7)

_SWEEPS = 8  # of coordinate descent, in a step
_SETTLED = 1e-7  # of the first sweep's gain: coordinate descent has solved the model by itself
_ROUGH_DAMPINGS, _FIRST_DAMPING, _LEAST_DAMPING = (1.0, 0.5, 0.3), 0.003, 1e-14
_NARROWING = 0.2  # of the width, from stage to stage
_STAGES = 40
_FIRST_STEPS, _STAGE_STEPS = 25, 100


def minimise(problem: Restricted, b: Floats, u: Floats, most: int) -> tuple[Floats, int]:
    """Move b to the optimum, near which the slopes are u. Returns those there, and the steps."""
    low, high, softness = problem.dual_range
    rows = _rows_at(problem, b)
    steps, floor = 0, ROUNDING * problem.typical
    width = 0.0 if softness else _NARROWING * problem.typical / (high - low)
    for stage in range(_STAGES):
        rows[R] += width * u
        limit = min(most - steps, _STAGE_STEPS if stage or width else _FIRST_STEPS)
        taken = _descend(problem, (low, high, softness + width), rows, b, limit)
        before, u, steps = u, (rows[R] / (softness + width)).clip(low, high), steps + taken
        rows[R] -= width * before
        if steps == most or (taken < limit and width * np.abs(u - before).max() <= floor):
            break
        if not (stage or width):  # the first steps did not suffice, so the loss is nearly a kink
            width = problem.typical / (high - low)
        width = max(_NARROWING * width, floor / (high - low)) * (width > softness)
    return u, steps


def approach(problem: Restricted, b: Floats) -> Floats:
    """Move b roughly towards the optimum by coordinate descent alone. Returns the slopes there."""
    low, high, softness = problem.dual_range
    loss = low, high, softness or _NARROWING * problem.typical / (high - low)
    A, rows, (move, curvature) = problem.packed(), _rows_at(problem, b), np.empty((2, len(b)))
    for damping in _ROUGH_DAMPINGS:
        _linearise(rows, loss, damping)
        _coordinate_descent(A, problem.table, rows, b, move, curvature)
        _advance(A, problem.table, rows, loss, b, move)
    return (rows[R] / loss[2]).clip(low, high)


def _rows_at(problem: Restricted, b: Floats) -> Floats:
    rows = np.ones((ONE + 1, len(problem.y)))
    rows[WEIGHT], rows[R] = problem.weights, problem.residuals(b)
    return rows


def _descend(problem: Restricted, loss: DualRange, rows: Floats, b: Floats, most: int) -> int:
    """Take steps on a loss without a kink, until the slopes balance. Returns their number."""
    A, table = problem.packed(), problem.table
    move, curvature, damping = np.empty(len(b)), np.empty(len(b)), _FIRST_DAMPING
    for steps in range(most):
        _linearise(rows, loss, damping)
        if imbalance(A, table, b, rows[SLOPE]) <= 1:
            return steps
        if not _coordinate_descent(A, table, rows, b, move, curvature):
            improve_on_support(problem, rows[CURVATURE], rows[MODEL], b, move)
        damping = _next_damping(damping, _advance(A, table, rows, loss, b, move))
    return most


def _next_damping(damping: float, length: float) -> float:
    """Less after a whole step, so that the last ones converge quadratically; more after a short."""
    if length == 1:
        return max(damping * min(damping, 0.05), _LEAST_DAMPING)
    return damping if length > 0.3 else min(max(3 * damping, damping**0.5), 1.0)


@kernel
def _linearise(rows: Floats, loss: DualRange, damping: float) -> None:
    low, high, softness = loss
    for i in range(rows.shape[1]):
        weight, r = rows[WEIGHT, i], rows[R, i]
        u = clip(r / softness, low, high)
        rows[SLOPE, i] = rows[MODEL, i] = weight * u
        rows[CURVATURE, i] = weight * (1 / softness if low < u < high else damping * u / r)


@kernel
def _coordinate_descent(
    A: Packed, table: Floats, rows: Floats, b: Floats, move: Floats, curvature: Floats
) -> bool:
    """Lower the model from a move of 0, mostly on its support. Returns whether that settled."""
    first = 0.0
    for j in range(len(b)):
        move[j] = curvature[j] = 0.0
    for sweep in range(_SWEEPS):
        gain = 0.0
        for j in range(len(b)):
            l1, coef = table[L1, j], b[j] + move[j]
            if coef == 0 and sweep % 4:
                continue
            pull = column_dot(A, j, rows[MODEL]) - table[L2, j] * coef
            if coef == 0 and abs(pull) <= l1:
                continue
            h = curvature[j] or column_curvature(A, j, rows[CURVATURE]) + table[L2, j] + 1e-300
            new = clip(-b[j], move[j] + (pull - l1) / h, move[j] + (pull + l1) / h)
            new = clip(new, table[LOW, j] - b[j], table[HIGH, j] - b[j])
            add_column(A, j, move[j] - new, rows[CURVATURE], rows[MODEL])
            gain += h * (new - move[j]) ** 2
            move[j], curvature[j] = new, h
        first = first or gain
        if gain <= _SETTLED * first:
            return True
    return False


@kernel
def _advance(
    A: Packed, table: Floats, rows: Floats, loss: DualRange, b: Floats, move: Floats
) -> float:
    """Take the whole move if that surely descends, and else its best share, which is returned.

    Only derivatives are compared, since outliers swamp the objective itself.
    """
    for i in range(rows.shape[1]):
        rows[MOVE, i] = 0.0
    for j in range(len(b)):
        if move[j]:
            add_column(A, j, move[j], rows[ONE], rows[MOVE])
    short, length = 0.0, 1.0
    halfway = _derivative(table, rows, loss, b, move, 0.5)
    if halfway + _derivative(table, rows, loss, b, move, 1.0) > 0:
        for _ in range(200):
            middle = (short + length) / 2
            rising = _derivative(table, rows, loss, b, move, middle) > 0
            short, length = (short, middle) if rising else (middle, length)
            if length - short < 1e-3 * length:
                break
    for j in range(len(b)):
        b[j] = clip(b[j] + length * move[j], table[LOW, j], table[HIGH, j])
    for i in range(rows.shape[1]):
        rows[R, i] -= length * rows[MOVE, i]
    return length


@kernel
def _derivative(
    table: Floats, rows: Floats, loss: DualRange, b: Floats, move: Floats, length: float
) -> float:
    """That of the objective along the move, just before this length."""
    low, high, softness = loss
    total = 0.0
    for i in range(rows.shape[1]):
        u = clip((rows[R, i] - length * rows[MOVE, i]) / softness, low, high)
        total -= rows[WEIGHT, i] * u * rows[MOVE, i]
    for j in range(len(b)):
        coef = b[j] + length * move[j]
        total += move[j] * (table[L1, j] * np.sign(coef or b[j]) + table[L2, j] * coef)
    return total
