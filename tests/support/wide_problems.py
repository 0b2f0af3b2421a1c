"""Seeded penalised problems with many columns."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import cvx_robust as cr
from support.random_problems import CONVEX, random_data


def correlated(n, p, seed=0, k=5, share=0.1):
    """Columns that follow their neighbours, k true slopes, and a share of gross outliers."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[:, 1:] = 0.8 * X[:, 1:] + 0.6 * X[:, :-1]
    coef = np.zeros(p)
    coef[rng.choice(p, k, replace=False)] = rng.choice([-2.0, 2.0], k)
    y = X @ coef + rng.normal(size=n)
    y[: int(share * n)] += 1e3
    return X, y, coef


def random_wide_problem(seed, most_rows=80):
    """A problem with the hazards of `random_data` and some of its own, and their names."""
    rng = np.random.default_rng([seed, 18])
    n, p = int(rng.integers(10, most_rows)), int(rng.integers(40, 120))
    X, y, weights, unit, hazards = random_data(rng, n, p)

    def draw(name, chance):
        hazards.extend([name] * (rng.random() < chance))
        return name in hazards

    if draw("twins", 0.15):
        X[:, 10:20] = X[:, 20:30]
    if draw("sparse", 0.25):
        X[:, 2:-1] *= rng.random((n, p - 3)) < 0.15
    kind = rng.choice(CONVEX)
    threshold = unit * 10 ** rng.uniform(-2, 1.5)
    own = {"Quantile": [rng.choice([0.05, 0.3, 0.9])], "LAD": []}.get(kind, [threshold])
    slope = (threshold if kind in ("Huber", "BPDN") else 1.0) * np.mean(
        1.0 if weights is None else weights
    )
    sizes = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.abs(X[0]) + (X[0] == 0))
    sizes[: 3 if draw("free columns", 0.2) else "no intercept" not in hazards] = 0.0
    penalty = {}
    if not draw("ridge alone", 0.1):
        penalty["l1"] = sizes * slope * np.sqrt(n) * 10 ** rng.uniform(-1.5, 0.4)
    if not penalty or draw("l2", 0.3):
        penalty["l2"] = sizes**2 * slope * 10 ** rng.uniform(-3, 1.5) / unit
    if draw("signs", 0.15):
        penalty["bounds"] = np.where(sizes > 0, 0.0, -np.inf), None
    elif draw("bounds", 0.15):
        limit = np.where(sizes > 0, unit / np.where(sizes > 0, sizes, 1.0), np.inf)
        penalty["bounds"] = np.where(np.arange(p) == 7, 0.1 * limit, -0.5 * limit), 0.7 * limit
    X = sparse.csr_array(X) if "sparse" in hazards else X
    return getattr(cr, kind)(X, y, *own, weights=weights, **penalty), hazards


def quantile_optimum(X, y, tau, l1):
    """The least objective of a quantile lasso, by HiGHS on the dual linear program."""
    X, l1 = sparse.csr_array(X), np.broadcast_to(l1, X.shape[1])
    return -linprog(-y, sparse.vstack([X.T, -X.T]), np.r_[l1, l1], bounds=(tau - 1, tau)).fun
