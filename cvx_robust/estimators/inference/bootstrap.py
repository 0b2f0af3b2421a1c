"""The pairs bootstrap of a fit."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.validation import number_in, seed_from, whole_number
from cvx_robust.estimators.limits import LEAST_SCALE, ROUNDING_MARGIN
from cvx_robust.numerics.arrays import Floats, dense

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
        low, high = np.nanquantile(self.coef, [(1 - level) / 2, (1 + level) / 2], axis=0)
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
    coef = np.concatenate(list(run(partial(_resample, fit, seed_from(rng)), tasks)))
    sizes = np.maximum(dense(abs(fit.data.rows.X).max(axis=0)).ravel(), LEAST_SCALE)
    rounding = min(ROUNDING_MARGIN * fit.rounding, _MOST_ROUNDING * fit.scale or np.inf)
    return Bootstrap(coef, rounding / sizes)


def _resample(fit: "Fit", seed: int, numbers: range) -> Floats:
    rows, found = fit.data.rows, np.full((len(numbers), len(fit.coef)), np.nan)
    used = np.flatnonzero(rows.whole().row_weights())
    for coef, number in zip(found, numbers, strict=True):
        random = np.random.default_rng([seed, number])
        if rows.counts is None:
            index, counts = np.sort(random.choice(used, len(used))), None
        else:
            n = rows.n_observations
            drawn = random.multinomial(int(n), rows.sample_counts(rows.n) / n)
            index, counts = np.flatnonzero(drawn), drawn[drawn > 0].astype(float)
        if len(index) < rows.p and not fit.settings.keys() & {"l1", "l2"}:
            continue
        again = fit.refit(index, counts)
        if again.converged:
            coef[:] = again.coef
            for group in set(again.estimates.collinear) - set(fit.estimates.collinear):
                coef[list(group)] = np.nan
    return found
