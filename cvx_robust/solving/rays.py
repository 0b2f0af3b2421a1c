"""Rays that show a program to have no optimum: the fast side's, once the checker accepts them."""

from functools import partial

import numpy as np

from cvx_robust.certificates import programs as checker
from cvx_robust.certificates.program_yardstick import Judge
from cvx_robust.irls.interior import derived
from cvx_robust.irls.interior.search import Search
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.problems.program import Point, Program

_MOST_SIFTED = 20  # constraints in conflict, up to which each is tested for being needed


def conflict(program: Program, rows: Indices) -> tuple[Indices | None, bool]:
    """The rows of a checked ray of Farkas among these, and whether they are proved feasible."""
    if not len(rows):
        return None, True
    hard = derived.feasibility(program, rows)
    for x, u in Search(derived.least_violation(hard)).all_points():
        rays = derived.cleaned(u, 1 / hard.units.rows)
        for ray in filter(partial(checker.is_infeasible, hard, x), rays):
            return rows[ray != 0], False
        judge = Judge(hard, Point(x, 0 * u))
        if not len(judge.broken(judge.best)):
            return None, True
    return None, False


def sifted(program: Program, rows: Indices, owners: Indices) -> Indices:
    """The rows of a conflict, without the constraints that it does not need."""
    named = np.setdiff1d(owners[rows], [-1])
    for owner in named if 1 < len(named) <= _MOST_SIFTED else ():
        if owner in owners[rows]:
            others = np.isin(owners, np.append(owners[rows], -1)) & (owners != owner)
            smaller, _ = conflict(program, np.flatnonzero(others & program.is_constraint))
            rows = rows if smaller is None else smaller
    return rows


def descent(program: Program) -> Floats | None:
    """A direction in which the objective falls for ever, if one is found."""
    if not program.cost.any():  # no term is ever negative
        return None
    for x, _ in Search(derived.steepest_descent(program)).all_points():
        for ray in derived.cleaned(x, program.units.columns):
            if checker.is_descent(program, ray):
                return ray
    return None
