"""The absorbed design, its step and its certificate, beside the same matrix written out."""

import numpy as np
import pytest

from cvx_robust.certificates.program_yardstick import Judge
from cvx_robust.irls.interior.absorbed import AbsorbedStep
from cvx_robust.numerics.absorbed import Absorbed
from cvx_robust.problems.program import Point
from cvx_robust.solving.absorbed import AbsorbedProblem


def design(n_small):
    """Two slopes, factors of 3 and 9 free levels beside the ground, and 30 groups of 4 rows."""
    rng = np.random.default_rng(0)
    X, multipliers = rng.normal(size=(120, 2)), rng.uniform(0.5, 2, 120)
    codes = np.array([rng.integers(3, 13, 120), rng.choice([0, 1, 2, 12], 120)], np.int32)
    levels, groups = np.eye(13)[codes].sum(axis=0)[:, :12], np.eye(30)[np.arange(120) // 4]
    A = Absorbed(X, np.arange(0, 121, 4), codes, 12, n_small, multipliers)
    return rng, A, np.hstack([X, levels, groups]) * multipliers[:, None]


def test_products_equal_those_of_the_matrix():
    rng, A, matrix = design(12)
    x, u = rng.normal(size=44), rng.normal(size=120)
    np.testing.assert_allclose(A.as_dense(), matrix)
    np.testing.assert_allclose([A @ x, A.terms(x)], [matrix @ x, abs(matrix) @ abs(x)])
    np.testing.assert_allclose([A.moments(u), A.exact_imbalance(u, x) + x], [u @ matrix] * 2)
    np.testing.assert_allclose(A.moment_terms(u), abs(u) @ abs(matrix))


@pytest.mark.parametrize("n_small", [0, 3, 12])
def test_the_step_is_weighted_least_squares_however_heavy_a_row(n_small):
    rng, A, matrix = design(n_small)
    g, weights, step = rng.normal(size=120), rng.lognormal(size=120), AbsorbedStep(A)
    weights[::4] *= 1e12
    step.factorise(weights, np.zeros(44))
    roots = np.sqrt(weights)
    expected = np.linalg.lstsq(matrix * roots[:, None], g * roots)[0]
    np.testing.assert_allclose(step.solve(g, 0.0, np.zeros(44)).x, expected, atol=1e-7)


def test_a_dual_point_must_balance_in_each_group():
    """At the fit without the groups' effects, the residuals balance every other column."""
    rng, A, matrix = design(12)
    problem = AbsorbedProblem(A, y := rng.normal(size=120), None, (-np.inf, np.inf, 1.0))
    x = np.append(np.linalg.lstsq(matrix[:, :14], y)[0], np.zeros(30))
    judge = Judge(problem.program, Point(x, y - matrix @ x))
    assert not judge.certificate(judge.best).optimal
    solved = problem.solve(x, x)
    assert solved.converged
    np.testing.assert_allclose(solved.x, np.linalg.lstsq(matrix, y)[0], atol=1e-8)
