"""How the noise's size differs between rows: σ² = floor + slope·g, for the best of a few g.

Each g is a power of the fitted value, or 1/weight. They are compared by the likelihood of a normal
core with tails of density 1/|r|, under which an outlier costs the same whatever its row's σ.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.arrays import Floats, Mask, Matrix
from cvx_robust.kernels.compiling import kernel
from cvx_robust.kernels.order import quantile
from cvx_robust.scale import NORMAL_MAD, normal_moments_within

SAMPLE = 5000  # rows from which the noise is judged

_CORE = 3.0  # noise levels, beyond which a residual is priced as an outlier
_TRUNCATED = normal_moments_within(_CORE)[1] / normal_moments_within(_CORE)[0]
_HINT = 2.5  # standard errors of a correlation, from which a model is worth fitting
_CLEAR = 6.0  # the gain in −2 log likelihood that a model needs beyond log N
_SPARE = 6  # rows beyond the coefficients, with fewer of which the noise is taken as constant


class Growth(NamedTuple):
    """g = max(|fitted − origin|^power − least, 0) in a unit of its own; for power −1, 1/weight."""

    power: int = 0
    origin: float = 0.0
    unit: float = 1.0
    least: float = 0.0

    def of(self, fitted: Matrix, weights: Any) -> Matrix:
        """g for each row. `weights` are relative to the mean."""
        if self.power < 0:
            return fitted * 0 + 1 / np.maximum(weights, 1e-100)
        size = np.minimum(abs(fitted - self.origin) / self.unit, 1e50)
        return np.maximum(size**self.power - self.least, 0.0)


class Noise(NamedTuple):
    """The standard deviation of a row's noise is scale·√(floor + slope·g).

    Its median lies shift + tilt·fitted from the fit, which is 0 but for a quantile.
    """

    scale: float
    floor: float = 1.0
    slope: float = 0.0
    growth: Growth = Growth()
    shift: float = 0.0
    tilt: float = 0.0

    @property
    def is_even(self) -> bool:
        """Whether all rows have the same noise."""
        return not self.slope

    def level(self, fitted: Matrix, weights: Any = 1.0) -> Any:
        """The standard deviation at these fitted values and relative weights."""
        if self.is_even:
            return self.scale * math.sqrt(self.floor)
        return self.scale * np.sqrt(self.floor + self.slope * self.growth.of(fitted, weights))

    def centre(self, fitted: Matrix) -> Any:
        """The median of the residuals at these fitted values."""
        return self.shift + self.tilt * fitted if self.tilt else self.shift

    def __str__(self) -> str:
        if self.is_even:
            return "constant noise"
        if self.growth.power < 0:
            return "noise whose variance grows with 1/weight"
        power, origin = self.growth[:2]
        size = f"|fitted {'-+'[origin < 0]} {abs(origin):.4g}|" if origin else "|fitted|"
        return f"noise whose variance grows with {size}{'²' * (power == 2)}"


class Residuals(NamedTuple):
    """What the noise is judged from. `resolution` is the least standard deviation that y shows."""

    r: Floats
    fitted: Floats
    counts: Floats
    weights: Any
    rank: float
    resolution: float

    def at(self, rows: Mask) -> "Residuals":
        """Some of the rows."""
        weights = self.weights if np.isscalar(self.weights) else self.weights[rows]
        return Residuals(self.r[rows], self.fitted[rows], self.counts[rows], weights, *self[4:])


class Judged(NamedTuple):
    """A noise model and its −2 log likelihood, which includes the charge for its growth."""

    noise: Noise
    cost: float


def uneven_noise(found: Residuals) -> Noise | None:
    """The best model in which the noise grows, if it is clearly better than constant noise."""
    best = best_growth(found)
    return best.noise if best is not None and best.cost < even_noise(found).cost else None


def even_noise(found: Residuals) -> Judged:
    """The best constant noise."""
    return _judged(found, Growth())


def charge(n: float) -> float:
    """The gain in −2 log likelihood that counts as clear evidence among n rows."""
    return math.log(n) + _CLEAR


def hints_at_growth(found: Residuals) -> bool:
    """A quick test, which `uneven_noise` implies."""
    return bool(_hinted(found))


def best_growth(found: Residuals) -> Judged | None:
    """The best of the models at which the residuals hint."""
    growths = _hinted(found)
    return min((_judged(found, g) for g in growths), key=lambda each: each.cost, default=None)


def _typical(found: Residuals) -> float:
    return max(quantile(np.abs(found.r), 0.5, found.counts) / NORMAL_MAD, found.resolution, 1e-150)


def _hinted(found: Residuals) -> list[Growth]:
    """The growths with which the squared residuals, cut off at two scales, are correlated."""
    fitted, counts = found.fitted, found.counts
    if counts.sum() < found.rank + _SPARE:
        return []
    low, high = float(fitted.min()), float(fitted.max())
    growths = [] if np.isscalar(found.weights) else [Growth(-1)]
    if high - low > 1e-9 * max(abs(low), abs(high)):
        growths += [Growth(k, origin, high - low) for origin in (0.0, low, high) for k in (1, 2)]
    sizes, typical, n = np.abs(found.r), _typical(found), counts.sum()
    hinted = []
    for growth in growths:
        # A few rows of tiny weight would be all that a correlation with 1/weight sees.
        g = np.log(growth.of(fitted, found.weights)) if growth.power < 0 else fitted
        shape = (0.0, 0) if growth.power < 0 else (growth.origin, growth.power)
        if _correlation(g, *shape, sizes, typical, counts) * math.sqrt(n) > _HINT:
            hinted.append(growth)
    # The quietest rows share one level, or those that the fit passes through would set it.
    share = min(max(2 * found.rank / n, 0.02), 0.5)
    return [
        each._replace(least=quantile(each.of(fitted, 1.0), share, counts) * (each.power > 0))
        for each in hinted
    ]


def _judged(found: Residuals, growth: Growth) -> Judged:
    """The better of the local optima from a quiet start and from a loud one."""
    r, counts, scale = found.r, found.counts, _typical(found)
    least, n = max((found.resolution / scale) ** 2, 1e-30), float(counts.sum())
    squares = np.minimum(np.abs(r) / scale, 1e50) ** 2 + least / 2  # spread over their step
    loud = max(quantile(squares, 0.9, counts), 1.0)
    g, starts = np.zeros(len(r)), [(1.0, 0.0), (loud, 0.0)]
    if growth.power:
        g = growth.of(found.fitted, found.weights)
        quiet, top = g <= quantile(g, 0.2, counts), g > 0.25 * g.max()
        upper = g >= quantile(g, 0.5, counts)
        floor = quantile(squares[quiet], 0.5, counts[quiet]) / NORMAL_MAD**2
        ratios = squares / np.maximum(g, 1e-100) / NORMAL_MAD**2
        starts = [
            (floor, quantile(ratios[rows], 0.5, counts[rows]))
            for rows in (top, upper & (g > 0))
            if rows.any()
        ] or starts
    cost, floor, slope = min(_settle(g, squares, counts, a, b, least) for a, b in starts)
    cost += 2 * n * math.log(scale)
    if growth.power:  # where the weights explain the noise about as well, they are preferred
        cost += charge(n) * (1 if growth.power < 0 or np.isscalar(found.weights) else 1.5)
    return Judged(Noise(scale * math.sqrt(n / max(n - found.rank, 1)), floor, slope, growth), cost)


@kernel
def _correlation(
    values: Floats, origin: float, power: int, sizes: Floats, scale: float, counts: Floats
) -> float:
    """Of min(size/scale, 2)² with |value − origin|^power, or for power 0 with the value."""
    n = sum_g = sum_v = gg = vv = gv = 0.0
    first = values[0] if power == 0 else abs(values[0] - origin) ** power
    for i in range(len(values)):
        distance = abs(values[i] - origin)
        g = (values[i] if power == 0 else distance if power == 1 else distance * distance) - first
        v, count = min(sizes[i] / scale, 2.0) ** 2, counts[i]
        n, sum_g, sum_v = n + count, sum_g + count * g, sum_v + count * v
        gg, vv, gv = gg + count * g * g, vv + count * v * v, gv + count * g * v
    spreads = math.sqrt(max(gg - sum_g**2 / n, 0.0)) * math.sqrt(max(vv - sum_v**2 / n, 0.0))
    return (gv - sum_g * sum_v / n) / spreads if spreads > 0 else 0.0


@kernel
def _settle(
    g: Floats, squares: Floats, counts: Floats, floor: float, slope: float, least: float
) -> tuple[float, float, float]:
    """Fisher scoring on the rows in the core. Returns the cost, the floor and the slope."""
    floor = max(floor, least)
    for _ in range(30):
        s0 = s1 = s2 = t0 = t1 = 0.0
        for i in range(len(g)):
            variance = floor + slope * g[i]
            weight = counts[i] * (squares[i] <= _CORE**2 * variance) / variance**2
            target = squares[i] / _TRUNCATED
            s0, s1, s2 = s0 + weight, s1 + weight * g[i], s2 + weight * g[i] * g[i]
            t0, t1 = t0 + weight * target, t1 + weight * g[i] * target
        if not s0 > 0:
            break
        spread = s2 - s1 * s1 / s0
        new_slope = max((t1 - s1 * t0 / s0) / spread, slope / 4) if spread > 1e-12 * s2 else slope
        new_floor = (t0 - new_slope * s1) / s0
        if new_floor < max(floor / 4, least):
            new_floor = max(floor / 4, least)
            new_slope = max((t1 - new_floor * s1) / s2, slope / 4) if s2 > 0 else slope
        moved = abs(new_floor - floor) > 1e-3 * floor or abs(new_slope - slope) > 1e-3 * slope
        floor, slope = new_floor, new_slope
        if not moved:
            break
    cost = 0.0
    for i in range(len(g)):
        variance = floor + slope * g[i]
        inside = min(squares[i] / variance, _CORE**2)
        cost += counts[i] * (inside + math.log(max(variance, squares[i] / _CORE**2)))
    return cost, floor, slope
