"""A whitened design with its responses: where the reweighting estimators do their work."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.rows import Rows
from cvx_robust.data.validation import seed_from, whole_number
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.irls import starts
from cvx_robust.irls.batch import CONVERGED, MAX_ITER, N_ITER, SCALE, TOL, Batch, design_of, iterate
from cvx_robust.irls.categories import Category, categories_of, settled
from cvx_robust.irls.linear_model import Design, Rule, rule_of
from cvx_robust.irls.readmission import readmit
from cvx_robust.losses import Loss
from cvx_robust.numerics.arrays import Floats, is_sparse
from cvx_robust.numerics.implicit import formed, whiten_lazily
from cvx_robust.numerics.leverage import outlyingness, whiten_bulk
from cvx_robust.problems.formulations import require_dense
from cvx_robust.problems.scales import FIXED, Scale

if TYPE_CHECKING:
    from cvx_robust.estimators.methods.base import Method

_WARM_UP_TOL = 1e-3  # scales: less than a sample differs from all the rows

# A rule for rows of some total weight and degrees of freedom, the latter in units of weight.
RuleFor = Callable[[float, float], Rule]


class Workspace:
    """Rows in memory, and Y with one response in each row.

    A `resistant` workspace keeps its precision when a fit drops wild leverage points. With a
    `step`, scales allow for responses that are rounded to it.
    """

    categories: list[Category] | None = None  # once a search has found them
    guess: Floats | None = None  # coefficients from which to descend, in place of a search
    spares_memory = False  # set by methods for which an `Implicit` design will do

    def __init__(
        self, rows: Rows, Y: Floats, resistant: bool, max_iter: int | None, step: float = 0.0
    ) -> None:
        self.rows, self.Y, self.step = rows, Y, step
        self.max_iter = max_iter or MAX_ITER
        if resistant and not is_sparse(rows.X):
            self.distance = outlyingness(rows.X)
            self.basis, self._Qt = whiten_bulk(rows.X, rows.weights, self.distance)
        else:
            self.basis, self._Qt = whiten_lazily(rows.X, rows.weights)
        self.rank, self.total_weight = self._Qt.shape[0], rows.total_weight
        self.row_weight = rows.mean_weight

    @cached_property
    def design(self) -> Design:
        """The whitened rows. Many responses repay the cost of forming them."""
        stays = self.spares_memory and len(self.Y) == 1
        return design_of(self._Qt if stays else formed(self._Qt), self.rows.weights)

    def least_squares(self, tame: bool = False) -> Batch:
        """The least-squares start; `tame` pulls in the responses that would ruin it."""
        return (starts.tame_least_squares if tame else starts.least_squares)(self.design, self.Y)

    def starting_at(self, coef: Floats) -> Batch:
        """A start for each response, from the rows of `coef`."""
        return Batch.starting_at(np.array([[self.basis.coordinates(row)] for row in coef]))

    def search(self, rule_for: RuleFor, rng: Any, n_starts: int | None, tol: float) -> Batch:
        """The least criterion of a high-breakdown rule that many starts find."""
        require_dense(self.rows, "a high-breakdown fit")
        categories = self.categories = categories_of(self.rows.X)
        count = starts.default_starts(self.rank, len(categories)) if n_starts is None else n_starts
        count, seed = whole_number(count, "n_starts"), seed_from(rng)

        def on(part: Design) -> Rule:
            return self._rule(rule_for, float(part.weights.sum()), 0.0)

        if self.guess is None:
            batch = starts.search(
                self.design, self.Y, on, self.distance, seed, count, self.max_iter, tol=tol
            )
        else:
            batch = self.starting_at(self.guess[None])
            batch = iterate(self.design, self.Y, on(self.design), batch, self.max_iter, tol)
        if categories:
            whole, limits = on(self.design), (self.max_iter, tol)
            batch = settled(self.design, self.Y, whole, batch, categories, self.distance, limits)
        rule = self._rule(rule_for, self.total_weight) if self.step else None
        if rule is not None and rule.scale.step:
            batch.state[..., SCALE] = self.step
            batch = iterate(self.design, self.Y, rule, batch, self.max_iter, tol, False)
        return batch

    def iterate(
        self, rule_for: RuleFor, batch: Batch, accelerate: bool = True, tol: float = TOL
    ) -> Batch:
        """Reweight to a fixed point."""
        rule = self._rule(rule_for, self.total_weight)
        return iterate(self.design, self.Y, rule, batch, self.max_iter, tol, accelerate)

    def descend(self, loss: Loss, cutoff: float, batch: Batch, accelerate: bool = True) -> Batch:
        """Minimise a redescending loss at the batch's scale. Rows beyond `cutoff` are outliers."""
        converged, rule = batch.state[..., CONVERGED].copy(), rule_of(loss, Scale(FIXED))
        batch = self.iterate(lambda *_: rule, batch, accelerate)
        if readmit(self.design, self.Y, loss, cutoff, batch, self.row_weight, self.max_iter):
            batch = self.iterate(lambda *_: rule, batch, accelerate)  # it may have seen a sample
        batch.state[..., CONVERGED] *= converged
        return batch

    def warm_up(self, rule_for: RuleFor, batch: Batch) -> Batch:
        """Bring a poor start near its fixed point on a sample, where there are many rows."""
        part = starts.sampled(self.design, self.Y)
        if part is not None:
            design, Y = part
            rule = self._rule(rule_for, float(design.weights.sum()))
            iterate(design, Y, rule, batch, self.max_iter, _WARM_UP_TOL).state[..., N_ITER] = 0
        return batch

    def coef(self, batch: Batch) -> Floats:
        """The coefficients of each response's first candidate."""
        return self.basis.T.dot(batch.b[:, 0].T).T

    def project(self, values: Floats) -> Floats:
        """(HᵀH)⁻¹Hᵀ·values for each row of values, in whitened coordinates."""
        Qt, weights = self.design.Qt, self.design.weights
        return np.linalg.solve((Qt * weights) @ Qt.T, Qt @ (values * weights).T).T

    def estimates(
        self, method: "Method", score: Score, settings: dict[str, Any], batch: Batch
    ) -> Estimates:
        """The result of a finished batch."""
        estimates = Estimates.of_batch(method, score, settings, batch, self.basis)
        estimates.categories = self.categories
        return estimates

    def _rule(self, rule_for: RuleFor, total: float, step: float | None = None) -> Rule:
        rule = rule_for(total, max(total - self.rank * self.row_weight, 0.0))
        scale = rule.scale.on(self.rows, self.step if step is None else step)
        return rule if scale is rule.scale else rule._replace(scale=scale)
