"""The inverse of a Gram matrix that may lack rank."""

import numpy as np

from cvx_robust.numerics.arrays import Floats

_SHORTEST = 1e-7  # of the longest column: a shorter one is rounding, and is not scaled up further
_FLAT = 1e-14  # of the largest eigenvalue: a direction without curvature


def pseudo_inverse(gram: Floats) -> Floats:
    """A generalised inverse, whose rank does not depend on the units of the columns."""
    from scipy.linalg import pinvh

    sizes = np.sqrt(np.diag(gram))
    sizes = np.maximum(sizes, _SHORTEST * sizes.max(initial=0.0)) + (not sizes.any())
    scaling = np.outer(sizes, sizes)
    return pinvh(gram / scaling, rtol=_FLAT, check_finite=False) / scaling
