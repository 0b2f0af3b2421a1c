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

    @property
    def half_width(self) -> Any:
        """Half the range of u: the mean size of a row's two steepest slopes."""
        return (self.high - self.low) / 2

    @property
    def threshold(self) -> Any:
        """The residual up to which a row with ends is quadratic."""
        return self.softness * self.high

    @property
    def has_ends(self) -> Any:
        """Which rows have slopes that are bounded on both sides: losses and the lasso."""
        return np.isfinite(self.high - self.low)

    @property
    def is_constraint(self) -> Any:
        """Which rows cost either nothing or infinity."""
        return ~self.has_ends & (self.softness == 0)

    def take(self, rows: Indices | slice) -> "Term":
        """The chosen rows."""
        return Term(*(field[rows] if np.ndim(field) else field for field in self))

    def slope(self, r: Floats, price: float = np.inf) -> Floats:
        """The maximising u, which is ±`price` on a broken constraint."""
        soft = self.softness > 0
        end = np.where(r > 0, self.high, np.where(r < 0, self.low, 0.0))
        kinked = np.where(self.has_ends, end, end.clip(-price, price))
        u = np.where(soft, r / np.where(soft, self.softness, 1.0), kinked)
        return u.clip(self.low, self.high)

    def cost(self, r: Floats, price: float = np.inf) -> Floats:
        """Each row's cost before its weight, where a broken constraint costs price·|r|."""
        u = self.slope(r, price)
        return u * (r - self.softness * u / 2)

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
