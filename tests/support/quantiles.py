"""Awkward data for many quantiles and resamples, and the joint problem as HiGHS solves it."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

KINDS = (
    *("plain", "heavy x", "ties", "binary", "dummies", "rare", "offsets", "collinear", "outliers"),
    *(
        "exact",
        "zeros",
        "sorted",
        "weights",
        "counts",
        "sigma",
        "units",
        "leverage",
        "no intercept",
    ),
)


def drawn(n, p=3, seed=0, uneven=0.6):
    random = np.random.default_rng(seed)
    X = random.standard_normal((n, p)) + random.standard_normal((n, 1))
    return X, 1 + X.sum(axis=1) + np.exp(uneven * X[:, 0] / 2) * random.standard_t(2, n)


def awkward(kind, n, seed=0):
    """X, y, and the keywords of `fit`."""
    (X, y), random, i = drawn(n, seed=seed), np.random.default_rng(seed + 1), np.arange(n)
    order = np.argsort(y)
    return {
        "plain": (X, y, {}),
        "heavy x": (X / random.standard_normal((n, 1)), y, {}),
        "ties": (X.round(), y.round(), {}),
        "binary": (X, (y > 1) * 1.0, {}),
        "dummies": (np.eye(4)[i % 4, 1:], y.round(1), {}),
        "rare": (np.column_stack([X, i < 2]), y, {}),
        "offsets": (X + 1e5, y + 1e6, {}),
        "collinear": (np.column_stack([X, 2 * X[:, 0], 0 * y]), y, {}),
        "outliers": (X, np.where(i % 100 == 50, 1e30, y), {}),
        "exact": (X, 1 + X.sum(axis=1), {}),
        "zeros": (X, 0 * y, {}),
        "sorted": (X[order], y[order], {}),
        "weights": (X, y, {"weights": np.exp(2 * random.standard_normal(n)) * (i % 5 > 0)}),
        "counts": (X, y, {"counts": random.integers(0, 5, n)}),
        "sigma": (X, y, {"sigma": np.exp(random.standard_normal(n))}),
        "units": (X * 1e20, y * 1e-40, {}),
        "leverage": (X * np.where(i < 2, 1e6, 1.0)[:, None], y, {}),
        "no intercept": (X * (i > 0)[:, None], y, {"intercept": False}),
    }[kind]


def pinball(r, taus, weights=1.0):
    """The joint objective of residuals with a column for each tau."""
    return (weights * (r * (taus - (r < 0))).sum(axis=1)).sum()


def least_without_crossing(X, y, taus, weights):
    """The optimal objective, from a linear program in coef and the residuals' two parts."""
    count, (n, p) = len(taus), X.shape
    each, parts = sparse.kron(np.eye(count), X), sparse.identity(count * n)
    orders = sparse.kron(-np.diff(np.eye(count), axis=0), X)
    found = linprog(
        np.concatenate([np.zeros(count * p), np.kron(taus, weights), np.kron(1 - taus, weights)]),
        sparse.hstack([orders, sparse.csr_array((orders.shape[0], 2 * count * n))]),
        np.zeros(orders.shape[0]),
        sparse.hstack([each, parts, -parts]),
        np.tile(y, count),
        [(None, None)] * (count * p) + [(0, None)] * (2 * count * n),
    )
    assert found.status == 0
    return found.fun
