"""The L0 problem as a mixed-integer program, with bounds that cannot cut its optimum off."""

import math
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cvx_robust.data.rows import Rows
from cvx_robust.exact import formulations
from cvx_robust.exact.big_m import Limits, fitted_limits
from cvx_robust.exact.conic import ConicModel
from cvx_robust.exact.constrained import Constrained, ConstrainedSolver
from cvx_robust.exact.pilot import EXACT_SCALE
from cvx_robust.exact.rounds import MAX_POLISH
from cvx_robust.exact.side_conditions import SideConditions
from cvx_robust.exact.solvers import Run, Runner
from cvx_robust.exact.trimming import TrimmedFit, Trimming
from cvx_robust.numerics.arrays import Floats, Mask, side_by_side
from cvx_robust.numerics.order import response_spread
from cvx_robust.numerics.whitening import with_null_directions
from cvx_robust.problems.formulations import L0, least_squares
from cvx_robust.problems.results import PILOT, Answer
from cvx_robust.problems.status import Status

MAX_SCIP_ROWS = 500
DEFAULT_TIME_LIMIT = 20.0

_MATCH = 1e-6  # how near the refitted objective must be to the solver's bound, relatively
_MAX_REFITS = 5


def suits_scip(problem: L0) -> bool:
    """Whether SCIP is likely to finish within its default time limit.

    Its time follows the number of ways to choose the outliers that are not certain, and grows with
    the share of rows dropped. Problems at this rule's limit took about five seconds.
    """
    if problem.rows.n_weighted > 150:
        return False
    trimming = Trimming(problem)
    fit = trimming.pilot(problem.k)
    limits = fitted_limits(trimming.Q, fit.residuals, fit.kept, fit.rss)
    certain = int(limits.certain(fit.residuals, fit.rss).sum())
    choices = math.comb(len(fit.kept) - certain, max(problem.k - certain, 0))
    return fit.rss <= fit.rounding or choices <= (1e6 if 5 * problem.k <= len(fit.kept) else 1e5)


class Candidate(NamedTuple):
    """A trimmed fit; under side conditions its convex solve; and if a solver's, its own point."""

    fit: TrimmedFit
    solve: Constrained | None = None
    raw: Floats | None = None
    polish: float | None = None

    @property
    def side_cost(self) -> float:
        """The user's penalty."""
        return self.solve.answer.side_cost if self.solve else 0.0

    @property
    def total(self) -> float:
        """The objective, or infinity if the side conditions are not known to hold."""
        holds = self.solve is None or self.solve.answer.converged
        return self.fit.rss + self.side_cost if holds else math.inf


class MixedIntegerSolver:
    """Solves L0 problems on the same data. With `reuse`, all share one compilation.

    A pilot fit centres the data and bounds the big-M constants. The solver chooses the outliers
    and the coefficients, and least squares on its kept rows removes its tolerances.
    """

    def __init__(self, problem: L0, side: SideConditions | None, reuse: bool) -> None:
        if problem.rows.n_weighted > MAX_SCIP_ROWS:
            raise ValueError(
                f"the mixed-integer program takes at most {MAX_SCIP_ROWS} rows, not "
                f"{problem.rows.n_weighted:,}: use solver='bnb' or 'irls'"
            )
        self.trimming, self.side, self.reuse = Trimming(problem), side, reuse
        Q = self.trimming.Q
        n, unit = len(Q), float(np.linalg.norm(Q)) / math.sqrt(Q.size or 1) or 1.0
        self.T = with_null_directions(self.trimming.basis) / unit
        self.b, self.k = cp.Variable(self.T.shape[1], name="b"), cp.Parameter()
        self.target, self.low, self.high, self.certain = (cp.Parameter(n) for _ in range(4))
        A = side_by_side(Q / unit, np.zeros((n, self.b.size - Q.shape[1])))
        r = self.target - A @ self.b
        formula = formulations.l0(r, 1.0, self.k, self.low, self.high, self.certain)
        self.A, self.decoy, self.ceiling = A, cp.Parameter(self.b.size), cp.Parameter()
        constraints = [*formula.constraints, self.decoy @ self.b <= self.ceiling]
        self.program = cp.Problem(cp.Minimize(formula.objective), constraints)

    def solve(self, problem: L0, runner: Runner) -> Answer:
        """The solver's fit, which is `CONVERGED` only if it meets the solver's valid bound."""
        k, trimming = problem.k, self.trimming
        pilot = self._pilot(k)
        most = pilot.total - (self.side.least_penalty() if self.side else 0.0)
        is_exact = most <= pilot.fit.rounding  # no fit is better, so no wider limits are needed
        limits, scale = self._limits(pilot.fit, most, is_exact)
        certain = limits.certain(pilot.fit.residuals, most) & ~pilot.fit.kept
        run = self._run(pilot, k, limits, certain, scale, runner)
        bound, status, detail = _claim(run, runner)
        bound = pilot.total - most if is_exact else bound * scale**2 + pilot.side_cost

        found = self._finish(pilot, k, scale) if run.has_point else pilot
        if status != Status.CONVERGED and pilot.total < found.total:
            found = pilot
        allowed = _MATCH * max(found.fit.rss, scale**2)
        allowed += 2 * math.sqrt(found.fit.rss * found.fit.rounding)
        if status == Status.CONVERGED and (found.polish is None or found.polish > MAX_POLISH):
            status = Status.FAILED
        elif status == Status.CONVERGED and not limits.valid:
            status = Status.NO_VALID_BOUND
        elif status == Status.CONVERGED and not abs(found.total - bound) <= allowed:
            status = Status.FAILED
            detail = f"the refitted objective {found.total:.9g} misses the bound {bound:.9g}"
        if status == Status.FAILED and not detail:
            status, detail = runner.failure()
        least = min(found.total, pilot.total)
        proved = limits.valid and -np.inf < bound <= least + allowed
        return Answer(
            found.fit.coef,
            status,
            runner.n_iter,
            trimming.basis.collinear(),
            polish=found.polish,
            lower_bound=min(bound, least) if proved else None,
            raw_coef=found.raw,
            author=PILOT if found is pilot else None,
            side_cost=found.side_cost,
            detail=detail,
        )

    def _pilot(self, k: int) -> Candidate:
        """A good trimmed fit, refitted under any side conditions until its kept rows settle."""
        pilot = Candidate(self.trimming.pilot(k))
        for _ in range(_MAX_REFITS if self.side else 0):
            kept = pilot.fit.kept
            pilot = self._refit(pilot.fit.coef, kept, k)
            if (pilot.fit.kept == kept).all():
                break
        return pilot

    def _limits(self, fit: TrimmedFit, most: float, is_exact: bool) -> tuple[Limits, float]:
        """The range of each fitted value about `fit`, and the scale."""
        if is_exact:
            scale = EXACT_SCALE * response_spread(self.trimming.y * self.trimming.root_weights)
            ends = np.full(len(fit.kept), scale or 1.0)
            return Limits(-ends, ends, valid=True), scale or 1.0
        limits = fitted_limits(self.trimming.Q, fit.residuals, fit.kept, most, free=not self.side)
        size = most if math.isfinite(most) else fit.rss
        return limits, math.sqrt(size / fit.kept.sum()) or 1.0

    def _run(
        self, centre: Candidate, k: int, limits: Limits, certain: Mask, scale: float, runner: Runner
    ) -> Run:
        """A certain outlier is fixed, and its response, which no longer matters, set to zero.

        With no row left to choose, SCIP's presolving can make the model look nonconvex. So the
        last one is left free as a decoy: its fitted value is held to its limit, and its response
        is just too far beyond that to keep.
        """
        low, high, target = limits.low, limits.high, np.where(certain, 0.0, centre.fit.residuals)
        self.decoy.value, self.ceiling.value = np.zeros(self.b.size), 1.0
        if 0 < np.count_nonzero(certain) == k:
            last, certain = np.flatnonzero(certain)[-1], certain.copy()
            certain[last], target[last] = False, high[last] + 2 * scale * math.sqrt(len(target))
            self.decoy.value, self.ceiling.value = self.A[last], high[last] / scale
        self.k.value, self.certain.value, self.target.value = k, 1.0 * certain, target / scale
        self.low.value = np.minimum(target - high, 0.0) / scale
        self.high.value = np.maximum(target - low, 0.0) / scale
        if centre.solve is None:
            return runner.run(self.program, reuse=self.reuse)
        side = ConicModel(centre.solve.form, self.T, self.b, centre.solve.x, scale)
        return runner.run(side.added_to(self.program, 1 / scale))

    def _finish(self, centre: Candidate, k: int, scale: float) -> Candidate:
        """The refit on the rows that the solver kept, beside the solver's own point."""
        outlier = next(v for v in self.program.variables() if v.attributes["boolean"])
        kept = np.asarray(outlier.value) < 0.5
        raw = centre.fit.coef + scale * (self.T @ self.b.value)
        found = self._refit(raw, kept, k)
        moved = self.trimming.moved(found.fit.coef, raw)[kept]
        return found._replace(raw=raw, polish=float(moved.max(initial=0.0) / scale))

    def _refit(self, near: Floats, kept: Mask, k: int) -> Candidate:
        """Least squares on the kept rows, under any side conditions."""
        trimming = self.trimming
        if self.side is None:
            return Candidate(trimming.at(trimming.refit(near, kept), k))
        squares = least_squares(Rows(trimming.X, trimming.y, 2 * trimming.root_weights**2 * kept))
        solve = ConstrainedSolver(squares, self.side).solve(squares, Runner("CLARABEL"))
        return Candidate(trimming.at(solve.answer.coef, k), solve)


class Claim(NamedTuple):
    """The solver's lower bound on its own objective, and how it says that its search ended."""

    bound: float
    status: Status
    detail: str = ""


def _claim(run: Run, runner: Runner) -> Claim:
    if runner.solver != "SCIP" or run.raw is None:
        return Claim(run.value, Status.CONVERGED) if run.solved else Claim(-np.inf, Status.FAILED)
    model = run.raw["model"]
    runner.n_iter = model.getNTotalNodes()
    statuses = {
        "optimal": Status.CONVERGED,
        "timelimit": Status.TIME_LIMIT,
        "totalnodelimit": Status.ITERATION_LIMIT,
    }
    ending, bound = model.getStatus(), model.getDualbound()
    detail = "" if ending in statuses else f"SCIP stopped with status '{ending}'"
    bound = -np.inf if model.isInfinity(abs(bound)) else bound
    return Claim(bound, statuses.get(ending, Status.FAILED), detail)
