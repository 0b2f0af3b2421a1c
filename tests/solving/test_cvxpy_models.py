"""`solve`, `certify` and `verify` on users' own CVXPY models."""

import cvxpy as cp
import numpy as np
import pytest
import stress_models
from scipy.optimize import isotonic_regression, nnls

import cvx_robust as cr
from cvx_robust.irls.interior import screening
from cvx_robust.modelling import linear_atoms, reader

pytestmark = pytest.mark.filterwarnings("error::cvx_robust.ConvergenceWarning")


def data(n=60, p=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, X @ np.linspace(-1, 2, p) + rng.standard_t(2, n)


def shares(sense=cp.Minimize):
    (X, y), x = data(), cp.Variable(4, name="x")
    cost = cp.sum(cp.huber(y - X @ x)) + cp.sum_squares(cp.diff(x))
    constraints = [cp.sum(x) == 1, x >= 0, cp.abs(x[2:]) <= 0.6]
    return cp.Problem(sense(cost if sense is cp.Minimize else -cost), constraints), x


@pytest.mark.parametrize("seed", [*range(150), 20103, 30171, 30181, 31167])
def test_random_models(seed):
    verdict = stress_models.judge(seed)
    assert verdict.ending in (*stress_models.PASSED, "no reference"), verdict.reason


@pytest.mark.parametrize("sense", [cp.Minimize, cp.Maximize])
def test_values_and_duals_are_those_of_cvxpy(sense):
    (model, x), (other, z) = shares(sense), shares(sense)
    solution = cr.solve(model)
    other.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-12)
    assert (solution.solver, model.status) == ("irls", "optimal")
    assert solution.objective == model.value == pytest.approx(other.value, rel=1e-9)
    np.testing.assert_allclose(x.value, z.value, atol=1e-7)
    for dual, ours, theirs in zip(
        solution.duals, model.constraints, other.constraints, strict=True
    ):
        np.testing.assert_allclose(ours.dual_value, theirs.dual_value, atol=1e-5)
        assert np.array_equal(dual, ours.dual_value)
    certificate = cr.certify(model)
    assert certificate.optimal
    assert certificate.lower_bound == pytest.approx(model.value, rel=1e-9)


def test_bounds_and_zeros_are_exact():
    (X, y), x = data(), cp.Variable(4, nonneg=True)
    cr.solve(cp.Problem(cp.Minimize(cp.sum_squares(y - X @ x))))
    expected = nnls(X, y)[0]
    np.testing.assert_allclose(x.value, expected, rtol=1e-13)
    assert (expected == 0).any()


def test_a_long_chain_past_the_limit_of_dense_columns():
    y = np.linspace(0, 3, 30_000) + np.random.default_rng(0).normal(size=30_000)
    x = cp.Variable(len(y))
    cr.solve(cp.Problem(cp.Minimize(cp.sum_squares(y - x)), [cp.diff(x) >= 0]))
    np.testing.assert_allclose(x.value, isotonic_regression(y).x, atol=1e-4)


@pytest.mark.parametrize("loss", [cp.norm1, cp.norm_inf, lambda r: cp.sum(cp.huber(r))])
@pytest.mark.parametrize("width", [3.0, 0.3])
def test_screening_leaves_the_optimum_where_it_is(monkeypatch, loss, width):
    (X, y), x = data(12_000, 3), cp.Variable(3)
    model = cp.Problem(cp.Minimize(loss(y - X @ x)), [cp.sum(x) <= 1])
    monkeypatch.setattr(screening, "_WIDTH", width)  # so narrow that rows stray
    screened = cr.solve(model, "irls")
    monkeypatch.setattr(screening, "_FEW_ROWS", np.inf)
    whole = cr.solve(model, "irls")
    assert screened.n_iter != whole.n_iter
    assert screened.objective == pytest.approx(whole.objective, rel=1e-9)


def test_parameters_are_read_at_each_solve():
    x, target = cp.Variable(), cp.Parameter(name="target")
    model = cp.Problem(cp.Minimize(cp.abs(x - target)), [x <= 2])
    with pytest.raises(ValueError, match="target has no value"):
        cr.solve(model)
    for target.value, expected in ((1.5, 1.5), (7.0, 2.0)):
        assert cr.solve(model).coef == [expected]


def test_certify_judges_the_values_in_the_model_and_leaves_them():
    model, x = shares()
    with pytest.raises(ValueError, match="x has no value"):
        cr.certify(model)
    best = cr.solve(model).objective
    x.value = np.full(4, 0.25)
    certificate = cr.certify(model)
    assert certificate.status == "suboptimal"
    assert certificate.gap == pytest.approx(model.objective.value - best)
    assert cr.verify(model).verdict == "agree"
    assert x.value.tolist() == [0.25] * 4
    assert "breaks constraint 1" in cr.certify(model, {x: [-0.1, 0.3, 0.4, 0.4]}).reason


def test_a_limit_on_steps_is_reported():
    model, _ = shares()
    with pytest.warns(cr.ConvergenceWarning, match="max_iter"):
        assert not cr.solve(model, max_iter=2).converged
    assert model.status == "user_limit"
    assert cr.verify(model, options={"irls": {"max_iter": 2}}).verdict == "disagree"


def test_a_conflict_names_only_the_constraints_that_it_needs():
    x = cp.Variable(3, nonneg=True, name="x")
    limits = [x[0] >= 0.8, x[2] <= 0.3, x[1] >= 0.4, cp.sum(x) == 1, x[2] >= 0.3]
    model = cp.Problem(cp.Minimize(cp.norm1(x)), limits)
    with pytest.raises(cr.InfeasibleError, match=r"constraint 0 \(0.8 <= x\[0\]\)") as caught:
        cr.solve(model)
    named = [i for i, each in enumerate(limits) if any(each is c for c in caught.value.constraints)]
    assert named in ([0, 2, 3], [0, 3, 4])
    assert (model.status, model.value, x.value) == ("infeasible", np.inf, None)


def test_a_ray_names_its_variables():
    a, b = cp.Variable(name="a"), cp.Variable(name="b")
    model = cp.Problem(cp.Maximize(2 * a - cp.abs(a) - cp.square(b)))
    with pytest.raises(cr.UnboundedError, match=r"ray in a$"):
        cr.solve(model)
    assert model.value == np.inf


def test_another_atom_goes_to_a_conic_solver_and_is_named():
    x = cp.Variable(2)
    model = cp.Problem(cp.Maximize(3 * x[0] + 4 * x[1]), [cp.norm(x) <= 1])
    solution = cr.solve(model)
    assert (solution.solver, solution.objective) == ("CLARABEL", pytest.approx(5))
    assert "norm2" in solution.fallback
    assert cr.certify(model).optimal
    assert cr.verify(model).verdict == "agree"
    assert [cr.certify(model, v).status for v in ([0.8, 0.6], [0.7, 0.9])] == ["suboptimal"] * 2
    with pytest.raises(ValueError, match="norm2"):
        cr.solve(model, "irls")


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: cp.Problem(cp.Maximize(cp.norm1(x))), "not concave"),
        (lambda x: cp.Problem(cp.Minimize(0), [cp.abs(x) == 1]), "constraint 0 is not convex"),
        (lambda x: cp.Problem(cp.Minimize(cp.Variable(integer=True))), "integer"),
        (lambda x: cp.Problem(cp.Minimize(cp.norm1(x - np.array([1, np.inf])))), "infinite"),
        (lambda x: cp.Problem(cp.Minimize(0), [x >= np.array([0, np.inf])]), "infeasible"),
        (lambda x: cp.Problem(cp.Minimize(1)), "no variables"),
    ],
)
def test_bad_models_get_plain_messages(build, cause):
    with pytest.raises(ValueError, match=cause):
        cr.solve(build(cp.Variable(2)))


def scaled_constants(monkeypatch):
    value_of = linear_atoms.value_of
    monkeypatch.setattr(linear_atoms, "value_of", lambda each: 1.01 * value_of(each))


def dropped_inequalities(monkeypatch):
    add = reader.Reader.add_limit
    monkeypatch.setattr(reader.Reader, "add_limit", lambda r, f, eq: add(r, f, eq) if eq else ())


def tightened_inequalities(monkeypatch):
    add = reader.Reader.add_limit

    def tighter(self, function, is_equation):
        return add(self, function._replace(constant=function.constant + 0.05), is_equation)

    monkeypatch.setattr(reader.Reader, "add_limit", tighter)


@pytest.mark.parametrize("mutate", [scaled_constants, dropped_inequalities, tightened_inequalities])
def test_a_mistake_of_the_reader_shows(monkeypatch, mutate):
    mutate(monkeypatch)
    assert cr.verify(shares()[0]).verdict == "disagree"
