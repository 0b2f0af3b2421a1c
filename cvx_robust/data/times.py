"""Dates and clock times, as people spell them."""

from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvx_robust.data.messages import Message, Wording, warn

DATE = (
    r"(?P<day>(?:\d{1,4}[-/.]\d\d?[-/.]|\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?,? )\d{1,4}"
    r"|(?:19|20)\d\d-(?:0[1-9]|1[0-2]))"
    r"(?:(?:T|,? +)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[AaPp][Mm])? ?(?:Z|UTC|GMT)?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
CLOCK = r"(?:-?\d+ days?,? )?\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"

_DAYS = ["%Y-%m-%d", "%Y-%m", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y"]


class Calendar(NamedTuple):
    """How to read 01/02/24, where None leaves it to the other dates of the column."""

    dayfirst: bool | None = None
    first_year: int | None = None


def dates(text: pd.Series, calendar: Calendar) -> pd.Series:
    """Dates in UTC, NaT where a cell is none. Days repeat, so each is parsed only once."""
    parts = pc.extract_regex(pa.array(text), f"^{DATE}$")

    def part(name: str) -> pd.Series:
        return pd.Series(pc.struct_field(parts, name), text.index, text.dtype, text.name).fillna("")

    def number(name: str) -> pd.Series:
        digits = pa.array("0" + part(name).str.replace(",", "."))
        return pd.Series(digits.cast(pa.float64()).to_numpy(), text.index)

    hour, half, day = number("hour"), part("half").str.lower(), part("day")
    hour = hour.where(half == "", hour % 12 + 12 * (half == "pm").astype(int))
    zone = 60 * number("zone_hour") + number("zone_minute")
    minutes = 60 * hour + number("minute") - zone.where(part("sign") != "-", -zone)
    micros = (1e6 * (60 * minutes + number("second"))).round().astype("int64")
    days = _days(day.drop_duplicates(), calendar).iloc[day.factorize()[0]]
    return days.set_axis(text.index) + micros.astype("timedelta64[us]")


def _days(given: pd.Series, calendar: Calendar) -> pd.Series:
    text = _with_centuries(given, calendar.first_year).str.replace("[-/., ]+", "-", regex=True)

    def in_order(layout: str) -> pd.Series:
        days = pd.Series(index=text.index, dtype="datetime64[us]")
        for each in [*_DAYS, layout]:
            days = days.fillna(pd.to_datetime(text[days.isna()], format=each, errors="coerce"))
        return days.dt.as_unit("us")

    days = in_order("%m-%d-%Y" if calendar.dayfirst is False else "%d-%m-%Y")
    if calendar.dayfirst is None and given.str.match(r"\d\d?[-/]\d").any():
        other = in_order("%m-%d-%Y")
        if other.count() == days.count() and not other.equals(days):
            row = (days.notna() & (days != other)).idxmax()
            problem = (
                f"column {given.name!r}, row {row}: the date {given[row]!r} is ambiguous, as its "
                "day or its month could come first; say which with "
            )
            option = Wording("the dayfirst option", "--dayfirst or --monthfirst")
            raise ValueError(Message(problem, option))
        return max(days, other, key=pd.Series.count)
    return days


def _with_centuries(days: pd.Series, first_year: int | None) -> pd.Series:
    """Years in four digits. Two stand for 1969 to 2068, unless that parts near years."""
    short = days[days.str.fullmatch(r"(?:\d\d?|[A-Za-z]+)\W.*\W\d\d").astype(bool)]
    first = first_year or 1969
    years = first + (short.str[-2:].astype(int) - first) % 100
    if first_year is None and years.min() < 2000 and years.max() > pd.Timestamp.now().year + 10:
        problem = (
            f"column {days.name!r}, row {years.idxmax()}: the two-digit year of "
            f"{days[years.idxmax()]!r} could be {years.max() - 100} or {years.max()}; give the "
            "earliest possible year with "
        )
        raise ValueError(Message(problem, Wording("the first_year option", "--first-year")))
    return days.mask(days.index.isin(short.index), short.str[:-2] + years.astype(days.dtype))


def durations(text: pd.Series) -> pd.Series:
    """Clock times. Those that only rise, but for falls of over half a day, may pass midnight."""
    times = pd.to_timedelta(text.str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True), errors="coerce")
    steps, day = times.dropna().diff(), pd.Timedelta(days=1)
    falls = steps[steps < pd.Timedelta(0)]
    if len(falls) and times.max() < day and (falls < -day / 2).all():
        message = (
            f"column {times.name!r}, row {falls.index[0]}: the clock starts again, and is read as "
            "the time of day; for the time that has passed, write the date in its cells too"
        )
        warn(message)
    return times
