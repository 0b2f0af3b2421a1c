"""Each loss's formulas, written once: ρ(u), the weight ψ(u)/u, and ψ′(u). Here t = |u|/c."""

import math

import numpy as np

from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.compiling import kernel

HUBER, FAIR, LP, CAUCHY, WELSCH, TUKEY, GEMAN_MCCLURE, HAMPEL, ANDREWS, SKIP, RANDOM = range(11)
RHO, WEIGHT, CURVATURE = range(3)

Constants = tuple[float, float, float]  # only Hampel's loss uses more than the first

_SMALLEST = 1e-10  # Lp's weight is infinite at 0


@kernel
def tukey(t: float) -> tuple[float, float, float]:
    """Tukey's bisquare with c = 1."""
    square = min(t * t, 1.0)
    rest = 1.0 - square
    return square * (1.0 + rest + rest * rest) / 6.0, rest * rest, rest * (1.0 - 5.0 * square)


@kernel
def _hampel(t: float, flat: float, end: float) -> tuple[float, float, float]:
    """Linear to 1, flat to `flat`, and down to zero at `end`."""
    falling = min(max(t, flat), end)
    height = (end - falling) / (end - flat)
    inner = min(t, 1.0)
    rho = inner * (min(t, flat) - inner / 2) + (falling - flat) * (1.0 + height) / 2
    return rho, height / max(t, 1.0), (t <= 1.0) - (flat < t < end) / (end - flat)


@kernel
def unit_terms(kind: int, t: float, constants: Constants) -> tuple[float, float, float]:
    if kind == FAIR:
        return t - math.log1p(t), 1.0 / (1.0 + t), 1.0 / (1.0 + t) ** 2
    if kind == LP:
        power = constants[0]
        weight = max(t, _SMALLEST) ** (power - 2.0)
        return t**power / power, weight, (power - 1.0) * weight
    if kind == HAMPEL:
        return _hampel(t, constants[1] / constants[0], constants[2] / constants[0])
    if kind == ANDREWS:
        if t >= math.pi:
            return 2.0, 0.0, 0.0
        return 2.0 * math.sin(t / 2) ** 2, math.sin(t) / t if t else 1.0, math.cos(t)
    square = min(t * t, 1e300)
    if kind == WELSCH:
        weight = math.exp(-square)
        return -math.expm1(-square) / 2, weight, (1.0 - 2.0 * square) * weight
    if kind == RANDOM:  # Schuster's eq. 19: beyond the threshold, a row's variance is its r²
        weight = 1.0 / (square * constants[0] ** 2)
        outer = 0.5 + np.log(t) / constants[0] ** 2, weight, -weight
        return (square / 2, 1.0, 1.0) if t <= 1.0 else outer
    inverse = 1.0 / (1.0 + square)
    if kind == CAUCHY:
        return math.log1p(square) / 2, inverse, (2.0 * inverse - 1.0) * inverse
    return square * inverse / 2, inverse**2, (4.0 * inverse - 3.0) * inverse**2


@kernel
def huber(t: float) -> tuple[float, float, float]:
    inner = min(t, 1.0)
    return inner * (t - inner / 2), 1.0 / max(t, 1.0), 1.0 if t <= 1.0 else 0.0


@kernel
def skip(t: float) -> tuple[float, float, float]:
    inside = 1.0 if t <= 1.0 else 0.0
    return min(t, 1.0) ** 2 / 2, inside, inside


@kernel
def evaluate(kind: int, constants: Constants, term: int, u: Floats, out: Floats) -> None:
    """out = one `term` of the loss at u. The two may be the same array."""
    c = 1.0 if kind == LP else constants[0]
    inverse, unit = 1.0 / c, c * c if term == RHO else 1.0
    # The default losses have loops of their own, which vectorise.
    if kind == TUKEY and term == WEIGHT:
        for i in range(len(u)):
            out[i] = tukey(u[i] * inverse)[WEIGHT]
    elif kind == HUBER and term == WEIGHT:
        for i in range(len(u)):
            out[i] = huber(abs(u[i]) * inverse)[WEIGHT]
    else:
        for i in range(len(u)):
            t = abs(u[i]) * inverse
            if kind == TUKEY:
                terms = tukey(t)
            elif kind == HUBER:
                terms = huber(t)
            elif kind == SKIP:
                terms = skip(t)
            else:
                terms = unit_terms(kind, t, constants)
            out[i] = unit * terms[term]


def evaluated(kind: int, constants: Constants, term: int, u: object) -> Floats:
    """`evaluate` for a number or an array of any shape."""
    values = np.array(u, dtype=float, order="C")
    flat = values.reshape(-1)
    evaluate(kind, constants, term, flat, flat)
    return values[()]
