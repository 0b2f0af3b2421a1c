"""The high-breakdown fits: least trimmed squares as a start, "s" and "mm"."""

import math
from statistics import NormalDist
from typing import Any

from cvx_robust import losses
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.workspace import Workspace, workspace
from cvx_robust.irls.batch import N_ITER, SCALE, TOL, Batch
from cvx_robust.irls.linear_model import Rule, rule_of
from cvx_robust.irls.trimmed import trimming_rule
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.scales import (
    BISQUARE,
    BISQUARE_C,
    Scale,
    outlier_cutoff,
    small_sample_cutoff,
)

S_LOSS = losses.get("tukey", c=BISQUARE_C)

_START_TOL = 1e-6  # the S-scale is at a minimum, so its error is the square of this


def s(
    data: Data,
    Y: Floats,
    *,
    n_starts: int | None = None,
    rng: Any = None,
    max_iter: int | None = None,
) -> Estimates:
    """The S-estimator: minimise the bisquare M-scale of the residuals."""
    if data.step:  # its narrow loss would reject the values next to the fit, and leave that flat
        return mm(data, Y, n_starts=n_starts, rng=rng, max_iter=max_iter)
    space = workspace(data, Y, True, max_iter)
    batch = space.search(_s_rule, rng, n_starts, TOL)
    estimates = space.estimates(batch, Score(S_LOSS, "s-scale"), {"loss": S_LOSS})
    estimates.s_coef = estimates.coef
    return estimates


def mm(
    data: Data,
    Y: Floats,
    *,
    loss: str | losses.Loss = "tukey",
    c: Any = None,
    efficiency: float | None = None,
    n_starts: int | None = None,
    rng: Any = None,
    max_iter: int | None = None,
) -> Estimates:
    """Yohai's MM-estimator: an efficient redescending fit from the S-estimate, at its scale."""
    chosen = losses.get(loss, c, efficiency)
    if chosen.convex:
        raise ValueError(f"'mm' needs a redescending loss: use method='m' for {chosen.name!r}")
    space = workspace(data, Y, True, max_iter)
    batch = s_start(space, rng, n_starts)
    s_coef = space.coef(batch)
    n = data.rows.n_observations
    batch = space.descend(chosen, small_sample_cutoff(outlier_cutoff(n), n, space.rank), batch)
    estimates = space.estimates(batch, Score(chosen, "s-scale"), {"loss": chosen})
    estimates.s_coef = s_coef
    return estimates


def s_start(space: Workspace, rng: Any, n_starts: int | None) -> Batch:
    """The S-estimate and its scale, as a start."""
    batch = space.search(_s_rule, rng, n_starts, _START_TOL)
    batch.state[..., N_ITER] = 0
    return batch


def trimmed_start(space: Workspace, n: float, rng: Any, n_starts: int | None) -> Batch:
    """Least squares on the best half of n effective rows, with a scale to iterate from.

    A scale that starts too high takes in moderate outliers and never loses them, so it starts at
    about half of its value for clean data. In small samples the best half fits far better than a
    typical half, and a low start would stay there; that factor is fitted to simulations.
    """
    p, row_weight = space.rank, space.total_weight / n

    def rule_for(total: float, dof: float) -> Rule:
        half = (total / row_weight + p) / 2
        half = half if n % 1 else math.floor(half + 0.5 + 1e-9)
        return trimming_rule(min(half * row_weight, total))

    batch = space.search(rule_for, rng, n_starts, 1e-2)
    cutoff = NormalDist().inv_cdf(0.5 + min((n + p + 1) // 2, n) / (2 * n + 2))
    batch.state[..., SCALE] *= max(0.55, (3 * p + 28) / (n - p + 6)) / cutoff
    batch.state[..., N_ITER] = 0
    return batch


def _s_rule(total: float, dof: float) -> Rule:
    return rule_of(S_LOSS, Scale(BISQUARE, BISQUARE_C, dof / 2))
