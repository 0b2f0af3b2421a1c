"""Newton's method from its rough start, which designs of many columns get."""

import numpy as np
import pytest

import cvx_robust as cr
from cvx_robust.irls.finishing import Search


def many_columns(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (600, 50))
    coef = rng.normal(size=50)
    return X, np.where(rng.random(600) < 0.1, 1e30, X @ coef + rng.normal(size=600)), coef


def test_the_rough_start_ignores_outliers():
    X, y, coef = many_columns(0)
    problem = cr.LAD(X, y)
    _, Qt, b = Search(problem, 1).set_up(problem.rows.whole(), None)
    assert np.linalg.norm(b @ Qt - X @ coef) < 0.2 * np.linalg.norm(X @ coef)


@pytest.mark.parametrize("penalty", [{}, {"l1": 10.0}, {"l2": 3.0, "bounds": (0, np.inf)}])
@pytest.mark.parametrize(("kind", "own"), [(cr.LAD, []), (cr.Quantile, [0.8]), (cr.Huber, [1.3])])
def test_the_optimum_from_it_is_proved(kind, own, penalty):
    X, y, _ = many_columns(1)
    problem = kind(X, y, *own, weights=np.arange(600) % 4, **penalty)
    assert cr.certify(problem, cr.solve(problem).coef).optimal
