"""The workspace of absorbed effects, and its search for a start of high breakdown.

No random set of rows is clean in every level, so the slopes are sought apart from the effects. The
candidates are two near-LAD fits, one of them blind to leverage points, and the S-estimate of the
differences within groups, in which the groups' effects cancel. Each level then takes the best of
its local optima, and the least criterion wins unless only leverage points favour it.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.rows import Rows
from cvx_robust.estimators.effects.panel import Panel
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.methods.high_breakdown import s_rule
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
from cvx_robust.numerics.absorbed import nearer
from cvx_robust.numerics.arrays import Floats, Indices, Mask
from cvx_robust.numerics.leverage import outlyingness
from cvx_robust.numerics.loss_formulas import HUBER, LP, SKIP, WEIGHT, evaluated
from cvx_robust.numerics.order import spread_indices
from cvx_robust.problems import scales
from cvx_robust.problems.program import typical

if TYPE_CHECKING:
    from cvx_robust.estimators.methods.base import Method

_ROUGH = 1e-2  # scales: a fit that only has to tell the rows apart
_START_STEPS = 40
_TRIAL_STEPS = 4  # after which the candidates are compared
_TAME = 100.0  # typical sizes, to which a first fit pulls the responses in
_FILL = 1e12  # typical sizes: an effect that went to such a response would lose its digits
_PAIRS = 6000  # differences that are searched
_CROWDED = 0.45, 0.6  # unknowns for each row; and with all but the groups' counted thrice
_FAR = 3.0  # robust spreads from its group, beyond which a row is a leverage point
_APART = 0.2  # scales, within which two candidates count as one
_BY_CHANCE = 6.0  # standard errors of the final fit, by which its start may be off
_KEPT = 3.0  # scales
_CLEARLY = 1.01  # the factor by which unsettled scales may differ
_SCALE_TOL = 1e-4  # the scale is at a minimum, so its error is the square of this
_ROUNDS = 10  # of moves to other local optima


class PanelWorkspace(Workspace):
    """A batch holds one candidate: the unknowns of the panel's design."""

    rows: Panel

    def __init__(self, rows: Panel, max_iter: int | None, step: float) -> None:
        self.rows, self.step, self.max_iter = rows, step, max_iter or MAX_ITER
        self.rank, self.total_weight, self.row_weight = rows.p, rows.total_weight, rows.mean_weight
        self.model = AbsorbedModel(rows.X, rows.y, rows.weights, least_scale(rows.y))

    def _rule(self, rule_for: RuleFor, total: float, step: float | None = None) -> Rule:
        """The effects use up the weight of heavy rows, which is more than the average.

        Several factors may also fit half of the rows exactly, which a median must then leave out.
        """
        rows, n = self.rows, self.rows.n_observations
        dof = (total - rows.used_weight) / (1 - rows.overfitted_share)
        dof = max(min(dof, total - self.rank * self.row_weight), 0.0)
        rule = super()._rule(lambda *_: rule_for(total, dof), total, step)
        if self.rank > max(_CROWDED[0] * n, _CROWDED[1] * n - 2 * rows.X.first_group):
            skipped = 1 - (1 - rule.scale.skipped) * (1 - self.rank / n)
            return rule._replace(scale=rule.scale._replace(skipped=skipped))
        return rule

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
        starts, (is_central, trust) = [self.rough_fit(0.5)], self._leverage()
        trust *= np.abs(self.rows.y) <= _FILL * self.model.typical_y
        if self.rows.X.p:
            with self.model.reweighted(weights=trust):
                starts.append(self.rough_fit(0.5, starts[0].copy()))
            starts.append(self._from_differences(starts[1], trust, rule_for, rng, n_starts))
        del trust
        rule = self._rule(rule_for, self.total_weight)
        trials = sorted((self._trial(rule, x) for x in starts), key=lambda trial: trial[0])
        scale, x = self._upheld(rule_for, trials, is_central)
        batch = Batch.starting_at(x[None, None], scale)
        return self.iterate(rule_for, batch, tol=tol if tol <= TOL else max(tol, _SCALE_TOL))

    def _trial(self, rule: Rule, x: Floats, steps: int = _TRIAL_STEPS) -> tuple[float, Floats]:
        """The criterion, and x, once each level has its best effect and a few steps are taken."""
        model = self.model
        scale = model.scale_of(rule, self.rows.residuals(x), 0.0, model.rounding(x))
        model.relocate(rule, x, scale, self.rows.usual(x))
        return model.run(rule, x, scale, steps, _ROUGH, True)[2], x

    def _criterion_on(self, rule_for: RuleFor, rows: Mask, x: Floats) -> float:
        """For some of the rows."""
        weights = self.model.design.weights * rows
        with self.model.reweighted(weights=weights, equal=False):
            return self._trial(self._rule(rule_for, float(weights.sum())), x.copy(), 0)[0]

    def _dof(self, rows: Any = 1.0) -> float:
        return float((self.model.design.weights * rows).sum() / self.row_weight - self.rank)

    def _upheld(
        self, rule_for: RuleFor, trials: list[tuple[float, Floats]], is_central: Mask
    ) -> tuple[float, Floats]:
        """The best trial, unless the rows that are no leverage points clearly prefer another.

        A rejected row takes much of a short group with it, so that a few bad leverage points can
        make the fit through them the best one.
        """
        p, (scale, best), dof = self.rows.X.p, trials[0], self._dof(is_central)
        rivals = [each for each in trials if np.linalg.norm((each[1] - best)[:p]) > _APART * scale]
        if not rivals or is_central.all() or dof < self._dof() / 4:
            return trials[0]
        found = [self._criterion_on(rule_for, is_central, x) for _, x in [trials[0], *rivals]]
        found[0] /= _CLEARLY + (3 * p + 12) / dof  # what chance could give
        return [trials[0], *rivals][int(np.argmin(found))]

    def _leverage(self) -> tuple[Mask, Floats]:
        """Which rows' regressors lie near their group's, and weights that fall as they do not."""
        distance = np.ones(self.rows.n)
        for column in map(np.copy, self.rows.X.X.T):
            self.rows.centre(column)
            np.maximum(distance, outlyingness(column[:, None]), out=distance)
        trust = np.maximum(distance / (typical(distance - 1) + 1), 1) ** -6.0
        return distance <= max(_FAR, typical(distance, 0.75)), trust * self.model.design.weights

    def _from_differences(
        self, x: Floats, trust: Floats, rule_for: RuleFor, rng: Any, n_starts: int | None
    ) -> Floats:
        """x with the slopes that differences ask for. The effects follow the rows that x trusts."""
        panel, A, r = self.rows, self.rows.X, self.rows.residuals(x)
        pairs = _pairs(A.starts)
        sigma = np.ones(pairs.shape) if A.multipliers is None else 1 / A.multipliers[pairs]
        spread, y = np.hypot(*sigma), np.subtract(*(r[pairs] * sigma))
        trust /= np.maximum(np.abs(r) / (typical(np.abs(r)) or 1.0), 1.0)
        del r
        step = panel.effects_step(trust)
        X, offsets = np.empty((len(y), A.p)), np.empty((self.rank - A.p, A.p))
        for j, column in enumerate(map(np.copy, A.X.T)):
            offsets[:, j] = step.take_out(column)
            X[:, j] = np.subtract(*column[pairs]) / spread
        weights = None if panel.weights is None else np.minimum(*panel.weights[pairs])
        space = Workspace(Rows(X, y := y / spread, weights), y[None], True, None)
        move = space.coef(space.search(rule_for, rng, n_starts, _ROUGH))[0]
        x = x + np.append(move, -offsets @ move)
        x[A.first_group :] += nearer(A.quantiles(panel.residuals(x), panel.weights), 0.0)
        return x

    def iterate(
        self,
        rule_for: RuleFor,
        batch: Batch,
        accelerate: bool = True,
        tol: float = TOL,
        rounds: int = _ROUNDS,
    ) -> Batch:
        rule, x, state = self._rule(rule_for, self.total_weight), batch.b[0, 0], batch.state[0, 0]

        def run(tol: float) -> None:
            ending = self.model.run(rule, x, state[SCALE], self.max_iter, tol, accelerate)
            state[CONVERGED], state[SCALE], state[CRITERION] = ending[0], *ending[2:]
            state[N_ITER] += ending[1]

        for _ in range(rounds if _redescends(rule) else 0):
            before = state[SCALE]
            if before and not self.model.relocate(rule, x, before, self.rows.usual(x)):
                break
            run(max(tol, _ROUGH / 10))
            if abs(state[SCALE] - before) <= _ROUGH / 10 * before:
                break
        run(tol)
        return batch

    def descend(self, loss: Loss, cutoff: float, batch: Batch, accelerate: bool = True) -> Batch:
        """Outliers inflate the scale most in short groups, and a wide loss may then slide to them.

        So if the slopes move far, it starts again at the scale of the rows that the start keeps;
        or for a threshold, whose scale is that already, with the effects that the start chose.
        """
        p, start, scale = self.rows.X.p, batch.b[0, 0], batch.state[0, 0, SCALE]
        found = self._descended(loss, batch, accelerate)
        moved = np.linalg.norm((found.b[0, 0] - start)[:p]) / scale
        if moved < _APART + _BY_CHANCE * np.sqrt(p / self._dof()):
            return found
        if loss.kind == SKIP:
            return self._descended(loss, batch, accelerate, rounds=0)
        is_kept = np.abs(self.rows.residuals(start)) <= _KEPT * scale
        if self._dof(is_kept) < 1 or self.step:
            return found
        batch.state[..., SCALE] = min(self._criterion_on(s_rule, is_kept, start), scale)
        return self._descended(loss, batch, accelerate)

    def _descended(
        self, loss: Loss, start: Batch, accelerate: bool, rounds: int = _ROUNDS
    ) -> Batch:
        batch, rule = Batch(*map(np.copy, start)), rule_of(loss, scales.Scale(scales.FIXED))
        for tol in (_ROUGH, TOL):  # the second time, the effects are chosen for the final slopes
            batch = self.iterate(lambda *_: rule, batch, accelerate, tol, rounds)
        batch.state[..., CONVERGED] *= start.state[..., CONVERGED]
        return batch

    def resumed(self, loss: Loss, scale: float, trust: Floats) -> tuple[Floats, Batch]:
        """A start from least squares with these weights, and the fit from there at this scale."""
        with self.model.reweighted(weights=trust * self.model.design.weights, equal=False):
            x = self.least_squares().b[0, 0]
        start = Batch.starting_at(x[None, None], scale)
        start.state[..., CONVERGED] = True
        return x, self._descended(loss, start, loss.kind != SKIP)

    def coef(self, batch: Batch) -> Floats:
        return batch.b[:, 0].copy()

    def estimates(
        self, method: "Method", score: Score, settings: dict[str, Any], batch: Batch
    ) -> Estimates:
        state = batch.state[:, 0].T
        ending = state[SCALE], state[CONVERGED] > 0, state[N_ITER].astype(np.intp)
        return Estimates(method, score, settings, self.coef(batch), *ending, ())


def _pairs(starts: Indices) -> Indices:
    """Rows spread over the groups, above as many other rows of the same groups."""
    own = spread_indices(starts[-1], _PAIRS) if starts[-1] > _PAIRS else np.arange(starts[-1])
    groups = np.searchsorted(starts, own, "right")
    first, size = starts[groups - 1], starts[groups] - starts[groups - 1]
    other = first + (own - first + np.random.default_rng(0).integers(1, size.clip(2))) % size
    return np.array([own, other])


def _redescends(rule: Rule) -> bool:
    if callable(rule.loss) or rule.loss == LP:
        return False
    near, far = evaluated(rule.loss, rule.constants, WEIGHT, [1e3, 1e6])
    return bool(1e3 * far <= near / 2)
