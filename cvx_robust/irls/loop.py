"""The one reweighting loop: b ← b + length·(QᵀWQ)⁻¹QᵀW·r, with W from the residuals r.

A model's `measure(b, scale, refresh, step)` weighs the rows at b, writes that correction into
`step`, and returns the new scale, a criterion and the rounding error of b. Unless `refresh`, it may
reuse its last factorisation. Loss, scale rule, data and Jacobian are the model's business. The
loop runs compiled for a `LinearModel` of built-in parts, and interpreted for any other model.
"""

import math
from typing import Any

import numpy as np

from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.compiling import inlined
from cvx_robust.numerics.linear import add_multiple, assign, dot

Ending = tuple[bool, int, float, float]

_RISE = 1e-12  # the share by which rounding may raise a criterion
_SETTLING = 0.02  # in scales: after a shorter step the weights hardly change
_LONGEST = 0.25  # in scales: a longer stretched step could leave for another local optimum


def reweight(
    model: Any, b: Floats, scale: float, max_iter: int, tol: float, accelerate: bool
) -> Ending:
    """Move b until the step and the change of scale are within `tol` scales.

    Returns whether they are, the number of steps, the scale and the criterion. To `accelerate` is
    to stretch each step by the secant rule of Barzilai and Borwein. A model whose plain steps
    never raise its criterion gets a stretch undone that did; other models return 0 for it.
    """
    return reweight_in(np.empty((2, len(b))), model, b, scale, max_iter, tol, accelerate)


@inlined
def reweight_in(
    work: Floats, model: Any, b: Floats, scale: float, max_iter: int, tol: float, accelerate: bool
) -> Ending:
    """`reweight` for kernels, which must be given their work space."""
    step, last = work[0], work[1]
    length, last_size, last_criterion = 1.0, math.inf, math.inf
    least, stalled, refresh = math.inf, 0, max_iter >= 0
    for n_iter in range(max_iter + 1):
        last_scale = scale
        scale, criterion, rounding = model.measure(b, scale, refresh, step)
        size = math.sqrt(dot(step, step))
        allowed = tol * scale + rounding * (1 + min(stalled, 100))
        converged = size <= allowed and abs(scale - last_scale) <= 100 * allowed
        if converged or n_iter == max_iter:
            break
        if length != 1 and criterion > last_criterion * (1 + _RISE):
            add_multiple(b, 1 - length, last)
            length, last_size = 1.0, math.inf
            continue
        least, stalled = (size, 0) if size < least else (least, stalled + 1)
        if accelerate and last_size < math.inf and size > 0:
            longest = 1.0 if stalled % 60 >= 20 else min(4 * length, _LONGEST * scale / size)
            secant = _secant(length, dot(step, last) / last_size**2)
            length = min(max(secant, 1.0 if criterion else 0.1), max(longest, 1.0))
        add_multiple(b, length, step)
        assign(last, step)
        refresh = not accelerate or size > _SETTLING * scale or size > 0.5 * last_size
        refresh &= n_iter + 1 < max_iter  # the last step is only measured
        last_size, last_criterion = size if size > 0 else math.inf, criterion
    return converged, n_iter, scale, criterion


@inlined
def _secant(length: float, kept: float) -> float:
    """The length that would have removed the last step, of which the share `kept` is left."""
    return length / (1 - kept) if kept < 1 else math.inf
