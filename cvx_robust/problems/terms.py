"""The one form of every convex loss, penalty and constraint.

With r = target − A·coef, each row of a term costs

    weight · max of u·r − softness·u²/2  over  low ≤ u ≤ high.

| Row | low, high | softness |
|---|---|---|
| abs(r) | −1, 1 | 0 |
| A quantile's loss | tau − 1, tau | 0 |
| Huber's loss at t | −t, t | 1 |
| r²/2 | −∞, ∞ | 1 |
| The constraint r ≤ 0 | 0, ∞ | 0 |
| The constraint r = 0 | −∞, ∞ | 0 |

The maximising u is the row's dual value: the slope of its cost at r.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices, Matrix, dense

DualRange = tuple[float, float, float]  # the low, high and softness that all rows of a term share


@dataclass(frozen=True, eq=False)
class Picks:
    """Rows of the identity matrix: each picks out the coefficient of one column."""

    columns: Indices

    def __matmul__(self, other: Matrix) -> Floats:
        return dense(other[self.columns])


class Term(NamedTuple):
    """Rows of this form. `A` is a matrix or `Picks`; the last four may be numbers."""

    A: Matrix
    target: Floats
    low: Any
    high: Any
    softness: Any
    weight: Any = 1.0

    @property
    def dual_range(self) -> DualRange:
        """The part that kernels take."""
        return self.low, self.high, self.softness

    def in_coordinates(self, T: Matrix, weight: float) -> tuple["Term", Floats]:
        """The same costs where coef = T·b, as rows of length 1 that have this weight.

        Also returns the factors that turn the new rows' dual values into the old ones'.
        """
        Q = self.A @ T
        length = np.linalg.norm(Q, axis=1)
        units = weight / (self.weight * length)
        scaled = Term(
            Q / length[:, None],
            self.target / length,
            self.low / units,
            self.high / units,
            self.softness * units / length,
            weight,
        )
        return scaled, units
