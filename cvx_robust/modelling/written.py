"""A model as its user wrote it: checked to be convex, and evaluated by CVXPY alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solution import Solution

from cvx_robust.numerics.arrays import Floats, dense
from cvx_robust.problems.penalties import Side, listed


class Written(NamedTuple):
    """Minimise `cost`, which is `sense` times the user's objective, under the constraints."""

    variables: list[Any]
    cost: Any
    constraints: list[Any]
    sense: float = 1.0

    @staticmethod
    def of_model(model: Any) -> "Written":
        """A `cvxpy.Problem`."""
        sense = -1.0 if isinstance(model.objective, cp.Maximize) else 1.0
        cost = model.objective.expr if sense > 0 else -model.objective.expr
        if not model.variables():
            raise ValueError("the model has no variables")
        wrong = f"the objective is not {'convex' if sense > 0 else 'concave'}"
        return Written(model.variables(), cost, model.constraints, sense)._checked(wrong)

    @staticmethod
    def of_side(side: Side, coef: cp.Variable | int) -> "Written":
        """Side conditions on this variable, or on a new one of this size. It comes first."""
        coef = cp.Variable(coef, name="coef") if isinstance(coef, int) else coef
        cost = 0.0 if side.penalty is None else side.penalty(coef)
        cost = cp.Constant(cost) if isinstance(cost, int | float) else cost
        if not isinstance(cost, cp.Expression) or not cost.is_scalar():
            raise ValueError(f"penalty must return one scalar CVXPY expression, not {cost!r}")
        constraints = [] if side.constraints is None else listed(side.constraints(coef))
        for position, constraint in enumerate(constraints):
            if not isinstance(constraint, cp.Constraint):
                raise ValueError(f"constraint {position} is not a CVXPY constraint: {constraint!r}")
        found = {v.id: v for each in (coef, cost, *constraints) for v in each.variables()}
        return Written([*found.values()], cost, constraints)._checked("the penalty is not convex")

    def _checked(self, not_convex: str) -> "Written":
        if not self.cost.is_convex():
            raise ValueError(f"{not_convex} by CVXPY's rules (DCP): {self.sense * self.cost}")
        for position, constraint in enumerate(self.constraints):
            if not constraint.is_dcp():
                cause = f"constraint {position} is not convex by CVXPY's rules (DCP)"
                raise ValueError(f"{cause}: {constraint}")
        for variable in self.variables:
            if variable.attributes["boolean"] or variable.attributes["integer"]:
                cause = f"{variable.name()} takes whole numbers"
                raise ValueError(
                    f"the model must be convex, with no integer variables, but {cause}"
                )
        for each in (self.cost, *self.constraints, *self.variables):
            for parameter in each.parameters():
                if parameter.value is None:
                    raise ValueError(f"the parameter {parameter.name()} has no value")
        return self

    def values(self) -> Floats:
        """The entries of all variables, one variable after another, each in C order."""
        for variable in self.variables:
            if variable.value is None:
                cause = f"the variable {variable.name()} has no value"
                raise ValueError(f"{cause}: solve the model first, or set its .value")
            if not np.isfinite(dense(variable.value)).all():
                raise ValueError(f"the variable {variable.name()} has a NaN or infinite value")
        return np.concatenate([np.ravel(dense(variable.value)) for variable in self.variables])

    def split(self, values: Floats) -> Iterator[tuple[Any, Floats]]:
        """Each variable, with its part of such entries."""
        first = 0
        for variable in self.variables:
            part = values[first : first + variable.size].reshape(variable.shape)
            yield variable, (part if variable.is_complex() else part.real).copy()
            first += variable.size

    @contextmanager
    def trying(self, values: Floats | None = None) -> Iterator[None]:
        """The variables take these values. Afterwards, they and the duals are as they were."""
        duals = [dual for constraint in self.constraints for dual in constraint.dual_variables]
        before = [(variable, variable.value) for variable in (*self.variables, *duals)]
        try:
            for variable, value in () if values is None else self.split(values):
                variable.save_value(value)
            yield
        finally:
            for variable, value in before:
                variable.save_value(value)

    def evaluate(self, values: Floats) -> tuple[float, Floats]:
        """The cost at these values, and by how much they break each constraint."""
        with self.trying(values), np.errstate(all="ignore"):
            misses = [
                np.abs(dense(constraint.residual)).max(initial=0.0)
                for constraint in self.constraints
            ]
            return float(np.sum(self.cost.value).real), np.array(misses, dtype=float)

    def leave_in(self, model: Any, converged: bool, values: Floats, duals: Sequence[Any]) -> None:
        """Give the model its status, and its variables and constraints these values."""
        primal = {variable.id: value for variable, value in self.split(values)}
        dual = {c.id: value for c, value in zip(self.constraints, duals, strict=False)}
        solution = Solution(cp.OPTIMAL if converged else cp.USER_LIMIT, None, primal, {}, {})
        model.unpack(solution)
        solution.opt_val, solution.dual_vars = model.value, dual
        for constraint, value in zip(self.constraints, duals, strict=False):
            parts = value if len(constraint.dual_variables) > 1 else [value]
            for variable, part in zip(constraint.dual_variables, parts, strict=True):
                variable.save_value(part if np.ndim(part) else float(part))

    def leave_without_optimum(self, model: Any, is_infeasible: bool) -> None:
        """Give the model the status and the infinite value that CVXPY would."""
        status, cost = (cp.INFEASIBLE, np.inf) if is_infeasible else (cp.UNBOUNDED, -np.inf)
        model.unpack(Solution(status, self.sense * cost, {}, {}, {}))
