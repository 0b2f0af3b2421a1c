import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import cvx_robust as cr
from cvx_robust.studies import Outliers, Scenario, simulate

X = np.vander(np.linspace(0, 1, 20), 2)
LINE = Scenario(X, [2, 1], 0.5, Outliers(0.1, sd=100))


def least_squares(X, y):
    return np.linalg.lstsq(X, y)[0]


def study(executor=None, rng=7):
    points = [LINE, Scenario(X, [0, 0], outliers=Outliers(0.2, 8, two_sided=True))]
    estimators = {"ht": ("ht", {"rng": np.random.default_rng(1)}), "lad": "lad"}
    return simulate(points, estimators, 130, rng=rng, flags=True, executor=executor)


def test_least_squares_on_clean_data_is_the_oracle():
    table = simulate(Scenario(X, [2, 1], 0.5), ["ols"], 2000)
    bound = 0.5 * np.sqrt(np.diag(np.linalg.inv(X.T @ X)))
    assert_allclose(table["oracle_bound"], bound)
    assert_allclose(table["vs_oracle"], 1)
    assert (abs(table["rmse"] - bound) < 3 * table["rmse_se"]).all()
    assert (abs(table["bias"]) < 3 * table["bias_se"]).all()
    assert_allclose(table["rmse_se"], bound / np.sqrt(2 * 2000), rtol=0.1)


def test_error_bars_match_the_scatter_between_studies():
    table = simulate([LINE] * 60, ["lad"], 80).query("coefficient == 0")
    for column in ("bias", "rmse", "vs_oracle"):
        assert table[column].std() == pytest.approx(table[f"{column}_se"].mean(), rel=0.3)


def test_names_and_functions_see_the_same_data():
    def spoiler(X, y):
        X[:], y[:] = 0, 0
        return [0, 0]

    estimators = {
        "spoiler": spoiler,
        "ols": "ols",
        "lstsq": least_squares,
        "named": ("ht", {"sigma": 0.5}),
        "called": lambda X, y: cr.fit(X, y, "ht", intercept=False, sigma=0.5),
    }
    table = simulate(LINE, estimators, 30, flags=True).set_index("estimator")
    assert_allclose(table.loc["spoiler", "bias"], [-2, -1])
    assert_allclose(table.loc["ols", "rmse"], table.loc["lstsq", "rmse"])
    assert_allclose(table.loc["named"], table.loc["called"], atol=1e-12)
    assert table.loc["lstsq", ["converged", "missed"]].isna().all(axis=None)


def test_own_design_noise_outliers_and_labels():
    points = [
        Scenario(
            lambda rng: rng.normal(size=(30, 2)),
            [1, -1],
            sigma,
            outliers=lambda rng, n: 1e3 * (np.arange(n) < 3),
            noise=lambda rng, n: rng.uniform(-1, 1, n),
            labels={"sigma": sigma},
        )
        for sigma in (1.0, 2.0)
    ]
    table = simulate(points, lambda point: {"ht": ("ht", {"sigma": point.sigma})}, 20, flags=True)
    assert table["sigma"].tolist() == [1, 1, 2, 2]
    assert_allclose(table["vs_oracle"], 1)
    assert (table[["false_flags", "missed"]] == 0).all(axis=None)


def test_failures_to_converge_are_counted():
    assert (simulate(LINE, {"cut": ("m", {"max_iter": 1})}, 10)["converged"] == 0).all()


def test_the_seed_sets_the_result():
    assert_frame_equal(study(), study(), check_exact=True)
    assert (study()["rmse"] != study(rng=8)["rmse"]).all()


@pytest.mark.parametrize("workers", [1, 3])
def test_threads_do_not_change_the_result(workers):
    with ThreadPoolExecutor(workers) as pool:
        assert_frame_equal(study(pool), study(), check_exact=True)


def test_processes_do_not_change_the_result():
    expected = study()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_frame_equal(study(pool), expected, check_exact=True)


def test_a_cluster_does_not_change_the_result():
    distributed = pytest.importorskip("distributed")
    expected = study()
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **local) as cluster, cluster.get_client() as client:
        assert_frame_equal(study(client.get_executor()), expected, check_exact=True)


def test_the_progress_bar_goes_to_a_terminal_on_standard_error(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    simulate(LINE, "lad", 5, progress=False)
    assert capsys.readouterr() == ("", "")
    simulate(LINE, "lad", 5)
    out, err = capsys.readouterr()
    assert (out, "Simulating" in err) == ("", True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate(LINE, ["best"]), "choose from 'ols'"),
        (lambda: simulate(LINE, {"a": ("ht", {"lam": 1})}), "its options are start"),
        (lambda: simulate(LINE, {"a": 3}), "'a' must be"),
        (lambda: simulate(LINE, {"a": lambda X, y: [1]}), "'a' returned 1"),
        (lambda: simulate(LINE, {}), "empty"),
        (lambda: simulate([], "lad"), "Scenario"),
        (lambda: simulate(LINE, "lad", 1), "trials"),
        (lambda: simulate(Scenario(X, [1]), "lad"), "2 columns"),
        (lambda: simulate(Scenario(X, [1, 1], outliers=[1]), "lad"), "outliers has shape"),
        (lambda: simulate(Scenario(X, [1, 1], labels={"rmse": 1}), "lad", 2), "label 'rmse'"),
        (lambda: Outliers(20, sd=1), "share"),
        (lambda: Outliers(0.2), "not both zero"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
