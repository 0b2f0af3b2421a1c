"""The input of a command: a file, how to read it, and which columns make the model."""

import re
import warnings
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cvx_robust.cli.console import waiting
from cvx_robust.cli.options import option

if TYPE_CHECKING:
    import pandas as pd

_model = partial(option, panel="Model")
_reading = partial(option, panel="Reading an ambiguous file")

READING_OPTIONS = ("decimal", "dayfirst", "first_year", "header", "sheet", "encoding")

_LISTED = 12
_VARIABLE = re.compile(r"`([^`]+)`|\b([^\W\d][\w.]*+)(?!\s*\()")


@dataclass(frozen=True)
class Source:
    """The options that say what to fit."""

    file: Annotated[
        str,
        typer.Argument(help="A CSV, TSV, Parquet or Excel file, or - for stdin.", metavar="FILE"),
    ]
    target: Annotated[str | None, _model("What to explain. Default: the last.", "COLUMN")] = None
    columns: Annotated[
        list[str] | None, _model("The regressors, as a,b,c. Default: all the others.", "COLUMNS")
    ] = None
    ignore: Annotated[list[str] | None, _model("Columns to leave out.", "COLUMNS")] = None
    category: Annotated[
        list[str] | None, _model("Columns of codes, to be taken as categories.", "COLUMNS")
    ] = None
    formula: Annotated[
        str | None, _model("In place of --target and --columns: 'y ~ a + log(b)'.", "TEXT")
    ] = None
    weights: Annotated[str | None, _model("Multiplies each row's loss.", "COLUMN")] = None
    no_intercept: Annotated[bool, _model("Add no intercept.", None, "--no-intercept")] = False
    decimal: Annotated[str | None, _reading("The decimal mark: '.' or ','.", "MARK")] = None
    dayfirst: Annotated[
        bool | None, _reading("How to read 01/02/2024.", None, "--dayfirst/--monthfirst")
    ] = None
    first_year: Annotated[
        int | None, _reading("The earliest year that two digits can stand for.", "YEAR")
    ] = None
    header: Annotated[int | None, _reading("The row with the names; 0 for none.", "ROW")] = None
    sheet: Annotated[str | None, _reading("The worksheet.", "NAME")] = None
    encoding: Annotated[
        str | None, _reading("Unless it is UTF-8, UTF-16 or Windows-1252.", "NAME")
    ] = None

    def check(self) -> None:
        """Refuse options that contradict each other, before anything is read."""
        if self.formula is not None and (self.target is not None or self.columns):
            raise ValueError("--formula names its own columns: leave out --target and --columns")

    def read(self) -> "pd.DataFrame":
        """The table in the file, indexed by row number. Its `attrs` say what was left out."""
        from cvx_robust.data.cells import LeftOutWarning
        from cvx_robust.reading import read_table

        self.check()
        with (
            waiting("reading standard input" if self.file == "-" else f"reading {self.file}"),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always", UserWarning)
            frame = read_table(self.file, **{name: getattr(self, name) for name in READING_OPTIONS})
        for each in caught:
            warnings.warn(each.message, stacklevel=2)
        left_out = [str(each.message) for each in caught if each.category is LeftOutWarning]
        frame.attrs["left_out"] = sorted(left_out)
        return frame

    def model(self, frame: Any) -> dict[str, Any]:
        """The arguments of `fit` or `encode` that make the chosen model of this frame."""
        from cvx_robust.reading import find_column

        weights = None if self.weights is None else find_column(frame, self.weights)
        ignored, chosen = _named(frame, self.ignore), _named(frame, self.columns)
        target = None if self.target is None else find_column(frame, self.target)
        in_formula = _spellings(self.formula or "", frame)
        for name in _empty_columns(frame):
            if name in (target, weights, *chosen, *in_formula) and name not in ignored:
                raise ValueError(f"column {name!r} is empty")
            ignored.append(name)
        for name in _named(frame, self.category):
            frame = frame.astype({name: "category"})
        common = {"weights": weights, "intercept": not self.no_intercept, "missing": "drop"}
        if self.formula is not None:
            kept = [name for name in frame.columns if name == weights or name not in ignored]
            spellings = {name: word for name, word in in_formula.items() if name in kept}
            data = frame[kept].rename(columns=spellings)
            common["weights"] = spellings.get(weights, weights)
            return {"X": self.formula, "y": None, "data": data, **common}
        available = [name for name in frame.columns if name not in (weights, *ignored)]
        if target is None and not available:
            raise ValueError("no column is left to be the target")
        target = available[-1] if target is None else target
        if target in (weights, *chosen):
            other = "--weights" if target == weights else "--columns"
            raise ValueError(f"{target!r} is the target and in {other} too; see --target")
        if weights in chosen:
            raise ValueError(f"{weights!r} is in both --weights and --columns")
        regressors = [name for name in chosen or available if name not in (target, *ignored)]
        used = [*regressors, target, *([] if weights is None else [weights])]
        return {"X": frame[used], "y": target, **common}


def _empty_columns(frame: Any) -> list[str]:
    from cvx_robust.frames.columns import is_empty
    from cvx_robust.numerics.arrays import is_dask

    return [] if is_dask(frame) else [name for name in frame.columns if is_empty(frame[name])]


def _named(frame: Any, given: list[str] | None) -> list[str]:
    """The columns in a repeatable option. Commas part names, unless they are in a name."""
    from cvx_robust.reading import find_column

    names = []
    for text in given or []:
        try:
            names.append(find_column(frame, text))
        except ValueError:
            names += [find_column(frame, name.strip()) for name in text.split(",")]
    return list(dict.fromkeys(names))


def _spellings(formula: str, frame: Any) -> dict[Any, str]:
    """What a formula calls the columns that it names, perhaps with other spaces or letter case."""
    from cvx_robust.reading import find_column

    words = [quoted or bare for quoted, bare in _VARIABLE.findall(formula)]
    found = {}
    for word in words:
        try:
            found[find_column(frame, word)] = word
        except ValueError:
            continue  # no column, which the formula's parser reports if it has to be one
    return {name: name if name in words else word for name, word in found.items()}


def usage(frame: "pd.DataFrame", data: Any) -> dict[str, Any]:
    """Which columns and rows of the file went into `data`, a `Data` or an `Encoded`."""
    import numpy as np

    from cvx_robust.numerics.arrays import is_dask

    used = {
        "target": data.target,
        "columns": [column.name for column in data.encoder.design.columns],
        "time_origins": data.encoder.origins,
        "n_rows": len(data.labels),
        "n_dropped": data.n_dropped,
    }
    if is_dask(frame):  # rows are counted, but not listed
        return used
    empty = [f"column {name!r} is empty and is left out" for name in _empty_columns(frame)]
    return used | {
        "left_out": [*frame.attrs.get("left_out", []), *empty],
        "dropped_rows": np.delete(frame.index.to_numpy(), data.kept) if data.n_dropped else [],
        "first_row": frame.index[0],
    }


def usage_notes(used: dict[str, Any]) -> list[str]:
    """`usage` in words."""
    notes = [f"columns used: {', '.join(used['columns']) or 'none'}"]
    notes += [f"{name} counts seconds from {when}" for name, when in used["time_origins"].items()]
    if "dropped_rows" not in used:
        return notes
    notes += used["left_out"]
    if count := used["n_dropped"]:
        rows = ", ".join(map(str, used["dropped_rows"][:_LISTED])) + ", ..." * (count > _LISTED)
        notes.append(f"{count:,} dropped for missing values: row{'s' * (count > 1)} {rows}")
    return [*notes, f"rows are numbered as in the file, whose data start at {used['first_row']}"]
