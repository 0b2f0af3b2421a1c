"""The result of `fit`, and of `fit_many`."""

import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from cvx_robust.data.rounding import rounding_of
from cvx_robust.data.rows import divide_rows
from cvx_robust.data.validation import number_in, one_of
from cvx_robust.estimators.cautions import category_cautions
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.inference import covariance, diagnostics, flags
from cvx_robust.estimators.noise import Noise
from cvx_robust.estimators.weighting import Weighting
from cvx_robust.numerics.arrays import Floats, Indices, Mask, Matrix
from cvx_robust.problems.scales import outlier_cutoff
from cvx_robust.tables import Table, Tabular


class Fit(Tabular):
    """A fitted model. What is derived from the coefficients is computed when first asked for.

    Attributes
    ----------
    coef : array of shape (p,)
        The intercept first.
    method : str
    converged : bool
    n_iter : int
    residuals : array of shape (N,)
        Of the rows that were used. Like all per-row results, it stays lazy for Dask data.
    scaled_residuals : array of shape (N,)
        The residuals over each row's `sigma`, if that was given.
    cov_type : "sandwich" or "classical"
    """

    def __init__(
        self,
        data: Data,
        method: str,
        options: dict[str, Any],
        estimates: Estimates,
        index: int = 0,
        cov: str = "sandwich",
    ) -> None:
        self.data, self.method, self.options = data, method, options
        self.estimates, self.index, self.cov_type = estimates, index, cov
        self.coef: Floats = estimates.coef[index]
        self.converged = bool(estimates.converged[index])
        self.n_iter = int(estimates.n_iter[index])
        self.scaled_residuals: Matrix = data.rows.residuals(self.coef)
        self.residuals: Matrix = data.undivided(self.scaled_residuals)

    @property
    def names(self) -> list[str]:
        """The name of each coefficient."""
        return list(self.data.names)

    @property
    def params(self) -> Any:
        """The coefficients as a pandas series, by name."""
        import pandas as pd

        return pd.Series(self.coef, index=self.names, name="coef")

    @property
    def fitted(self) -> Matrix:
        """X·coef for the rows that were used."""
        return self.data.undivided(self.data.rows.X @ self.coef)

    @property
    def n_dropped(self) -> int:
        """The number of rows left out for their missing values."""
        return self.data.n_dropped

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The options in force, those chosen from the data included."""
        if self.estimates.parameter is None:
            return self.estimates.settings
        name = "k" if self.method == "l0" else "lam"
        return {name: self.estimates.parameter[self.index].item()} | self.estimates.settings

    @property
    def rank(self) -> float:
        """The number of coefficients that the data determine; under a penalty, the nonzero ones."""
        if covariance.is_penalised(self):
            return min(int(np.count_nonzero(self.coef)), self.data.rows.n_observations / 2)
        return self.data.rows.p - len(self.estimates.collinear)

    @cached_property
    def scale(self) -> float:
        """The estimate of the noise's standard deviation. It is 0 where most rows fit exactly.

        With a `sigma` for each row, it is the common factor on them.
        """
        scale = self._scale_and_step[0]
        return scale if scale > self.rounding else 0.0

    @property
    def step(self) -> float:
        """The step to which y is rounded, if `scale` had to allow for it, and otherwise 0."""
        return self._scale_and_step[1]

    @cached_property
    def _scale_and_step(self) -> tuple[float, float]:
        scale, steps = float(self.estimates.scale[self.index]), self.estimates.step
        if math.isnan(scale):
            return diagnostics.scale_from_residuals(self)
        return scale, 0.0 if steps is None else float(steps[self.index])

    @cached_property
    def median_residual(self) -> float:
        """Where `scaled_residuals` centre: at 0, but for a quantile other than the median."""
        return diagnostics.centre_of(self)

    @cached_property
    def noise(self) -> Noise:
        """How the noise's size differs between rows, which flags and intervals allow for."""
        return flags.noise_of(self)

    @cached_property
    def inlier_noise(self) -> Noise:
        """The noise of a new inlier: `noise`, with a scale that outliers have not inflated."""
        return flags.inlier_noise(self)

    @cached_property
    def row_noise(self) -> Any:
        """The standard deviation of each of `scaled_residuals`, or one number for all."""
        if self.noise.is_even or self.data.sigma is not None:
            return self.scale
        return self.noise.level(self.fitted, self.data.rows.relative_weights)

    @cached_property
    def rounding(self) -> float:
        """The size below which a typical residual is rounding error."""
        return rounding_of(self.data.rows, self.coef, self._scale_and_step[0])

    @cached_property
    def score(self) -> Score:
        """The estimating equations, in units of `scale`."""
        score = self.estimates.score
        if self.method == "bpdn" and self.scale:
            return replace(score, loss=replace(score.loss, c=self.settings["lam"] / self.scale))
        return score

    @cached_property
    def standardized(self) -> Matrix:
        """The residuals over the scale. In an exact fit they are 0 or huge."""
        divide = partial(diagnostics.standardise, self.coef, self.scale, self.rounding)
        return self.data.rows.per_row(divide, self.scaled_residuals)

    @cached_property
    def weights(self) -> Matrix:
        """How much each row counts in the end, from 0 to 1, apart from the weight it was given."""
        score, u = self.score, self.standardized
        if self.estimates.flagged is not None and self.method != "rm":
            return 1.0 - self.rejected
        weigh = partial(diagnostics.robustness_weights, score.loss)
        weights = self.data.rows.per_row(weigh, u if score.spread is None else u / score.spread)
        return weights if score.prior is None else weights * score.prior

    @property
    def cutoff(self) -> float:
        """The number of noise levels beyond which a row is an outlier.

        For "ht" and "rm" it is their threshold, and otherwise √(2 log N), but at least 2.5.
        """
        if self.score.flags and self.method != "l0":
            return self.score.loss.c
        return outlier_cutoff(self.data.rows.n_observations)

    @cached_property
    def rejected(self) -> Mask:
        """True for each row beyond `cutoff` times the one scale, or that the method trimmed."""
        if self.estimates.flagged is not None:
            return self._used(self.estimates.flagged[self.index])
        centre = self.median_residual / self.scale if self.scale else 0.0
        return self._used(abs(self.standardized - centre) > self.cutoff)

    @cached_property
    def studentized(self) -> Matrix:
        """Each residual over its own standard deviation, from the row's noise and its leverage."""
        return flags.studentized(self)

    @cached_property
    def is_outlier(self) -> Mask:
        """True for each used row that is `studentized` beyond `cutoff`, or that "l0" trimmed."""
        if self.estimates.flagged is not None:
            return self.rejected
        if self.noise.is_even and not (self.data.rows.is_dask or self.rejected.any()):
            return self.rejected
        return self._used(abs(self.studentized) > self.cutoff)

    def _used(self, mask: Mask) -> Mask:
        given = self.data.rows.weights
        return mask if given is None else mask & (given > 0)

    @cached_property
    def outliers(self) -> Indices:
        """The outliers' positions in the input, counting any rows that were dropped."""
        kept = self.data.kept
        return np.flatnonzero(self.is_outlier) if kept is None else kept[self.is_outlier]

    @property
    def outlier_labels(self) -> Any:
        """The outliers' labels in the frame's index; for arrays, their positions."""
        return self.outliers if self.data.labels is None else self.data.labels[self.is_outlier]

    @property
    def delta(self) -> Matrix:
        """The outlier vector δ: the `rejected` rows' residuals, soft-thresholded for "bpdn"."""
        if self.method == "bpdn":
            r, lam = self.scaled_residuals, self.settings["lam"]
            return self.data.undivided(r - r.clip(-lam, lam))
        return np.where(self.rejected, self.residuals, 0.0)

    def breakdowns(self) -> list[str]:
        """A sentence on each category whose effect rests on a small part of its rows."""
        return category_cautions(self)

    def to_frame(self) -> Any:
        """Each used row's fitted value, residual, weight and flag, under its label."""
        import pandas as pd

        if self.data.rows.is_dask:
            raise ValueError("to_frame would gather the Dask data: use the lazy per-row attributes")
        columns = {"fitted": self.fitted, "residual": self.residuals, "weight": self.weights}
        return pd.DataFrame(columns | {"outlier": self.is_outlier}, index=self.data.labels)

    @cached_property
    def uncertainty(self) -> covariance.Uncertainty:
        """The covariance in a form that keeps its precision, with its degrees of freedom."""
        return covariance.uncertainty(self)

    @property
    def cov(self) -> Floats:
        """The covariance of `coef`; NaN for a penalised or exact fit, or a redundant column."""
        return self.uncertainty.covariance()

    @property
    def stderr(self) -> Floats:
        """The standard errors: the root of the diagonal of `cov`."""
        return np.sqrt(np.diag(self.cov))

    @property
    def pvalues(self) -> Floats:
        """Two-sided p-values of each coefficient being zero."""
        return self.uncertainty.pvalues(self.coef, self.stderr)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Confidence intervals of the coefficients, of shape (p, 2)."""
        share = number_in(level, "level", 0, 1)
        return self.uncertainty.interval(self.coef, self.stderr, share, self.uncertainty.dof)

    def predict(
        self,
        X: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        *,
        weights: Any = None,
        sigma: Any = None,
    ) -> Any:
        """Predictions for new rows, given as to `fit`, or else for the rows that were used.

        With `interval`, "confidence" for the mean or "prediction" for a new inlier, the result has
        three columns: prediction, lower and upper. pandas input gives pandas output. The noise of
        a new row follows from its `weights` or `sigma`, where the fit was given those.
        """
        values, design = self._predict(X)
        if interval is not None:
            error, centre = self.uncertainty.of_predictions(design), values
            if one_of(interval, "interval", _INTERVALS) == "prediction":
                noise, shift = flags.noise_at(self, X, values, Weighting(weights, None, sigma))
                error, centre = np.hypot(error, noise), values + shift
            share = number_in(level, "level", 0, 1)
            ends = self.uncertainty.interval(centre, error, share, self.uncertainty.residual_dof)
            values = np.stack([values, ends[:, 0], ends[:, 1]], axis=1)
        if not hasattr(X, "iloc") or not isinstance(values, np.ndarray):
            return values
        import pandas as pd

        if interval is None:
            return pd.Series(values, index=X.index, name=self.data.target)
        return pd.DataFrame(values, index=X.index, columns=["prediction", "lower", "upper"])

    def _predict(self, X: Any) -> tuple[Matrix, Matrix]:
        design, sigma = self.data.rows.X if X is None else self.data.design(X), self.data.sigma
        design = divide_rows(design, 1 / sigma) if X is None and sigma is not None else design
        return design @ self.coef, design

    @cached_property
    def r_squared(self) -> float:
        """The share of the variance that the fit explains among the rows that are no outliers.

        For "quantile" it is Koenker and Machado's R¹.
        """
        return diagnostics.r1(self) if self.method == "quantile" else diagnostics.r_squared(self)

    def durbin_watson(self, robust: bool = False) -> diagnostics.DurbinWatson:
        """The test for first-order autocorrelation (Genov and Atanasov, eq. 13), with p-values.

        Outliers drag the statistic towards 2. With `robust`, their rows are left out.
        """
        return diagnostics.durbin_watson(self, robust)

    def bootstrap(self, n_resamples: int = 1000, *, rng: Any = None, executor: Any = None) -> Any:
        """Refit on resampled rows; the result has `coef`, `stderr` and `conf_int()`.

        Any `concurrent.futures` executor spreads the work, and does not change the result.
        """
        from cvx_robust.estimators.inference.bootstrap import bootstrap

        return bootstrap(self, n_resamples, rng, executor)

    def refit(self, index: Indices, counts: Floats | None) -> "Fit":
        """The same method on the rows at `index`, each seen `counts` times."""
        from cvx_robust.estimators.inference.bootstrap import refit

        return refit(self, index, counts)

    def verify(self, **options: Any) -> Any:
        """Check a convex fit against CVXPY at its final scale, and any other for stationarity.

        The result is a `Verification`, and the options are those of `verify`.
        """
        from cvx_robust.estimators.verification import verify_fit

        return verify_fit(self, **options)

    def summary(self, level: float = 0.95) -> Table:
        """The coefficients with their inference and the diagnostics, for a terminal or notebook."""
        from cvx_robust.estimators.inference.summary import summary

        return summary(self, level)

    def report(self) -> Table:
        return self.summary()

    def plot(self, kind: str | None = None, ax: Any = None) -> Any:
        """Draw the fit; `cvx_robust.plots.plot` lists the kinds."""
        from cvx_robust.plots import plot

        return plot(self, kind, ax)

    def __repr__(self) -> str:
        shown = np.array2string(self.coef, precision=6, threshold=12, separator=", ")
        return f"Fit(method={self.method!r}, coef={shown}, converged={self.converged})"


_INTERVALS = ("confidence", "prediction")


class Fits:
    """The fits of T responses. `fits[t]` is the `Fit` of column t.

    Attributes
    ----------
    coef : array of shape (T, p)
    converged, n_iter : arrays of shape (T,)
    names : list of str
    """

    def __init__(
        self,
        data: Data,
        Y: Floats,
        method: str,
        options: dict[str, Any],
        estimates: Estimates,
        cov: str = "sandwich",
    ) -> None:
        self._data, self._Y, self._estimates, self._cov = data, Y, estimates, cov
        self.method, self.options, self.names = method, options, list(data.names)
        self.coef, self.converged, self.n_iter = (
            estimates.coef,
            estimates.converged,
            estimates.n_iter,
        )

    @cached_property
    def scale(self) -> Floats:
        """The scale of each fit."""
        return np.array([fit.scale for fit in self])

    @property
    def residuals(self) -> Floats:
        """The residuals, in the shape of Y."""
        return self._data.undivided(self._Y - (self._data.rows.X @ self.coef.T).T).T

    def __len__(self) -> int:
        return len(self.coef)

    def __getitem__(self, index: int) -> Fit:
        index = operator.index(index)
        data = replace(self._data, rows=self._data.rows.with_response(self._Y[index]))
        return Fit(data, self.method, self.options, self._estimates, index, self._cov)

    def __iter__(self) -> Iterator[Fit]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return (
            f"Fits(method={self.method!r}, {len(self)} responses, {len(self.names)} coefficients)"
        )
