"""The convex problems through CVXPY, against independent answers."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
import scs
from scipy import sparse
from support.random_problems import random_problem

from cvx_robust import certify
from cvx_robust.exact import solve_exact, solve_exact_path, to_cvxpy
from cvx_robust.problems.formulations import LAD, Quantile
from cvx_robust.problems.status import Status
from cvx_robust.tuning.defaults import BPDN, Huber

pytestmark = pytest.mark.filterwarnings("error")
both = pytest.mark.parametrize("solver", ["SCS", "OSQP"])
KINDS = {
    "lad": LAD,
    "quantile": lambda X, y, **options: Quantile(X, y, 0.8, **options),
    "huber": lambda X, y, **options: Huber(X, y, 1.3, **options),
    "bpdn": lambda X, y, **options: BPDN(X, y, 0.7, **options),
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
SLOW_ON_OLD_SCS = pytest.mark.xfail(
    scs.__version__.startswith("3.2.7"), strict=True, reason="this SCS runs out of iterations"
)


def data(seed=0, n=40, p=3, outlier=15.0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    y = X @ rng.normal(size=p) + rng.normal(size=n)
    y[: n // 8] += outlier
    return X, y


def solved(problem, solver):
    answer = solve_exact(problem, solver)
    assert answer.status == Status.CONVERGED
    return answer.coef


def best_vertex(problem):
    """A quantile problem has an optimum that passes through p rows."""
    X, y = problem.X, problem.y
    subsets = map(list, itertools.combinations(range(len(y)), X.shape[1]))
    return min((np.linalg.solve(X[rows], y[rows]) for rows in subsets), key=problem.objective)


@each_kind
@pytest.mark.parametrize("solver", ["SCS", "OSQP", "CLARABEL", "HIGHS"])
def test_plain_model_and_conditioned_solve_share_the_optimum(kind, solver):
    X, y = data()
    weights = np.arange(len(y)) % 4
    problem = kind(X, y, weights=weights, l1=[0, 9, 1], l2=[0, 0.5, 2], bounds=(-0.1, [9, 9, 0.2]))
    model = to_cvxpy(problem)
    value = model.problem.solve(solver="CLARABEL")
    coef = solved(problem, solver)
    assert problem.objective(coef) == pytest.approx(value, rel=1e-7)
    np.testing.assert_allclose(coef, model.coef.value, atol=1e-4)


def test_plain_bpdn_has_the_outlier_vector():
    problem = BPDN(*data(), 2.0)
    model = to_cvxpy(problem)
    model.problem.solve(solver="CLARABEL")
    residuals = problem.y - problem.X @ model.coef.value
    np.testing.assert_allclose(model.delta.value, problem.delta(residuals), atol=1e-4)


@both
@pytest.mark.parametrize("tau", [1e-4, 0.3, 0.5, 0.999])
@pytest.mark.parametrize("decades", [0, 6])
def test_quantiles_equal_the_best_vertex(request, solver, tau, decades):
    if solver == "SCS" and decades and tau in (1e-4, 0.999):
        request.applymarker(SLOW_ON_OLD_SCS)
    X, y = data(1, n=17, p=2, outlier=1e6)
    weights = 10 ** np.random.default_rng(1).uniform(-decades, decades, len(y))
    problem = Quantile(X, y, tau, weights)
    np.testing.assert_allclose(solved(problem, solver), best_vertex(problem), rtol=1e-9)


@both
@pytest.mark.parametrize("threshold", [1e-3, 1.0, 1e3, 1e30])
def test_huber_meets_its_estimating_equations(solver, threshold):
    X, y = data(2, outlier=1e6)
    psi = (y - X @ solved(BPDN(X, y, threshold), solver)).clip(-threshold, threshold)
    assert np.abs(X.T @ psi).max() < 1e-10 * np.abs(psi).sum()


@both
@each_kind
def test_fill_values_act_like_any_far_outlier(solver, kind):
    far, filled = (solved(kind(*data(3, outlier=size)), solver) for size in (1e3, 1e30))
    np.testing.assert_allclose(filled, far, atol=1e-11)


@both
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_and_offsets_do_not_matter(solver, unit):
    X, y = data(4)
    X[:, 1] = np.round(1000 * X[:, 1])
    moved = X * [1, 1, 1e-18] + [0, 1.7e9, 0]
    for plain, scaled in [
        (LAD(X, y), LAD(moved, unit * y)),
        (Huber(X, y, 1.0), Huber(moved, unit * y, unit)),
    ]:
        expected = X @ solved(plain, solver)
        np.testing.assert_allclose(moved @ solved(scaled, solver) / unit, expected, atol=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_schusters_experiment(seed):
    rng, sigma = np.random.default_rng(seed), 10.0 ** (seed - 3)
    X = np.vander(np.arange(100.0), 3, increasing=True)
    y = X @ rng.normal(size=3) + sigma * rng.normal(size=100)
    y[rng.choice(100, 20, replace=False)] += 1e6 * rng.normal(size=20)
    stderr = sigma * np.sqrt(np.diag(np.linalg.inv(X.T @ X)))
    for problem in (LAD(X, y), Huber(X, y, 1.345 * sigma), BPDN(X, y, 2 * sigma)):
        first, *others = (solved(problem, solver) for solver in ("SCS", "OSQP", "CLARABEL"))
        assert (np.abs(others - first) / stderr).max() < 1e-6


@both
@pytest.mark.parametrize("line", [[0.0, 0.0], [2.0, -3.0]])
def test_exact_fit(solver, line):
    X = np.column_stack([np.ones(20), np.arange(20)])
    y = X @ line + 1e6 * (np.arange(20) % 7 == 3)
    np.testing.assert_allclose(solved(LAD(X, y), solver), line, atol=1e-13)


@both
def test_collinear_columns_are_named(solver):
    X, y = data(5)
    wide = np.column_stack([X, 2 * X[:, 1]])
    answer = solve_exact(Huber(wide, y, 1.0), solver)
    assert answer.collinear == ((1, 3),)
    np.testing.assert_allclose(wide @ answer.coef, X @ solved(Huber(X, y, 1.0), solver), atol=1e-10)


@both
def test_bounds_can_be_met_along_a_null_direction(solver):
    X, y = np.ones((5, 2)), np.arange(5.0)
    coef = solved(LAD(X, y, bounds=(None, [-3, 9])), solver)
    assert coef[0] <= -3
    assert coef.sum() == pytest.approx(2, abs=1e-12)


@both
def test_a_design_of_zeros(solver):
    X, y = np.zeros((4, 2)), np.arange(4.0)
    assert solved(LAD(X, y), solver).tolist() == [0, 0]
    assert solved(LAD(X, y, l1=1, bounds=(1, 2)), solver).tolist() == [1, 1]


@both
def test_lasso_with_more_columns_than_rows(solver):
    X, y = data(6, n=15, p=30)
    coef = solved(Huber(X, y, 1.0, l1=2.0), solver)
    pull = X.T @ (y - X @ coef).clip(-1, 1)
    assert 0 < np.count_nonzero(coef) <= 15
    assert np.abs(pull).max() < 2 + 1e-10
    np.testing.assert_allclose(pull[coef != 0], 2 * np.sign(coef[coef != 0]), atol=1e-10)


@both
def test_sparse_designs_match_dense_ones(solver):
    X, y = data(7, n=80, p=6)
    X[np.abs(X) < 0.8] = 0
    expected = solved(Huber(X, y, 1.0, l1=0.5), solver)
    coef = solved(Huber(sparse.csr_array(X), y, 1.0, l1=0.5), solver)
    np.testing.assert_allclose(coef, expected, atol=1e-11)


@both
def test_limits_are_statuses(solver):
    problem = LAD(*data(8, n=300, p=8))
    answer = solve_exact(problem, solver, max_iter=2)
    assert (answer.status, answer.n_iter) == (Status.ITERATION_LIMIT, 2)
    assert np.isfinite(answer.coef).all()
    assert solve_exact(problem, solver, time_limit=1e-9, max_iter=2).status == Status.TIME_LIMIT


@pytest.mark.parametrize(("solver", "cause"), [("nope", "not installed"), ("SCIPY", "cannot")])
def test_an_unsuitable_solver_lists_the_suitable_ones(solver, cause):
    with pytest.raises(ValueError, match=f"{cause}.*choose from.*OSQP"):
        solve_exact(Huber(*data(), 1.0), solver)


@both
@pytest.mark.parametrize("kind", [Quantile, Huber, BPDN])
def test_a_path_compiles_once(solver, kind, monkeypatch):
    problems = [kind(*data(9, outlier=1e6), value, l2=0.1) for value in (0.001, 0.1, 0.5, 0.9)]
    expected = [solved(problem, solver) for problem in problems]
    chain, calls = cp.reductions.solvers.solving_chain.SolvingChain, []
    apply = chain.apply
    monkeypatch.setattr(chain, "apply", lambda *args: calls.append(1) or apply(*args))
    answers = solve_exact_path(problems, solver)
    assert len(calls) == 1
    assert [answer.status for answer in answers] == [Status.CONVERGED] * 4
    np.testing.assert_allclose([answer.coef for answer in answers], expected, atol=1e-9)


def test_a_path_needs_the_same_data():
    with pytest.raises(ValueError, match="differ only in"):
        solve_exact_path([Quantile(*data(0)), Quantile(*data(1))], "SCS")


SLOW_ON_OSQP = pytest.mark.xfail(strict=True, reason="OSQP needs over 15,000 iterations of its own")
HARD = [
    pytest.param(solver, seed, marks=[SLOW_ON_OSQP] * (solver == "OSQP" and is_slow))
    for solver in ("SCS", "OSQP")
    for is_slow, seeds in ((False, [63, 465, 1180, 1209]), (True, [17, 176, 280, 1067, 1414]))
    for seed in seeds
]


@pytest.mark.parametrize("seed", [176, 280, 1067])
def test_osqp_gets_there_within_its_default_budget(seed):
    problem, _ = random_problem(seed)
    assert certify(problem, solved(problem, "OSQP")).optimal


@pytest.mark.parametrize(("solver", "seed"), HARD)
def test_bounds_on_nearly_collinear_columns_and_kinks_on_two_scales(request, solver, seed):
    if solver == "SCS" and seed in (17, 280, 1067, 1414):
        request.applymarker(SLOW_ON_OLD_SCS)
    problem, _ = random_problem(seed)
    answer = solve_exact(problem, solver, max_iter=15_000)
    assert answer.status == Status.CONVERGED
    assert certify(problem, answer.coef).optimal


@both
def test_least_squares_lasso_with_more_columns_than_rows(solver):
    X, y = data(6, n=20, p=31)
    l1 = np.r_[0, np.full(30, 3.0)]
    answer = solve_exact(Huber(X, y + 100, 1e14, l1=l1), solver)
    pull, active = X.T @ (y + 100 - X @ answer.coef), answer.coef != 0
    assert (answer.status, answer.collinear) == (Status.CONVERGED, ())
    assert (np.abs(pull) < l1 + 1e-9).all()
    np.testing.assert_allclose(pull[active], (l1 * np.sign(answer.coef))[active], atol=1e-9)
