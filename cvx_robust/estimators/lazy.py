"""The data of a fit, and of its predictions, from Dask arrays and data frames."""

from functools import partial
from typing import Any, cast

import dask.array as da
import numpy as np

from cvx_robust.dask.chunks import dask_matrix
from cvx_robust.dask.rows import DaskRows
from cvx_robust.data import validation
from cvx_robust.data.rows import Block, divide_rows
from cvx_robust.estimators.data import Data, with_ones
from cvx_robust.estimators.weighting import Weighting
from cvx_robust.numerics.arrays import Matrix, is_dask


def prepare_dask(
    X: Any, y: Any, data: Any, weighting: Weighting, intercept: bool, missing: str
) -> Data:
    """`prepare` for Dask data: one pass over arrays, and one more to learn a frame's columns."""
    validation.one_of(missing, "missing", ("raise", "drop"))
    given = weighting.given()
    if len(given) > 1:
        raise ValueError(f"Dask data take only one of {' and '.join(given)}")
    found = _validated(X, y, data, next(iter(given.values()), None), intercept, missing)
    rows, found.weighted_by = cast(DaskRows, found.rows), weighting.sources()
    if "counts" in given:
        if not rows.survey.whole_weights:
            raise ValueError("counts must be whole numbers (weights need not be)")
        found.rows = DaskRows(rows.chunks, rows.survey, counted=True)
    elif "sigma" in given:
        if rows.n_weighted < rows.n:
            raise ValueError(f"sigma must be positive, but is 0 in {rows.n - rows.n_weighted} rows")
        found.rows, found.sigma = rows.transformed(_divided, total_weight=rows.n), rows.weights
    elif "weights" in given and rows.n_weighted:
        mean = found.weight_unit = rows.mean_weight
        found.rows = rows.transformed(partial(_in_units_of, mean), total_weight=rows.n_weighted)
    return found


def _divided(block: Block) -> Block:
    sigma: Matrix = block.weights
    return Block(divide_rows(block.X, sigma), block.y / sigma, None)


def _in_units_of(mean: float, block: Block) -> Block:
    weights: Matrix = block.weights
    return block._replace(weights=weights / mean)


def _validated(X: Any, y: Any, data: Any, weights: Any, intercept: bool, missing: str) -> Data:
    if isinstance(X, str) or data is not None or hasattr(X, "to_dask_array"):
        from cvx_robust.dask.frames import encode_dask

        found = encode_dask(X, y, data, weights, intercept, missing)
        return Data.encoded(DaskRows.checked(found.X, found.y, found.weights), found)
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
        rows = rows.transformed(lambda block: block._replace(X=_with_ones(block.X)))
    return Data(rows, bool(intercept))


def dask_design(data: Data, X: Any) -> Matrix:
    """`Data.design` for new rows that are lazy, and stay so."""
    if data.encoder is not None:
        from cvx_robust.dask.frames import transform_dask

        return transform_dask(data.encoder, X)
    X = X.to_dask_array() if hasattr(X, "to_dask_array") else X
    X = dask_matrix(X[:, None] if X.ndim == 1 else X)
    data.design(np.empty((0, X.shape[1])))  # refuses the wrong width
    return _with_ones(X) if data.intercept else X


def _with_ones(X: Matrix) -> Matrix:
    if not is_dask(X):
        return with_ones(X)
    chunks = X.chunks[0], (X.shape[1] + 1,)
    return da.map_blocks(with_ones, X, chunks=chunks, meta=np.empty((0, 0)))
