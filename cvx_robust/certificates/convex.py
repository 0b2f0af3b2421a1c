"""Certificates of the convex problems: each guess of the search, put before the checker."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cvx_robust.certificates import checker
from cvx_robust.certificates.checker import BALANCED, Bound, DualPoint, Loss
from cvx_robust.certificates.dual_search import DualSearch
from cvx_robust.certificates.yardstick import NOISE, Allowance, Findings, Yardstick, rounding_gaps
from cvx_robust.data.refinement import exact_residuals
from cvx_robust.data.rows import Block, totals
from cvx_robust.data.sampling import spanning_sample
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, is_sparse
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import Certificate

TOLERANCE = 1e-6  # of one typical inlier's loss
_VIOLATION = 1e-6  # of a bound, or of a coefficient that moves the fit by a scale: still feasible
_MENDABLE = 1e-3  # an imbalance that the rows whose u is free may be able to take
_SETTLED = 1.01  # times the least gap there is: no further dual point is worth seeking
_BEYOND = 2.0  # times the move to the best rival: how far off the optimum may be
_SAMPLE = 20_000
_NO_POINT = "the search found no dual point that closes the gap, and no better coefficients"
_NO_FRAME = (
    "no dual point could be checked, as columns of X come within rounding of depending on each "
    "other. Drop one of them, or centre those with a large offset before forming powers or products"
)


def certify_convex(problem: ConvexProblem, coef: Floats, tol: float | None) -> Certificate:
    """Judge `coef`, after clipping it to its bounds."""
    rows, inside = problem.rows, problem.within_bounds(coef)
    size = max(_SAMPLE, 50 * rows.p)
    sampled = rows.is_dask or (rows.n > 3 * size and not is_sparse(rows.X))
    trial = Trial(problem, inside, spanning_sample(rows, size) if sampled else rows.whole(), tol)
    certificate = trial.run()
    if sampled and not rows.is_dask and not (certificate.optimal or trial.settled):
        trial = Trial(problem, inside, rows.whole(), tol)
        certificate = trial.run()
    return trial.with_violation(certificate, coef) if (inside != coef).any() else certificate


class Trial:
    """The best dual point and the best rival coefficients so far."""

    def __init__(
        self, problem: ConvexProblem, coef: Floats, sample: Block, tol: float | None
    ) -> None:
        self.problem, self.coef, self.sample, self.tol = problem, coef, sample, tol
        self.r = problem.rows.per_row(partial(exact_residuals, [coef]))
        self.yardstick = Yardstick.at(problem.loss, sample, coef)
        self.move, self.decrease, self.tilt = np.zeros(len(coef)), 0.0, 0.0
        self.settled = False
        self.bound: Bound | None = None
        self.point: DualPoint | None = None

    def run(self) -> Certificate:
        """Search until the gap closes, or no dual point can narrow it."""
        search = DualSearch(self.problem, self.coef, self.r, self.sample, self.yardstick)
        for point, move, least_gap in search.guesses():
            bound = self._offer_point(point, search.level)
            if BALANCED < bound.imbalance < _MENDABLE:
                bound = self._offer_point(search.rebalanced(point), search.level)
            if bound.gap > TOLERANCE * self.yardstick.typical_loss(bound.objective):
                self.offer_move(move)
            self.tilt = self._tilt()
            self.settled = bound.imbalance < 1 and bound.gap <= _SETTLED * least_gap
            certificate = self.certificate(None)
            if certificate.optimal or self.settled:
                break
        return certificate if self.tol is None else self.certificate(self.tol)

    def with_violation(self, certificate: Certificate, given: Floats) -> Certificate:
        """The certificate of the clipped coefficients, as it applies to those `given`."""
        excess, X = np.abs(given - self.coef), self.sample.X
        effect = np.sqrt((X * X).sum(axis=0) / X.shape[0]) * excess / self.yardstick.scale
        allowed = max(_VIOLATION, self.tol or 0.0)
        outside = (excess > allowed * np.abs(self.coef)) & (effect > allowed)
        certificate = replace(certificate, violation=float(excess.max()), is_clipped=True)
        if not outside.any():
            return certificate
        j = int(np.argmax(effect * outside))
        reason = f"coefficient {j} lies {excess[j]:.2g} outside its bound of {self.coef[j]:g}"
        reason += "; clipped, the answer is optimal" if certificate.optimal else ""
        return replace(certificate, status="suboptimal", reason=reason)

    def _offer_point(self, point: DualPoint, level: float) -> Bound:
        bound = checker.check(self.problem, self.coef, self.r, point, level)
        if self.bound is None:  # u = 0 needs no check: it says that no objective is negative
            self.bound = Bound(bound.objective, 0.0, bound.objective, np.inf)
        if bound.imbalance < 1 and bound.gap <= self.bound.gap:
            self.bound, self.point = bound, point
        return bound

    def offer_move(self, move: Floats) -> None:
        """Keep these rival coefficients if they are the best so far."""
        rival = self.problem.within_bounds(self.coef + move)
        decrease = checker.decrease(self.problem, self.coef, self.r, rival - self.coef)
        if decrease > self.decrease:
            self.move, self.decrease = rival - self.coef, decrease
            self.yardstick = Yardstick.at(self.problem.loss, self.sample, rival)

    def certificate(self, tol: float | None, rounding: float = 0.0) -> Certificate:
        """What has been proved, where `rounding` explains so much more of the gap."""
        problem, rows, yardstick = self.problem, self.problem.rows, self.yardstick
        bound, point = self.bound, self.point
        assert bound is not None
        u = 0 * self.r if point is None else point.u
        loss = checker.loss_of(problem)
        measure = partial(_measure, problem.loss, loss, yardstick, self.coef, self.move)
        moves, parts = zip(*rows.map(measure, self.r, u), strict=True)
        allowance = Allowance(*totals([*parts, self._penalty_allowance(), (0.0, rounding, 0.0)]))
        distance = max(moves) / yardstick.scale
        gap = max(bound.gap + _BEYOND * self.tilt, self.decrease)
        findings = Findings(
            bound.objective, bound.lower_bound, gap, self.decrease, distance, allowance
        )
        limit = _NO_FRAME if point is None else _NO_POINT
        default = TOLERANCE * yardstick.typical_loss(allowance.bulk)
        certificate = findings.certificate(default, tol, limit)
        redundant = () if point is None else tuple(np.asarray(point.frame.redundant()).tolist())
        dual = None if rows.is_dask else u * rows.whole().row_weights()
        return replace(certificate, redundant=redundant, dual=dual)

    def _tilt(self) -> float:
        """|move·Σ weight·u·x|: far along a flat direction, even an excused imbalance counts."""
        if self.point is None or not self.decrease:
            return 0.0
        parts = self.problem.rows.map(partial(_slope_along, self.move), self.point.u)
        column = checker.penalty_of(self.problem)[0]
        return abs(float(sum(parts) + self.point.penalty_u @ self.move[column]))

    def _penalty_allowance(self) -> Allowance:
        if (penalty := self.problem.penalty) is None:
            return Allowance(0.0, 0.0, 0.0)
        column, target, loss = checker.penalty_of(self.problem)
        sizes = abs(self.sample.X).sum(axis=0) / len(self.sample.y)
        noise = NOISE * np.abs(self.coef) + self.yardstick.noise / np.where(sizes, sizes, np.inf)
        r = target - self.coef[column]
        rounding = float((rounding_gaps(loss, r, noise[column]) * (r != 0)).sum())
        bulk = penalty.value(self.problem.within_bounds(self.coef + self.move))
        return Allowance(bulk, rounding, rounding * self.yardstick.well_scaled)


def _moved(move: Floats, block: Block) -> Floats:
    """X·move, in compensated arithmetic."""
    return compensated.residuals(block.X, np.zeros(len(block.y)), -move)


def _slope_along(move: Floats, block: Block, u: Floats) -> float:
    return float((block.row_weights() * u) @ _moved(move, block))


def _measure(
    textbook: Any,
    loss: Loss,
    yardstick: Yardstick,
    coef: Floats,
    move: Floats,
    block: Block,
    r: Floats,
    u: Floats,
) -> tuple[float, Allowance]:
    """How far `move` takes a block's fitted values, and the block's allowance."""
    weights = block.row_weights()
    moved = _moved(move, block) if move.any() else 0 * r
    bulk = yardstick.bulk(textbook, weights, r - moved)
    largest = np.abs(moved[weights > 0]).max(initial=0.0)
    return largest, yardstick.allowance(bulk, loss, coef, block, r, u)
