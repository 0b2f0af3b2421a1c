"""The methods that are one of the convex problems: "ols", "lad", "quantile" and "bpdn"."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cvx_robust import losses
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.inference import classical, diagnostics
from cvx_robust.estimators.inference.covariance import PENALTIES
from cvx_robust.estimators.inference.sums import Covariance, Sums
from cvx_robust.estimators.methods.base import Penalised
from cvx_robust.irls.many import solve_many, suits_many
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.problems.formulations import (
    BPDN,
    LAD,
    ConvexProblem,
    Problem,
    Quantile,
    least_squares,
)
from cvx_robust.solving.fast import solve_fast
from cvx_robust.solving.thresholds import EFFICIENT, default_threshold, is_wide

if TYPE_CHECKING:
    from cvx_robust.irls.nearby import Nearby

L1, HUBER, SQUARE = losses.get("l1"), losses.get("huber"), losses.get("lp", c=2)


class Convex(Penalised):
    """A method that needs no scale to find its coefficients."""

    absorbs = True

    def solved(
        self, problems: list[Any], Y: Floats, score: Score, settings: dict[str, Any]
    ) -> Estimates:
        """Solve a problem for each response. That of the first may serve them all."""
        first = problems[0]
        if len(Y) > 1 and first.penalty is None and not first.side and suits_many(first.rows):
            shapes = np.resize([problem.term.dual_range for problem in problems], (len(Y), 3))
            coef, converged, n_iter, basis = solve_many(first.rows, Y, shapes, self.max_iter)
            collinear = basis.collinear()
        else:
            if len(problems) < len(Y):
                problems = [first.with_response(y) for y in Y]
            answers = [solve_fast(problem, self.max_iter) for problem in problems]
            coef = np.array([answer.coef for answer in answers])
            converged = np.array([answer.converged for answer in answers])
            n_iter = np.array([answer.n_iter for answer in answers])
            collinear = answers[0].collinear
        scale = np.full(len(Y), np.nan)
        return Estimates(self, score, settings, coef, scale, converged, n_iter, collinear)

    def nearby(self, fit: Fit) -> "Nearby | None":
        """The fit's problem, ready to be solved for other weights or quantiles, if it can be."""
        from cvx_robust.irls.nearby import Nearby

        problem: Any = None if fit.data.absorbed else self.problem(fit)
        return problem and Nearby.of(problem, fit.coef, self.max_iter)


class LeastSquares(Convex):
    """Least squares."""

    name = "ols"
    r_squared_name = "R²"
    resists_outliers = False

    @classmethod
    def option_names(cls) -> tuple[str, ...]:  # type: ignore[override]
        return PENALTIES

    def estimate(self, data: Data, Y: Floats) -> Estimates:
        penalty = self.additions(data)
        problems = [least_squares(data.rows_for(y), **penalty) for y in Y]
        return self.solved(problems, Y, Score(SQUARE), penalty)

    def posed(self, data: Data) -> ConvexProblem:
        return least_squares(data.rows, **self.additions(data))

    def residual_scale(self, fit: Fit) -> tuple[float, float]:
        rows, n = fit.data.rows, fit.data.rows.n_observations
        squares = sum(rows.map(lambda block, r: block.row_weights() @ r**2, fit.scaled_residuals))
        return math.sqrt(squares / rows.total_weight * n / (n - min(fit.rank, n - 1))), 0.0

    def classical_covariance(self, fit: Fit, sums: Sums) -> Covariance:
        return classical.least_squares(fit, sums)

    def problem(self, fit: Fit) -> Problem:
        return least_squares(fit.data.rows, **fit.penalty)


class LeastAbsolute(Convex):
    """Least absolute deviations."""

    name = "lad"

    def estimate(self, data: Data, Y: Floats) -> Estimates:
        penalty = self.additions(data)
        return self.solved([LAD(data.rows_for(Y[0]), None, **penalty)], Y, Score(L1), penalty)

    def posed(self, data: Data) -> ConvexProblem:
        return LAD(data.rows, None, **self.additions(data))


@dataclass(kw_only=True)
class RegressionQuantile(Convex):
    """The regression quantile `tau`."""

    name = "quantile"
    r_squared_name = "Koenker and Machado's R¹"
    shows_durbin_watson = False

    tau: float = 0.5
    noncrossing: bool = False  # of a list of tau, which `estimators.quantiles` fits

    def estimate(self, data: Data, Y: Floats) -> Estimates:
        if self.noncrossing:
            raise ValueError(Message(Keyword("noncrossing"), " needs a list for ", Keyword("tau")))
        penalty = self.additions(data)
        problem = Quantile(data.rows_for(Y[0]), None, self.tau, **penalty)
        settings = {"tau": problem.tau, **penalty}
        return self.solved([problem], Y, Score(L1, tau=problem.tau), settings)

    def posed(self, data: Data) -> ConvexProblem:
        return Quantile(data.rows, None, self.tau, **self.additions(data))

    def r_squared(self, fit: Fit) -> float:
        return diagnostics.r1(fit)

    def problem(self, fit: Fit) -> Problem:
        return Quantile(fit.data.rows, None, self.tau, **fit.penalty)


@dataclass(kw_only=True)
class BasisPursuit(Convex):
    """Basis pursuit denoising (Schuster, eq. 6)."""

    name = "bpdn"
    parameter_name = "lam"

    lam: float | None = None

    def estimate(self, data: Data, Y: Floats) -> Estimates:
        penalty = self.additions(data)
        first = BPDN(data.rows_for(Y[0]), None, 1.0 if self.lam is None else self.lam, **penalty)
        problems = [first]
        if self.lam is None:
            together = len(Y) > 1 and not is_wide(data.rows)
            lads = LeastAbsolute().estimate(data, Y).coef if together else [None] * len(Y)
            problems = [
                BPDN(rows, None, default_threshold(rows, lad, first.penalty), **penalty)
                for rows, lad in zip(map(data.rows_for, Y), lads, strict=True)
            ]
        estimates = self.solved(problems, Y, Score(HUBER), penalty)
        estimates.parameter = np.resize([problem.lam for problem in problems], len(Y))
        return estimates

    def posed(self, data: Data) -> ConvexProblem:
        return BPDN(data.rows, None, self.lam, **self.additions(data))

    def at_scale(self, scale: float) -> Self:
        return replace(self, lam=EFFICIENT * scale) if self.lam is None else self

    def score(self, fit: Fit) -> Score:
        return Score(replace(HUBER, c=fit.settings["lam"] / fit.scale) if fit.scale else HUBER)

    def delta(self, fit: Fit) -> Matrix:
        r, lam = fit.scaled_residuals, fit.settings["lam"]
        return fit.data.undivided(r - r.clip(-lam, lam))

    def problem(self, fit: Fit) -> Problem:
        return BPDN(fit.data.rows, None, fit.settings["lam"], **fit.penalty)
