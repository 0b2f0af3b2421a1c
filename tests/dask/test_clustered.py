"""One-way clusters on Dask give the errors that they give in memory."""

import dask
import numpy as np
import pytest
from dask import dataframe as dd
from numpy.testing import assert_allclose
from support.clustered import panel
from support.dask_data import uneven

import cvx_robust as cr

PANEL = panel(3000)
X, Y, FIRM = PANEL[["a", "b"]].to_numpy(), PANEL.y.to_numpy(), PANEL.firm.to_numpy()


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize("method", ["ols", "lad", "m", "mm"])
def test_arrays(method):
    counts = np.arange(3000) % 3 * (FIRM > 0)
    lazy_X, y, firm, lazy_counts = uneven(X, Y, FIRM, counts)
    found = cr.fit(lazy_X, y, method, counts=lazy_counts, cluster=firm.rechunk(700))
    expected = cr.fit(X, Y, method, counts=counts, cluster=FIRM)
    assert found.dependence.n_clusters == {"cluster": 59}
    assert_allclose(found.conf_int(), expected.conf_int(), atol=1e-5)


def test_labels_in_memory():
    found = cr.fit(*uneven(X, Y), "ols", cluster=FIRM.astype(str))
    assert_allclose(found.cov, cr.fit(X, Y, "ols", cluster=FIRM).cov)


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ a + C(firm == 'f1')", None])
@pytest.mark.filterwarnings("ignore:the intervals of")
def test_frames_with_gaps(formula):
    frame = PANEL[["a", "w", "y"]].assign(firm=[f"f{each}" for each in FIRM])
    frame.loc[[5, 2000], "firm"], frame.loc[FIRM == 9, "a"] = None, np.nan

    def fit(table):
        model = {"X": table, "y": "y"} if formula is None else {"X": formula, "data": table}
        return cr.fit(**model, method="ols", weights="w", cluster=["firm"], missing="drop")

    found, expected = fit(dd.from_pandas(frame, 4)), fit(frame)
    assert (found.names, found.n_dropped) == (expected.names, expected.n_dropped)
    assert_allclose(found.conf_int(), expected.conf_int())
    assert_allclose(found.data.kept, expected.data.kept)
    assert "clustered by firm (59)" in found.summary()


def test_a_series_of_labels():
    frame = dd.from_pandas(PANEL, 3)
    found = cr.fit(frame[["a", "b"]], frame.y, "ols", cluster=frame.firm)
    assert found.dependence.n_clusters == {"firm": 60}
    assert_allclose(found.cov, cr.fit(X, Y, "ols", cluster=FIRM).cov)


@pytest.mark.parametrize(
    ("formula", "given", "cause"),
    [
        ("y ~ a", {"cluster": ["firm", "year"]}, "one column only"),
        ("y ~ a", {"hac": 2}, "hac is not supported on Dask"),
        ("y ~ a", {"absorb": "firm"}, "absorb is not supported on Dask"),
        ("y ~ a | firm", {}, "absorb is not supported on Dask"),
        ("y ~ a", {"cluster": "frim"}, "no column 'frim'"),
        ("y ~ a", {"cluster": "gap"}, "'gap', row 7: missing value"),
    ],
)
def test_refusals(formula, given, cause):
    frame = dd.from_pandas(PANEL.assign(gap=PANEL.firm.drop(7)), 3)
    with pytest.raises(ValueError, match=cause):
        cr.fit(formula, data=frame, method="ols", **given)
