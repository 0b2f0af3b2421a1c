"""A Dask data frame encoded partition by partition, with the columns of the whole frame."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat
from dask.highlevelgraph import HighLevelGraph

from cvx_robust.data.cells import tidy
from cvx_robust.data.groupings import grouping_of, is_mentioned
from cvx_robust.frames.columns import MAX_LEVELS
from cvx_robust.frames.encoding import (
    Encoded,
    Encoder,
    encode,
    require_rows,
    table_of,
    used_columns,
)
from cvx_robust.frames.tables import as_frame, column_of, companion, shared_labels
from cvx_robust.numerics.arrays import Floats, Matrix

_SHOWN_ROWS = 20_000  # of the whole frame, from which the columns' kinds are judged
_ROUNDING = 1e-9  # relative: a row's value may differ this much between two evaluations


@dataclass(frozen=True)
class _Call:
    """The call of `encode` for each partition."""

    formula: str | None
    y: str | None
    weights: str | None
    cluster: str | None
    intercept: bool
    missing: str = "drop"
    encoder: Encoder | None = None

    def __call__(self, piece: pd.DataFrame) -> Encoded:
        if self.cluster is None:
            return self._encoded(piece)
        labelled = np.flatnonzero(grouping_of(self.clusters(piece), self.missing).codes >= 0)
        found = self._encoded(self.without_clusters(piece).iloc[labelled])
        return replace(found, kept=labelled[found.kept])

    def clusters(self, piece: pd.DataFrame) -> pd.Series:
        """The column of the clusters' labels."""
        return column_of(as_frame(piece, "data"), str(self.cluster))

    def without_clusters(self, piece: pd.DataFrame) -> pd.DataFrame:
        """The partition without that column, unless the model needs it."""
        name = self.cluster
        if name in (None, self.y, self.weights) or is_mentioned(str(name), self.formula or ""):
            return piece
        return as_frame(piece, "data").drop(columns=name)

    def _encoded(self, piece: pd.DataFrame) -> Encoded:
        return encode(
            piece if self.formula is None else self.formula,
            self.y,
            data=None if self.formula is None else piece,
            weights=self.weights,
            intercept=self.intercept,
            missing=self.missing,
            encoder=self.encoder,
        )

    def table(self, piece: pd.DataFrame) -> Floats:
        """X, y and any weights, side by side."""
        found = self(piece)
        vectors = [found.y] if found.weights is None else [found.y, found.weights]
        return np.vstack([found.X.T, *vectors]).T


def encode_dask(
    X: Any, y: Any, data: Any, weights: Any, cluster: Any, intercept: bool, missing: str
) -> tuple[Encoded, Matrix | None]:
    """`encode` in one pass that finds the levels and time origins, and the kept rows' clusters.

    The arrays are Dask's.
    """
    frame = _dask_frame(table_of(X, y, data)[1])
    beside: dict[str, tuple[str, Any]] = {}
    y, weights = _column(frame, y, "y", beside), _column(frame, weights, "weights", beside)
    cluster = _column(frame, cluster, "cluster", beside)
    call = _Call(X if isinstance(X, str) else None, y, weights, cluster, intercept)
    pieces, declared = _partitions(frame, call, beside)

    sample = dask.delayed(partial(_sample, declared, max(_SHOWN_ROWS // len(pieces), 20)))
    samples, lengths, complete = zip(*dask.compute(*map(sample, pieces)), strict=True)
    shown = _together(samples)
    require_rows(dict(shown.items()), sum(complete))
    learnt = call(shown)
    if call.formula is not None:
        _require_row_wise(replace(call, encoder=learnt.encoder), shown, learnt)

    call = replace(call, missing=missing, encoder=learnt.encoder)
    counts, p = complete if missing == "drop" else lengths, len(learnt.names)
    table = _stacked(call.table, pieces, (counts, (p + 1 + (weights is not None),)))
    starts = np.cumsum([0, *lengths[:-1]]).tolist()
    labels = np.asarray(learnt.labels).dtype
    found = replace(
        learnt,
        X=table[:, :p],
        y=table[:, p],
        weights=None if weights is None else table[:, p + 1],
        labels=_stacked(partial(_labels, call), pieces, (counts,), dtype=labels),
        kept=_stacked(partial(_kept, call), pieces, (counts,), starts, dtype=np.intp),
        n_dropped=sum(lengths) - sum(counts),
    )
    if cluster is None:
        return found, None
    return found, _stacked(partial(_clusters, call), pieces, (counts,), dtype=object)


def transform_dask(encoder: Encoder, new_data: Any) -> Matrix:
    """`Encoder.transform` of a Dask frame or array, as a Dask array of known length."""
    if isinstance(new_data, da.Array):
        new_data = new_data.rechunk(dict.fromkeys(range(1, new_data.ndim), -1))
        pieces, lengths = new_data.to_delayed().ravel().tolist(), new_data.chunks[0]
    else:
        pieces = _dask_frame(new_data).to_delayed()
        lengths = dask.compute(*map(dask.delayed(len), pieces))
    return _stacked(encoder.transform, pieces, (lengths, (len(encoder.design.names),)))


def _dask_frame(table: Any) -> Any:
    if isinstance(table, dd.Series):
        return table.to_frame("x1" if table.name is None else table.name)
    if not isinstance(table, dd.DataFrame):
        raise ValueError(f"expected a Dask data frame, not a {type(table).__name__}")
    return table


def _column(frame: Any, values: Any, role: str, beside: dict[str, tuple[str, Any]]) -> str | None:
    """The name of the column that has this role. Values of their own go into `beside`."""
    if values is None or np.isscalar(values):
        return None if values is None else str(values)
    if getattr(values, "npartitions", None) != frame.npartitions or values.ndim != 1:
        raise ValueError(
            f"with a Dask data frame, {role} must be the name of a column, "
            "or a Dask series or array with the same partitions"
        )
    name = role if isinstance(values, da.Array) or values.name is None else str(values.name)
    while name in (*map(str, frame.columns), *beside):
        name += "_"
    beside[name] = role, values
    return name


def _joined(name: str, role: str, frame: pd.DataFrame, values: Any) -> pd.DataFrame:
    shared_labels(X=frame, **{role: values})
    return frame.assign(**{name: companion(values, frame, role).array})


def _partitions(
    frame: Any, call: _Call, beside: dict[str, tuple[str, Any]]
) -> tuple[list[Any], dict[str, bool]]:
    """The delayed partitions, with only the columns that are used; and `used_columns`."""
    empty = as_frame(frame._meta.assign(**dict.fromkeys(beside, 0.0)), "data")
    if call.cluster is not None:
        column_of(empty, call.cluster)
    model = call.without_clusters(empty)
    _, declared = used_columns(model, call.formula, call.y, call.weights, call.intercept)
    declared = {name: False for name in (call.y, call.weights) if name is not None} | declared
    if call.cluster is not None:
        declared.setdefault(call.cluster, True)
    for name in declared:
        column_of(empty, name)
    frame = frame[[name for name in frame.columns if str(name) in declared]]
    pieces = frame.to_delayed(optimize_graph=not beside)  # optimising can merge partitions
    for name, (role, values) in beside.items():
        join = dask.delayed(partial(_joined, name, role))
        pieces = list(map(join, pieces, values.to_delayed(optimize_graph=False)))
    return pieces, declared


def _sample(
    declared: dict[str, bool], size: int, piece: pd.DataFrame
) -> tuple[pd.DataFrame, int, int]:
    """A few rows that show all the partition's levels and its earliest times; then the number
    of its rows, and of the complete ones.
    """
    frame = as_frame(piece, "data")
    columns = [_tidy(frame[name], is_category) for name, is_category in declared.items()]
    gaps = np.any([values.isna().to_numpy() for values in columns], axis=0)
    complete = np.flatnonzero(~gaps)
    shown = [complete[:: len(complete) // size + 1], np.flatnonzero(gaps)[:1]]
    for values in columns if len(complete) else []:
        if isinstance(values.dtype, pd.CategoricalDtype):
            first = np.flatnonzero(~values.iloc[complete].duplicated().to_numpy())
            shown.append(complete[first[: MAX_LEVELS + 1]])
        elif values.dtype.kind == "M":
            shown.append(complete[[values.iloc[complete].argmin()]])
    return piece.iloc[np.unique(np.concatenate(shown))], len(piece), len(complete)


def _together(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One frame. Levels that differ between partitions are sorted, as a whole column's are."""
    whole = concat(list(frames))
    for name in whole.select_dtypes("category"):
        levels = whole[name].cat.categories
        if not all(levels.equals(frame[name].cat.categories) for frame in frames if len(frame)):
            whole[name] = whole[name].cat.reorder_categories(levels.sort_values())
    return whole


def _tidy(values: pd.Series, is_category: bool) -> pd.Series:
    try:
        return tidy(values, as_category=is_category)
    except ValueError:  # one partition is too little to judge text by
        return tidy(values, as_category=True)


def _require_row_wise(call: _Call, frame: pd.DataFrame, learnt: Encoded) -> None:
    """Refuse terms such as scale(x) or I(x - x.mean()), which would differ between partitions."""
    sides: Any = learnt.encoder.design, learnt.encoder.target
    states = {term: calls for side in sides for term, calls in side.states.items()}
    culprits = [t for t, calls in states.items() if set().union(*calls.values()) - {"levels"}]
    whole, cut = np.column_stack([learnt.X, learnt.y]), len(frame) // 3
    apart = np.vstack([call.table(frame.iloc[:cut]), call.table(frame.iloc[cut:])])
    agree = np.isclose(apart[:, : whole.shape[1]], whole, rtol=_ROUNDING, atol=0).all(axis=0)
    names = (*learnt.names, learnt.target)
    culprits += [names[j] for j in np.flatnonzero(~agree)]
    if culprits:
        raise ValueError(
            f"{culprits[0]} depends on other rows, which is not supported on Dask data: "
            "add it to the frame as a column"
        )


def _stacked(
    function: Callable[..., Any],
    pieces: list[Any],
    chunks: Any,
    *more: list[Any],
    dtype: Any = float,
) -> Matrix:
    """A Dask array with one chunk for each partition, and its item of each list in `more`."""
    name, rest = f"cvx-robust-encode-{uuid.uuid4().hex}", (0,) * (len(chunks) - 1)
    tasks: dict[Any, Any] = {
        (name, index, *rest): (function, piece.key, *items)
        for index, (piece, *items) in enumerate(zip(pieces, *more, strict=True))
    }
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=pieces)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _labels(call: _Call, piece: pd.DataFrame) -> Matrix:
    return np.asarray(call(piece).labels)


def _clusters(call: _Call, piece: pd.DataFrame) -> Matrix:
    return call.clusters(piece).iloc[call(piece).kept].to_numpy()


def _kept(call: _Call, piece: pd.DataFrame, start: int) -> Matrix:
    return start + call(piece).kept
