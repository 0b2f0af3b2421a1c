"""Rows in Dask arrays. Only a sample, and the rows that a screen picks, come into memory."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import dask
import numpy as np
from dask.optimization import cull

from cvx_robust.dask.chunks import Chunks
from cvx_robust.dask.quantiles import Selection
from cvx_robust.dask.survey import Survey, sample_size, spread, survey
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import Block, Rows, stack, totals
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.order import spread_indices

R = TypeVar("R")

GATHERED_ENTRIES = 1 << 25  # 256 MB of rows may always be gathered


class DaskRows(Rows):
    """`Rows` whose blocks are Dask chunks, and whose per-row values are Dask arrays.

    Each call of `map`, `gather` or `quantile` is one pass on the scheduler that is in force. If the
    rows are `counted`, their weights are their counts.
    """

    is_dask = True

    def __init__(self, chunks: Chunks, surveyed: Survey, counted: bool = False) -> None:
        self.chunks, self.survey = chunks, surveyed
        super().__init__(*chunks, chunks.weights if counted else None)
        self.sources: list[tuple[Chunks, Block]] = []  # what these rows were transformed from

    @classmethod
    def checked(cls, X: Any, y: Any, weights: Any = None) -> "DaskRows":
        """Validate users' arrays, in the pass that also counts and samples their rows."""
        return cls(*survey(Chunks.of(X, y, weights)))

    def _totals(self) -> tuple[int, float, float]:
        used, total = self.survey.n_weighted, self.survey.total_weight
        return used, total, used if self.counts is None else total

    def transformed(self, change: Callable[[Block], Block], **changes: Any) -> "DaskRows":
        """The rows after a row-wise change, at no pass. It takes NumPy and Dask arrays."""
        found = self.survey._replace(sample=change(self.survey.sample), **changes)
        rows = DaskRows(Chunks(*change(Block(*self.chunks))), found, self.counts is not None)
        rows.sources = [(self.chunks, self.survey.sample), *self.sources]
        return rows

    def with_response(self, y: Matrix) -> Rows:
        if y is self.y:
            return self
        return DaskRows(*survey(Chunks.of(self.X, y, self.weights)), self.counts is not None)

    def whole(self) -> Block:
        raise ValueError("this would gather the Dask data: call .compute() if it fits in memory")

    def residuals(self, coef: Floats) -> Matrix:
        return self.per_row(partial(_residuals, np.array(coef)))

    def map(self, function: Callable[..., R], *vectors: Matrix) -> list[R]:
        parts = self.chunks.read(partial(_unless_empty, function), *vectors)
        return [part for part, length in zip(parts, self.X.chunks[0], strict=True) if length]

    def per_row(self, function: Callable[..., Matrix], *vectors: Matrix) -> Matrix:
        return self.chunks.apply(partial(_unless_empty, function), *vectors)

    def gather(self, function: Callable[..., Any], *vectors: Matrix) -> tuple[Block, list[Any]]:
        """As for `Rows`, but with a limit on the rows, of which repeats count once.

        A chunk with more than its share of the limit only counts them. If the total allows, it
        is read again.
        """
        limit = max(
            GATHERED_ENTRIES // (self.p + 2),
            int(24 * sample_size(self.n, self.p) / math.sqrt(self.p)),
        )
        parts = self.chunks.read(partial(_gather, function, limit / self.n), *vectors)
        count = sum(part[0] for part in parts if len(part))
        if count > limit:
            raise ValueError(
                Message(
                    f"{count:,} distinct rows lie on or by the fit, as when most rows fit exactly, "
                    f"and at most {limit:,} are gathered from Dask data. Use ",
                    Keyword("method", "="),
                    "'mm' or 'ht', or Huber's loss with a threshold above the ties",
                )
            )
        crowded = [i for i, part in enumerate(parts) if len(part) and part[1] is None]
        if crowded:
            again = partial(_gather, function, limit / self.n, insist=True)
            found = self.chunks.chosen(crowded).read(again, *(v.blocks[crowded] for v in vectors))
            for index, part in zip(crowded, found, strict=True):
                parts[index] = part
        _, blocks, sums = zip(*filter(len, parts), strict=True)
        return stack(blocks), totals(sums)

    def quantile(self, values: Matrix, share: float, width: float = 0.0) -> float:
        return Selection(self, values, share, width).finish()

    def sample_of(self, values: Matrix, size: int) -> Matrix:
        held = self.on_sample(values)
        return held if size >= len(held) else held[spread_indices(len(held), size)]

    def sample_counts(self, size: int) -> Floats:
        sample = self.sample(size)
        return np.ones(len(sample.y)) if self.counts is None else sample.row_weights()

    def sample(self, size: int) -> Block:
        """Up to `size` rows of nonzero weight, from those that the first pass kept."""
        return spread(self.survey.sample, size)

    def on_sample(self, values: Matrix) -> Floats:
        """Per-row values derived from these rows, as they come out on the whole sample.

        Their recipe for the first chunk is run here, with the sample in that chunk's place.
        """
        graph, key = dict(values.dask), (values.name, 0)
        for chunks, sample in ((self.chunks, self.survey.sample), *self.sources):
            for array, held in zip(chunks, sample, strict=True):
                if array is not None:
                    graph[(array.name, *[0] * array.ndim)] = held
        return dask.get(cull(graph, [key])[0], key)


def _residuals(coef: Floats, block: Block) -> Floats:
    return Rows(*block).residuals(coef)


def _unless_empty(function: Callable[..., Any], block: Block, *parts: Floats) -> Any:
    return function(block, *parts) if len(block.y) else np.empty(0)


def _gather(
    function: Callable[..., Any], share: float, block: Block, *parts: Floats, insist: bool = False
) -> tuple[Any, ...]:
    """A chunk's number of picked rows, those rows unless they exceed its `share`, and its sums."""
    if not len(block.y):
        return ()
    picked, sums = Rows(*block).gather(function, *parts)
    allowance = share * len(block.y)
    if len(picked.y) > allowance:
        picked = _merged(picked)
    return len(picked.y), picked if insist or len(picked.y) <= allowance else None, sums


def _merged(block: Block) -> Block:
    """Each distinct row once, with the weight of all its repeats."""
    table = np.ascontiguousarray(np.column_stack([block.X, block.y]))
    keys = table.view(f"V{table.itemsize * table.shape[1]}")[:, 0]
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    weights = np.bincount(group, block.row_weights()).astype(float)
    return block.take(first)._replace(weights=weights)
