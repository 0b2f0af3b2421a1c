"""Warnings about a fit that may not be what its user takes it for."""

import math
from typing import TYPE_CHECKING

import numpy as np

from cvx_robust.data.messages import Keyword, Message, warn
from cvx_robust.data.rounding import near_resolution, often_exact
from cvx_robust.estimators.estimates import Estimates
from cvx_robust.irls.categories import Category, categories_of
from cvx_robust.numerics.arrays import is_sparse
from cvx_robust.problems.results import ConvergenceWarning

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit
    from cvx_robust.estimators.fits import Fits

TINY = 1e-11  # a scale under this share of y may be rounding error

_SAMPLE = 20_000
_FEW_CLUSTERS = 20  # under which intervals are often too short (Cameron and Miller)
_LISTED = 5
_ZERO_SCALE = 1e-140  # above the least scale of any method, which y = 0 gives


class FitWarning(UserWarning):
    """A fit is exact, has broken down in a part of the data, or has unreliable intervals."""


def cautions_of(fit: "Fit") -> list[str]:
    """What is to be said of the coefficients."""
    return fit.breakdowns() if fit.scale else _exact_majority(fit)


def cluster_cautions(fit: "Fit") -> list[str]:
    """A sentence on each way of clustering that has few clusters. One gives no intervals."""
    counts = fit.dependence.n_clusters if fit.data.clusters and fit.dependence else {}
    return [
        f"the intervals are rough: {name} has only {count} clusters"
        for name, count in counts.items()
        if count < _FEW_CLUSTERS and min(counts.values()) > 1
    ]


def warn_unconverged(estimates: Estimates, remedies: str = "") -> None:
    """Tell the caller's caller how many of the fits did not converge."""
    failed, total = np.count_nonzero(~estimates.converged), len(estimates.converged)
    which = "the fit" if total == 1 else f"{failed} of {total} fits"
    advice = estimates.cause or Message(f"{remedies}raise ", Keyword("max_iter"))
    warn(Message(f"{which} did not converge: ", advice), ConvergenceWarning)


def warn_of_fit(fit: "Fit") -> None:
    """Warn of each caution. A scale that the fit did not need is found only if it may be 0."""
    rows, scale = fit.data.rows, fit.estimated_scale
    are_few = any(len(each.levels) < _FEW_CLUSTERS for each in fit.data.clusters)
    if are_few and not fit.penalty and (cautions := cluster_cautions(fit)):
        warn("; ".join(cautions), FitWarning)
    if math.isnan(scale):
        may_be_exact = not rows.is_dask and often_exact(rows.y, fit.scaled_residuals)
        if not may_be_exact:
            return
    else:
        may_be_exact = near_resolution(rows.sample(1000).y if rows.is_dask else rows.y, scale)
    for caution in cautions_of(fit) if may_be_exact else fit.breakdowns():
        warn(caution, FitWarning)


def category_cautions(fit: "Fit") -> list[str]:
    """A sentence on the categories that have lost half of their rows or more."""
    rows = fit.data.rows
    if fit.estimates.score.loss.convex or is_sparse(rows.X):
        return []
    size = _SAMPLE if rows.is_dask else rows.n
    categories = fit.estimates.categories
    categories = categories_of(rows.sample(size).X) if categories is None else categories
    if not categories:
        return []
    counts, named = rows.sample_counts(size), []
    kept = counts * ~rows.sample_of(fit.rejected, size)
    for each in categories:
        left, total = kept[each.rows].sum(), counts[each.rows].sum()
        # A sample of Dask data cannot judge a category of which it holds few rows.
        if 0 < total >= 2 * left and (total >= 20 or len(counts) == rows.n):
            named.append((left / total, f"{_name(fit, each)} ({left:,.0f} of {total:,.0f})"))
    if not named:
        return []
    listed = ", ".join(name for _, name in sorted(named)[:_LISTED])
    more = f" and {len(named) - _LISTED} more" * (len(named) > _LISTED)
    return [
        f"the fit keeps only a small part of the rows of {listed}{more}: "
        "such an effect describes those rows, and the others may suggest quite another"
    ]


def _name(fit: "Fit", category: Category) -> str:
    first, terms = category.columns[0], (fit.data.terms or {}).items()
    if not category.is_reference:
        return fit.names[first]
    term = next((name for name, columns in terms if first in columns), fit.names[first])
    return f"the reference level of {term}"


def warn_of_fits(fits: "Fits") -> None:
    """Warn once of all the exact fits."""
    rows, Y, estimates = fits.data.rows, fits.Y, fits.estimates
    few = slice(None, None, (rows.n // 20) | 1)
    tiny = TINY * np.abs(Y[:, few]).max(axis=1)
    zeros = np.abs(Y[:, few] - estimates.coef @ rows.X[few].T) <= tiny[:, None]
    unknown = np.isnan(estimates.scale) & (zeros.mean(axis=1) > 1 / 3 + rows.p / rows.n)
    suspects = np.flatnonzero(unknown | (estimates.scale <= tiny + _ZERO_SCALE))
    exact = [t for t in suspects.tolist() if not fits[t].scale and fits[t].rejected.any()]
    if exact:
        first = f"in column {exact[0]}, {_exact_majority(fits[exact[0]])[0]}"
        warn(f"{len(exact)} of {len(fits)} fits are exact: {first}", FitWarning)


def _exact_majority(fit: "Fit") -> list[str]:
    rows = fit.data.rows
    counts, off = rows.sample_counts(_SAMPLE), rows.sample_of(fit.rejected, _SAMPLE)
    if not off.any():
        return []
    on = ~off & (counts > 0)
    share, y = counts @ on / counts.sum(), rows.sample_of(fit.data.undivided(rows.y), _SAMPLE)[on]
    if len(y) > 1 and np.ptp(y) <= TINY * np.abs(y).max():
        return [
            f"{share:.0%} of the responses are exactly {y[0]:g}, so the fit is flat, its scale "
            "is 0 and the other rows are outliers. To describe those, fit them alone or a quantile"
        ]
    return [f"{share:.0%} of the rows lie exactly on the fit, so its scale is 0"]
