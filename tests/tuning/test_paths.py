import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse

import cvx_robust as cr


def sample(seed=0, n=60, k=6, size=10.0):
    """Noise that stays within two deviations, and outliers in the first k rows."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    y = X @ [1, 2, 3] + rng.normal(size=n).clip(-2, 2)
    y[:k] += size * rng.uniform(1, 2, k) * rng.choice([-1, 1, 1], k)
    return X, y


@pytest.mark.parametrize("kind", [cr.BPDN, cr.Huber, cr.Quantile])
@pytest.mark.parametrize(
    "options", [{}, {"l1": 2.0, "bounds": (None, 2.5), "weights": np.arange(60) % 3}]
)
def test_every_point_is_certified(kind, options):
    X, y = sample()
    found = cr.path(kind(X, y, **options))
    assert found.converged.all()
    for value, coef, objective in zip(found.values, found.coef, found.objective, strict=True):
        problem = kind(X, y, value, **options)
        assert cr.certify(problem, coef).optimal
        assert objective == pytest.approx(problem.objective(coef))


@pytest.mark.parametrize(
    ("kind", "values", "solver"),
    [
        (cr.BPDN, [0.5, 2, 8], "OSQP"),
        (cr.Quantile, [0.2, 0.7], "SCS"),
        (cr.L0, [0, 2, 3], "SCIP"),
        (cr.L0, [0, 2, 3], "bnb"),
    ],
)
def test_the_sides_agree(kind, values, solver):
    problem = kind(*sample(n=17, k=2))
    fast, exact = cr.path(problem, values), cr.path(problem, values, solver)
    np.testing.assert_allclose(exact.coef, fast.coef, rtol=1e-6)


def test_constraints_and_a_penalty_hold_along_the_path():
    import cvxpy as cp

    X, y = sample()
    side = {"constraints": lambda coef: [coef[2] <= 2.5], "penalty": lambda coef: cp.norm1(coef)}
    modelled = cr.path(cr.Huber(X, y), [1, 3], **side)
    plain = cr.path(cr.Huber(X, y, l1=1.0, bounds=(None, [None, None, 2.5])), [1, 3])
    np.testing.assert_allclose(modelled.objective, plain.objective, rtol=1e-6)


def test_the_default_grid_ends_at_least_squares():
    X, y = sample()
    found = cr.path(cr.BPDN(X, y))
    assert found.n_outliers[-1] == 0
    np.testing.assert_allclose(found.coef[-1], np.linalg.lstsq(X, y)[0])


def test_rows_enter_where_their_delta_leaves_zero():
    X, y = sample(1)
    found = cr.path(cr.BPDN(X, y))
    assert sorted(found.order[:6]) == list(range(6))
    for row in found.order[:12]:
        above, below = (cr.solve(cr.BPDN(X, y, found.entry[row] * by)) for by in (1.02, 0.98))
        assert above.delta[row] == 0 != below.delta[row]


@pytest.mark.parametrize("kind", [cr.BPDN, cr.L0])
@pytest.mark.parametrize(("k", "size"), [(0, 0.0), (12, 6.0), (12, 1e6), (1, 1e30)])
def test_the_choice_finds_the_outliers(kind, k, size):
    for seed in range(3):
        found = cr.path(kind(*sample(seed, 100, k, size)))
        assert found.outliers.tolist() == list(range(k))
        np.testing.assert_array_equal(np.flatnonzero(found.best.delta), found.outliers)


def test_the_choice_of_k_is_exact_on_a_thinned_grid():
    found = cr.path(cr.L0(*sample(n=1500, k=137)))
    assert len(found) < 40
    assert found.best_value == 137
    assert (np.diff(found.objective) < 0).all()


def test_hubers_choice_is_least_squares_on_clean_data_and_robust_otherwise():
    X, y = sample(k=0)
    np.testing.assert_allclose(cr.path(cr.Huber(X, y)).best.coef, np.linalg.lstsq(X, y)[0])
    found = cr.path(cr.Huber(*sample(size=1e6)))
    assert found.best_value < 3
    assert found.outliers.tolist() == list(range(6))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_sparse_designs_and_exact_fits(form):
    X, y = sample()
    assert cr.path(cr.BPDN(form(X), y)).outliers.tolist() == list(range(6))
    y = X @ [1, 2, 3] + 5.0 * (np.arange(60) < 3)
    assert cr.path(cr.BPDN(form(X), y)).outliers.tolist() == [0, 1, 2]


@pytest.mark.parametrize("kind", [cr.BPDN, cr.Huber, cr.L0])
@pytest.mark.parametrize("picture", [None, "coef", "delta", "criterion"])
def test_plots_and_tables_mark_the_choice(kind, picture):
    found, ax = cr.path(kind(*sample(n=25, k=2, size=1e4))), Figure().add_subplot()
    assert found.plot(ax, picture) is ax
    assert ax.get_xlabel() == found.parameter
    assert ax.lines[-1].get_xdata()[0] == found.best_value
    assert f"{found.best_value:.6g} *" in str(found)


def test_quantiles_have_no_best():
    found = cr.path(cr.Quantile(*sample()))
    assert (np.abs(found.n_outliers - 60 * found.values) <= 3 + 1e-9).all()
    assert len(found.plot(Figure().add_subplot()).lines) == 3
    with pytest.raises(ValueError, match="no best"):
        _ = found.best


def test_an_unfinished_path_says_so():
    with pytest.warns(cr.ConvergenceWarning):
        found = cr.path(cr.Quantile(*sample()), max_iter=1)
    assert "NOT CONVERGED" in str(found)


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        (cr.LAD, None, "no parameter"),
        (cr.BPDN, [], "empty"),
        (cr.BPDN, [-1, 1], "lam must be"),
        (cr.L0, [1.5], "whole number"),
        (cr.Quantile, [np.nan], "tau must be"),
    ],
)
def test_bad_input(kind, values, message):
    with pytest.raises(ValueError, match=message):
        cr.path(kind(*sample()), values)


@pytest.mark.parametrize("l1", [0.005, 0.05])
def test_defaults_and_choices_suit_a_wide_lasso(l1):
    rng, truth = np.random.default_rng(0), np.r_[3.0, -2.0, 2.0, np.zeros(77)]
    X = rng.normal(size=(50, 80)) / 7
    y = X @ truth + 0.01 * rng.normal(size=50)
    y[:5] += [4, -6, 5, 3, -7]
    for problem in (cr.BPDN(X, y, l1=l1), cr.Huber(X, y, l1=l1)):
        for solution in (cr.solve(problem), cr.path(problem).best):
            assert np.linalg.norm(solution.coef - truth) < 0.4
    assert set(cr.fit(X, y, "bpdn", l1=l1).outliers) >= set(range(5))
