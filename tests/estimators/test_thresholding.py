import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cvx_robust as cr
from cvx_robust.studies import Outliers, Scenario, simulate

both = pytest.mark.parametrize("method", ["ht", "rm"])


def design(n, p):
    return np.column_stack([np.ones(n), np.random.default_rng(n + p).normal(size=(n, p - 1))])


def sample(seed=0, n=60, bad=8):
    rng, X = np.random.default_rng(seed), design(n, 3)
    y = X @ [1, 2, 3] + rng.normal(size=n)
    y[:bad] += rng.choice([-1, 1], bad) * rng.uniform(20, 200, bad)
    return X, y


def fit(X, y, method, **options):
    return cr.fit(X, y, method, intercept=False, **options)


def weighted(X, y, weights):
    return np.linalg.lstsq(X * np.sqrt(weights)[:, None], y * np.sqrt(weights))[0]


def measure(X, outliers, estimator, trials):
    point = Scenario(X, np.ones(X.shape[1]), outliers=outliers)
    table = simulate(point, {"it": estimator}, trials, flags=True)
    assert (table["converged"] == 1).all()
    return table.mean(numeric_only=True)


@pytest.mark.parametrize("sigma", [1.0, None])
def test_one_step_from_lad_is_the_papers_equations(sigma):
    X, y = sample()
    r = y - X @ fit(X, y, "lad").coef
    scale = sigma or np.median(np.sort(abs(r))[3:]) / 0.6744897501960817
    large = abs(r) >= scale * np.sqrt(2 * np.log(60))
    expected = {
        "ht": np.linalg.lstsq(X, y - r * large)[0],
        "rm": weighted(X, y, np.where(large, r, scale) ** -2.0),
    }
    for method, coef in expected.items():
        found = fit(X, y, method, start="lad", sigma=sigma)
        assert_allclose(found.coef, coef, rtol=1e-9)
        assert_array_equal(found.is_outlier, large)


def test_the_adaptive_form_is_the_papers_iteration():
    X, y = sample(bad=4)
    coef, delta = np.linalg.lstsq(X, y)[0], np.zeros(60)
    for _ in range(300):
        r = y - X @ coef
        delta = r * (abs(r) >= np.std(r - delta, ddof=1) * np.sqrt(2 * np.log(60)))
        coef = np.linalg.lstsq(X, y - delta)[0]
    found = fit(X, y, "ht", start="ols")
    assert found.converged
    assert_allclose(found.coef, coef, rtol=1e-8)
    assert_allclose(found.delta, delta, atol=1e-7)
    assert_allclose(fit(X, y, "rm", start="ols").coef, coef, atol=0.05)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sigma", [1.0, None])
def test_the_default_is_a_fixed_point(seed, sigma):
    X, y = sample(seed)
    for method in ("ht", "rm"):
        found = fit(X, y, method, sigma=sigma)
        r, scale = found.residuals, found.scale
        large = abs(r) > found.cutoff * scale
        weights = np.where(large, 0.0 if method == "ht" else (scale / r) ** 2, 1.0)
        assert_allclose(found.coef, weighted(X, y, weights), rtol=1e-8)
        assert_array_equal(found.delta, r * large)
        assert large[:8].all()
        assert sigma in (None, scale)


@pytest.mark.parametrize(
    ("n", "p", "trials", "ratio", "false_flags"),
    [
        (20, 3, 600, 1.1, 0.015),
        (50, 10, 100, 1.1, 0.01),
        (100, 3, 300, 1.04, 0.005),
        (1000, 3, 40, 1.03, 0.001),
    ],
)
def test_clean_rows_are_kept(n, p, trials, ratio, false_flags):
    found = measure(design(n, p), None, "ht", trials)
    assert found["vs_oracle"] < ratio
    assert found["false_flags"] < false_flags


def test_a_known_sigma_keeps_the_clean_rows_of_a_small_sample():
    assert measure(design(20, 3), None, ("ht", {"sigma": 1}), 500)["false_flags"] < 0.01


@pytest.mark.parametrize(("n", "share"), [(20, 0.0), (100, 0.0), (100, 0.4)])
def test_the_scale_is_consistent(n, share):
    Y = np.random.default_rng(0).normal(scale=3, size=(n, 400))
    Y[: int(share * n)] += 1e4
    scale = cr.fit_many(design(n, 3), Y, "ht", intercept=False).scale
    assert scale.mean() == pytest.approx(3, rel=0.05)


@both
@pytest.mark.parametrize(("n", "share", "size"), [(100, 0.2, 7), (100, 0.4, 9), (1000, 0.2, 6.5)])
def test_moderate_outliers_do_not_inflate_the_scale(method, n, share, size):
    assert measure(design(n, 3), Outliers(share, size), method, 10_000 // n)["missed"] < 0.02


@both
def test_bad_leverage_points_are_flagged(method):
    X, bad = design(100, 4), np.arange(100) < 30
    X[bad, 1] += 10
    found = measure(X, 50.0 * bad, method, 50)
    assert found["missed"] == 0
    assert found["vs_oracle"] < 1.1


@both
@pytest.mark.parametrize("coef", [[1, 2, 3], [0, 0, 0]])
@pytest.mark.parametrize("bad", [0, 12])
def test_exact_fits(method, coef, bad):
    X = design(30, 3)
    found = fit(X, X @ coef + 5.0 * (np.arange(30) < bad), method)
    assert_allclose(found.coef, coef, atol=1e-12)
    assert (found.converged, found.scale, found.outliers.tolist()) == (True, 0, list(range(bad)))


@both
def test_units_and_trends_do_not_matter(method):
    X, y = sample()
    plain, moved = fit(X, y, method), fit(X * [1, 1e8, 1e-8], 1e-30 * (y + X @ [5, 5, 5]), method)
    assert_allclose(moved.coef * [1e30, 1e38, 1e22], plain.coef + 5, rtol=1e-8)


@both
def test_weights(method):
    X, y = sample()
    counts = np.random.default_rng(0).integers(0, 4, 60)
    repeated = fit(X.repeat(counts, axis=0), y.repeat(counts), method)
    assert_allclose(fit(X, y, method, counts=counts).coef, repeated.coef, rtol=1e-8)
    assert_allclose(fit(X, y, method, weights=np.full(60, 0.3)).coef, fit(X, y, method).coef)


@pytest.mark.parametrize("spread", [1, 2, 4])
def test_uneven_weights_neither_hide_outliers_nor_lose_clean_rows(spread):
    rng = np.random.default_rng(0)
    weights, Y = np.sort(rng.lognormal(0, spread, 60)), rng.normal(size=(60, 50))
    Y[30:36] += 1e4
    fits = cr.fit_many(design(60, 3), Y, "ht", intercept=False, weights=weights)
    flagged = np.mean([each.is_outlier for each in fits], axis=0)
    assert (flagged[30:36] == 1).all()
    assert np.delete(flagged, range(30, 36)).mean() < 0.03


@both
@pytest.mark.parametrize(("n", "p"), [(2, 1), (4, 2), (8, 3), (30, 3)])
def test_it_converges_on_heavy_tails_and_ties(method, n, p):
    rng = np.random.default_rng(0)
    Y = np.hstack([rng.standard_cauchy((n, 150)), rng.integers(0, 4, (n, 150))])
    assert cr.fit_many(design(n, p), Y, method, intercept=False).converged.all()


@both
@pytest.mark.parametrize("start", ["lts", "lad", "ols"])
def test_fit_many_is_fit_for_each_column(method, start):
    X, Y = design(60, 3), np.column_stack([sample(seed, bad=seed)[1] for seed in range(8)])
    many = cr.fit_many(X, Y, method, intercept=False, start=start)
    for y, found in zip(Y.T, many, strict=True):
        single = fit(X, y, method, start=start)
        assert_allclose(found.coef, single.coef, rtol=1e-9)
        assert_array_equal(found.outliers, single.outliers)
