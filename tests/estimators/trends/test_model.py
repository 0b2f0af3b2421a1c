"""A trend at a given lam is the optimum of its formula."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import isotonic_regression
from statsmodels.tsa.filters.hp_filter import hpfilter
from support.trends import SPIKES, assert_optimal, differences, known_signal, spiky, uneven

import cvx_robust as cr

pytestmark = pytest.mark.filterwarnings("error::cvx_robust.ConvergenceWarning")

each_loss = pytest.mark.parametrize(
    ("method", "tau"), [("m", None), ("lad", None), ("quantile", 0.2), ("ols", None)]
)
each_degree = pytest.mark.parametrize("degree", range(4))
each_norm = pytest.mark.parametrize("norm", [1, 2])


@each_loss
@each_degree
@each_norm
@pytest.mark.parametrize("x", [np.arange(80.0), uneven()], ids=["even", "uneven"])
def test_the_objective_is_that_of_clarabel(x, norm, degree, method, tau):
    found = cr.trend(spiky(), x, method, degree, 3.0, norm, tau=tau)
    assert (found.method, found.degree, found.lam, found.norm) == (method, degree, 3.0, norm)
    assert_optimal(found, spiky(), x, tau)


@each_loss
@each_norm
@pytest.mark.parametrize("names", ["weights", "sigma", "weights sigma"])
def test_weights_and_sigma_count_on_shuffled_and_repeated_places(names, norm, method, tau):
    rng = np.random.default_rng(2)
    rows = rng.permutation(80)
    x, y = np.repeat(uneven(40), 2)[rows], spiky()[rows]
    options = {name: rng.uniform(0.5, 4, 80) for name in names.split()} | {"tau": tau}
    assert_optimal(cr.trend(y, x, method, 2, 2.0, norm, **options), y, x, **options)


@each_loss
@pytest.mark.parametrize(
    "constraints",
    [
        lambda z: [cp.diff(z) <= 0],
        lambda z: [cp.diff(z, 2) >= 0],
        lambda z: [z <= 101.5, z[0] == 99],
    ],
    ids=["falling", "convex", "bounded"],
)
def test_constraints_hold_at_the_optimum(constraints, method, tau):
    y, options = 100 + spiky(), {"tau": tau, "constraints": constraints}
    assert_optimal(cr.trend(y, None, method, lam=2.0, **options), y, np.arange(80.0), **options)


def test_a_rising_trend_without_stiffness_is_isotonic_regression():
    y = spiky() + np.arange(80) / 5
    found = cr.trend(y, None, "ols", 0, 1e-9, constraints=lambda z: [cp.diff(z) >= 0])
    np.testing.assert_allclose(found.fitted, isotonic_regression(y).x, atol=1e-7)


def test_a_known_sigma_is_the_scale():
    found = cr.trend(spiky(), lam=2.0, sigma=0.7)
    assert found.scale == 0.7
    assert_optimal(found, spiky(), np.arange(80.0))


def test_squares_give_the_hodrick_prescott_filter():
    found = cr.trend(spiky(), method="ols", lam=1600, norm=2)
    np.testing.assert_allclose(found.fitted, hpfilter(spiky(), 1600)[1], atol=1e-9)
    assert not len(found.knots)


@each_degree
def test_a_huge_lam_gives_the_least_squares_polynomial(degree):
    x, y = uneven(), spiky()
    found = cr.trend(y, x, "ols", degree, 1e12)
    np.testing.assert_allclose(found.fitted, np.polyval(np.polyfit(x, y, degree), x), atol=1e-9)
    assert not len(found.knots)


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize(("method", "options"), [("lad", {}), ("quantile", {"tau": 0.23})])
def test_a_huge_lam_gives_the_robust_polynomial(method, options, degree):
    x, y = uneven(), spiky()
    polynomial = cr.fit(np.vander(x, degree + 1)[:, :-1], y, method, **options)
    found = cr.trend(y, x, method, degree, 1e12, **options)
    np.testing.assert_allclose(found.fitted, polynomial.fitted, atol=1e-8)


@each_degree
@pytest.mark.parametrize("share", [0.99, 1.01])
def test_the_last_knot_goes_at_the_lam_that_duality_gives(share, degree):
    x, y = uneven(), spiky()
    residuals = y - np.polyval(np.polyfit(x, y, degree), x)
    last = np.abs(np.linalg.lstsq(differences(x, degree).T, residuals)[0]).max()
    assert bool(len(cr.trend(y, x, "ols", degree, share * last).knots)) == (share < 1)


@each_loss
@each_degree
def test_a_tiny_lam_gives_the_data(degree, method, tau):
    found = cr.trend(spiky(), None, method, degree, 1e-9, tau=tau)
    np.testing.assert_allclose(found.fitted, spiky(), rtol=0, atol=1e-7)


@each_norm
def test_thresholding_is_least_squares_with_the_spikes_as_gaps(norm):
    y = spiky()
    found = cr.trend(y, method="ht", norm=norm)
    assert found.outliers.tolist() == SPIKES
    y[SPIKES] = np.nan
    refit = cr.trend(y, method="ols", lam=found.lam, norm=norm)
    np.testing.assert_allclose(found.fitted, refit.fitted, atol=1e-8)


def test_thresholding_follows_a_broken_line_without_noise():
    y = np.abs(np.arange(60.0) - 25)
    np.testing.assert_allclose(cr.trend(y, method="ht", lam=0.5).fitted, y, atol=0.5)


@pytest.mark.parametrize("method", ["lad", "quantile"])
def test_a_step_without_noise_is_proved_to_be_its_own_trend(method):
    y = 1.0 * (np.arange(60) >= 25)
    np.testing.assert_allclose(cr.trend(y, method=method, degree=0).fitted, y, atol=1e-12)


def test_gaps_are_filled_as_a_direct_solve_fills_them():
    x, y, D = uneven(), spiky(), differences(uneven(), 1)
    y[[0, 20, 21, 22, 79]] = np.nan
    expected = np.linalg.solve(np.diag(np.isfinite(y)) + 30 * D.T @ D, np.nan_to_num(y))
    np.testing.assert_allclose(cr.trend(y, x, "ols", 1, 30, 2).fitted, expected, atol=1e-9)


@pytest.mark.parametrize("lam", [1e4, 1e8])
def test_a_trend_at_the_limit_of_precision_is_right_or_says_that_it_is_unproved(lam):
    x = np.sort(np.random.default_rng(3).uniform(0, 999, 1000))
    x = (x - x[0]) / np.median(np.diff(x))
    y = known_signal("smooth", 0.05, 3, n=1000)[1]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = cr.trend(y, x, degree=3, lam=lam)
    assert [each.category for each in caught] == [cr.ConvergenceWarning] * (not found.converged)
    assert (found.status == "converged") == found.converged != ("NOT CONVERGED" in str(found))
    assert np.isfinite(found.fitted).all()
    if found.converged:
        # A kink at row j adds a truncated product of three factors, and costs 3!·lam.
        pulls = np.clip(y - found.fitted, -1.345 * found.scale, 1.345 * found.scale)
        kinks = np.array([np.prod((x - x[j : j + 3, None]).clip(0), 0) for j in range(1, 997)])
        cubics = np.linalg.qr(np.vander(x / 500 - 1, 4))[0]
        assert np.abs(pulls @ cubics).max() < 1e-3
        gains = kinks @ (pulls - cubics @ (pulls @ cubics)) / 6
        assert np.abs(gains).max() == pytest.approx(lam, rel=1e-2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "lad", "degree": 0},
        {"method": "quantile", "tau": 0.2, "x": uneven()},
        {"method": "ht", "degree": 2},
        {"norm": 2, "weights": uneven(), "sigma": uneven()[::-1]},
        {"constraints": lambda z: [z <= 2]},
    ],
    ids=lambda options: "-".join(options) or "default",
)
def test_verify_agrees(options):
    report = cr.trend(spiky(), **options).verify()
    assert report.verdict == "agree"
    assert set(report.solutions) == {"irls", "CLARABEL"}


def test_verify_disagrees_with_a_trend_that_was_moved():
    found = cr.trend(spiky(), lam=2.0)
    found.solved.answer.coef[40] += 0.1
    assert found.verify().verdict == "disagree"
