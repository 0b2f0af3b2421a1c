"""From near the optimum to the optimum itself, with each row put on its piece of the loss.

The predicted step tells the pieces apart, whatever the units (Tapia's indicators): it takes the
slack of an end that binds to nearly 0, and leaves any other as it is. A bound row's u is put at its
end, and a free row is asked for r = softness·u. Those equations are linear, and the last
factorisation is nearly theirs, so a few steps with compensated residuals solve them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvx_robust.irls.interior.method import InteriorPoint
from cvx_robust.numerics.arrays import EPS, Floats, Mask
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.linear import add_multiple
from cvx_robust.problems.program import Point, Program

_CLEAR = 1e-4  # an indicator this near to 0 or 1 leaves no doubt
_QUICK_STEPS, _MOST_STEPS = 3, 9  # with the last factorisation, and in all
FEW_ROWS, _FEW_GUESSES = 1000, 30  # beyond both, some guess is nearly always wrong
_ZERO = 1e-4 * EPS  # of a typical size: what stands for zero in a sum that has no terms
_AT_END = 1e-12  # of the end: a slack that is lost in the rounding of u


class Pieces(NamedTuple):
    """For each row: its likelier end, whether that clearly binds or clearly not, and a guess."""

    is_upper: Mask
    is_bound: Mask
    is_free: Mask
    may_be_bound: Mask


def pieces_of(iterate: InteriorPoint, predicted: Floats) -> Pieces:
    """What the predicted du says."""
    pieces = Pieces(*np.empty((4, len(predicted)), bool))
    state = iterate.slack, iterate.excess, iterate.program.units.rows
    _classify(predicted, *state, (iterate.level / iterate.scale, iterate.scale), *pieces)
    return pieces


def finished(iterate: InteriorPoint, pieces: Pieces, is_close: bool) -> Iterator[Point]:
    """Points that may be optimal, from the most exact to the safest.

    The pieces of rows in doubt are guessed; then those rows keep their places; and then, if the
    gap `is_close` enough as it is, all rows do.
    """
    is_upper, is_bound, is_free, guess = pieces
    in_doubt, n = ~(is_bound | is_free), len(guess)
    if 0 < np.count_nonzero(in_doubt) <= (n if n <= FEW_ROWS else _FEW_GUESSES):
        iterate.sharpen(in_doubt & guess, np.flatnonzero(in_doubt & ~guess))
        yield _refined(iterate, is_upper, guess, ~guess)
        iterate.factorise()
    yield _refined(iterate, is_upper, is_bound, is_free)
    if is_close:
        iterate.factorise()
        is_bound &= iterate.slack.min(axis=0) < _AT_END * np.abs(iterate.u)  # as outliers' must be
        yield _refined(iterate, is_upper, is_bound, iterate.excess.max(axis=0) == 0)


@kernel
def _classify(
    du: Floats,
    slack: Floats,
    excess: Floats,
    units: Floats,
    sizes: tuple[float, float],
    is_upper: Mask,
    is_bound: Mask,
    is_free: Mask,
    leans: Mask,
) -> None:
    """A tiny slack beside a fair excess binds too: a step along a flat face blurs the indicator."""
    gentle, scale = sizes
    for i in range(len(du)):
        lower, upper = -du[i] / slack[0, i], du[i] / slack[1, i]
        fall, is_upper[i] = max(lower, upper), upper > lower
        side = int(slack[1, i] < slack[0, i])
        is_near = slack[side, i] < _CLEAR**2 * min(gentle / units[i], slack[1 - side, i])
        if is_near and excess[side, i] > _CLEAR * scale * units[i]:
            fall, is_upper[i] = 1.0, side
        is_bound[i], is_free[i], leans[i] = fall > 1 - _CLEAR, fall < _CLEAR, fall > 0.5


def _refined(iterate: InteriorPoint, is_upper: Mask, is_bound: Mask, is_free: Mask) -> Point:
    program, u = iterate.program, iterate.u.copy()
    np.copyto(u, program.high, where=is_bound & is_upper)
    np.copyto(u, program.low, where=is_bound & ~is_upper)
    dx, du = _corrections(iterate, u, is_bound, is_free)
    u += du
    return Point(
        _snapped(program, iterate.x + dx, is_free), u.clip(program.low, program.high, out=u)
    )


def _corrections(
    iterate: InteriorPoint, u: Floats, is_bound: Mask, is_free: Mask
) -> tuple[Floats, Floats]:
    """The steps are summed apart from x and u, so that no rounding of those stirs them again."""
    program, A, x, may_move = iterate.program, iterate.program.A, iterate.x, ~is_bound
    miss = A.exact_residuals(program.target, x) - program.softness * u
    miss -= (iterate.excess[1] - iterate.excess[0]) * ~is_free
    miss *= may_move
    imbalance = A.exact_imbalance(u, program.cost)
    most_imbalance = A.moment_terms(
        EPS * np.abs(u) + _ZERO * iterate.level / iterate.scale / program.units.rows
    )
    dx, du = np.zeros(len(x)), np.zeros(len(u))

    def step() -> None:
        move = iterate.step.solve(miss, 0.0, -imbalance)
        change = np.multiply(move.u, may_move, out=move.u)
        for total, part in ((dx, move.x), (du, change), (imbalance, A.moments(change))):
            total += part
        add_multiple(miss, -1.0, move.fitted)
        add_multiple(miss, -1.0, np.multiply(change, program.softness, out=change))
        np.multiply(miss, is_free, out=miss)

    def is_exact() -> bool:
        if not (np.abs(imbalance) <= most_imbalance).all():
            return False
        most = A.terms(EPS * np.abs(x) + _ZERO * iterate.scale * program.units.columns)
        return bool((np.abs(miss) <= most).all())

    for count in range(_MOST_STEPS):
        if count == _QUICK_STEPS:  # many bound rows together may outweigh a free one
            iterate.sharpen(is_bound, np.empty(0, np.intp))
        step()
        if is_exact():
            break
    return dx, du


def _snapped(program: Program, x: Floats, is_free: Mask) -> Floats:
    """x with exact zeros and bounds, wherever a row of one entry is at its kink or broken."""
    kinks = np.flatnonzero(is_free & (program.softness == 0))
    rows, columns, values = program.A.singletons(kinks)
    x[columns] = program.target[rows] / values
    rows, columns, values = program.A.singletons(program.constraints)
    limits = program.target[rows] / values
    is_lower = np.isinf(program.high[rows]) == (values > 0)
    np.maximum.at(x, columns[is_lower], limits[is_lower])
    np.minimum.at(x, columns[~is_lower], limits[~is_lower])
    return x + 0.0  # no negative zeros
