"""M and GM estimators, after Genov and Atanasov: "m", "mallows" and "schweppe"."""

from typing import Any

import numpy as np

from cvx_robust import losses
from cvx_robust.data.validation import coefficients, number_in, one_of
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.formulations import lad, penalty_of
from cvx_robust.estimators.high_breakdown import s_start
from cvx_robust.estimators.leverage_weights import hat_weights, leverage_weights
from cvx_robust.estimators.scale_search import solve_with_scale
from cvx_robust.estimators.workspace import Workspace, workspace
from cvx_robust.irls.batch import SCALE, TOL, Batch
from cvx_robust.irls.linear_model import Rule, rule_of
from cvx_robust.numerics import loss_formulas
from cvx_robust.numerics.arrays import Floats, is_sparse
from cvx_robust.numerics.order import UNWEIGHTED
from cvx_robust.problems import scales

SCHEMES = ("weights", "residuals", "pseudo", "huber-kleiner")
SCALES = ("mad", "mad-centered", "std", "proposal2")


def gm(
    form: str,
    data: Data,
    Y: Floats,
    *,
    loss: str | losses.Loss = "huber",
    c: Any = None,
    efficiency: float | None = None,
    scale: str | float | None = None,
    scheme: str = "weights",
    leverage: Any = None,
    studentize: bool = False,
    start: Any = None,
    l1: Any = None,
    l2: Any = None,
    bounds: Any = None,
    accelerate: bool = True,
    tol: float = TOL,
    n_starts: int | None = None,
    rng: Any = None,
    max_iter: int | None = None,
) -> Estimates:
    """Solve XᵀWr = 0, where W is w(r/s), v·w(r/s) or w(r/(s·v)), according to the `form`."""
    chosen = losses.get(loss, c, efficiency)
    scale = _checked_scale(scale, one_of(scheme, "scheme", SCHEMES))
    if scheme != "weights" and chosen.kind == loss_formulas.LP and chosen.c < 2:
        raise ValueError(
            f"the scheme {scheme!r} needs a bounded ψ′, which the {chosen.name} loss lacks: "
            "use scheme='weights'"
        )
    if isinstance(start, str):
        one_of(start, "start", ("s", "lad", "ols"))
    score = _score(form, data, chosen, leverage, studentize)
    settings = {"loss": chosen, "scale": scale, "scheme": scheme}
    penalty = penalty_of(data, l1, l2, bounds)
    if penalty or chosen.name == "l1":
        return solve_with_scale(data, Y, score, settings, penalty, max_iter)

    def rule_for(total: float, dof: float) -> Rule:
        return rule_of(chosen, scales.named(scale, chosen, dof), scheme != "weights")

    if start is None and not chosen.convex:
        start = "lad" if is_sparse(data.rows.X) else "s"
    searched = isinstance(start, str) and start == "s"
    space = workspace(data, Y, searched or not chosen.convex, max_iter)
    batch = _start(space, data, start, rng, n_starts)
    if isinstance(scale, float):
        batch.state[..., SCALE] = scale
    if score.prior is not None or score.spread is not None:
        prior = UNWEIGHTED if score.prior is None else score.prior / max(score.prior.max(), 1.0)
        spread = UNWEIGHTED if score.spread is None else score.spread
        space.design = space.design._replace(prior=prior, spread=spread)
    if accelerate and chosen.convex:
        batch = space.warm_up(rule_for, batch)
    batch = space.iterate(rule_for, batch, bool(accelerate), number_in(tol, "tol"))
    return space.estimates(batch, score, settings)


def _checked_scale(scale: Any, scheme: str) -> str | float:
    if scheme == "huber-kleiner":
        if scale not in (None, "proposal2", "std"):
            raise ValueError(
                f"'huber-kleiner' has its own scale, proposal 2: leave out scale={scale!r}"
            )
        return "proposal2"
    if scale is None or isinstance(scale, str):
        return "mad" if scale is None else one_of(scale, "scale", SCALES)
    return number_in(scale, "scale")


def _score(form: str, data: Data, loss: losses.Loss, leverage: Any, studentize: bool) -> Score:
    score = Score(loss, "huber")
    if form == "m" and leverage is not None:
        raise ValueError("leverage is an option of 'mallows' and 'schweppe', not of 'm'")
    if form != "m":
        v = leverage_weights(data.rows, "hat" if leverage is None else leverage)
        score = Score(loss, "sandwich", *((v, None) if form == "mallows" else (None, v)))
    if studentize:
        score.spread = hat_weights(data.rows) * (1.0 if score.spread is None else score.spread)
    return score


def _start(
    space: Workspace,
    data: Data,
    start: Any,
    rng: Any,
    n_starts: int | None,
) -> Batch:
    if start is not None and not isinstance(start, str):
        return space.starting_at(
            np.tile(coefficients(start, data.rows.p, "start"), (len(space.Y), 1))
        )
    if start == "s":
        batch = s_start(space, rng, n_starts)
        batch.state[..., SCALE] = 0.0
        return batch
    if start == "lad":
        return space.starting_at(lad(data, space.Y).coef)
    return space.least_squares(tame=start is None)
