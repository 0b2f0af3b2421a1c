"""The rows of a fit, and the design of its predictions, from Dask arrays and data frames."""

from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from cvx_robust.dask.chunks import dask_matrix
from cvx_robust.dask.rows import DaskRows
from cvx_robust.data import validation
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import Block, divide_rows
from cvx_robust.numerics.arrays import Matrix, is_dask


class Weighted(NamedTuple):
    """Rows, with what X and y have been divided by, and what the weights have."""

    rows: DaskRows
    sigma: Matrix | None = None
    weight_unit: float = 1.0


def validated(
    X: Any, y: Any, data: Any, weights: Any, cluster: Any, intercept: bool, missing: str
) -> tuple[DaskRows, Any, Any]:
    """The rows after one pass; for a frame, after one more, its `frames.Encoded`; and the labels
    of their clusters.
    """
    if isinstance(X, str) or data is not None or hasattr(X, "to_dask_array"):
        from cvx_robust.dask.frames import encode_dask

        found, labels = encode_dask(X, y, data, weights, cluster, intercept, missing)
        return DaskRows.checked(found.X, found.y, found.weights), found, labels
    if hasattr(X, "iloc") or hasattr(X, "schema") or isinstance(X, dict):
        raise ValueError("X is a frame in memory but y is lazy: call y.compute()")
    if y is None:
        raise ValueError("y is missing: give X and y, or a formula and data=")
    if missing == "drop":
        raise ValueError(
            'missing="drop" is not supported on Dask arrays: select the complete rows, '
            "or give a Dask data frame"
        )
    X = X if hasattr(X, "ndim") else validation.float_array(X, "X")
    rows = DaskRows.checked(X[:, None] if X.ndim == 1 else X, y, weights)
    if intercept:
        rows = rows.transformed(lambda block: block._replace(X=with_ones(block.X)))
    return rows, None, cluster


def weighted(rows: DaskRows, role: str | None) -> Weighted:
    """The rows with their weights taken in the `role` of "weights", "counts" or "sigma"."""
    if role == "counts":
        if not rows.survey.whole_weights:
            raise ValueError("counts must be whole numbers (weights need not be)")
        return Weighted(DaskRows(rows.chunks, rows.survey, counted=True))
    if role == "sigma":
        if rows.n_weighted < rows.n:
            rest = f" must be positive, but is 0 in {rows.n - rows.n_weighted} rows"
            raise ValueError(Message(Keyword("sigma"), rest))
        return Weighted(rows.transformed(_divided, total_weight=rows.n), sigma=rows.weights)
    if role == "weights" and rows.n_weighted:
        unit = rows.mean_weight
        relative = rows.transformed(partial(_in_units_of, unit), total_weight=rows.n_weighted)
        return Weighted(relative, weight_unit=unit)
    return Weighted(rows)


def regressors(X: Any) -> Matrix:
    """New rows as a matrix. A vector is a column."""
    X = X.to_dask_array() if hasattr(X, "to_dask_array") else X
    return dask_matrix(X[:, None] if X.ndim == 1 else X)


def with_ones(X: Matrix) -> Matrix:
    """X, or one of its chunks, after a first column of ones."""
    if not is_dask(X):
        return np.insert(X, 0, 1.0, axis=1)
    chunks = X.chunks[0], (X.shape[1] + 1,)
    return da.map_blocks(with_ones, X, chunks=chunks, meta=np.empty((0, 0)))


def _divided(block: Block) -> Block:
    sigma: Matrix = block.weights
    return Block(divide_rows(block.X, sigma), block.y / sigma, None)


def _in_units_of(mean: float, block: Block) -> Block:
    weights: Matrix = block.weights
    return block._replace(weights=weights / mean)
