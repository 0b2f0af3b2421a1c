"""Least squares on all but k rows, in whitened coordinates: the start and the refit of L0."""

from typing import NamedTuple

import numpy as np

from cvx_robust.exact.pilot import pilot_step, rounded_residuals, shifts, whitened
from cvx_robust.numerics.arrays import Floats, Mask
from cvx_robust.numerics.whitening import basis_of
from cvx_robust.problems.formulations import L0

_STARTS = 60
_MAX_STEPS = 30


class TrimmedFit(NamedTuple):
    """Coefficients, their weighted residuals, the rows kept, and those rows' sum of squares."""

    coef: Floats
    residuals: Floats
    kept: Mask
    rss: float
    rounding: float  # the sum of squares of the kept residuals' rounding errors


class Trimming:
    """The rows of nonzero weight, each times the root of its weight."""

    def __init__(self, problem: L0) -> None:
        weights = problem.rows.whole().row_weights()
        self.used = weights > 0
        self.root_weights = np.sqrt(weights[self.used])
        self.X, self.y = problem.X[self.used], problem.y[self.used]
        self.basis = basis_of(self.X, weights[self.used])
        self.Q = whitened(self.basis, self.X) * self.root_weights[:, None]

    def at(self, coef: Floats, k: int) -> TrimmedFit:
        """These coefficients, with their k worst rows dropped."""
        residuals, rounding = np.array(rounded_residuals(self.X, self.y, coef)) * self.root_weights
        kept = np.ones(len(residuals), dtype=bool)
        kept[np.argsort(-np.abs(residuals))[:k]] = False
        rss, error = (float(x[kept] @ x[kept]) for x in (residuals, rounding))
        return TrimmedFit(coef, residuals, kept, rss, error)

    def moved(self, coef: Floats, other: Floats) -> Floats:
        """Each row's weighted difference in fitted values, beyond rounding."""
        return shifts(self.X, self.y, coef, other) * self.root_weights

    def refit(self, coef: Floats, kept: Mask) -> Floats:
        """Least squares on the kept rows, as a correction to `coef`."""
        residuals = rounded_residuals(self.X, self.y, coef)[0] * self.root_weights
        return coef + self.basis.T @ np.linalg.lstsq(self.Q[kept], residuals[kept])[0]

    def concentrated(self, coef: Floats, k: int) -> TrimmedFit:
        """Refit on the best rows for as long as that helps."""
        fit = self.at(coef, k)
        for _ in range(_MAX_STEPS):
            following = self.at(self.refit(fit.coef, fit.kept), k)
            if following.rss >= fit.rss:
                break
            fit = following
        return fit

    def pilot(self, k: int) -> TrimmedFit:
        """A good trimmed fit, from a Huber fit and from seeded samples of p rows."""
        n, rank = self.Q.shape
        centre = self.basis.T @ pilot_step(self.Q, self.y * self.root_weights, np.ones(n))
        rng = np.random.default_rng(0)
        starts = [self.refit(centre, rng.permutation(n) < rank) for _ in range(_STARTS if k else 0)]
        return min((self.concentrated(coef, k) for coef in (centre, *starts)), key=lambda f: f.rss)
