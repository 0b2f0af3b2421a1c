"""The result of `fit`."""

import math
from dataclasses import fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.many_levels import MANY_LEVELS
from cvx_robust.data.rounding import rounding_of
from cvx_robust.data.rows import divide_rows
from cvx_robust.estimators.cautions import category_cautions
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.inference import covariance, diagnostics, flags, prediction
from cvx_robust.estimators.inference.bootstrap import bootstrap
from cvx_robust.estimators.inference.dependence import Dependence, dependence_of
from cvx_robust.estimators.inference.hypotheses import Wald, wald_test
from cvx_robust.estimators.inference.publishing import Publishable
from cvx_robust.estimators.inference.summary import summary
from cvx_robust.estimators.mending import checked_for_digits, mended
from cvx_robust.estimators.noise import Noise
from cvx_robust.estimators.weighting import Weighting
from cvx_robust.numerics.arrays import Floats, Indices, Mask, Matrix
from cvx_robust.tables import Table, Tabular

if TYPE_CHECKING:
    from cvx_robust.estimators.cross_validation import CrossValidation
    from cvx_robust.estimators.methods.base import Method


class Fit(Tabular, Publishable):
    """A fitted model. What is derived from the coefficients is computed when first asked for.

    Attributes
    ----------
    coef : array of shape (p,)
        The intercept first.
    method : str
    converged : bool
    n_iter : int
    residuals : array of shape (N,)
        Of the rows that were used. Like all per-row results, it is a Dask array for Dask data.
    scaled_residuals : array of shape (N,)
        The residuals over each row's `sigma`, if that was given.
    cov_type : "sandwich" or "classical"
    cv : CrossValidation or None
        How ``l1="cv"`` chose the penalty.
    """

    cv: "CrossValidation | None" = None

    def __init__(
        self, data: Data, estimates: Estimates, index: int = 0, cov: str = "sandwich"
    ) -> None:
        self.data, self.estimates, self.index, self.cov_type = data, estimates, index, cov
        self.estimator, self.method = estimates.method, estimates.method.name
        self.estimated_scale = float(estimates.scale[index])  # NaN if the method needed none
        self.coef: Floats = estimates.coef[index]
        self.converged = bool(estimates.converged[index])
        self.n_iter = int(estimates.n_iter[index])
        self.scaled_residuals: Matrix = data.rows.residuals(self.coef)
        self.residuals: Matrix = data.undivided(self.scaled_residuals)

    @staticmethod
    def of(data: Data, method: "Method", cov: str = "sandwich") -> "Fit":
        """The method's fit of prepared data, mended where rounding has spoilt it."""
        if data.absorbed:
            from cvx_robust.estimators.effects.fit import AbsorbedFit

            return AbsorbedFit.of(data, method, cov)
        if data.rows.p >= MANY_LEVELS and data.terms:
            from cvx_robust.estimators.effects.automatic import fit_by_absorbing

            if found := fit_by_absorbing(data, method, cov):
                return checked_for_digits(found)
        fit = Fit(data, method.estimate(data, data.responses()), cov=cov)
        return checked_for_digits(mended(fit))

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
    def effects(self) -> dict[str, Any]:
        """For each absorbed factor, a pandas series with the effect of each level."""
        return {}

    @property
    def fitted(self) -> Matrix:
        """X·coef for the rows that were used."""
        return self.data.undivided(self.data.rows.X @ self.coef)

    @property
    def n_dropped(self) -> int:
        """The number of rows left out for their missing values."""
        return self.data.n_dropped

    @property
    def options(self) -> dict[str, Any]:
        """The options that differ from the method's defaults."""
        values = ((field, getattr(self.estimator, field.name)) for field in fields(self.estimator))
        return {field.name: value for field, value in values if value is not field.default}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The options in force, those chosen from the data included."""
        if self.estimates.parameter is None:
            return self.estimates.settings
        parameter = self.estimates.parameter[self.index].item()
        return {self.estimator.parameter_name: parameter} | self.estimates.settings

    @property
    def penalty(self) -> dict[str, Any]:
        """The `settings` that bias the fit: its penalties, bounds and constraints."""
        return {name: self.settings[name] for name in covariance.PENALTIES if name in self.settings}

    @property
    def rank(self) -> float:
        """The number of coefficients that the data determine; under a penalty, the nonzero ones."""
        if self.penalty:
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
        if math.isnan(self.estimated_scale):
            return self.estimator.residual_scale(self)
        steps = self.estimates.step
        return self.estimated_scale, 0.0 if steps is None else float(steps[self.index])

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
        return prediction.inlier_noise(self)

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
        return self.estimator.score(self)

    @cached_property
    def standardized(self) -> Matrix:
        """The residuals over the scale. In an exact fit they are 0 or huge."""
        divide = partial(diagnostics.standardise, self.coef, self.scale, self.rounding)
        return self.data.rows.per_row(divide, self.scaled_residuals)

    @cached_property
    def weights(self) -> Matrix:
        """How much each row counts in the end, from 0 to 1, apart from the weight it was given."""
        return self.estimator.weights(self)

    @property
    def cutoff(self) -> float:
        """The number of noise levels beyond which a row is an outlier.

        For "ht" and "rm" it is their threshold, and otherwise √(2 log N), but at least 2.5.
        """
        return self.estimator.cutoff(self)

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
        return self.estimator.delta(self)

    def breakdowns(self) -> list[str]:
        """A sentence on each category whose effect rests on a small part of its rows."""
        return category_cautions(self)

    def effects_notes(self) -> list[str]:
        """What the summary says of absorbed effects."""
        return []

    def to_frame(self) -> Any:
        """Each used row's fitted value, residual, weight and flag, under its label."""
        import pandas as pd

        self.data.refuse_dask(
            "to_frame would gather the Dask data: use the lazy per-row attributes"
        )
        columns = {"fitted": self.fitted, "residual": self.residuals, "weight": self.weights}
        return pd.DataFrame(columns | {"outlier": self.is_outlier}, index=self.data.labels)

    @cached_property
    def dependence(self) -> Dependence | None:
        """The `n_clusters` or `lags` for which the inference allows, if any."""
        return dependence_of(self)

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
        return self.uncertainty.errors()

    @property
    def pvalues(self) -> Floats:
        """Two-sided p-values of each coefficient being zero."""
        return self.uncertainty.pvalues(self.coef, self.stderr)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Confidence intervals of the coefficients, of shape (p, 2)."""
        return self.uncertainty.interval(self.coef, self.stderr, level, self.uncertainty.dof)

    def test(self, hypothesis: str | list[str]) -> Wald:
        """Wald's test of linear equations in the coefficients, such as ``"a = b, c = 0"``.

        The name of a category stands for each of its coefficients, and "= 0" may be left out. The
        result has `statistic`, `df` and `pvalue`.
        """
        return wald_test(self, hypothesis)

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
            errors, given = self.uncertainty.of_predictions(design), Weighting(weights, None, sigma)
            values = prediction.with_interval(self, X, values, errors, interval, level, given)
        return prediction.labelled(values, X, self.data.target)

    def _predict(self, X: Any) -> tuple[Matrix, Matrix]:
        design = self.data.rows.X if X is None else self.data.design(X)
        if X is None and self.data.sigma is not None:
            design = divide_rows(design, 1 / self.data.sigma)
        return design @ self.coef, design

    @cached_property
    def r_squared(self) -> float:
        """The share of the variance that the fit explains among the rows that are no outliers.

        For "quantile" it is Koenker and Machado's R¹.
        """
        return self.estimator.r_squared(self)

    def durbin_watson(self, robust: bool = False) -> diagnostics.DurbinWatson:
        """The test for first-order autocorrelation (Genov and Atanasov, eq. 13), with p-values.

        Outliers drag the statistic towards 2. With `robust`, their rows are left out.
        """
        return diagnostics.durbin_watson(self, robust)

    def bootstrap(self, n_resamples: int = 1000, *, rng: Any = None, executor: Any = None) -> Any:
        """Refit on resampled rows; the result has `coef`, `stderr` and `conf_int()`.

        Any `concurrent.futures` executor spreads the work, and does not change the result.
        """
        return bootstrap(self, n_resamples, rng, executor)

    def refit(self, index: Indices, counts: Floats | None) -> "Fit":
        """The same method on the rows at `index`, each seen `counts` times."""
        method = self.estimator.resampled(self, index)
        return Fit.of(self.data.resampled(index, counts), method, self.cov_type)

    def verify(self, **options: Any) -> Any:
        """Check a convex fit against CVXPY at its final scale, and any other for stationarity.

        The result is a `Verification`, and the options are those of `verify`.
        """
        from cvx_robust.estimators.verification import verify_fit

        return verify_fit(self, **options)

    def summary(self, level: float = 0.95) -> Table:
        """The coefficients with their inference and the diagnostics, for a terminal or notebook."""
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
