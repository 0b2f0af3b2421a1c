"""Quantiles that do not cross: the joint optimum, its proof and its verification."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support.quantiles import KINDS, awkward, drawn, least_without_crossing, pinball

import cvx_robust as cr
from cvx_robust.certificates.program_yardstick import Judge
from cvx_robust.irls.joint_model import JointStep, Model
from cvx_robust.problems.noncrossing import JointDesign, joint_program
from cvx_robust.problems.program import Point

TAUS = np.arange(1, 10) / 10
pytestmark = pytest.mark.filterwarnings("ignore::cvx_robust.CollinearityWarning")


def jointly(X, y, tau=TAUS, **options):
    return cr.fit(X, y, "quantile", tau=tau, noncrossing=True, **options)


@pytest.mark.parametrize("kind", ["plain", "heavy x", "ties", "rare", "weights", "no intercept"])
def test_the_objective_is_that_of_highs(kind):
    X, y, options = awkward(kind, 150)
    fits = jointly(X, y, **options)
    design, weights = fits.data.rows.X, fits.data.rows.whole().row_weights()
    used = weights > 0
    least = least_without_crossing(design[used], y[used], TAUS, weights[used])
    assert pinball(fits.residuals, TAUS, weights) == pytest.approx(least, rel=1e-9)
    assert fits.certificate.lower_bound == pytest.approx(least, rel=1e-9)
    assert pinball(fits.separate.residuals, TAUS, weights) < least * (1 - 1e-7)


@pytest.mark.parametrize("n", [12, 1500])
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_data_are_ordered_and_proved(kind, n):
    X, y, options = awkward(kind, n)
    fits = jointly(X, y, **options)
    assert fits.certificate.optimal
    assert fits.converged.all()
    used = fits.data.rows.whole().row_weights() > 0
    for fitted in fits.fitted, fits.predict(X):
        assert (np.diff(fitted[used]) >= 0).all()


def tied(kind, n):
    (X, y), random = drawn(n, p=2, seed=4), np.random.default_rng(4)
    return {
        "zero-inflated": (X, 1000 * np.maximum(y - 2.5, 0), None),
        "binary": (X, (y > 1) * 1.0, None),
        "counts": (X, random.poisson(np.exp(X[:, 0] / 3)) * 1.0, None),
        "copies": (X.round(), y.round(), random.random(n)),
        "mostly exact": (X, np.where(random.random(n) < 0.7, X.sum(axis=1), y), None),
        "heavy weights": (X, y, random.lognormal(0, 3, n)),
    }[kind]


TIED = "zero-inflated", "binary", "counts", "copies", "mostly exact", "heavy weights"


@pytest.mark.parametrize("kind", TIED)
def test_ties_and_heavy_weights_reach_the_objective_of_highs(kind):
    (X, y, weights), taus = tied(kind, 250), TAUS[::2]
    fits = jointly(X, y, taus, weights=weights)
    weights = fits.data.rows.whole().row_weights()
    least = least_without_crossing(fits.data.rows.X, y, taus, weights)
    assert pinball(fits.residuals, taus, weights) == pytest.approx(least, rel=1e-9)


@pytest.mark.parametrize("kind", TIED)
def test_ties_and_heavy_weights_are_proved_by_small_models(kind, monkeypatch):
    (X, y, weights), sizes, solve = tied(kind, 10_000), [], Model.solve

    def counted(model, *given):
        sizes.append(len(model.program.target))
        return solve(model, *given)

    monkeypatch.setattr(Model, "solve", counted)
    fits = jointly(X, y, weights=weights)
    assert fits.certificate.optimal
    assert (np.diff(fits.fitted) >= 0).all()
    assert max(sizes) < len(y) * len(TAUS) / 5


@pytest.mark.parametrize("seed", range(4))
def test_a_quantile_through_fill_values_leaves_the_others_exact(seed):
    X, y = drawn(60, p=2, seed=seed)
    y[:5] = 999_999_999
    assert jointly(X, y, [0.1, 0.25, 0.5, 0.75, 0.9]).certificate.optimal


def test_fill_values_beyond_all_digits_are_named_and_spoil_no_other_quantile():
    samples = [awkward("outliers", 400, seed=seed)[:2] for seed in range(4, 8)]
    with pytest.warns(cr.ConvergenceWarning, match=r"1e\+30.*fill values") as warned:
        results = [jointly(X, y, [0.02, 0.5, 0.99, 0.999]) for X, y in samples]
    # Rounding decides which of them are proved.
    assert len(warned) == sum(not fits.certificate.optimal for fits in results)
    for fits in results:
        assert_allclose(fits.coef[1], fits.separate.coef[1])
        assert (np.diff(fits.fitted) >= 0).all()


@pytest.mark.parametrize("intercept", [True, False])
def test_a_search_that_fails_still_gives_quantiles_in_order(intercept, monkeypatch):
    solve = Model.solve
    monkeypatch.setattr(Model, "solve", lambda model, *_: solve(model, 2, False))
    with pytest.warns(cr.ConvergenceWarning, match="not proved"):
        fits = jointly(*drawn(300, uneven=1.5), intercept=intercept)
    assert (np.diff(fits.separate.fitted) < 0).any()
    assert (np.diff(fits.fitted) >= 0).all()


def test_the_dual_point_proves_the_whole_problem_by_hand():
    X, y = drawn(4000, uneven=1.5)
    fits = jointly(X, y)
    u, multipliers = np.split(fits.certificate.dual, [len(TAUS)])
    assert ((TAUS - 1 <= u.T) & (u.T <= TAUS)).all()
    assert multipliers.min() == 0 < multipliers.max()
    pulls = u - np.diff(np.pad(multipliers, ((1, 1), (0, 0))), axis=0)
    assert_allclose(pulls @ fits.data.rows.X, 0, atol=1e-9)
    assert (u @ y).sum() == pytest.approx(pinball(fits.residuals, TAUS), rel=1e-12)
    assert np.diff(fits.data.rows.X @ fits.coef.T).min() > -1e-11


def test_the_proof_refutes_other_coefficients():
    fits = jointly(*drawn(300))
    program, u = joint_program(fits.data.rows.whole(), TAUS), fits.certificate.dual.ravel()

    def is_proved(coef, u):
        judge = Judge(program, Point(coef.ravel(), u))
        return judge.certificate(judge.best).optimal

    assert is_proved(fits.coef, u)
    assert not is_proved(fits.separate.coef, u)
    assert not is_proved(fits.coef + 1e-4, u)
    assert not is_proved(fits.coef, np.where(program.is_constraint, 0.0, u))


def test_the_joint_design_and_its_step_are_their_matrix():
    random = np.random.default_rng(0)
    X, eye = random.standard_normal((7, 2)), np.eye(3)
    A, design = np.kron(np.vstack([eye, np.diff(eye, axis=0)]), X), JointDesign(X, 3)
    x, u, rows = random.standard_normal(6), random.standard_normal(35), np.arange(0, 35, 2)
    assert_allclose(design @ x, A @ x)
    assert_allclose(design.terms(x), abs(A) @ abs(x))
    assert_allclose(design.moment_terms(u), abs(u) @ abs(A))
    assert_allclose(design.exact_residuals(u, x), u - A @ x)
    assert_allclose(design.exact_imbalance(u, x), u @ A - x)
    step, weights = JointStep([X[rows[rows // 7 == k] % 7] for k in range(5)]), np.abs(u[rows])
    assert_array_equal(step.A.as_dense(), A[rows])
    step.factorise(weights, np.ones(6))
    assert_allclose((A[rows].T * weights @ A[rows] + np.eye(6)) @ step.inverse_times(x), x)


def test_fits_that_do_not_cross_stay_as_they_are():
    fits = jointly(*drawn(2000, uneven=0), tau=[0.9, 0.1, 0.5])
    assert fits.certificate.optimal
    assert_array_equal(fits.coef, fits.separate.coef)


def test_the_order_of_tau_and_counts_change_nothing():
    (X, y), counts, order = drawn(101), np.arange(101) % 3, [4, 0, 8, 2, 1, 3, 7, 6, 5]
    repeated = jointly(X.repeat(counts, axis=0), y.repeat(counts))
    fits = jointly(X, y, TAUS[order], counts=counts)
    assert_allclose(fits.coef, repeated.coef[order], atol=1e-7)


def test_verify_checks_the_joint_problem():
    fits = jointly(*drawn(60), tau=[0.6, 0.4, 0.5], weights=np.arange(60.0))
    assert fits.verify().verdict == "agree"
    fits.coef[:] = fits.separate.coef
    assert fits.verify().verdict == "disagree"


def test_one_quantile_has_inference_and_resamples_them_all():
    X, y = drawn(200)
    fits = jointly(X, y)
    assert_allclose(fits.stderr[4], fits.separate.stderr[4], rtol=0.4)
    assert fits.equal_slopes() == fits.separate.equal_slopes()
    assert_allclose(fits[1].refit(np.arange(150), None).coef, jointly(X[:150], y[:150]).coef[1])
    lower, upper = (fits[k].bootstrap(4, rng=1).coef for k in (3, 4))
    assert ((upper - lower) @ np.append(1, X.mean(axis=0)) > 0).all()
    with pytest.raises(ValueError, match="verify them all"):
        fits[0].verify()


def test_what_is_not_proved_is_not_converged():
    X, y = drawn(300)
    with pytest.warns(cr.ConvergenceWarning, match="max_iter"):
        assert not jointly(X, y, max_iter=3).converged.any()
    with pytest.warns(cr.ConvergenceWarning, match="rounding"):
        assert not jointly(X, np.where(np.arange(300) % 6, y, 1e30), [0.5, 0.95]).converged.any()
    with pytest.raises(ValueError, match="sparse"):
        jointly(sparse.csr_array(X), y)
