"""Mehrotra's predictor-corrector method for a sum of terms.

With r = target − A·x, a point is optimal if Aᵀu = cost and, for each row,

    r − softness·u = w − z,    z·(u − low) = w·(high − u) = 0,    z, w ≥ 0,

where z and w are how far the residual lies beyond the row's lower and upper kink. The method asks
the two products to equal μ, and lets μ fall. Newton's step for that is weighted least squares, with

    D = 1/max(softness + z/(u − low) + w/(high − u), δ).

So it is a reweighting: a row at a kink gets a large weight, and an outlier a small one. δ keeps the
weight of an equation finite. It slows the change of u, and does not move the optimum.

The slacks u − low and high − u are variables of their own, since u cannot hold their digits. An
infinite end has an infinite slack, and no excess.
"""

import math
import os

import numpy as np

from cvx_robust.irls.interior.steps import Move, Step
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.linear import add_multiple, clip
from cvx_robust.problems.program import Program, typical

_TO_THE_END = 0.9995  # the most of the way to an end that one step may go
_EQUATION = float(os.environ.get("K", 1e6))  # the weight of an equation, over that of a row at its kink
_RIDGE = float(os.environ.get("RIDGE", 1e-20))  # of a typical weight
_AT_KINK = 1e-10  # of its terms: a residual that an earlier run meant to be zero
_KAPPA = float(os.environ.get("KAPPA", 1e-4))
_TINY = 1e-300


class InteriorPoint:
    """The iterate. Line 0 of `slack` and `excess` is for the lower ends, and line 1 for the upper.

    `scale` is the distance to the optimum that is expected, in the program's units.
    """

    def __init__(self, program: Program, step: Step, start: Floats, least_scale: float = 0.0) -> None:
        self.program, self.step, self.x = program, step, start.copy()
        self.r = program.A.exact_residuals(program.target, start) if start.any() else program.target.copy()
        self.scale = scale = max(_expected_distance(program, start, self.r), least_scale)
        reach = scale * program.units.rows
        self.mu, self.level = _levels(program, reach, scale)
        self.u, self.slack, self.excess = np.empty(len(reach)), *np.empty((2, 2, len(reach)))
        ranges = program.low, program.high, program.softness
        self.n_ends = _centre(self.r, reach, ranges, self.mu, self.u, self.slack, self.excess)
        self.gentle = np.divide(self.level, reach, out=reach)  # a typical size of each row's u
        self._ridge = 1 / (scale * program.units.columns) ** 2
        self.weights, self._g, self._aims = *np.empty((2, len(reach))), np.empty((2, len(reach)))
        self.gap, self.infeasibility = self.mu * self.n_ends, 1.0

    def predict(self) -> Move:
        """Factorise here, and take the step that would make μ zero."""
        give = max(self.mu * bool(self.n_ends) / _EQUATION, self.level / self.step.stiffest)
        state = self.r, self.u, self.slack, self.excess
        _weigh(*state, self.program.softness, self.gentle, give, self.weights, self._g)
        self.ridge = self._ridge * max(_KAPPA * min(self.mu * bool(self.n_ends), self.level), _RIDGE * self.level)
        self.step.factorise(self.weights, self.ridge)
        predicted = self.step.solve(self._g, self.u, self.program.cost)
        *self._lengths_predicted, self.left = self._reach_of(predicted.u)
        return predicted

    def sharpen(self, factors: Floats | None) -> None:
        """Factorise with the weights times these factors, or with this point's own again."""
        weights = self.weights
        if factors is not None:
            least = self.level / self.step.stiffest / (self.gentle + np.abs(self.u)) ** 2
            weights = np.minimum(self.step.weights * factors, 1 / np.maximum(self.program.softness, least))
        if weights is not self.step.weights:
            self.step.factorise(weights, self.ridge)

    def advance(self, predicted: Move) -> None:
        """Correct the predicted step towards the central path, and go as far as the ends allow."""
        (primal, dual), left = self._lengths_predicted, self.left
        target = self.mu * min(left, 1.0) ** 3
        trust = min(1.0, float(os.environ.get("TRUST", 3)) * min(primal, dual))
        _aim(self.slack, self.excess, predicted.u, target, trust, self._aims, self._g)
        move = self.step.solve(self._g, self.u, self.program.cost)
        fastest = _excess_changes(self.slack, self.excess, move.u, self._aims)
        share = min(_TO_THE_END, max(float(os.environ.get("SH", 0.99)), 1 - left))
        primal, dual = self._lengths(*(rate / share for rate in fastest))
        self.x += primal * move.x
        add_multiple(self.r, -primal, move.fitted)
        add_multiple(self.u, dual, move.u)
        self.gap = _move_ends(self.slack, self.excess, move.u, self._aims, primal, dual)
        self.mu = self.gap / max(self.n_ends, 1)
        self.infeasibility *= 1 - min(primal, dual)
        if os.environ.get("TRACE"):
            print(f"mu {self.mu / self.level:.1e} p {primal:.3f} d {dual:.3f} left {left:.1e} inf {self.infeasibility:.1e} x {abs(self.x).max():.1e} u {abs(self.u).max():.1e} e {abs(self.program.A.moments(self.u) - self.program.cost).max():.1e} miss {abs(self.r - self.program.softness * self.u - self.excess[1] + self.excess[0]).max():.1e}")

    def _reach_of(self, du: Floats) -> tuple[float, float, float]:
        """The longest primal and dual steps, and the share of the gap that they would leave."""
        *fastest, first, second = _rates(self.slack, self.excess, du)
        primal, dual = self._lengths(*fastest)
        first, second = first / (self.gap or 1.0), second / (self.gap or 1.0)
        left = 1 + dual * first - primal * (1 + first) - primal * dual * (first + second)
        return primal, dual, max(left, 0.0)

    def _lengths(self, primal_rate: float, dual_rate: float) -> tuple[float, float]:
        primal, dual = 1 / max(primal_rate, 1.0), 1 / max(dual_rate, 1.0)
        both = min(primal, dual)  # unequal steps leave a part of r − softness·u unmet
        return (both, both) if both > float(os.environ.get("BOTH", 0.9)) else (primal, dual)


def _expected_distance(program: Program, x: Floats, r: Floats) -> float:
    """That to a typical row's kink, or to the furthest of the rows that cannot be outliers."""
    rows, units = program.constraints, program.units.rows
    broken = (program.violations(r) / units[rows]).max(initial=0.0)
    squares = np.flatnonzero(np.isinf(np.where(r > 0, program.high, program.low)) & ~program.is_constraint)
    stiffness = 1 / program.softness[squares]
    pulling = math.sqrt(stiffness @ r[squares] ** 2 / (stiffness @ units[squares] ** 2 or 1.0))
    usual = program.typical_target
    if x.any():
        usual = program.typical_distance(r * (np.abs(r) > _AT_KINK * (program.A.sizes @ np.abs(x)))) or usual
    return max(usual, float(broken), pulling)


def _levels(program: Program, reach: Floats, scale: float) -> tuple[float, float]:
    """The mean and the typical cost of a move by `reach`: the first μ, and its unit."""
    with np.errstate(divide="ignore"):
        slopes = np.minimum(program.rows.half_width, reach / program.softness)
    costs = np.append(slopes * reach, np.abs(program.cost) * scale * program.units.columns)
    costs = costs[(costs > 0) & (costs < np.inf)]
    return (float(costs.mean()), typical(costs)) if len(costs) else (1.0, 1.0)


@kernel
def _bits(value: float) -> int:
    """An integer that ranks as a positive number does. Only a maximum of integers vectorises."""
    return np.float64(value).view(np.int64)


@kernel
def _number(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@kernel
def _centre(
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
def _weigh(
    r: Floats,
    u: Floats,
    slack: Floats,
    excess: Floats,
    softness: Floats,
    gentle: Floats,
    give: float,
    weights: Floats,
    g: Floats,
) -> None:
    """D, with δ = give/size², where size is how large the row's u is or may become; and g."""
    for i in range(len(r)):
        size = gentle[i] + abs(u[i])
        barrier = excess[0, i] / slack[0, i] + excess[1, i] / slack[1, i]
        weights[i] = 1 / clip(softness[i] + barrier, give / (size * size), math.inf)
    for i in range(len(r)):
        g[i] = r[i] - softness[i] * u[i]


@kernel
def _rates(slack: Floats, excess: Floats, du: Floats) -> tuple[float, float, float, float]:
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
def _aim(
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
def _excess_changes(slack: Floats, excess: Floats, du: Floats, aims: Floats) -> tuple[float, float]:
    """Turn the aims into the excesses' changes. Returns the fastest falls, as `_rates` does."""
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
def _move_ends(
    slack: Floats, excess: Floats, du: Floats, changes: Floats, primal: float, dual: float
) -> float:
    """Take the step, and return the new sum of the products."""
    gap = 0.0
    for side in range(2):
        length, slacks, excesses, own = dual * (1 - 2 * side), slack[side], excess[side], changes[side]
        for i in range(len(du)):
            new_slack, new_excess = slacks[i] + length * du[i], excesses[i] + primal * own[i]
            slacks[i], excesses[i] = new_slack, new_excess
            gap += new_slack * new_excess if new_excess > 0 else 0.0
    return gap
