"""`constraints` and `penalty` as parts of a problem, and designs with many sparse columns."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import cvx_robust as cr

pytestmark = pytest.mark.filterwarnings("error")
rng = np.random.default_rng(0)
X = rng.normal(size=(80, 4))
Y = X @ [0.1, 0.2, 0.3, 0.4] + 0.1 * rng.standard_t(2, 80)
SIDE = {"constraints": lambda c: [cp.sum(c) == 1, c >= 0.15], "penalty": lambda c: cp.tv(c)}
TIGHT = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12}
KINDS = {
    "lad": lambda y=Y, **more: cr.LAD(X, y, **more),
    "quantile": lambda y=Y, **more: cr.Quantile(X, y, 0.2, np.arange(80) % 3, **more),
    "huber": lambda y=Y, **more: cr.Huber(X, y, 0.1, l1=0.5, l2=2, bounds=(0, 0.35), **more),
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_every_function_knows_them(kind):
    problem = kind(**SIDE)
    solution, plain = cr.solve(problem), cr.to_cvxpy(problem).problem
    assert solution.solver == "irls"
    assert solution.objective == pytest.approx(plain.solve("CLARABEL", **TIGHT), rel=1e-9)
    assert solution.objective == pytest.approx(problem.objective(solution.coef), rel=1e-14)
    for ours, theirs in zip(solution.duals, plain.constraints[-2:], strict=True):
        np.testing.assert_allclose(ours, theirs.dual_value, atol=1e-4)
    assert np.array_equal(cr.solve(kind(), **SIDE).coef, solution.coef)
    assert cr.certify(problem, solution.coef).optimal
    assert "breaks" in cr.certify(problem, cr.solve(kind()).coef).reason
    assert cr.certify(problem, np.full(4, 0.25)).status == "suboptimal"
    assert cr.verify(problem).verdict == "agree"


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_fill_values_are_harmless(kind):
    mild, huge = (kind(Y + size * (np.arange(80) < 9), **SIDE) for size in (50, 1e30))
    solution = cr.solve(huge, "irls")
    np.testing.assert_allclose(solution.coef, cr.solve(mild).coef, atol=1e-12)
    assert not cr.certify(huge, solution.coef + np.array([1e-3, 0, 0, -1e-3])).optimal


def test_the_shorthand_adds_to_the_problems_own():
    solution = cr.solve(cr.LAD(X, Y, **SIDE), constraints=lambda c: c[0] == 0.3)
    assert (solution.coef[0], solution.coef.sum(), len(solution.duals)) == (
        0.3,
        pytest.approx(1),
        3,
    )


def test_variables_of_ones_own_are_minimised_over_in_a_certificate():
    size = cp.Variable(4)
    problem = cr.LAD(
        X, Y, penalty=lambda c: 5 * cp.sum(size), constraints=lambda c: cp.abs(c) <= size
    )
    lasso = cr.LAD(X, Y, l1=5)
    best = cr.solve(lasso)
    for coef in (best.coef, np.ones(4)):
        excess = lasso.objective(coef) - best.objective
        assert cr.certify(problem, coef).gap == pytest.approx(excess, abs=1e-9)


def test_a_cone_is_certified_and_verified_too():
    problem = cr.LAD(X, Y, constraints=lambda c: [cp.norm(c) <= 0.3])
    solution = cr.solve(problem)
    assert "norm2" in solution.fallback
    assert cr.certify(problem, solution.coef).optimal
    assert [cr.certify(problem, k * solution.coef).optimal for k in (0.99, 1.01)] == [False] * 2
    assert cr.verify(problem).verdict == "agree"


def test_paths_keep_them():
    found = cr.path(cr.Quantile(X, Y, **SIDE), [0.2, 0.7])
    assert np.array_equal(found.coef[1], cr.solve(cr.Quantile(X, Y, 0.7, **SIDE)).coef)


@pytest.mark.parametrize("method", ["ols", "lad", "quantile", "bpdn", "m"])
def test_fit_leaves_the_intercept_free(method):
    fit = cr.fit(X, Y + 7, method, **SIDE)
    assert fit.coef[0] == pytest.approx(7, abs=0.1)
    assert (fit.coef[1], fit.coef[1:].sum()) == (0.15, pytest.approx(1, abs=1e-14))
    assert np.isnan(fit.stderr).all()
    assert "with constraints" in str(fit.summary())
    assert fit.verify(solvers=["CLARABEL"]).verdict == "agree"


def test_the_default_method_says_which_to_use():
    with pytest.raises(ValueError, match="use method='m'"):
        cr.fit(X, Y, **SIDE)
    with pytest.raises(ValueError, match="use method='m'"):
        cr.fit(sparse.csr_array(X), Y)


def groups(n_groups):
    labels = np.repeat(np.arange(n_groups), 5)
    design = sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)))
    return design, labels % 7 + np.random.default_rng(1).standard_t(2, len(labels))


def test_sparse_columns_have_no_limit():
    design, y = groups(12_000)
    fit = cr.fit(design, y, "lad", intercept=False)
    assert np.array_equal(fit.coef, np.median(y.reshape(-1, 5), axis=1))
    assert cr.certify(cr.LAD(design, y), fit.coef).optimal
    assert not cr.certify(cr.LAD(design, y), fit.coef + 1e-3).optimal
    with pytest.warns(cr.FitWarning, match="no standard errors"):
        assert np.isnan(fit.stderr).all()


@pytest.mark.parametrize("method", ["ols", "lad", "m"])
def test_many_sparse_columns_give_the_dense_fit_and_its_warning(method):
    design, y = groups(230)
    fits = []
    for each in (design, design.toarray()):
        with pytest.warns(cr.CollinearityWarning, match="'x230' are collinear"):
            fits.append(cr.fit(each, y, method))
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, atol=1e-6)
