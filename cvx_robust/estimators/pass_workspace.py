"""The workspace of Dask data: it searches on a sample, and finishes by passes over all rows."""

import math
from functools import partial
from typing import Any

import numpy as np

from cvx_robust.data.rows import Block, Rows, stack
from cvx_robust.data.sampling import spanning_sample
from cvx_robust.estimators.leverage import squared_lengths
from cvx_robust.estimators.workspace import RuleFor, Workspace
from cvx_robust.irls.batch import N_ITER, SCALE, TOL, Batch, iterate, least_scale
from cvx_robust.irls.linear_model import Rule
from cvx_robust.irls.loop import reweight
from cvx_robust.irls.pass_model import PassModel
from cvx_robust.irls.starts import LEAST_SQUARES
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.whitening import Basis, basis_of
from cvx_robust.problems.scales import TRIMMED

_SAMPLE = 200_000
_FEW = 40  # rows, up to which a category may be mostly outliers by chance


class PassWorkspace(Workspace):
    """`design` and `Y` are those of the sample; `rows` and the weights' totals are of all rows."""

    def __init__(self, rows: Rows, resistant: bool, max_iter: int | None, step: float) -> None:
        sample = spanning_sample(rows, _SAMPLE + 100 * rows.p)
        if resistant and len(sample.y) < rows.n_weighted:
            sample = _with_rare_rows(rows, sample)
        self.local = local = Workspace(
            Rows(*sample), np.array(sample.y, ndmin=2), resistant, max_iter, step
        )
        self.basis, self.design, self.Y = local.basis, local.design, local.Y
        self.rank, self.max_iter, self.step = local.rank, local.max_iter, step
        self.rows: Any = rows
        self.total_weight = rows.total_weight
        self.row_weight = local.row_weight = rows.mean_weight

    def least_squares(self, tame: bool = False) -> Batch:
        batch = self.local.least_squares(tame)
        if tame:
            return batch
        exact = self._passes(LEAST_SQUARES, Batch.starting_at(batch.b, math.inf), 1, 0.0, False)
        return Batch.starting_at(exact.b)

    def search(self, rule_for: RuleFor, rng: Any, n_starts: int | None, tol: float) -> Batch:
        batch = self.local.search(rule_for, rng, n_starts, tol)
        if self._rule(rule_for, self.total_weight).scale.rule == TRIMMED:
            return batch  # only ever a start, for which the sample is enough
        return self.iterate(rule_for, batch, tol=tol)

    def iterate(
        self, rule_for: RuleFor, batch: Batch, accelerate: bool = True, tol: float = TOL
    ) -> Batch:
        self._on_sample(rule_for, batch, 0)  # the first guess of the scale
        rule = self._rule(rule_for, self.total_weight)
        return self._passes(rule, batch, self.max_iter, tol, accelerate)

    def warm_up(self, rule_for: RuleFor, batch: Batch) -> Batch:
        self._on_sample(rule_for, batch, self.max_iter).state[..., N_ITER] = 0
        return batch

    def _on_sample(self, rule_for: RuleFor, batch: Batch, max_iter: int) -> Batch:
        rule = self._rule(rule_for, self.local.total_weight)
        return iterate(self.design, self.Y, rule, batch, max_iter)

    def _passes(
        self, rule: Rule, batch: Batch, max_iter: int, tol: float, accelerate: bool
    ) -> Batch:
        model, state = PassModel(self.rows, self.basis, rule, least_scale(self.Y[0])), batch.state
        converged, n_iter, scale, criterion = reweight(
            model, batch.b[0, 0], float(state[0, 0, SCALE]), max_iter, tol, accelerate
        )
        state[0, 0] = scale, criterion, state[0, 0, N_ITER] + n_iter, converged
        return batch


def _with_rare_rows(rows: Rows, sample: Block) -> Block:
    """Where few sampled rows decide a coefficient, a pass finds more like them to outvote any
    outliers. They are drawn with chances in proportion to their leverage.
    """
    basis = basis_of(sample.X)
    least = len(sample.y) / _FEW
    common = squared_lengths(basis, sample) <= least
    if common.all():
        return sample
    count = min(2 * _FEW * rows.p, len(sample.y) // 10)
    blocks, ranks = zip(*rows.map(partial(_rare_rows, basis, least, count)), strict=True)
    rare = stack(blocks).take(np.sort(np.argsort(np.concatenate(ranks))[:count]))
    enriched = stack([sample.take(np.flatnonzero(common)), rare])
    spans = basis_of(enriched.X).T.shape == basis.T.shape
    return enriched if spans else stack([sample, rare])


def _rare_rows(basis: Basis, least: float, count: int, block: Block) -> tuple[Block, Floats]:
    lengths = squared_lengths(basis, block)
    index = np.flatnonzero((lengths > least) & (block.row_weights() > 0))
    ranks = np.random.default_rng(len(index)).random(len(index)) / lengths[index]
    best = np.argsort(ranks)[:count]
    return block.take(index[best]), ranks[best]
