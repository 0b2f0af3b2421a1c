"""Bounds on the fitted values of an L0 optimum, from which its big-M constants follow.

Split some rows into B disjoint blocks. The optimum drops k rows, so at most k // B from one block:
it keeps one of a short list of subsets S. If its sum of squares is at most U, then for each row q

    |q·b − q·b_S| ≤ sqrt(U − RSS_S)·‖q·pinv(Q_S)‖,

where b_S and RSS_S come from least squares on S. The widest such range over S holds the optimum.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvx_robust.numerics.arrays import EPS, Floats, Indices, Mask

_MAX_SUBSETS = 4000  # for one split into blocks
_MAX_WHOLE_SUBSETS = 30_000  # for a single block, the last resort
_MAX_SPLITS = 3
_CHUNK = 1 << 20  # entries of the arrays that a batch of subsets needs
_MAX_REACH = 1e5  # in typical residuals; past it, SCIP's tolerances make a bound worthless
_GUESS = 100.0  # in typical residuals
_MARGIN = 1 + 1e-6  # on the bound U, so that its rounding cannot cut the optimum off
_ROUNDING = 1e3 * EPS  # of the response: what least squares by the SVD may leave in a residual
_RANK = 1e-13  # of the largest singular value: a direction that a subset does not span
_OUTSIDE = 1e-11  # of a row's length: a part outside that span that is more than rounding


class Limits(NamedTuple):
    """low ≤ Q·b ≤ high at an optimum. Where `valid` is false, some of them are guesses."""

    low: Floats
    high: Floats
    valid: bool

    def certain(self, y: Floats, most: float) -> Mask:
        """Rows that would, if kept, cost more on their own than the optimum does."""
        return np.maximum(y - self.high, self.low - y) > math.sqrt(max(most, 0.0)) * _MARGIN


def fitted_limits(Q: Floats, y: Floats, kept: Mask, most: float, free: bool = True) -> Limits:
    """Limits for fitting y, which is centred on a fit that keeps the rows `kept`.

    `most` bounds the optimum's sum of squares. `free` says that nothing but the rows acts on b.
    """
    n, k = len(y), int((~kept).sum())
    low, high = np.full(n, -np.inf), np.full(n, np.inf)
    typical = math.sqrt((most if math.isfinite(most) else y[kept] @ y[kept]) / kept.sum())
    reach = _MAX_REACH * typical + _ROUNDING * np.abs(y).min()
    if math.isfinite(most):
        for rows in (np.flatnonzero(kept), np.arange(n)):
            for subsets in itertools.islice(_splits(Q, rows, k), _MAX_SPLITS):
                ranges = [_ranges(Q, y, block, most, False) for block in subsets]
                low = np.maximum(low, np.min([lowest for lowest, _ in ranges], axis=0))
                high = np.minimum(high, np.max([highest for _, highest in ranges], axis=0))
        if np.max(high - low) > reach and math.comb(n, k) <= _MAX_WHOLE_SUBSETS:
            low, high = _ranges(Q, y, _subsets(np.arange(n), k), most, free)
    known = np.abs(high - low) <= reach
    leverage = np.linalg.norm(Q, axis=1) * n**0.5 / (np.linalg.norm(Q) or 1.0)
    guess = _GUESS * typical * np.maximum(1.0, leverage)
    return Limits(np.where(known, low, -guess), np.where(known, high, guess), bool(known.all()))


def _splits(Q: Floats, rows: Indices, k: int) -> Iterator[list[Indices]]:
    """Each affordable split into two or more blocks, as their subsets: large blocks first."""
    # Dealing out sorted rows gives every block its share of each category and range.
    rows = rows[np.lexsort(np.round(Q[rows], 9).T[::-1])] if Q.shape[1] else rows
    for count in range(2, max(k, 1) + 2):
        dropped, size = k // count, len(rows) // count
        affordable = count * math.comb(size + 1, dropped) <= _MAX_SUBSETS
        if affordable and size - dropped >= max(Q.shape[1], 1):
            yield [_subsets(rows[start::count], dropped) for start in range(count)]


def _subsets(rows: Indices, dropped: int) -> Indices:
    return np.array(list(itertools.combinations(rows.tolist(), len(rows) - dropped)))


def _ranges(
    Q: Floats, y: Floats, subsets: Indices, most: float, any_minimiser: bool
) -> tuple[Floats, Floats]:
    """The range of each fitted value over the b that fit one of the subsets to within `most`.

    A subset of low rank leaves the rows outside its span unbounded, unless it is all that the
    optimum keeps and `any_minimiser` will do.
    """
    low, high = np.full(len(y), np.inf), np.full(len(y), -np.inf)
    lengths = np.linalg.norm(Q, axis=1)
    for batch in np.array_split(subsets, min(len(subsets) * Q.size // _CHUNK + 1, len(subsets))):
        left, values, right = np.linalg.svd(Q[batch], full_matrices=False)
        spanned = values > _RANK * values[:, :1]
        scores = np.einsum("smj,sm->sj", left, y[batch]) * spanned
        misfit = np.linalg.norm(y[batch] - np.einsum("smj,sj->sm", left, scores), axis=1)
        misfit = np.maximum(misfit - _ROUNDING * np.linalg.norm(y[batch], axis=1), 0.0)
        slack = most * _MARGIN - misfit**2
        possible = slack >= 0
        if not possible.any():
            continue
        along, spanned = Q @ right[possible].transpose(0, 2, 1), spanned[possible, None]
        reach = along * spanned / np.where(spanned, values[possible, None], 1.0)
        fitted = np.einsum("snj,sj->sn", reach, scores[possible])
        radius = np.sqrt(slack[possible, None]) * np.linalg.norm(reach, axis=2)
        if not any_minimiser:
            radius[np.linalg.norm(along * ~spanned, axis=2) > _OUTSIDE * lengths] = np.inf
        low = np.minimum(low, (fitted - radius).min(axis=0))
        high = np.maximum(high, (fitted + radius).max(axis=0))
    return low, high
