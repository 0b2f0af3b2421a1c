import numpy as np
import pytest
from scipy import sparse
from support.wide_problems import correlated, quantile_optimum

import cvx_robust as cr
from cvx_robust.certificates.wide import certify_wide
from cvx_robust.irls.wide.working_set import WorkingSet

X, Y, _ = correlated(50, 2500, share=0.0)
X[:, 0] = 1.0
L1 = np.r_[0.0, np.full(2499, 5.0)]
PROBLEM = cr.Quantile(X, Y, 0.4, l1=L1)


@pytest.fixture(scope="module")
def optimum():
    return quantile_optimum(X, Y, 0.4, L1)


@pytest.fixture(scope="module")
def answer():
    return WorkingSet(PROBLEM).solve(PROBLEM)


def test_the_bound_is_the_optimum_of_highs(answer, optimum):
    proof = cr.certify(PROBLEM, answer.coef)
    assert proof.optimal
    assert proof.lower_bound == pytest.approx(optimum, rel=1e-9)
    assert np.abs(proof.dual @ X)[1:].max() <= 5 * (1 + 1e-9)


@pytest.mark.parametrize("size", [1e-6, 1e-2])
def test_a_spoilt_answer_has_its_true_gap_even_if_it_is_dense(answer, optimum, size):
    coef = answer.coef + size * np.random.default_rng(0).normal(size=2500)
    proof = cr.certify(PROBLEM, coef)
    assert proof.status == "suboptimal"
    assert proof.gap == pytest.approx(PROBLEM.objective(coef) - optimum, rel=1e-5)


def test_the_optimum_without_a_column_is_not_proved_by_its_own_dual(answer, optimum):
    l1 = L1.copy()
    l1[1 + np.abs(answer.coef[1:]).argmax()] = 1e6
    other = cr.Quantile(X, Y, 0.4, l1=l1)
    wrong = WorkingSet(other).solve(other)
    proof = certify_wide(PROBLEM, wrong.coef, wrong, None)
    assert not proof.optimal
    assert proof.lower_bound <= optimum


def test_a_feasible_dual_point_proves_no_other_coefficients(answer):
    # It fits as well as the optimum, so all of its excess is in the penalty.
    coef = answer.coef.copy()
    coef[:51] += 1e-3 * np.linalg.svd(X[:, :51])[2][-1]
    proof = certify_wide(PROBLEM, coef, answer._replace(coef=coef), None)
    assert proof.gap == pytest.approx(PROBLEM.objective(coef) - PROBLEM.objective(answer.coef))


@pytest.mark.parametrize("seed", range(12))
def test_no_hint_lifts_the_bound_above_the_optimum(answer, optimum, seed):
    rng = np.random.default_rng(seed)
    change = 10 ** rng.uniform(-8, 0) * rng.normal(size=50) * (np.abs(answer.slopes + 0.1) < 0.49)
    change[change != 0] -= change[change != 0].mean() * (seed % 2)  # balanced or not
    proof = certify_wide(PROBLEM, answer.coef, answer._replace(slopes=answer.slopes + change), None)
    assert proof.lower_bound <= optimum * (1 + 1e-12)


def test_an_elastic_nets_gap_is_its_excess():
    problem = cr.Huber(X, Y, 1.0, l1=L1, l2=L1, bounds=(-0.3, None))
    best = cr.solve(problem)
    proof = cr.certify(problem, 0.9 * best.coef)
    assert proof.gap == pytest.approx(problem.objective(0.9 * best.coef) - best.objective)
    assert "outside its bound" in cr.certify(problem, 1.1 * best.coef).reason


def test_columns_with_large_offsets_are_proved():
    problem = cr.LAD(X + 1e7 * (L1 > 0), Y, l1=2 * L1)
    assert cr.certify(problem, cr.solve(problem).coef).optimal


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_the_exact_side_finds_its_own_columns(storage):
    problem = cr.Huber(storage(X), Y, 1.0, l1=4 * L1)
    report = cr.verify(problem)
    assert report.verdict == "agree"
    assert report.solutions["SCS"].solver == "SCS"
    assert cr.verify(problem, ["irls"], candidates={"zeros": 0 * L1}).verdict == "disagree"
