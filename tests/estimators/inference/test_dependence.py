"""Errors that allow for clusters and for autocorrelation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.signal import lfilter
from support.clustered import panel

import cvx_robust as cr
from cvx_robust.estimators.cautions import FitWarning
from cvx_robust.estimators.methods import METHODS

PANEL = panel()
X, Y, FIRM = PANEL[["a", "b"]].to_numpy(), PANEL.y.to_numpy(), PANEL.firm.to_numpy()


# pyfixest 0.60: feols(formula, PANEL, {"CRV1": "+".join(cluster)}, weights=weights).se()
@pytest.mark.parametrize(
    ("bar", "cluster", "weights", "expected", "dof"),
    [
        ("", ["firm"], None, [0.0524084755133, 0.0608136117124], 59),
        ("", ["firm", "year"], "w", [0.0763098722894, 0.0716607746378], 20),
        ("| firm", ["state"], None, [0.0481303307167, 0.0599724402277], 22),
        ("| firm", ["year"], None, [0.0991286705952, 0.1036866262611], 20),
        ("| firm + year", ["firm"], "w", [0.0614319337195, 0.0650170654625], 59),
        ("| firm + year", ["firm", "year"], None, [0.0695975109515, 0.0676535456957], 20),
    ],
)
def test_least_squares_equals_pyfixest(bar, cluster, weights, expected, dof):
    given = {"data": PANEL, "method": "ols", "cluster": cluster, "weights": weights}
    default, classical = (
        cr.fit(f"y ~ a + b {bar}", cov=c, **given) for c in ("sandwich", "classical")
    )
    assert_allclose(default.stderr[-2:], expected, rtol=1e-9)
    assert_allclose(classical.stderr[-2:], expected, rtol=1e-9)
    assert_allclose(
        np.diff(classical.conf_int())[-2:, 0] / 2, stats.t.isf(0.025, dof) * np.array(expected)
    )
    assert (default.uncertainty.dof < dof).all()


def test_huber_equals_sandwich_on_rlm():
    # R: m <- rlm(y ~ a + b, acc = 1e-13), whose MAD has the rounded constant 0.6745; then
    # vcovCL(m, firm, "HC1") and NeweyWest(m, 4, prewhite = FALSE).
    clustered, lagged = cr.fit(X, Y, "m", cluster=FIRM), cr.fit(X, Y, "m", hac=4)
    assert_allclose(clustered.stderr, [0.1380097778, 0.0503722864, 0.0595748437], rtol=3e-5)
    assert_allclose(lagged.stderr, [0.0727802962, 0.0374700523, 0.0410861672], rtol=3e-5)


@pytest.mark.filterwarnings("ignore:the intervals of")
@pytest.mark.parametrize("lags", [0, 1, 4, 599])
def test_newey_west_is_its_double_sum(lags):
    fit, design = cr.fit(X, Y, "ols", weights=PANEL.w.to_numpy(), hac=lags), np.c_[np.ones(600), X]
    scores = design * (PANEL.w.to_numpy() * fit.residuals)[:, None]
    kernel = np.maximum(1 - abs(np.subtract.outer(range(600), range(600))) / (lags + 1), 0)
    inverse = np.linalg.inv(design.T * PANEL.w.to_numpy() @ design)
    assert_allclose(fit.cov, inverse @ scores.T @ kernel @ scores @ inverse, rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_four_copies_of_each_row_double_the_error(method):
    rng, index = np.random.default_rng(6), np.tile(np.arange(1000), 4)
    x, y = rng.normal(size=(2, 1000))[:, index]
    found = cr.fit(x, y, method, cluster=index).stderr
    assert_allclose(found, 2 * cr.fit(x, y, method).stderr, rtol=0.05)


@pytest.mark.parametrize("method", ["ols", "m", "lad"])
def test_counts_are_repeated_rows(method):
    counts = np.arange(600) % 4
    index = np.repeat(np.arange(600), counts)
    ways = [FIRM, PANEL.year.to_numpy()]
    counted = cr.fit(X, Y, method, counts=counts, cluster=ways)
    repeated = cr.fit(X[index], Y[index], method, cluster=[way[index] for way in ways])
    assert_allclose(counted.conf_int(), repeated.conf_int(), rtol=1e-6)


@pytest.mark.parametrize("method", ["ols", "lad"])
def test_rows_without_weight_are_absent(method):
    used = FIRM % 5 > 0
    for whole, part in (({"cluster": FIRM}, {"cluster": FIRM[used]}), ({"hac": True},) * 2):
        weighted = cr.fit(X, Y, method, weights=3.0 * used, **whole)
        assert_allclose(weighted.conf_int(), cr.fit(X[used], Y[used], method, **part).conf_int())


@pytest.mark.parametrize("given", [{"cluster": FIRM}, {"hac": 3}])
def test_units_offsets_and_sparseness_do_not_matter(given):
    plain = cr.fit(X, Y, "m", **given)
    moved = cr.fit(X * [1e-9, 1] + [0, 1e8], Y * 1e30, "m", **given)
    assert_allclose(moved.stderr[1:] * [1e-39, 1e-30], plain.stderr[1:], rtol=1e-5)
    assert_allclose(moved.uncertainty.dof[1:], plain.uncertainty.dof[1:], rtol=1e-5)
    assert_allclose(cr.fit(sparse.csr_array(X), Y, "m", **given).conf_int(), plain.conf_int())


def test_rejected_leverage_points_cost_no_degrees_of_freedom():
    far, y = X.copy(), Y.copy()
    far[:3], y[:3] = 1e9, -1e30
    spoilt, clean = cr.fit(far, y, cluster=FIRM), cr.fit(X[3:], Y[3:], cluster=FIRM[3:])
    assert_allclose(spoilt.conf_int(), clean.conf_int(), atol=0.01)


@pytest.mark.parametrize("method", ["ols", "lad", "mm"])
def test_coverage_with_unequal_clusters_and_with_lags(method):
    rng, held = np.random.default_rng(3), []
    for _ in range(150):
        g = np.repeat(np.arange(50), 1 + rng.lognormal(1.5, 1, 50).astype(int))
        x, noise = rng.normal(size=(2, 50))[:, g] + [[0], [1]] * rng.normal(size=len(g))
        t, wave = np.arange(500.0), lfilter([1], [1, -0.5], rng.normal(size=500))
        fits = cr.fit(x, noise, method, cluster=g), cr.fit(t, wave, method, hac=True)
        held.append([each.pvalues > 0.05 for each in fits])
    assert_allclose(np.mean(held, axis=(0, 2)), 0.945, atol=0.035)


def test_few_clusters_are_warned_of():
    with pytest.warns(FitWarning, match="cluster has only 6 clusters"):
        cr.fit(X, Y, "m", cluster=FIRM % 6)
    with pytest.warns(FitWarning, match="one cluster") as caught:
        assert np.isnan(cr.fit(X, Y, "m", cluster=FIRM * 0).stderr).all()
    assert len(caught) == 1
    with pytest.warns(FitWarning, match="only 6 clusters"):
        few = cr.fit(np.c_[X, FIRM % 6 == 0], Y, "ols", cluster=FIRM % 6)
    with pytest.warns(FitWarning, match="only 6 clusters; the intervals of x3 are unreliable"):
        assert few.stderr[3] > 0
    one_treated = cr.fit(np.c_[X, FIRM == 7], Y, "ols", cluster=FIRM)
    with pytest.warns(FitWarning, match="intervals of x3 are unreliable"):
        assert one_treated.uncertainty.dof[3] < 2
    with pytest.warns(FitWarning, match=r"of Intercept, C\(firm\)\[T.1\], .* and 5\d more"):
        assert cr.fit("y ~ a + C(firm)", data=PANEL, method="ols", cluster="firm").stderr[1] > 0


def test_a_negative_two_way_variance_is_replaced():
    firm, year = np.divmod(np.arange(400), 20)
    checkers = (-1.0) ** (firm + year)  # every firm and every year sums to 0
    with pytest.warns(FitWarning, match="negative eigenvalues"):
        stderr = cr.fit(np.ones(400), checkers, "ols", False, cluster=[firm, year]).stderr
    assert_allclose(stderr, np.sqrt(20 / 19 / 400))


def test_the_summary_points_to_hac():
    t, noise = np.arange(300.0), np.random.default_rng(4).normal(size=300)
    wave = lfilter([1], [1, -0.7], noise)
    assert "hac=True" in cr.fit(t, wave).summary()
    assert "hac=True" not in cr.fit(t, noise).summary()
    lagged = cr.fit(t, wave, hac=True)
    assert "hac=True" not in lagged.summary()
    assert f"Newey-West, {lagged.dependence.lags} lags" in lagged.summary()
    assert lagged.dependence.lags > 15 > cr.fit(t, noise, hac=True).dependence.lags
    assert cr.fit(t, wave + 50 * (abs(noise) > 2), "ols", hac=True).dependence.lags > 15


def test_too_few_lags_cost_degrees_of_freedom():
    t, noise = np.arange(500.0), np.random.default_rng(4).normal(size=500)
    white, red = (cr.fit(t, y, "ols", hac=4) for y in (noise, lfilter([1], [1, -0.5], noise)))
    assert (white.uncertainty.dof > 30).all()
    assert (red.uncertainty.dof < 15).all()


@pytest.mark.parametrize("method", ["ols", "lad"])
@pytest.mark.parametrize(
    "given",
    [
        {"cluster": np.repeat(np.arange(60), 10)},
        {"cluster": np.repeat(np.arange(60), 10), "counts": np.arange(600) % 3},
        {"hac": True},
    ],
)
def test_the_bootstrap_allows_for_it_too(method, given):
    rng = np.random.default_rng(5)
    x, y = np.repeat(rng.normal(size=(2, 60)), 10, axis=1) + rng.normal(0, 0.5, (2, 600))
    fit = cr.fit(x, y, method, **given)
    assert_allclose(fit.bootstrap(300).stderr, fit.stderr, rtol=0.3)
    assert (fit.stderr > 1.5 * cr.fit(x, y, method).stderr).all()


def test_a_redrawn_cluster_has_effects_of_its_own():
    fit = cr.fit("y ~ a | firm + year", data=PANEL, method="ols", cluster="state")
    index = np.repeat(np.arange(600), 1 + (PANEL.state == 0))
    again = fit.refit(index, None)
    assert again.dependence.n_clusters == {"state": 24}
    assert [len(each) for each in again.effects.values()] == [63, 21]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"hac": -1}, "whole number"),
        ({"hac": 2.5}, "whole number"),
        ({"hac": "auto"}, "or True"),
        ({"cluster": {"CRV1": "firm"}}, "takes labels"),
        ({"cluster": FIRM + 1e17}, "too long for a float"),
        ({"absorb": (FIRM + 2**24).astype("f4")}, "too long for a float"),
        ({"hac": 600}, "less than the 600 rows"),
        ({"hac": 2, "cluster": FIRM}, "with clusters"),
        ({"hac": 2, "counts": np.ones(600)}, "with counts"),
        ({"cluster": [FIRM] * 3}, "one or two"),
        ({"cluster": FIRM[1:]}, "one label for each"),
        ({"cluster": "firm"}, "not a frame"),
        ({"cluster": []}, "empty"),
        ({"cluster": np.where(FIRM == 3, np.nan, FIRM)}, "missing value"),
    ],
)
def test_refusals(given, cause):
    with pytest.raises(ValueError, match=cause):
        cr.fit(X, Y, "ols", **given)


def test_two_ways_have_no_bootstrap():
    with pytest.raises(ValueError, match="one column"):
        cr.fit(X, Y, "ols", cluster=PANEL[["firm", "year"]]).bootstrap(10)


@pytest.mark.parametrize(
    "labels",
    [
        FIRM.tolist(),
        [f"firm {each}" for each in FIRM],
        [(each % 7, each // 7) for each in FIRM],
        [each if each % 2 else f"f{each}" for each in FIRM],
        FIRM.astype(">f4"),
        FIRM + 2**62,
        FIRM.astype("M8[D]"),
        pd.Categorical(FIRM, categories=range(70, -1, -1)),
        pd.Index(FIRM),
        pd.Series(FIRM, dtype="Int64"),
    ],
)
def test_labels_of_any_type(labels):
    assert_allclose(cr.fit(X, Y, "ols", cluster=labels).cov, cr.fit(X, Y, "ols", cluster=FIRM).cov)


def test_labels_of_a_frame_are_no_regressors_and_drop_with_their_rows():
    frame = PANEL[["a", "b", "y"]].assign(firm=FIRM.astype(str)).set_axis(range(900, 300, -1))
    frame.iloc[0, 3], frame.iloc[1, 3], frame.iloc[2, 0] = None, " ", np.nan
    expected = cr.fit(X[3:], Y[3:], "m", cluster=FIRM[3:]).cov
    given = {"method": "m", "cluster": "firm", "missing": "drop"}
    indexed = frame.set_index("firm", append=True)
    for fit in (
        cr.fit(frame, "y", **given),
        cr.fit("y ~ .", data=frame, **given),
        cr.fit(indexed, "y", **given),
    ):
        assert (fit.names, fit.n_dropped) == (["Intercept", "a", "b"], 3)
        assert_allclose(fit.cov, expected)
    with pytest.raises(ValueError, match="'firm', row 900"):
        cr.fit(frame, "y", cluster="firm")
    with pytest.raises(ValueError, match="index of cluster does not match"):
        cr.fit(frame[["b"]], frame.y, cluster=PANEL.firm)


@pytest.mark.parametrize("name", ["firm.size", "firm size", "log.firm"])
def test_a_longer_name_does_not_make_the_cluster_a_regressor(name):
    frame = PANEL[["y", "firm"]].assign(**{name: PANEL.a})
    assert (
        "firm"
        not in cr.fit(f"y ~ . + I(`{name}`**2)", None, "ols", data=frame, cluster="firm").names
    )


@pytest.mark.parametrize("index", [pd.date_range, pd.period_range])
def test_lags_need_times_in_order(index):
    frame = PANEL[["a", "y"]].set_axis(index("2020", periods=600, freq="D"))
    forward, backward = (cr.fit(each, "y", "ols", hac=3).cov for each in (frame, frame[::-1]))
    assert_allclose(forward, backward)
    with pytest.raises(ValueError, match="time order"):
        cr.fit(frame.sample(frac=1, random_state=0), "y", "ols", hac=3)


@pytest.mark.parametrize("method", ["ols", "lad", "mm"])
def test_a_single_treated_cluster_is_always_named(method):
    firm = np.arange(300) // 10
    for seed in range(8):
        y = np.random.default_rng(seed).normal(size=(30, 10)).cumsum(axis=1).ravel()
        with pytest.warns(FitWarning, match="intervals of x1 are unreliable"):
            assert cr.fit(1.0 * (firm == 0), y, method, cluster=firm).uncertainty.dof[1] == 1


@pytest.mark.filterwarnings("ignore::cvx_robust.FitWarning")
@pytest.mark.parametrize(("method", "two_ways"), [("ols", False), ("m", False), ("ols", True)])
def test_bands_hold_with_a_dummy_for_each_cluster(method, two_ways):
    rng, held = np.random.default_rng(7), []
    firm, year = np.divmod(np.arange(400), 20)
    for _ in range(30):
        design = np.c_[rng.normal(size=400), np.eye(20)[firm][:, 1:]]
        mean = design @ rng.normal(size=20)
        ways = [firm, year] if two_ways else firm
        fit = cr.fit(design, mean + rng.normal(size=400), method, cluster=ways)
        _, lower, upper = fit.predict(design, "confidence").T
        held.append((lower < mean) & (mean < upper))
    assert 0.92 < np.mean(held) < 0.995


@pytest.mark.filterwarnings("ignore::cvx_robust.FitWarning")
@pytest.mark.parametrize("dummies", ["C(firm) + C(year)", "C(year)", "C(kind)"])
def test_the_two_way_repair_spares_the_slopes(dummies):
    frame = PANEL.assign(kind=np.arange(600) % 70)
    fit = cr.fit(f"y ~ a + b + {dummies}", data=frame, method="ols", cluster=["firm", "year"])
    effects = pd.DataFrame(np.linalg.pinv(fit.data.rows.X).T * fit.residuals[:, None])
    ways = [(1, [frame.firm]), (1, [frame.year]), (-1, [frame.firm, frame.year])]
    raw = sum(sign * (s := effects.groupby(by).sum().to_numpy()).T @ s for sign, by in ways)
    slopes = np.ix_(*2 * [[fit.names.index("a"), fit.names.index("b")]])
    assert "negative eigenvalues" in fit.uncertainty.doubt
    assert_allclose(fit.cov[slopes], raw[slopes] * 21 / 20 * 599 / (600 - fit.rank), rtol=1e-8)
