"""The same answers on a real cluster of processes, also when one of them dies."""

import json
import os
import signal

import numpy as np
import pytest
from dask import array as da
from dask import dataframe as dd
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from support.dask_data import contaminated, plant_frame, uneven

import cvx_robust as cr
from cvx_robust.cli import main

X, y = contaminated(50_000, 3)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "processes": True, "scheduler_kwargs": {"dashboard": False}}
    options["dashboard_address"] = "127.0.0.1:0"  # None would still take port 8787
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("method", ["lad", "bpdn", "m", "ht", "mm"])
def test_uneven_and_empty_chunks_with_all_outliers_in_one(client, method):
    found, expected = cr.fit(*uneven(X, y), method), cr.fit(X, y, method)
    assert_allclose(found.coef, expected.coef, rtol=0, atol=1e-8)
    assert_allclose(found.stderr, expected.stderr, rtol=1e-6)


def test_sorted_chunks_held_by_the_workers(client):
    order = np.argsort(y)
    problem = cr.Quantile(*client.persist(uneven(X[order], y[order])), tau=0.7)
    coef = cr.solve(problem).coef
    assert_allclose(coef, cr.solve(cr.Quantile(X, y, tau=0.7)).coef, rtol=0, atol=1e-8)
    assert cr.certify(problem, coef).optimal


def test_a_category_in_one_partition(client):
    frame, formula = plant_frame(45_000), "y ~ x + site + C(shift)"
    found = cr.fit(formula, data=dd.from_pandas(frame, npartitions=3), method="ht")
    expected = cr.fit(formula, data=frame, method="ht")
    assert found.names == expected.names
    assert_allclose(found.coef, expected.coef, rtol=0, atol=1e-8)


def test_a_nan_in_one_chunk(client):
    spoilt = y.copy()
    spoilt[33_333] = np.nan
    with pytest.raises(ValueError, match=r"y has a missing value \(NaN\) in row 33333"):
        cr.fit(*uneven(X, spoilt))


def test_the_bootstrap_does_not_depend_on_the_workers(client):
    fit = cr.fit(X[::500], y[::500], "m")
    spread = fit.bootstrap(80, executor=client.get_executor())
    assert_array_equal(spread.coef, fit.bootstrap(80).coef)


def run(capsys, *args):
    with pytest.raises(SystemExit) as stop:
        main(["fit", *map(str, args)])
    return stop.value.code, *capsys.readouterr()


@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_command_fits_a_folder_as_it_does_one_file(client, capsys, tmp_path, on_cluster):
    frame, folder = plant_frame(3000), tmp_path / "parts [1]"
    frame.loc[7, "x"] = np.nan
    frame.to_parquet(tmp_path / "all.parquet")
    folder.mkdir()
    for part in range(3):
        frame[1000 * part : 1000 * (part + 1)].to_parquet(folder / f"{part}.parquet", index=False)
    model = ["--method", "bpdn", "--lam", 1, "--category", "shift"]
    where = ["--scheduler", client.scheduler.address] * on_cluster
    expected = json.loads(run(capsys, tmp_path / "all.parquet", *model, "--json")[1])
    status, out, err = run(capsys, folder, *model, *where, "--json")
    found = json.loads(out)
    assert status == 0
    assert "pass 2 over the data" in err
    for key in ("coef", "stderr", "n_outliers", "n_rows", "n_dropped"):
        assert found[key] == pytest.approx(expected[key], rel=1e-8)
    assert "2,999 rows (1 more dropped" in run(capsys, folder, *model, *where)[1]
    for spoilt, message in [(frame.assign(x=np.inf), "not a finite"), (frame[["y"]], "lacks")]:
        spoilt.to_parquet(folder / "3.parquet", index=False)
        status, _, err = run(capsys, folder, *model, *where)
        assert status == 2
        assert message in err


def test_the_command_refuses_what_does_not_suit_a_folder(client, capsys, tmp_path):
    for args, message in [
        ([tmp_path], "holds no Parquet files"),
        ([tmp_path, "--out", tmp_path / "rows.csv"], "not for a folder"),
        ([tmp_path, "--sheet", "a"], "not for a folder"),
        ([tmp_path / "a.csv", "--scheduler", client.scheduler.address], "is for a folder"),
    ]:
        status, _, err = run(capsys, *args)
        assert status == 2
        assert message in err


def test_a_worker_that_dies_in_mid_fit(client, tmp_path):
    workers, log = set(client.run(os.getpid).values()), tmp_path / "reads"

    def read(index):
        if index[0] == 20_000:
            with log.open("a") as file:
                file.write("x")
            if log.read_text() == "xx" and os.getpid() in workers:  # in the second pass
                os.kill(os.getpid(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
        return X[index]

    index = da.arange(len(y), chunks=10_000)
    lazy_X = index.map_blocks(read, new_axis=1, chunks=(index.chunks[0], (3,)), meta=X[:0])
    found = cr.fit(lazy_X, y, "lad")
    assert_allclose(found.coef, cr.fit(X, y, "lad").coef, rtol=0, atol=1e-8)
    assert workers - set(client.run(os.getpid).values())
