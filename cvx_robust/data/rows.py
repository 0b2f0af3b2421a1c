"""Rows that are in memory, dense or sparse."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices, Matrix, is_sparse
from cvx_robust.numerics.linear import product
from cvx_robust.numerics.order import heaviest, quantile, spread_indices

R = TypeVar("R")

_BLOCK_ENTRIES = 1 << 18  # a block and its temporaries stay in the processor's cache


class Block(NamedTuple):
    """Consecutive rows in memory. `weights` is None when all are 1."""

    X: Matrix
    y: Floats
    weights: Floats | None

    def take(self, index: Indices | slice) -> "Block":
        """The chosen rows."""
        weights = None if self.weights is None else self.weights[index]
        return Block(take_rows(self.X, index), self.y[index], weights)

    def row_weights(self) -> Floats:
        """The weights as a fresh vector."""
        return np.ones(len(self.y)) if self.weights is None else np.array(self.weights)


class Rows:
    """X, y and weights. Code that keeps to the methods, `whole` aside, also runs on Dask.

    `weights` multiply the loss. `counts` says how many observations share each row's weight.

    Attributes
    ----------
    n_weighted : the number of rows whose weight is not zero.
    n_observations : the sample size for inference.
    total_weight, mean_weight : the sum of the weights, and the weight of an average observation.
    """

    is_dask = False

    def __init__(
        self, X: Matrix, y: Matrix, weights: Matrix | None = None, counts: Matrix | None = None
    ) -> None:
        self.X, self.y = X, y
        self.n, self.p = X.shape
        self._hold_weights(weights, counts)

    def _hold_weights(self, weights: Matrix | None, counts: Matrix | None) -> None:
        self.weights, self.counts = weights, counts
        self.n_weighted, self.total_weight, self.n_observations = self._totals()
        is_plain = weights is counts or not self.n_observations
        self.mean_weight = 1.0 if is_plain else self.total_weight / self.n_observations

    def _change_weights(self, weights: Matrix | None, counts: Matrix | None) -> None:
        """For a subclass's copy of itself: other weights, and all that follows from them."""
        for derived in ("relative_weights", "heavy_weights", "overfitted_share"):
            self.__dict__.pop(derived, None)
        self._hold_weights(weights, counts)

    def _totals(self) -> tuple[int, float, float]:
        if self.weights is None:
            return self.n, float(self.n), self.n
        used, total = int(np.count_nonzero(self.weights)), float(np.add.reduce(self.weights))
        seen = used if self.counts is None else float(self.counts.sum(where=self.weights > 0))
        return used, total, seen

    @functools.cached_property
    def relative_weights(self) -> Any:
        """The weight of one observation in each row, over the mean; or 1 where all are equal."""
        if self.weights is self.counts:
            return 1.0
        weights: Matrix = self.weights
        shared = weights if self.counts is None else weights / np.maximum(self.counts, 1.0)
        return shared / self.mean_weight

    @functools.cached_property
    def heavy_weights(self) -> tuple[float, float]:
        """Kish's Σw²/Σw, and the mean of the p heaviest observations, both over the mean weight.

        They tell how much of the weight a fit can use up by passing through rows.
        """
        if self.weights is self.counts:
            return 1.0, 1.0
        parts = self.map(functools.partial(_heavy, self.mean_weight), self.relative_weights)
        squares, tops = zip(*parts, strict=True)
        top = sorted(np.concatenate(tops).tolist())[-self.p :]
        return sum(squares) / self.total_weight, sum(top) / self.p

    @functools.cached_property
    def overfitted_share(self) -> float:
        """The share of the residuals' weight that a robust scale must leave out.

        A fit may pass through its p heaviest rows. If they hold half of the weight, a scale of 50%
        breakdown is then 0, so it is made to rest on at most three quarters of the other rows.
        Anything more would let one heavy outlier break it.
        """
        if self.weights is None or self.weights is self.counts or self.n_observations <= self.p:
            return 0.0
        if not self.is_dask and 3 * self.p * np.maximum.reduce(self.weights) < self.total_weight:
            return 0.0  # the usual case, which needs no search for those rows
        others = self.n_observations - self.p * self.heavy_weights[1]
        return max(1 - 1.5 * others / (self.n_observations - self.p), 0.0)

    def with_response(self, y: Matrix) -> "Rows":
        """The same design and weights."""
        return self if y is self.y else Rows(self.X, y, self.weights, self.counts)

    def with_columns(self, X: Matrix) -> "Rows":
        """The same response and weights."""
        return Rows(X, self.y, self.weights, self.counts)

    def reweighted(self, factors: Matrix) -> "Rows":
        """The same observations, with their weights multiplied."""
        return Rows(self.X, self.y, self.whole().row_weights() * factors, self.counts)

    def require_unchanged(self) -> None:
        """Refuse rows whose arrays are not those that were validated. Copies cannot change."""

    def used(self) -> Indices | slice:
        """The rows that have weight, as an index."""
        weights = self.weights
        return slice(None) if weights is None or self.n_weighted == self.n else weights.nonzero()[0]

    def whole(self) -> Block:
        """All rows as one block."""
        return Block(self.X, self.y, self.weights)

    def residuals(self, coef: Floats) -> Matrix:
        """y − X·coef."""
        fitted = product(self.X, coef)
        return np.subtract(self.y, fitted, out=fitted)

    def map(self, function: Callable[..., R], *vectors: Matrix) -> list[R]:
        """One pass: `function(block, *parts)` for each block, with its part of each vector."""
        row_entries = self.X.nnz // max(self.n, 1) + 1 if is_sparse(self.X) else self.p or 1
        size = max(_BLOCK_ENTRIES // row_entries, 16 * self.p)
        whole = self.whole()
        if self.n <= size:
            return [function(whole, *vectors)]
        spans = [slice(start, start + size) for start in range(0, self.n, size)]
        return [function(whole.take(span), *(v[span] for v in vectors)) for span in spans]

    def per_row(self, function: Callable[..., Matrix], *vectors: Matrix) -> Matrix:
        """As `map`, for a function that gives one value per row."""
        return np.concatenate(self.map(function, *vectors))

    def gather(self, function: Callable[..., Any], *vectors: Matrix) -> tuple[Block, list[Any]]:
        """As `map`, for a function that gives some rows and then sums: those of all blocks."""
        parts = self.map(function, *vectors)
        return stack([part[0] for part in parts]), totals(part[1:] for part in parts)

    def quantile(self, values: Matrix, share: float, width: float = 0.0) -> float:
        """A weighted quantile of one value per row; see `order.quantile`."""
        return quantile(values, share, self.weights, width)

    def sample_of(self, values: Matrix, size: int) -> Matrix:
        """One value per row, for the rows of `sample`."""
        return values if size >= self.n else values[spread_indices(self.n, size)]

    def sample_counts(self, size: int) -> Floats:
        """The number of observations in each row of `sample`, which is 0 without weight."""
        if self.weights is None:
            return np.ones(min(size, self.n))
        counts = 1.0 if self.counts is None else self.sample_of(self.counts, size)
        return counts * (self.sample_of(self.weights, size) > 0)

    def sample(self, size: int) -> Block:
        """`size` rows spread over the data, the same at each call, with their own weights."""
        return self.whole() if size >= self.n else self.whole().take(spread_indices(self.n, size))


def _heavy(mean_weight: float, block: Block, relative: Floats) -> tuple[float, Floats]:
    """Σ weight·relative weight, and the relative weights of the p heaviest observations."""
    top = np.zeros(block.X.shape[1])
    return heaviest(block.row_weights(), relative, mean_weight, top), top


def take_rows(X: Matrix, index: Indices | slice) -> Matrix:
    """X[index], by the faster way for X's layout."""
    if isinstance(index, slice) or is_sparse(X) or not X.flags.c_contiguous:
        return X[index]
    return X.take(index, axis=0)


def owned(values: Matrix) -> Matrix:
    """Validated values that the caller cannot change: validation only views a large array."""
    if is_sparse(values) or values.base is None:
        return values
    values = values.copy(order="K")
    values.setflags(write=False)
    return values


def divide_rows(X: Matrix, divisors: Matrix) -> Matrix:
    """Each row of X over its divisor."""
    return X.multiply(1 / divisors[:, None]).tocsr() if is_sparse(X) else X / divisors[:, None]


def stack(blocks: Sequence[Block]) -> Block:
    """The blocks, one under another."""
    weighted = any(block.weights is not None for block in blocks)
    return Block(
        stack_rows([block.X for block in blocks]),
        np.concatenate([block.y for block in blocks]),
        np.concatenate([block.row_weights() for block in blocks]) if weighted else None,
    )


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """The matrices, one under another, sparse if the first is."""
    if is_sparse(matrices[0]):
        from scipy.sparse import csr_array, vstack

        return vstack([csr_array(matrix) for matrix in matrices], format="csr")
    return np.concatenate(matrices)


def totals(parts: Iterable[Sequence[Any]]) -> list[Any]:
    """Add up, field by field, the tuples that a pass returned."""
    return [sum(field[1:], field[0]) for field in zip(*parts, strict=True)]
