"""Huber's proposal 2: the coefficients and the scale as one convex problem."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvx_robust.data.rows import Block
from cvx_robust.data.validation import number_in
from cvx_robust.exact.local import RADIUS
from cvx_robust.exact.pilot import Standardised, inverse_gram, rounded_residuals
from cvx_robust.exact.rounds import MAX_POLISH, Finish, Round, solve_in_rounds
from cvx_robust.exact.solvers import Runner
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.problems.results import Answer

_TOLERANCE = 1e-9  # on the estimating equations, relative to their terms
_ZERO = 1e-6  # of a round's scale: a step or an s that the solver means to be zero
_RESOLVED = 1e-3  # of a round's scale: an s or a residual that the solver can tell from zero
_FINEST_ZOOM = 1e-4  # of a round's scale: the next one, where s has vanished
_MAX_ROUNDS = 40


def solve_proposal2(
    X: Any, y: Any, weights: Any, c: float, dof: float, solver: str, **options: Any
) -> tuple[Answer, float]:
    """Minimise Σ weights·s·ρ(r/s) + dof·β·s/2 over coef and s ≥ 0, and return both.

    ρ is Huber's loss with threshold c, and β = E min(Z², c²) for a standard normal Z. At the
    optimum Σ weights·ψ(r/s)·x = 0 and Σ weights·min(r², (c·s)²) = dof·β·s².
    """
    rows, runner = Standardised(Block(X, y, weights), np.ones(len(y))), Runner(solver, **options)
    budget = number_in(dof, "dof") * _clipped_variance(c) / rows.mean_weight
    rounds = _rounds(rows, _Joint(rows.Q, rows.weights, c, budget), runner)
    found = solve_in_rounds(rounds, _MAX_ROUNDS, runner, np.append(rows.pilot, 0.0))
    coef, s = found.coef[:-1], float(found.coef[-1])
    return found._replace(coef=coef, collinear=rows.collinear, raw_coef=None, author=None), s


def _clipped_variance(c: float) -> float:
    tails = math.erfc(c / math.sqrt(2))
    return 1 - tails + c * c * tails - c * math.sqrt(2 / math.pi) * math.exp(-c * c / 2)


class _Joint(NamedTuple):
    """The problem in b and s for a response y, where `budget` is dof·β."""

    Q: Matrix
    weights: Floats
    c: float
    budget: float

    def program(self, y: Floats) -> tuple[Any, Any, cp.Problem]:
        b, s = cp.Variable(self.Q.shape[1], name="b"), cp.Variable(name="s")
        inner = cp.Variable(len(y))
        inside = len(y) * cp.quad_over_lin(cp.multiply(np.sqrt(self.weights / len(y)), inner), s)
        outside = 2 * self.c * self.weights @ cp.abs(y - self.Q @ b - inner)
        return b, s, cp.Problem(cp.Minimize(inside + outside + self.budget * s))

    def polished(self, y: Floats, b: Floats, s: float) -> tuple[Floats, float]:
        """The exact answer if the solver has put each row on the right side of the threshold."""
        Q, weights, c, budget = self
        r = y - Q @ b
        inside = weights * (np.abs(r) <= c * s)
        outside = (weights - inside) * c * np.sign(r)
        inverse = inverse_gram(Q, inside)
        b, drift = b + inverse @ (Q.T @ (inside * r)), inverse @ (Q.T @ outside)
        room = budget - c * np.abs(outside).sum() - inside @ (Q @ drift) ** 2
        s = math.sqrt(inside @ (y - Q @ b) ** 2 / room) if room > 0 else 0.0
        return b + s * drift, s

    def is_stationary(self, y: Floats, b: Floats, s: float) -> bool:
        Q, weights, c, budget = self
        psi = ((y - Q @ b) / s).clip(-c, c)
        balanced = np.abs(Q.T @ (weights * psi)).max() <= _TOLERANCE * weights.sum()
        return bool(balanced and abs(weights @ psi**2 - budget) <= _TOLERANCE * budget)

    def fits_exactly(self, y: Floats, b: Floats) -> bool:
        """Whether b = 0 is optimal at s = 0, where the equations only ask that enough rows fit."""
        settled = np.abs(self.Q @ b).max() < _ZERO and not y[np.abs(y) < _RESOLVED].any()
        return bool(settled and self.c**2 * (self.weights @ (y != 0)) <= self.budget)


def _rounds(rows: Standardised, joint: _Joint, runner: Runner) -> Iterator[Round]:
    """Each point is the coefficients and then the scale."""
    coef, reach = rows.pilot, RADIUS * (1 + joint.c)
    sizes = np.abs(rows.residuals(coef))
    scale = float(np.median(sizes) or sizes.mean() or 1.0)
    while True:
        r, rounding = rounded_residuals(rows.X, rows.y, coef)
        noise = float(np.median(rounding))
        y = np.where(np.abs(r) > rounding + noise, r / scale, 0.0).clip(-reach, reach)
        move, size, program = joint.program(y)
        if not (run := runner.run(program, burst=5000)).has_point:
            return
        b, s = move.value, max(float(size.value), 0.0)
        margin = (y - rows.Q @ b) * np.sign(y) - joint.c * s
        crossed = (margin[np.abs(y) == reach] < 1).any()

        exact, exact_s = joint.polished(y, b, s)
        polish, finishes = math.inf, []
        if exact_s > 0 and joint.is_stationary(y, exact, exact_s):
            polish = float(max(np.abs(rows.Q @ (exact - b)).max(), abs(exact_s - s)) / exact_s)
        if run.solved and s < _ZERO and polish > MAX_POLISH and joint.fits_exactly(y, b):
            finishes = [Finish(np.append(coef, 0.0))]
        elif polish < math.inf and exact_s > _RESOLVED:
            finishes = [Finish(np.append(coef + scale * (rows.T @ exact), scale * exact_s), polish)]
        coef, s = coef + scale * (rows.T @ b), scale * s
        yield Round(np.append(coef, s), [] if crossed else finishes)
        scale = max(scale * RADIUS, s) if crossed else max(s, scale * _FINEST_ZOOM, noise)
