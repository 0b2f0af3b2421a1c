"""M and GM estimators: their equations, their invariances and their options."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from support.loss_definitions import PSI, contaminated, with_ones

import cvx_robust as cr

FORMS = ("m", "mallows", "schweppe")
SCALES = ("mad", "mad-centered", "std", "proposal2", 1.3)


def hat_weights(A):
    return np.sqrt(1 - np.diag(A @ np.linalg.pinv(A)))


def expected_scale(rule, r, p, c):
    if rule in ("mad", "mad-centered"):
        return np.median(np.abs(r - np.median(r) * (rule != "mad"))) / stats.norm.ppf(0.75)
    if rule == "std":
        return np.sqrt(r @ r / (len(r) - p))
    if rule != "proposal2":
        return rule
    beta, s = stats.chi2.cdf(c * c, 3) + c * c * stats.chi2.sf(c * c, 1), 1.0
    for _ in range(300):
        s = np.sqrt(np.minimum(r * r, (c * s) ** 2).sum() / ((len(r) - p) * beta))
    return s


def assert_solves(fit, A, y, loss, prior=1.0, spread=1.0):
    u = (y - A @ fit.coef) / (fit.scale * spread)
    terms = prior * spread * PSI[loss](u, fit.settings["loss"].c)
    assert fit.converged
    if loss != "l1":
        assert np.abs(A.T @ terms).max() < 1e-6
        return
    on_fit = np.abs(u) < 1e-9
    signs = np.linalg.solve(A[on_fit].T, -A[~on_fit].T @ terms[~on_fit])
    assert (np.abs(signs) <= (prior * spread * np.ones(len(y)))[on_fit] + 1e-9).all()


@pytest.mark.parametrize("loss", PSI)
@pytest.mark.parametrize("scheme", ["weights", "residuals", "pseudo", "huber-kleiner"])
@pytest.mark.parametrize("form", FORMS)
def test_estimating_equations(form, scheme, loss):
    X, y = contaminated(len(form + scheme + loss))
    if scheme != "weights" and loss in ("l1", "lp"):
        with pytest.raises(ValueError, match="bounded"):
            cr.fit(X, y, form, loss=loss, scheme=scheme)
        return
    A, v = with_ones(X), hat_weights(with_ones(X))
    for scale in ["proposal2"] if scheme == "huber-kleiner" else SCALES:
        fit = cr.fit(X, y, form, loss=loss, scheme=scheme, scale=scale, n_starts=20)
        assert_solves(
            fit, A, y, loss, v if form == "mallows" else 1.0, v if form == "schweppe" else 1.0
        )
        assert fit.scale == pytest.approx(expected_scale(scale, y - A @ fit.coef, 4, 1.345), 1e-7)


@pytest.mark.parametrize("loss", ["huber", "l1", "tukey"])
def test_own_leverage_weights_and_studentized_residuals(loss):
    X, y = contaminated(1)
    A, v = with_ones(X), np.linspace(0.2, 3, len(y))
    h = hat_weights(A)
    assert_solves(cr.fit(X, y, "m", loss=loss, studentize=True), A, y, loss, 1.0, h)
    assert_solves(cr.fit(X, y, "mallows", loss=loss, leverage=v), A, y, loss, v)
    assert_solves(cr.fit(X, y, "schweppe", loss=loss, leverage=v), A, y, loss, 1.0, v)
    both = cr.fit(X, y, "mallows", loss=loss, leverage=v, studentize=True)
    assert_solves(both, A, y, loss, v, h)


CASES = [(form, {"loss": loss}) for form in FORMS for loss in ("huber", "lp", "l1", "tukey")]
CASES += [("m", {"scale": scale}) for scale in SCALES[1:4]] + [("s", {}), ("mm", {})]


@pytest.mark.parametrize(("method", "options"), CASES)
def test_regression_scale_and_affine_equivariance(method, options):
    X, y = contaminated(2)
    random = np.random.default_rng(0)
    mixing, shift = random.normal(size=(3, 3)) * [1e-3, 1, 1e4], random.normal(size=3) * 100
    fit = cr.fit(X, y, method, **options)
    for factor in (-1e-9, 1e12):
        moved = cr.fit((X + shift) @ mixing, factor * (y + 7 + X @ [3, 0, 9]), method, **options)
        assert moved.residuals / factor == pytest.approx(fit.residuals, abs=1e-5)
        assert moved.scale / abs(factor) == pytest.approx(fit.scale, rel=1e-6)


@pytest.mark.parametrize(("method", "options"), [*CASES, ("mallows", {"leverage": "robust"})])
def test_counts_equal_repeated_rows(method, options):
    X, y = contaminated(3)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = cr.fit(X, y, method, counts=counts, **options)
    repeated = cr.fit(X.repeat(counts, axis=0), y.repeat(counts), method, **options)
    assert weighted.coef == pytest.approx(repeated.coef, abs=1e-6)
    assert weighted.scale == pytest.approx(repeated.scale, rel=1e-6)
    assert weighted.conf_int() == pytest.approx(repeated.conf_int(), abs=1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", [name for name in PSI if name != "lp"])
def test_the_size_of_gross_outliers_does_not_matter(form, loss):
    large, huge = (cr.fit(*contaminated(4, shift=s), form, loss=loss) for s in (1e9, 1e30))
    assert huge.converged
    assert huge.coef == pytest.approx(large.coef, abs=1e-6)
    assert huge.stderr == pytest.approx(large.stderr, rel=1e-5)


@pytest.mark.parametrize("form", FORMS[1:])
def test_robust_distances_unmask_a_cluster_of_leverage_points(form):
    X, y = contaminated(5, 200, shift=0)
    X[:30], y[:30] = 20 + X[:30] / 10, -50
    truth = [1, 2, -1, 0.5]
    assert np.abs(cr.fit(X, y, form).coef - truth).max() > 1
    assert cr.fit(X, y, form, leverage="robust").coef == pytest.approx(truth, abs=0.3)


def test_redescending_losses_start_from_a_high_breakdown_fit():
    X, y = contaminated(6, 100, shift=0)
    X[:20, 0], y[:20] = 15, -30
    assert cr.fit(X, y, "m", loss="tukey").coef[1] == pytest.approx(2, abs=0.4)
    assert cr.fit(X, y, "m", loss="tukey", start="ols").coef[1] < 0


@pytest.mark.parametrize(
    ("options", "norm"),
    [
        ({}, sm.robust.norms.HuberT()),
        ({"loss": "tukey", "c": 4.685}, sm.robust.norms.TukeyBiweight()),
        ({"loss": "hampel", "c": (2, 4, 8)}, sm.robust.norms.Hampel()),
        ({"loss": "andrews", "c": 1.339}, sm.robust.norms.AndrewWave()),
    ],
)
def test_the_recipes_for_statsmodels(options, norm):
    X, y = contaminated(7)
    theirs = sm.RLM(y, with_ones(X), norm).fit(conv="coefs", tol=1e-13, maxiter=500)
    ours = cr.fit(X, y, "m", start="ols", **options)
    assert ours.coef == pytest.approx(theirs.params, abs=1e-7)
    # Rejected rows count in their covariance.
    clean = cr.fit(X[6:], y[6:], "m", start="ols", cov="classical", **options)
    theirs = sm.RLM(y[6:], with_ones(X[6:]), norm).fit(conv="coefs", tol=1e-13, maxiter=500)
    assert not len(clean.outliers)
    assert clean.stderr == pytest.approx(theirs.bse, rel=1e-6)


def test_the_plain_iteration_is_weighted_least_squares():
    X, y = contaminated(8)
    A, coef = with_ones(X), np.linalg.lstsq(with_ones(X), y)[0]
    for _ in range(2):
        u = (y - A @ coef) / expected_scale("mad", y - A @ coef, 4, 0)
        root = np.sqrt(PSI["huber"](u, 1.345) / u)
        coef = np.linalg.lstsq(A * root[:, None], y * root)[0]
    with pytest.warns(cr.ConvergenceWarning):
        fit = cr.fit(X, y, "m", start="ols", accelerate=False, max_iter=2)
    assert fit.coef == pytest.approx(coef, abs=1e-10)
    assert not fit.converged


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("m", {"scheme": "newton"}, "huber-kleiner"),
        ("m", {"scale": "iqr"}, "mad-centered"),
        ("m", {"scale": 0}, "scale"),
        ("m", {"leverage": "hat"}, "option of 'mallows'"),
        ("m", {"start": [1, 2]}, "start"),
        ("m", {"loss": "l1", "start": "nowhere"}, "'lad'"),
        ("m", {"scheme": "huber-kleiner", "scale": "mad"}, "own scale"),
        ("m", {"loss": "tukey", "l1": 1}, "need the loss"),
        ("mallows", {"leverage": -np.ones(60)}, "negative"),
        ("mm", {"loss": "huber"}, "redescending"),
    ],
)
def test_bad_options_are_refused(method, options, message):
    with pytest.raises(ValueError, match=message):
        cr.fit(*contaminated(0), method, **options)
