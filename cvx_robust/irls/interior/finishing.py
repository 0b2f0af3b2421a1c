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
_OFFERED = (2, 5)  # the numbers of steps after which the point may well be exact
_SHARPER = 1e8  # the factor on the weight of a row whose piece is guessed


def finished(iterate: InteriorPoint, predicted: Move) -> Iterator[Point]:
    """Points that may be optimal. Rows in doubt first stay as they are, and are then guessed."""
    lower, upper = -predicted.u / iterate.slack[0], predicted.u / iterate.slack[1]
    fall, program = np.maximum(lower, upper), iterate.program
    ends = np.where(lower > upper, program.low, program.high)
    is_bound, is_free = fall > 1 - _CLEAR, fall < _CLEAR
    if (in_doubt := ~(is_bound | is_free)).any():
        weights, sharper = iterate.weights.copy(), np.where(fall > 0.5, 1 / _SHARPER, _SHARPER)
        weights[in_doubt] *= sharper[in_doubt]
        iterate.step.factorise(iterate.capped(weights), iterate.ridge)
        yield from _refined(iterate, ends, fall > 0.5, fall <= 0.5)
        iterate.step.factorise(iterate.weights, iterate.ridge)
    yield from _refined(iterate, ends, is_bound, is_free)


def _refined(iterate: InteriorPoint, ends: Floats, is_bound: Mask, is_free: Mask) -> Iterator[Point]:
    program, A = iterate.program, iterate.program.A
    x, r, u = iterate.x, iterate.r, np.where(is_bound, ends, iterate.u)
    noise = np.where(is_free, EPS * (A.sizes @ np.abs(x)), np.inf)
    for count in range(1, _OFFERED[-1] + 1):
        g = r - program.softness * u
        g[np.abs(g) <= noise] = 0.0
        move = iterate.step.solve(g, 0.0, -A.exact_imbalance(u, program.cost))
        x, u = x + move.x, np.where(is_bound, u, u + move.u)
        if count in _OFFERED:
            yield Point(_snapped(program, x, is_free), u.clip(program.low, program.high))
        r = A.exact_residuals(program.target, x)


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
