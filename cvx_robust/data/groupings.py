"""Columns of labels that put rows into groups: clusters, and the factors of absorbed effects."""

from typing import Any, NamedTuple

import numpy as np

from cvx_robust.numerics.arrays import Indices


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
