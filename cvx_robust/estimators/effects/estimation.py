"""Each method's estimates with absorbed effects, as dummies would give them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cvx_robust import losses
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rounding import coarse_step
from cvx_robust.data.validation import coefficients, number_in
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.effects.dormant import dormant_rows, without
from cvx_robust.estimators.effects.panel import NoRowsLeft, Panel
from cvx_robust.estimators.effects.workspace import PanelWorkspace
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.inference.covariance import PENALTIES
from cvx_robust.estimators.methods import METHODS
from cvx_robust.estimators.methods.base import Method
from cvx_robust.estimators.methods.convex import BasisPursuit, Convex, RegressionQuantile
from cvx_robust.estimators.methods.m_estimation import M
from cvx_robust.estimators.methods.thresholding import HardThreshold
from cvx_robust.irls.linear_model import rule_of
from cvx_robust.numerics.arrays import Floats, Indices, is_sparse
from cvx_robust.numerics.loss_formulas import HUBER
from cvx_robust.problems import scales
from cvx_robust.problems.program import typical
from cvx_robust.solving.absorbed import AbsorbedProblem, Solved
from cvx_robust.solving.thresholds import EFFICIENT

_SMOOTH_STEPS = 100  # of reweighting, after which the interior-point method is the quicker way
_VANISHED = 1e-11  # of a typical response: a scale that is on its way to zero
_FAINT = 1e-4  # the weight of a dormant row in a start, which the others are to decide
_EXACT = 16  # roundings: the scale that stands for that of an exact fit

_LOST_DIGITS = (
    "huge values that the effects should cancel have left too few digits. Replace fill values by "
    "NaN, or subtract the offsets"
)


class Solution(NamedTuple):
    """The panel with its estimates, whose coefficients are its unknowns.

    Attributes
    ----------
    dormant : the rows of the data that are in the fit, but not in its scale.
    """

    panel: Panel
    estimates: Estimates
    dormant: Indices


def obstacle(method: Any) -> Message | None:
    """What keeps this method from absorbing effects, if anything."""
    if not method.absorbs:
        names = ", ".join(repr(name) for name, each in METHODS.items() if each.absorbs)
        return Message(
            f"the method {method.name!r}: use ", Keyword("method", "="), f"one of {names}"
        )
    for name in (*PENALTIES, "studentize"):
        if getattr(method, name, None) is not None and getattr(method, name) is not False:
            return Message(Keyword(name))
    if isinstance(method, HardThreshold) and method.start != "lts":
        return Message(Keyword("start", "="), repr(method.start))
    return None


def solve(data: Data, method: Any) -> Solution:
    """The method's fit. A scale that it estimates is that of the levels that are not dormant."""
    if cause := "a sparse X: call .toarray()" if is_sparse(data.rows.X) else obstacle(method):
        raise ValueError(Message("absorbed effects cannot be combined with ", cause))
    panel = _panel(data, method)
    dormant = _dormant(panel, method)
    try:
        found = _beside_dormant(panel, method, dormant) if len(dormant) else _fitted(panel, method)
    except NoRowsLeft:
        found, dormant = _fitted(panel, method), dormant[:0]
    if panel.has_lost_digits(found.coef[0]):
        found = replace(found, converged=np.array([False]), cause=_LOST_DIGITS)
    return Solution(panel, replace(found, method=method), dormant)


def _panel(data: Data, method: Any) -> Panel:
    """Least squares counts every row but the singletons, as other programs do."""
    resistant = method.high_breakdown or (
        isinstance(method, M) and not method.checked_loss().convex
    )
    tau = number_in(getattr(method, "tau", 0.5), "tau", 0, 1)
    return Panel(data, resistant, tau, counts_copies=not method.resists_outliers)


def _dormant(panel: Panel, method: Any) -> Indices:
    """The dormant rows, if the method's fit depends on a scale that it estimates."""
    if not _estimates_scale(panel, method):
        return np.empty(0, np.intp)
    counts = np.zeros(panel.data.rows.n)
    counts[panel.order] = panel.sample_counts(panel.n)
    return np.flatnonzero(dormant_rows(panel.data, counts))


def _estimates_scale(panel: Panel, method: Any) -> bool:
    if isinstance(method, Convex):
        return isinstance(method, BasisPursuit) and method.lam is None
    if isinstance(method, M):
        is_l1 = method.equations(panel, method.checked_loss()).is_l1
        return not is_l1 and isinstance(method.checked_scale(), str)
    return getattr(method, "sigma", None) is None


def _beside_dormant(panel: Panel, method: Any, dormant: Indices) -> Estimates:
    """The fit of all the rows, from that of the others and at its scale."""
    rows = panel.data.rows
    active = _panel(without(panel.data, dormant), method)
    if active.n_observations <= active.p:
        raise NoRowsLeft
    if isinstance(method, BasisPursuit):
        return _convex(panel, replace(method, lam=_default_lam(active)))
    first, trust = _fitted(active, method), np.full(rows.n, _FAINT)
    loss, scale = first.score.loss, first.scale[0]
    weights = loss.weight(active.residuals(first.coef[0]) / scale)
    trust[active.order] = weights / np.median(weights[weights > 0])
    del active
    space = PanelWorkspace(panel, method.max_iter, 0.0)
    start, batch = space.resumed(loss, scale, trust[panel.order])
    found = space.estimates(method, first.score, first.settings, batch)
    if loss.kind == HUBER:
        proved = _huber(panel, loss.c * scale, found.coef[0], method.max_iter)
        found = _as_estimates(method, first.score, first.settings, proved, scale)
    return replace(
        found,
        converged=found.converged & first.converged,
        n_iter=found.n_iter + first.n_iter,
        s_coef=None if first.s_coef is None else start[None],
        step=first.step,
    )


def _fitted(panel: Panel, method: Any) -> Estimates:
    """If the scale has collapsed on rounded responses, the fit allows for them."""
    found = _estimates(panel, method, 0.0)
    may_collapse = _estimates_scale(panel, method) and not isinstance(method, Convex)
    may_collapse &= found.settings.get("scale") != "std"
    if may_collapse and (step := _step_of(panel, found.coef[0], found.scale[0])):
        return replace(_estimates(panel, method, step), step=np.array([step]))
    return found


def _step_of(panel: Panel, x: Floats, scale: float) -> float:
    data, r = panel.data, np.zeros(panel.data.rows.n)
    r[panel.order] = panel.residuals(x)
    return coarse_step(data.rows, r, scale, data.sigma)


def _estimates(panel: Panel, method: Any, step: float) -> Estimates:
    if isinstance(method, Convex):
        return _convex(panel, method)
    inner = Data(panel, False, absorbed=panel.data.absorbed, step=step)
    if not isinstance(method, M):
        return method.estimate(inner, panel.y[None])
    loss, scale = method.checked_loss(), method.checked_scale()
    if (score := method.equations(panel, loss)).is_l1:
        settings = {"loss": loss, "scale": scale, "scheme": method.scheme}
        fixed = scale if isinstance(scale, float) else np.nan
        return _as_estimates(method, score, settings, _quantile(panel, 0.5, method.max_iter), fixed)
    found = replace(method, start=_start(panel, method.start)).estimate(inner, panel.y[None])
    x, scale = found.coef[0], found.scale[0]
    if loss.kind != HUBER:
        return found
    if found.converged[0]:
        proved = _huber(panel, loss.c * scale, x, method.max_iter)
    elif scale < _VANISHED * typical(np.abs(panel.y)):  # Huber's loss tends to L1
        proved = _quantile(panel, 0.5, method.max_iter)
        scale = min(scale, _least_scale(panel, x) / _EXACT**2)
    else:
        return found
    proved = proved._replace(n_iter=proved.n_iter + found.n_iter[0])
    return _as_estimates(method, score, found.settings, proved, scale)


def _start(panel: Panel, start: Any) -> Any:
    """The start of "m" in the panel's coordinates, unless the workspace knows it by name."""
    if start is None or isinstance(start, str):
        return _quantile(panel, 0.5, None).x if start == "lad" else start
    A, slopes = panel.X, coefficients(start, len(panel.T), "start")
    kept = panel.T.any(axis=1)
    x = np.append(np.linalg.solve(panel.T[kept], slopes[kept]), np.zeros(panel.p - A.p))
    rest = AbsorbedProblem(panel.dummies, panel.residuals(x), panel.weights, (-1.0, 1.0, 0.0))
    x[A.p :] = rest.solve(x[A.p :], panel.usual(x)[A.p :]).x
    return x


def _convex(panel: Panel, method: Any) -> Estimates:
    if not method.resists_outliers:
        x = PanelWorkspace(panel, None, 0.0).least_squares().b[0, 0]
        solved = _certified(panel, (-np.inf, np.inf, 1.0), x, None)
        return _as_estimates(method, Score(losses.get("lp", c=2)), {}, solved)
    if not isinstance(method, BasisPursuit):
        settings = {"tau": float(method.tau)} if isinstance(method, RegressionQuantile) else {}
        score = Score(losses.get("l1"), tau=settings.get("tau", 0.5))
        return _as_estimates(method, score, settings, _quantile(panel, score.tau, method.max_iter))
    lam = _default_lam(panel) if method.lam is None else number_in(method.lam, "lam")
    space, loss = PanelWorkspace(panel, None, 0.0), losses.get("huber", c=1.0)
    x, steps = space.rough_fit(1.0), min(method.max_iter or _SMOOTH_STEPS, _SMOOTH_STEPS)
    rule = rule_of(loss, scales.Scale(scales.FIXED))
    n_iter = space.model.run(rule, x, lam, steps, 1e-10, True)[1]
    del space
    solved = _huber(panel, lam, x, method.max_iter and max(method.max_iter - n_iter, 0))
    solved = solved._replace(n_iter=solved.n_iter + n_iter)
    estimates = _as_estimates(method, Score(losses.get("huber")), {}, solved)
    return replace(estimates, parameter=np.array([lam]))


def _default_lam(panel: Panel) -> float:
    """As `thresholds.default_threshold`."""
    x = _quantile(panel, 0.5, None).x
    scale = scales.residual_scale(panel, r := panel.residuals(x))
    if step := _step_of(panel, x, scale):
        scale = scales.rounded_scale(r, panel.weights, step)
    return EFFICIENT * max(scale, _least_scale(panel, x))


def _least_scale(panel: Panel, x: Floats) -> float:
    return _EXACT * PanelWorkspace(panel, None, 0.0).model.rounding(x)


def _quantile(panel: Panel, tau: float, max_iter: int | None) -> Solved:
    start = PanelWorkspace(panel, None, 0.0).rough_fit(1.0)
    return _certified(panel, (tau - 1, tau, 0.0), start, max_iter)


def _huber(panel: Panel, threshold: float, x: Floats, max_iter: int | None) -> Solved:
    return _certified(panel, (-threshold, threshold, 1.0), x, max_iter)


def _certified(panel: Panel, dual_range: Any, x: Floats, max_iter: int | None) -> Solved:
    problem = AbsorbedProblem(panel.X, panel.y, panel.weights, dual_range)
    return problem.solve(x, panel.usual(x), max_iter)


def _as_estimates(
    method: Method, score: Score, settings: dict[str, Any], solved: Solved, scale: float = np.nan
) -> Estimates:
    ending = (np.array([each]) for each in (solved.x, scale, solved.converged, solved.n_iter))
    return Estimates(method, score, settings, *ending, ())  # type: ignore[call-arg, arg-type]
