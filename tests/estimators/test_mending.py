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
