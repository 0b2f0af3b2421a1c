"""The clusters of Dask rows. Only their distinct labels come into memory."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from cvx_robust.dask.rows import DaskRows
from cvx_robust.data.groupings import Grouping, grouping_of, no_frame, require_one_each
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.numerics.arrays import Indices, is_dask


def one_way(cluster: Any) -> Any:
    """The one column of labels, or its name."""
    while isinstance(cluster, list | tuple) and len(cluster) == 1:
        cluster = cluster[0]
    is_pair = isinstance(cluster, list | tuple) and len(cluster) == 2
    if is_pair or len(getattr(cluster, "shape", ())) > 1:
        raise ValueError(Message("on Dask data, ", Keyword("cluster"), " takes one column only"))
    return cluster


def name_of(cluster: Any) -> str:
    """That of a column or a series. An array's own is only its key in Dask's graph."""
    name = getattr(cluster, "name", None) if hasattr(cluster, "loc") else None
    return str(cluster if np.isscalar(cluster) else name or "cluster")


def dask_grouping(rows: DaskRows, labels: Any, name: str) -> Grouping:
    """The grouping of the rows, with lazy codes, after one pass that finds the levels."""
    if np.isscalar(labels):
        raise no_frame("cluster", labels)
    if not is_dask(labels):
        labels = da.from_array(pd.Series(labels).to_numpy(), chunks=-1, name=False)
    elif hasattr(labels, "to_dask_array"):
        labels = labels.to_dask_array()
    if np.isnan(labels.shape[0]):
        labels = labels.copy().compute_chunk_sizes()
    require_one_each("cluster", len(labels), rows.n)
    labels = labels.rechunk(rows.X.chunks[:1])
    starts = np.cumsum([0, *labels.chunks[0]]).tolist()
    seen = dask.compute(*map(dask.delayed(partial(_levels, name)), labels.to_delayed(), starts))
    levels = grouping_of(pd.concat([each for each in seen if len(each)]).rename(name)).levels
    codes = labels.map_blocks(partial(_codes, levels), meta=np.empty(0, np.intp))
    return Grouping(name, codes, levels)


def _levels(name: str, labels: Any, start: int) -> pd.Series:
    values = pd.Series(labels, range(start, start + len(labels)), name=name)
    return grouping_of(values).levels.to_series()


def _codes(levels: pd.Index, labels: Any) -> Indices:
    codes, seen = pd.factorize(labels)
    return levels.get_indexer(seen)[codes]
