"""The l1 and l2 penalties and the bounds on the coefficients of a convex problem."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data.validation import per_coefficient
from cvx_robust.numerics.arrays import Floats, Indices, Mask, Matrix, dense


class PenaltyRows(NamedTuple):
    """Penalties and bounds as extra rows, each on one coefficient.

    With r = target − coef[column], a row costs the maximum of u·r − softness·u²/2 over
    low ≤ u ≤ high, the same form as a row of data.
    """

    column: Indices
    target: Floats
    low: Floats
    high: Floats
    softness: Floats


class ScaledRows(NamedTuple):
    """`PenaltyRows` in coordinates b, as rows Q of length 1.

    A row's residual is (target − coef[column])/length.
    """

    Q: Floats
    length: Floats
    column: Indices
    target: Floats
    weight: Floats
    low: Floats
    high: Floats
    softness: Floats


class Penalty(NamedTuple):
    """Σ l1·|coef| + ½ Σ l2·coef², with low ≤ coef ≤ high. Each field has one entry per column."""

    l1: Floats
    l2: Floats
    low: Floats
    high: Floats

    def value(self, coef: Floats) -> float:
        """The penalty, or infinity outside the bounds."""
        if (coef < self.low).any() or (coef > self.high).any():
            return np.inf
        return float(self.l1 @ np.abs(coef) + (self.l2 * coef) @ coef / 2)

    def reaches(self) -> Mask:
        """The coefficients that have a penalty or a bound."""
        return (self.l1 > 0) | (self.l2 > 0) | np.isfinite(self.low) | np.isfinite(self.high)

    def n_free(self) -> int:
        """The number of coefficients that the data alone must determine."""
        return int(np.count_nonzero((self.l1 == 0) & (self.l2 == 0) & (self.low < self.high)))

    def rows(self) -> PenaltyRows:
        """The same penalty and bounds, as rows."""
        with np.errstate(divide="ignore"):
            kinds: list[tuple[Any, ...]] = [
                (self.l1 > 0, 0.0, -self.l1, self.l1, 0.0),
                (self.l2 > 0, 0.0, -np.inf, np.inf, 1 / self.l2),
                (np.isfinite(self.low), self.low, 0.0, np.inf, 0.0),
                (np.isfinite(self.high), self.high, -np.inf, 0.0, 0.0),
            ]
        columns = np.arange(len(self.l1))
        parts = [
            [np.broadcast_to(field, used.shape)[used] for field in (columns, *fields)]
            for used, *fields in kinds
        ]
        return PenaltyRows(*map(np.concatenate, zip(*parts, strict=True)))

    def scaled_rows(self, T: Matrix, weight: float, factor: float) -> ScaledRows:
        """The rows where coef = T·b, each of this weight, beside a loss with this factor."""
        column, target, low, high, softness = self.rows()
        Q = dense(T)[column]
        length = np.linalg.norm(Q, axis=1)
        unit = length / (weight * factor)
        shape = low * unit, high * unit, softness / (length * unit)
        return ScaledRows(
            Q / length[:, None], length, column, target, np.full(len(Q), weight), *shape
        )


class MovedPenalty(Penalty):
    """A penalty on origin + change, as the fast side needs it to solve for the change."""

    origin: Floats

    @classmethod
    def of(cls, penalty: Penalty, origin: Floats) -> "MovedPenalty":
        """`penalty` as seen from the coefficients `origin`."""
        moved = cls(penalty.l1, penalty.l2, penalty.low - origin, penalty.high - origin)
        moved.origin = origin
        return moved

    def rows(self) -> PenaltyRows:
        rows = super().rows()
        pulled = rows.low == -rows.high  # l1 and l2; the bounds have moved already
        return rows._replace(target=np.where(pulled, -self.origin[rows.column], rows.target))


def checked_penalty(n_coef: int, l1: Any, l2: Any, bounds: Any) -> Penalty | None:
    """Validate users' `l1`, `l2` and `bounds`. None stands for a penalty that does nothing."""
    if l1 is None and l2 is None and bounds is None:
        return None
    strengths = []
    for name, given in (("l1", l1), ("l2", l2)):
        strength = per_coefficient(0.0 if given is None else given, name, n_coef)
        if (strength < 0).any() or np.isinf(strength).any():
            raise ValueError(f"{name} must be finite and not negative, but is {given!r}")
        strengths.append(strength)
    low, high = _checked_bounds(n_coef, (None, None) if bounds is None else bounds)
    penalty = Penalty(strengths[0], strengths[1], low, high)
    return penalty if np.any(strengths) or np.isfinite([low, high]).any() else None


def _checked_bounds(n_coef: int, bounds: Any) -> tuple[Floats, Floats]:
    if not np.iterable(bounds) or isinstance(bounds, Mapping) or len(bounds := list(bounds)) != 2:
        raise ValueError(f"bounds must be a pair (low, high), not {bounds!r}")
    lower, upper = bounds
    low, high = _side(lower, -np.inf, n_coef), _side(upper, np.inf, n_coef)
    empty = (low > high) | (low == np.inf) | (high == -np.inf)
    if empty.any():
        j = np.argmax(empty)
        raise ValueError(f"bounds leave coefficient {j} no value: low {low[j]:g}, high {high[j]:g}")
    return low, high


def _side(given: Any, open_end: float, n_coef: int) -> Floats:
    ends = np.array(given, dtype=object)
    ends[np.equal(ends, None)] = open_end  # type: ignore[call-overload]
    return per_coefficient(ends.tolist(), "bounds", n_coef)
