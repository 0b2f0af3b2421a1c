"""Leverage, and the weights by which GM-estimators hold it back."""

from typing import Any

import numpy as np

from cvx_robust.data.rows import Block, Rows
from cvx_robust.data.validation import check_finite, one_of, row_vector
from cvx_robust.numerics.arrays import Floats, dense, is_sparse
from cvx_robust.numerics.distances import robust_distances
from cvx_robust.numerics.whitening import Basis, whiten
from cvx_robust.problems.formulations import require_dense

_LEAST = 1e-6  # a row that alone fixes a coefficient has h = 1, and must still count


def squared_lengths(basis: Basis, block: Block, inverse: Floats | None = None) -> Floats:
    """qᵀq, or qᵀ·inverse·q, for each row q of the block in the basis."""
    Qt = basis.transposed(block.X)
    image = Qt if inverse is None else inverse @ Qt
    if is_sparse(Qt):
        return np.asarray(Qt.multiply(image).sum(axis=0))
    return np.einsum("ji,ji->i", image, Qt)


def hat_weights(rows: Rows) -> Floats:
    """√(1 − h), with h the diagonal of the hat matrix (Genov and Atanasov, eq. 7)."""
    require_dense(rows, "weighting by leverage")
    Qt = dense(whiten(rows.X, rows.weights)[1])
    leverage = np.einsum("ji,ji->i", Qt, Qt) * rows.relative_weights / rows.n_observations
    return np.sqrt(np.maximum(1 - leverage, _LEAST**2))


def leverage_weights(rows: Rows, leverage: Any) -> Floats:
    """The weights of "hat", which is the default, or "robust", or the user's own, checked."""
    leverage = "hat" if leverage is None else leverage
    if rows.is_dask:
        require_dense(rows, "weighting by leverage")
    if not isinstance(leverage, str):
        own = np.array(row_vector(leverage, "leverage", rows.n))
        check_finite(own, "leverage")
        if own.min() < 0 or own.max() == 0:
            raise ValueError("leverage weights must not be negative, nor all zero")
        return np.maximum(own, _LEAST**2 * own.max())
    if one_of(leverage, "leverage", ("hat", "robust")) == "hat":
        return hat_weights(rows)
    require_dense(rows, "weighting by leverage")
    distance, cutoff = robust_distances(rows.X, rows.sample_counts(rows.n))
    return np.maximum(distance / cutoff, 1.0) ** -2
