"""Where the table lies among a file's cells: its header, and the rows and columns around it."""

import itertools
import re
import unicodedata
import warnings
from collections import Counter

import numpy as np
import pandas as pd

from cvx_robust.data.cells import MISSING, is_value, leave_out, numbers
from cvx_robust.data.messages import Keyword, Message, Wording, warn
from cvx_robust.data.numerals import SIGN

Row = list[str]

_HEADER_OPTION = Wording("the header option", "--header")
_HEADER_WITHIN = 100
_TOTAL_ROUNDING = 1e-3  # relative: a printed total sums figures before they were rounded
_LABEL = re.compile(":( |$)")
_DASH = re.compile(r"[-–—.?*]+")  # stands for no value, or for no unit
_SUMMARY = re.compile(
    r"(?i)((grand )?totals?|sum|summe|gesamt|totale|totaal|mean|average|median)( \(.*)?\W*"
)
_UNIT_SYMBOL = re.compile(
    r"[pnuµμmcdhkMG]?(m|g|s|l|L|A|K|V|W|Wh|J|N|Pa|Hz|bar|mol|eV|Ω|[Oo]hm|C)|[pnuµμmkMGd°][STFMB]|h|"
    r"°C|°"
)
_UNIT_WORD = re.compile(
    r"(?i)(sec|second|min|minute|hr|hour|day|week|month|yr|year|deg[cf]?|degree|rad|rpm|pp[mbt]|"
    r"psi|atm|lb|oz|ft|in|mi|mph|gal|ha|k?cal|usd|eur|gbp|percent|count|unit|met(er|re)|volt|per|"
    r"yyyy|dd|hh|ss|utc)s?"
)


def _rows(grid: pd.DataFrame) -> dict[int, Row]:
    """The rows that are not empty, as text, by their number."""
    rows = ([str(cell).strip() for cell in row] for row in grid.to_numpy(object, na_value=""))
    return {i: row for i, row in zip(grid.index, rows, strict=True) if any(row)}


def _extent(row: Row) -> int:
    """The number of cells up to the last that is filled."""
    return max((j + 1 for j, cell in enumerate(row) if cell), default=0)


def _unit_marks(cell: str) -> int:
    """1 for a unit such as kg, and 2 for one like W/m^2, % or [any], which no name resembles."""
    symbols = re.findall(r"°?[^\W\d_²³¹]+", cell)
    is_known = all(_UNIT_SYMBOL.fullmatch(s) or _UNIT_WORD.fullmatch(s) for s in symbols)
    is_known &= not re.match(r"(?!1/)\d", cell)
    is_bracketed = cell[0] + cell[-1] in ("[]", "()")
    is_marked = bool(re.search(r"[/°^²³[(]", cell) or re.fullmatch(SIGN, cell) or "%" in cell)
    return (is_known or is_bracketed) * (1 + is_marked)


class _Head:
    """The first rows, judged by what they hold in the columns of numbers, dates and booleans."""

    def __init__(self, grid: pd.DataFrame) -> None:
        self.grid, self.rows = grid, _rows(grid.iloc[:200])
        if not self.rows:
            raise ValueError("it is empty")
        valued = [row for row in self.rows.values() if any(map(is_value, row))]
        lower = valued[len(valued) // 2 :][-20:] or list(self.rows.values())
        self.width = max((n, width) for width, n in Counter(map(_extent, lower)).items())[1]
        self.has_labels = any(map(_LABEL.search, lower[0]))
        filled = ([c for c in cells if c not in MISSING] for cells in zip(*lower, strict=True))
        found = (j for j, c in enumerate(filled) if 2 * sum(map(is_value, c)) >= len(c) > 0)
        self.columns = list(itertools.islice(found, 50))  # enough to judge by

    def split(self, row: Row) -> tuple[Row, Row]:
        """The words and the values that a row has in those columns."""
        cells = [row[j] for j in self.columns if row[j] not in MISSING]
        cells = [cell for cell in cells if not _DASH.fullmatch(cell)]
        return [cell for cell in cells if not is_value(cell)], list(filter(is_value, cells))

    def holds_units(self, i: int, is_expected: bool = False) -> bool:
        """Whether a row is of known units; or, where they are expected, of any words."""
        (words, values), filled = self.split(self.rows[i]), list(filter(None, self.rows[i]))
        are_plain = len(words) > 1 or words == filled
        words = [word for word in words if word not in self.rows.get(i - 1, [])] or words  # merged
        if 2 * sum(map(_unit_marks, words)) > len(words):
            return set(values) <= {"1"}  # the unit of a ratio
        return is_expected and not values and (are_plain or all(map(_DASH.fullmatch, filled)))

    def header(self) -> int:
        """The last row of words above the data, if no earlier one would do as well; or 0."""
        wide = [i for i, row in self.rows.items() if 2 * sum(map(bool, row)) >= self.width]
        wide = (wide or list(self.rows))[:_HEADER_WITHIN]
        full = [i for i in wide if _extent(self.rows[i]) >= self.width] or wide
        if not self.columns:
            return full[0]
        parts = {i: self.split(self.rows[i]) for i in wide}
        lead = {i: len(words) - len(values) for i, (words, values) in parts.items()}
        worded = [i for i in wide if lead[i] >= 0 and parts[i][0]]
        data = [i for i in full if lead[i] < 0]
        start = next((i for i in data if worded and i > worded[0]), np.inf)
        end = max(data, default=np.inf)
        named = [i for i in worded if i < end and (i < start or self._follows_details(i))]
        while named and named[-1] - 1 in named and self._is_under_names(named[-1]):
            named.pop()
        if not named:
            return self._no_header(full[0])
        last = named.pop()
        rivals = [i for i in data if i < last]
        if self._follows_details(last) and last < start:
            rivals = []
        are_words = all(map(_UNIT_WORD.fullmatch, parts[last][0]))
        if last - 1 in self.rows or (self.holds_units(last) and not are_words):  # else set apart
            rivals += [i for i in named if self._merit(i) >= self._merit(last)]
        if rivals:
            rows = f"{self._quoted(min(rivals))} or {self._quoted(last)}"
            problem = f"{rows} could hold the column names; set "
            choice = " to the right row, or to 0 for none"
            raise ValueError(Message(problem, _HEADER_OPTION, choice))
        return last if lead[last] > 0 else self._no_header(last)

    def _quoted(self, i: int) -> str:
        return f"row {i}, {self.rows[i][:6]},"

    def _merit(self, i: int) -> tuple[int, int]:
        """How many different names a row would give to the columns of values, and its reach."""
        return len(set(self.split(self.rows[i])[0])), _extent(self.rows[i])

    def _is_under_names(self, i: int) -> bool:
        """Whether a row holds units, and could not be names under a line like "Station,Oslo"."""
        above, cells = self.rows[i - 1], self.rows[i][:2]
        if _extent(above) == 2 and all(map(str.isalpha, cells)):
            are_letters = above[0].istitle() and all(len(cell) == 1 for cell in cells)
            if are_letters or any(map(_UNIT_WORD.fullmatch, cells)):
                return False
        return self.holds_units(i) and self._merit(i - 1) >= self._merit(i)

    def _follows_details(self, i: int) -> bool:
        """Whether a gap parts this row from rows such as "Exported, 2024-01-05"."""
        above = (row for k, row in self.rows.items() if k < i)
        return i - 1 not in self.rows and all(_extent(r) <= 2 and not is_value(r[0]) for r in above)

    def _no_header(self, first: int) -> int:
        words, values = self.split(self.rows[first])
        start = int(values[0]) if values and values[0].isdecimal() else -1
        is_counting = values == [str(start + k) for k in range(max(2, len(values)))]
        if words or (is_counting and (start == 0 or 1900 < start < 2100)):
            problem = f"{self._quoted(first)} could be column names or data; set "
            choice = f" to {first} for names, or to 0 if the file has none"
            raise ValueError(Message(problem, _HEADER_OPTION, choice))
        message = "the file has no header row, so its columns are called column1, column2 and so on"
        warn(message)
        return 0

    def _is_spaced(self, i: int) -> bool:
        """Whether a space follows the row's first separator, as it follows a comma in prose."""
        return self.grid.shape[1] > 1 and str(self.grid.iat[i - 1, 1]).startswith(" ")

    def is_footer(self, i: int, row: Row, is_apart: bool) -> bool:
        """Whether a row at the end is a remark. One that starts as others do is data."""
        (words, values), first = self.split(row), next(filter(None, row))
        others = (r for k, r in self.rows.items() if k != i and _extent(r) >= min(2, self.width))
        if not self.columns or first in MISSING or any(first in other for other in others):
            return False
        has_label = bool(_LABEL.search(first)) and not self.has_labels
        is_prose = self._is_spaced(i) and 2 * sum(map(self._is_spaced, self.rows)) < len(self.rows)
        if is_prose and any(" " in cell and not is_value(cell) for cell in row):
            return has_label or len(values) < len(self.columns)  # as in "Source: agency, 2024"
        if has_label and first.endswith(":"):
            return True
        if first in words:
            return not values or is_apart
        return not values and (is_apart or not any(row[1:]))


def cut_table(grid: pd.DataFrame, header: int | None, sep: str | None) -> tuple[pd.DataFrame, Row]:
    """The rows of data under their names, indexed by row number; and the header's own cells."""
    grid.index = pd.RangeIndex(1, len(grid) + 1, name="row")
    head = _Head(grid)
    header = head.header() if header is None else header
    if not 0 <= header <= max(head.rows):
        rule = f" must be a row from 1 to {max(head.rows)}, or 0 for none"
        raise ValueError(Message(Keyword("header"), rule))
    titles = head.rows.get(header, [])
    if titles and titles[0].startswith("#" if sep == " " else "# "):  # as NumPy saves it
        titles = [*filter(None, [titles[0][1:].strip()]), *titles[1:]]
    rows = head.rows.items()
    untitled = (i for i, row in rows if _extent(row) >= head.width or any(map(is_value, row)))
    start = header + 1 if header else next(untitled)
    below = (i for i in head.rows if i > header > 0)
    for i in itertools.takewhile(lambda i: head.holds_units(i, is_expected=True), below):
        leave_out(f"row {i} holds units")
        start = i + 1
    names = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in titles]
    names += [""] * (grid.shape[1] - len(names))
    grid.columns = [name or f"column{j + 1}" for j, name in enumerate(names)]
    return _without_footers(grid.loc[start:], head), titles


def _without_footers(table: pd.DataFrame, head: _Head) -> pd.DataFrame:
    tail = _rows(table.iloc[-200:])
    last_gap = max((i for i in list(tail)[1:] if i - 1 not in tail), default=np.inf)
    labelled = [i for i, row in tail.items() if any(map(_SUMMARY.fullmatch, row))]
    for i in list(tail)[:0:-1]:
        if i in labelled and _sums_up(table.loc[:i]):
            leave_out(f"row {i} holds totals")
        elif head.is_footer(i, tail[i], is_apart=i >= last_gap):
            leave_out(f"row {i} is a footer")
        else:
            for k in itertools.takewhile(labelled.__contains__, range(i, 0, -1)):
                message = f"row {k}, {tail[k][:6]}, may sum up the others, but is kept as data"
                warn(message)
            break
        del tail[i]
    return table.loc[: max(tail, default=None)]


def _sums_up(table: pd.DataFrame) -> bool:
    """Whether the last row holds the sum of a column."""
    with warnings.catch_warnings(action="ignore"):  # of signs, which are told of when it counts
        sums = [numbers(column, mark).to_numpy() for mark in ".," for _, column in table.items()]
    return any(
        x[-1] != 0 and np.isclose(np.nansum(x[:-1]), x[-1], rtol=_TOTAL_ROUNDING, atol=0)
        for x in sums
    )


def without_margins(frame: pd.DataFrame, titles: Row) -> pd.DataFrame:
    """Leave out empty rows, empty columns without a name, and the row counter of pandas or R."""
    keep = []
    for j, (_, column) in enumerate(frame.items()):
        if any(titles[j : j + 1]):
            keep.append(j)
        elif len(cells := column.dropna()):
            if titles and j >= _extent(titles):
                problem = f"row {cells.index[0]} has more cells than the header has names; "
                remedy = "if the names are in another row, give it with "
                raise ValueError(Message(problem, remedy, _HEADER_OPTION))
            is_index = cells.dtype.kind in "iuf" and cells.is_unique and (cells % 1 == 0).all()
            if not (titles and j == 0 and is_index):
                keep.append(j)
            elif cells.iloc[0] not in (0, 1) or (np.diff(cells) != 1).any():  # filtered, or years
                leave_out("column 1 has no name, so it is taken for row numbers")
    frame = frame if len(keep) == frame.shape[1] else frame.iloc[:, keep]
    return frame.dropna(how="all") if frame.iloc[:, :1].isna().any(axis=None) else frame
