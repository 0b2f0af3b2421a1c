"""Columns of labels that put rows into groups: clusters, and the factors of absorbed effects."""

import re
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.numerics.arrays import Indices, Mask


class Grouping(NamedTuple):
    """Row i has the label `levels[codes[i]]`, and every level has a row.

    `levels` is a pandas index: sorted, or in the order that a categorical column declares.
    """

    name: str
    codes: Indices
    levels: Any

    def take(self, index: Indices) -> "Grouping":
        """For some of the rows, without the levels that only the others had."""
        codes = self.codes[index]
        seen = np.bincount(codes, minlength=len(self.levels)) > 0
        return Grouping(self.name, (np.cumsum(seen) - 1)[codes], self.levels[seen])

    def split(self, parts: Indices) -> "Grouping":
        """Each group split by the rows' `parts`, which count from 0. The pieces keep its label."""
        count = int(parts.max(initial=0)) + 1
        pairs, codes = np.unique(self.codes * count + parts, return_inverse=True)
        return Grouping(self.name, codes, self.levels[pairs // count])

    def is_nested_in(self, other: "Grouping") -> bool:
        """Whether each group lies within one group of the other."""
        homes = np.empty(len(self.levels), dtype=np.intp)
        homes[self.codes] = other.codes
        return np.array_equal(homes[self.codes], other.codes)


def grouping_of(values: Any, missing: str = "raise") -> Grouping:
    """A named pandas series of labels, of any type. Blank text is a missing label."""
    import pandas as pd

    from cvx_robust.data.cells import refuse

    if isinstance(values.dtype, np.dtype) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    try:
        codes, levels = pd.factorize(values, sort=True)
    except (TypeError, NotImplementedError):
        raise ValueError(f"column {values.name!r} holds values that cannot be labels") from None
    if isinstance(levels, pd.CategoricalIndex):
        levels = levels.astype(levels.categories.dtype)
    if levels.dtype.kind in "OU":
        blank = np.asarray(levels.astype(str).str.strip() == "")
        if blank.any():
            codes = np.append(np.where(blank, -1, np.cumsum(~blank) - 1), -1)[codes]
            levels = levels[~blank]
    if (rounded := may_be_rounded(levels)).any():
        complaint = "{cell} is too long for a float, so different labels may have become equal. "
        remedy = "Store the labels as text, or as integers that allow gaps (Int64)"
        refuse(values, np.append(rounded, False)[codes], complaint, remedy)
    if missing != "drop":
        refuse(values, codes < 0, 'missing value. Fill it in, or pass missing="drop"')
    return Grouping(values.name, codes.astype(np.intp, copy=False), levels.rename(values.name))


def may_be_rounded(labels: Any) -> Mask:
    """Which are floats so large that neighbouring whole numbers share them."""
    if labels.dtype.kind != "f":
        return np.zeros(len(labels), dtype=bool)
    sizes = np.abs(labels.to_numpy(getattr(labels.dtype, "numpy_dtype", None), na_value=np.nan))
    return np.isfinite(sizes) & (sizes >= 2.0 ** (np.finfo(sizes.dtype).nmant + 1))


def no_frame(role: str, name: Any) -> ValueError:
    """The error for a column's name that is given with arrays."""
    return ValueError(f"{role}={name!r} names a column, but the data are not a frame")


def require_one_each(role: str, n_labels: int, n_rows: int) -> None:
    """Refuse labels that are not as many as the rows."""
    if n_labels != n_rows:
        raise ValueError(
            f"{role} must hold one label for each of the {n_rows} rows, but has {n_labels}"
        )


def is_mentioned(name: str, formula: str) -> bool:
    """Whether a column that describes the rows is also wanted by the formula."""
    if f"`{name}`" in formula:
        return True
    # Neither a function, nor a part of a longer name such as firm.size or `firm size`.
    word = rf"(?<![\w.]){re.escape(name)}(?![\w(]|\.\w++(?!\())"
    return re.search(word, re.sub("`[^`]*`", " ", formula)) is not None
