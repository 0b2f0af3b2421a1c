"""Programs that answer questions about another: has it a point, a ray, or an optimum nearby?"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import eye_array

from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.stacks import Stack
from cvx_robust.problems.program import Program
from cvx_robust.problems.terms import Term

_NOISES = (1e-13, 1e-10, 1e-7)  # of a ray's largest entry: what stands for a zero


def feasibility(program: Program, rows: Indices) -> Program:
    """These constraints alone."""
    return Program(program.take(rows).rows, np.zeros(len(program.cost)))


def least_violation(constraints: Program) -> Program:
    """Minimise the violations. If some remain, u is a ray of Farkas."""
    price = 1 / constraints.units.rows
    low, high = constraints.low.clip(-price), constraints.high.clip(None, price)
    return Program(constraints.rows._replace(low=low, high=high), constraints.cost)


def steepest_descent(program: Program) -> Program:
    """Minimise the slope of the objective at infinity, over the directions x within a box."""
    box, n = program.units.columns, len(program.cost)
    identity = Stack(np.empty((0, n)), eye_array(n, format="csr"))
    far = Term(program.A, 0 * program.target, program.low, program.high, 0.0)
    return _joined([far, *_within(identity, box)], program.cost)


def near(program: Program, r: Floats, radius: float) -> Program:
    """The best move from the point of these residuals that changes none by over `radius` units."""
    moved = program.rows._replace(target=r)
    return _joined([moved, *_within(program.A, radius * program.units.rows)], program.cost)


def cleaned(ray: Floats, units: Floats) -> Iterator[Floats]:
    """Guesses at the ray with exact zeros in place of rounding."""
    sizes = np.abs(ray) / units
    return (np.where(sizes > noise * sizes.max(initial=0.0), ray, 0.0) for noise in _NOISES)


def _within(A: Stack, radius: Floats) -> list[Term]:
    return [Term(A, -radius, 0.0, np.inf, 0.0), Term(A, radius, -np.inf, 0.0, 0.0)]


def _joined(terms: Sequence[Term], cost: Floats) -> Program:
    """The sum of terms whose matrices are stacks, with all dense rows first."""
    upper, lower = [], []
    for term in terms:
        A, fields = term.A, term._replace(A=None)
        upper.append(fields.take(slice(A.split))._replace(A=A.top))
        if A.bottom is not None:
            lower.append(fields.take(slice(A.split, None))._replace(A=A.bottom))
    return Program.of(upper + lower, cost)
