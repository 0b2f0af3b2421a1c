"""Steps that reduce Σ w·(r − Δf)² within a curve's bounds, for weights w that sum to 1.

With the Jacobian J, a step solves (JᵀWJ + λ·D⁻²)·step = JᵀW·r. Gauss and Newton's has λ = 0.
Levenberg and Marquardt's has the least λ for which ‖D⁻¹·step‖ ≤ 1, with a diagonal D that says how
far the linearised model is trusted.
"""

import math

import numpy as np

from cvx_robust.estimators.limits import LEAST_SCALE
from cvx_robust.estimators.nonlinear.curves import Curve, Point
from cvx_robust.numerics.arrays import EPS, Floats, Indices
from cvx_robust.numerics.compiling import allocating_kernel, kernel
from cvx_robust.numerics.linear import clip, dot, factorise, substitute

RCOND = 1e-9  # singular values under this share of the largest are the differences' error

_WEAK = 1e-6  # of its diagonal entry: a pivot too small for normal equations, or for a rough J
_ENOUGH_GAIN = 1e-3  # relative: the weights change after each solve, so it need not be exact
_SOLVED = 0.1  # of the cost: a full step that keeps its promise so well leaves little to gain
_SECANT = 0.3  # of the change in f: after a smaller miss, Broyden's update will do for a rough J
_INSIDE = 0.995  # of the way to a bound: on it, a height or a width of 0 may leave f flat
_EXACT = 1e-14  # so that SciPy does not stop early

Trial = tuple[Floats, Floats]  # parameters, and f's values there


def gauss_newton(curve: Curve, point: Point, r: Floats, weights: Floats) -> tuple[Point, Floats]:
    """The linearisation, made precise if need be, and its weighted least-squares step."""
    step, low, high = np.empty(curve.p), curve.low - point.coef, curve.high - point.coef
    if _solve_inside(point.J.T, r, weights, low, high, step):
        return point, step
    point = curve.linearised(point.coef, values=point.values)
    root, units, size = np.sqrt(weights), column_sizes(point.J, weights), rms(r, weights) or 1.0
    A, target, units = point.J / units * root[:, None], r * root / size, size / units
    step, low, high = np.linalg.lstsq(A, target, rcond=RCOND)[0], low / units, high / units
    if (step < low).any() or (step > high).any():
        from scipy.optimize import lsq_linear

        step = lsq_linear(A, target, (low, high), method="bvls", tol=_EXACT).x
    return point, step * units


def descend(curve: Curve, point: Point, r: Floats, weights: Floats) -> Trial:
    """Better parameters, also where the Gauss-Newton step is too long."""
    reach, rows = linear_reach(curve, point, weights, rms(r, weights)), np.flatnonzero(weights)
    return levenberg_marquardt(curve, point, rows, r[rows], weights[rows], reach, 30)


@np.errstate(all="ignore")
def levenberg_marquardt(
    curve: Curve, point: Point, rows: Indices, r: Floats, weights: Floats, reach: Floats, tries: int
) -> Trial:
    """The parameters after some steps, the first of about `reach`. Only `rows` have r and w."""
    coef, fitted, Jt = point.coef, point.values, point.J.T.take(rows, 1)
    cost, radius = rms(r, weights) ** 2, math.sqrt(curve.p)
    for turn in range(1, tries + 1):
        trial = coef.copy()
        promised, length = _move(trial, Jt, r, weights, reach, radius, curve.low, curve.high)
        if not promised > 0:
            break
        values = curve.values(trial)
        after = r - (values[rows] - fitted[rows])
        gain = cost - rms(after, weights) ** 2 if abs(values).max() < 1 / LEAST_SCALE else -math.inf
        if gain > 0:
            step, change = trial - coef, r - after
            coef, fitted, r, cost = trial, values, after, cost - gain
            solved = length < 0.9 * radius and abs(gain - promised) < _SOLVED * cost
            if solved or 0.25 * promised < gain < _ENOUGH_GAIN * cost or turn == tries:
                break
            miss = change - step @ Jt
            if point.rough and rms(miss, weights) < _SECANT * rms(change, weights):
                Jt += (step / reach / (reach * length**2))[:, None] * miss
            else:
                Jt = curve.jacobian(coef, values, point.rough).T.take(rows, 1)
        if gain < 0.25 * promised:
            radius = length / 4
        elif gain > 0.75 * promised:
            radius = max(radius, 2 * length)
    return coef, fitted


def linear_reach(curve: Curve, point: Point, weights: Floats, size: float) -> Floats:
    """The move of each parameter that changes f by `size`, or less if f bends before that."""
    slopes, noise = column_sizes(point.J, weights, np.nan), rms(point.rounding, weights)
    reach = np.where(slopes > 0, (size or 1.0) / slopes, curve.steps)
    for j in np.flatnonzero(slopes > 0):
        for _ in range(40):
            coef, upwards = point.coef.copy(), curve.high[j] - point.coef[j] >= reach[j]
            coef[j] = max(coef[j] + (reach[j] if upwards else -reach[j]), curve.low[j])
            miss = curve.values(coef) - point.values - point.J[:, j] * (coef[j] - point.coef[j])
            if rms(miss, weights) <= 0.25 * slopes[j] * reach[j] + noise:
                break
            reach[j] /= 4
    return reach


def column_sizes(J: Floats, weights: Floats, if_zero: float = 1.0) -> Floats:
    """The `rms` of each column."""
    return np.array([rms(column, weights) or if_zero for column in J.T])


@kernel
def rms(values: Floats, weights: Floats) -> float:
    """The weighted root mean square."""
    return math.sqrt(_inner(values, values, weights))


@kernel
def _inner(a: Floats, b: Floats, weights: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += weights[i] * a[i] * b[i]
    return total


@allocating_kernel
def _normal_equations(Jt: Floats, r: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """JᵀWJ and JᵀW·r."""
    gram, downhill = np.empty((len(Jt), len(Jt))), np.empty(len(Jt))
    for j in range(len(Jt)):
        downhill[j] = _inner(Jt[j], r, weights)
        for k in range(j + 1):
            gram[j, k] = gram[k, j] = _inner(Jt[j], Jt[k], weights)
    return gram, downhill


@allocating_kernel
def _solve_inside(
    Jt: Floats, r: Floats, weights: Floats, low: Floats, high: Floats, step: Floats
) -> bool:
    """The undamped step, and whether it is accurate and within the bounds."""
    (gram, downhill), factor = _normal_equations(Jt, r, weights), np.empty((len(Jt), len(Jt) + 1))
    sound = not factorise(gram, _WEAK, 1.0, factor)
    substitute(factor, downhill, step)
    for j in range(len(step)):
        sound &= low[j] <= step[j] <= high[j]
    return sound


@allocating_kernel
def _move(
    coef: Floats,
    Jt: Floats,
    r: Floats,
    weights: Floats,
    reach: Floats,
    radius: float,
    low: Floats,
    high: Floats,
) -> tuple[float, float]:
    """Add the damped step to `coef`. Returns the gain that it promises, and its length in reaches.

    A parameter is trusted no further than the bound that it heads for, as by Coleman and Li.
    """
    (gram, downhill), p = _normal_equations(Jt, r, weights), len(coef)
    units, z, spare, factor = np.empty(p), np.empty(p), np.empty(p), np.empty((p, p + 1))
    scaled, right, damping = np.empty((p, p)), np.empty(p), 0.0
    for j in range(p):
        room = high[j] - coef[j] if downhill[j] > 0 else coef[j] - low[j]
        units[j] = min(radius * reach[j], room)
        right[j] = units[j] * downhill[j]
        for k in range(j + 1):
            scaled[j, k] = units[j] * gram[j, k] * units[k]
        damping += 4 * EPS * scaled[j, j]
    for _ in range(20):  # Newton's method on 1/‖z‖ = 1, which raises λ at each turn
        for j in range(p):
            scaled[j, j] += damping
        factorise(scaled, 0.0, np.inf, factor)
        substitute(factor, right, z)
        if not dot(z, z) > 1.1:
            break
        substitute(factor, z, spare)
        damping = (math.sqrt(dot(z, z)) - 1) * dot(z, z) / dot(z, spare)
    promised = length = 0.0
    for j in range(p):
        z[j] = clip(z[j] * units[j], _INSIDE * (low[j] - coef[j]), _INSIDE * (high[j] - coef[j]))
    for j in range(p):
        coef[j] += z[j]
        promised += z[j] * (2 * downhill[j] - dot(gram[j], z))
        length += (z[j] / reach[j]) ** 2
    return promised, math.sqrt(length)
