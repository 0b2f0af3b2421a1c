"""The workspace of absorbed effects, and its search for a start of high breakdown.

No random set of rows is clean in every level, so the slopes are sought apart from the effects. The
candidates are two near-LAD fits, one of them blind to leverage points, and the S-estimate of the
differences within groups, in which the groups' effects cancel. Each level then takes the best of
its local optima, and the least criterion wins.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.rows import Rows
from cvx_robust.estimators.effects.panel import Panel
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.workspace import RuleFor, Workspace
from cvx_robust.irls.absorbed_model import AbsorbedModel
from cvx_robust.irls.batch import (
    CONVERGED,
    CRITERION,
    MAX_ITER,
    N_ITER,
    SCALE,
    TOL,
    Batch,
    least_scale,
)
from cvx_robust.irls.linear_model import Rule, rule_of
from cvx_robust.irls.starts import LEAST_SQUARES
from cvx_robust.losses import Loss
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.leverage import outlyingness
from cvx_robust.numerics.loss_formulas import HUBER, LP, WEIGHT, evaluated
from cvx_robust.numerics.order import UNWEIGHTED, spread_indices
from cvx_robust.problems import scales
from cvx_robust.problems.program import typical

if TYPE_CHECKING:
    from cvx_robust.estimators.methods.base import Method

_ROUGH = 1e-2  # scales: a fit that only has to tell the rows apart
_START_STEPS = 40
_TRIAL_STEPS = 4  # after which the candidates are compared
_TAME = 100.0  # typical sizes, to which a first fit pulls the responses in
_PAIRS = 6000  # differences that are searched
_ROUNDS = 10  # of moves to other local optima


class PanelWorkspace(Workspace):
    """A batch holds one candidate: the unknowns of the panel's design."""

    rows: Panel

    def __init__(self, rows: Panel, max_iter: int | None, step: float) -> None:
        self.rows, self.step, self.max_iter = rows, step, max_iter or MAX_ITER
        self.rank, self.total_weight, self.row_weight = rows.p, rows.total_weight, rows.mean_weight
        self.model = AbsorbedModel(rows.X, rows.y, rows.weights, least_scale(rows.y))

    def least_squares(self, tame: bool = False) -> Batch:
        model, x = self.model, np.zeros(self.rank)
        if not tame:
            model.run(LEAST_SQUARES, x, np.inf, 3, 0.0, False)
        else:
            limit, weights = _TAME * model.typical_y, model.design.weights
            model.step.factorise(weights, model.ridge)
            x = model.step.descent(weights * model.y.clip(-limit, limit))[0]
        return Batch.starting_at(x[None, None])

    def starting_at(self, coef: Floats) -> Batch:
        return Batch.starting_at(coef[None])

    def warm_up(self, rule_for: RuleFor, batch: Batch) -> Batch:
        return batch

    def rough_fit(self, c: float, x: Floats | None = None) -> Floats:
        """Huber's, with a scale that short groups cannot bring down to zero."""
        x = self.least_squares(tame=True).b[0, 0] if x is None else x
        share = 1 - self.rank / self.rows.n_observations
        scale = scales.Scale(scales.MAD, skipped=1 - max(share, 0.1))
        self.model.run(Rule(HUBER, (c, c, c), scale), x, 0.0, _START_STEPS, _ROUGH, True)
        return x

    def search(self, rule_for: RuleFor, rng: Any, n_starts: int | None, tol: float) -> Batch:
        rule, model = self._rule(rule_for, self.total_weight), self.model
        plain = self.rough_fit(0.5)
        starts = [plain]
        if self.rows.X.p:
            central = self._central_fit(plain.copy())
            starts += [central, self._from_differences(central, rule_for, rng, n_starts)]
        trials = []
        for x in starts:
            r = self.rows.residuals(x)
            scale = model.scale_of(rule, r, 0.0, model.rounding(x))
            model.relocate(rule, x, scale, self.rows.usual(x))
            trials.append((model.run(rule, x, scale, _TRIAL_STEPS, _ROUGH, True)[2], x))
        scale, x = min(trials, key=lambda trial: trial[0])
        return self.iterate(rule_for, Batch.starting_at(x[None, None], scale), tol=tol)

    def _central_fit(self, x: Floats) -> Floats:
        """The near-LAD fit in which rows count less the further they lie from their group."""
        model, Q = self.model, self.rows.X.X.copy()
        self.rows.centre(Q)
        distance = outlyingness(Q)
        prior = np.maximum(distance / max(typical(distance - 1) + 1, 1.0), 1) ** -6.0
        model.design = model.design._replace(prior=prior)
        x = self.rough_fit(0.5, x)
        model.design = model.design._replace(prior=UNWEIGHTED)
        self.prior = prior
        return x

    def _from_differences(self, x: Floats, rule_for: RuleFor, rng: Any, n_starts: Any) -> Floats:
        """The move from x that the differences ask for. Effects follow the rows that x trusts."""
        panel, A, r = self.rows, self.rows.X, self.rows.residuals(x)
        Q, offsets = A.X, np.zeros((self.rank - A.p, A.p))
        if A.n_levels:
            trust = evaluated(HUBER, (1.0, 1.0, 1.0), WEIGHT, r / (typical(np.abs(r)) or 1.0))
            offsets = panel.partial_out(
                Q := Q.copy(), self.model.design.weights * self.prior * trust
            )
        own = spread_indices(panel.n, _PAIRS) if panel.n > _PAIRS else np.arange(panel.n)
        groups = np.searchsorted(A.starts, own, "right")
        first, size = A.starts[groups - 1], A.starts[groups] - A.starts[groups - 1]
        other = first + (own - first + np.random.default_rng(0).integers(1, size.clip(2))) % size
        r, sigma = A.multiplied(r, -1), A.multiplied(np.ones(panel.n), -1)
        sigma = np.hypot(sigma[own], sigma[other])
        X, y = (Q[own] - Q[other]) / sigma[:, None], (r[own] - r[other]) / sigma
        weights = None if panel.weights is None else np.minimum(*panel.weights[[own, other]])
        space = Workspace(Rows(X, y, weights), y[None], True, None)
        move = space.coef(space.search(rule_for, rng, n_starts, _ROUGH))[0]
        x = x + np.append(move, -offsets @ move)
        x[A.first_group :] += A.quantiles(panel.residuals(x), panel.weights)[0]
        return x

    def iterate(
        self, rule_for: RuleFor, batch: Batch, accelerate: bool = True, tol: float = TOL
    ) -> Batch:
        rule, x, state = self._rule(rule_for, self.total_weight), batch.b[0, 0], batch.state[0, 0]

        def run(tol: float) -> None:
            ending = self.model.run(rule, x, state[SCALE], self.max_iter, tol, accelerate)
            state[CONVERGED], state[SCALE], state[CRITERION] = ending[0], *ending[2:]
            state[N_ITER] += ending[1]

        for _ in range(_ROUNDS if _redescends(rule) else 0):
            before = state[SCALE]
            if before and not self.model.relocate(rule, x, before, self.rows.usual(x)):
                break
            run(max(tol, _ROUGH / 10))
            if abs(state[SCALE] - before) <= _ROUGH / 10 * before:
                break
        run(tol)
        return batch

    def descend(self, loss: Loss, cutoff: float, batch: Batch, accelerate: bool = True) -> Batch:
        converged, rule = (
            batch.state[..., CONVERGED].copy(),
            rule_of(loss, scales.Scale(scales.FIXED)),
        )
        for _ in range(2):  # the second time, the effects are chosen for the final slopes
            batch = self.iterate(lambda *_: rule, batch, accelerate)
        batch.state[..., CONVERGED] *= converged
        return batch

    def coef(self, batch: Batch) -> Floats:
        return batch.b[:, 0].copy()

    def estimates(
        self, method: "Method", score: Score, settings: dict[str, Any], batch: Batch
    ) -> Estimates:
        state = batch.state[:, 0].T
        ending = state[SCALE], state[CONVERGED] > 0, state[N_ITER].astype(np.intp)
        return Estimates(method, score, settings, self.coef(batch), *ending, ())


def _redescends(rule: Rule) -> bool:
    if callable(rule.loss) or rule.loss == LP:
        return False
    near, far = evaluated(rule.loss, rule.constants, WEIGHT, [1e3, 1e6])
    return bool(1e3 * far <= near / 2)
