"""The scale of each round of a conditioned solve."""

import cvxpy as cp
import numpy as np

from cvx_robust.exact.solvers import Outcome
from cvx_robust.exact.window import RADIUS

_FIRST_BURST = 1000  # iterations of a first-order solver, after which zooming in gains more
_RETRIES = 2  # with the first run, one for each of OSQP's settings


class Zoom:
    """The scale of the next round, and how long a first-order solver may run in it.

    An answer that met the clipping widens the next round; one that fails its check narrows it.
    """

    def __init__(self, scale: float) -> None:
        self.scale, self.growth, self.burst = scale, RADIUS, float(_FIRST_BURST)
        self.retries = 0

    def retry(self) -> bool:
        """Whether to run the same round for longer. If that keeps failing, the scale is wrong."""
        self.burst, self.retries = 1.3 * self.burst, (self.retries + 1) % (_RETRIES + 1)
        return self.retries > 0

    def update(self, outcome: Outcome, crossed: bool, spread: float, violation: float) -> None:
        """Move on, given the residuals' `spread` and the distance to the feasible set."""
        solved = outcome.status == cp.OPTIMAL
        if not solved:
            self.burst *= 1.1 if crossed else 1.3
        if crossed and self.scale * self.growth * RADIUS < spread:
            scale, self.growth = spread, RADIUS
        elif crossed:
            scale, self.growth = self.scale * self.growth, min(self.growth * RADIUS, 1e6)
        else:
            finest, coarsest = (1e-6, 1e-2) if solved else (1e-2, 1e-1)
            scale = float(np.clip(spread, self.scale * finest, self.scale * coarsest))
            self.growth = RADIUS
            if not solved and scale < 1e-5 * spread:
                scale = spread  # zooming in has not helped: start again, with longer bursts
        self.scale = float(np.clip(max(scale, violation), 1e-150, 1e150))
