"""Newton's method, which ends at the exact optimum of a sum of terms.

With r = target − Q·b, and u(r) each row's dual value, the objective has

    descent direction (minus the gradient)   g = Qᵀ·(weight·u),
    Hessian                                  QᵀDQ, with D = weight·du/dr.

A row is free while its u lies inside its range, and only free rows have a D above zero. Where every
row has some softness, the objective is piecewise quadratic, and Newton steps with a line search
reach its minimum after finitely many changes of the free rows (Madsen and Nielsen). Each is least
squares on those rows. Harder rows are softened to a width, around their last u; see
`softened_rows`. Minimising and softening again is the method of multipliers. It ends after finitely
many stages however many rows tie, when no softened row violates its true condition beyond rounding.
"""

from typing import NamedTuple

import numpy as np

from cvx_robust.irls.softened_rows import (
    CURVATURE,
    DUAL,
    LINES,
    MOVE,
    WEIGHT,
    R,
    fill,
    line_search,
    linearise,
    restart,
    soften,
    violation,
)
from cvx_robust.irls.step import CholeskyStep, Step
from cvx_robust.numerics.arrays import EPS, Floats, Matrix
from cvx_robust.numerics.compiling import allocating_kernel, inlined, kernel
from cvx_robust.numerics.linear import add_multiple, dot
from cvx_robust.numerics.order import least_size
from cvx_robust.problems.terms import DualRange

# ROUGH: so few rows are undecided that screening should take over. For a stage, OPTIMAL means that
# the softened problem is solved well enough.
OPTIMAL, ROUGH, OUT_OF_REACH, OUT_OF_STEPS = range(4)

# g counts as zero at this share of its terms. The slack grows where rounding stops the descent.
_LEAST_SLACK, _MOST_SLACK = 1e-12, 1e-8
_TIED = 1e-12  # of the fit's size: residuals that say nothing of the first width
_RESTART_WIDTH = 1e-3  # of the fit's size, once b has outgrown the width
_SCREENED_WIDTH = 0.2  # of the typical residual: a screen is several times as wide as b's error
_FLAT = 1e-13  # of one free row's curvature: what a direction without any is given
_DESCENT_NOISE = 1e-14  # of its terms: the rounding of the descent along a step
_NARROWING = 1e-3, 0.6  # the range of the next width over this one
_NEAR_ENOUGH = 0.25  # of the width: after a shorter step, few rows can still change sides
_TOO_NARROW = 16.0  # widths: a longer step shows that the first guess of the width was too small
_STALLED = 1e-3  # of the width: a shorter step on an updated factorisation is lost in rounding
_DETOUR = 9.0  # b² has been this many times its present size, and carries that rounding


class Work(NamedTuple):
    """The rows, and the vectors of length p. `b` has `moved` so far from its start.

    `folded` is empty, or holds the Hessian of the rows that were screened out, above their g at the
    start. `softness` is that of the first `n_data` rows, and `least` the least y² that is not zero.
    """

    table: Floats
    folded: Floats
    n_data: int
    softness: float
    least: float
    b: Floats
    moved: Floats
    descent: Floats
    folded_descent: Floats
    direction: Floats


class Limits(NamedTuple):
    """The search ends when at most `enough` rows are free, or b has moved beyond `reach`."""

    enough: int
    reach: float
    steps: int


class Stage(NamedTuple):
    """Where a stage ended. `size` is the largest that b² + `least` has been."""

    status: int
    steps: int
    width: float
    size: float
    n_free: float
    violation: float


@inlined
def newton(step: Step, work: Work, limits: Limits) -> tuple[int, int, float]:
    """Move `work.b` to the optimum. Returns the status, the number of steps and the last width."""
    table, b, screened = work.table, work.b, len(work.folded) > 0
    size = dot(b, b) + work.least
    step.fitted(b, table[MOVE])
    width = restart(table, work.n_data, _TIED * np.sqrt(size))
    width *= _SCREENED_WIDTH if screened else 1.0
    steps, opening, predict = 0, bool(np.True_), bool(np.False_)  # Numba compiles literals twice
    for _ in range(2 * limits.steps + 100):
        end = _minimise(step, work, limits, (steps, width, size), opening, predict)
        steps, width, size = end.steps, end.width, end.size
        rounding = _rounding(b, size)
        if end.status != OPTIMAL:
            return end.status, steps, width
        if _carries_rounding(work, size, end.violation):
            step.fitted(b, table[MOVE])
            size, predict = dot(b, b) + work.least, False
            tied = _TIED * np.sqrt(dot(b, b)) + 10 * rounding
            width = min(width, restart(table, work.n_data, tied))
        elif end.violation <= rounding / 2:
            return OPTIMAL, steps, width
        elif end.n_free <= limits.enough and (screened or not opening):
            return ROUGH, steps, width
        else:
            # With many free rows, dropping most of them is quick. Near a vertex, each dropped row
            # costs a step, and the same rows are likely to stay.
            near_vertex = end.n_free <= 3 * len(b)
            opening, predict = False, near_vertex or end.violation < 0.1 * width
            narrower = min(end.violation * (1.0 if near_vertex else 0.3), _NARROWING[1] * width)
            width = max(narrower, _NARROWING[0] * width, rounding / 4)
    return OUT_OF_STEPS, steps, width


@inlined
def _minimise(
    step: Step,
    work: Work,
    limits: Limits,
    start: tuple[int, float, float],
    opening: bool,
    predict: bool,
) -> Stage:
    """One stage: Newton steps on the softened rows, until g is zero or they are near enough.

    The `opening` stage may widen its first guess. To `predict` is to take the first step as if the
    last stage's free rows stayed free. `terms` is the size of what is summed in g, `afresh` asks
    for a new factorisation, and `settled` says that the last step was short.
    """
    table, b = work.table, work.b
    steps, width, size = start
    soften(table, width)
    afresh = opening or not work.softness  # a new width leaves soft rows as they were
    settled, slack = False, _LEAST_SLACK
    while True:
        n_free, terms, curvature = linearise(table, predict)
        step.moments(table[DUAL], work.descent)
        terms += _add_folded_descent(work)
        rounding = _rounding(b, size)
        if width < rounding / 8 and work.softness < rounding:  # b has outgrown the width
            width, afresh, predict = _RESTART_WIDTH * np.sqrt(size), True, False
            soften(table, width)
            continue
        balanced = _norm(work.descent) <= slack * terms + 1e-9 * rounding * curvature
        if balanced and predict:
            predict = False
            continue
        if balanced or (settled and n_free > 2 * len(b)):
            off = violation(table, width)
            if balanced or off > rounding / 2 or _carries_rounding(work, size, off):
                return Stage(OPTIMAL, steps, width, size, n_free, off)
        if steps == limits.steps:
            break

        steps += 1
        scale = max(width, work.softness)
        length, flat = _take_step(step, work, scale, terms, afresh, predict)
        if length == 0 and not predict and slack == _MOST_SLACK:
            break
        if _norm(work.moved) > limits.reach:
            return Stage(OUT_OF_REACH, steps, width, size, n_free, np.inf)
        full = _norm(work.direction)
        if length == 0 or (length * full < _STALLED * width and not afresh):
            slack = min(slack * (2.0 if length or predict else 100.0), _MOST_SLACK)
        settled = not (flat or predict) and max(length, 1.0) * full < _NEAR_ENOUGH * width
        size, predict, afresh = max(size, dot(b, b) + work.least), False, False
        if opening and length * full > _TOO_NARROW * scale:
            width, afresh = length * full / 4, True
            soften(table, width)
    return Stage(OUT_OF_STEPS, steps, width, size, n_free, np.inf)


@inlined
def _take_step(
    step: Step, work: Work, scale: float, terms: float, afresh: bool, predict: bool
) -> tuple[float, bool]:
    """Move b along Newton's direction. Returns the multiple taken, and whether any was flat."""
    table, direction = work.table, work.direction
    stand_in = _FLAT * table[WEIGHT, : work.n_data].sum() / (work.n_data * scale)
    flat = step.factorise(table[CURVATURE], afresh, work.folded, stand_in) > 0
    step.solve(work.descent, direction)
    step.fitted(direction, table[MOVE])

    full = _norm(direction)
    first = min(1.0, 2 * scale / full) if flat else 1.0
    initial = 0.0 if predict else dot(work.descent, direction)
    noise = _DESCENT_NOISE * terms * full
    length = line_search(table, _folded_along(work), first, initial, flat, noise)
    add_multiple(work.b, length, direction)
    add_multiple(work.moved, length, direction)
    add_multiple(table[R], -length, table[MOVE])
    return length, flat


@inlined
def _norm(vector: Floats) -> float:
    return np.sqrt(dot(vector, vector))


@inlined
def _rounding(b: Floats, size: float) -> float:
    """The rounding error of a residual."""
    return 4 * EPS * np.sqrt(len(b) * size)


@inlined
def _carries_rounding(work: Work, size: float, off: float) -> bool:
    """Whether what is left is the rounding of a detour, which fresh residuals will shed."""
    is_detour = size - work.least > _DETOUR * (dot(work.b, work.b) + work.least)
    return is_detour and off <= 1e3 * _rounding(work.b, size)


@kernel
def _add_folded_descent(work: Work) -> float:
    """Add the folded rows' share of g. Returns the size of its terms."""
    folded, terms = work.folded, 0.0
    for j in range(len(folded) - 1):
        spent = dot(folded[j], work.moved)
        work.folded_descent[j] = folded[-1, j] - spent
        work.descent[j] += work.folded_descent[j]
        terms += abs(folded[-1, j]) + abs(spent)
    return terms


@kernel
def _folded_along(work: Work) -> tuple[float, float]:
    """The folded rows' descent and curvature along the direction."""
    descent = curvature = 0.0
    for j in range(len(work.folded) - 1):
        descent += work.folded_descent[j] * work.direction[j]
        curvature += dot(work.folded[j], work.direction) * work.direction[j]
    return descent, curvature


def solve_rows(
    Qt: Matrix,
    y: Floats,
    weights: Floats,
    dual_range: DualRange,
    extra: Floats,
    folded: Floats,
    b: Floats,
    limits: tuple[int, float, int],
) -> tuple[int, int, float]:
    """`newton` by Cholesky steps.

    The last columns of Qt are penalty rows, with their first five table lines in `extra`.
    """
    p, n = Qt.shape
    table, vectors = np.empty((LINES + 1, n)), np.zeros((4, p))
    step = CholeskyStep(Qt, table[LINES], np.empty((p + 1, p)), np.empty((p, p + 1)))
    fill(table, y, weights, dual_range, extra)
    least = least_size(y) ** 2 or 1e-200
    moved, descent, folded_descent, direction = vectors[0], vectors[1], vectors[2], vectors[3]
    work = Work(
        table, folded, len(y), dual_range[2], least, b, moved, descent, folded_descent, direction
    )
    return newton(step, work, Limits(limits[0], limits[1], limits[2]))


solve_rows_compiled = allocating_kernel(solve_rows)
