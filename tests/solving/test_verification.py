"""Certificates and verdicts: they accept what is right, and refuse what is wrong."""

import numpy as np
import pytest
import scs
from support.random_problems import CONVEX, clean_data, random_problem

import cvx_robust as cr

pytestmark = pytest.mark.filterwarnings("ignore::cvx_robust.CollinearityWarning")

H = np.vander(np.arange(100.0), 3, increasing=True)


def schuster_problems(seed):
    """The paper's experiment: 20% outliers of 1e6, with σ from 1e-3 to 10."""
    rng = np.random.default_rng(seed)
    sigma = 10 ** (-3 + 4 * (seed % 10) / 9)
    x = H @ [-0.1, 7, 3] + sigma * rng.normal(size=100)
    x[rng.choice(100, 20, replace=False)] += 1e6 * rng.normal(size=20)
    lam = 1e-3 if seed % 2 else sigma
    return sigma, [cr.LAD(H, x), cr.Huber(H, x, 1.345 * sigma), cr.BPDN(H, x, lam)]


@pytest.mark.parametrize("seed", range(100))
def test_the_pairs_agree_on_schusters_experiment(seed):
    sigma, problems = schuster_problems(seed)
    stderr = sigma * np.sqrt(np.diag(np.linalg.inv(H.T @ H)))
    for problem in problems:
        report = cr.verify(problem)
        fast = report.solutions["irls"].coef
        assert report.verdict == "agree"
        for solution in report.solutions.values():
            assert (abs(solution.coef - fast) < 1e-5 * stderr).all()
        assert cr.certify(problem, fast + np.array([0.2 * sigma, 0, 0])).status == "suboptimal"


LOST_ON_OLD_SCS = {1067: "stops short", 2487: "calls it unbounded"}


@pytest.mark.parametrize("seed", [*range(1000, 1080), 2487, 3642, 4544, 6566, 8694, 9141])
def test_random_problems_agree(seed, request):
    if seed in LOST_ON_OLD_SCS and scs.__version__.startswith("3.2.7"):
        reason = f"this SCS {LOST_ON_OLD_SCS[seed]}"
        request.applymarker(pytest.mark.xfail(strict=True, reason=reason))
    problem, hazards = random_problem(seed)
    report = cr.verify(problem)
    assert report.verdict == "agree", f"{hazards}\n{report}"


@pytest.mark.parametrize("n", [50, 70_000])
@pytest.mark.parametrize("make", [cr.LAD, lambda X, y: cr.Huber(X, y, 1.0)])
def test_the_gap_is_the_true_excess_and_fill_values_do_not_swamp_it(make, n):
    X, y = clean_data(n, 3)
    y[:5] = 1e3
    problem = make(X, y)
    best = cr.solve(problem)
    off = best.coef + np.array([0.2, 0, 0])
    y = np.where(y == 1e3, 1e30, y)
    certificate = cr.certify(make(X, y), off)
    assert certificate.status == "suboptimal"
    assert 1 - 1e-9 <= certificate.gap / (problem.objective(off) - best.objective) <= 1.02


def test_the_dual_point_proves_the_bound_by_itself():
    X, y = clean_data(80, 4)
    problem = cr.Quantile(X, y, 0.3)
    certificate = cr.certify(problem, cr.solve(problem).coef)
    u = certificate.dual
    assert -0.7 <= u.min() <= u.max() <= 0.3
    assert X.T @ u == pytest.approx(0, abs=1e-9)
    assert u @ y == pytest.approx(certificate.lower_bound, rel=1e-10)


@pytest.mark.parametrize("seed", range(150))
def test_no_worse_answer_is_certified(seed):
    problem, hazards = random_problem(seed, CONVEX)
    best = cr.solve(problem)
    rng = np.random.default_rng(seed)
    other = best.coef * (1 + 10 ** rng.uniform(-6, 0) * rng.normal(size=len(best.coef)))
    certificate = cr.certify(problem, other)
    excess = certificate.objective - best.objective
    rounding = 1e-12 * best.objective + cr.certify(problem, best.coef).tolerance
    assert certificate.gap >= excess * (1 - 1e-6) - rounding - certificate.tolerance, hazards


def test_huge_coefficients_on_collinear_columns_buy_no_tolerance():
    X, y = clean_data(40, 2)
    problem = cr.LAD(np.column_stack([X, X[:, 1]]), y)
    assert not cr.certify(problem, [0, 1e17, -1e17]).optimal


def test_the_printed_iteration_disagrees():
    X, y = clean_data(60, 3)
    delta, lam = np.ones(60), 1.0
    for _ in range(3000):  # Schuster's eqs. 8 to 14, with their 2λ
        weights = 2 * lam / (abs(delta) + 2 * lam)
        coef = np.linalg.solve((X.T * weights) @ X, (X.T * weights) @ y)
        delta = (1 - weights) * (y - X @ coef)
    assert cr.verify(cr.BPDN(X, y, lam), candidates={"printed": coef}).verdict == "disagree"
    assert cr.verify(cr.BPDN(X, y, 2 * lam), candidates={"printed": coef}).verdict == "agree"


def test_an_iteration_limit_disagrees():
    report = cr.verify(cr.LAD(*clean_data(60, 3)), options={"irls": {"max_iter": 2}})
    assert report.verdict == "disagree"
    assert "irls is not optimal" in str(report)


def test_a_limit_that_stops_a_proof_is_inconclusive():
    problem = cr.L0(*clean_data(150, 10, share=0), k=60)
    assert cr.verify(problem, time_limit=0.2).verdict == "inconclusive"
    certificate = cr.certify(problem, cr.solve(problem).coef, max_nodes=100)
    assert certificate.status == "unproved"
    assert 0 <= certificate.lower_bound < certificate.objective


def test_l0_refutes_least_squares():
    X, y = clean_data(40, 3)
    assert cr.certify(cr.L0(X, y, 8), np.linalg.lstsq(X, y)[0]).status == "suboptimal"


def test_distinct_minimisers_agree_and_are_reported():
    problem = cr.LAD(np.ones((4, 1)), [0, 1, 5, 9])
    report = cr.verify(problem, candidates={"low": [1], "<b>high": [5], "between": [2.5]})
    assert report.verdict == "agree"
    assert "not unique" in str(report)
    assert "&lt;b&gt;high" in report._repr_html_()


def test_a_response_of_zeros_and_a_minute_threshold_agree():
    X, y = three_columns()
    assert cr.verify(cr.Huber(X, np.zeros(24))).verdict == "agree"
    assert cr.verify(cr.Huber(X, y, 1e-200)).verdict == "agree"


def test_solver_names_may_have_any_case_and_misshapen_arguments_are_named():
    problem = cr.L0([[1.0]] * 4, [1, 2, 3, 50], 1)
    assert cr.verify(problem, ["IRLS", "BNB"]).verdict == "agree"
    with pytest.raises(ValueError, match="candidates must map names"):
        cr.verify(problem, candidates=[[2.0]])
    with pytest.raises(ValueError, match="options must map solvers"):
        cr.verify(problem, options={"irls": 3})
    for bounds in ({0: 1, 5: 2}, ([0, [1]], None)):
        with pytest.raises(ValueError, match="bounds must"):
            cr.LAD(np.eye(2), [1, 2], bounds=bounds)


def three_columns():
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(24), rng.normal(size=(24, 2))])
    return X, X @ [1, 2, 3] + rng.normal(size=24)


@pytest.mark.parametrize("fill", [1e16, 1e30])
@pytest.mark.parametrize("penalty", [{"l1": 1.0}, {"l2": 1.0}, {"bounds": (0, 2.5)}])
def test_a_penalised_fit_passes_through_a_row_of_fill_values(penalty, fill):
    X, y = three_columns()
    rest = np.delete(X, 5, axis=0), np.delete(y, 5)
    X[5], y[5] = [0, fill, 0], fill  # which holds coef[1] at 1
    expected = cr.solve(cr.Huber(*rest, 1.0, **penalty), constraints=lambda coef: [coef[1] == 1])
    found = cr.solve(cr.Huber(X, y, 1.0, **penalty))
    assert found.converged
    assert found.coef == pytest.approx(expected.coef, abs=1e-6)


@pytest.mark.parametrize("tau", [1e-8, 1 - 1e-8])
def test_the_tolerance_shrinks_with_an_extreme_quantile(tau):
    problem = cr.Quantile(*three_columns(), tau)
    coef = cr.solve(problem).coef
    assert cr.certify(problem, coef).optimal
    assert cr.certify(problem, coef + np.array([0.4 * tau - 0.2, 0, 0])).status == "suboptimal"


def test_scip_drops_a_certain_outlier_of_high_leverage():
    X = np.column_stack([np.ones(12), np.r_[100, 1:12]])
    report = cr.verify(cr.L0(X, [3, 4, 5, 11, 7, 8, 9, 10, 11, 12, 13, 19.0], 1))
    assert report.verdict == "agree"
    assert report.solutions["SCIP"].objective == pytest.approx(40)


@pytest.mark.parametrize("options", [{}, {"l1": 1.0}, {"bounds": (0, None)}, {"bounds": (1, 2)}])
def test_a_response_of_zeros(options):
    X = np.column_stack([np.ones(6), np.arange(6.0)])
    assert cr.verify(cr.Quantile(X, np.zeros(6), 0.9, **options)).verdict == "agree"
