"""What one column holds (numbers, times or categories) and how it becomes numbers."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvx_robust.data.cells import SIGN, TEXT, kind_of, numbers
from cvx_robust.data.messages import Message, Wording
from cvx_robust.numerics.arrays import Floats, Indices, Mask

MAX_TEXT_LEVELS = 200
MAX_LEVELS = 1000

_DECLARE = Wording(
    "declare it with .astype('category'), or with C() in a formula", "name it with --category"
)
_CONVERSIONS = {
    "boolean": lambda values: values.astype("boolean"),
    "timedelta": pd.to_timedelta,
    "time": lambda values: pd.to_timedelta(values.map(str, na_action="ignore")),
    "empty": lambda values: pd.Series(np.nan, values.index, name=values.name),
    **dict.fromkeys(
        ["integer", "floating", "mixed-integer-float", "decimal"],
        lambda values: pd.to_numeric(values.astype(object)),
    ),
}


def refuse(values: pd.Series, bad: Mask, complaint: str, *more: str | Wording) -> None:
    """Raise a ValueError that names the first bad `{cell}`, if there is one, and says `more`."""
    if bad.any():
        first, others = int(bad.argmax()), int(bad.sum()) - 1
        place = f"column {values.name!r}, row {values.index[first]}"
        if others:
            place += f" (and {others} more)"
        cell = values.iloc[first : first + 1].tolist()[0]
        raise ValueError(Message(f"{place}: ", complaint.format(cell=repr(cell)[:60]), *more))


def is_empty(values: pd.Series) -> bool:
    """Whether there are rows, and none has a value."""
    return len(values) > 0 and pd.isna(values.array[0]) is True and bool(values.isna().all())


def tidy(values: pd.Series, *, as_category: bool = False) -> pd.Series:
    """The column with a numeric, datetime, timedelta or category dtype."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and not dtype.isnative:  # as FITS and netCDF store numbers
        return tidy(values.astype(dtype.newbyteorder("=")), as_category=as_category)
    if isinstance(dtype, pd.CategoricalDtype):
        return values
    if as_category:
        return _categories(values)
    if dtype.kind in "biuf":
        return values
    if dtype.kind in "mM":
        if isinstance(dtype, pd.ArrowDtype):
            return (
                values.array.__arrow_array__()
                .to_pandas(date_as_object=False)
                .set_axis(values.index)
                .rename(values.name)
            )
        return values
    if isinstance(dtype, pd.PeriodDtype):
        return values.dt.start_time
    if dtype.kind == "c":
        raise ValueError(f"column {values.name!r} holds complex numbers")
    content = pd.api.types.infer_dtype(values.dropna())
    if content in _CONVERSIONS:
        return _CONVERSIONS[content](values)
    return _from_text(values)


def _categories(values: pd.Series) -> pd.Series:
    try:
        values = values.astype("category")
    except (TypeError, NotImplementedError):
        raise ValueError(f"column {values.name!r} holds lists or other nested values") from None
    levels = values.cat.categories
    return values.cat.remove_categories(levels[levels.astype(str).str.strip() == ""])


def _from_text(values: pd.Series) -> pd.Series:
    """Numbers or ISO dates if the cells are meant so, and categories otherwise."""
    categories = _categories(values)
    present = categories.notna().to_numpy()
    count = int(present.sum())
    if count == 0:
        return _CONVERSIONS["empty"](values)
    text = values.astype(TEXT).str.strip().where(present).reset_index(drop=True)
    sample, kind = text.dropna().iloc[:1000], kind_of(text)
    if kind == "date" and sample.str.match(r"\d{4}-\d\d-\d\d").any():
        dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        refuse(values, present & dates.isna().to_numpy(), "{cell} is not a date")
        has_zone = sample.str.contains(r":\d\d.*(?:Z|[-+]\d\d:?\d*)$").any()
        return (dates if has_zone else dates.dt.tz_localize(None)).set_axis(values.index)
    if kind == "number":
        is_plain = ~text.str.contains(f",|{SIGN}", na=False).astype(bool)  # needs no guess
        floats = numbers(text.where(is_plain), ".").set_axis(values.index)
        complaint = "{cell} is not a number. Correct it; or if the column is a category, "
        refuse(values, present & floats.isna().to_numpy(), complaint, _DECLARE)
        if sample.str.isdigit().all():
            convert = Wording("Convert it with pandas.to_numeric", "Store it as numbers")
            raise _unless_category(values, "holds whole numbers as text", convert)
        return floats
    levels = categories.cat.categories
    if len(levels) > min(MAX_TEXT_LEVELS, max(10, count // 2)) or len(levels) == count > 2:
        problem = (
            f"has {len(levels)} different values in {count} rows, such as "
            f"{sample.iloc[0][:40]!r}, so it looks like an ID or free text"
        )
        ignore = Wording("Leave it out", "Leave it out with --ignore")
        raise _unless_category(values, problem, ignore)
    spellings = levels.astype(str).str.normalize("NFKC").str.casefold().str.strip(" .")
    if spellings.has_duplicates:
        alike = list(levels[spellings.duplicated(keep=False)])
        message = f"column {values.name!r}: {alike} look alike but count as different categories"
        warnings.warn(message, stacklevel=2)
    return categories


def _unless_category(values: pd.Series, problem: str, remedy: Wording) -> ValueError:
    opening = f"column {values.name!r} {problem}. "
    return ValueError(Message(opening, remedy, "; or if it is a category, ", _DECLARE))


def seen_levels(values: pd.Series) -> tuple[Any, ...]:
    """The categories that occur, in their order; refused if they would swamp the design."""
    levels = values.astype("category").cat.remove_unused_categories().cat.categories
    if len(levels) > MAX_LEVELS or len(levels) == len(values) > 10:
        raise ValueError(
            f"column {values.name!r} has {len(levels)} categories in {len(values)} rows, like an "
            f"ID or free text. The limit is {MAX_LEVELS}, and fewer than one a row"
        )
    return tuple(levels.tolist())


def level_codes(values: pd.Series, levels: tuple[Any, ...]) -> Indices:
    """Each row's position among the levels."""
    values = values.astype("category")
    position = {level: code for code, level in enumerate(levels)}
    recode = [position.get(level, -1) for level in values.cat.categories]
    codes = np.array([*recode, -1], dtype=np.intp)[values.cat.codes.to_numpy()]
    known = f"; the known ones include {list(levels[:10])}"
    refuse(values, codes < 0, "unseen category {cell}", known)
    return codes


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
