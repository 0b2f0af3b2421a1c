"""Any kind of table as a pandas frame, with its rows and columns matched safely."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvx_robust.numerics.arrays import is_dask, is_sparse


def is_polars(values: object) -> bool:
    return type(values).__module__.startswith("polars.")


def has_names(table: Any) -> bool:
    """Whether the columns can be told apart by name, and not only by position."""
    if isinstance(table, pd.Series) or (is_polars(table) and hasattr(table, "name")):
        return table.name not in (None, "")
    is_table = isinstance(table, pd.DataFrame | Mapping | pa.Table | pa.RecordBatch)
    return is_table or is_polars(table) or _is_record_array(table)


def _is_record_array(table: Any) -> bool:
    return bool(getattr(getattr(table, "dtype", None), "names", None))


def as_frame(table: Any, role: str) -> pd.DataFrame:
    """The table with text for column names, sharing its numbers where possible.

    Columns without a name are called x1, x2 and so on.
    """
    if is_sparse(table) or is_dask(table):
        raise ValueError(f"{role} must be dense and in memory here, not {type(table).__name__}")
    if is_polars(table):
        table = _from_polars(table)
    elif isinstance(table, pa.Table | pa.RecordBatch):
        table = _from_arrow(table)
    elif isinstance(table, pa.Array | pa.ChunkedArray):
        table = _from_arrow(pa.table({"x1": table}))
    elif isinstance(table, pd.Series):
        table = table.to_frame("x1" if table.name is None else str(table.name))
    elif isinstance(table, Mapping) or _is_record_array(table):
        table = pd.DataFrame(table)
    elif not isinstance(table, pd.DataFrame):
        if np.ndim(table) not in (1, 2):
            raise ValueError(f"{role} must have 1 or 2 dimensions, not {np.ndim(table)}")
        table = pd.DataFrame(table, copy=False).rename(columns=lambda j: f"x{j + 1}")
    frame = table.copy(deep=False)
    frame.columns = pd.Index([str(name) for name in table.columns.tolist()], dtype=object)
    return frame


def _would_round(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether these are integers, such as long IDs, that gaps would turn into inexact floats."""
    if not (pa.types.is_integer(cells.type) and cells.null_count):
        return False
    return any(abs(end or 0) >= 2**53 for end in pc.min_max(cells).as_py().values())


def _from_arrow(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    frame = table.to_pandas(date_as_object=False)
    for name, cells in zip(table.schema.names, table.columns, strict=True):
        if _would_round(cells) and name in frame:
            frame[name] = pd.arrays.ArrowExtensionArray(cells)
    return frame


def _from_polars(table: Any) -> pd.DataFrame:
    if hasattr(table, "collect"):
        table = table.collect()
    columns = {}
    for series in table.get_columns() if hasattr(table, "get_columns") else [table]:
        is_plain = series.dtype.is_float() or series.dtype.is_integer()
        values = pd.Series(series.to_numpy(), copy=False) if is_plain else series.to_pandas()
        if is_plain and series.null_count() and _would_round(series.to_arrow()):
            values = series.to_pandas(use_pyarrow_extension_array=True)
        if type(series.dtype).__name__ == "Categorical":  # unlike Enum, its order is accidental
            values = values.cat.set_categories(values.cat.categories.sort_values(), ordered=False)
        columns[series.name or "x1"] = values
    return pd.DataFrame(columns, copy=False)


def column_of(frame: pd.DataFrame, name: str) -> pd.Series:
    """The one column with exactly this name."""
    if name not in frame.columns:
        nearest = difflib.get_close_matches(name, list(frame.columns), n=10, cutoff=0)
        raise ValueError(f"the data have no column {name!r}; the nearest names are {nearest}")
    column = frame[name]
    if column.ndim > 1:
        raise ValueError(f"more than one column is called {name!r}")
    return column


def shared_labels(**inputs: Any) -> pd.Index | None:
    """The index that all pandas inputs have in common, or None if none is from pandas."""
    indexed = {
        role: values.index
        for role, values in inputs.items()
        if isinstance(values, pd.Series | pd.DataFrame)
    }
    first, labels = next(iter(indexed.items()), (None, None))
    for role, index in indexed.items():
        if not index.equals(labels):
            # Either pairing could be the wrong one, even when only the order differs.
            raise ValueError(
                f"the index of {role} does not match that of {first}: pair the rows by label with "
                f"{role}.loc[{first}.index], or by position with {role}.to_numpy()"
            )
    return labels


def companion(values: Any, frame: pd.DataFrame, role: str) -> pd.Series:
    """The target or the weights, given as values or a column name, with the frame's index."""
    if np.isscalar(values):
        return column_of(frame, str(values))
    table = as_frame(values, role)
    if table.shape != (len(frame), 1):
        raise ValueError(
            f"{role} must hold one value for each of the {len(frame)} rows, "
            f"but its shape is {table.shape}"
        )
    name = table.columns[0]
    return table[name].set_axis(frame.index).rename(role if name == "x1" else name)
