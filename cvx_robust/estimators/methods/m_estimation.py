"""M and GM estimators, after Genov and Atanasov: "m", "mallows" and "schweppe"."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cvx_robust import losses
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import Rows
from cvx_robust.data.validation import coefficients, number_in, one_of
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.inference import classical
from cvx_robust.estimators.inference.sums import Covariance, Sums
from cvx_robust.estimators.leverage import hat_weights, leverage_weights
from cvx_robust.estimators.m_estimation import SCALES, SCHEMES, problem_at, solve_with_scale
from cvx_robust.estimators.methods.base import Penalised, RandomStarts
from cvx_robust.estimators.methods.convex import LeastAbsolute
from cvx_robust.estimators.methods.high_breakdown import s_start
from cvx_robust.estimators.workspace import Workspace
from cvx_robust.irls.batch import SCALE, TOL, Batch
from cvx_robust.irls.linear_model import Rule, rule_of
from cvx_robust.numerics import loss_formulas
from cvx_robust.numerics.arrays import Floats, Indices, is_sparse
from cvx_robust.numerics.order import UNWEIGHTED
from cvx_robust.problems import scales
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.solving.fast import is_large_and_sparse


@dataclass(kw_only=True)
class M(Penalised, RandomStarts):
    """Solve XᵀWr = 0, where W is w(r/s)."""

    name = "m"
    absorbs = True

    loss: str | losses.Loss = "huber"
    c: Any = None
    efficiency: float | None = None
    scale: str | float | None = None
    scheme: str = "weights"
    leverage: Any = None
    studentize: bool = False
    start: Any = None
    l1: Any = None  # these again, for their place in the list of options
    l2: Any = None
    bounds: Any = None
    constraints: Any = None
    penalty: Any = None
    accelerate: bool = True
    tol: float = TOL

    def estimate(self, data: Data, Y: Floats) -> Estimates:
        loss, scale = self.checked_loss(), self.checked_scale()
        if isinstance(self.start, str):
            one_of(self.start, "start", ("s", "lad", "ols"))
        score = self._score(data.rows, loss)
        settings = {"loss": loss, "scale": scale, "scheme": self.scheme}
        penalty = self.additions(data)
        is_huber = loss.kind == loss_formulas.HUBER and self.accelerate
        if penalty or score.is_l1 or (is_huber and is_large_and_sparse(data.rows)):
            return solve_with_scale(self, score, settings, penalty, data, Y)

        def rule_for(total: float, dof: float) -> Rule:
            return rule_of(loss, scales.named(scale, loss, dof), self.scheme != "weights")

        space, batch = self._started(data, Y, loss)
        if isinstance(scale, float):
            batch.state[..., SCALE] = scale
        if not score.is_plain:
            prior = UNWEIGHTED if score.prior is None else score.prior / max(score.prior.max(), 1.0)
            spread = UNWEIGHTED if score.spread is None else score.spread
            space.design = space.design._replace(prior=prior, spread=spread)
        if self.accelerate and loss.convex:
            batch = space.warm_up(rule_for, batch)
        batch = space.iterate(rule_for, batch, bool(self.accelerate), number_in(self.tol, "tol"))
        return space.estimates(self, score, settings, batch)

    def posed(self, data: Data) -> ConvexProblem:
        score = self._score(data.rows, self.checked_loss())
        return problem_at(data.rows, score, float(self.checked_scale()), self.additions(data))

    def at_scale(self, scale: float) -> Self:
        is_given = isinstance(self.checked_scale(), float)
        return self if is_given else replace(self, scale=scale, scheme="weights")

    def _score(self, rows: Rows, loss: losses.Loss) -> Score:
        score = self.equations(rows, loss)
        if self.studentize:
            score.spread = hat_weights(rows) * score.factors()[1]
        return score

    def equations(self, rows: Rows, loss: losses.Loss) -> Score:
        """How leverage enters the estimating equations."""
        if self.leverage is not None:
            rest = " is an option of 'mallows' and 'schweppe', not of 'm'"
            raise ValueError(Message(Keyword("leverage"), rest))
        return Score(loss)

    def checked_loss(self) -> losses.Loss:
        """The loss with its constant, if it suits the scheme."""
        loss = losses.get(self.loss, self.c, self.efficiency)
        scheme = one_of(self.scheme, "scheme", SCHEMES)
        if scheme != "weights" and loss.kind == loss_formulas.LP and loss.c < 2:
            cause = f"the scheme {scheme!r} needs a bounded ψ′, which the {loss.name} loss lacks"
            raise ValueError(Message(cause, ": use ", Keyword("scheme", "="), "'weights'"))
        return loss

    def checked_scale(self) -> str | float:
        """The name of the scale's rule, or the scale itself."""
        scale = self.scale
        if self.scheme == "huber-kleiner":
            if scale not in (None, "proposal2", "std"):
                cause = "'huber-kleiner' has its own scale, proposal 2: leave out "
                raise ValueError(Message(cause, Keyword("scale", "="), repr(scale)))
            return "proposal2"
        if scale is None:
            return "mad"
        return (
            one_of(scale, "scale", SCALES) if isinstance(scale, str) else number_in(scale, "scale")
        )

    def resampled(self, fit: Fit, index: Indices) -> Self:
        leverage = np.asarray(self.leverage)[index] if np.ndim(self.leverage) else self.leverage
        return replace(super().resampled(fit, index), leverage=leverage)

    def for_residuals(self) -> Self:
        start = np.zeros(np.size(self.start)) if np.ndim(self.start) else self.start
        return replace(super().for_residuals(), start=start)

    def _started(self, data: Data, Y: Floats, loss: losses.Loss) -> tuple[Workspace, Batch]:
        start = self.start
        if start is None and not loss.convex:
            start = "lad" if is_sparse(data.rows.X) else "s"
        name = start if isinstance(start, str) else None
        space = self.workspace(data, Y, resistant=name == "s" or not loss.convex)
        space.spares_memory = True
        if name == "s":
            batch = s_start(space, self.rng, self.n_starts)
            batch.state[..., SCALE] = 0.0
        elif name == "lad":
            batch = space.starting_at(LeastAbsolute().estimate(data, space.Y).coef)
        elif name == "ols" or start is None:
            batch = space.least_squares(tame=start is None)
        else:
            coef = coefficients(start, data.rows.p, "start")
            batch = space.starting_at(np.tile(coef, (len(Y), 1)))
        return space, batch


class Mallows(M):
    """W is v·w(r/s), where v falls with the row's leverage."""

    name = "mallows"
    absorbs = False

    def equations(self, rows: Rows, loss: losses.Loss) -> Score:
        return Score(loss, prior=leverage_weights(rows, self.leverage))

    def classical_covariance(self, fit: Fit, sums: Sums) -> Covariance:
        return classical.powell(fit, sums) if fit.score.is_l1 else classical.plain(fit, sums)


class Schweppe(Mallows):
    """W is w(r/(s·v))."""

    name = "schweppe"

    def equations(self, rows: Rows, loss: losses.Loss) -> Score:
        return Score(loss, spread=leverage_weights(rows, self.leverage))
