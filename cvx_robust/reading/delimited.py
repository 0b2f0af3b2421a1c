"""CSV and its relatives, split into cells."""

import itertools
import re
from collections import Counter, defaultdict
from concurrent.futures import Executor
from mmap import mmap

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cvx_robust.data.cells import is_value
from cvx_robust.data.numerals import TEXT

MAX_COLUMNS = 10_000

_BLOCK = 2**22
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_DECIMAL_COMMA = r"^[-\d.]+,(?=\d+[\t;|])|(?<=[\t;|])[-\d.]+,(?=\d+(?:[\t;|]|$))"
_QUOTED = '"(?:[^"]|"")*"'


def split_text(raw: bytes | mmap, encoding: str | None, pool: Executor) -> tuple[pd.DataFrame, str]:
    """Every cell of a text file, with a row for each record; and the separator."""
    encoding = encoding or _encoding_of(raw)
    data = raw if encoding == "utf-8" else str(raw, encoding).removeprefix("\ufeff").encode()
    if data.find(b"\0") >= 0:
        raise ValueError("it holds NUL bytes, so it is damaged or is not a text file")
    separator, width = _dialect(data[: 2**19].decode(errors="ignore"))
    if separator == " ":
        data = _replaced(
            data[:].replace(b"\t", b" "), r'(?m)("[^"\r\n]*")|^ +| *(\r) *| +$|( ) +', r"\1\2\3"
        )
    elif data.find(f'{separator} "'.encode(), 0, data.rfind(b'"') + 1) >= 0:  # Arrow keeps these
        data = _replaced(data, f"(^|[{separator}\r\n]) *({_QUOTED})", r"\1\2")
    # Past the last quote each line is a row, so blocks of them can be split side by side.
    ends = (data.find(b"\n", i) + 1 for i in range(data.rfind(b'"') + _BLOCK, len(data), _BLOCK))
    cuts = itertools.pairwise(sorted({0, *ends, len(data)}))
    blocks = [memoryview(data)[start:end] for start, end in cuts]
    tables = list(pool.map(lambda block: _parse(block, separator, width), blocks))
    _require_closed(tables[0], blocks[0])
    _require_no_rows_in_cells(tables[0], blocks[0], separator, width)
    table = pa.concat_tables(tables, promote_options="default")
    return table.to_pandas(types_mapper=lambda _: TEXT), separator


def _encoding_of(raw: bytes | mmap) -> str:
    """Judged from where the file stops being ASCII, which says nothing."""
    start = next((i for i in range(0, len(raw), 2**16) if not raw[i : i + 2**16].isascii()), 0)
    found = chardet.detect(raw[start : start + 2**17], include_encodings=_ENCODINGS)
    return found["encoding"] or "utf-8"


def _require_closed(table: pa.Table, block: memoryview) -> None:
    """Arrow lets an open quote swallow the rest of its block, which then is the last cell."""
    for cell in filter(None, table[-1:].to_pylist()[0].values()):
        opened = ('"' + cell.replace('"', '""')).encode()
        end, opened = bytes(block[-len(opened) - 3 :]).rstrip(b"\r\n"), opened.rstrip(b"\r\n")
        if cell.strip() and end.endswith(opened) and not end.endswith(b'"' + opened):
            raise ValueError(f"row {len(table)} opens a quote that is never closed")


def _require_no_rows_in_cells(table: pa.Table, block: memoryview, sep: str, width: int) -> None:
    """Two stray quotes make one cell of the rows between them, whose values still line up."""
    codes = np.frombuffer(block, np.uint8)[:-1]
    if max(np.count_nonzero(codes == end) for end in b"\r\n") < len(table):  # a line for each row
        return
    for j, column in enumerate(table.columns):
        is_wide = pc.greater_equal(pc.count_substring(column, sep), width - 1)
        is_suspect = pc.and_(is_wide, pc.match_substring_regex(column, "[\r\n]"))
        for i in pc.indices_nonzero(is_suspect).to_pylist():
            cells = [each[i].as_py() or "" for each in table.columns]
            record = sep.join(c if k == j else c.replace(sep, "") for k, c in enumerate(cells))
            lines = [line.split(sep) for line in record.splitlines()]
            rows = [line[:width] for line in lines if len(line) >= width and not any(line[width:])]
            if any(sum(is_value(c.strip(' "')) for c in cs) > 1 for cs in zip(*rows, strict=True)):
                raise ValueError(
                    f"row {i + 1} opens a quote that takes in the rows below it; remove the "
                    'stray quote, or write it twice inside quotes, as in "5"" bore"'
                )


def _replaced(data: bytes | mmap, pattern: str, replacement: str) -> bytes:
    whole = pa.scalar(data[:], pa.large_binary())
    return pc.replace_substring_regex(whole, pattern, replacement).as_py()


def _dialect(head: str) -> tuple[str, int]:
    """The separator that gives most lines the same number of cells, and that number."""
    bare = re.sub(f"(?<![^\t;|, \r\n]){_QUOTED}", "q", head)
    lines = [line for line in re.split("[\r\n]", bare, maxsplit=400)[:400] if line.strip()]
    lines = [re.sub(_DECIMAL_COMMA, "", line) for line in lines]

    def agreement(separator: str) -> tuple[int, int]:
        widths = Counter(len(line.split(separator.strip(" ") or None)) for line in lines)
        count, width = max(((n, width) for width, n in widths.items() if width > 1), default=(0, 1))
        if separator == " ":  # any title or date has spaces, so they count for less
            return count * (count > max(1, len(lines) / 2)), width
        return 2 * count, width

    separator = max("\t;|, ", key=lambda each: agreement(each)[0])
    return separator, agreement(separator)[1]


def _parse(data: memoryview | bytes, separator: str, width: int) -> pa.Table:
    """Arrow hands back the rows of other widths, which are split by width and put in place."""
    if width > MAX_COLUMNS:
        raise ValueError(f"it has {width:,} columns, past the limit of {MAX_COLUMNS:,}")
    types = dict.fromkeys(map(str, range(width)), pa.large_string())
    others: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: csv.InvalidRow) -> str:
        others[row.actual_columns][row.number - 1] = f"{row.text}\n"
        return "skip"

    reading = csv.ReadOptions(use_threads=False, column_names=[*types], block_size=2 * _BLOCK)
    parsing = csv.ParseOptions(delimiter=separator, ignore_empty_lines=False)
    parsing.newlines_in_values, parsing.invalid_row_handler = True, set_aside
    cells = csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    try:
        table = csv.read_csv(pa.BufferReader(data), reading, parsing, cells)
    except pa.ArrowInvalid as error:  # Arrow has one class for all faults
        is_utf8 = str(data, "utf-8", "replace").encode() == data
        raise error if is_utf8 else UnicodeError(error) from None
    if not others:
        return table
    rest = [_parse("".join(rows.values()).encode(), separator, n) for n, rows in others.items()]
    places = pd.Index([place for rows in others.values() for place in rows])
    places = pd.RangeIndex(len(table) + len(places)).delete(places).append(places)
    return pa.concat_tables([table, *rest], promote_options="default").take(places.argsort())
