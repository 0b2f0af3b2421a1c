"""`fit` with a list of tau: the separate fits, their result, and the test of equal slopes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support.quantiles import KINDS, awkward, drawn

import cvx_robust as cr

TAUS = [0.75, 0.25, 0.5]


def quantiles(*data, tau=TAUS, **options):
    return cr.fit(*data, method="quantile", tau=tau, **options)


@pytest.fixture
def frame():
    (X, y), i = drawn(600, 2), np.arange(600)
    columns = {"a": X[:, 0], "b": X[:, 1], "y": y, "kind": np.array([*"uvw"])[i % 3]}
    return pd.DataFrame(columns | {"firm": i // 15}, index=i + 1000)


@pytest.mark.filterwarnings("ignore::cvx_robust.CollinearityWarning")
@pytest.mark.parametrize("n", [40, 2500])
@pytest.mark.parametrize("kind", KINDS)
def test_each_quantile_is_optimal(kind, n):
    X, y, options = awkward(kind, n)
    fits = quantiles(X, y, tau=[0.02, 0.3, 0.32, 0.34, 0.3401, 0.4, 0.5, 0.52, 0.9], **options)
    assert fits.converged.all()
    for tau, coef in zip(fits.tau, fits.coef, strict=True):
        assert cr.certify(
            cr.Quantile(*fits.data.rows.whole()[:2], tau, fits.data.rows.weights), coef
        ).optimal


@pytest.mark.parametrize(
    "options",
    [
        *({}, {"cov": "classical"}, {"hac": 2}, {"l1": 20.0}, {"l2": 5.0, "bounds": (0, 1)}),
        *({"l1": "cv", "rng": 1}, {"constraints": lambda c: [c[0] == c[1]]}),
    ],
)
def test_each_is_the_ordinary_fit(options):
    X, y = drawn(401)
    fits = quantiles(X, y, **options)
    assert fits.coef.shape == fits.stderr.shape == (3, 4)
    for tau, fit, ends in zip(TAUS, fits, fits.conf_int(0.9), strict=True):
        alone = quantiles(X, y, tau=tau, **options)
        assert type(fit) is type(alone)
        assert fit.settings["tau"] == fit.estimator.tau == tau
        assert_allclose(fit.coef, alone.coef, atol=1e-9)
        assert_allclose(ends, alone.conf_int(0.9), atol=1e-7)


def test_a_neighbour_spares_steps_on_tall_data():
    X, y = drawn(30_000)
    fits = quantiles(X, y, tau=[0.1, 0.5, 0.51, 0.52, 0.53])
    alone = [quantiles(X, y, tau=tau) for tau in fits.tau]
    assert_allclose(fits.coef, [fit.coef for fit in alone], atol=1e-10)
    assert fits.n_iter[2:].sum() < sum(fit.n_iter for fit in alone[2:])


def test_sparse_and_dask_designs():
    da = pytest.importorskip("dask.array")
    X, y = drawn(401)
    dense = quantiles(X, y)
    for fits in quantiles(sparse.csr_array(X), y), quantiles(*(da.from_array(a) for a in (X, y))):
        assert_allclose(np.asarray(fits.fitted), dense.fitted, atol=1e-9)
        assert fits.equal_slopes() == pytest.approx(dense.equal_slopes(), rel=1e-4)


@pytest.mark.filterwarnings("ignore:with 15 rows for each effect")
@pytest.mark.parametrize("formula", ["y ~ a + kind", "y ~ a + b | firm"])
def test_frames_keep_their_labels(frame, formula):
    frame.loc[1003, "a"] = np.nan
    options = {"data": frame, "missing": "drop"} | (
        {} if "|" in formula else {"sigma": frame.firm + 1}
    )
    fits = pickle.loads(pickle.dumps(quantiles(formula, **options)))
    alone, new = quantiles(formula, tau=0.25, **options), frame.tail(4)
    pd.testing.assert_series_equal(fits.predict(new)[0.25], alone.predict(new), check_names=False)
    pd.testing.assert_frame_equal(
        fits.coef_table().loc[0.25], alone.coef_table(), check_names=False
    )
    assert list(fits.params.index) == list(fits.to_frame()) == TAUS
    assert list(fits.params) == alone.names
    assert_array_equal(fits.to_frame().index, frame.index.drop(1003))
    assert_allclose(fits.to_frame()[0.25], alone.fitted)
    assert_allclose(fits.residuals[:, 1], alone.residuals, atol=1e-9)
    assert "1 more dropped" in fits.summary()


def test_the_table(frame):
    fits = quantiles("y ~ a + b", data=frame)
    table = fits.summary()
    assert list(table.header) == ["tau", "0.25", "0.5", "0.75", "p if equal"]
    assert table.rows[2][:2] == ["a", f"{fits.coef[1, 1]:.6g}"]
    assert table.rows[3][3] == f"({fits.stderr[0, 1]:.4g})"
    assert table.rows[4][4] == f"{fits.equal_slopes('b').pvalue:.2g}"
    assert f"{fits.equal_slopes().statistic:.4g}, 4 df" in table
    assert "<table>" in fits._repr_html_()
    assert (
        "9 of 19 quantiles" in quantiles("y ~ a", data=frame, tau=np.arange(1, 20) / 20).summary()
    )
    assert "l1 3" in quantiles("y ~ a", data=frame, l1=3.0).summary()


def test_verify_judges_every_quantile():
    fits = quantiles(*drawn(60))
    assert fits.verify(solvers="SCS").verdict == "agree"
    fits[2].coef[0] += 0.1
    assert fits.verify(solvers="SCS").verdict == "disagree"


def test_a_limit_is_reported():
    with pytest.warns(cr.ConvergenceWarning, match="3 of 3"):
        fits = quantiles(*drawn(400), max_iter=2)
    assert "NOT CONVERGED" in fits.summary()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tau": []}, "empty"),
        ({"tau": [0.5, 0.2, 0.5]}, "0.5 twice"),
        ({"tau": [0.5, 1.0]}, "between 0 and 1"),
        ({"tau": [[0.1, 0.2]]}, "between 0 and 1"),
        ({"tau": 0.5, "noncrossing": True}, "needs a list"),
        ({"noncrossing": "no"}, "True or False"),
        ({"noncrossing": True, "l1": 1.0}, "not supported with l1"),
        ({"noncrossing": True, "absorb": np.arange(40) % 2}, "not supported with absorb"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ValueError, match=cause):
        quantiles(*drawn(40), **options)


def test_equal_slopes_agrees_with_quantreg():
    # Tn·ndf of quantreg's anova(rq(y ~ X, 1:3 / 4)), and with joint = FALSE. Its densities differ.
    fits = quantiles(*drawn(20_000, uneven=0.1))
    assert fits.equal_slopes().df == 6
    assert fits.equal_slopes().statistic == pytest.approx(45.95, rel=0.1)
    assert fits.equal_slopes("x1").statistic == pytest.approx(29.35, rel=0.1)


@pytest.mark.parametrize("is_clustered", [False, True])
def test_equal_slopes_has_its_size(is_clustered):
    random, groups, pvalues = np.random.default_rng(0), np.arange(600) // 6, []
    for _ in range(150):
        x, noise = random.standard_normal(600), random.standard_t(3, 600)
        if is_clustered:  # the noise's size is a cluster's own, whatever its x
            x, noise = x[groups], noise * np.exp(random.standard_normal(100))[groups]
        fits = quantiles(x, x + noise, cluster=groups if is_clustered else None)
        pvalues.append(fits.equal_slopes().pvalue)
    assert np.mean(np.less(pvalues, 0.05)) < 0.1
    assert 0.35 < np.mean(np.less(pvalues, 0.5)) < 0.62


def test_equal_slopes_ignores_the_way_in_which_rows_and_columns_are_written():
    X, y = drawn(1501)
    counts = np.arange(1501) % 3 + 1
    repeated = quantiles(X.repeat(counts, axis=0), y.repeat(counts)).equal_slopes()
    assert quantiles(X, y, counts=counts).equal_slopes() == pytest.approx(repeated, rel=1e-3)
    mixed = quantiles(X @ np.triu(np.ones((3, 3))) + 1e6, y).equal_slopes()
    assert mixed == pytest.approx(quantiles(X, y).equal_slopes(), rel=1e-2)


def test_equal_slopes_takes_terms_and_refuses_clearly(frame):
    fits = quantiles("y ~ a + kind", data=frame)
    assert fits.equal_slopes("kind").df == 4
    assert fits.equal_slopes(["kind", "a"]) == pytest.approx(fits.equal_slopes())
    with pytest.raises(ValueError, match="no coefficient is called 'b'"):
        fits.equal_slopes("b")
    for cause, formula, options in [
        ("two quantiles", "y ~ a", {"tau": [0.5]}),
        ("under a penalty", "y ~ a", {"l1": 1.0}),
        ("without an intercept", "y ~ a - 1", {}),
        ("absorbed", "y ~ a | firm", {}),
    ]:
        with pytest.raises(ValueError, match=cause):
            quantiles(formula, data=frame, **options).equal_slopes()


def test_tau_is_a_label_as_it_was_meant():
    fits = quantiles(*drawn(200), tau=[*np.arange(0.1, 1, 0.1), 1 / 3])
    assert_array_equal(fits.params.loc[0.3], fits.coef[2])
    assert_array_equal(fits.to_frame()[0.7], fits.fitted[:, 6])
    assert_array_equal(fits.coef_table().loc[1 / 3].iloc[:, 0], fits.coef[9])
    assert fits[0.1 + 0.2] is fits[0.3] is fits[2]
    with pytest.raises(KeyError, match=r"0\.35 was not fitted"):
        fits[0.35]
    with pytest.raises(TypeError, match="position or its tau"):
        fits[1:]
    with pytest.raises(ValueError, match="choose from Intercept"):
        fits.equal_slopes(1)
    with pytest.raises(ValueError, match=r"not 0\.0$"):
        quantiles(*drawn(20), tau=np.linspace(0, 1, 5))


@pytest.mark.parametrize("steps", [20, 100])
def test_the_table_lists_round_quantiles(steps):
    header = quantiles(*drawn(300), tau=np.arange(1, steps) / steps).summary().header
    assert {"0.1", "0.25", "0.5", "0.75", "0.9"} < set(header)


def test_exact_quantiles_are_noted_in_the_table():
    X, y = drawn(300)
    fits = quantiles(X, np.maximum(y - 4, 0), tau=[0.1, 0.9])
    with pytest.warns(UserWarning, match="no standard errors"):
        notes = fits.summary().notes
    assert any(note.startswith("at tau 0.1, no standard errors") for note in notes)
