"""Certificates of penalised problems in a few passes over X, with no p×p matrix.

Take any slopes u of the rows' losses, and let g = Xᵀ·(weight·u). A penalised column needs no
balance: its penalty P takes up its g, and adds

    P(coef) − g·coef − min of (P(b) − g·b)

to the gap. `checker` judges u on the few other columns, such as an intercept. Its ε and rounding
leave each g uncertain, and the worse end counts.

A plain lasso has no minimum where |g| > l1. If the largest excess is a share ε of l1, then
u/(1 + ε) is a dual point, whose bound is lower by at most ε·objective. Unless ε is negligible, such
a point is checked in place of u.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cvx_robust.certificates import checker
from cvx_robust.certificates.checker import Bound, DualPoint
from cvx_robust.certificates.convex import Trial
from cvx_robust.certificates.dual_search import frame_of
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Matrix, dense, is_sparse
from cvx_robust.numerics.whitening import basis_of
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.penalties import Penalty
from cvx_robust.problems.results import Answer, Certificate

_SAME_L1 = 1e-9  # the ε up to which the gap stands: as if l1 were changed by this share
_SUM_ERROR = 16 * EPS  # of ‖x‖·‖weight·u‖, in a g
_OFFSET = 100.0  # of its centred length: a column that is worth centring


class _Proved(NamedTuple):
    """What a u proves; its ε; and how much of its gap is owed to the doubt in each g."""

    bound: Bound
    point: DualPoint | None
    excess: float
    rounding: float


def certify_wide(
    problem: ConvexProblem, coef: Floats, rival: Answer, tol: float | None
) -> Certificate:
    """Judge `coef` by the slopes of a rival answer, which are taken as a hint only."""
    assert rival.slopes is not None
    inside, loss = problem.within_bounds(coef), checker.loss_of(problem)
    u, lengths = rival.slopes.clip(loss.low, loss.high), _lengths(problem.X)
    dual = problem.rows.whole().row_weights() * u
    pull = dual @ problem.X
    free = _free_columns(problem, rival.coef, pull, _SAME_L1 * np.linalg.norm(dual) * lengths)
    support = np.union1d(np.flatnonzero((inside != 0) | (rival.coef != 0)), [0, *free])
    part = problem.on_columns(support)
    trial = Trial(part, inside[support], part.rows.whole(), tol)
    trial.offer_move(rival.coef[support] - inside[support])

    level = trial.yardstick.row_loss * problem.rows.n_weighted
    check = partial(_check, problem, inside, trial.r, free, lengths, level)
    proved = check(u, pull)
    if _SAME_L1 < proved.excess < np.inf:
        shrink = 1 / (1 + 2 * proved.excess)
        proved = check(shrink * u, shrink * pull)
    trial.bound, trial.point = proved.bound, proved.point
    certificate = trial.certificate(tol, proved.rounding)
    certificate = replace(certificate, redundant=tuple(free[list(certificate.redundant)].tolist()))
    if (inside == coef).all():
        return certificate
    return Trial(problem, inside, problem.rows.whole(), tol).with_violation(certificate, coef)


def _free_columns(problem: ConvexProblem, coef: Floats, pull: Floats, noise: Floats) -> Indices:
    """The columns whose g must be zero: without a penalty, and not clearly pressed on a bound."""
    assert problem.penalty is not None
    l1, l2, low, high = problem.penalty
    is_pressed = (np.abs(pull) > noise) & (coef == np.where(pull > 0, high, low))
    return np.flatnonzero((l1 == 0) & (l2 == 0) & ~is_pressed)


def _check(
    problem: ConvexProblem,
    coef: Floats,
    r: Floats,
    free: Indices,
    lengths: Floats,
    level: float,
    u: Floats,
    pull: Floats,
) -> _Proved:
    """Bound the optimum by u, whose g is `pull`. `level` is a typical objective."""
    penalty, rows, loss = problem.penalty, problem.rows, checker.loss_of(problem)
    assert penalty is not None
    bound, point = _bound_on_free_columns(problem, free, r, u, level)
    # `doubt` times ‖x‖ bounds what balancing u, and rounding, can do to a g.
    weights = rows.whole().row_weights()
    room = checker.data_room(loss, np.abs(u).max(), level / rows.total_weight)
    doubt = (
        np.clip(bound.imbalance - checker.LEAST_SHARE, 0.0, 1.0) * room * np.linalg.norm(weights)
    )
    doubt += _SUM_ERROR * np.linalg.norm(weights * u)
    near = np.setdiff1d(np.flatnonzero(np.abs(pull) + doubt * lengths >= penalty.l1), free)
    pull, lengths = pull.copy(), lengths.copy()
    pull[near], lengths[near] = _centred(rows.X, free, near, weights * u, pull[near], lengths[near])
    pull[free], lengths[free] = 0.0, 0.0
    errors = doubt * lengths

    ends = [_penalty_gap(penalty, coef, pull + sign * errors) for sign in (-1, 1)]
    gaps, excesses = zip(*ends, strict=True)
    objective, excess = bound.objective + penalty.value(coef), max(excesses)
    gap = bound.gap + np.maximum(*gaps).sum()
    if excess > _SAME_L1 or not gap < objective:  # u = 0 says that no objective is negative
        return _Proved(Bound(objective, 0.0, objective, np.inf), None, excess, 0.0)
    # The checker has charged its ε on the loss. Both it and ours are due on the whole objective.
    charged = bound.objective - bound.gap - bound.lower_bound
    lower_bound = max(objective - gap - charged - (excess + 2 * bound.imbalance) * objective, 0.0)
    rounding = 2 * np.minimum(errors, _SAME_L1 * (penalty.l1 + np.abs(pull))) @ np.abs(coef)
    return _Proved(Bound(objective, lower_bound, gap, bound.imbalance), point, excess, rounding)


def _bound_on_free_columns(
    problem: ConvexProblem, free: Indices, r: Floats, u: Floats, level: float
) -> tuple[Bound, DualPoint]:
    """What u proves about the loss alone, if only these coefficients may move."""
    weights = problem.rows.whole().row_weights()
    if not len(free):
        objective = float(weights @ problem.loss(r))
        gap = float(weights @ checker.loss_of(problem).gaps(r, u))
        nothing = checker.Frame(np.zeros((0, 0)), np.zeros((0, 0)))
        return Bound(objective, objective - gap, gap, 0.0), DualPoint(u, np.zeros(0), nothing)
    part = problem.on_columns(free).with_penalty(None)
    point = DualPoint(u, np.zeros(0), frame_of(basis_of(part.X, (weights / weights.max()) ** 2)))
    return checker.check(part, np.zeros(len(free)), r, point, level), point


def _centred(
    X: Matrix, free: Indices, columns: Indices, dual: Floats, pull: Floats, lengths: Floats
) -> tuple[Floats, Floats]:
    """The g and length of these columns; of one with an offset, less its fit by the free columns.

    A balanced u gives that the same g, with far less doubt.
    """
    F = dense(X[:, free])
    fits = np.linalg.pinv(F) @ X[:, columns] if len(free) else np.zeros((0, len(columns)))
    explained = np.einsum("ij,ij->j", fits, F.T @ F @ fits)
    for k in np.flatnonzero(explained > (1 - _OFFSET**-2) * lengths**2):
        x = compensated.residuals(F, dense(X[:, columns[[k]]]).ravel(), fits[:, k])
        pull[k], lengths[k] = dual @ x, np.linalg.norm(x)
    return pull, lengths


def _penalty_gap(penalty: Penalty, coef: Floats, pull: Floats) -> tuple[Floats, float]:
    """Each column's term of the gap; and ε, where a pull had to be cut back to l1."""
    l1, l2, low, high = penalty
    is_open = (l2 == 0) & np.isinf(np.where(pull > 0, high, low))
    beyond = pull - pull.clip(-l1, l1)
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.max(np.abs(beyond) / l1, where=is_open & (beyond != 0), initial=0.0)
        best = np.where(is_open | (beyond == 0), 0.0, beyond / l2).clip(low, high)
    pull = np.where(is_open, pull.clip(-l1, l1), pull)
    gaps = l1 * (np.abs(coef) - np.abs(best)) + (coef - best) * (l2 * (coef + best) / 2 - pull)
    return np.maximum(gaps, 0.0), float(excess)


def _lengths(X: Matrix) -> Floats:
    return np.sqrt((X * X).sum(axis=0) if is_sparse(X) else np.einsum("ij,ij->j", X, X))
