"""Test signals, and a trend's problem written from its formula without the package."""

import math

import cvxpy as cp
import numpy as np

SPIKES = [9, 31, 32, 64]

_SHAPES = {
    "steps": lambda t: np.array([2.0, 9, 4, 12, 7])[np.searchsorted([0.2, 0.35, 0.6, 0.8], t)],
    "kinks": lambda t: np.interp(t, [0, 0.25, 0.45, 0.7, 1], [3, 16, 2, 6, 20]),
    "smooth": lambda t: 7 * np.cos(8 * t) + 10 * t * t,
}


def spiky(n=80):
    """A wave with noise of at most 0.3, and spikes in the rows `SPIKES`."""
    y = 3 * np.sin(np.linspace(0, 6, n)) + np.random.default_rng(0).uniform(-0.3, 0.3, n)
    y[SPIKES] += 9, -7, -11, 14
    return y


def uneven(n=80):
    return 5 + np.cumsum(np.random.default_rng(1).uniform(0.1, 0.6, n))


def known_signal(shape, share, seed, n=300):
    """The truth, and the truth with standard normal noise and this share of spikes."""
    rng, truth = np.random.default_rng(seed), _SHAPES[shape](np.linspace(0, 1, n))
    spikes = (rng.random(n) < share) * rng.choice([-1, 1], n) * rng.uniform(8, 30, n)
    return truth, truth + rng.normal(size=n) + spikes


def differences(places, degree):
    """Divided differences times degree! and their span, in units of the median spacing."""
    t, width = places / np.median(np.diff(places)), degree + 2
    D = np.zeros((len(t) - degree - 1, len(t)))
    for i, row in enumerate(D):
        near = t[i : i + width]
        products = (near[:, None] - near + np.eye(width)).prod(axis=1)
        row[i : i + width] = math.factorial(degree) * np.ptp(near) / products
    return D


def assert_optimal(found, y, x, tau=None, weights=None, sigma=None, constraints=None):
    """The trend must be feasible, and cost what a general solver's optimum costs."""
    places, first, site = np.unique(x, return_index=True, return_inverse=True)
    z = cp.Variable(len(places))
    r = (y - z[site]) / (1.0 if sigma is None else sigma)
    costs = {
        "m": lambda: cp.huber(r, 1.345 * found.scale) / 2,
        "lad": lambda: cp.abs(r),
        "quantile": lambda: cp.abs(r) / 2 + (tau - 0.5) * r,
        "ols": lambda: cp.square(r) / 2,
    }[found.method]()
    loss = cp.sum(costs) if weights is None else weights @ costs / weights.mean()
    bends = differences(places, found.degree) @ z
    penalty = cp.norm1(bends) if found.norm == 1 else cp.sum_squares(bends) / 2
    limits = constraints(z) if constraints else []
    model = cp.Problem(cp.Minimize(loss + found.lam * penalty), limits)
    if limits and model.objective.expr.is_pwl():
        best = model.solve("SCIPY")  # Clarabel breaks constraints a little, and ends too low
    else:
        best = model.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    assert model.status == "optimal"
    z.value = found.fitted[first]
    assert found.converged
    np.testing.assert_allclose(model.objective.value, best, rtol=1e-8)
    assert all(np.max(limit.violation()) < 1e-9 for limit in limits)
