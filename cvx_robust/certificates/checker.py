"""The checker of a dual point. This file alone decides what such a point proves.

With r = y − X·coef, a row's loss is the maximum of u·r − softness·u²/2 over low ≤ u ≤ high. A
penalty or a bound is one more such row, whose x picks out one coefficient. So for any u in those
ranges, and any move d of the coefficients,

    objective(coef + d) ≥ objective(coef) − gap − d·Σ weight·u·x,
    gap = Σ weight·(loss(r) − u·r + softness·u²/2).

Each term of the gap is at least zero, and exactly zero for an outlier whose u is at its end. If
the imbalance Σ weight·u·x were zero, objective − gap would bound the optimum from below.

Rounding leaves some imbalance. It is measured by the change of u that would remove it: at most a
share ε of each row's `room`, a change of its u that counts as large. That change costs at most ε·Σ
weight·room·|r|, here and at the optimum, and room·|r| ≤ loss(r) + softness·room²/2. So

    lower bound = objective − gap − ε·(2·objective + softness·room²·Σ weight).

Nothing is taken from a solver on trust: not the losses, the rank of X, nor a tolerance. The
objective is the problem's textbook formula, which must agree with the loss as it is stated here.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data.rows import Block, totals
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Matrix, dense
from cvx_robust.numerics.linear import weighted_gram
from cvx_robust.problems.formulations import BPDN, LAD, ConvexProblem, Huber, Quantile

BALANCED = 1e-11  # the ε up to which the gap stands: as if the weights were changed by this share
_PLAIN = 100.0  # the cancellation up to which X·T needs no compensated arithmetic
LEAST_SHARE = _PLAIN * EPS  # of ε: the rounding of the imbalance itself
_SAME_LOSS = 1e-9  # the share by which two formulas for one loss may differ in rounding
_SINGULAR = 1e-12  # the least eigenvalue of a unit-diagonal Gram matrix that is not rounding


class Loss(NamedTuple):
    """The maximum of u·r − softness·u²/2 over low ≤ u ≤ high. Each is a number, or one per row."""

    low: Any
    high: Any
    softness: Any

    def slope(self, r: Floats, elsewhere: Any = 0.0) -> Floats:
        """The maximising u; `elsewhere` at a kink, where any will do."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            u = np.minimum(np.maximum(r / self.softness, self.low), self.high)
        return np.where(np.isfinite(u), u, elsewhere)

    def gaps(self, r: Floats, u: Floats) -> Floats:
        """loss(r) − u·r + softness·u²/2, in a form in which nothing cancels."""
        best = self.slope(r, u)
        return (best - u) * (r - self.softness * (best + u) / 2)


def loss_of(problem: ConvexProblem) -> Loss:
    """The loss of a row of data."""
    match problem:
        case LAD():
            return Loss(-1.0, 1.0, 0.0)
        case Quantile(tau=tau):
            return Loss(tau - 1, tau, 0.0)
        case Huber(threshold=threshold) | BPDN(lam=threshold):
            return Loss(-threshold, threshold, 1.0)
    raise ValueError(f"there is no dual of {type(problem).__name__}")


def penalty_of(problem: ConvexProblem) -> tuple[Indices, Floats, Loss]:
    """Penalties and bounds as rows with r = target − coef[column]: columns, targets and losses."""
    rows: list[tuple[Any, ...]] = []
    for j, (l1, l2, low, high) in enumerate(zip(*problem.penalty or (), strict=True)):
        rows += [(j, 0.0, -l1, l1, 0.0)] if l1 else []
        rows += [(j, 0.0, -np.inf, np.inf, 1 / l2)] if l2 else []
        rows += [(j, low, 0.0, np.inf, 0.0)] if low > -np.inf else []
        rows += [(j, high, -np.inf, 0.0, 0.0)] if high < np.inf else []
    column, target, *loss = np.reshape(rows, (-1, 5)).T
    return column.astype(np.intp), target, Loss(*loss)


class Frame(NamedTuple):
    """Coordinates in which to measure the imbalance. They are a hint, and are checked.

    X·T must have full rank. Each column of `null` must cancel on every row, and so makes one
    column of X redundant.
    """

    T: Matrix
    null: Floats

    def redundant(self) -> Indices | None:
        """The columns that T leaves out, or None unless T and `null` cover all directions."""
        unused = np.flatnonzero(abs(self.T).sum(axis=1) == 0)
        complete = self.T.shape[1] + len(unused) == len(self.null) == self.T.shape[0]
        explained = np.array_equal(self.null[unused], np.eye(len(unused)))
        return unused if complete and explained else None

    def unexplained(self, X: Matrix) -> int:
        """The number of entries of X·null that are more than the rounding of their terms."""
        if not self.null.size:
            return 0
        left = np.abs(compensated.product(X, self.null, np.arange(self.null.shape[1])).T)
        terms = abs(X) @ np.abs(self.null)
        terms = np.maximum(terms, np.median(terms, axis=0))
        roundings = 1 + np.sqrt(np.count_nonzero(self.null, axis=0)) / 4  # more terms, more error
        return int(np.count_nonzero(~(left <= EPS * roundings * terms)))

    def transformed(self, X: Matrix, weights: Floats, floor: Floats) -> Matrix:
        """X·T, with each column right to 14 digits of its weighted length or of its `floor`."""
        Q, squares = (self.T.T @ X.T).T, weights * weights  # by columns, which later sums run along
        terms, lengths = np.sqrt(squares @ (X * X)) @ abs(self.T), np.sqrt(squares @ (Q * Q))
        delicate = np.flatnonzero(terms > _PLAIN * np.maximum(lengths, floor))
        return compensated.product(X, self.T, delicate).T if len(delicate) else Q


class DualPoint(NamedTuple):
    """u for each row of data and each penalty row, and a frame to measure it in."""

    u: Matrix
    penalty_u: Floats
    frame: Frame


class Bound(NamedTuple):
    """What a dual point proves, and its ε."""

    objective: float
    lower_bound: float
    gap: float
    imbalance: float


def data_room(loss: Loss, steepest: float, level: float) -> float:
    """The change of a row's u that counts as large, where `level` is a typical row's loss."""
    inside = max(steepest, np.sqrt(level)) if loss.softness else np.inf
    return float(min(loss.high, -loss.low, inside))


def penalty_rooms(loss: Loss, u: Floats, level: float) -> Floats:
    """The same for each penalty row, where `level` is a typical objective."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ridge = np.maximum(np.abs(u), np.sqrt(level / loss.softness))
    one_sided = np.isinf(loss.high - loss.low)
    return np.where(loss.softness > 0, ridge, np.where(one_sided, np.abs(u), loss.high))


def check(problem: ConvexProblem, coef: Floats, r: Matrix, point: DualPoint, level: float) -> Bound:
    """Bound the optimum by this point.

    `coef` lies within its bounds, r holds its residuals, and `level` is a typical objective.
    """
    rows, frame, loss = problem.rows, point.frame, loss_of(problem)
    column, target, penalty = penalty_of(problem)
    u = point.penalty_u.clip(penalty.low, penalty.high)
    rooms, picked = penalty_rooms(penalty, u, level), dense(frame.T[column])

    # Beside its penalty rows, a direction needs no more digits from the data than they have.
    floor = np.abs(rooms[:, None] * picked).max(axis=0, initial=0.0) / min(loss.high, -loss.low)
    parts = rows.map(partial(_sums, problem.loss, loss, frame, floor), r, point.u)
    sums, reaches, steepest = zip(*parts, strict=True)
    objective, gap, imbalance, gram, faults = totals(sums)
    objective += problem.penalty.value(coef) if problem.penalty else 0.0
    faults += np.count_nonzero(frame.null[column[rooms > 0]])
    if faults or frame.redundant() is None:
        return Bound(objective, 0.0, objective, np.inf)

    room = data_room(loss, max(steepest), level / rows.total_weight)
    scaled = (rooms / room)[:, None] * picked
    reach = np.vstack([*reaches, np.abs(scaled)]).max(axis=0)
    share = _share(gram + scaled.T @ scaled, (imbalance + u @ picked) / room, reach)
    if not share < 1:
        return Bound(objective, 0.0, objective, np.inf)

    drift = share * rooms * np.isinf(penalty.high - penalty.low)  # bounds and ridges can take it
    ends = (penalty.gaps(target - coef[column], u + sign * drift) for sign in (-1, 1))
    gap += np.maximum(*ends).sum()
    # Inside a quadratic loss the gap is a sum of squares, whose root the change of u lengthens.
    change = (share - LEAST_SHARE) * room * np.sqrt(loss.softness * rows.total_weight / 2)
    gap += change * (change + 2 * np.sqrt(abs(gap)))
    charge = share * (2 * objective + loss.softness * room**2 * rows.total_weight)
    lower_bound = max(objective - gap - charge, 0.0)
    return Bound(objective, lower_bound, gap if share <= BALANCED else gap + charge, share)


def _sums(
    textbook: Any, loss: Loss, frame: Frame, floor: Floats, block: Block, r: Floats, u: Floats
) -> tuple[tuple[Any, ...], Floats, float]:
    """A block's sums; the largest entry of each column of weight·X·T; and the largest |u|."""
    used: Any = slice(None) if block.weights is None else np.flatnonzero(block.weights)
    block, r, u = block.take(used), r[used], u[used].clip(loss.low, loss.high)
    weights = block.row_weights()
    Q = frame.transformed(block.X, weights, floor)
    gram = weighted_gram(Q, None if block.weights is None else weights**2)
    sums = weights @ textbook(r), weights @ loss.gaps(r, u), (weights * u) @ Q, gram
    if not len(r):
        return (*sums, 0), np.zeros(Q.shape[1]), 0.0
    reach = dense(abs(Q.T * weights).max(axis=1)).ravel()
    faults = frame.unexplained(block.X) + _disagreements(textbook, loss, r[:: len(r) // 50 + 1])
    return (*sums, faults), reach, np.abs(u).max()


def _disagreements(textbook: Any, loss: Loss, r: Floats) -> int:
    """The number of these residuals whose loss is not the textbook's. The gap at u = 0 is it."""
    theirs = textbook(r)
    return int(
        np.count_nonzero(np.abs(loss.gaps(r, 0 * r) - theirs) > _SAME_LOSS * theirs + 1e-300)
    )


def _share(gram: Floats, imbalance: Floats, reach: Floats) -> float:
    """ε: a bound on the entries of Q·(QᵀQ)⁻¹·imbalance, the least change that balances.

    Here Q is weight·X·T, and `reach` has the largest entry of each column. Unless Q has full
    rank, ε is infinite.
    """
    lengths = np.sqrt(np.diag(gram))
    if not lengths.all():
        return np.inf
    gram = gram / np.outer(lengths, lengths)
    try:
        np.linalg.cholesky(gram - _SINGULAR * np.eye(len(gram)))
    except np.linalg.LinAlgError:
        return np.inf
    change = np.linalg.solve(gram, imbalance / lengths) / lengths
    return float(reach @ np.abs(change)) + LEAST_SHARE


def decrease(problem: ConvexProblem, coef: Floats, r: Matrix, move: Floats) -> float:
    """objective(coef) − objective(coef + move), row by row, so that outliers cancel exactly."""
    column, target, penalty = penalty_of(problem)
    parts = problem.rows.map(partial(_data_decrease, loss_of(problem), move), r)
    return float(sum(parts) + _decreases(penalty, target - coef[column], move[column]).sum())


def _data_decrease(loss: Loss, move: Floats, block: Block, r: Floats) -> float:
    moved = compensated.residuals(block.X, np.zeros(len(r)), -move)
    return float(block.row_weights() @ _decreases(loss, r, moved))


def _decreases(loss: Loss, r: Floats, moved: Floats) -> Floats:
    u = loss.slope(r)
    return u * moved - loss.gaps(r - moved, u)
