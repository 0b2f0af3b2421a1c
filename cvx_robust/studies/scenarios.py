"""What a simulation draws: y = X·coef + δ + w (Schuster, eq. 4)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.bounds import checked_design
from cvx_robust.data import validation
from cvx_robust.numerics.arrays import Floats

# Takes a generator and N, and returns one value for each row.
Draw = Callable[[np.random.Generator, int], Any]


@dataclass(frozen=True)
class Outliers:
    """Adds N(mean, sd²) to round(share·N) rows, which each trial picks afresh.

    With `two_sided`, each outlier gets a random sign.

    Examples
    --------
    >>> delta = Outliers(0.3, mean=5.0, two_sided=True)(np.random.default_rng(0), 10)
    >>> np.abs(delta[delta != 0])
    array([5., 5., 5.])
    """

    share: float
    mean: float = 0.0
    sd: float = 0.0
    two_sided: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.share < 1:
            raise ValueError(f"share must be at least 0 and below 1, not {self.share!r}")
        if not (math.isfinite(self.mean) and 0 <= self.sd < math.inf and (self.mean or self.sd)):
            raise ValueError("outliers need a finite mean and an sd of 0 or more, not both zero")

    def __call__(self, rng: np.random.Generator, n: int) -> Floats:
        """δ for N rows."""
        count, delta = round(self.share * n), np.zeros(n)
        signs = rng.choice([-1.0, 1.0], count) if self.two_sided else 1.0
        delta[rng.permutation(n)[:count]] = signs * rng.normal(self.mean, self.sd, count)
        return delta


class Sample(NamedTuple):
    """One trial's design, noise w, outliers δ and response."""

    X: Floats
    noise: Floats
    delta: Floats
    y: Floats


@dataclass(frozen=True, eq=False)
class Scenario:
    """One point of a study.

    Parameters
    ----------
    X : array of shape (N, p), or a function from a generator to one
        The full design: no intercept is added. A function draws a design for each trial.
    coef : array of shape (p,)
    sigma : float
        Multiplies the noise.
    outliers : `Outliers`, a fixed δ of shape (N,), or a function (rng, N) -> δ; optional
        Rows where δ is zero are the clean ones.
    noise : function (rng, N) -> array, optional
        Standard normal if left out.
    labels : mapping
        Columns that name this point in the table.

    Examples
    --------
    >>> point = Scenario(np.ones((4, 1)), [2.0], sigma=1e-9, outliers=[0, 0, 10, 0])
    >>> point.draw(np.random.default_rng(0)).y.round(3)
    array([ 2.,  2., 12.,  2.])
    """

    X: Any
    coef: Any
    sigma: float = 1.0
    outliers: Any = None
    noise: Draw | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        validation.number_in(self.sigma, "sigma")
        if not callable(self.X):
            object.__setattr__(self, "X", checked_design(self.X))

    def draw(self, rng: np.random.Generator) -> Sample:
        """One trial's data."""
        X = checked_design(self.X(rng)) if callable(self.X) else self.X
        n, p = X.shape
        noise = rng.standard_normal(n) if self.noise is None else self.noise(rng, n)
        delta = self.outliers(rng, n) if callable(self.outliers) else self.outliers
        noise = self.sigma * _per_row(noise, "noise", n)
        delta = np.zeros(n) if self.outliers is None else _per_row(delta, "outliers", n)
        return Sample(X, noise, delta, X @ validation.coefficients(self.coef, p) + noise + delta)


def _per_row(values: Any, name: str, n: int) -> Floats:
    vector = validation.row_vector(values, name, n)
    validation.check_finite(vector, name)
    return vector
