"""The reweighting step of a linear model whose rows are in Dask arrays: one pass for each."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvx_robust.dask.quantiles import Bracket, Selection
from cvx_robust.data.rows import Block, Rows, totals
from cvx_robust.irls.linear_model import Rule, rounding_error, weigh
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.linear import factorise, substitute, weighted_gram
from cvx_robust.numerics.loss_formulas import RANDOM, SKIP
from cvx_robust.numerics.whitening import Basis
from cvx_robust.problems.scales import (
    BISQUARE,
    FIXED,
    MAD,
    MAD_CENTERED,
    NORMAL_MAD,
    next_scale,
    scale_sums,
)

if TYPE_CHECKING:
    from cvx_robust.dask.rows import DaskRows

_NEAR = 0.01  # the relative change of scale that a pass can allow for afterwards
_NUDGE = 1e-6
_REPEATS = 5


class Point(NamedTuple):
    """All that a chunk needs to know of the iteration."""

    basis: Basis
    rule: Rule
    b: Floats
    scale: float
    with_gram: bool
    centre: float = 0.0

    def residuals(self, block: Block) -> Floats:
        """y − Q·b − centre."""
        return np.concatenate(Rows(*block).map(lambda part: self._whitened(part)[1] - self.centre))

    def read(self, bracket: Bracket | None, chunk: Block) -> tuple[list[Any], Any]:
        """The chunk's sums, and what it says of the median."""
        parts = Rows(*chunk).map(self._sums)
        sums = totals(part[1:] for part in parts)
        if bracket is None:
            return sums, None
        r = np.concatenate([part[0] for part in parts])
        return sums, bracket.summary(chunk, np.abs(r - self.centre))

    def _whitened(self, block: Block) -> tuple[Floats, Floats]:
        Qt = self.basis.transposed(block.X)
        return Qt, block.y - self.b @ Qt

    def _sums(self, block: Block) -> tuple[Any, ...]:
        rule, given = self.rule, block.row_weights()
        Qt, r = self._whitened(block)
        weights = self._weights(r, self.scale) * given
        gram, drift = np.zeros(0), np.zeros(len(Qt))
        if self.with_gram:
            gram = weighted_gram(Qt.T, given if rule.fixed_gram else weights)
        if rule.scale.rule != FIXED and rule.loss not in (SKIP, RANDOM):  # those two jump
            nudged = self._weights(r, self.scale * (1 + _NUDGE)) * given
            drift = Qt @ ((nudged - weights) * r) / _NUDGE
        return r, gram, Qt @ (weights * r), drift, *scale_sums(rule.scale, r, given, self.scale)

    def _weights(self, r: Floats, scale: float) -> Floats:
        u = r / scale
        weigh(self.rule.loss, self.rule.constants, u)
        return u


class PassModel:
    """A model for `loop.reweight`. The scale stays above `floor`.

    A pass weighs the rows at the last scale while it finds the new one. It also sums how the step
    drifts with the scale, so that the step is that of the new scale without another pass.
    """

    def __init__(self, rows: "DaskRows", basis: Basis, rule: Rule, floor: float) -> None:
        self.rows, self.basis, self.rule, self.floor = rows, basis, rule, floor
        self.factor: Floats | None = None

    def measure(
        self, b: Floats, scale: float, refresh: bool, step: Floats
    ) -> tuple[float, float, float]:
        """See `loop.reweight`. `scale` must be a fair guess."""
        rule, rounding = self.rule, rounding_error(b, self.floor)
        with_gram = self.factor is None or (refresh and not rule.fixed_gram)
        point = Point(self.basis, rule, b.copy(), scale, with_gram)
        if rule.scale.rule == MAD_CENTERED:
            point = point._replace(centre=self._median(self._residuals(point)).finish())
        for _ in range(_REPEATS):
            point = point._replace(scale=max(scale, rounding))
            gram, descent, drift, scale = self._pass(point)
            scale = max(scale, rounding)
            change = 0.0 if rule.scale.rule == FIXED else scale / point.scale - 1
            if abs(change) <= _NEAR:
                descent += change * drift
                break
        if self.factor is None or with_gram:
            self.factor = np.empty((len(b), len(b) + 1))
            factorise(gram, 1e-13, np.inf, self.factor)
        substitute(self.factor, descent, step)
        return scale, scale if rule.scale.rule == BISQUARE else 0.0, rounding

    def _pass(self, point: Point) -> tuple[Floats, Floats, Floats, float]:
        """The Gram matrix, the descent direction, its drift with log scale, and the new scale."""
        rule, median = self.rule.scale, None
        if rule.rule in (MAD, MAD_CENTERED):
            median = self._median(abs(self._residuals(point)))
        parts = self.rows.map(partial(point.read, median.bracket if median else None))
        gram, descent, drift, *sums = totals(part[0] for part in parts)
        if median:
            return gram, descent, drift, median.finish([part[1] for part in parts]) / NORMAL_MAD
        scale = point.scale if rule.rule == FIXED else next_scale(rule, point.scale, *sums)
        return gram, descent, drift, scale

    def _median(self, values: Any) -> Selection:
        return Selection(
            self.rows, values, (1 + self.rule.scale.skipped) / 2, self.rule.scale.width
        )

    def _residuals(self, point: Point) -> Any:
        return self.rows.per_row(point.residuals)
