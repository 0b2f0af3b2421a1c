"""The result of `fit` with a list of `tau`."""

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.inference.hypotheses import Wald
from cvx_robust.estimators.quantiles.slopes import Slopes, columns_of
from cvx_robust.estimators.quantiles.summary import summary
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.order import response_spread
from cvx_robust.problems.results import Certificate
from cvx_robust.tables import Table, Tabular

_SAMPLE = 1000
_SAME = 1e-12  # two values of tau that differ only by rounding
_ROUNDING = 1e-11  # of a fitted value's terms: a fall from one quantile to the next that is none
_FEASIBLE = 1e-8  # of the spread of y: and one that the proof may have accepted


class Quantiles(Tabular):
    """The fits of T regression quantiles. `fits[k]` or `fits[tau[k]]` is the `Fit` of `tau[k]`.

    Attributes
    ----------
    tau : array of shape (T,)
        In the order in which they were given.
    coef : array of shape (T, p)
    converged, n_iter : arrays of shape (T,)
    names : list of str
    noncrossing : bool
    certificate : Certificate or None
        With `noncrossing`, the proof of the joint optimum. Its `dual` has a line for each loss, in
        rising order of tau, and then one for each pair of neighbours.
    """

    method = "quantile"

    def __init__(
        self,
        data: Data,
        tau: Floats,
        parts: list[Fit | Estimates],
        cov: str = "sandwich",
        certificate: Certificate | None = None,
        separate: "Quantiles | None" = None,
    ) -> None:
        self.data, self.tau, self.cov_type, self._parts = data, tau, cov, parts
        self.certificate, self.noncrossing = certificate, certificate is not None
        self._separate = separate
        each = [part.estimates if isinstance(part, Fit) else part for part in parts]
        self.coef = np.array([part.coef.ravel() for part in parts])
        self.converged = np.concatenate([part.converged for part in each])
        self.n_iter = np.concatenate([part.n_iter for part in each])
        self.estimates = replace(each[0], coef=self.coef, converged=self.converged)
        self.names = self[0].names

    def __len__(self) -> int:
        return len(self.tau)

    def __getitem__(self, key: int | float) -> Fit:
        index = int(key) if isinstance(key, int | np.integer) else self._place_of(key)
        part = self._parts[index]
        if not isinstance(part, Fit):  # its residuals are found only now
            part = self._parts[index] = Fit(self.data, part, cov=self.cov_type)
        return part

    def _place_of(self, tau: Any) -> int:
        if not isinstance(tau, numbers.Real):
            raise TypeError(f"choose one quantile by its position or its tau, not by {tau!r}")
        distances = np.abs(self.tau - float(tau))
        if not distances.min() <= _SAME:
            raise KeyError(f"tau {tau:g} was not fitted")
        return int(distances.argmin())

    def __iter__(self) -> Iterator[Fit]:
        return (self[index] for index in range(len(self)))

    @property
    def separate(self) -> "Quantiles":
        """The fits without `noncrossing`."""
        return self if self._separate is None else self._separate

    @property
    def params(self) -> Any:
        """The coefficients as a pandas frame, with a row for each tau."""
        import pandas as pd

        return pd.DataFrame(self.coef, pd.Index(self.tau, name="tau"), self.names)

    @property
    def stderr(self) -> Floats:
        """The standard errors, of shape (T, p)."""
        return np.array([fit.stderr for fit in self])

    @property
    def pvalues(self) -> Floats:
        """Two-sided p-values of each coefficient being zero, of shape (T, p)."""
        return np.array([fit.pvalues for fit in self])

    def conf_int(self, level: float = 0.95) -> Floats:
        """Confidence intervals, each for one coefficient at one tau, of shape (T, p, 2)."""
        return np.array([fit.conf_int(level) for fit in self])

    def coef_table(self, level: float = 0.95) -> Any:
        """`Fit.coef_table` for all quantiles, indexed by tau and name."""
        import pandas as pd

        tables = [fit.coef_table(level) for fit in self]
        return pd.concat(tables, keys=self.tau.tolist(), names=["tau", "name"])

    @property
    def fitted(self) -> Matrix:
        """The fitted quantiles of the rows that were used, of shape (N, T)."""
        return self.predict()

    @property
    def residuals(self) -> Matrix:
        """The residuals, of shape (N, T)."""
        return np.stack([fit.residuals for fit in self], axis=1)

    def predict(self, X: Any = None) -> Any:
        """A column for each tau, for new rows or else for those that were used.

        pandas input gives pandas output. With `noncrossing`, the columns are ordered wherever a
        row lies within the convex hull of those used. `fits[k].predict` gives intervals.
        """
        if self.data.absorbed:
            values = np.column_stack([fit.predict(X) for fit in self])
        else:
            design = self.data.rows.X if X is None else self.data.design(X)
            values = design @ self.coef.T
            if self.noncrossing and isinstance(values, np.ndarray):
                self._mend_order(values, abs(design) @ np.abs(self.coef).T)
            values = self.data.undivided(values.T).T if X is None else values
        if not (hasattr(X, "iloc") and isinstance(values, np.ndarray)):
            return values
        return self._frame(values, X.index)

    def _mend_order(self, values: Floats, terms: Floats) -> None:
        """Quantiles that touch at a row are made equal there, and not only to rounding."""
        slack = _FEASIBLE * response_spread(self.data.rows.sample(_SAMPLE).y)
        for lower, upper in pairwise(np.argsort(self.tau)):
            fall = values[:, lower] - values[:, upper]
            touch = (fall > 0) & (fall <= slack + _ROUNDING * (terms[:, lower] + terms[:, upper]))
            values[touch, upper] = values[touch, lower]

    def to_frame(self) -> Any:
        """Each used row's fitted quantiles, under its label."""
        self.data.refuse_dask("to_frame would gather the Dask data: use the lazy fitted")
        return self._frame(self.fitted, self.data.labels)

    def _frame(self, values: Floats, index: Any) -> Any:
        import pandas as pd

        return pd.DataFrame(values, index, pd.Index(self.tau, name="tau"))

    def equal_slopes(self, names: str | Sequence[str] | None = None) -> Wald:
        """Wald's test that the slopes, or the named coefficients or terms, are equal at all tau.

        The result has `statistic`, `df` and `pvalue`. It is that of the `separate` fits, since
        `noncrossing` draws the slopes together.
        """
        return Slopes(list(self.separate)).test(columns_of(self[0], names))

    def verify(self, **options: Any) -> Any:
        """Check the joint problem, or else each quantile, against CVXPY; see `Fit.verify`."""
        from cvx_robust.estimators.quantiles.verification import verify_quantiles

        return verify_quantiles(self, **options)

    def summary(self) -> Table:
        """The coefficients with their standard errors, side by side, and tests of equal slopes."""
        return summary(self)

    def report(self) -> Table:
        return self.summary()

    def plot(
        self, names: str | Sequence[str] | None = None, ax: Any = None, *, level: float = 0.95
    ) -> Any:
        """Each coefficient, or the named ones, against tau with its confidence band.

        The result is a figure. Given `ax`, which takes one coefficient, it is that.
        """
        from cvx_robust.plots.quantiles import plot_quantiles

        columns = range(len(self.names)) if names is None else columns_of(self[0], names)
        return plot_quantiles(self, list(columns), level, ax)

    def __repr__(self) -> str:
        shown = np.array2string(self.tau, precision=6, threshold=12, separator=", ")
        joint = ", noncrossing=True" * self.noncrossing
        converged = bool(self.converged.all())
        return f"Quantiles(tau={shown}{joint}, {len(self.names)} coefficients, {converged=})"
