"""The plain CVXPY model of a problem, on the data as given."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cvx_robust.data.messages import warn
from cvx_robust.exact.big_m import fitted_limits
from cvx_robust.exact.formulations import convex_formula, l0, penalised
from cvx_robust.exact.trimming import Trimming
from cvx_robust.modelling.written import Written
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.formulations import L0, ConvexProblem, Problem


class Model(NamedTuple):
    """A CVXPY problem and its variables. `delta` is the outlier vector of BPDN and L0."""

    problem: cp.Problem
    coef: cp.Variable
    delta: cp.Variable | None = None


def to_cvxpy(problem: Problem) -> Model:
    """The problem as a plain CVXPY model, to study or extend.

    Its optimal value is the least ``problem.objective(coef)``. Nothing is rescaled, so a solver can
    be far off on badly scaled data, where `solve` is not. The big-M bounds of an L0 model hold for
    that model alone: to add constraints to it, use ``solve(problem, constraints=...)``.

    Examples
    --------
    >>> from cvx_robust.problems.formulations import LAD
    >>> model = to_cvxpy(LAD([[1.0], [1.0], [1.0]], [1.0, 2.0, 10.0]))
    >>> print(f"{model.problem.solve(solver='CLARABEL'):.4f} at {model.coef.value[0]:.4f}")
    9.0000 at 2.0000
    """
    coef = cp.Variable(problem.rows.p, name="coef")
    r, weights = problem.y - problem.X @ coef, problem.rows.whole().row_weights()
    if isinstance(problem, ConvexProblem):
        formula = convex_formula(problem, r, weights, next(iter(problem.parameters.values()), None))
    else:
        assert isinstance(problem, L0)
        low, high = _delta_limits(problem)
        formula = l0(r, np.sqrt(weights), problem.k, low, high, certain=0)
    objective, constraints = formula.objective, formula.constraints
    if problem.penalty is not None:
        cost, _, bounds = penalised(problem.penalty, coef)
        objective, constraints = objective + cost, constraints + bounds
    if problem.side is not None:
        _, cost, limits, _ = Written.of_side(problem.side, coef)
        objective, constraints = objective + cost, (*constraints, *limits)
    model = cp.Problem(cp.Minimize(objective), list(constraints))
    return Model(model, coef, formula.delta)


def _delta_limits(problem: L0) -> tuple[Floats, Floats]:
    trimming = Trimming(problem)
    fit = trimming.pilot(problem.k)
    limits = fitted_limits(trimming.Q, fit.residuals, fit.kept, fit.rss)
    if not limits.valid:
        message = "no valid big-M bound is known for this problem: the model may miss the optimum"
        warn(message)
    ends = np.zeros((2, problem.rows.n))
    ends[:, trimming.used] = (fit.residuals - [limits.high, limits.low]) / trimming.root_weights
    return np.minimum(ends[0], 0), np.maximum(ends[1], 0)
