"""The rows of a convex problem as Newton's method sees them: each kink softened to a width.

A row of softness s, whose dual value was u₀ when the stage began, gets the softness w = max(s,
width) and the dual value

    u(r) = clip((r + (w − s)·u₀)/w, low, high) = clip(SLOPE·r + SHIFT, low, high).

A row is free while u lies inside its range, and only free rows have curvature. The rows are the
columns of one table, whose first five lines are their `Term`.
"""

import numpy as np

from cvx_robust.numerics.arrays import EPS, Floats
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.linear import clip
from cvx_robust.numerics.order import order_statistics
from cvx_robust.problems.terms import DualRange

# DUAL and CURVATURE are u and du/dr times the weight. MOVE is a change of the fitted values.
LINES = 11
TARGET, WEIGHT, LOW, HIGH, SOFTNESS, R, SLOPE, SHIFT, DUAL, CURVATURE, MOVE = range(LINES)

_ENOUGH_DESCENT = 0.1  # of the first slope along a step: what a line search may leave
_EXACT_DESCENT = 1e-4  # and what it may leave where it must land on a row
_TRIALS = 120  # enough to bisect the whole range of float64 on a log scale


@kernel
def fill(table: Floats, y: Floats, weights: Floats, dual_range: DualRange, extra: Floats) -> None:
    """Write the rows of data, which may have no `weights`, and then the `extra` ones."""
    for i in range(len(y)):
        table[TARGET, i] = y[i]
        table[WEIGHT, i] = weights[i] if len(weights) else 1.0
    for line in range(3):
        for i in range(len(y)):
            table[LOW + line, i] = dual_range[line]
    for line in range(len(extra)):
        for i in range(extra.shape[1]):
            table[line, len(y) + i] = extra[line, i]


@kernel
def restart(table: Floats, n_data: int, tied: float) -> float:
    """Take the residuals from the fitted values in MOVE; returns the typical one above `tied`."""
    n = table.shape[1]
    centre = (table[LOW, 0] + table[HIGH, 0]) / 2
    for i in range(n):
        table[R, i] = table[TARGET, i] - table[MOVE, i]
    for i in range(n):
        table[SLOPE, i] = 0.0
        table[SHIFT, i] = centre if i < n_data else 0.0
    sizes, count = table[MOVE], 0
    for i in range(0, n, (n_data >> 5) | 1):
        sizes[count] = abs(table[R, i])
        count += sizes[count] > tied and table[WEIGHT, i] > 0
    return order_statistics(sizes[:count], sizes[:0], count / 2)[0] if count else 1e6 * tied


@kernel
def soften(table: Floats, width: float) -> None:
    """Begin a stage: give each hard row the softness `width`, centred on its present u."""
    r, low, high, softness = table[R], table[LOW], table[HIGH], table[SOFTNESS]
    slope, shift = table[SLOPE], table[SHIFT]
    for i in range(len(r)):
        u = clip(r[i] * slope[i] + shift[i], low[i], high[i])
        total = width if width > 2 * softness[i] else softness[i]
        slope[i] = 1.0 / total
        shift[i] = (total - softness[i]) * slope[i] * u


@kernel
def linearise(table: Floats, predict: bool) -> tuple[float, float, float]:
    """Write DUAL and CURVATURE. To `predict` is to assume that no free row has left its range.

    Returns the number of free rows, the size of the gradient's terms, and the total curvature.
    """
    r, low, high, weight = table[R], table[LOW], table[HIGH], table[WEIGHT]
    slope, shift, dual, curvature = table[SLOPE], table[SHIFT], table[DUAL], table[CURVATURE]
    kept = 0.0 if predict else np.inf
    n_free = terms = total_curvature = 0.0
    for i in range(len(r)):
        w, k, offset = weight[i], slope[i], shift[i]
        room = 1e300 * (curvature[i] > kept)
        z = r[i] * k + offset
        u = clip(z, low[i] - room, high[i] + room)
        free = w * (u == z)  # products of masks vectorise well, and branches do not
        dual[i], curvature[i] = w * u, free * k
        n_free += free > 0
        terms += w * abs(u) + free * abs(offset)
        total_curvature += free * k
    return n_free, terms, total_curvature


@kernel
def violation(table: Floats, width: float) -> float:
    """The root mean square distance of the softened rows from their true conditions."""
    r, low, high, softness = table[R], table[LOW], table[HIGH], table[SOFTNESS]
    slope, shift, weight = table[SLOPE], table[SHIFT], table[WEIGHT]
    squares = count = 0.0
    inverse = 1.0 / width
    for i in range(len(r)):
        least, most, soft = low[i], high[i], softness[i]
        u = clip(r[i] * slope[i] + shift[i], least, most)
        off = r[i] - soft * u
        unsure = ((u < most) | (off < 0)) & ((u > least) | (off > 0))
        counted = 1.0 * (unsure & (width > 2 * soft) & (weight[i] > 0))
        squares += (counted * off * inverse) ** 2
        count += counted
    return width * np.sqrt(squares / max(count, 1.0))


@kernel
def line_search(
    table: Floats,
    folded: tuple[float, float],
    length: float,
    initial: float,
    exact: bool,
    noise: float,
) -> float:
    """A multiple of MOVE at which little of the `initial` descent, if that is known, is left.

    The search is Newton's from `length`, within a bracket. `folded` is the descent and curvature
    of the rows that are not in the table. A step in a direction without curvature must be `exact`,
    to land on the row that ends it and not on a plateau beyond. A descent within `noise` is none,
    or a flat direction would be followed for ever.
    """
    r, low, high, weight = table[R], table[LOW], table[HIGH], table[WEIGHT]
    slope, shift, move = table[SLOPE], table[SHIFT], table[MOVE]
    short, long = 0.0, np.inf
    trial = length if initial > 0 else 0.0
    for turn in range(_TRIALS):
        descent, curvature = folded[0] - trial * folded[1], folded[1]
        for i in range(len(r)):
            z = (r[i] - trial * move[i]) * slope[i] + shift[i]
            u, weighted_move = clip(z, low[i], high[i]), weight[i] * move[i]
            descent += weighted_move * u
            curvature += weighted_move * move[i] * slope[i] * (u == z)
        if trial == 0:
            if not descent > 0:
                break
            initial, trial = descent, length
            continue
        level = abs(descent) <= (_EXACT_DESCENT if exact else _ENOUGH_DESCENT) * initial + noise
        flat = initial > 100 * noise and curvature * trial < _EXACT_DESCENT * initial
        if level and not (exact and flat):
            return trial
        if descent > 0 and not level:
            short = trial
        else:
            long = trial
        trial += descent / curvature
        if turn % 4 == 3 or not short < trial < min(long, 100 * max(short, length)):
            middle = long / 4 if short == 0 else np.sqrt(short) * np.sqrt(long)
            trial = 4 * short if long == np.inf else middle
        if short > long * (1 - 4 * EPS):
            break
    return short
