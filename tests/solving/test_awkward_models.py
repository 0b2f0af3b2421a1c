"""CVXPY models whose structure or data once misled the fast side."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog

import cvx_robust as cr

pytestmark = pytest.mark.filterwarnings("error::cvx_robust.ConvergenceWarning")


def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 4))
    return X, X @ [1, 2, 3, 4] + rng.normal(size=60), cp.Variable(4, name="x")


def clarabel(objective, constraints=()):
    model = cp.Problem(objective, list(constraints))
    return model.solve("CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9)


def test_a_transport_plan_costs_what_the_simplex_method_finds():
    rng = np.random.default_rng(0)
    costs, (supply, demand) = rng.random((30, 30)), rng.dirichlet(np.ones(30), 2)
    plan = cp.Variable((30, 30), nonneg=True)
    limits = [cp.sum(plan, 1) == supply, cp.sum(plan, 0) == demand]
    solution = cr.solve(cp.Problem(cp.Minimize(cp.sum(cp.multiply(costs, plan))), limits))
    sums = np.vstack([np.kron(np.eye(30), np.ones(30)), np.kron(np.ones(30), np.eye(30))])
    expected = linprog(costs.ravel(), A_eq=sums, b_eq=np.r_[supply, demand])
    assert (solution.solver, solution.converged) == ("irls", True)
    assert solution.objective == pytest.approx(expected.fun, rel=1e-9)
    np.testing.assert_allclose(plan.value.ravel(), expected.x, atol=1e-9)


def test_a_penalty_about_the_mean_stays_on_the_fast_side():
    y, x, mean = np.random.default_rng(0).normal(3, 1, 400), cp.Variable(400), cp.Variable()
    loss = cp.sum_squares(x - y)
    solution = cr.solve(cp.Problem(cp.Minimize(loss + cp.norm1(x - cp.mean(x)))))
    expected = clarabel(cp.Minimize(loss + cp.norm1(x - mean)), [mean == cp.mean(x)])
    assert (solution.solver, solution.converged) == ("irls", True)
    assert solution.objective == pytest.approx(expected, rel=1e-8)


def test_the_saddle_of_an_indefinite_form_is_not_called_optimal():
    x = cp.Variable(4)
    form = cp.quad_form(x, cp.psd_wrap(np.diag([1, 1, 1, -1e-3])))
    model = cp.Problem(cp.Minimize(form + cp.sum(x[:3])), [cp.abs(x) <= 1])
    with pytest.warns(cr.ConvergenceWarning):
        solution = cr.solve(model)
    assert not solution.converged
    assert "not semidefinite" in solution.fallback
    assert model.status != "optimal"


def test_complex_data_go_to_a_conic_solver():
    X, y, x = data()
    Z = X + 1j * X[::-1]
    solution = cr.solve(cp.Problem(cp.Minimize(cp.sum_squares(y - Z @ x))))
    expected = np.linalg.lstsq(np.vstack([Z.real, Z.imag]), np.r_[y, 0 * y])[0]
    assert (solution.solver, solution.converged) == ("CLARABEL", True)
    assert "complex" in solution.fallback
    np.testing.assert_allclose(x.value, expected, atol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        cp.sum_squares,
        lambda r: cp.sum(0.3 * cp.pos(r) + 0.7 * cp.neg(r)),
        lambda r: cp.sum(cp.maximum(0.3 * r, -0.7 * r)),
    ],
    ids=["squares", "quantile by parts", "quantile by maximum"],
)
def test_verify_agrees_on_a_model_without_constraints(loss):
    X, y, x = data()
    assert cr.verify(cp.Problem(cp.Minimize(loss(y - X @ x)))).verdict == "agree"


@pytest.mark.xfail(cp.__version__ == "1.7.1", strict=True, reason="this CVXPY has no empty slices")
def test_an_empty_constraint_changes_nothing():
    X, y, x = data()
    objective = cp.Minimize(cp.norm1(y - X @ x))
    solution = cr.solve(cp.Problem(objective, [x[4:] >= 0]))
    assert (solution.solver, solution.converged) == ("irls", True)
    assert solution.objective == pytest.approx(clarabel(objective), rel=1e-8)


@pytest.mark.parametrize("cost", [1e-12, 1e-15, 1e-18])
def test_a_tiny_cost_on_a_free_variable_is_unbounded(cost):
    (X, y, x), free = data(), cp.Variable(name="free")
    with pytest.raises(cr.UnboundedError, match="free"):
        cr.solve(cp.Problem(cp.Minimize(cp.norm1(y - X @ x) + cost * free)))


@pytest.mark.parametrize("options", [{}, {"solver": "irls"}], ids=["default", "irls"])
def test_a_time_limit_stops_the_fast_side_and_is_reported(options):
    X, y, x = data()
    model = cp.Problem(cp.Minimize(cp.norm1(y - X @ x)), [cp.sum(x) == 1])
    with pytest.warns(cr.ConvergenceWarning, match="time limit"):
        solution = cr.solve(model, time_limit=1e-9, **options)
    assert (solution.solver, solution.converged) == ("irls", False)
    assert "time limit" in solution.status
    assert model.status != "optimal"
