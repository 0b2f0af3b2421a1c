"""Huber's proposal 2: the coefficients and the scale as one convex problem."""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from cvx_robust.data.validation import number_in
from cvx_robust.exact import pilot
from cvx_robust.exact.solvers import Runner
from cvx_robust.exact.window import RADIUS
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.whitening import basis_of
from cvx_robust.problems.formulations import checked_rows
from cvx_robust.problems.results import Answer
from cvx_robust.problems.status import Status

_TOLERANCE = 1e-9  # on the estimating equations, relative to their terms
_MAX_ROUNDS = 40


def solve_proposal2(
    X: Any, y: Any, weights: Any, c: float, dof: float, solver: str, **options: Any
) -> tuple[Answer, float]:
    """Minimise Σ weights·s·ρ(r/s) + dof·β·s/2 over coef and s ≥ 0, and return both.

    ρ is Huber's loss with threshold c, and β = E min(Z², c²) for a standard normal Z. At the
    optimum Σ weights·ψ(r/s)·x = 0 and Σ weights·min(r², (c·s)²) = dof·β·s².
    """
    c, dof = number_in(c, "c"), number_in(dof, "dof")
    data = checked_rows(X, y, weights).whole()
    data = data.take(np.flatnonzero(data.row_weights() > 0))
    mean_weight = data.row_weights().mean()
    weights, budget = data.row_weights() / mean_weight, dof * _clipped_variance(c) / mean_weight
    basis, runner = basis_of(data.X, weights), Runner(solver, **options)
    Q = pilot.whitened(basis, data.X)
    coef, s, polish = basis.T @ pilot.pilot_step(Q, data.y, weights), 0.0, None
    r = data.y - data.X @ coef
    scale = float(np.median(np.abs(r)) or np.abs(r).mean() or 1.0)
    for _ in range(_MAX_ROUNDS):
        r, rounding = pilot.rounded_residuals(data.X, data.y, coef)
        noise = float(np.median(rounding))
        reach = RADIUS * (1 + c)
        target = np.where(np.abs(r) > rounding + noise, r / scale, 0.0).clip(-reach, reach)
        b, size, program = _program(Q, target, weights, c, budget)
        outcome = runner.run(program, burst=5000)
        if not outcome.has_point:
            break
        step, s = np.asarray(b.value), max(float(np.asarray(size.value)), 0.0)
        margin = (target - Q @ step) * np.sign(target) - c * s
        crossed = (margin[np.abs(target) == reach] < 1).any()
        exact, exact_s = _polished(Q, target, weights, c, budget, step, s)
        stationary = _is_stationary(Q, target - Q @ exact, weights, c, budget, exact_s)
        if stationary:
            polish = float(max(np.abs(Q @ (exact - step)).max(), abs(exact_s - s)) / exact_s)
            stationary = polish <= pilot.MAX_POLISH
        # At s = 0 the equations only ask that enough rows fit exactly.
        vanished = outcome.status == cp.OPTIMAL and s < 1e-6 and not stationary
        settled = np.abs(Q @ step).max() < 1e-6 and not target[np.abs(target) < 1e-3].any()
        if vanished and settled and not crossed and c * c * (weights @ (target != 0)) <= budget:
            return Answer(coef, Status.CONVERGED, runner.n_iter, basis.collinear()), 0.0
        finished, coef = (coef + scale * (basis.T @ each) for each in (exact, step))
        if stationary and not crossed and exact_s > 1e-3:
            found = Answer(finished, Status.CONVERGED, runner.n_iter, basis.collinear())
            return found._replace(polish=polish, raw_coef=coef), scale * exact_s
        s *= scale
        if runner.limit_reached():
            break
        scale = max(scale * RADIUS, s) if crossed else max(s, scale * 1e-4, noise)
    return runner.failed(Answer(coef, Status.FAILED, runner.n_iter, basis.collinear()), outcome), s


def _clipped_variance(c: float) -> float:
    tails = math.erfc(c / math.sqrt(2))
    return 1 - tails + c * c * tails - c * math.sqrt(2 / math.pi) * math.exp(-c * c / 2)


def _program(
    Q: Matrix, y: Floats, weights: Floats, c: float, budget: float
) -> tuple[cp.Variable, cp.Variable, cp.Problem]:
    b, s, inner = cp.Variable(Q.shape[1], name="b"), cp.Variable(name="s"), cp.Variable(len(y))
    inside = len(y) * cp.quad_over_lin(cp.multiply(np.sqrt(weights / len(y)), inner), s)
    outside = 2 * c * weights @ cp.abs(y - Q @ b - inner)
    return b, s, cp.Problem(cp.Minimize(inside + outside + budget * s))


def _polished(
    Q: Matrix, y: Floats, weights: Floats, c: float, budget: float, b: Floats, s: float
) -> tuple[Floats, float]:
    """The exact answer if the solver has put each row on the right side of the threshold."""
    r = y - Q @ b
    inside = weights * (np.abs(r) <= c * s)
    outside = (weights - inside) * c * np.sign(r)
    inverse = pilot.inverse_gram(Q, inside)
    b, drift = b + inverse @ (Q.T @ (inside * r)), inverse @ (Q.T @ outside)
    room = budget - c * np.abs(outside).sum() - inside @ (Q @ drift) ** 2
    s = math.sqrt(inside @ (y - Q @ b) ** 2 / room) if room > 0 else 0.0
    return b + s * drift, s


def _is_stationary(
    Q: Matrix, r: Floats, weights: Floats, c: float, budget: float, s: float
) -> bool:
    if not s > 0:
        return False
    psi = (r / s).clip(-c, c)
    balanced = np.abs(Q.T @ (weights * psi)).max() <= _TOLERANCE * weights.sum()
    return bool(balanced and abs(weights @ psi**2 - budget) <= _TOLERANCE * budget)
