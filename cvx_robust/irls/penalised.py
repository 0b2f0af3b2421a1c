"""Penalties and bounds as extra rows, which the finishing step treats like rows of data."""

from typing import NamedTuple

import numpy as np

from cvx_robust.data.rows import stack_rows
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Matrix, is_sparse
from cvx_robust.problems.penalties import Penalty, ScaledRows


class ExtraRows(NamedTuple):
    """Penalty rows in the coordinates b, each of length 1.

    `table` holds their y, weight, low, high and softness. Row i reaches y when coefficient
    `column[i]` equals `target[i]`.
    """

    Q: Matrix
    table: Floats
    column: Indices
    target: Floats

    def appended_to(self, Qt: Matrix) -> Matrix:
        """The transposed design with these rows last."""
        if not len(self.column):
            return Qt
        return stack_rows([Qt.T, self.Q]).T if is_sparse(Qt) else np.hstack([Qt, self.Q.T.copy()])

    def snapped(self, coef: Floats, b: Floats, noise: float, penalty: Penalty) -> Floats:
        """`coef` with exact zeros and bounds wherever it has them but for rounding."""
        y, *_, softness = self.table
        tolerance = 16 * EPS * np.sqrt(len(b) * (b @ b)) + noise
        reached = (softness == 0) & (np.abs(y - self.Q @ b) <= tolerance)
        coef[self.column[reached]] = self.target[reached]
        return coef.clip(penalty.low, penalty.high)


NO_EXTRA = ExtraRows(np.empty((0, 0)), np.empty((5, 0)), np.empty(0, np.intp), np.empty(0))


def extra_rows(rows: ScaledRows) -> ExtraRows:
    """The penalty as `newton` takes it."""
    table = [rows.target / rows.length, rows.weight, rows.low, rows.high, rows.softness]
    return ExtraRows(rows.Q, np.array(table), rows.column, rows.target)
