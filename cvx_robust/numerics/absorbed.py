"""A design of a few dense columns and the dummies of some factors, which are never formed.

The rows are sorted by the largest factor, whose levels are called groups. The unknowns are the
slopes, then the free levels of the other factors, and then the groups' effects. All redundant
levels share one more code, the ground, whose effect is zero.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, Indices, Mask, Matrix
from cvx_robust.numerics.compensated import multiply_add
from cvx_robust.numerics.compiling import kernel, strict_kernel
from cvx_robust.numerics.order import UNWEIGHTED, order_statistics


class Absorbed:
    """The matrix multipliers·[X, dummies], with the methods of a `Stack`.

    Attributes
    ----------
    starts : where each group's rows begin, and where the last one's end.
    codes : for each other factor and each row, the position among the `n_levels` free levels.
    n_small : how many of those, the first, belong to factors that a dense matrix can hold.
    multipliers : one for each row, or None if all are 1.
    """

    def __init__(
        self,
        X: Floats,
        starts: Indices,
        codes: Indices,
        n_levels: int,
        n_small: int,
        multipliers: Floats | None = None,
    ) -> None:
        self.X, self.starts, self.codes, self.multipliers = X, starts, codes, multipliers
        self.p, self.n_levels, self.n_small = X.shape[1], n_levels, n_small
        self.first_group = self.p + n_levels
        self.shape = len(X), self.first_group + len(starts) - 1
        self.top = X[:0]  # no row is dense

    def with_columns(self, X: Floats) -> "Absorbed":
        """The same factors beside other dense columns."""
        return Absorbed(X, self.starts, self.codes, self.n_levels, self.n_small, self.multipliers)

    def __getitem__(self, rows: Indices) -> "Absorbed":
        """The rows at these positions, which must rise."""
        multipliers = None if self.multipliers is None else self.multipliers[rows]
        parts = self.X.take(rows, 0), np.searchsorted(rows, self.starts), self.codes.take(rows, 1)
        return Absorbed(*parts, self.n_levels, self.n_small, multipliers)

    def multiplied(self, values: Any, power: int = 1) -> Any:
        """One value for each row, times a power of its multiplier."""
        return values if self.multipliers is None else values * self.multipliers**power

    def of_groups(self, values: Matrix) -> Matrix:
        """Each row's value, from one for each group."""
        return np.repeat(values, np.diff(self.starts), axis=0)

    def __matmul__(self, x: Floats) -> Floats:
        return self._product(x, False)

    def terms(self, x: Floats) -> Floats:
        """|A|·|x|."""
        return self._product(np.abs(x), True)

    def moments(self, u: Floats) -> Floats:
        """Aᵀu."""
        return self._moments(u, False)

    def moment_terms(self, u: Floats) -> Floats:
        """|A|ᵀ|u|."""
        return self._moments(np.abs(u), True)

    def _product(self, x: Floats, of_sizes: bool) -> Floats:
        out, rest = np.empty(len(self.X)), np.append(x[: self.first_group], 0.0)
        _row_sums(self.X, self.starts, self.codes, of_sizes, rest, x[self.first_group :], out)
        return self.multiplied(out)

    def _moments(self, u: Floats, of_sizes: bool) -> Floats:
        rest, groups = np.zeros(self.first_group + 1), np.empty(len(self.starts) - 1)
        _column_sums(self.X, self.starts, self.codes, of_sizes, self.multiplied(u), rest, groups)
        return np.append(rest[:-1], groups)

    def residuals(self, target: Floats, x: Floats) -> Floats:
        """target − A·x."""
        fitted = self @ x
        return np.subtract(target, fitted, out=fitted)

    def exact_residuals(self, target: Floats, x: Floats) -> Floats:
        """`residuals` in compensated arithmetic."""
        r, rest = np.array(target, float), np.append(x[: self.first_group], 0.0)
        multipliers = np.array(UNWEIGHTED) if self.multipliers is None else self.multipliers
        groups = np.array(x[self.first_group :])
        _subtract_row_sums(self.X, self.starts, self.codes, multipliers, rest, groups, r)
        return r

    def exact_imbalance(self, u: Floats, cost: Floats) -> Floats:
        """Aᵀu − cost, in compensated arithmetic."""
        u, total, error = self.multiplied(u), np.append(-cost, 0.0), np.zeros(len(cost) + 1)
        compensated.moments(self.X, u, total[: self.p], error[: self.p])
        _add_level_sums(self.starts, self.codes, u, self.n_levels, total[self.p :], error[self.p :])
        return (total + error)[:-1]

    def singletons(self, among: Indices) -> tuple[Indices, Indices, Floats]:
        """No row is taken to have one entry."""
        return among[:0], among[:0], np.empty(0)

    def as_sparse(self) -> Matrix:
        """All rows as one CSR matrix."""
        groups = self.of_groups(np.arange(len(self.starts) - 1))
        levels = dummies(self.codes, self.n_levels + 1)[:, :-1]
        parts = csr_array(self.X), levels, dummies(groups[None], len(self.starts) - 1)
        whole = hstack(parts, format="csr")
        return whole if self.multipliers is None else (whole * self.multipliers[:, None]).tocsr()

    def as_dense(self) -> Floats:
        """All rows as one array."""
        return self.as_sparse().toarray()

    def pulls(self, weights: Floats | None) -> Floats | None:
        """The rows' weights in a quantile of their group, once they have lost their multipliers."""
        if self.multipliers is None:
            return weights
        return self.multiplied(1.0 if weights is None else weights)

    def quantiles(self, r: Floats, weights: Floats | None, tau: float = 0.5) -> Floats:
        """For each group, the least and the greatest effect that minimise a quantile's loss."""
        r = r if self.multipliers is None else r / self.multipliers
        return group_quantiles(r, self.starts, self.pulls(weights), tau)


def dummies(codes: Indices, n_columns: int) -> Matrix:
    """The CSR matrix with a 1 in each row for each line of codes."""
    k, n = codes.shape
    entries = np.ones(k * n), codes.T.ravel(), k * np.arange(n + 1)
    return csr_array(entries, shape=(n, n_columns), copy=True)


def group_quantiles(
    values: Floats, starts: Indices, weights: Floats | None = None, tau: float = 0.5
) -> Floats:
    """The two ends of each group's quantile, as two lines."""
    ends, shares = np.empty((2, len(starts) - 1)), UNWEIGHTED if weights is None else weights
    _quantiles(np.array(values), np.array(shares), starts, tau, ends)
    return ends


def nearer(ends: Floats, to: Any) -> Floats:
    """Of each pair of ends, the one that is nearer to a value."""
    return np.where(ends[0] - to >= to - ends[1], ends[0], ends[1])


def sorted_by(codes: Indices, used: Mask | None = None) -> tuple[Indices, Indices]:
    """The used rows in the order of their codes, and where each code's rows start."""
    sizes = np.bincount(codes if used is None else codes[used], minlength=codes.max() + 1)
    starts = np.append(0, np.cumsum(sizes))
    order = np.empty(starts[-1], np.intp)
    _place(codes, np.ones(len(codes), bool) if used is None else used, starts.copy(), order)
    return order, starts[np.append(True, sizes > 0)]


@kernel
def _place(codes: Indices, used: Mask, places: Indices, order: Indices) -> None:
    for i in range(len(codes)):
        if used[i]:
            order[places[codes[i]]] = i
            places[codes[i]] += 1


@kernel
def _quantiles(values: Floats, weights: Floats, starts: Indices, tau: float, ends: Floats) -> None:
    for g in range(len(starts) - 1):
        own, shares = values[starts[g] : starts[g + 1]], weights[starts[g] : starts[g + 1]]
        total = 0.0 if len(shares) else float(len(own))
        for i in range(len(shares)):
            total += shares[i]
        low, high = order_statistics(own, shares, tau * total)
        ends[0, g], ends[1, g] = low, high if high < np.inf else low


@kernel
def _row_sums(
    X: Floats,
    starts: Indices,
    codes: Indices,
    of_sizes: bool,
    rest: Floats,
    groups: Floats,
    out: Floats,
) -> None:
    levels = rest[X.shape[1] :]
    for g in range(len(groups)):
        for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
            total = groups[g]
            for j in range(X.shape[1]):
                total += (abs(X[i, j]) if of_sizes else X[i, j]) * rest[j]
            for f in range(len(codes)):
                total += levels[np.uint64(codes[f, i])]
            out[i] = total


@kernel
def _column_sums(
    X: Floats,
    starts: Indices,
    codes: Indices,
    of_sizes: bool,
    u: Floats,
    rest: Floats,
    groups: Floats,
) -> None:
    levels = rest[X.shape[1] :]
    for g in range(len(groups)):
        total = 0.0
        for i in range(np.uint64(starts[g]), np.uint64(starts[g + 1])):
            factor = u[i]
            total += factor
            for j in range(X.shape[1]):
                rest[j] += (abs(X[i, j]) if of_sizes else X[i, j]) * factor
            for f in range(len(codes)):
                levels[np.uint64(codes[f, i])] += factor
        groups[g] = total


@strict_kernel
def _subtract_row_sums(
    X: Floats,
    starts: Indices,
    codes: Indices,
    multipliers: Floats,
    rest: Floats,
    groups: Floats,
    r: Floats,
) -> None:
    p = X.shape[1]
    for g in range(len(groups)):
        for i in range(starts[g], starts[g + 1]):
            total, error = groups[g], 0.0
            for j in range(p):
                total, lost = multiply_add(total, X[i, j], rest[j])
                error += lost
            for f in range(len(codes)):
                total, lost = multiply_add(total, 1.0, rest[p + codes[f, i]])
                error += lost
            m = multipliers[i] if len(multipliers) else 1.0
            total, lost = multiply_add(r[i], -m, total)
            r[i] = total + (lost - m * error)


@strict_kernel
def _add_level_sums(
    starts: Indices, codes: Indices, u: Floats, ground: int, total: Floats, error: Floats
) -> None:
    """The ground's sum goes to the last place."""
    for g in range(len(starts) - 1):
        for i in range(starts[g], starts[g + 1]):
            for f in range(-1, len(codes)):
                j = ground + g if f < 0 else -1 if codes[f, i] == ground else codes[f, i]
                summed = total[j] + u[i]
                share = summed - total[j]
                error[j] += (total[j] - (summed - share)) + (u[i] - share)
                total[j] = summed
