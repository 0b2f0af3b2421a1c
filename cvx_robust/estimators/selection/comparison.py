"""Candidates fitted and scored on equal terms: the same rows, weights, loss and scale."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data.rows import Rows
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.fitting import fit_data, fit_rows
from cvx_robust.estimators.inference.diagnostics import durbin_watson_statistic, inlier_scale
from cvx_robust.estimators.selection.terms import Model, Pool
from cvx_robust.numerics.arrays import Floats, Mask
from cvx_robust.numerics.distances import robust_distances
from cvx_robust.numerics.implicit import squared_lengths
from cvx_robust.numerics.whitening import basis_of

_FAR = 1.25  # times the 97.5% point of the robust distances
_MAX_LEVERAGE = 1.0  # the variance of a prediction that can vouch for a row, over the noise's
_ADMISSIONS = 30
_REACH = 1e6  # scales beyond which the size of a residual no longer changes the ranking
_FILL = 1e3 * _REACH  # scales beyond which a category's effect is a fill value
_EXACT_SCALE = 100  # times the rounding: stands in for the zero scale of an exact fit
_RIDGE = 1e-13  # lets collinear columns of unit length be solved for
_LEAST_NORM = 1e-150  # keeps a column of zeros from being divided by zero
_IN_SPAN = 1e-8  # relative size at which a row's part along a null direction is rounding

# Each criterion is 2Σρ, averaged over the rows or not, plus a penalty in N and p.
FORMULAS: dict[str, tuple[bool, Callable[[float, int], float]]] = {
    "bicr": (False, lambda n, p: p * math.log(n)),
    "aicr-sum": (False, lambda n, p: 2 * p),
    "aicr": (True, lambda n, p: 2 * p),
    "aiccr": (True, lambda n, p: 2 * p + 2 * p * (p + 1) / (n - p - 1) if n > p + 1 else math.inf),
}


class Candidate(NamedTuple):
    """A candidate's fit. `loss` is its Σρ less that of the largest model."""

    coef: dict[str, float]
    loss: float
    dw: float
    dw_inliers: float
    converged: bool


class Comparison:
    """The largest model's fit, and the candidates' fits at its scale."""

    def __init__(
        self, pool: Pool, largest: Model, method: str, options: dict[str, Any], screen: bool
    ) -> None:
        self.pool, self.largest = pool, largest
        self.all = pool.data(frozenset(pool.terms))
        self.candidates: dict[Model, Candidate] = {}
        self._excess = np.zeros(self.all.rows.p)  # cut from the effects that are fill values
        self.fit = fit = self._fit_largest(method, options, screen)
        self.n, self.loss, self.scale = fit.data.rows.n_observations, fit.score.loss, _scale(fit)
        if fit.estimates.s_coef is not None and fit.scale:  # outliers inflate the S-scale
            rank = fit.data.rows.p - len(fit.estimates.collinear)
            self.scale = inlier_scale(fit.data.rows, fit.residuals, rank, fit.step)

        rows = self.all.rows
        counted = fit.data.rows.whole().row_weights() * self.n / fit.data.rows.total_weight
        self.used, self.inliers = counted > 0, (counted > 0) & ~fit.rejected
        self.weights = counted * (1.0 if fit.score.prior is None else fit.score.prior)
        self.spread = fit.score.spread
        # Beyond every candidate's reach a residual adds the same to each Σρ, so it can be cut back.
        reach = _REACH * self.scale + 10 * np.ptp(fit.fitted[self.inliers])
        wild = (np.abs(fit.residuals) > reach) & fit.estimator.resists_outliers
        self.y = np.where(wild, fit.fitted + np.copysign(reach, fit.residuals), rows.y)
        self._base = self._losses(self.y - fit.fitted)
        self.total = float(self._losses(fit.residuals).sum())
        self._squares = _LeastSquares(rows.X, self.y, counted * fit.weights, self.all.intercept)

    def _fit_largest(self, method: str, options: dict[str, Any], screen: bool) -> Fit:
        """Also sets leverage points aside, and cuts fill values back in the response of `all`."""
        rows, columns = self.all.rows, self.columns(self.largest)
        own = rows.with_columns(rows.X[:, columns])

        def fit_without(aside: Mask) -> Fit:
            used = own.reweighted(~aside) if aside.any() else own
            return fit_data(replace(self.all, rows=used), method, options)

        self.set_aside = _far_rows(self.pool.given, own) if screen else np.zeros(rows.n, bool)
        fit = fit_without(self.set_aside)
        if (fill := _fill_effects(fit)).any():
            cut = np.sign(fill) * _REACH * fit.scale
            self._excess[columns] = fill - cut
            y = (rows.y - own.X @ fill) + own.X @ cut
            self.all, own = replace(self.all, rows=rows.with_response(y)), own.with_response(y)
            fit = fit_without(self.set_aside)
        if self.set_aside.any():
            self.set_aside = _unvouched(fit, rows.whole().row_weights(), self.set_aside)
            fit = fit_without(self.set_aside)
        return fit

    def columns(self, model: Model) -> list[int]:
        """The positions of a model's columns among those of all terms."""
        terms = self.all.terms or {}
        slopes = [j for name in terms if name in model for j in terms[name]]
        return [0] * self.all.intercept + slopes

    def cost(self, criterion: str, model: Model, loss: float | None = None) -> float:
        """The criterion of a model with this Σρ: by default its fit's, less the largest model's."""
        averaged, penalty = FORMULAS[criterion]
        loss = self.candidate(model).loss if loss is None else loss
        return 2 * loss / (self.n if averaged else 1) + penalty(self.n, self.pool.size(model))

    def rough_loss(self, model: Model) -> float:
        """Σρ up to a constant, by least squares with the largest model's weights."""
        return self._squares.solve(self.columns(model))[1] / self.scale**2 / 2

    def candidate(self, model: Model) -> Candidate:
        """The model fitted at the common scale."""
        if model not in self.candidates:
            columns, spread = self.columns(model), self.spread
            weights = None if (self.weights == 1).all() else self.weights
            counts = None if weights is None else self.all.rows.counts
            rows = Rows(self.all.rows.X[:, columns], self.y, weights, counts)
            options = {"loss": self.loss, "scale": self.scale, "leverage": spread}
            options["start"] = self._squares.solve(columns)[0]
            fit = fit_rows(rows, "m" if spread is None else "schweppe", **options)
            names, r = self.all.names, self.all.rows.y - fit.fitted
            coef = fit.coef + self._excess[columns]
            self.candidates[model] = Candidate(
                coef={names[j]: value for j, value in zip(columns, coef.tolist(), strict=True)},
                loss=float((self._losses(fit.residuals) - self._base).sum()),
                dw=durbin_watson_statistic(r[self.used]),
                dw_inliers=durbin_watson_statistic(r[self.inliers]),
                converged=fit.converged,
            )
        return self.candidates[model]

    def _losses(self, r: Floats) -> Floats:
        spread = 1.0 if self.spread is None else self.spread
        u = np.where(self.used, r, 0.0) / (self.scale * spread)
        return self.weights * spread**2 * self.loss.rho(u)


class _LeastSquares:
    """Weighted least squares on any of the columns, without another pass over the rows."""

    def __init__(self, X: Floats, y: Floats, weights: Floats, intercept: bool) -> None:
        table = np.column_stack([X, y])
        self.means = weights @ table / weights.sum() * intercept
        self.means[0] = 0.0
        table -= self.means
        table *= np.sqrt(weights)[:, None]
        self.R = np.asarray(np.linalg.qr(table, mode="r"))
        self.sizes = np.maximum(np.linalg.norm(self.R, axis=0), _LEAST_NORM)
        self.R /= self.sizes
        self.gram = self.R.T @ self.R + _RIDGE * np.eye(len(self.sizes))

    def solve(self, columns: list[int]) -> tuple[Floats, float]:
        """The coefficients and the sum of squares."""
        gram, R, b = self.gram[np.ix_(columns, columns)], self.R[:, columns], np.zeros(len(columns))
        for _ in range(2):  # the second solve removes the ridge's bias
            b += np.linalg.solve(gram, (self.R[:, -1] - R @ b) @ R)
        coef, rest = b * self.sizes[-1] / self.sizes[columns], self.R[:, -1] - R @ b
        coef[0] += self.means[-1] - self.means[columns] @ coef
        return coef, float(rest @ rest * self.sizes[-1] ** 2)


def _scale(fit: Fit) -> float:
    return fit.scale or _EXACT_SCALE * fit.rounding


def _fill_effects(fit: Fit) -> Floats:
    """The coefficients of categories whose responses are fill values, and zero for the others.

    Their rounding would spoil the candidates' fits, so they are cut back for the comparison.
    """
    X = fit.data.rows.X
    huge = np.abs(fit.coef) > _FILL * (fit.scale or np.inf)
    return np.where(huge & (X == 0).any(axis=0) & ((X == 0) | (X == 1)).all(axis=0), fit.coef, 0.0)


def _far_rows(given: Data, rows: Rows) -> Mask:
    """The leverage points of the given columns, unless the model cannot be fitted without them."""
    distance, cutoff = robust_distances(given.rows.X, rows.sample_counts(rows.n))
    weights = rows.whole().row_weights()
    far = (distance > _FAR * cutoff) & (weights > 0)
    null = basis_of(rows.X, weights * ~far).null if far.any() else None
    if null is not None:  # such as a category that lies apart from the others
        far &= (np.abs(rows.X @ null) <= _IN_SPAN * (np.abs(rows.X) @ np.abs(null))).all(axis=1)
    return far & (rows.reweighted(~far).n_observations >= 2 * rows.p + 2)


def _unvouched(fit: Fit, given: Floats, far: Mask) -> Mask:
    """The far rows that remain after admitting, outwards, those that the others predict well.

    A tail of good rows comes back step by step. A cluster beyond a gap does not, as some square or
    product could be bent to pass through it, wherever it lay.
    """
    rows, far = fit.data.rows, far.copy()
    given = given * rows.n_observations / rows.total_weight
    weights, r = given * ~far * fit.weights, fit.residuals
    for _ in range(_ADMISSIONS):
        Qt, total = basis_of(rows.X, weights).transposed(rows.X), weights.sum()
        r = r - Qt.T @ (Qt @ (weights * r)) / total
        leverage = squared_lengths(Qt) / total
        limit = fit.cutoff * _scale(fit)
        admitted = far & (leverage <= _MAX_LEVERAGE) & (np.abs(r) <= limit)
        if not admitted.any():
            break
        weights[admitted], far[admitted] = given[admitted], False
    return far
