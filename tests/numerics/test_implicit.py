import tracemalloc

import numpy as np
import pytest

import cvx_robust as cr
from cvx_robust.numerics.implicit import Implicit, formed, squared_lengths, whiten_lazily


@pytest.fixture(scope="module")
def tall():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((51_003, 20)) + 1.0
    return X, X @ rng.standard_normal(20) + rng.standard_t(2, len(X))


def test_products_are_those_of_the_formed_design(tall):
    X, y = tall
    basis, Qt = whiten_lazily(X, None)
    Q, b, weights = X @ basis.T, y[:20], 1 / (1 + abs(y))
    assert isinstance(Qt, Implicit)
    np.testing.assert_allclose(b @ Qt, Q @ b, atol=1e-10)
    np.testing.assert_allclose(Qt @ y, Q.T @ y, atol=1e-7)
    np.testing.assert_allclose(Qt.take(np.array([7, 3])), Q[[7, 3]].T, atol=1e-12)
    np.testing.assert_allclose(formed(Qt), Q.T, atol=1e-12)
    np.testing.assert_allclose(squared_lengths(Qt), (Q * Q).sum(axis=1))
    for each in (weights, weights * (y > 0), weights * np.sign(y.round())):
        np.testing.assert_allclose(Qt.gram(each), (Q.T * each) @ Q, atol=1e-8)


def test_an_ill_conditioned_design_is_formed(tall):
    assert type(whiten_lazily(tall[0] + 1e4, None)[1]) is np.ndarray


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("m", {}),
        ("m", {"scale": "proposal2"}),
        ("m", {"loss": "fair", "start": "ols"}),
        ("m", {"loss": "tukey"}),
        ("mm", {}),
        ("l0", {"k": 9000}),
    ],
)
def test_one_response_agrees_with_many_whose_design_is_formed(tall, method, options):
    X, y = tall
    y = np.where(np.arange(len(y)) % 9, y, 1e6)
    one, many = cr.fit(X, y, method, **options), cr.fit_many(X, np.c_[y, y], method, **options)
    assert one.converged
    np.testing.assert_allclose(one.coef, many[0].coef, atol=1e-9)


def test_mm_fits_a_rare_category_and_far_rows_of_a_large_design(tall):
    X, y = tall[0].copy(), tall[1].copy()
    X[:, 0] = 0.0
    X[:12, 0], X[12:15, 1] = 1.0, 60.0
    y = X.sum(axis=1) + np.sin(y) + 40.0 * (np.arange(len(y)) % 4 == 0)
    fit = cr.fit(X, y)
    np.testing.assert_array_equal(fit.outliers, np.arange(0, len(y), 4))
    np.testing.assert_allclose(fit.coef, cr.fit_many(X, np.c_[y, y])[0].coef, atol=1e-8)


@pytest.mark.parametrize("method", ["m", "s", "mm"])
def test_a_fit_holds_one_copy_of_x(tall, method):
    X, y = (np.concatenate([part, part[::-1]]) for part in tall)  # so that samples count little
    cr.fit(X, y, method)  # compiles
    tracemalloc.start()
    cr.fit(X, y, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes
