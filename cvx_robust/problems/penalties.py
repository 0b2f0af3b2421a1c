"""What a convex problem adds to its loss: l1, l2 and bounds, and users' own side conditions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.validation import per_coefficient
from cvx_robust.numerics.arrays import Floats, Mask
from cvx_robust.problems.terms import Picks, Term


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

    def required(self) -> Mask:
        """The coefficients that no working set can leave at zero."""
        return (self.l1 == 0) | (self.low > 0) | (self.high < 0)

    def shares(self, pull: Floats) -> Floats:
        """|xᵀu|/l1, over 1 where a zero is not optimal; 0 if it is `required`, or bounded."""
        is_open = np.where(pull > 0, self.high > 0, self.low < 0) & ~self.required()
        return np.divide(np.abs(pull), self.l1, out=np.zeros(len(pull)), where=is_open)

    def n_free(self) -> int:
        """The number of coefficients that the data alone must determine."""
        return int(np.count_nonzero((self.l1 == 0) & (self.l2 == 0) & (self.low < self.high)))

    def term(self) -> Term:
        """The same penalty and bounds, with a row for each that is in force."""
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
        column, target, low, high, softness = map(np.concatenate, zip(*parts, strict=True))
        return Term(Picks(column), target, low, high, softness)


class MovedPenalty(Penalty):
    """A penalty on origin + change, as the fast side needs it to solve for the change."""

    origin: Floats

    @classmethod
    def of(cls, penalty: Penalty, origin: Floats) -> "MovedPenalty":
        """`penalty` as seen from the coefficients `origin`."""
        moved = cls(penalty.l1, penalty.l2, penalty.low - origin, penalty.high - origin)
        moved.origin = origin
        return moved

    def term(self) -> Term:
        term = super().term()
        is_centred = term.low == -term.high  # l1 and l2; the bounds have moved already
        return term._replace(target=np.where(is_centred, -self.origin[term.A.columns], term.target))


class Side(NamedTuple):
    """Users' own `constraints` and `penalty`: functions of a CVXPY variable, or None."""

    constraints: Callable[[Any], Any] | None
    penalty: Callable[[Any], Any] | None

    def value(self, coef: Floats) -> float:
        """The penalty. CVXPY's atoms take an array as a constant."""
        cost = 0.0 if self.penalty is None else self.penalty(coef)
        return float(np.sum(getattr(cost, "value", cost)))

    def without_first(self) -> "Side":
        """The same conditions on all coefficients but the first, which is an intercept."""
        return Side(*(f and partial(_on_slopes, f) for f in self))

    def joined(self, other: "Side") -> "Side":
        """The constraints of both, and the sum of their penalties."""
        limits, costs = ([f for f in pair if f] for pair in zip(self, other, strict=True))
        return Side(
            lambda coef: [each for limit in limits for each in listed(limit(coef))],
            lambda coef: sum((cost(coef) for cost in costs), 0.0),
        )


def _on_slopes(function: Callable[[Any], Any], coef: Any) -> Any:
    return function(coef[1:])


def listed(constraints: Any) -> list[Any]:
    """One constraint, or several, as a list."""
    is_many = np.iterable(constraints) and not hasattr(constraints, "variables")
    return list(constraints) if is_many else [constraints]


def checked_side(constraints: Any, penalty: Any) -> Side | None:
    """Validate users' `constraints` and `penalty`, as far as that needs no CVXPY."""
    if constraints is None and penalty is None:
        return None
    examples = {"constraints": "[coef >= 0]", "penalty": "cp.norm1(coef)"}
    for (name, example), given in zip(examples.items(), (constraints, penalty), strict=True):
        if given is not None and not callable(given):
            wanted = "a function of the coefficients"
            raise ValueError(f"{name} must be {wanted}, such as lambda coef: {example}")
    return Side(constraints, penalty)


def checked_penalty(n_coef: int, l1: Any, l2: Any, bounds: Any) -> Penalty | None:
    """Validate users' `l1`, `l2` and `bounds`. None stands for a penalty that does nothing."""
    if l1 is None and l2 is None and bounds is None:
        return None
    strengths = []
    for name, given in (("l1", l1), ("l2", l2)):
        if isinstance(given, str):
            rule = (
                f" must be a number or one for each column, not {given!r}: only fit takes l1='cv'"
            )
            raise ValueError(Message(Keyword(name), rule))
        strength = per_coefficient(0.0 if given is None else given, name, n_coef)
        if given is not None and not 0 <= strength.min() <= strength.max() < np.inf:
            raise ValueError(
                Message(Keyword(name), f" must be finite and not negative, but is {given!r}")
            )
        strengths.append(strength)
    low, high = _checked_bounds(n_coef, (None, None) if bounds is None else bounds)
    penalty = Penalty(strengths[0], strengths[1], low, high)
    return penalty if penalty.l1.any() or penalty.reaches().any() else None


def _checked_bounds(n_coef: int, bounds: Any) -> tuple[Floats, Floats]:
    if not np.iterable(bounds) or isinstance(bounds, Mapping) or len(bounds := list(bounds)) != 2:
        raise ValueError(f"bounds must be a pair (low, high), not {bounds!r}")
    lower, upper = bounds
    low, high = _side(lower, -np.inf, n_coef), _side(upper, np.inf, n_coef)
    if lower is None is upper:
        return low, high
    empty = (low > high) | (low == np.inf) | (high == -np.inf)
    if empty.any():
        j = np.argmax(empty)
        raise ValueError(f"bounds leave coefficient {j} no value: low {low[j]:g}, high {high[j]:g}")
    return low, high


def _side(given: Any, open_end: float, n_coef: int) -> Floats:
    if np.iterable(given) and getattr(given, "dtype", object) != np.float64:
        given = [open_end if end is None else end for end in given]
    return per_coefficient(open_end if given is None else given, "bounds", n_coef)
