"""A convex problem in whitened coordinates, with its penalties and bounds as extra rows."""

import copy
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from cvx_robust.data.rows import Block, stack_rows
from cvx_robust.exact import pilot
from cvx_robust.exact.formulations import Slopes, slopes_of
from cvx_robust.exact.window import Window
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, Mask, Matrix, dense, is_sparse, side_by_side
from cvx_robust.numerics.whitening import Basis, basis_of, with_null_directions
from cvx_robust.problems.anchoring import anchored_basis, own_lengths
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.penalties import Penalty
from cvx_robust.problems.terms import Picks, Term


class Coordinates:
    """coef = centre + T·b, in which row i's residual is norms[i]·(target − A[i]·b).

    The rows of A have length 1, so a target is the distance in b to the row's kink. The rows of
    data come first, less those that no coefficient affects. The coordinates suit the neighbourhood
    of `start`, by default a rough robust fit. With a `penalty`, even one that does nothing, they
    include the directions that no row of data sees.
    """

    def __init__(
        self, problem: ConvexProblem, penalty: Penalty | None, start: Floats | None = None
    ) -> None:
        data, p = problem.rows.whole(), problem.rows.p
        self.penalty = penalty or no_penalty(p)
        self.extra = extra = _penalty_rows(self.penalty)
        self.used = np.flatnonzero((data.row_weights() > 0) & (abs(data.X).sum(axis=1) > 0))
        self.n_rows, data = len(data.y), data.take(self.used)
        self.n, self.weights = len(data.y), data.row_weights()
        count = len(extra.A.columns)
        units = csr_array((np.ones(count), (np.arange(count), extra.A.columns)), shape=(count, p))
        self.X = stack_rows([data.X, units if is_sparse(data.X) else dense(units)])
        self.y = np.concatenate([data.y, extra.target])
        self.ridge = self.n + np.flatnonzero(extra.softness > 0)
        self.lasso = self.n + np.flatnonzero(np.isfinite(extra.high - extra.low))
        self.bounds = self.n + np.flatnonzero((extra.low == 0) | (extra.high == 0))

        self.collinear: tuple[tuple[int, ...], ...] = ()
        self.start, self.cancellation = np.zeros(p), 1.0
        self.T = np.eye(p)
        self.A = self.X
        if self.n:
            self._whiten(slopes_of(problem), penalty is not None, start)
        self._normalise()

    def anchored(self, anchors: Matrix) -> "Coordinates":
        """These coordinates of data alone, changed so that these rows are whitened with them."""
        data, changed = Block(self.X, self.y, self.weights), copy.copy(self)
        basis = anchored_basis(data, basis_of(self.X, self.weights), anchors)
        if basis.null is None:
            changed.T, changed.A = basis.T, pilot.whitened(basis, self.X)
            changed._normalise()
        return changed

    def _normalise(self) -> None:
        self.norms = pilot.row_norms(self.A)
        self.norms[self.norms == 0] = 1.0
        self.A = pilot.scale_rows(self.A, 1 / self.norms)

    def _whiten(self, slopes: Slopes, keep_null: bool, start: Floats | None) -> None:
        X, y = self.X[: self.n], self.y[: self.n]
        basis = basis_of(X)
        self.start = self._cheaper(_pilot(basis, X, y), slopes) if start is None else start
        spread = float(np.median(np.abs(y - X @ self.start)))
        if len(self.y) > self.n or np.ptp(self.weights):
            X, share = self.X, self._shares(slopes, spread)
            basis = basis_of(X[share > 0], share[share > 0])
        self.T, self.collinear, self.cancellation = basis.T, basis.collinear(), basis.cancellation
        self.A = pilot.whitened(basis, self.X[: self.n])
        if keep_null:
            self.T = with_null_directions(basis)
            unseen = np.zeros((self.n, self.T.shape[1] - self.A.shape[1]))
            self.A = side_by_side(self.A, unseen)
        self.A = stack_rows([self.A, self.T[self.extra.A.columns]])

    def _cheaper(self, coef: Floats, slopes: Slopes) -> Floats:
        """`coef`, or a fit without the penalised columns if these cannot repay their penalty."""
        X, y, penalty = self.X[: self.n], self.y[: self.n], self.penalty
        cost = penalty.l1 @ np.abs(coef) + (penalty.l2 * coef) @ coef / 2
        if not cost:
            return coef
        other, free = np.zeros(len(coef)), np.flatnonzero(penalty.l1 + penalty.l2 == 0)
        if len(free):
            other[free] = _pilot(basis_of(X[:, free]), X[:, free], y)
        steepest = max(slopes.high, -slopes.low)
        return other if cost > steepest * (self.weights @ np.abs(X @ (coef - other))) else coef

    def _shares(self, slopes: Slopes, spread: float) -> Floats:
        """Each row's say in the whitening: its curvature, or its squared slope if it has a kink."""
        typical = float(np.median(self.weights))
        slope = typical * slopes.size
        share = np.zeros(len(self.y))
        share[: self.n] = (self.weights / typical) ** (1 if slopes.threshold > 0.1 * spread else 2)
        reach = max(spread, slopes.threshold) or float(np.abs(self.y[: self.n]).mean()) or 1.0
        share[self.ridge] = reach / slope / self.extra.softness[self.ridge - self.n]
        if len(self.lasso):
            l1 = self.extra.high[self.lasso - self.n]
            if slopes.threshold:
                slope *= min(max(spread, self._least_residual() / typical) / slopes.threshold, 1.0)
            share[self.lasso] = (l1 / (slope or 1.0)) ** 2
        held = self.held(self.start)
        if held.any():
            columns, first = np.unique(
                self.extra.A.columns[self.bounds - self.n], return_index=True
            )
            lengths = own_lengths(self.X[share > 0], share[share > 0], held)
            share[self.bounds[first[held[columns]]]] = lengths**2
        return share

    def _least_residual(self) -> float:
        """The residual that it takes, under a squared loss, to move a typical l1 coefficient."""
        sizes = pilot.row_norms(self.X[: self.n].T)
        seen = (sizes > 0) & (self.penalty.l1 > 0)
        return float(np.median(self.penalty.l1[seen] / sizes[seen])) if seen.any() else 0.0

    def held(self, coef: Floats) -> Mask:
        """The coefficients that are on or past a bound."""
        return (coef <= self.penalty.low) | (coef >= self.penalty.high)

    def window(self, slopes: Slopes, centre: Floats) -> Window:
        """The problem as seen from `centre`."""
        residuals, rounding = pilot.rounded_residuals(self.X, self.y, centre)
        rounding /= self.norms
        if self.n:
            rounding += np.median(rounding[: self.n])
        low = np.concatenate([self.weights * slopes.low, self.extra.low])
        high = np.concatenate([self.weights * slopes.high, self.extra.high])
        softness = np.concatenate([slopes.smooth / self.weights, self.extra.softness])
        norms = self.norms
        return Window(residuals / norms, low * norms, high * norms, softness / norms**2, rounding)

    def spread(self, window: Window) -> float:
        """A robust size of the data's residuals, in b."""
        return window.spread(self.n, self.A.shape[1])

    def violation(self, window: Window) -> float:
        """The distance in b to the bound that is broken most."""
        beyond = np.where(window.low[self.bounds] == 0, 1, -1) * window.target[self.bounds]
        return float(beyond.max(initial=0.0))

    def least_scale(self, window: Window) -> float:
        """Below this scale, a solver's tolerance asks for more than the coefficients can hold."""
        return 1e7 * float(np.median(window.rounding[: self.n])) if self.n else 0.0

    def first_scale(self, window: Window) -> float:
        """The scale of a first round from this window."""
        scale = max(self.spread(window), self.violation(window))
        if scale <= self.least_scale(window):
            scale = max(scale, np.abs(window.target[self.lasso]).max(initial=0.0))
        return max(scale, self.least_scale(window)) or 1.0

    def distance(self, coef: Floats, other: Floats) -> float:
        """How far the fitted values of `other` lie from those of `coef`, in its robust scales."""
        return pilot.distance(self.X[: self.n], self.y[: self.n], coef, other)

    def settled(self, slopes: Slopes, coef: Floats) -> Floats:
        """`coef` exactly on the kinks and bounds that it misses by less than a solver is shown."""
        window, coef = self.window(slopes, coef), coef.copy()
        on = (np.abs(window.target) <= window.rounding)[self.n :] & (self.extra.softness == 0)
        coef[self.extra.A.columns[on]] = self.extra.target[on]
        return coef

    def snapped(self, coef: Floats, free: Mask | None = None) -> Floats:
        """`coef` inside the bounds, and exactly on the kinks and bounds whose rows are `free`."""
        coef = coef.copy()
        if free is not None:
            on = free[self.n :] & (self.extra.softness == 0)
            coef[self.extra.A.columns[on]] = self.extra.target[on]
        return coef.clip(self.penalty.low, self.penalty.high)


def no_penalty(p: int) -> Penalty:
    """A penalty that does nothing."""
    return Penalty(*np.tile([[0], [0], [-np.inf], [np.inf]], p))


def _penalty_rows(penalty: Penalty) -> Term:
    """A row for each |coef|, each coef²/2 and each bound, with the range of its derivative."""
    l1, l2, low, high = penalty
    rows: list[Any] = [(j, 0.0, -l1[j], l1[j], 0.0) for j in np.flatnonzero(l1)]
    rows += [(j, 0.0, -np.inf, np.inf, 1 / l2[j]) for j in np.flatnonzero(l2)]
    rows += [(j, low[j], 0.0, np.inf, 0.0) for j in np.flatnonzero(np.isfinite(low))]
    rows += [(j, high[j], -np.inf, 0.0, 0.0) for j in np.flatnonzero(np.isfinite(high))]
    column, *fields = np.reshape(rows, (-1, 5)).T
    return Term(Picks(column.astype(np.intp)), *fields)


def _pilot(basis: Basis, X: Matrix, y: Floats) -> Floats:
    """A second fit, of the first one's residuals, takes an exact fit to its last digits."""
    Q, ones = pilot.whitened(basis, X), np.ones(len(y))
    coef = basis.T @ pilot.pilot_step(Q, y, ones)
    return coef + basis.T @ pilot.pilot_step(Q, compensated.residuals(X, y, coef), ones)
