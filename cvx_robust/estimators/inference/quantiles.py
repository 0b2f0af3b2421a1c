"""The default covariance of a regression quantile: a sandwich whose bread sums densities.

The average density at the quantile comes from the spacing of the residuals around it (Siddiqui),
and how it differs between rows from the noise model and a kernel (Powell).
"""

from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvx_robust.data import rounding
from cvx_robust.estimators.inference.sums import (
    TIED_QUANTILE,
    Covariance,
    NoCovariance,
    Sums,
    epanechnikov,
    hall_sheather,
    inverse_of,
    leverage_excess,
)
from cvx_robust.estimators.limits import LEAST_FACTOR, ROUNDING_MARGIN
from cvx_robust.numerics.arrays import Matrix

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


def quantile_sandwich(fit: "Fit", sums: Sums) -> Covariance:
    """The sandwich of the L1 loss, or of any quantile's."""
    score, n, p = fit.score, sums.n, sums.rank
    levels = fit.row_noise / fit.scale if fit.scale else 1.0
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
    leverage = sums.distances(plain)
    trust = share / (share + leverage)
    densities = (trust * own + 1 - trust) * near.density / levels

    prior, spread = score.factors()
    factor = prior * spread
    # Uneven noise that went unseen matters most where few columns decide the leverage.
    power = max(3 - 4 * p / n, 2) if np.isscalar(levels) else 1
    excess = leverage_excess(1 - leverage, 1 - p / n) ** power
    excess = np.where(leverage < 0.99, excess, 1.0)  # alone in a category, it lies no further out
    squares = score.tau * (1 - score.tau) * factor**2 * excess
    bread, meat = sums.bread_and_meat(densities * factor, squares)
    inverse = inverse_of(bread)
    inner = inverse @ meat @ inverse
    # On ties the fit sticks to a recorded value, which is off by its rounding however many agree.
    inner += near.ties / (near.ties + p) * step**2 / 12 * n / p * plain

    doubts = 0.6 * sums.mean((own - 1) ** 2) * trust**2
    concentration = sums.concentration(inverse, factor**2, doubts)
    # A quantile with few rows beyond it has a skewed error, which heavier tails make up for.
    skew = min(0.4 * (1 - 2 * score.tau) ** 2 / (n * min(score.tau, 1 - score.tau)), 0.5)
    dof = np.maximum(1 / (concentration + 0.7 / (near.rows + near.ties) + skew), 1.0)
    return Covariance(inner, dof, n - p, "from local densities", _doubt(fit, sums, near))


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
            f"the intervals are unreliable: only about {beyond:.2g} of the rows lie beyond this "
            f"quantile, for {sums.rank} coefficients"
        )
    if sums.n < sums.rank + _FEWEST:
        return "the intervals are rough: too few residuals are left to tell their density"
    if near.ties > near.rows:
        return "the intervals are rough: the quantile lies on tied responses, and moves in jumps"
    return ""
