"""`l1="cv"`: the strength of a lasso, chosen by K-fold cross-validation.

Column j gets the penalty l1·spread[j], which is a lasso on standardised columns. All folds go down
one grid of l1 together, each from its last answer, until the score has stopped falling.

Huber's threshold follows the scale of the folds' residuals on the way, and l1 falls in proportion.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import Rows
from cvx_robust.data.validation import seed_from, whole_number
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.methods.base import Penalised
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.spreads import column_spreads
from cvx_robust.numerics.threads import one_thread
from cvx_robust.problems import scales
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.solving.continuation import Continuation
from cvx_robust.solving.lasso_grid import least_zeroing_factor

_FOLDS = 5
_RATIO = 0.01 ** (1 / 49)  # from each l1 to the next: 50 values span a factor of 100
_FEWEST, _MOST = 25, 200  # values
_PATIENCE, _GAIN = 10, 1e-3  # the search ends after so many values that gain less than this share
_HOPELESS = 2.0  # times the score without slopes: the fit has begun to follow the outliers
_CLIP = 3.0  # robust scales, beyond which a held-out residual counts no more
_FASTEST_FALL = 0.8  # of the scale and of l1, from each value to the next
_LEAST_SHARE = 0.4  # of the held-out scale: a fit through most of its rows has none of its own
_LEAST_SCALE = 1e-8  # of the first: where an exact fit stops it


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """How `l1="cv"` chose. The arrays have an entry for each value that was tried.

    Attributes
    ----------
    values : array
        The l1 of a column whose spread is 1, in falling order.
    scores : array
        The error of the held-out rows, with residuals clipped at 3 robust scales: their root mean
        square, or for a quantile their mean loss.
    n_nonzero : array
        The folds' mean number of nonzero slopes.
    best_index : int
    spreads : array
        The robust spread of each column but the intercept.
    folds : array of shape (N,)
        Each row's fold, counted from 0.
    """

    values: Floats = field(repr=False)
    scores: Floats = field(repr=False)
    n_nonzero: Floats = field(repr=False)
    best_index: int
    spreads: Floats = field(repr=False)
    folds: Indices = field(repr=False)

    @property
    def best_value(self) -> float:
        """The chosen value."""
        return float(self.values[self.best_index])

    @property
    def l1(self) -> Floats:
        """The chosen penalty of each slope, as `fit` takes it."""
        return self.best_value * self.spreads

    def __str__(self) -> str:
        return (
            f"l1 {self.best_value:.4g} per spread of a column, by {self.folds.max() + 1}-fold "
            f"cross-validation of {len(self.values)} values: held-out error "
            f"{self.scores[self.best_index]:.4g}, and {self.scores[0]:.4g} without slopes"
        )


def cross_validated(data: Data, kind: Any, options: dict[str, Any], cov: str) -> Fit:
    """The method's fit at the l1 that predicts held-out rows best."""
    name = Message(Keyword("l1", "="), "'cv'")
    data.refuse_dask(Message(name, " is not supported on Dask data: choose it on a sample"))
    if data.absorbed:
        raise ValueError(Message(name, " does not go with absorbed effects"))
    if data.rows.p == data.intercept:
        raise ValueError(Message(name, " needs a column to choose"))
    options, rows = dict(options), data.rows
    count = whole_number(options.pop("n_folds", _FOLDS), "n_folds", 2)
    folds = _folds(data, count, options.pop("rng", None))
    spreads = column_spreads(rows.X[rows.used()])[int(data.intercept) :]
    method = kind.with_options(options | {"l1": spreads})
    curve, converged = _search(data, method, folds)
    values, scores, n_nonzero, noise = curve.T
    best = int(np.argmin(scores))
    choice = CrossValidation(values, scores, n_nonzero, best, spreads, folds)
    fit = Fit.of(data, replace(method.at_scale(float(noise[best])), l1=choice.l1), cov)
    fit.estimates.converged &= converged
    fit.cv, fit.converged = choice, fit.converged and converged
    return fit


def _folds(data: Data, count: int, rng: Any) -> Indices:
    """Random folds of equal size. A cluster stays whole, and a row without weight is in fold 0."""
    units = data.clusters[0].codes if data.clusters else np.arange(data.rows.n)
    used = np.unique(units[data.rows.whole().row_weights() > 0])
    if len(used) < count:
        kind = "clusters" if data.clusters else "rows"
        raise ValueError(f"too few {kind}: {len(used)} for {count} folds of cross-validation")
    folds = np.zeros(units.max() + 1, dtype=np.intp)
    folds[used] = np.random.default_rng(seed_from(rng)).permutation(len(used)) % count
    return folds[units]


def _search(data: Data, method: Penalised, folds: Indices) -> tuple[Floats, bool]:
    """A row of l1, score, slopes and scale for each value; and whether it shows the minimum."""
    first = scale = _robust_scale(data.rows, data.rows.y) or 1.0
    problem = method.at_scale(scale).posed(data)
    follows_scale = bool(problem.term.softness) and method.at_scale(scale) is not method
    l1 = least_zeroing_factor(problem) or 1.0
    curve: list[tuple[float, ...]] = []
    with one_thread(), ThreadPoolExecutor(os.cpu_count()) as pool:
        training = _Training(problem, folds, method.max_iter, pool)
        while len(curve) < _MOST and not _has_turned([score for _, score, *_ in curve]):
            r, own_scale, count = training.held_out(l1, scale / first)
            if curve and not training.converged:  # as when it begins to follow values like 1e30
                return np.array(curve), curve[-1][1] > min(score for _, score, *_ in curve)
            error = max(_robust_scale(problem.rows, r), _LEAST_SCALE * first)
            curve.append((l1, _score(problem, r, error), max(count - data.intercept, 0), scale))
            found = max(own_scale, _LEAST_SHARE * error) if follows_scale else scale
            fall = min(max(found / scale, _FASTEST_FALL), 1.0)
            scale, l1 = fall * scale, l1 * max(_RATIO * fall, _FASTEST_FALL)
    return np.array(curve), training.converged


class _Training:
    """A problem for each fold, in which that fold has no weight."""

    def __init__(
        self, problem: ConvexProblem, folds: Indices, max_iter: int | None, pool: ThreadPoolExecutor
    ) -> None:
        self.problem, self.folds, self.pool, self.converged = problem, folds, pool, True
        self.rows = [problem.rows.reweighted(folds != k) for k in range(folds.max() + 1)]
        self.solvers = [Continuation(max_iter) for _ in self.rows]

    def held_out(self, l1: float, shrunk: float) -> tuple[Floats, float, float]:
        """Each row's residual from the fit without its fold; those fits' mean scale and support."""
        whole, held_out = self.problem.with_scale(shrunk), np.empty(len(self.folds))

        def solved(k: int) -> tuple[Any, ...]:
            rows = self.rows[k]
            share = rows.total_weight / whole.rows.total_weight  # the loss is a sum
            answer = self.solvers[k].solve(whole.with_rows(rows).with_l1(l1 * share))
            r = rows.residuals(answer.coef)
            np.copyto(held_out, r, where=self.folds == k)
            scale = scales.residual_scale(rows, r, 0)
            return answer.converged, scale, np.count_nonzero(answer.coef)

        converged, scale, count = np.mean([*self.pool.map(solved, range(len(self.rows)))], axis=0)
        self.converged &= bool(converged == 1)
        return held_out, scale, count


def _has_turned(scores: list[float]) -> bool:
    if scores and scores[-1] > _HOPELESS * scores[0]:
        return True
    return len(scores) >= _FEWEST and min(scores) >= (1 - _GAIN) * min(scores[:-_PATIENCE])


def _robust_scale(rows: Rows, r: Floats) -> float:
    """The bisquare M-scale about the median, without the ties that would make it 0."""
    apart = r - rows.quantile(r, 0.5)
    weights = rows.whole().row_weights() * (apart != 0)
    rule = scales.Scale(scales.BISQUARE, scales.BISQUARE_C, weights.sum() / 2)
    return scales.estimate(rule, apart, weights) if weights.any() else 0.0


def _score(problem: ConvexProblem, r: Floats, scale: float) -> float:
    limit = _CLIP * scale + 2 * abs(problem.rows.quantile(r, 0.5))  # a quantile lies off centre
    r, weights = r.clip(-limit, limit), problem.rows.weights
    if problem.term.softness:
        return float(np.sqrt(np.average(r**2, weights=weights)))
    return float(np.average(problem.loss(r), weights=weights))
