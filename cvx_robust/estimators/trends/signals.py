"""A user's series, checked and put in order on the grid of its distinct places."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cvx_robust.data import validation
from cvx_robust.data.rows import owned
from cvx_robust.estimators.trends.differences import difference_matrix
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Mask, Matrix
from cvx_robust.problems.program import typical

_SAME_PLACE = 1e-8  # of a wide step: values of x that only rounding tells apart
_EVEN = 1e-6  # of the spacing: how far from even steps a grid may be and still count as even


class Axis:
    """Turns places, which may be times, into numbers. Times count seconds from the first."""

    def __init__(self, x: Any) -> None:
        self.name, self.column = getattr(x, "name", None), None
        if (times := _as_times(x)) is not None:
            from cvx_robust.frames.columns import Column

            self.column = Column.learn(times)

    def numbers(self, x: Any) -> Floats:
        """These places, which must be of the kind that the axis was made of."""
        times = _as_times(x, parse=self.column is not None)
        if (times is None) != (self.column is None):
            raise ValueError(
                f"x must hold {'times' if times is None else 'numbers'}, as in the fit"
            )
        if self.column is None:
            values = _vector(x, "x")
        else:
            values = np.where(times.isna(), np.nan, self.column.numbers(times))
        validation.check_finite(values, "x")
        return values


@dataclass(frozen=True, eq=False)
class Signal:
    """The observed rows in the order of x, and the way back to the rows as they were given.

    Attributes
    ----------
    grid : array
        The distinct x, gaps included, from 0 in units of their median spacing.
    origin, spacing : float
        The first x, and that unit.
    places : array of indices
        For each given row, its place in the grid.
    observed : array of indices
        The rows that have a y and a weight, in the order of x.
    y, weights, sigma : array
        Those of the observed rows. Weights have the mean 1. None stands for ones.
    """

    axis: Axis
    labels: Any
    name: Any
    given: Floats
    grid: Floats
    origin: float
    spacing: float
    places: Indices
    observed: Indices
    y: Floats
    weights: Floats | None
    sigma: Floats | None

    @property
    def sites(self) -> Indices:
        """The place in the grid of each observed row."""
        return self.places[self.observed]

    @property
    def is_even(self) -> bool:
        """Whether the grid is 0, 1, 2 and so on."""
        return bool((np.diff(self.grid) == 1).all())

    def without(self, dropped: Mask) -> "Signal":
        """The same signal with gaps at these of its observed rows."""
        kept = ~dropped
        weights, sigma = (v if v is None else v[kept] for v in (self.weights, self.sigma))
        return replace(
            self, observed=self.observed[kept], y=self.y[kept], weights=weights, sigma=sigma
        )

    def standardised(self, values: Matrix) -> Matrix:
        """One value or row for each observed row, over its `sigma`."""
        return values if self.sigma is None else (values.T / self.sigma).T

    def labelled(self, values: Matrix, name: Any) -> Any:
        """One value for each given row, as a series if y was one."""
        if self.labels is None:
            return values
        import pandas as pd

        return pd.Series(values, self.labels, name=name)


def signal_of(y: Any, x: Any, weights: Any, sigma: Any) -> Signal:
    """Check users' arrays or series. Without x, a series lends its index if that is an axis."""
    labels, name = (y.index, getattr(y, "name", None)) if hasattr(y, "iloc") else (None, None)
    if labels is not None:
        from cvx_robust.frames.tables import shared_labels

        shared_labels(y=y, x=x, weights=weights, sigma=sigma)
    given = owned(_vector(y, "y"))
    validation.check_finite(np.where(np.isnan(given), 0.0, given), "y")
    if x is None:
        x = labels if labels is not None and _is_axis(labels) else np.arange(float(len(given)))
    axis, is_observed = Axis(x), ~np.isnan(given)
    weights, sigma = (
        _positive(weights, "weights", is_observed),
        _positive(sigma, "sigma", is_observed),
    )
    if sigma is not None and not sigma[is_observed].all():
        raise ValueError(
            f"sigma must be above 0, but is 0 in row {np.argmax(is_observed & (sigma == 0))}"
        )
    observed = np.flatnonzero(is_observed if weights is None else is_observed & (weights > 0))
    if not len(observed):
        raise ValueError("y has no value that is present and has a weight above 0")
    grid, origin, spacing, places = _grid_of(_as_long(axis.numbers(x), "x", len(given)))
    if not (is_sorted := (np.diff(places) > 0).all()):
        observed = _in_order(observed, places, given)
    observed = observed.astype(np.int32)
    weights = None if weights is None else weights[observed] / weights[observed].mean()
    own = (
        given if len(observed) == len(given) and is_sorted else given[observed],
        weights,
        None if sigma is None else sigma[observed],
    )
    return Signal(axis, labels, name, given, grid, origin, spacing, places, observed, *own)


def shaped(signs: Sequence[tuple[int, int]], x: Any) -> Callable[[Any], list[Any]]:
    """Constraints that give the differences of each order its sign, at these places."""

    def constraints(z: Any) -> list[Any]:
        grid = np.arange(float(z.size)) if x is None else _grid_of(Axis(x).numbers(x))[0]
        return [sign * (difference_matrix(grid, k - 1) @ z) >= 0 for k, sign in signs if z.size > k]

    return constraints


def _vector(values: Any, name: str) -> Floats:
    if hasattr(values, "to_numpy") and hasattr(values, "isna") and values.isna().any(axis=None):
        values = values.astype(object).where(~values.isna(), np.nan)  # pd.NA is no float
    array = validation.float_array(values, name)
    if array.ndim > 1 and array.size != len(array):
        raise ValueError(f"{name} must be one series, but has shape {array.shape}")
    return array.ravel()


def _as_long(values: Floats, name: str, n: int) -> Floats:
    if len(values) != n:
        raise ValueError(f"{name} has {len(values)} values, but y has {n}")
    return values


def _positive(values: Any, name: str, is_observed: Matrix) -> Floats | None:
    if values is None:
        return None
    values = np.where(is_observed, _as_long(_vector(values, name), name, len(is_observed)), 0.0)
    validation.check_finite(values, name)
    if values.min() < 0:
        raise ValueError(f"{name} must not be negative, but is in row {np.argmin(values)}")
    return values


def _is_axis(index: Any) -> bool:
    is_sorted = index.is_monotonic_increasing or index.is_monotonic_decreasing
    return (is_sorted and index.dtype.kind in "iuf") or _as_times(index) is not None


def _as_times(x: Any, parse: bool = False) -> Any:
    """x as a series of times or durations, if it holds them; with `parse`, also as text."""
    kind = getattr(getattr(x, "dtype", None), "kind", None) or np.asarray(x).dtype.kind
    if kind in "biuf":
        return None
    import pandas as pd

    values = pd.Series(x if np.ndim(x) else [x], name="x")
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if values.dtype.kind in "mM":
        return values
    kinds = ("date", "datetime", "datetime64", *["string"] * parse)
    return pd.to_datetime(values) if pd.api.types.infer_dtype(values) in kinds else None


def _grid_of(x: Floats) -> tuple[Floats, float, float, Indices]:
    """The grid with its origin and spacing, and the place of each x in it."""
    order = np.argsort(x, kind="stable")
    origin, steps = float(x[order[0]]), np.diff(x[order])
    rounding = 2 * EPS * np.abs(x).max()
    is_new = np.append(True, steps > _SAME_PLACE * typical(steps, 0.9))
    places: Matrix = np.empty(len(x), np.int32)
    distinct = x[order[is_new]] - origin
    places[order] = np.cumsum(is_new) - 1
    spacing = float(distinct[-1] / max(len(distinct) - 1, 1)) or 1.0
    even = np.arange(float(len(distinct)))
    if np.abs(distinct / spacing - even).max() <= _EVEN + min(rounding / spacing, 0.01):
        return even, origin, spacing, places
    spacing = float(np.median(np.diff(distinct)))  # which one long gap does not change
    return distinct / spacing, origin, spacing, places


def _in_order(observed: Indices, places: Indices, y: Floats) -> Indices:
    """By x. Rows that share an x are shuffled, in a way that ignores their given order."""
    observed = observed[np.lexsort((y[observed], places[observed]))]
    return observed[np.lexsort((np.random.default_rng(0).random(len(observed)), places[observed]))]
