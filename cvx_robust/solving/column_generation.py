"""A CVXPY solver's answer to a wide lasso, from a working set of its own.

The fast side has no part in it. Each round's dual point is that of the restricted problem's
certificate, and the last answer is then certified on all columns, like any other.
"""

from collections.abc import Callable

import numpy as np

from cvx_robust.certificates.convex import certify_convex
from cvx_robust.numerics.arrays import Floats, Indices, dense
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import Answer

_FEWEST_ADDED = 30
_NEAR, _WRONG = 0.9, 1 + 1e-9  # shares of l1: a column that stays in the set, and one that joins
_DROPPING_ROUNDS = 10  # later the set only grows, so that the rounds end


def solve_by_columns(problem: ConvexProblem, run: Callable[[ConvexProblem], Answer]) -> Answer:
    """Let `run` solve on more and more columns, until all others may stay at zero."""
    penalty, rows = problem.penalty, problem.rows
    assert penalty is not None
    columns = np.union1d(np.flatnonzero(penalty.required()), [0])
    n_iter = 0
    for turn in range(rows.p):
        part = problem.on_columns(columns)
        part = part.with_rows(part.rows.with_columns(dense(part.X)))
        answer = run(part)
        n_iter += answer.n_iter
        shares = penalty.shares(certify_convex(part, answer.coef, None).dual @ rows.X)
        is_kept = penalty.required()[columns] | (shares[columns] > _NEAR) | (answer.coef != 0)
        shares[columns] = 0.0
        wrong = np.flatnonzero(shares > _WRONG)
        if not len(wrong):
            break
        kept = columns[is_kept | (turn >= _DROPPING_ROUNDS)]
        columns = np.union1d(kept, wrong[np.argsort(-shares[wrong])[: len(kept) + _FEWEST_ADDED]])
    return answer._replace(
        coef=_spread(answer.coef, columns, rows.p),
        raw_coef=None if answer.raw_coef is None else _spread(answer.raw_coef, columns, rows.p),
        n_iter=n_iter,
        collinear=(),
    )


def _spread(values: Floats, columns: Indices, p: int) -> Floats:
    coef = np.zeros(p)
    coef[columns] = values
    return coef
