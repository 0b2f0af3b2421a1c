"""How far out each row of a design lies."""

from typing import Any, NamedTuple

import numpy as np

from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.implicit import deferred, formed
from cvx_robust.numerics.order import spread_indices
from cvx_robust.numerics.whitening import Basis, basis_of

_WILD = 100.0  # robust spreads beyond which a row would swamp the others in a Gram matrix
_REMOTE = 1e5  # and beyond which its rounding would hide them


def outlyingness(X: Floats) -> Floats:
    """Each row's largest distance from a column's median, in robust spreads, and at least 1.

    A column's spread is the median of its nonzero deviations, so no dummy makes a row outlying.
    """
    centre, inverse = _centres_and_inverse_spreads(_sample_of(X).T)
    distance = np.empty(len(X))
    for start in range(0, len(X), 4096):
        deviations = np.subtract(X[start : start + 4096].T, centre[:, None], order="C")
        np.abs(deviations, out=deviations)
        deviations *= inverse[:, None]
        deviations.max(axis=0, initial=1.0, out=distance[start : start + 4096])
    return distance


def whiten_bulk(X: Floats, weights: Floats | None, distance: Floats) -> tuple[Basis, Matrix]:
    """As `whiten_lazily`, with wild rows pulled in, so that fits that drop them keep precision."""
    if distance.max() > _WILD:
        pulled_in = np.maximum(distance / _WILD, 1.0) ** -2
        weights = pulled_in if weights is None else weights * pulled_in
    basis = basis_of(X, weights)
    if distance.max() > _REMOTE:
        basis = _apart(basis, X, weights, X[distance > _REMOTE])
    return basis, basis.transposed(X) if distance.max() > _WILD else deferred(basis, X)


def _apart(basis: Basis, X: Floats, weights: Floats | None, remote: Floats) -> Basis:
    """Give each column with a remote entry a coordinate that no other column shares.

    A fit that keeps such a row then loses no precision in the other coordinates.
    """
    centre, inverse = _centres_and_inverse_spreads(_sample_of(X).T)
    wild = (np.abs(remote - centre) * inverse > _REMOTE).any(axis=0)
    independent = basis.T.any(axis=1)
    tame = np.flatnonzero(independent & ~wild)
    blocks: list[Floats] = []
    for columns in [tame, *(np.append(tame, j) for j in np.flatnonzero(independent & wild))]:
        T = np.zeros((X.shape[1], 0))
        if len(columns):
            found = basis_of(X[:, columns], weights).T
            T = np.eye(X.shape[1])[:, columns] @ found
        blocks.append(T[:, len(tame) :] if blocks else T)
    T = np.hstack(blocks)
    if T.shape != basis.T.shape:
        return basis
    return basis._replace(T=T, delicate=np.arange(T.shape[1] if len(basis.delicate) else 0))


def _sample_of(X: Floats) -> Floats:
    return X if len(X) <= 2000 else X[spread_indices(len(X), 1000)]


class EqualRows(NamedTuple):
    """A whitened design with √weight folded into each row, and rows of weight zero left out."""

    basis: Basis
    Qt: Matrix
    distance: Floats
    used: Any
    root_weights: Any

    @classmethod
    def of(cls, X: Floats, weights: Floats | None) -> "EqualRows":
        """Fold the weights into X."""
        used = slice(None) if weights is None else np.flatnonzero(weights)
        X, weights = X[used], None if weights is None else weights[used]
        distance = outlyingness(X)
        basis, Qt = whiten_bulk(X, weights, distance)
        if weights is None:
            return cls(basis, Qt, distance, used, 1.0)
        root = np.sqrt(weights / weights.mean())
        return cls(basis, formed(Qt) * root, distance, used, root)

    def responses(self, Y: Floats) -> Floats:
        """A response, or one in each row of Y, to go with `Qt`."""
        return np.ascontiguousarray(Y[..., self.used] * self.root_weights)


def _centres_and_inverse_spreads(columns: Floats) -> tuple[Floats, Floats]:
    (p, n), ranked = columns.shape, np.sort(columns)
    centre = ranked[:, (n - 1) // 2]
    deviations = np.sort(np.abs(ranked - centre[:, None]))
    zeros = (deviations == 0).sum(axis=1)
    spread = deviations[np.arange(p), (n + zeros - 1) // 2]
    return centre, 1 / np.where(spread > 0, spread, np.inf)
