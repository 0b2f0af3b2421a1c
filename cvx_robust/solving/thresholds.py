"""Huber's threshold, or lam, from a robust scale of the data."""

import math
from typing import Any

import numpy as np

from cvx_robust.data import rounding
from cvx_robust.data.rows import Rows
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.formulations import LAD, Huber
from cvx_robust.problems.penalties import Penalty
from cvx_robust.problems.scales import residual_scale, rounded_scale
from cvx_robust.solving.fast import solve_fast

EFFICIENT = 1.345  # scales, for 95% efficiency at the normal distribution
_ROUNDS = 12


def default_threshold(
    rows: Rows, lad: Floats | None = None, penalty: Penalty | None = None
) -> float:
    """1.345 robust scales of the residuals of the LAD coefficients, which may be given.

    Under a penalty and with few rows for each coefficient, they are those of the penalised fit.
    """
    if rows.n_weighted <= rows.p or (penalty is not None and is_wide(rows)):
        scale = _supported_scale(rows, penalty)
    else:
        r = rows.residuals(solve_fast(LAD(rows, None)).coef if lad is None else lad)
        scale = residual_scale(rows, r)
        if not (rows.is_dask or rounding.near_resolution(rows.y, scale)):
            return EFFICIENT * scale
        if step := rounding.coarse_step(rows, r, scale):
            weights = rows.sample(rounding.SAMPLE).weights
            scale = rounded_scale(rows.sample_of(r, rounding.SAMPLE), weights, step)
    return float(EFFICIENT * max(scale, least_scale(rows))) or 1.0  # an exact fit has no scale


def least_scale(rows: Rows) -> float:
    """A scale that is safely above the rounding error of the smaller responses."""
    sample = rows.sample(101).y
    sizes = np.sort(np.abs(sample[sample != 0]))
    size = float(sizes[len(sizes) // 4]) if len(sizes) else 0.0
    return rounding.rounding_error(size, rounding.offset_of(sample), 1e-13)


def is_wide(rows: Rows) -> bool:
    """Whether LAD without a penalty would pass through half of the rows."""
    return rows.n_weighted < 2 * rows.p


def penalty_keywords(penalty: Penalty | None) -> dict[str, Any]:
    """The arguments that give another problem this penalty."""
    return {} if penalty is None else {"l1": penalty.l1, "l2": penalty.l2, "bounds": penalty[2:]}


def _supported_scale(rows: Rows, penalty: Penalty | None) -> float:
    """The scale that Huber's fit at that very scale gives back, to 10%.

    At a larger one the fit bends to the outliers, and at a smaller one the penalty shrinks it away.
    """
    scale = residual_scale(rows, rows.y - rows.quantile(rows.y, 0.5), 1)
    least, low, high, coef = max(least_scale(rows), 1e-6 * scale), 0.0, math.inf, None
    for _ in range(_ROUNDS if scale > least and penalty is not None else 0):
        problem = Huber(rows, None, EFFICIENT * scale, **penalty_keywords(penalty))
        coef = solve_fast(problem, start=coef).coef
        found = max(residual_scale(rows, rows.residuals(coef), 0), least)
        low, high = (scale, high) if found > scale else (low, scale)
        if abs(found - scale) <= 0.1 * scale or high < 1.1 * low:
            break
        scale = found if low < found < high else math.sqrt(low * high)
    return scale
