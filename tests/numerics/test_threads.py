from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.random_problems import clean_data
from threadpoolctl import threadpool_info, threadpool_limits

import cvx_robust as cr


def counts():
    """Those of the BLAS that we call. SCS brings one of its own."""
    libraries = (each for each in threadpool_info() if each["user_api"] == "blas")
    return {each["num_threads"] for each in libraries if "scs" not in each["filepath"]}


def test_a_fit_has_one_thread_and_gives_the_others_back_after_overlaps_and_errors():
    X, y = clean_data(3000, 8)
    seen = []

    def psi(t):
        seen.append(None if seen or len(t) < 3000 else counts())
        return np.tanh(t)

    loss = cr.losses.custom(lambda t: np.logaddexp(t, -t), psi)
    cr.fit(X, y, "m", False)  # loads all libraries
    with threadpool_limits(2, "blas"):
        seen.clear()
        cr.fit(X, y, "m", False, loss=loss, c=1.0)
        assert seen[0] == {1}
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: cr.fit(X, y, "m", False), range(9)))
        with pytest.raises(ValueError, match="scale"):
            cr.fit(X, y, "m", False, scale=-1.0)
        assert counts() == {2}
