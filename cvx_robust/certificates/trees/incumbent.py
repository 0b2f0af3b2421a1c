"""The best coefficients found so far, and the value that a bound must reach to prove them."""

import math
import time

import numpy as np

from cvx_robust.certificates.trees.factor import absorb_rows, back_substitute
from cvx_robust.numerics.arrays import EPS, Floats, Indices

_RTOL = 1e-9  # of the objective: what a proof may leave, well over the rounding of a bound
_ROUNDING = 32 * EPS  # of a residual, beside the terms that it is summed from
_MOST_CANCELLATION = 1e4  # of the response: larger terms must not pass a misfit off as rounding
_MAX_REFITS = 30


class Incumbent:
    """Holds `coef` and its `objective`, the sum of its `keep` smallest squared residuals.

    A lower bound of `target` proves it optimal. Nodes are pruned at `cutoff`, which lies between
    the two, so that the rounding of a bound cannot undo the proof.
    """

    def __init__(self, X: Floats, y: Floats, keep: int, start: Floats, deadline: float) -> None:
        self.X, self.y, self.keep, self.deadline = X, y, keep, deadline
        self.coef = start
        self.objective = self.cutoff = self.target = math.inf
        self.offer(start)
        if not self.objective <= np.partition(y * y, keep - 1)[:keep].sum():
            self.offer(np.zeros_like(start))  # a wild start has a rounding that would excuse it

    def offer(self, coef: Floats) -> None:
        """Take `coef` if it is better, and refit on its best rows for as long as that helps."""
        previous = math.inf
        for _ in range(_MAX_REFITS):
            residuals = self.y - self.X @ coef
            squares = residuals * residuals
            kept = squares.argpartition(self.keep - 1)[: self.keep]
            objective = float(squares[kept].sum())
            if objective < self.objective:
                self.coef, self.objective = coef, objective
                self._set_limits(kept, np.abs(residuals[kept]))
            if not objective < previous * (1 - _RTOL) or self.cutoff == 0:
                return
            previous, coef = objective, coef + self._fit(residuals, kept)

    def sort_rows(self) -> None:
        """Put the rows that fit worst last."""
        order = np.abs(self.y - self.X @ self.coef).argsort()
        self.X, self.y = self.X[order], self.y[order]

    def _fit(self, response: Floats, rows: Indices) -> Floats:
        """Least squares on the given rows, or zeros if time runs out."""
        p = self.X.shape[1]
        R, order, coef = np.zeros((p + 1, p + 1)), np.arange(p), np.zeros(p)
        batch = 1 + 10**7 // (p + 2) ** 2
        for first in range(0, len(rows), batch):
            if time.perf_counter() >= self.deadline:
                return coef
            absorb_rows(R, order, self.X, response, rows[first : first + batch])
        back_substitute(R, order, coef)
        return coef

    def _set_limits(self, kept: Indices, distances: Floats) -> None:
        responses = np.abs(self.y[kept])
        terms = np.abs(self.X[kept]) @ np.abs(self.coef)
        sizes = responses + np.minimum(terms, _MOST_CANCELLATION * responses.max())
        rounding = _ROUNDING * (sizes + np.sort(sizes)[len(sizes) // 2])
        near, far = np.maximum(distances - rounding / 8, 0), np.maximum(distances - rounding, 0)
        self.cutoff = (1 - _RTOL / 2) * float(near @ near)
        self.target = (1 - _RTOL) * float(far @ far)
