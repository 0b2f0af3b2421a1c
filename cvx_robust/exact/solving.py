"""Solve one problem, or a path of them, through CVXPY."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np

from cvx_robust.exact.constrained import ConstrainedSolver
from cvx_robust.exact.convex import ConvexSolver
from cvx_robust.exact.mixed_integer import DEFAULT_TIME_LIMIT, MixedIntegerSolver
from cvx_robust.exact.side_conditions import SideConditions
from cvx_robust.exact.solvers import Runner
from cvx_robust.numerics.arrays import dense
from cvx_robust.problems.cones import Referee
from cvx_robust.problems.formulations import L0, Problem
from cvx_robust.problems.results import Answer


def solve_exact(problem: Problem, solver: str, **options: Any) -> Answer:
    """Solve a problem with one of CVXPY's solvers. The options are those of `solve_exact_path`."""
    return solve_exact_path([problem], solver, **options)[0]


def solve_exact_path(
    problems: Sequence[Any],
    solver: str,
    *,
    referee: Referee | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    **solver_options: Any,
) -> list[Answer]:
    """Solve problems that differ only in tau, threshold, lam or k.

    Without side conditions, the model is compiled once for all of them, unless it has
    over 1,000 squared terms, which are faster to compile afresh.

    Parameters
    ----------
    problems : sequence of problems
    solver : str
        An installed CVXPY solver that suits them.
    referee : Referee
        Needed under side conditions, to check each claim of the solver.
    max_iter, time_limit : optional
        For each problem: the solver's iterations (SCIP's nodes) and seconds. L0 gets 20 seconds.
    **solver_options
        Passed to the solver, over the settings chosen here.
    """
    if not len(problems):
        return []
    first, middle = problems[0], problems[len(problems) // 2]
    if not all(_is_alike(problem, first) for problem in problems):
        raise ValueError("the problems of a path may differ only in tau, threshold, lam or k")
    side = None
    if first.side is not None:
        assert referee is not None
        side = SideConditions(first, referee)
    reuse = len(problems) > 1
    if isinstance(first, L0) and time_limit is None:
        time_limit = DEFAULT_TIME_LIMIT
    runs = ((each, Runner(solver, max_iter, time_limit, **solver_options)) for each in problems)
    if isinstance(first, L0):
        return list(starmap(MixedIntegerSolver(first, side, reuse).solve, runs))
    if side is not None:
        return [found.answer for found in starmap(ConstrainedSolver(middle, side).solve, runs)]
    return list(starmap(ConvexSolver(middle, reuse).solve, runs))


def _is_alike(a: Problem, b: Problem) -> bool:
    pairs = ((a.X, b.X), (a.y, b.y), (a.weights, b.weights), (a.penalty, b.penalty))
    same = (one is other or np.array_equal(dense(one), dense(other)) for one, other in pairs)
    return type(a) is type(b) and a.side is b.side and all(same)
