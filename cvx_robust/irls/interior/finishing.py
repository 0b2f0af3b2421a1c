"""From near the optimum to the optimum itself, with each row put on its piece of the loss.

The predicted step tells the pieces apart, whatever the units (Tapia's indicators): it takes the
slack of an end that binds to nearly 0, and leaves any other as it is. A bound row's u is put at its
end, and a free row is asked for r = softness·u. Those equations are linear, and the last
factorisation is nearly theirs, so a few steps with compensated residuals solve them.
"""

from collections.abc import Iterator

import numpy as np

from cvx_robust.irls.interior.method import InteriorPoint
from cvx_robust.irls.interior.steps import Move
from cvx_robust.numerics.arrays import EPS, Floats, Mask
from cvx_robust.problems.program import Point, Program

_CLEAR = 1e-4  # an indicator this near to 0 or 1 leaves no doubt
_QUICK_STEPS, _MOST_STEPS = 3, 9  # with the last factorisation, and in all
FEW_ROWS, _FEW_GUESSES = 1000, 30  # beyond both, some guess is nearly always wrong
_ZERO = 1e-4 * EPS  # of a typical size: what stands for zero in a sum that has no terms
_AT_END = 1e-12  # of the end: a slack that is lost in the rounding of u
_SHARPER = 1e8  # the factor on the weight of a row whose piece is guessed


def finished(iterate: InteriorPoint, predicted: Move, is_close: bool) -> Iterator[Point]:
    """Points that may be optimal, from the most exact to the safest.

    The pieces of rows in doubt are guessed; then those rows keep their places; and then, if the
    gap `is_close` enough as it is, all rows do.
    """
    lower, upper = -predicted.u / iterate.slack[0], predicted.u / iterate.slack[1]
    fall, program = np.maximum(lower, upper), iterate.program
    ends = np.where(lower > upper, program.low, program.high)
    _bind_the_nearest(iterate, fall, ends)
    is_bound, is_free = fall > 1 - _CLEAR, fall < _CLEAR
    in_doubt = ~(is_bound | is_free)
    if 0 < np.count_nonzero(in_doubt) <= (len(ends) if len(ends) <= FEW_ROWS else _FEW_GUESSES):
        iterate.sharpen(np.where(in_doubt, np.where(fall > 0.5, 1 / _SHARPER, _SHARPER), 1.0))
        yield _refined(iterate, ends, fall > 0.5, fall <= 0.5)
        iterate.sharpen(None)
    yield _refined(iterate, ends, is_bound, is_free)
    iterate.sharpen(None)
    if is_close:
        is_bound &= iterate.slack.min(axis=0) < _AT_END * np.abs(ends)  # as an outlier's u must be
        yield _refined(iterate, ends, is_bound, iterate.excess.max(axis=0) == 0)
        iterate.sharpen(None)


def _bind_the_nearest(iterate: InteriorPoint, fall: Floats, ends: Floats) -> None:
    """Where the optimum is not unique the step moves x freely, which blurs its indicators."""
    rows = np.flatnonzero(fall < 1 - _CLEAR)
    slack, program = iterate.slack[:, rows], iterate.program
    is_near = slack.min(axis=0) < _CLEAR**2 * np.minimum(iterate.gentle[rows], slack.max(axis=0))
    is_near &= (
        iterate.excess[:, rows].max(axis=0) > _CLEAR * iterate.scale * program.units.rows[rows]
    )
    rows, is_low = rows[is_near], (slack[0] < slack[1])[is_near]
    fall[rows], ends[rows] = 1.0, np.where(is_low, program.low[rows], program.high[rows])


def _refined(iterate: InteriorPoint, ends: Floats, is_bound: Mask, is_free: Mask) -> Point:
    """The steps are summed apart and added last, so that no rounding of x or u stirs them again."""
    program, A, may_move = iterate.program, iterate.program.A, ~is_bound
    x, u = iterate.x, np.where(is_bound, ends, iterate.u)
    miss = A.exact_residuals(program.target, x) - program.softness * u
    miss -= (iterate.excess[1] - iterate.excess[0]) * ~is_free
    miss *= may_move
    imbalance = A.exact_imbalance(u, program.cost)
    most_miss = EPS * (A.sizes @ np.abs(x)) + _ZERO * iterate.scale * program.units.rows
    most_imbalance = A.sizes.moments(EPS * np.abs(u) + _ZERO * iterate.gentle)
    dx, du = np.zeros(len(x)), np.zeros(len(u))
    for count in range(_MOST_STEPS):
        if count == _QUICK_STEPS:  # many bound rows together may outweigh a free one
            iterate.sharpen(np.where(is_bound, 1 / _SHARPER, 1.0))
        move = iterate.step.solve(miss, 0.0, -imbalance)
        change = np.multiply(move.u, may_move, out=move.u)
        dx += move.x
        du += change
        miss -= move.fitted + program.softness * change
        miss *= is_free
        imbalance += A.moments(change)
        if (np.abs(imbalance) <= most_imbalance).all() and (np.abs(miss) <= most_miss).all():
            break
    return Point(_snapped(program, x + dx, is_free), (u + du).clip(program.low, program.high))


def _snapped(program: Program, x: Floats, is_free: Mask) -> Floats:
    """x with exact zeros and bounds, wherever a row of one entry is at its kink or broken."""
    x = x.copy()
    kinks = np.flatnonzero(is_free & (program.softness == 0))
    rows, columns, values = program.A.singletons(kinks)
    x[columns] = program.target[rows] / values
    rows, columns, values = program.A.singletons(program.constraints)
    limits = program.target[rows] / values
    is_lower = np.isinf(program.high[rows]) == (values > 0)
    np.maximum.at(x, columns[is_lower], limits[is_lower])
    np.minimum.at(x, columns[~is_lower], limits[~is_lower])
    return x + 0.0  # no negative zeros
