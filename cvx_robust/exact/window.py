"""A convex problem near one point: clipping it, polishing a solver's answer, and checking it."""

from typing import NamedTuple

import numpy as np

from cvx_robust.exact.pilot import inverse_gram, weighted_median
from cvx_robust.numerics.arrays import EPS, Floats, Mask, Matrix

RADIUS = 20.0  # in scales: residuals are clipped this far past their thresholds
_GAP = 1e-9  # of one typical row's loss
_IMBALANCE = 1e-11  # of the terms that must cancel in Aᵀu
_STIFFNESS = 1e-7  # the softness that stands in for none while refining the linear solve
_REFINEMENTS = 8


class Window(NamedTuple):
    """Minimise over b the sum, with r = target − A·b, of max u·r − softness·u²/2 on [low, high].

    `rounding` is the error that each target may carry.
    """

    target: Floats
    low: Floats
    high: Floats
    softness: Floats
    rounding: Floats

    def slope(self, r: Floats, limit: float = np.inf) -> Floats:
        """The maximising u, with `limit` as the price of breaking a bound."""
        soft = self.softness > 0
        free = np.where(soft, r / np.where(soft, self.softness, 1.0), np.sign(r) * limit)
        return np.where(~soft & np.isfinite(self.high - self.low), self._end(r), free).clip(
            self.low, self.high
        )

    def _end(self, r: Floats) -> Floats:
        return np.where(r > 0, self.high, np.where(r < 0, self.low, 0.0))

    def loss(self, r: Floats, limit: float) -> Floats:
        """Each row's cost."""
        u = self.slope(r, limit)
        return u * (r - self.softness * u / 2)

    def spread(self, n: int, rank: int) -> float:
        """A robust size of the first n residuals, less those that any fit can make zero."""
        sizes, weights = np.abs(self.target[:n]), (self.high - self.low)[:n]
        counted = sizes > self.rounding[:n]
        if n > rank:
            counted[np.argsort(sizes)[:rank]] = False
        inside = np.minimum(sizes, (self.softness[:n] * self.high[:n]))
        pull = float(np.average(inside, weights=weights)) if n else 0.0
        if pull and 2 * counted.sum() < n - rank:
            return pull  # an exact fit, which only the outliers' pull disturbs
        plain = float(np.median(sizes[counted])) if counted.any() else 0.0
        return max(min(weighted_median(sizes[counted], weights[counted]), 1e3 * plain), pull)

    def zoomed(self, scale: float, n: int) -> tuple["Window", float]:
        """The clipped problem in units of `scale`, and the gain that makes its slopes about 1.

        Far targets and far thresholds are pulled in. That leaves the minimiser where it is, unless
        `crossed` says otherwise.
        """
        target = np.where(np.abs(self.target) > self.rounding, self.target / scale, 0.0)
        low, high, softness = self.low.copy(), self.high.copy(), self.softness / scale
        boxed = np.isfinite(high - low)
        soft = boxed & (softness > 0)
        high[soft] = np.minimum(high[soft], (np.abs(target[soft]) + RADIUS) / softness[soft])
        low[soft] = -high[soft]
        reach = softness[boxed] * high[boxed] + RADIUS
        target[boxed] = target[boxed].clip(-reach, reach)
        slopes = np.minimum(high, -low)[:n]
        slopes = slopes / np.maximum(softness[:n] * slopes, 1.0)
        gain = 1 / np.average(slopes, weights=slopes / slopes.max()) if n else 1.0
        return Window(target, low * gain, high * gain, softness / gain, self.rounding / scale), gain

    def altered(self, clipped: "Window", scale: float, gain: float) -> tuple[Mask, Mask]:
        """The rows whose target `zoomed` pulled in, and those whose threshold it lowered."""
        boxed = np.isfinite(self.high - self.low)
        pulled = np.abs(clipped.target) < np.abs(self.target) / scale * (1 - 1e-9)
        lowered = clipped.high < self.high * gain * (1 - 1e-9)
        return boxed & pulled & (clipped.target != 0), boxed & lowered

    def crossed(self, clipped: "Window", scale: float, gain: float, moved: Floats) -> bool:
        """Whether, after moving the fitted values, a row's slope shows that it was clipped."""
        (pulled, lowered), r = self.altered(clipped, scale, gain), clipped.target - moved
        threshold = clipped.softness * np.where(pulled | lowered, clipped.high, 0.0)
        too_near = pulled & (r * np.sign(clipped.target) < threshold + 1)
        return bool((too_near | (lowered & (np.abs(r) > threshold - 1))).any())

    def polished(self, A: Matrix, b: Floats, u: Floats) -> tuple[Floats, Floats, Mask]:
        """Solve the optimality conditions on the active set that the solver's b and u show.

        Rows whose u is free satisfy r = softness·u, and Aᵀu = 0. One factorisation is refined from
        the solver's point, so a direction that these equations leave open stays as it is.
        """
        trial = u + (self.target - A @ b - self.softness * u) / (1 + self.softness)
        free = (self.low < trial) & (trial < self.high)
        u = np.where(free, u, trial.clip(self.low, self.high))
        stiffness = np.where(free, 1 / np.maximum(self.softness, _STIFFNESS), 0.0)
        inverse = inverse_gram(A, stiffness)
        misfit = np.where(free, self.target - A @ b - self.softness * u, 0.0)
        for _ in range(_REFINEMENTS):
            step = inverse @ (A.T @ (u + stiffness * misfit))
            misfit = misfit - A @ step
            change = stiffness * misfit
            b, u, misfit = b + step, u + change, misfit - self.softness * change
        return b, u, free

    def is_lossless(self) -> bool:
        """Whether every row fits, which is optimal whatever u a solver gives."""
        target = np.where(np.abs(self.target) > self.rounding, self.target, 0.0)
        return not self.loss(target, 1.0).any()

    def is_optimal(self, A: Matrix, u: Floats, n: int) -> bool:
        """Whether u proves b = 0 optimal: it balances, and the duality gap is negligible."""
        u = u.clip(self.low, self.high)
        terms = (abs(A).T @ np.abs(u)).max()
        if not np.abs(A.T @ u).max() <= _IMBALANCE * terms:
            return False
        limit = float(np.abs(u).sum())
        best = self.slope(self.target, limit)
        u = np.where(np.abs(best - u) <= 8 * EPS * np.abs(u), best, u)
        gaps = (best - u) * (self.target - self.softness * (best + u) / 2)
        excess = np.maximum(gaps - 3 * np.abs(best - u) * self.rounding, 0.0).sum()
        return bool(excess <= _GAP * np.median(self.loss(self.target, limit)[: n or None]))
