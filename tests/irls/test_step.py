"""Newton's method needs nothing of a design but its `Step`."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import solveh_banded

from cvx_robust.irls import newton
from cvx_robust.irls.softened_rows import LINES, fill
from cvx_robust.irls.step import cholesky_step


class BandedStep:
    """The design of a denoising model: the identity above first differences."""

    def fitted(self, b, out):
        out[:] = np.r_[b, np.diff(b)]

    def moments(self, u, out):
        out[:] = u[: len(out)] - np.diff(u[len(out) :], prepend=0.0, append=0.0)

    def factorise(self, weights, afresh, H, stand_in):
        own, linked = np.split(weights, [(len(weights) + 1) // 2])
        self.bands = np.array([np.r_[0.0, -linked], own + np.r_[linked, 0] + np.r_[0, linked]])
        return 0

    def solve(self, g, out):
        out[:] = solveh_banded(self.bands, g)


def test_a_banded_step_solves_total_variation():
    n, lam = 200, 3.0
    y = np.repeat([0.0, 4.0, 1.0, 2.0], n // 4) + np.random.default_rng(0).normal(size=n)
    table, b = np.empty((LINES, 2 * n - 1)), np.zeros(n)
    differences = np.outer([0.0, 1.0, -lam, lam, 0.0], np.ones(n - 1))
    fill(table, y, np.empty(0), (-1e3, 1e3, 1.0), differences)
    work = newton.Work(table, np.empty((0, 0)), n, 1.0, 1e-6, b, *np.zeros((4, n)))
    status, _, _ = newton.newton(BandedStep(), work, newton.Limits(-1, np.inf, 1000))

    z = cp.Variable(n)
    model = cp.Problem(cp.Minimize(cp.sum_squares(y - z) / 2 + lam * cp.tv(z)))
    least = model.solve(solver="CLARABEL")
    assert status == newton.OPTIMAL
    assert ((y - b) ** 2).sum() / 2 + lam * np.abs(np.diff(b)).sum() == pytest.approx(least, 1e-7)


def test_an_updated_factorisation_equals_a_fresh_one():
    random = np.random.default_rng(0)
    Qt, weights, g = random.normal(size=(4, 90)), random.random(90), random.normal(size=4)
    step, H, x = cholesky_step(Qt), np.diag([1.0, 2.0, 0.0, 0.0]), np.empty(4)
    step.factorise(weights, True, H, np.inf)
    weights[:5] = 0.0
    assert step.factorise(weights, False, H, np.inf) == 0
    step.solve(g, x)
    np.testing.assert_allclose(((Qt * weights) @ Qt.T + H) @ x, g)
