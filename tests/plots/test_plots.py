import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from matplotlib.figure import Figure
from scipy.sparse import csr_array

import cvx_robust as cr
from cvx_robust import plots


@pytest.fixture
def ax():
    return Figure().add_subplot()


def line(n=50):
    x = np.linspace(0, 10, n)
    y = 1 + 2 * x + np.random.default_rng(0).uniform(-1, 1, n)
    y[[3, 30]] += 15, -12
    return x, y


def points(ax, marker):
    return np.vstack([each.get_xydata() for each in ax.lines if each.get_marker() == marker])


@pytest.mark.parametrize("kind", plots.KINDS)
def test_each_kind_is_labelled_and_marks_the_flagged_rows(kind, ax):
    assert cr.fit(*line()).plot(kind, ax) is ax
    assert all([ax.get_xlabel(), ax.get_ylabel(), ax.get_title()])
    assert (len(points(ax, "o")), len(points(ax, "x"))) == (48, 2)


def test_many_rows_are_thinned_but_no_outlier_is_hidden(ax):
    x, y = line(200_000)
    y[1000] = 1e30
    cr.fit(x, y, "lad").plot(ax=ax)
    assert len(points(ax, "o")) < 30_000
    assert points(ax, "x") == pytest.approx(np.column_stack([x, y])[[3, 30]])
    assert points(ax, "^")[:, 0] == [x[1000]]
    assert ax.get_ylim()[1] < 50


@pytest.mark.parametrize("shift", np.geomspace(40, 400, 12))
def test_a_cluster_of_outliers_is_not_cut_by_the_edge(shift, ax):
    x = np.linspace(0, 10, 60)
    y = 2 * x + np.random.default_rng(0).uniform(-1, 1, 60)
    y[::10] = shift * np.linspace(1, 1.5, 6)
    cr.fit(x, y).plot(ax=ax)
    assert len(points(ax, "x")) in (0, 6)


def test_dates_show_as_dates_and_names_as_text(ax):
    times = pd.date_range("2024-03-01", periods=50, freq="D", tz="Asia/Tokyo")
    frame = pd.DataFrame({"$t": times, r"$\oops{$": line()[1]})
    cr.fit(frame, r"$\oops{$").plot(ax=ax)
    ax.figure.savefig(io.BytesIO())  # as mathematics, the name would not parse
    assert points(ax, "x")[:, 0] == pytest.approx(dates.date2num(times[[3, 30]]), abs=1e-6)
    assert "Apr" in [label.get_text() for label in ax.get_xticklabels()]


def test_a_curve_is_drawn_against_its_x(ax):
    x = np.linspace(0, 4, 30)
    y = 5 * np.exp(-x) + np.sin(40 * x) / 1000
    y[8] = 4
    fit = cr.curve_fit(lambda x, a, b: a * np.exp(-b * x), x, y, [4, 0.8])
    along, curve = fit.plot(ax=ax).lines[-1].get_data()
    assert curve == pytest.approx(5 * np.exp(-along), abs=0.01)
    assert points(ax, "x") == pytest.approx(np.array([[x[8], 4]]))
    assert len(plots.panel(fit, Figure()).axes) == 5


def test_panels_of_unusual_fits_leave_the_settings_alone():
    x, y = line()
    pyplot.get_backend()
    settings = dict(mpl.rcParams)
    frame = pd.DataFrame({"x": x, "y": y + x**2})
    fits = [
        cr.fit(x, np.where(x == x[5], 9.0, 2.0)),
        cr.fit(csr_array(x[:, None]), y, "quantile", weights=x, tau=0.9),
        cr.fit("y ~ x + I(x**2)", data=frame),
        cr.select(frame, "y").best,
    ]
    figures = [fit.plot() for fit in fits]
    pyplot.close("all")
    assert [figure.axes[0].get_xlabel() for figure in figures] == ["x1", "x1", "x", "x"]
    assert points(figures[-1].axes[0], "x")[:, 0] == pytest.approx(x[[3, 30]])
    assert dict(mpl.rcParams) == settings


def test_an_unknown_kind_lists_the_valid_ones():
    with pytest.raises(ValueError, match="outlier-map"):
        cr.fit(*line()).plot("pie")


@pytest.mark.parametrize("kind", [cr.LAD, cr.BPDN, cr.L0])
def test_convergence_falls_towards_the_optimum(kind, ax):
    x, y = line()
    excess = plots.convergence(kind(np.column_stack([x**0, x]), y), ax).lines[0].get_ydata()
    assert excess[-1] < 1e-3 * excess[0]


def test_losses_draws_the_formulas(ax):
    u, psi = plots.losses(cr.losses.get("huber", c=2), "psi", ax).lines[0].get_data()
    assert psi == pytest.approx(u.clip(-2, 2))
