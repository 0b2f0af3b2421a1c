"""Absorbed effects with dormant levels, fill values, collapsed scales and weak connections."""

from fractions import Fraction

import numpy as np
import pytest
from support.panels import SLOPES, panel

import cvx_robust as cr
from cvx_robust.estimators.effects import levels
from cvx_robust.numerics.absorbed import Absorbed

ONE_WAY, TWO_WAYS = "y ~ x + z | firm", "y ~ x + z | firm + year"


def with_dormant_firms(n_firms=60):
    """Half of the firms are all zeros, and the years have no effects."""
    frame = panel(n_firms, 5).eval("y = y - 2 * sin(year)")
    frame.loc[frame.firm % 2 == 0, ["x", "z", "y"]] = 0.0
    return frame, frame[frame.firm % 2 == 1]


@pytest.mark.parametrize("given", [{}, {"sigma": "w"}, {"counts": "n"}, {"cluster": "firm"}])
@pytest.mark.parametrize("method", ["lad", "bpdn", "m", "ht", "mm"])
def test_constant_levels_change_nothing(method, given):
    whole, active = with_dormant_firms()
    whole = whole.assign(y=whole.y + whole.firm / 7 * (whole.x == 0))
    fit, core = (cr.fit(ONE_WAY, data=each, method=method, **given) for each in (whole, active))
    np.testing.assert_allclose([*fit.coef, fit.scale], [*core.coef, core.scale], rtol=1e-6)
    np.testing.assert_allclose(fit.stderr, core.stderr, rtol=0.02)
    np.testing.assert_allclose(fit.predict(whole)[whole.x == 0], whole.y[whole.x == 0], atol=1e-12)
    assert "150 rows are in levels where y and X are constant" in str(fit.summary())


def test_least_squares_counts_constant_levels():
    common = {"data": with_dormant_firms()[0], "method": "ols", "cov": "classical"}
    fit, twin = cr.fit(ONE_WAY, **common), cr.fit("y ~ x + z + C(firm)", **common)
    np.testing.assert_allclose(fit.stderr, twin.stderr[1:3])


@pytest.mark.parametrize("formula", [TWO_WAYS, "y ~ x + z + C(year) | firm", "y ~ x + z + C(firm)"])
@pytest.mark.parametrize("method", ["bpdn", "m", "ht", "mm"])
def test_dormant_levels_do_not_shrink_the_scale(method, formula):
    fit = cr.fit(formula, data=with_dormant_firms(200)[0], method=method)
    assert fit.converged
    assert fit.scale == pytest.approx(1.0, abs=0.2)
    assert len(fit.outliers) < 4
    assert "left out of the scale" in str(fit.summary())


def test_dormant_levels_stay_in_a_fit_with_years():
    frame = with_dormant_firms()[0]
    fit = cr.fit(TWO_WAYS, data=frame, method="m")
    twin = cr.fit(
        "y ~ x + z + C(firm) + C(year)", data=frame, method="m", scale=fit.estimated_scale
    )
    np.testing.assert_allclose(fit.coef, twin.coef[1:3], atol=1e-8)


def test_an_unchanged_control_group_identifies_a_treatment():
    frame = panel(60, 2).eval("x = 1.0 * year * (firm % 2)")
    noise = np.random.default_rng(0).normal(size=len(frame))
    fit = cr.fit("y ~ x | firm + year", data=frame.assign(y=20 * frame.x + frame.firm % 2 * noise))
    assert fit.converged
    assert fit.coef[0] == pytest.approx(20, abs=0.7)


@pytest.mark.parametrize("method", ["m", "ht", "mm"])
def test_a_scale_that_collapses_on_zeros_is_zero(method):
    frame = panel(200, 5).eval("y = y * (firm >= 130)")
    with pytest.warns(cr.FitWarning, match="scale is 0"):
        fit = cr.fit(TWO_WAYS, data=frame, method=method)
    assert fit.scale == 0
    with pytest.warns(cr.FitWarning, match="no standard errors"):
        assert np.isnan(fit.stderr).all()


@pytest.mark.parametrize(("fill", "years"), [(1e15, [2]), (9.97e36, [0]), (-1e20, [0, 1, 2, 4])])
@pytest.mark.parametrize("method", ["ols", "lad", "mm"])
def test_a_year_absorbs_a_regressors_fill_value(method, fill, years):
    frame = panel(40, 6)
    fit, zeros = (
        cr.fit(
            TWO_WAYS, data=frame.assign(x=frame.x.mask(frame.year.isin(years), v)), method=method
        )
        for v in (fill, 0.0)
    )
    assert fit.converged
    np.testing.assert_allclose([fit.coef, fit.stderr], [zeros.coef, zeros.stderr], rtol=1e-4)
    if method != "lad":  # whose effects are not unique
        np.testing.assert_allclose(fit.fitted, zeros.fitted, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*(is collinear|scale is 0)")
@pytest.mark.parametrize("column", ["x", "y"])
def test_digits_that_are_lost_deny_convergence(column):
    """The fill values are a sum of effects, but every level holds ordinary values too."""
    frame = panel(40, 6)
    frame[column] += 1e20 * (1.0 * (frame.firm < 20) - (frame.year < 2))
    with pytest.warns(cr.ConvergenceWarning, match="too few digits"):
        assert not cr.fit(TWO_WAYS, data=frame, method="ols").converged


def test_fill_values_in_most_firms_leave_the_slopes_to_the_others():
    frame = panel(40, 6)
    fit, zeros = (
        cr.fit(ONE_WAY, data=frame.assign(x=frame.x.mask(frame.firm < 30, fill)), method="m")
        for fill in (1e20, 0.0)
    )
    np.testing.assert_allclose([fit.coef, fit.stderr], [zeros.coef, zeros.stderr])


def test_exact_residuals_keep_the_digits_of_terms_that_cancel():
    X, codes = np.array([[0.1], [0.3]]), np.zeros((1, 2), np.int32)
    A = Absorbed(X, np.array([0, 2]), codes, 1, 1, np.array([0.7, 1.1]))
    x = np.array([3.0, 1e15, -1e15])
    exact = [1 - Fraction(m) * Fraction(v) * 3 for m, v in zip(A.multipliers, X[:, 0], strict=True)]
    np.testing.assert_allclose(A.exact_residuals(np.ones(2), x), np.array(exact, float), rtol=1e-14)


def test_verification_trusts_no_list_of_singletons_or_collinear_columns():
    frame = panel(12, 5).eval("firm = firm + 100 * (index == 0)")
    fit = cr.fit(TWO_WAYS, data=frame, method="lad")
    assert fit.verify().verdict == "agree"
    fit.effects["firm"].iloc[-1] += 0.5
    assert fit.verify().verdict == "disagree"
    with pytest.warns(cr.CollinearityWarning):
        fit = cr.fit(TWO_WAYS, data=frame.assign(z=frame.firm / 3), method="lad")
    assert fit.verify().verdict == "agree"
    fit.source = cr.fit(TWO_WAYS, data=frame, method="lad").source
    assert fit.verify().verdict == "disagree"


def test_a_regressor_that_a_large_category_explains_has_no_error():
    with pytest.warns(cr.CollinearityWarning):
        fit = cr.fit("y ~ x + z + C(firm)", data=panel(110, 5).eval("z = firm % 7"), method="m")
    assert np.flatnonzero(np.isnan(fit.stderr)).tolist() == [fit.names.index("z")]


def test_thresholding_refuses_weights_that_leave_no_row_for_a_scale():
    x, weights = np.array([0.0, 1, 0, 2]), [1, 1, 1, 1e-9]
    with pytest.raises(ValueError, match="nearly all of the weight"):
        cr.fit(x, [0.0, 1, 5, 9], "ht", absorb=np.array([0, 0, 1, 1]), weights=weights)


def test_a_chain_of_levels_converges_in_few_steps():
    rng, rows = np.random.default_rng(0), np.arange(10_000)
    factors, X = [rows // 4, (rows + 2) // 12], rng.normal(size=(len(rows), 2))
    y = X @ SLOPES + sum(3 * np.sin(each) for each in factors) + rng.standard_t(3, len(rows))
    fit = cr.fit(X, y, absorb=factors, max_iter=300)
    assert fit.converged
    np.testing.assert_allclose(fit.coef, SLOPES, atol=0.06)


def test_few_rows_do_not_pay_for_a_large_dense_matrix():
    codes = [np.arange(10_000) // 10, np.random.default_rng(0).integers(0, 900, 10_000)]
    assert not levels.design_of(np.arange(0, 10_001, 10), codes, [1000, 900])[0].n_small
