"""The problem on a working set of columns, and the loops over one column, dense or sparse."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvx_robust.numerics.arrays import EPS, Floats, Indices, Matrix, is_sparse
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.linear import dot
from cvx_robust.numerics.order import quantile
from cvx_robust.problems.terms import DualRange

L1, L2, LOW, HIGH, LENGTH = range(5)  # the lines of a table: those of `Penalty`, and ‖column‖

_SAME_SLOPE = 1e-12  # of l1: an excess that the certificate takes for none
ROUNDING = 16 * EPS  # of its terms: the error of a sum
_SLACK = 30.0  # such errors, which a solver's own sums may have piled up
_ALL_ROWS = np.empty(0, np.int32)


class Restricted(NamedTuple):
    """Minimise Σ weight·loss(y − Atᵀ·b) plus the penalty of each b in `table`, within its bounds.

    `At` has one row for each column of the working set, and is C-ordered or CSR.
    """

    At: Matrix
    table: Floats
    y: Floats
    weights: Floats
    dual_range: DualRange
    typical: float  # a size of y that neither outliers nor zeros sway

    def packed(self) -> "Packed":
        """The columns as kernels take them, without a copy of their values."""
        At = self.At
        if is_sparse(At):
            return Packed(At.data, At.indptr.astype(np.intp), At.indices.astype(np.int32))
        return Packed(At.ravel(), At.shape[1] * np.arange(len(At) + 1), _ALL_ROWS)

    def residuals(self, b: Floats) -> Floats:
        """y − Atᵀ·b."""
        return self.y - b @ self.At

    def is_optimal(self, b: Floats, u: Floats) -> bool:
        """Whether u is a slope of each loss, and At·u one of each penalty, but for rounding."""
        (low, high, softness), terms = self.dual_range, np.abs(b[b != 0]) @ abs(self.At[b != 0])
        beyond = self.residuals(b) - softness * u
        noise = _SLACK * ROUNDING * (np.abs(self.y) + terms + quantile(terms, 0.5) + self.typical)
        off = ((beyond > noise) & (u < high)) | ((beyond < -noise) & (u > low))
        return not off.any() and imbalance(self.packed(), self.table, b, self.weights * u) <= _SLACK


class Packed(NamedTuple):
    """Column j is values[starts[j]:starts[j + 1]], in its `rows` or, without any, in all."""

    values: Floats
    starts: Indices
    rows: NDArray[np.int32]


@kernel
def imbalance(A: Packed, table: Floats, b: Floats, u: Floats) -> float:
    """How far Aᵀu lies from a slope of the penalty at b, at worst and in rounding errors."""
    worst, size = 0.0, np.sqrt(dot(u, u))
    for j in range(len(b)):
        l1, pull = table[L1, j], column_dot(A, j, u) - table[L2, j] * b[j]
        upwards = pull - (-l1 if b[j] < 0 else l1) if b[j] < table[HIGH, j] else 0.0
        downwards = (l1 if b[j] > 0 else -l1) - pull if b[j] > table[LOW, j] else 0.0
        if max(upwards, downwards) > 0:
            allowed = _SAME_SLOPE * l1 + ROUNDING * table[LENGTH, j] * size
            worst = max(worst, max(upwards, downwards) / allowed)
    return worst


@kernel
def column_dot(A: Packed, j: int, vector: Floats) -> float:
    """Σ a·vector over column j."""
    start, stop = A.starts[j], A.starts[j + 1]
    values, rows, total = A.values[start:stop], A.rows[start:stop], 0.0
    for k in range(len(rows)):
        total += values[k] * vector[rows[k]]
    return total if len(A.rows) else dot(values, vector)


@kernel
def column_curvature(A: Packed, j: int, weights: Floats) -> float:
    """Σ weight·a² over column j."""
    start, stop = A.starts[j], A.starts[j + 1]
    values, rows, total = A.values[start:stop], A.rows[start:stop], 0.0
    for k in range(len(rows)):
        total += values[k] * values[k] * weights[rows[k]]
    for i in range(0 if len(A.rows) else len(values)):
        total += values[i] * values[i] * weights[i]
    return total


@kernel
def add_column(A: Packed, j: int, factor: float, weights: Floats, vector: Floats) -> None:
    """vector += factor·weight·a, for column j."""
    start, stop = A.starts[j], A.starts[j + 1]
    values, rows = A.values[start:stop], A.rows[start:stop]
    for k in range(len(rows)):
        vector[rows[k]] += factor * weights[rows[k]] * values[k]
    for i in range(0 if len(A.rows) else len(values)):
        vector[i] += factor * weights[i] * values[i]
