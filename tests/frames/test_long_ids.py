"""Integers beyond 2⁵³ stay apart in a column with gaps."""

import polars as pl
import pyarrow as pa
import pytest

from cvx_robust.frames import encode


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pl.DataFrame])
@pytest.mark.parametrize("first", [10**17, -(10**17)])
def test_they_are_levels_or_numbers(make, first):
    ids = [first, first + 1, None, first, first + 2]
    data = make({"id": ids, "y": [1.0, 2.0, 3.0, 4.0, 5.0]})
    encoded = encode("y ~ C(id)", data=data, missing="drop")
    assert encoded.encoder.levels == {"id": (first, first + 1, first + 2)}
    assert encoded.X[:, 1:].tolist() == [[0, 0], [1, 0], [0, 0], [0, 1]]
    assert encode(data, "y", missing="drop").X[:, 1].tolist() == [float(first)] * 4
