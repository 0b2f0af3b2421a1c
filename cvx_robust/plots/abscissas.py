"""What goes along the horizontal axis of a fit's plots: a regressor, a date or the row."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvx_robust.data.rows import divide_rows
from cvx_robust.numerics.arrays import Floats, dense
from cvx_robust.plots.style import plain

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_SECONDS_A_DAY = 86_400


class Abscissa(NamedTuple):
    """One value for each row. Dates are in Matplotlib's days, and shown in the time `zone`."""

    values: Floats
    name: str
    is_date: bool = False
    zone: Any = None

    def label(self, ax: Any) -> None:
        """Name the horizontal axis, and give it dates for ticks if it holds them."""
        from matplotlib import dates

        ax.set_xlabel(plain(self.name))
        if self.is_date:
            locator = dates.AutoDateLocator(self.zone, minticks=3, maxticks=8)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, self.zone))


def regressors(fit: "Fit") -> Any:
    """The regressors, one row for each observation: the design, or the x of a curve."""
    if not hasattr(fit, "x"):
        X, sigma = fit.data.rows.X, fit.data.sigma
        return X if sigma is None else divide_rows(X, 1 / sigma)
    x, n = np.asarray(fit.x), fit.data.rows.n
    if x.dtype.kind not in "fiu" or n not in x.shape or x.ndim > 2:
        return fit.data.rows.X
    return (x.T if x.shape[-1] == n else x).reshape(n, -1).astype(float)


def sole_regressor(fit: "Fit") -> Abscissa | None:
    """The one variable of which the fitted values are a function, if there is one."""
    X, data = regressors(fit), fit.data
    if hasattr(fit, "x"):
        return Abscissa(X[:, 0], "x") if X is not data.rows.X and X.shape[1] == 1 else None
    names = fit.names[data.intercept :]
    if data.encoder is not None and len(sources := data.encoder.sources) == 1:
        names = sources if sources[0] in names else names  # as in a polynomial
    if len(names) != 1 or data.absorbed:
        return None
    values = dense(X[:, [fit.names.index(names[0])]])[:, 0]
    origin = None if data.encoder is None else data.encoder.origins.get(names[0])
    if origin is None:
        return Abscissa(values, names[0])
    return from_seconds(values, names[0], origin)


def from_seconds(seconds: Floats, name: str, origin: Any) -> Abscissa:
    """The dates that lie these seconds after a timestamp."""
    return Abscissa(_days(origin.to_datetime64()) + seconds / _SECONDS_A_DAY, name, True, origin.tz)


def row_labels(fit: "Fit") -> Abscissa:
    """The rows' labels where they are numbers or dates, and otherwise their positions."""
    labels, kept = fit.data.labels, fit.data.kept
    if labels is not None and labels.dtype.kind in "iufM" and not labels.hasnans:
        name = str(labels.name or "row")
        if labels.dtype.kind != "M":
            return Abscissa(labels.to_numpy(float), name)
        return Abscissa(_days(labels.values), name, True, getattr(labels, "tz", None))
    return Abscissa((np.arange(fit.data.rows.n) if kept is None else kept).astype(float), "row")


def _days(instants: Any) -> Any:
    from matplotlib.dates import date2num

    return date2num(instants)
