"""weights, counts and sigma, in each method and each way of giving data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support.loss_definitions import contaminated, with_ones

import cvx_robust as cr
from cvx_robust.estimators.fitting import METHODS
from cvx_robust.numerics.order import quantile
from cvx_robust.sklearn import LADRegressor

X, Y = contaminated(0)
RANDOM = np.random.default_rng(1)
WHOLE, SIGMA = RANDOM.integers(1, 4, 60), RANDOM.lognormal(size=60)


def assert_same(one, other, rtol=1e-6):
    assert_allclose(one.coef, other.coef, rtol)
    assert_allclose(one.conf_int(), other.conf_int(), rtol, atol=rtol)
    assert_array_equal(one.outliers, other.outliers)


@pytest.mark.parametrize("cov", ["sandwich", "classical"])
@pytest.mark.parametrize("method", METHODS)
def test_equal_weights_change_nothing(method, cov):
    assert_same(
        cr.fit(X, Y, method, weights=np.full(60, 1e4), cov=cov), cr.fit(X, Y, method, cov=cov)
    )


@pytest.mark.parametrize("weights", [np.ones(60), WHOLE])
@pytest.mark.parametrize("method", ["ols", "m", "mm", "ht", "bpdn", "mallows", "lad"])
def test_results_are_continuous_in_the_weights(method, weights):
    nudged = 500 * weights * (1 + 1e-9 * np.cos(np.arange(60)))
    assert_same(cr.fit(X, Y, method, weights=weights), cr.fit(X, Y, method, weights=nudged), 1e-5)


def test_the_windowed_median_is_that_of_the_repeated_values():
    for seed in range(30):
        values, counts = np.random.default_rng(seed).integers(0, 5, (2, 9)) * 1.0
        expected = np.median(values.repeat(counts.astype(int)))
        assert quantile(values, 0.5, counts, width=1.0) == pytest.approx(expected)


def test_only_the_ratios_of_weights_count_against_a_penalty():
    small, large = (cr.fit(X, Y, "lad", weights=WHOLE * unit, l1=9.0) for unit in (1e-3, 1e3))
    assert_allclose(small.coef, large.coef)
    weights = 7.5 * SIGMA  # scikit-learn's do count
    problem = cr.LAD(with_ones(X), Y, weights, l1=[0, 90, 90, 90])
    assert_allclose(LADRegressor(l1=90).fit(X, Y, weights).coef_, cr.solve(problem).coef[1:])


@pytest.mark.parametrize("method", ["ols", "m", "mm", "ht", "lad"])
def test_counts_go_with_weights_and_sigma(method):
    index = np.arange(60).repeat(WHOLE)
    counted = cr.fit(X, Y, method, weights=SIGMA[::-1], counts=WHOLE, sigma=SIGMA**0.3)
    given = {"weights": SIGMA[::-1][index], "sigma": SIGMA[index] ** 0.3}
    repeated = cr.fit(X[index], Y[index], method, **given)
    assert_allclose(counted.conf_int(), repeated.conf_int(), atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_sigma_divides_the_rows(method):
    fit = cr.fit(X, Y, method, sigma=SIGMA)
    divided = cr.fit(with_ones(X) / SIGMA[:, None], Y / SIGMA, method, intercept=False)
    assert_allclose([*fit.coef, fit.scale], [*divided.coef, divided.scale], 1e-6)
    assert_allclose(fit.residuals, Y - with_ones(X) @ fit.coef, atol=1e-9)
    assert_allclose(fit.predict(), fit.fitted)
    assert_same(fit, cr.fit(X, Y, method, sigma=1e3 * SIGMA), 1e-5)
    assert_allclose(
        cr.fit_many(X, Y[:, None], method, sigma=SIGMA).residuals[:, 0], fit.residuals, atol=1e-6
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_sigma_gives_weighted_least_squares(form):
    ours = cr.fit(form(X), Y, "ols", sigma=SIGMA, cov="classical")
    theirs = sm.WLS(Y, with_ones(X), SIGMA**-2).fit()
    assert_allclose([*ours.stderr, ours.r_squared], [*theirs.bse, theirs.rsquared])
    new = theirs.get_prediction(with_ones(X[:3]), weights=SIGMA[:3] ** -2).conf_int(obs=True)
    assert_allclose(ours.predict(X[:3], "prediction", sigma=SIGMA[:3])[:, 1:], new)
    assert_allclose(ours.predict(interval="prediction")[:3, 1:], new)


def test_sigma_is_verified_and_resampled():
    fit = cr.fit(X, Y + SIGMA * np.sin(np.arange(60)), "m", sigma=np.hypot(1, SIGMA))
    assert fit.verify().verdict == "agree"
    assert_allclose(fit.bootstrap(100).stderr, fit.stderr, rtol=0.5)


@pytest.mark.parametrize("model", [("y ~ .", None), (None, "y")])
def test_columns_are_named_and_their_gaps_dropped(model):
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=Y, n=WHOLE, err=SIGMA)
    frame.loc[3, "err"] = frame.loc[7, "a"] = np.nan
    call = {"X": model[0], "data": frame} if model[0] else {"X": frame, "y": "y"}
    fit = cr.fit(**call, method="m", counts="n", sigma="err", missing="drop")
    kept = np.delete(np.arange(60), [3, 7])
    assert_allclose(
        fit.coef, cr.fit(X[kept], Y[kept], "m", counts=WHOLE[kept], sigma=SIGMA[kept]).coef
    )
    assert (fit.names, fit.n_dropped) == (["Intercept", "a", "b", "c"], 2)
    assert "counts from n" in fit.summary()
    assert "sigma from err" in fit.summary()
    own = fit.predict(frame.iloc[kept], "prediction")
    assert_allclose(own, fit.predict(interval="prediction"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"counts": WHOLE + 0.5}, "counts must be whole numbers"),
        ({"counts": -WHOLE}, "counts must not be negative, but row 0"),
        ({"counts": "n"}, "not a frame"),
        ({"sigma": SIGMA * (np.arange(60) != 4)}, "sigma must be positive, but row 4"),
        ({"sigma": SIGMA[1:]}, "one value per row"),
        ({"sigma": np.where(WHOLE > 1, np.nan, 1)}, "sigma has a missing value"),
        ({"sigma": 2.0}, "one for each row"),
        ({"cov": "hc3"}, "classical"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        cr.fit(X, Y, **options)


def test_a_fit_does_not_depend_on_what_happens_to_its_arrays():
    x = np.random.default_rng(0).normal(size=(260_000, 2))
    arrays = {"X": x[:, :1], "y": x.sum(axis=1), "weights": np.exp(x[:, 0] / 9)}
    first, second = (cr.fit(**arrays, method="m", intercept=False) for _ in range(2))
    expected = *first.stderr, first.r_squared
    for array in arrays.values():
        array[::2] *= 10
    assert (*second.stderr, second.r_squared) == expected


@pytest.mark.parametrize("method", ["mm", "m", "lad", "ht"])
def test_a_few_heavy_rows_do_not_take_the_scale_with_them(method):
    flagged = held = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        x, sigma = random.uniform(0, 10, 60), np.exp(random.uniform(-3, 1, 60))
        y = 1 + 2 * x + sigma * random.normal(size=60)
        fit = cr.fit(x[:12], y[:12], method, weights=sigma[:12] ** -2)
        _, low, high = fit.predict(x[12:], "prediction", weights=sigma[12:] ** -2).T
        flagged, held = (
            flagged + len(fit.outliers),
            held + np.mean((low < y[12:]) & (y[12:] < high)),
        )
        assert fit.scale > 1e-3
    assert flagged < 0.05 * 12 * 40
    assert held > 0.85 * 40


def test_one_heavy_outlier_is_rejected():
    for seed in range(10):
        random = np.random.default_rng(seed)
        x, first = random.normal(size=100), np.arange(100) == 0
        y = x + random.normal(size=100) + 15 * first
        fit = cr.fit(x, y, weights=np.where(first, 45.0, 1.0))
        assert 0 in fit.outliers
        assert abs(fit.coef[1] - 1) < 0.4


def test_very_uneven_weights_warn_of_their_intervals():
    x = np.arange(20.0)
    fit = cr.fit(x, np.sin(7 * x), "m", weights=np.where(x % 7 == 0, 100.0, 1.0))
    with pytest.warns(cr.FitWarning, match="count as about 3"):
        fit.conf_int()
