"""Differences of any order on a grid that may be uneven (Tibshirani, 2014), and their inverse.

With the grid in units of its typical spacing, D₁ is the plain difference, and

    Dₖ₊₁ = D₁·diag(k/(x[i + k] − x[i]))·Dₖ.

On an even grid that is `np.diff`, and on any grid Dₖ₊₁ is zero for the polynomials of degree k.
"""

import numpy as np
from scipy.sparse import csr_array

from cvx_robust.numerics.arrays import Floats, Matrix


def difference_matrix(grid: Floats, degree: int) -> Matrix:
    """D of the order degree + 1."""
    bands = np.ones((1, len(grid)))
    for k in range(degree + 1):
        bands = bands * _inverse_spacing(grid, k)
        longer = np.zeros((k + 2, bands.shape[1] - 1))
        longer[:-1] = -bands[:, :-1]
        longer[1:] += bands[:, 1:]
        bands = longer
    width, n_rows = bands.shape
    columns = np.arange(n_rows, dtype=np.int32)[:, None] + np.arange(width, dtype=np.int32)
    starts = np.arange(n_rows + 1, dtype=np.int32) * width
    return csr_array((bands.T.ravel(), columns.ravel(), starts), shape=(n_rows, len(grid)))


def repeated_sums(grid: Floats, degree: int, u: Floats) -> Floats:
    """The v with Dᵀv = u, for a u that is orthogonal to the polynomials of this degree."""
    for k in range(degree + 1):
        u = -np.cumsum(u / _inverse_spacing(grid, k))[:-1]
    return u


def interpolated(grid: Floats, values: Floats, degree: int, places: Floats) -> Floats:
    """The polynomial through the degree + 1 points of the grid around each place."""
    anchors = grid if degree % 2 else (grid[1:] + grid[:-1]) / 2
    first = (np.searchsorted(anchors, places) - (degree + 1) // 2).clip(0, len(grid) - degree - 1)
    nodes = [grid[first + j] for j in range(degree + 1)]
    newton = [values[first + j] for j in range(degree + 1)]
    for k in range(1, degree + 1):
        for j in range(degree, k - 1, -1):
            newton[j] = (newton[j] - newton[j - 1]) / (nodes[j] - nodes[j - k])
    result = newton[-1]
    for j in range(degree - 1, -1, -1):
        result = newton[j] + (places - nodes[j]) * result
    return result


def _inverse_spacing(grid: Floats, k: int) -> Floats | float:
    return k / (grid[k:] - grid[:-k]) if k else 1.0
