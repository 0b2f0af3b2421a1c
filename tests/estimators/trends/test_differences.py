"""The difference operator on even and uneven grids, and its inverse."""

import numpy as np
import pytest
from support.trends import differences

from cvx_robust.estimators.trends.differences import difference_matrix, repeated_sums

pytestmark = pytest.mark.parametrize("degree", range(4))

UNEVEN = np.cumsum(np.random.default_rng(0).uniform(0.3, 1.7, 25))
UNEVEN = (UNEVEN - UNEVEN[0]) / np.median(np.diff(UNEVEN))


def test_on_an_even_grid_it_is_numpys_difference(degree):
    D = difference_matrix(np.arange(12.0), degree)
    np.testing.assert_array_equal(D.toarray(), np.diff(np.eye(12), degree + 1, axis=0))


def test_on_an_uneven_grid_it_is_a_divided_difference(degree):
    D = difference_matrix(UNEVEN, degree)
    np.testing.assert_allclose(D.toarray(), differences(UNEVEN, degree), rtol=1e-12)


def test_it_is_zero_on_polynomials_of_its_degree_and_on_no_higher_power(degree):
    images = difference_matrix(UNEVEN, degree) @ np.vander(UNEVEN / 24, degree + 2)
    assert np.abs(images[:, 1:]).max() < 1e-13
    assert images[:, 0].min() > 1e-6


def test_repeated_sums_invert_its_transpose(degree):
    v = np.random.default_rng(1).normal(size=len(UNEVEN) - degree - 1)
    u = differences(UNEVEN, degree).T @ v
    np.testing.assert_allclose(repeated_sums(UNEVEN, degree, u), v, atol=1e-9)
