"""Linear algebra that runs compiled inside kernels, and on BLAS or SciPy outside them.

Designs are stored transposed, as `Qt` of shape (p, N), so that loops run along the long axis.
"""

from typing import Any

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices, Matrix, is_sparse
from cvx_robust.numerics.compiling import allocating_kernel, compiled_as, kernel

_TILE = 256  # rows handled at a time, to stay in the first-level cache
_BLAS_COLUMNS = 48  # from here on BLAS beats the compiled loops
_BLAS_ROWS = 4096
_WIDE = 1000  # columns, from which it pays to look for zero coefficients


def suits_kernels(Qt: Matrix) -> bool:
    """Whether compiled loops are the fastest way through this design."""
    return type(Qt) is np.ndarray and (len(Qt) < _BLAS_COLUMNS or Qt.size < 20_000)


@kernel
def _fitted(Qt: Floats, b: Floats, out: Floats) -> None:
    p, n = Qt.shape
    for start in range(0, n, 4 * _TILE):
        part = out[start : start + 4 * _TILE]
        for i in range(len(part)):
            part[i] = 0.0
        for j in range(p):
            column, factor = Qt[j, start : start + 4 * _TILE], b[j]
            for i in range(len(part)):
                part[i] += factor * column[i]


@compiled_as(lambda Qt, b, out: _fitted(Qt, b, out))
def fitted(Qt: Matrix, b: Floats, out: Floats) -> None:
    """out = Q·b, where b may have entries to spare."""
    out[:] = b[: Qt.shape[0]] @ Qt


def product(X: Matrix, coef: Floats) -> Floats:
    """X·coef. BLAS is slow on many short rows, and its idle threads then slow the kernels."""
    if len(coef) >= _WIDE and type(X) is np.ndarray and 16 * np.count_nonzero(coef) < len(coef):
        support = np.flatnonzero(coef)
        return X[:, support].dot(coef[support])
    if not _has_short_rows(X):
        return X.dot(coef)
    out = np.empty(len(X))
    _row_products(X, np.array(coef), out)
    return out


def row_sum(X: Matrix, u: Floats) -> Floats:
    """Xᵀu, the transpose of `product`."""
    if u.ndim > 1 or not _has_short_rows(X):
        return (u.T @ X).T
    whole = len(X) - len(X) % 8
    out = u[whole:] @ X[whole:]
    _add_rows(X[:whole], u, out)
    return out


def _has_short_rows(X: Matrix) -> bool:
    is_tall = type(X) is np.ndarray and len(X) >= _BLAS_ROWS
    return is_tall and X.shape[1] < 32 and X.flags.c_contiguous


@kernel
def _add_rows(X: Floats, u: Floats, out: Floats) -> None:
    for i in range(0, len(X), 8):  # eight at a time spare loads and stores of the sum
        for j in range(len(out)):
            total = 0.0
            for k in range(8):
                total += X[i + k, j] * u[i + k]
            out[j] += total


@kernel
def _row_products(X: Floats, coef: Floats, out: Floats) -> None:
    for start in range(0, len(X), 4):  # four sums at a time hide the latency of each
        i = min(start, len(X) - 4)
        a = b = c = d = 0.0
        for j in range(len(coef)):
            a += X[i, j] * coef[j]
            b += X[i + 1, j] * coef[j]
            c += X[i + 2, j] * coef[j]
            d += X[i + 3, j] * coef[j]
        out[i], out[i + 1], out[i + 2], out[i + 3] = a, b, c, d


@kernel
def _moments(Qt: Floats, u: Floats, out: Floats) -> None:
    for j in range(Qt.shape[0]):
        total = 0.0
        for i in range(Qt.shape[1]):
            total += Qt[j, i] * u[i]
        out[j] = total


@compiled_as(lambda Qt, u, out: _moments(Qt, u, out))
def moments(Qt: Matrix, u: Floats, out: Floats) -> None:
    """out = Qᵀu."""
    out[:] = Qt @ u


@kernel
def _next_tile(
    Qt: Floats, weights: Floats, start: int, rows: Indices, tile: Floats, shares: Floats
) -> tuple[int, int]:
    """Copy rows and their weights from `start` on. Returns how many, and where to go on."""
    ahead, used = weights[start : start + _TILE], 0
    for m in range(len(ahead)):
        used += ahead[m] != 0.0
    if 2 * used > len(ahead):  # to copy them all is quicker than to pick
        for j in range(len(Qt)):
            column = Qt[j, start : start + _TILE]
            for m in range(len(ahead)):
                tile[j, m] = column[m]
        for m in range(len(ahead)):
            shares[m] = ahead[m]
        return len(ahead), start + len(ahead)
    count, end = 0, start
    while end < len(weights) and count < _TILE:
        rows[count] = end
        count += weights[end] != 0.0
        end += 1
    for j in range(len(Qt)):
        for m in range(count):
            tile[j, m] = Qt[j, rows[m]]
    for m in range(count):
        shares[m] = weights[rows[m]]
    return count, end


@allocating_kernel
def add_gram_compiled(Qt: Floats, weights: Floats, gram: Floats) -> None:
    p, n = Qt.shape
    rows = np.empty(min(n, _TILE) + 8, np.uint64)
    plain, weighted = np.empty((p, len(rows))), np.empty((3, len(rows)))
    start: Any = np.int64(0)  # for a literal 0, Numba would compile `_next_tile` twice
    while start < n:
        count, start = _next_tile(Qt, weights, start, rows, plain, weighted[2])
        for j in range(0, p, 2):  # two rows by two columns at a time, which halves the loads
            below = min(j + 1, p - 1)
            for half in range(2):
                for m in range(count):
                    weighted[half, m] = plain[below if half else j, m] * weighted[2, m]
            for k in range(0, j + 1, 2):
                beside = min(k + 1, p - 1)
                a = b = c = d = 0.0
                for m in range(count):
                    a += weighted[0, m] * plain[k, m]
                    b += weighted[0, m] * plain[beside, m]
                    c += weighted[1, m] * plain[k, m]
                    d += weighted[1, m] * plain[beside, m]
                gram[j, k] += a
                gram[j, beside] += b * (beside > k)
                gram[below, k] += c * (below > j)
                gram[below, beside] += d * ((below > j) & (beside > k))


@compiled_as(lambda Qt, weights, gram: add_gram_compiled(Qt, weights, gram))
def add_gram(Qt: Matrix, weights: Floats, gram: Floats) -> None:
    """Add Qᵀ·diag(weights)·Q to the lower triangle of `gram`, skipping rows of weight zero."""
    gram += Qt.gram(weights) if hasattr(Qt, "gram") else weighted_gram(Qt.T, weights)


def weighted_gram(X: Matrix, weights: Floats | None = None) -> Floats:
    """Xᵀ·diag(weights)·X for a dense or sparse X, without a copy of a dense one."""
    if weights is None:
        return (X.T @ X).toarray() if is_sparse(X) else X.T @ X
    if not is_sparse(X) and X.shape[1] < _BLAS_COLUMNS and len(X) > _BLAS_ROWS:
        lower = np.zeros((X.shape[1], X.shape[1]))
        add_gram_compiled(X.T, weights, lower)
        return np.tril(lower) + np.tril(lower, -1).T
    used = np.flatnonzero(weights)
    if is_sparse(X):
        part = X[used]
        return (part.T @ part.multiply(weights[used, None]).tocsr()).toarray()
    gram = np.zeros((X.shape[1], X.shape[1]))
    mostly_used = 2 * len(used) > len(weights)
    for start in range(0, len(weights) if mostly_used else len(used), _BLAS_ROWS):
        span = slice(start, start + _BLAS_ROWS)
        part, factor = (
            (X[span], weights[span]) if mostly_used else (X[used[span]], weights[used[span]])
        )
        if factor.min() < 0:
            gram += (part.T * factor) @ part
        else:
            part = part * np.sqrt(factor)[:, None]
            gram += part.T @ part  # BLAS halves the work of this symmetric product
    return gram


@kernel
def factorise(gram: Floats, tolerance: float, stand_in: float, factor: Floats) -> int:
    """Cholesky factor of the lower triangle, its diagonal inverted; returns the weak pivots.

    A pivot under `tolerance` times its diagonal entry marks a direction without curvature. It is
    replaced by `stand_in`, and noted by a 1 in the factor's spare last column.
    """
    p, weak = len(gram), 0
    for j in range(p):
        for k in range(j + 1):
            value = gram[j, k]
            for m in range(k):
                value -= factor[j, m] * factor[k, m]
            if k < j:
                factor[j, k] = 0.0 if factor[k, p] else value * factor[k, k]
            else:
                sound = value > tolerance * abs(gram[j, j])
                factor[j, j] = 1.0 / np.sqrt(value if sound else stand_in)
                factor[j, p] = not sound
                weak += not sound
    return weak


@kernel
def back_substitute(factor: Floats, x: Floats) -> None:
    """Overwrite x with L⁻ᵀx."""
    for j in range(len(x) - 1, -1, -1):
        value = x[j] * factor[j, j]
        x[j] = value
        for m in range(j):
            x[m] -= factor[j, m] * value


@kernel
def substitute(factor: Floats, right: Floats, x: Floats) -> None:
    """x = (L·Lᵀ)⁻¹·right."""
    for j in range(len(x)):
        value = right[j]
        for m in range(j):
            value -= factor[j, m] * x[m]
        x[j] = value * factor[j, j]
    back_substitute(factor, x)


@kernel
def dot(a: Floats, b: Floats) -> float:
    """The inner product."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def squares_and_digest(values: Floats, bits: Matrix) -> tuple[float, int]:
    """The sum of squares, and a checksum of the same values as integers that heeds their order."""
    squares, digest = 0.0, 0
    for i in range(len(values)):
        squares += values[i] * values[i]
        digest += (((bits[i] >> 32) ^ bits[i]) & 0xFFFFFFFF) * ((2 * i + 1) & 0xFFFFFFFF)
    return squares, digest


@kernel
def add_multiple(target: Floats, factor: float, source: Floats) -> None:
    """target += factor·source."""
    for i in range(len(target)):
        target[i] += factor * source[i]


@kernel
def multiply(values: Floats, factors: Floats) -> None:
    """values *= factors, unless there are none."""
    for i in range(len(factors)):
        values[i] *= factors[i]


@kernel
def assign(target: Floats, source: Floats) -> None:
    """target[:] = source, without the seconds that Numba takes to compile that."""
    for i in range(len(target)):
        target[i] = source[i]


@kernel
def clip(z: float, low: float, high: float) -> float:
    """z within its bounds, without the slow care for NaN that min and max take."""
    z = z if z > low else low
    return z if z < high else high
