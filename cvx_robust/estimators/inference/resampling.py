"""What a bootstrap draws: rows, counted observations, whole clusters or blocks of time."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.data import Data
from cvx_robust.numerics.arrays import Floats, Indices

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit


def sampler(fit: "Fit") -> Callable[[np.random.Generator], Indices]:
    """What draws one resample, as the number of times that each row's observations are in it."""
    data, rows = fit.data, fit.data.rows
    used = np.flatnonzero(rows.whole().row_weights())
    if len(data.clusters) > 1:
        cause = "the bootstrap draws whole clusters, so it takes one column for "
        raise ValueError(Message(cause, Keyword("cluster")))
    if data.clusters:
        return partial(_clusters, rows, used, data.clusters[0].take(used).codes)
    if fit.dependence is not None and fit.dependence.lags:
        return partial(_blocks, rows, used, fit.dependence.lags + 1)
    return partial(_rows, rows, used) if rows.counts is None else partial(_observations, rows)


def drawn_rows(data: Data, times: Indices) -> tuple[Indices, Floats | None]:
    """A resample as the arguments of `Fit.refit`. Each copy of a cluster has rows of its own."""
    counts, index = data.rows.counts, np.flatnonzero(times)
    if counts is None:
        return np.repeat(index, times[index]), None
    if not data.clusters:
        return index, times[index].astype(float)
    index = np.repeat(index, times[index] // counts[index].astype(np.intp))
    return index, counts[index]


def _rows(rows: Rows, used: Indices, random: np.random.Generator) -> Indices:
    return np.bincount(used[random.integers(len(used), size=len(used))], minlength=rows.n)


def _observations(rows: Rows, random: np.random.Generator) -> Indices:
    n = rows.n_observations
    return random.multinomial(int(n), rows.sample_counts(rows.n) / n)


def _clusters(rows: Rows, used: Indices, codes: Indices, random: np.random.Generator) -> Indices:
    count, times = codes.max() + 1, np.zeros(rows.n, dtype=np.intp)
    times[used] = np.bincount(random.integers(count, size=count), minlength=count)[codes]
    return times if rows.counts is None else times * rows.counts.astype(np.intp)


def _blocks(rows: Rows, used: Indices, length: int, random: np.random.Generator) -> Indices:
    """Politis and Romano's blocks, which wrap around so that every row is as likely."""
    n = len(used)
    starts = random.integers(n, size=(-(-n // length), 1))
    return np.bincount(used[(starts + np.arange(length)).ravel()[:n] % n], minlength=rows.n)
