"""Small problems that reach the kernels. test_compiling.py runs them uncompiled and checked too."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvx_robust as cr

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def line_with_outliers(n, p):
    rng = np.random.default_rng(n)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    y = X.sum(axis=1) + rng.normal(0, 0.01, n)
    y[: n // 6] += 30
    return X, y


@pytest.mark.parametrize(("n", "p"), [(7, 1), (12, 2), (13, 3)])
def test_solvers_find_the_best_vertex_and_a_zero_gradient(n, p):
    X, y = line_with_outliers(n, p)
    vertices = [np.linalg.solve(X[[*i]], y[[*i]]) for i in itertools.combinations(range(n), p)]
    for problem in (cr.LAD(X, y), cr.Quantile(X, y, 0.3)):
        solution = cr.solve(problem)
        assert solution.converged
        assert solution.objective == pytest.approx(min(map(problem.objective, vertices)))
    coef = cr.solve(cr.Huber(X, y, 0.01)).coef
    assert_allclose(X.T @ np.clip(y - X @ coef, -0.01, 0.01), 0, atol=1e-10)


@pytest.mark.parametrize("method", ["m", "lad", "bpdn", "mallows", "mm", "s", "ht", "rm"])
def test_estimators_find_the_line(method):
    X, y = line_with_outliers(30, 2)
    assert_allclose(cr.fit(X[:, 1], y, method).coef, 1, atol=0.05)


@pytest.mark.parametrize("method", ["lad", "mm", "rm"])
def test_estimators_meet_residuals_of_zero(method):
    x = np.arange(12.0)
    assert_allclose(cr.fit(x, np.where(x == 3, 99, 2 * x), method).coef, [0, 2], atol=1e-9)


def test_searches_leave_out_the_outliers():
    X, y = line_with_outliers(18, 2)
    assert_allclose(cr.solve(cr.L0(X, y, 3)).coef, np.linalg.lstsq(X[3:], y[3:])[0])
