"""A sample of rows that determines every coefficient which all the rows do."""

from functools import partial

import numpy as np

from cvx_robust.data.rows import Block, Rows, stack
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.whitening import basis_of


def spanning_sample(rows: Rows, size: int) -> Block:
    """About `size` rows, with more wherever those miss a direction that other rows have."""
    sample = rows.sample(size)
    if rows.n_weighted < rows.n:
        sample = rows.sample(min(rows.n, size * rows.n // rows.n_weighted))
        sample = sample.take(np.flatnonzero(sample.row_weights()))
    for _ in range(rows.p):
        basis = basis_of(sample.X, sample.weights)
        if basis.null is None:
            break
        missed = stack(rows.map(partial(_outside_span, null=basis.null, limit=20)))
        if not len(missed.y):
            break
        sample = stack([sample, missed])
    return sample


def _outside_span(block: Block, null: Floats, limit: int) -> Block:
    used = np.flatnonzero(null.any(axis=1))
    X, null = block.X[:, used], null[used]
    outside = np.abs(X @ null) > 1e-13 * (np.abs(X) @ np.abs(null))
    if block.weights is not None:
        outside &= block.weights[:, None] > 0
    found = [np.flatnonzero(column)[:limit] for column in outside.T]
    return block.take(np.unique(np.concatenate(found)))
