import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.linear_model import LassoCV
from support.wide_problems import correlated

import cvx_robust as cr
from cvx_robust.numerics.spreads import column_spreads
from cvx_robust.sklearn import LADRegressor, MRegressor

X, Y, TRUTH = correlated(100, 120, k=3)


@pytest.mark.parametrize("method", ["m", "lad", "bpdn"])
def test_with_outliers_it_predicts_nearly_as_well_as_lassocv_without(method):
    design, clean, _ = correlated(2200, 300, seed=3, share=0.0)
    spoilt = clean[:200] + 1e4 * (np.arange(200) % 10 == 0)
    fits = cr.fit(design[:200], spoilt, method, l1="cv"), LassoCV().fit(design[:200], clean[:200])
    ours, theirs = (np.linalg.norm(fit.predict(design[200:]) - clean[200:]) for fit in fits)
    assert ours < 1.25 * theirs


def test_a_score_is_the_clipped_loss_of_separate_fits_without_each_fold():
    rng = np.random.default_rng(0)
    y = X @ TRUTH + rng.uniform(-1, 1, 100)
    cv = cr.fit(X[:99], y[:99], "lad", l1="cv", n_folds=3, rng=5).cv
    errors = []
    for fold in range(3):
        inside, outside = (np.flatnonzero(test) for test in (cv.folds != fold, cv.folds == fold))
        part = cr.fit(X[inside], y[inside], "bpdn", lam=1e-7, l1=1e-7 * cv.l1 * 2 / 3)
        errors += [*np.abs(part.predict(X[outside]) - y[outside])]
    assert np.bincount(cv.folds).tolist() == [33] * 3
    assert cv.scores[cv.best_index] == cv.scores.min() == pytest.approx(np.mean(errors), rel=0.01)


@pytest.mark.parametrize("method", ["m", "lad"])
def test_the_size_of_the_outliers_changes_nothing(method):
    mild, wild = (cr.fit(X, y, method, l1="cv") for y in (Y, np.where(Y > 500, 1e9, Y)))
    assert wild.converged
    assert wild.cv.best_value == pytest.approx(mild.cv.best_value)
    np.testing.assert_allclose(wild.coef, mild.coef, atol=1e-7)


@pytest.mark.parametrize("method", ["m", "quantile", "ols"])
def test_units_and_offsets_of_the_columns_change_no_prediction(method):
    units = 10.0 ** (np.arange(120) % 9 - 4)
    plain, moved = (cr.fit(each, Y, method, l1="cv") for each in (X, (X + 50) * units))
    np.testing.assert_allclose(moved.coef[1:] * units, plain.coef[1:], atol=1e-6)


def test_the_fit_is_the_ordinary_one_at_the_chosen_penalty_and_shows_it():
    fit = cr.fit(X, Y, "m", l1="cv")
    again = cr.fit(X, Y, "m", l1=fit.cv.l1, scale=fit.scale)
    np.testing.assert_allclose(fit.coef, again.coef, atol=1e-10)
    assert fit.verify().verdict == "agree"
    assert f"l1 {fit.cv.best_value:.4g} per spread" in fit.summary()
    curve, chosen = fit.plot("cv", Figure().add_subplot()).lines
    assert (curve.get_ydata() == fit.cv.scores).all()
    assert chosen.get_xdata()[0] == fit.cv.best_value
    assert again.cv is None


def test_folds_are_seeded_and_keep_clusters_whole():
    folds = [cr.fit(X[:, :4], Y, "lad", l1="cv", rng=rng).cv.folds for rng in (None, None, 1)]
    assert (folds[0] == folds[1]).all()
    assert (folds[0] != folds[2]).any()
    grouped = cr.fit(X[:, :4], Y, "lad", l1="cv", cluster=np.arange(100) // 10).cv.folds
    assert not np.ptp(grouped.reshape(10, 10), axis=1).any()


def test_rows_without_weight_have_no_say():
    weights = 1.0 * (np.arange(100) >= 10)
    weighted, rest = (
        cr.fit(X, Y, "m", weights=weights, l1="cv"),
        cr.fit(X[10:], Y[10:], "m", l1="cv"),
    )
    np.testing.assert_allclose(weighted.coef, rest.coef, atol=1e-8)


def test_an_upper_quantile_is_scored_by_its_own_loss():
    rng = np.random.default_rng(0)
    design = rng.uniform(0, 1, (1500, 8))
    y = (0.2 + 2 * design[:, 0]) * rng.normal(size=1500)  # only the spread depends on it
    assert cr.fit(design, y, "quantile", tau=0.9, l1="cv").coef[1] > 1.8  # of 2.56


@pytest.mark.parametrize("kind", ["skewed", "on and off"])
def test_irrelevant_columns_with_long_tails_hide_no_signal(kind):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(1150, 200))
    if kind == "skewed":
        design[:, 3:] = np.exp(1.5 * design[:, 3:])
    else:
        design[:, 3] += 1e4 * (rng.random(1150) < 0.03)
    y = design[:, :3] @ [3, -2, 2] + rng.normal(size=1150)
    fit = cr.fit(design[:150], y[:150], "m", l1="cv")
    assert np.std(fit.predict(design[150:]) - y[150:]) < 1.4


@pytest.mark.parametrize("method", ["ols", "m"])
def test_responses_that_are_mostly_zero_keep_their_slopes(method):
    design, latent, truth = correlated(400, 60, k=3, share=0.0)
    fit = cr.fit(design, np.maximum(latent - np.quantile(latent, 0.75), 0), method, l1="cv")
    assert (np.sign(fit.coef[1:]) == np.sign(truth))[truth != 0].all()


def test_the_l1_loss_of_m_is_lad_with_its_own_scale():
    fit = cr.fit(X, Y, "m", loss="l1", l1="cv")
    np.testing.assert_allclose(fit.coef, cr.fit(X, Y, "lad", l1="cv").coef, atol=1e-9)
    assert fit.scale < 1.5


def test_sparse_and_dense_designs_agree():
    thin = X * (np.abs(X) > 1)
    thin[:, 0], thin[:, 1] = 0.0, X[:, 1] + 9
    fits = [cr.fit(each, Y, "m", l1="cv") for each in (thin, sparse.csr_array(thin))]
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, atol=1e-8)


def test_spreads_resist_wild_entries_and_take_dummies_as_they_are():
    column = np.random.default_rng(0).normal(size=4000)
    wild, dummy = np.where(np.arange(4000) < 40, 1e9, column), np.arange(4000) < 400
    spreads = column_spreads(np.c_[3 * column, wild, dummy, np.full(4000, 0.1), 0 * column])
    np.testing.assert_allclose(spreads, [3, 1.56, 0.3, 0.1, 1], rtol=0.06)


@pytest.mark.parametrize(("regressor", "method"), [(MRegressor, "m"), (LADRegressor, "lad")])
def test_the_regressors_take_it(regressor, method):
    weights = np.linspace(0.5, 2, 100)
    model = regressor(l1="cv").fit(X, Y, weights)
    fit = cr.fit(X, Y, method, weights=weights, l1="cv")
    np.testing.assert_allclose(model.coef_, fit.coef[1:])
    assert model.cv_.best_value == fit.cv.best_value


def test_a_search_that_was_cut_short_has_not_converged():
    with pytest.warns(cr.ConvergenceWarning):
        assert not cr.fit(X, Y, "lad", l1="cv", max_iter=3).converged


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cr.fit(X, Y, l1="cv"), "use method='m'"),
        (lambda: cr.fit(X, Y, "m", l1="auto"), "l1 must be a number.*not 'auto'"),
        (lambda: cr.fit(X, Y, "m", l1="cv", loss="tukey"), "need the loss 'huber'"),
        (lambda: cr.fit(X, Y, "m", l1="cv", n_folds=1), "n_folds must be"),
        (lambda: cr.fit(X, Y, "lad", l1=1.0, n_folds=3), "unknown option 'n_folds'"),
        (lambda: cr.fit(X[:4], Y[:4], "m", l1="cv"), "too few rows: 4 for 5 folds"),
        (lambda: cr.fit_many(X, np.c_[Y, Y], "m", l1="cv"), "only fit takes"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
