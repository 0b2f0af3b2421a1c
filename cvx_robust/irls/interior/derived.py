"""Programs that answer questions about another: has it a point, a ray, or an optimum nearby?"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import eye_array

from cvx_robust.numerics.arrays import Floats, Indices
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
    box, identity = program.units.columns, eye_array(len(program.cost), format="csr")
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


def _within(A: object, radius: Floats) -> list[Term]:
    return [Term(A, -radius, 0.0, np.inf, 0.0), Term(A, radius, -np.inf, 0.0, 0.0)]


def _joined(terms: Sequence[Term], cost: Floats) -> Program:
    """The sum of terms whose matrices may be stacks, with all dense rows first."""
    upper, lower = [], []
    for term in terms:
        split, (top, *bottom) = (
            getattr(term.A, "split", 0),
            getattr(term.A, "blocks", [None, term.A]),
        )
        fields = term._replace(A=None)
        upper += [fields.take(slice(split))._replace(A=top)] if split else []
        lower += [fields.take(slice(split, None))._replace(A=block) for block in bottom]
    return Program.of(upper + lower, cost)
