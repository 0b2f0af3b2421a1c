"""The mixed-integer program against enumeration."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from support.random_problems import random_problem

from cvx_robust import certify, path, solve
from cvx_robust.exact import MAX_SCIP_ROWS, solve_exact, solve_exact_path, suits_scip, to_cvxpy
from cvx_robust.exact.big_m import fitted_limits
from cvx_robust.exact.trimming import Trimming
from cvx_robust.problems.status import Status
from cvx_robust.tuning.defaults import L0

pytestmark = pytest.mark.filterwarnings("error")
FEATURES = ["plain", "weights", "leverage", "dummy", "collinear", "fill", "units"]


def data(seed, feature="plain", n=13, outliers=2):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=n)])
    y = X @ [1.0, 2.0] + rng.normal(size=n)
    y[:outliers] += 1e30 if feature == "fill" else 8.0
    weights = (np.arange(n) + 1) % 5 if feature == "weights" else np.ones(n)
    if feature == "leverage":
        X[1:3, 1] = [60, -200]
    elif feature == "dummy":
        X = np.column_stack([X, np.isin(np.arange(n), [0, 5])])
    elif feature == "collinear":
        X = np.column_stack([X, 3 * X[:, 1]])
    elif feature == "units":
        X, y = X * [1, 1e9], 1e-9 * y
    return X, y, weights


def enumerated(problem, fit=None):
    root = np.sqrt(problem.rows.whole().row_weights())
    X, y = problem.X * root[:, None], problem.y * root
    subsets = map(list, itertools.combinations(range(len(y)), len(y) - problem.k))
    fit = fit or (lambda X, y: np.linalg.lstsq(X, y)[0])
    return [fit(X[rows], y[rows]) for rows in subsets]


def optimum(problem):
    return min(map(problem.objective, enumerated(problem)))


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("k", [2, 4])
def test_scip_equals_enumeration(feature, k):
    X, y, weights = data(k, feature)
    problem = L0(X, y, k, weights)
    answer, least = solve_exact(problem, "SCIP"), optimum(problem)
    assert answer.status == Status.CONVERGED
    assert problem.objective(answer.coef) == pytest.approx(least, rel=1e-9, abs=0)
    assert least * (1 - 1e-5) <= answer.lower_bound <= least * (1 + 1e-9)


def test_scip_finds_the_optimum_from_a_poor_pilot(monkeypatch):
    monkeypatch.setattr(Trimming, "pilot", lambda self, k: self.at(np.array([4.0, -1.0]), k))
    monkeypatch.setattr(Trimming, "concentrated", Trimming.at)
    problem = L0(*data(0, "leverage")[:2], 4)
    assert problem.objective(solve_exact(problem, "SCIP").coef) == pytest.approx(optimum(problem))


@pytest.mark.parametrize("seed", range(12))
def test_big_m_limits_hold_the_optimum(seed):
    problem = L0(*data(seed, ["plain", "leverage"][seed % 2], n=11)[:2], 1 + seed % 6)
    trimming = Trimming(problem)
    start = trimming.at(np.random.default_rng(seed).normal(size=2), problem.k)
    limits = fitted_limits(trimming.Q, start.residuals, start.kept, start.rss)
    fitted = problem.X @ (min(enumerated(problem), key=problem.objective) - start.coef)
    assert limits.valid
    assert ((limits.low <= fitted) & (fitted <= limits.high)).all()


def test_plain_model_has_the_optimal_value():
    X, y, weights = data(1, "weights")
    problem = L0(X, y, 3, weights)
    model = to_cvxpy(problem)
    assert model.problem.solve(solver="SCIP") == pytest.approx(optimum(problem), rel=1e-4)
    assert np.count_nonzero(np.abs(model.delta.value) > 1e-3) == 3


def test_exact_fit():
    X = np.column_stack([np.ones(12), np.arange(12)])
    answer = solve_exact(L0(X, X @ [1, 2] + 50 * (np.arange(12) < 2), 3), "SCIP")
    assert answer.status == Status.CONVERGED
    np.testing.assert_allclose(answer.coef, [1, 2], atol=1e-13)


def test_without_valid_bounds_the_answer_is_a_candidate():
    X, y, _ = data(0, "dummy", n=24, outliers=5)
    y[:5] += 1e3 * np.arange(1, 6)
    problem = L0(X, y, 5)
    answer = solve_exact(problem, "SCIP")
    assert (answer.status, answer.lower_bound) == (Status.NO_VALID_BOUND, None)
    with pytest.warns(UserWarning, match="no valid big-M"):
        to_cvxpy(problem)


def test_time_limit_leaves_the_best_fit_at_hand():
    problem = L0(*data(0, n=80, outliers=5)[:2], 20)
    answer = solve_exact(problem, "SCIP", time_limit=0.01)
    assert answer.status == Status.TIME_LIMIT
    np.testing.assert_allclose(answer.coef, [1, 2], atol=0.5)
    assert not suits_scip(problem)
    assert suits_scip(L0(*data(0)[:2], 3))


def test_refusals():
    with pytest.raises(ValueError, match=f"at most {MAX_SCIP_ROWS} rows"):
        solve_exact(L0(*data(0, n=MAX_SCIP_ROWS + 1)[:2], 3), "SCIP")
    with pytest.raises(ValueError, match="mixed-integer program: choose from SCIP"):
        solve_exact(L0(*data(0)[:2], 3), "OSQP")


def test_path_over_k():
    problems = [L0(*data(3)[:2], k) for k in range(4)]
    for problem, answer in zip(problems, solve_exact_path(problems, "SCIP"), strict=True):
        assert answer.status == Status.CONVERGED
        assert problem.objective(answer.coef) == pytest.approx(optimum(problem), rel=1e-9)


def test_a_constraint_far_from_the_free_optimum():
    problem = L0(*data(4)[:2], 3)
    answer = solve(problem, "SCIP", constraints=lambda coef: [coef[1] == -40])
    fits = enumerated(problem, lambda X, y: np.array([np.mean(y + 40 * X[:, 1]), -40]))
    assert answer.status == Status.CONVERGED
    np.testing.assert_allclose(answer.coef, min(fits, key=problem.objective), atol=1e-6)


def test_a_penalty():
    problem = L0(*data(5)[:2], 3)
    answer = solve(problem, "SCIP", penalty=lambda coef: 5 * cp.sum_squares(coef) - 30)
    fits = enumerated(problem, lambda X, y: np.linalg.solve(X.T @ X + 5 * np.eye(2), X.T @ y))
    assert answer.status == Status.CONVERGED
    best = min(fits, key=lambda coef: problem.objective(coef) + 5 * coef @ coef)
    np.testing.assert_allclose(answer.coef, best, atol=1e-6)


def test_infeasible_constraints():
    with pytest.raises(ValueError, match="infeasible"):
        solve(L0(*data(0)[:2], 2), "SCIP", constraints=lambda coef: [coef >= 1, coef <= 0])


@pytest.mark.parametrize("seed", [80, 770])
def test_one_column_and_wild_weights_take_few_nodes_and_print_nothing(seed, capfd):
    problem, _ = random_problem(seed)
    answer = solve_exact(problem, "SCIP", max_iter=500)
    assert answer.status == Status.CONVERGED
    assert certify(problem, answer.coef).optimal
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("size", [1e12, 1e30])
@pytest.mark.parametrize("slope", [0.0, 2.0], ids=["kept", "dropped"])
@pytest.mark.parametrize("solver", ["irls", "SCIP"])
def test_a_huge_entry_of_x_does_not_hide_the_other_rows(solver, slope, size):
    def scaled_least_squares(X, y):
        units = np.abs(X).max(axis=0)
        return np.linalg.lstsq(X / units, y)[0] / units

    X, y, _ = data(0)
    y += (slope - 2) * X[:, 1]
    X[5, 1] = size
    problems = [L0(X, y, k) for k in (0, 3)]
    best = [min(map(each.objective, enumerated(each, scaled_least_squares))) for each in problems]
    assert [solve(each, solver).objective for each in problems] == pytest.approx(best)
    assert path(problems[0], [0, 3], solver).objective == pytest.approx(best)


def test_a_design_of_zeros_leaves_the_smallest_responses():
    assert solve_exact(L0(np.zeros((5, 1)), [1, 2, 2.1, 2.2, 2.3], 2), "SCIP").lower_bound == (
        pytest.approx(1 + 4 + 2.1**2)
    )
