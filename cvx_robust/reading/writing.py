"""Files that are written whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from cvx_robust.data.numerals import TEXT


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path with the same file name, moved to `path` if the block succeeds.

    Examples
    --------
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with atomic_path(Path(folder, "note.txt")) as scratch:
    ...         _ = scratch.write_text("whole")
    ...     os.listdir(folder)
    ['note.txt']
    """
    given = Path(path).expanduser()
    try:
        if given.exists() and not given.is_file():
            raise ValueError(f"cannot write {path}: it is a folder or a device, not a file")
        target = given.resolve()
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=target.parent) as folder:
            scratch = Path(folder, given.name)
            yield scratch
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror or error}") from error


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a frame as UTF-8 CSV, whole or not at all. An index with a name comes first.

    Text that a spreadsheet would run as a formula gets an apostrophe before it.

    Examples
    --------
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_table(pd.DataFrame({"note": ["=1+1"], "x": [-2.5]}), Path(folder, "out.csv"))
    ...     print(Path(folder, "out.csv").read_text(), end="")
    "note","x"
    "'=1+1",-2.5
    """
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = _defused(pd.Series([str(name) for name in frame.columns])).tolist()
    columns = [
        pa.array(column if column.dtype.kind in "biufM" else _defused(column), from_pandas=True)
        for _, column in frame.items()
    ]
    with atomic_path(path) as scratch:
        pyarrow.csv.write_csv(pa.Table.from_arrays(columns, names), scratch)


def _defused(column: pd.Series) -> pd.Series:
    text = column.astype(TEXT)
    is_risky = text.str.match(r"\s*[-=+@＝＋－＠]|[\t\r]")
    is_number = text.str.fullmatch(r"-[0-9.]+(?:e[-+]?[0-9]+)?")
    return text.mask((is_risky & ~is_number).fillna(False), "'" + text)
