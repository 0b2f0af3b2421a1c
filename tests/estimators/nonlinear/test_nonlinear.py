import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import cvx_robust as cr

ROBUST = ["ht", "rm", "m", "bpdn", "lad"]
T, TRUTH, SIGMA = np.linspace(0, 4, 60), np.array([5.0, 1.3, 1.0]), 0.1


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def decay_jac(t, height, rate, floor):
    return np.column_stack([np.exp(-rate * t), -height * t * np.exp(-rate * t), np.ones(len(t))])


def sinusoid(t, amplitude, frequency, phase):
    return amplitude * np.sin(2 * np.pi * frequency * t + phase)


def sample(seed=0, size=5.0, f=decay, truth=TRUTH):
    """Noise that stays within two deviations, and 20% outliers that include the first row."""
    rng = np.random.default_rng(seed)
    y = f(T, *truth) + SIGMA * rng.standard_normal(len(T)).clip(-2, 2)
    bad = np.sort([0, *rng.choice(np.arange(1, len(T)), 11, replace=False)])
    y[bad] += size * rng.uniform(1, 2, 12) * np.r_[1, rng.choice([-1, 1, 1], 11)]
    return y, bad


def by_scipy(f, t, y, p0, **options):
    tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "jac": "3-point"}
    return optimize.least_squares(lambda p: f(t, *p) - y, p0, **tight, **options).x


def test_ols_matches_scipy_with_its_covariance():
    y, weights = sample(size=0)[0], np.linspace(0.5, 2, len(T))
    coef, cov = optimize.curve_fit(decay, T, y, TRUTH, weights**-0.5, ftol=1e-15, xtol=1e-15)
    fit = cr.curve_fit(decay, T, y, [1, 1, 0], "ols", weights=weights, cov="classical")
    np.testing.assert_allclose(fit.coef, coef, rtol=1e-6)
    np.testing.assert_allclose(fit.cov, cov, rtol=1e-4)
    np.testing.assert_allclose(fit.jacobian, decay_jac(T, *fit.coef), atol=1e-7)


@pytest.mark.parametrize("size", [5.0, 1e6, 1e30])
@pytest.mark.parametrize(
    ("f", "truth", "p0"), [(decay, TRUTH, [1, 1, 0]), (sinusoid, [2, 0.8, 0.5], [1, 0.76, 0.2])]
)
def test_ht_is_the_oracle(f, truth, p0, size):
    y, bad = sample(1, size, f, truth)
    fit = cr.curve_fit(f, T, y, p0)
    oracle = by_scipy(f, np.delete(T, bad), np.delete(y, bad), truth)
    assert fit.converged
    np.testing.assert_array_equal(fit.outliers, bad)
    np.testing.assert_allclose(fit.coef, oracle, rtol=1e-6)


@pytest.mark.parametrize("method", ROBUST)
def test_the_size_of_gross_outliers_does_not_matter(method):
    fits = [cr.curve_fit(decay, T, sample(2, size)[0], [1, 1, 0], method) for size in (1e6, 1e30)]
    assert all(fit.converged and fit.verify().stationarity < 1e-6 for fit in fits)
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, rtol=1e-5)
    # A convex loss lets each outlier pull a little, and six of these are among the first rows.
    assert set(fits[1].outliers) >= set(sample(2)[1])
    assert np.abs(fits[1].fitted - decay(T, *TRUTH)).max() < 10 * SIGMA


@pytest.mark.parametrize("method", ROBUST)
@pytest.mark.parametrize(("per_t", "per_y"), [(1e9, 1e-12), (1e-7, 1e12)])
def test_units_do_not_matter(method, per_t, per_y):
    y, units = sample(3)[0], np.array([per_y, 1 / per_t, per_y])
    plain = cr.curve_fit(decay, T, y, [1, 1, 0], method)
    scaled = cr.curve_fit(decay, T * per_t, y * per_y, units * [1, 1, 0], method)
    assert scaled.converged
    np.testing.assert_allclose(scaled.coef / units, plain.coef, rtol=1e-6)
    np.testing.assert_allclose(scaled.stderr / units, plain.stderr, rtol=1e-4)


def test_a_height_far_from_its_start_and_a_peak_at_a_timestamp():
    def peak(t, height, centre, width):
        return height * np.exp(-(((t - centre) / width) ** 2))

    y, bad = sample(4, f=peak, truth=[5, 1.6, 0.5])
    plain = cr.curve_fit(peak, T, y, [3, 1.8, 0.7])
    moved = cr.curve_fit(peak, 1.7e9 + 25 * T, 1e9 * y, [1, 1.7e9 + 45, 17])
    np.testing.assert_array_equal(moved.outliers, bad)
    np.testing.assert_allclose((moved.coef - [0, 1.7e9, 0]) / [1e9, 25, 25], plain.coef, rtol=1e-4)


@pytest.mark.parametrize("method", [*ROBUST, "ols"])
def test_a_straight_line_gives_the_linear_fit(method):
    def line(t, a, b):
        return a + b * t

    y = sample(5, f=line, truth=[1, 2])[0]
    curve, linear = cr.curve_fit(line, T, y, [0, 0], method), cr.fit(T, y, method)
    np.testing.assert_allclose(curve.coef, linear.coef, rtol=1e-6)
    np.testing.assert_allclose(curve.stderr, linear.stderr, rtol=1e-4)
    assert curve.r_squared == pytest.approx(linear.r_squared)
    new = [0.5, 9.0]
    ends = curve.predict(new, "prediction"), linear.predict(new, "prediction")
    np.testing.assert_allclose(*ends, rtol=1e-4)


@pytest.mark.parametrize("bounds", [None, (0, [np.inf, 1.1, np.inf])])
def test_huber_matches_scipy(bounds):
    y = sample(6, 1.0)[0]
    box = bounds or (-np.inf, np.inf)
    expected = by_scipy(decay, T, y, [5, 1, 1], loss="huber", f_scale=0.2, bounds=box)
    for method, options in {"bpdn": {"lam": 0.2}, "m": {"c": 2, "scale": 0.1}}.items():
        fit = cr.curve_fit(decay, T, y, [1, 1, 0], method, bounds=bounds, **options)
        assert fit.converged
        np.testing.assert_allclose(fit.coef, expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_lad_cannot_be_improved_nearby(seed):
    y = sample(seed)[0]
    fit = cr.curve_fit(decay, T, y, [1, 1, 0], "lad")

    def total(coef):
        return np.abs(y - decay(T, *coef)).sum()

    found = optimize.minimize(total, fit.coef, method="Nelder-Mead", options={"fatol": 1e-12})
    assert fit.converged
    assert found.fun >= total(fit.coef) - 1e-7


@pytest.mark.parametrize("method", [*ROBUST, "ols"])
def test_f_is_called_only_within_the_bounds(method):
    def guarded(t, height, rate, floor):
        assert 0 <= rate <= 1.0
        return decay(t, height, rate, floor)

    y, bounds = sample(size=0)[0], ([None, 0, None], [None, 1.0, None])
    fit = cr.curve_fit(guarded, T, y, [1, 0, 0], method, bounds=bounds)
    assert fit.converged
    assert fit.coef[1] == 1.0
    assert np.isnan(fit.stderr).all()


def test_idle_bounds_and_a_given_jacobian_change_nothing():
    y = sample()[0]
    plain = cr.curve_fit(decay, T, y, [1, 1, 0])
    other = cr.curve_fit(decay, T, y, [1, 1, 0], jac=decay_jac, bounds=(0, 100))
    np.testing.assert_allclose([other.coef, other.stderr], [plain.coef, plain.stderr], rtol=1e-6)


@pytest.mark.parametrize("method", ROBUST)
def test_counts_repeat_rows(method):
    y, counts = sample(7)[0], np.arange(len(T)) % 3
    weighted = cr.curve_fit(decay, T, y, [4, 1, 1], method, counts=counts)
    repeated = cr.curve_fit(decay, T.repeat(counts), y.repeat(counts), [4, 1, 1], method)
    np.testing.assert_allclose(weighted.coef, repeated.coef, rtol=1e-6)


@pytest.mark.parametrize("method", ROBUST)
def test_exact_data_with_spikes(method):
    y = decay(T, *TRUTH)
    y[[5, 40]] = 70
    fit = cr.curve_fit(decay, T, y, [1, 1, 0], method)
    np.testing.assert_allclose(fit.coef, TRUTH, rtol=1e-11)
    assert fit.converged
    assert fit.outliers.tolist() == [5, 40]


def test_labels_and_bootstrap():
    y, bad = sample(8)
    index = pd.RangeIndex(100, 160)
    fit = cr.curve_fit(decay, pd.Series(T, index), pd.Series(y, index, name="volts"), [1, 1, 0])
    assert fit.names == ["height", "rate", "floor"]
    assert "Fit of volts" in fit.summary()
    np.testing.assert_array_equal(fit.outlier_labels, bad + 100)
    np.testing.assert_allclose(fit.predict(), y - fit.residuals)
    np.testing.assert_allclose(fit.bootstrap(60).stderr, fit.stderr, rtol=0.5)


def test_a_prediction_has_the_shape_of_its_points():
    fit, grid = cr.curve_fit(decay, T, sample()[0], [1, 1, 0]), T.reshape(6, 10).T
    np.testing.assert_allclose(fit.predict(grid), decay(grid, *fit.coef))


def test_several_regressors_and_unnamed_parameters():
    x = np.array([T, np.cos(7 * T)])
    fit = cr.curve_fit(
        lambda x, *p: p[0] * x[0] + np.exp(p[1] * x[1]), x, 2 * T + np.exp(x[1]), [1, 0.5]
    )
    assert fit.names == ["p0", "p1"]
    np.testing.assert_allclose(fit.predict([[1, 2], [0, 1]]), [3, 4 + np.e])


def test_an_unfinished_fit_says_so():
    with pytest.warns(cr.ConvergenceWarning):
        fit = cr.curve_fit(decay, T, sample()[0], [1, 1, 0], "m", max_iter=1)
    assert not fit.converged
    assert fit.verify().verdict == "disagree"


def test_a_plateau_is_not_convergence():
    def peak(t, height, centre):
        return height * np.exp(-((t - centre) ** 2))

    with pytest.warns(cr.ConvergenceWarning), pytest.warns(cr.CollinearityWarning, match="centre"):
        assert not cr.curve_fit(peak, T, peak(T, 2, 2), [1, 500]).converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "mm"}, "choose from"),
        ({"lam": 1.0}, "unknown option 'lam'"),
        ({"p0": [1, 1]}, "floor"),
        ({"p0": [1, np.nan, 1]}, "p0"),
        ({"p0": [1, -1e3, 1]}, r"f\(x, \*p0\) has"),
        ({"y": np.r_[np.nan, T[1:]]}, "y has a missing value .* row 0"),
        ({"x": T[1:]}, "shape"),
        ({"x": T[:3], "y": T[:3]}, "too few rows"),
        ({"weights": -T}, "negative"),
        ({"bounds": (2, 3)}, "height = 1, outside"),
        ({"jac": lambda t, *p: decay_jac(t, *p) * [1, -1, 1]}, "column for rate"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        cr.curve_fit(**{"f": decay, "x": T, "y": sample()[0], "p0": [1, 1, 0]} | change)


def test_importing_the_package_leaves_scipy_optimize_out():
    code = "import sys, cvx_robust; assert 'scipy.optimize' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
