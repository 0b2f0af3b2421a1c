"""Plots of a path."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.ticker import LogFormatter

from cvx_robust.data.validation import one_of
from cvx_robust.plots.style import GREY, axes_or_new, line_style, plain

if TYPE_CHECKING:
    from cvx_robust.tuning.paths import Path

_NAMED = 8  # lines in the legend
_DRAWN = 60  # lines in all


def plot_path(path: "Path", ax: Any = None, kind: str | None = None) -> Any:
    """Draw a path against its parameter, mark the chosen value, and return the axes.

    Parameters
    ----------
    path : Path
    ax : Matplotlib axes, optional
    kind : str, optional
        - "delta": the outlier vector δ of the first rows to become outliers. The default for lam.
        - "criterion": what the choice minimises. The default for k.
        - "coef": the coefficients. Along l1, they are the first to enter. The default for
          threshold, tau and l1.
    """
    kinds = {"coef": _coef}
    if path.criterion is not None:
        kinds |= {"delta": _delta, "criterion": _criterion}
    default = {"lam": "delta", "k": "criterion"}.get(path.parameter, "coef")
    draw = kinds[one_of(default if kind is None else kind, "kind", kinds)]
    ax = axes_or_new(ax)
    draw(path, ax)
    ax.set_xlabel(path.parameter)
    if path.parameter in ("lam", "threshold", "l1") and path.values[0] > 0:
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.4)))
        ax.xaxis.set_major_formatter("{x:g}")
    elif path.parameter == "k":
        ax.locator_params(axis="x", integer=True)
    if path.criterion is not None:
        label = f"chosen: {path.best_value:.6g}"
        ax.axvline(path.best_value, color=GREY, linewidth=2.5, alpha=0.5, label=label)
    named = [line for line in ax.lines if not line.get_label().startswith("_child")]
    ax.legend(
        handles=named, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    return ax


def _coef(path: "Path", ax: Any) -> None:
    columns = path.columns[:_DRAWN]
    shown = path.coef[:, columns]
    _lines(ax, path.values, shown, [plain(path.names[j]) for j in columns])
    ax.set_ylabel("coefficient")
    if path.parameter != "l1":
        _compress(ax, shown, np.abs(shown).max(axis=1).min())
        return
    # A fit through most rows follows the outliers too, and would flatten all the rest.
    sparse = np.abs(shown[2 * path.n_nonzero < path.problems[0].rows.n]).max(initial=0.0)
    if 0 < 3 * sparse < np.abs(shown).max(initial=0.0):
        ax.set_ylim(-1.5 * sparse, 1.5 * sparse)


def _delta(path: "Path", ax: Any) -> None:
    index = path.order[:_DRAWN]
    block = path.problems[0].rows.whole().take(index)
    r, values = (block.y[:, None] - block.X @ path.coef.T).T, path.values[:, None]
    if path.parameter == "k":
        delta = np.array([solution.delta[index] for solution in path])  # type: ignore[attr-defined]
    else:
        delta = r - r.clip(-values, values)
    _lines(ax, path.values, delta, [f"row {i}" for i in index])
    ax.set_ylabel("outlier δ")
    if len(index):
        _compress(ax, delta, np.median(np.abs(delta).max(axis=0)))


def _criterion(path: "Path", ax: Any) -> None:
    assert path.criterion is not None
    ax.plot(path.values, path.criterion, marker="o", markersize=3, **line_style(0))
    ax.set(ylabel="criterion", yscale="log" if path.criterion.min() > 0 else "linear")


def _lines(ax: Any, values: Any, columns: Any, labels: list[str]) -> None:
    if len(labels) > _NAMED:
        ax.plot(values, columns[:, _NAMED:], color=GREY, linewidth=0.6, alpha=0.5)
    for j, label in enumerate(labels[:_NAMED]):
        ax.plot(values, columns[:, j], label=label, **line_style(j))


def _compress(ax: Any, values: Any, typical: float) -> None:
    """Go logarithmic where gross outliers would flatten all other lines."""
    largest = np.abs(values).max()
    if 0 < 100 * typical < largest:
        linear = 10 ** np.ceil(np.log10(typical))
        ax.set_yscale("symlog", linthresh=linear, linscale=np.log10(largest / linear) / 2)
