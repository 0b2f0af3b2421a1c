"""`Fit.verify`: each convex fit beside the exact side's, and the stationarity of the others."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.validation import check_options
from cvx_robust.estimators.inference.sums import Sums
from cvx_robust.losses import Loss
from cvx_robust.numerics import loss_formulas
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.formulations import Problem
from cvx_robust.problems.results import Answer, Solution
from cvx_robust.problems.status import Status
from cvx_robust.solving.solve import completed
from cvx_robust.solving.verification import (
    Finding,
    Verdict,
    Verification,
    concluded,
    distances_from_first,
    exact_solvers,
    verify,
)

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_STATIONARY = 1e-6  # scales that one more reweighting step may move the fit
_SAME_FIT = 1e-4  # scales by which a conic solver's fit may differ

NOT_STATIONARY = Finding("disagree", "the fit is not stationary")


class LossAtScale(Problem):
    """Σ weights·ρ(r/spread), which a fit minimises at its final scale."""

    fit: "Fit"

    def __init__(self, fit: "Fit") -> None:
        self._set(rows=fit.data.rows, fit=fit)

    def terms(self) -> tuple[Floats, Floats]:
        """Each row's weight and spread."""
        score = self.fit.score
        spread = np.full(self.rows.n, self.fit.scale) * score.factors()[1]
        return score.loss_weights(self.rows), spread

    def objective_from(self, residuals: Floats, coef: Floats) -> float:
        if not self.fit.scale:
            return 0.0
        weights, spread = self.terms()
        return float(weights @ self.fit.score.loss.rho(residuals / spread))


def verify_fit(fit: "Fit", **options: Any) -> Verification:
    """See `Fit.verify`."""
    fit.data.refuse_dask("verify would gather the Dask data for CVXPY: use certify on the problem")
    check_options(options, ("solvers", "options", "tol", "time_limit"), "Fit.verify")
    problem, solvers = fit.estimator.problem(fit), options.pop("solvers", None)
    if problem is None:
        solvers = solvers or ["SCS", "CLARABEL"]
        return _without_problem(fit, [solvers] if isinstance(solvers, str) else solvers)
    solvers = solvers or exact_solvers(problem)
    found = verify(problem, solvers, candidates={"irls": fit.coef}, **options)
    found.solutions["irls"].n_iter = fit.n_iter
    plain_huber = fit.score.is_plain and fit.score.loss.kind == loss_formulas.HUBER
    if plain_huber and not fit.penalty and fit.settings.get("scale") == "proposal2":
        return _with_joint_scale(fit, problem, found)
    return found


def by_stationarity(
    fit: "Fit", step: str, movement: float, finding: Finding, others: dict[str, Solution]
) -> Verification:
    """The verification of a fit without a certificate, which one more `step` would move."""
    own = Answer(fit.coef, Status.CONVERGED if fit.converged else Status.NOT_CONVERGED, fit.n_iter)
    solutions = {"irls": completed(LossAtScale(fit), own, "irls", 0.0), **others}
    distances = distances_from_first(fit.data.rows, solutions)
    findings = [
        Finding(note=f"one more {step} would move the fit by {movement:.1e} scales"),
        finding,
    ]
    for name, solution in others.items():
        findings.append(Finding(_verdict_on(solution, distances[name] <= _SAME_FIT)))
    title = f"{fit.method!r} with {fit.score.loss} at scale {fit.scale:.6g}"
    return concluded(title, solutions, distances, findings, stationarity=movement)


def only_stationary(reason: str) -> Finding:
    """The finding on a stationary fit, of which no more can be proved for this reason."""
    note = f"the fit is stationary; {reason}, so that is no proof of a global optimum"
    return Finding("inconclusive", note)


def stationarity(loss: Loss, movement: float) -> Finding:
    """The finding on a fit that one more step would move by so many scales."""
    reason = "has no CVXPY twin here" if loss.convex else "is not convex"
    return NOT_STATIONARY if movement > _STATIONARY else only_stationary(f"its loss {reason}")


def _without_problem(fit: "Fit", solvers: list[str]) -> Verification:
    loss, movement, others = fit.score.loss, _movement(fit), {}
    if loss.kind in (loss_formulas.FAIR, loss_formulas.LP) and fit.scale:
        others = {solver: _conic_solution(fit, solver) for solver in solvers}
    if fit.estimates.flagged is not None:
        note = "the paper's form is a recipe of steps, and claims no optimum"
        finding = Finding("inconclusive", note)
    else:
        finding = Finding() if others and movement <= _STATIONARY else stationarity(loss, movement)
    return by_stationarity(fit, "reweighting step", movement, finding, others)


def _movement(fit: "Fit") -> float:
    """The root mean square by which one more reweighting step would move the fit, in scales."""
    if not fit.scale:  # an exact fit is stationary if the rows on it determine it
        return 0.0
    sums, u, (prior, spread) = Sums(fit), fit.standardized, fit.score.factors()
    weights = fit.score.loss.weight(u / spread) * prior
    step = np.linalg.lstsq(sums.gram(weights), sums.moments(weights * u)[0])[0]
    return max(float(np.linalg.norm(step)) - fit.rounding / fit.scale, 0.0)


def _conic_solution(fit: "Fit", solver: str) -> Solution:
    from cvx_robust.exact import solve_loss

    problem, loss, began = LossAtScale(fit), fit.score.loss, time.perf_counter()
    weights, spread = problem.terms()
    answer = solve_loss(problem.X, problem.y, weights, spread, loss.name, loss.c, solver)
    return completed(problem, answer, solver, time.perf_counter() - began)


def _with_joint_scale(fit: "Fit", problem: Problem, found: Verification) -> Verification:
    """Add Huber's one convex problem in the coefficients and the scale together."""
    from cvx_robust.exact import solve_proposal2

    rows, began = fit.data.rows, time.perf_counter()
    dof = rows.total_weight * (1 - fit.rank / rows.n_observations)
    answer, scale = solve_proposal2(rows.X, rows.y, rows.weights, fit.score.loss.c, dof, "CLARABEL")
    joint = completed(problem, answer, "joint", time.perf_counter() - began)
    pair = {"irls": found.solutions["irls"], "joint": joint}
    distance = distances_from_first(rows, pair)["joint"]
    same_scale = abs(scale - fit.scale) <= _SAME_FIT * fit.scale + 100 * fit.rounding
    unique = max(found.distances.values()) <= _SAME_FIT
    verdict = _verdict_on(joint, same_scale and (distance <= _SAME_FIT or not unique))
    note = f"joint: proposal 2 as one convex problem has scale {scale:.8g}, the fit {fit.scale:.8g}"
    earlier = [Finding(found.verdict), *(Finding(note=each) for each in found.notes)]
    return concluded(
        found.title,
        found.solutions | {"joint": joint},
        found.distances | {"joint": distance},
        [*earlier, Finding(verdict, note)],
        found.certificates,
        raw_gaps=found.raw_gaps,
    )


def _verdict_on(solution: Solution, is_same: bool) -> Verdict:
    """The verdict on a solver's answer that has no certificate."""
    if not solution.converged:
        return "inconclusive"
    return "agree" if is_same else "disagree"
