"""The design matrix of a frame whose columns are all used as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cvx_robust.frames.columns import Column, level_codes
from cvx_robust.numerics.arrays import Floats

MAX_CELLS = 2**30


def check_size(n_rows: int, n_columns: int) -> None:
    """Refuse a design that categories have made too large to hold."""
    if n_rows * n_columns > MAX_CELLS:
        raise ValueError(
            f"the categories would make a design of {n_rows:,} rows by {n_columns:,} columns, "
            f"past the limit of {MAX_CELLS:,} cells; leave one out or merge its levels"
        )


def row_blocks(columns: Sequence[NDArray[Any]]) -> list[slice]:
    """Blocks of rows that stay in cache even if the columns are views of a row-major array."""
    stride = max((abs(column.strides[0]) for column in columns), default=8)
    n_rows = max(map(len, columns), default=0)
    size = max(1024, 2**20 // max(stride, 8))
    return [slice(start, start + size) for start in range(0, n_rows, size)]


@dataclass(frozen=True)
class PlainDesign:
    """One design column for a number or time, and treatment coding for a category."""

    columns: tuple[Column, ...]
    names: tuple[str, ...]
    terms: dict[str, list[int]]
    intercept: bool

    @classmethod
    def learn(cls, columns: Sequence[Column], intercept: bool) -> "PlainDesign":
        names = ["Intercept"] if intercept else []
        terms = {}
        spans_constant = intercept
        for column in columns:
            start = len(names)
            if column.levels is None:
                names.append(column.name)
            elif spans_constant:
                names += [f"{column.name}[T.{level}]" for level in column.levels[1:]]
            else:
                names += [f"{column.name}[{level}]" for level in column.levels]
                spans_constant = True
            if len(names) > start:
                terms[column.name] = list(range(start, len(names)))
        return cls(tuple(columns), tuple(names), terms, intercept)

    def build(self, table: Mapping[str, pd.Series], labels: pd.Index) -> Floats:
        if any(column.levels for column in self.columns):
            check_size(len(labels), len(self.names))
        X = np.empty((len(labels), len(self.names)), order="F")
        X[:, : int(self.intercept)] = 1.0
        numbers = {}
        for column in self.columns:
            values, positions = table[column.name], self.terms.get(column.name, [])
            if column.levels is None:
                numbers[positions[0]] = column.numbers(values, cast=False)
                continue
            codes = level_codes(values, column.levels)
            for code, position in enumerate(positions, len(column.levels) - len(positions)):
                X[:, position] = codes == code
        for rows in row_blocks(list(numbers.values())):
            for position, floats in numbers.items():
                X[rows, position] = floats[rows]
        return X
