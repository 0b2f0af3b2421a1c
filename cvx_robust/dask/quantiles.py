"""An exact weighted quantile of Dask values, of which only those near it are gathered."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvx_robust.data.rows import Block
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.order import order_statistics, quantile

if TYPE_CHECKING:
    from cvx_robust.dask.rows import DaskRows

GATHERED_VALUES = 1 << 22
_ROUNDS = 20  # each narrows the bracket at least a hundredfold


class Summary(NamedTuple):
    """A chunk's weight outside a bracket, and its distinct values inside with their weights.

    Too many values are thinned, which moves at most the weight `blur` past any point.
    """

    below: float
    above: float
    values: Floats
    weights: Floats
    blur: float


class Bracket(NamedTuple):
    """An interval that should hold the quantile, and how many values a chunk may return."""

    low: float
    high: float
    allowance: int

    def summary(self, block: Block, values: Floats) -> Summary:
        """What one chunk says."""
        weights = block.row_weights()
        below, above = values < self.low, values > self.high
        inside = ~(below | above) & (weights > 0)
        outside = float(weights @ below), float(weights @ above)
        distinct, group = np.unique(values[inside], return_inverse=True)
        merged = np.bincount(group, weights[inside]).astype(float)
        if len(distinct) <= self.allowance:
            return Summary(*outside, distinct, merged, 0.0)
        reached = np.cumsum(merged)
        kept = np.unique(reached.searchsorted(np.linspace(0, reached[-1], self.allowance + 1)))
        merged = np.diff(reached[kept], prepend=0.0)
        return Summary(*outside, distinct[kept], merged, reached[-1] / self.allowance)


class Selection:
    """The search for one quantile. Its first `bracket` comes from the sample, at no pass."""

    def __init__(self, rows: "DaskRows", values: Matrix, share: float, width: float = 0.0) -> None:
        self.rows, self.values, self.share = rows, values, share
        self.width = 0.0 if rows.weights is None else width
        guide, weights = rows.on_sample(values), rows.survey.sample.row_weights()
        size = weights.sum() ** 2 / (weights @ weights)
        margin = 4 * math.sqrt(share * (1 - share) / size) + 8 / size
        low = quantile(guide, share - margin, weights) if share > margin else -math.inf
        high = quantile(guide, share + margin, weights) if share + margin < 1 else math.inf
        budget = max(GATHERED_VALUES, 2 * len(guide))
        self.bracket = Bracket(low, high, max(budget // rows.X.npartitions, 256))

    def finish(self, parts: list[Summary] | None = None) -> float:
        """The quantile. `parts` are the summaries of a pass that the caller has already made."""
        target, bracket = self.share * self.rows.total_weight, self.bracket
        for _ in range(_ROUNDS):
            parts = parts or self.rows.map(bracket.summary, self.values)
            low, high = _straddle(parts, target)
            blur = sum(part.blur for part in parts)
            is_last = not any(part.above for part in parts)
            if not blur and low > -math.inf and (high < math.inf or is_last):
                if self.width:
                    return _window_mean(parts, target, self.width)
                return (low + high) / 2 if high < math.inf else low
            margin = blur + 1e-9 * target
            low = _straddle(parts, max(target - margin, 0.0))[0]
            if low == math.inf:
                low = bracket.high
            bracket = bracket._replace(low=low, high=bracket.low if high == -math.inf else high)
            parts = None
        raise ValueError("the Dask data changed from one pass to the next: persist or store them")


def _window_mean(parts: list[Summary], target: float, width: float) -> float:
    below, _, values, weights, _ = zip(*parts, strict=True)
    shares = np.concatenate(weights)
    return quantile(np.concatenate(values), (target - sum(below)) / shares.sum(), shares, width)


def _straddle(parts: list[Summary], target: float) -> tuple[float, float]:
    """`order_statistics`, with the weight outside the bracket placed at the infinities."""
    below, above, values, weights, _ = zip(*parts, strict=True)
    every = np.concatenate([[-math.inf, math.inf], *values])
    shares = np.concatenate([[sum(below), sum(above)], *weights])
    return order_statistics(every[shares > 0], shares[shares > 0], target)
