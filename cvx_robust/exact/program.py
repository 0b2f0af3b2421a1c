"""The conditioned CVXPY model of a convex problem, whose data are parameters."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from cvx_robust.exact.coordinates import Coordinates
from cvx_robust.exact.formulations import convex_formula, lad, loss_term
from cvx_robust.exact.local import RADIUS
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.linear import weighted_gram
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.terms import Term

_AT_KINK = 1e-8  # in scales: a residual that a solver means to be zero

Source = Callable[[Term], Floats]


class Program:
    """A model in b for any term on these coordinates, so that it need compile only once.

    If only the `near` rows of data are wanted, `fold` adds the others.
    """

    def __init__(
        self, problem: ConvexProblem, coordinates: Coordinates, near: Indices | None = None
    ) -> None:
        self.coordinates, A = coordinates, coordinates.A
        self.b: Any = cp.Variable(A.shape[1], name="b")
        self._sources: list[tuple[cp.Parameter, Indices, Source]] = []
        self._links: list[tuple[Indices, cp.Constraint]] = []
        self.objective: Any = 0 * cp.sum(self.b)
        self.near = np.arange(coordinates.n) if near is None else near
        if len(self.near):
            self._add_data(problem, self.near)
        if len(lasso := coordinates.lasso):
            weights = self._parameter(lasso, lambda t: t.high, nonneg=True)
            self.objective += lad(self._residuals(lasso), weights).objective
        if len(ridge := coordinates.ridge):
            # Expanded about the centre, since the square of a far target would drown the rest.
            slope = self._parameter(ridge, lambda t: t.target / t.softness)
            curvature = self._parameter(ridge, lambda t: 1 / t.softness, nonneg=True)
            moved = A[ridge] @ self.b
            self.objective += curvature @ cp.square(moved) / 2 - slope @ moved
        self.constraints = [link for _, link in self._links]
        if len(bounds := coordinates.bounds):
            factor = self._parameter(bounds, _bound_factors)
            limit = self._parameter(bounds, lambda t: _bound_factors(t) * t.target)
            self.constraints.append(cp.multiply(factor, A[bounds] @ self.b) >= limit)
        self.problem = cp.Problem(cp.Minimize(self.objective), self.constraints)

    def _add_data(self, problem: ConvexProblem, rows: Indices) -> None:
        loss = loss_term(problem)
        if loss.softness:
            weights = self._parameter(rows, lambda t: 1 / t.softness, nonneg=True)
            own = self._parameter(rows, lambda t: t.threshold, nonneg=True)
        else:
            weights = self._parameter(rows, lambda t: t.half_width / loss.half_width, nonneg=True)
            own = self._parameter(rows, lambda t: t.high / (t.high - t.low), nonneg=True)
        self.objective += convex_formula(problem, self._residuals(rows), weights, own).objective

    def _parameter(self, rows: Indices, source: Source, nonneg: bool = False) -> cp.Parameter:
        parameter = cp.Parameter(len(rows), nonneg=nonneg)
        self._sources.append((parameter, rows, source))
        return parameter

    def _residuals(self, rows: Indices) -> cp.Variable:
        r = cp.Variable(len(rows), name="r")
        target = self._parameter(rows, lambda t: t.target)
        self._links.append((rows, target - self.coordinates.A[rows] @ self.b - r == 0))
        return r

    def load(self, term: Term) -> None:
        """Give the parameters this term's values."""
        for parameter, rows, source in self._sources:
            parameter.value = source(term.take(rows))

    def fold(self, far: Term) -> None:
        """Add the far rows' losses, which are linear or quadratic while |b| is under `RADIUS`."""
        u = far.slope(far.target)
        objective = self.objective - (u @ far.A) @ self.b
        if (inside := (far.low < u) & (u < far.high)).any():
            curvature = weighted_gram(far.A, inside / far.softness)
            objective += cp.quad_form(self.b, curvature / 2, assume_PSD=True)
        box = [self.b >= -2 * RADIUS, self.b <= 2 * RADIUS]  # without it, no optimum need exist
        self.problem = cp.Problem(cp.Minimize(objective), self.constraints + box)

    def lacks_duals(self) -> bool:
        """Whether the last solver gave no multipliers, as SCIP does not."""
        return any(link.dual_value is None for _, link in self._links)

    def dual(self, term: Term) -> Floats:
        """The solver's slope u for each row. Where it gives none, the slope at its residual."""
        r = term.target - term.A @ self.b.value
        u = term.slope(np.where(np.abs(r) > _AT_KINK, r, 0.0), 0.0)
        for rows, link in self._links:
            if link.dual_value is not None:
                u[rows] = link.dual_value
        bounds = self.coordinates.bounds
        if len(bounds) and (price := self.constraints[-1].dual_value) is not None:
            u[bounds] = price * _bound_factors(term.take(bounds))
            self._net(term, u)
        return u

    def _net(self, term: Term, u: Floats) -> None:
        """Give each coefficient's whole price to one of its bounds or to its kink.

        Where these nearly coincide, a solver shares the price out, and all would seem to bind.
        Slopes put outside a row's range mark that row as not binding.
        """
        lasso, bounds = self.coordinates.lasso, self.coordinates.bounds
        columns, penalty = self.coordinates.columns, self.coordinates.penalty
        kinked, bounded, both = columns[lasso], columns[bounds], np.concatenate([lasso, bounds])
        price = np.bincount(columns[both], u[both], len(penalty.l1))
        l1 = np.zeros(len(price))
        l1[kinked] = term.high[lasso]
        at_low = np.where(penalty.low < 0, l1, -l1)
        at_high = np.where((penalty.low >= 0) | (penalty.high > 0), -l1, l1)
        from_l1 = np.where(term.low[bounds] == 0, at_low[bounded], at_high[bounded])
        u[bounds] = price[bounded] - from_l1
        beyond = np.where(penalty.low >= 0, -2 * l1 - 1, 2 * l1 + 1)
        u[lasso] = np.where((penalty.low < 0) & (penalty.high > 0), price, beyond)[kinked]


def _bound_factors(bounds: Term) -> Floats:
    """1 for a lower bound and −1 for an upper one, shrunk where it is too far away to matter."""
    return np.where(bounds.low == 0, RADIUS, -RADIUS) / np.maximum(np.abs(bounds.target), RADIUS)
