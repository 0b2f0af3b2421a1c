"""The methods that start from the S-estimate: "s" and "mm"."""

from dataclasses import dataclass, replace
from typing import Any

from cvx_robust import losses
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.inference import classical
from cvx_robust.estimators.inference.classical import S_LOSS
from cvx_robust.estimators.inference.sums import Covariance, Sums
from cvx_robust.estimators.methods.base import RandomStarts
from cvx_robust.estimators.workspace import Workspace
from cvx_robust.irls.batch import N_ITER, TOL, Batch
from cvx_robust.irls.linear_model import Rule, rule_of
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems import scales

_START_TOL = 1e-6  # the S-scale is at a minimum, so its error is the square of this


class S(RandomStarts):
    """The S-estimator: minimise the bisquare M-scale of the residuals."""

    name = "s"
    absorbs = True
    high_breakdown = True

    def estimate(self, data: Data, Y: Floats) -> Estimates:
        if data.step:  # its narrow loss would reject the values next to the fit, and leave it flat
            wider = MM(n_starts=self.n_starts, rng=self.rng, max_iter=self.max_iter)
            return replace(wider.estimate(data, Y), method=self)
        space = self.workspace(data, Y, resistant=True)
        space.spares_memory = True
        batch = space.search(s_rule, self.rng, self.n_starts, TOL)
        estimates = space.estimates(self, Score(S_LOSS), {"loss": S_LOSS}, batch)
        estimates.s_coef = estimates.coef
        return estimates

    def classical_covariance(self, fit: Fit, sums: Sums) -> Covariance:
        return classical.huber_with_noisy_slope(fit, sums)


@dataclass(kw_only=True)
class MM(RandomStarts):
    """Yohai's MM-estimator: an efficient redescending fit from the S-estimate, at its scale."""

    name = "mm"
    absorbs = True
    high_breakdown = True

    loss: str | losses.Loss = "tukey"
    c: Any = None
    efficiency: float | None = None

    def estimate(self, data: Data, Y: Floats) -> Estimates:
        loss = losses.get(self.loss, self.c, self.efficiency)
        if loss.convex:
            remedy = Message("use ", Keyword("method", "="), f"'m' for {loss.name!r}")
            raise ValueError(Message("'mm' needs a redescending loss: ", remedy))
        space = self.workspace(data, Y, resistant=True)
        space.spares_memory = True
        batch = s_start(space, self.rng, self.n_starts)
        s_coef = space.coef(batch)
        n = data.rows.n_observations
        cutoff = scales.small_sample_cutoff(scales.outlier_cutoff(n), n, space.rank)
        batch = space.descend(loss, cutoff, batch)
        estimates = space.estimates(self, Score(loss), {"loss": loss}, batch)
        estimates.s_coef = s_coef
        return estimates

    def classical_covariance(self, fit: Fit, sums: Sums) -> Covariance:
        return classical.with_s_scale(fit, sums)


def s_start(space: Workspace, rng: Any, n_starts: int | None, tol: float = _START_TOL) -> Batch:
    """The S-estimate and its scale, as a start."""
    batch = space.search(s_rule, rng, n_starts, tol)
    batch.state[..., N_ITER] = 0
    return batch


def s_rule(total: float, dof: float) -> Rule:
    """The S-estimator's: Tukey's loss at its own M-scale."""
    return rule_of(S_LOSS, scales.Scale(scales.BISQUARE, scales.BISQUARE_C, dof / 2))
