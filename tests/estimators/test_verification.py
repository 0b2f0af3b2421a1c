"""`Fit.verify`, and penalties and bounds in `fit`, against CVXPY."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from support.loss_definitions import contaminated, with_ones

import cvx_robust as cr

FORMS = ("m", "mallows", "schweppe")


@pytest.mark.parametrize("loss", ["huber", "fair", "lp", "l1"])
@pytest.mark.parametrize("form", FORMS)
def test_every_convex_fit_has_a_twin(form, loss):
    X, y = contaminated(len(form + loss), 40, shift=12 if loss == "lp" else 1e6)
    weights = np.random.default_rng(0).uniform(0.5, 2, 40) if form == "mallows" else None
    fit = cr.fit(X, y, form, loss=loss, weights=weights)
    found = fit.verify()
    assert found.verdict == "agree"
    assert len(found.solutions) == 3
    assert max(found.distances.values()) < 1e-4
    fit = cr.fit(X, y, form, loss=loss, weights=weights)
    fit.coef = fit.coef + 0.02
    fit.residuals = y - with_ones(X) @ fit.coef
    assert fit.verify().verdict == "disagree"


@pytest.mark.parametrize("method", ["ols", "lad", "quantile", "bpdn", "l0"])
def test_the_problems_as_fits(method):
    assert cr.fit(*contaminated(0, 20), method).verify().verdict == "agree"


@pytest.mark.parametrize("options", [{"scale": "proposal2"}, {"scheme": "huber-kleiner"}])
@pytest.mark.parametrize("shift", [12, 1e30])
def test_proposal_2_is_one_convex_problem(options, shift):
    fit = cr.fit(*contaminated(1, shift=shift), "m", **options)
    found = fit.verify()
    assert found.verdict == "agree"
    assert found.solutions["joint"].coef == pytest.approx(fit.coef, abs=1e-6)


@pytest.mark.parametrize("loss", ["huber", "fair", "lp", "l1"])
def test_exact_fits_are_verified(loss):
    X = contaminated(2, 30)[0]
    y = 1 + X @ [2, -1, 0.5]
    y[:3] += 0 if loss == "lp" else 10
    fit = cr.fit(X, y, "m", loss=loss)
    assert fit.coef == pytest.approx([1, 2, -1, 0.5], abs=1e-9)
    assert fit.verify().verdict == "agree"


@pytest.mark.parametrize(
    ("method", "options"),
    [("mm", {}), ("s", {}), ("ht", {}), ("rm", {}), ("schweppe", {"loss": "cauchy"})],
)
def test_other_fits_are_stationary_but_unproved(method, options):
    found = cr.fit(*contaminated(3), method, **options).verify()
    assert found.verdict == "inconclusive"
    assert found.stationarity < 1e-8
    assert "no proof of a global optimum" in str(found)


@pytest.mark.parametrize("options", [{"loss": "welsch"}, {"loss": "huber"}, {"loss": "fair"}])
def test_an_unfinished_fit_is_refuted(options):
    with pytest.warns(cr.ConvergenceWarning):
        fit = cr.fit(*contaminated(3), "m", start="ols", max_iter=1, **options)
    assert fit.verify().verdict == "disagree"


def test_unknown_options_of_verify_are_refused():
    with pytest.raises(ValueError, match="solvers"):
        cr.fit(*contaminated(3)).verify(solver="SCS")


@pytest.mark.parametrize("penalty", [{"l1": 3.0}, {"l2": 5.0}, {"l1": 2.0, "bounds": (-0.5, 0.5)}])
@pytest.mark.parametrize(
    ("method", "shape"), list(product(["ols", "lad", "bpdn", "m"], [(41, 3), (20, 30)]))
)
def test_penalties_leave_the_intercept_free(method, penalty, shape):
    random = np.random.default_rng(4)
    X = random.normal(size=shape)
    y = 100 + X[:, :3] @ [2, -1, 0.5] + random.standard_t(2, len(X))
    fit = cr.fit(X, y, method, **penalty)
    intercept, coef = cp.Variable(), cp.Variable(shape[1])
    r = y - intercept - X @ coef
    threshold = fit.settings["lam"] if method == "bpdn" else 1.345 * fit.scale
    loss = {"ols": cp.square(r) / 2, "lad": cp.abs(r)}.get(method, cp.huber(r, threshold) / 2)
    extra = penalty.get("l1", 0) * cp.norm1(coef) + penalty.get("l2", 0) * cp.sum_squares(coef) / 2
    limits = [cp.abs(coef) <= 0.5] if "bounds" in penalty else []
    cp.Problem(cp.Minimize(cp.sum(loss) + extra), limits).solve("CLARABEL")
    assert fit.converged
    assert fit.coef == pytest.approx([float(intercept.value), *coef.value], abs=2e-3)
    assert np.isnan(fit.stderr).all()
    assert "no standard errors" in fit.summary()
    assert fit.verify().verdict == "agree"
    if method == "m":
        assert fit.scale == pytest.approx(np.median(np.abs(fit.residuals)) / 0.67449, rel=1e-5)
