"""The trend that comes when lam is left out."""

import numpy as np
import pytest
from support.trends import known_signal, spiky, uneven

import cvx_robust as cr

pytestmark = pytest.mark.filterwarnings("error::cvx_robust.ConvergenceWarning")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"degree": 0},
        {"degree": 3},
        {"norm": 2},
        {"method": "lad"},
        {"method": "ht"},
        {"method": "quantile", "tau": 0.1},
    ],
    ids=str,
)
@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0.0), (1e5, -3e9)])
def test_units_and_offsets_change_nothing(unit, offset, options):
    x, y = uneven(), spiky()
    plain = cr.trend(y, x, **options)
    moved = cr.trend(unit * y + offset, x / unit + 50 / unit, **options)
    np.testing.assert_allclose((moved.fitted - offset) / unit, plain.fitted, atol=1e-6)
    assert moved.scale / unit == pytest.approx(plain.scale)
    assert moved.outliers.tolist() == plain.outliers.tolist()


@pytest.mark.parametrize("x", [uneven(), np.repeat(uneven(40), 2)], ids=["distinct", "repeated"])
def test_the_order_of_the_rows_changes_nothing(x):
    rows = np.random.default_rng(0).permutation(80)
    plain, mixed = cr.trend(spiky(), x), cr.trend(spiky()[rows], x[rows])
    np.testing.assert_allclose(mixed.fitted, plain.fitted[rows], atol=1e-10)
    assert sorted(rows[mixed.outliers]) == plain.outliers.tolist()
    assert x[rows][mixed.knots].tolist() == x[plain.knots].tolist()


@pytest.mark.parametrize("size", [1e3, 1e12])
def test_the_size_of_a_spike_changes_nothing(size):
    y = spiky()
    plain = cr.trend(y)
    y[64] = size
    np.testing.assert_allclose(cr.trend(y).fitted, plain.fitted, atol=1e-6)


@pytest.mark.parametrize("share", [0.0, 0.2])
@pytest.mark.parametrize(("shape", "degree"), [("steps", 0), ("kinks", 1), ("smooth", 2)])
def test_the_error_is_within_a_quarter_of_that_at_the_best_lam(shape, degree, share):
    lams, chosen, best = np.geomspace(1, 3e4 if degree else 100, 16), [], []
    for seed in range(3):
        truth, y = known_signal(shape, share, seed)
        fits = [cr.trend(y, degree=degree, lam=lam).fitted for lam in (None, *lams)]
        errors = np.sqrt(np.mean((fits - truth) ** 2, axis=1))
        chosen.append(errors[0])
        best.append(errors[1:].min())
    assert np.mean(chosen) <= 1.25 * np.mean(best)


def test_a_low_quantile_runs_under_the_peaks():
    t = np.linspace(0, 1, 600)
    baseline = 20 + 10 * np.sin(3 * t)
    peaks = sum(40 * np.exp(-(((t - centre) / 0.015) ** 2)) for centre in (0.2, 0.5, 0.75))
    y = baseline + peaks + np.random.default_rng(0).normal(0, 0.5, 600)
    found = cr.trend(y, t, "quantile", 2, tau=0.1)
    assert np.abs(found.fitted - (baseline - 1.28 * 0.5)).max() < 1
