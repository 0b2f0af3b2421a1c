"""Screening: set aside the rows whose piece of the loss is safe (Portnoy and Koenker).

A row's loss is linear or quadratic between its kinks, which lie at r = softness·low and
softness·high. So while a row far from both stays on its piece, its loss after a move d of b is
exactly

    loss(r) − u·qᵀd + curvature·(qᵀd)²/2,

where q is its row of the whitened design, b the coefficients there, and the curvature 1/softness or
0. All such rows fold into one quadratic: −gᵀd + dᵀHd/2, with g = Σ weight·u·q and H = Σ
weight·curvature·qqᵀ. The near rows and that quadratic make a small problem. Its minimiser is that
of the whole problem if no folded row has strayed from its piece, which one more pass checks.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from cvx_robust.data.rows import Block, Rows, stack, take_rows
from cvx_robust.numerics.arrays import Floats, Indices, Mask, Matrix
from cvx_robust.numerics.compiling import allocating_kernel
from cvx_robust.numerics.implicit import squared_lengths
from cvx_robust.numerics.linear import clip, weighted_gram
from cvx_robust.numerics.whitening import Basis
from cvx_robust.problems.terms import DualRange

_SAME_FOR_ALL = np.empty(0)
_WILD = 100.0  # times the squared length of all rows together: a row that the basis has missed


class Screen(NamedTuple):
    """A row is near if its residual is within `radius` of a kink of the loss.

    With `by_leverage`, the radius grows with the row's length in the coordinates of `basis`, as
    the error of its fitted value does. A basis of None means that the rows are in them already.
    With `residuals_for_y`, the near rows come with their residuals in place of y.
    """

    dual_range: DualRange
    basis: Basis | None
    radius: float
    by_leverage: bool
    residuals_for_y: bool = False

    def coordinates(self, X: Floats) -> Floats:
        """Qᵀ for these rows."""
        return X.T if self.basis is None else self.basis.transposed(X)

    def fold(self, rows: Rows, residuals: Matrix) -> tuple[Block, Floats]:
        """The near rows, and for the rest H, with g as one more row."""
        near, (descent, hessian) = rows.gather(self._fold_block, residuals)
        if not len(near.y):  # the solvers need a row, and one of zeros changes nothing
            near = Block(np.zeros((1, rows.p)), np.zeros(1), None)
        if self.basis is not None and not self._transforms():
            descent, hessian = descent @ self.basis.T, self.basis.T.T @ hessian @ self.basis.T
        return near, np.vstack([hessian, descent])

    def strays(self, rows: Rows, before: Matrix, after: Matrix) -> int:
        """How many of the folded rows have changed side."""
        return sum(rows.map(self._count_strays, before, after))

    def wild_rows(self, rows: Rows) -> Block:
        """The rows that each outweigh all others in some direction, which the basis must know."""
        return stack(rows.map(partial(self._wild_in, rows.total_weight)))

    def _wild_in(self, total_weight: float, block: Block) -> Block:
        return block.take(
            np.flatnonzero(outweighing(block, self.coordinates(block.X), total_weight))
        )

    def _transforms(self) -> bool:
        return self.by_leverage or (self.basis is not None and not self.basis.is_well_conditioned)

    def _stretch(self, Qt: Floats) -> Floats:
        if not self.by_leverage:
            return _SAME_FOR_ALL
        return np.sqrt(squared_lengths(Qt) / len(Qt))

    def _fold_block(self, block: Block, residuals: Floats) -> tuple[Block, Floats, Floats]:
        X = self.coordinates(block.X).T if self._transforms() else block.X
        near, dual, curvature = classify(
            residuals, self.dual_range, self.radius, self._stretch(X.T)
        )
        if block.weights is not None:
            dual *= block.weights
            near = near[block.weights[near] > 0]
        hessian = np.zeros((X.shape[1], X.shape[1]))
        if softness := self.dual_range[2]:
            weights = curvature if block.weights is None else curvature * block.weights
            hessian = weighted_gram(X, weights) / softness
        block = block._replace(y=residuals) if self.residuals_for_y else block
        return block.take(near), dual @ X, hessian

    def _count_strays(self, block: Block, before: Floats, after: Floats) -> int:
        crossed = crossings(before, after, self.dual_range)
        if block.weights is not None:
            crossed = crossed[block.weights[crossed] > 0]
        stretch = _SAME_FOR_ALL
        if self.by_leverage:
            stretch = self._stretch(self.coordinates(take_rows(block.X, crossed)))
        near, _, _ = classify(before[crossed], self.dual_range, self.radius, stretch)
        return len(crossed) - len(near)


def outweighing(block: Block, Qt: Floats, total_weight: float) -> Mask:
    """The rows that are far longer, in these coordinates, than all rows together should be."""
    squares = squared_lengths(Qt)
    return (squares if block.weights is None else squares * block.weights) > _WILD * total_weight


@allocating_kernel
def classify(
    residuals: Floats, dual_range: DualRange, radius: float, stretch: Floats
) -> tuple[Indices, Floats, Floats]:
    """The near rows; and for the others the dual value, and 1 where it is quadratic."""
    low, high, softness = dual_range
    n = len(residuals)
    near, dual, curvature = np.empty(n + 1, np.intp), np.empty(n), np.empty(n)
    slope = 1.0 / softness if softness else 1e300
    for i in range(n):
        r = residuals[i]
        below, above = r - softness * low, r - softness * high
        far = min(abs(below), abs(above)) > (radius * stretch[i] if len(stretch) else radius)
        dual[i] = clip(r * slope, low, high) * far
        curvature[i] = ((below > 0) & (above < 0) & far) - (1.0 - far)  # −1 marks a near row
    count = np.uint64(0)
    for i in range(n):
        near[count] = i
        count += np.uint64(curvature[i] < 0)
        curvature[i] = max(curvature[i], 0.0)
    return near[:count], dual, curvature


@allocating_kernel
def crossings(before: Floats, after: Floats, dual_range: DualRange) -> Indices:
    """The rows that lie on another piece of the loss than before."""
    low, high, softness = dual_range
    lower, upper = low * softness, high * softness
    found, count = np.empty(len(before) + 1, np.intp), np.uint64(0)
    for i in range(len(before)):
        old, new = before[i], after[i]
        if ((old > lower) != (new > lower)) | ((old < upper) != (new < upper)):
            found[count] = i
            count += np.uint64(1)
    return found[:count]
