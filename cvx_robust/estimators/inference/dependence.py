"""The covariance where the noise is correlated within clusters, or over time."""

from typing import Any

import numpy as np

from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.validation import whole_number
from cvx_robust.estimators.data import Data


def checked_lags(hac: Any, data: Data) -> int | None:
    """`fit`'s `hac` as a number of lags, True or None."""
    if hac is None or (isinstance(hac, bool | np.bool_) and not hac):
        return None
    obstacles = {
        "on Dask data": data.rows.is_dask,
        "with clusters: cluster by unit, or by unit and time": data.clusters,
        "with counts, which have no order in time": data.rows.counts is not None,
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise ValueError(Message(Keyword("hac"), f" is not supported {obstacle}"))
    if isinstance(hac, bool | np.bool_):
        return True
    lags = whole_number(hac, "hac", 0)
    if lags >= data.rows.n_weighted:
        rest = f" must be less than the {data.rows.n_weighted} rows, not {lags}"
        raise ValueError(Message(Keyword("hac"), rest))
    return lags
