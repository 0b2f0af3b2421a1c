"""The rows that have weight, with columns and response centred as a working set takes them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cvx_robust.data.rows import Rows, stack_rows
from cvx_robust.numerics.arrays import Floats, Indices, Mask, Matrix, dense, is_sparse
from cvx_robust.numerics.order import quantile

_OFFSET = 1e4  # over the spread: from here on, rounding could mislead a check


class Gathered(NamedTuple):
    """Some `columns` of X as the rows of `At`, less `centres` times the anchor."""

    columns: Indices
    At: Matrix
    centres: Floats
    lengths: Floats

    def exchanged(self, kept: Mask, added: "Gathered") -> "Gathered":
        """The kept columns, and then the added ones."""
        return Gathered(
            *(stack_rows([old[kept], new]) for old, new in zip(self, added, strict=True))
        )


class Centred:
    """Centres on the unpenalised column that is most like an intercept, if one has no zeros.

    That column, the `anchor`, takes up the difference, so the optimum stays where it is.

    Attributes
    ----------
    y, weights : those of the used rows. y has lost `level` times the anchor.
    typical : a size of that y which neither outliers nor zeros sway.
    """

    def __init__(self, rows: Rows, free: Indices) -> None:
        self.rows, self.used = rows, rows.used()
        self.y, self.weights = rows.y[self.used], rows.whole().row_weights()[self.used]
        self.anchor, self.anchor_values, self.level = -1, np.zeros(len(self.y)), 0.0
        if len(free):
            _, At, _, lengths = self.gathered(free)
            best = np.argmax(np.abs(At.sum(axis=1)) / lengths)
            if (values := dense(At[[best]])[0]).all():
                self.anchor, self.anchor_values = free[best], values
                self.level = quantile(self.y / values, 0.5)
                self.y = self.y - self.level * values
        self.typical = quantile(np.abs(self.y[self.y != 0]), 0.4) if self.y.any() else 1.0

    def gathered(self, columns: Indices) -> Gathered:
        """These columns, centred. One of zeros gets a length of 1."""
        X, anchor, centres = self.rows.X, self.anchor_values, np.zeros(len(columns))
        At = X[:, columns][self.used].T.tocsr() if is_sparse(X) else X.T[columns][:, self.used]
        if self.anchor >= 0:
            centres = At @ anchor / (anchor @ anchor) * (columns != self.anchor)
        if is_sparse(X):
            centres *= 2 * np.diff(At.indptr) > len(anchor)  # only a full column has an offset
            At = At - csr_array(centres[:, None]) @ csr_array(anchor[None])
            squares = (At * At).sum(axis=1)
        else:
            At = np.ascontiguousarray(At - centres[:, None] * anchor if centres.any() else At)
            squares = np.vecdot(At, At)
        return Gathered(columns, At, centres, np.sqrt(squares + (squares == 0)))

    def anchor_shift(self, held: Gathered, b: Floats) -> Floats:
        """What turns the centred coefficients b into the user's."""
        return (held.columns == self.anchor) * (self.level - held.centres @ b)

    def spread(self, values: Floats) -> Floats:
        """One value for each used row, with zeros for the others."""
        spread = np.zeros(self.rows.n)
        spread[self.used] = values
        return spread

    def has_offsets(self, held: Gathered, b: Floats) -> bool:
        """Whether a column's offset dwarfs its spread, or a fitted value the residuals."""
        anchor, sizes = np.abs(self.anchor_values), np.abs(self.y - b @ held.At)
        if (held.centres**2 * (anchor @ anchor) > (_OFFSET * held.lengths) ** 2).any():
            return True
        fitted = np.abs(self.y) - sizes + abs(self.level) * anchor
        return bool(fitted.max() > _OFFSET * quantile(sizes, 0.75))
