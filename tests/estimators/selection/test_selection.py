"""`select`: its criteria, how often it is right, and the data that could mislead it."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cvx_robust as cr

SIX = ["x2", "x1", "x1 + x2", "x1 + x2 + x1:x2", "x1 + x2 + x1:x2 + x1^2"]
SIX += [f"{SIX[-1]} + x2^2"]


def paper_data(seed, interaction=0.0, shift=25.9):
    random = np.random.default_rng(seed)
    X = random.normal(size=(100, 2))
    y = -68 + X @ [13, 23] + interaction * X.prod(axis=1) + 2.05 * random.normal(size=100)
    y[::10] += shift * random.choice([-1, 1], 10)
    return X, y


def mixed_frame(n=300):
    random = np.random.default_rng(0)
    seconds = random.uniform(0, 1e4, n)
    frame = pd.DataFrame({"t": 1.7e9 + seconds, "z": random.normal(size=n)})
    frame["site"], frame["on"] = random.choice(list("abc"), n), random.integers(0, 2, n)
    mean = (seconds / 3e3) ** 2 + 3 * (frame["site"] == "b")
    return frame.assign(y=mean + random.normal(size=n) / 2), mean


def winner(selection):
    return selection.to_dict()["models"][0]["terms"]


@pytest.mark.parametrize(("interaction", "share"), [(0, 0.95), (1, 0.83), (3, 0.96)])
def test_the_true_model_is_found(interaction, share):
    chosen = [
        winner(cr.select(*paper_data(seed, interaction), candidates=SIX, n_starts=20))
        for seed in range(60)
    ]
    least = share - 2 * np.sqrt(share * (1 - share) / 60)
    assert chosen.count(SIX[3 if interaction else 2]) / 60 >= least


def test_the_table_follows_the_definitions():
    X, y = paper_data(0, 1.0)
    found = cr.select(X, y, candidates=SIX, method="m", criterion="paper")
    full = np.column_stack([X, X.prod(axis=1), X**2])
    assert found.scale == pytest.approx(cr.fit(full, y, "m").scale)
    assert found.criterion == "aiccr"
    assert found.table["AICCR"].is_monotonic_increasing
    for label, columns in {"M1": [1], "M3": [0, 1], "M5": [0, 1, 2, 3]}.items():
        fit, row = (
            cr.fit(full[:, columns], y, "m", scale=found.scale),
            found.table.set_index("model").loc[label],
        )
        u, p = np.abs(fit.residuals) / found.scale, len(columns) + 1
        lfr = np.where(u < 1.345, u * u / 2, 1.345 * u - 1.345**2 / 2).mean()
        aicr = 2 * lfr + 2 * p
        expected = [lfr, aicr, aicr + 2 * p * (p + 1) / (99 - p), 200 * lfr + p * np.log(100)]
        assert row[["LFR", "AICR", "AICCR", "BICR"]].tolist() == pytest.approx(expected)
        assert row["DW"] == pytest.approx(fit.durbin_watson().statistic)
        assert found.coef.loc[label].dropna().tolist() == pytest.approx(fit.coef)


@pytest.mark.parametrize("method", ["mm", "m", "mallows", "schweppe", "lad"])
def test_huge_outliers_do_not_swamp_the_comparison(method):
    small, *huge = (cr.select(*paper_data(1, 3, s), method=method) for s in (1e3, 1e6, 1e30))
    for found in huge:
        assert winner(found) == SIX[3]
        assert found.table["delta"][:5].tolist() == pytest.approx(
            small.table["delta"][:5], abs=1e-4
        )


@pytest.mark.parametrize(("place", "shift"), [(4, 20), (6, 30), (30, 100), (1e6, 1e8)])
def test_bad_leverage_points_do_not_buy_a_square(place, shift):
    X, y = paper_data(2)
    y[:10] += (place - 0.7 * X[:10]) @ [13, 23] + shift
    X[:10] = place + 0.3 * X[:10]
    found = cr.select(X, y)
    assert winner(found) == "x1 + x2"
    assert set(range(1, 10)) <= set(found.set_aside) & set(found.best.outliers)


def test_a_good_tail_and_a_distant_category_take_part():
    random = np.random.default_rng(0)
    x, noise = random.lognormal(0, 0.7, 500), random.normal(size=500)
    found = cr.select(x, x + x * x / 10 + noise)
    assert (winner(found), len(found.set_aside) < 5) == ("x1 + x1^2", True)
    far = np.arange(500) < 100
    X = np.column_stack([random.normal(size=500) + 50 * far, far])
    assert winner(cr.select(X, X @ [1, 20] + noise)) == "x1 + x2"


@pytest.mark.parametrize("formula", [None, "y ~ .", "y ~ t + site * z + I(t**2)"])
def test_frames_and_formulas(formula):
    frame, mean = mixed_frame()
    found = cr.select(formula, data=frame) if formula else cr.select(frame, "y")
    assert winner(found) in ("t + site + t^2", "t + site + I(t ** 2)")
    assert not found.table["terms"].str.contains(r"(?:site|on)\^2").any()
    new = frame.drop(columns="y").iloc[::-7]
    best = pickle.loads(pickle.dumps(found.best))
    assert best.predict(new).to_numpy() == pytest.approx(mean[::-7].to_numpy(), abs=0.3)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["best"]["converged"]


def test_the_best_is_an_ordinary_fit():
    X, y = paper_data(3, 3.0)
    best, plain = cr.select(X, y).best, cr.fit(np.column_stack([X, X.prod(axis=1)]), y)
    assert best.coef == pytest.approx(plain.coef)
    assert best.predict(X[:5], "prediction") == pytest.approx(plain.predict(None, "prediction")[:5])


def test_weights_and_missing_values():
    X, y = paper_data(4, 1.0)
    counts = np.random.default_rng(0).integers(0, 4, 100)
    weighted = cr.select(X, y, counts=counts).table
    repeated = cr.select(X.repeat(counts, axis=0), y.repeat(counts)).table
    assert weighted["BICR"][:5].tolist() == pytest.approx(repeated["BICR"][:5])
    small, large = (cr.select(X, y, weights=(counts + 0.37) * unit).table for unit in (1e-3, 11))
    assert small["BICR"][:5].tolist() == pytest.approx(large["BICR"][:5])
    y[3] = np.nan
    assert cr.select(X, y, missing="drop").best.n_dropped == 1


@pytest.mark.parametrize("method", ["mm", "m", "lad", "ols"])
def test_an_exact_fit_takes_the_smallest_model(method):
    X = paper_data(5)[0]
    y = 1 + 2 * X[:, 0] + X[:, 0] ** 2
    y[:5] += 0 if method == "ols" else 10
    assert winner(cr.select(X, y, method=method)) == "x1 + x1^2"


@pytest.mark.parametrize(("n", "k"), [(600, 6), (120, 9)])
def test_many_terms_are_searched_stepwise(n, k):
    random = np.random.default_rng(k)
    X = random.normal(size=(n, k))
    y = 3 * X[:, 0] + 2 * X[:, 1] * X[:, 2] + X[:, 3] ** 2 + random.normal(size=n) / 2
    y[: n // 10] = 1e6
    found = cr.select(X, y).to_dict()
    truth = {"x1", "x2", "x3", "x4", "x2:x3", "x4^2"}
    assert found["search"] == "stepwise"
    assert truth <= set(found["best"]["terms"])
    assert len(found["best"]["terms"]) <= len(truth) + 2


def test_candidates_in_each_form():
    X, y = paper_data(6, 3.0)
    listed = {"flat": "1", "plane": [0, 1], "twist": "y ~ x1 * x2", "bowl": ["x1", "I(x1 ** 2)"]}
    table = cr.select(X, y, candidates=listed).table.set_index("model")
    assert table.index[0] == "twist"
    assert table["p"].to_dict() == {"flat": 1, "plane": 3, "twist": 4, "bowl": 3}
    assert len(cr.select(X, y, candidates="interactions").table) == 5
    assert len(cr.select(X, y + 68, candidates="linear", intercept=False).table) == 3


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((50, 2), {"criterion": "aic"}, "aiccr"),
        ((50, 2), {"method": "l0"}, "schweppe"),
        ((50, 2), {"method": "m", "l1": 1}, "l1"),
        ((50, 2), {"candidates": ["x1 + x9"]}, "unknown term 'x9'"),
        ((50, 2), {"candidates": []}, "must be a candidate"),
        ((50, 2), {"candidates": "cubic"}, "quadratic"),
        ((4, 2), {}, "too few rows"),
        ((50, 30), {"candidates": "quadratic"}, "too many candidates"),
    ],
)
def test_refusals(shape, options, message):
    X = np.random.default_rng(0).normal(size=shape)
    with pytest.raises(ValueError, match=message):
        cr.select(X, X[:, 0], **options)


def test_sparse_data_are_refused():
    with pytest.raises(ValueError, match="dense"):
        cr.select(sparse.eye_array(20), np.ones(20))


def test_the_report_labels_the_models_as_the_table_does():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 2))
    found = cr.select(X, X[:, 0] + random.normal(size=60), candidates="linear")
    labels = [row[0] for row in found.report().rows]
    assert labels == list(found.table["model"] + ": " + found.table["terms"])


@pytest.mark.parametrize("method", ["mm", "m", "ols"])
@pytest.mark.parametrize("fill", [1e20, -9.96921e36])
def test_a_category_of_fill_values_does_not_hide_the_other_terms(method, fill):
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(100, 3)), np.arange(100) < 3])
    y = np.where(X[:, 3], fill, 1 + X[:, :2] @ [1, 2] + random.normal(size=100))
    found = cr.select(X, y, method=method, candidates="linear")
    assert winner(found) == "x1 + x2 + x4"
    np.testing.assert_allclose(found.coef.loc["M1", ["x1", "x2", "x4"]], [1, 2, fill], rtol=0.3)
