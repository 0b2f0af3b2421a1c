"""The simplex method of Barrodale and Roberts, for a lasso whose loss has a kink.

The N residuals and the coefficients are all variables, tied by r + A·b = y. Each costs its value
times one slope below zero and another above. At a vertex N of them are basic, and the others are
zero. The tableau has a row for each of those: how the basic ones change as it rises.

A pivot frees the variable along whose edge the cost falls most steeply, and follows that edge
through any changes of sign, until the cost would rise. The basis carries over to the next problem.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from cvx_robust.irls.wide.columns import HIGH, L2, LOW, Restricted
from cvx_robust.numerics.arrays import Floats, Indices, Mask, dense
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.order import order_statistics

_JITTER = 1e-11  # of a typical y: it parts tied residuals, on which pivots would stall
_LEAST_PIVOT = 1e-10  # among columns of length 1
_LEAST_DESCENT = 1e-13  # of the sizes of an edge and of the slopes: what is more than rounding


class Vertex(NamedTuple):
    """The basic `columns`, and as many `rows` through which they fit."""

    columns: Indices
    rows: Indices

    def among(self, kept: Mask) -> "Vertex":
        """The same vertex, once the columns that are not `kept` have left the set."""
        return Vertex(np.flatnonzero(kept).searchsorted(self.columns), self.rows)


ORIGIN = Vertex(np.empty(0, np.intp), np.empty(0, np.intp))


def suits_simplex(problem: Restricted) -> bool:
    """Whether every cost is linear on each side of zero."""
    if problem.dual_range[2] or problem.table[L2].any():
        return False
    bounds = problem.table[[LOW, HIGH]]
    return bool(((bounds == 0) | np.isinf(bounds)).all())


def solve(problem: Restricted, start: Vertex, most: int) -> tuple[Vertex, Floats, Floats, int]:
    """The optimal vertex, its b, the slopes u of the rows' losses, and the number of pivots."""
    (l1, _, low, high, lengths), y, weights = problem.table, problem.y, problem.weights
    At, n = dense(problem.At) / lengths[:, None], len(y)
    # Variables 0 to N − 1 are the residuals. A bound is an infinite slope.
    costs = np.hstack([
        np.outer(problem.dual_range[:2], weights),
        np.where([low < 0, high > 0], [-l1, l1] / lengths, [[-np.inf], [np.inf]]),
    ])  # fmt: skip
    basic, is_idle = np.arange(n), np.ones(n + len(At), dtype=bool)
    basic[start.rows] = n + start.columns
    is_idle[basic] = False
    idle = np.flatnonzero(is_idle)
    jitter = _JITTER * problem.typical * np.sin(np.arange(1.0, n + 1) ** 2)
    tableau = _tableau(At, y + jitter, start, idle)
    values, work = -tableau[-1], np.empty((4, max(n, len(At))))
    below, above = costs[0, basic], costs[1, basic]
    slopes = np.where(np.isinf(below) | ((values > 0) & np.isfinite(above)), above, below)
    pivots = _pivot_to_optimum(tableau[:-1], values, slopes, basic, idle, costs, work, most)

    is_column = basic >= n
    vertex = Vertex(basic[is_column] - n, idle[idle < n])
    b, u = np.zeros(len(At)), np.zeros(n)
    u[basic[~is_column]] = slopes[~is_column]
    is_high, is_low = u == costs[1, :n], u == costs[0, :n]
    if len(vertex.rows):
        factors = dgetrf(At[np.ix_(*vertex)])[:2]
        b[vertex.columns] = dgetrs(*factors, y[vertex.rows], trans=1)[0]
        u[vertex.rows] = dgetrs(*factors, slopes[is_column] - At[vertex.columns] @ u)[0]
    b[np.abs(b) <= 1e-3 * _JITTER * np.abs(b).max(initial=0.0)] = 0.0
    bottom, top, _ = problem.dual_range
    u = np.where(is_high, top, np.where(is_low, bottom, u / weights)).clip(bottom, top)
    return vertex, (b / lengths).clip(low, high), u, pivots


def _tableau(At: Floats, y: Floats, vertex: Vertex, idle: Indices) -> Floats:
    """The rows of the `idle` variables, and then one for y."""
    n, k = len(y), len(vertex.rows)
    tableau = np.zeros((len(idle) + 1, n))
    tableau[np.arange(k), idle[:k]] = -1.0
    tableau[k:-1], tableau[-1] = -At[idle[k:] - n], -y
    if k:
        changes = dgetrs(*dgetrf(At[np.ix_(*vertex)])[:2], tableau[:, vertex.rows].T, trans=1)[0].T
        tableau -= changes @ At[vertex.columns]
        tableau[:, vertex.rows] = changes
    return tableau


@kernel
def _pivot_to_optimum(
    tableau: Floats,
    values: Floats,
    slopes: Floats,
    basic: Indices,
    idle: Indices,
    costs: Floats,
    work: Floats,
    most: int,
) -> int:
    """`values` and `slopes` are those of the `basic` variables. Returns the number of pivots."""
    entering = leaving = -1
    for pivots in range(most):
        entering, descent = _eliminate_and_price(
            tableau, entering, leaving, slopes, idle, costs, work[0]
        )
        if entering < 0:
            return pivots
        edge, sign = tableau[entering], np.sign(descent)
        leaving, length = _follow(edge, sign, abs(descent), values, slopes, basic, costs, work)
        if leaving < 0:
            return pivots
        basic[leaving], idle[entering] = idle[entering], basic[leaving]
        values[leaving], slopes[leaving] = sign * length, costs[int(sign > 0), basic[leaving]]
        pivot, edge[leaving] = edge[leaving], 1.0
        for i in range(len(edge)):
            edge[i] /= pivot
    return most


@kernel
def _eliminate_and_price(
    tableau: Floats,
    entered: int,
    left: int,
    slopes: Floats,
    idle: Indices,
    costs: Floats,
    edge: Floats,
) -> tuple[int, float]:
    """Finish the last pivot and, in that pass, find the steepest edge and its signed descent."""
    size = 0.0
    for i in range(len(slopes)):
        edge[i] = tableau[entered, i] if entered >= 0 else 0.0
        size += slopes[i] * slopes[i]
    best, steepest, descent = -1, _LEAST_DESCENT**2 * size / len(slopes), 0.0
    for j in range(len(tableau)):
        row, factor, pull, length = tableau[j], 0.0, 0.0, 1.0
        if entered >= 0 and j != entered:
            factor, row[left] = row[left], 0.0
        for i in range(len(row)):
            row[i] = change = row[i] - factor * edge[i]
            pull -= slopes[i] * change
            length += change * change
        excess = pull - min(max(pull, costs[0, idle[j]]), costs[1, idle[j]])
        if excess * excess > steepest * length:
            best, steepest, descent = j, excess * excess / length, excess
    return best, descent


@kernel
def _follow(
    edge: Floats,
    sign: float,
    descent: float,
    values: Floats,
    slopes: Floats,
    basic: Indices,
    costs: Floats,
    work: Floats,
) -> tuple[int, float]:
    """Move to the lowest point of an edge. Returns the variable that is zero there, and how far."""
    reached, lengths, rises, count = work[1], work[2], work[3], 0
    for i in range(len(edge)):
        change, low, high = sign * edge[i], costs[0, basic[i]], costs[1, basic[i]]
        reached[i] = np.inf
        if abs(change) > _LEAST_PIVOT and slopes[i] != (high if change > 0 else low):
            reached[i] = lengths[count] = max(-values[i] / change, 0.0)
            rises[count] = min(abs(change) * (high - low), 2 * descent)
            count += 1
    if not count:
        return -1, 0.0
    length, leaving = order_statistics(lengths[:count], rises[:count], descent)[0], -1
    for i in range(len(edge)):
        values[i] += sign * length * edge[i]
        if reached[i] < length:
            slopes[i] = costs[int(sign * edge[i] > 0), basic[i]]
        elif reached[i] == length and (leaving < 0 or abs(edge[i]) > abs(edge[leaving])):
            leaving = i
    return leaving, length
