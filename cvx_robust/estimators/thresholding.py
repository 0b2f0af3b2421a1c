"""Thresholds for lines and curves alike, and the steps of Schuster's paper."""

import math
from dataclasses import replace

import numpy as np

from cvx_robust.estimators.limits import LEAST_SCALE, ROUNDING_MARGIN
from cvx_robust.estimators.workspace import Workspace
from cvx_robust.irls.batch import CONVERGED, N_ITER, SCALE, TOL, Batch
from cvx_robust.losses import Loss
from cvx_robust.numerics import loss_formulas
from cvx_robust.numerics.arrays import EPS, Floats, Mask
from cvx_robust.problems import scales
from cvx_robust.problems.scales import universal_threshold

SKIP = Loss("hard threshold", 1.0, False, loss_formulas.SKIP)
RANDOM_MODEL = Loss("random model", 1.0, False, loss_formulas.RANDOM)

# The scale comes from the rows within this many scales. With a window as wide as √(2 log N), each
# moderate outlier that slips in raises the scale and lets in more.
SCALE_WINDOW = 2.75


def threshold_rule(
    loss: Loss, n: float, p: int, row_weight: float, known: bool, z: float | None = None
) -> tuple[Loss, scales.Scale]:
    """The loss with its threshold in scales, and the rule for the scale.

    An estimated scale is that of the kept rows, corrected for their truncation. The threshold is
    then z, by default √(2 log N), widened so that small samples do not lose good rows.
    """
    z = z or universal_threshold(max(n, 3))
    if known:
        return replace(loss, c=z * math.sqrt(1 + p / n)), scales.Scale(scales.FIXED)
    c = scales.small_sample_cutoff(z, n, p)
    return replace(loss, c=c), scales.inliers(c, p * row_weight)


def one_step(space: Workspace, batch: Batch, loss: Loss, sigma: float | None) -> Mask:
    """One application of eqs. 15 and 16, or of eqs. 19 and 20, with T = σ·√(2 log N)."""
    Qt, b = space.design.Qt, batch.b[:, 0]
    r = space.Y - b @ Qt
    scale = np.array([sigma or _first_scale(space, row) for row in r])
    scale = np.maximum(scale, _rounding(b))[:, None]
    flagged = np.abs(r) >= loss.c * scale
    if loss.kind == loss_formulas.SKIP:
        b += space.project(np.where(flagged, 0.0, r))
    else:
        weighted = Qt * (space.design.weights * (scale / np.where(flagged, r, scale)) ** 2)[:, None]
        b += (np.linalg.pinv(weighted @ Qt.T, hermitian=True) @ (weighted @ r[..., None]))[..., 0]
    batch.state[:, 0, SCALE] = scale[:, 0]
    batch.state[:, 0, N_ITER] += 1
    return flagged


def adaptive_steps(space: Workspace, batch: Batch, c: float, sigma: float | None) -> Mask:
    """Eqs. 15 and 16 repeated, with T = c·std(y − δ) from the previous δ."""
    Qt, weights = space.design.Qt, space.design.weights
    b, state = batch.b[:, 0], batch.state[:, 0]
    delta, active = np.zeros_like(space.Y), np.arange(len(b))
    for _ in range(space.max_iter):
        r = space.Y[active] - b[active] @ Qt
        rest = r - delta[active]
        rest -= (rest @ weights / space.total_weight)[:, None]
        spread = np.sqrt(rest**2 @ weights / (space.total_weight - space.row_weight))
        rounding = _rounding(b[active])
        scale = np.maximum(sigma or np.hypot(spread, space.step / 2), rounding)
        delta[active] = np.where(np.abs(r) >= c * scale[:, None], r, 0.0)
        step = space.project(r - delta[active])
        b[active] += step
        change = np.maximum(np.abs(step).max(axis=1), np.abs(scale - state[active, SCALE]) / 100)
        done = change <= TOL * scale + rounding
        state[active, SCALE], state[active, CONVERGED] = scale, done
        state[active, N_ITER] += 1
        active = active[~done]
        if not len(active):
            break
    return delta != 0


def _first_scale(space: Workspace, r: Floats) -> float:
    if space.step:
        return scales.rounded_scale(r, space.rows.weights, space.step)
    return scales.residual_scale(space.rows, r)


def _rounding(b: Floats) -> Floats:
    return ROUNDING_MARGIN * EPS * np.abs(b).sum(axis=1) + LEAST_SCALE
