"""The change of variables for a penalised problem.

Where the columns of X nearly depend on each other, the coefficients that a penalty or a bound
holds in place are what determines the fit. Each gets an anchor: one more row to whiten with.
"""

import numpy as np

from cvx_robust.data.rows import Block, stack_rows
from cvx_robust.numerics.arrays import EPS, Floats, Mask, Matrix, dense, is_sparse
from cvx_robust.numerics.linear import weighted_gram
from cvx_robust.numerics.order import quantile
from cvx_robust.numerics.whitening import Basis, basis_of, whiten
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.penalties import Penalty

_BATCH_ENTRIES = 1 << 22  # of a sparse X that are made dense at a time


def whiten_problem(
    problem: ConvexProblem, block: Block, coef: Floats | None
) -> tuple[Basis, Matrix, bool]:
    """The basis, Qᵀ, and whether they depend on which coefficients are pinned at `coef`."""
    (n, p), penalty = block.X.shape, problem.penalty
    if penalty is None or n >= p:
        basis, Qt = whiten(block.X, block.weights)
        if penalty is None or (basis.null is None and basis.is_well_conditioned):
            return basis, Qt, False
    share = block.row_weights() / block.row_weights().sum()
    sizes = column_sizes(block)
    anchors = sizes * penalty.reaches()
    if n >= p:
        r = block.y - (quantile(block.y, 0.5) if coef is None else block.X @ coef)
        typical = max(quantile(np.abs(r), 0.5, block.weights), problem.term.softness)
        slope = problem.rows.total_weight * problem.term.weight
        anchors = np.sqrt(penalty.l2 * typical / slope)
        anchors = np.maximum(anchors, np.minimum(penalty.l1 / slope, sizes))
        if coef is not None and (held := pinned(penalty, coef)).any():
            anchors[held] = np.maximum(anchors[held], own_lengths(block.X, share, held))
        basis = _anchored(block.X, share, anchors)
        if basis.null is None or not basis.null[penalty.reaches()].any():
            return basis, basis.transposed(block.X), True
        anchors = np.maximum(anchors, sizes * penalty.reaches() * basis.null.any(axis=1))
    basis = _anchored(block.X, share, anchors)
    return basis, basis.transposed(block.X), n >= p


def column_sizes(block: Block) -> Floats:
    """The weighted root mean square of each column, or 1 for a column of zeros."""
    weights = block.row_weights()
    sizes = np.sqrt(weights @ block.X**2 / weights.sum())
    return np.where(sizes > 0, sizes, 1.0)


def anchored_basis(block: Block, basis: Basis, anchors: Matrix) -> Basis:
    """A basis of all directions, from the data's own `basis`, in which `anchors` count too."""
    unseen = np.diag(column_sizes(block))[abs(basis.T).sum(axis=1) == 0]
    rows = stack_rows([anchors, unseen])
    share = np.concatenate(
        [block.row_weights() / block.row_weights().sum(), np.ones(rows.shape[0])]
    )
    return basis_of(stack_rows([block.X, rows if is_sparse(block.X) else dense(rows)]), share)


def own_lengths(X: Matrix, share: Floats, held: Mask) -> Floats:
    """The length of each held column that the other columns cannot make up for, if there is any.

    With an anchor of this size, bounds on nearly collinear columns meet at a wide angle.
    """
    columns = np.flatnonzero(held)
    whole = np.sqrt(share @ X[:, columns] ** 2)
    if held.all():
        return whole
    others = X[:, np.flatnonzero(~held)]
    own: list[float] = []
    Qt = basis_of(others, share).transposed(others)
    inverse = np.linalg.pinv(weighted_gram(Qt.T, share), hermitian=True)
    for batch in np.array_split(columns, 1 + len(share) * len(columns) // _BATCH_ENTRIES):
        left = dense(X[:, batch])
        for _ in range(2):
            left = left - Qt.T @ (inverse @ (Qt @ (share[:, None] * left)))
        own.extend(np.sqrt(share @ left**2))
    return np.where(own > 4 * EPS * whole, own, whole)


def penalty_weight(problem: ConvexProblem, block: Block) -> float:
    """The weight that makes a penalty row of length 1 about as steep as all the data together."""
    weight, softness = problem.rows.total_weight, problem.term.softness
    spread = quantile(np.abs(block.y - quantile(block.y, 0.5)), 0.5) or np.abs(block.y).max()
    return weight * spread / softness if 0 < spread < softness else weight  # far thresholds flatten


def pinned(penalty: Penalty, coef: Floats) -> Mask:
    """The coefficients that sit on a bound, or at the zero of an l1 penalty."""
    return (coef <= penalty.low) | (coef >= penalty.high) | ((coef == 0) & (penalty.l1 > 0))


def _anchored(X: Matrix, share: Floats, anchors: Floats) -> Basis:
    rows = np.diag(anchors)[anchors > 0]
    return basis_of(
        stack_rows([X, rows]), np.concatenate([share, np.full(len(rows), 0.1 / len(anchors))])
    )
