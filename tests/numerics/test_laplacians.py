"""The preconditioner of Laplacians, and conjugate gradients."""

import numpy as np
import pytest

from cvx_robust.numerics.laplacians import ApproximateCholesky, conjugate_gradients


def laplacian(ends, weights, n):
    incidence = np.eye(n)[ends[0]] - np.eye(n)[ends[1]]
    return ((incidence.T * weights) @ incidence)[:-1, :-1]


def test_it_is_exact_on_a_path():
    rng = np.random.default_rng(0)
    ends, weights = np.array([np.arange(49), np.arange(1, 50)]), rng.lognormal(size=49)
    x = rng.normal(size=(49, 2))
    solved = ApproximateCholesky(ends, weights, 50).solve(laplacian(ends, weights, 50) @ x)
    np.testing.assert_allclose(solved, x)


@pytest.mark.parametrize("spread", [0.0, 5.0])
def test_few_steps_suffice_however_uneven_the_weights(spread):
    rng = np.random.default_rng(0)
    ends, weights = rng.integers(0, 300, (2, 3000)), rng.lognormal(0, spread, 3000)
    L, guess = laplacian(ends, weights, 300), ApproximateCholesky(ends, weights, 300).solve
    x = np.column_stack([rng.normal(size=299), np.zeros(299)])
    solved, is_solved = conjugate_gradients(L.dot, guess, L @ x, 1e-12, 45)
    assert is_solved
    np.testing.assert_allclose(solved, x, atol=1e-6)
    assert not conjugate_gradients(L.dot, guess, L @ x, 1e-12, 3)[1]
