"""Least squares on a growing set of rows, accurate however much the rows differ in size.

`R` of shape (p + 1, p + 1) holds the triangular factor of [X, y] on the rows absorbed so far,
with the columns of X in `order`, and their residual sum of squares in its last corner. Rows of
`R` beyond the rank are zero. Pivoting on large entries keeps a row of 1e30 from drowning the rest.
"""

import math

import numpy as np

from cvx_robust.numerics.arrays import EPS, Floats, Indices
from cvx_robust.numerics.compiling import strict_kernel

# A difference this small beside its terms is rounding, and is taken as the zero it stands for.
_CANCELLED_X = 1e-12
_CANCELLED_Y = 16 * EPS
_PIVOT_RATIO = 32.0  # columns are swapped only for a far larger pivot, as that costs rotations


@strict_kernel
def _difference(a: float, b: float, in_y: bool) -> float:
    cancelled = abs(a - b) < (_CANCELLED_Y if in_y else _CANCELLED_X) * abs(a)
    return 0.0 if cancelled else a - b


@strict_kernel
def absorb(R: Floats, order: Indices, X: Floats, y: Floats, row: int) -> None:
    """Add one row to the factor by Givens rotations."""
    p = len(order)
    rss = R[p, p]
    for j in range(p):
        R[p, j] = X[row, order[j]]
    R[p, p] = y[row]
    triangular = True  # until columns are swapped, only the new row lies below the diagonal
    for j in range(p):
        below = p if triangular else j + 1
        pivot, largest = j, _PIVOT_RATIO * max(abs(R[j, j]), abs(R[p, j]))
        for i in range(p if triangular else j, p + 1):
            for column in range(j, p):
                if abs(R[i, column]) > largest:
                    pivot, largest = column, abs(R[i, column])
        if pivot != j:
            triangular, below = False, j + 1
            order[j], order[pivot] = order[pivot], order[j]
            for i in range(p + 1):
                R[i, j], R[i, pivot] = R[i, pivot], R[i, j]
        for i in range(below, p + 1):
            if R[i, j] != 0:
                length = math.hypot(R[j, j], R[i, j])
                cos, sin = R[j, j] / length, R[i, j] / length
                R[j, j], R[i, j] = length, 0.0
                for column in range(j + 1, p + 1):
                    upper, lower = R[j, column], R[i, column]
                    R[j, column] = _difference(cos * upper, -sin * lower, column == p)
                    R[i, column] = _difference(cos * lower, sin * upper, column == p)
        if R[j, j] == 0:
            rss += R[j, p] * R[j, p]
            R[j, p] = 0.0
    R[p, p] = rss + R[p, p] * R[p, p]


@strict_kernel
def absorb_rows(R: Floats, order: Indices, X: Floats, y: Floats, rows: Indices) -> None:
    """Add several rows to the factor."""
    for row in rows:
        absorb(R, order, X, y, row)


@strict_kernel
def rank_with(R: Floats, order: Indices, X: Floats, y: Floats, rows: Indices) -> int:
    """Absorb rows until the rank is full or they run out, and return the rank."""
    p = len(order)
    for row in rows:
        if R[p - 1, p - 1] != 0:
            break
        absorb(R, order, X, y, row)
    rank = 0
    for j in range(p):
        rank += R[j, j] != 0
    return rank


@strict_kernel
def predict(
    R: Floats, order: Indices, X: Floats, y: Floats, rows: Indices, squares: Floats, hats: Floats
) -> None:
    """Store each row's squared residual and leverage under the fit of the absorbed rows.

    A row outside their span can be fitted at no cost, and gets a residual of zero.
    """
    p = len(order)
    rest = np.empty(p + 1)
    for row in rows:
        for j in range(p):
            rest[j] = X[row, order[j]]
        rest[p] = y[row]
        hat = 0.0
        for j in range(p):
            if rest[j] == 0:
                continue
            if R[j, j] == 0:
                rest[p] = 0.0
                break
            multiple = rest[j] / R[j, j]
            hat += multiple * multiple
            for column in range(j + 1, p + 1):
                rest[column] = _difference(rest[column], multiple * R[j, column], column == p)
        finite = hat < math.inf and abs(rest[p]) < 1e150
        squares[row] = rest[p] * rest[p] if finite else 0.0
        hats[row] = hat if finite else 0.0


@strict_kernel
def back_substitute(R: Floats, order: Indices, coef: Floats) -> None:
    """Store a least-squares fit of the absorbed rows, with zero where they leave a choice."""
    p = len(order)
    for j in range(p - 1, -1, -1):
        rest = R[j, p]
        for column in range(j + 1, p):
            rest -= R[j, column] * coef[order[column]]
        coef[order[j]] = rest / R[j, j] if R[j, j] != 0 else 0.0
