"""Regression quantiles that do not cross (Bondell, Reich and Wang), as one program.

For rising τ₁, …, τ_T, with one vector bₖ of coefficients for each,

    minimise Σₖ Σᵢ weightᵢ·ρ_τₖ(yᵢ − xᵢᵀbₖ)   subject to   xᵢᵀbₖ ≤ xᵢᵀbₖ₊₁ for all i and k.

The rows come in 2T − 1 lines of N: the T losses, and then the T − 1 orders.
"""

from functools import cached_property

import numpy as np

from cvx_robust.data.rows import Block
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.balancing import Units, balanced
from cvx_robust.numerics.stacks import Stack
from cvx_robust.problems.program import Program
from cvx_robust.problems.terms import Term


class JointDesign:
    """The program's matrix, with the products of a `Stack` that a proof needs. It holds X once."""

    def __init__(self, X: Floats, count: int) -> None:
        self.X, self.count = X, count
        self.shape = (2 * count - 1) * len(X), count * X.shape[1]

    @cached_property
    def _sizes(self) -> Floats:
        return np.abs(self.X)

    def _by_line(self, x: Floats, sign: float) -> Floats:
        """The coefficients of each line: bₖ for a loss, and bₖ₊₁ + sign·bₖ for an order."""
        b = x.reshape(self.count, -1)
        return np.vstack([b, b[1:] + sign * b[:-1]])

    def __matmul__(self, x: Floats) -> Floats:
        return (self._by_line(x, -1.0) @ self.X.T).ravel()

    def terms(self, x: Floats) -> Floats:
        """|A|·|x|."""
        return (self._by_line(np.abs(x), 1.0) @ self._sizes.T).ravel()

    def moment_terms(self, u: Floats) -> Floats:
        """|A|ᵀ|u|."""
        losses, orders = np.split(np.abs(u).reshape(-1, len(self.X)) @ self._sizes, [self.count])
        losses[1:] += orders
        losses[:-1] += orders
        return losses.ravel()

    def exact_residuals(self, target: Floats, x: Floats) -> Floats:
        """target − A·x. An order's error is within the rounding of its own terms."""
        X, found = np.asfortranarray(self.X), np.empty((2 * self.count - 1, len(self.X)))
        for r, y, b in zip(found, target.reshape(found.shape), self._by_line(x, -1.0), strict=True):
            r[:] = compensated.residuals(X, y, b)
        return found.ravel()

    def exact_imbalance(self, u: Floats, cost: Floats) -> Floats:
        """Aᵀu − cost, in compensated arithmetic."""
        X, total = np.ascontiguousarray(self.X), -cost.reshape(self.count, -1)
        losses, orders = np.split(u.reshape(-1, len(X)), [self.count])
        error = np.zeros(total.shape)
        for k, own in enumerate(losses):
            compensated.moments(X, own, total[k], error[k])
        for k, own in enumerate(orders):
            binding = np.flatnonzero(own)
            compensated.moments(X[binding], -own[binding], total[k], error[k])
            compensated.moments(X[binding], own[binding], total[k + 1], error[k + 1])
        return (total + error).ravel()


def joint_program(block: Block, taus: Floats) -> Program:
    """That of these rows, whose weights are positive."""
    count, weights = len(taus), block.row_weights()
    A = JointDesign(block.X, count)
    target, low, high = np.zeros((3, 2 * count - 1, len(weights)))
    target[:count], high[count:] = block.y, np.inf
    np.outer(taus - 1, weights, out=low[:count])
    np.outer(taus, weights, out=high[:count])
    rows = Term(A, target.ravel(), low.ravel(), high.ravel(), np.zeros(A.shape[0]))
    program, units = Program(rows, np.zeros(A.shape[1])), balanced(Stack(block.X), np.abs(block.y))
    program.units = Units(np.tile(units.rows, 2 * count - 1), np.tile(units.columns, count))
    return program
