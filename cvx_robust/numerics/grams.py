"""AᵀDA of one matrix A, again and again for new weights D."""

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.sparse import block_array, csc_array, csr_array, eye_array, triu

from cvx_robust.numerics.arrays import Floats, Indices, Matrix
from cvx_robust.numerics.compiling import allocating_kernel, kernel
from cvx_robust.numerics.linear import add_gram_compiled
from cvx_robust.numerics.stacks import SMALL

Compressed = tuple[Matrix, Matrix, Floats]  # the three arrays of a CSR or CSC matrix

_FEW_ENTRIES = (
    0.15  # the share of nonzero entries under which a small matrix is best taken as sparse
)
_BLAS_COLUMNS, _BLAS_ROWS = 64, 1024  # from where BLAS wins, and the rows that it gets at a time


class DenseGram:
    """For a dense A. Rows whose weights do not change, as those of squares, are summed once."""

    def __init__(self, A: Floats) -> None:
        self.A, self.last = A, np.empty(0)
        self.steady: tuple[Indices, Floats, Floats, Indices, Floats] | None = None
        self.entries: Compressed | None = None
        if A.size <= SMALL and np.count_nonzero(A) < _FEW_ENTRIES * A.size:
            rows, columns = np.array(A.nonzero(), np.int32)
            starts = np.searchsorted(rows, np.arange(len(A) + 1)).astype(np.int32)
            self.entries = starts, columns, A[rows, columns]

    def lower(self, weights: Floats) -> Floats:
        """A new matrix whose lower triangle is that of AᵀDA."""
        gram = np.zeros((self.A.shape[1],) * 2)
        if self.entries is not None:
            add_to_lower(*self.entries, weights, gram)
            return gram
        if self.steady is None and self.A.size > SMALL:
            self._find_steady_rows(weights)
        if self.steady is not None:
            rows, held, base, others, part = self.steady
            if np.array_equal(weights[rows], held):
                return add_weighted(part, weights[others], gram + base)
        return add_weighted(self.A, weights, gram)

    def _find_steady_rows(self, weights: Floats) -> None:
        same = weights == self.last if len(self.last) else np.zeros(0, bool)
        if 2 * np.count_nonzero(same) > len(weights):
            rows, others = np.flatnonzero(same), np.flatnonzero(~same)
            base = add_weighted(self.A, weights * same, np.zeros((self.A.shape[1],) * 2))
            self.steady = rows, weights[rows], base, others, np.asfortranarray(self.A[others])
        self.last = weights.copy()


def add_weighted(A: Floats, weights: Floats, gram: Floats) -> Floats:
    """Add AᵀDA to the lower triangle of `gram`, and return that."""
    if A.shape[1] < _BLAS_COLUMNS:
        add_gram_compiled(A.T, weights, gram)
        return gram
    for first in range(0, len(A), _BLAS_ROWS):
        part = A[first : first + _BLAS_ROWS] * np.sqrt(weights[first : first + _BLAS_ROWS, None])
        dsyrk(1.0, part, 1.0, gram.T, trans=1, overwrite_c=True)
    return gram


def gram_pattern(S: Matrix) -> Matrix:
    """A symmetric matrix with a positive entry wherever SᵀS may have one."""
    ones = csr_array((np.ones(S.nnz), S.indices, S.indptr), S.shape)
    return ones.T @ ones


class SparseSystem:
    """[[H, Eᵀ], [E, −1/D]] for the `long` rows E of a CSR matrix, and the rest's Gram matrix H.

    It is held as its upper triangle, whose entries keep their places even at 0.
    """

    def __init__(self, S: Matrix, long: Indices) -> None:
        self.long, self.short = long, np.setdiff1d(np.arange(S.shape[0]), long, True)
        self.S, E, n = S[self.short] if len(long) else S, S[long], S.shape[1]
        self.by_columns, self.squares = self.S.tocsc(), E.power(2).T.tocsr()
        gram = triu(gram_pattern(self.S) + eye_array(n))
        self.upper = csc_array(
            block_array([[gram, E.T], [None, eye_array(len(long))]], format="csc")
        )
        self.upper.sort_indices()
        self.diagonal, self.corner = np.split(self.upper.indptr[1:] - 1, [n])

    def pattern(self) -> Matrix:
        """A matrix with these places that any order of pivots suits."""
        return self.weighted(
            np.ones(len(self.short) + len(self.long)), 1.0, np.ones(len(self.diagonal))
        )

    def weighted(self, weights: Floats, shift: float, ridge: Floats) -> Matrix:
        """The matrix for D, with the ridge and this share of the diagonal of AᵀDA added to H."""
        data, own = self.upper.data, weights[self.long]
        _fill(_arrays(self.S), _arrays(self.by_columns), _arrays(self.upper), weights[self.short])
        data[self.diagonal] += shift * (data[self.diagonal] + self.squares @ own) + ridge
        data[self.corner] = -1 / own
        return self.upper


def _arrays(M: Matrix) -> Compressed:
    return M.indptr, M.indices, M.data


@allocating_kernel
def _fill(by_rows: Compressed, by_columns: Compressed, upper: Compressed, weights: Floats) -> None:
    row_starts, columns, values = by_rows
    column_starts, rows, entries = by_columns
    starts, places, out = upper
    sums = np.zeros(len(column_starts) - 1)
    for j in range(len(sums)):
        for entry in range(column_starts[j], column_starts[j + 1]):
            i = rows[entry]
            factor = weights[i] * entries[entry]
            for other in range(row_starts[i], row_starts[i + 1]):
                if columns[other] > j:
                    break
                sums[columns[other]] += factor * values[other]
        for entry in range(starts[j], starts[j + 1]):
            out[entry], sums[places[entry]] = sums[places[entry]], 0.0


@kernel
def add_to_lower(
    starts: Indices, columns: Indices, values: Floats, weights: Floats, gram: Floats
) -> None:
    """Add AᵀDA to the lower triangle of a dense matrix. Each row's columns must rise."""
    for i in range(len(weights)):
        first = np.uint64(starts[i])
        for entry in range(first, np.uint64(starts[i + 1])):
            factor, line = weights[i] * values[entry], gram[np.uint64(columns[entry])]
            for other in range(first, entry + np.uint64(1)):
                line[np.uint64(columns[other])] += factor * values[other]
