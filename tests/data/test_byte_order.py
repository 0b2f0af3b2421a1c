"""Arrays as FITS and netCDF files hold them give the answers of native ones."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cvx_robust as cr
from cvx_robust.sklearn import LADRegressor


def records(X, y):
    return np.rec.fromarrays([*X.T, y], names="a,b,y")


def gappy(X, y):
    return np.concatenate([X[:1], X], dtype=X.dtype), np.ma.masked_equal(np.r_[0, y], 0)


ROUTES = {
    "fit": lambda X, y, w: cr.fit(X, y, "lad", weights=w, intercept=False).coef,
    "predict": lambda X, y, w: cr.fit(X, y, "m").predict(X),
    "fit_many": lambda X, y, w: cr.fit_many(X, np.stack([y, w], 1, dtype=y.dtype), "m").coef,
    "solve": lambda X, y, w: cr.solve(cr.LAD(X, y, weights=w)).coef,
    "objective": lambda X, y, w: cr.LAD(X, y).objective(w[:2]),
    "curve_fit": lambda X, y, w: cr.curve_fit(lambda x, a: a * x, X[:, 0], y, [1.0]).coef,
    "records": lambda X, y, w: cr.fit("y ~ log(a) + b", data=records(X, y), method="lad").coef,
    "frame": lambda X, y, w: cr.fit(pd.DataFrame(X), y, "lad", weights=w).coef,
    "dropped": lambda X, y, w: cr.fit(*gappy(X, y), "lad", missing="drop").coef,
    "dask": lambda X, y, w: cr.fit(*(da.from_array(a, 20) for a in (X, y)), "m").coef,
    "sklearn": lambda X, y, w: LADRegressor().fit(X, y).coef_,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ["f8", "f4", "i4"])
def test_the_other_byte_order(route, kind):
    rng = np.random.default_rng(0)
    X = rng.uniform(10, 100, (40, 2))
    native = [a.astype(kind) for a in (X, X @ [2, 3] + rng.normal(0, 5, 40), X[:, 0])]
    swapped = [a.astype(a.dtype.newbyteorder()) for a in native]
    assert_allclose(
        ROUTES[route](*swapped), ROUTES[route](*native), rtol=1e-5 if kind == "f4" else 1e-9
    )
