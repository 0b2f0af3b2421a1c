"""`l1="cv"`: the strength of a lasso, chosen by K-fold cross-validation.

Column j gets the penalty l1·spread[j], which is a lasso on standardised columns. All folds go down
one grid of l1 together, each from its last answer, until the score has stopped falling.

Huber's threshold follows the scale of the folds' residuals on the way, and l1 falls in proportion.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data.messages import Keyword, Message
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
_SCORE = attrgetter("score")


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
    with one_thread(), ThreadPoolExecutor(os.cpu_count()) as pool:
        search = _Search(data, method, folds, pool)
        is_complete = search.run()
    values, scores, n_nonzero, noise = np.transpose(search.curve)
    best = int(np.argmin(scores))
    choice = CrossValidation(values, scores, n_nonzero, best, spreads, folds)
    method = method.at_scale(float(noise[best])) if search.follows_scale else method
    fit = Fit.of(data, replace(method, l1=choice.l1), cov)
    fit.estimates.converged &= is_complete
    fit.cv, fit.converged = choice, fit.converged and is_complete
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


class _Trial(NamedTuple):
    """One value of l1, its score and mean support, and the scale at which it was fitted."""

    l1: float
    score: float
    n_nonzero: float
    scale: float


class _Search:
    """A problem for each fold, in which that fold has no weight, and their way down the grid."""

    def __init__(
        self, data: Data, method: Penalised, folds: Indices, pool: ThreadPoolExecutor
    ) -> None:
        self.rows = rows = data.rows
        self.folds, self.pool, self.intercept = folds, pool, data.intercept
        # Rows that tie on the median response would make every scale collapse.
        self.untied = rows.whole().row_weights() * (rows.y != rows.quantile(rows.y, 0.5))
        self.first_scale = self._robust_scale(rows.y) or 1.0
        scaled = method.at_scale(self.first_scale)
        self.problem = scaled.posed(data)
        self.follows_scale = scaled is not method and bool(self.problem.term.softness)
        self.training = [self.problem.rows.reweighted(folds != k) for k in range(folds.max() + 1)]
        self.solvers = [Continuation(method.max_iter, is_long=True) for _ in self.training]
        self.curve: list[_Trial] = []

    def run(self) -> bool:
        """Fill `curve`. Returns whether it shows the minimum."""
        l1, scale = least_zeroing_factor(self.problem) or 1.0, self.first_scale
        converged, held_out = True, np.empty(len(self.folds))
        while converged and len(self.curve) < _MOST and not self._has_turned():
            whole = self.problem.with_scale(scale / self.first_scale)
            solve = partial(self._solve, whole, l1, held_out)
            solved, own_scale, count = np.mean([*self.pool.map(solve, range(len(self.solvers)))], 0)
            converged = bool(solved == 1)
            if self.curve and not converged:  # as when it begins to follow values like 1e30
                return self.curve[-1] is not min(self.curve, key=_SCORE)
            error = max(self._robust_scale(held_out), _LEAST_SCALE * self.first_scale)
            slopes = max(count - self.intercept, 0.0)
            self.curve.append(_Trial(l1, self._score(held_out, error), slopes, scale))
            wanted = max(own_scale, _LEAST_SHARE * error) if self.follows_scale else scale
            fall = min(max(wanted / scale, _FASTEST_FALL), 1.0)
            scale, l1 = fall * scale, l1 * max(_RATIO * fall, _FASTEST_FALL)
        return converged

    def _solve(self, whole: ConvexProblem, l1: float, held_out: Floats, k: int) -> tuple[Any, ...]:
        """Write fold k's residuals. Returns whether its fit converged, its scale and support."""
        rows = self.training[k]
        share = rows.total_weight / whole.rows.total_weight  # the loss is a sum
        answer = self.solvers[k].solve(whole.with_rows(rows).with_l1(l1 * share))
        r = rows.residuals(answer.coef)
        np.copyto(held_out, r, where=self.folds == k)
        return answer.converged, scales.residual_scale(rows, r, 0), np.count_nonzero(answer.coef)

    def _has_turned(self) -> bool:
        """Whether the score is hopeless, or has stopped falling although more columns entered."""
        curve, rows = self.curve, self.problem.rows
        if curve and curve[-1].score > _HOPELESS * curve[0].score:
            return True
        if len(curve) < _FEWEST:
            return False
        best, earlier = min(curve, key=_SCORE), min(curve[:-_PATIENCE], key=_SCORE)
        enough = min(best.n_nonzero + _PATIENCE, (rows.p - self.intercept) / 2, rows.n_weighted / 4)
        return best.score >= (1 - _GAIN) * earlier.score and curve[-1].n_nonzero >= enough

    def _robust_scale(self, r: Floats) -> float:
        """The bisquare M-scale about the median."""
        rule = scales.Scale(scales.BISQUARE, scales.BISQUARE_C, self.untied.sum() / 2)
        apart = r - self.rows.quantile(r, 0.5)
        return scales.estimate(rule, apart, self.untied) if self.untied.any() else 0.0

    def _score(self, r: Floats, scale: float) -> float:
        problem = self.problem
        limit = _CLIP * scale + 2 * abs(problem.rows.quantile(r, 0.5))  # a quantile lies off centre
        r = r.clip(-limit, limit)
        if problem.term.softness:
            return float(np.sqrt(np.average(r**2, weights=problem.weights)))
        return float(np.average(problem.loss(r), weights=problem.weights))
