"""The pairs bootstrap of a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.messages import Keyword, Message, warn
from cvx_robust.data.validation import number_in, seed_from, whole_number
from cvx_robust.estimators.inference.resampling import drawn_rows, sampler
from cvx_robust.estimators.limits import LEAST_SCALE, ROUNDING_MARGIN
from cvx_robust.numerics.arrays import Floats, Indices, dense
from cvx_robust.problems.results import Answer, ConvergenceWarning

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_PER_TASK = 25  # resamples
_MOST_ROUNDING = 1e-6  # scales: a larger spread is real, whatever the offset of y
_ONE_SIGMA = 0.6826894921370859  # P(|Z| ≤ 1)


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """The coefficients of each resample, of shape (n_resamples, p).

    They are NaN where the fit did not converge, or the resample lost a rare category. `rounding`
    is the size below which each coefficient's spread is rounding error.
    """

    coef: Floats
    rounding: Floats

    @property
    def stderr(self) -> Floats:
        """Half the width of the central 68%, which a few broken-down resamples cannot inflate."""
        return np.diff(self.conf_int(_ONE_SIGMA))[:, 0] / 2

    def conf_int(self, level: float = 0.95) -> Floats:
        """Percentile intervals, of shape (p, 2); NaN where they have no width, as on ties."""
        level = number_in(level, "level", 0, 1)
        coef = np.where(np.isnan(self.coef).all(axis=0), 0.0, self.coef)  # which has no width
        low, high = np.nanquantile(coef, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return np.where(high - low > 2 * self.rounding, [low, high], np.nan).T

    def __repr__(self) -> str:
        return f"Bootstrap({len(self.coef)} resamples, stderr={self.stderr})"


def bootstrap(fit: "Fit", n_resamples: int, rng: Any, executor: Any) -> Bootstrap:
    """Resample number i has a seed of its own, so no executor changes the result."""
    fit.data.refuse_dask("the bootstrap is not supported on Dask data: use stderr")
    if executor is not None and not hasattr(executor, "map"):
        raise ValueError(f"executor must be a concurrent.futures executor, not {executor!r}")
    count = whole_number(n_resamples, "n_resamples", 2)
    tasks = [range(start, min(start + _PER_TASK, count)) for start in range(0, count, _PER_TASK)]
    run = map if executor is None else executor.map
    coef = np.concatenate(list(run(partial(_resample, fit, sampler(fit), seed_from(rng)), tasks)))
    if np.isnan(coef).all():
        cause = "none of the resamples could be fitted: they have too few rows, or need a larger "
        warn(Message(cause, Keyword("max_iter")), ConvergenceWarning)
    sizes = np.maximum(dense(abs(fit.data.rows.X).max(axis=0)).ravel(), LEAST_SCALE)
    rounding = min(ROUNDING_MARGIN * fit.rounding, _MOST_ROUNDING * fit.scale or np.inf)
    return Bootstrap(coef, rounding / sizes)


def _resample(
    fit: "Fit", draw: Callable[[np.random.Generator], Indices], seed: int, numbers: range
) -> Floats:
    found, solve_nearby = np.empty((len(numbers), len(fit.coef))), _nearby_solver(fit)
    for coef, number in zip(found, numbers, strict=True):
        times = draw(np.random.default_rng([seed, number]))
        answer = solve_nearby(times) if solve_nearby else None
        coef[:] = answer.coef if answer else _refitted(fit, *drawn_rows(fit.data, times))
    return found


def _nearby_solver(fit: "Fit") -> Callable[[Indices], Answer | None] | None:
    """For a convex fit, a resample is the same problem with other weights, and screens from it."""
    from cvx_robust.estimators.fit import Fit
    from cvx_robust.estimators.methods.convex import Convex

    if not (type(fit) is Fit and isinstance(fit.estimator, Convex)):
        return None
    if (nearby := fit.estimator.nearby(fit)) is None:
        return None
    known, weights = nearby.last, fit.data.rows.relative_weights
    return lambda times: nearby.solve(nearby.term, times * weights, known)


def _refitted(fit: "Fit", index: Indices, counts: Floats | None) -> Floats | float:
    if len(index) < fit.data.rows.p and not fit.settings.keys() & {"l1", "l2"}:
        return np.nan
    again = fit.refit(index, counts)
    coef = np.where(again.converged, again.coef, np.nan)
    for group in set(again.estimates.collinear) - set(fit.estimates.collinear):
        coef[list(group)] = np.nan
    return coef
