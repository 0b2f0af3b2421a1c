"""From a frame to the series that `cvx-robust trend` fits."""

import contextlib
from typing import Any

import pandas as pd

from cvx_robust.cli.inputs import empty_columns
from cvx_robust.data.cells import is_empty, tidy
from cvx_robust.reading import find_column

_ROW = "row"  # as --x: the order of the rows


def with_gaps(frame: pd.DataFrame) -> pd.DataFrame:
    """In a file of one column, an empty row between others is a missing value."""
    if frame.shape[1] > 1:
        return frame
    return frame.reindex(pd.RangeIndex(frame.index[0], frame.index[-1] + 1, name=frame.index.name))


def series_of(
    frame: pd.DataFrame, target: str | None, x: str | None, weights: str | None, sigma: str | None
) -> dict[str, Any]:
    """The data arguments of `trend`, without the rows that lack one of them other than y."""
    known, in_order = None, x == _ROW and _ROW not in frame.columns
    with contextlib.suppress(TypeError, ValueError):  # what is no number names a column
        known, sigma = float(sigma), None  # type: ignore[arg-type]
    given = {"y": target, "x": None if in_order else x, "weights": weights, "sigma": sigma}
    names = {role: find_column(frame, name) for role, name in given.items() if name is not None}
    if len(set(names.values())) < len(names):
        raise ValueError("--target, --x, --weights and --sigma must name different columns")
    rest = frame.drop(columns=[*names.values(), *empty_columns(frame)])
    if "y" not in names:
        if not (values := [name for name in rest if rest[name].dtype.kind not in "mM"]):
            raise ValueError("no column is left to be the target")
        names["y"], rest = values[-1], rest.drop(columns=values[-1])
    if x is None and (axis := _axis(rest)) is not None:
        names["x"] = axis
    columns = {role: _checked(frame[name], role) for role, name in names.items()}
    is_whole = frame[[name for role, name in names.items() if role != "y"]].notna().all(axis=1)
    is_gap = columns["y"].isna() & (columns["x"].notna() if "x" in columns else True)
    kept = {role: column[is_whole | is_gap] for role, column in columns.items()}
    return {"x": None, "sigma": known} | kept


def _axis(rest: pd.DataFrame) -> str | None:
    """The column of times, or else the one of sorted numbers."""
    times = [name for name in rest if rest[name].dtype.kind in "mM"]
    numbers = [name for name in rest if rest[name].dtype.kind in "iuf"]
    axes = times or [name for name in numbers if _is_sorted(rest[name].dropna())]
    if len(axes) > 1:
        raise ValueError(f"{axes[0]!r} or {axes[1]!r} could be the horizontal axis: give --x")
    if numbers and not axes:
        remedy = f"name it with --x, or give --x {_ROW} for the order of the rows"
        raise ValueError(f"{numbers[0]!r} is not sorted, but could be the axis: {remedy}")
    return axes[0] if axes else None


def _is_sorted(column: pd.Series) -> bool:
    is_monotonic = column.is_monotonic_increasing or column.is_monotonic_decreasing
    return is_monotonic and column.iloc[0] != column.iloc[-1]


def _checked(column: pd.Series, role: str) -> pd.Series:
    column = tidy(column)  # which names a cell that spoils a column of numbers
    if column.dtype.kind not in ("iufmM" if role == "x" else "iuf") or is_empty(column):
        raise ValueError(f"column {column.name!r} does not hold numbers: see --target and --x")
    return column
