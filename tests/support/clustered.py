"""A small panel for the tests of clusters, lags and hypotheses."""

import numpy as np
import pandas as pd


def panel(n=600, seed=0):
    """Unbalanced, with weights, heavy tails, and 60 firms that lie within 23 states."""
    rng = np.random.default_rng(seed)
    firm, year = rng.integers(60, size=n), rng.integers(21, size=n)
    a, b, noise = rng.normal(size=(3, 60))[:, firm] + rng.normal(size=(3, 21))[:, year]
    a, b = a + rng.normal(size=n), b + rng.normal(size=n)
    y = a - b + noise + rng.standard_t(3, n)
    labels = {"firm": firm, "state": firm % 23, "year": year}
    return pd.DataFrame({"a": a, "b": b, **labels, "w": rng.uniform(1, 3, n), "y": y})
