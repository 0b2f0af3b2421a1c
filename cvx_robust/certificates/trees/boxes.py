"""Branching on coefficients: boxes are halved until they decide all but a few rows.

A point v = (z, t) with t > 0 stands for coef = centre + axes @ z / t, and its residuals are
`A @ v / t`. The faces of the cube |z| ≤ 1, 0 ≤ t ≤ 1 cover all coefficients, however large:
the face t = 1 those near the centre, and the 2p faces z[j] = ±1 the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from cvx_robust.certificates.trees.factor import absorb_rows, rank_with
from cvx_robust.certificates.trees.nodes import (
    BOX,
    FROM_BOX,
    Stack,
    descend,
    node_at,
    same_row,
    set_node,
    smallest,
)
from cvx_robust.numerics.arrays import EPS, Floats, Indices
from cvx_robust.numerics.compiling import strict_kernel

MAX_SPLITS = 400
_FEW_ROWS = 12  # undecided in a box: branching on them is cheaper than halving it
_THINNEST = 1e-8  # of the widest spread of X: a thinner direction is not stretched further
_NARROWEST = 2.0**-40  # of a side beside its midpoint; halving is exact down to here
_NEAR = 4.0  # the half-width of the face t = 1, in typical residuals


class Boxes(NamedTuple):
    """The coordinates of the boxes, and the box of each node on the stack."""

    basis: Floats  # [X, y] @ basis = A
    A: Floats
    errors: Floats  # bounds the rounding of each entry of A and of products with it
    mids: Floats
    radii: Floats
    rank: int  # that of the rows kept at some optimum


def new_boxes(X: Floats, y: Floats, keep: int, centre: Floats, scale: float) -> Boxes:
    """Coordinates in which the bulk of X is white, with the faces as the first 2p + 1 boxes."""
    n, p = X.shape
    sizes = np.abs(X).max(axis=1)
    bulk = X / np.maximum(sizes / (2 * np.median(sizes[sizes > 0])), 1)[:, None]
    _, spreads, directions = np.linalg.svd(bulk / math.sqrt(n), full_matrices=False)
    white = directions.T / np.maximum(spreads, _THINNEST * spreads[0])
    # Leverage rows fit only in a thin slab, which few boxes cover if it lies along their sides.
    rotation = np.linalg.svd(X / sizes.max() @ white, full_matrices=False).Vh.T
    basis = np.eye(p + 1)
    basis[:p, :p] = -_NEAR * scale * white @ rotation
    basis[:p, p] = -centre
    data = np.column_stack([X, y])
    mids, radii = np.zeros((2, 2 * p + 2 + MAX_SPLITS, p + 1))
    mids[: 2 * p + 1] = np.vstack([-np.eye(p, p + 1), np.eye(p + 1)])
    radii[: 2 * p + 1] = 1 - np.abs(mids[: 2 * p + 1])
    mids[: 2 * p, p] = radii[: 2 * p, p] = 0.5
    errors = (p + 2) * EPS * (np.abs(data) @ np.abs(basis))
    rank = rank_with(np.zeros((p + 1, p + 1)), np.arange(p), X, y, np.arange(n))
    return Boxes(basis, data @ basis, errors, mids, radii, min(rank, keep))


@strict_kernel
def _kept_bound(
    R: Floats, order: Indices, basis: Floats, mid: Floats, radius: Floats, work: Floats
) -> float:
    """A lower bound on the kept rows' sum of squares in a box, from its tangent at the middle."""
    p = len(order)
    slopes, row = work[0], work[1]
    for j in range(p + 1):
        slopes[j] = 0.0
    squares = error = 0.0
    for i in range(p + 1):
        last = R[i, p] if i < p else math.sqrt(R[p, p])
        value = 0.0
        for j in range(p + 1):
            row[j] = last * basis[p, j]
            size = abs(row[j])
            for column in range(i, p):
                term = R[i, column] * basis[order[column], j]
                row[j] += term
                size += abs(term)
            value += row[j] * mid[j]
            error += (p + 2) * EPS * size * (abs(mid[j]) + radius[j])
        squares += value * value
        for j in range(p + 1):
            slopes[j] += value * row[j]
    lowest = squares
    for j in range(p + 1):
        lowest -= abs(slopes[j]) * radius[j]
    norm = (lowest / math.sqrt(squares) - error) / (mid[p] + radius[p])
    return max(R[p, p], norm * norm) if 0 < norm < math.inf else R[p, p]


@strict_kernel
def _side_to_split(A: Floats, rows: Indices, mid: Floats, radius: Floats, votes: Floats) -> int:
    """The side that leaves the rows most in doubt, or -1. Each row has one vote to share out."""
    for j in range(len(mid)):
        votes[j] = 0.0
    for i in range(0, len(rows), 1 + len(rows) // 32):
        spread = 0.0
        for j in range(len(mid)):
            spread += abs(A[rows[i], j]) * radius[j]
        if spread > 0:
            for j in range(len(mid)):
                votes[j] += abs(A[rows[i], j]) * radius[j] / spread
    side, most = -1, 0.0
    for j in range(len(mid)):
        if votes[j] > most and radius[j] > _NARROWEST * abs(mid[j]):
            side, most = j, votes[j]
    return side


@strict_kernel
def _are_few(X: Floats, y: Floats, rows: Indices) -> bool:
    """Whether the rows are few enough to branch on, counting copies once."""
    distinct = np.empty(_FEW_ROWS, np.intp)
    count = 0
    for row in rows:
        i = 0
        while i < count and not (y[row] == y[distinct[i]] and same_row(X, y, row, distinct[i])):
            i += 1
        if i == _FEW_ROWS:
            return False
        distinct[i] = row
        count = max(count, i + 1)
    return True


@strict_kernel
def _square_ranges(
    A: Floats, errors: Floats, rows: Indices, mid: Floats, radius: Floats, scratch: Floats
) -> None:
    """Store each row's least squared residual in a box, its greatest, and the least again."""
    shrink = 1 / (mid[-1] + radius[-1])  # t at its largest understates all rows alike
    for i in range(len(rows)):
        row, value, spread = rows[i], 0.0, 0.0
        for j in range(len(mid)):
            value += A[row, j] * mid[j]
            spread += abs(A[row, j]) * radius[j] + errors[row, j] * (abs(mid[j]) + radius[j])
        low, high = shrink * (abs(value) - spread), shrink * (abs(value) + spread)
        scratch[0, i] = scratch[2, i] = low * low if low > 0 else 0.0
        scratch[1, i] = high * high if high < math.inf else math.inf


@strict_kernel
def _decide_rows(free: Indices, n_free: int, need: int, scratch: Floats) -> tuple[int, int]:
    """Order `free` as the open rows, those kept and those dropped; return where the first two end.

    A row is decided if it stays on one side of the trimming threshold throughout the box.
    """
    lows, highs, values = scratch[0], scratch[1], scratch[2]
    first_out = math.inf
    for i in range(need, n_free):  # `smallest` has left the larger lows here
        first_out = min(first_out, values[i])
    for i in range(n_free):
        values[i] = highs[i]
    last_in = smallest(values, n_free, need)[1]
    n_open = n_in = n_free
    for i in range(n_free - 1, -1, -1):
        row = free[i]
        if lows[i] > last_in or highs[i] < first_out:
            n_open -= 1
            free[i], free[n_open] = free[n_open], row
            if lows[i] > last_in:
                n_in -= 1
                free[n_open], free[n_in] = free[n_in], row
    return n_open, n_in


@strict_kernel
def branch_on_boxes(
    X: Floats,
    y: Floats,
    boxes: Boxes,
    stack: Stack,
    top: int,
    cutoff: float,
    effort: int,
    max_nodes: int,
) -> tuple[int, int, int]:
    """Visit boxes until the top node is no box, or a budget or the levels end.

    Returns the new top, and the effort and nodes left.
    """
    basis, A, errors, mids, radii, rank = boxes
    nodes, bounds, free, factors, orders, scratch = stack
    p = X.shape[1]
    work = np.empty((2, p + 1))
    while top >= 0 and effort > 0 and max_nodes > 0:
        level, n_free, need, entry = node_at(nodes, top)
        if entry != BOX or level + 2 >= len(factors):
            break
        max_nodes -= 1
        effort -= (p + 2) * (4 * (p + 2) ** 2 + 8 * n_free)
        mid, radius = mids[top], radii[top]

        _square_ranges(A, errors, free[:n_free], mid, radius, scratch)
        free_bound = smallest(scratch[2], n_free, need)[0]
        bound = free_bound + _kept_bound(factors[level], orders[level], basis, mid, radius, work)
        if bound >= cutoff:
            top -= 1
            continue

        n_open, n_in = _decide_rows(free, n_free, need, scratch)
        level = descend(factors, orders, level)
        absorb_rows(factors[level], orders[level], X, y, free[n_open:n_in])
        effort -= 4 * (n_in - n_open) * (p + 2) ** 2 + 16 * n_free
        need -= n_in - n_open

        # A row that adds rank is kept for nothing, so a box that drops all such rows can go.
        # This ends the search along directions that only a rare category can tell apart.
        trial = descend(factors, orders, level)
        if rank_with(factors[trial], orders[trial], X, y, free[:n_open]) < rank:
            top -= 1
            continue

        bounds[top] = max(bounds[top], bound)
        side = _side_to_split(A, free[:n_open], mid, radius, work[0])
        decided = need == 0 or need == n_open or _are_few(X, y, free[:n_open])
        if decided or side < 0 or level >= MAX_SPLITS:
            set_node(nodes, top, level, n_open, need, FROM_BOX)
            continue
        radius[side] /= 2
        for j in range(p + 1):
            mids[top + 1, j], radii[top + 1, j] = mid[j], radius[j]
        outwards = radius[side] if mid[side] > 0 and side < p else -radius[side]
        mids[top + 1, side] -= outwards  # the half nearer to the centre goes first
        mid[side] += outwards
        set_node(nodes, top, level, n_open, need, BOX)
        set_node(nodes, top + 1, level, n_open, need, BOX)
        bounds[top + 1] = bounds[top]
        top += 1
    return top, effort, max_nodes
