"""A convex problem in whitened coordinates, with its penalties and bounds as extra rows."""

import copy
from typing import Any

import numpy as np
from scipy.sparse import eye_array

from cvx_robust.data.rows import divide_rows, stack_rows
from cvx_robust.exact import pilot
from cvx_robust.exact.formulations import loss_term
from cvx_robust.exact.local import LocalProblem
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, Mask, Matrix, dense, is_sparse, side_by_side
from cvx_robust.numerics.whitening import basis_of, with_null_directions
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
        self.used = (data.row_weights() > 0) & (abs(data.X).sum(axis=1) > 0)
        self.data = data = data.take(np.flatnonzero(self.used))
        self.n, self.weights = len(data.y), data.row_weights()
        self.penalty = penalty or no_penalty(p)
        self.extra = extra = _penalty_rows(self.penalty)
        self.columns = np.concatenate([np.full(self.n, -1), extra.A.columns])  # that rows pick
        units = eye_array(p, format="csr")[extra.A.columns]
        self.X = stack_rows([data.X, units if is_sparse(data.X) else dense(units)])
        self.y = np.concatenate([data.y, extra.target])
        self.ridge = self.n + np.flatnonzero(extra.softness > 0)
        self.lasso = self.n + np.flatnonzero(extra.has_ends)
        self.bounds = self.n + np.flatnonzero(extra.is_constraint)

        self.collinear: tuple[tuple[int, ...], ...] = ()
        self.start, self.cancellation = np.zeros(p), 1.0
        self.T, self.A = np.eye(p), self.X
        if self.n:
            self.start = self._pilot(problem) if start is None else start
            self._whiten(problem, keep_null=penalty is not None)
        self._normalise()

    def term(self, problem: ConvexProblem) -> Term:
        """The weighted loss above the penalty, as functions of the coefficients."""
        loss, weights = loss_term(problem), self.weights
        low = np.concatenate([weights * loss.low, self.extra.low])
        high = np.concatenate([weights * loss.high, self.extra.high])
        softness = np.concatenate([loss.softness / weights, self.extra.softness])
        return Term(self.X, self.y, low, high, softness)

    def around(self, problem: ConvexProblem, centre: Floats) -> LocalProblem:
        """The problem in b, as seen from `centre`."""
        rows, norms = self.term(problem), self.norms
        residuals, rounding = pilot.rounded_residuals(self.X, self.y, centre)
        rounding /= norms
        if self.n:
            rounding += np.median(rounding[: self.n])
        low, high, softness = rows.low * norms, rows.high * norms, rows.softness / norms**2
        return LocalProblem(Term(self.A, residuals / norms, low, high, softness), rounding, self.n)

    def anchored(self, anchors: Matrix) -> "Coordinates":
        """These coordinates of data alone, changed so that these rows are whitened with them."""
        changed = copy.copy(self)
        basis = anchored_basis(self.data, basis_of(self.X, self.weights), anchors)
        if basis.null is None:
            changed.T, changed.A = basis.T, pilot.whitened(basis, self.X)
            changed._normalise()
        return changed

    def suit(self, coef: Floats) -> bool:
        """Whether `coef` is held by the same bounds as the start that they were made for."""
        return not self.n or bool((self._held(coef) == self._held(self.start)).all())

    def distance(self, coef: Floats, other: Floats) -> float:
        """How far the fitted values of `other` lie from those of `coef`, in its robust scales."""
        return pilot.distance(self.data.X, self.data.y, coef, other)

    def within_bounds(self, coef: Floats) -> Floats:
        """`coef`, clipped."""
        return coef.clip(self.penalty.low, self.penalty.high)

    def snapped(self, coef: Floats, free: Mask) -> Floats:
        """`coef` inside the bounds, and exactly on the kinks and bounds whose rows are `free`."""
        return self.within_bounds(self._on_targets(coef, free))

    def settled(self, problem: ConvexProblem, coef: Floats) -> Floats:
        """`coef` exactly on the kinks and bounds that it misses by less than a solver is shown."""
        local = self.around(problem, coef)
        return self._on_targets(coef, np.abs(local.term.target) <= local.rounding)

    def _on_targets(self, coef: Floats, rows: Mask) -> Floats:
        coef, on = coef.copy(), rows[self.n :] & (self.extra.softness == 0)
        coef[self.extra.A.columns[on]] = self.extra.target[on]
        return coef

    def _held(self, coef: Floats) -> Mask:
        return (coef <= self.penalty.low) | (coef >= self.penalty.high)

    def _pilot(self, problem: ConvexProblem) -> Floats:
        """A rough fit, without the penalised columns if these cannot repay their penalty."""
        (X, y, _), penalty, loss = self.data, self.penalty, loss_term(problem)
        coef = _rough_fit(X, y)
        cost = penalty.l1 @ np.abs(coef) + (penalty.l2 * coef) @ coef / 2
        if not cost:
            return coef
        other, free = np.zeros(len(coef)), np.flatnonzero(penalty.l1 + penalty.l2 == 0)
        if len(free):
            other[free] = _rough_fit(X[:, free], y)
        steepest = max(loss.high, -loss.low)
        return other if cost > steepest * (self.weights @ np.abs(X @ (coef - other))) else coef

    def _whiten(self, problem: ConvexProblem, keep_null: bool) -> None:
        if len(self.y) > self.n or np.ptp(self.weights):
            share = self._shares(problem)
            basis = basis_of(self.X[share > 0], share[share > 0])
        else:
            basis = basis_of(self.data.X)
        self.T, self.collinear, self.cancellation = basis.T, basis.collinear(), basis.cancellation
        self.A = pilot.whitened(basis, self.data.X)
        if keep_null:
            self.T = with_null_directions(basis)
            unseen = np.zeros((self.n, self.T.shape[1] - self.A.shape[1]))
            self.A = side_by_side(self.A, unseen)
        self.A = stack_rows([self.A, self.T[self.extra.A.columns]])

    def _normalise(self) -> None:
        self.norms = _row_norms(self.A)
        self.norms[self.norms == 0] = 1.0
        self.A = divide_rows(self.A, self.norms)

    def _shares(self, problem: ConvexProblem) -> Floats:
        """Each row's weight in the whitening: its curvature, or at a kink its squared slope."""
        (X, y, _), loss, rows = self.data, loss_term(problem), self.term(problem)
        spread = float(np.median(np.abs(y - X @ self.start)))
        typical = float(np.median(self.weights))
        slope = typical * loss.half_width
        share = np.zeros(len(self.y))
        share[: self.n] = (self.weights / typical) ** (1 if loss.threshold > 0.1 * spread else 2)
        reach = max(spread, loss.threshold) or float(np.abs(y).mean()) or 1.0
        share[self.ridge] = reach / slope / rows.softness[self.ridge]
        if len(self.lasso) and loss.threshold:
            slope *= min(max(spread, self._least_residual() / typical) / loss.threshold, 1.0)
        share[self.lasso] = (rows.high[self.lasso] / (slope or 1.0)) ** 2
        if (held := self._held(self.start)).any():
            columns, first = np.unique(self.columns[self.bounds], return_index=True)
            lengths = own_lengths(self.X[share > 0], share[share > 0], held)
            share[self.bounds[first[held[columns]]]] = lengths**2
        return share

    def _least_residual(self) -> float:
        """The residual that it takes, under a squared loss, to move a typical l1 coefficient."""
        sizes = _row_norms(self.data.X.T)
        seen = (sizes > 0) & (self.penalty.l1 > 0)
        return float(np.median(self.penalty.l1[seen] / sizes[seen])) if seen.any() else 0.0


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


def _row_norms(X: Matrix) -> Floats:
    return np.sqrt((X * X).sum(axis=1))


def _rough_fit(X: Matrix, y: Floats) -> Floats:
    """A second fit, of the first one's residuals, takes an exact fit to its last digits."""
    basis = basis_of(X)
    Q, ones = pilot.whitened(basis, X), np.ones(len(y))
    coef = basis.T @ pilot.pilot_step(Q, y, ones)
    return coef + basis.T @ pilot.pilot_step(Q, compensated.residuals(X, y, coef), ones)
