"""The columns of a large sparse matrix that depend on others, found without a dense factor."""

from collections.abc import Iterator

import numpy as np

from cvx_robust.irls.interior.steps import Step
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.balancing import Units

_RIDGE = 1e-11  # of a column's own curvature: far above rounding, and below any real direction
_STEPS = 4
_MOST = 10  # null vectors, each of which costs a factorisation
_NULL = 1e-13  # of its units: a product with A that counts as zero
_TRACE = 1e-9  # of a null vector's largest entry: what stands for a zero


def null_vectors(step: Step, units: Units) -> Iterator[Floats]:
    """Vectors v with A·v = 0. Each ends in a 1, at a column where the later vectors have a 0.

    Inverse iteration with a tiny ridge keeps the part of a random vector that no row sees.
    """
    A, weights = step.A, units.rows**-2.0
    sums = A.moment_terms(weights * A.terms(units.columns)) / units.columns
    is_held, rng = sums == 0, np.random.default_rng(0)
    yield from (np.eye(1, len(sums), j)[0] for j in np.flatnonzero(is_held)[:_MOST])
    sums[is_held] = 1.0
    for _ in range(_MOST):
        step.factorise(weights, sums * np.where(is_held, 1 / _RIDGE, _RIDGE))
        v = rng.standard_normal(len(sums)) * units.columns * ~is_held
        for _ in range(_STEPS):
            v = (v + step.solve(-(A @ v), 0.0, 0 * v).x) * ~is_held
        sizes = np.abs(v) / units.columns
        if sizes.max() < _TRACE or (np.abs(A @ v) > _NULL * sizes.max() * units.rows).any():
            return
        v[sizes < _TRACE * sizes.max()] = 0.0
        last = np.flatnonzero(v)[-1]
        is_held[last] = True
        yield v / v[last]
