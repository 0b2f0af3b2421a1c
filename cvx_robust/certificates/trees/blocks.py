"""A lower bound for searches that cannot finish: blocks of rows, each with a fit of its own."""

import math

import numpy as np

from cvx_robust.certificates.trees.factor import absorb
from cvx_robust.certificates.trees.nodes import descend
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.compiling import strict_kernel

_MAX_BLOCK = 18  # rows; all subsets of a block may have to be tried


class Blocks:
    """Finds each block's least sum of squares for every number of kept rows, in ever larger blocks.

    With f(b, j) that sum for j rows of block b, any price λ on a kept row gives the bound
    λ·keep + Σ over b of min over j of (f(b, j) − λ·j).
    """

    def __init__(self, X: Floats, y: Floats, keep: int) -> None:
        self.X, self.y, self.keep, self.lower_bound = X, y, keep, 0.0
        self._start(min(X.shape[1] * len(y) // keep + 2, _MAX_BLOCK))

    def _start(self, size: int) -> None:
        n, p = self.X.shape
        self.size, self.solved = size, 0
        self.sums = np.zeros((math.ceil(n / size), size + 1))
        self.exhausted = size > _MAX_BLOCK or size * self.keep <= p * n

    def advance(self, effort: int) -> None:
        """Solve blocks for about this effort. The bound rises when all of one size are solved."""
        (n, p), count = self.X.shape, len(self.sums)
        while effort > 0 and self.solved < count and not self.exhausted:
            factors = np.zeros((self.size + 2, p + 1, p + 1))
            orders = np.tile(np.arange(p), (self.size + 2, 1))
            rows = np.arange(self.solved, n, count)  # each block gets its share of bad rows
            sums = self.sums[self.solved]
            subsets = _enumerate(self.X, self.y, rows, factors, orders, rows.copy(), sums)
            effort -= 10**4 + 4 * subsets * (p + 2) ** 2
            self.solved += 1
        if self.solved == count:
            self.lower_bound = max(self.lower_bound, self._combine())
            self._start(self.size + 2)

    def _combine(self) -> float:
        """The bound at the price at which the blocks together keep `keep` rows."""
        sizes = np.arange(self.size + 1)
        low, high = -700.0, 700.0  # logarithms of the price
        for _ in range(24):
            middle = (low + high) / 2
            too_few = (self.sums - np.exp(middle) * sizes).argmin(axis=1).sum() < self.keep
            low, high = (middle, high) if too_few else (low, middle)
        kept = (self.sums - np.exp(low) * sizes).argmin(axis=1)
        chosen = np.take_along_axis(self.sums, kept[:, None], axis=1)
        return float(chosen.sum() + np.exp(low) * (self.keep - kept.sum()))


@strict_kernel
def _enumerate(
    X: Floats,
    y: Floats,
    rows: Indices,
    factors: Floats,
    orders: Indices,
    path: Indices,
    sums: Floats,
) -> int:
    """Store the least residual sum of squares of any j of the rows, and count the subsets tried."""
    p, n = X.shape[1], len(rows)
    for j in range(1, len(sums)):
        sums[j] = np.inf
    size = following = subsets = 0
    while size > 0 or following < n:
        if following < n and factors[size, p, p] < sums[size + n - following]:
            path[size] = following
            size = descend(factors, orders, size)
            absorb(factors[size], orders[size], X, y, rows[following])
            sums[size] = min(sums[size], factors[size, p, p])
            following, subsets = following + 1, subsets + 1
        elif size > 0:
            size -= 1
            following = path[size] + 1
        else:
            break
    return subsets
