"""The one weighted least-squares step: solve (QᵀDQ + H)·x = g, for a diagonal D.

Newton's method touches a design only through a `Step`, so a band or absorbed effects need one more
class. The reweighting loop also reads the factor of `CholeskyStep`, to find its flat directions.
"""

from typing import NamedTuple, Protocol

import numpy as np

from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.compiling import inlined_methods, kernel
from cvx_robust.numerics.linear import add_gram, assign, factorise, fitted, moments, substitute

_FLAT = 1e-13  # of its diagonal entry: a pivot that shows a direction without curvature
_CANCELLED = 1e-3  # of its old size: a diagonal entry that an update has left to rounding


class Step(Protocol):
    """A design Q with N rows and p columns, and its latest factorisation."""

    def fitted(self, b: Floats, out: Floats) -> None:
        """out = Q·b."""

    def moments(self, u: Floats, out: Floats) -> None:
        """out = Qᵀu."""

    def factorise(self, weights: Floats, afresh: bool, H: Floats, stand_in: float) -> int:
        """Take D from `weights`, and count the flat directions, whose curvature is `stand_in`.

        H has p rows, or none. Unless `afresh`, the last factorisation may be updated.
        """

    def solve(self, g: Floats, out: Floats) -> None:
        """out = (QᵀDQ + H)⁻¹·g."""


@inlined_methods
class CholeskyStep(NamedTuple):
    """The `Step` of a dense or sparse Q, through its p×p Gram matrix.

    `gram` is for the weights in `held`. It has a spare last row, and `factor` a spare last column.
    """

    Qt: Matrix
    held: Floats
    gram: Floats
    factor: Floats

    def fitted(self, b: Floats, out: Floats) -> None:
        fitted(self.Qt, b, out)

    def moments(self, u: Floats, out: Floats) -> None:
        moments(self.Qt, u, out)

    def factorise(self, weights: Floats, afresh: bool, H: Floats, stand_in: float) -> int:
        afresh = afresh or not few_changed(weights, self.held)
        for _ in range(2):
            _prepare(weights, self.held, self.gram, afresh)
            add_gram(self.Qt, self.held, self.gram[:-1])
            if afresh or _kept_its_size(self.gram):
                break
            afresh = True  # rows that dominated have left, and the rest is their rounding
        assign(self.held, weights)
        _add(self.gram, H, self.factor)
        return factorise(self.factor, _FLAT, stand_in, self.factor)

    def solve(self, g: Floats, out: Floats) -> None:
        substitute(self.factor, g, out)


def cholesky_step(Qt: Matrix) -> CholeskyStep:
    """A step with fresh work space."""
    p, n = Qt.shape
    return CholeskyStep(Qt, np.empty(n), np.empty((p + 1, p)), np.empty((p, p + 1)))


@kernel
def few_changed(weights: Floats, held: Floats) -> bool:
    """Whether updating the changed rows is much cheaper than summing all that have weight."""
    changed = used = 0
    for i in range(len(weights)):
        changed += weights[i] != held[i]
        used += weights[i] != 0.0
    return 3 * changed < used


@kernel
def _prepare(weights: Floats, held: Floats, gram: Floats, afresh: bool) -> None:
    """Leave in `held` the weights to add, and in the spare row the old diagonal."""
    for i in range(len(held)):
        held[i] = weights[i] if afresh else weights[i] - held[i]
    for j in range(len(gram) - 1):
        gram[-1, j] = gram[j, j]
        for k in range(len(gram) - 1 if afresh else 0):
            gram[j, k] = 0.0


@kernel
def _kept_its_size(gram: Floats) -> bool:
    for j in range(len(gram) - 1):  # noqa: SIM110
        if not gram[j, j] >= _CANCELLED * gram[-1, j]:
            return False
    return True


@kernel
def _add(gram: Floats, H: Floats, out: Floats) -> None:
    for j in range(len(out)):
        for k in range(j + 1):
            out[j, k] = gram[j, k] + H[j, k] if len(H) else gram[j, k]
