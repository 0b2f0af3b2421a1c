"""The plot of a trend."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.figure import Figure
from support.trends import SPIKES, spiky, uneven

import cvx_robust as cr


@pytest.fixture
def ax():
    return Figure().add_subplot()


def drawn(ax, marker):
    (line,) = (each for each in ax.lines if each.get_marker() == marker)
    return line.get_xydata()


def test_data_trend_spikes_and_knots_are_drawn_where_they_lie(ax):
    x, y = uneven(), spiky()
    found = cr.trend(y, x)
    assert found.plot(ax) is ax
    np.testing.assert_allclose(drawn(ax, "o"), np.delete(np.c_[x, y], SPIKES, axis=0))
    np.testing.assert_allclose(drawn(ax, "x"), np.c_[x, y][SPIKES])
    np.testing.assert_allclose(drawn(ax, "None"), np.c_[x, found.fitted])
    np.testing.assert_allclose(drawn(ax, "D"), np.c_[x, found.fitted][found.knots])
    assert all([ax.get_xlabel(), ax.get_ylabel(), ax.get_title(), ax.get_legend()])


def test_shuffled_rows_are_drawn_in_order_and_a_gap_has_a_trend_but_no_point(ax):
    rows, y = np.random.default_rng(0).permutation(80), spiky()
    y[20] = np.nan
    cr.trend(y[rows], uneven()[rows], norm=2).plot(ax)
    np.testing.assert_allclose(drawn(ax, "None")[:, 0], uneven())
    np.testing.assert_allclose(drawn(ax, "x"), np.c_[uneven(), y][SPIKES])
    assert len(drawn(ax, "o")) == 75
    assert "D" not in [each.get_marker() for each in ax.lines]


def test_a_series_lends_its_times_and_names_to_a_plot_of_steps(ax):
    days = pd.date_range("2024-01-01", periods=80, name="day")
    cr.trend(pd.Series(spiky(), days, name="level"), degree=0).plot(ax)
    (line,) = (each for each in ax.lines if each.get_label() == "trend")
    assert line.get_drawstyle() == "steps-mid"
    np.testing.assert_allclose(line.get_xydata()[:, 0], dates.date2num(days), rtol=1e-12)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("day", "level")
    ax.figure.savefig(io.BytesIO())
