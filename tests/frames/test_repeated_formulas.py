"""A formula that was used before gives what it would give the first time."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cvx_robust.frames import encode, formulas

RNG = np.random.default_rng(0)
BASE = pd.DataFrame(RNG.uniform(1, 9, (12, 2)), columns=["x", "y"]).assign(g=list("abc") * 4)
TABLES = [
    BASE,
    BASE.assign(g=list("dcbe") * 3, x=BASE.x * 10),
    BASE.assign(g=pd.Categorical(BASE.g, list("czba"))),
    BASE.assign(g=[1, 2, 3] * 4),
    BASE.assign(g=[1.0, 2.0, 3.0] * 4),
    BASE.assign(g=[True, False] * 6, x=np.arange(1, 13)),
    BASE.assign(g=list("aAb") * 4),  # a warning
    BASE.assign(x=BASE.x.mask(BASE.g == "a")),
    BASE.assign(x=BASE.x - 5),  # no logarithm
    BASE.assign(x=list("uv") * 6),
    BASE.assign(scale=BASE.x**2, **{"class": 1 / BASE.x}),
    BASE.assign(np=BASE.x),
    BASE.drop(columns="g"),
]


def outcome(formula, data, **options):
    try:
        found = encode(formula, data=data, missing="drop", **options)
    except ValueError as error:
        return str(error)
    again = found.encoder.transform(data.dropna()[:2])
    return found.names, found.terms, found.X.tolist(), found.y.tolist(), again.tolist()


def with_warnings(formula, data, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return outcome(formula, data, **options), [str(each.message) for each in caught]


@pytest.mark.parametrize(
    "terms", ["x * g", "np.log(x) + C(g)", "center(x):g + poly(x, 2)", ".", "log(scale)", "class"]
)
def test_other_levels_types_columns_and_gaps(terms):
    calls = [(data, i % 3 > 0) for i, data in enumerate([*TABLES, BASE])]
    fresh = []
    for data, intercept in calls:
        formulas._parse.cache_clear()
        fresh.append(with_warnings(f"y ~ {terms}", data, intercept=intercept))
    assert not all(isinstance(found, str) for found, _ in fresh)
    for (data, intercept), expected in zip(calls, fresh, strict=True):
        assert with_warnings(f"y ~ {terms}", data, intercept=intercept) == expected


def test_an_earlier_encoder_keeps_its_own_levels_and_means():
    first = encode("y ~ center(x) + g", data=BASE)
    second = encode("y ~ center(x) + g", data=TABLES[1])
    assert second.names[2:] == ("g[T.c]", "g[T.d]", "g[T.e]")
    assert_allclose(second.X[:, 1], 10 * (BASE.x - BASE.x.mean()))
    assert_allclose(first.encoder.transform(BASE), first.X)


def test_one_text_is_parsed_once_for_all_tables_and_few_texts_are_kept():
    formulas._parse.cache_clear()
    for data in TABLES[:6] + TABLES[10:11]:
        encode("y ~ np.log(x) + C(g)", data=data)
    assert formulas._parse.cache_info().misses == 1
    for i in range(150):
        formulas.parse(f"y ~ x{i}", [], True)
    assert formulas._parse.cache_info().currsize < 150


def test_threads_share_a_formula():
    tables = TABLES[:6] * 8
    expected = [outcome("y ~ scale(x) * C(g)", data) for data in tables]
    formulas._parse.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda data: outcome("y ~ scale(x) * C(g)", data), tables)) == expected
