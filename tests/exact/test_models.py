"""Users' own CVXPY models on the exact side, against closed forms and other solvers."""

import clarabel
import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solvers.solving_chain import SolvingChain
from scipy.optimize import linprog, nnls

import cvx_robust as cr
from cvx_robust.certificates import conic as referee
from cvx_robust.exact import solve_model
from cvx_robust.problems.formulations import BPDN, LAD, Huber, Quantile
from cvx_robust.problems.impossible import InfeasibleError, UnboundedError
from cvx_robust.problems.status import Status

pytestmark = pytest.mark.filterwarnings("error")
each_unit = pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
each_solver = pytest.mark.parametrize("solver", ["CLARABEL", "SCS", "HIGHS", "OSQP"])

RNG = np.random.default_rng(0)
A, B, C = RNG.normal(size=(20, 4)), RNG.normal(size=20), np.array([1.0, -2.0, 2.0, 4.0])
SYMMETRIC = A[:4] + A[:4].T
# The objective, the constraints and the optimum, in the unit u.
CLOSED_FORMS = {
    "norm": lambda x, u: (cp.Minimize(cp.norm(x - u * C)), [x >= 0], 2 * u),
    "ball": lambda x, u: (cp.Maximize(C @ x), [cp.sum_squares(x) <= u**2], 5 * u),
    "squares": lambda x, u: (cp.Minimize(cp.norm1(x - u * C)), [cp.square(x) <= u**2], 5 * u),
    "entropy": lambda x, u: (cp.Maximize(cp.sum(cp.entr(x))), [cp.sum(x) == u], u * np.log(4 / u)),
    "logs": lambda x, u: (cp.Maximize(cp.sum(cp.log(x))), [cp.sum(x) <= u], 4 * np.log(u / 4)),
    "log_sum_exp": lambda x, u: (cp.Minimize(cp.log_sum_exp(x / u)), [cp.sum(x) == 0], np.log(4)),
    "power": lambda x, u: (
        cp.Maximize(x[2]),
        [cp.PowCone3D(x[0], x[1], x[2], 0.3), x[0] + x[1] <= u],
        u * 0.3**0.3 * 0.7**0.7,
    ),
}


def solved(model, solver="CLARABEL"):
    answer = solve_model(model, solver, referee)
    assert (answer.status, answer.has_point, model.status) == (Status.CONVERGED, True, cp.OPTIMAL)
    sense = 1 if isinstance(model.objective, cp.Minimize) else -1
    assert 0 <= sense * (model.value - answer.bound) <= 1.1e-8 * answer.size
    return model.value


@each_unit
@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_closed_forms_in_any_units(name, solver, unit):
    objective, constraints, best = CLOSED_FORMS[name](cp.Variable(4), unit)
    assert solved(cp.Problem(objective, constraints), solver) == pytest.approx(best, 1e-7, 0)


@each_unit
def test_the_least_eigenvalue(unit):
    S = cp.Variable((4, 4), PSD=True)
    model = cp.Problem(cp.Minimize(cp.trace(SYMMETRIC @ S)), [cp.trace(S) == unit])
    values, vectors = np.linalg.eigh(SYMMETRIC)
    assert solved(model) / unit == pytest.approx(values[0], 1e-7)
    assert model.constraints[0].dual_value == pytest.approx(-values[0], 1e-7)
    np.testing.assert_allclose(S.value / unit, np.outer(vectors[:, 0], vectors[:, 0]), atol=1e-4)


@each_unit
@each_solver
def test_linear_and_quadratic_models(solver, unit):
    x = cp.Variable(4)
    linear = cp.Problem(cp.Minimize(C @ x), [A @ x <= unit])
    expected = linprog(C, A, np.ones(20), bounds=(None, None))
    assert solved(linear, solver) / unit == pytest.approx(expected.fun, 1e-7)
    np.testing.assert_allclose(
        linear.constraints[0].dual_value, -expected.ineqlin.marginals, atol=1e-6
    )
    solved(cp.Problem(cp.Minimize(cp.sum_squares(A @ x - unit * B)), [x >= 0]), solver)
    np.testing.assert_allclose(x.value / unit, nnls(A, B)[0], atol=1e-6)


@each_unit
@pytest.mark.parametrize("loss", [cp.norm, cp.norm1, cp.sum_squares, lambda r: 0])
@pytest.mark.parametrize("truth", [C.clip(0), 0 * C])
def test_an_optimum_of_zero(request, loss, truth, unit):
    if clarabel.__version__.startswith("0.9.") and loss is cp.sum_squares and truth.any():
        request.applymarker(pytest.mark.xfail(strict=True, reason="this Clarabel stops short"))
    x = cp.Variable(4)
    model = cp.Problem(cp.Minimize(loss(A @ x - unit * A @ truth)), [x >= 0])
    assert solved(model) <= 1e-12 * unit


def test_duals_have_the_signs_and_shapes_of_cvxpy():
    x, S = cp.Variable(4, bounds=[-9, 0.4]), cp.Variable((2, 2), symmetric=True)
    price = cp.Parameter(4, value=C)
    constraints = [cp.sum(x) == 0.1, cp.SOC(cp.Constant(1), x), cp.square(x[1]) <= 0.3]
    constraints += [S >> np.eye(2), x <= np.array([1, 2, 0.3, 4])]
    model = cp.Problem(cp.Maximize(price @ x - cp.trace(S) - cp.sum_squares(x)), constraints)
    best = model.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    duals = [part for constraint in constraints for part in constraint.dual_variables]
    expected = [part.value for part in duals]
    for part in duals:
        part.value = None
    assert solved(model) == pytest.approx(best, 1e-7)
    for part, value in zip(duals, expected, strict=True):
        assert np.shape(part.value) == np.shape(value)
        np.testing.assert_allclose(part.value, value, atol=1e-3)


@each_unit
@pytest.mark.parametrize("ball", [lambda x, u: cp.norm(x) <= u, lambda x, u: cp.square(x) <= u**2])
def test_a_conflict_is_named(ball, unit):
    x = cp.Variable(4, name="x")
    constraints = [ball(x, unit), x[1] <= 5 * unit, x[0] >= 2 * unit]
    with pytest.raises(InfeasibleError, match=r"constraint 0.* and constraint 2") as caught:
        solve_model(cp.Problem(cp.Minimize(cp.sum(x)), constraints), "CLARABEL", referee)
    assert [each.id for each in caught.value.constraints] == [each.id for each in constraints[::2]]


def test_a_conflict_with_a_domain():
    x = cp.Variable(name="x", nonneg=True)
    with pytest.raises(InfeasibleError, match=r"constraint 0 \(x <= -1.0\) and the domain of x"):
        solve_model(cp.Problem(cp.Minimize(x), [x <= -1]), "HIGHS", referee)


@each_solver
def test_a_ray_names_what_it_moves(solver):
    x, y = cp.Variable(4, name="x"), cp.Variable(name="y")
    with pytest.raises(UnboundedError) as caught:
        solve_model(cp.Problem(cp.Maximize(y - cp.sum_squares(x - C)), [y >= x]), solver, referee)
    assert caught.value.moving == ["y"]


@pytest.mark.parametrize("atom", [cp.log, cp.sqrt])
def test_no_claim_where_there_is_neither_an_optimum_nor_a_ray(atom):
    answer = solve_model(cp.Problem(cp.Maximize(atom(cp.Variable()))), "CLARABEL", referee)
    assert (answer.status, answer.bound) == (Status.FAILED, None)


def test_limits_and_unsuitable_solvers():
    model = cp.Problem(cp.Minimize(cp.norm(A @ cp.Variable(4) - B)))
    assert solve_model(model, "SCS", referee, max_iter=3).status == Status.ITERATION_LIMIT
    assert model.status != cp.OPTIMAL
    with pytest.raises(ValueError, match=r"not a quadratic program: choose from .*SCS"):
        solve_model(model, "OSQP", referee)


def shifted(values):
    for key in values:
        values[key] = values[key] + 0.1 * np.random.default_rng(0).normal(
            size=np.shape(values[key])
        )


@pytest.mark.parametrize("name", ["norm", "ball", "entropy"])
@pytest.mark.parametrize(
    "falsify",
    [
        lambda solution: shifted(solution.primal_vars),
        lambda solution: shifted(solution.dual_vars),
        lambda solution: setattr(solution, "status", cp.INFEASIBLE),
        lambda solution: setattr(solution, "status", cp.UNBOUNDED),
    ],
    ids=["point", "duals", "infeasible", "unbounded"],
)
def test_a_false_claim_is_refused(monkeypatch, name, falsify):
    invert = SolvingChain.invert

    def falsified(chain, raw, inverse):
        solution = invert(chain, raw, inverse)
        if chain.solver.name() == "CLARABEL":
            falsify(solution)
        return solution

    monkeypatch.setattr(SolvingChain, "invert", falsified)
    model = cp.Problem(*CLOSED_FORMS[name](cp.Variable(4), 1.0)[:2])
    answer = solve_model(model, "CLARABEL", referee)
    assert (answer.status, answer.bound) == (Status.FAILED, None)
    assert model.status != cp.OPTIMAL


@pytest.mark.parametrize(
    ("problem", "loss"),
    [
        (LAD(A, B), cp.norm1),
        (Quantile(A, B, 0.3), lambda r: cp.sum(0.3 * cp.pos(r) + 0.7 * cp.neg(r))),
        (Huber(A, B, 0.5), lambda r: cp.sum(cp.huber(r, 0.5)) / 2),
        (BPDN(A, B, 0.5), lambda r: cp.sum(cp.huber(r, 0.5)) / 2),
    ],
)
def test_side_conditions_get_their_duals(problem, loss):
    def conditions(coef):
        given[:] = [cp.sum(coef) == 2, coef >= 0.3, cp.sum_squares(coef[:2]) <= 0.2]
        return given

    given, coef = [], cp.Variable(4)
    plain = cp.Problem(cp.Minimize(loss(B - A @ coef)), conditions(coef))
    plain.solve("CLARABEL")
    expected = [constraint.dual_value for constraint in given]
    answer = cr.solve(problem, "CLARABEL", constraints=conditions)
    assert problem.objective(answer.coef) == pytest.approx(plain.value, 1e-6)
    for constraint, dual, value in zip(given, answer.duals, expected, strict=True):
        np.testing.assert_allclose(dual, value, rtol=1e-3, atol=1e-4)
        np.testing.assert_array_equal(constraint.dual_value, dual)


@pytest.mark.parametrize(
    ("side", "error", "message"),
    [
        ({"constraints": lambda c: [c[1] <= 9, c[0] <= -1]}, InfeasibleError, r"1 .* the bounds$"),
        ({"constraints": lambda c: [c <= 9, c[0] == np.inf]}, InfeasibleError, "s constraint 1"),
        ({"penalty": lambda c: -1e3 * c[0]}, UnboundedError, "a ray in coef"),
    ],
)
def test_side_conditions_are_named(side, error, message):
    with pytest.raises(error, match=message):
        cr.solve(LAD(A, B, bounds=(0, None)), "CLARABEL", **side)


def test_a_solver_without_duals():
    x = cp.Variable(4)
    model = cp.Problem(cp.Maximize(C @ x), [cp.abs(x) <= 1])
    assert solved(model, "SCIP") == pytest.approx(9, 1e-8)


@pytest.mark.parametrize("width", [0.03, 0.07, 0.2])
@pytest.mark.parametrize("in_a_ball", [False, True])
def test_the_vanishing_tails_of_peaks_do_not_upset_the_scaling(in_a_ball, width):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 150)
    peaks = np.exp(-(((t[:, None] - np.linspace(0.15, 0.85, 6)) / width) ** 2))
    y = peaks @ [0.5, 0, 0.3, 0.2, 0, 0] + 0.1 + rng.normal(0, 0.02, 150) + (t * 149 % 20 < 0.5)
    shares, level = cp.Variable(6, nonneg=True), cp.Variable()
    r, limits = y - peaks @ shares - level, [cp.sum(shares) == 1]
    model = cp.Problem(cp.Minimize(cp.norm2(r)), limits)
    if in_a_ball:
        model = cp.Problem(
            cp.Minimize(cp.sum(cp.huber(r, 0.03))), [*limits, cp.norm(shares) <= 0.6]
        )
    expected = model.solve(cp.CLARABEL)
    solution = cr.solve(model)
    assert solution.converged
    assert solution.objective == pytest.approx(expected, rel=1e-6)
