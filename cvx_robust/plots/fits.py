"""The plots of a fit."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.validation import one_of
from cvx_robust.numerics.arrays import Floats, is_sparse
from cvx_robust.numerics.distances import robust_distances
from cvx_robust.plots.abscissas import Abscissa, regressors, row_labels, sole_regressor
from cvx_robust.plots.points import Range, cell_of, one_of_each, scatter
from cvx_robust.plots.style import BLACK, GREY, axes_or_new, new_figure, plain

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

PANEL_SIZE = (12.0, 7.5)

_GUIDE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1.0}
_CURVE_POINTS = 1000
_SCALED = "residual, in scales"


def plot(fit: "Fit", kind: str | None = None, ax: Any = None) -> Any:
    """Draw a fit, with its flagged rows marked. `Fit.plot` calls this.

    Parameters
    ----------
    fit : Fit
    kind : str, optional
        - "fit": the data and the curve, or with several regressors, observed against fitted.
        - "residuals": the studentized residuals against the fitted values.
        - "weights": each row's final weight, in the order of the rows.
        - "qq": the sorted residuals against the quantiles of the normal distribution.
        - "outlier-map": the residuals against the robust distances of the regressors.
        - "cv": the held-out error against l1, for a fit with ``l1="cv"``. In the figure of all
          kinds it takes the outlier map's place.
    ax : matplotlib.axes.Axes, optional
        Where to draw. Given without a `kind`, it gets "fit".

    Returns
    -------
    Axes or Figure
        The axes; with neither `kind` nor `ax`, a figure that holds all the kinds.

    Examples
    --------
    >>> import cvx_robust as cr
    >>> from matplotlib.figure import Figure
    >>> line = cr.fit([0, 1, 2, 3, 4, 5], [1.1, 2.9, 5.0, 70.0, 9.1, 10.9])
    >>> plot(line, "residuals", Figure().add_subplot()).get_ylabel()
    'residual, in scales'
    """
    if kind is None and ax is None:
        return panel(fit)
    kinds = KINDS if fit.cv is None else (*KINDS, "cv")
    draw = _DRAWINGS[one_of("fit" if kind is None else kind, "kind", kinds)]
    view = _View(fit)
    if kind == "outlier-map" and not _has_distances(fit):
        raise ValueError("the outlier map needs a dense X with more rows than columns")
    ax = axes_or_new(ax)
    draw(view, ax)
    ax.legend(fontsize="small", loc="best")
    return ax


def panel(fit: "Fit", figure: Any = None) -> Any:
    """All kinds of `plot` in one figure, which is made unless it is given."""
    view = _View(fit)
    figure = new_figure(*PANEL_SIZE) if figure is None else figure
    last = "outlier-map" if _has_distances(fit) else "weights"
    last = last if fit.cv is None else "cv"
    axes = figure.subplot_mosaic([["fit", "fit", "qq"], ["residuals", "weights", last]])
    for kind, ax in axes.items():
        _DRAWINGS[kind](view, ax)
    axes["fit"].legend(fontsize="small", loc="best")
    return figure


def _has_distances(fit: "Fit") -> bool:
    rows = fit.data.rows
    return not is_sparse(rows.X) and rows.n >= rows.p


class _View:
    """The per-row results that the plots share. Rows of zero weight are left out."""

    def __init__(self, fit: "Fit") -> None:
        if fit.data.rows.is_dask:
            raise ValueError("a plot would gather the Dask data: fit and plot a sample of its rows")
        self.fit, self.used = fit, fit.data.rows.used()
        self.flagged = fit.is_outlier[self.used]

    @cached_property
    def fitted(self) -> Abscissa:
        return Abscissa(self.fit.fitted, f"fitted {self.fit.data.target}")

    @property
    def band(self) -> Range:
        return -self.fit.cutoff, self.fit.cutoff

    def draw(self, ax: Any, x: Abscissa, y: Floats, shown: tuple[float, ...] = ()) -> Any:
        ranges = scatter(ax, x.values[self.used], y[self.used], self.flagged, shown)
        x.label(ax)
        return ranges

    def draw_residuals(self, ax: Any, x: Abscissa, title: str) -> None:
        self.draw(ax, x, self.fit.studentized, self.band)
        ax.axhline(self.band[0], **_GUIDE, label=f"±{self.fit.cutoff:.2f} scales")
        ax.axhline(self.band[1], **_GUIDE)
        ax.set(ylabel=_SCALED, title=title)


def _fit(view: _View, ax: Any) -> None:
    fit, fitted = view.fit, view.fitted.values
    x = sole_regressor(fit) or view.fitted
    across, _ = view.draw(ax, x, fitted + fit.residuals)
    if hasattr(fit, "x") and x is not view.fitted:
        first, last = np.clip(across, x.values.min(), x.values.max())
        along = np.linspace(first, last, _CURVE_POINTS)
        curve = np.asarray(fit.predict(along))
    else:
        inside = np.flatnonzero((across[0] <= x.values) & (x.values <= across[1]))
        rows = inside[one_of_each(cell_of(x.values[inside], across, _CURVE_POINTS))]
        along, curve = x.values[rows], fitted[rows]
    ax.plot(along, curve, color=BLACK, linewidth=1.3, label="fit")
    outcome = "" if fit.converged else " (not converged)"
    ax.set(ylabel=plain(fit.data.target), title=plain(f"Fit by {fit.method!r}{outcome}"))


def _residuals(view: _View, ax: Any) -> None:
    view.draw_residuals(ax, view.fitted, "Residuals")


def _weights(view: _View, ax: Any) -> None:
    view.draw(ax, row_labels(view.fit), view.fit.weights, (0.0, 1.0))
    ax.set(ylabel="weight", title="Weights", ylim=(-0.05, 1.05))


def _qq(view: _View, ax: Any) -> None:
    from scipy.special import ndtri

    residuals = view.fit.studentized[view.used]
    order, n = np.argsort(residuals), len(residuals)
    normal = ndtri((np.arange(n) + 0.5) / n)
    scatter(ax, normal, residuals[order], view.flagged[order], view.band)
    ends = normal[[0, -1]]
    ax.plot(ends, ends, **_GUIDE, label="normal errors")
    ax.set(xlabel="normal quantile", ylabel=_SCALED, title="Normal Q-Q plot")


def _outlier_map(view: _View, ax: Any) -> None:
    distances, cutoff = robust_distances(regressors(view.fit))
    view.draw_residuals(ax, Abscissa(distances, "robust distance of the regressors"), "Outlier map")
    ax.axvline(cutoff, **_GUIDE | {"linestyle": ":"}, label="97.5% of normal regressors")


def _cv(view: _View, ax: Any) -> None:
    cv = view.fit.cv
    assert cv is not None
    ax.plot(cv.values, cv.scores, color=BLACK, marker="o", markersize=3, linewidth=1.0)
    label = f"chosen: {cv.best_value:.4g}, about {cv.n_nonzero[cv.best_index]:.0f} slopes"
    ax.axvline(cv.best_value, **_GUIDE, label=label)
    ax.set(xscale="log", xlabel="l1 per spread of a column", ylabel="held-out error")
    if cv.scores.max() > 2 * cv.scores[0] > 0:
        ax.set_ylim(0, 2 * cv.scores[0])
    ax.set_title("Cross-validation")
    ax.legend(fontsize="small", loc="best")


_DRAWINGS = {
    "fit": _fit,
    "residuals": _residuals,
    "weights": _weights,
    "qq": _qq,
    "outlier-map": _outlier_map,
    "cv": _cv,
}
KINDS = tuple(_DRAWINGS)[:-1]  # those of every fit
