"""Noise that differs between rows: in curves, flags and intervals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from statsmodels.datasets import engel
from statsmodels.formula.api import quantreg
from support.loss_definitions import contaminated

import cvx_robust as cr
from cvx_robust.estimators.cautions import FitWarning

X = np.linspace(-20, 20, 200)


def peak(x, height, centre, width, floor):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + floor


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def incomes(rng, n=400):
    x = np.exp(rng.normal(size=n) / 2)
    return x, 1 + 3 * x + 0.3 * x * rng.normal(size=n)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spikes", [0, 3e3, 1e9])
@pytest.mark.parametrize("seed", range(3))
def test_a_photon_peak_is_as_good_as_with_known_noise(seed, spikes):
    rng, truth = np.random.default_rng(seed), [1000, 0, 1.5, 0.3]
    y, good = rng.poisson(peak(X, *truth)) * 1.0, rng.random(200) > 0.1 * bool(spikes)
    y[~good] += spikes * rng.uniform(0.2, 1, (~good).sum())
    best, cov = optimize.curve_fit(peak, X[good], y[good], truth, peak(X[good], *truth) ** 0.5)
    fit = cr.curve_fit(peak, X, y, [900, 0.3, 1.3, 1])
    assert (np.abs(fit.coef - best) < 1.5 * np.sqrt(np.diag(cov))).all()
    assert fit.is_outlier[~good].all()
    assert fit.is_outlier[good].sum() <= 3
    assert_allclose(fit.residuals, y - peak(X, *fit.coef), atol=1e-5)
    low, high = fit.predict([0.0, 15.0], "prediction")[:, 1:].T
    assert 50 < (high - low)[0] < 300
    assert (high - low)[1] < 4


@pytest.mark.parametrize("role", ["weights", "sigma"])
def test_a_peak_with_known_noise_is_weighted_least_squares(role):
    mean = peak(X, 1000, 0, 1.5, 20)
    y = mean + mean**0.5 * np.random.default_rng(0).normal(size=200).clip(-2.5, 2.5)
    given = {role: mean**0.5 if role == "sigma" else 1 / mean}
    fit = cr.curve_fit(peak, X, y, [800, 1, 2, 1], **given)
    assert_allclose(fit.coef, optimize.curve_fit(peak, X, y, fit.coef, mean**0.5)[0], atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_a_floor_of_zeros_does_not_hide_a_rise(seed):
    def rise(x, top, middle, width):
        return top / (1 + np.exp(-(x - middle) / width))

    mean = rise(np.arange(30.0), 1.2, 18, 1)
    y = np.where(mean < 0.05, 0, (mean + np.random.default_rng(seed).normal(0, 0.15, 30)).clip(0))
    top, middle, _ = cr.curve_fit(rise, np.arange(30.0), y, [1, 15, 2]).coef
    assert abs(top - 1.2) < 0.2
    assert abs(middle - 18) < 1


def power_law(x, size, exponent):
    return size * x**-exponent


def with_spikes(rng, y, size):
    """A fifth of the rows are raised by up to `size`."""
    y, bad = y * 1.0, rng.choice(len(y), len(y) // 5, replace=False)
    y[bad] += np.round(size * rng.uniform(0.2, 1, len(y)))[bad]
    return y


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("f", "x", "truth"),
    [
        *[(power_law, np.arange(1.0, 201), [100, exponent]) for exponent in (1.5, 2, 3)],
        (lambda t, a, b: a * np.exp(-b * t), np.linspace(0, 20, 200), [1, 1]),
    ],
)
def test_proportional_noise_over_many_decades(f, x, truth):
    mean = f(x, *truth)
    y = mean * (1 + 0.1 * np.random.default_rng(0).normal(size=200))
    best, cov = optimize.curve_fit(f, x, y, truth, mean)
    fit = cr.curve_fit(f, x, y, truth)
    assert (np.abs(fit.coef - best) < 0.5 * np.sqrt(np.diag(cov))).all()
    assert_allclose(fit.stderr, np.sqrt(np.diag(cov)), rtol=0.3)
    assert len(fit.outliers) <= 1


def test_a_photon_peak_of_few_rows_keeps_them():
    x, truth = np.arange(100.0) - 50, [1000, 0, 2, 5]
    samples = [np.random.default_rng(seed).poisson(peak(x, *truth)) for seed in range(20)]
    fits = [cr.curve_fit(peak, x, y, truth) for y in samples]
    assert sum(fit.noise.is_even for fit in fits) <= 1
    assert not fits[0].is_outlier[45:56].any()
    assert np.mean([(fit.conf_int().T - truth).prod(axis=0) < 0 for fit in fits]) > 0.9


@pytest.mark.parametrize("sigma", [None, (peak(X, 20, 0, 1.5, 0.1) + 0.1) ** 0.5])
@pytest.mark.parametrize("seed", [0, 9, 15, 28, 33, 35])
def test_a_weak_peak_stands_out_from_outliers_and_zeros(seed, sigma):
    rng, truth = np.random.default_rng(seed), [20, 0, 1.5, 0.1]
    y = with_spikes(rng, rng.poisson(peak(X, *truth)), 60)
    assert abs(cr.curve_fit(peak, X, y, truth, sigma=sigma).coef[0] - 20) < 7


def test_outliers_on_a_weak_peak_do_not_pass_for_its_noise():
    for rng in map(np.random.default_rng, range(12)):
        y, bad = rng.poisson(peak(X, 20, 0, 1.5, 0.1)) * 1.0, rng.random(200) < 0.2
        y[bad] += rng.uniform(10, 40, bad.sum())
        assert 15 < cr.curve_fit(peak, X, y, [18, 0.3, 1.3, 1]).coef[0] < 29


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["ht", "lad", "bpdn"])
def test_an_empty_spectrum_has_no_peak(method):
    fit = cr.curve_fit(peak, np.arange(100.0) - 50, np.zeros(100), [1000, 0, 2, 5], method)
    assert_allclose(fit.fitted, 0, atol=1e-100)


def test_outliers_on_a_sharp_peak_leave_its_noise_constant():
    x, truth, even = np.arange(100.0) - 50, [1000, 0, 2, 5], 0
    for rng in map(np.random.default_rng, range(20)):
        y = with_spikes(rng, peak(x, *truth) + rng.normal(size=100), 100)
        even += cr.curve_fit(peak, x, y, truth).noise.is_even
    assert even >= 19


def test_outliers_do_not_hide_that_a_dip_is_quiet():
    x, truth, even = np.linspace(-10, 10, 100), [-990, 0, 4, 1000], 0
    for rng in map(np.random.default_rng, range(8)):
        y = with_spikes(rng, rng.poisson(peak(x, *truth)), 3000)
        even += cr.curve_fit(peak, x, y, truth).noise.is_even
    assert even <= 1


def test_weights_are_not_applied_twice():
    x, truth = np.arange(100.0) - 50, [1000, 0, 2, 5]
    mean = peak(x, *truth)
    y = np.random.default_rng(3).poisson(mean)
    best, cov = optimize.curve_fit(peak, x, y, truth, mean**0.5)
    fit = cr.curve_fit(peak, x, y, truth, weights=1 / mean)
    assert (np.abs(fit.coef - best) < np.sqrt(np.diag(cov))).all()


@pytest.mark.parametrize("spread", [0, 1e-9])
def test_equal_weights_change_nothing(spread):
    rng = np.random.default_rng(13)
    x = rng.normal(size=60)
    y, weights = x + rng.normal(size=60) * np.exp(0.5 * x), 1 + spread * rng.random(60)
    assert_allclose(cr.fit(x, y, "lad", weights=weights).stderr, cr.fit(x, y, "lad").stderr, 1e-6)
    counts, p0 = rng.poisson(peak(x, 1000, 0, 0.2, 5)), [1000, 0, 0.2, 5]
    plain, weighted = (cr.curve_fit(peak, x, counts, p0, weights=w) for w in (None, weights))
    assert not plain.noise.is_even
    assert_allclose([weighted.coef, weighted.stderr], [plain.coef, plain.stderr], 1e-4)


def test_bpdn_finds_a_floor_of_low_counts():
    y = np.random.default_rng(0).poisson(peak(X, 1000, 0, 1.5, 0.3))
    low, high = cr.curve_fit(peak, X, y, [900, 0.3, 1.3, 1], "bpdn").conf_int()[3]
    assert 0.15 < low < 0.3 < high < 0.45


@pytest.mark.parametrize("method", ["ht", "rm", "m", "bpdn", "lad"])
def test_a_curve_through_a_majority_of_zeros_is_exact(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=120)
    y = np.where(rng.random(120) < 0.65, 0, np.exp(3 + x))
    with pytest.warns(FitWarning, match="exactly 0"):
        fit = cr.curve_fit(lambda x, a, b: a + b * x, x, y, [3, 0.3], method)
    assert fit.scale == 0
    assert np.isnan(fit.stderr).all()


def test_a_rejected_stretch_of_a_curve_is_named():
    t = np.arange(100) / 25
    y = decay(t, 5, 1.3, 1) + np.random.default_rng(0).normal(0, 0.1, 100) + 3 * (abs(t - 2) < 0.3)
    order = np.random.default_rng(0).permutation(100)
    with pytest.warns(FitWarning, match="15 of the 15 rows from x = 1.72 to 2.28"):
        fit = cr.curve_fit(decay, t[order], y[order], [4, 1, 0])
    assert fit.noise.is_even


@pytest.mark.parametrize("noise", ["normal", "t", "outliers"])
def test_constant_noise_is_taken_as_constant(noise):
    rng = np.random.default_rng(0)
    x, errors = rng.lognormal(size=100), rng.standard_t(3 if noise == "t" else 1e9, (100, 200))
    errors += 10 * (rng.random(errors.shape) < 0.2) * (noise == "outliers")
    fits = cr.fit_many(x, 2 * x[:, None] + errors, n_starts=10)
    assert np.mean([fit.noise.is_even for fit in fits]) >= 0.95


@pytest.mark.parametrize("method", ["mm", "m", "ht", "lad", "ols"])
def test_inverse_variance_weights_flag_only_the_outliers(method):
    rng = np.random.default_rng(99)
    x, sigma = rng.uniform(0, 10, 80), np.exp(rng.uniform(np.log(0.05), np.log(3), 80))
    y = 1 + 2 * x + sigma * rng.normal(size=80).clip(-2.3, 2.3)
    y[1:4] += 8 * sigma[1:4]
    fit = cr.fit(x, y, method, weights=sigma**-2)
    assert fit.outliers.tolist() == [1, 2, 3]
    widths = np.diff(fit.predict(x, "prediction", weights=sigma**-2)[:, 1:])[:, 0]
    assert_allclose(widths, 4 * sigma, rtol=0.2, atol=0.3)


@pytest.mark.parametrize("method", ["mm", "m", "ht", "lad", "quantile"])
def test_flags_and_prediction_intervals_follow_growing_noise(method):
    rng = np.random.default_rng(0)
    fit = cr.fit(*incomes(rng), method, **({"tau": 0.8} if method == "quantile" else {}))
    x, y = incomes(rng, 20_000)
    _, low, high = fit.predict(x, "prediction").T
    for rows in (x < 0.6, x > 1.7):
        assert 0.91 < np.mean(((low < y) & (y < high))[rows]) < 0.99
    assert len(fit.outliers) <= 2


@pytest.mark.parametrize("method", ["mm", "ht"])
def test_a_row_is_not_flagged_for_its_leverage_alone(method):
    rng = np.random.default_rng(0)
    x, errors = np.r_[rng.normal(size=39), 300], rng.normal(size=(40, 100))
    assert np.mean([each.is_outlier[-1] for each in cr.fit_many(x, errors, method)]) < 0.05
    errors[-1] += 1000
    assert all(each.is_outlier[-1] for each in cr.fit_many(x, errors, method))


def test_bad_leverage_points_do_not_pass_for_growing_noise():
    x, y = contaminated(0, 200, shift=0)
    x[:20] *= 100
    assert set(cr.fit(x, y).outliers) >= set(range(20))


@pytest.mark.parametrize(("method", "tau"), [("m", 0.5), ("mm", 0.5), ("quantile", 0.9)])
def test_intervals_cover_under_growing_noise(method, tau):
    rng = np.random.default_rng(1)
    x = np.exp(rng.standard_t(6, 235) / 2)
    Y = x[:, None] * (3 + 0.5 * rng.normal(size=(235, 300)))
    options = {"quantile": {"tau": tau}, "mm": {"n_starts": 10}}.get(method, {})
    ends = np.array([fit.conf_int()[1] for fit in cr.fit_many(x, Y, method, **options)])
    truth = 3 + 0.5 * 1.28155 * (tau > 0.5)
    assert 0.91 <= np.mean((ends[:, 0] < truth) & (truth < ends[:, 1])) <= 0.99


def test_intervals_cover_with_two_rows_for_each_coefficient():
    rng = np.random.default_rng(0)
    fits = cr.fit_many(rng.normal(size=(30, 14)), rng.normal(size=(30, 60)), n_starts=100)
    with pytest.warns(FitWarning, match="30 rows"):
        ends = np.array([fit.conf_int() for fit in fits])
    assert 0.91 <= np.mean(ends.prod(axis=2) < 0) <= 0.985


def test_a_quantile_with_too_few_rows_beyond_it_says_so():
    fit = cr.fit(*contaminated(0), "quantile", tau=0.99)
    with pytest.warns(FitWarning, match="beyond this quantile"):
        assert "unreliable" in fit.summary()


def test_a_quantile_s_summary_has_r1_and_no_durbin_watson():
    data = engel.load_pandas().data
    fit = cr.fit("foodexp ~ income", data=data, method="quantile", tau=0.9)
    assert fit.r_squared == pytest.approx(
        quantreg("foodexp ~ income", data).fit(0.9).prsquared, 1e-3
    )
    for part in ("R¹", "covariance: sandwich", "noise whose variance grows"):
        assert part in fit.summary()
    assert "Durbin" not in fit.summary()
