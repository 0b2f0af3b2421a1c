"""The command `cvx-robust`. Each command imports what is slow to load only when it runs."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from cvx_robust import __version__
from cvx_robust.cli import fit, reproduce, select, trend, verify
from cvx_robust.cli.commands import as_command

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (fit.fit, verify.verify, select.select, trend.trend, reproduce.reproduce):
    app.command()(as_command(command))


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        typer.echo(f"cvx-robust {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fast regression with outliers that proves its answers.

    Examples:

    - `cvx-robust fit data.csv --target price --out rows.csv --plot fit.png`
    - `cvx-robust verify data.csv`

    Exit status: 0 done, 1 disagreement or no convergence, 2 bad input.
    """


def main(args: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    app(args, prog_name="cvx-robust")
