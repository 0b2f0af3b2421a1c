"""Users' own constraints and penalties."""

import warnings

import cvxpy as cp
import numpy as np
import pytest

import cvx_robust as cr
from cvx_robust import ConvergenceWarning, solve, to_cvxpy
from cvx_robust.problems.formulations import LAD, Quantile
from cvx_robust.problems.status import Status
from cvx_robust.tuning.defaults import BPDN, Huber

pytestmark = pytest.mark.filterwarnings("error", "ignore::cvx_robust.CollinearityWarning")
each_solver = pytest.mark.parametrize("solver", ["SCS", "OSQP", "CLARABEL"])


def data(outlier=30.0, n=51):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 3))])
    y = X @ [1.0, 2.0, -1.0, 0.5] + rng.normal(size=n)
    y[:6] += outlier
    return X, y


def plain(problem, constraints=lambda coef: [], penalty=lambda coef: 0):
    model = to_cvxpy(problem)
    objective = cp.Minimize(model.problem.objective.expr + penalty(model.coef))
    extended = cp.Problem(objective, model.problem.constraints + constraints(model.coef))
    extended.solve(solver="CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-10)
    return model.coef.value


def solved(problem, solver, **side):
    answer = solve(problem, solver, **side)
    assert answer.status == Status.CONVERGED
    return answer.coef


@each_solver
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_simplex_in_any_units_with_fill_values(solver, unit):
    def simplex(total):
        return lambda coef: [coef[1:] >= 0, cp.sum(coef[1:]) == total, coef <= 1e12 * total]

    expected = plain(LAD(*data()), lambda coef: simplex(1)(coef)[:2])
    X, y = data(1e30)
    coef = solved(LAD(X, unit * y), solver, constraints=simplex(unit))
    np.testing.assert_allclose(coef / unit, expected, atol=1e-6)


@each_solver
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_total_variation_in_any_units(solver, unit):
    expected = plain(BPDN(*data(), 1.0, l2=0.3), penalty=lambda coef: 9 * cp.tv(coef))
    X, y = data(1e6)
    coef = solved(BPDN(X, unit * y, unit, l2=0.3), solver, penalty=lambda c: 9 * unit * cp.tv(c))
    np.testing.assert_allclose(coef / unit, expected, atol=1e-6)


@each_solver
def test_a_constraint_that_drags_the_fit_past_the_outliers(solver):
    problem, side = Quantile(*data(100.0), 0.3), {"constraints": lambda coef: [coef[1] >= 5000]}
    np.testing.assert_allclose(solved(problem, solver, **side), plain(problem, **side), rtol=1e-6)


@each_solver
def test_constraints_see_null_directions(solver):
    X, y = np.ones((5, 2)), np.arange(5.0)
    coef = solved(LAD(X, y), solver, constraints=lambda coef: coef[0] == 7)
    np.testing.assert_allclose(coef, [7, -5], atol=1e-7)


@pytest.mark.parametrize("solver", ["SCS", "CLARABEL"])
def test_cones_and_variables_of_ones_own(solver):
    problem, radius = Huber(*data(), 1.0), cp.Variable()
    expected = plain(problem, lambda coef: [cp.norm(coef) <= 1])
    for ball in (
        lambda coef: [cp.norm(coef) <= 1],
        lambda coef: [cp.sum_squares(coef) <= 1],
        lambda coef: [cp.SOC(radius, coef), radius <= 1],
    ):
        np.testing.assert_allclose(solved(problem, solver, constraints=ball), expected, atol=1e-5)


def test_a_steep_penalty_is_not_mistaken_for_an_unbounded_one():
    X, y = data()
    coef = solved(Huber(X, y, 1e9), "CLARABEL", penalty=lambda coef: -1e6 * coef[0])
    np.testing.assert_allclose(coef, np.linalg.solve(X.T @ X, X.T @ y + [1e6, 0, 0, 0]), rtol=1e-7)


@each_solver
@pytest.mark.parametrize(
    ("side", "message"),
    [
        ({"constraints": lambda coef: [coef[0] >= 1, coef[0] <= 0]}, "infeasible"),
        ({"penalty": lambda coef: -1e3 * coef[0]}, "unbounded"),
        ({"constraints": lambda coef: [cp.norm(coef) >= 1]}, "constraint 0 is not convex"),
        ({"penalty": lambda coef: -cp.norm1(coef)}, "penalty is not convex"),
        ({"penalty": cp.abs}, "one scalar"),
        ({"constraints": lambda coef: [True]}, "not a CVXPY constraint"),
        ({"constraints": []}, "must be a function"),
    ],
)
def test_plain_messages(solver, side, message):
    with pytest.raises(ValueError, match=message):
        solve(LAD(*data()), solver, **side)


def test_osqp_refuses_a_cone():
    with pytest.raises(ValueError, match=r"not a quadratic program: choose from .*SCS"):
        solve(LAD(*data()), "OSQP", constraints=lambda coef: [cp.norm(coef) <= 1])


def test_an_unfinished_solve_is_not_converged():
    with pytest.warns(ConvergenceWarning):
        answer = solve(LAD(*data()), "SCS", constraints=lambda coef: [coef >= 0], max_iter=5)
    assert answer.status == Status.ITERATION_LIMIT


def test_penalty_value():
    problem, fixed = LAD(np.eye(3), [1, 4, 2]), {"constraints": lambda coef: [coef == [1, 4, 2]]}
    assert solve(problem, penalty=cp.tv, **fixed).objective == pytest.approx(5, abs=1e-9)
    assert solve(problem, **fixed).objective == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("solver", ["HIGHS", "SCIP"])
def test_solvers_that_take_bounds_on_variables(solver):
    differences = np.diff(np.eye(4), axis=0)
    side = {
        "penalty": lambda coef: cp.norm1(3 * (differences @ coef)),
        "constraints": lambda coef: [cp.abs(coef) <= 1.5],
    }
    problem = LAD(*data())
    np.testing.assert_allclose(solved(problem, solver, **side), plain(problem, **side), atol=1e-6)


def river(n=60):
    noise = np.random.default_rng(0).normal(size=n)
    return np.round(np.where(np.arange(n) < 20, 1100, 850) + 130 * noise)


@pytest.mark.parametrize("solver", ["CLARABEL", "HIGHS"])
@pytest.mark.parametrize(("order", "lam"), [(1, 3), (2, 3), (2, 100)])
@pytest.mark.parametrize("kind", [LAD, lambda X, y: Huber(X, y, 10.0)])
def test_denoising_with_as_many_coefficients_as_rows(kind, order, lam, solver):
    def penalty(coef):
        return lam * cp.norm1(cp.diff(coef, order))

    problem = kind(np.eye(60), river())
    best = plain(problem, penalty=penalty)
    solution = solve(problem, solver, penalty=penalty)
    assert solution.objective == pytest.approx(problem.objective(best) + penalty(best).value, 1e-8)


def test_a_lasso_on_an_exact_fit():
    X = np.column_stack([np.ones(30), np.arange(30) / 30])
    y = X @ [1, 2] + 50 * (np.arange(30) == 3)
    found = solve(LAD(X, y), penalty=lambda coef: 20 * cp.norm1(coef))
    assert found.objective == pytest.approx(solve(LAD(X, y, l1=20)).objective, rel=1e-8)


@pytest.mark.parametrize("solver", ["HIGHS", "SCIP"])
def test_nested_atoms_get_no_wrong_bounds(solver):
    problem = LAD(np.column_stack([np.ones(5), np.arange(5.0)]), -np.arange(5.0))
    found = solve(problem, solver, penalty=lambda c: 20 * cp.maximum(cp.abs(c[0]) + c[1], -5))
    assert found.objective == pytest.approx(-60)


@pytest.mark.parametrize("solver", ["SCS", "CLARABEL"])
@pytest.mark.parametrize(
    "side",
    [
        {"penalty": lambda c: -9 * cp.sum(cp.entr(c))},
        {"penalty": lambda c: 9 * cp.log_sum_exp(c)},
        {"penalty": lambda c: 9 * cp.norm(c[:2]) + 9 * cp.norm(c[1:])},
        {"penalty": lambda c: 9 * cp.sum(cp.huber(c, 0.5))},
        {"penalty": lambda c: cp.quad_form(c, np.eye(4) + 2)},
        {"penalty": lambda c: 9 * cp.normNuc(cp.reshape(c, (2, 2), order="F"))},
        {"constraints": lambda c: [cp.PowCone3D(c[0], c[3], c[1], 0.3)]},
        {"constraints": lambda c: [cp.square(c) <= 0.5, c <= np.inf]},
    ],
)
def test_every_kind_of_cone(solver, side):
    problem = Huber(*data(), 1.0)
    np.testing.assert_allclose(solved(problem, solver, **side), plain(problem, **side), atol=2e-4)


@pytest.mark.parametrize(
    "constraints",
    [
        lambda c: [cp.norm(c) <= 1, c[0] >= 2],
        lambda c: [cp.sum(c) == 1, c >= 0.25 + 1e-6],
        lambda c: [c[1] >= 1e9 + 1e3, c[1] <= 1e9],
        lambda c: [0 * c[0] >= 1],
    ],
)
def test_infeasibility_is_proved_by_a_ray(constraints):
    with pytest.raises(ValueError, match="infeasible"):
        solve(LAD(*data()), constraints=constraints)


def test_a_feasible_set_of_one_point_is_not_called_empty():
    found = solve(LAD(*data(), l2=1.0), constraints=lambda c: [cp.sum(c) == 1, c >= 0.25])
    np.testing.assert_allclose(found.coef, 0.25, atol=1e-7)


def test_a_penalty_on_variables_of_ones_own_is_in_the_objective():
    problem, size = LAD(*data()), cp.Variable(4)
    found = solve(
        problem, penalty=lambda c: 5 * cp.sum(size), constraints=lambda c: [cp.abs(c) <= size]
    )
    assert found.objective == pytest.approx(solve(LAD(*data(), l1=5)).objective, rel=1e-8)


@pytest.mark.parametrize(
    "clock", [(1.7e12, 1.0), (1.7e15, 1000.0), (1.7e15, 100.0), (1.7e9, 0.025)]
)
def test_rows_of_a_clock_are_not_taken_for_parallel(clock):
    k = np.arange(40.0)
    X, y = np.column_stack([k**0, clock[0] + clock[1] * k]), k / 8 + 0.1 * np.sin(k)
    for options in ({}, {"max_iter": 2}):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cr.ConvergenceWarning)
            found = cr.solve(
                cr.LAD(X, y), constraints=lambda c: [X[0] @ c <= 0, X[-1] @ c >= 6], **options
            )
            bounded = cr.solve(
                cr.LAD(X, y),
                constraints=lambda c: [X[0] @ c >= 0, X[-1] @ c <= 6],
                penalty=lambda c: -1e5 * clock[1] * c[1],
                **options,
            )
        assert options or found.objective == pytest.approx(19.1037, abs=0.05)
        assert options or bounded.coef[1] * clock[1] == pytest.approx(6 / 39, rel=0.01)
    with pytest.raises(ValueError, match="infeasible"):
        cr.solve(cr.LAD(X, y), constraints=lambda c: [X[0] @ c <= 0, X[0] @ c >= 6])


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        (lambda c: c[0] == np.nan, "NaN"),
        (lambda c: c <= np.array([1, np.nan]), "NaN"),
        (lambda c: c[0] == np.inf, "infeasible"),
        (lambda c: c[0] <= -np.inf, "infeasible"),
    ],
)
def test_limits_that_are_not_finite_are_not_dropped(constraint, cause):
    k = np.arange(40.0)
    with pytest.raises(ValueError, match=cause):
        cr.solve(cr.LAD(np.column_stack([k**0, k]), np.sin(k)), constraints=constraint)
