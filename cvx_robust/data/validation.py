"""Checks on users' data and options, with errors that name the cause."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from cvx_robust.data.messages import Keyword, Message
from cvx_robust.numerics.arrays import MAX_MAGNITUDE, Floats, Matrix, is_sparse
from cvx_robust.numerics.linear import dot, squares_and_digest

_LEAST_SQUARES, _MOST_SQUARES = MAX_MAGNITUDE**-2, MAX_MAGNITUDE**2
_FLOAT = np.dtype(np.float64)  # in the machine's byte order, unlike arrays from FITS or netCDF
_COPY_LIMIT = 250_000  # larger arrays are viewed, to spare their memory


def _must(name: str, rule: str) -> ValueError:
    return ValueError(Message(Keyword(name), f" must {rule}"))


def _shown(value: Any) -> str:
    return repr(value.item() if isinstance(value, np.generic) else value)


def float_array(values: Any, name: str) -> Floats:
    """`values` as a read-only float64 array, leaving the caller's array as it is."""
    if type(values) is not np.ndarray or values.dtype != _FLOAT:
        values = _convert(values, name)
    held = values.copy() if values.size <= _COPY_LIMIT else values.view()
    held.setflags(write=False)
    return held


def _convert(values: Any, name: str) -> Floats:
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "cmMV":
            return array.astype(np.float64, copy=False)
        cause = f"its type is {array.dtype}"
    except (TypeError, ValueError) as error:
        cause = str(error)
    raise _must(name, f"hold real numbers: {cause}")


def design_matrix(X: Any) -> Matrix:
    """X as a float64 matrix, dense or CSR."""
    if is_sparse(X):
        from scipy.sparse import csr_array

        X = csr_array(X, copy=True)
        X.data = _convert(X.data, "X")
        X.sum_duplicates()
        X.eliminate_zeros()
    else:
        X = float_array(X, "X")
    if X.ndim != 2:
        raise ValueError(f"X must be two-dimensional (rows, columns), but has shape {X.shape}")
    if not X.shape[1]:
        raise ValueError("X has no columns")
    return X


def row_vector(values: Any, name: str, n_rows: int) -> Floats:
    """One float per row of X. A single column counts as a vector."""
    vector = float_array(values, name)
    if vector.shape == (n_rows,):
        return vector
    if vector.shape == (n_rows, 1):
        return vector[:, 0]
    raise ValueError(
        f"{name} has shape {vector.shape}, but X has {n_rows} rows: expected one value per row"
    )


def check_finite(values: Matrix, name: str, first_row: int = 0) -> int | None:
    """Refuse NaN, infinity and sizes whose squares overflow or vanish, naming the first cell.

    An array that is too large to copy gets a digest in the same pass, which is returned.
    """
    flat, digest = values.data if is_sparse(values) else values.ravel("K"), None
    if len(flat) <= _COPY_LIMIT or is_sparse(values):
        squares = dot(flat, flat)
    else:
        squares, digest = squares_and_digest(flat, flat.view(np.int64))
    if squares < _LEAST_SQUARES and flat.any():
        raise ValueError(f"all of {name} is under the limit of {1 / MAX_MAGNITUDE:g}: rescale it")
    if squares < _MOST_SQUARES:
        return digest
    cells = values.tocoo() if is_sparse(values) else None
    bad = np.argwhere(~(np.abs(values if cells is None else cells.data) <= MAX_MAGNITUDE))
    if not len(bad):
        return digest
    cell = tuple(bad[0]) if cells is None else (cells.row[bad[0, 0]], cells.col[bad[0, 0]])
    value = values[cell]
    if np.isnan(value):
        cause = "a missing value (NaN)"
    elif np.isinf(value):
        cause = "an infinite value"
    else:
        cause = f"a value of {value:g}, past the limit of ±{MAX_MAGNITUDE:g},"
    column = f", column {cell[1]}" if len(cell) == 2 else ""
    raise ValueError(f"{name} has {cause} in row {first_row + cell[0]}{column}")


def check_rows(X: Matrix, y: Floats, weights: Floats | None, first_row: int = 0) -> dict[str, int]:
    """Refuse non-finite data and negative weights in a block of rows. Returns any digests."""
    digests = {"X": check_finite(X, "X", first_row), "y": check_finite(y, "y", first_row)}
    if weights is not None:
        digests["weights"] = check_finite(weights, "weights", first_row)
        if len(weights) and weights.min() < 0:
            row = int(np.argmax(weights < 0))
            raise ValueError(
                f"weights must not be negative, but row {first_row + row} has {weights[row]:g}"
            )
    return {name: digest for name, digest in digests.items() if digest is not None}


def number_in(value: Any, name: str, low: float = 0.0, high: float = math.inf) -> float:
    """A real number strictly between `low` and `high`."""
    real = type(value) is float or (isinstance(value, numbers.Real) and not isinstance(value, bool))
    if real and low < float(value) < high:
        return float(value)
    wanted = f"strictly between {low:g} and {high:g}" if high < math.inf else f"above {low:g}"
    raise _must(name, f"be a finite number {wanted}, not {_shown(value)}")


def whole_number(value: Any, name: str, low: int = 1) -> int:
    """An integer of at least `low`."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and float(value).is_integer() and value >= low):
        raise _must(name, f"be a whole number of at least {low}, not {_shown(value)}")
    return int(value)


def one_of(value: Any, name: str, valid: Collection[str]) -> str:
    """One of the `valid` words."""
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(map(repr, valid))}")
    return value


def per_coefficient(values: Any, name: str, n_coef: int) -> Floats:
    """A number, or one number per coefficient, as a read-only vector."""
    if isinstance(values, float) and values == values:  # as below, in a tenth of the time
        return np.ndarray(n_coef, buffer=np.float64(values), strides=(0,))
    array = float_array(values, name)
    if array.shape not in ((), (n_coef,)):
        wanted = f"a number or {n_coef} numbers, one per coefficient"
        raise _must(name, f"be {wanted}, but has shape {array.shape}")
    if np.isnan(array).any():
        raise ValueError(f"{name} has a missing value (NaN)")
    return np.broadcast_to(array, n_coef)


def coefficients(coef: Any, n_coef: int, name: str = "coef") -> Floats:
    """Exactly one finite number per column of X."""
    vector = float_array(coef, name)
    if vector.shape != (n_coef,):
        raise ValueError(f"{name} has shape {vector.shape}, but X has {n_coef} columns")
    if not np.isfinite(vector).all():
        raise ValueError(f"{name} has a NaN or infinite value at {np.argmin(np.isfinite(vector))}")
    return vector


def seed_from(rng: Any) -> int:
    """A seed from a `numpy.random.Generator` or what makes one. None gives a fixed seed."""
    if rng is None:
        return 0
    try:
        return int(np.random.default_rng(rng).integers(2**31))
    except (TypeError, ValueError) as error:
        raise ValueError(f"rng must be a seed or a numpy.random.Generator: {error}") from None


def check_options(options: Collection[str], valid: Collection[str], owner: str) -> None:
    """Refuse options that `owner` does not have."""
    for option in options:
        if option not in valid:
            listed = ", ".join(valid) or "none"
            raise ValueError(f"unknown option {option!r} for {owner}: its options are {listed}")


def fixed_seed(rng: Any) -> Any:
    """What gives the seed of `rng` again at each use, as a generator, which moves on, does not."""
    stateful = isinstance(rng, np.random.Generator | np.random.BitGenerator | np.random.RandomState)
    return seed_from(rng) if stateful else rng
