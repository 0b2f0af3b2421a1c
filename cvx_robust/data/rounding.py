"""How finely responses are known: the step in which they were recorded, and rounding error."""

import math
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data.rows import Block, Rows
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Mask, Matrix, dense
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.order import quantile

SAMPLE = 20_000  # rows from which the step is judged
RELATIVE_ERROR = 32 * EPS  # the rounding error of a residual over the size of its terms

_FEW = 4  # rows one step from an exact fit, which may as well be outliers
_SAME = 1e-9  # of their range, within which two values are one


class Grid(NamedTuple):
    """The step between recorded values, or 0, and which values keep to it.

    A step is `doubtful` if it rests on three values only: they may be a level and equal spikes.
    """

    step: float
    kept_to: Mask
    doubtful: bool = False


def offset_of(y: Floats) -> float:
    """The size of a constant that dwarfs the differences between most responses, or 0."""
    low, high = np.sort(y)[[len(y) // 4, 3 * len(y) // 4]].tolist()
    return min(abs(low), abs(high)) if high - low < 1e-3 * abs(low) else 0.0


def rounding_error(terms: Any, offset: float, relative: float) -> Any:
    """The rounding error of a sum whose terms have this size. An offset is rounded only once."""
    return relative * abs(terms - offset) + 2 * EPS * offset


def rounding_of(rows: Rows, coef: Floats, scale: float) -> float:
    """The rounding error of a typical residual, in a fit of this scale."""
    sample = rows.sample(200)
    terms = float(np.sort(abs(sample.X) @ np.abs(coef))[len(sample.y) // 2])
    relative, offset = RELATIVE_ERROR * math.sqrt(rows.p), offset_of(sample.y)
    least = np.abs(sample.y).min(initial=np.inf, where=sample.y != 0)
    floor = 0.0 if offset else float(least) if least < np.inf else 1e-130
    error = rounding_error(terms + floor, offset, relative)
    if not error < scale < 1e3 * error:
        return error
    # An iteration may stall just short of an exact fit, but no noise hides in a sliver of a step.
    return max(error, _SAME * resolution_of(sample.y, np.ones(len(sample.y))))


@kernel
def near_resolution(y: Floats, scale: float) -> bool:
    """A quick look at a few rows: whether the scale may be under y's step or its rounding error."""
    if not scale > 1e-140:
        return scale >= 0
    if scale > 1e300:
        return False
    stride, unit = (len(y) // 20) | 1, 10.0 ** math.ceil(math.log10(scale))
    count = whole = ties = close = 0
    for i in range(0, len(y), stride):
        count += 1
        whole += abs(y[i] / unit - np.rint(y[i] / unit)) < 1e-6 + 1e-12 * abs(y[i] / unit)
        for j in range(0, i, stride):
            ties += abs(y[i] - y[j]) <= 1e-9 * scale
            close += abs(y[i] - y[j]) < scale
    return 2 * whole > count or 2 * ties > close


@kernel
def often_exact(y: Floats, r: Floats) -> bool:
    """A quick look at a few rows: whether a third of the residuals are rounding error."""
    stride, largest, count, zeros = (len(y) // 40) | 1, 0.0, 0, 0
    for i in range(0, len(y), stride):
        largest = max(largest, abs(y[i]))
    for i in range(0, len(y), stride):
        count += 1
        zeros += abs(r[i]) <= _SAME * largest
    return 3 * zeros > count


@kernel
def mark_near_resolution(Y: Floats, scales: Floats, marks: Mask) -> None:
    """Set the mark of each response, a row of Y, that is `near_resolution`."""
    for t in range(len(Y)):
        marks[t] |= near_resolution(Y[t], scales[t])


def grid_of(block: Block, counts: Floats) -> Grid:
    """The usual gap between values that recur at different X, or else the last decimal place."""
    decimal, (values, place) = _decimal_grid(block.y, counts), _distinct(block.y, counts)
    seen, recurs = np.bincount(place, counts), _recurs(block.X, place, counts > 0)
    if 2 * seen[recurs].sum() < counts.sum() or recurs.sum() < 2:
        return decimal
    gaps, often = np.diff(values[recurs]), seen[recurs]
    mode = int(often.argmax())
    usual = gaps <= 20 * gaps[max(mode - 1, 0) : mode + 1].min()  # the rest lead to fill values
    support = np.minimum(often[1:], often[:-1]) * usual
    step = quantile(gaps, 0.5, support)
    regular = 3 * support @ (np.abs(gaps / step - 1) < 0.45) >= 2 * support.sum()
    if step <= 1.01 * decimal.step or usual.sum() < 2 or not regular:
        return decimal
    return Grid(step, recurs[place], usual.sum() == 2)


def _distinct(y: Floats, counts: Floats) -> tuple[Floats, Indices]:
    """The values that differ by more than rounding error, and each row's place among them."""
    values, place = np.unique(y, return_inverse=True)
    reach = quantile(np.abs(y - quantile(y, 0.5, counts)), 0.8, counts)
    first = np.diff(values, prepend=-np.inf) > _SAME * reach + 2 * EPS * np.abs(values)
    return values[first], (np.cumsum(first) - 1)[place]


def _recurs(X: Matrix, place: Indices, used: Mask) -> Mask:
    """For each value, whether rows with different X have it. A repeated row shows no rounding."""
    size, place = place.max() + 1, place[used]
    keys = (X @ np.sin(np.arange(1.0, X.shape[1] + 1)))[used]
    one_key = np.zeros(size)
    one_key[place] = keys
    return np.bincount(place, np.abs(keys - one_key[place]) > 1e-13 * np.abs(keys), size) > 0


def resolution_of(y: Floats, counts: Floats) -> float:
    """The least difference that y shows: its step, or where one value abounds, the usual gap."""
    values, place = np.unique(y, return_inverse=True)
    seen = np.bincount(place, counts)
    if len(values) == len(y) or len(values) < 4 or seen.max() <= 0.2 * counts.sum():
        return _decimal_grid(y, counts).step
    nearest = np.sort(np.argsort(np.abs(values - values[seen.argmax()]))[:20])
    return float(np.quantile(np.diff(values[nearest]), 0.25, method="lower"))


def _decimal_grid(y: Floats, counts: Floats) -> Grid:
    """The largest of 1, 0.1, 0.01 and so on that divides nearly all the values but zero."""
    counts = counts * (y != 0)
    for digits in range(10 if counts.any() else 0):
        units = y * 10.0**digits
        slack = 4 * EPS * np.abs(units) if digits else 0.0
        whole = (np.abs(units - np.rint(units)) <= 1e-9 + np.minimum(slack, 1e-3)) & (
            np.abs(units) > 0.5
        )
        if counts @ whole >= 0.7 * counts.sum():
            return Grid(10.0**-digits, whole | (y == 0))
    return Grid(0.0, np.zeros(len(y), bool))


def coarse_step(rows: Rows, r: Matrix, scale: float, sigma: Matrix | None = None) -> float:
    """The step of y, if that hides noise of this scale, and otherwise 0.

    The rows and their residuals may have been divided by `sigma`, and then so is the step.
    """
    block, factor = rows.sample(SAMPLE), 1.0 if sigma is None else rows.sample_of(sigma, SAMPLE)
    typical = 1.0 if sigma is None else float(np.median(factor))
    block = block._replace(y=block.y * factor)
    if not near_resolution(block.y, scale * typical):
        return 0.0
    r, counts = rows.sample_of(r, SAMPLE) * factor, rows.sample_counts(SAMPLE)
    return _confirmed_step(block, r, counts, scale * typical) / typical


def _confirmed_step(block: Block, r: Floats, counts: Floats, scale: float) -> float:
    """The step of y, if it exceeds the scale and the residuals bear it out.

    Rounded noise puts many rows one step from the fit, and fewer at two or three. Outliers around
    an exact fit do not.
    """
    grid = grid_of(block, counts)
    if not scale < grid.step:
        return 0.0
    steps = np.abs(r) / grid.step
    beside = counts @ ((steps > 0.5) & (steps <= 1.5) & grid.kept_to)
    further = counts @ ((steps > 1.5) & (steps <= 3.5))
    if beside <= max(further, 0.005 * counts.sum(), np.clip(counts.sum() / 10, 1, _FEW)):
        return 0.0
    return 0.0 if grid.doubtful and not _has_trend(block, r * (steps <= 1.5), counts) else grid.step


def _has_trend(block: Block, r: Floats, counts: Floats) -> bool:
    """Whether least squares explains clearly more of r than it would by chance."""
    root, X = np.sqrt(counts), dense(block.X)
    explained = (X @ np.linalg.lstsq(X * root[:, None], r * root)[0]) ** 2
    chance = X.shape[1] + 3 * math.sqrt(2 * X.shape[1]) + 5
    return bool(counts @ explained * counts.sum() > chance * (counts @ r**2))
