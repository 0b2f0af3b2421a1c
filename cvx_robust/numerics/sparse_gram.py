"""AᵀDA of a CSR matrix A, again and again for new weights D."""

import numpy as np
from scipy.sparse import csc_array, csr_array, eye_array, triu

from cvx_robust.numerics.arrays import Floats, Indices, Matrix
from cvx_robust.numerics.compiling import allocating_kernel, kernel


class Gram:
    """The upper triangle as a CSC matrix, whose entries keep their places even where they are 0."""

    def __init__(self, S: Matrix) -> None:
        S.sort_indices()
        self.S, self.by_columns = S, S.tocsc()
        pattern = csr_array((np.ones(S.nnz), S.indices, S.indptr), S.shape)
        self.upper = csc_array(triu(pattern.T @ pattern + eye_array(S.shape[1]), format="csc"))
        self.upper.sort_indices()
        self.diagonal = self.upper.indptr[1:] - 1

    def identity(self) -> Matrix:
        """The identity matrix, with these places."""
        self.upper.data[:] = 0.0
        self.upper.data[self.diagonal] = 1.0
        return self.upper

    def weighted(self, weights: Floats, shift: float, ridge: Floats) -> Matrix:
        """AᵀDA, with this share of its diagonal and the ridge added."""
        parts = [(M.indptr, M.indices, M.data) for M in (self.S, self.by_columns, self.upper)]
        _fill(*parts, weights)
        self.upper.data[self.diagonal] = self.upper.data[self.diagonal] * (1 + shift) + ridge
        return self.upper


Compressed = tuple[Indices, Indices, Floats]


@allocating_kernel
def _fill(by_rows: Compressed, by_columns: Compressed, upper: Compressed, weights: Floats) -> None:
    row_starts, columns, values = by_rows
    column_starts, rows, entries = by_columns
    starts, places, out = upper
    sums = np.zeros(len(starts) - 1)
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
