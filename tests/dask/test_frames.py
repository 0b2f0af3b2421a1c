"""Dask data frames get the columns, and the fits, of the whole frame."""

import dask
import numpy as np
import pandas as pd
import pytest
from dask import array as da
from dask import dataframe as dd
from numpy.testing import assert_allclose, assert_array_equal
from support.dask_data import plant_frame

import cvx_robust as cr

FRAME = plant_frame(45_000)


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def partitioned(frame):
    edges = [0, 0, 3, len(frame) // 2, len(frame)]
    return dd.from_map(lambda i: frame.iloc[edges[i] : edges[i + 1]], range(4), meta=frame[:0])


def assert_same(found, expected):
    assert found.names == expected.names
    assert_allclose(found.coef, expected.coef, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize(
    "formula", ["y ~ .", "y ~ x * C(shift) + site + when", "I(2 * y) ~ np.exp(x) + C(x > 0) - 1"]
)
def test_formulas(formula):
    found = cr.fit(formula, data=partitioned(FRAME), method="bpdn", lam=1.0)
    expected = cr.fit(formula, data=FRAME, method="bpdn", lam=1.0)
    assert_same(found, expected)
    assert found.data.encoder.origins == expected.data.encoder.origins
    assert_allclose(found.predict(partitioned(FRAME)).compute(), expected.fitted, atol=1e-8)
    bands = found.predict(partitioned(FRAME[:9]), "confidence").compute()
    assert_allclose(bands, expected.predict(FRAME[:9], "confidence"), rtol=1e-6)


def test_the_target_and_weights_as_names_series_or_arrays(tmp_path):
    dd.from_pandas(FRAME, npartitions=6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    expected = cr.fit(FRAME, "y", "bpdn", weights="shift", lam=1.0)
    X = frame[["x", "site", "when"]]
    assert_same(cr.fit(frame, "y", "bpdn", weights="shift", lam=1.0), expected)
    weights = da.from_array(FRAME["shift"].to_numpy(), chunks=7500)
    assert_same(cr.fit(X, frame["y"], "bpdn", weights=weights, lam=1.0), expected)
    assert_same(cr.fit(frame["x"], frame["y"], "lad"), cr.fit(FRAME["x"], FRAME["y"], "lad"))


def test_categories_that_each_partition_found_for_itself():
    kinds = {"site": "category", "shift": "category"}
    frames = partitioned(FRAME).astype(kinds), FRAME.astype(kinds)
    assert_same(*(cr.fit(frame, "y", "bpdn", lam=1.0) for frame in frames))


def test_missing_values():
    frame = FRAME.set_axis(FRAME.index + 100)
    frame.loc[[150, 30_000], "x"] = np.nan
    frame.loc[150, ["site", "when"]] = "dropped", pd.Timestamp("1990")
    with pytest.raises(ValueError, match=r"column 'x', row (150|30000): missing value"):
        cr.fit(partitioned(frame), "y")
    found, expected = (cr.fit(f, "y", "ht", missing="drop") for f in (partitioned(frame), frame))
    assert_same(found, expected)
    assert found.n_dropped == 2
    assert_array_equal(found.outliers.compute(), expected.outliers)
    assert_array_equal(found.outlier_labels.compute(), expected.outlier_labels)


@pytest.mark.parametrize("term", ["scale(x)", "poly(x, 2)", "I(x - x.mean())", "np.cumsum(x)"])
def test_terms_that_depend_on_other_rows_are_refused(term):
    with pytest.raises(ValueError, match="depends on other rows"):
        cr.fit(f"y ~ {term}", data=partitioned(FRAME[:400]))


def test_bad_input():
    frame = partitioned(FRAME[:400])
    for call, message in [
        (lambda: cr.fit(frame, "z"), "no column 'z'"),
        (lambda: cr.fit("y ~ z", data=frame), "no column 'z'"),
        (lambda: cr.fit(frame), "y is missing"),
        (lambda: cr.fit("y ~ x", frame["y"], data=frame), "names its own target"),
        (lambda: cr.fit(frame, "site"), "must be numeric"),
        (lambda: cr.fit(frame, np.ones(400)), "same partitions"),
        (lambda: cr.fit(FRAME[:400], frame["y"]), "y is lazy"),
        (lambda: cr.fit(frame.assign(x=np.nan), "y"), "'x' is empty"),
        (lambda: cr.fit(frame.assign(id="n" + frame["x"].astype(str)), "y"), "like an ID"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
