"""The exact finishing step of the convex problems: reweighting with 0/1 weights.

Each row costs w·max(u·r − softness·u²/2) over low ≤ u ≤ high. Where the softness is at least a
`width`, Newton's method with a line search ends at the exact optimum (Madsen and Nielsen): its
step is least squares on the rows whose u lies inside the interval. Harder rows are softened to the
width, around their last u. That is the method of multipliers, which ends after finitely many
stages however many rows tie.
"""

import numpy as np

from cvx_robust.irls.gram import update_gram
from cvx_robust.numerics.arrays import EPS, Floats, Matrix
from cvx_robust.numerics.compiling import allocating_kernel, kernel
from cvx_robust.numerics.linear import (
    add_multiple,
    assign,
    clip,
    dot,
    factorise,
    fitted,
    moments,
    substitute,
    suits_kernels,
)
from cvx_robust.numerics.order import least_size, order_statistics

OPTIMAL, ROUGH, OUT_OF_REACH, OUT_OF_STEPS = range(4)

# The forces on b balance when their sum is this share of their sizes.
_LEAST_SLACK, _MOST_SLACK = 1e-12, 1e-8

# The lines of the work table, which has one column per row. u = clip(r·STIFFNESS + SHIFT).
Y, WEIGHT, LOW, HIGH, SOFTNESS, R, STIFFNESS, SHIFT, FORCE, CURVATURE, IN_GRAM, MOVE = range(12)


def newton(
    Qt: Matrix,
    y: Floats,
    weights: Floats,
    shape: tuple[float, float, float],
    extra: Floats,
    folded: Floats,
    b: Floats,
    enough: int,
    reach: float,
    max_steps: int,
) -> tuple[int, int, float]:
    """Move `b` to the optimum. Returns the status, the number of steps and the last width.

    The rows of data share one (low, high, softness) `shape`. The last columns of Qt are penalty
    rows, with their first five table lines in `extra`. `folded` is empty, or holds the Hessian of
    the rows that were screened out above their descent direction at `b`. The search stops early,
    as ROUGH, when only `enough` rows are undecided, or when b moves further than `reach`.
    """
    p, n = Qt.shape
    table, square, vectors = np.empty((12, n)), np.empty((2, p + 1, p)), np.empty((4, p))
    gram, hessian, factor = square[0], square[1, :p], np.empty((p, p + 1))
    descent, step, moved, pull = vectors[0], vectors[1], vectors[2], vectors[3]
    _fill(table, y, weights, shape, extra, moved)
    fitted(Qt, b, table[MOVE])
    farthest, least = dot(b, b), least_size(y) ** 2 or 1e-200
    width = _restart(table, len(y), 1e-12 * np.sqrt(farthest + least))
    width *= 0.2 if len(folded) else 1.0  # a screen is several times as wide as b's error
    _soften(table, width)
    opening, fresh, predict, settled, slack, steps = True, True, False, False, _LEAST_SLACK, 0
    for _ in range(3 * max_steps + 100):
        n_free, force, stiffness = _linearise(table, predict)
        moments(Qt, table[FORCE], descent)
        force += _add_pull(folded, moved, pull, descent)
        rounding = 4 * EPS * np.sqrt(p * (farthest + least))
        balanced = np.sqrt(dot(descent, descent)) <= slack * force + 1e-9 * rounding * stiffness
        if width < rounding / 8 and shape[2] < rounding:  # b has outgrown the width
            width, fresh, predict = 1e-3 * np.sqrt(farthest + least), True, False
            _soften(table, width)
            continue
        if balanced and predict:
            predict = False
            continue
        if balanced or (settled and n_free > 2 * p):
            off = _violation(table, width)
            detour = farthest > 9 * (dot(b, b) + least)
            if detour and off <= 1e3 * rounding:  # shed the rounding that it brought
                fitted(Qt, b, table[MOVE])
                farthest, settled, fresh = dot(b, b), False, True
                tied = 1e-12 * np.sqrt(farthest) + 10 * rounding
                width = min(width, _restart(table, len(y), tied))
                _soften(table, width)
                continue
            if off > rounding / 2:
                if n_free <= enough and (len(folded) or not opening):
                    return ROUGH, steps, width
                # With many free rows, dropping most of them is quick. Near a vertex, each
                # dropped row costs a step, and the same rows are likely to stay.
                near_vertex = n_free <= 3 * p
                predict, fresh = near_vertex or off < 0.1 * width, True
                narrower = min(off if near_vertex else 0.3 * off, 0.6 * width)
                width = max(narrower, 1e-3 * width, rounding / 4)
                _soften(table, width)
                settled, opening, slack = False, False, _LEAST_SLACK
                continue
            if balanced:
                return OPTIMAL, steps, width
        if steps == max_steps:
            break
        steps += 1
        update_gram(Qt, table[CURVATURE], table[IN_GRAM], gram, fresh)
        _add_hessians(gram[:p], folded, hessian)
        stand_in = 1e-13 * table[WEIGHT, : len(y)].sum() / (len(y) * max(width, shape[2]))
        weak = factorise(hessian, 1e-13, stand_in, factor)
        substitute(factor, descent, step)
        fitted(Qt, step, table[MOVE])
        size = np.sqrt(dot(step, step))
        first = min(1.0, 2 * max(width, shape[2]) / size) if weak else 1.0
        initial = 0.0 if predict else dot(descent, step)
        noise = 1e-14 * force * size
        length = _line_search(table, folded, pull, step, first, initial, weak > 0, noise)
        if length == 0 and not predict and slack == _MOST_SLACK:
            break
        if length == 0 or (length * size < 1e-3 * width and not fresh):  # rounding hides the way on
            slack = min(slack * (2.0 if length or predict else 100.0), _MOST_SLACK)
        add_multiple(b, length, step)
        add_multiple(moved, length, step)
        add_multiple(table[R], -length, table[MOVE])
        if dot(moved, moved) > reach * reach:
            return OUT_OF_REACH, steps, width
        settled = not (weak or predict) and max(length, 1.0) * size < 0.25 * width
        farthest, predict, fresh = max(farthest, dot(b, b)), False, False
        if opening and length * size > 16 * max(width, shape[2]):  # the first guess was too narrow
            width, fresh = length * size / 4, True
            _soften(table, width)
    return OUT_OF_STEPS, steps, width


@kernel
def _fill(
    table: Floats,
    y: Floats,
    weights: Floats,
    shape: tuple[float, float, float],
    extra: Floats,
    moved: Floats,
) -> None:
    for i in range(len(y)):
        table[Y, i], table[WEIGHT, i] = y[i], weights[i] if len(weights) else 1.0
    for line in range(3):
        for i in range(len(y)):
            table[LOW + line, i] = shape[line]
    for line in range(len(extra)):
        for i in range(extra.shape[1]):
            table[line, len(y) + i] = extra[line, i]
    for j in range(len(moved)):
        moved[j] = 0.0


@kernel
def _restart(table: Floats, n_data: int, tied: float) -> float:
    """Take the residuals from the fitted values in MOVE; returns the typical one above `tied`."""
    n = table.shape[1]
    centre = (table[LOW, 0] + table[HIGH, 0]) / 2
    for i in range(n):
        table[R, i] = table[Y, i] - table[MOVE, i]
    for i in range(n):
        table[STIFFNESS, i], table[SHIFT, i] = 0.0, centre if i < n_data else 0.0
    sizes, count = table[MOVE], 0
    for i in range(0, n, (n_data >> 5) | 1):
        sizes[count] = abs(table[R, i])
        count += sizes[count] > tied and table[WEIGHT, i] > 0
    return order_statistics(sizes[:count], sizes[:0], count / 2)[0] if count else 1e6 * tied


@kernel
def _soften(table: Floats, width: float) -> None:
    """Begin a stage: give each hard row the softness `width`, centred on its present u."""
    r, low, high, softness = table[R], table[LOW], table[HIGH], table[SOFTNESS]
    stiffness, shift = table[STIFFNESS], table[SHIFT]
    for i in range(len(r)):
        u = clip(r[i] * stiffness[i] + shift[i], low[i], high[i])
        total = width if width > 2 * softness[i] else softness[i]
        stiffness[i] = 1.0 / total
        shift[i] = (total - softness[i]) * stiffness[i] * u


@kernel
def _linearise(table: Floats, predict: bool) -> tuple[float, float, float]:
    """Each row's force and curvature. To `predict` is to assume that no free row has left."""
    r, low, high, weight = table[R], table[LOW], table[HIGH], table[WEIGHT]
    stiffness, shift, force, curvature = (
        table[STIFFNESS],
        table[SHIFT],
        table[FORCE],
        table[CURVATURE],
    )
    kept = 0.0 if predict else np.inf
    n_free = total_force = total_curvature = 0.0
    for i in range(len(r)):
        w, k, offset, room = weight[i], stiffness[i], shift[i], 1e300 * (curvature[i] > kept)
        z = r[i] * k + offset
        u = clip(z, low[i] - room, high[i] + room)
        share = w * (u == z)  # products of masks vectorise well, and branches do not
        force[i], curvature[i] = w * u, share * k
        n_free += share > 0
        total_force += w * abs(u) + share * abs(offset)
        total_curvature += share * k
    return n_free, total_force, total_curvature


@kernel
def _violation(table: Floats, width: float) -> float:
    """The root mean square distance of the softened rows from their true conditions."""
    r, low, high, softness = table[R], table[LOW], table[HIGH], table[SOFTNESS]
    stiffness, shift, weight = table[STIFFNESS], table[SHIFT], table[WEIGHT]
    squares = count = 0.0
    inverse = 1.0 / width
    for i in range(len(r)):
        least, most, soft = low[i], high[i], softness[i]
        u = clip(r[i] * stiffness[i] + shift[i], least, most)
        off = r[i] - soft * u
        unsure = ((u < most) | (off < 0)) & ((u > least) | (off > 0))
        counted = 1.0 * (unsure & (width > 2 * soft) & (weight[i] > 0))
        squares += (counted * off * inverse) ** 2
        count += counted
    return width * np.sqrt(squares / max(count, 1.0))


@kernel
def _add_pull(folded: Floats, moved: Floats, pull: Floats, descent: Floats) -> float:
    """Add the folded rows' descent direction, kept in `pull`; returns the size of its terms."""
    size = 0.0
    for j in range(len(folded) - 1):
        spent = dot(folded[j], moved)
        pull[j] = folded[-1, j] - spent
        descent[j] += pull[j]
        size += abs(folded[-1, j]) + abs(spent)
    return size


@kernel
def _add_hessians(gram: Floats, folded: Floats, hessian: Floats) -> None:
    for j in range(len(gram)):
        assign(hessian[j], gram[j])
        if len(folded):
            add_multiple(hessian[j], 1.0, folded[j])


@kernel
def _line_search(
    table: Floats,
    folded: Floats,
    pull: Floats,
    step: Floats,
    length: float,
    initial: float,
    exact: bool,
    noise: float,
) -> float:
    """A length at which the descent along `step` is a tenth of the `initial` one, if known.

    A step in a direction without curvature must be `exact`, to land on the row that ends it and
    not on a plateau beyond. A descent within `noise` is none, or a flat direction would be
    followed for ever.
    """
    r, low, high, weight = table[R], table[LOW], table[HIGH], table[WEIGHT]
    stiffness, shift, move = table[STIFFNESS], table[SHIFT], table[MOVE]
    linear = quadratic = 0.0
    for j in range(len(folded) - 1):
        linear += pull[j] * step[j]
        quadratic += dot(folded[j], step) * step[j]
    short, long, trial = 0.0, np.inf, length if initial > 0 else 0.0
    for turn in range(120):
        descent, bend = linear - trial * quadratic, quadratic
        for i in range(len(r)):
            z = (r[i] - trial * move[i]) * stiffness[i] + shift[i]
            u, push = clip(z, low[i], high[i]), weight[i] * move[i]
            descent += push * u
            bend += push * move[i] * stiffness[i] * (u == z)
        if trial == 0:
            if not descent > 0:
                break
            initial, trial = descent, length
            continue
        level = abs(descent) <= (1e-4 if exact else 0.1) * initial + noise
        plateau = level and exact and initial > 100 * noise and bend * trial < 1e-4 * initial
        if level and not plateau:
            return trial
        if descent > 0 and not plateau:
            short = trial
        else:
            long = trial
        trial += descent / bend
        if turn % 4 == 3 or not short < trial < min(long, 100 * max(short, length)):
            if long == np.inf:
                trial = 4 * short
            elif short == 0:
                trial = long / 4
            else:
                trial = np.sqrt(short) * np.sqrt(long)
        if short > long * (1 - 4 * EPS):
            break
    return short


compiled_newton = allocating_kernel(newton)


def newton_for(Qt: Matrix):  # type: ignore[no-untyped-def]
    """`newton`, compiled whole, or interpreted around BLAS or sparse products."""
    return compiled_newton if suits_kernels(Qt) else newton
