"""Panels with known slopes, and their designs with real dummies."""

import numpy as np
import pandas as pd

SLOPES = np.array([2.0, -1.0])


def panel(n_firms=30, n_years=7, outliers=0.0, seed=0):
    """In random order, with regressors that are correlated with both effects."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(rng.permutation(n_firms * n_years), n_years)
    effects = 3 * rng.normal(size=n_firms)[firm] + 2 * np.sin(year)
    X = rng.normal(size=(len(firm), 2)) + effects[:, None] / 2
    y = X @ SLOPES + effects + rng.normal(size=len(firm)) + 40 * (rng.random(len(firm)) < outliers)
    given = {"w": rng.uniform(0.5, 2, len(y)), "n": rng.integers(1, 4, len(y))}
    return pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "y": y, "firm": firm, "year": year} | given)


def with_dummies(X, *factors):
    return np.column_stack([X, *(pd.get_dummies(each).to_numpy(float) for each in factors)])


def check_loss(r, tau):
    return r @ (tau - (r < 0))
