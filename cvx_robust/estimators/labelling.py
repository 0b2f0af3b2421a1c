"""What users say of groups of rows: the columns of labels in `cluster` and `absorb`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data.groupings import Grouping, grouping_of, no_frame, require_one_each
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.numerics.arrays import Indices, Mask, is_dask


class Labelling(NamedTuple):
    """Each is None, a column of labels or its name, or several of those in a list or a table.

    Once it is checked, each is a tuple of `Grouping`, with the code −1 in a row to be dropped.
    """

    cluster: Any = None
    absorb: Any = None

    def given(self) -> dict[str, Any]:
        """Those that are not None, by name."""
        return {role: v for role, v in zip(self._fields, self, strict=True) if v is not None}

    def column_names(self, frame: Any) -> list[str]:
        """The frame's columns that are given by name."""
        items = [item for given in self.given().values() for item in _items(given, frame)]
        return [str(item) for item in items if np.isscalar(item) and str(item) in frame.columns]

    def checked(self, frame: Any, missing: str = "raise", **others: Any) -> "Labelling":
        """For the rows of a frame. A pandas index must match those of the `others`."""
        found = {
            role: _groupings(given, role, frame, missing, others)
            for role, given in self.given().items()
        }
        if len(found.get("cluster", ())) > 2:
            rest = f" takes one or two columns of labels, not {len(found['cluster'])}"
            raise ValueError(Message(Keyword("cluster"), rest))
        return Labelling(found.get("cluster", ()), found.get("absorb", ()))

    def gaps(self) -> list[Mask]:
        """For each checked column, the rows without a label."""
        return [grouping.codes < 0 for groupings in self for grouping in groupings]

    def at(self, index: Indices) -> "Labelling":
        """The checked columns for some of the rows."""
        return Labelling(*(tuple(each.take(index) for each in groupings) for groupings in self))


NO_LABELLING = Labelling()


def _items(given: Any, frame: Any) -> list[Any]:
    """The single columns. A list may be several of them, or the labels of a single one.

    It holds labels if it has over two scalars that are not text, or if it is as long as the frame
    and not all of its items are columns or their names.
    """
    if not isinstance(given, list | tuple):
        return [given]
    are_columns = (
        str(item) in frame.columns if np.ndim(item) == 0 else len(item) == len(frame)
        for item in given
    )
    has_many_labels = len(given) > 2 and not isinstance(given[0], str) and np.isscalar(given[0])
    if has_many_labels or (len(given) == len(frame) and not all(are_columns)):
        import pandas as pd

        return [pd.Series(given).to_numpy()]
    return list(given)


def _groupings(
    given: Any, role: str, frame: Any, missing: str, others: dict[str, Any]
) -> tuple[Grouping, ...]:
    from cvx_robust.frames.tables import shared_labels

    columns = []
    for item in _items(given, frame):
        shared_labels(**others, **{role: item})
        columns += _columns(item, role, frame)
    if not columns:
        raise ValueError(Message(Keyword(role), " is empty: give a column of labels, or None"))
    unnamed = [role] if len(columns) == 1 else [f"{role}{j + 1}" for j in range(len(columns))]
    names = [str(values.name or default) for values, default in zip(columns, unnamed, strict=True)]
    if len(set(names)) < len(names):
        raise ValueError(Message(Keyword(role), f" has two columns of the same name: {names}"))
    return tuple(
        grouping_of(values.set_axis(frame.index).rename(name), missing)
        for values, name in zip(columns, names, strict=True)
    )


def _columns(item: Any, role: str, frame: Any) -> list[Any]:
    """The series that one item stands for. A name may also be that of a level of the index."""
    from cvx_robust.frames.tables import as_frame, column_of, has_names

    if is_dask(item):
        raise ValueError(f"{role} is lazy, but the data are in memory: call .compute()")
    if np.isscalar(item):
        if item in frame.index.names and item not in frame.columns:
            return [frame.index.get_level_values(item).to_series()]
        if frame.columns.empty:
            raise no_frame(role, item)
        return [column_of(frame, str(item))]
    if hasattr(item, "nlevels"):  # a pandas index
        item = item.to_frame(index=False) if all(item.names) else item.to_frame().to_numpy()
    if isinstance(item, Mapping) and any(map(np.isscalar, item.values())):
        rest = f" takes labels, a column's name or a list of those, not {item!r:.60}"
        raise ValueError(Message(Keyword(role), rest))
    table = as_frame(item, role)
    require_one_each(role, len(table), len(frame))
    return [values if has_names(item) else values.rename(None) for _, values in table.items()]
