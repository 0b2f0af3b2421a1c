"""The columns of a formula's terms are those of formulaic's own `model_matrix`."""

import itertools

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose

from cvx_robust.frames import encode

CROSSINGS = ["x", "g", "h", "g:h", "x:g", "h:x:g", "g:h:C(k)"]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 9, (30, 3)), columns=["x", "z", "y"])
    levels = {"g": list("abc"), "h": list("uv"), "k": [5, 7, 9], "one": ["only"]}
    frame = frame.assign(**{name: rng.choice(each, 30) for name, each in levels.items()})
    return frame.astype(dict.fromkeys(["g", "h", "one"], "category"))


@pytest.mark.parametrize("start", ["1", "0"])
@pytest.mark.parametrize(
    "terms",
    [
        *map(" + ".join, itertools.combinations(CROSSINGS, 2)),
        "g * h * C(k) * x",
        "g / h / x",
        "one * g + one:x",
        "C(g, contr.sum) * C(k, Treatment(7))",
        "C(k, contr.poly):x + C(g, spans_intercept=False)",
        "bs(x, df=4, include_intercept=True) * h + poly(z, 2):g",
        "2:g + 3:x + 0.5:h:C(k)",
        "I(x > 5):g + np.log(x):I(z**2) + center(x):scale(z)",
    ],
)
def test_names_and_values(frame, start, terms):
    formula = f"y ~ {start} + {terms}"
    ours, theirs = encode(formula, data=frame), model_matrix(formula, frame).rhs
    assert ours.names == tuple(theirs.columns)
    assert_allclose(ours.X, theirs.to_numpy(float), rtol=1e-14)


def test_a_level_keeps_its_column_whatever_its_name(frame):
    data = frame.assign(g=frame.g.cat.rename_categories({"c": "__other__"}))
    assert encode("y ~ g", data=data).names == encode(data[["g", "y"]], "y").names


def test_new_rows_must_give_the_same_columns(frame):
    encoder = encode("y ~ I(x.map(lambda v: 'big' if v > 99 else v))", data=frame).encoder
    with pytest.raises(ValueError, match=r"cannot use the formula: it gives .*big"):
        encoder.transform({"x": [100, 1]})
