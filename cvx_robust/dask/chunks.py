"""Dask arrays cut into the same chunks of rows, and functions run on those chunks."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from cvx_robust.data import validation
from cvx_robust.data.rows import Block
from cvx_robust.numerics.arrays import Matrix, is_dask, is_sparse


class Chunks(NamedTuple):
    """Dask arrays whose chunks hold the same rows. Each chunk of X has all the columns."""

    X: Matrix
    y: Matrix
    weights: Matrix | None

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any) -> "Chunks":
        """Line up users' arrays. Chunks of unknown size are paired by position, if they can be."""
        X = dask_matrix(X)
        y = _dask_vector(y, "y")
        chunks = cls(X, y, None if weights is None else _dask_vector(weights, "weights"))
        if all(not _is_sized(a) and a.npartitions == X.npartitions for a in chunks.arrays()):
            return chunks
        return chunks.aligned()

    def arrays(self) -> list[Matrix]:
        """X, y and any weights."""
        return [array for array in self if array is not None]

    def aligned(self) -> "Chunks":
        """With the vectors cut like X, at the cost of a pass for each array of unknown size."""
        X, *vectors = (a if _is_sized(a) else a.copy().compute_chunk_sizes() for a in self.arrays())
        for vector, name in zip(vectors, ("y", "weights"), strict=False):
            if len(vector) != len(X):
                validation.row_vector(np.broadcast_to(0.0, vector.shape), name, len(X))
        y, *weights = (vector.rechunk(X.chunks[:1]) for vector in vectors)
        return Chunks(X, y, weights[0] if weights else None)

    def sized(self, lengths: tuple[int, ...]) -> "Chunks":
        """The same chunks, now known to have these lengths."""
        return self._each(partial(with_lengths, lengths=lengths))

    def chosen(self, index: list[int]) -> "Chunks":
        """Some of the chunks."""
        return self._each(lambda array: array.blocks[index])

    def _each(self, change: Callable[[Matrix], Matrix]) -> "Chunks":
        weights = None if self.weights is None else change(self.weights)
        return Chunks(change(self.X), change(self.y), weights)

    def apply(self, function: Callable[..., Any], *vectors: Matrix, dtype: Any = float) -> Matrix:
        """Lazily, the values of `function(block, *parts)`, which gives one for each row."""
        arrays = [*self.arrays(), *vectors]
        return da.blockwise(
            partial(_call, function, self.weights is not None),
            "i",
            *(item for array in arrays for item in (array, "ij"[: array.ndim])),
            name=f"cvx-robust-{uuid.uuid4().hex}",  # spares hashing the function's arguments
            align_arrays=False,
            meta=np.empty(0, dtype),
        )

    def read(self, function: Callable[..., Any], *vectors: Matrix) -> list[Any]:
        """One pass: what `function(block, *parts)` returns for each chunk."""
        boxes = self.apply(partial(_boxed, function), *vectors, dtype=object)
        return list(with_lengths(boxes, (1,) * boxes.npartitions).compute())


def dask_matrix(X: Any) -> Matrix:
    """X as a Dask array of floats that is cut between rows only."""
    X = _dask_floats(X, "X")
    if X.ndim != 2:
        raise ValueError(f"X must be two-dimensional (rows, columns), but has shape {X.shape}")
    if np.isnan(X.shape[1]):
        X = X.copy().compute_chunk_sizes()
    validation.design_matrix(np.empty((0, X.shape[1])))
    if X.numblocks[1] > 1:
        X = X.rechunk({0: "auto", 1: -1} if _is_sized(X) else {1: -1})
    return X


def with_lengths(array: Matrix, lengths: tuple[int, ...]) -> Matrix:
    """The array, told how many rows each chunk has."""
    return da.Array(array.dask, array.name, (lengths, *array.chunks[1:]), meta=array)


def _dask_vector(values: Any, name: str) -> Matrix:
    vector = _dask_floats(values, name)
    if vector.ndim == 2 and vector.shape[1] == 1:
        return vector[:, 0]
    if vector.ndim != 1:
        raise ValueError(f"{name} has shape {vector.shape}: expected one value per row")
    return vector


def _dask_floats(values: Any, name: str) -> Matrix:
    if is_sparse(values) or is_sparse(getattr(values, "_meta", None)):
        raise ValueError(f"{name} is sparse, which is not supported together with Dask data")
    if not is_dask(values):
        return da.from_array(validation.float_array(values, name), name=False)
    if hasattr(values, "to_dask_array"):
        values = values.to_dask_array()
    if not isinstance(values, da.Array):
        raise ValueError(f"{name} must be a Dask array or frame, not a {type(values).__name__}")
    validation.float_array(np.empty(0, values.dtype), name)
    return values.map_blocks(partial(_floats, name), meta=np.empty((0,) * values.ndim))


def _floats(name: str, chunk: Any) -> Matrix:
    return validation.float_array(chunk, name)


def _is_sized(array: Matrix) -> bool:
    return not np.isnan(array.shape[0])


def _call(function: Callable[..., Any], weighted: bool, across: Any, y: Matrix, *rest: Any) -> Any:
    (X,) = across  # letting Dask join the one chunk across X would copy it
    return function(Block(X, y, rest[0] if weighted else None), *rest[weighted:])


def _boxed(function: Callable[..., Any], *arguments: Any) -> Matrix:
    box = np.empty(1, object)
    box[0] = function(*arguments)
    return box
