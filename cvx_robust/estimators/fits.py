"""The result of `fit_many`."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates
from cvx_robust.estimators.fit import Fit
from cvx_robust.numerics.arrays import Floats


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
        self.data, self.Y, self.estimates, self.cov_type = data, Y, estimates, cov
        self.method, self.options, self.names = method, options, list(data.names)
        self.coef = estimates.coef
        self.converged = estimates.converged
        self.n_iter = estimates.n_iter

    @cached_property
    def scale(self) -> Floats:
        """The scale of each fit."""
        return np.array([fit.scale for fit in self])

    @property
    def residuals(self) -> Floats:
        """The residuals, in the shape of Y."""
        return self.data.undivided(self.Y - (self.data.rows.X @ self.coef.T).T).T

    def __len__(self) -> int:
        return len(self.coef)

    def __getitem__(self, index: int) -> Fit:
        index = operator.index(index)
        data = replace(self.data, rows=self.data.rows.with_response(self.Y[index]))
        return Fit(data, self.estimates, index, self.cov_type)

    def __iter__(self) -> Iterator[Fit]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return (
            f"Fits(method={self.method!r}, {len(self)} responses, {len(self.names)} coefficients)"
        )
