"""The search for a proof that a conic model has no optimum."""

import cvxpy as cp
import numpy as np
from scipy.sparse import diags_array, vstack
from scipy.sparse.linalg import lsmr

from cvx_robust.exact.conic import ConicModel, Translation, violation
from cvx_robust.exact.formulations import loss_term
from cvx_robust.exact.solvers import Runner
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.problems.cones import ConicForm, Referee
from cvx_robust.problems.formulations import ConvexProblem

_NOISE = 1e-8  # of the largest entry of a solver's ray: what stands for a zero
_LEVEL = 1e-6  # of its terms: a sum that a solver means to be zero
_STEEPEST = 1e6  # of the cost's slope: a loss this steep is as good as a wall
_MENDED = 1e-12  # of a ray's imbalance: what one round of mending may leave
_ROUNDS = 4


def refuse_impossible(
    problem: ConvexProblem | None,
    form: ConicForm,
    units: Floats,
    source: Translation,
    referee: Referee,
) -> Floats:
    """Raise an error if the referee accepts a ray that shows the model to have no optimum.

    The problem, if any, adds its loss to the cost. `units` are those of the first variables.
    `source` names the culprits. Returns the x that came nearest to meeting the constraints.
    """
    T = diags_array(units).tocsr()
    x = np.zeros(len(form.c))
    for _ in range(_ROUNDS):
        if not (scale := violation(form, T, x)):
            break
        x, z = _least_violation(ConicModel(form, T, cp.Variable(len(units)), x, scale))
        if z is not None and referee.is_infeasible(form, x, z):
            raise source.infeasible(z)
    ray = _steepest_ray(problem, ConicModel(form, T, cp.Variable(len(units)), 0 * x, np.inf))
    if ray is not None and referee.is_unbounded(problem, form, x, ray):
        raise source.unbounded(ray)
    return x


def _least_violation(model: ConicModel) -> tuple[Floats, Floats | None]:
    """The x whose worst row is least violated. If one still is, the multipliers are a ray."""
    cones, worst = model.form.cones, cp.Variable()
    misses = cp.Variable(len(model.factors))
    is_equation = np.arange(misses.size) < cones.zero
    slack = model.slack + worst * cones.interior() + cp.multiply(is_equation, misses)
    limits = [cp.abs(misses) <= worst] if cones.zero else [worst >= -1, misses == 0]
    program = cp.Problem(
        cp.Minimize(worst + 0 * cp.sum(model.v)), model.constraints(slack) + limits
    )
    if not Runner("CLARABEL").run(program).has_point:
        return model.centre, None
    z = model.multipliers()
    if z is not None:
        z = _in_null_space(model.form.G.T, model.factors * cleaned(z))
    return model.point(), z


def _steepest_ray(problem: ConvexProblem | None, model: ConicModel) -> Floats | None:
    """The direction in which the objective falls fastest in the end. `model` has no constants."""
    form, v = model.form, model.v
    cost = form.c @ model.S
    if not cost.any():
        return None
    unit = np.abs(cost).max()
    slope = cost / unit @ v
    if problem is not None:
        loss, p = loss_term(problem), problem.rows.p
        r = -(problem.X @ model.S[:p, :p]) @ v[:p]
        ends = np.outer([loss.high, -loss.low], problem.rows.whole().row_weights())
        above, below = np.minimum(ends / unit, _STEEPEST)
        slope = above @ cp.pos(r) + below @ cp.neg(r) + slope
    constraints = [*model.constraints(), v >= -1, v <= 1]
    if form.P.count_nonzero():
        curvature = form.P @ model.S
        constraints.append(curvature / abs(curvature).max() @ v == 0)
    if not Runner("CLARABEL").run(cp.Problem(cp.Minimize(slope), constraints)).has_point:
        return None
    ray = model.S @ cleaned(np.asarray(v.value))
    is_level = np.abs(form.G @ ray) <= _LEVEL * (abs(form.G) @ np.abs(ray))
    return _in_null_space(vstack([form.G[np.flatnonzero(is_level)], form.P]), ray)


def _in_null_space(A: Matrix, ray: Floats) -> Floats:
    """The ray with the least relative changes that make A·ray zero to rounding, if some do."""
    for _ in range(_ROUNDS):
        terms = abs(A) @ np.abs(ray)
        shares = diags_array(1 / np.where(terms, terms, 1.0)) @ A @ diags_array(ray)
        kept = 1 - lsmr(shares, shares.sum(axis=1), atol=_MENDED, btol=_MENDED, maxiter=1000)[0]
        ray = ray * np.where(kept > _LEVEL, kept, 0.0)
    return ray


def cleaned(ray: Floats) -> Floats:
    """Without the entries that stand for zeros."""
    return np.where(np.abs(ray) > _NOISE * np.abs(ray).max(initial=0.0), ray, 0.0)
