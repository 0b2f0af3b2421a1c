"""One reader for every kind of file."""

import difflib
import gzip
import os
import sys
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from mmap import ACCESS_READ, mmap
from pathlib import Path

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from cvx_robust.data.cells import typed
from cvx_robust.data.groupings import may_be_rounded
from cvx_robust.data.messages import Keyword, Message, Wording, message_of
from cvx_robust.data.numerals import TEXT
from cvx_robust.data.times import Calendar
from cvx_robust.reading import delimited, layout, workbooks

MAX_BYTES = 2**30
MAX_CELLS = 2**28

# The bytes with which each kind of file starts.
_ZIP, _GZIP, _PARQUET, _OLD_EXCEL = b"PK\x03\x04", b"\x1f\x8b", b"PAR1\x15", b"\xd0\xcf\x11\xe0"
_DAMAGED = (EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException, CalamineError)


def read_table(
    source: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    first_year: int | None = None,
    header: int | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    labels: Collection[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or Excel file, gzipped or not, whatever its name ends in.

    The options are needed only where a file is ambiguous, and an error then asks for them.

    Parameters
    ----------
    source
        A path, or ``"-"`` for standard input.
    decimal
        The decimal mark, ``"."`` or ``","``.
    dayfirst
        Whether 01/02/2024 is in February.
    first_year
        The earliest year that two digits can stand for.
    header
        The number of the row with the column names, or 0 if there is none.
    sheet
        The name of the worksheet, in a workbook with several.
    encoding
        That of a text file, unless it is UTF-8, UTF-16 or Windows-1252.
    labels
        The columns that name groups. One stays text if its different cells, such as 3.1 and 3.10,
        would be equal as numbers or dates.

    Returns
    -------
    pandas.DataFrame
        Its index, ``row``, numbers the rows from 1 as a spreadsheet shows them.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "log.csv")
    ...     _ = path.write_text("Bench test\\n\\nvolts;amps\\n1,5;0,25\\n3,0;0,5\\n")
    ...     read_table(path).to_dict()
    {'volts': {4: 1.5, 5: 3.0}, 'amps': {4: 0.25, 5: 0.5}}
    """
    if decimal not in (None, ".", ","):
        valid = f"{decimal!r}; the valid ones are '.' and ','"
        raise ValueError(Message("unknown ", Keyword("decimal", "="), valid))
    try:
        content = _content(source)
        if content[:5] == _PARQUET:
            frame = _read_parquet(content, labels)
        else:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                if content[:4] in (_ZIP, _OLD_EXCEL):
                    grid, separator = workbooks.sheet_cells(content[:], sheet), None
                else:
                    grid, separator = delimited.split_text(content, encoding, pool)
                table, titles = layout.cut_table(grid, header, separator)
                frame = typed(table, decimal, separator, Calendar(dayfirst, first_year), pool)
            _keep_distinct(frame, table, labels)
            frame = layout.without_margins(frame, titles)
        if frame.empty:
            raise ValueError("it has no rows of data")
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(f"more than one column is called {repeated!r}")
    except (OSError, ValueError, LookupError, *_DAMAGED) as error:
        name = "standard input" if str(source) == "-" else str(source)
        raise ValueError(Message(f"cannot read {name}: ", _reason(error))) from error
    return frame


def _keep_distinct(frame: pd.DataFrame, cells: pd.DataFrame, labels: Collection[str]) -> None:
    """Give a column of labels its text back, if typing has merged or rounded any."""
    for j in _positions(frame.columns, labels):
        values = frame.iloc[:, j]
        text = cells.iloc[:, j].astype(TEXT).str.normalize("NFKC").str.strip().where(values.notna())
        is_merged = values.dtype != TEXT and values.nunique() < text.nunique()
        if is_merged or (may_be_rounded(values).any() and text.str.isdecimal().all()):
            frame.isetitem(j, text)


def _positions(columns: Iterable[object], names: Collection[str]) -> list[int]:
    keys = set(map(_key, names))
    return [j for j, column in enumerate(columns) if _key(column) in keys]


def _key(name: object) -> str:
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def _reason(error: Exception) -> str:
    reason = getattr(error, "strerror", None) or message_of(error)
    if isinstance(reason, Message):
        return reason
    if isinstance(error, UnicodeError):
        option = Wording("", " with --encoding")
        return Message(reason.strip(), "; if it is text, name its encoding", option)
    return reason.strip()


def find_column(frame: pd.DataFrame, name: str) -> str:
    """The frame's own spelling of a column name, ignoring spaces and letter case.

    Examples
    --------
    >>> find_column(pd.DataFrame(columns=["Air Flow", "loss"]), "airflow")
    'Air Flow'
    """
    if name in frame.columns:
        return name
    matches = [column for column in frame.columns if _key(column) == _key(name)]
    if len(matches) > 1:
        raise ValueError(f"column {name!r} could be any of {matches}; spell it exactly")
    if not matches:
        nearest = difflib.get_close_matches(name, list(map(str, frame.columns)), n=10, cutoff=0)
        raise ValueError(f"there is no column {name!r}; the nearest names are {nearest}")
    return matches[0]


def _content(source: str | os.PathLike[str]) -> bytes | mmap:
    """The bytes of a file or a pipe, unzipped if they are gzipped."""
    content: bytes | mmap
    if str(source) == "-":
        content = sys.stdin.buffer.read(MAX_BYTES + 1)
    else:
        with (path := Path(source).expanduser()).open("rb") as file:
            if path.is_file() and path.stat().st_size:
                content = mmap(file.fileno(), 0, access=ACCESS_READ)
            else:
                content = file.read(MAX_BYTES + 1)
    if content[:2] == _GZIP and len(content) <= MAX_BYTES:
        content = gzip.GzipFile(fileobj=pa.BufferReader(content)).read(MAX_BYTES + 1)
    parts = zipfile.ZipFile(pa.BufferReader(content)).filelist if content[:4] == _ZIP else []
    if max(len(content), sum(part.file_size for part in parts)) > MAX_BYTES:
        raise ValueError(f"it holds more than the limit of {MAX_BYTES:,} bytes")
    if not len(content):
        raise ValueError("it is empty")
    return content


def _read_parquet(content: bytes | mmap, labels: Collection[str]) -> pd.DataFrame:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
    if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
        raise ValueError(f"it holds more than the limit of {MAX_CELLS:,} cells")
    table = file.read()
    frame = table.to_pandas(date_as_object=False)
    # A named index is data, such as a log's timestamps.
    stored = [name for name in frame.index.names if name not in (None, "row", *frame.columns)]
    frame = frame.reset_index(stored) if stored else frame
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    for name in (table.column_names[j] for j in _positions(table.column_names, labels)):
        if pa.types.is_integer(table[name].type) and table[name].null_count:  # now floats
            frame[name] = pd.arrays.ArrowExtensionArray(table[name])
    return frame.rename(columns=lambda name: str(name).strip())
