"""S and MM: their equations, R's lmrob, and the data that defeat random subsets."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import stackloss
from support.loss_definitions import PSI, contaminated, with_ones
from support.random_problems import clean_data

import cvx_robust as cr
from cvx_robust.estimators.cautions import FitWarning


def mean_chi(r, scale, p):
    return (1 - np.maximum(1 - (r / (1.54764 * scale)) ** 2, 0) ** 3).sum() / (len(r) - p)


@pytest.mark.parametrize("seed", range(4))
def test_estimating_equations(seed):
    X, y = contaminated(seed)
    s, mm, A = cr.fit(X, y, "s"), cr.fit(X, y), with_ones(X)
    assert mean_chi(s.residuals, s.scale, 4) == pytest.approx(0.5, abs=1e-9)
    assert np.abs(A.T @ PSI["tukey"](s.residuals / s.scale, 1.54764)).max() < 1e-6
    assert mm.scale == pytest.approx(s.scale, rel=1e-7)
    assert np.abs(A.T @ PSI["tukey"](mm.residuals / mm.scale, 4.685061)).max() < 1e-6
    subsets = np.random.default_rng(0).permuted(np.tile(np.arange(60), (300, 1)), axis=1)[:, :4]
    for rows in subsets:  # no elemental fit has a smaller scale
        assert mean_chi(y - A @ np.linalg.solve(A[rows], y[rows]), s.scale, 4) > 0.5


def test_stackloss_as_lmrob():
    data = stackloss.load_pandas()
    fit = cr.fit(data.exog, data.endog, cov="classical")
    assert fit.coef == pytest.approx([-41.52461, 0.938845, 0.579553, -0.112922], rel=1e-4)
    assert fit.stderr == pytest.approx([5.29780, 0.11743, 0.26296, 0.06989], rel=1e-3)
    assert fit.scale == pytest.approx(1.912, abs=1e-3)


@pytest.mark.parametrize("method", ["s", "mm"])
@pytest.mark.parametrize("far", [30.0, 1e6, 1e30])
def test_forty_percent_of_bad_leverage_points(method, far):
    X, y = contaminated(1, 200, shift=0)
    X[:80], y[:80] = far * (1 + X[:80] / 50), -10 * far
    fit = cr.fit(X, y, method)
    assert fit.converged
    assert fit.coef == pytest.approx([1, 2, -1, 0.5], abs=0.4)
    assert set(range(80)) <= set(fit.outliers)
    assert (fit.stderr > 0.03).all()
    assert (fit.stderr < 0.3).all()


@pytest.mark.parametrize("n", [150, 5000])
def test_rare_categories(n):
    random = np.random.default_rng(n)
    level = np.zeros(n, dtype=int)
    level[random.choice(n, 30, replace=False)] = np.repeat(np.arange(1, 11), 3)
    x = random.normal(size=n)
    y = 2 * x + 20 * level + random.normal(size=n) / 2
    y[np.flatnonzero(level == 0)[: n // 10]] += 50
    frame = pd.DataFrame({"x": x, "level": level, "y": y})
    for seed in range(3):
        fit = cr.fit("y ~ x + C(level)", data=frame, rng=seed)
        assert fit.converged
        assert fit.coef == pytest.approx([0, 2, *range(20, 201, 20)], abs=1.2)
        assert (fit.stderr[2:] > 0.02).all()


@pytest.mark.parametrize("method", ["s", "mm"])
@pytest.mark.parametrize("truth", [[0, 0, 0, 0], [5, 0, 0, 0], [0.1, 2e6, -1, 1 / 3]])
@pytest.mark.parametrize("n_bad", [0, 20])
def test_exact_fits(method, truth, n_bad):
    X, noise = contaminated(2)
    y = with_ones(X) @ truth
    y[:n_bad] += noise[:n_bad]
    fit = cr.fit(X, y, method)
    assert fit.converged
    assert fit.coef == pytest.approx(truth, abs=1e-8)
    assert (fit.scale, fit.outliers.tolist()) == (0, list(range(n_bad)))
    assert "exact fit" in fit.summary()


def test_seeds_agree_on_masked_leverage_points():
    """Ten bad and four good leverage points, in the manner of Hawkins, Bradu and Kass."""
    random = np.random.default_rng(0)
    X, y = random.uniform(0, 3.4, (75, 3)), random.uniform(-1, 1, 75)
    X[:10], y[:10] = [10, 20, 30] + random.normal(size=(10, 3)) / 2, y[:10] + 10
    X[10:14] = [[11, 24, 35], [12, 23, 37], [12, 26, 34], [11, 34, 34]]
    first = cr.fit(X, y)
    for rows in (np.arange(10, 75), np.r_[:10, 14:75]):  # the two rival fits
        assert mean_chi(y - cr.fit(X[rows], y[rows], "s").predict(X), first.scale, 4) > 0.5 - 1e-9
    assert np.array_equal(cr.fit(X, y).coef, first.coef)
    for seed in range(10):
        assert cr.fit(X, y, rng=seed).coef == pytest.approx(first.coef, abs=1e-6)


def panel(seed):
    """Thirty groups of twelve rows, a third of them with a second, tighter cluster."""
    random = np.random.default_rng(seed)
    group, x = np.arange(360) // 12, random.normal(size=360)
    noise = random.normal(size=360)
    second = (group % 3 == 0) & (np.arange(360) % 12 < 6)
    y = x + np.where(second, 8 + noise / 2, noise)
    return pd.DataFrame({"x": x, "group": group, "y": y})


@pytest.mark.filterwarnings("ignore:the fit keeps only")
@pytest.mark.parametrize("seed", range(3))
def test_no_other_effect_of_a_category_has_a_smaller_scale(seed):
    frame = panel(seed)
    fits = [cr.fit("y ~ x + C(group)", data=frame, method="s", rng=rng) for rng in (None, 1, 2)]
    r, scale = fits[0].residuals, fits[0].scale
    assert [fit.scale for fit in fits] == pytest.approx([scale] * 3, rel=1e-6)
    for row, group in enumerate(frame["group"]):
        assert mean_chi(r - r[row] * (frame["group"] == group), scale, 31) > 0.5 - 1e-6


@pytest.mark.parametrize(("level", "name"), [("c", r"g\[T.c\]"), ("a", "reference level of g")])
def test_an_effect_that_rests_on_few_of_its_rows_is_named(level, name):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.repeat(list("abcd"), 10), "y": random.normal(size=40)})
    frame.loc[frame.index[frame["g"] == level][:7], "y"] += 30 * np.arange(1, 8)
    with pytest.warns(FitWarning, match=rf"{name} \(3 of 10\)"):
        cr.fit(frame, "y")


@pytest.mark.parametrize("method", ["mm", "ht", "rm"])
def test_the_clean_ends_of_a_spline_are_kept(method):
    for seed in range(40):
        random = np.random.default_rng(seed)
        x = random.uniform(1, 10, 60)
        data = {"x": x, "y": x * x / 2 + random.normal(0, 0.1, 60)}
        assert (
            np.abs(cr.fit("y ~ bs(x, df=6)", data=data, method=method).fitted - x * x / 2).max()
            < 0.4
        )


def test_the_bootstrap_of_mm_needs_no_search_to_give_the_fits_of_one(monkeypatch):
    X, y = clean_data(300, 3)
    fit, index = cr.fit(X[:, 1:], y), np.sort(np.random.default_rng(0).integers(300, size=300))
    searched = cr.fit(X[index, 1:], y[index])
    monkeypatch.delattr("cvx_robust.irls.starts.search")
    np.testing.assert_allclose(fit.refit(index, None).coef, searched.coef, atol=1e-6)
