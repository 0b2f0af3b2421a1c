"""A change of variables, coef = T·b, that makes the design well conditioned and of full rank."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import (
    EPS,
    MAX_COLUMNS,
    MAX_MAGNITUDE,
    Floats,
    Indices,
    Mask,
    Matrix,
    dense,
    is_sparse,
    side_by_side,
)
from cvx_robust.numerics.compiling import allocating_kernel
from cvx_robust.numerics.linear import (
    add_gram,
    assign,
    back_substitute,
    factorise,
    fitted,
    suits_kernels,
    weighted_gram,
)

_COLLINEAR = 0.4 * EPS  # a combination of columns that cancels to this share of its terms is zero
_SUSPECT = 1e-8  # under this share, it is formed again in compensated arithmetic
_GRAM_LIMIT = 1e4  # the cancellation up to which a Gram matrix is accurate enough
_BENIGN = 100.0  # the cancellation up to which sums may be formed first, and transformed later
_SMALL = 250_000  # entries up to which one kernel does it all, and wakes no BLAS thread
_NO_WEIGHTS = np.empty(0)
_NO_COLUMNS = np.empty(0, np.intp)


class Basis(NamedTuple):
    """Coordinates in which Q = X·T has orthogonal columns of weighted mean square 1.

    A sparse design gets a sparse T that only scales its well-conditioned columns.

    Attributes
    ----------
    T : matrix of shape (p, rank)
    cancellation : float
        How far the terms of X·T exceed their sum: the factor by which rounding grows.
    null : array of shape (p, p − rank), or None at full rank
        Combinations of the columns that are zero on every row. Each has a 1 for the column that
        it makes redundant, whose row of T is zero.
    delicate : array of indices
        The columns of T whose products cancel too far for plain arithmetic.
    """

    T: Matrix
    cancellation: float
    null: Floats | None = None
    delicate: Indices = _NO_COLUMNS

    def transposed(self, X: Matrix) -> Matrix:
        """Qᵀ for these rows, of shape (rank, N)."""
        return compensated.product(X, self.T, self.delicate)

    @property
    def is_well_conditioned(self) -> bool:
        """Whether X·T loses at most two digits."""
        return self.cancellation <= _BENIGN

    def is_benign(self, X: Matrix) -> bool:
        """Whether sums over these rows may be transformed afterwards, which is quicker."""
        return self.is_well_conditioned and not is_sparse(X)

    def coordinates(self, coef: Floats) -> Floats:
        """The b that gives the fitted values of `coef`."""
        T = dense(self.T)
        both = T if self.null is None else np.hstack([T, self.null])
        sizes = np.abs(both).max(axis=1)
        return np.linalg.solve(both / sizes[:, None], coef / sizes)[: T.shape[1]]

    def collinear(self) -> tuple[tuple[int, ...], ...]:
        """For each lost rank, the columns that combine to zero."""
        if self.null is None:
            return ()
        return tuple(tuple(np.flatnonzero(column).tolist()) for column in self.null.T)


def whiten(X: Matrix, weights: Floats | None = None) -> tuple[Basis, Matrix]:
    """The basis of X, and Qᵀ."""
    if X.size <= _SMALL and suits_kernels(X.T):
        if X.flags.writeable or not X.flags.c_contiguous:
            X = X.copy()
            X.setflags(write=False)  # the form that problems hold, so that one kernel serves
        Qt, T = np.empty(X.shape[::-1]), np.empty((X.shape[1], X.shape[1]))
        cancellation = _whiten_small(X, _NO_WEIGHTS if weights is None else weights.copy(), Qt, T)
        if cancellation < _GRAM_LIMIT:
            return Basis(T, cancellation), Qt
    basis = basis_of(X, weights)
    return basis, basis.transposed(X)


def basis_of(X: Matrix, weights: Floats | None = None) -> Basis:
    """Whiten by the Gram matrix where that is accurate, and by a QR factorisation elsewhere."""
    if X.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"X has {X.shape[1]:,} columns, and this needs a dense matrix of at most "
            f"{MAX_COLUMNS:,}: use the default solver, or fit with 'm', 'lad' or 'quantile', "
            "on a sparse X or with a lasso penalty"
        )
    share = np.ones(X.shape[0]) if weights is None else weights
    total = share.sum()
    gram = weighted_gram(X, weights) / total
    T, weak = np.empty(gram.shape), np.empty(len(gram))
    cancellation = _inverse_factor(gram, T, weak)
    if cancellation < _GRAM_LIMIT and not is_sparse(X):
        return Basis(T, cancellation)
    sizes = np.sqrt(np.diag(gram))
    for j in np.flatnonzero(sizes < 1 / MAX_MAGNITUDE):
        if 0 < np.abs(dense(X[:, [j]])[share > 0]).max() < 1 / MAX_MAGNITUDE:
            raise ValueError(f"column {j} of X is under the limit of {1 / MAX_MAGNITUDE:g}")
    if is_sparse(X):
        return _sparse_basis(X, share / total, T, weak > 0, sizes)
    return _dense_basis(X, share / total, sizes)


def with_null_directions(basis: Basis) -> Matrix:
    """T and the directions that no row sees, these of a size like that of the others."""
    if basis.null is None:
        return basis.T
    sizes = np.sqrt((basis.T * basis.T).sum(axis=1))
    relative = np.abs(basis.null[sizes > 0]) / sizes[sizes > 0, None]
    largest = relative.max(axis=0, initial=0.0)
    return side_by_side(basis.T, basis.null / np.where(largest > 0, largest, 1.0))


def _dense_basis(X: Floats, share: Floats, sizes: Floats) -> Basis:
    """A first QR factorisation finds the sound directions, and a second one judges the others."""
    p = X.shape[1]
    triangle = _triangle((X[span], share[span]) for span in _spans(X))
    combinations, sound = _orthonormalise(triangle, np.eye(p), sizes, _SUSPECT)
    if not sound.all():
        combinations, sound = _settle(X, share, combinations, sizes)
    return _finish(X, share, combinations[:, sound], combinations[:, ~sound], sizes)


def _sparse_basis(X: Matrix, share: Floats, T: Floats, weak: Matrix, sizes: Floats) -> Basis:
    from scipy.sparse import csr_array

    scaled = np.eye(len(sizes))[:, ~weak] / sizes[~weak]
    mixed, null = T[:, weak], T[:, :0]
    if weak.any():
        strong = T[:, ~weak]
        for _ in range(2):  # one projection leaves the Gram matrix's own error
            parts = zip(_spans(X), _products(X, share, mixed, sizes), strict=True)
            overlap = sum(X[span].T @ (share[span, None] * part) for span, part in parts)
            mixed = mixed - strong @ (strong.T @ overlap)
        combinations, sound = _settle(X, share, mixed, sizes)
        mixed, null = combinations[:, sound], combinations[:, ~sound]
    basis = _finish(X, share, np.hstack([scaled, mixed]), null, sizes)
    return basis._replace(T=csr_array(basis.T))


def _settle(X: Matrix, share: Floats, combinations: Floats, sizes: Floats) -> tuple[Floats, Mask]:
    """`_orthonormalise` on these combinations of the columns, formed to full precision."""
    parts = zip(_products(X, share, combinations, sizes), _spans(X), strict=True)
    triangle = _triangle((part, share[span]) for part, span in parts)
    return _orthonormalise(triangle, combinations, sizes, _COLLINEAR)


def _products(X: Matrix, share: Floats, T: Floats, sizes: Floats) -> Iterator[Floats]:
    """X·T for each span of rows, compensated in the columns that cancel."""
    delicate = np.flatnonzero(sizes @ np.abs(T) > _GRAM_LIMIT * _lengths(X, share, T))
    return (compensated.product(X[span], T, delicate).T for span in _spans(X))


def _lengths(X: Matrix, share: Floats, T: Floats) -> Floats:
    """The root mean square of each column of X·T."""
    return np.sqrt(sum(share[span] @ (X[span] @ T) ** 2 for span in _spans(X)))


def _spans(X: Matrix) -> list[slice]:
    size = max(8192, 4 * X.shape[1])
    return [slice(start, start + size) for start in range(0, X.shape[0], size)]


def _triangle(blocks: Matrix) -> Floats:
    """R of the QR factorisation of the weighted blocks, one under another."""
    parts: list[Matrix] = []
    for block, share in blocks:
        parts = [np.linalg.qr(np.vstack([*parts, block * np.sqrt(share)[:, None]]), mode="r")]
    return parts[0]


def _orthonormalise(
    triangle: Floats, to_coef: Floats, sizes: Floats, cutoff: float
) -> tuple[Floats, Mask]:
    """Gram-Schmidt from the left: a combination of the columns of X for each, and which are sound.

    The sound ones are orthonormal. The others cancel to `cutoff` of their terms.
    """
    count = triangle.shape[1]
    units, kept, rank = np.zeros((count, len(triangle))), np.zeros((count, len(sizes))), 0
    combinations, sound = np.empty((len(sizes), count)), np.zeros(count, dtype=bool)
    for j in range(count):
        column, combination = triangle[:, j], to_coef[:, j]
        for _ in range(2):
            overlap = units[:rank] @ column
            column = column - overlap @ units[:rank]
            combination = combination - overlap @ kept[:rank]
        length = np.linalg.norm(column)
        terms = sizes * np.abs(combination)
        roundings = 1 + np.sqrt(np.count_nonzero(terms > _SUSPECT * terms.sum())) / 4
        sound[j] = length > cutoff * roundings * terms.sum()
        combinations[:, j] = combination / length if sound[j] else combination
        if sound[j]:
            units[rank], kept[rank] = column / length, combinations[:, j]
            rank += 1
    return combinations, sound


def _finish(X: Matrix, share: Floats, T: Floats, null: Floats, sizes: Floats) -> Basis:
    if null.size:  # the last column of each combination is the redundant one
        redundant = len(null) - 1 - np.argmax(null[::-1] != 0, axis=0)
        null = null / null[redundant, np.arange(len(redundant))]
        for k, j in enumerate(redundant):
            for others in (T, null[:, k + 1 :]):
                if others[j].any():
                    others -= np.outer(null[:, k], others[j])
        null -= _traces(X, share, null, sizes)
    cancellations = sizes @ np.abs(T)
    delicate = np.flatnonzero(cancellations > _GRAM_LIMIT)
    return Basis(T, float(cancellations.max(initial=1.0)), null if null.size else None, delicate)


def _traces(X: Matrix, share: Floats, null: Floats, sizes: Floats) -> Floats:
    """The tiny parts of these combinations that only fit the rounding of the others."""
    terms = np.abs(null) * sizes[:, None]
    total = terms.sum(axis=0)
    tiny = np.where(terms < _SUSPECT * total, null, 0.0)
    needed = _lengths(X, share, tiny) > _COLLINEAR * total
    return np.where(needed & (terms > _COLLINEAR * total), 0.0, tiny)


@allocating_kernel
def _inverse_factor(gram: Floats, T: Floats, weak: Floats) -> float:
    """Write L⁻ᵀ, and mark each column that nearly depends on earlier ones. Returns cancellation."""
    p = len(gram)
    factor, column = np.empty((p, p + 1)), np.empty(p)
    cancellation = np.inf if factorise(gram, _GRAM_LIMIT**-2.0, 1.0, factor) else 1.0
    for j in range(p):
        for k in range(p):
            column[k] = k == j
        back_substitute(factor, column[: j + 1])
        terms = 0.0
        for k in range(p):
            T[k, j] = column[k]
            terms += abs(column[k]) * np.sqrt(gram[k, k])
        weak[j] = factor[j, p]
        cancellation = max(cancellation, terms)
    return cancellation


@allocating_kernel
def _whiten_small(X: Floats, weights: Floats, Qt: Floats, T: Floats) -> float:
    n, p = X.shape
    share, column, gram = np.empty(n), np.empty(p), np.empty((p, p))
    total = 0.0
    for i in range(n):
        share[i] = weights[i] if len(weights) else 1.0
        total += share[i]
    for i in range(n):
        share[i] /= total
    for j in range(p):
        for i in range(n):
            Qt[j, i] = X[i, j]
        for k in range(p):
            gram[j, k] = 0.0
    add_gram(Qt, share, gram)
    cancellation = _inverse_factor(gram, T, column)
    for j in range(p - 1, -1, -1):  # T is triangular, so Q can take the place of X
        for k in range(p):
            column[k] = T[k, j]
        fitted(Qt[: j + 1], column, share)
        assign(Qt[j], share)
    return cancellation
