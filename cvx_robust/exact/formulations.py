"""The formulations in CVXPY, each a function of the residuals r.

Weights and parameters are numbers or CVXPY parameters; a threshold may differ from row to row.
"""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvx_robust.problems.formulations import BPDN, LAD, ConvexProblem, Huber, Quantile
from cvx_robust.problems.penalties import Penalty
from cvx_robust.problems.terms import Term


class Formula(NamedTuple):
    """An objective, with the outlier vector and the constraints that it brings."""

    objective: Any
    delta: cp.Variable | None = None
    constraints: tuple[cp.Constraint, ...] = ()


def loss_term(problem: ConvexProblem) -> Term:
    """The derivative of this problem's formulation, by which its data are clipped and scaled."""
    if isinstance(problem, Quantile):
        return Term(problem.X, problem.y, problem.tau - 1, problem.tau, 0.0)
    if isinstance(problem, Huber | BPDN):
        (threshold,) = problem.parameters.values()
        return Term(problem.X, problem.y, -threshold, threshold, 1.0)
    if isinstance(problem, LAD):
        return Term(problem.X, problem.y, -1.0, 1.0, 0.0)
    raise ValueError(f"there is no CVXPY formulation of {type(problem).__name__}")


def penalised(penalty: Penalty, coef: Any) -> Formula:
    """Σ l1·|coef| + ½ Σ l2·coef², with the bounds."""
    objective, constraints = cp.Constant(0.0), []
    if (used := penalty.l1 > 0).any():
        objective += penalty.l1[used] @ cp.abs(coef[used])
    if (used := penalty.l2 > 0).any():
        objective += penalty.l2[used] @ cp.square(coef[used]) / 2
    if (used := np.isfinite(penalty.low)).any():
        constraints.append(coef[used] >= penalty.low[used])
    if (used := np.isfinite(penalty.high)).any():
        constraints.append(coef[used] <= penalty.high[used])
    return Formula(objective, None, tuple(constraints))


def lad(r: Any, weights: Any) -> Formula:
    """Σ weight·|r|."""
    return Formula(weights @ cp.abs(r))


def quantile(r: Any, weights: Any, tau: Any) -> Formula:
    """Σ weight·r·(tau − [r < 0])."""
    return Formula(_times(weights, tau) @ cp.pos(r) + _times(weights, 1 - tau) @ cp.neg(r))


def huber(r: Any, weights: Any, threshold: Any) -> Formula:
    """Σ weight·(inner²/2 + threshold·|r − inner|), where the best `inner` is r clipped."""
    inner = cp.Variable(r.shape, name="inner")
    return Formula(weights @ cp.square(inner) / 2 + _times(weights, threshold) @ cp.abs(r - inner))


def bpdn(r: Any, weights: Any, lam: Any) -> Formula:
    """Σ weight·((r − δ)²/2 + lam·|δ|)."""
    delta = cp.Variable(r.shape, name="delta")
    return Formula(weights @ cp.square(r - delta) / 2 + _times(weights, lam) @ cp.abs(delta), delta)


def l0(r: Any, root_weights: Any, k: Any, low: Any, high: Any, certain: Any) -> Formula:
    """Σ weight·(r − δ)², with δ between `low` and `high` on k rows and zero on the others."""
    delta = cp.Variable(r.shape, name="delta")
    outlier = cp.Variable(r.shape, name="outlier", boolean=True)
    constraints = (
        cp.sum(outlier) <= k,
        delta >= cp.multiply(low, outlier),
        delta <= cp.multiply(high, outlier),
        outlier >= certain,
    )
    return Formula(cp.sum_squares(cp.multiply(root_weights, r - delta)), delta, constraints)


def convex_formula(problem: ConvexProblem, r: Any, weights: Any, parameter: Any) -> Formula:
    """The formulation of this kind of problem, with `parameter` as its tau, threshold or lam."""
    if isinstance(problem, LAD):
        return lad(r, weights)
    for kind, formula in ((Quantile, quantile), (Huber, huber), (BPDN, bpdn)):
        if isinstance(problem, kind):
            return formula(r, weights, parameter)
    raise ValueError(f"there is no CVXPY formulation of {type(problem).__name__}")


def _times(a: Any, b: Any) -> Any:
    """a·b. A product of parameters becomes one parameter, so that the model compiles once."""
    product = cp.multiply(a, b)
    if not product.parameters():
        return product.value
    return cp.CallbackParam(lambda: product.value, product.shape, nonneg=True)
