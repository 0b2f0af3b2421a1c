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
from cvx_robust.studies import genov_atanasov_published as published
from cvx_robust.studies.output import made_folder, tracked, write_comparison, write_figure

TRIALS = 500

_CHOICES = (0.0, 1.0, 3.0, "motor")  # interactions of 0, 3.8 and 11 standard errors


def reproduce(out: Path, *, trials: int | None = None, progress: bool = True) -> list[Path]:
    """Run the paper's experiments, write their tables and a figure to `out`, and list the files.

    The last file sets the paper's values beside ours, as text.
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
        ("lfr-readings", partial(experiments.lfr_readings, count)),
    ]
    parts: dict[str, list[pd.DataFrame]] = {}
    for name, step in tracked(steps, len(steps), progress):
        parts.setdefault(name, []).append(step())
    tables = {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}
    tables["table-1"] = tables["table-1"].merge(published.TABLE_1, how="left")
    tables["table-2"] = tables["table-2"].merge(published.TABLE_2)
    tables["lfr-readings"] = tables["lfr-readings"].merge(published.TABLE_2[["model", "LFR_paper"]])
    paths = [out / f"genov-atanasov-{name}.csv" for name in tables]
    for path, table in zip(paths, tables.values(), strict=True):
        write_table(table, path)
    paths.append(out / "genov-atanasov.png")
    write_figure(_figure(tables["table-1"], tables["losses"], count), paths[-1], dpi=150)
    paths.append(out / "genov-atanasov-comparison.txt")
    write_comparison(published.comparison(tables, count), paths[-1])
    return paths


def _figure(schemes: pd.DataFrame, losses: pd.DataFrame, trials: int) -> Figure:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    figure.suptitle(f"The M form on eq. 14's data: means of {trials} samples, ± 2 standard errors")
    axes = figure.subplot_mosaic("AABBCC;DDDEEE")
    schemes = schemes[(schemes["form"] == "m") & ~schemes["studentize"]]
    names = schemes["scheme"] + ", " + schemes["scale"].map(published.SCALE_NAMES)
    titles = {"Qb": "relative error Qb", "iterations": "passes", "operations": "counted operations"}
    for keys, table, labels in (("ABC", schemes, names), ("DE", losses, losses["loss"])):
        for key, column, colour in zip(keys, titles, PALETTE, strict=False):
            errors = 2 * table["Qb_se"] if column == "Qb" else None
            ax = axes[key]
            ax.barh(labels, table[column], xerr=errors, color=colour)
            paper = "flops_paper" if column == "operations" else f"{column}_paper"
            if paper in table:
                ax.plot(table[paper], labels, "kD", mfc="white", label="the paper's one sample")
            ax.set(xlabel=titles[column], ylim=(len(table) - 0.4, -0.6))
            ax.tick_params(labelleft=key == keys[0])
            ax.locator_params(axis="x", nbins=5)
    figure.legend(handles=[axes["C"].lines[-1]], loc="outside lower center", frameon=False)
    axes["E"].annotate(" solved exactly", (0, len(losses) - 1), va="center")
    return figure
