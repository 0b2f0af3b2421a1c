"""How a tidy column of numbers, times or categories becomes numbers, the same way each time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvx_robust.data.cells import as_categorical, refuse
from cvx_robust.data.many_levels import TooManyLevels
from cvx_robust.numerics.arrays import Floats, Indices

MAX_LEVELS = 1000


def seen_levels(values: pd.Series) -> tuple[Any, ...]:
    """The categories that occur, in their order; refused if they are too many for a design."""
    cells = as_categorical(values)
    counts = np.bincount(cells.codes.astype(np.intp) + 1, minlength=len(cells.categories) + 1)[1:]
    levels = cells.categories if counts.all() else cells.categories[counts > 0]
    if len(levels) > MAX_LEVELS or len(levels) == len(values) > 10:
        message = (
            f"column {values.name!r} has {len(levels)} categories in {len(values)} rows, like an "
            f"ID or free text. The limit is {MAX_LEVELS}, and fewer than one a row"
        )
        is_id = 2 * len(levels) > len(values)
        raise ValueError(message) if is_id else TooManyLevels(message, values.name)
    return tuple(levels.tolist())


def level_codes(values: pd.Series, levels: tuple[Any, ...]) -> Indices:
    """Each row's position among the levels."""
    cells = as_categorical(values)
    position = {level: code for code, level in enumerate(levels)}
    recode = [position.get(level, -1) for level in cells.categories.tolist()]
    codes = np.array([*recode, -1], dtype=np.intp)[cells.codes]
    known = f"; the known ones include {list(levels[:10])}"
    refuse(values, codes < 0, "unseen category {cell}", known)
    return codes


def with_levels(values: pd.Series, levels: tuple[Any, ...]) -> pd.Categorical:
    """The cells as a category with these levels, in no order of rank."""
    return pd.Categorical.from_codes(level_codes(values, levels), levels, validate=False)


def _kind(values: pd.Series) -> str:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "categories"
    if values.dtype.kind == "M":
        return "times without a time zone" if values.dt.tz is None else "times with a time zone"
    return "durations" if values.dtype.kind == "m" else "numbers"


def _split_seconds(ticks: Any) -> tuple[Any, Any]:
    """Whole seconds and their fraction: the same pair in every resolution, with no overflow."""
    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[np.datetime_data(ticks.dtype)[0]]
    whole, rest = np.divmod(ticks.astype(np.int64), per_second)
    return whole, rest / per_second


@dataclass(frozen=True)
class Column:
    """All that is needed to turn a source column into the same numbers again."""

    name: str
    kind: str
    levels: tuple[Any, ...] | None = None
    origin: pd.Timestamp | None = None

    @classmethod
    def learn(cls, values: pd.Series, levels: Any = None, origin: Any = None) -> "Column":
        """Describe a tidy column, taking the levels or origin from it unless they are given."""
        name, kind = values.name, _kind(values)
        if kind == "categories":
            return cls(name, kind, levels=seen_levels(values) if levels is None else tuple(levels))
        if values.dtype.kind == "M":
            return cls(name, kind, origin=pd.Timestamp(values.min() if origin is None else origin))
        return cls(name, kind)

    def cells(self, values: pd.Series) -> Floats | pd.Categorical:
        """A tidy column without gaps as a formula sees it."""
        return self.numbers(values) if self.levels is None else with_levels(values, self.levels)

    def numbers(self, values: pd.Series, *, cast: bool = True) -> Floats:
        """A tidy column without gaps as floats, or uncast numbers; a view where possible."""
        if len(values) == 0:
            return np.empty(0)
        if _kind(values) != self.kind:
            raise ValueError(f"column {self.name!r} should hold {self.kind}, not {_kind(values)}")
        if self.kind == "numbers":
            return values.to_numpy(dtype=np.float64 if cast else None)
        if isinstance(values.dtype, pd.DatetimeTZDtype):
            values = values.dt.tz_convert(None)
        whole, fraction = _split_seconds(values.to_numpy())
        if self.origin is None:
            return whole + fraction
        origin_whole, origin_fraction = _split_seconds(self.origin.to_datetime64())
        return (whole - origin_whole) + (fraction - origin_fraction)
