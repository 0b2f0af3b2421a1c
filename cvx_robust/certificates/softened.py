"""Newton's method on losses whose kinks are rounded off, for ever narrower widths.

At each minimum the softened slopes balance, so they are a dual point of the true losses.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.certificates.checker import Loss
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.linear import factorise, substitute, weighted_gram

_STAGES = 14


class DualRows(NamedTuple):
    """Rows that each cost weight·max(u·r − softness·u²/2) over low ≤ u ≤ high.

    All fields but Qt and r may be numbers.
    """

    Qt: Matrix
    r: Floats
    weight: Any
    low: Any
    high: Any
    softness: Any
    centre: Any

    def dual(self, r: Floats, width: float) -> tuple[Floats, Floats]:
        """u for the loss softened to `width`, and its derivative in r."""
        total = np.maximum(self.softness, width)
        free = (r + (total - self.softness) * self.centre) / total
        u = np.minimum(np.maximum(free, self.low), self.high)
        return u, (u == free) / total

    def gap(self, r: Floats, u: Floats) -> float:
        """The duality gap of these rows, in which a broken bound costs u·r."""
        gaps = Loss(self.low, self.high, self.softness).gaps(r, u)
        is_bound = np.isinf(self.high - self.low) & (self.softness == 0)
        return float(np.sum(self.weight * np.where(is_bound, np.abs(u * r), gaps)))


def candidates(
    groups: list[DualRows], folded: Floats, width: float, reach: float, slack: float
) -> Iterator[tuple[Floats, float]]:
    """Shifts of b, each with a width, at which the softened losses' u is about feasible.

    `folded` holds the Hessian of the rows that were screened out, above their descent direction.
    """
    shift = np.zeros(len(folded) - 1)
    for _ in range(_STAGES):
        shift, predicted = _minimise(groups, folded, shift, width, reach, slack)
        yield shift, width
        if np.linalg.norm(shift) >= reach or all(np.all(g.softness >= width) for g in groups):
            return
        shift, width = shift + 0.9 * predicted, width / 10


def _minimise(
    groups: list[DualRows], folded: Floats, shift: Floats, width: float, reach: float, slack: float
) -> tuple[Floats, Floats]:
    """Newton's method. Also returns the further shift that would zero the softened rows."""
    p = len(shift)
    factor, step, predicted = np.empty((p, p + 1)), np.empty(p), np.zeros(p)
    residuals = [g.r - shift @ g.Qt for g in groups]
    curvature_floor = 1e-13 * np.mean(groups[0].weight) / max(width, groups[0].softness)
    previous = np.inf
    for _ in range(60 + 5 * p):
        pull, hessian = folded[-1] - folded[:-1] @ shift, folded[:-1].copy()
        descent, force, towards_zero = pull.copy(), np.abs(folded[-1]).sum(), np.zeros(p)
        for g, r in zip(groups, residuals, strict=True):
            u, slope = g.dual(r, width)
            descent += g.Qt @ (g.weight * u)
            force += np.abs(g.weight * u).sum()
            hessian += weighted_gram(g.Qt.T, g.weight * slope)
            towards_zero += g.Qt @ (g.weight * slope * r * (g.softness < width))
        factorise(hessian, 1e-13, curvature_floor, factor)
        left = float(np.linalg.norm(descent))
        if left <= slack * force or previous <= left <= 1e-8 * force:  # or only rounding is left
            substitute(factor, towards_zero, predicted)
            break
        previous = left
        substitute(factor, descent, step)
        if not 0 < np.linalg.norm(step) < np.inf:
            break
        moves = [step @ g.Qt for g in groups]
        bend = float(step @ folded[:-1] @ step)
        longest = 2 * reach / np.linalg.norm(step)
        length = _line_search(groups, residuals, moves, width, (pull @ step, bend), longest)
        moved = shift + length * step
        if (moved == shift).all() or np.linalg.norm(moved) >= reach:
            return moved, predicted
        shift, residuals = moved, [r - length * v for r, v in zip(residuals, moves, strict=True)]
    return shift, predicted


def _line_search(
    groups: list[DualRows],
    residuals: list[Floats],
    moves: list[Floats],
    width: float,
    folded: tuple[float, float],
    longest: float,
) -> float:
    """Bisect, on a log scale, for a length at which little of the descent is left."""

    def descent(length: float) -> float:
        rows = zip(groups, residuals, moves, strict=True)
        pushes = ((g.weight * v) @ g.dual(r - length * v, width)[0] for g, r, v in rows)
        return sum(pushes) + folded[0] - length * folded[1]

    initial, short, long, length, stride = descent(0.0), 0.0, np.inf, min(1.0, longest), 2.0
    for _ in range(80 if initial > 0 else 0):
        left = descent(length)
        if abs(left) <= 0.03 * initial or (left > 0 and length >= longest):
            return length
        short, long = (length, long) if left > 0 else (short, length)
        stride = min(stride * stride, 1e4)
        if short > 0 and long < np.inf:
            length = np.sqrt(short) * np.sqrt(long)
        else:
            length = min(short * stride, longest) if short > 0 else long / stride
    return short
