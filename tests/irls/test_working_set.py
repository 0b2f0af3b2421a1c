import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from support import oracle
from support.wide_problems import correlated, quantile_optimum, random_wide_problem

import cvx_robust as cr
from cvx_robust.irls.convex import solve_convex
from cvx_robust.irls.wide import support, working_set
from cvx_robust.irls.wide.working_set import WorkingSet
from cvx_robust.solving.fast import suits_working_set

X, Y, TRUTH = correlated(60, 300)


def solved(problem):
    """The working set's own answer, with no other method to fall back on."""
    answer = WorkingSet(problem).solve(problem)
    assert answer.converged
    return answer.coef


@pytest.mark.parametrize("by_simplex", [True, False])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("tau", "l1"), [(0.5, 8.0), (0.8, 3.0), (0.3, 0.5)])
def test_quantile_lasso_reaches_the_optimum_of_highs(tau, l1, storage, by_simplex, monkeypatch):
    if not by_simplex:
        monkeypatch.setattr(working_set, "_MOST_TABLEAU", -1)
    problem = cr.Quantile(storage(X), Y, tau, l1=l1)
    assert problem.objective(solved(problem)) == pytest.approx(
        quantile_optimum(X, Y, tau, l1), rel=1e-11
    )


def test_the_simplex_method_gets_through_ties():
    rng = np.random.default_rng(0)
    dummies, counts = 1.0 * (rng.random((80, 200)) < 0.1), 1.0 * rng.poisson(0.7, 80)
    problem = cr.Quantile(dummies, counts, 0.7, l1=0.6)
    assert problem.objective(solved(problem)) == pytest.approx(
        quantile_optimum(dummies, counts, 0.7, 0.6), rel=1e-11
    )


@pytest.mark.parametrize("threshold", [1e-4, 1.345, 1e6])
@pytest.mark.parametrize(("share", "l2"), [(0.5, 0.0), (0.1, 0.0), (0.05, 2.0), (0.0, 5.0)])
def test_huber_elastic_net_meets_the_textbook_conditions(threshold, share, l2):
    l1 = share * np.abs(Y.clip(-threshold, threshold) @ X).max()
    coef = solved(cr.Huber(X, Y, threshold, l1=l1, l2=l2))
    slopes = (Y - X @ coef).clip(-threshold, threshold)
    pull, slack = slopes @ X - l2 * coef, 1e-8 * np.abs(slopes).sum()
    assert np.abs(pull).max() <= l1 + slack
    np.testing.assert_allclose(pull[coef != 0], l1 * np.sign(coef[coef != 0]), rtol=0, atol=slack)


@pytest.mark.parametrize("most_factorised", [100, 5], ids=["Woodbury", "conjugate gradients"])
def test_large_supports_give_the_ridge_formula(most_factorised, monkeypatch):
    monkeypatch.setattr(support, "_MOST_FACTORISED", most_factorised)
    expected = X.T @ np.linalg.solve(X @ X.T + 3 * np.eye(60), Y)
    np.testing.assert_allclose(solved(cr.Huber(X, Y, 1e9, l2=3.0)), expected, atol=1e-9)


@pytest.mark.parametrize("bounds", [(0, None), (-0.5, 1.0)])
@pytest.mark.parametrize("l2", [0.0, 1.0])
def test_bounds_and_weights_give_clarabels_optimum(bounds, l2):
    weights = np.arange(60.0) % 4
    problem = cr.LAD(X, Y, weights, l1=9.0, l2=l2, bounds=bounds)
    least = cr.to_cvxpy(problem).problem.solve(cp.CLARABEL, tol_gap_rel=1e-12, tol_feas=1e-12)
    assert problem.objective(solved(problem)) == pytest.approx(least, rel=1e-8)


@pytest.mark.parametrize("method", ["lad", "bpdn"])
def test_offsets_and_fill_values_leave_the_slopes_alone(method):
    options = {"l1": 12.0} | ({"lam": 1.0} if method == "bpdn" else {})
    whole, filled = np.round(64 * X) / 64, np.where(Y > 500, 1e30, Y + 1e6)
    plain, moved = (
        cr.fit(*data, method, **options) for data in ((whole, Y), (whole + 1e9, filled))
    )
    assert moved.converged
    assert plain.coef[1:].any()
    np.testing.assert_allclose(moved.coef[1:], plain.coef[1:], atol=1e-7)


@pytest.mark.parametrize("seed", range(24))
def test_no_hazard_leaves_it_above_newtons_method_on_all_columns(seed):
    problem, _ = random_wide_problem(seed, most_rows=30)
    coef = solved(problem)
    proof, rows = cr.certify(problem, coef), oracle.rows_of(problem)
    ours, theirs = (oracle.cost(rows, oracle.exact(c)) for c in (coef, solve_convex(problem).coef))
    assert proof.optimal
    assert float(ours - theirs) <= proof.tolerance


def test_too_few_steps_are_not_called_converged():
    for problem in (cr.LAD(X, Y, l1=5.0), cr.Huber(X, Y, 1.0, l1=5.0)):
        with pytest.warns(cr.ConvergenceWarning, match="max_iter"):
            solution = cr.solve(problem, max_iter=2)
        assert not solution.converged
        assert cr.certify(problem, solution.coef).status == "suboptimal"


def test_collinear_free_columns_are_named():
    twins, l1 = X.copy(), np.r_[0, 0, 0, np.full(297, 10.0)]
    twins[:, 2] = 2 * twins[:, 0]
    with pytest.warns(cr.CollinearityWarning, match="columns 0, 2 are collinear"):
        assert cr.solve(cr.LAD(twins, Y, l1=l1)).converged


def test_memory_stays_under_that_of_a_dense_design_past_ten_thousand_columns():
    wide, y, truth = correlated(100, 30_000, k=2)
    problem = cr.Huber(wide, y, 1.345, l1=50.0)
    cr.certify(problem, cr.solve(problem).coef)
    tracemalloc.start()
    coef = cr.solve(problem).coef
    assert cr.certify(problem, coef).optimal
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < wide.nbytes / 2
    assert coef[truth != 0].all()


def test_a_million_sparse_columns():
    rng, n, p = np.random.default_rng(0), 500, 1_000_000
    cells = rng.integers(n, size=p), np.arange(p)
    design = sparse.csr_array((rng.uniform(0.5, 1, p), cells), (n, p)).tolil()
    design[:, [7]] = rng.normal(size=(n, 1))
    y = 3 * design[:, [7]].toarray()[:, 0]
    y[:20] = 1e4
    with pytest.warns(cr.FitWarning, match="96% of the rows lie exactly on the fit"):
        fit = cr.fit(design.tocsr(), y, "lad", l1=2.0)
    assert np.flatnonzero(np.abs(fit.coef) > 1e-12).tolist() == [8]
    assert fit.coef[8] == pytest.approx(3.0)


def test_tall_and_narrow_problems_keep_newtons_method():
    assert suits_working_set(cr.LAD(X, Y, l1=1.0))
    assert not suits_working_set(cr.LAD(X[:, :20], Y, l1=1.0))
    assert not suits_working_set(cr.LAD(X, Y, l1=1.0, constraints=lambda coef: [coef >= 0]))


@pytest.mark.parametrize(
    "call",
    [lambda: cr.LAD(X, Y), lambda: cr.fit(X, Y), lambda: cr.fit(X, Y, "m"), lambda: cr.Huber(X, Y)],
)
def test_a_wide_problem_without_a_penalty_points_to_l1(call):
    with pytest.raises(ValueError, match=r"too few rows.*l1="):
        call()
