"""The choice of lam, by Mallows' Cp in a form that spikes cannot sway:

    Cp = Σ min(|r|/scale, 3)² + 2.5·df.

The degrees of freedom df are the knots plus degree + 1 under the ℓ1 penalty (Tibshirani and Taylor,
2012), and the trace of the smoother under the squared one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from cvx_robust.estimators.trends.model import Solved, TrendModel
from cvx_robust.numerics.arrays import Floats

_CAP, _PRICE = 3.0, 2.5  # a price of 2 is unbiased, but then noise too often picks a rough trend
_WINDOWS = 7, 15  # rows
_SPIKE, _FOLLOWED = 4.0, 10.0  # scales: from their median, and the cap on following a spike
_DEEPEST, _EDGE_PRICE = 8.0, 1.8  # scales: the cap on a depth, and the price of df over √tau
_STIFFER = 0.55  # times √(rows beyond), about their depth's noise: for pieces e times as long
_STRIDE = 3.0  # the factor between the lengths of the pieces at two steps of the search
_HALVINGS = 2
_PROVABLE = 1e8  # times the size of a row's dual value: beyond it, rounding may stop the proof
_SUMS = (1.0, 5.0, 30.0, 300.0)  # pieces of length L need a lam of about L^(degree + ½) over these
_NORMAL_CURVATURE = 0.8  # of the mean of |Z − t| at t = 0


class Criterion(NamedTuple):
    """A function of a fit, and for how many strides it may rise before it falls again."""

    of: Callable[[Solved], float]
    patience: int = 0


class Span(NamedTuple):
    """The logarithms of the least and the largest lam, of a first guess, and of a stride."""

    least: float
    most: float
    guess: float
    stride: float


def chosen(model: TrendModel, start: float | None = None) -> Solved:
    """The fit of least criterion: by strides while that falls, and then by halving them.

    A `start` is taken to be within half a stride.
    """
    criterion, (least, most, best, stride) = criterion_of(model), _span(model)
    fits: dict[float, tuple[float, Solved]] = {}

    def clipped(place: float) -> float:
        return round(min(max(place, least), most), 9)

    def value(place: float) -> float:
        if place not in fits:
            solved = model.solve(math.exp(place))
            fits[place] = criterion.of(solved) if solved.answer.converged else math.inf, solved
        return fits[place][0]

    best = clipped(best if start is None else math.log(start))
    for direction, patience in ((1, criterion.patience), (-1, 0)) if start is None else ():
        ahead = 1
        while ahead <= patience + 1:
            place = clipped(best + direction * ahead * stride)
            if value(place) < value(best) or (value(best) == math.inf and place < best):
                best, ahead = place, 0
            ahead += 1 if value(place) < math.inf else patience + 1
    for halvings in range(1 + (start is not None), _HALVINGS + 1):
        steps = np.array([0, 1, -1]) * stride / 2**halvings
        best = min((clipped(best + step) for step in steps), key=value)
    return fits[best][1]


def _power(model: TrendModel) -> float:
    """lam grows as this power of the length of the trend's pieces."""
    return model.degree + 0.5 if model.norm == 1 else 2.0 * model.degree + 2


def _span(model: TrendModel) -> Span:
    n, power = model.size, _power(model)
    per_place, length = len(model.sites) / n, max(4.0, 2 * n ** (1 / 3))
    if model.norm == 2:
        unit = per_place * model.pull / model.scale / model.typical_sigma**2
        guess, most = unit * (length / 4) ** power, unit * min(n**power, _PROVABLE**2)
    else:
        unit = math.sqrt(per_place) * model.pull / model.typical_sigma
        guess = unit * length**power / _SUMS[model.degree]
        most = min(_PROVABLE * unit, math.inf if model.constraints else 2 * model.largest_lam)
    return Span(*map(math.log, (unit, max(most, unit), guess, _STRIDE ** max(power, 1.0))))


def criterion_of(model: TrendModel) -> Criterion:
    """The one that suits the loss."""
    tau = getattr(model.loss, "tau", 0.5)
    return _depth_beyond(model, tau) if model.is_envelope else _capped_cp(model, tau)


def _capped_cp(model: TrendModel, tau: float) -> Criterion:
    """A spike is replaced by its neighbours' median, so that a trend loses by following it."""
    signal = model.signal
    medians, wider = (median_filter(signal.y, window, mode="mirror") for window in _WINDOWS)
    is_spike = np.abs(signal.standardised(signal.y - medians)) > _SPIKE * model.scale
    # A run of spikes carries the narrow median with it.
    is_spike &= np.abs(signal.standardised(medians - wider)) <= _SPIKE * model.scale
    targets = np.where(
        is_spike, signal.standardised(medians - model.base[model.sites]), model.target
    )
    caps = np.where(is_spike, _FOLLOWED, _CAP)

    def cp(solved: Solved) -> float:
        r = (targets - signal.standardised(solved.answer.coef[model.sites])) / model.scale
        r = r if tau == 0.5 else r - np.median(r)
        return _total(model, np.minimum(np.abs(r), caps) ** 2) + _PRICE * freedom(model, solved)

    return Criterion(cp)


def _depth_beyond(model: TrendModel, tau: float) -> Criterion:
    """A baseline is judged by the rows under it alone, so it gains nothing by climbing a peak.

    Nor does it lose much. So of fits that differ by no more than noise, the stiffer wins.
    """
    root = math.sqrt(min(tau, 1 - tau))
    price, reward = _EDGE_PRICE * root, _STIFFER * root * math.sqrt(len(model.sites))

    def depth(solved: Solved) -> float:
        depths = model.residuals(solved) / model.scale * (1 if tau > 0.5 else -1)
        total = _total(model, depths.clip(0.0, _DEEPEST)) + price * freedom(model, solved)
        return total - reward * math.log(solved.lam) / _power(model)

    return Criterion(depth, patience=1)


def _total(model: TrendModel, costs: Floats) -> float:
    weights = model.signal.weights
    return float(costs.sum() if weights is None else costs @ weights / model.typical_weight)


def freedom(model: TrendModel, solved: Solved) -> float:
    """The degrees of freedom. The trace is that of an even grid."""
    k, n, term = model.degree, model.size, model.loss.term
    if model.norm == 1:
        return len(solved.knots) + k + 1
    curvature = term.weight / (term.softness or model.scale / _NORMAL_CURVATURE)
    curvature *= model.typical_weight * len(model.sites) / n / model.typical_sigma**2
    gains = (2 * np.sin(np.pi * np.arange(n) / (2 * n))) ** (2 * k + 2)
    return k / 2 + float(np.sum(curvature / (curvature + solved.lam * gains)))
