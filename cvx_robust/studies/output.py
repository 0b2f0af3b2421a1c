"""How the studies show their progress, and write their files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from cvx_robust.reading import atomic_path
from cvx_robust.tables import Table


def tracked(items: Iterable[Any], total: int, progress: bool) -> Any:
    """The items, with a bar on standard error if that is a terminal or a notebook."""
    console = Console(stderr=True)
    shown = progress and (console.is_terminal or console.is_jupyter)
    return track(items, "Simulating", total, console=console, transient=True, disable=not shown)


def made_folder(out: Path) -> Path:
    """The folder, made if it is not there."""
    out = Path(out).expanduser()
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot make the folder {out}: {error.strerror}") from error
    return out


def write_comparison(tables: Iterable[Table], path: Path) -> None:
    """Write the tables that set a paper's results beside ours, whole or not at all."""
    with atomic_path(path) as scratch:
        scratch.write_text("\n\n".join(map(str, tables)) + "\n", encoding="utf-8")


def write_figure(figure: Any, path: Path, dpi: int) -> None:
    """Write a figure, whole or not at all."""
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=dpi)
