"""Standard errors, intervals, the bootstrap and the diagnostics."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import integrate, sparse, stats
from support.loss_definitions import contaminated, with_ones

import cvx_robust as cr
from cvx_robust.estimators.fitting import METHODS


@pytest.mark.parametrize("shift", [0, 10])
@pytest.mark.parametrize("method", ["m", "mm", "lad", "ht"])
def test_intervals_cover(method, shift):
    random = np.random.default_rng(0)
    X, noise = random.normal(size=(200, 3)), random.normal(size=(200, 500))
    noise[:20] += shift * random.choice([-1, 1], (20, 500))
    starts = {"n_starts": 10} if method in ("mm", "ht") else {}
    ends = np.array([fit.conf_int() for fit in cr.fit_many(X, noise, method, **starts)])
    assert 0.93 <= np.mean(ends.prod(axis=2) < 0) <= 0.97


@pytest.mark.parametrize("weighted", [False, True])
def test_least_squares_as_statsmodels(weighted):
    X, y = contaminated(0)
    weights = np.linspace(0.1, 3, 60) if weighted else np.ones(60)
    ours = cr.fit(X, y, "ols", weights=weights, cov="classical")
    theirs = sm.WLS(y, with_ones(X), weights).fit()
    assert ours.cov == pytest.approx(theirs.cov_params())
    assert ours.pvalues == pytest.approx(theirs.pvalues)
    assert ours.conf_int(0.9) == pytest.approx(theirs.conf_int(0.1))
    assert ours.r_squared == pytest.approx(theirs.rsquared)
    new = theirs.get_prediction(with_ones(X[:3]), weights=weights.mean())
    assert ours.predict(X[:3], "confidence")[:, 1:] == pytest.approx(new.conf_int())
    assert ours.predict(X[:3], "prediction")[:, 1:] == pytest.approx(new.conf_int(obs=True))


@pytest.mark.parametrize("method", METHODS)
def test_standard_errors_survive_offsets_and_the_unit_of_weights(method):
    X, y = contaminated(1, 100)
    weights = np.random.default_rng(0).uniform(0.5, 2, 100)
    plain = cr.fit(X, y, method, weights=weights)
    moved = cr.fit(X + np.array([1.7e9, 0, 0]), 1e-8 * y, method, weights=weights * 1e4)
    assert ((plain.stderr > 0.05) & (plain.stderr < 0.6)).all()
    assert moved.stderr[1:] == pytest.approx(1e-8 * plain.stderr[1:], rel=1e-3, abs=0)


@pytest.mark.parametrize("method", ["ols", "lad", "bpdn", "m"])
def test_sparse_and_dense_agree(method):
    X, y = contaminated(2)
    dense, thin = cr.fit(X, y, method), cr.fit(sparse.csr_array(X), y, method)
    assert thin.stderr == pytest.approx(dense.stderr, rel=1e-6)
    assert thin.durbin_watson() == pytest.approx(dense.durbin_watson(), rel=1e-5)


@pytest.mark.parametrize("method", ["m", "mm", "lad", "ht"])
def test_a_redundant_column_has_no_standard_error(method):
    X, y = contaminated(3)
    with pytest.warns(cr.CollinearityWarning):
        fit = cr.fit(np.column_stack([X, X[:, 0]]), y, method)
    assert fit.stderr[:4] == pytest.approx(cr.fit(X, y, method).stderr, rel=1e-4)
    assert np.isnan(fit.stderr[4])
    assert "collinear: x1, x4" in fit.summary()


@pytest.mark.parametrize("method", ["m", "mm", "lad", "ht", "mallows"])
def test_a_category_of_one_row_is_as_uncertain_as_that_row(method):
    X, y = contaminated(4, 200, shift=0)
    fit = cr.fit(np.column_stack([X, np.arange(200) == 50]), y, method)
    assert fit.stderr[4] == pytest.approx(np.sqrt(np.pi / 2) if method == "lad" else 1, rel=0.4)


@pytest.mark.parametrize("method", ["mm", "lad", "schweppe"])
def test_intervals_of_rare_categories_cover(method):
    random = np.random.default_rng(0)
    level = np.repeat([0, 1, 2, 3], [2, 94, 2, 2])  # the reference level is rare too
    X = np.column_stack([random.normal(size=100), np.eye(4)[level, 1:]])
    starts = {"n_starts": 10} if method == "mm" else {}
    fits = cr.fit_many(X, random.normal(size=(100, 150)), method, **starts)
    assert np.mean([fit.pvalues[2:] > 0.05 for fit in fits]) > 0.9


@pytest.mark.parametrize("method", ["mm", "ht", "lad", "quantile"])
def test_prediction_intervals_hold_new_inliers(method):
    options = {"tau": 0.8} if method == "quantile" else {}
    fit = cr.fit(*contaminated(5, 2000, shift=0), method, **options)
    X, y = contaminated(6, 5000, shift=0)
    _, low, high = fit.predict(X, "prediction").T
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.95, abs=0.015)


def exact_durbin_watson(A, statistic):
    """P(DW < statistic) for least squares with normal errors, by Imhof's integral."""
    rest = np.linalg.svd(A)[0][:, A.shape[1] :]
    roots = np.linalg.svd(np.diff(rest, axis=0), compute_uv=False) ** 2 - statistic

    def integrand(t):
        return np.sin(np.arctan(roots * t).sum() / 2) / t * np.prod((1 + (roots * t) ** 2) ** -0.25)

    return 0.5 - integrate.quad(integrand, 0, np.inf)[0] / np.pi


@pytest.mark.parametrize("n", [16, 40, 100])
@pytest.mark.parametrize("correlation", [-0.3, 0, 0.4])
def test_durbin_watson_against_the_exact_distribution(n, correlation):
    X, noise = np.vander(np.arange(n), 3)[:, :2], np.random.default_rng(n).normal(size=n + 1)
    fit = cr.fit(X, noise[1:] + correlation * noise[:-1], "ols")
    found = fit.durbin_watson()
    assert found.statistic == pytest.approx(sm.stats.durbin_watson(fit.residuals))
    exact = exact_durbin_watson(with_ones(X), found.statistic)
    assert found.pvalue_positive == pytest.approx(exact, abs=0.005)
    assert found.pvalue == pytest.approx(2 * min(exact, 1 - exact), abs=0.01)


def test_robust_durbin_watson_is_uniform_without_autocorrelation():
    random = np.random.default_rng(0)
    X, noise = random.normal(size=(100, 2)), random.normal(size=(100, 300))
    noise += 30 * (random.random(noise.shape) < 0.1)
    fits = cr.fit_many(X, noise, n_starts=10)
    found = [fit.durbin_watson(robust=True).pvalue_positive for fit in fits]
    assert stats.kstest(found, "uniform").pvalue > 0.01


def test_outliers_hide_autocorrelation_only_from_the_plain_statistic():
    X, y = contaminated(0, 200, shift=0)
    y += np.sin(np.arange(200) / 3) * 2
    y[5::20] = 1e6
    fit = cr.fit(X, y)
    assert fit.durbin_watson().pvalue > 0.05
    assert fit.durbin_watson(robust=True).pvalue < 1e-6


def test_robust_r_squared_is_that_of_the_clean_rows():
    X, y = contaminated(1, 500, shift=1e30)
    clean = sm.OLS(y[50:], with_ones(X[50:])).fit().rsquared
    assert cr.fit(X, y).r_squared == pytest.approx(clean, abs=0.005)


@pytest.mark.parametrize("method", ["m", "lad", "mallows"])
def test_the_bootstrap_agrees_with_the_formula(method):
    fit = cr.fit(*contaminated(7, 300), method)
    assert fit.bootstrap(300).stderr == pytest.approx(fit.stderr, rel=0.35)


@pytest.mark.parametrize("method", METHODS)
def test_the_bootstrap_is_repeatable_on_any_executor(method):
    fit = cr.fit(*contaminated(8, 40), method, weights=np.arange(40) % 3)
    with ThreadPoolExecutor(2) as pool:
        spread = fit.bootstrap(30, rng=1, executor=pool)
    assert np.array_equal(spread.coef, fit.bootstrap(30, rng=1).coef, equal_nan=True)
    assert np.isfinite(spread.conf_int()).all()


def test_the_summary_names_things_and_escapes_them():
    X, y = contaminated(9, shift=100)
    frame = pd.DataFrame(X, columns=["<b>a", "b", "c"], index=[f"r{i}" for i in range(60)])
    summary = cr.fit(frame, y).summary(0.9)
    for part in ("<b>a", "95%", "6 outliers", "rows r0, r1", "Durbin-Watson", "robust R²"):
        assert part in summary
    assert "&lt;b&gt;a" in summary._repr_html_()
    assert "<b>a" not in summary._repr_html_()


@pytest.mark.parametrize("method", ["ht", "rm", "lad"])
def test_the_outliers_of_stackloss_do_not_pass_for_uneven_noise(method):
    plant = sm.datasets.stackloss.load_pandas()
    assert cr.fit(plant.exog, plant.endog, method).outliers.tolist()[-3:] == [2, 3, 20]


def test_a_category_of_wild_rows_does_not_pass_for_uneven_noise():
    group, y = np.repeat([0, 1, 2], [60, 60, 10]), np.random.default_rng(0).normal(size=130)
    y[120:] += 15 * np.arange(10)
    with pytest.warns(cr.FitWarning, match="small part"):
        assert np.count_nonzero(cr.fit(np.eye(3)[group, 1:], y).outliers >= 120) == 9


def test_rows_on_the_edge_of_rejection_do_not_blow_up_a_standard_error():
    counties = sm.datasets.cancer.load_pandas()
    ht, mm = (cr.fit(counties.exog, counties.endog, method).stderr[1] for method in ("ht", "mm"))
    assert ht < 2 * mm


def test_lad_intervals_hold_in_categories_of_even_size():
    random, held = np.random.default_rng(0), []
    X = np.eye(12)[np.arange(120) % 12, 1:]
    for _ in range(150):
        low, high = cr.fit(X, random.normal(size=120), "lad").conf_int()[1:].T
        held += list((low < 0) & (high > 0))
    assert 0.92 < np.mean(held) < 0.99


@pytest.mark.parametrize("method", ["mm", "ht"])
@pytest.mark.parametrize("wild", [30, 999])
def test_one_wild_x_is_not_taken_back_and_costs_no_precision(method, wild):
    ratios = []
    for seed in range(30):
        random = np.random.default_rng(seed)
        x = random.normal(size=100)
        y = 0.4 * x + random.normal(size=100)
        fit = cr.fit(np.r_[wild, x[1:]], y, method)
        if fit.weights[0] < 0.5:
            ratios.append(fit.stderr[1] / cr.fit(x[1:], y[1:], method).stderr[1])
    assert len(ratios) >= 21
    assert np.median(ratios) < 1.1


def test_intervals_stay_finite_and_r_squared_leaves_out_rejected_rows():
    schools = sm.datasets.star98.load_pandas().data
    fit = cr.fit(schools["NABOVE"] + schools["NBELOW"], schools["NABOVE"], "ht")
    assert fit.uncertainty.dof.min() >= 2
    assert fit.conf_int()[1, 0] > 0.2
    engel = sm.datasets.engel.load_pandas().data
    assert cr.fit("foodexp ~ bs(income, df=5)", data=engel, method="ht").r_squared > 0.8
