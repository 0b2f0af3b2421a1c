"""Certificates against exact arithmetic, and what they tell someone who checks their own solver."""

import numpy as np
import pyscipopt
import pytest
import statsmodels.api as sm
import stress
from scipy import optimize, sparse
from support import oracle
from support.random_problems import clean_data

import cvx_robust as cr
from cvx_robust.certificates import checker
from cvx_robust.numerics import compensated

pytestmark = pytest.mark.filterwarnings(
    "ignore::cvx_robust.CollinearityWarning", "ignore::cvx_robust.ConvergenceWarning"
)


ONCE_FALSE = [
    31169,
    32737,
    104726,
    105830,
    105913,
    106072,
    106317,
    107153,
    107364,
    108464,
    109267,
    201073,
    302692,
    401937,
]
CRASHES_OLD_SCIP = pytest.param(
    108792,
    marks=pytest.mark.xfail(pyscipopt.__version__.startswith("5."), run=False, reason="it crashes"),
)


@pytest.mark.parametrize("seed", [*range(20_000, 20_080), *ONCE_FALSE, CRASHES_OLD_SCIP])
def test_no_claim_is_false(seed):
    _, ending, why, description = stress.outcome(seed)
    assert ending != stress.FALSE, f"{description}: {why}"


@pytest.mark.parametrize("seed", range(4))
def test_the_oracle_equals_a_linear_program(seed):
    X, y = clean_data(12, 3, seed)
    least = -optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(3), bounds=(-0.75, 0.25)).fun
    assert oracle.optimum(oracle.rows_of(cr.Quantile(X, y, 0.25))) == pytest.approx(least)


def test_the_stress_test_sees_a_bound_that_is_too_high(monkeypatch):
    real = checker.check
    monkeypatch.setattr(checker, "check", lambda *args: real(*args)._replace(gap=0.0, imbalance=0))
    problem = cr.LAD(*clean_data(12, 3))
    endings = {stress.verified(problem, np.random.default_rng(s), True)[0] for s in range(8)}
    assert stress.FALSE in endings


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, sparse.csr_array])
def test_compensated_residuals_are_exact_where_terms_cancel(layout):
    X, y, coef = parabola(40, step=50)
    exact = [
        v - oracle.dot(oracle.exact(x), oracle.exact(coef))
        for x, v in zip(X, oracle.exact(y), strict=True)
    ]
    assert compensated.residuals(layout(X), y, coef) == pytest.approx(exact, rel=1e-14)
    assert abs(y - X @ coef - np.array(exact, float)).max() > 1e-4


def parabola(n, step=1):
    t = 1.7e9 + step * np.arange(float(n))
    middle, bend = t.mean(), 80 / np.ptp(t) ** 2
    y = bend * (t - middle) ** 2 + np.random.default_rng(0).normal(size=n)
    return np.column_stack([t**0, t, t * t]), y, bend * np.array([middle**2, -2 * middle, 1])


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("make", [cr.LAD, lambda X, y: cr.Huber(X, y, 1.0)])
def test_a_parabola_in_unix_seconds_is_fitted_and_rounding_is_named(make, layout):
    X, y, _ = parabola(16, step=60)
    problem, least = make(layout(X), y), oracle.optimum(oracle.rows_of(make(X, y)))
    solution = cr.solve(problem)
    certificate = cr.certify(problem, solution.coef)
    assert (
        least * (1 - 1e-3) < certificate.lower_bound <= least < certificate.objective < 1.05 * least
    )
    assert (certificate.status, certificate.redundant, solution.converged) == (
        "unproved",
        (),
        False,
    )
    assert "Subtract a typical value" in certificate.reason
    assert certificate.reason in solution.status
    assert cr.certify(problem, solution.coef, tol=0.05).optimal


def test_rounding_does_not_excuse_a_fit_that_is_off():
    problem = cr.LAD(*parabola(3600)[:2])
    coef = cr.solve(problem).coef + np.array([0.7, 0, 0])
    assert cr.certify(problem, coef).status == "suboptimal"


@pytest.mark.parametrize("method", ["lad", "ols", "m", "mm"])
def test_clocks_and_calendar_years_are_fitted(method):
    k = np.arange(30.0)
    clock = cr.fit(1.798e15 + k, 2 * k + np.sin(k), method)
    assert clock.coef[1] == pytest.approx(2, abs=0.05)
    y = 9 * np.sin(k / 5) + np.cos(k * k)
    raw, centred = (cr.fit(np.vander(years, 6)[:, :-1], y, method) for years in (1990 + k, k - 15))
    assert raw.fitted == pytest.approx(centred.fitted, abs=0.05)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_only_a_column_that_cancels_to_its_last_digits_is_redundant(layout):
    X, y = clean_data(40, 3)
    combination = 0.1 * X[:, 1] - 7 * X[:, 2]
    problem = cr.LAD(layout(np.column_stack([X, combination])), y)
    certificate = cr.certify(problem, cr.solve(problem).coef)
    assert (certificate.status, certificate.redundant) == ("optimal", (3,))
    assert "redundant: column 3" in str(certificate)
    problem = cr.LAD(layout(np.column_stack([X, combination + 1e-13 * np.sign(y)])), y)
    certificate = cr.certify(problem, [*cr.solve(cr.LAD(X, y)).coef, 0])
    assert (certificate.optimal, certificate.redundant) == (False, ())


def test_a_lasso_on_start_and_end_times():
    rng = np.random.default_rng(32)
    start, lasting = np.round((1.7e9 + rng.uniform(0, 1e6, 15)) * 1000), rng.integers(1, 100, 15)
    X = np.column_stack([np.ones(15), start, start + lasting])
    problem = cr.LAD(X, lasting / 20 + rng.normal(size=15), l1=[0, 0.1, 0.1])
    least = oracle.optimum(oracle.rows_of(problem))
    assert cr.solve(problem).objective == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("size", [1e8, 1e30])
def test_as_many_coefficients_as_rows(size):
    y = [3, size, 1, 4, 3]
    report = cr.verify(cr.LAD(np.eye(5), y))
    assert report.verdict == "agree"
    assert report.solutions["irls"].coef == pytest.approx(y, rel=1e-14)


def test_a_near_miss_is_told_from_a_wrong_answer():
    data = sm.datasets.engel.load().data
    X, y = sm.add_constant(data[["income"]]).to_numpy(), data["foodexp"].to_numpy()
    problem, theirs = cr.Quantile(X, y, 0.5), sm.QuantReg(y, X).fit(0.5, p_tol=1e-3).params
    best = cr.solve(problem)
    near, far = cr.certify(problem, theirs), cr.certify(problem, [0, 0])
    scale = np.median(abs(best.residuals)) / 0.6745
    for coef, certificate in ((theirs, near), ([0, 0], far)):
        assert certificate.status == "suboptimal"
        excess = 1 - best.objective / problem.objective(coef)
        assert certificate.relative_gap == pytest.approx(excess, rel=0.02)
        moved = abs(X @ (coef - best.coef)).max() / scale
        assert certificate.distance == pytest.approx(moved, rel=0.25)
        assert certificate.reason in str(certificate)
    assert near.reason.startswith("nearly optimal")
    assert "nearly" not in far.reason
    report = cr.verify(problem, candidates={"theirs": theirs}, tol=2 * near.relative_gap)
    assert report.verdict == "agree"
    assert not cr.certify(problem, theirs, tol=near.relative_gap / 2).optimal


def test_gross_outliers_do_not_stretch_a_relative_tolerance():
    X, y = clean_data(50, 2)
    y[:5] = 1e12
    problem = cr.LAD(X, y)
    assert not cr.certify(problem, cr.solve(problem).coef + 0.5, tol=1e-3).optimal


def test_l0_takes_a_relative_tolerance():
    problem = cr.L0(*clean_data(14, 2), 3)
    off = cr.solve(problem, "bnb").coef + 1e-3
    certificate = cr.certify(problem, off)
    assert certificate.status == "suboptimal"
    assert 1e-4 < certificate.distance < 1e-1
    assert cr.certify(problem, off, tol=1e-3).optimal
    with pytest.raises(ValueError, match="tol must be"):
        cr.certify(problem, off, tol=0)


def test_an_answer_outside_a_bound_is_judged_after_clipping():
    X, y = clean_data(50, 3)
    problem = cr.Huber(X, y, 1.0, bounds=(None, [-3, None, None]))
    coef = cr.solve(problem).coef
    hair, mile = (cr.certify(problem, coef + np.array([by, 0, 0])) for by in (1e-10, 0.5))
    assert (hair.status, hair.violation) == ("optimal", pytest.approx(1e-10, rel=1e-3))
    assert "missed by 1e-10" in str(hair)
    assert (mile.status, mile.violation) == ("suboptimal", 0.5)
    assert "coefficient 0 lies 0.5 outside its bound of -3" in mile.reason
    report = cr.verify(problem, candidates={"mine": coef + np.array([1e-10, 0, 0])})
    assert report.verdict == "agree"
    assert "inf" not in str(report)


def test_the_raw_gap_is_that_of_the_solvers_own_point():
    problem = cr.LAD(*clean_data(300, 5))
    report = cr.verify(problem, options={"SCS": {"eps_abs": 1e-5, "eps_rel": 1e-5}})
    solution = report.solutions["SCS"]
    excess = problem.objective(solution.raw_coef) - solution.objective
    assert report.raw_gaps["SCS"] == pytest.approx(excess, rel=1e-3, abs=1e-11)
    assert f"{report.raw_gaps['SCS']:.1e}" in str(report)


def test_a_solver_that_gives_no_point_is_not_credited_with_one():
    problem = cr.L0(*clean_data(40, 3, share=0), 12)
    report = cr.verify(problem, options={"SCIP": {"max_iter": 1}})
    assert report.solutions["SCIP"].solver == "pilot"
    assert report.verdict == "inconclusive"
    assert "pilot, not SCIP" in str(report)


def test_a_far_rows_rounding_is_not_taken_for_the_scale_among_repeated_rows():
    rng = np.random.default_rng(8)
    X = rng.normal(size=(30, rng.integers(1, 8)))
    n_far, distance = rng.integers(1, 6), 10.0 ** rng.integers(3, 13)
    y = X.sum(axis=1) + rng.standard_t(2, 30)
    X[:n_far] += distance
    drawn = rng.integers(30, size=30)
    problem = cr.LAD(np.c_[np.ones(30), X][drawn], y[drawn])
    assert cr.verify(problem).verdict == "agree"
