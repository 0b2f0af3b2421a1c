"""The l1 at which a lasso's path begins."""

import numpy as np

from cvx_robust.irls.wide.working_set import WorkingSet
from cvx_robust.problems.formulations import ConvexProblem

_ABOVE = 1 + 1e-9  # at the least l1 itself, a loss with a kink has other minimisers than zero
_BELOW = 0.99
_SEARCHES = 30


def least_zeroing_factor(problem: ConvexProblem) -> float:
    """The least factor on l1 at which all its coefficients are zero, without side conditions.

    It is the largest |xᵀu|/l1 at the fit without them. On tied residuals u is not unique, and that
    only bounds it. Any answer with a lasso's norm above zero then bounds it from below, by the loss
    that it saves for each unit of that norm (Dinkelbach).
    """
    working_set, penalty = WorkingSet(problem), problem.penalty
    assert penalty is not None
    null = working_set.answer(*working_set.solve_within(problem))
    top, r = float(penalty.shares(working_set.pull).max()), problem.rows.residuals(null.coef)
    ties = (np.abs(r) <= 1e-12 * working_set.centred.typical) & (
        problem.rows.whole().row_weights() > 0
    )
    if problem.term.softness or ties.sum() <= working_set.required.sum() or not top:
        return _ABOVE * top
    factor, least = _BELOW * top, 0.0
    for _ in range(_SEARCHES):
        trial = problem.with_l1(factor)
        coef = working_set.solve(trial).coef
        norm = penalty.l1 @ (np.abs(coef) - np.abs(null.coef))
        if norm > 0:
            gain = trial.objective_from(r, null.coef) - trial.objective(coef)
            least = factor = _ABOVE * (factor + max(gain, 0.0) / norm)
        elif least:
            break
        else:
            factor /= 2
    return least
