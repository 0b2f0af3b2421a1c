"""What a column of cells holds: numbers, dates, times, booleans or words."""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvx_robust.data import times
from cvx_robust.data.messages import Message, Wording

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "NaT"]
TEXT = pd.StringDtype("pyarrow")

# Percent, and currencies.
SIGN = r"(?:[%¢-¥₠-₿]|(?:US|[ACRS]|AU|CA|HK|MX|NZ)?\$|USD|EUR|GBP|CHF|DKK|NOK|SEK|kr|zł|Kč)"
_NUMBERS = {
    mark: (
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?|[-+]?[iI]nf(?:inity)?"
    )
    for mark, group in (".,", ",.")
}
_DIGITS = r"(?:[.,]?\d[\d.,'’ ]*(?:[eE][-+]?\d+)?|[iI]nf(?:inity)?)"
_AMOUNT = rf"[-+(]?{SIGN}? ?[-+]?{_DIGITS} ?{SIGN}?[-)]?"  # meant as a number, readable or not
_BOUND = rf"[<>≤≥]=? ?(?:{_AMOUNT}|(?i:lo[dq]|m?dl))"  # such as a detection limit
_KINDS = {
    "date": times.DATE,
    "number": f"{_AMOUNT}|{_BOUND}",
    "clock": times.CLOCK,
    "boolean": "(?i:true|false)",
}
_VALUE = re.compile("|".join(_KINDS.values()))


class LeftOutWarning(UserWarning):
    """A part of the input that is no data, and is not used."""


def leave_out(part: str) -> None:
    warnings.warn(f"{part} and is left out", LeftOutWarning, stacklevel=3)


def is_value(cell: str) -> bool:
    """Whether a cell is meant as a number, date, time or boolean, as opposed to a word."""
    return _VALUE.fullmatch(re.sub("[\xa0\u202f]", " ", cell).replace("−", "-")) is not None


def _plain(text: pd.Series) -> pd.Series:
    """Typographic minus signs and spaces replaced by the ordinary ones."""
    return text.str.replace("−", "-").str.replace("[\xa0\u202f]", " ", regex=True)


def _spells(text: pd.Series, pattern: str) -> pd.Series:
    return text.str.fullmatch(f"(?:{pattern})").fillna(False).astype(bool)


def kind_of(text: pd.Series) -> str:
    """What half the cells, or most of the different ones, spell; failing that, "word"."""
    counts = text.value_counts().iloc[:1000]
    spellings = _plain(pd.Series(counts.index, dtype=TEXT))
    if spellings.str.match("[<≤]").any():  # a laboratory's, whose other habits then count too
        spellings = spellings.str.replace(r" ?(?:[a-zµμ]+/[a-zA-Z]+|pp[mbt])$", "", regex=True)
        spellings = spellings.mask(_spells(spellings, r"(?i:n\.?d\.?|bdl)"), "<LOD")
    for kind, pattern in _KINDS.items():
        fits = _spells(spellings, pattern).to_numpy()
        are_classes = not fits.all() and _spells(spellings[fits], _BOUND).all()  # <18, 18-65, >65
        if (2 * counts[fits].sum() >= counts.sum() or fits.mean() > 0.5) and not are_classes:
            return kind
    return "word"


def _decimal_mark(table: pd.DataFrame, is_point_usual: bool) -> str | None:
    """The mark that most of the telling cells use. 1,5 and 1,234.5 tell; 1,234 does not."""
    for part in (table.iloc[:200, :20], table):
        text = pd.concat([_typed_in(column) for _, column in part.items()])
        text = _plain(text[_spells(text, ".*[.,].*")])
        cells = text.str.replace(SIGN, "", regex=True).str.strip()
        point, comma = (_spells(cells, _NUMBERS[mark]) for mark in ".,")
        for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
        if for_point + for_comma:
            return "," if for_comma > for_point else "."
    # Dollars and pounds go with a decimal point. With other money, 1.250 may be over a thousand.
    is_usual = _spells(text, r"[-+\d. %]*|[-+]?(?:US)?[$£].*|[^A-Z]*[$£]")
    return "." if is_point_usual and not (point & ~is_usual).any() else None


def _stored_numbers(column: pd.Series) -> pd.Series:
    """The cells of a column of objects that are numbers already."""
    return column[[pd.api.types.is_float(c) or pd.api.types.is_integer(c) for c in column]].dropna()


def _typed_in(column: pd.Series) -> pd.Series:
    if column.dtype == object:
        return column.drop(index=_stored_numbers(column).index).astype(TEXT)
    return column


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
    if column.dtype == object and len(stored := _stored_numbers(column)):
        return _floats(_plain(_typed_in(column)), mark).combine_first(stored.astype(float))
    text = _plain(column.astype(TEXT))
    if signs := re.findall(SIGN, " ".join(filter(is_value, text.dropna().iloc[:100]))):
        amounts = text[_spells(text, _AMOUNT)]
        if len(amounts) and amounts.str.contains(signs[0], regex=False).all():
            leave_out(f"the sign {signs[0]} stands on all of column {text.name!r}")
            text = text.str.replace(f" *{re.escape(signs[0])} *", "", regex=True)
    return _floats(text, mark)


def _floats(text: pd.Series, mark: str | None) -> pd.Series:
    digits = text.str.strip()
    digits = digits.where(_spells(digits, _NUMBERS[mark or "."]))
    if mark is None and (unclear := _spells(digits, ".*[.,].*")).any():
        problem = (
            f"column {text.name!r}, row {unclear.idxmax()}: {text[unclear].iloc[0]!r} is "
            "ambiguous, as its mark could set off decimals or thousands; name the decimal mark "
        )
        raise ValueError(Message(problem, Wording("with the decimal option", "with --decimal")))
    digits = digits.str.replace("[. '’]" if mark == "," else "[, '’]", "", regex=True)
    floats = pa.array(digits.str.replace(",", ".")).cast(pa.float64())
    return pd.Series(floats.to_numpy(zero_copy_only=False), text.index, name=text.name)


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
    find_mark = functools.cache(lambda: mark or _decimal_mark(table, separator != ";"))
    columns = pool.map(lambda item: _typed(item[1], find_mark, calendar), table.items())
    return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(table.columns, axis=1)


def _typed(
    column: pd.Series, find_mark: Callable[[], str | None], calendar: times.Calendar
) -> pd.Series:
    is_text = column.dtype != object
    if not is_text and len(_stored_numbers(column)) == column.count():
        return _whole(column.astype(float))
    if is_text and (values := _plain_values(column, find_mark)) is not None:
        return _whole(values)
    text = column.astype(TEXT).str.strip()
    gaps = text.isin(MISSING)
    sample = text[~gaps].dropna().iloc[:1000]
    if len(sample) and _spells(sample, "[A-Z]{2,5}").all() and kind_of(sample) == "word":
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
            values = times.durations(text.where(_spells(text, times.CLOCK)))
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
