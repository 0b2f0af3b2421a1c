"""Solving again near a known fit, and the bootstrap that rests on it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.quantiles import KINDS, awkward, drawn

import cvx_robust as cr
from cvx_robust.data.validation import seed_from
from cvx_robust.estimators.inference.resampling import drawn_rows, sampler
from cvx_robust.irls import nearby
from cvx_robust.irls.nearby import Nearby

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def refits(fit, count):
    draws = (sampler(fit)(np.random.default_rng([seed_from(1), k])) for k in range(count))
    return [fit.refit(*drawn_rows(fit.data, times)) for times in draws]


@pytest.mark.parametrize(("method", "n"), [("lad", 30), ("lad", 2000), ("bpdn", 2000)])
@pytest.mark.parametrize("kind", KINDS)
def test_each_resample_is_its_refit_or_as_good(kind, method, n):
    X, y, options = awkward(kind, n)
    fit = cr.fit(X, y, method, **options)
    for coef, again in zip(fit.bootstrap(6, rng=1).coef, refits(fit, 6), strict=True):
        if again.rank < fit.rank:
            assert np.isnan(coef).any()
        elif not np.allclose(coef, again.coef, rtol=1e-9, atol=0):  # another minimiser
            assert cr.certify(again.estimator.problem(again), coef).optimal


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("ols", {}),
        ("quantile", {"tau": 0.97}),
        ("lad", {"l1": 30.0}),
        ("bpdn", {"l2": 9.0, "bounds": (0, 1)}),
        ("lad", {"cluster": np.arange(3001) // 50}),
        ("lad", {"hac": 5}),
    ],
)
def test_resamples_equal_refits_without_any(method, options, monkeypatch):
    fit = cr.fit(*drawn(3001), method, **options)
    expected = [again.coef for again in refits(fit, 5)]
    monkeypatch.delattr(cr.Fit, "refit")
    assert_allclose(fit.bootstrap(5, rng=1).coef, expected, atol=1e-9)


def test_a_resample_without_the_outlier_keeps_none_of_its_rounding():
    X, y = drawn(2000)
    y[0] = 1e30
    fit = cr.fit(X, y, "ols")
    expected = [again.coef for again in refits(fit, 8)]
    assert np.abs(expected).max(axis=1).min() < 10
    assert_allclose(fit.bootstrap(8, rng=1).coef, expected, rtol=1e-8)


@pytest.mark.parametrize("narrowing", [0.02, 0.1, 0.3, 1.0])
def test_a_screen_of_any_width_ends_at_the_optimum(narrowing, monkeypatch):
    fold = nearby._screen
    monkeypatch.setattr(nearby, "_screen", lambda *given: fold(*given[:-1], narrowing * given[-1]))
    problem, random = cr.LAD(*drawn(5000)), np.random.default_rng(0)
    near = Nearby.of(problem, cr.solve(problem).coef)
    for tau in 0.5, 0.51, 0.55, 0.55:
        other = cr.Quantile(problem.X, problem.y, tau, weights := random.exponential(size=5000))
        assert_allclose(near.solve(other.term, weights, near.last).coef, cr.solve(other).coef)


@pytest.mark.filterwarnings("error")
def test_a_bootstrap_without_a_fitted_resample_says_so():
    with pytest.warns(cr.ConvergenceWarning):
        fit = cr.fit(*drawn(300), "lad", max_iter=2)
    with pytest.warns(cr.ConvergenceWarning, match="none of the resamples"):
        resamples = fit.bootstrap(5, rng=0)
    assert np.isnan(resamples.stderr).all()
