"""Conjugate gradients, and a preconditioner for the Laplacian of a weighted graph.

Eliminating a node joins all its neighbours, which soon fills an exact factorisation. Here a random
tree with the same expectation stands in for each such clique, so the number of edges never grows
(Kyng and Sachdeva). Unlike a diagonal, that also serves weights of very different sizes.
"""

from collections.abc import Callable

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.compiling import kernel

_GOLDEN = 0.6180339887498949  # its multiples are evenly spread modulo 1, and the same in each run


class ApproximateCholesky:
    """For edges between `ends`, of shape (2, edges). The last of the nodes is held at zero."""

    def __init__(self, ends: Indices, weights: Floats, n_nodes: int) -> None:
        degrees = np.bincount(ends.ravel(), minlength=n_nodes)[:-1]
        self.order = np.argsort(degrees, kind="stable")
        ranked = np.append(np.argsort(self.order), n_nodes - 1)[ends]
        self.starts, self.pivots, room = np.zeros(n_nodes, np.intp), np.empty(n_nodes - 1), 4
        while True:
            self.rows, self.shares = (np.empty(room * len(weights), t) for t in (np.int32, float))
            edges = ranked.min(axis=0), ranked.max(axis=0), weights.copy()
            work = np.full((3, n_nodes), -1), np.empty(n_nodes)
            if _eliminate(*edges, *work, self.starts, self.rows, self.shares, self.pivots):
                return
            room *= 3

    def solve(self, right: Floats) -> Floats:
        """For each column."""
        work, solved = np.zeros((len(right) + 1, right.shape[1])), np.empty(right.shape)
        right.take(self.order, 0, work[:-1], "clip")
        _substitute(self.starts, self.rows, self.shares, self.pivots, work)
        solved[self.order] = work[:-1]
        return solved


def conjugate_gradients(
    times: Callable[[Floats], Floats],
    guess: Callable[[Floats], Floats],
    right: Floats,
    tol: float,
    most_steps: int,
) -> tuple[Floats, bool]:
    """Solve for each column, and say whether the relative error is `tol` in the matrix's norm.

    `times` multiplies by the matrix, and `guess` by something like its inverse.
    """
    x, rest, direction = np.zeros(right.shape), right.copy(), guess(right)
    size = np.einsum("ij,ij->j", rest, direction)
    enough = tol * tol * size
    for _ in range(most_steps):
        if not (is_open := size > enough).any():
            break
        image = times(direction)
        curvature = np.einsum("ij,ij->j", direction, image)
        length = np.divide(size, curvature, np.zeros(len(size)), where=is_open & (curvature > 0))
        x += length * direction
        rest -= np.multiply(image, length, out=image)
        better, last = guess(rest), size
        size = np.einsum("ij,ij->j", rest, better) * (length > 0)
        direction *= np.divide(size, last, np.zeros(len(size)), where=is_open)
        direction += better
    return x, not (size > enough).any()


@kernel
def _eliminate(
    links: Indices,
    far: Indices,
    weights: Floats,
    work: Indices,
    tails: Floats,
    starts: Indices,
    rows: Indices,
    shares: Floats,
    pivots: Floats,
) -> bool:
    """Each edge is listed at its earlier node, which `links` holds at first. False: no room."""
    heads, marks, edges, chance = work[0], work[1], work[2], 0.0
    for edge in range(len(links)):
        node = links[edge]
        if node != far[edge] and weights[edge] > 0:
            links[edge], heads[node] = heads[node], edge
    for node in range(len(pivots)):
        count, edge, first = 0, heads[node], starts[node]
        while edge >= 0:  # merge parallel edges
            if marks[far[edge]] < 0:
                marks[far[edge]], edges[count] = edge, edge
                count += 1
            else:
                weights[marks[far[edge]]] += weights[edge]
            edge = links[edge]
        if first + count > len(rows):
            return False
        _sort_by(weights, edges[:count])
        total = 0.0
        for j in range(count - 1, -1, -1):
            tails[j], total = total, total + weights[edges[j]]
        starts[node + 1], pivots[node] = first + count, total
        for j in range(count):
            edge = edges[j]
            marks[far[edge]], rows[first + j], shares[first + j] = (
                -1,
                far[edge],
                weights[edge] / total,
            )
        for j in range(count - 1):  # join each neighbour to a heavier one, drawn by its weight
            edge, low, high, chance = edges[j], j, count - 1, (chance + _GOLDEN) % 1.0
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if tails[middle] > chance * tails[j] else (low, middle)
            earlier = min(far[edge], rows[first + high])
            far[edge], weights[edge] = (
                max(far[edge], rows[first + high]),
                shares[first + j] * tails[j],
            )
            links[edge], heads[earlier] = heads[earlier], edge
    return True


@kernel
def _sort_by(keys: Floats, items: Indices) -> None:
    """Shell's sort, in rising order of the items' keys."""
    gap = len(items)
    while gap > 1:
        gap = (gap + 1) // 3
        for i in range(gap, len(items)):
            item, place = items[i], i
            while place >= gap and keys[items[place - gap]] > keys[item]:
                items[place] = items[place - gap]
                place -= gap
            items[place] = item


@kernel
def _substitute(starts: Indices, rows: Indices, shares: Floats, pivots: Floats, x: Floats) -> None:
    for node in range(len(pivots)):
        for entry in range(starts[node], starts[node + 1]):
            row, share = np.uint64(rows[entry]), shares[entry]
            for j in range(x.shape[1]):
                x[row, j] += share * x[node, j]
    for node in range(len(pivots), -1, -1):
        inverse = 1 / pivots[node] if node < len(pivots) and pivots[node] > 0 else 0.0
        for j in range(x.shape[1]):
            x[node, j] *= inverse
        for entry in range(starts[node], starts[min(node + 1, len(pivots))]):
            row, share = np.uint64(rows[entry]), shares[entry]
            for j in range(x.shape[1]):
                x[node, j] += share * x[row, j]
