"""The reweighting loop run for several responses and several starts in one compiled call."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvx_robust.irls.linear_model import Design, LinearModel, Rule
from cvx_robust.irls.loop import reweight_in
from cvx_robust.irls.step import CholeskyStep
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.linear import suits_kernels
from cvx_robust.numerics.order import UNWEIGHTED, least_size

SCALE, CRITERION, N_ITER, CONVERGED = range(4)

MAX_ITER = 2000
TOL = 1e-10

_SAME = 0.005  # scales within which two candidates count as one


class Batch(NamedTuple):
    """For each of T responses and C candidates: `b` (T, C, p), and `state` (T, C, 4).

    A scale of 0 in `state` means that there is no guess yet.
    """

    b: Floats
    state: Floats

    @classmethod
    def starting_at(cls, b: Floats, scale: Floats | float = 0.0) -> "Batch":
        """Candidates that have not been iterated."""
        state = np.zeros((*b.shape[:2], 4))
        state[..., SCALE] = scale
        return cls(np.array(b, order="C"), state)

    def best(self, count: int) -> "Batch":
        """Up to `count` distinct candidates of least criterion.

        A response with fewer than another repeats its best, so that none depends on the others.
        """
        responses = np.arange(len(self.b))[:, None]
        order = self.state[..., CRITERION].argsort(axis=1, kind="stable")[:, : 3 * count]
        if count > 1:
            b, near = self.b[responses, order], _SAME * self.state[responses, order, SCALE]
            b = np.ascontiguousarray(b.transpose(2, 0, 1))  # a short last axis is slow to reduce
            apart = np.abs(b[..., None] - b[:, :, None]).max(axis=0, initial=0.0)
            first_near = (apart <= near[..., None]).argmax(axis=-1)
            repeated = (first_near < np.arange(order.shape[1])) & np.isfinite(near)
            order = np.where(repeated, order[:, :1], order)
            order = order[responses, repeated.argsort(axis=1, kind="stable")]
            count = min(count, int((~repeated).sum(axis=1).max()))
        return Batch(self.b[responses, order[:, :count]], self.state[responses, order[:, :count]])

    def joined(self, other: "Batch") -> "Batch":
        """The candidates of both."""
        return Batch(*(np.concatenate(pair, axis=1) for pair in zip(self, other, strict=True)))


def design_of(
    Qt: Matrix, weights: Floats | None, prior: Floats = UNWEIGHTED, spread: Floats = UNWEIGHTED
) -> Design:
    """A `Design`; weights of None are all 1."""
    equal = weights is None
    return Design(Qt, np.ones(Qt.shape[1]) if equal else np.array(weights), equal, prior, spread)


def iterate(
    design: Design,
    Y: Floats,
    rule: Rule,
    batch: Batch,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    accelerate: bool = True,
) -> Batch:
    """Iterate every candidate in place, and return the batch. Y has shape (T, N)."""
    compiled = suits_kernels(design.Qt) and not callable(rule.loss)
    run: Callable[..., None] = _iterate_compiled if compiled else _iterate
    (p, n), limits = design.Qt.shape, (max_iter, tol, accelerate)
    work = np.empty((5, n)), np.empty((p + 4, p)), np.empty((p, p + 1))
    run(*design, Y, rule, *batch, *work, *limits)
    return batch


def _iterate(
    Qt: Matrix,
    weights: Floats,
    equal: bool,
    prior: Floats,
    spread: Floats,
    Y: Floats,
    rule: Rule,
    b: Floats,
    state: Floats,
    table: Floats,
    square: Floats,
    factor: Floats,
    max_iter: int,
    tol: float,
    accelerate: bool,
) -> None:
    design = Design(Qt, weights, equal, prior, spread)
    step = CholeskyStep(Qt, table[0], square[3:], factor)
    for t in range(len(Y)):
        step.held[0] = -1.0  # no Gram matrix is held yet
        model = LinearModel(design, Y[t], rule, least_scale(Y[t]), step, table[1:], square[2])
        for c in range(b.shape[1]):
            converged, n_iter, scale, criterion = reweight_in(
                square, model, b[t, c], state[t, c, SCALE], max_iter, tol, accelerate
            )
            state[t, c, SCALE], state[t, c, CRITERION] = scale, criterion
            state[t, c, N_ITER] += n_iter
            state[t, c, CONVERGED] = converged


@kernel
def least_scale(y: Floats) -> float:
    """A scale that counts as zero, where most of y is zero and so gives b no rounding error."""
    return max(1e-16 * least_size(y), 1e-150)


_iterate_compiled = kernel(_iterate)
