"""Names for the array types that the package passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

# A NumPy array, a SciPy CSR array or a Dask array, whose types share no protocol.
Matrix: TypeAlias = Any

EPS = float(np.finfo(np.float64).eps)
MAX_COLUMNS = 10_000  # of a dense design, whose solvers factorise a p×p matrix
MAX_MAGNITUDE = 1e140  # squares, and sums of them, must not overflow


def is_dask(values: object) -> bool:
    """Whether this is a Dask collection, judged without importing Dask."""
    return hasattr(values, "__dask_graph__")


def is_sparse(values: object) -> bool:
    """Whether this is a SciPy sparse matrix or array, judged without importing SciPy."""
    return hasattr(values, "tocsr")


def dense(block: Matrix) -> Floats:
    """A small block of rows as a NumPy array."""
    return block.toarray() if is_sparse(block) else block


def side_by_side(left: Matrix, right: Floats) -> Matrix:
    """[left, right], sparse if `left` is."""
    if is_sparse(left):
        from scipy.sparse import csr_array, hstack

        return hstack([left, csr_array(right)], format="csr")
    return np.hstack([left, right])
