"""Fits that must pass through fill values."""

import numpy as np
import pandas as pd
import pytest

import cvx_robust as cr

METHODS = ["mm", "m", "lad", "ols"]


def with_filled_level(level, fill):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "g": rng.choice(list("abcd"), 300)})
    return frame.assign(y=np.where(frame.g == level, fill, frame.x + rng.normal(size=300)))


@pytest.mark.parametrize("method", METHODS)
def test_a_reference_level_of_fill_values_denies_convergence(method):
    with pytest.warns(cr.ConvergenceWarning, match="reference level holds only fill values"):
        fit = cr.fit("y ~ x + g", data=with_filled_level("a", 1e30), method=method)
    assert not fit.converged


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("level", "fill"), [("b", 1e30), ("a", 999_999_999)])
def test_coefficients_that_can_hold_the_fit_converge(method, level, fill):
    frame = with_filled_level(level, fill)
    fit = cr.fit("y ~ x + g", data=frame, method=method)
    assert fit.converged
    assert abs(np.median(fit.residuals[frame.g == "d"])) < 0.3
    assert 0.5 < fit.scale < 1.2


@pytest.mark.parametrize("method", ["mm", "lad"])
@pytest.mark.parametrize(
    ("levels", "share", "fill", "offset"),
    [(150, 0.0, 1e30, 0), (4, 0.9, 1e30, 0), (4, 0.0, 1e16, 1000)],
)
def test_lost_effects_are_noticed_in_any_share_of_the_rows(method, levels, share, fill, offset):
    rng = np.random.default_rng(0)
    g, x = np.arange(3000) % levels * (rng.random(3000) > share), rng.normal(size=3000)
    y = np.where(g == 0, fill, offset + x + g % 5 + 0.1 * rng.normal(size=3000))
    with pytest.warns(cr.ConvergenceWarning, match="huge coefficients cancel"):
        cr.fit("y ~ x + C(g)", data=pd.DataFrame({"x": x, "g": g, "y": y}), method=method)


def test_lost_effects_are_noticed_under_a_penalty_and_among_many_responses():
    frame = with_filled_level("a", 1e30)
    X = pd.get_dummies(frame[["x", "g"]], drop_first=True).to_numpy(float)
    with pytest.warns(cr.ConvergenceWarning):
        assert not cr.fit(X, frame.y, "lad", l2=[1e-3, 0, 0, 0]).converged
    with pytest.warns(cr.ConvergenceWarning, match="1 of 2 fits did not converge: huge"):
        assert cr.fit_many(X, np.c_[np.sin(frame.x), frame.y], "m").converged.tolist() == [1, 0]


@pytest.mark.parametrize("method", METHODS)
def test_a_level_of_rounding_errors_beside_real_noise_converges(method):
    g, x = np.arange(600) % 3, np.random.default_rng(0).normal(size=600)
    y = np.where(g == 1, (x + 0.1) - x - 0.1, 5 + x)
    assert cr.fit(np.eye(3)[g][:, 1:], y, method).converged
