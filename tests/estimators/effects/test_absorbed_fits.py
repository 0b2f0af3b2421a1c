"""Fits with absorbed effects, beside those with dummies and other independent answers."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse import csr_array, hstack
from support.panels import SLOPES, check_loss, panel, with_dummies

import cvx_robust as cr
from cvx_robust.estimators.effects import levels
from cvx_robust.irls.interior import absorbed as steps
from cvx_robust.numerics.absorbed import dummies

pytestmark = pytest.mark.filterwarnings("ignore:with .* rows for each effect")

TWO_WAYS = "y ~ x + z | firm + year"
METHODS = ["ols", "lad", "bpdn", "m", "ht", "mm"]


def least_loss(X, factors, y, tau):
    """By HiGHS, on the dual program."""
    A = hstack([csr_array(X), *(dummies(each[None], each.max() + 1) for each in factors)])
    zeros = np.zeros(A.shape[1])
    return -linprog(-y, A_eq=A.T, b_eq=zeros, bounds=(tau - 1, tau), method="highs-ipm").fun


@pytest.mark.parametrize("given", [{}, {"weights": "w"}, {"counts": "n"}, {"sigma": "w"}])
@pytest.mark.parametrize(
    ("method", "options"),
    [("ols", {}), ("lad", {}), ("quantile", {"tau": 0.3}), ("bpdn", {"lam": 1.0}), ("m", {})],
)
def test_convex_slopes_equal_those_with_dummies(method, options, given):
    common = {"data": panel(outliers=0.07), "method": method, **options, **given}
    fit, twin = cr.fit(TWO_WAYS, **common), cr.fit("y ~ x + z + C(firm) + C(year)", **common)
    assert fit.converged
    assert fit.names == ["x", "z"]
    assert fit.rank == twin.rank
    np.testing.assert_allclose(fit.coef, twin.coef[1:3], atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "mm"},
        {"method": "mm", "counts": "n"},
        {"method": "ht"},
        {"method": "bpdn"},
        {"method": "m", "loss": "fair", "scale": "proposal2"},
        {"method": "m", "loss": "l1"},
        {"method": "m", "loss": "tukey", "scale": 1.0},
        {"method": "m", "start": "lad", "scheme": "residuals"},
    ],
)
def test_fitted_values_equal_those_with_dummies(options):
    frame = panel(20, 9, outliers=0.05).eval("y = y - 2 * sin(year)")
    fit = cr.fit("y ~ x + z | firm", data=frame, **options)
    twin = cr.fit("y ~ x + z + C(firm)", data=frame, **options)
    np.testing.assert_allclose(fit.fitted, twin.fitted, atol=1e-5)
    assert fit.outliers.tolist() == twin.outliers.tolist()


def test_least_squares_has_the_scale_and_errors_of_dummies():
    common = {"data": (frame := panel()), "method": "ols", "cov": "classical"}
    fit, twin = cr.fit("y ~ x + z | firm", **common), cr.fit("y ~ x + z + C(firm)", **common)
    assert (fit.scale, fit.r_squared) == pytest.approx((twin.scale, twin.r_squared))
    np.testing.assert_allclose(fit.stderr, twin.stderr[1:3])
    new = frame.head(4).assign(x=5.0)
    np.testing.assert_allclose(fit.predict(new, "confidence"), twin.predict(new, "confidence"))


# $rho of quantreg's rq(y ~ x + z + factor(firm) + factor(year), tau) on this frame.
@pytest.mark.parametrize(
    ("tau", "rho"), [(0.1, 129.5705466128), (0.5, 597.6096376713), (0.75, 718.325583792)]
)
def test_quantile_objectives_equal_those_of_quantreg(tau, rho):
    frame = panel(40, 6, 0.1)
    fit = cr.fit(TWO_WAYS, data=frame, method="quantile", tau=tau)
    assert check_loss(frame.y - fit.predict(frame), tau) == pytest.approx(rho, rel=1e-10)


def test_a_tall_quantile_fit_screens_its_rows_and_is_still_optimal():
    frame = panel(2000, 10, 0.05)
    X, y = frame[["x", "z"]].to_numpy(), frame.y.to_numpy()
    fit = cr.fit(TWO_WAYS, data=frame, method="quantile", tau=0.35)
    least = least_loss(X, [frame.firm.to_numpy(), frame.year.to_numpy()], y, 0.35)
    assert fit.converged
    assert check_loss(y - fit.fitted, 0.35) == pytest.approx(least, rel=1e-9)


def test_a_quantile_far_from_the_median_needs_few_steps():
    rng, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(60_000), 20)
    X = np.exp(1.5 * rng.normal(size=(60_000, 2)))
    y = X @ SLOPES + np.sin(firm) + X[:, 0] * rng.normal(size=60_000)
    fit = cr.fit(X, y, "quantile", tau=0.9, absorb=[firm, year], max_iter=60)
    assert fit.converged
    np.testing.assert_allclose(fit.coef, SLOPES + np.array([1.28, 0]), atol=0.1)


@pytest.mark.parametrize(("sizes", "most_steps"), [((150, 90, 4), 200), ((150, 90, 60), 15)])
def test_large_factors_by_conjugate_gradients(sizes, most_steps, monkeypatch):
    monkeypatch.setattr(levels, "_DENSE", (0, 0))
    monkeypatch.setattr(levels, "_FEW_LEVELS", 10)
    monkeypatch.setattr(steps, "_MOST_STEPS", (most_steps, 0))
    rng = np.random.default_rng(1)
    factors, X = [rng.integers(0, size, 900) for size in sizes], rng.normal(size=(900, 2))
    y = X @ SLOPES + sum(np.sin(each) for each in factors) + rng.standard_t(2, 900)
    ols, lad = (cr.fit(X, y, method, absorb=factors) for method in ("ols", "lad"))
    assert ols.converged
    assert lad.converged
    np.testing.assert_allclose(ols.coef, np.linalg.lstsq(with_dummies(X, *factors), y)[0][:2])
    assert check_loss(y - lad.fitted, 0.5) == pytest.approx(least_loss(X, factors, y, 0.5))


def test_conjugate_gradients_that_stall_prove_nothing(monkeypatch):
    monkeypatch.setattr(levels, "_DENSE", (0, 0))
    monkeypatch.setattr(levels, "_FEW_LEVELS", 0)
    monkeypatch.setattr(steps, "MAX_COLUMNS", 0)
    monkeypatch.setattr(steps, "_MOST_STEPS", (0, 1))
    with pytest.warns(cr.ConvergenceWarning):
        assert not cr.fit(f"{TWO_WAYS} + n", data=panel(), method="lad").converged


@pytest.mark.parametrize("method", ["lad", "bpdn", "m", "mm"])
def test_a_fit_that_is_stopped_early_says_so_and_fails_verification(method):
    with pytest.warns(cr.ConvergenceWarning):
        fit = cr.fit(TWO_WAYS, data=panel(outliers=0.1), method=method, max_iter=1)
    assert not fit.converged
    assert fit.verify().verdict == "disagree"


@pytest.mark.parametrize(
    ("method", "verdict"), [("lad", "agree"), ("m", "agree"), ("mm", "inconclusive")]
)
def test_verification_sees_a_wrong_effect(method, verdict):
    fit = cr.fit(TWO_WAYS, data=panel(12, 5, 0.05), method=method, sigma="w")
    assert fit.verify().verdict == verdict
    fit.effects["firm"].iloc[3] += 0.5
    assert fit.verify().verdict == "disagree"


@pytest.mark.parametrize("method", ["mm", "ht"])
@pytest.mark.parametrize("n_years", [2, 3, 5, 10])
@pytest.mark.parametrize(("column", "shift"), [("y", 8.0), ("y", -1e30), ("x", 6.0), ("x", 1e9)])
def test_short_panels_resist_outliers_and_leverage_points(method, n_years, column, shift):
    frame = panel(3000 // n_years, n_years)
    frame.loc[np.random.default_rng(0).random(len(frame)) < 0.12, column] += shift
    fit = cr.fit(TWO_WAYS, data=frame, method=method)
    assert fit.converged
    np.testing.assert_allclose(fit.coef, SLOPES, atol=0.1)


@pytest.mark.parametrize("method", ["lad", "m", "mm"])
def test_of_a_pair_it_is_the_unusual_row_that_is_flagged(method):
    frame = panel(100, 2)
    bad = frame.drop_duplicates("firm").index[:10]
    frame.loc[bad, "y"] += np.resize([500, -500], 10)
    assert cr.fit(TWO_WAYS, data=frame, method=method).outliers.tolist() == sorted(bad)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_years", [2, 3])
def test_the_scale_allows_for_the_absorbed_degrees_of_freedom(method, n_years):
    fit = cr.fit(TWO_WAYS, data=panel(2000, n_years), method=method)
    assert fit.scale == pytest.approx(1.0, abs=0.15 if method == "mm" else 0.06)


@pytest.mark.parametrize("method", ["lad", "m", "mm"])
def test_an_exact_fit_has_no_scale(method):
    frame = panel(12, 5).eval("y = 2 * x - z + firm / 3 + year ** 2")
    frame.loc[:2, "y"] += 9
    with pytest.warns(cr.FitWarning, match="lie exactly on the fit"):
        fit = cr.fit(TWO_WAYS, data=frame, method=method)
    assert (fit.converged, fit.scale, fit.outliers.tolist()) == (True, 0, [0, 1, 2])
    assert fit.verify().verdict != "disagree"


def test_the_scale_holds_where_the_effects_could_fit_most_rows():
    rng = np.random.default_rng(0)
    factors, x = [np.arange(1200) // 3, rng.integers(0, 300, 1200)], rng.normal(size=1200)
    fit = cr.fit(x, x + rng.normal(size=1200), "m", absorb=factors)
    assert fit.converged
    assert fit.scale == pytest.approx(1.0, abs=0.25)


@pytest.mark.parametrize("method", ["m", "mm"])
def test_weights_that_differ_between_firms_do_not_inflate_the_scale(method):
    frame = panel(500, 4)
    fit = cr.fit(TWO_WAYS, data=frame, method=method, weights=np.exp(2 * np.sin(frame.firm)))
    assert fit.scale == pytest.approx(1.0, abs=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_huge_offsets_and_effects_change_nothing(method):
    frame = panel(outliers=0.05).round(2)
    moved = frame.eval("x = x + 1e7 * firm").eval("y = y + 1e10 + 1e7 * year ** 2")
    fit, far = (cr.fit(TWO_WAYS, data=each, method=method) for each in (frame, moved))
    assert far.converged
    np.testing.assert_allclose(far.coef, fit.coef, atol=1e-3)


def test_effects_may_pass_through_fill_values():
    frame = panel(60, 6)
    is_fill = np.random.default_rng(0).random(len(frame)) < 0.1
    large, huge = (
        cr.fit(
            TWO_WAYS, data=frame.assign(y=frame.y.mask(is_fill, fill)), method="quantile", tau=0.8
        )
        for fill in (1e4, 1e30)
    )
    assert huge.converged
    np.testing.assert_allclose(huge.coef, large.coef)
    year = frame.assign(y=frame.y.mask(frame.year == 2, 1e30))
    zeros = cr.fit(TWO_WAYS, data=year.replace(1e30, 0.0), method="m")
    np.testing.assert_allclose(cr.fit(TWO_WAYS, data=year, method="m").coef, zeros.coef)


@pytest.mark.parametrize("method", ["lad", "m", "mm"])
def test_fill_values_in_half_of_a_group_leave_its_effect_with_the_other_half(method):
    frame = panel(5000, 4)
    is_fill = (frame.year < 2) & (frame.firm % 50 == 0)
    fit = cr.fit(TWO_WAYS, data=frame.assign(y=frame.y.mask(is_fill, -1e30)), method=method)
    assert fit.converged
    assert fit.effects["firm"].abs().max() < 20
    assert fit.is_outlier[is_fill].all()


@pytest.mark.parametrize("method", ["m", "ht", "mm"])
def test_rounded_responses_keep_a_scale(method):
    frame = panel(100, 6).eval("y = y / 5").round({"y": 0})
    fit = cr.fit(TWO_WAYS, data=frame, method=method)
    assert fit.step == 1
    np.testing.assert_allclose(fit.coef, SLOPES / 5, atol=0.05)
