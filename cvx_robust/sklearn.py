"""The methods of `fit` as scikit-learn regressors.

Examples
--------
>>> X = np.arange(20.0)[:, None]
>>> y = 1 + 2 * X[:, 0]
>>> y[3] = 1e6
>>> MMRegressor().fit(X, y).predict([[100.0]]).round(6)
array([201.])
"""

from typing import Any, Self

import numpy as np

from cvx_robust.data import validation
from cvx_robust.data.messages import warn
from cvx_robust.estimators.fitting import fit
from cvx_robust.numerics.arrays import Floats, Matrix, dense
from cvx_robust.problems.results import CollinearityWarning

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "cvx_robust.sklearn needs scikit-learn 1.6 or later: pip install 'cvx-robust[sklearn]'"
    ) from error

__all__ = [
    "BPDNRegressor",
    "GMRegressor",
    "HardThresholdRegressor",
    "L0Regressor",
    "LADRegressor",
    "MMRegressor",
    "MRegressor",
    "QuantileRegressor",
    "RandomModelRegressor",
]

_MAX_DENSE_CELLS = 2**27
_THROUGH = 1e-9  # of the largest response: a residual that is only rounding
# `fit` checks the values itself, and names the row and column.
_FORMATS = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": False}


class _Regressor(RegressorMixin, BaseEstimator):
    """Passes its parameters to `fit`, and keeps none of the data."""

    _method: str
    _keeps_sparse = False

    def _hold(self, arguments: dict[str, Any]) -> None:
        for name in sorted(arguments.keys() - {"self"}):
            setattr(self, name, arguments[name])

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A sample's weight multiplies its loss, and whole weights count repeats.

        This sets `coef_`, `intercept_`, `scale_`, `n_iter_`, `converged_` and the mask `outliers_`.
        With ``l1="cv"``, `cv_` is the `CrossValidation` that chose it, and otherwise None.
        """
        X, y = validate_data(self, X, y, y_numeric=True, **_FORMATS)
        if not self._keeps_sparse and X.shape[0] * X.shape[1] <= _MAX_DENSE_CELLS:
            X = dense(X)  # as from OneHotEncoder; `fit` refuses a larger one
        options = {k: v for k, v in self.get_params(deep=False).items() if v is not None}
        intercept, method = options.pop("fit_intercept"), options.pop("form", self._method)
        if "random_state" in options:
            options["rng"] = options.pop("random_state")
        if sample_weight is not None:
            sample_weight = validation.row_vector(sample_weight, "sample_weight", len(y))
            validation.check_rows(X[:0], y, sample_weight)
            if not sample_weight.any():
                raise ValueError("sample_weight is zero for every row")
        penalised = "bounds" in options or any(
            np.count_nonzero(options.get(name, 0)) for name in ("l1", "l2")
        )
        coef = None if penalised else _interpolant(X, y, sample_weight, intercept)
        if coef is None:
            found = fit(X, y, method, intercept, **_with_weights(options, sample_weight))
            coef, self.scale_, self.outliers_ = found.coef, found.scale, found.is_outlier
            self.n_iter_, self.converged_, self.cv_ = (
                max(found.n_iter, 1),
                found.converged,
                found.cv,
            )
        else:
            self.scale_, self.outliers_ = 0.0, np.zeros(len(y), dtype=bool)
            self.n_iter_, self.converged_, self.cv_ = 1, True, None
        self.intercept_ = float(coef[0]) if intercept else 0.0
        self.coef_ = np.array(coef[1:] if intercept else coef)
        return self

    def predict(self, X: Any) -> Floats:
        """X·coef_ + intercept_."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float64)
        return X @ self.coef_ + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _with_weights(options: dict[str, Any], sample_weight: Floats | None) -> dict[str, Any]:
    """The options of `fit` for scikit-learn's weights, whose size counts against a penalty."""
    if sample_weight is None or (sample_weight == np.rint(sample_weight)).all():
        return options | {"counts": sample_weight}
    mean = sample_weight[sample_weight > 0].mean()
    penalties = [name for name in ("l1", "l2") if not isinstance(options.get(name, ""), str)]
    scaled = {name: validation.float_array(options[name], name) / mean for name in penalties}
    return options | scaled | {"weights": sample_weight}


def _interpolant(X: Matrix, y: Floats, weights: Floats | None, intercept: bool) -> Floats | None:
    """With no more rows than coefficients, the shortest fit through all rows, if there is one.

    It makes every loss zero. `fit` refuses such data, but scikit-learn's linear models take it.
    """
    n, p = len(y) if weights is None else np.count_nonzero(weights), X.shape[1] + intercept
    if n > p:
        return None
    validation.check_rows(validation.design_matrix(X), y, weights)
    used = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    X, y = dense(X[used]), y[used]
    centre, level = X.mean(axis=0) * intercept, y.mean() * intercept
    slopes = np.linalg.lstsq(X - centre, y - level)[0]
    if np.abs((X - centre) @ slopes + level - y).max() > _THROUGH * np.abs(y).max():
        return None
    warn(
        f"{n} rows for {p} coefficients: the fit passes through every row, outliers included",
        CollinearityWarning,
    )
    return np.append(level - centre @ slopes, slopes) if intercept else slopes


class LADRegressor(_Regressor):
    """Least absolute deviations: minimise Σ |r| + Σ l1·|coef| + ½ Σ l2·coef² within `bounds`."""

    _method, _keeps_sparse = "lad", True

    def __init__(
        self,
        *,
        l1: Any = None,
        l2: Any = None,
        bounds: Any = None,
        fit_intercept: bool = True,
        max_iter: int | None = None,
    ) -> None:
        self._hold(locals())


class QuantileRegressor(_Regressor):
    """The regression quantile: minimise Σ r·(tau − [r < 0]), with `LADRegressor`'s penalties."""

    _method, _keeps_sparse = "quantile", True

    def __init__(
        self,
        tau: float = 0.5,
        *,
        l1: Any = None,
        l2: Any = None,
        bounds: Any = None,
        fit_intercept: bool = True,
        max_iter: int | None = None,
    ) -> None:
        self._hold(locals())


class BPDNRegressor(_Regressor):
    """Basis pursuit denoising: minimise ½‖r − δ‖² + lam·‖δ‖₁, with `LADRegressor`'s penalties."""

    _method, _keeps_sparse = "bpdn", True

    def __init__(
        self,
        lam: float | None = None,
        *,
        l1: Any = None,
        l2: Any = None,
        bounds: Any = None,
        fit_intercept: bool = True,
        max_iter: int | None = None,
    ) -> None:
        self._hold(locals())


class MRegressor(_Regressor):
    """M-estimation: solve Σ ψ(r/scale)·x = 0. Penalties and bounds need "huber" or "l1"."""

    _method, _keeps_sparse = "m", True

    def __init__(
        self,
        loss: Any = "huber",
        *,
        c: Any = None,
        efficiency: float | None = None,
        scale: str | float = "mad",
        l1: Any = None,
        l2: Any = None,
        bounds: Any = None,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._hold(locals())


class GMRegressor(_Regressor):
    """M-estimation that also weighs down leverage points, in the `form` "mallows" or "schweppe"."""

    _method = "schweppe"
    form: str

    def __init__(
        self,
        form: str = "schweppe",
        *,
        leverage: str = "hat",
        loss: Any = "huber",
        c: Any = None,
        efficiency: float | None = None,
        scale: str | float = "mad",
        l1: Any = None,
        l2: Any = None,
        bounds: Any = None,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._hold(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A sample's weight multiplies its loss."""
        validation.one_of(self.form, "form", ("mallows", "schweppe"))
        return super().fit(X, y, sample_weight)


class MMRegressor(_Regressor):
    """The MM-estimator, with 50% breakdown and by default 95% efficiency. The one to try first."""

    _method = "mm"

    def __init__(
        self,
        loss: Any = "tukey",
        *,
        c: Any = None,
        efficiency: float | None = None,
        n_starts: int | None = None,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._hold(locals())


class L0Regressor(_Regressor):
    """Least squares without the k worst rows. Left out, k is chosen from the data."""

    _method = "l0"

    def __init__(
        self,
        k: int | None = None,
        *,
        n_starts: int | None = None,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._hold(locals())


class HardThresholdRegressor(_Regressor):
    """Least squares without the rows beyond about √(2 log N) scales. `sigma` fixes the scale."""

    _method = "ht"

    def __init__(
        self,
        sigma: float | None = None,
        *,
        start: str = "lts",
        n_starts: int | None = None,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        random_state: Any = None,
    ) -> None:
        self._hold(locals())


class RandomModelRegressor(HardThresholdRegressor):
    """As `HardThresholdRegressor`, but a row beyond the threshold weighs (scale/r)²."""

    _method = "rm"
