"""What a bootstrap draws: rows, counted observations, whole clusters or blocks of time."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cvx_robust.data.rows import Rows
from cvx_robust.estimators.data import Data
from cvx_robust.numerics.arrays import Floats, Indices

Resample = tuple[Indices, Floats | None]


def sampler(data: Data) -> Callable[[np.random.Generator], Resample]:
    """What draws one resample: sorted rows, which may repeat, and their counts if there are any."""
    rows = data.rows
    used = np.flatnonzero(rows.whole().row_weights())
    if len(data.clusters) > 1:
        raise ValueError("the bootstrap draws whole clusters, so it takes one way of clustering")
    if data.clusters:
        return partial(_clusters, rows, used, data.clusters[0].take(used).codes)
    return partial(_rows, used) if rows.counts is None else partial(_observations, rows)


def _rows(used: Indices, random: np.random.Generator) -> Resample:
    return np.sort(random.choice(used, len(used))), None


def _observations(rows: Rows, random: np.random.Generator) -> Resample:
    n = rows.n_observations
    drawn = random.multinomial(int(n), rows.sample_counts(rows.n) / n)
    return np.flatnonzero(drawn), drawn[drawn > 0].astype(float)


def _clusters(rows: Rows, used: Indices, codes: Indices, random: np.random.Generator) -> Resample:
    count = codes.max() + 1
    times = np.bincount(random.integers(count, size=count), minlength=count)
    index = np.repeat(used, times[codes])
    return index, None if rows.counts is None else rows.counts[index]
