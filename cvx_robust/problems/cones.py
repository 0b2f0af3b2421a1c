"""Users' own constraints and penalties in conic form, which solvers and checkers both read."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import diags_array, vstack

from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, Indices, Matrix
from cvx_robust.problems.formulations import ConvexProblem

# A point inside the exponential cone, and one inside every power cone, and inside their duals.
_IN_EXPONENTIAL, _IN_POWER = (-1.0, 1.0, 1.0), (1.0, 1.0, 0.0)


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


class Referee(Protocol):
    """Whoever checks a solver's claims about a problem with side conditions."""

    def is_optimal(self, problem: ConvexProblem, form: ConicForm, point: ConicPoint) -> bool:
        """Whether the point meets the optimality conditions."""

    def is_infeasible(self, form: ConicForm, x: Floats, z: Floats) -> bool:
        """Whether z combines the constraints into one that nothing meets."""

    def is_unbounded(self, problem: ConvexProblem, form: ConicForm, x: Floats, ray: Floats) -> bool:
        """Whether x is feasible, and the objective falls for ever along the ray from it."""
