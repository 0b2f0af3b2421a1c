import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cvx_robust as cr
from cvx_robust.estimators.fitting import METHODS


@pytest.mark.parametrize("method", METHODS)
def test_a_category_of_fill_values_leaves_the_other_coefficients_alone(method):
    random = np.random.default_rng(0)
    x, category = random.normal(size=60), np.arange(60) < 4
    X, y = np.column_stack([x, category]), 1 + 2 * x + random.normal(size=60) / 10
    Y = np.column_stack([y, np.where(category, 1e30, y), -y])
    many = cr.fit_many(X, Y, method)
    assert_allclose(many.coef[1], [1, 2, 1e30], rtol=0.05)
    for column, found in zip(Y.T, many, strict=True):
        single = cr.fit(X, column, method)
        assert_allclose(found.coef[:2], single.coef[:2], rtol=1e-6)
        assert_allclose(found.scale, single.scale, rtol=1e-6)
        assert_array_equal(found.outliers, single.outliers)


def test_given_starting_coefficients_survive_a_category_of_fill_values():
    random = np.random.default_rng(0)
    x, category = random.normal(size=60), np.arange(60) < 4
    y = np.where(category, 1e30, 1 + 2 * x + random.normal(size=60) / 10)
    found = cr.fit(np.column_stack([x, category]), y, "m", loss="tukey", start=[1, 2, 1e30])
    assert_allclose(found.coef, [1, 2, 1e30], rtol=0.05)


@pytest.mark.parametrize("method", ["lad", "quantile"])
def test_a_response_that_is_alone_in_its_group_gets_its_own_fit(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=30_000)
    Y = np.outer(x, [1, 5]) + rng.normal(size=(30_000, 2))
    assert_allclose(cr.fit_many(x, Y, method).coef[:, 1], [1, 5], atol=0.05)
