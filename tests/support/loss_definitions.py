"""Each loss's ψ(u, c) from its textbook definition, and data with outliers to fit."""

import numpy as np

PSI = {
    "huber": lambda u, c: np.clip(u, -c, c),
    "fair": lambda u, c: u / (1 + np.abs(u) / c),
    "lp": lambda u, c: np.sign(u) * np.abs(u) ** (c - 1),
    "l1": lambda u, c: np.sign(u),
    "cauchy": lambda u, c: u / (1 + (u / c) ** 2),
    "welsch": lambda u, c: u * np.exp(-((u / c) ** 2)),
    "tukey": lambda u, c: u * (1 - (u / c) ** 2) ** 2 * (np.abs(u) < c),
    "geman-mcclure": lambda u, c: u / (1 + (u / c) ** 2) ** 2,
    "hampel": lambda u, c: (
        np.sign(u) * np.interp(np.abs(u), c * np.array([0, 1.5, 3.5, 8]) / 1.5, [0, c, c, 0])
    ),
    "andrews": lambda u, c: c * np.sin(u / c) * (np.abs(u) < np.pi * c),
}


def contaminated(seed, n=60, shift=12.0):
    """Three regressors with coefficients 1, 2, −1, 0.5, and the first tenth of y shifted."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 3))
    y = 1 + X @ [2, -1, 0.5] + random.normal(size=n)
    y[: n // 10] += shift
    return X, y


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])
