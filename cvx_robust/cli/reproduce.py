"""`cvx-robust reproduce`."""

import filecmp
import importlib
import itertools
import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from cvx_robust.cli.commands import Report, option
from cvx_robust.cli.console import notify

_STUDIES = {"schuster": "schuster", "genov-atanasov": "genov_atanasov"}


def reproduce(
    paper: Annotated[str, typer.Argument(help=f"{' or '.join(_STUDIES)}.", metavar="PAPER")],
    out: Annotated[Path | None, option("Where to write. Default: results/PAPER.", "FOLDER")] = None,
    trials: Annotated[int | None, option("Trials a point: fewer are quicker.", "N")] = None,
) -> Report:
    """Run a paper's experiments again, print its results beside ours, and write the figures.

    Examples:

    - `cvx-robust reproduce schuster`
    - `cvx-robust reproduce genov-atanasov --out tables --trials 50`
    """
    from cvx_robust.data.validation import one_of, whole_number

    module = _STUDIES[one_of(paper.lower(), "paper", _STUDIES)]
    if trials is not None:  # before the folder is made
        whole_number(trials, "trials", 2)
    folder = Path(os.path.expanduser(out or Path("results", paper.lower())))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".writing-", dir=folder)
    except OSError as error:
        raise ValueError(f"cannot write in the folder {folder}: {error.strerror}") from error
    with scratch as staging:
        study = importlib.import_module(f"cvx_robust.studies.{module}")
        written = study.reproduce(Path(staging), trials=trials, progress=True)
        placed = [_place(path, folder / path.relative_to(staging)) for path in written]
    comparisons = [path.read_text(encoding="utf-8") for path in placed if path.suffix == ".txt"]
    return Report("\n".join([*comparisons, *map(str, placed)]))


def _place(new: Path, target: Path) -> Path:
    """Move a file into place, setting aside a different file of that name."""
    if os.path.lexists(target) and not (target.is_file() and filecmp.cmp(new, target, False)):
        names = (target.with_stem(f"{target.stem}.old{i}") for i in itertools.count(1))
        spare = target.rename(next(name for name in names if not os.path.lexists(name)))
        notify(f"the earlier {target} is kept as {spare.name}")
    target.parent.mkdir(parents=True, exist_ok=True)
    return new.replace(target)
