"""The default covariance of a regression quantile: a sandwich whose bread sums densities.

The average density at the quantile comes from the spacing of the residuals around it (Siddiqui),
and how it differs between rows from the noise model and a kernel (Powell).
"""

from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvx_robust.data import rounding
from cvx_robust.estimators.inference.sums import (
    TIED_QUANTILE,
    Covariance,
    Linearised,
    NoCovariance,
    Sums,
    epanechnikov,
    hall_sheather,
    inverse_of,
    leverage_excess,
    sandwich_of,
)
from cvx_robust.estimators.limits import LEAST_FACTOR, ROUNDING_MARGIN
from cvx_robust.numerics.arrays import Floats, Matrix

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_ON_FIT = 1e-9  # scales by which the solver may miss the rows that it passes through

_MISSED = 0.8  # of the rows beside such a fit, those that it has drawn to itself
_FEWEST = 5  # residuals from which a density can be told


class Neighbours(NamedTuple):
    """The residuals from `low` to `high`: `rows` of them beside the fit, and `ties` more on it.

    The p rows that any fit passes through do not count. `density` is that of the others.
    """

    low: float
    high: float
    rows: float
    ties: float
    density: float


class Densities(NamedTuple):
    """The noise's density at the quantile, for each row.

    Attributes
    ----------
    on : whether the row is on the fit.
    doubts : the relative variance of each row's density.
    noise : what the error of their average adds to the inverse of the degrees of freedom.
    rounding : the covariance that ties add.
    """

    values: Matrix
    on: Matrix
    leverage: Matrix
    doubts: Matrix
    noise: float
    rounding: Floats
    doubt: str


def quantile_sandwich(fit: "Fit", sums: Sums) -> Covariance:
    """The sandwich of the L1 loss, or of any quantile's."""
    tau, n, p, found = fit.score.tau, sums.n, sums.rank, _densities(fit, sums)
    prior, spread = fit.score.factors()
    factor = prior * spread
    # Uneven noise that went unseen matters most where few columns decide the leverage.
    power = max(3 - 4 * p / n, 2) if np.isscalar(_levels(fit)) else 1
    excess = leverage_excess(1 - found.leverage, 1 - p / n) ** power
    excess = np.where(found.leverage < 0.99, excess, 1.0)  # alone in a category, it is not far out
    bread, meat = sums.bread_and_meat(found.values * factor, tau * (1 - tau) * factor**2 * excess)
    inverse = inverse_of(bread)
    concentration = sums.concentration(inverse, factor**2, found.doubts)
    dof = np.maximum(1 / (concentration + found.noise), 1.0)
    inner = inverse @ meat @ inverse + found.rounding
    return Covariance(inner, dof, n - p, "from local densities", found.doubt)


def quantile_linearised(fit: "Fit", sums: Sums) -> Linearised:
    """The scores τ − [r < 0]. Rows on the fit show no sign, and count as independent."""
    tau, found = fit.score.tau, _densities(fit, sums)
    prior, spread = fit.score.factors()
    factor = prior * spread
    scores = (tau - (fit.scaled_residuals < 0)) * ~found.on
    total, share = sums.means(scores * factor, found.on * factor)
    balance = np.clip(-total / share, tau - 1, tau) if share else 0.0
    unsigned = (tau - balance) * (1 - tau + balance) * found.on * factor**2
    bread, meat = sums.bread_and_meat(found.values * factor, unsigned)
    unseen = sandwich_of(bread, meat) + found.rounding
    scores = (scores + balance * found.on) * factor
    return Linearised(scores, bread, 1.0, unseen, found.noise, found.doubt)


def _levels(fit: "Fit") -> Any:
    return fit.row_noise / fit.scale if fit.scale else 1.0


def _densities(fit: "Fit", sums: Sums) -> Densities:
    tau, n, p, levels = fit.score.tau, sums.n, sums.rank, _levels(fit)
    z = fit.scaled_residuals / levels
    slack = min(ROUNDING_MARGIN * fit.rounding + _ON_FIT * fit.scale, fit.scale / 100 or np.inf)
    on = abs(fit.scaled_residuals) <= slack
    near = _neighbours(fit, sums, z, on)
    step = _step(fit) if near.ties else 0.0
    beside = min((end for end in (near.high, -near.low) if end > 0), default=np.inf)
    if near.ties > max(near.rows, n / 10) and not (fit.scale and beside <= 3 * step):
        raise NoCovariance(TIED_QUANTILE)

    reach = 1.2 * max(near.high, -near.low)
    kernel = sums.each(epanechnikov, z / reach)
    total, count = sums.means(kernel * ~on, ~on * 1.0)
    own = np.where(on, 1.0, kernel * count / total) if total else kernel * 0 + 1.0
    # The fewer rows like it lie in the window, the more a row's density is the average one.
    plain = inverse_of(sums.gram(1.0))
    share = (near.rows + near.ties) / (n - p)
    leverage = sums.distances(1.0, plain)
    trust = share / (share + leverage)
    densities = (trust * own + 1 - trust) * near.density / levels

    doubts = 0.6 * sums.mean((own - 1) ** 2) * trust**2
    # A quantile with few rows beyond it has a skewed error, which heavier tails make up for.
    skew = min(0.4 * (1 - 2 * tau) ** 2 / (n * min(tau, 1 - tau)), 0.5)
    noise = 0.7 / (near.rows + near.ties) + skew
    # On ties the fit sticks to a recorded value, which is off by its rounding however many agree.
    stuck = near.ties / (near.ties + p) * step**2 / 12 * n / p * plain
    return Densities(densities, on, leverage, doubts, noise, stuck, _doubt(fit, sums, near))


def _neighbours(fit: "Fit", sums: Sums, z: Matrix, on: Matrix) -> Neighbours:
    rows, tau, n, p = sums.rows, fit.score.tau, sums.n, sums.rank
    observations = on / np.maximum(sums.relative_weights, LEAST_FACTOR)
    shares = sums.means(on * 1.0, (z < 0) * ~on * 1.0, observations)
    zeros, below, count = (n * share for share in shares)
    ties = zeros * (1 - p / count) if count > p + 0.5 else 0.0
    # Where the minimiser is not unique, as in a category of even size, it may lie between rows.
    missed = _MISSED * max(p - count, 0.0)
    wanted = max(0.7 * hall_sheather(tau, n) * (n - p), 1.5) + missed / 2
    # Each end stops halfway to the last row, and at a half row, where quantiles are continuous.
    down, up = (round(min(2 * wanted, side)) / 2 for side in (below, n - zeros - below))
    low = rows.quantile(z, (below - down + 0.5) / n, rows.mean_weight) if down else 0.0
    high = rows.quantile(z, (below + zeros + up - 0.5) / n, rows.mean_weight) if up else 0.0
    if not high > low:
        raise NoCovariance(TIED_QUANTILE)
    if down and up:  # neither side may reach into the outliers
        limit = 3 * max(min(high / up, -low / down) * max(up, down), fit.scale)
        low, high = max(low, -limit), min(high, limit)
    # A window in a tail is wide for its rows. That is undone as if the noise were normal.
    lower, upper = min(down / (n - p), 0.8 * tau), min(up / (n - p), 0.8 * (1 - tau))
    normal = NormalDist()
    span = normal.inv_cdf(tau + upper) - normal.inv_cdf(tau - lower)
    bend = normal.pdf(normal.inv_cdf(tau)) * span / (upper + lower)
    rows_beside = max(down + up - missed, 1.0)
    density = bend * (rows_beside + ties + 1) / (n - p) / (high - low)
    return Neighbours(low, high, rows_beside, ties, density)


def _step(fit: "Fit") -> float:
    data, size = fit.data, rounding.SAMPLE
    sample = data.rows.sample(size)
    sample = sample._replace(y=sample.y * data.sample_sigma(size))
    return rounding.grid_of(sample, data.rows.sample_counts(size)).step / data.typical_sigma()


def _doubt(fit: "Fit", sums: Sums, near: Neighbours) -> str:
    tau = fit.score.tau
    beyond = sums.n * min(tau, 1 - tau)
    if beyond < sums.rank:
        return (
            f"the intervals are unreliable: only about {round(beyond, 1):,g} of the rows lie "
            f"beyond this quantile, for {sums.rank} coefficients"
        )
    if sums.n < sums.rank + _FEWEST:
        return "the intervals are rough: too few residuals are left to tell their density"
    if near.ties > near.rows:
        return "the intervals are rough: the quantile lies on tied responses, and moves in jumps"
    return ""
