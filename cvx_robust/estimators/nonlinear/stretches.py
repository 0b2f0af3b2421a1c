"""Stretches of a curve in which most rows are rejected."""

import math

import numpy as np

from cvx_robust.estimators.nonlinear.curves import Curve
from cvx_robust.numerics.arrays import Indices, Mask

_MOST = 0.85  # the share of rejected rows that is expected in a lost stretch
_LEAST_ROWS = 5


def rejected_stretch(curve: Curve, rejected: Mask) -> Indices | None:
    """The rows, in the order of x, of the stretch that chance explains least, if any."""
    x, used = curve.abscissa(), curve.whole().row_weights() > 0
    order = np.arange(curve.n) if x is None else np.argsort(x, kind="stable")
    order = order[used[order]]
    lost = rejected[order]
    if lost.sum() < _LEAST_ROWS:
        return None
    # Each row's log likelihood ratio, of a lost stretch against outliers that are scattered.
    usual = min(max(float(lost.mean()), 0.02), 0.5)
    ratios = np.where(lost, math.log(_MOST / usual), math.log((1 - _MOST) / (1 - usual)))
    sums = np.r_[0.0, np.cumsum(ratios)]
    end = int(np.argmax(sums - np.minimum.accumulate(sums)))
    start = int(np.argmin(sums[: end + 1]))
    clear = sums[end] - sums[start] > math.log(len(order)) + 4
    return order[start:end] if clear and lost[start:end].sum() >= _LEAST_ROWS else None


def stretch_caution(curve: Curve, rejected: Mask) -> list[str]:
    """A sentence that names such a stretch."""
    rows = rejected_stretch(curve, rejected)
    if rows is None:
        return []
    x, ends = curve.abscissa(), rows[[0, -1]]
    span = "row {} to {}".format(*ends) if x is None else "x = {:.6g} to {:.6g}".format(*x[ends])
    return [
        f"{rejected[rows].sum()} of the {len(rows)} rows from {span} are outliers: "
        "the model or p0 may not suit that stretch of the curve"
    ]
