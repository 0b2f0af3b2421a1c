"""Ten models as a CVXPY user writes them, on seeded data.

Each function draws data for `n` rows, the length of the model's longest term, and returns a
function that builds a new `cvxpy.Problem` from them.
"""

from collections.abc import Callable

import cvxpy as cp
import numpy as np
from numpy.random import Generator
from scipy.interpolate import BSpline

Build = Callable[[], cp.Problem]


def regressors(n: int, p: int, rng: Generator) -> np.ndarray:
    """Heavy-tailed columns that share three factors, and differ in scale."""
    common = rng.standard_t(5, (n, 3)) @ rng.uniform(0.2, 1.0, (3, p))
    return (common + rng.standard_t(5, (n, p))) * rng.lognormal(0.0, 0.5, p)


def width(n: int, most: int) -> int:
    """A tenth as many columns as rows, up to `most`."""
    return min(n // 10, most)


def spikes(n: int, share: float, rng: Generator) -> np.ndarray:
    """Zeros, but for a share of heavy-tailed entries."""
    values, count = np.zeros(n), round(share * n)
    values[rng.choice(n, count, replace=False)] = rng.standard_t(3, count)
    return values


def calibration(n: int, rng: Generator) -> Build:
    """A rising cubic spline from a saturating sensor's readings to the reference values."""
    reading = rng.beta(2, 2, n)
    reference = 10 * np.tanh(6 * (reading - 0.4)) + rng.standard_t(2, n)
    knots = np.pad(np.linspace(0, 1, width(n, 30)), 3, mode="edge")
    basis = BSpline.design_matrix(reading, knots, 3)

    def build() -> cp.Problem:
        coef = cp.Variable(basis.shape[1])
        loss = cp.sum(cp.huber(basis @ coef - reference, 1.345))
        return cp.Problem(cp.Minimize(loss), [cp.diff(coef) >= 0])

    return build


def shares(n: int, rng: Generator) -> Build:
    """The mix of assets that tracks a fund's returns best."""
    p = width(n, 40)
    returns = regressors(n, p, rng)
    fund = returns @ rng.dirichlet(np.full(p, 0.3)) + 0.5 * rng.standard_t(3, n)

    def build() -> cp.Problem:
        share = cp.Variable(p, nonneg=True)
        loss = cp.sum_squares(returns @ share - fund)
        return cp.Problem(cp.Minimize(loss), [cp.sum(share) == 1])

    return build


def chebyshev(n: int, rng: Generator) -> Build:
    """A linear-phase low-pass filter of least weighted ripple, with unit gain at zero."""
    p = round(np.sqrt(n))
    edge, transition = rng.uniform(0.25, 0.45), 2 / p
    passband = np.linspace(0, edge, n // 3)
    stopband = np.linspace(edge + transition, 1, n - n // 3)
    frequency = np.concatenate([passband, stopband])
    cosines = np.cos(np.pi * np.outer(frequency, np.arange(p)))
    desired = np.where(frequency <= edge, 1.0, 0.0)
    weight = np.where(frequency <= edge, 1.0, 10.0)

    def build() -> cp.Problem:
        taps = cp.Variable(p)
        ripple = cp.norm_inf(cp.multiply(weight, cosines @ taps - desired))
        return cp.Problem(cp.Minimize(ripple), [cp.sum(taps) == 1])

    return build


def insensitive(n: int, rng: Generator) -> Build:
    """Linear support vector regression: errors under ε are free."""
    p = width(n, 20)
    X = regressors(n, p, rng)
    y = X @ rng.standard_normal(p) + 3 + rng.standard_t(2, n)

    def build() -> cp.Problem:
        coef, intercept = cp.Variable(p), cp.Variable()
        loss = cp.sum(cp.pos(cp.abs(X @ coef + intercept - y) - 0.5))
        return cp.Problem(cp.Minimize(loss + 0.5 * cp.sum_squares(coef)))

    return build


def svm(n: int, rng: Generator) -> Build:
    """A soft-margin classifier of two classes that overlap, one of them rarer."""
    p = width(n, 20)
    X = regressors(n, p, rng)
    score = X @ rng.standard_normal(p)
    label = np.sign(score / score.std() - 0.4 + 0.3 * rng.standard_t(3, n))

    def build() -> cp.Problem:
        coef, intercept = cp.Variable(p), cp.Variable()
        hinge = cp.sum(cp.pos(1 - cp.multiply(label, X @ coef + intercept)))
        return cp.Problem(cp.Minimize(hinge + 0.5 * cp.sum_squares(coef)))

    return build


def fused_lasso(n: int, rng: Generator) -> Build:
    """Copy numbers along a genome: constant in stretches, and zero in half of them."""
    stretches = round(np.sqrt(n))
    levels = 3 * spikes(stretches, 0.5, rng)
    y = levels[np.sort(rng.integers(stretches, size=n))] + 0.5 * rng.standard_t(3, n)

    def build() -> cp.Problem:
        x = cp.Variable(n)
        penalty = 0.1 * cp.norm1(x) + 3 * cp.tv(x)
        return cp.Problem(cp.Minimize(0.5 * cp.sum_squares(y - x) + penalty))

    return build


def decoding(n: int, rng: Generator) -> Build:
    """A message from a code word four times as long, of which 15% is corrupted."""
    code = rng.standard_normal((n, n // 4))
    received = code @ rng.choice([-1.0, 1.0], n // 4) + 20 * spikes(n, 0.15, rng)

    def build() -> cp.Problem:
        message = cp.Variable(n // 4)
        return cp.Problem(cp.Minimize(cp.norm1(code @ message - received)))

    return build


def basis_pursuit(n: int, rng: Generator) -> Build:
    """A sparse signal of length n from a quarter as many exact measurements."""
    sensing = rng.standard_normal((n // 4, n)) / np.sqrt(n // 4)
    measured = sensing @ spikes(n, 0.05, rng)

    def build() -> cp.Problem:
        x = cp.Variable(n)
        return cp.Problem(cp.Minimize(cp.norm1(x)), [sensing @ x == measured])

    return build


def isotonic(n: int, rng: Generator) -> Build:
    """The rising sequence that is nearest in absolute deviations."""
    dose = np.sort(rng.uniform(0, 1, n))
    y = 5 * np.sqrt(dose) + 2 * (dose > 0.6) + rng.standard_t(2, n)

    def build() -> cp.Problem:
        x = cp.Variable(n)
        return cp.Problem(cp.Minimize(cp.norm1(y - x)), [cp.diff(x) >= 0])

    return build


def kalman(n: int, rng: Generator) -> Build:
    """A damped vehicle's track in the plane, from n / 4 positions with outliers."""
    steps, dt, damping = n // 4, 0.1, 0.05
    A = np.kron([[1, dt - damping * dt**2 / 2], [0, 1 - damping * dt]], np.eye(2))
    B = np.kron([[dt**2 / 2], [dt]], np.eye(2))
    C = np.eye(2, 4)
    track = np.zeros((4, steps))
    for t in range(steps - 1):
        track[:, t + 1] = A @ track[:, t] + B @ rng.standard_normal(2)
    y = C @ track + rng.standard_normal((2, steps))
    y += 20 * spikes(2 * steps, 0.1, rng).reshape(2, steps)

    def build() -> cp.Problem:
        state, force = cp.Variable((4, steps)), cp.Variable((2, steps - 1))
        cost = cp.sum_squares(force) + cp.sum(cp.huber(y - C @ state, 2.0))
        return cp.Problem(cp.Minimize(cost), [state[:, 1:] == A @ state[:, :-1] + B @ force])

    return build


SIZES = ("tiny", "small", "large")
# The rows at each size. At the large one, the fastest peer takes a few seconds.
MODELS = {
    "calibration": (calibration, (50, 1_000, 40_000)),
    "shares": (shares, (50, 1_000, 30_000)),
    "chebyshev": (chebyshev, (60, 1_000, 5_000)),
    "insensitive": (insensitive, (50, 1_000, 15_000)),
    "svm": (svm, (50, 1_000, 30_000)),
    "fused-lasso": (fused_lasso, (50, 1_000, 40_000)),
    "decoding": (decoding, (40, 1_000, 1_400)),
    "basis-pursuit": (basis_pursuit, (60, 1_000, 1_600)),
    "isotonic": (isotonic, (50, 1_000, 20_000)),
    "kalman": (kalman, (60, 1_000, 10_000)),
}


def draw(name: str, size: str, seed: int) -> tuple[int, Build]:
    """The model's rows at that size, and its builder."""
    model, rows = MODELS[name]
    n = rows[SIZES.index(size)]
    return n, model(n, np.random.default_rng([seed, n, *name.encode()]))
