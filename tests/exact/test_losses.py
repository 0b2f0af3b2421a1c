"""The conic twins of the Fair, Lp and proposal 2 fits, against their estimating equations."""

import numpy as np
import pytest
from scipy import optimize, stats

from cvx_robust.exact import solve_loss, solve_proposal2
from cvx_robust.problems.status import Status

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.parametrize("solver", ["SCS", "CLARABEL"]),
]


def data(outlier, n=40):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    y = X @ [1.0, 2.0, -1.0] + rng.normal(size=n)
    y[:5] += outlier
    return X, y, rng.integers(0, 4, n), rng.uniform(0.3, 2, n)


@pytest.mark.parametrize("outlier", [10, 1e6])
@pytest.mark.parametrize(("loss", "c"), [("fair", 1.4), ("lp", 1.2), ("lp", 1.5), ("lp", 2)])
def test_losses(solver, outlier, loss, c):
    X, y, weights, spread = data(outlier)

    def equations(coef):
        u = (y - X @ coef) / spread
        psi = u / (1 + np.abs(u) / c) if loss == "fair" else np.sign(u) * np.abs(u) ** (c - 1)
        return X.T @ (weights * psi / spread)

    answer = solve_loss(1e-6 * X, 1e9 * y, weights, 1e9 * spread, loss, c, solver)
    coef = answer.coef / 1e15
    root = optimize.root(equations, coef + 1e-4, tol=1e-14).x
    assert answer.status == Status.CONVERGED
    assert np.abs(equations(root)).max() < 1e-7
    assert np.abs(X @ (coef - root)).max() < 1e-6


@pytest.mark.parametrize("outlier", [10, 1e6, 1e30])
@pytest.mark.parametrize("c", [0.7, 1.5])
def test_proposal2(solver, outlier, c):
    X, y, weights, _ = data(outlier)
    dof = weights.sum() - 3
    answer, scale = solve_proposal2(X, 1e-9 * y, weights, c, dof, solver)
    psi = ((1e-9 * y - X @ answer.coef) / scale).clip(-c, c)
    beta = stats.chi2.cdf(c**2, 3) + 2 * c**2 * stats.norm.sf(c)
    assert answer.status == Status.CONVERGED
    assert np.abs(X.T @ (weights * psi)).max() < 1e-9
    assert weights @ psi**2 == pytest.approx(dof * beta, rel=1e-9)


def test_proposal2_of_an_exact_fit(solver):
    X = data(0)[0]
    y = X @ [1.0, 2.0, 3.0] + 50 * (np.arange(40) < 3)
    answer, scale = solve_proposal2(X, y, None, 1.5, 37, solver)
    assert answer.status == Status.CONVERGED
    assert scale < 1e-12
    np.testing.assert_allclose(answer.coef, [1, 2, 3], atol=1e-12)


def test_bad_options(solver):
    X, y, weights, spread = data(10)
    with pytest.raises(ValueError, match="'fair', 'lp'"):
        solve_loss(X, y, weights, spread, "tukey", 2, solver)
    with pytest.raises(ValueError, match="spread must be positive"):
        solve_loss(X, y, weights, -spread, "fair", 2, solver)
