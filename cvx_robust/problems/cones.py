"""Users' own constraints and penalties in conic form, which solvers and checkers both read."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, vstack

from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, Indices, Matrix
from cvx_robust.problems.formulations import ConvexProblem

# A point inside the exponential cone, and one inside every power cone, and inside their duals.
_IN_EXPONENTIAL, _IN_POWER = (-1.0, 1.0, 1.0), (1.0, 1.0, 0.0)
_NEGLIGIBLE = 1e-4  # smaller entries would drag a geometric mean down to them
_SWEEPS = 20  # of balancing rows against columns


class Cones(NamedTuple):
    """A product of cones K, in the order and the conventions of SCS.

    They are the numbers of zero and of nonnegative entries, the sizes of second-order and of
    semidefinite cones, the number of exponential cones, and the exponents of power cones.
    """

    zero: int
    nonneg: int
    soc: list[int]
    psd: list[int]
    exp: int
    power: list[float]

    def blocks(self) -> Iterator[tuple[str, Indices]]:
        """Each kind of cone that is present, with a line of entries for each of its cones."""
        runs = [("zero", self.zero, 1), ("nonneg", self.nonneg, 1)]
        runs += [("soc", len(list(equal)), size) for size, equal in groupby(self.soc)]
        runs += [("psd", 1, size * (size + 1) // 2) for size in self.psd]
        runs += [("exp", self.exp, 3), ("power", len(self.power), 3)]
        start = 0
        for kind, count, size in runs:
            if count:
                yield kind, start + np.arange(count * size).reshape(count, size)
            start += count * size

    def largest(self, values: Floats) -> Floats:
        """For each entry, the largest value in its cone."""
        spread = np.empty(len(values))
        for _, entries in self.blocks():
            spread[entries] = values[entries].max(axis=1, keepdims=True)
        return spread

    def interior(self) -> Floats:
        """A point of size 1 inside K and its dual, but for the zero entries."""
        points = [np.zeros(0)]
        for kind, entries in self.blocks():
            size = entries.shape[1]
            point = {"zero": [0.0], "exp": _IN_EXPONENTIAL, "power": _IN_POWER}.get(kind)
            if kind == "psd":
                point = np.equal(*triangle(size)[:2])
            points.append(np.tile(np.eye(1, size)[0] if point is None else point, len(entries)))
        return np.concatenate(points)

    def contain(self, s: Floats, slack: Floats, dual: bool = False) -> bool:
        """Whether s lies in K, or in its dual, give or take each cone's `slack`."""
        slack = self.largest(slack)
        s = s + slack * self.interior()
        for kind, entries in self.blocks():
            if kind == "zero":
                inside = dual or (np.abs(s[entries]) <= slack[entries]).all()
            else:
                inside = self._inside(kind, s[entries].T, dual).all()
            if not inside:
                return False
        return True

    def _inside(self, kind: str, s: Floats, dual: bool) -> Matrix:
        if kind in ("nonneg", "soc"):
            return s[0] >= np.linalg.norm(s[1:], axis=0)
        if kind == "psd":
            rows, columns, factors = triangle(len(s))
            matrix = np.zeros((rows[-1] + 1, rows[-1] + 1))
            matrix[rows, columns] = s[:, 0] / factors
            return np.linalg.eigvalsh(matrix) >= 0
        x, y, z = s
        with np.errstate(all="ignore"):
            if kind == "exp":
                x, y = (x - y, -x) if dual else (x, y)
                return np.where(y > 0, y * np.exp(x / y) <= z, (y == 0) & (x <= 0) & (z >= 0))
            share = np.array(self.power)
            x, y = (x / share, y / (1 - share)) if dual else (x, y)
            return (x >= 0) & (y >= 0) & (x**share * y ** (1 - share) >= np.abs(z))


def triangle(n_entries: int) -> tuple[Indices, Indices, Floats]:
    """The row, column and factor of each entry of a semidefinite cone: a lower triangle."""
    columns, rows = np.triu_indices(int(np.sqrt(2 * n_entries)))
    return rows, columns, np.where(rows == columns, 1.0, np.sqrt(2))


class ConicForm(NamedTuple):
    """The cost xᵀPx/2 + c·x + offset, with h − G·x in `cones`. x is coef, then helper variables."""

    P: Matrix
    c: Floats
    offset: float
    G: Matrix
    h: Floats
    cones: Cones

    def cost(self, x: Floats) -> float:
        """The cost at x."""
        return float(x @ (self.P @ x) / 2 + self.c @ x + self.offset)

    def slack(self, x: Floats) -> Floats:
        """h − G·x."""
        return compensated.residuals(self.G, self.h, x)

    def slack_terms(self, x: Floats) -> Floats:
        """The size of the terms that each slack is summed from."""
        return np.abs(self.h) + abs(self.G) @ np.abs(x)

    def units(self, T: Matrix) -> tuple[Floats, Floats]:
        """How far a move of 1 in b, where coef = T·b, moves each row and each helper variable.

        A helper takes its unit from the rows that it shares with variables that have one.
        """
        p = T.shape[0]
        helpers = abs(self.G[:, p:])
        (row, column), entries = helpers.nonzero(), helpers.data[helpers.data != 0]
        rows = self.cones.largest(np.sqrt(((self.G[:, :p] @ T) ** 2).sum(axis=1)))
        units = np.zeros(helpers.shape[1])
        while (new := (units[column] == 0) & (rows[row] > 0)).any():
            np.maximum.at(units, column[new], rows[row[new]] / entries[new])
            rows = np.where(rows > 0, rows, self.cones.largest(helpers @ units))
        units[units == 0] = 1.0
        return np.where(rows > 0, rows, self.cones.largest(helpers @ units)), units

    def balance(self) -> tuple[Floats, Floats]:
        """Units of the rows and of x, in which the data have geometric means near 1."""
        cost = csr_array(np.vstack([self.c, np.sqrt(np.abs(self.P.diagonal()))]))
        G = _without_negligible(self.G)
        data = block_array([[G, csr_array(self.h[:, None])], [cost, None]], format="coo")
        data.eliminate_zeros()
        m, n = data.shape
        cone = np.r_[self.cones.largest(np.arange(m - 2.0)), m - 2, m - 1].astype(int)
        row, column, logs = cone[data.row], data.col, np.log(np.abs(data.data))
        in_row, in_column = np.bincount(row, minlength=m), np.bincount(column, minlength=n)
        columns = np.zeros(n)
        for _ in range(_SWEEPS):
            rows = np.bincount(row, logs + columns[column], m) / in_row.clip(1)
            columns = np.bincount(column, rows[row] - logs, n) / in_column.clip(1)
        return np.exp(rows[cone[:-2]] - columns[-1]), np.exp(columns[:-1] - columns[-1])

    def reach(self, x: Floats, n_rows: int) -> Floats:
        """The size at which each variable would first count in the cost or in these first rows."""
        rows = abs(vstack([self.G[:n_rows], csr_array(self.c[None])], format="coo"))
        terms = np.r_[self.slack_terms(x)[:n_rows], np.abs(self.c) @ np.abs(x)]
        least, used = np.full(len(x), np.inf), rows.data > 0
        with np.errstate(over="ignore"):  # such an entry never counts
            np.minimum.at(least, rows.col[used], terms[rows.row[used]] / rows.data[used])
        return np.where(least < np.inf, least, np.abs(x))

    def evened(self, x: Floats) -> "Evened":
        """The same model, with the entries of each square's and exponential's cone alike at x.

        These cones compare a value with 1, beside which it may have no digits. CVXPY states
        |w|² ≤ a·b in rows a + b and a − b: it becomes |w|² ≤ (k·a)·(b/k). And v·exp(u/v) ≤ w
        becomes v·exp(u/v − log k) ≤ w/k.
        """
        G, h, cones, m = self.G, self.h, self.cones, len(self.h)
        sizes = np.array(cones.soc, int)
        a = (cones.zero + cones.nonneg + np.cumsum(sizes) - sizes)[sizes > 2]
        a = a[abs(abs(G[a]) - abs(G[a + 1])).sum(axis=1) == 0]
        v = m - 3 * len(cones.power) - 3 * np.arange(cones.exp) - 2
        first = np.r_[a, v]

        def matrix(
            diagonal: Floats | float, *entries: tuple[Floats | float, Indices, Indices]
        ) -> Matrix:
            parts = (csr_array((e + 0.0 * i, (i, j)), shape=(m, m)) for e, i, j in entries)
            return sum(parts, diags_array(diagonal + np.zeros(m)).tocsr())

        H = matrix(1.0, (1.0, a, a + 1), (1.0, a + 1, a), (-2.0, a + 1, a + 1))
        G, h = H @ G, H @ h
        own = np.abs(h - G @ x)
        seen = np.abs(h) + abs(G) @ self.reach(x, cones.zero + cones.nonneg)
        # A value near zero is known only as well as the linear rows see it.
        second = first + 1
        one = np.maximum(own[first], np.minimum(seen[first], own[second]))
        other = np.maximum(own[second], np.minimum(seen[second], own[first]))
        ratio = np.divide(other, one, out=np.ones(len(first)), where=one * other > 0)

        def change(ratio: Floats) -> Matrix:
            k, w, factors = np.sqrt(ratio[: len(a)]), ratio[len(a) :], np.ones(m)
            factors[a], factors[a + 1], factors[v + 1] = k / 2, 1 / k / 2, 1 / w
            return H @ matrix(factors, (-np.log(w), v - 1, v))

        B = change(ratio)
        return Evened(
            self._replace(G=csr_array(B @ G), h=B @ h), (change(1 / ratio) @ H).T, (B @ H).T
        )

    def anchors(self, sizes: Floats, z: Floats, slope: float, scale: float) -> Matrix:
        """Rows to whiten with, one for each way in which the side conditions hold coef in place.

        Beside columns of these `sizes`, each is as long as its hold is firm beside data whose
        slopes sum to `slope`: an inequality by its multiplier z, and a square by its curvature.
        """
        p = len(sizes)
        on_coef, helpers = self.G[:, :p], abs(self.G[:, p:])
        squares = np.sqrt(self.P.diagonal() * scale / slope)
        squares *= abs(self.P).sum(axis=1) == self.P.diagonal()  # others may have flat directions
        is_equation, count = np.arange(len(z)) < self.cones.zero, (helpers > 0).sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            through_helper = (helpers @ squares[p:]) / (helpers * helpers).sum(axis=1)
            alone = 1 / (abs(on_coef) @ (1 / sizes))
        fixed = np.select([~is_equation, count == 0, count == 1], [0.0, alone, through_helper])
        factors = np.maximum(self.cones.largest(np.abs(z)) / slope, np.nan_to_num(fixed, posinf=0))
        return vstack([diags_array(factors) @ on_coef, diags_array(squares[:p])], format="csr")


def _without_negligible(G: Matrix) -> Matrix:
    """|G| without what is tiny in both its row and column, as the tail of a peak is."""
    G = abs(G).tocoo()
    in_row, in_column = np.zeros(G.shape[0]), np.zeros(G.shape[1])
    np.maximum.at(in_row, G.row, G.data)
    np.maximum.at(in_column, G.col, G.data)
    G.data *= G.data >= _NEGLIGIBLE * np.minimum(in_row[G.row], in_column[G.col])
    return G


class Evened(NamedTuple):
    """An equivalent form, and the matrices that take multipliers `there` and `back`."""

    form: ConicForm
    there: Matrix
    back: Matrix


class ConicPoint(NamedTuple):
    """An answer x with its penalty as the user wrote it, and a dual point.

    That is the weighted slope u of each row of data, the multipliers z, and the point at whose
    `tangent` the quadratic cost is bounded from below.
    """

    x: Floats
    penalty: float
    u: Floats
    z: Floats
    tangent: Floats


class Proof(NamedTuple):
    """A lower bound on a conic form's cost, and the size of the terms that its gap is beside."""

    bound: float
    size: float


class Referee(Protocol):
    """Whoever checks a solver's claims about a conic model, or a problem with side conditions."""

    def is_optimal(self, problem: ConvexProblem, form: ConicForm, point: ConicPoint) -> bool:
        """Whether the point meets the optimality conditions."""

    def proof(self, form: ConicForm, x: Floats, z: Floats, cost: float) -> Proof | None:
        """The proof that x, with this `cost` as it was written, is optimal for the form alone."""

    def is_infeasible(self, form: ConicForm, x: Floats, z: Floats) -> bool:
        """Whether z combines the constraints into one that nothing meets."""

    def is_unbounded(
        self, problem: ConvexProblem | None, form: ConicForm, x: Floats, ray: Floats
    ) -> bool:
        """Whether x is feasible, and the objective falls for ever along the ray from it."""
