"""Dask arrays give the in-memory answers, in few passes and without gathering X."""

import dask
import numpy as np
import pytest
from dask import array as da
from numpy.testing import assert_allclose, assert_array_equal
from support.dask_data import Counted, contaminated, uneven

import cvx_robust as cr
from cvx_robust.dask import quantiles as selection
from cvx_robust.dask import rows as lazy
from cvx_robust.dask.rows import DaskRows
from cvx_robust.numerics.arrays import is_dask

X, y = contaminated(60_000, 3)
DESIGN = np.column_stack([np.ones(len(y)), X])


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_same_fit(found, expected):
    assert found.converged
    assert_allclose(found.coef, expected.coef, rtol=0, atol=1e-8)
    assert_allclose(found.scale, expected.scale, rtol=1e-8)
    assert_allclose(found.stderr, expected.stderr, rtol=1e-6)


@pytest.mark.parametrize(
    ("problem", "options", "most"),
    [
        (cr.LAD, {}, 4),
        (cr.Quantile, {"tau": 0.8}, 4),
        (cr.Huber, {"threshold": 1.0}, 4),
        (cr.BPDN, {}, 7),
        (cr.LAD, {"l1": 500.0, "bounds": (None, 2.9)}, 6),
    ],
)
def test_problems_are_solved_and_certified_in_few_passes(problem, options, most):
    data = Counted(DESIGN, y)
    stated = problem(data.X, data.y, **options)
    found, expected = cr.solve(stated), cr.solve(problem(DESIGN, y, **options))
    assert data.passes() <= most
    assert_allclose(found.coef, expected.coef, rtol=0, atol=1e-8)
    assert_allclose(found.objective, expected.objective, rtol=1e-12)
    assert is_dask(found.residuals)
    assert cr.certify(stated, found.coef).optimal
    assert data.passes() <= 3
    assert cr.certify(stated, found.coef - 0.01).status == "suboptimal"


@pytest.mark.parametrize(
    ("method", "options", "most"),
    [
        ("lad", {}, 3),
        ("ols", {}, 4),
        ("ht", {}, 13),
        ("rm", {}, 15),
        ("m", {}, 9),
        ("mm", {}, 13),
        ("m", {"scale": "proposal2", "scheme": "residuals"}, 9),
        ("m", {"scale": "mad-centered"}, 17),
        ("m", {"scale": 2.0, "loss": "cauchy", "start": "ols"}, 14),
    ],
)
def test_fits_take_few_passes(method, options, most):
    data = Counted(X, y, 3)
    found = cr.fit(data.X, data.y, method, **options)
    assert data.passes() <= most
    assert_same_fit(found, cr.fit(X, y, method, **options))


@pytest.mark.parametrize("method", ["lad", "mm"])
@pytest.mark.parametrize("role", ["counts", "weights", "sigma"])
def test_weights(method, role):
    rng = np.random.default_rng(1)
    weights = rng.integers(0, 4, len(y)) if role == "counts" else rng.lognormal(size=len(y))
    found = cr.fit(*uneven(X, y), method, **{role: da.from_array(weights, chunks=25_000)})
    assert_same_fit(found, cr.fit(X, y, method, **{role: weights}))


def test_per_row_results_stay_lazy():
    data = Counted(X, y)
    found, expected = cr.fit(data.X, data.y, "ht"), cr.fit(X, y, "ht")
    data.passes()
    names = ["residuals", "fitted", "weights", "delta", "is_outlier", "outliers"]
    values = [getattr(found, name) for name in names]
    predicted = found.predict(data.X)
    assert data.passes() == 0
    for name, value in zip(names, dask.compute(*values), strict=True):
        assert_allclose(value, getattr(expected, name), atol=1e-8)
    assert_allclose(predicted.compute(), expected.fitted, atol=1e-8)
    bands = found.predict(data.X[:9], interval="prediction").compute()
    assert_allclose(bands, expected.predict(X[:9], interval="prediction"))
    assert f"{len(expected.outliers):,} outliers" in str(found.summary())


def test_any_layout_of_chunks():
    whole = np.rint(100 * X).astype(np.int32)
    lazy_X, lazy_y = uneven(whole, y)
    kept = lazy_X[:, 0] < 10**6
    unknown_X, unknown_y = lazy_X[kept], lazy_y[kept]
    other = da.from_array(y, chunks=10_000)
    expected = cr.fit(whole, y, "lad").coef
    for pair in [
        (da.from_array(whole, chunks=(25_000, 2)), other[:, None]),
        (unknown_X, unknown_y),
        (unknown_X, other),
        (unknown_X, other[other < np.inf]),
        (lazy_X, y),
        (whole, lazy_y),
    ]:
        assert_allclose(cr.fit(*pair, "lad").coef, expected, rtol=0, atol=1e-8)
    assert np.isnan(unknown_X.shape[0])


def test_a_single_column_and_few_rows():
    x, values = X[-7:, 0], y[-7:]
    found = cr.fit(da.from_array(x, chunks=2), da.from_array(values, chunks=3), "m")
    assert_same_fit(found, cr.fit(x, values, "m"))


def test_a_rare_category_is_not_decided_by_the_outlier_that_was_sampled():
    rows = DaskRows.checked(*uneven(np.arange(len(y))[:, None], y))
    sampled = np.isin(np.arange(len(y)), rows.sample(len(y)).X[:, 0])
    members = np.r_[np.flatnonzero(sampled)[-1], np.flatnonzero(~sampled)[-6:]]
    design, values = np.column_stack([X, np.isin(np.arange(len(y)), members)]), y.copy()
    values[members[0]] += 50
    found = cr.fit(*uneven(design, values), "ht")
    assert abs(found.coef[-1]) < 2
    assert_same_fit(found, cr.fit(design, values, "ht"))


def test_a_category_of_fill_values_does_not_swamp_the_others():
    filled = np.arange(len(y)) >= len(y) - 3000
    design, values = np.column_stack([X, filled]), np.where(filled, 1e30, y)
    found = cr.fit(*uneven(design, values), "lad")
    assert_allclose(found.coef, cr.fit(design, values, "lad").coef, rtol=1e-8)


def test_collinear_columns_are_named():
    design = np.column_stack([X, 2 * X[:, 0]])
    with pytest.warns(cr.CollinearityWarning, match="'x1', 'x4'"):
        found = cr.fit(*uneven(design, y), "lad")
    assert_allclose(found.fitted.compute(), cr.fit(X, y, "lad").fitted, atol=1e-8)


def test_exact_fits():
    exact = DESIGN.sum(axis=1) + 30 * (np.arange(len(y)) < 9000)
    for method in ("lad", "mm"):
        found = cr.fit(*uneven(X, exact), method)
        assert_allclose(found.coef, 1.0, atol=1e-12)
        assert found.scale == 0
    problem = cr.Huber(*uneven(DESIGN, exact), threshold=0.5)
    assert cr.certify(problem, cr.solve(problem).coef).optimal


def test_gathered_rows_are_merged_and_limited(monkeypatch):
    monkeypatch.setattr(lazy, "GATHERED_ENTRIES", 6 * 20_000)
    monkeypatch.setattr(lazy, "sample_size", lambda n, p: 0)
    design, values = np.rint(DESIGN), np.rint(y)
    problem = cr.LAD(*uneven(design, values))
    assert cr.certify(cr.LAD(design, values), cr.solve(problem).coef).optimal
    order = np.argsort(y - DESIGN @ [1, 1, 2, 3])  # puts all near rows in one chunk
    found = cr.solve(cr.LAD(*(da.from_array(a[order], chunks=6000) for a in (DESIGN, y))))
    assert_allclose(found.coef, cr.solve(cr.LAD(DESIGN, y)).coef, atol=1e-8)
    with pytest.raises(ValueError, match="at most 20,000 are gathered"):
        cr.solve(cr.LAD(*uneven(DESIGN, DESIGN.sum(axis=1))))


@pytest.mark.parametrize("seed", range(12))
def test_quantiles_are_exact(seed, monkeypatch):
    rng, n = np.random.default_rng(seed), 50_000
    values = [rng.normal(size=n), np.sort(rng.standard_cauchy(n)), rng.poisson(2, n)][seed % 3]
    weights = np.ones(n, dtype=int)
    if seed % 2:  # a few rows that the sample misses hold most of the weight
        weights = rng.integers(0, 3, n)
        weights[rng.integers(n, size=3)] = 40_000
    rows = DaskRows.checked(*uneven(np.ones((n, 1)), values, weights))
    if seed >= 6:
        monkeypatch.setattr(selection, "GATHERED_VALUES", 0)
        rows.survey = rows.survey._replace(sample=rows.sample(30))
    repeated = np.repeat(values, weights)
    for share in (0.0, 0.001, 0.5, 0.75, 1.0):
        expected = np.quantile(repeated, share, method="averaged_inverted_cdf")
        assert rows.quantile(rows.y, share) == pytest.approx(expected, rel=1e-15)


def test_a_quantile_takes_one_pass():
    data = Counted(X, y)
    rows = DaskRows.checked(data.X, data.y)
    median = rows.quantile(abs(rows.residuals(np.ones(3)) - 1), 0.5)
    assert data.passes() == 2
    assert median == pytest.approx(np.median(abs(y - X.sum(axis=1) - 1)), rel=1e-14)


def test_bad_input_gets_the_usual_errors():
    spoilt, weights = X.copy(), np.ones(len(y))
    spoilt[41_234, 1], weights[7000] = np.nan, -1
    lazy_X, lazy_y = uneven(X, y)
    for arguments, options, message in [
        (uneven(spoilt, y), {}, r"X has a missing value \(NaN\) in row 41234, column 1"),
        ((lazy_X, lazy_y), {"weights": weights}, "row 7000 has -1"),
        ((lazy_X, lazy_y[1:]), {}, r"y has shape \(59999,\), but X has 60000 rows"),
        ((lazy_X[lazy_y < 1e9], lazy_y[lazy_y < 9]), {}, "but X has 60000 rows"),
        ((lazy_X * 1j, lazy_y), {}, "real numbers"),
        ((lazy_X[:0], lazy_y[:0]), {}, "too few rows"),
        ((lazy_X, lazy_X), {}, "one value per row"),
        ((lazy_X,), {}, "y is missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            cr.fit(*arguments, **options)


def test_what_is_not_supported_says_so():
    pair = uneven(X[:500], y[:500])
    fit, problem = cr.fit(*pair, "lad"), cr.LAD(*pair)
    for call in [
        lambda: cr.fit(*pair, "l0"),
        lambda: cr.fit(*pair, "mallows"),
        lambda: cr.fit(*pair, "schweppe", leverage=np.ones(500)),
        lambda: cr.fit(*pair, "m", l2=1.0),
        lambda: cr.fit(*pair, "ht", start="lad"),
        lambda: cr.fit(*pair, missing="drop"),
        lambda: cr.fit_many(pair[0], pair[0]),
        lambda: cr.solve(problem, "SCS"),
        lambda: cr.solve(problem, accelerate=False),
        lambda: cr.verify(problem),
        fit.bootstrap,
        fit.durbin_watson,
        fit.plot,
        fit.to_frame,
        fit.verify,
    ]:
        with pytest.raises(ValueError, match="Dask"):
            call()
    assert_array_equal(pair[0].compute(), X[:500])
