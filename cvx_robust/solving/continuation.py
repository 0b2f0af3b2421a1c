"""Convex problems on the same rows, each solved from the last."""

from typing import TYPE_CHECKING

from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import Answer
from cvx_robust.solving.fast import solve_fast, suits_working_set

if TYPE_CHECKING:
    from cvx_robust.irls.wide.working_set import WorkingSet


class Continuation:
    """The problems may differ in the loss's parameter, and in the size of a penalty.

    A run that `is_long` repays a working set on taller designs than one solve does.
    """

    def __init__(self, max_iter: int | None = None, is_long: bool = False) -> None:
        self.max_iter, self.is_long = max_iter, is_long
        self.coef: Floats | None = None
        self.working_set: WorkingSet | None = None

    def solve(self, problem: ConvexProblem) -> Answer:
        """The fast side's answer."""
        if self.working_set is None and suits_working_set(problem, self.is_long):
            from cvx_robust.irls.wide.working_set import WorkingSet

            self.working_set = WorkingSet(problem, self.coef)
        answer = solve_fast(problem, self.max_iter, self.coef, working_set=self.working_set)
        self.coef = answer.coef
        if answer.slopes is None or not answer.converged:  # its state is of no use
            self.working_set = None
        return answer
