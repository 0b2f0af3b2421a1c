"""Responses that are rounded, mostly equal, or far from zero."""

import numpy as np
import pytest
from dask import array as da
from numpy.testing import assert_allclose

import cvx_robust as cr
from cvx_robust.estimators.cautions import FitWarning

SCALED = ["mm", "m", "ht", "rm", "mallows", "bpdn"]


def ratings(seed=0, n=500):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, np.clip(np.round(3 + 0.4 * X[:, 0] + 0.4 * rng.normal(size=n)), 1, 5)


def spending():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(400, 2))
    return X, np.where(rng.random(400) < 0.6, 0, np.exp(3 + X[:, 0] + rng.normal(size=400)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (0.1, 20), (5 / 1024, 0.3), (25, 1e15)])
@pytest.mark.parametrize("method", SCALED[:-1])
def test_ratings_get_the_slopes_of_least_squares(method, unit, offset):
    X, y = ratings()
    plain = cr.fit(X[50:], y[50:], "ols")
    y[:50] = 99 * (-1) ** np.arange(50) + np.arange(50) / 7
    fit = cr.fit(X, offset + unit * y, method)
    assert fit.converged
    assert_allclose(fit.coef[1:] / unit, plain.coef[1:], atol=0.04)
    assert_allclose(fit.stderr[1:] / unit, plain.stderr[1:], rtol=0.5)
    assert 0.9 < fit.scale / unit / plain.scale < 1.5
    assert fit.outliers.tolist() == list(range(50))
    assert "y is rounded" in fit.summary()


@pytest.mark.parametrize("method", SCALED)
@pytest.mark.parametrize("whole", [0, 7])
def test_a_drift_of_under_one_count_is_found(method, whole):
    n = np.arange(2000.0)
    y = np.round(100 + (whole + 2e-4) * n + 0.5 * np.random.default_rng(0).normal(size=2000))
    fit = cr.fit(n, y + 40 * (n % 50 == 0), method)
    assert fit.coef[1] == pytest.approx(np.polyfit(n, y, 1)[0], abs=4e-5)
    assert 40 <= len(fit.outliers) <= 45


def test_every_way_of_fitting_allows_for_rounding():
    X, y = ratings()
    expected = cr.fit(X, y, "m").coef
    assert_allclose(cr.fit_many(X, np.column_stack([X[:, 0] ** 3, y]), "m").coef[1], expected)
    assert_allclose(cr.fit(da.from_array(X, 200), y, "m").coef, expected, atol=1e-7)
    assert_allclose(cr.fit(X, y, "m", sigma=np.full(500, 3.3)).coef, expected, atol=1e-7)
    line = cr.curve_fit(lambda x, a, b: a + b * x, X[:, 0], y, [3, 0.1])
    assert_allclose(line.coef, expected[:2], atol=0.04)
    assert cr.select(X, y).best.names == ["Intercept", "x1"]
    assert cr.fit(X, y, "lad").scale > 0.4


@pytest.mark.parametrize("method", ["mm", "ht", "m"])
@pytest.mark.parametrize("slope", [0, 2])
@pytest.mark.parametrize("spikes", [[50, -50], [5], [3, -17, 1, 8, -4, 2, 30]])
def test_whole_spikes_on_an_exact_line_are_not_rounding(method, slope, spikes):
    x = np.arange(60.0)
    y = 7 + slope * x
    y[2::5] += np.resize(spikes, 12)
    with pytest.warns(FitWarning, match="80% of the .* exactly"):
        fit = cr.fit(x, y, method)
    assert_allclose([*fit.coef, fit.scale], [7, slope, 0], atol=1e-9)


@pytest.mark.parametrize("cov", ["sandwich", "classical"])
@pytest.mark.parametrize("method", ["mm", "s", "ht", "lad", "quantile"])
def test_no_standard_error_comes_from_a_collapse(method, cov):
    with pytest.warns(FitWarning, match="no standard errors|60% of the responses are exactly 0"):
        summary = (fit := cr.fit(*spending(), method, cov=cov)).summary()
    assert np.isnan([fit.stderr, fit.pvalues]).all()
    assert "responses are exactly 0, so the fit is flat" in summary
    assert method != "lad" or np.isnan(fit.bootstrap(20).stderr).all()


def test_a_quantile_beyond_the_zeros_has_its_errors():
    fit = cr.fit(*spending(), "quantile", tau=0.85)
    assert_allclose(fit.stderr, fit.bootstrap(200).stderr, rtol=0.5)


@pytest.mark.filterwarnings("ignore:the intervals are rough")
def test_a_quantile_on_ties_is_as_uncertain_as_their_step():
    rng, sizes = np.random.default_rng(3), [220, 420, 90]
    zero = rng.random(730) < np.repeat([0.31, 0.18, 0.10], sizes)
    y, X = np.where(zero, 0, rng.geometric(0.3, 730)), np.repeat(np.eye(3), sizes, axis=0)[:, 1:]
    assert cr.fit(X, y, "quantile", tau=0.2).stderr[1] == pytest.approx(0.49, rel=0.3)


@pytest.mark.parametrize("method", [*SCALED, "lad", "ols", "l0"])
def test_an_offset_changes_no_scale(method):
    x = np.arange(300.0)
    y = np.round(1e6 * x + 8 * np.random.default_rng(0).normal(size=300)) + 200 * (x % 100 == 0)
    shifted, plain = cr.fit(x, y + 1.7e15, method), cr.fit(x, y, method)
    assert shifted.scale == pytest.approx(plain.scale, rel=0.05)
    assert shifted.stderr[1] == pytest.approx(plain.stderr[1], rel=0.2)


def test_s_finds_the_slope_of_ratings():
    random = np.random.default_rng(0)
    x = random.normal(size=500)
    low, high = cr.fit(x, np.round(3 + 0.4 * x + 0.4 * random.normal(size=500)), "s").conf_int()[1]
    assert 0.3 < low < 0.4 < high < 0.5


def test_two_rows_one_step_off_an_exact_line_are_outliers():
    x = np.arange(50.0)
    with pytest.warns(FitWarning, match="96% of the rows lie exactly"):
        fit = cr.fit(x, 2 * x + 1 + np.isin(x, [3, 20]))
    assert fit.coef == pytest.approx([1, 2])
    assert fit.outliers.tolist() == [3, 20]


@pytest.mark.parametrize("method", ["lad", "bpdn"])
def test_a_flat_fit_warns_at_once_though_it_needs_no_scale(method):
    X, y = spending()
    with pytest.warns(FitWarning, match="responses are exactly 0"):
        fit = cr.fit(X, y, method)
    with pytest.warns(FitWarning, match="2 of 2 fits are exact"):
        cr.fit_many(X, np.column_stack([y, 2 * y]), method)
    assert np.isnan(fit.bootstrap(20).conf_int(0.5)).all() or method == "bpdn"


def test_a_category_without_noise_keeps_a_standard_error():
    group = np.repeat([0, 1, 2], 30)
    y = np.where(group == 2, np.random.default_rng(0).normal(size=90), group + 1.0)
    assert (cr.fit(np.eye(3)[group, 1:], y, "ols").stderr > 0.01).all()
