"""`Trend.verify`: the trend beside the CVXPY model of its textbook formula."""

from dataclasses import replace
from typing import Any

import cvxpy as cp

from cvx_robust.data.validation import check_options
from cvx_robust.estimators.trends.model import Solved, TrendModel
from cvx_robust.problems.formulations import Huber, Quantile
from cvx_robust.problems.penalties import listed
from cvx_robust.solving.verification import Verification, verify


def verify_trend(model: TrendModel, solved: Solved, title: str, **options: Any) -> Verification:
    """The unknown is the trend less the model's `base`, as in the fit."""
    check_options(options, ("solvers", "options", "tol", "time_limit"), "Trend.verify")
    problem, z = cvxpy_model(model, solved.lam)
    solvers = options.pop("solvers", None) or ["CLARABEL"]  # first-order solvers stall on D
    found = verify(problem, solvers, candidates={"irls": {z: solved.answer.coef}}, **options)
    found.solutions["irls"].n_iter = solved.answer.n_iter
    return replace(found, title=f"{title}, at lam {solved.lam:.6g}")


def cvxpy_model(model: TrendModel, lam: float) -> tuple[cp.Problem, cp.Variable]:
    """The problem and its variable."""
    signal, loss, z = model.signal, model.loss, cp.Variable(model.size, name="trend")
    r = signal.y - model.base[model.sites] - z[model.sites]
    r = r if signal.sigma is None else r / signal.sigma
    if isinstance(loss, Quantile):
        costs = loss.tau * cp.pos(r) + (1 - loss.tau) * cp.neg(r)
    elif not isinstance(loss, Huber):
        costs = cp.abs(r)
    else:
        costs = (cp.square(r) if loss.is_least_squares else cp.huber(r, loss.threshold)) / 2
    total = cp.sum(costs) if signal.weights is None else signal.weights @ costs
    if z.size > model.degree + 1:
        bends = cp.diff(z, model.degree + 1) if signal.is_even else model.differences() @ z
        total += lam * (cp.norm1(bends) if model.norm == 1 else cp.sum_squares(bends) / 2)
    limits = [] if model.constraints is None else listed(model.constraints(z + model.base))
    return cp.Problem(cp.Minimize(total), limits), z
