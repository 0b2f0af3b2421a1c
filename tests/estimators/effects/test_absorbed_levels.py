"""Absorbed levels: singletons, components, predictions, refusals and large categories."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from support.panels import panel, with_dummies

import cvx_robust as cr

TWO_WAYS = "y ~ x + z | firm + year"


def test_a_formula_a_frame_and_arrays_give_one_fit():
    frame = panel(outliers=0.05).rename(columns={"year": "fiscal year"})
    fit = cr.fit("y ~ x + z | C(firm) + `fiscal year`", data=frame)
    by_name = cr.fit(frame.drop(columns=["w", "n"]), "y", absorb=["firm", "fiscal year"])
    X, labels = (
        frame[["x", "z"]].to_numpy(),
        [frame.firm.to_numpy(), frame["fiscal year"].to_numpy()],
    )
    arrays = cr.fit(X, frame.y.to_numpy(), absorb=labels)
    np.testing.assert_allclose([by_name.coef, arrays.coef], [fit.coef] * 2)
    np.testing.assert_allclose(arrays.predict(X, absorb=labels), fit.predict(frame))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).predict(), frame.y - fit.residuals)
    with pytest.raises(ValueError, match="need their levels"):
        arrays.predict(X)


def test_the_first_factor_holds_the_constant():
    frame = panel()
    effects = cr.fit("y ~ x + z | year + firm", data=frame, method="ols").effects
    twin = cr.fit("y ~ x + z + C(year) + C(firm)", data=frame, method="ols").coef
    np.testing.assert_allclose(effects["year"], twin[0] + np.append(0, twin[3:9]))
    np.testing.assert_allclose(effects["firm"], np.append(0, twin[9:]))


def test_a_bar_inside_brackets_is_an_operator():
    assert not cr.fit("y ~ I((x > 0) | (z > 0))", data=panel(), method="ols").effects


def test_the_factors_may_be_levels_of_the_index():
    frame = panel().set_index(["firm", "year"])
    fit = cr.fit(TWO_WAYS, data=frame)
    np.testing.assert_allclose(fit.predict(frame.head(2)), fit.fitted[:2])


def test_selection_refuses_a_bar():
    with pytest.raises(ValueError, match="Only `fit` absorbs"):
        cr.select(TWO_WAYS, data=panel())


def test_effects_alone():
    frame = panel()
    fit = cr.fit("y ~ 1 | firm", data=frame, method="lad")
    np.testing.assert_allclose(fit.effects["firm"], frame.groupby("firm").y.median())


@pytest.mark.parametrize("method", ["ols", "lad", "m", "ht", "mm"])
def test_singletons_are_fitted_exactly_and_change_nothing(method):
    frame = panel()
    chain = pd.DataFrame({"firm": [100, 100, 101], "year": [0, 50, 50]})  # each frees the next
    alone = pd.concat([chain, pd.DataFrame({"firm": range(200, 500), "year": 1})])
    whole = pd.concat([frame, alone.assign(x=1.0, z=2.0, y=np.arange(303.0))], ignore_index=True)
    fit, core = (cr.fit(TWO_WAYS, data=each, method=method) for each in (whole, frame))
    np.testing.assert_allclose([*fit.coef, fit.scale], [*core.coef, core.scale])
    np.testing.assert_allclose(fit.predict(whole)[210:], whole.y[210:], atol=1e-10)
    assert "303 singletons" in str(fit.summary())


def test_disconnected_sets_are_counted_and_not_compared():
    frame = panel().eval("year = year + 10 * (firm % 3)")
    fit = cr.fit(TWO_WAYS, data=frame, method="ols")
    assert fit.rank == 2 + 30 + 21 - 3
    assert fit.effects["year"][[0, 10, 20]].tolist() == [0, 0, 0]
    assert "3 disconnected sets" in str(fit.summary())
    with pytest.warns(cr.FitWarning, match="arbitrary"):
        fit.predict(frame.head(1).assign(firm=0, year=10))


def test_the_rank_of_age_period_cohort_and_nested_factors():
    frame = panel(40, 6)
    factors = [frame.firm % 10, frame.year, frame.firm % 10 + frame.year, frame.firm % 5]
    X, factors = frame[["x", "z"]].to_numpy(), [each.to_numpy() for each in factors]
    fit, design = cr.fit(X, frame.y.to_numpy(), "ols", absorb=factors), with_dummies(X, *factors)
    assert fit.converged
    assert fit.rank == np.linalg.matrix_rank(design)
    np.testing.assert_allclose(fit.fitted, design @ np.linalg.lstsq(design, frame.y)[0])


@pytest.mark.parametrize("method", ["lad", "mm"])
def test_regressors_that_the_effects_explain_are_named(method):
    frame = panel().eval("age = 0.1 * year - 0.3 * firm").eval("moved = x + firm / 7")
    message = "'age' is collinear with the effects; 'moved' is collinear with the effects and 'x'"
    with pytest.warns(cr.CollinearityWarning, match=message):
        fit = cr.fit("y ~ x + age + z + moved | firm + year", data=frame, method=method)
    assert fit.converged
    first, second = cr.fit(TWO_WAYS, data=frame, method=method).coef
    np.testing.assert_allclose(fit.coef, [first, 0, second, 0])
    assert np.isnan(fit.stderr).tolist() == [False, True, False, True]


def test_prediction_names_an_unseen_level():
    frame = panel().eval("firm = firm + 100").astype({"firm": str})
    fit = cr.fit(TWO_WAYS, data=frame, method="m")
    with pytest.raises(ValueError, match=r"firm.*saw no level 'acme'"):
        fit.predict(frame.head(2).assign(firm=["100", "acme"]))


def test_missing_labels_and_levels_without_weight():
    frame = panel()
    frame = frame.assign(w=frame.w * (frame.firm != 4), year=frame.year.mask(frame.index < 3))
    fit = cr.fit(TWO_WAYS, data=frame, method="m", weights="w", missing="drop")
    rest = cr.fit(TWO_WAYS, data=frame.dropna().query("w > 0"), method="m", weights="w")
    np.testing.assert_allclose([*fit.coef, fit.scale], [*rest.coef, rest.scale])
    assert np.isnan(fit.effects["firm"][4])
    assert fit.predict(frame).isna().equals(frame.year.isna() | (frame.firm == 4))


def test_a_quantile_warns_only_in_short_groups(recwarn):
    cr.fit(TWO_WAYS, data=panel(40, 40), method="quantile", tau=0.9)
    cr.fit(TWO_WAYS, data=panel(40, 4), method="lad")
    assert not recwarn
    with pytest.warns(cr.FitWarning, match="biased towards the median"):
        cr.fit(TWO_WAYS, data=panel(40, 4), method="quantile", tau=0.9)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        (TWO_WAYS, {"method": "l0"}, "cannot be combined with the method 'l0'"),
        (TWO_WAYS, {"method": "mallows"}, "cannot be combined with the method 'mallows'"),
        (TWO_WAYS, {"method": "lad", "l1": 1.0}, "cannot be combined with l1"),
        (TWO_WAYS, {"method": "m", "studentize": True}, "cannot be combined with studentize"),
        (TWO_WAYS, {"method": "ht", "start": "ols"}, "cannot be combined with start='ols'"),
        (TWO_WAYS, {"absorb": "firm"}, "not both"),
        ("y ~ x | firm | year", {}, "one bar"),
        ("y ~ x | firm^year", {}, "names of columns"),
        ("y ~ x | ", {}, "names of columns"),
        ("y ~ x | form", {}, "form"),
        ("y ~ x | z", {}, "every row is alone"),
    ],
)
def test_refusals_name_their_cause(formula, options, cause):
    with pytest.raises(ValueError, match=cause):
        cr.fit(formula, data=panel(), **options)


def test_dask_and_sparse_data_are_refused():
    frame = panel()
    with pytest.raises(ValueError, match="not supported on Dask"):
        cr.fit(TWO_WAYS, data=dd.from_pandas(frame, npartitions=2))
    with pytest.raises(ValueError, match="sparse"):
        cr.fit(
            csr_array(frame[["x"]].to_numpy()),
            frame.y.to_numpy(),
            "m",
            absorb=frame.firm.to_numpy(),
        )


@pytest.mark.parametrize("start", ["", "0 + "])
@pytest.mark.parametrize(("method", "given"), [("ols", {"sigma": "w"}), ("m", {})])
def test_a_large_category_keeps_its_dummies(start, method, given):
    frame = panel(110, 5, 0.05)
    fit = cr.fit(f"y ~ {start}x + z + C(firm)", data=frame, method=method, **given)
    design = fit.data.design(frame)
    arrays = {role: frame[name].to_numpy() for role, name in given.items()}
    twin = cr.fit(design, frame.y.to_numpy(), method, intercept=False, **arrays)
    assert "absorbed C(firm)" in str(fit.summary())
    np.testing.assert_allclose(fit.coef, twin.coef, atol=1e-6)
    # A group's only inlier lies exactly on one fit and nearly on the other, which its error feels.
    np.testing.assert_allclose(fit.stderr, twin.stderr, rtol=0.02)
    slopes = frame[["x", "z"]] @ fit.params[["x", "z"]]
    np.testing.assert_allclose(slopes + frame.firm.map(fit.effects["firm"]), fit.predict(frame))


def test_a_large_category_is_resampled_without_some_of_its_levels():
    fit = cr.fit("y ~ x + z + C(firm)", data=(frame := panel(110, 5)))
    rows = np.flatnonzero(frame.firm % 10)
    expected = cr.fit("y ~ x + z | firm", data=frame.iloc[rows]).coef
    np.testing.assert_allclose(fit.refit(rows, None).coef[1:3], expected, atol=1e-6)


def test_a_category_beyond_the_limit_of_dummies_is_absorbed():
    frame = panel(1100, 3)
    expected = cr.fit(TWO_WAYS, data=frame, method="m").coef
    declared = frame[["x", "z", "y", "firm", "year"]].astype({"firm": "category"})
    for fit in (
        cr.fit("y ~ x + C(firm) + z | year", data=frame, method="m"),
        cr.fit(declared, "y", "m", absorb="year"),
    ):
        np.testing.assert_allclose(fit.coef, expected)
    with pytest.raises(ValueError, match="The limit is 1000"):
        cr.fit("y ~ x * C(firm)", data=frame)
