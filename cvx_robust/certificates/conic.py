"""The checks of a problem with users' own constraints and penalty: an optimum, or that none exists.

The problem is to minimise Σ weight·loss(y − X·coef) + xᵀPx/2 + c·x, with s = h − G·x in a cone K,
where x is coef and any helper variables. A user's own model has no loss. Each check works on
the original data, in its own units. This module is the `Referee` of `cvx_robust.problems.cones`.
"""

import numpy as np

from cvx_robust.certificates import checker
from cvx_robust.certificates.convex import TOLERANCE
from cvx_robust.certificates.dual_search import frame_of
from cvx_robust.certificates.yardstick import NOISE, Allowance, Yardstick
from cvx_robust.data.rows import Block, totals
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, Matrix, dense
from cvx_robust.numerics.order import response_spread
from cvx_robust.numerics.whitening import basis_of
from cvx_robust.problems.anchoring import anchored_basis, column_sizes
from cvx_robust.problems.cones import ConicForm, ConicPoint, Proof
from cvx_robust.problems.formulations import ConvexProblem

_RESIDUAL = 1e-8  # of its terms, or of a robust scale's move: an equation or cone that holds
_MOST_MISS = 1e-6  # of its terms, or of a robust scale: the most by which a limit may be missed
_RELATIVE_GAP = 1e-9  # of the objective, less its gross outliers
_MOST_ROUNDING = 1e-6  # of the slopes: an imbalance that rounding cannot excuse
_LEAST_MOVE, _MOST_MOVE = 1e-3, 10.0  # of the response's spread: limits on that robust scale
_ROUNDINGS = 1e3  # of a constraint's own rounding: what a solver's last step may leave
_FLOOR = 1e-2  # of the usual terms: what stands in for those of a sum of zeros
_FAR = 1e100  # of x: where a ray has left any parabola that it only seems to stay in
_AT_END = 1e-6  # of its range: a solver's u that is meant to be at the end of it


def is_optimal(problem: ConvexProblem, form: ConicForm, point: ConicPoint) -> bool:
    """Whether s is in K, z in its dual, Xᵀu = P·x + c + Gᵀz, and the duality gap is negligible."""
    used = np.flatnonzero(problem.rows.whole().row_weights())
    data, loss = problem.rows.whole().take(used), checker.loss_of(problem)
    x, z, penalty, weights = point.x, point.z, point.penalty, data.row_weights()
    coef = x[: problem.rows.p]
    r = compensated.residuals(data.X, data.y, coef)
    yardstick = Yardstick.at(problem.loss, data, coef)
    u, slope = (point.u[used] / weights).clip(loss.low, loss.high), loss.slope(r)
    room = checker.data_room(loss, np.abs(u).max(), yardstick.row_loss / weights.mean())
    # An outlier's u must be exactly at its end, and a row of zeros is in no solver's model.
    is_far = np.abs(r) > loss.softness * np.abs(slope) + yardstick.scale
    is_blank = abs(data.X).sum(axis=1) == 0
    u = np.where(is_blank | (is_far & (np.abs(u - slope) <= _AT_END * room)), slope, u)

    sizes, spread = column_sizes(data), response_spread(data.y) or yardstick.scale
    row_units, helper_units = form.units(np.diag(1 / sizes))
    s, rounding = _slacks(form, x)
    move = np.clip(yardstick.scale, _LEAST_MOVE * spread, _MOST_MOVE * spread)
    # A limit is kept to its own digits too, however huge the responses are.
    own = np.where(form.h != 0, _MOST_MISS / NOISE * rounding, np.inf)
    allowed = np.minimum(_RESIDUAL * move * row_units, own) + _ROUNDINGS * rounding
    feasible = form.cones.contain(s, allowed)
    hidden = _MOST_MISS * move + _ROUNDINGS * NOISE * (sizes @ np.abs(coef))
    feasible = feasible and _move_to_mend(form, s, allowed, sizes) <= hidden
    if not (feasible and form.cones.contain(z, _RESIDUAL * np.abs(z), dual=True)):
        return False
    anchors = form.anchors(sizes, z, room * weights.sum(), yardstick.scale)
    if not _is_stationary(data, form, point._replace(u=weights * u), room, anchors, helper_units):
        return False

    gap = weights @ loss.gaps(r, u) + abs(z @ s) + abs(penalty - form.cost(x))
    gap += (x - point.tangent) @ (form.P @ (x - point.tangent)) / 2
    noise = np.abs(z) @ rounding + NOISE * (np.abs(form.c) @ np.abs(x) + abs(form.offset))
    of_side = Allowance(abs(penalty - form.offset), noise, noise * yardstick.well_scaled)
    of_data = yardstick.allowance(yardstick.bulk(problem.loss, weights, r), loss, coef, data, r, u)
    both = Allowance(*totals([of_data, of_side]))
    accepted = TOLERANCE * yardstick.typical_loss(both.bulk) + _RELATIVE_GAP * both.bulk
    return bool(gap <= accepted + both.excused)


def proof(form: ConicForm, x: Floats, z: Floats, cost: float) -> Proof | None:
    """The dual bound, if s is in K, z in its dual, P·x + c + Gᵀz = 0, and the gap is negligible.

    A cone may be missed only by little of its terms, and by what is worth little of the cost.
    """
    form, there, _ = form.evened(x)
    z, cones, (row_units, units) = there @ z, form.cones, form.balance()
    s, rounding = _slacks(form, x)
    prices, curvature = cones.largest(np.abs(z)), abs(form.P) @ np.abs(x)
    size = (curvature / 2 + np.abs(form.c)) @ np.abs(x) + prices @ rounding / _RESIDUAL
    imbalance = form.P @ x + form.c + form.G.T @ z
    slopes = _floored(curvature + np.abs(form.c) + abs(form.G).T @ prices, np.abs(x), 1 / units)
    terms = _floored(form.slack_terms(x), prices, row_units)
    with np.errstate(all="ignore"):
        miss = _RESIDUAL * np.fmin(terms, size / prices) + rounding
        dual_miss = _RESIDUAL * np.fmin(prices, size / cones.largest(np.abs(s))) + NOISE * prices
    gap = abs(z @ s) + abs(imbalance @ x) + abs(cost - form.cost(x))
    blur = NOISE * form.reach(x, cones.zero)
    size += (NOISE * abs(form.offset) + blur @ (abs(form.P) @ blur)) / _RESIDUAL
    if (
        cones.contain(s, miss)
        and cones.contain(z, dual_miss, dual=True)
        and (np.abs(imbalance) <= _RESIDUAL * slopes).all()
        and gap <= _RESIDUAL * size < np.inf
    ):
        return Proof(float(cost - gap), float(size))
    return None


def _floored(terms: Floats, weights: Floats, units: Floats) -> Floats:
    """The terms, raised by a little of their weighted mean in these units."""
    return terms + _FLOOR * units * (weights @ terms) / (weights @ units or 1.0)


def _move_to_mend(form: ConicForm, s: Floats, allowed: Floats, sizes: Floats) -> float:
    """How far the fit must move to mend what the coefficients miss of the linear constraints.

    Where two constraints differ only in the coefficient of a huge column, a miss of a few digits
    takes a vast move. So the columns mend it in turn, those that move the fit least first.
    """
    cones, p = form.cones, len(sizes)
    row = np.arange(len(s))
    is_equation = row < cones.zero
    is_plain = (row < cones.zero + cones.nonneg) & (abs(form.G[:, p:]).sum(axis=1) == 0)
    tight = np.flatnonzero(is_plain & (s <= 4 * allowed))
    G = form.G[tight][:, :p]
    reach = np.sqrt((G * G).sum(axis=0)) / sizes
    if not reach.any() or reach.max() * _RESIDUAL < reach[reach > 0].min():
        return 0.0
    miss, move = np.where(is_equation, s, np.minimum(s, 0.0))[tight], 0.0
    columns, used = dense(G) / sizes, np.empty((len(tight), 0))
    for j in np.argsort(-reach):
        new = columns[:, j] - used @ (used.T @ columns[:, j])
        if (length := np.linalg.norm(new)) > _RESIDUAL * reach[j]:
            move = max(move, abs(new @ miss) / length**2)
            used = np.column_stack([used, new / length])
    return move


def _is_stationary(
    data: Block, form: ConicForm, point: ConicPoint, room: float, anchors: Matrix, units: Floats
) -> bool:
    """Whether the imbalance is negligible beside the slopes that act in each direction."""
    x, u, z = point.tangent, point.u, point.z
    p, weights, own = data.X.shape[1], data.row_weights(), basis_of(data.X, data.weights)
    basis, slope = anchored_basis(data, own, anchors), room * weights.sum()
    if basis.null is not None or frame_of(own).unexplained(data.X):
        return False
    Qt, T = basis.transposed(data.X), basis.T
    sizes = room * (abs(Qt) @ weights) + slope * abs(anchors @ T).sum(axis=0)
    sizes += slope * (abs(own.T).sum(axis=1) == 0) * column_sizes(data) @ abs(T)
    gradient = form.P @ x + form.c + form.G.T @ z
    terms = abs(form.P) @ np.abs(x) + np.abs(form.c) + abs(form.G).T @ np.abs(z)
    rounding = np.minimum(NOISE * (terms[:p] @ abs(T)), _MOST_ROUNDING * sizes)
    coefficients = np.abs(Qt @ u - gradient[:p] @ T) <= _RESIDUAL * sizes + rounding
    helpers = np.abs(gradient[p:]) <= _RESIDUAL * (terms[p:] + slope / units)
    return bool(coefficients.all() and helpers.all())


def is_infeasible(form: ConicForm, x: Floats, z: Floats) -> bool:
    """Farkas: z is in K's dual and Gᵀz = 0, so z·s is the same at every x; yet it is negative.

    Gᵀz must vanish to rounding. Rows with a large offset are parallel to many digits.
    """
    s, rounding = _slacks(form, x)
    imbalance, allowed = _product(form.G.T.tocsr(), z)
    for each in (z, form.evened(x).there @ z):
        if not form.cones.contain(each, _RESIDUAL * np.abs(each), dual=True):
            return False
    balanced = (np.abs(imbalance) <= allowed).all()
    return bool(balanced and z @ s + np.abs(z) @ rounding + 10 * np.abs(imbalance) @ np.abs(x) < 0)


def is_unbounded(problem: ConvexProblem | None, form: ConicForm, x: Floats, ray: Floats) -> bool:
    """Whether x is feasible, the ray stays so, and the loss rises less than the cost falls."""
    far = x + _FAR * max(np.abs(x).max(), 1.0) / (np.abs(ray).max() or 1.0) * ray
    for point in (x, far):
        even = form.evened(point).form
        if not form.cones.contain(even.slack(point), _RESIDUAL * even.slack_terms(point)):
            return False
    change, allowed = _product(form.G, ray)
    if not form.cones.contain(-change, allowed + _RESIDUAL * np.abs(change)):
        return False
    curvature, allowed = _product(form.P, ray)
    if (np.abs(curvature) > allowed).any():
        return False
    rise = 0.0
    if problem is not None:
        data, loss = problem.rows.whole(), checker.loss_of(problem)
        r = compensated.residuals(data.X, np.zeros(len(data.y)), ray[: problem.rows.p])
        rise = data.row_weights() @ np.maximum(loss.low * r, loss.high * r)
    return bool(rise + form.c @ ray < -10 * _RESIDUAL * (np.abs(form.c) @ np.abs(ray)))


def _product(A: Matrix, v: Floats) -> tuple[Floats, Floats]:
    """A·v, and what rounding v can change in it."""
    return -compensated.residuals(A, np.zeros(A.shape[0]), v), NOISE * (abs(A) @ np.abs(v))


def _slacks(form: ConicForm, x: Floats) -> tuple[Floats, Floats]:
    """h − G·x, and what rounding x can change in it."""
    return form.slack(x), NOISE * form.slack_terms(x)
