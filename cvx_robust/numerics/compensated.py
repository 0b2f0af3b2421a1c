"""Products with X in twice the working precision, for terms that cancel (Ogita, Rump and Oishi).

Each product and each sum is split into its rounded value and its exact error, and the errors are
added last. A sum whose terms are 1e16 times its size still comes out to nearly every digit.
"""

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices, Matrix, dense, is_sparse
from cvx_robust.numerics.compiling import strict_kernel

_SPLITTER = 2.0**27 + 1  # cuts a number into two halves whose products are exact (Dekker)
_TILE = 256  # rows handled at a time, to stay in the first-level cache


def residuals(X: Matrix, y: Floats, *parts: Floats) -> Floats:
    """y − X·coef, where coef is the sum of `parts`."""
    total, error = np.array(y, dtype=float), np.zeros(len(y))
    for part in parts:
        factors = -np.array(part, dtype=float)
        if is_sparse(X):
            _add_sparse(X.indptr, X.indices, X.data, factors, total, error)
        else:
            _add_dense(_read_only(X), factors, total, error)
    total += error
    return total


def moments(X: Matrix, u: Floats, total: Floats, error: Floats) -> None:
    """Add Xᵀu to the sum that `total` and `error` hold together."""
    if is_sparse(X):
        _add_sparse_transposed(X.indptr, X.indices, X.data, u, total, error)
    else:
        _add_dense(_read_only(X.T), u, total, error)


def product(X: Matrix, T: Matrix, delicate: Indices) -> Matrix:
    """(X·T)ᵀ, compensated in the `delicate` columns of T. It is sparse if both are."""
    transposed = (X @ T).T if is_sparse(X) else T.T @ X.T
    if not len(delicate):
        return transposed
    zeros = np.zeros(X.shape[0])
    exact = np.array([residuals(X, zeros, -column) for column in dense(T[:, delicate]).T])
    if not is_sparse(transposed):
        transposed[delicate] = exact
        return transposed
    from scipy.sparse import csr_array, vstack

    order = np.arange(T.shape[1])
    order[delicate] = len(order) + np.arange(len(delicate))
    return vstack([transposed, csr_array(exact)], format="csr")[order].tocsc()


def _read_only(X: Floats) -> Floats:
    """The form that problems hold, so that one compilation serves."""
    view = X.view()
    view.setflags(write=False)
    return view


@strict_kernel
def multiply_add(total: float, a: float, b: float) -> tuple[float, float]:
    """total + a·b rounded, and what the rounding lost."""
    scaled_a, scaled_b = _SPLITTER * a, _SPLITTER * b
    a_high, b_high = scaled_a - (scaled_a - a), scaled_b - (scaled_b - b)
    a_low, b_low = a - a_high, b - b_high
    term = a * b
    term_error = ((a_high * b_high - term) + a_high * b_low + a_low * b_high) + a_low * b_low
    summed = total + term
    share = summed - total
    sum_error = (total - (summed - share)) + (term - share)
    return summed, term_error + sum_error


@strict_kernel
def _add_dense(X: Floats, factors: Floats, total: Floats, error: Floats) -> None:
    for start in range(0, len(X), _TILE):
        totals, errors = total[start : start + _TILE], error[start : start + _TILE]
        for j in range(len(factors)):
            column, factor = X[start : start + _TILE, j], factors[j]
            for i in range(len(column) if factor else 0):
                totals[i], lost = multiply_add(totals[i], column[i], factor)
                errors[i] += lost


@strict_kernel
def _add_sparse(
    starts: Indices, columns: Indices, values: Floats, factors: Floats, total: Floats, error: Floats
) -> None:
    for i in range(len(total)):
        for k in range(starts[i], starts[i + 1]):
            factor = factors[columns[k]]
            if factor != 0:
                total[i], lost = multiply_add(total[i], values[k], factor)
                error[i] += lost


@strict_kernel
def _add_sparse_transposed(
    starts: Indices, columns: Indices, values: Floats, factors: Floats, total: Floats, error: Floats
) -> None:
    for i in range(len(factors)):
        for k in range(starts[i], starts[i + 1]):
            total[columns[k]], lost = multiply_add(total[columns[k]], values[k], factors[i])
            error[columns[k]] += lost
