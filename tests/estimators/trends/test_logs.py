"""Defaults on series as instruments and exports leave them."""

import numpy as np
import pandas as pd
import pytest

import cvx_robust as cr

T = np.arange(500.0)
TRUTH = 20 + 3 * np.sin(T / 60)
Y = TRUTH + np.random.default_rng(0).normal(0, 0.2, 500)


def error(fitted, truth=TRUTH):
    return np.sqrt(np.mean((fitted - truth) ** 2))


@pytest.mark.parametrize(
    "still",
    [np.full(150, 20.0), np.linspace(Y[0], Y[150], 150), np.linspace(Y[0], Y[150], 150).round(3)],
    ids=["stuck", "interpolated", "interpolated and rounded"],
)
def test_a_stretch_without_noise_leaves_the_scale(still):
    found = cr.trend(np.r_[still, Y[150:]])
    assert found.scale == pytest.approx(0.2, rel=0.2)
    assert len(found.outliers) <= 5


@pytest.mark.parametrize("copied", [50, 150, 500])
def test_rows_that_were_exported_twice_leave_the_scale(copied):
    rows = np.r_[:500, :copied]
    assert cr.trend(Y[rows], rows).scale == pytest.approx(cr.trend(Y).scale)


@pytest.mark.parametrize(
    ("x", "degree"),
    [(np.r_[0, 1.7e9 + T[1:]], 1), (np.r_[0, 1.7e9 + T[1:] / 1000], 1), (T + 1e6 * (T > 250), 2)],
    ids=["clock reset", "clock reset, milliseconds", "long gap"],
)
def test_a_long_gap_does_not_flatten_the_trend(x, degree):
    assert error(cr.trend(Y, x, degree=degree).fitted) < 0.08


def test_one_heavy_weight_does_not_flatten_the_trend():
    assert error(cr.trend(Y, weights=np.where(T == 5, 1e6, 1)).fitted) < 0.08


def test_a_season_under_a_stiff_trend_is_no_run_of_outliers():
    y = Y + 5 * np.sin(T / 4)
    y[77] += 100
    assert cr.trend(y, lam=1e4).outliers.tolist() == [77]


def test_four_spikes_in_a_row_do_not_sway_lam():
    y = Y.copy()
    y[200:204] += [3, 2.5, 7, 6]
    assert error(cr.trend(y).fitted) < 1.25 * error(cr.trend(Y).fitted)


@pytest.mark.parametrize("noise", [0.1, 1])
def test_a_baseline_does_not_climb_peaks_with_long_tails(noise):
    x = np.linspace(400, 1800, 2000)
    base = 50 + 20 * np.sin(x / 400)
    peaks = sum(60 / (1 + ((x - centre) / 20) ** 2) for centre in (620, 1000, 1450))
    y = base + peaks + np.random.default_rng(1).normal(0, noise, 2000)
    found = cr.trend(y, x, "quantile", 2, tau=0.1)
    assert error(found.fitted, base) < 3
    assert found.is_outlier[peaks > 20].all()


def test_a_falling_index_is_the_axis():
    x = np.sort(np.random.default_rng(1).random(500))[::-1]
    np.testing.assert_allclose(cr.trend(pd.Series(Y, x)).fitted, cr.trend(Y, x).fitted)


def test_series_with_other_labels_are_refused():
    with pytest.raises(ValueError, match="index of weights does not match"):
        cr.trend(pd.Series(Y), weights=pd.Series(T)[::-1])


def test_the_knots_of_a_long_stiff_trend_are_few():
    t = np.linspace(0, 1, 20_000)
    y = 6 * np.sin(7 * t) + np.random.default_rng(0).normal(size=len(t))
    assert len(cr.trend(y, degree=2, lam=1e5).knots) < 80
