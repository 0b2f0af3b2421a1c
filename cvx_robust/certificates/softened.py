"""Newton's method on losses whose kinks are rounded off, for ever narrower widths.

At each minimum the softened slopes balance, so they are a dual point of the true losses. The fast
side has a method like it, but a proof must not rest on the solver that it judges.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.linear import factorise, substitute, weighted_gram
from cvx_robust.problems.terms import Term

_STAGES = 14  # each a tenth as wide as the last
_BALANCED = 1e-12  # the gradient, over the sum of its terms, at which Newton's method stops
_STALLED = 1e-8  # a gradient this small that no longer falls is rounding
_FLAT = 1e-13  # of a row's curvature: a direction that has none
_DESCENT_LEFT = 0.03  # the share of the first slope at which a line search stops


class Softened:
    """A term whose kinks are rounded off over `width`, about the middle of each row's range."""

    def __init__(self, term: Term, width: float) -> None:
        self.term, self.softness = term, np.maximum(term.softness, width)
        middle = np.where(term.has_ends, term.low, 0.0) + np.where(term.has_ends, term.high, 0.0)
        self.offset = (self.softness - term.softness) * (middle / 2)

    def slope(self, r: Floats) -> Floats:
        """The maximising u."""
        free = (r + self.offset) / self.softness
        return np.minimum(np.maximum(free, self.term.low), self.term.high)

    def curvature(self, r: Floats, u: Floats) -> Floats:
        """The derivative of that slope, times the weight."""
        return self.term.weight * ((u == (r + self.offset) / self.softness) / self.softness)


class Descent(NamedTuple):
    """Minimise the terms plus shiftᵀ·hessian·shift/2 − descent·shift, for ‖shift‖ ≤ reach.

    That quadratic stands for the rows that were screened out.
    """

    terms: list[Term]
    hessian: Floats
    descent: Floats
    reach: float

    def minima(self, width: float) -> Iterator[tuple[Floats, float]]:
        """Shifts of b, each with a width, at which the softened losses' u is about feasible."""
        shift = np.zeros(len(self.descent))
        for _ in range(_STAGES):
            shift, predicted = self._minimise(shift, width)
            yield shift, width
            is_smooth = all(np.all(term.softness >= width) for term in self.terms)
            if is_smooth or np.linalg.norm(shift) >= self.reach:
                return
            shift, width = shift + 0.9 * predicted, width / 10

    def _minimise(self, shift: Floats, width: float) -> tuple[Floats, Floats]:
        """Newton's method. Also returns the further shift that would zero the softened rows."""
        p, data, previous = len(shift), self.terms[0], np.inf
        factor, step, predicted = np.empty((p, p + 1)), np.empty(p), np.zeros(p)
        groups = [Softened(term, width) for term in self.terms]
        residuals = [term.target - term.A @ shift for term in self.terms]
        least_curvature = _FLAT * np.mean(data.weight) / max(width, data.softness)
        for _ in range(60 + 5 * p):
            descent, hessian = self.descent - self.hessian @ shift, self.hessian.copy()
            size, towards_zero = np.abs(self.descent).sum(), np.zeros(p)
            for term, group, r in zip(self.terms, groups, residuals, strict=True):
                u = group.slope(r)
                curvature = group.curvature(r, u)
                descent += (term.weight * u) @ term.A
                size += np.abs(term.weight * u).sum()
                hessian += weighted_gram(term.A, curvature)
                towards_zero += (curvature * r * (term.softness < width)) @ term.A
            factorise(hessian, _FLAT, least_curvature, factor)
            left = float(np.linalg.norm(descent))
            if left <= _BALANCED * size or previous <= left <= _STALLED * size:
                substitute(factor, towards_zero, predicted)
                break
            previous = left
            substitute(factor, descent, step)
            if not 0 < np.linalg.norm(step) < np.inf:
                break
            moves = [term.A @ step for term in self.terms]
            length = self._line_search(groups, residuals, moves, shift, step)
            moved = shift + length * step
            if (moved == shift).all() or np.linalg.norm(moved) >= self.reach:
                return moved, predicted
            shift = moved
            residuals = [r - length * v for r, v in zip(residuals, moves, strict=True)]
        return shift, predicted

    def _line_search(
        self,
        groups: list[Softened],
        residuals: list[Floats],
        moves: list[Floats],
        shift: Floats,
        step: Floats,
    ) -> float:
        """Bisect, on a log scale, for a length at which little of the descent is left."""
        slope, curvature = (self.descent - self.hessian @ shift) @ step, step @ self.hessian @ step

        def descent(length: float) -> float:
            rows = zip(groups, residuals, moves, strict=True)
            total = sum((g.term.weight * v) @ g.slope(r - length * v) for g, r, v in rows)
            return float(total + slope - length * curvature)

        initial, longest = descent(0.0), 2 * self.reach / np.linalg.norm(step)
        short, long, length, stride = 0.0, np.inf, min(1.0, longest), 2.0
        for _ in range(80 if initial > 0 else 0):
            left = descent(length)
            if abs(left) <= _DESCENT_LEFT * initial or (left > 0 and length >= longest):
                return length
            short, long = (length, long) if left > 0 else (short, length)
            stride = min(stride * stride, 1e4)
            if short > 0 and long < np.inf:
                length = np.sqrt(short) * np.sqrt(long)
            else:
                length = min(short * stride, longest) if short > 0 else long / stride
        return short
