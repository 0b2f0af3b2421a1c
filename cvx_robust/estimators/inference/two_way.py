"""The repair of a two-way M with negative eigenvalues.

Replacing those eigenvalues would raise the variance of every coefficient. So M is split into the
block A of the coefficients to be kept, and the rest. Only Schur's complement D − BᵀA⁻¹B is
repaired: its negative directions get the variance from the crossing of the two ways.
"""

from bisect import bisect_left

import numpy as np

from cvx_robust.numerics.arrays import Floats

_ROUNDING = 1e-10  # of a matrix's trace: a negative eigenvalue within it may be 0
_MARGIN = 0.05  # of the crossing's M, which A must exceed, or else A⁻¹ would inflate the rest


def is_negative(meat: Floats, crossed: Floats) -> bool:
    """Whether M is negative in some direction, beyond its rounding error."""
    return bool(np.linalg.eigvalsh(meat).min(initial=0.0) < -_ROUNDING * np.trace(crossed))


def repaired(meat: Floats, crossed: Floats, wanted: Floats) -> Floats:
    """M made positive, but unchanged on as many of the first rows of `wanted` as can be."""
    turn = np.linalg.qr(wanted.T, "complete")[0]
    meat, crossed = turn.T @ meat @ turn, turn.T @ crossed @ turn
    spare, sizes = meat - _MARGIN * crossed, range(1, min(wanted.shape) + 1)
    k = bisect_left(sizes, True, key=lambda size: np.linalg.eigvalsh(spare[:size, :size])[0] <= 0)
    explained = meat[k:, :k] @ np.linalg.solve(meat[:k, :k], meat[:k, k:])
    values, axes = np.linalg.eigh(meat[k:, k:] - explained)
    negative = values < -_ROUNDING * np.trace(crossed)
    values[negative] = np.einsum("ij,ij->j", axes, crossed[k:, k:] @ axes)[negative]
    meat[k:, k:] = explained + (axes * values) @ axes.T
    return turn @ meat @ turn.T
