"""A formula predicts what it fitted, or is refused by name."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

import cvx_robust as cr
from cvx_robust.frames import encode

ODD_NAMES = ["C", "I", "class", "m²", "µ", "air flow", "Sepal.Length", "scale", "log", "it's"]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = ["x", "z", "y", "air flow", "air flow 2", "Cost ($)", "Cost (%)"]
    frame = pd.DataFrame(rng.uniform(1, 10, (40, 7)) * np.arange(1, 8), columns=columns)
    return frame.assign(site=rng.choice(list("abc"), 40))


def standard(values):
    return (values - values.mean()) / values.std()


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(center(x) * center(x))", lambda f: (f.x - f.x.mean()) ** 2),
        ("scale(`air flow` / (1 + `air flow`))", lambda f: standard(1 - 1 / (1 + f["air flow"]))),
        (
            "I(scale(`Cost ($)`) - scale(`Cost (%)`))",
            lambda f: standard(f.iloc[:, 5:7]) @ [1, -1],
        ),
        ("scale(`Cost ($)`):scale(`Cost (%)`)", lambda f: standard(f.iloc[:, 5:7]).prod(axis=1)),
        ("I(`air flow 2` - `air flow`)", lambda f: f["air flow 2"] - f["air flow"]),
        ("exp(`x`)", lambda f: np.exp(f.x)),
        ("scale(Q('air flow'))", lambda f: standard(f["air flow"])),
        ("I(x.apply(lambda z: z * z) + z)", lambda f: f.x**2 + f.z),
        ("np.where(x > 5, 'hi', 'lo')", lambda f: f.x <= 5),
        ("exp10(x)", lambda f: 10**f.x),
        ("I(site == 'a')", lambda f: f.site == "a"),
        ("np.clip(x, 2, 5)", lambda f: f.x.clip(2, 5)),
    ],
)
def test_terms_have_their_values_in_the_fit_and_on_its_rows(frame, term, expected):
    encoded = encode(f"y ~ {term}", data=frame)
    assert_allclose(encoded.X[:, 1], expected(frame), rtol=1e-10)
    assert_allclose(encoded.encoder.transform(frame[3:5]), encoded.X[3:5])


@pytest.mark.parametrize(
    "terms",
    [
        "poly(x, 3) + bs(z, df=5):site",
        "cr(x, df=4, constraints='center') + cc(z, df=3) + standardize(`air flow`)",
        "C(site, contr.sum) * center(log(x)) + C(np.round(z / 10))",
        "(x + z + site)**2 + 2:`air flow`",
        "bs(x, knots=np.quantile(x, [0.3, 0.6]))",
    ],
)
def test_each_row_alone_gets_its_fitted_design(frame, terms):
    encoded = encode(f"y ~ {terms}", data=frame)
    for i in range(0, 40, 7):
        assert_allclose(encoded.encoder.transform(frame[i : i + 1])[0], encoded.X[i], atol=1e-12)


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x / np.std(x))",
        "I(x / max(x))",
        "I(x > np.median(x))",
        "C(x > x.median())",
        "np.minimum(x, np.quantile(x, 0.98))",
        "np.cumsum(x)",
        "lag(x)",
        "scale(x.rank())",
        "I(x.shift().fillna(0))",
        "I(1e-20 * (x - x.mean()))",
        "I(1000000000 + x - x.min())",
        "I(x - x.groupby(site, observed=True).transform('mean'))",
    ],
)
def test_terms_that_depend_on_other_rows_are_refused(frame, term):
    with pytest.raises(ValueError, match="depends on other rows") as error:
        encode(f"y ~ z + {term}", data=frame)
    assert term in str(error.value)


@pytest.mark.parametrize(
    ("formula", "hint"),
    [
        ("y ~ x + x**2", "I(x**2)"),
        ("y ~ x + x^2", "I(x**2)"),
        ("y ~ z + x*x", "I(x**2)"),
        ("y ~ z:log(x)**2", "I(log(x)**2)"),
        ("y ~ `air flow`**3", "I(`air flow`**2)"),
        ("y**2 ~ x", "I(y**2)"),
        ("y ~ x*site*x", "I(x**2)"),
        ("y ~ x:z:x", "I(x**2)"),
        ("y ~ x + I(1)", "uses no column"),
        ("y ~ I(x^2)", "x**2"),
        ("y ~ factor(site)", "C(x)"),
        ("y ~ as.factor(site)", "C(x)"),
        ("y ~ ns(x, 3)", "cr(x"),
        ("y ~ sqrt(x)", "np.sqrt"),
    ],
)
def test_habits_from_elsewhere_get_a_hint(frame, formula, hint):
    with pytest.raises(ValueError, match="formula") as error:
        encode(formula, data=frame)
    assert hint in str(error.value)


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_name_works_beside_the_transforms(frame, name):
    data = frame[["y", "site"]].assign(**{name: frame.x})
    for written in {f"`{name}`", f"`{name}`" if set(name) & set(" '") else name}:
        encoded = encode(f"y ~ {written} + scale(log({written})) + C(site)", data=data)
        assert_allclose(encoded.X[:, 1:3].T, [frame.x, standard(np.log(frame.x))])
        assert encoded.names[1] == name
        assert_allclose(encoded.encoder.transform(data[:2]), encoded.X[:2])
    assert encode(f"y ~ . - `{name}`", data=data).terms == {"site": [1, 2]}


def test_a_spline_continues_its_end_polynomials(frame):
    encoder, x = encode("y ~ bs(x, df=5)", data=frame).encoder, np.array([-3, 0.5, 5, 10.5, 14])
    knots = np.pad(np.quantile(frame.x, [0, 1 / 3, 2 / 3, 1]), 3, mode="edge")
    expected = BSpline(knots, np.eye(6), 3)(x)[:, 1:]
    assert_allclose(encoder.transform({"x": x})[:, 1:], expected, atol=1e-10)


@pytest.mark.parametrize("model", [("y ~ bs(x, df=4) + site",), None])
def test_after_dropping_rows_a_gap_predicts_nan(frame, model):
    data = frame[["x", "site", "y"]].copy()
    data.loc[3, "x"] = data.loc[5, "site"] = data.loc[7, "y"] = None
    given = {"X": model[0], "data": data} if model else {"X": data, "y": "y"}
    fit = cr.fit(**given, method="ols", missing="drop")
    predicted = fit.predict(data)
    assert_array_equal(np.flatnonzero(predicted.isna()), [3, 5])
    assert_allclose(predicted.drop([3, 5, 7]), fit.fitted)
    assert fit.predict(data[3:4], interval="confidence").isna().all(axis=None)


def test_arrow_tables(frame):
    table = pa.Table.from_pandas(frame)
    for given in (table, table.to_batches()[0]):
        encoded = encode("y ~ log(x) + site", data=given)
        assert_array_equal(encoded.X, encode("y ~ log(x) + site", data=frame).X)
    encoded = encode(table.select(["site", "x"]), table["y"])
    assert_array_equal(encoded.y, frame.y)
    assert_array_equal(encoded.encoder.transform(table), encoded.X)
    assert cr.fit(table, "y", "ols").names == cr.fit(frame, "y", "ols").names


def test_an_empty_column_that_nobody_asked_for(frame):
    data = frame[["x", "y"]].assign(notes=np.nan)
    with pytest.warns(UserWarning, match="'notes' is empty and is left out"):
        assert encode(data, "y", missing="drop").names == ("Intercept", "x")
    with pytest.raises(ValueError, match="'notes' is empty"):
        encode("y ~ x + notes", data=data, missing="drop")


@pytest.mark.parametrize("term", ["np.where(g == 'b', x.mean(), x)", "I(x.replace(5, x.median()))"])
def test_dependence_that_shows_only_in_inner_rows(term):
    data = {"x": np.arange(1.0, 21), "g": list("aaabbb" + "a" * 7 + "c" * 7), "y": np.ones(20)}
    with pytest.raises(ValueError, match="depends on other rows"):
        encode(f"y ~ {term}", data=data)


@pytest.mark.parametrize("term", ["I(k.astype('category'))", "I(k.astype(str))"])
def test_a_computed_category_knows_its_levels(frame, term):
    encoded = encode(f"y ~ {term}", data=frame.assign(k=np.arange(40) % 3))
    assert encoded.encoder.transform({"k": [2]}).tolist() == [[1, 0, 1]]
    with pytest.raises(ValueError, match="unseen category"):
        encoded.encoder.transform({"k": [7]})


def test_a_level_of_dropped_rows_alone_predicts_nan(frame):
    data = frame[["x", "site", "y"]].copy()
    data.loc[5, ["site", "y"]] = "rare", np.nan
    for encoded in (
        encode("y ~ x + site", data=data, missing="drop"),
        encode(data, "y", missing="drop"),
    ):
        assert np.flatnonzero(np.isnan(encoded.encoder.transform(data)[:, 1])).tolist() == [5]
        with pytest.raises(ValueError, match="unseen category 'new'"):
            encoded.encoder.transform(data.assign(site="new"))
