"""Iterative refinement, for fits that must pass through values as huge as 1e30.

A category whose responses are fill values gets a huge coefficient, and its rounding error swamps
the others. All unpenalised fits are regression equivariant, so fitting the residuals mends that.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from cvx_robust.data.rows import Block, Rows
from cvx_robust.data.sampling import spanning_sample
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.compiling import kernel

R = TypeVar("R")

_NEAR_ROUNDING = 1e-8  # of a response, or for a zero of the largest: half of its digits
_ROUNDS = 12  # each gains some 15 digits


def refined(
    rows: Rows, coef: Floats, refit: Callable[[Rows], tuple[Floats, R]]
) -> tuple[Floats, R]:
    """Fit the residuals until that fit no longer `hides_responses`.

    `refit` gives coefficients and a result. Returns the last result, and what to add to its
    coefficients.
    """
    X, y, _ = _at_hand(rows)
    sizes = np.abs(y[y != 0])
    changes, moved, enough = [coef], np.inf, 1e3 * np.quantile(sizes, 0.05)
    for _ in range(_ROUNDS):
        base = _sum_of(changes)
        parts = base, _sum_of([*changes, -base])  # the second is what the first cannot hold
        change, result = refit(rows.with_response(rows.per_row(partial(exact_residuals, parts))))
        changes.append(change)
        before, moved = moved, np.abs(X @ change).max()
        terms = np.quantile(abs(X) @ np.abs(base) + np.abs(y), 0.25)
        if moved <= enough or 1e-3 * before < moved <= 1e3 * terms:  # done, or only rounding left
            break
    return base, result


def _sum_of(vectors: list[Floats]) -> Floats:
    return np.array([math.fsum(column) for column in zip(*vectors, strict=True)])


def hides_responses(rows: Rows, coef: Floats, residuals: Matrix) -> bool:
    """Whether the fit follows responses a million times the size of a tenth of the others."""
    if not rows.is_dask:
        return _hides_responses(rows.y, residuals)
    X, y, _ = _at_hand(rows)
    return _hides_responses(y, y - X @ coef)


def _at_hand(rows: Rows) -> Block:
    return spanning_sample(rows, 20_000 + 100 * rows.p) if rows.is_dask else rows.whole()


@kernel
def _hides_responses(y: Floats, residuals: Floats) -> bool:
    largest, lost = 0.0, 0
    for i in range(len(y)):
        size = abs(y[i])
        if size > largest and size > 2 * abs(residuals[i]):
            largest = size
    stride = (len(y) >> 12) | 1
    for i in range(0, len(y), stride):
        exact = abs(residuals[i]) < 1e-9 * abs(y[i])  # there no noise hides a lesser loss
        lost += (y[i] != 0) & (abs(y[i]) < (1e-4 if exact else 1e-6) * largest)
    return 10 * stride * lost > len(y)


@kernel
def near_rounding(y: Floats, residuals: Floats) -> bool:
    """Whether many residuals are tiny beside their responses, so that rounding may show."""
    stride, count, largest, fits_zeros = (len(y) >> 10) | 1, 0, 0.0, True
    for i in range(0, len(y), stride):
        largest = max(largest, abs(y[i]))
        fits_zeros &= residuals[i] == y[i]
    for i in range(0, len(y), stride):
        count += abs(residuals[i]) < _NEAR_ROUNDING * (abs(y[i]) if y[i] else largest)
    return 2 * stride * count > len(y) and not fits_zeros


def exact_residuals(parts: Sequence[Floats], block: Block) -> Floats:
    """y − X·(sum of parts), in which small terms survive when huge ones cancel."""
    return compensated.residuals(block.X, block.y, *parts)
