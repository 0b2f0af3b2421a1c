"""The options that name a file, how to read it, and which columns make the model."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import typer

from cvx_robust.cli.commands import option

_model = partial(option, panel="Model")
_reading = partial(option, panel="Reading an ambiguous file")

READING_OPTIONS = ("decimal", "dayfirst", "first_year", "header", "sheet", "encoding")


@dataclass(frozen=True)
class File:
    """The options that say how to read a table."""

    file: Annotated[
        str,
        typer.Argument(help="A CSV, TSV, Parquet or Excel file, or - for stdin.", metavar="FILE"),
    ]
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


@dataclass(frozen=True)
class Source(File):
    """The options that say what to fit."""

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

    def check(self) -> None:
        if self.formula is not None and (self.target is not None or self.columns):
            raise ValueError("--formula names its own columns: leave out --target and --columns")
