"""A signal's noise level, from its neighbouring rows, and which of its rows are spikes."""

import numpy as np
from scipy.ndimage import percentile_filter

from cvx_robust.data import rounding
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.trends.signals import Signal
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Mask
from cvx_robust.numerics.compiling import allocating_kernel
from cvx_robust.numerics.order import response_spread, spread_indices
from cvx_robust.problems import scales
from cvx_robust.problems.program import thinned

_WINDOW = 2.5  # scales, within which a deviation counts towards the scale
_LEAST = 1e-6  # of the spread of y: the scale of a signal without noise
_RUN, _RUNS = 500, 20  # the runs of consecutive rows that stand for a long signal
_SIEVES = 3
_STRETCH, _STILL = 41, 1 / 30  # rows; and the share of the usual noise below which they have none
_NORMAL_QUARTILE = 0.3186  # of |Z|
_NEIGHBOURS = 8  # on one side, whose line predicts a row
_ON_LINE = 3.3  # scales: 2.6 standard errors of that prediction
_OFF_TREND = 1.2  # scales by which that line must itself have left the trend


def noise_scale(signal: Signal) -> float:
    """The spread of each row about the line through its two neighbours (Gasser and others, 1986).

    A spike spoils three of those deviations. So a rough scale, from the smallest, sieves out the
    rows that are part of no quiet trio, and the scale comes from the others.
    """
    starts = spread_indices(len(signal.y) // _RUN + 1, min(len(signal.y) // _RUN + 1, _RUNS))
    rows = (_RUN * starts[:, None] + np.arange(_RUN)).ravel()
    rows = _live(signal, rows[rows < len(signal.y)])
    y, unit = signal.y[rows], 1.0 if signal.sigma is None else np.median(signal.sigma[rows])
    least = max(_LEAST * response_spread(y), 64 * EPS * np.median(np.abs(y))) / unit or 1.0
    if len(rows) < 3:
        return float(least)
    for _ in range(_SIEVES):
        sizes = np.abs(_deviations(signal, rows))
        rough = max(np.quantile(sizes, 0.25) / _NORMAL_QUARTILE, least)
        rows = rows[np.convolve(sizes <= _WINDOW * rough, np.ones(3)) > 0]
    scale = scales.estimate(scales.inliers(_WINDOW, 0.0), _deviations(signal, rows), None, rough)
    jumps = y[1:-1] - np.median([y[:-2], y[1:-1], y[2:]], axis=0)
    step = rounding.coarse_step(Rows(np.ones((len(jumps), 1)), y[1:-1]), jumps, scale * unit)
    return float(max(scale, scales.LEAST_IN_STEPS * step / unit, least))


def _live(signal: Signal, rows: Indices) -> Indices:
    """These rows, without copies, and without stretches that are stuck or were interpolated."""
    is_copy = (np.diff(signal.places[signal.observed[rows]]) == 0) & (np.diff(signal.y[rows]) == 0)
    rows = rows[np.append(True, ~is_copy)]
    if len(rows) <= _STRETCH:
        return rows
    levels = percentile_filter(np.abs(_deviations(signal, rows)), 25, _STRETCH)
    return rows[np.pad(levels >= _STILL * np.quantile(levels, 0.8), 1, "edge")]


def _deviations(signal: Signal, rows: Indices) -> Floats:
    """Those of all these rows but the first and last, each over its own noise level."""
    trio = np.array([rows[:-2], rows[1:-1], rows[2:]])
    x, y = signal.grid[signal.places[signal.observed[trio]]], signal.y[trio]
    span = x[2] - x[0]
    left = np.divide(x[2] - x[1], span, out=np.full(len(span), 0.5), where=span > 0)
    factors = np.array([-left, np.ones(len(left)), left - 1])
    levels = factors if signal.sigma is None else factors * signal.sigma[trio]
    return (factors * (y - y[1])).sum(axis=0) / np.sqrt((levels * levels).sum(axis=0))


def far_rows(signal: Signal, fitted: Floats, scale: float) -> Mask:
    """The observed rows that lie further from the trend than noise would, or than most rows do."""
    sizes = np.abs(signal.standardised(signal.y - fitted))
    sample = thinned(sizes)
    rough = max(float(np.quantile(sample, 0.25)) / _NORMAL_QUARTILE, scale)
    spread = scales.estimate(scales.inliers(_WINDOW, 0.0), sample, None, rough)
    return sizes > scales.outlier_cutoff(len(fitted)) * max(scale, spread)


def spikes(signal: Signal, fitted: Floats, scale: float) -> Mask:
    """The `far_rows`, less those that go on from their neighbours on one side.

    A trend rounds off a step. The rows beside it lie off the trend, but in line with their side.
    """
    levels = scale * (np.ones(len(fitted)) if signal.sigma is None else signal.sigma)
    is_spike = far_rows(signal, fitted, scale)
    series = np.array([signal.grid[signal.sites], signal.y, fitted, levels])
    backwards = is_spike[::-1].copy()
    _clear_continuing(series, is_spike)
    _clear_continuing(series[:, ::-1].copy(), backwards)
    return is_spike & backwards[::-1]


@allocating_kernel
def _clear_continuing(series: Floats, is_spike: Mask) -> None:
    """Clear each row that the line through the last clear rows predicts, and the trend does not."""
    x, y, fitted, levels = series[0], series[1], series[2], series[3]
    clear, count = np.empty(len(x), np.intp), 0
    for i in range(len(x)):
        if is_spike[i] and count >= _NEIGHBOURS:
            sum_x = sum_y = sum_xx = sum_xy = 0.0
            for j in clear[count - _NEIGHBOURS : count]:
                dx, dy = x[j] - x[i], y[j] - y[i]
                sum_x, sum_xx = sum_x + dx, sum_xx + dx * dx
                sum_y, sum_xy = sum_y + dy, sum_xy + dx * dy
            spread = sum_xx - sum_x * sum_x / _NEIGHBOURS
            slope = (sum_xy - sum_x * sum_y / _NEIGHBOURS) / spread if spread > 0 else 0.0
            miss, residual = (sum_y - slope * sum_x) / _NEIGHBOURS, y[i] - fitted[i]
            departure = (residual + miss) * np.sign(residual)
            is_spike[i] = not (
                abs(miss) < _ON_LINE * levels[i] and departure > _OFF_TREND * levels[i]
            )
        if not is_spike[i]:
            clear[count] = i
            count += 1
