"""A convex problem near one point: clipping it, polishing a solver's answer, and checking it."""

from typing import NamedTuple

import numpy as np

from cvx_robust.exact.pilot import inverse_gram, weighted_median
from cvx_robust.numerics.arrays import EPS, Floats, Mask
from cvx_robust.problems.terms import Term

RADIUS = 20.0  # in scales: residuals are clipped this far past their thresholds
_GAP = 1e-9  # of one typical row's loss: a duality gap that is negligible
_IMBALANCE = 1e-11  # of the terms that must cancel in Aᵀu
_SAME_SLOPE = 8 * EPS  # slopes that differ only by their changes of units
_UNALTERED = 1 - 1e-9  # of a target or threshold: rescaling alone leaves more than this
_LEAST_SCALE = 1e7  # roundings: below it, a solver's tolerance asks for digits that coef lacks
_LEAST_SOFTNESS = 1e-7  # stands in for none while refining the linear solve
_REFINEMENTS = 8


class LocalProblem(NamedTuple):
    """Minimise the cost of `term` over the move b. Its first n rows are the data.

    `rounding` is the error that each target may carry.
    """

    term: Term
    rounding: Floats
    n: int

    def spread(self) -> float:
        """A robust size of the data's residuals, less those that any fit can make zero."""
        n, rank, data = self.n, self.term.A.shape[1], self.term.take(slice(self.n))
        sizes, weights = np.abs(data.target), data.half_width
        counted = sizes > self.rounding[:n]
        if n > rank:
            counted[np.argsort(sizes)[:rank]] = False
        bias = float(np.average(np.minimum(sizes, data.threshold), weights=weights)) if n else 0.0
        if bias and 2 * counted.sum() < n - rank:
            return bias  # an exact fit, which only the outliers' slopes disturb
        plain = float(np.median(sizes[counted])) if counted.any() else 0.0
        return max(min(weighted_median(sizes[counted], weights[counted]), 1e3 * plain), bias)

    def violation(self) -> float:
        """The distance in b to the bound that is broken most."""
        beyond = np.where(self.term.low == 0, 1, -1) * self.term.target
        return float(beyond[self.term.is_constraint].max(initial=0.0))

    def least_scale(self) -> float:
        """The finest scale that the coefficients can hold."""
        return _LEAST_SCALE * float(np.median(self.rounding[: self.n])) if self.n else 0.0

    def first_scale(self) -> float:
        """The scale of a first round from here."""
        scale = max(self.spread(), self.violation())
        if scale <= self.least_scale():
            penalty = self.term.take(slice(self.n, None))
            scale = np.abs(penalty.target[penalty.has_ends]).max(initial=scale)
        return max(scale, self.least_scale()) or 1.0

    def clipped(self, scale: float) -> "Clipped":
        """This problem in units of `scale`, with far targets and far thresholds moved in."""
        term, n, has_ends = self.term, self.n, self.term.has_ends
        target, softness = self._significant_target() / scale, term.softness / scale
        low, high = term.low.copy(), term.high.copy()
        soft = has_ends & (softness > 0)
        steepest = (np.abs(target[soft]) + RADIUS) / softness[soft]
        high[soft], low[soft] = _shrunk(high[soft], low[soft], steepest)
        ends = softness[has_ends] * [low[has_ends], high[has_ends]]
        target[has_ends] = target[has_ends].clip(ends[0] - RADIUS, ends[1] + RADIUS)

        slopes = np.minimum(high, -low)[:n]
        slopes = slopes / np.maximum(softness[:n] * slopes, 1.0)
        gain = 1 / np.average(slopes, weights=slopes / slopes.max()) if n else 1.0
        shortened = (target != 0) & (np.abs(target) < np.abs(term.target) / scale * _UNALTERED)
        lowered = high < term.high * _UNALTERED
        scaled = Term(term.A, target, low * gain, high * gain, softness / gain)
        return Clipped(scaled, gain, shortened, lowered)

    def is_lossless(self) -> bool:
        """Whether every row fits, which is optimal whatever u a solver gives."""
        return not self.term.cost(self._significant_target(), 1.0).any()

    def is_optimal(self, u: Floats) -> bool:
        """Whether u proves b = 0 optimal: it balances, and the duality gap is negligible."""
        term, A, r = self.term, self.term.A, self.term.target
        u = u.clip(term.low, term.high)
        if not np.abs(A.T @ u).max() <= _IMBALANCE * (abs(A).T @ np.abs(u)).max():
            return False
        price = float(np.abs(u).sum())
        best = term.slope(r, price)
        u = np.where(np.abs(best - u) <= _SAME_SLOPE * np.abs(u), best, u)
        gaps = (best - u) * (r - term.softness * (best + u) / 2)
        excess = np.maximum(gaps - 3 * np.abs(best - u) * self.rounding, 0.0).sum()
        return bool(excess <= _GAP * np.median(term.cost(r, price)[: self.n or None]))

    def _significant_target(self) -> Floats:
        return np.where(np.abs(self.term.target) > self.rounding, self.term.target, 0.0)


def _shrunk(high: Floats, low: Floats, most: Floats) -> tuple[Floats, Floats]:
    """Both ends of u's range in their old proportion, with the nearer one within `most`."""
    nearer = np.minimum(high, -low)
    size = np.minimum(nearer, most)
    return size * (high / nearer), size * (low / nearer)


class Clipped(NamedTuple):
    """What a solver is given. It has the local problem's minimiser, unless that is `crossed`.

    Its slopes are `gain` times the true ones, which makes them about 1. The masks mark the rows
    whose target was `shortened`, and those whose threshold was `lowered`.
    """

    term: Term
    gain: float
    shortened: Mask
    lowered: Mask

    def crossed(self, b: Floats) -> bool:
        """Whether, at b, a row's slope shows that it was clipped."""
        term = self.term
        r = term.target - term.A @ b
        end = np.where(r > 0, term.high, -term.low)
        threshold = term.softness * np.where(self.shortened | self.lowered, end, 0.0)
        too_near = self.shortened & (r * np.sign(term.target) < threshold + 1)
        too_far = self.lowered & (np.abs(r) > threshold - 1)
        return bool((too_near | too_far).any())

    def rise(self, b: Floats, u: Floats) -> float:
        """The change in the objective, with the solver's slopes as the price of a broken bound."""
        term, price = self.term, float(np.abs(u).sum())
        changes = term.cost(term.target - term.A @ b, price) - term.cost(term.target, price)
        return float(changes.sum())

    def polished(self, b: Floats, u: Floats) -> tuple[Floats, Floats, Mask]:
        """b and u that solve the optimality conditions on the solver's active set, and that set.

        Rows whose u is free satisfy r = softness·u, and Aᵀu = 0. One factorisation is refined from
        the solver's point, so a direction that these equations leave open stays as it is.
        """
        A, target, low, high, softness, _ = self.term
        trial = u + (target - A @ b - softness * u) / (1 + softness)
        free = (low < trial) & (trial < high)
        u = np.where(free, u, trial.clip(low, high))
        curvature = np.where(free, 1 / np.maximum(softness, _LEAST_SOFTNESS), 0.0)
        inverse = inverse_gram(A, curvature)
        misfit = np.where(free, target - A @ b - softness * u, 0.0)
        for _ in range(_REFINEMENTS):
            step = inverse @ (A.T @ (u + curvature * misfit))
            misfit = misfit - A @ step
            change = curvature * misfit
            b, u, misfit = b + step, u + change, misfit - softness * change
        return b, u, free
