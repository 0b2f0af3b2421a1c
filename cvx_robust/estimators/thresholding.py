"""Schuster's sparse-outlier estimators: hard thresholding, "ht", and the random model, "rm"."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cvx_robust import losses
from cvx_robust.data.validation import number_in, one_of
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.formulations import SKIP, lad
from cvx_robust.estimators.high_breakdown import trimmed_start
from cvx_robust.estimators.workspace import Workspace, workspace
from cvx_robust.irls.batch import CONVERGED, N_ITER, SCALE, Batch
from cvx_robust.irls.linear_model import rule_of
from cvx_robust.losses import Loss
from cvx_robust.numerics import loss_formulas
from cvx_robust.numerics.arrays import EPS, Floats
from cvx_robust.problems.formulations import require_dense
from cvx_robust.problems.scales import (
    FADE,
    FIXED,
    Scale,
    inliers,
    residual_scale,
    rounded_scale,
    small_sample_cutoff,
)

RANDOM_MODEL = Loss("random model", 1.0, False, loss_formulas.RANDOM)

# The scale comes from the rows within this many scales. With a window as wide as √(2 log N), each
# moderate outlier that slips in raises the scale and lets in more.
SCALE_WINDOW = 2.75


def ht(
    data: Data,
    Y: Floats,
    *,
    start: str = "lts",
    sigma: float | None = None,
    n_starts: int | None = None,
    rng: Any = None,
    max_iter: int | None = None,
) -> Estimates:
    """Hard thresholding (eqs. 15 and 16)."""
    return _estimate(SKIP, data, Y, start, sigma, n_starts, rng, max_iter)


def rm(
    data: Data,
    Y: Floats,
    *,
    start: str = "lts",
    sigma: float | None = None,
    n_starts: int | None = None,
    rng: Any = None,
    max_iter: int | None = None,
) -> Estimates:
    """The random model (eqs. 19 and 20), on thresholded residuals."""
    return _estimate(RANDOM_MODEL, data, Y, start, sigma, n_starts, rng, max_iter)


def universal_threshold(n: float) -> float:
    """√(2 log N), which the largest of N standard normal values seldom exceeds."""
    return math.sqrt(2 * math.log(n))


def threshold_rule(
    loss: Loss, n: float, p: int, row_weight: float, known: bool, z: float | None = None
) -> tuple[Loss, Scale]:
    """The loss with its threshold in scales, and the rule for the scale.

    An estimated scale is that of the kept rows, corrected for their truncation. The threshold is
    then z, by default √(2 log N), widened so that small samples do not lose good rows.
    """
    z = z or universal_threshold(max(n, 3))
    if known:
        return replace(loss, c=z * math.sqrt(1 + p / n)), Scale(FIXED)
    c = small_sample_cutoff(z, n, p)
    return replace(loss, c=c), inliers(c, p * row_weight)


def _estimate(
    loss: Loss,
    data: Data,
    Y: Floats,
    start: str,
    sigma: float | None,
    n_starts: int | None,
    rng: Any,
    max_iter: int | None,
) -> Estimates:
    start = one_of(start, "start", ("lts", "lad", "ols"))
    sigma = None if sigma is None else number_in(sigma, "sigma")
    settings = {"start": start} | ({} if sigma is None else {"sigma": sigma})
    if start != "lts":
        require_dense(data.rows, f"start={start!r}")
    space = workspace(data, Y, start == "lts", max_iter)
    if start == "lts":
        loss, batch = _fixed_point(space, loss, sigma, rng, n_starts)
        return space.estimates(batch, Score(loss, "kept", flags=True), settings)
    loss = replace(loss, c=universal_threshold(data.rows.n_observations))
    if start == "lad":
        first = lad(data, Y, max_iter=max_iter)
        batch = Batch.starting_at(_project(space, first.coef @ data.rows.X.T)[:, None])
        batch.state[:, 0, CONVERGED] = first.converged
    else:
        batch = space.least_squares()
        flagged = _adaptive(space, batch, loss.c, sigma)
    if start == "lad" or loss.kind == loss_formulas.RANDOM:
        flagged = _one_step(space, batch, loss, sigma)
    estimates = space.estimates(batch, Score(loss, "kept", flags=True), settings)
    estimates.flagged = flagged
    return estimates


def _fixed_point(
    space: Workspace, loss: Loss, sigma: float | None, rng: Any, n_starts: int | None
) -> tuple[Loss, Batch]:
    """The default: from a trimmed fit, settle the scale, and then the fit at that scale."""
    n, p = _effective_size(space), space.rank
    z = universal_threshold(max(space.rows.n_observations, 3))
    batch = trimmed_start(space, n, rng, n_starts)
    sample, narrow = (n, p, space.total_weight / n, sigma is not None), min(z, SCALE_WINDOW)
    if sigma is not None:
        batch.state[..., SCALE] = sigma
        narrow *= 1 + 2 * p / n  # the trimmed fit's own error would shut good rows out
    loss = threshold_rule(loss, *sample, z)[0]
    window, scale = threshold_rule(SKIP, *sample, narrow)
    inner, outer = window.c * (1 - FADE), window.c * (1 + FADE)
    first = rule_of(losses.get("hampel", c=(inner, inner, outer)), scale)
    batch = space.iterate(lambda *_: first, batch)
    return loss, space.descend(loss, loss.c, batch, accelerate=False)


def _effective_size(space: Workspace) -> float:
    """The number of rows, or fewer where uneven weights let a few rows decide the fit.

    It is Kish's (Σw)²/Σw², but a fit can use up no more weight than its p heaviest rows have.
    """
    return round(space.rows.n_observations / min(space.rows.heavy_weights), 6)


def _project(space: Workspace, values: Floats) -> Floats:
    """(HᵀH)⁻¹Hᵀ·values, in whitened coordinates."""
    Qt, weights = space.design.Qt, space.design.weights
    return np.linalg.solve((Qt * weights) @ Qt.T, Qt @ (values * weights).T).T


def _one_step(space: Workspace, batch: Batch, loss: Loss, sigma: float | None) -> Any:
    """One application of eqs. 15 and 16, or of eqs. 19 and 20, with T = σ·√(2 log N)."""
    Qt, b = space.design.Qt, batch.b[:, 0]
    r = space.Y - b @ Qt
    scale = np.array([sigma or _first_scale(space, row) for row in r])
    scale = np.maximum(scale, _rounding(b))[:, None]
    flagged = np.abs(r) >= loss.c * scale
    if loss.kind == loss_formulas.SKIP:
        b += _project(space, np.where(flagged, 0.0, r))
    else:
        weighted = Qt * (space.design.weights * (scale / np.where(flagged, r, scale)) ** 2)[:, None]
        b += (np.linalg.pinv(weighted @ Qt.T, hermitian=True) @ (weighted @ r[..., None]))[..., 0]
    batch.state[:, 0, SCALE] = scale[:, 0]
    batch.state[:, 0, N_ITER] += 1
    return flagged


def _first_scale(space: Workspace, r: Floats) -> float:
    if space.step:
        return rounded_scale(r, space.rows.weights, space.step)
    return residual_scale(space.rows, r)


def _adaptive(space: Workspace, batch: Batch, c: float, sigma: float | None) -> Any:
    """Eqs. 15 and 16 repeated, with T = c·std(y − δ) from the previous δ."""
    Qt, weights, b, state = space.design.Qt, space.design.weights, batch.b[:, 0], batch.state[:, 0]
    delta, active = np.zeros_like(space.Y), np.arange(len(b))
    for _ in range(space.max_iter):
        r = space.Y[active] - b[active] @ Qt
        rest = r - delta[active]
        rest -= (rest @ weights / space.total_weight)[:, None]
        spread = np.sqrt(rest**2 @ weights / (space.total_weight - space.row_weight))
        rounding = _rounding(b[active])
        scale = np.maximum(sigma or np.hypot(spread, space.step / 2), rounding)
        delta[active] = np.where(np.abs(r) >= c * scale[:, None], r, 0.0)
        step = _project(space, r - delta[active])
        b[active] += step
        allowed = 1e-10 * scale + rounding
        done = (
            np.maximum(np.abs(step).max(axis=1), np.abs(scale - state[active, SCALE]) / 100)
            <= allowed
        )
        state[active, SCALE], state[active, CONVERGED] = scale, done
        state[active, N_ITER] += 1
        active = active[~done]
        if not len(active):
            break
    return delta != 0


def _rounding(b: Floats) -> Floats:
    return 16 * EPS * np.abs(b).sum(axis=1) + 1e-150
