"""The plot of many quantiles."""

import io

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support.quantiles import drawn

import cvx_robust as cr


@pytest.fixture
def fits():
    X, y = drawn(300, 2)
    plt.switch_backend("Agg")
    yield cr.fit(pd.DataFrame(X, columns=["$a^$", "b"]), y, "quantile", tau=[0.8, 0.2, 0.5])
    plt.close("all")


def test_each_coefficient_has_a_panel_with_its_name_as_text(fits):
    figure = fits.plot()
    assert [ax.get_title() for ax in figure.axes] == ["Intercept", r"\$a^\$", "b"]
    figure.savefig(io.BytesIO())


def test_the_line_and_the_band_follow_rising_tau(fits):
    ax = fits.plot("b", Figure().add_subplot(), level=0.8)
    assert_allclose(ax.lines[0].get_xydata().T, [[0.2, 0.5, 0.8], fits.coef[[1, 2, 0], 2]])
    tau, height = ax.collections[0].get_paths()[0].vertices.T
    assert_allclose(sorted(set(height[tau == 0.2])), fits[1].conf_int(0.8)[2])
    with pytest.raises(ValueError, match="name them"):
        fits.plot(ax=ax)
