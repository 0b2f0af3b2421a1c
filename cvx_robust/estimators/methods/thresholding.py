"""Schuster's methods that reject rows outright: "ht", "rm" and "l0"."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from cvx_robust import losses
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import Rows
from cvx_robust.data.validation import number_in, one_of
from cvx_robust.estimators import thresholding
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score, joined
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.inference import classical, diagnostics
from cvx_robust.estimators.inference.sandwich import HARD, sandwich
from cvx_robust.estimators.inference.sums import Covariance, Sums
from cvx_robust.estimators.methods.base import Method, RandomStarts
from cvx_robust.estimators.methods.convex import LeastAbsolute
from cvx_robust.estimators.methods.high_breakdown import s_start
from cvx_robust.estimators.thresholding import RANDOM_MODEL, SCALE_WINDOW, SKIP, threshold_rule
from cvx_robust.estimators.workspace import Workspace
from cvx_robust.irls.batch import CONVERGED, N_ITER, SCALE, Batch
from cvx_robust.irls.linear_model import Rule, rule_of
from cvx_robust.irls.trimmed import best_trimmed, trimming_rule
from cvx_robust.numerics.arrays import Floats, Indices, Matrix
from cvx_robust.numerics.leverage import EqualRows
from cvx_robust.problems.formulations import L0, Problem, require_dense
from cvx_robust.problems.scales import FADE

_START_TOL = 1e-2  # scales: the trimmed fit only has to tell the rows apart
_LOW_START = 0.55  # of the scale: one that starts too high never loses moderate outliers
_JUST_OVER = 1e-9  # so that rounding cannot put a number on the wrong side of an edge


class Rejecting(RandomStarts):
    """A method that is least squares on the rows that it keeps."""

    high_breakdown = True

    def weights(self, fit: Fit) -> Matrix:
        return super().weights(fit) if fit.estimates.flagged is None else 1.0 - fit.rejected

    def covariance(self, fit: Fit, sums: Sums) -> Covariance:
        return sandwich(fit, sums, HARD)

    def classical_covariance(self, fit: Fit, sums: Sums) -> Covariance:
        return classical.on_kept_rows(fit, sums)


@dataclass(kw_only=True)
class HardThreshold(Rejecting):
    """Hard thresholding (eqs. 15 and 16)."""

    name = "ht"
    absorbs = True
    unit_loss = SKIP

    start: str = "lts"
    sigma: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self.start, "start", ("lts", "lad", "ols"))
        if self.sigma is not None:
            self.sigma = number_in(self.sigma, "sigma")

    def estimate(self, data: Data, Y: Floats) -> Estimates:
        settings = {"start": self.start} | ({} if self.sigma is None else {"sigma": self.sigma})
        if self.start != "lts":
            return self._as_in_the_paper(data, Y, settings)
        space = self.workspace(data, Y, resistant=True)
        loss, batch = self._fixed_point(space, bool(data.absorbed))
        return space.estimates(self, Score(loss), settings, batch)

    def cutoff(self, fit: Fit) -> float:
        return fit.score.loss.c

    def _fixed_point(self, space: Workspace, absorbs: bool) -> tuple[losses.Loss, Batch]:
        """The default: from a trimmed fit, settle the scale, and then the fit at that scale."""
        rows, p, known = space.rows, space.rank, self.sigma is not None
        # Uneven weights let a few rows decide the fit. The effective number is Kish's (Σw)²/Σw²,
        # but a fit can use up no more weight than its p heaviest rows have.
        n = round(rows.n_observations / min(rows.heavy_weights), 6)
        if n <= p and not known:
            raise ValueError(
                f"too few rows: the {p} heaviest hold nearly all of the weight, and a fit through "
                "them leaves nothing from which to tell a scale"
            )
        row_weight = space.total_weight / n
        z = thresholding.universal_threshold(max(rows.n_observations, 3))
        narrow = min(z, SCALE_WINDOW)
        if absorbs:  # the best half of a short group's rows says too little of the scale
            batch = s_start(space, self.rng, self.n_starts, _START_TOL)
            batch.state[..., SCALE] *= _LOW_START
            # Each level's effect is the best of all, which allows for its own error already.
            z, narrow = (each / math.sqrt(1 + p / n) for each in (z, narrow))
        else:
            batch = self._trimmed_start(space, n)
        if known:
            batch.state[..., SCALE] = self.sigma
            narrow *= 1 + 2 * p / n  # the trimmed fit's own error would shut good rows out
        window, scale = threshold_rule(SKIP, n, p, row_weight, known, narrow)
        inner, outer = window.c * (1 - FADE), window.c * (1 + FADE)
        fading = rule_of(losses.get("hampel", c=(inner, inner, outer)), scale)
        batch = space.iterate(lambda *_: fading, batch)
        loss, _ = threshold_rule(self.unit_loss, n, p, row_weight, known, z)
        return loss, space.descend(loss, loss.c, batch, accelerate=False)

    def _trimmed_start(self, space: Workspace, n: float) -> Batch:
        """Least squares on the best half of n effective rows, with a scale to iterate from.

        A scale that starts too high takes in moderate outliers and never loses them, so it starts
        at about half of its value for clean data. In small samples the best half fits far better
        than a typical half, and a low start would stay there; that factor is fitted to simulations.
        """
        p, row_weight = space.rank, space.total_weight / n

        def rule_for(total: float, dof: float) -> Rule:
            half = (total / row_weight + p) / 2
            half = half if n % 1 else math.floor(half + 0.5 + _JUST_OVER)
            return trimming_rule(min(half * row_weight, total))

        batch = space.search(rule_for, self.rng, self.n_starts, _START_TOL)
        cutoff = NormalDist().inv_cdf(0.5 + min((n + p + 1) // 2, n) / (2 * n + 2))
        batch.state[..., SCALE] *= max(_LOW_START, (3 * p + 28) / (n - p + 6)) / cutoff
        batch.state[..., N_ITER] = 0
        return batch

    def _as_in_the_paper(self, data: Data, Y: Floats, settings: dict[str, Any]) -> Estimates:
        require_dense(data.rows, Message(Keyword("start", "="), repr(self.start)))
        space = self.workspace(data, Y, resistant=False)
        loss = replace(self.unit_loss, c=thresholding.universal_threshold(data.rows.n_observations))
        if self.start == "lad":
            lad = LeastAbsolute(max_iter=self.max_iter).estimate(data, Y)
            batch = Batch.starting_at(space.project(lad.coef @ data.rows.X.T)[:, None])
            batch.state[:, 0, CONVERGED] = lad.converged
        else:
            batch = space.least_squares()
            flagged = thresholding.adaptive_steps(space, batch, loss.c, self.sigma)
        if self.start == "lad" or self.unit_loss is RANDOM_MODEL:
            flagged = thresholding.one_step(space, batch, loss, self.sigma)
        return replace(space.estimates(self, Score(loss), settings, batch), flagged=flagged)


class RandomModel(HardThreshold):
    """The random model (eqs. 19 and 20), on thresholded residuals."""

    name = "rm"
    absorbs = False
    unit_loss = RANDOM_MODEL

    def weights(self, fit: Fit) -> Matrix:
        return Method.weights(self, fit)  # a flagged row keeps a little


@dataclass(kw_only=True)
class LeastTrimmed(Rejecting):
    """Least squares without the k worst rows (eq. 5)."""

    name = "l0"
    parameter_name = "k"
    has_cutoff = False

    k: int | None = None

    def estimate(self, data: Data, Y: Floats) -> Estimates:
        if self.k is None and len(Y) > 1:
            return joined([self.estimate(data, y[None]) for y in Y])
        rows = data.rows_for(Y[0])
        problem = L0(rows, None, default_k(L0(rows, None, 0).rows) if self.k is None else self.k)
        equal = EqualRows.of(problem.X, problem.weights)
        best = best_trimmed(equal, Y, problem.k, self.max_iter, self.n_starts, self.rng)
        estimates = Estimates.of_batch(self, Score(SKIP), {}, best, equal.basis)
        estimates.scale = np.full(len(Y), np.nan)
        estimates.parameter = np.full(len(Y), problem.k)
        estimates.flagged = np.array([~problem.kept(r) for r in Y - estimates.coef @ problem.X.T])
        return estimates

    def resampled(self, fit: Fit, index: Indices) -> "LeastTrimmed":
        k = min(fit.settings["k"], len(index) - fit.data.rows.p)
        return replace(super().resampled(fit, index), k=k)

    def residual_scale(self, fit: Fit) -> tuple[float, float]:
        """Not that of the kept rows, which may be too few or too many."""
        rows, r = fit.data.rows, fit.scaled_residuals
        scale = diagnostics.inlier_scale(rows, r, min(fit.rank, rows.n_observations - 1))
        return diagnostics.allowing_for_step(fit.data, r, scale)

    def score(self, fit: Fit) -> Score:
        """Its loss ends just beyond the largest residual that it keeps."""
        largest = float(np.abs(fit.standardized * ~fit.rejected).max())
        return Score(replace(SKIP, c=max(largest * (1 + _JUST_OVER), 0.1)))

    def problem(self, fit: Fit) -> Problem:
        return L0(fit.data.rows, None, fit.settings["k"])


def default_k(rows: Rows) -> int:
    """The number of rows that hard thresholding flags, from its high-breakdown start."""
    if rows.n_weighted <= rows.p + 1:
        return 0
    flagged = Fit.of(Data(rows, intercept=False), HardThreshold()).rejected
    return min(int(flagged.sum()), rows.n_weighted - rows.p)
