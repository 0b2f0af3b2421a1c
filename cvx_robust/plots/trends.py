"""The plot of a trend."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.plots.abscissas import Abscissa, from_seconds
from cvx_robust.plots.points import scatter
from cvx_robust.plots.style import BLACK, ORANGE, new_figure, plain

if TYPE_CHECKING:
    from cvx_robust.estimators.trends.trend import Trend

TREND_SIZE = (10.0, 4.4)

_MOST_KNOTS = 200  # beyond which their markers would hide the trend


def plot_trend(trend: "Trend", ax: Any = None) -> Any:
    """See `Trend.plot`."""
    ax, signal = new_figure(*TREND_SIZE).add_subplot() if ax is None else ax, trend.signal
    axis, grid = signal.axis, signal.origin + signal.spacing * signal.grid
    name, origin = str(axis.name or "x"), getattr(axis.column, "origin", None)
    across = Abscissa(grid, name) if origin is None else from_seconds(grid, name, origin)
    x, z = across.values, trend.on_grid
    is_spike = np.asarray(trend.is_outlier)[signal.observed]
    scatter(ax, x[signal.sites], signal.y, is_spike, (z.min(), z.max()))
    drawstyle = "default" if trend.degree else "steps-mid"
    ax.plot(x, z, color=BLACK, linewidth=1.5, drawstyle=drawstyle, label="trend")
    if 0 < len(knots := signal.places[trend.knots]) <= _MOST_KNOTS:
        style = {"marker": "D", "markersize": 4.5, "color": ORANGE, "markeredgecolor": BLACK}
        ax.plot(x[knots], z[knots], linestyle="none", label=f"knots ({len(knots)})", **style)
    across.label(ax)
    ax.set_ylabel(plain("y" if signal.name is None else signal.name))
    ax.set_title(f"Trend by {trend.method!r}: degree {trend.degree}, lam {trend.lam:.3g}")
    ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax
