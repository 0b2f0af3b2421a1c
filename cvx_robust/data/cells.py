"""What a column holds: numbers, dates, times, booleans or words.

`kind_of` alone judges text. `typed` converts a file's columns by it, whatever their spelling, and
`tidy` a frame's, where it makes no guess.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Executor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvx_robust.data import times
from cvx_robust.data.messages import Message, Wording, warn
from cvx_robust.data.numerals import (
    AMOUNT,
    SIGN,
    TEXT,
    decimal_mark,
    floats,
    plain,
    spells,
    stored_numbers,
    typed_in,
)
from cvx_robust.numerics.arrays import Mask

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "NaT"]
MAX_TEXT_LEVELS = 200

_BOUND = rf"[<>≤≥]=? ?(?:{AMOUNT}|(?i:lo[dq]|m?dl))"  # such as a detection limit
_KINDS = {
    "date": times.DATE,
    "number": f"{AMOUNT}|{_BOUND}",
    "clock": times.CLOCK,
    "boolean": "(?i:true|false)",
}
_VALUE = re.compile("|".join(_KINDS.values()))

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


class LeftOutWarning(UserWarning):
    """A part of the input that is no data, and is not used."""


def leave_out(part: str) -> None:
    warn(f"{part} and is left out", LeftOutWarning)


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


def is_value(cell: str) -> bool:
    """Whether a cell is meant as a number, date, time or boolean, as opposed to a word."""
    return _VALUE.fullmatch(re.sub("[\xa0\u202f]", " ", cell).replace("−", "-")) is not None


def kind_of(text: pd.Series) -> str:
    """What half the cells, or most of the different ones, spell; failing that, "word"."""
    counts = text.value_counts().iloc[:1000]
    if len(counts) and not any(is_value(c) or c[:1] in "<≤" for c in counts.index.tolist()):
        return "word"  # Arrow takes milliseconds to compile the patterns
    spellings = plain(pd.Series(counts.index, dtype=TEXT))
    if spellings.str.match("[<≤]").any():  # a laboratory's, whose other habits then count too
        spellings = spellings.str.replace(r" ?(?:[a-zµμ]+/[a-zA-Z]+|pp[mbt])$", "", regex=True)
        spellings = spellings.mask(spells(spellings, r"(?i:n\.?d\.?|bdl)"), "<LOD")
    for kind, pattern in _KINDS.items():
        fits = spells(spellings, pattern).to_numpy()
        are_classes = not fits.all() and spells(spellings[fits], _BOUND).all()  # <18, 18-65, >65
        if (2 * counts[fits].sum() >= counts.sum() or fits.mean() > 0.5) and not are_classes:
            return kind
    return "word"


def _plain_values(text: pd.Series, find_mark: Callable[[], str | None]) -> pd.Series | None:
    """The quick way, for a column that is nothing but plain numbers or ISO 8601 dates."""

    def attempts(cells: pa.Array, head: str) -> Iterator[tuple[pa.Array, pa.DataType]]:
        if re.match(r"\d{4}-", head):
            yield from ((cells, pa.timestamp("ns", zone)) for zone in (None, "UTC"))
        elif re.fullmatch(r"[-+.,\deE;]*", head):
            yield cells, pa.int64()
            if find_mark() == ".":
                yield cells, pa.float64()
            elif find_mark() == "," and not pc.any(pc.match_substring(cells, ".")).as_py():
                yield pc.replace_substring(cells, ",", "."), pa.float64()

    whole = pa.array(text.array)
    for cells, kind in attempts(whole, ";".join(filter(None, whole[:100].to_pylist()))):
        with contextlib.suppress(pa.ArrowInvalid):
            cells[:100].cast(kind)  # a failing cast is slow, so a few go first
            values = cells.cast(kind).to_numpy(zero_copy_only=False)
            return pd.Series(values, text.index, name=text.name, copy=False)
    return None


def numbers(column: pd.Series, mark: str | None) -> pd.Series:
    """The cells as floats, NaN where one is no number. A sign that they all carry is dropped."""
    if column.dtype == object and len(stored := stored_numbers(column)):
        return floats(plain(typed_in(column)), mark).combine_first(stored.astype(float))
    text = plain(column.astype(TEXT))
    if signs := re.findall(SIGN, " ".join(filter(is_value, text.dropna().iloc[:100]))):
        amounts = text[spells(text, AMOUNT)]
        if len(amounts) and amounts.str.contains(signs[0], regex=False).all():
            leave_out(f"the sign {signs[0]} stands on all of column {text.name!r}")
            text = text.str.replace(f" *{re.escape(signs[0])} *", "", regex=True)
    return floats(text, mark)


def typed(
    table: pd.DataFrame,
    mark: str | None,
    separator: str | None,
    calendar: times.Calendar,
    pool: Executor,
) -> pd.DataFrame:
    """Columns of text, or of a workbook's cells, as what they hold.

    Cells that spell something else stay as text, to be an error only if the column is used.
    """
    # Between semicolons 1.234 may be a thousand, which only other cells can tell.
    find_mark = functools.cache(lambda: mark or decimal_mark(table, separator != ";"))
    columns = pool.map(lambda item: _typed(item[1], find_mark, calendar), table.items())
    return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(table.columns, axis=1)


def _typed(
    column: pd.Series, find_mark: Callable[[], str | None], calendar: times.Calendar
) -> pd.Series:
    is_text = column.dtype != object
    if not is_text and len(stored_numbers(column)) == column.count():
        return _whole(column.astype(float))
    if is_text and (values := _plain_values(column, find_mark)) is not None:
        return _whole(values)
    text = column.astype(TEXT).str.strip()
    gaps = text.isin(MISSING)
    sample = text[~gaps].dropna().iloc[:1000]
    if len(sample) and spells(sample, "[A-Z]{2,5}").all() and kind_of(sample) == "word":
        gaps &= (text != "NA").fillna(True)  # NA among EU and APAC
    text = text.mask(gaps)
    if is_text and (values := _plain_values(text, find_mark)) is not None:
        return _whole(values)
    match kind_of(text):
        case "number":
            values = _whole(numbers(text if is_text else column.mask(gaps), find_mark()))
        case "date":
            values = times.dates(text, calendar)
        case "clock":
            values = times.durations(text.where(spells(text, times.CLOCK)))
        case "boolean":
            values = text.str.lower().map({"true": True, "false": False}).astype("boolean")
        case _:  # in one Unicode form, since macOS stores an accent as a character of its own
            is_ascii = pc.all(pc.string_is_ascii(pa.array(text))).as_py()
            return text if is_ascii else text.str.normalize("NFC")
    stray = values.isna() & text.notna()
    return values.astype(object).mask(stray, text.astype(object)) if stray.any() else values


def _whole(values: pd.Series) -> pd.Series:
    """Floats as integers, if they all are."""
    parts = values.to_numpy()[:100], values.to_numpy()
    if values.dtype.kind == "f" and all(((x == x.round()) & (abs(x) < 2**53)).all() for x in parts):
        return values.astype("int64")
    return values


def tidy(values: pd.Series, *, as_category: bool = False) -> pd.Series:
    """A frame's column with a numeric, datetime, timedelta or category dtype."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and not dtype.isnative:  # as FITS and netCDF store numbers
        return tidy(values.astype(dtype.newbyteorder("=")), as_category=as_category)
    if isinstance(dtype, pd.CategoricalDtype):
        return values
    if as_category:
        return _categories(values)
    if dtype.kind in "mM" and isinstance(dtype, pd.ArrowDtype):
        converted = values.array.__arrow_array__().to_pandas(date_as_object=False)
        return converted.set_axis(values.index).rename(values.name)
    if dtype.kind in "biufmM":
        return values
    if isinstance(dtype, pd.PeriodDtype):
        return values.dt.start_time
    if dtype.kind == "c":
        raise ValueError(f"column {values.name!r} holds complex numbers")
    content = pd.api.types.infer_dtype(values.dropna())
    return _CONVERSIONS.get(content, _from_text)(values)


def as_categorical(values: pd.Series) -> pd.Categorical:
    """The codes and categories, without the cost of the accessor `.cat`."""
    is_ready = isinstance(values.dtype, pd.CategoricalDtype)
    return (values if is_ready else values.astype("category")).array


def _categories(values: pd.Series) -> pd.Series:
    try:
        values = values.astype("category")
    except (TypeError, NotImplementedError):
        raise ValueError(f"column {values.name!r} holds lists or other nested values") from None
    levels = values.dtype.categories.tolist()
    blank = [level for level in levels if isinstance(level, str | bytes) and not level.strip()]
    return values.cat.remove_categories(blank) if blank else values


def _from_text(values: pd.Series) -> pd.Series:
    """Numbers or ISO dates if the cells are meant so, and categories otherwise."""
    categories = _categories(values)
    present = categories.notna().to_numpy()
    if not present.any():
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
        found = numbers(text.where(is_plain), ".").set_axis(values.index)
        complaint = "{cell} is not a number. Correct it; or if the column is a category, "
        refuse(values, present & found.isna().to_numpy(), complaint, _DECLARE)
        if sample.str.isdigit().all():
            convert = Wording("Convert it with pandas.to_numeric", "Store it as numbers")
            raise _unless_category(values, "holds whole numbers as text", convert)
        return found
    _check_levels(categories, example=sample.iloc[0])
    return categories


def _check_levels(values: pd.Series, example: str) -> None:
    """Refuse text with too many levels to be a category, and warn of levels that look alike."""
    levels, count = values.cat.categories, values.count()
    if len(levels) > min(MAX_TEXT_LEVELS, max(10, count // 2)) or len(levels) == count > 2:
        problem = (
            f"has {len(levels)} different values in {count} rows, such as {example[:40]!r}, "
            "so it looks like an ID or free text"
        )
        ignore = Wording("Leave it out", "Leave it out with --ignore")
        raise _unless_category(values, problem, ignore)
    spellings = levels.astype(str).str.normalize("NFKC").str.casefold().str.strip(" .")
    if spellings.has_duplicates:
        alike = list(levels[spellings.duplicated(keep=False)])
        message = f"column {values.name!r}: {alike} look alike but count as different categories"
        warn(message)


def _unless_category(values: pd.Series, problem: str, remedy: Wording) -> ValueError:
    opening = f"column {values.name!r} {problem}. "
    return ValueError(Message(opening, remedy, "; or if it is a category, ", _DECLARE))
