"""What `trend` takes, and what its result gives."""

import numpy as np
import pandas as pd
import pytest
from support.trends import SPIKES, known_signal, spiky, uneven

import cvx_robust as cr

pytestmark = pytest.mark.filterwarnings("error::cvx_robust.ConvergenceWarning")


@pytest.mark.parametrize("method", ["m", "lad", "quantile", "ht"])
def test_the_spikes_are_named(method):
    found = cr.trend(spiky(), method=method)
    assert found.outliers.tolist() == np.flatnonzero(found.is_outlier).tolist() == SPIKES
    assert "4 outliers: 9, 31, 32, 64" in str(found)
    assert "proved optimal" in str(found)


@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize("method", ["m", "ht"])
def test_a_true_step_is_not_taken_for_spikes(method, degree):
    y = 20.0 * (np.arange(200) >= 100) + np.random.default_rng(0).uniform(-1, 1, 200)
    y[[40, 150]] += 20, -20
    assert cr.trend(y, method=method, degree=degree).outliers.tolist() == [40, 150]


@pytest.mark.parametrize("share", [0.0, 0.2])
def test_the_scale_is_that_of_the_noise(share):
    y = known_signal("kinks", share, 0, n=2000)[1]
    assert cr.trend(y, lam=100).scale == pytest.approx(1, rel=0.15)


def test_a_row_with_a_large_sigma_is_no_spike():
    sigma = np.where(np.arange(80) == 64, 100.0, 1.0)
    assert cr.trend(spiky(), sigma=sigma).outliers.tolist() == SPIKES[:-1]


def test_a_gap_is_filled_and_is_like_a_row_without_weight():
    y, gaps = spiky(), np.isin(np.arange(80), [0, 20, 21, 50])
    found = cr.trend(np.where(gaps, np.nan, y))
    np.testing.assert_allclose(found.fitted, 3 * np.sin(np.linspace(0, 6, 80)), atol=0.5)
    np.testing.assert_allclose(found.fitted, cr.trend(y, weights=1.0 * ~gaps).fitted, atol=1e-8)
    np.testing.assert_allclose(found.residuals, np.where(gaps, np.nan, y - found.fitted))
    assert found.outliers.tolist() == SPIKES
    assert "4 missing values filled" in str(found)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-03-30", periods=80, freq="h", tz="Europe/Berlin"),
        pd.period_range("2024-01-01", periods=80, freq="D"),
        pd.Index([f"run {i}" for i in range(80)]),
        pd.RangeIndex(1900, 1980),
    ],
    ids=["times", "periods", "words", "years"],
)
def test_a_series_comes_back_with_its_index(index):
    found = cr.trend(pd.Series(spiky(), index, name="level"))
    expected = pd.Series(cr.trend(spiky()).fitted, index, name="level")
    pd.testing.assert_series_equal(found.fitted, expected)
    for labelled in (found.residuals, found.is_outlier, found.to_frame()):
        pd.testing.assert_index_equal(labelled.index, index)
    assert str(index[SPIKES[0]]) in str(found)


def test_uneven_times_count_as_their_seconds():
    seconds = np.round(3600 * uneven())
    times = pd.Timestamp("2024-05-01") + pd.to_timedelta(seconds, "s")
    found, plain = cr.trend(pd.Series(spiky(), times)), cr.trend(spiky(), seconds)
    np.testing.assert_allclose(found.fitted, plain.fitted, atol=1e-8)
    np.testing.assert_allclose(cr.trend(spiky(), times.to_numpy()).fitted, plain.fitted, atol=1e-8)
    assert found.predict("2024-05-01 12:00") == pytest.approx(plain.predict(12 * 3600))
    with pytest.raises(ValueError, match="x must hold times"):
        found.predict([1.0])
    with pytest.raises(ValueError, match="x must hold numbers"):
        plain.predict(times)


@pytest.mark.parametrize("degree", range(4))
def test_a_polynomial_is_predicted_between_and_beyond_the_data(degree):
    truth, new = np.poly1d([0.01, -0.3, 2, 5][3 - degree :]), np.linspace(0, 40, 17)
    found = cr.trend(truth(uneven()), uneven(), degree=degree)
    np.testing.assert_allclose(found.predict(new), truth(new), atol=1e-7)
    assert (len(found.outliers), len(found.knots)) == (0, 0)


@pytest.mark.parametrize("degree", range(4))
def test_the_prediction_at_the_data_is_the_trend(degree):
    found = cr.trend(spiky(), uneven(), degree=degree, lam=2.0)
    np.testing.assert_allclose(found.predict(uneven()), found.fitted, atol=1e-11)


def test_a_broken_line_is_predicted_by_interpolation():
    found, new = cr.trend(spiky(), uneven()), pd.Series([20.0, 7.7, 13.1], list("abc"))
    expected = pd.Series(np.interp(new, uneven(), found.fitted), new.index)
    pd.testing.assert_series_equal(found.predict(new), expected)
    assert found.predict(7.7) == pytest.approx(expected["b"])


def test_knots_are_the_rows_where_a_piece_starts():
    x = np.arange(60.0)
    assert cr.trend(1.0 * (x >= 25), None, "ols", 0, 2.0).knots.tolist() == [25]
    assert cr.trend(np.abs(x - 25), None, "lad", 1, 2.0).knots.tolist() == [25]


@pytest.mark.parametrize("y", [[3.0, 5.0], [1.0, 2.0, 3.0], [0.0] * 9, [7.0] * 9])
def test_short_and_constant_series_are_their_own_trend(y):
    np.testing.assert_allclose(cr.trend(y).fitted, y, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"y": []}, "y "),
        ({"y": [np.nan] * 5}, "y has no value"),
        ({"y": [1, 2, np.inf, 4, 5]}, "y .*inf"),
        ({"y": np.ones((5, 2))}, "y must be one series"),
        ({"y": list("abcde")}, "y .*numbers"),
        ({"x": [1, 2, 3]}, "x has 3 values, but y has 5"),
        ({"x": [1, 2, np.nan, 4, 5]}, "x .*(NaN|nan|missing)"),
        ({"x": [1, 1, 1, 2, 2], "degree": 2}, "needs values at 3 places, not 2"),
        ({"method": "mm"}, "method .*quantile"),
        ({"degree": 4}, "degree must be 0, 1, 2 or 3"),
        ({"degree": -1}, "degree must"),
        ({"degree": 1.5}, "degree must"),
        ({"norm": 3}, "norm must be 1 or 2"),
        ({"lam": -1}, "lam must"),
        ({"lam": np.nan}, "lam must"),
        ({"tau": 0.1}, "tau is for .*quantile"),
        ({"method": "quantile", "tau": 1.5}, "tau must"),
        ({"weights": [1, 1]}, "weights has 2 values"),
        ({"weights": [1, 1, -1, 1, 1]}, "weights must not be negative, but is in row 2"),
        ({"sigma": [1, 0, 1, 1, 1]}, "sigma must be above 0, but is 0 in row 1"),
        ({"sigma": 0}, "sigma must"),
        ({"constraints": [1]}, "constraints"),
    ],
    ids=str,
)
def test_bad_input_gets_a_plain_message(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        cr.trend(**{"y": [1.0, 3, 2, 5, 4]} | options)


def test_constraints_in_conflict_are_refused():
    with pytest.raises(cr.InfeasibleError):
        cr.trend(spiky(), constraints=lambda z: [z >= 1, z[3] <= 0])
