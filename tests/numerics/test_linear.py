import numpy as np
import pytest

from cvx_robust.numerics.linear import add_gram_compiled


@pytest.mark.parametrize(("p", "n"), [(1, 1), (2, 256), (3, 257), (7, 3000)])
def test_gram_over_runs_of_rows_with_few_and_many_weights(p, n):
    rng = np.random.default_rng(0)
    Qt, gram = rng.standard_normal((p, n)), np.ones((p, p))
    weights = rng.standard_normal(n) * (rng.random(n) < 1.3 * np.cos(np.arange(n) / 300))
    add_gram_compiled(Qt, weights, gram)
    np.testing.assert_allclose(np.tril(gram), np.tril(1 + (Qt * weights) @ Qt.T), atol=1e-11)
