"""The checker of a program's dual point, and of its rays. It decides what they prove.

A row costs at least u·r − softness·u²/2 for any u in its range, where r = target − A·x. So, with
the imbalance e = Aᵀu − cost, every point x′ has

    objective(x′) ≥ objective(x) − gap − e·(x′ − x),
    gap = Σ (loss(r) − u·r + softness·u²/2),

and each term of the gap is summed in a form in which nothing cancels. Each entry of e must be
within the rounding of its own terms, |A|ᵀ|u| + |cost|. It is then exactly zero for some matrix that
differs from A only in the last digits of its entries (Oettli and Prager), and the bound is exact
for that one. What e could gain over a move as long as x itself is charged to the gap as well.

A ray is held to the same standard. `program_yardstick.py` says how small a gap must be.
"""

from typing import NamedTuple

import numpy as np

from cvx_robust.certificates.checker import Loss
from cvx_robust.certificates.yardstick import NOISE
from cvx_robust.numerics.arrays import EPS, Floats
from cvx_robust.problems.program import Program

BALANCED = 4 * EPS  # of its terms: the most that an entry of the imbalance may be
_VANISHED = 1e-12  # of the terms that it could have: an entry whose own terms are all but zero
_BLOCK = 1 << 15  # rows whose temporaries stay in the cache


class Primal(NamedTuple):
    """A point x, its residuals, what rounding x can change in them, and the rows' costs."""

    x: Floats
    r: Floats
    noise: Floats
    costs: Floats
    objective: float


class Dual(NamedTuple):
    """A dual point u within its ranges, its imbalance, and what of that is more than rounding."""

    u: Floats
    imbalance: Floats
    surplus: Floats


def loss_of(program: Program) -> Loss:
    """The rows' losses."""
    return Loss(program.low, program.high, program.softness)


def primal(program: Program, x: Floats) -> Primal:
    """Evaluate a point. Constraints cost nothing here, whether or not they hold."""
    r = program.A.exact_residuals(program.target, x)
    costs = _row_gaps(program, r, np.broadcast_to(0.0, len(r)))  # a loss is its gap at u = 0
    objective = costs.sum() + program.cost @ x + program.constant
    return Primal(x, r, NOISE * program.A.terms(x), costs, float(objective))


def dual(program: Program, u: Floats) -> Dual:
    """Evaluate a dual point."""
    if not ((program.low <= u) & (u <= program.high)).all():
        u = u.clip(program.low, program.high)
    u = np.ascontiguousarray(u)
    imbalance = program.A.exact_imbalance(u, program.cost)
    rounding = BALANCED * (program.A.moment_terms(u) + np.abs(program.cost))
    return Dual(u, imbalance, np.maximum(np.abs(imbalance) - rounding, 0.0))


def is_balanced(program: Program, point: Dual, scale: float, objective: float) -> bool:
    """Whether the imbalance is only rounding, where x has this `scale` and the objective this size.

    An unknown without a cost, whose rows all have u = 0, has no terms to hold its entry against.
    There, a move of one scale must gain no more than the rounding of the objective. Since its
    unit is only an estimate, the entry must also be nothing beside what its rows could give.
    """
    if not point.surplus.any():
        return True
    gain = (point.surplus * program.units.columns).max() * scale
    ends = np.maximum(-program.low, program.high)
    possible = program.A.moment_terms(np.where(ends < np.inf, ends, np.abs(point.u).max()))
    allowed = np.where(program.cost == 0, _VANISHED * possible, 0.0)
    return bool(gain <= NOISE * objective and (point.surplus <= allowed).all())


def gaps(program: Program, point: Primal, u: Floats) -> Floats:
    """Each row's part of the gap. That of a broken constraint is negative."""
    found, rows = _row_gaps(program, point.r, u), program.constraints
    found[rows] = -u[rows] * point.r[rows]
    return found


def _row_gaps(program: Program, r: Floats, u: Floats) -> Floats:
    found, loss = np.empty(len(r)), loss_of(program)
    for span in (slice(first, first + _BLOCK) for first in range(0, len(r), _BLOCK)):
        found[span] = Loss(*(field[span] for field in loss)).gaps(r[span], u[span])
    return found


def is_infeasible(program: Program, x: Floats, ray: Floats) -> bool:
    """Farkas: a ray of the constraints' u with Aᵀu = 0, so that u·r is the same at every x.

    At a feasible point it would be at most zero, yet at this one it is positive.
    """
    is_allowed = np.isinf(np.where(ray > 0, program.high, program.low)) & program.is_constraint
    if not (is_allowed | (ray == 0)).all():
        return False
    A, point = program.A, primal(program, x)
    imbalance = A.exact_imbalance(ray, np.zeros(len(x)))
    is_balanced = (np.abs(imbalance) <= BALANCED * A.moment_terms(ray)).all()
    rounding = np.abs(ray) @ (point.noise + NOISE * np.abs(program.target))
    return bool(is_balanced and ray @ point.r > 2 * rounding)


def is_descent(program: Program, ray: Floats) -> bool:
    """Whether the objective falls for ever along this ray, from any feasible point."""
    change = program.A.exact_residuals(np.zeros(len(program.target)), ray)
    noise = NOISE * program.A.terms(ray)
    moving = np.flatnonzero(np.abs(change) > noise)
    slopes = np.where(change > 0, program.high, program.low)[moving]
    rise = slopes @ (change + np.sign(change) * noise)[moving]
    return bool(rise + program.cost @ ray < -2 * NOISE * (np.abs(program.cost) @ np.abs(ray)))
