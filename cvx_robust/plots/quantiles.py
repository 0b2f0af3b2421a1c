"""The plot of many quantiles: each coefficient against tau."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.plots.style import BLUE, GREY, new_figure, plain

if TYPE_CHECKING:
    from cvx_robust.estimators.quantiles.result import Quantiles

MOST_PANELS = 36
_MOST_MARKERS = 25  # beyond which they would hide the line


def plot_quantiles(
    fits: "Quantiles", columns: list[int], level: float, ax: Any = None, new: Any = new_figure
) -> Any:
    """See `Quantiles.plot`. `new` makes a figure of a width and height."""
    most = MOST_PANELS if ax is None else 1
    if not 0 < len(columns) <= most:
        raise ValueError(f"the plot takes 1 to {most} coefficients, not {len(columns)}: name them")
    order, ends = np.argsort(fits.tau), fits.conf_int(level)
    taus, coef, ends = fits.tau[order], fits.coef[order], ends[order]
    across = math.ceil(math.sqrt(len(columns))) if len(columns) != 3 else 3
    down = math.ceil(len(columns) / across)
    figure = new(max(3.2 * across, 6.4), max(2.4 * down, 3.6)) if ax is None else None
    for place, j in enumerate(columns, 1):
        panel = ax if figure is None else figure.add_subplot(down, across, place)
        panel.fill_between(taus, *ends[:, j].T, color=BLUE, alpha=0.2, linewidth=0)
        marker = "o" if len(taus) <= _MOST_MARKERS else ""
        panel.plot(taus, coef[:, j], color=BLUE, marker=marker, markersize=3.5)
        if math.prod(panel.get_ylim()) < 0:
            panel.axhline(0.0, color=GREY, linewidth=0.8, linestyle=":")
        panel.set(xlim=(0, 1), xlabel="tau", title=plain(fits.names[j]))
    if figure is None:
        return ax
    bands = f", with {100 * level:g}% intervals" * bool(np.isfinite(ends).any())
    figure.suptitle(plain(f"Coefficients of the quantiles of {fits.data.target}{bands}"))
    return figure
