import numpy as np
import pytest
from scipy import optimize

import cvx_robust as cr
from cvx_robust.estimators.nonlinear.curves import Curve
from cvx_robust.estimators.nonlinear.least_squares import descend
from cvx_robust.estimators.weighting import Weighting

T = np.linspace(0, 4, 80)
NOISE = 0.05 * np.random.default_rng(5).standard_normal(len(T))
SPIKES = 3.0 * (np.arange(len(T)) % 7 == 0)


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def curve_of(f, y, p0, bounds=None):
    return Curve(f, T, y, np.array(p0, float), None, bounds, Weighting(None, None, None))


@pytest.mark.parametrize("rough", [False, True])
@pytest.mark.parametrize("high", [np.inf, 1.0])
def test_damped_steps_reach_scipys_optimum_from_afar(rough, high):
    y, p0, bounds = decay(T, 5, 1.3, 1) + NOISE, [1, 0.02, 0], (-np.inf, [np.inf, high, np.inf])
    best = optimize.least_squares(lambda p: decay(T, *p) - y, [5, 0.9, 1], bounds=bounds)
    curve, weights = curve_of(decay, y, p0, bounds), np.full(len(T), 1 / len(T))
    coef = np.array(p0, float)
    for _ in range(5):
        point = curve.linearised(coef, rough)
        coef, values = descend(curve, point, point.r, weights)
    np.testing.assert_array_equal(values, decay(T, *coef))
    np.testing.assert_allclose(coef, best.x, rtol=1e-2)
    assert coef[1] <= high


@pytest.mark.parametrize(
    ("p0", "coef"), [([1, 1, 0], [1e9, 1, 1e9]), ([0, 1, 0], [5, 1.3, 1]), ([1, 1, 1], [2, 2, 2])]
)
def test_a_rough_jacobian_holds_far_from_where_its_steps_were_chosen(p0, coef):
    J = curve_of(decay, NOISE, p0).linearised(np.array(coef, float), rough=True).J
    fall = np.exp(-coef[1] * T)
    exact = np.column_stack([fall, -coef[0] * T * fall, np.ones(len(T))])
    assert (abs(J - exact).max(axis=0) < 1e-3 * abs(exact).max(axis=0)).all()


def test_parameters_that_cannot_be_told_apart_do_not_drift():
    y = decay(T, 5, 1.3, 1) + NOISE + SPIKES
    fit = cr.curve_fit(lambda t, a, b, c, d: decay(t, a, b + d, c), T, y, [1, 1, 0, 0.1])
    assert fit.coef[1] + fit.coef[3] == pytest.approx(1.3, abs=0.05)
    assert abs(fit.coef).max() < 20


def test_a_fit_needs_few_values_of_f_and_f_may_reuse_its_array():
    calls, out = [], np.empty(len(T))

    def counted(t, *coef):
        calls.append(len(t))
        out[:] = decay(t, *coef)
        return out

    y = decay(T, 5, 1.3, 1) + NOISE + SPIKES
    fit = cr.curve_fit(counted, T, y, [1, 1, 0])
    np.testing.assert_array_equal(fit.outliers, np.flatnonzero(SPIKES))
    assert set(calls) == {len(T)}
    assert len(calls) < 350
