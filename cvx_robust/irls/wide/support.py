"""The Newton step on the support of a lasso, during which no coefficient changes its sign.

With the signs fixed, the model is ½ dᵀH·d − gᵀd, where H = B·Bᵀ + diag(l2) and B = Aᵀ·√D.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from cvx_robust.irls.wide.columns import Restricted
from cvx_robust.numerics.arrays import MAX_COLUMNS, Floats, Matrix, dense, is_sparse
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.linear import add_multiple, substitute

_RIDGE = 1e-10  # of its diagonal: what H is given, as the support may have dependent columns
_MOST_FACTORISED = 2500  # the size beyond which conjugate gradients are cheaper, but for a kink
_SMALL = 300
_HALVINGS = 40


def improve_on_support(
    problem: Restricted, curvature: Floats, slopes: Floats, b: Floats, move: Floats
) -> None:
    """Add the step to `move`. The rows have these `slopes` in the model, after that move."""
    (l1, l2, low, high, _), coef = problem.table, b + move
    low = np.where((coef >= 0) & (l1 > 0), np.maximum(low, 0.0), low)
    high = np.where((coef <= 0) & (l1 > 0), np.minimum(high, 0.0), high)
    free = np.flatnonzero((low < coef) & (coef < high))
    if not len(free):
        return
    B, least, most = problem.At[free], (low - b)[free], (high - b)[free]
    g = B @ slopes - (l1 * np.sign(coef) + l2 * coef)[free]
    B, part = B * np.sqrt(curvature), move[free]
    # A ridge can keep far more columns than there are rows. A lasso is about to drop them.
    n_ridged = np.count_nonzero(l2[free])
    most_factorised = _MOST_FACTORISED if problem.dual_range[2] else MAX_COLUMNS
    if len(free) <= most_factorised and n_ridged <= max(2 * B.shape[1], _SMALL):
        _slide(_factor(B, l2[free]), g, part, least, most, np.empty((len(free) + 1, len(free))))
    else:
        part = _projected(B, l2[free], g, part, least, most)
    move[free] = part


def _factor(B: Matrix, l2: Floats) -> Floats:
    """The Cholesky factor of H, as `substitute` takes it."""
    gram = dense(B @ B.T)
    for ridge in (0.0, _RIDGE):
        H = np.array(gram, order="C")
        diagonal = H.ravel()[:: len(H) + 1]
        diagonal += ridge * diagonal + l2 + 1e-300
        least = _RIDGE * diagonal
        if not dpotrf(H.T, overwrite_a=True, clean=False)[1] and (diagonal**2 > least).all():
            break
    np.reciprocal(diagonal, out=diagonal)
    return H


@kernel
def _slide(
    factor: Floats, g: Floats, move: Floats, least: Floats, most: Floats, work: Floats
) -> None:
    """Follow H⁻¹g. A coefficient that meets a limit stays there, and the others turn to suit.

    Row m of `work` is H⁻¹ times the m-th of those, less its part in the earlier ones.
    """
    d = work[-1]
    substitute(factor, g, d)
    for held in range(len(g)):
        length, first = 1.0, -1
        for j in range(len(g)):
            room = (most[j] if d[j] > 0 else least[j]) - move[j]
            if d[j] and room / d[j] < length:
                length, first = max(room / d[j], 0.0), j
        add_multiple(move, length, d)
        if first < 0:
            return
        least[first] = most[first] = move[first] = most[first] if d[first] > 0 else least[first]
        turn = work[held]
        for j in range(len(g)):
            turn[j] = j == first
        substitute(factor, turn, turn)
        for m in range(held):
            add_multiple(turn, -work[m, first], work[m])
        if not turn[first] > 0:
            return
        share, root = d[first] / turn[first], np.sqrt(turn[first])
        for j in range(len(g)):
            d[j] = (1 - length) * (d[j] - share * turn[j]) * (least[j] < most[j])
            turn[j] /= root


def _projected(
    B: Matrix, l2: Floats, g: Floats, move: Floats, least: Floats, most: Floats
) -> Floats:
    """The move with as much of H⁻¹g as descends, once it is clipped to the limits."""
    d = _large_solve(B.tocsr() if is_sparse(B) else B, l2, g)
    for halving in range(_HALVINGS):
        new = (move + d / 2**halving).clip(least, most)
        step = new - move
        if 2 * g @ step > np.sum((step @ B) ** 2) + l2 @ step**2:
            return new
    return move


def _large_solve(B: Matrix, l2: Floats, g: Floats) -> Floats:
    """H⁻¹g by Woodbury's identity if the rows are few, and else by conjugate gradients."""
    diagonal = (B * B).sum(axis=1)
    l2 = np.maximum(l2, np.sqrt(_RIDGE) * diagonal * (l2 == 0) + 1e-300)
    if B.shape[1] > _MOST_FACTORISED:
        from scipy.sparse.linalg import LinearOperator, cg

        H = LinearOperator((len(g), len(g)), lambda d: B @ (d @ B) + l2 * d, dtype=float)
        jacobi = LinearOperator(H.shape, lambda d: d / (diagonal + l2), dtype=float)
        return cg(H, g, rtol=1e-3, maxiter=1000, M=jacobi)[0]
    scaled = B * (l2**-0.5)[:, None]
    inner = dense(scaled.T @ scaled) + np.eye(B.shape[1])
    return (g - B @ dpotrs(dpotrf(inner)[0], (g / l2) @ B)[0]) / l2
