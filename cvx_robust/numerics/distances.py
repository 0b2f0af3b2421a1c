"""Robust distances of the rows of a design from their centre."""

from typing import NamedTuple

import numpy as np

from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.order import spread_indices


def robust_distances(X: Floats, counts: Floats | None = None) -> tuple[Floats, float]:
    """Mahalanobis distances that a cluster cannot mask, and their 97.5% point for normal data.

    The centre and covariance are the reweighted minimum covariance determinant, found by
    concentration steps from the rows nearest the medians. Columns that are constant on half the
    rows, as the intercept and dummies are, take no part. `counts` repeats rows.
    """
    from scipy.special import chdtri

    sample = _sample(X, counts)
    centre = np.median(sample, axis=0)
    spread = np.median(np.abs(sample - centre), axis=0)
    varied = [j for j in np.flatnonzero(spread) if len(np.unique(sample[:, j])) > 2]
    if not varied:
        return np.zeros(len(X)), 1.0
    Z = (sample[:, varied] - centre[varied]) / spread[varied]
    half = (len(Z) + len(varied) + 1) // 2
    starts = [np.abs(Z).max(axis=1), (Z * Z).sum(axis=1), _Ellipsoid.of(Z).squares(Z)]
    best = min((_concentrate(Z, start, half) for start in starts), key=lambda e: e.log_volume)
    rank = max(best.axes.shape[1], 1)
    for reweighted in (False, True):
        squares = best.squares(Z)
        unit = np.median(squares) / chdtri(rank, 0.5) or 1.0
        if not reweighted:  # a wide cutoff, as the best half of a small sample is too tight
            best = _Ellipsoid.of(
                Z[squares <= unit * chdtri(rank, 0.025) * (1 + 10 * rank / len(Z))]
            )
    squares = best.squares((X[:, varied] - centre[varied]) / spread[varied])
    return np.sqrt(squares / unit), float(np.sqrt(chdtri(rank, 0.025)))


def _sample(X: Floats, counts: Floats | None) -> Floats:
    ends = np.cumsum(np.ones(len(X)) if counts is None else counts)
    total = int(min(ends[-1], 2**40))
    ranks = np.arange(total) if total <= 20_000 else spread_indices(total, 10_000)
    return X[np.searchsorted(ends, ranks * (ends[-1] / total), side="right")]


class _Ellipsoid(NamedTuple):
    centre: Floats
    axes: Floats
    log_volume: float

    @classmethod
    def of(cls, Z: Floats) -> "_Ellipsoid":
        centre = Z.mean(axis=0)
        values, vectors = np.linalg.eigh((Z - centre).T @ (Z - centre) / len(Z))
        real = values > 1e-13 * values[-1]
        return cls(centre, vectors[:, real] / np.sqrt(values[real]), np.log(values[real]).sum())

    def squares(self, Z: Floats) -> Floats:
        along = (Z - self.centre) @ self.axes
        return np.einsum("ij,ij->i", along, along)


def _concentrate(Z: Floats, squares: Floats, half: int) -> _Ellipsoid:
    best = _Ellipsoid(Z[0], Z[:0], np.inf)
    for _ in range(50):
        found = _Ellipsoid.of(Z[np.argsort(squares, kind="stable")[:half]])
        if found.log_volume > best.log_volume - 1e-4:
            break
        best, squares = found, found.squares(Z)
    return best
