"""The figures of `studies.schuster`."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cvx_robust.plots.style import BLACK, BLUE, GREEN, GREY, VERMILION

SHOWN = 2  # the coefficient of n², as in the paper

_AXES = {
    "snr_db": "SNR, 1/σ² (dB)",
    "outlier_percent": "Outliers (%)",
    "outlier_sigmas": "Size of the outliers (σ)",
}
_BOUNDS = {
    "oracle_bound": ("oracle bound", BLACK, "-"),
    "crb_no_outliers": ("CRB, no outliers", GREY, ":"),
}
_COLUMNS = 4
_BROKEN = 4.0  # a ratio to the oracle's RMSE beyond which a point is marked at the panel's edge


def draw(table: pd.DataFrame, title: str, featured: str) -> Figure:
    """The RMSE of LAD and the `featured` estimator, and each estimator's over the oracle's.

    Most estimators lie within a few percent of each other, so each has a panel of its own.
    """
    table, x = table[table["coefficient"] == SHOWN], table.columns[0]
    estimators = {str(name): rows for name, rows in table.groupby("estimator", sort=False)}
    figure = Figure(figsize=(11.0, 4.8), layout="constrained")
    figure.suptitle(title)
    halves = figure.add_gridspec(1, 2, width_ratios=[1, 2.1])
    left, right = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    _draw_errors(left.add_subplot(), x, estimators, featured)

    panels = list(right.subplots(-(-len(estimators) // _COLUMNS), _COLUMNS, sharey=True).flat)
    ratios = table["vs_oracle"]
    top = 1.15 * ratios.where(ratios < _BROKEN, 1.0).max()
    for ax, (name, rows) in zip(panels, estimators.items(), strict=False):
        _draw_ratios(ax, x, name, rows, top)
    for ax in panels[len(estimators) :]:
        ax.remove()
    panels[0].set_ylim(min(0.9, 0.95 * ratios.min()), top)
    right.supxlabel(_AXES[x], fontsize="medium")
    key = f" (▲: over {_BROKEN:g})" if (ratios >= _BROKEN).any() else ""
    right.supylabel(f"RMSE over the oracle's, with 95% intervals{key}", fontsize="medium")
    return figure


def _draw_errors(ax: Any, x: str, estimators: dict[str, pd.DataFrame], featured: str) -> None:
    lad = estimators["LAD"]
    for column, (label, colour, dashes) in _BOUNDS.items():
        ax.plot(lad[x], lad[column], dashes, color=colour, linewidth=1, label=label)
    for name, marker, colour in (("LAD", "s", VERMILION), (featured, "x", BLUE)):
        rows = estimators[name]
        ax.plot(rows[x], rows["rmse"], marker, color=colour, fillstyle="none", label=name)
    ax.set(xlabel=_AXES[x], ylabel="RMSE of θ₃", yscale="log")
    ax.legend(fontsize="small")


def _draw_ratios(ax: Any, x: str, name: str, rows: pd.DataFrame, top: float) -> None:
    colour = VERMILION if name == "LAD" else GREEN if name.endswith("default") else BLUE
    broken = rows["vs_oracle"] >= _BROKEN
    ratios = rows["vs_oracle"].mask(broken)
    ax.axhline(1, color=BLACK, linewidth=0.8)
    ax.errorbar(rows[x], ratios, 1.96 * rows["vs_oracle_se"], fmt="o-", markersize=3, color=colour)
    ax.plot(rows[x][broken], [0.97 * top] * broken.sum(), "^", color=colour)
    ax.locator_params(axis="x", nbins=5)
    if name == "LAD" and "lad_predicted" in rows:
        predicted = rows["lad_predicted"] / rows["oracle_bound"]
        ax.plot(rows[x], predicted, "--", color=GREY, label="predicted")
        ax.legend(fontsize="small", frameon=False, handletextpad=0.3, borderaxespad=0.1)
    ax.set_title(name, fontsize="medium")
