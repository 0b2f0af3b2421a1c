"""The tables of Genov and Atanasov, "An investigation of GM-estimators", made again."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from cvx_robust.data.validation import whole_number
from cvx_robust.plots.style import PALETTE
from cvx_robust.reading import write_table
from cvx_robust.studies import genov_atanasov_experiments as experiments
from cvx_robust.studies.output import made_folder, tracked, write_figure

TRIALS = 500

_CHOICES = (0.0, 1.0, 3.0, "motor")  # interactions of 0, 3.8 and 11 standard errors
_SCALE_NAMES = {"mad-centered": "MAD", "std": "std", "proposal2": "proposal 2"}


def reproduce(out: Path, *, trials: int | None = None, progress: bool = True) -> list[Path]:
    """Run the paper's experiments, write their tables and a figure to `out`, and list the files.

    Each average is over `trials` simulated samples, 500 by default. The seeds are fixed.
    """
    count = TRIALS if trials is None else whole_number(trials, "trials", 2)
    out = made_folder(out)
    steps: list[tuple[str, Callable[[], pd.DataFrame]]] = [
        ("table-1", partial(experiments.schemes, count)),
        ("table-2", experiments.six_models),
        ("losses", partial(experiments.losses, count)),
        ("motor-simulated", experiments.motor),
        *(("model-choice", partial(experiments.choices, count, case)) for case in _CHOICES),
    ]
    parts: dict[str, list[pd.DataFrame]] = {}
    for name, step in tracked(steps, len(steps), progress):
        parts.setdefault(name, []).append(step())
    tables = {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}
    paths = [out / f"genov-atanasov-{name}.csv" for name in tables]
    for path, table in zip(paths, tables.values(), strict=True):
        write_table(table, path)
    paths.append(out / "genov-atanasov.png")
    write_figure(_figure(tables["table-1"], tables["losses"], count), paths[-1], dpi=150)
    return paths


def _figure(schemes: pd.DataFrame, losses: pd.DataFrame, trials: int) -> Figure:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    figure.suptitle(f"The M form on eq. 14's data: means of {trials} samples, ± 2 standard errors")
    axes = figure.subplot_mosaic("AABBCC;DDDEEE")
    schemes = schemes[(schemes["form"] == "m") & ~schemes["studentize"]]
    names = schemes["scheme"] + ", " + schemes["scale"].map(_SCALE_NAMES)
    titles = {"Qb": "relative error Qb", "iterations": "passes", "operations": "counted operations"}
    for keys, table, labels in (("ABC", schemes, names), ("DE", losses, losses["loss"])):
        for key, column, colour in zip(keys, titles, PALETTE, strict=False):
            errors = 2 * table["Qb_se"] if column == "Qb" else None
            ax = axes[key]
            ax.barh(labels, table[column], xerr=errors, color=colour)
            ax.set(xlabel=titles[column], ylim=(len(table) - 0.4, -0.6))
            ax.tick_params(labelleft=key == keys[0])
            ax.locator_params(axis="x", nbins=5)
    axes["E"].annotate(" solved exactly", (0, len(losses) - 1), va="center")
    return figure
