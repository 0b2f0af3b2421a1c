"""The weighted least-squares step of an `Absorbed` design.

The groups' effects are weighted means, and eliminating them leaves the Schur complement

    S = Σ over groups of (VᵀDV − t·tᵀ/W),    t = VᵀD·1,    W = 1ᵀD·1,

where V holds a group's rows less its heaviest row. Without that subtraction a row of weight 1e10
would cancel against itself, and take the digits of the others. The slopes and the small factors
get a dense factorisation. Large factors would fill one, so conjugate gradients eliminate them.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrs

from cvx_robust.irls.interior.steps import SHIFT, Move, Step, cholesky
from cvx_robust.numerics.absorbed import Absorbed, dummies
from cvx_robust.numerics.arrays import MAX_COLUMNS, Floats, Indices
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.laplacians import ApproximateCholesky, conjugate_gradients

_PRECISE = 1e-10  # the relative error of conjugate gradients, unless a rougher step will do
_MOST_STEPS = 200, 3000  # of those: before a dense factorisation, and where none can be held


class AbsorbedStep(Step):
    """The groups take no ridge: one without weight stays where it is."""

    def __init__(self, A: Absorbed, tol: float = _PRECISE) -> None:
        self.A: Any = A
        self.tol, self.n_dense = tol, A.p + A.n_small
        self._is_dense = self.has_stalled = False
        self.totals, self.heaviest = np.empty(len(A.starts) - 1), np.empty(len(A.starts) - 1, int)

    def _factorise(self, ridge: Floats) -> None:
        A, k = self.A, self.n_dense
        self.D, S = A.multiplied(self.weights, 2), np.zeros((A.first_group + 1, k + 1))
        _eliminate(A.X, A.starts, A.codes, self.D, self.totals, self.heaviest, S, np.empty(2 * A.p))
        if A.n_small:
            t = np.append(np.zeros(A.n_levels), np.inf)  # so that the ground is never listed
            work = t, np.empty((2, A.n_levels + 2 * len(A.codes) + 1), int)
            groups = A.starts, self.totals, self.heaviest
            _eliminate_from_levels(*groups, A.codes, self.D, S[A.p :, A.p :], *work)
        self.schur, self.large = S[:k, :k].copy(), None
        if A.first_group > k:
            self.large, across = _LargeFactors(self, ridge[k : A.first_group]), S[k:-1, :k].copy()
            self.Z = self._solve_large(across)
            # This form errs by the square of Z's error.
            self.schur -= across.T @ self.Z + self.Z.T @ (across - self.large.times(self.Z))
            ridge = ridge[:k] + SHIFT * S.diagonal()[:k]
        self.factor = cholesky(self.schur.copy(), ridge[:k]) if k else self.schur

    def _solve_large(self, right: Floats) -> Floats:
        """Two or more large factors can defeat the preconditioner, and a dense one then helps."""
        large: Any = self.large
        may_be_dense = len(right) <= MAX_COLUMNS
        guess = large.dense_inverse if self._is_dense else large.guess.solve
        steps = _MOST_STEPS[not may_be_dense]
        solved, is_solved = conjugate_gradients(large.times, guess, right, self.tol, steps)
        if not is_solved and may_be_dense and not self._is_dense:
            self._is_dense = True
            return self._solve_large(right)
        self.has_stalled |= not is_solved
        return solved

    def solve(self, g: Floats, u: Floats | float, cost: Floats) -> Move:
        pull = self.weights * g
        pull += u
        dx, fitted = self.descent(pull, cost)
        du = np.subtract(g, fitted, out=pull)
        du *= np.nan if self.has_stalled else self.weights  # which ends an interior-point run
        return Move(dx, du, fitted)

    def descent(self, pull: Floats, cost: Floats | None = None) -> tuple[Floats, Floats]:
        """dx = (AᵀDA + ridge)⁻¹·(Aᵀ·pull − cost), and A·dx. It may overwrite `pull`."""
        A, k, m = self.A, self.n_dense, self.A.first_group
        pull, dx = A.multiplied(pull), np.zeros(A.shape[1]) if cost is None else -cost
        _take_out_means(A.starts, self.D, self.totals, self.heaviest, pull, dx[m:])
        dx[:m] += A.moments(A.multiplied(pull, -1))[:m]
        if self.large is not None:
            dx[:k] -= dx[k:m] @ self.Z
        if k:
            dx[:k] = dpotrs(self.factor, dx[:k])[0]
        if self.large is not None:
            dx[k:m] = self._solve_large(dx[k:m, None])[:, 0] - self.Z @ dx[:k]
        fitted = A.multiplied(A @ np.append(dx[:m], np.zeros(len(dx) - m)), -1)
        _put_back_means(A.starts, self.D, self.totals, dx[m:], fitted)
        return dx, A.multiplied(fitted)

    def take_out(self, column: Floats) -> Floats:
        """Turn a column, before the multipliers, into its residuals. Returns its coefficients."""
        coef, fitted = self.descent(self.weights * self.A.multiplied(column))
        column -= self.A.multiplied(fitted, -1)
        return coef


class _LargeFactors:
    """Their block of S. Only the rows that differ from their group's heaviest enter it.

    For one factor VᵀDV is the Laplacian of a graph, and within a small multiple of S.
    """

    def __init__(self, step: AbsorbedStep, ridge: Floats) -> None:
        A, n = step.A, len(ridge)
        groups = A.of_groups(np.arange(len(step.totals)))
        own = np.where(A.codes < A.n_small, n, A.codes - A.n_small)
        own = own[(own < n).any(axis=1)]
        heaviest = own[:, step.heaviest[groups]]
        rows = np.flatnonzero((own != heaviest).any(axis=0) & (step.D > 0))
        own, heaviest, D, groups = own[:, rows], heaviest[:, rows], step.D[rows], groups[rows]
        V = (dummies(own, n + 1) - dummies(heaviest, n + 1))[:, :-1]
        weighted = (V * D[:, None]).tocsr()
        self.gram = (V.T @ weighted).tocsr()
        moving, places = np.unique(groups, return_inverse=True)
        sums = dummies(places[None], len(moving)).T @ weighted
        self.means = (sums * step.totals[moving, None] ** -0.5).tocsr()
        self.ridge = (ridge + SHIFT * self.gram.diagonal())[:, None]
        ends = np.array([np.append(own, np.arange(n)), np.append(heaviest, np.full(n, n))])
        self.guess = ApproximateCholesky(ends, np.append(np.tile(D, len(own)), self.ridge), n + 1)

    def times(self, x: Floats) -> Floats:
        return self.gram @ x - self.means.T @ (self.means @ x) + self.ridge * x

    def dense_inverse(self, right: Floats) -> Floats:
        return dpotrs(self._factor, right)[0]

    @cached_property
    def _factor(self) -> Floats:
        return cholesky((self.gram - self.means.T @ self.means).toarray("C"), self.ridge[:, 0])


@kernel
def _eliminate(
    X: Floats,
    starts: Indices,
    codes: Indices,
    D: Floats,
    totals: Floats,
    heaviest: Indices,
    S: Floats,
    work: Floats,
) -> None:
    """Each group's W and heaviest row, and the slopes' columns of S."""
    p = X.shape[1]
    means, v = work[:p], work[p:]
    for g in range(len(totals)):
        first, end = np.uint64(starts[g]), np.uint64(starts[g + 1])
        total, top = 0.0, first
        for i in range(first, end):
            total, top = total + D[i], np.uint64(i) if D[i] > D[top] else top
        totals[g], heaviest[g] = total, top
        for j in range(p if total > 0 else 0):
            mean = 0.0
            for i in range(first, end):
                mean += D[i] * (X[i, j] - X[top, j])
            means[j] = mean / total
        for i in range(first, end if total > 0 else first):
            for j in range(p):
                v[j] = X[i, j] - X[top, j]
            for j in range(p):
                v[j] -= means[j]
                weighted = D[i] * v[j]
                for k in range(j + 1):
                    S[j, k] += weighted * v[k]
            for f in range(len(codes)):
                own, other = np.uint64(p + codes[f, i]), np.uint64(p + codes[f, top])
                for j in range(p if own != other else 0):
                    S[own, j] += D[i] * v[j]
                    S[other, j] -= D[i] * v[j]


@kernel
def _eliminate_from_levels(
    starts: Indices,
    totals: Floats,
    heaviest: Indices,
    codes: Indices,
    D: Floats,
    S: Floats,
    t: Floats,
    lists: Indices,
) -> None:
    """The small factors' columns of S. The last column takes what belongs to any other level."""
    touched, entries, last = lists[0], lists[1], S.shape[1] - 1
    for g in range(len(totals)):
        top, count = heaviest[g], 0
        for i in range(starts[g], starts[g + 1]):
            size = 0
            for f in range(len(codes) if D[i] > 0 else 0):
                entries[size], entries[size + 1] = codes[f, i], codes[f, top]
                size += 2 * (codes[f, i] != codes[f, top])
            for a in range(size):  # the even entries are +1, and the odd ones −1
                level, weight = np.uint64(entries[a]), -D[i] if a & 1 else D[i]
                touched[count] = level
                count += t[level] == 0
                t[level] += weight
                for b in range(size):
                    S[level, np.uint64(min(entries[b], last))] += -weight if b & 1 else weight
        for a in range(count):
            level = np.uint64(touched[a])
            mean = t[level] / totals[g]
            for b in range(count):
                S[level, np.uint64(min(touched[b], last))] -= mean * t[np.uint64(touched[b])]
        for a in range(count):
            t[touched[a]] = 0.0


@kernel
def _take_out_means(
    starts: Indices, D: Floats, totals: Floats, heaviest: Indices, pull: Floats, means: Floats
) -> None:
    """Turn `means` from the groups' negative costs into their steps, were all else fixed."""
    for g in range(len(totals)):
        first, end = np.uint64(starts[g]), np.uint64(starts[g + 1])
        left = total = means[g]
        for i in range(first, end):
            total += pull[i]
        means[g] = mean = total / totals[g] if totals[g] > 0 else 0.0
        for i in range(first, end):
            pull[i] -= D[i] * mean
            left += pull[i]
        if end > first:  # what is left is rounding, chiefly of the heaviest row
            pull[heaviest[g]] -= left


@kernel
def _put_back_means(
    starts: Indices, D: Floats, totals: Floats, means: Floats, fitted: Floats
) -> None:
    for g in range(len(totals)):
        first, end, total = np.uint64(starts[g]), np.uint64(starts[g + 1]), 0.0
        for i in range(first, end):
            total += D[i] * fitted[i]
        means[g] -= total / totals[g] if totals[g] > 0 else 0.0
        for i in range(first, end):
            fitted[i] += means[g]
