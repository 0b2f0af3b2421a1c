"""The passes over the rows and their two ends that `method.py` describes."""

import math

import numpy as np

from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.linear import clip

_TINY = 1e-300  # what keeps the excess of an infinite end from dividing by zero


@kernel
def _bits(value: float) -> int:
    """An integer that ranks as a positive number does. Only a maximum of integers vectorises."""
    return np.float64(value).view(np.int64)  # type: ignore[return-value]


@kernel
def _number(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@kernel
def centre(
    r: Floats,
    reach: Floats,
    ranges: tuple[Floats, Floats, Floats],
    mu: float,
    u: Floats,
    slack: Floats,
    excess: Floats,
) -> int:
    """Put each row on its central path, as if far ends were at a fair distance. Counts the ends."""
    low, high, softness = ranges
    n_ends = 0
    for i in range(len(r)):
        fair = 2 * mu / reach[i] if math.isinf(high[i] - low[i]) else math.inf
        fair = min(fair, 2 * math.sqrt(mu / softness[i])) if softness[i] else fair
        bottom, top = max(low[i], -fair), min(high[i], fair)
        half = (top - bottom) / 2
        beyond = r[i] - min(max(r[i], softness[i] * bottom), softness[i] * top)
        tilt = abs(beyond) * half / mu
        root = math.hypot(1.0, tilt)
        near = half * (1 + 1 / (root + tilt)) / (1 + root)
        if math.isinf(high[i] if beyond > 0 else low[i]):
            near = half
        above, below = (2 * half - near, near) if beyond > 0 else (near, 2 * half - near)
        u[i] = top - below if beyond > 0 else bottom + above
        slack[0, i], slack[1, i] = above + (bottom - low[i]), below + (high[i] - top)
        for side in range(2):
            excess[side, i] = mu / slack[side, i]
            n_ends += slack[side, i] < math.inf
    return n_ends


@kernel
def weigh(
    u: Floats,
    slack: Floats,
    excess: Floats,
    softness: Floats,
    units: Floats,
    gives: tuple[float, float, float],
    weights: Floats,
) -> None:
    """D. A row's gentle u is gives[0] over its unit. Of the two bounds on δ, one falls with μ."""
    for i in range(len(u)):
        gentle = gives[0] / units[i]
        size = gentle + abs(u[i])  # how large u is, or may soon become
        least = clip(gives[1] * gentle, gives[2] * size, math.inf) / (size * size * gentle)
        barrier = excess[0, i] / slack[0, i] + excess[1, i] / slack[1, i]
        weights[i] = 1 / clip(softness[i] + barrier, least, math.inf)


@kernel
def rates(slack: Floats, excess: Floats, du: Floats) -> tuple[float, float, float, float]:
    """The fastest relative fall of an excess and of a slack; and Σ gap·q and Σ gap·q².

    Here q is a slack's relative change. In the predicted step, that of its excess is −1 − q.
    """
    primal, dual, first, second = 0, 0, 0.0, 0.0
    for side in range(2):
        sign, slacks, excesses = 1.0 - 2 * side, slack[side], excess[side]
        for i in range(len(du)):
            q = sign * du[i] / slacks[i]
            primal, dual = max(primal, _bits(1 + q)), max(dual, _bits(-q))
            first += sign * du[i] * excesses[i]
            second += sign * du[i] * excesses[i] * q
    return _number(primal), _number(dual), first, second


@kernel
def aim(
    slack: Floats, excess: Floats, du: Floats, target: float, trust: float, aims: Floats, g: Floats
) -> None:
    """The excess that would make each product `target`, less the predicted step's second order."""
    for side in range(2):
        sign, slacks, excesses, own = 1.0 - 2 * side, slack[side], excess[side], aims[side]
        for i in range(len(du)):
            inverse = 1.0 / slacks[i]
            q = sign * du[i] * inverse
            own[i] = target * inverse + trust * excesses[i] * q * (1 + q)
            g[i] += sign * own[i]


@kernel
def excess_changes(slack: Floats, excess: Floats, du: Floats, aims: Floats) -> tuple[float, float]:
    """Turn the aims into the excesses' changes. Returns the fastest falls, as `rates` does."""
    primal, dual = 0, 0
    for side in range(2):
        sign, slacks, excesses, own = 1.0 - 2 * side, slack[side], excess[side], aims[side]
        for i in range(len(du)):
            q = sign * du[i] / slacks[i]
            own[i] -= excesses[i] * (1 + q)
            primal = max(primal, _bits(-own[i] / (excesses[i] + _TINY)))
            dual = max(dual, _bits(-q))
    return _number(primal), _number(dual)


@kernel
def move_ends(
    slack: Floats, excess: Floats, du: Floats, changes: Floats, primal: float, dual: float
) -> float:
    """Take the step, and return the new sum of the products."""
    gap = 0.0
    for side in range(2):
        length, slacks, excesses, own = (
            dual * (1 - 2 * side),
            slack[side],
            excess[side],
            changes[side],
        )
        for i in range(len(du)):
            new_slack, new_excess = slacks[i] + length * du[i], excesses[i] + primal * own[i]
            slacks[i], excesses[i] = new_slack, new_excess
            gap += new_slack * new_excess if new_excess > 0 else 0.0
    return gap
