"""A program: any sum of terms plus a linear cost, which is the fast side's form of a model."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvx_robust.numerics.arrays import Floats, Indices, Mask, Matrix
from cvx_robust.numerics.balancing import Units, balanced
from cvx_robust.numerics.order import spread_indices
from cvx_robust.numerics.stacks import Stack
from cvx_robust.problems.terms import Term

_SAMPLE = 2000  # values from which a typical one is taken


class Point(NamedTuple):
    """The unknowns x, with a dual value u for each row."""

    x: Floats
    u: Floats


class Program:
    """Minimise cost·x + constant + the sum of the rows' costs at the residuals target − A·x.

    The rows are those of a `Term` without weights, with an array for each field, and low < high.
    """

    def __init__(self, rows: Term, cost: Floats, constant: float = 0.0) -> None:
        self.rows, self.cost, self.constant = rows, cost, constant
        self.A: Stack = rows.A
        self.target, self.low, self.high, self.softness = rows[1:5]

    @staticmethod
    def of(terms: Sequence[Term], cost: Floats, constant: float = 0.0) -> "Program":
        """The sum of these terms, whose weights are positive. Their rows keep their order."""
        table = np.empty((4, sum(len(term.target) for term in terms)))
        first = 0
        for _, target, low, high, softness, weight in terms:
            fields = target, low * weight, high * weight, softness / weight
            for line, field in zip(table, fields, strict=True):
                line[first : first + len(target)] = field
            first += len(target)
        return Program(Term(Stack.of([term.A for term in terms]), *table), cost, constant)

    def take(self, rows: Indices) -> "Program":
        """The program with only these rows, in rising order."""
        chosen = Term(self.A[rows], *(field[rows] for field in self.rows[1:5]))
        return Program(chosen, self.cost, self.constant)

    def in_units_of(self, whole: "Program", rows: Indices) -> "Program":
        """This program, made of these rows of another, with that one's units."""
        self.units = Units(whole.units.rows[rows], whole.units.columns)
        return self

    @cached_property
    def is_constraint(self) -> Mask:
        """Which rows cost either nothing or infinity."""
        return self.rows.is_constraint

    @cached_property
    def constraints(self) -> Indices:
        """The positions of those rows."""
        return np.flatnonzero(self.is_constraint)

    @cached_property
    def some_losses(self) -> tuple[Indices, float]:
        """A sample of the other rows, and how many each stands for."""
        losses = np.flatnonzero(~self.is_constraint)
        return (sample := thinned(losses)), len(losses) / max(len(sample), 1)

    def violations(self, r: Floats) -> Floats:
        """By how much each of the `constraints` is broken at these residuals."""
        own = r[self.constraints]
        end = np.where(own > 0, self.high[self.constraints], self.low[self.constraints])
        return np.where(np.isinf(end), np.abs(own), 0.0)

    @cached_property
    def units(self) -> Units:
        """Those in which all unknowns, and all residuals, can be compared."""
        return balanced(self.A, np.abs(self.target) * self._costs_something(self.target))

    @cached_property
    def typical_target(self) -> float:
        """`typical_distance` from the origin, or 1 if all targets are zero."""
        return self.typical_distance(self.target) or 1.0

    def typical_distance(self, r: Floats) -> float:
        """The typical size, in its units, of a residual that costs something; or else of any."""
        sizes = np.abs(r) / self.units.rows
        return typical(sizes[self._costs_something(r)]) or typical(sizes, 0.1)

    def _costs_something(self, r: Floats) -> Mask:
        """A residual that does not, such as that of a limit of 1e12, says little of the scale."""
        return np.where(r > 0, self.high, self.low) != 0


def thinned(values: Matrix) -> Matrix:
    """Enough of the values to tell their typical size."""
    return values if len(values) <= 2 * _SAMPLE else values[spread_indices(len(values), _SAMPLE)]


def typical(sizes: Floats, share: float = 0.5) -> float:
    """The size with about this share of the positive ones below it, or 0 if there is none."""
    sample = thinned(sizes[sizes > 0])
    rank = int(share * (len(sample) - 1))
    return float(np.partition(sample, rank)[rank]) if len(sample) else 0.0
