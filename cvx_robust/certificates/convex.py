"""Certificates of the convex problems: each guess of the search, put before the checker."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cvx_robust.certificates import checker
from cvx_robust.certificates.checker import BALANCED, Bound, DualPoint, Loss
from cvx_robust.certificates.dual_search import DualSearch
from cvx_robust.certificates.yardstick import GROSS, NOISE, Findings, Yardstick
from cvx_robust.data.refinement import exact_residuals
from cvx_robust.data.rows import Block, totals
from cvx_robust.data.sampling import spanning_sample
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import Floats, Matrix, is_sparse
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import Certificate

TOLERANCE = 1e-6  # of one typical inlier's loss
_VIOLATION = 1e-6  # of a bound, or of a coefficient that moves the fit by a scale: still feasible
_SAMPLE = 20_000
_NO_POINT = "the search found no dual point that closes the gap, and no better coefficients"
_NO_FRAME = (
    "no dual point could be checked, as columns of X come within rounding of depending on each "
    "other. Drop one of them, or centre those with a large offset before forming powers or products"
)


def certify_convex(problem: ConvexProblem, coef: Floats, tol: float | None) -> Certificate:
    """Judge `coef`, after clipping it to its bounds."""
    rows, penalty = problem.rows, problem.penalty
    inside = coef if penalty is None else coef.clip(penalty.low, penalty.high)
    size = max(_SAMPLE, 50 * rows.p)
    sampled = rows.is_dask or (rows.n > 3 * size and not is_sparse(rows.X))
    trial = _Trial(problem, inside, spanning_sample(rows, size) if sampled else rows.whole(), tol)
    certificate = trial.run()
    if sampled and not rows.is_dask and not (certificate.optimal or trial.settled):
        trial = _Trial(problem, inside, rows.whole(), tol)
        certificate = trial.run()
    return trial.with_violation(certificate, coef) if (inside != coef).any() else certificate


class _Trial:
    """The best dual point and the best rival coefficients so far."""

    def __init__(
        self, problem: ConvexProblem, coef: Floats, sample: Block, tol: float | None
    ) -> None:
        self.problem, self.coef, self.sample, self.tol = problem, coef, sample, tol
        self.r = problem.rows.per_row(partial(exact_residuals, [coef]))
        self.yardstick = Yardstick.at(problem.loss, sample, coef)
        self.move, self.decrease, self.settled = np.zeros(len(coef)), 0.0, False
        self.bound: Bound | None = None
        self.point: DualPoint | None = None

    def run(self) -> Certificate:
        """Search until the gap closes, or no dual point can narrow it."""
        search = DualSearch(self.problem, self.coef, self.r, self.sample, self.yardstick)
        for point, move, least_gap in search.guesses():
            bound = self._offer_point(point, search.level)
            if BALANCED < bound.imbalance < 1e-3:
                bound = self._offer_point(search.rebalanced(point), search.level)
            if bound.gap > TOLERANCE * self.yardstick.row_loss:
                self._offer_move(move)
            self.settled = bound.imbalance < 1 and bound.gap <= 1.01 * least_gap
            certificate = self._certificate(None)
            if certificate.optimal or self.settled:
                break
        return certificate if self.tol is None else self._certificate(self.tol)

    def with_violation(self, certificate: Certificate, given: Floats) -> Certificate:
        """The certificate of the clipped coefficients, as it applies to those `given`."""
        excess, X = np.abs(given - self.coef), self.sample.X
        effect = np.sqrt((X * X).sum(axis=0) / X.shape[0]) * excess / self.yardstick.scale
        allowed = max(_VIOLATION, self.tol or 0.0)
        outside = (excess > allowed * np.abs(self.coef)) & (effect > allowed)
        certificate = replace(certificate, violation=float(excess.max()))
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

    def _offer_move(self, move: Floats) -> None:
        rival, penalty = self.coef + move, self.problem.penalty
        rival = rival if penalty is None else rival.clip(penalty.low, penalty.high)
        decrease = checker.decrease(self.problem, self.coef, self.r, rival - self.coef)
        if decrease > self.decrease:
            self.move, self.decrease = rival - self.coef, decrease
            self.yardstick = Yardstick.at(self.problem.loss, self.sample, rival)

    def _certificate(self, tol: float | None) -> Certificate:
        problem, point, yardstick, rows = (
            self.problem,
            self.point,
            self.yardstick,
            self.problem.rows,
        )
        assert self.bound is not None
        u = 0 * self.r if point is None else point.u
        standard = problem.loss, checker.loss_of(problem), yardstick
        parts = rows.map(partial(measure, *standard, self.coef, self.move), self.r, u)
        bulk, shared, rounding = totals(part[1:] for part in parts)
        if problem.penalty is not None:
            best = (self.coef + self.move).clip(problem.penalty.low, problem.penalty.high)
            bulk += problem.penalty.value(best)
            own = self._penalty_rounding()
            shared, rounding = shared + own, rounding + own
        distance = max(part[0] for part in parts) / yardstick.scale
        harmless = shared * yardstick.well_scaled
        findings = Findings(*self.bound[:3], self.decrease, distance, bulk, rounding, harmless)
        limit = _NO_FRAME if point is None else _NO_POINT
        more: dict[str, Any] = {}
        if point is not None:
            more["redundant"] = tuple(np.asarray(point.frame.redundant()).tolist())
        if not rows.is_dask:
            more["dual"] = u * rows.whole().row_weights()
        return findings.certificate(TOLERANCE * yardstick.row_loss, tol, limit, **more)

    def _penalty_rounding(self) -> float:
        column, target, loss = checker.penalty_of(self.problem)
        sizes = abs(self.sample.X).sum(axis=0) / len(self.sample.y)
        noise = NOISE * np.abs(self.coef) + self.yardstick.noise / np.where(sizes, sizes, np.inf)
        r = target - self.coef[column]
        return float((_rounding_gaps(loss, r, noise[column]) * (r != 0)).sum())


def measure(
    textbook: Any,
    loss: Loss,
    yardstick: Yardstick,
    coef: Floats,
    move: Floats,
    block: Block,
    r: Floats,
    u: Matrix,
) -> tuple[float, ...]:
    """A block's largest move, its bulk, and the gap that typical rounding and its own explain."""
    weights, noise = block.row_weights(), yardstick.noise
    moved = -compensated.residuals(block.X, np.zeros(len(r)), move) if move.any() else 0 * r
    best = r - moved
    bulk = textbook(np.where(np.abs(best) > GROSS * yardstick.scale, yardstick.scale, best))
    own_noise = NOISE * (abs(block.X) @ np.abs(coef))
    shared = _rounding_gaps(loss, r, noise + np.minimum(own_noise, 100 * noise))
    # A row far noisier than the typical one excuses its own gap, and no other row's.
    own = np.minimum(_rounding_gaps(loss, r, noise + own_noise), loss.gaps(r, u))
    largest = np.abs(moved[weights > 0]).max(initial=0.0)
    sums = (float(weights @ each) for each in (bulk, shared, np.maximum(shared, own)))
    return largest, *sums


def _rounding_gaps(loss: Loss, r: Floats, noise: Floats) -> Floats:
    """Each row's gap that an error of `noise` in its residual can cause."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        ends = np.abs([loss.low, loss.high])
        kinked = np.where(np.isfinite(ends), ends, 0.0).sum(axis=0) * noise
        curved = noise * noise / np.asarray(loss.softness, dtype=float)
        lower, upper = (np.nan_to_num(loss.softness * end) for end in (loss.low, loss.high))
    soft = np.where(kinked > 0, np.minimum(kinked, curved), curved)
    return np.where(loss.softness > 0, soft, kinked) * ((r >= lower - noise) & (r <= upper + noise))
