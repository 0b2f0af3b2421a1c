"""Screening of a tall program: rows far from their kinks are put on their pieces beforehand.

A row on a linear piece leaves only a constant u, which joins the linear cost. One on a quadratic
piece becomes a plain square, whose weight never changes. If no such row has strayed from its piece
at the smaller program's optimum, that is the optimum of the whole.
"""

import math

import numpy as np

from cvx_robust.irls.tall import sample_size
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.order import spread_indices
from cvx_robust.problems.program import Point, Program

_FEW_ROWS = 8000  # up to which screening does not repay its overhead
_TALL = 3.5  # samples that the rows must outnumber
_WIDTH = 3.0  # standard errors of the sample's fit, within which a row is in doubt


def tall_rows(program: Program) -> Indices:
    """The dense rows with a kink, if they are so many that a sample is the quicker way."""
    k, n = program.A.top.shape
    if k <= _FEW_ROWS:
        return np.empty(0, np.intp)
    rows = np.flatnonzero(np.isfinite(program.low[:k]) | np.isfinite(program.high[:k]))
    return rows if len(rows) > max(_FEW_ROWS, _TALL * sample_size(len(rows), n)) else rows[:0]


def sample(program: Program, tall: Indices) -> Program:
    """The program with a sample of the tall rows, whose weights make up for the others."""
    chosen = tall[spread_indices(len(tall), sample_size(len(tall), len(program.cost)))]
    weights = np.ones(len(program.target))
    weights[tall] = 0.0
    weights[chosen] = len(tall) / len(chosen)
    if program.is_constraint[tall].sum() < len(chosen):  # these few may hold the fit in place
        weights[program.constraints] = 1.0
    rows = np.flatnonzero(weights)
    part, weights = program.take(rows).rows, weights[rows]
    part = part._replace(
        low=part.low * weights, high=part.high * weights, softness=part.softness / weights
    )
    return Program(part, program.cost).in_units_of(program, rows)


class Screen:
    """The rows that are set aside, each with the residuals between which its piece holds."""

    def __init__(self, program: Program, tall: Indices, x: Floats) -> None:
        self.program, r = program, program.target - program.A @ x
        with np.errstate(invalid="ignore"):
            lower, upper = (
                np.nan_to_num(program.softness * end, posinf=np.inf, neginf=-np.inf)
                for end in (program.low, program.high)
            )
        margins = (np.minimum(np.abs(r - lower), np.abs(r - upper)) / program.units.rows)[tall]
        share = min(_WIDTH * math.sqrt(len(x) / sample_size(len(tall), len(x))), 0.5)
        self.is_aside = np.zeros(len(r), bool)
        self.is_aside[tall] = margins > np.partition(margins, rank := int(share * len(tall)))[rank]
        self.is_inside = (lower < r) & (r < upper)
        self.u = np.where(r >= upper, program.high, program.low)
        self.is_aside &= self.is_inside | np.isfinite(self.u)  # a broken constraint stays
        self.least = np.where(self.is_inside, lower, np.where(r >= upper, upper, -np.inf))
        self.most = np.where(self.is_inside, upper, np.where(r >= upper, np.inf, lower))

    def folded(self) -> Program:
        """The smaller program."""
        program, is_linear = self.program, self.is_aside & ~self.is_inside
        self.rows, self.fixed = np.flatnonzero(~is_linear), np.where(is_linear, self.u, 0.0)
        part, is_square = program.take(self.rows).rows, self.is_aside[self.rows]
        part.low[is_square], part.high[is_square] = -np.inf, np.inf
        cost = -program.A.exact_imbalance(self.fixed, program.cost)
        return Program(part, cost).in_units_of(program, self.rows)

    def widened(self, x: Floats) -> bool:
        """Take back the rows that have strayed at x. Returns whether there were any."""
        r = self.program.target - self.program.A @ x
        strays = self.is_aside & ((r < self.least) | (r > self.most))
        self.is_aside &= ~strays
        return bool(strays.any())

    def unfolded(self, x: Floats, u: Floats) -> Point:
        """The whole program's point for one of the smaller program."""
        whole = self.fixed.copy()
        whole[self.rows] = u
        return Point(x, whole)
