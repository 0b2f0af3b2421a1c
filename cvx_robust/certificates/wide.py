"""Certificates of penalised problems in a few passes over X, with no p×p matrix.

Take any slopes u of the rows' losses, and let g = Xᵀ·(weight·u). A penalised column needs no
balance: its penalty P takes up its g, and adds

    P(coef) − g·coef − min of (P(b) − g·b)

to the gap. `checker` judges u on the few other columns, such as an intercept. Its ε and rounding
leave each g uncertain, and the worse end counts.

A plain lasso has no minimum where |g| > l1. If the largest excess is a share ε of l1, then
u/(1 + ε) is a dual point, whose bound is lower by at most ε·objective.
"""

from dataclasses import replace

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


def certify_wide(
    problem: ConvexProblem, coef: Floats, rival: Answer, tol: float | None
) -> Certificate:
    """Judge `coef` by the slopes of a rival answer, which are taken as a hint only."""
    penalty, inside, loss = problem.penalty, problem.within_bounds(coef), checker.loss_of(problem)
    assert penalty is not None
    assert rival.slopes is not None
    rows, u = problem.rows, rival.slopes.clip(loss.low, loss.high)
    weights = rows.whole().row_weights()
    pull, error = (weights * u) @ rows.X, _lengths(rows.X)
    # An unpenalised column has to balance, unless g clearly presses it against a bound.
    ends = np.where(pull > 0, penalty.high, penalty.low)
    clear = np.abs(pull) > _SAME_L1 * error * np.linalg.norm(weights * u)
    is_free = (penalty.l1 == 0) & (penalty.l2 == 0) & ~(clear & (ends == rival.coef))
    free, support = (
        np.flatnonzero(is_free),
        np.flatnonzero(is_free | (inside != 0) | (rival.coef != 0)),
    )
    support = support if len(support) else np.zeros(1, np.intp)

    part = problem.on_columns(support)
    trial = Trial(part, inside[support], part.rows.whole(), tol)
    trial.offer_move(rival.coef[support] - inside[support])
    level = trial.yardstick.row_loss * rows.n_weighted
    bound, trial.point = _bound_on_free_columns(problem, free, trial.r, u, level)
    room = checker.data_room(loss, np.abs(u).max(), level / rows.total_weight)
    rounding = _SUM_ERROR * np.linalg.norm(weights * u)
    doubt = min(bound.imbalance, 1.0) * room * np.linalg.norm(weights) + rounding
    matters = ~is_free & (np.abs(pull) + doubt * error >= penalty.l1)
    _centre(rows.X, free, np.flatnonzero(matters), weights * u, pull, error)
    error *= doubt

    others = Penalty(*(field[~is_free] for field in penalty))
    gaps, excesses = zip(
        *(
            _penalty_gap(others, inside[~is_free], g[~is_free])
            for g in (pull - error, pull + error)
        ),
        strict=True,
    )
    objective, excess = bound.objective + penalty.value(inside), max(excesses)
    gap = bound.gap + np.maximum(*gaps).sum()
    charge = (excess + 2 * bound.imbalance) * objective
    lower_bound = objective - gap - charge - (bound.objective - bound.gap - bound.lower_bound)
    gap += charge * (excess > _SAME_L1)
    if not gap < objective:  # u = 0 says that no objective is negative
        gap, trial.point = objective, None
    trial.bound = Bound(objective, max(lower_bound, 0.0), gap, bound.imbalance)
    excused = 2 * np.minimum(error, _SAME_L1 * (penalty.l1 + np.abs(pull))) @ np.abs(inside)
    certificate = trial.certificate(tol, excused)
    certificate = replace(certificate, redundant=tuple(free[list(certificate.redundant)].tolist()))
    if (inside == coef).all():
        return certificate
    return Trial(problem, inside, rows.whole(), tol).with_violation(certificate, coef)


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


def _centre(
    X: Matrix, free: Indices, columns: Indices, dual: Floats, pull: Floats, lengths: Floats
) -> None:
    """Take g and the length of columns with an offset again, less their fit by the free columns.

    A balanced u gives those the same g, with far less doubt.
    """
    if not len(free):
        return
    F = dense(X[:, free])
    fits = np.linalg.pinv(F) @ X[:, columns]
    explained = np.einsum("ij,ij->j", fits, F.T @ F @ fits)
    for k in np.flatnonzero(explained > (1 - _OFFSET**-2) * lengths[columns] ** 2):
        x = compensated.residuals(F, dense(X[:, columns[[k]]]).ravel(), fits[:, k])
        pull[columns[k]], lengths[columns[k]] = dual @ x, np.linalg.norm(x)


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
