"""The state of a depth-first search, held in arrays so that it can pause after any node."""

from typing import NamedTuple

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.compiling import strict_kernel

# The columns of `Stack.nodes`. A node must keep NEED more rows out of `free[:N_FREE]`. Those it
# has kept are in the factor at LEVEL, but for ENTRY, which is a row or one of the codes below.
LEVEL, N_FREE, NEED, ENTRY = range(4)
BOX = -1  # the node is a box of coefficients
FROM_BOX = -2  # the node takes over the rows that a box left undecided
SAME_FIT = -3  # the node has the factor of the node visited just before it


class Stack(NamedTuple):
    """The open nodes. A node reorders only its own part of `free`, so all can share it."""

    nodes: Indices
    bounds: Floats  # a lower bound for each node
    free: Indices
    factors: Floats  # one for each level of the path to the current node
    orders: Indices
    scratch: Floats  # three numbers for each row


def new_stack(n: int, p: int, keep: int, roots: int, entry: int, splits: int) -> Stack:
    """A stack of `roots` nodes with all rows free, and room for `splits` nested boxes."""
    size = roots + splits + n - keep + 2
    nodes = np.empty((size, 4), np.intp)
    nodes[:roots] = 0, n, keep, entry
    orders = np.empty((8, p), np.intp)
    orders[0] = range(p)
    factors = np.zeros((8, p + 1, p + 1))
    return Stack(nodes, np.zeros(size), np.arange(n), factors, orders, np.empty((3, n)))


def deepened(stack: Stack) -> Stack:
    """The same stack with room for twice as many levels."""
    factors = np.concatenate([stack.factors, stack.factors])
    return stack._replace(factors=factors, orders=np.concatenate([stack.orders, stack.orders]))


@strict_kernel
def node_at(nodes: Indices, at: int) -> tuple[int, int, int, int]:
    """The node at one place of the stack."""
    return nodes[at, LEVEL], nodes[at, N_FREE], nodes[at, NEED], nodes[at, ENTRY]


@strict_kernel
def set_node(nodes: Indices, at: int, level: int, n_free: int, need: int, entry: int) -> None:
    """Write the node at one place of the stack."""
    nodes[at, LEVEL], nodes[at, N_FREE] = level, n_free
    nodes[at, NEED], nodes[at, ENTRY] = need, entry


@strict_kernel
def descend(factors: Floats, orders: Indices, level: int) -> int:
    """Copy a level's factor to the next one, and return that level."""
    p = orders.shape[1]
    for i in range(p + 1):
        for j in range(p + 1):
            factors[level + 1, i, j] = factors[level, i, j]
    for j in range(p):
        orders[level + 1, j] = orders[level, j]
    return level + 1


@strict_kernel
def same_row(X: Floats, y: Floats, first: int, second: int) -> bool:
    """Whether two rows are copies of each other."""
    same = y[first] == y[second]
    for j in range(X.shape[1]):
        same &= X[first, j] == X[second, j]
    return same


@strict_kernel
def smallest(values: Floats, n: int, count: int) -> tuple[float, float]:
    """The sum and the last of the `count` smallest of `values[:n]`, which get reordered."""
    low, high, target = 0, n - 1, count - 1
    while low < high:
        pivot, i, j = values[target], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < target:
            low = i
        if target < i:
            high = j
    total = 0.0
    for i in range(count):
        total += values[i]
    return total, values[target]
