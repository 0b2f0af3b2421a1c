"""A convex problem solved for many responses on one small design, in one compiled call."""

from typing import NamedTuple

import numpy as np

from cvx_robust.data.rows import Rows
from cvx_robust.irls.convex import step_limit
from cvx_robust.irls.finishing import NOTHING_FOLDED
from cvx_robust.irls.newton import OPTIMAL, solve_rows_compiled
from cvx_robust.irls.penalised import NO_PENALTY
from cvx_robust.numerics.arrays import Floats, Indices, Mask
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.order import UNWEIGHTED
from cvx_robust.numerics.whitening import Basis, whiten


class ManyAnswers(NamedTuple):
    """One row of `coef`, and one entry of the rest, for each response."""

    coef: Floats
    converged: Mask
    n_iter: Indices
    basis: Basis


def suits_many(rows: Rows) -> bool:
    """Whether the design is so small that calls from Python would cost more than the solves."""
    return type(rows.X) is np.ndarray and rows.n < 1500 and rows.p < 48


def solve_many(rows: Rows, Y: Floats, shapes: Floats, max_iter: int | None) -> ManyAnswers:
    """Y has one response in each row, and `shapes` its loss's low, high and softness."""
    basis, Qt = whiten(rows.X, rows.weights)
    weights = UNWEIGHTED if rows.weights is None else np.array(rows.weights)
    b, outcome = np.zeros((len(Y), len(Qt))), np.empty((2, len(Y)), np.intp)
    limit = max_iter or step_limit(rows.p)
    _newton_each(Qt, Y, weights, shapes, NO_PENALTY, NOTHING_FOLDED, b, limit, outcome)
    return ManyAnswers(b @ basis.T.T, outcome[0] == OPTIMAL, outcome[1], basis)


@kernel
def _newton_each(
    Qt: Floats,
    Y: Floats,
    weights: Floats,
    shapes: Floats,
    extra: Floats,
    folded: Floats,
    b: Floats,
    max_steps: int,
    outcome: Indices,
) -> None:
    enough = -len(Y)  # never stop early; a literal would compile `newton` again
    for t in range(len(Y)):
        shape = shapes[t, 0], shapes[t, 1], shapes[t, 2]
        outcome[0, t], outcome[1, t], _ = solve_rows_compiled(
            Qt, Y[t], weights, shape, extra, folded, b[t], (enough, np.inf, max_steps)
        )
