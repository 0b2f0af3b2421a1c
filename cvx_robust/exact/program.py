"""The conditioned CVXPY model of a convex problem, whose data are parameters."""

from typing import Any

import cvxpy as cp
import numpy as np

from cvx_robust.exact.coordinates import Coordinates
from cvx_robust.exact.formulations import convex_formula, lad, slopes_of
from cvx_robust.exact.window import RADIUS, Window
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.linear import weighted_gram
from cvx_robust.problems.formulations import ConvexProblem


class Program:
    """A model in b for any window on these coordinates, so that it need compile only once.

    If only the `near` rows of data are wanted, `fold` adds the others.
    """

    def __init__(
        self, problem: ConvexProblem, coordinates: Coordinates, near: Indices | None = None
    ) -> None:
        self.coordinates, A = coordinates, coordinates.A
        self.b: Any = cp.Variable(A.shape[1], name="b")
        self._sources: list[tuple[cp.Parameter, Any]] = []
        self._links: list[tuple[Any, cp.Constraint]] = []
        self.objective: Any = 0 * cp.sum(self.b)
        self.near = np.arange(coordinates.n) if near is None else near
        if len(self.near):
            self._add_data(problem, self.near)
        if len(lasso := coordinates.lasso):
            weights = self._parameter(lasso, lambda window: window.high, nonneg=True)
            self.objective += lad(self._residuals(lasso), weights).objective
        if len(ridge := coordinates.ridge):
            # Expanded about the centre, since the square of a far target would swamp the rest.
            pull = self._parameter(ridge, lambda window: window.target / window.softness)
            curvature = self._parameter(ridge, lambda window: 1 / window.softness, nonneg=True)
            moved = A[ridge] @ self.b
            self.objective += curvature @ cp.square(moved) / 2 - pull @ moved
        self.constraints = [link for _, link in self._links]
        if len(bounds := coordinates.bounds):
            factor = self._parameter(bounds, _bound_factors)
            limit = self._parameter(bounds, lambda window: _bound_factors(window) * window.target)
            self.constraints.append(cp.multiply(factor, A[bounds] @ self.b) >= limit)
        self.problem = cp.Problem(cp.Minimize(self.objective), self.constraints)

    def _add_data(self, problem: ConvexProblem, rows: Any) -> None:
        slopes = slopes_of(problem)
        if slopes.smooth:
            weights = self._parameter(rows, lambda window: 1 / window.softness, nonneg=True)
            own = self._parameter(rows, lambda window: window.softness * window.high, nonneg=True)
        else:
            share = 1 / (slopes.high - slopes.low)
            weights = self._parameter(rows, lambda w: share * (w.high - w.low), nonneg=True)
            own = self._parameter(rows, lambda w: w.high / (w.high - w.low), nonneg=True)
        self.objective += convex_formula(problem, self._residuals(rows), weights, own).objective

    def _parameter(self, rows: Any, source: Any, nonneg: bool = False) -> cp.Parameter:
        parameter = cp.Parameter(len(rows), nonneg=nonneg)
        self._sources.append((parameter, lambda window: source(_take(window, rows))))
        return parameter

    def _residuals(self, rows: Any) -> cp.Variable:
        r = cp.Variable(len(rows), name="r")
        target = self._parameter(rows, lambda window: window.target)
        self._links.append((rows, target - self.coordinates.A[rows] @ self.b - r == 0))
        return r

    def load(self, window: Window) -> None:
        """Give the parameters this window's values."""
        for parameter, source in self._sources:
            parameter.value = source(window)

    def fold(self, window: Window) -> None:
        """Add the far rows' losses, which are linear or quadratic while |b| is under `RADIUS`."""
        far = np.setdiff1d(np.arange(self.coordinates.n), self.near)
        A, rows = self.coordinates.A[far], _take(window, far)
        u = rows.slope(rows.target)
        objective = self.objective - (u @ A) @ self.b
        if (inside := (rows.low < u) & (u < rows.high)).any():
            curvature = weighted_gram(A, inside / rows.softness)
            objective += cp.quad_form(self.b, curvature / 2, assume_PSD=True)
        box = [self.b >= -2 * RADIUS, self.b <= 2 * RADIUS]  # without it, no optimum need exist
        self.problem = cp.Problem(cp.Minimize(objective), self.constraints + box)

    def lacks_duals(self) -> bool:
        """Whether the last solver gave no multipliers, as SCIP does not."""
        return any(link.dual_value is None for _, link in self._links)

    def dual(self, window: Window) -> Floats:
        """The solver's slope u for each row. Where it gives none, the slope at its residual."""
        r = window.target - self.coordinates.A @ self.b.value
        u = window.slope(np.where(np.abs(r) > 1e-8, r, 0.0), 0.0)
        for rows, link in self._links:
            if link.dual_value is not None:
                u[rows] = link.dual_value
        bounds = self.coordinates.bounds
        if len(bounds) and (price := self.constraints[-1].dual_value) is not None:
            u[bounds] = price * _bound_factors(_take(window, bounds))
            self._net(window, u)
        return u

    def _net(self, window: Window, u: Floats) -> None:
        """Give each coefficient's whole price to one of its bounds or to its kink.

        Where these nearly coincide, a solver shares the price out, and all would seem to bind.
        Slopes put outside a row's range mark that row as not binding.
        """
        rows, penalty = self.coordinates, self.coordinates.penalty
        lasso, bounds = rows.lasso, rows.bounds
        kinked, bounded = (
            rows.extra.A.columns[lasso - rows.n],
            rows.extra.A.columns[bounds - rows.n],
        )
        price, l1 = np.zeros((2, len(penalty.l1)))
        np.add.at(price, np.concatenate([kinked, bounded]), u[np.concatenate([lasso, bounds])])
        l1[kinked] = window.high[lasso]
        at_low = np.where(penalty.low < 0, l1, -l1)
        at_high = np.where((penalty.low >= 0) | (penalty.high > 0), -l1, l1)
        u[bounds] = price[bounded] - np.where(
            window.low[bounds] == 0, at_low[bounded], at_high[bounded]
        )
        beyond = np.where(penalty.low >= 0, -2 * l1 - 1, 2 * l1 + 1)
        u[lasso] = np.where((penalty.low < 0) & (penalty.high > 0), price, beyond)[kinked]


def _take(window: Window, rows: Any) -> Window:
    return Window(*(field[rows] for field in window))


def _bound_factors(bounds: Window) -> Floats:
    """1 for a lower bound and −1 for an upper one, shrunk where it is too far away to matter."""
    return np.where(bounds.low == 0, RADIUS, -RADIUS) / np.maximum(np.abs(bounds.target), RADIUS)
