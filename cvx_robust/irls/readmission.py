"""A second start for a redescending fit, with the rows that only their leverage kept out.

A fit that has dropped the last rows of a spline predicts them badly, and so never takes them back.
The residual of such a row x has the variance scale²·(1 + d), where d = xᵀG⁻¹x and G is the Gram
matrix of the kept rows. A row that is no outlier by that measure is readmitted, unless no other
row lies near enough to vouch for it.
"""

from collections.abc import Callable

import numpy as np

from cvx_robust.irls.batch import CONVERGED, SCALE, Batch, iterate
from cvx_robust.irls.linear_model import Design, rule_of
from cvx_robust.irls.step import CholeskyStep
from cvx_robust.losses import Loss
from cvx_robust.numerics.arrays import Floats, Mask
from cvx_robust.numerics.compiling import allocating_kernel, kernel
from cvx_robust.numerics.implicit import formed, squared_lengths
from cvx_robust.numerics.linear import (
    add_multiple,
    dot,
    multiply,
    substitute,
    suits_kernels,
)
from cvx_robust.problems.scales import FIXED, Scale

_LEAST_LEVERAGE = 0.05  # among all rows: with less, a row is not worth a Gram matrix
_LEAST_DISTANCE = 0.25  # d: with less, reweighting takes a row back by itself
_MOST_LEVERAGE = 0.8  # among all rows: with more, a row would decide a coefficient alone


def readmit(
    design: Design, Y: Floats, loss: Loss, cutoff: float, batch: Batch, unit: float, max_iter: int
) -> bool:
    """Replace each fit, at its fixed scale, where the second start ends at a lower loss.

    `cutoff` is in scales, and `unit` is the weight of one observation. Returns whether any was.
    """
    if squared_lengths(design.Qt).max() * unit < _LEAST_LEVERAGE * design.weights.sum():
        return False
    design, b = design._replace(Qt=formed(design.Qt)), batch.b[:, 0].copy()
    scales, moved = batch.state[:, 0, SCALE].copy(), np.zeros(len(Y), bool)
    run: Callable[..., None] = _restart_compiled if suits_kernels(design.Qt) else _restart
    run(design.Qt, design.weights, unit, Y, scales, cutoff, b, moved)
    if not moved.any():
        return False
    index = np.flatnonzero(moved)
    Y, rival = Y[index], Batch(b[index, None], batch.state[index])
    iterate(design, Y, rule_of(loss, Scale(FIXED)), rival, max_iter, accelerate=False)
    before, after = (
        loss.rho((Y - each[:, 0] @ design.Qt) / scales[index, None]) @ design.weights
        for each in (batch.b[index], rival.b)
    )
    better = (after < before - 1e-6 * unit) & (rival.state[:, 0, CONVERGED] > 0)
    batch.b[index[better]], batch.state[index[better]] = rival.b[better], rival.state[better]
    return bool(better.any())


def _restart(
    Qt: Floats,
    weights: Floats,
    unit: float,
    Y: Floats,
    scales: Floats,
    cutoff: float,
    b: Floats,
    moved: Mask,
) -> None:
    """Move each b that has rows to readmit to the least-squares fit of those and the kept ones."""
    p, n = Qt.shape
    r, kept, row, solved = np.empty(n), np.empty(n), np.empty(p), np.empty(p)
    step = CholeskyStep(Qt, np.empty(n), np.empty((p + 1, p)), np.empty((p, p + 1)))
    for t in range(len(Y)):
        limit = cutoff * scales[t]
        step.fitted(b[t], r)
        if _keep_within(Y[t], limit, Qt, weights, r, kept) * unit < _LEAST_LEVERAGE:
            continue
        step.factorise(kept, True, Y[:0], np.inf)
        moved[t] = _keep_doubtful(r, limit, Qt, weights, unit, step.factor, kept, row, solved)
        if moved[t]:
            step.factorise(kept, True, Y[:0], np.inf)
            multiply(r, kept)
            step.moments(r, row)
            step.solve(row, solved)
            add_multiple(b[t], 1.0, solved)


@kernel
def _keep_within(
    y: Floats, limit: float, Qt: Floats, weights: Floats, r: Floats, kept: Floats
) -> float:
    """Turn fitted values into residuals. Returns the others' greatest leverage per unit weight."""
    longest = total = 0.0
    for i in range(len(y)):
        r[i] = y[i] - r[i]
        kept[i] = weights[i] if abs(r[i]) <= limit else 0.0
        total += weights[i]
    for i in range(len(y)):
        if kept[i] < weights[i]:
            length = 0.0
            for j in range(len(Qt)):
                length += Qt[j, i] * Qt[j, i]
            longest = max(longest, length)
    return longest / total


@kernel
def _keep_doubtful(
    r: Floats,
    limit: float,
    Qt: Floats,
    weights: Floats,
    unit: float,
    factor: Floats,
    kept: Floats,
    row: Floats,
    solved: Floats,
) -> bool:
    """Give back its weight to each row within limit·√(1 + d). Returns whether there is one."""
    found, total = False, weights.sum()
    for i in range(len(r)):
        if kept[i] < weights[i]:
            for j in range(len(row)):
                row[j] = Qt[j, i]
            substitute(factor, row, solved)
            distance = unit * dot(row, solved)
            has_company = dot(row, row) * unit < _MOST_LEVERAGE * total
            if (
                has_company
                and distance > _LEAST_DISTANCE
                and abs(r[i]) <= limit * np.sqrt(1 + distance)
            ):
                kept[i], found = weights[i], True
    return found


_restart_compiled = allocating_kernel(_restart)
