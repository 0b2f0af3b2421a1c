"""How the noise's size differs between rows: σ² = floor + slope·g, for the best of a few g.

Each g is a power of the fitted value, or 1/weight. They are compared by the likelihood of a normal
core with tails of density 1/|r|, under which an outlier costs the same whatever its row's σ. Where
the core ends may depend on the `Tail`: the more outliers resemble a row, the sooner it is one.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.estimators.limits import LEAST_DIVISOR, LEAST_FACTOR, LEAST_SCALE, MOST_SCALES
from cvx_robust.numerics.arrays import Floats, Indices, Mask, Matrix
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.order import quantile
from cvx_robust.problems.scales import NORMAL_MAD, normal_moments_within

SAMPLE = 5000  # rows from which the noise is judged

_CORE = 3.0  # noise levels, beyond which a residual is priced as an outlier
_TRUNCATED = normal_moments_within(_CORE)[1] / normal_moments_within(_CORE)[0]
_ANY_SIZE = 0.1  # the density of log |r| on either side, for an outlier of unknown kind
_HINT = 2.75  # standard errors of a rise in the residuals, from which a model is worth fitting
_CLEAR = 6.0  # the gain in −2 log likelihood that a model needs beyond log N
_FAR = 4.0  # noise levels, beyond which a residual is surely an outlier
_SPARE = 6  # rows beyond the coefficients, with fewer of which the noise is taken as constant
_NO_SPREAD = 1e-9  # a spread, in units of its terms, that is only rounding error
_COLLINEAR = 1e-12  # of Σ g²: with less variance, g cannot be told from the floor
_LEAST_VARIANCE = 1e-30  # in squared scales: about the square of the rounding error
_SETTLED = 1e-3  # relative: far less than the sampling error of a variance


class Growth(NamedTuple):
    """g = max(|fitted − origin|^power − least, 0) in a unit of its own; for power −1, 1/weight."""

    power: int = 0
    origin: float = 0.0
    unit: float = 1.0
    least: float = 0.0

    def of(self, fitted: Matrix, weights: Any) -> Matrix:
        """g for each row. `weights` are relative to the mean."""
        if self.power < 0:
            return fitted * 0 + 1 / np.maximum(weights, LEAST_FACTOR)
        size = np.minimum(abs(fitted - self.origin) / self.unit, MOST_SCALES)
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
        power, origin = self.growth.power, self.growth.origin
        size = f"|fitted {'-+'[origin < 0]} {abs(origin):.4g}|" if origin else "|fitted|"
        return f"noise whose variance grows with {size}{'²' * (power == 2)}"


class Tail(NamedTuple):
    """The outliers `seen` in n rows: the share above the fit, and the law of their log |r|."""

    n: float
    seen: float = 0.0
    above: float = 0.5
    centre: float = 0.0
    spread: float = 1.0

    def cores(self, r: Floats) -> Floats:
        """The squared number of noise levels from which each residual is likelier an outlier."""
        z = (np.log(np.abs(r) + LEAST_DIVISOR) - self.centre) / self.spread
        side = np.where(r > 0, self.above, 1 - self.above)
        alike = side * np.exp(-(z**2) / 2) / (self.spread * math.sqrt(2 * math.pi))
        # Most outliers resemble those that were seen, and the others may have any size.
        density = (0.75 * self.seen * alike + (0.25 * self.seen + 1) * _ANY_SIZE) / self.n
        price = np.maximum(-np.log(2 * math.pi * density**2), 1.0)
        return np.clip(price + np.log(price + np.log(price)), 2.0**2, _FAR**2)  # c − log c = price


class Residuals(NamedTuple):
    """What the noise is judged from. `resolution` is the least standard deviation that y shows."""

    r: Floats
    fitted: Floats
    counts: Floats
    weights: Any
    rank: float
    resolution: float
    tail: Tail | None = None

    def cores(self) -> Floats:
        """The squared number of noise levels from which each residual is priced as an outlier."""
        return np.full(len(self.r), _CORE**2) if self.tail is None else self.tail.cores(self.r)

    def at(self, rows: Mask) -> "Residuals":
        """Some of the rows."""
        weights = self.weights if np.isscalar(self.weights) else self.weights[rows]
        r, fitted, counts = self.r[rows], self.fitted[rows], self.counts[rows]
        return self._replace(r=r, fitted=fitted, counts=counts, weights=weights)


class Judged(NamedTuple):
    """A noise model and its −2 log likelihood, which includes the charge for its growth."""

    noise: Noise
    cost: float


def uneven_noise(found: Residuals) -> Noise | None:
    """The best model in which the noise grows, if it is clearly better than constant noise."""
    head_start = charge(found.counts.sum()) / 2
    noise = likeliest(even_noise(found), growing_noises(found), head_start).noise
    return None if noise.is_even else noise


def likeliest(even: Judged, grown: Iterable[Judged], head_start: float) -> Judged:
    """The model of least cost. The weights get a head start, as far as they beat constant noise."""

    def favoured(each: Judged) -> Judged:
        lead = min(max(even.cost - each.cost, 0.0), head_start)
        return each._replace(cost=each.cost - lead * (each.noise.growth.power < 0))

    return min([even, *map(favoured, grown)], key=lambda each: each.cost)


def even_noise(found: Residuals) -> Judged:
    """The best constant noise."""
    return _judged(found, Growth())


def charge(n: float) -> float:
    """The gain in −2 log likelihood that counts as clear evidence among n rows."""
    return math.log(n) + _CLEAR


def hints_at_growth(found: Residuals) -> bool:
    """A quick test, which `uneven_noise` implies."""
    return bool(_hinted(found))


def growing_noises(found: Residuals) -> list[Judged]:
    """The best model for each growth at which the residuals hint."""
    return [_judged(found, growth) for growth in _hinted(found)]


def restricted_cost(found: Residuals, noise: Noise, J: Floats) -> float:
    """The cost by the restricted likelihood, of a fit with the Jacobian J.

    A fit can pass through its few loud rows. The plain likelihood takes that for evidence that
    they are quiet, and this one does not.
    """
    sizes, counts = np.hypot(found.r, found.resolution / math.sqrt(2)), found.counts
    levels = np.maximum(noise.level(found.fitted, found.weights), sizes / np.sqrt(found.cores()))
    cost = counts @ ((sizes / levels) ** 2 + 2 * np.log(levels))
    # log det JᵀV⁻¹J − log det JᵀJ, in a form that holds where a parameter has lost its effect
    factors = np.linalg.qr(_basis(J, counts, levels) * levels[:, None])[1].diagonal()
    return float(cost - 2 * np.log(np.abs(factors)).sum())


def tail_of(found: Residuals, noise: Noise) -> Tail:
    """The outliers that this noise leaves. They show how readily other rows may be outliers."""
    out = np.abs(found.r) > _FAR * noise.level(found.fitted, found.weights)
    n, r, counts = float(found.counts.sum()), found.r[out], found.counts[out]
    if not out.any():
        return Tail(n)
    count, sizes = float(counts.sum()), np.log(np.abs(r))
    centre = quantile(sizes, 0.5, counts)
    spread = max(quantile(np.abs(sizes - centre), 0.5, counts) / NORMAL_MAD, 0.5)
    return Tail(n, count, float(counts @ (r > 0) + 1) / (count + 2), centre, spread)


def without_leverage(found: Residuals, noise: Noise, J: Floats) -> Residuals:
    """Each residual at its size before the fit shrank it, and counted as far as it was free."""
    levels = noise.level(found.fitted, found.weights)
    levels = np.maximum(levels, np.abs(found.r) / _CORE)
    basis = _basis(J, found.counts, levels)
    free = np.maximum(1 - (basis**2).sum(axis=1) / found.counts, 0.01)
    return found._replace(r=found.r / np.sqrt(free), counts=found.counts * free)


def _basis(J: Floats, counts: Floats, levels: Floats) -> Floats:
    return np.linalg.qr(J * (np.sqrt(counts) * levels.min() / levels)[:, None])[0]


def _typical(found: Residuals) -> float:
    return max(
        quantile(np.abs(found.r), 0.5, found.counts) / NORMAL_MAD, found.resolution, LEAST_SCALE
    )


def _hinted(found: Residuals) -> list[Growth]:
    """The growths in whose order the squared residuals, cut off at two scales, rise."""
    fitted, counts = found.fitted, found.counts
    if round(counts.sum()) < found.rank + _SPARE:
        return []
    low, high = float(fitted.min()), float(fitted.max())
    growths = [] if np.isscalar(found.weights) else [Growth(-1)]
    if high - low > _NO_SPREAD * max(abs(low), abs(high)):
        growths += [Growth(1, origin, high - low) for origin in (0.0, low, high)]
    sizes, n, hinted = np.abs(found.r) / _typical(found), counts.sum(), []
    # Far rows may be the loud ones, or outliers that hide the rise: look with them and without.
    squares, views = np.minimum(sizes, 2.0) ** 2, (counts, counts * (sizes < _FAR))
    for growth in growths:
        g = growth.of(fitted, found.weights)
        order = np.argsort(g)
        if any(_rise(g, order, squares, view) > _HINT for view in views):
            hinted += [growth] if growth.power < 0 else [growth, growth._replace(power=2)]
    # The quietest rows share one level, or those that the fit passes through would set it.
    share = min(max(2 * found.rank / n, 0.02), 0.5)
    return [
        each._replace(least=quantile(each.of(fitted, 1.0), share, counts) * (each.power > 0))
        for each in hinted
    ]


def _judged(found: Residuals, growth: Growth) -> Judged:
    """The best of the local optima from quiet starts and loud ones."""
    r, counts, scale = found.r, found.counts, _typical(found)
    least, n = max((found.resolution / scale) ** 2, _LEAST_VARIANCE), float(counts.sum())
    squares = np.minimum(np.abs(r) / scale, MOST_SCALES) ** 2 + least / 2  # spread over their step
    loud = max(quantile(squares, 0.9, counts), 1.0)
    g, starts = np.zeros(len(r)), [(1.0, 0.0), (loud, 0.0)]
    if growth.power:
        g = growth.of(found.fitted, found.weights)
        quiet, top = g <= quantile(g, 0.2, counts), g > 0.25 * g.max()
        upper = g >= quantile(g, 0.5, counts)
        floor = quantile(squares[quiet], 0.5, counts[quiet]) / NORMAL_MAD**2
        ratios = squares / np.maximum(g, LEAST_FACTOR) / NORMAL_MAD**2
        starts = [
            (floor, quantile(ratios[rows], 0.5, counts[rows]))
            for rows in (top, upper & (g > 0))
            if rows.any()
        ] or starts
        starts.append((starts[0][0], starts[0][1] / 30))  # half of a few loud rows may be outliers
    cores = found.cores()
    cost, floor, slope = min(_settle(g, squares, cores, counts, a, b, least) for a, b in starts)
    cost += 2 * n * math.log(scale) + (charge(n) if growth.power else 0.0)
    return Judged(Noise(scale * math.sqrt(n / max(n - found.rank, 1)), floor, slope, growth), cost)


@kernel
def _rise(g: Floats, order: Indices, values: Floats, counts: Floats) -> float:
    """The most standard errors by which the values beyond some g exceed the others.

    Only the order of g matters, so it sees a few loud rows as well as a rise over many decades.
    """
    n = total = squares = 0.0
    for i in order:
        n, total = n + counts[i], total + counts[i] * values[i]
        squares += counts[i] * values[i] ** 2
    variance, below, lack, most = squares / n - (total / n) ** 2, 0.0, 0.0, 0.0
    for k in range(len(order) - 1):
        i = order[k]
        below, lack = below + counts[i], lack + counts[i] * (total / n - values[i])
        spread = variance * below * (1 - below / n)
        if g[order[k + 1]] > g[i] and spread > _NO_SPREAD:
            most = max(most, lack / math.sqrt(spread))
    return most


@kernel
def _settle(
    g: Floats,
    squares: Floats,
    cores: Floats,
    counts: Floats,
    floor: float,
    slope: float,
    least: float,
) -> tuple[float, float, float]:
    """Fisher scoring on the rows in the core. Returns the cost, the floor and the slope."""
    floor = max(floor, least)
    for _ in range(30):
        s0 = s1 = s2 = t0 = t1 = 0.0
        for i in range(len(g)):
            variance = floor + slope * g[i]
            weight = counts[i] * (squares[i] <= cores[i] * variance) / variance**2
            target = squares[i] / _TRUNCATED
            s0, s1, s2 = s0 + weight, s1 + weight * g[i], s2 + weight * g[i] * g[i]
            t0, t1 = t0 + weight * target, t1 + weight * g[i] * target
        if not s0 > 0:
            break
        spread = s2 - s1 * s1 / s0
        new_slope = (
            max((t1 - s1 * t0 / s0) / spread, slope / 4) if spread > _COLLINEAR * s2 else slope
        )
        new_floor = (t0 - new_slope * s1) / s0
        if new_floor < max(floor / 4, least):
            new_floor = max(floor / 4, least)
            new_slope = max((t1 - new_floor * s1) / s2, slope / 4) if s2 > 0 else slope
        moved = abs(new_floor - floor) > _SETTLED * floor
        moved |= abs(new_slope - slope) > _SETTLED * slope
        floor, slope = new_floor, new_slope
        if not moved:
            break
    cost = 0.0
    for i in range(len(g)):
        variance = floor + slope * g[i]
        inside = min(squares[i] / variance, cores[i])
        cost += counts[i] * (inside + math.log(max(variance, squares[i] / cores[i])))
    return cost, floor, slope
