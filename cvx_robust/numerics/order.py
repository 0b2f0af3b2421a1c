"""Weighted order statistics in linear time."""

import functools

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.compiling import kernel

UNWEIGHTED = np.empty(0)  # stands for weights that are all 1


@kernel
def order_statistics(values: Floats, weights: Floats, target: float) -> tuple[float, float]:
    """The smallest values at which the cumulative weight reaches, and exceeds, `target`.

    Both arrays are overwritten. A quickselect whose loops have no branches.
    """
    n, weighted, above = len(values), len(weights) > 0, np.inf
    slack = 1e-12 * target  # a share of the total can miss a whole number by rounding
    pivot = np.nan
    for turn in range(len(values)):
        first, last = values[(turn * 7919) % n], values[(n - 1 + turn * 104729) % n]
        pivot = max(min(first, last), min(max(first, last), values[n // 2]))
        if weighted:
            less = through = 0.0
            for i in range(n):
                less += weights[i] * (values[i] < pivot)
                through += weights[i] * (values[i] <= pivot)
        else:
            count_less = count_through = 0
            for i in range(n):
                count_less += values[i] < pivot
                count_through += values[i] <= pivot
            less, through = float(count_less), float(count_through)
        downwards = less >= target - slack and less > 0
        if not downwards and through > target + slack:
            return pivot, pivot
        if not downwards and through >= target - slack:
            for i in range(n):
                if values[i] > pivot and (not weighted or weights[i] > 0):
                    above = min(above, values[i])
            return pivot, above
        if downwards and (not weighted or through > less):
            above = pivot
        elif downwards:  # the pivot has no weight, so look for the next value that has
            for i in range(n):
                if values[i] > pivot and weights[i] > 0:
                    above = min(above, values[i])
        else:
            target -= through
        sign, kept = (1.0 if downwards else -1.0), np.uint64(0)
        for i in range(n):
            value = values[i]
            values[kept] = value
            if weighted:
                weights[kept] = weights[i]
            kept += np.uint64(sign * value < sign * pivot)
        n = int(np.int64(kept))
        if n == 0:
            break
    return pivot, above


@kernel
def least_size(y: Floats) -> float:
    """About the smallest nonzero |y|, or 0: what to round against where a fit is all zeros."""
    least = np.inf
    for i in range(0, len(y), (len(y) >> 10) | 1):
        least = min(least, abs(y[i]) if y[i] else np.inf)
    return least if least < np.inf else 0.0


@kernel
def heaviest(weights: Floats, relative: Floats, unit: float, top: Floats) -> float:
    """Fill `top`, which starts as zeros, with the largest `relative` weights in rising order.

    A row stands for weight/(relative·unit) observations. Returns Σ weight·relative.
    """
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * relative[i]
    for i in range(len(weights)):
        left = weights[i]
        while relative[i] > top[0] and left > 0.5 * relative[i] * unit:
            place, left = 0, left - relative[i] * unit
            while place + 1 < len(top) and top[place + 1] < relative[i]:
                top[place] = top[place + 1]
                place += 1
            top[place] = relative[i]
    return total


@kernel
def _next_above(values: Floats, weights: Floats, low: float) -> float:
    """The least value over `low` that has weight. Most runs of values hold none that is nearer."""
    above = np.inf
    for start in range(0, len(values), 32):
        run, nearer = values[start : start + 32], 0
        for i in range(len(run)):  # this loop vectorises, and the next does not
            nearer += (run[i] > low) & (run[i] < above)
        for i in range(len(run) if nearer else 0):
            above = (
                run[i] if (run[i] > low) & (run[i] < above) & (weights[start + i] > 0) else above
            )
    return above


@kernel
def window_mean(values: Floats, weights: Floats, low: float, end: float, width: float) -> float:
    """The mean of the values whose cumulative weight lies from `end` − `width` to `end`.

    `low` is the first of them. Unlike a plain quantile, this is continuous in the weights.
    """
    through = 0.0
    for i in range(len(values)):
        through += weights[i] * (values[i] <= low)
    mean = low
    while through < end * (1 - 1e-12):  # a window holds about one row
        above = _next_above(values, weights, low)
        if above == np.inf:
            break
        mean += (above - low) * (end - through) / width
        low = above
        for i in range(len(values)):
            through += weights[i] * (values[i] == low)
    return mean


def quantile(
    values: Floats, share: float, weights: Floats | None = None, width: float = 0.0
) -> float:
    """The value below which `share` of the weight lies, halfway between two where they tie.

    Given weights and a `width`, it is the mean over a window that holds so much of the weight.
    """
    target = float(share * (len(values) if weights is None else weights.sum()))
    spare = UNWEIGHTED if weights is None else np.array(weights)
    width = 0.0 if weights is None else min(width, 2 * target)
    low, high = order_statistics(np.array(values, dtype=float), spare, target - width / 2)
    if width:
        end = target + width / 2
        return window_mean(np.array(values, dtype=float), np.array(weights), high, end, width)
    return (low + high) / 2 if high < np.inf else low


def spread_indices(n: int, size: int) -> Indices:
    """One random row from each of `size` equal runs, so that sorted data is sampled evenly."""
    edges = np.arange(size + 1) * n // size
    return edges[:-1] + (_jitter(1 << size.bit_length())[:size] * np.diff(edges)).astype(np.intp)


@functools.lru_cache(maxsize=4)
def _jitter(size: int) -> Floats:
    return np.random.default_rng(0).random(size)


def response_spread(y: Floats) -> float:
    """The least nonzero width that holds a quarter of the values; if all are equal, their size.

    It ignores an offset, and fill values in all but a quarter of the rows.
    """
    ranked, count = np.sort(y), len(y) // 4 + 1
    widths = ranked[count:] - ranked[:-count]
    return float(widths[widths > 0].min() if widths.any() else np.abs(y).max(initial=0.0))
