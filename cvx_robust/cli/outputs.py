"""The files that a command writes about a fit: checked before the work, and written whole."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cvx_robust.cli.commands import option
from cvx_robust.cli.console import waiting

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_SUFFIXES = {
    "--out": (".csv", ".parquet", ".txt", ""),
    "--plot": (".png", ".svg", ".pdf", ".jpg", ".jpeg"),
}


@dataclass(frozen=True)
class Outputs:
    """The options that name files to write."""

    out: Annotated[
        Path | None,
        option("Write each row's results: its fitted value, residual, flag and so on.", "ROWS.csv"),
    ] = None
    plot: Annotated[Path | None, option("Draw the fit, as PNG, SVG or PDF.", "FIT.png")] = None

    def check(self, source: str) -> None:
        """Refuse a path that cannot be written, or that is the input or the other output."""
        taken = {_identity(source): "the input file"}
        for flag, given in (("--out", self.out), ("--plot", self.plot)):
            if given is None:
                continue
            if str(given) == "-":
                raise ValueError(f"{flag} needs a file's name: standard output holds the report")
            if (identity := _identity(given)) in taken:
                raise ValueError(f"{flag} {given} would overwrite {taken[identity]}")
            taken[identity] = f"the file of {flag}"
            _check_writable(given, flag)

    def write(self, fit: Any, rows: Any, draw: Callable[[Any], Any] | None = None) -> None:
        """Write the files, or none if one fails.

        `rows` labels all rows of the input. `draw` makes the figure, if it is not a fit's panel.
        """
        from cvx_robust.reading import atomic_path

        with contextlib.ExitStack() as stack:
            if self.out is not None:
                with waiting(f"writing {self.out}"):
                    _write_rows(fit, rows, stack.enter_context(atomic_path(self.out)))
            if self.plot is not None:
                with waiting(f"drawing {self.plot}"):
                    figure = (draw or _panel)(fit)
                    figure.savefig(stack.enter_context(atomic_path(self.plot)), dpi=120)


def _identity(path: str | Path) -> object:
    """What is equal for all names of one file, links and a redirected standard input included."""
    path = os.path.expanduser(path)
    try:
        status = os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(path)
    except (OSError, AttributeError):
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


def _check_writable(given: Path, flag: str) -> None:
    path = Path(os.path.realpath(os.path.expanduser(given)))
    if path.exists() and not path.is_file():
        raise ValueError(f"{flag} {given} is a folder or a device, not a file")
    if given.suffix.lower() not in _SUFFIXES[flag]:
        endings = ", ".join(filter(None, _SUFFIXES[flag]))
        raise ValueError(f"{flag} {given} must end in one of {endings}")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"{flag} {given} is read-only")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ValueError(f"{flag} cannot write in {path.parent}: {error.strerror}") from error


def _write_rows(fit: "Fit", rows: Any, path: Path) -> None:
    from cvx_robust.reading import write_table

    table = fit.to_frame()
    is_one = "outlier" in table  # or else it has a column for each quantile
    table = table.astype({"outlier": "boolean"}) if is_one else table.add_prefix("fitted_")
    table = table.reindex(rows)
    if path.suffix.lower() == ".parquet":
        table.reset_index().to_parquet(path, index=False)
    else:
        write_table(table, path)


def _panel(fit: Any) -> Any:
    from matplotlib.figure import Figure

    from cvx_robust.plots.fits import PANEL_SIZE, panel
    from cvx_robust.plots.quantiles import MOST_PANELS, plot_quantiles

    def new(width: float, height: float) -> Figure:  # unlike pyplot's, it needs no screen
        return Figure((width, height), layout="constrained")

    if fit.coef.ndim == 1:
        return panel(fit, new(*PANEL_SIZE))
    columns = fit.coef.any(axis=0).nonzero()[0][:MOST_PANELS].tolist()
    return plot_quantiles(fit, columns or [0], 0.95, new=new)
