"""The fast side against independent answers."""

import itertools
import multiprocessing
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize, sparse
from support.random_problems import CONVEX, clean_data, random_problem

import cvx_robust as cr
from cvx_robust.numerics.order import quantile

pytestmark = pytest.mark.filterwarnings("ignore::cvx_robust.CollinearityWarning")


def quantile_optimum(X, y, tau, weights=1.0):
    """The optimal value, from HiGHS on the dual linear program."""
    box = np.outer(weights * np.ones(len(y)), [tau - 1, tau])
    return -optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(X.shape[1]), bounds=box).fun


def huber_gradient(X, y, coef, threshold):
    return X.T @ np.clip(y - X @ coef, -threshold, threshold)


def brute_force(X, y, k):
    subsets = (list(kept) for kept in itertools.combinations(range(len(y)), len(y) - k))
    return min(((y[s] - X[s] @ np.linalg.lstsq(X[s], y[s])[0]) ** 2).sum() for s in subsets)


@pytest.mark.parametrize(("n", "p"), [(5, 5), (40, 1), (300, 6), (3000, 4), (700, 60)])
@pytest.mark.parametrize("tau", [0.05, 0.5, 0.8])
@pytest.mark.parametrize("tied", [False, True])
def test_quantile_reaches_the_linear_programs_optimum(n, p, tau, tied):
    X, y = clean_data(n, p, seed=n)
    X, y = (X.round(), y.round()) if tied and n > p else (X, y)
    weights = np.random.default_rng(0).integers(1, 4, n)
    solution = cr.solve(cr.Quantile(X, y, tau, weights))
    assert solution.converged
    assert solution.objective == pytest.approx(quantile_optimum(X, y, tau, weights), 1e-9, 1e-9)


@pytest.mark.parametrize(("n", "p"), [(30, 3), (5000, 8), (900, 70), (150_000, 4)])
@pytest.mark.parametrize("threshold", [1e-3, 1.345, 1e6])
def test_huber_and_bpdn_zero_the_gradient(n, p, threshold):
    X, y = clean_data(n, p)
    coef = cr.solve(cr.Huber(X, y, threshold)).coef
    assert abs(huber_gradient(X, y, coef, threshold)).max() < 1e-9 * n * min(threshold, 1)
    assert (cr.solve(cr.BPDN(X, y, threshold)).coef == coef).all()


def awkward_tall_data(kind, n=60_000):
    rng = np.random.default_rng(3)
    X, y = clean_data(n, 4)
    if kind == "sorted":
        order = np.argsort(y)
        X, y = X[order], y[order]
    elif kind == "rare category":
        X[:, 1] = np.isin(np.arange(n), [5, 77, 40_001])
        y += 30 * X[:, 1]
    elif kind == "one wild row":
        X[123, 2] = 1e12
    elif kind == "heavy tails":
        X[:, 1:] = rng.standard_cauchy((n, 3))
    elif kind == "ties":
        X, y = X.round(), (y / 3).round()
    elif kind == "timestamps":
        X[:, 1] = 1.79e9 + np.arange(n)
    return (np.asfortranarray(X) if kind == "fortran" else X), y


@pytest.mark.parametrize(
    "kind",
    ["sorted", "rare category", "one wild row", "heavy tails", "ties", "timestamps", "fortran"],
)
def test_screening_is_confirmed_on_all_rows(kind):
    X, y = awkward_tall_data(kind)
    for problem in (cr.LAD(X, y), cr.Quantile(X, y, 0.03), cr.Huber(X, y, 1.0)):
        solution = cr.solve(problem)
        assert solution.converged
        assert cr.certify(problem, solution.coef).optimal


@pytest.mark.parametrize("method", ["lad", "bpdn", "l0", "ht", "m", "mm"])
def test_units_and_offsets_do_not_matter(method):
    X, y = clean_data(61, 4, seed=5)
    X, y[:3] = X[:, 1:], 1e3
    X[:, 0] = (100 * X[:, 0]).round()
    plain = cr.fit(X, y, method).residuals
    moved = (X + np.array([1.79e9, 0, 0])) * [1, 1e-9, 1e9]
    y[:3] = 1e30
    for unit in (1e-9, 1e9):
        residuals = cr.fit(moved, (y + 1e4) * unit, method).residuals / unit
        assert residuals[3:] == pytest.approx(plain[3:], abs=1e-5)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_narrow_types_give_the_float64_answer(dtype):
    X, y = (np.round(1e5 * part).astype(dtype) for part in clean_data(50, 3))
    exact = cr.solve(cr.LAD(X.astype(float), y.astype(float))).coef
    assert (cr.solve(cr.LAD(X, y)).coef == exact).all()


@pytest.mark.parametrize("method", ["ols", "lad", "bpdn", "l0", "ht", "m", "mm"])
def test_a_category_of_fill_values_leaves_the_other_coefficients_alone(method):
    X, y = clean_data(80, 2, share=0)
    X = np.column_stack([X[:, 1], np.arange(80) == 0])
    expected = cr.fit(X, y, method).coef
    y[0] = 1e30
    assert cr.fit(X, y, method).coef == pytest.approx([*expected[:2], 1e30], rel=1e-6)


@pytest.mark.parametrize("method", ["lad", "m", "mm"])
def test_fill_values_in_the_reference_category_leave_the_slope_alone(method):
    X, y = clean_data(99, 2, share=0)
    group = np.arange(99) % 3
    X = np.column_stack([X[:, 1], group == 1, group == 2])
    slopes = [cr.fit(X, np.where(group, y, fill), method).coef[1] for fill in (1e3, 1e30)]
    assert slopes[1] == pytest.approx(slopes[0], abs=1e-6)


@pytest.mark.parametrize("offset", [1e9, 1e11, 1e12, 1e13])
@pytest.mark.parametrize("method", ["lad", "quantile", "bpdn", "m", "mm"])
def test_a_timestamp_as_the_response(method, offset):
    X, y = clean_data(101, 3, size=30)
    y = (y * 256).round() / 256  # so that adding the offset rounds nothing
    moved, plain = (cr.fit(X[:, 1:], y + shift, method).coef for shift in (offset, 0))
    assert moved[1:] == pytest.approx(plain[1:], abs=1e-14 * offset)


@pytest.mark.parametrize("method", ["l0", "rm", "s", "mm"])
def test_a_kept_remote_entry_costs_no_precision(method):
    X, _ = clean_data(40, 3)
    y = 1 + 3 * X[:, 2] + np.sin(np.arange(40.0) ** 2)
    options = {"k": 0} if method == "l0" else {}
    fits = []
    for entry in (1e4, 1e12, 1e30):
        X[5, 1] = entry
        fits.append(cr.fit(X[:, 1:], y, method, **options))
    for fit in fits[1:]:
        assert (fit.weights[5] > 0.5) == (fits[0].weights[5] > 0.5)
        assert fit.coef == pytest.approx(fits[0].coef, abs=2e-3)


@pytest.mark.parametrize("method", ["ht", "mm"])
@pytest.mark.parametrize("seed", range(4))
def test_nearly_half_the_rows_shifted_in_many_columns(method, seed):
    X, y = clean_data(400, 20, seed, share=0)
    y[:180] += 30
    assert cr.fit(X[:, 1:], y, method).is_outlier[:180].all()


def test_collinear_columns_are_named_and_the_fit_is_right():
    X, y = clean_data(41, 3)
    with pytest.warns(cr.CollinearityWarning, match="columns 1, 2, 3 are collinear"):
        solution = cr.solve(cr.LAD(np.column_stack([X, X[:, 1] - 0.3 * X[:, 2]]), y))
    assert solution.residuals == pytest.approx(cr.solve(cr.LAD(X, y)).residuals, abs=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_l0_equals_enumeration(seed):
    X, y = clean_data(11, 2 + seed % 2, seed, share=0.15, size=10)
    k = 1 + seed % 4
    for solver in ("irls", "bnb", "SCIP"):
        solution = cr.solve(cr.L0(X, y, k), solver)
        assert solution.objective == pytest.approx(brute_force(X, y, k), rel=1e-8)
        assert np.count_nonzero(solution.delta) == k


def test_l0_finds_the_majority_among_leverage_points_in_many_columns():
    X, y = clean_data(4000, 30, share=0)
    X[:1000, 1], y[:1000] = X[:1000, 1] + 30, 0
    assert np.flatnonzero(cr.solve(cr.L0(X, y + 40 * (y != 0) * X[:, 1], 1000)).delta)[-1] == 999


@pytest.mark.parametrize(
    "make",
    [cr.LAD, lambda X, y: cr.Quantile(X, y, 0.8), cr.Huber, cr.BPDN, lambda X, y: cr.L0(X, y, 6)],
)
def test_the_textbook_iteration_descends_to_the_same_optimum(make):
    problem = make(*clean_data(45, 3))
    solution = cr.solve(problem, accelerate=False)
    objectives = np.array([step.objective for step in solution.history])
    assert solution.converged
    assert solution.coef == pytest.approx(cr.solve(problem).coef, abs=1e-6)
    assert len(objectives) == solution.n_iter + 1
    assert objectives[0] > objectives[-1] == pytest.approx(solution.objective, rel=1e-14)


def test_an_iteration_limit_is_reported():
    with pytest.warns(cr.ConvergenceWarning, match="max_iter"):
        solution = cr.solve(cr.LAD(*clean_data(200, 5)), max_iter=2)
    assert (solution.converged, solution.n_iter) == (False, 2)


@pytest.mark.parametrize("seed", range(300))
def test_random_hazards_are_solved_and_certified(seed):
    problem, hazards = random_problem(seed, CONVEX)
    solution = cr.solve(problem)
    assert solution.converged, hazards
    assert cr.certify(problem, solution.coef).optimal, hazards


@pytest.mark.parametrize("penalty", [{"l1": 2.0}, {"l2": 0.5}, {"l1": 1.0, "l2": 1.0}])
def test_a_penalty_allows_more_columns_than_rows(penalty):
    X, y = clean_data(25, 80)
    coef = cr.solve(cr.Huber(X, y, 1.0, **penalty)).coef
    pull = huber_gradient(X, y, coef, 1.0) - penalty.get("l2", 0) * coef
    l1, active = penalty.get("l1", 0), coef != 0
    assert pull[active] == pytest.approx(l1 * np.sign(coef[active]), abs=1e-8)
    assert (abs(pull[~active]) <= l1 + 1e-8).all()


@pytest.mark.parametrize("make", [cr.LAD, cr.Huber, lambda X, y: cr.Huber(X, y, 1.0, l1=3.0)])
def test_sparse_designs_give_the_dense_answer(make):
    X, y = clean_data(600, 12)
    X[np.random.default_rng(0).random(X.shape) < 0.7] = 0
    X = np.column_stack([np.ones(600), 1.79e9 + np.arange(600), X])
    problem = make(sparse.csc_matrix(X), y)
    solution = cr.solve(problem)
    assert solution.residuals == pytest.approx(cr.solve(make(X, y)).residuals, abs=1e-6)
    assert cr.certify(problem, solution.coef).optimal


@pytest.mark.parametrize("make", [cr.LAD, lambda X, y: cr.Huber(X, y, 1.345)])
def test_extra_memory_stays_under_one_copy_of_x(make):
    X, y = clean_data(400_000, 10)
    cr.solve(make(X, y))
    tracemalloc.start()
    cr.solve(make(X, y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


def both_fits(seed):
    X, y = clean_data(30_000 if seed % 2 else 100, 4, seed)
    return [*cr.solve(cr.LAD(X, y)).coef, *cr.fit(X[:, 1:], y).coef]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_threads_and_forked_workers_give_the_same_answers():
    expected = np.array([both_fits(seed) for seed in range(6)])
    with ThreadPoolExecutor(3) as threads, multiprocessing.get_context("fork").Pool(2) as forks:
        assert forks.map_async(both_fits, range(6)).get(120) == pytest.approx(expected)
        assert list(threads.map(both_fits, range(6))) == pytest.approx(expected)


def test_the_fast_side_loads_no_heavy_library():
    script = """
import sys, numpy as np, cvx_robust as cr
x = np.arange(30.0)
cr.fit(x, np.sin(x))
problem = cr.LAD(np.c_[x, x**2], np.sin(x))
cr.certify(problem, cr.solve(problem).coef)
print({"cvxpy", "pandas", "matplotlib", "dask", "scipy.optimize", "scipy.stats"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize("seed", range(40))
def test_weighted_quantiles_equal_those_of_repeated_values(seed):
    rng = np.random.default_rng(seed)
    values, counts = rng.normal(size=seed + 1).round(seed % 3), rng.integers(0, 3, seed + 1) * 1.0
    counts[0] += 1
    for share in (0.25, 0.5, 0.75):
        repeated = np.repeat(values, counts.astype(int))
        expected = np.quantile(repeated, share, method="averaged_inverted_cdf")
        assert (
            quantile(values, share, counts) == quantile(repeated, share) == pytest.approx(expected)
        )
