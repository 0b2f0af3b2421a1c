import pickle
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cvx_robust.frames import encode

DESIGN = [[1, 0.5, 1, 0], [1, 1, 0, 0], [1, 2, 0, 1], [1, 4, 1, 0], [1, 8, 0, 0], [1, 9, 0, 1]]


@pytest.fixture
def frame():
    columns = {"x": [0.5, 1, 2, 4, 8, 9], "site": list("bacbac"), "y": [1, 2, 3, 5, 8, 13]}
    return pd.DataFrame(columns, index=list("uvwxyz"))


@pytest.fixture(params=["frame", "formula"])
def encode_all(request):
    """Encodes y on all the other columns, by either route."""
    if request.param == "frame":
        return lambda data, **options: encode(data, "y", **options)
    return lambda data, **options: encode("y ~ .", data=data, **options)


def with_target(values):
    return pd.DataFrame({"x": values, "y": np.arange(len(values))})


@pytest.mark.parametrize("convert", [lambda f: f, pl.from_pandas, pd.DataFrame.convert_dtypes])
def test_treatment_coding(frame, encode_all, convert):
    before = frame.copy()
    encoded = encode_all(convert(frame))
    assert_array_equal(encoded.X, DESIGN)
    assert_array_equal(encoded.y, frame["y"])
    assert encoded.X.dtype == encoded.y.dtype == np.float64
    assert encoded.X.flags.forc
    assert encoded.names == ("Intercept", "x", "site[T.b]", "site[T.c]")
    assert encoded.terms == {"x": [1], "site": [2, 3]}
    assert (encoded.target, encoded.intercept, encoded.weights) == ("y", True, None)
    pd.testing.assert_frame_equal(frame, before)


def test_no_intercept_keeps_every_level(frame, encode_all):
    encoded = encode_all(frame, intercept=False)
    assert encoded.names == ("x", "site[a]", "site[b]", "site[c]")
    assert not encoded.intercept
    assert_array_equal(encoded.X[:, 1:].sum(axis=1), 1)
    assert not encode("y ~ x - 1", data=frame).intercept


def test_declared_order_is_kept_and_unused_levels_are_not(frame, encode_all):
    frame["site"] = pd.Categorical(frame["site"], categories=list("dcba"))
    assert encode_all(frame).names[2:] == ("site[T.b]", "site[T.a]")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, False, True], [1, 0, 1]),
        (pd.array([True, None, False], "boolean"), [1, 0]),
        ([True, None, False], [1, 0]),
        (pd.array([1, None, 3], "Int64"), [1, 3]),
        (pd.array([1.5, None, 3], "Float64"), [1.5, 3]),
        (pd.array([1.5, None, 3], pd.ArrowDtype(pa.float32())), [1.5, 3]),
        (pd.array([1, None, 3], pd.ArrowDtype(pa.int8())), [1, 3]),
        (pd.array([Decimal("1.5"), None], pd.ArrowDtype(pa.decimal128(4, 2))), [1.5]),
        (pd.arrays.SparseArray([0.0, 2.0]), [0, 2]),
        ([Decimal("1.5"), None, Decimal(2)], [1.5, 2]),
        (["1.5", " 2", ""], [1.5, 2]),
        (pd.to_timedelta(["90s", None, "-1.5s"]), [90, -1.5]),
        ([date(2024, 1, 2), None, date(2024, 1, 1)], [86400, 0]),
        (pd.array([date(2024, 1, 2), date(2024, 1, 1)], pd.ArrowDtype(pa.date32())), [86400, 0]),
        (["2024-01-01 00:01", "2024-01-01", None], [60, 0]),
        (pd.period_range("2024-01", periods=2, freq="M"), [0, 31 * 86400]),
    ],
)
def test_dtypes(encode_all, values, expected):
    assert_array_equal(encode_all(with_target(values), missing="drop").X[:, 1], expected)


def test_polars_dtypes(encode_all):
    table = pl.DataFrame(
        {
            "n": [1, None, 3, 4],
            "on": [True, True, False, None],
            "day": [date(2024, 1, day) for day in (1, 2, 3, 4)],
            "size": pl.Series(list("slls"), dtype=pl.Enum(["s", "l"])),
            "kind": pl.Series(list("zaaz"), dtype=pl.Categorical),
            "y": [1.0, 2, 3, 4],
        }
    )
    encoded = encode_all(table, missing="drop")
    assert encoded.names[-2:] == ("size[T.l]", "kind[T.z]")
    assert_array_equal(encoded.X, [[1, 1, 1, 0, 0, 1], [1, 3, 0, 172800, 1, 0]])


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_seconds_ignore_resolution_and_zone(encode_all, unit, zone):
    times = pd.date_range("2024-03-31", periods=4, freq="h", tz="UTC")  # Berlin's clocks change
    encoded = encode_all(with_target(times.as_unit(unit).tz_convert(zone)))
    assert_array_equal(encoded.X[:, 1], [0, 3600, 7200, 10800])
    later = pd.DataFrame({"x": (times + pd.Timedelta("1.25s")).tz_convert("Asia/Tokyo")})
    assert_array_equal(encoded.encoder.transform(later)[:, 1], encoded.X[:, 1] + 1.25)
    with pytest.raises(ValueError, match="time zone"):
        encoded.encoder.transform({"x": times.tz_localize(None)})


def test_difference_of_times_in_a_formula():
    start = pd.date_range("2024", periods=3)
    data = {"start": start, "end": start + pd.to_timedelta([5, 7, 9], "s"), "y": [1, 2, 3]}
    assert_array_equal(encode("y ~ I(end - start)", data=data).X[:, 1], [5, 7, 9])


def test_missing_values(frame, encode_all):
    frame["w"] = [1, 2, 3, 4, np.nan, 6]
    frame.loc["w", "site"] = frame.loc["z", "x"] = None
    with pytest.raises(ValueError, match="column 'x', row z: missing"):
        encode_all(frame)
    encoded = encode_all(frame, weights="w", missing="drop")
    assert encoded.names == ("Intercept", "x", "site[T.b]")
    assert (list(encoded.labels), list(encoded.kept)) == (["u", "v", "x"], [0, 1, 3])
    assert (encoded.n_dropped, list(encoded.weights)) == (3, [1, 2, 4])


def test_formula_ignores_the_columns_it_does_not_use(frame):
    assert encode("y ~ x", data=frame.assign(gap=None, note=list("abcdef"))).n_dropped == 0


def test_arrays():
    X = np.array([[1, 2], [np.nan, 4], [5, 6]])
    encoded = encode(X, pd.Series([7, 8, 9], list("abc"), name="load"), missing="drop")
    assert_array_equal(encoded.X, [[1, 1, 2], [1, 5, 6]])
    assert (list(encoded.labels), encoded.target) == (["a", "c"], "load")
    assert_array_equal(encoded.encoder.transform([3, 4]), [[1, 3, 4]])
    assert list(encode(X[:, 1], [1, np.nan, 3], missing="drop").kept) == [0, 2]


def test_large_row_major_array_is_copied_whole():
    X = np.random.default_rng(0).normal(size=(5000, 70))
    X[-1, -1] = np.nan
    assert_array_equal(encode(X, X[:, 0], missing="drop").X[:, 1:], X[:-1])


def test_series_are_never_paired_against_their_index(frame):
    for X, y, weights in [
        (frame[["x"]], frame["y"][::-1], None),
        (frame["x"], frame["y"].reset_index(drop=True), None),
        (frame["x"].to_numpy(), frame["y"], frame["y"][::-1]),
    ]:
        with pytest.raises(ValueError, match="does not match"):
            encode(X, y, weights=weights)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1.5", "2", "oops", "4"], "column 'x', row 2: 'oops' is not a number"),
        ([1, 1, 2, "?"], r"row 3: '\?' is not a number"),
        (["5%", "5%", "7%", "7%"], "'5%' is not a number"),
        (["1", "2", "1"], "whole numbers as text"),
        (["2024-01-01", "2024-01-02", "soon"], "row 2: 'soon' is not a date"),
        ([f"id{i}" for i in range(50)], "ID or free text"),
        ([f"id{i % 2000}" for i in range(9000)], "ID or free text"),
        (pd.Categorical(np.arange(9000) % 2000), "2000 categories"),
        ([1, np.inf], "row 1: inf is not a finite number"),
        ([1j, 2], "complex"),
        ([[1], [2]], "nested"),
    ],
)
def test_bad_columns(encode_all, values, message):
    with pytest.raises(ValueError, match=message):
        encode_all(with_target(values), missing="drop")


def test_look_alike_levels_warn():
    with pytest.warns(UserWarning, match="look alike"):
        encode(with_target(["North", "north", "north", "south"]), "y")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["Y"], {}, "no column 'Y'"),
        (["site"], {}, "must be numeric"),
        ([[1, 2]], {}, "each of the 6 rows"),
        ([], {}, "y is missing"),
        (["y"], {"missing": "skip"}, "'raise' and 'drop'"),
        (["y"], {"weights": [1, -1, 1, 1, 1, 1]}, "row v: the weight -1 is negative"),
    ],
)
def test_bad_calls(frame, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        encode(frame, *arguments, **options)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ z", "no column 'z'"),
        ("y ~ center(z)", "no column 'z'"),
        ("y ~ (x", "cannot use the formula"),
        ("y ~ nothing(x)", "nothing"),
        ("x + site", "has the form"),
        ("site ~ x", "one numeric column"),
        ("x + y ~ site", "one numeric column"),
        ("y ~ log(x - 1)", r"'log\(x - 1\)', row u"),
        ("y ~ 0", "no predictors"),
    ],
)
def test_bad_formulas(frame, formula, message):
    with pytest.raises(ValueError, match=message):
        encode(formula, data=frame)


def test_huge_interaction_is_refused():
    data = {"a": np.arange(900) % 100, "b": np.arange(900) % 90, "y": np.ones(900)}
    with pytest.raises(ValueError, match="9000 columns"):
        encode("y ~ C(a):C(b)", data=data)


def test_transform(frame, encode_all):
    encoder = pickle.loads(pickle.dumps(encode_all(frame).encoder))
    assert_array_equal(encoder.transform(frame.iloc[2:3, ::-1]), DESIGN[2:3])
    assert_array_equal(encoder.transform(pl.from_pandas(frame)), DESIGN)
    for new, message in [
        (frame.assign(site="d"), "column 'site', row u.*unseen category 'd'"),
        (frame[["x"]], "no column 'site'"),
        (frame.assign(x=np.nan), "column 'x', row u.*missing"),
        (frame.assign(x="a"), "should hold numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoder.transform(new)


def test_formula_transforms_remember_their_state(frame):
    frame["plant"] = [3, 1, 2, 1, 2, 3]
    formula = "log(y) ~ center(x) + C(plant, contr.treatment(2)) + C(x > 3) + x:site"
    encoded = encode(formula, data=frame)
    assert_allclose(encoded.y, np.log(frame["y"]))
    assert_allclose(encoded.X[:, 1], frame["x"] - frame["x"].mean())
    assert_array_equal(encoded.X[:, 2:5].T, [frame.plant == 1, frame.plant == 3, frame.x > 3])
    encoder = pickle.loads(pickle.dumps(encoded.encoder))
    assert_allclose(encoder.transform(frame[4:5]), encoded.X[4:5])
    assert encode("y ~ C(plant)", data=frame).names[1] == "C(plant)[T.2]"
    for term in ("C(plant)", "C(plant + 1)"):
        with pytest.raises(ValueError, match="unseen category"):
            encode(f"y ~ {term}", data=frame).encoder.transform({"plant": [9]})


def test_awkward_names_are_only_names(encode_all):
    names = ["1/0", "print('x')", "a b", "a.b", "scale", "C", "class", "a:b", "a`b", "{x}"]
    X = np.random.default_rng(0).uniform(1, 2, size=(5, len(names)))
    data = pd.DataFrame(X, columns=names).assign(y=1.0)
    encoded = encode_all(data)
    assert encoded.names[1:] == tuple(names)
    assert_array_equal(encoded.X[:, 1:], X)
    assert_allclose(encode("y ~ log(`a.b`) + I(scale)", data=data).X[:, 1], np.log(X[:, 3]))
    assert "a.b" not in encode("a.b ~ .", data=data).names


@pytest.mark.parametrize("seed", range(5))
def test_pieces_stack_to_the_whole(encode_all, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "time": pd.to_datetime(rng.integers(10**18, 2 * 10**18, 30)),
            "site": rng.choice(list("abcd"), 30),
            "y": np.where(rng.random(30) < 0.2, np.nan, 1),
        }
    )
    whole = encode_all(data, missing="drop")
    for fixed, starts in [
        ({"encoder": whole.encoder}, range(0, 33, 3)),  # the last piece is empty
        ({"levels": whole.encoder.levels, "origins": whole.encoder.origins}, range(0, 30, 3)),
    ]:
        pieces = [data[i : i + 3] for i in starts]
        if "levels" in fixed:
            pieces = [piece for piece in pieces if piece["y"].notna().any()]
        designs = [encode_all(piece, missing="drop", **fixed).X for piece in pieces]
        assert_array_equal(np.vstack(designs), whole.X)


def test_preset_levels_reach_into_c(frame):
    encoded = encode("y ~ C(site)", data=frame[:2], levels={"site": list("cba")})
    assert encoded.names[1:] == ("C(site)[T.b]", "C(site)[T.a]")
