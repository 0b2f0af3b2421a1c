"""Users' own constraints and penalty, put in conic form in their own units."""

import operator
from typing import Any

import cvxpy as cp
import numpy as np

from cvx_robust.exact.conic import Translation, flattened
from cvx_robust.exact.formulations import penalised
from cvx_robust.exact.solvers import Runner
from cvx_robust.modelling.written import Written
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.cones import ConicForm, Referee
from cvx_robust.problems.formulations import Problem

_POWER: Any = type(cp.square(1.0))
_SOLVER_ERROR = 1e-7  # of Clarabel's optimal value: well over its tolerances


class SideConditions:
    """`constraints(coef)` and `penalty(coef)`, each called once on a CVXPY variable.

    The problem's own l1, l2 and bounds join them in the conic form. The referee checks each claim.
    """

    def __init__(self, problem: Problem, referee: Referee) -> None:
        assert problem.side is not None
        (self.coef, *_), self.penalty, self.written, _ = Written.of_side(
            problem.side, problem.rows.p
        )
        self.constraints, self.referee = self.written, referee
        if problem.penalty is not None:
            cost, _, bounds = penalised(problem.penalty, self.coef)
            self.penalty, self.constraints = self.penalty + cost, [*self.constraints, *bounds]

    def translated(self, near: Floats) -> Translation:
        """The conic form, with its squares scaled for coefficients like `near`."""
        self.coef.value = near
        constraints = [self._rescaled(constraint) for constraint in self.constraints]
        model = cp.Problem(cp.Minimize(self.penalty), constraints)
        return Translation(model, self.coef, self.written)

    def leave_duals(self, translation: Translation, z: Floats) -> tuple[Floats, ...]:
        """Set the `dual_value` of each constraint from the multipliers z, and return the user's."""
        duals = translation.solution(z=z).dual_vars
        for constraint, rescaled in zip(
            self.constraints, translation.model.constraints, strict=True
        ):
            if rescaled.id in duals:
                constraint.save_dual_value(duals[rescaled.id])
        return tuple(flattened(constraint.dual_value) for constraint in self.written)

    def penalty_at(self, form: ConicForm, x: Floats) -> float:
        """The penalty as it was written, or its conic form if it has variables of its own."""
        if not self._is_own(self.penalty):
            return form.cost(x)
        self.coef.value = x[: self.coef.size]
        with np.errstate(all="ignore"):
            return float(np.sum(self.penalty.value))

    def least_penalty(self) -> float:
        """A lower bound on the penalty wherever the constraints hold."""
        if self.penalty.is_nonneg():
            return 0.0
        run = Runner("CLARABEL").run(cp.Problem(cp.Minimize(self.penalty), self.constraints))
        return float(run.value - _SOLVER_ERROR * abs(run.value)) if run.solved else -np.inf

    def _is_own(self, expression: Any) -> bool:
        return all(variable is self.coef for variable in expression.variables())

    def _rescaled(self, node: Any) -> Any:
        """`node` with each square(x) as size²·square(x/size), since its cone compares x with 1."""
        if not node.args or not node.variables():
            return node
        args = [self._rescaled(arg) for arg in node.args]
        if not (_is_square(node) and self._is_own(node)):
            return node if all(map(operator.is_, args, node.args)) else node.copy(args)
        with np.errstate(all="ignore"):
            size = float(np.max(np.abs(node.args[0].value)))
        size = size if 0 < size < np.inf else 1.0
        return size**2 * node.copy([args[0] / size, *args[1:]])


def _is_square(node: Any) -> bool:
    if isinstance(node, cp.quad_over_lin):
        return node.args[1].is_constant()
    return isinstance(node, _POWER) and node.p.value == 2
