"""Branching on rows: each is kept or dropped."""

from cvx_robust.certificates.trees.factor import absorb, absorb_rows, predict
from cvx_robust.certificates.trees.nodes import (
    BOX,
    LEVEL,
    SAME_FIT,
    Stack,
    descend,
    node_at,
    same_row,
    set_node,
    smallest,
)
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.compiling import strict_kernel

_BATCH = 32  # rows absorbed between looks at the cutoff and the budget


@strict_kernel
def branch_on_rows(
    X: Floats, y: Floats, stack: Stack, top: int, cutoff: float, effort: int, max_nodes: int
) -> tuple[int, int, int, bool]:
    """Visit nodes until a box or a leaf below `cutoff` is on top, or a budget or the levels end.

    Returns the new top, the effort and nodes left, and whether the top is such a leaf. Where the
    kept rows give no hint, rows that come last in X are branched on first.
    """
    nodes, bounds, free, factors, orders, scratch = stack
    squares, hats, values = scratch[0], scratch[1], scratch[2]
    p = X.shape[1]
    while top >= 0 and effort > 0 and max_nodes > 0:
        level, n_free, need, entry = node_at(nodes, top)
        if entry == BOX or level + 2 >= len(factors):
            break
        max_nodes -= 1
        effort -= 8 * (p + 2) ** 2
        if entry != SAME_FIT:
            level = descend(factors, orders, level)
        R, order = factors[level], orders[level]
        if entry >= 0:
            absorb(R, order, X, y, entry)
        if max(bounds[top], R[p, p]) >= cutoff or need > n_free:
            top -= 1
            continue
        if need == 0:
            set_node(nodes, top, level, n_free, need, SAME_FIT)
            return top, effort, max_nodes, True
        if need == n_free:
            if top > 0 and nodes[top - 1, LEVEL] == level:  # the node below shares this factor
                level = descend(factors, orders, level)
            rest = max(n_free - _BATCH, 0)
            absorb_rows(factors[level], orders[level], X, y, free[rest:n_free])
            effort -= 4 * (n_free - rest) * (p + 2) ** 2
            set_node(nodes, top, level, rest, rest, SAME_FIT)
            continue
        if entry != SAME_FIT:
            predict(R, order, X, y, free[:n_free], squares, hats)
            effort -= n_free * (p + 2) ** 2
        effort -= 16 * n_free
        n_free, dearest = _drop_dear_rows(free, n_free, squares, hats, cutoff - R[p, p])
        if need >= n_free:
            set_node(nodes, top, level, n_free, need, SAME_FIT)
            continue

        # Each row to be kept may lean on an equal share of the rows kept so far.
        for i in range(n_free):
            values[i] = squares[free[i]] / (1 + need * hats[free[i]])
        bound = max(bounds[top], R[p, p] + smallest(values, n_free, need)[0])
        if bound >= cutoff:
            top -= 1
            continue

        # Keep the dearest row, or else drop all its copies: to keep one is to keep this one.
        n_others = _copies_last(X, y, free, n_free, dearest)
        set_node(nodes, top, level, n_free - 1, need - 1, free[n_free - 1])
        set_node(nodes, top + 1, level, n_others, need, SAME_FIT)
        bounds[top] = bounds[top + 1] = bound
        top += 1
    return top, effort, max_nodes, False


@strict_kernel
def _drop_dear_rows(
    free: Indices, n_free: int, squares: Floats, hats: Floats, room: float
) -> tuple[int, int]:
    """Drop the rows that cannot be kept even alone. Returns how many are left, and the dearest."""
    dearest, highest = 0, -1.0
    for i in range(n_free - 1, -1, -1):
        row = free[i]
        increase = squares[row] / (1 + hats[row])
        if increase >= room:
            n_free -= 1
            free[i], free[n_free] = free[n_free], row
        elif increase > highest or (increase == highest and row > dearest):
            dearest, highest = row, increase
    return n_free, dearest


@strict_kernel
def _copies_last(X: Floats, y: Floats, free: Indices, n_free: int, row: int) -> int:
    """Move a row and its copies to the end of the free rows, and count the others."""
    for i in range(n_free - 1, -1, -1):
        if y[free[i]] == y[row] and same_row(X, y, free[i], row):
            n_free -= 1
            free[i], free[n_free] = free[n_free], free[i]
    return n_free
