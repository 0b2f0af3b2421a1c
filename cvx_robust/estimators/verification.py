"""`Fit.verify`: each convex fit beside its exact twin, and the stationarity of the others."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from cvx_robust import losses
from cvx_robust.data.validation import check_options
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.formulations import least_squares_problem
from cvx_robust.estimators.inference.covariance import PENALTIES, is_penalised
from cvx_robust.estimators.inference.sums import Sums
from cvx_robust.estimators.scale_search import problem_at
from cvx_robust.numerics import loss_formulas
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.formulations import BPDN, L0, LAD, Problem, Quantile
from cvx_robust.problems.results import Answer, Solution
from cvx_robust.problems.status import Status
from cvx_robust.solving.verification import Verdict, Verification, distances_from_first, verify

_STATIONARY = 1e-6  # scales that one more reweighting step may move the fit
_SAME_FIT = 1e-4  # scales by which a conic solver's fit may differ


def verify_fit(fit: Fit, **options: Any) -> Verification:
    """See `Fit.verify`."""
    if fit.data.rows.is_dask:
        raise ValueError("verify would gather the Dask data for CVXPY: use certify on the problem")
    check_options(options, ("solvers", "options", "tol", "time_limit"), "Fit.verify")
    problem = _twin_problem(fit)
    if problem is not None:
        solvers = options.pop("solvers", None) or _exact_solvers(problem)
        found = verify(problem, solvers, candidates={"irls": fit.coef}, **options)
        found.solutions["irls"].n_iter = fit.n_iter
        return _with_joint_scale(fit, found) if _is_proposal2(fit) else found
    solvers = options.get("solvers") or ["SCS", "CLARABEL"]
    return _by_stationarity(fit, [solvers] if isinstance(solvers, str) else solvers)


def _twin_problem(fit: Fit) -> Problem | None:
    rows, settings, loss = fit.data.rows, fit.settings, fit.score.loss
    penalty = {name: settings[name] for name in PENALTIES if name in settings}
    match fit.method:
        case "ols":
            return least_squares_problem(rows, penalty)
        case "lad":
            return LAD(rows, None, **penalty)
        case "quantile":
            return Quantile(rows, None, settings["tau"], **penalty)
        case "bpdn":
            return BPDN(rows, None, settings["lam"], **penalty)
        case "l0":
            return L0(rows, None, settings["k"])
    if loss.name == "l1" or loss.kind == loss_formulas.HUBER:
        return problem_at(rows, fit.score, float(fit.estimates.scale[fit.index]), penalty)
    # As the scale vanishes Fair's loss becomes L1, and a fit through every row suits any loss.
    if not fit.scale and (loss.kind == loss_formulas.FAIR or not fit.is_outlier.any()):
        return problem_at(rows, replace(fit.score, loss=losses.get("l1")), 0.0, {})
    return None


def _exact_solvers(problem: Problem) -> list[str]:
    from cvx_robust.exact import MAX_SCIP_ROWS

    if isinstance(problem, L0):
        return ["SCIP"] if problem.rows.n <= MAX_SCIP_ROWS else []
    return ["SCS", "OSQP"]


def _is_proposal2(fit: Fit) -> bool:
    plain = fit.score.prior is None and fit.score.spread is None
    huber = fit.score.loss.kind == loss_formulas.HUBER
    unpenalised = not is_penalised(fit)
    return plain and huber and unpenalised and fit.settings.get("scale") == "proposal2"


def _with_joint_scale(fit: Fit, found: Verification) -> Verification:
    """Add Huber's one convex problem in the coefficients and the scale together."""
    from cvx_robust.exact import solve_proposal2

    rows, began = fit.data.rows, time.perf_counter()
    rank = rows.p - len(fit.estimates.collinear)
    dof = rows.total_weight * (1 - rank / rows.n_observations)
    answer, scale = solve_proposal2(rows.X, rows.y, rows.weights, fit.score.loss.c, dof, "CLARABEL")
    joint = _solution(fit, answer, "joint", time.perf_counter() - began)
    joint.objective = _twin_problem(fit).objective(answer.coef)  # type: ignore[union-attr]
    distance = distances_from_first(rows, {"irls": found.solutions["irls"], "joint": joint})[
        "joint"
    ]
    same = abs(scale - fit.scale) <= _SAME_FIT * fit.scale + 100 * fit.rounding
    verdict: Verdict = found.verdict
    if not (
        same
        and joint.converged
        and (distance <= _SAME_FIT or max(found.distances.values()) > _SAME_FIT)
    ):
        verdict = "disagree" if joint.converged or verdict == "disagree" else "inconclusive"
    note = f"joint: proposal 2 as one convex problem has scale {scale:.8g}, the fit {fit.scale:.8g}"
    return replace(
        found,
        verdict=verdict,
        solutions=found.solutions | {"joint": joint},
        distances=found.distances | {"joint": distance},
        notes=(*found.notes, note),
    )


def _by_stationarity(fit: Fit, solvers: list[str]) -> Verification:
    loss, movement = fit.score.loss, stationarity(fit)
    own = Answer(fit.coef, Status.CONVERGED if fit.converged else Status.NOT_CONVERGED, fit.n_iter)
    solutions = {"irls": _solution(fit, own, "irls", 0.0)}
    if loss.kind in (loss_formulas.FAIR, loss_formulas.LP) and fit.scale:
        solutions |= {solver: _conic_twin(fit, solver) for solver in solvers}
    distances = distances_from_first(fit.data.rows, solutions)
    notes = [f"one more reweighting step would move the fit by {movement:.1e} scales"]
    verdict: Verdict = "inconclusive"
    if fit.estimates.flagged is not None:
        notes.append("the paper's form is a recipe of steps, and claims no optimum")
    elif movement > _STATIONARY:
        verdict = "disagree"
        notes.append("the fit is not stationary")
    elif len(solutions) > 1:
        apart = [solutions[name] for name, distance in distances.items() if distance > _SAME_FIT]
        solved = all(solutions[solver].converged for solver in solvers)
        verdict = "agree" if solved and not apart else "inconclusive"
        verdict = "disagree" if any(solution.converged for solution in apart) else verdict
    else:
        reason = "has no CVXPY twin here" if loss.convex else "is not convex"
        notes.append(
            f"the fit is stationary; its loss {reason}, so that is no proof of a global optimum"
        )
    title = f"{fit.method!r} with {loss} at scale {fit.scale:.6g}"
    return Verification(title, verdict, solutions, {}, distances, tuple(notes), movement)


def stationarity(fit: Fit) -> float:
    """The root mean square by which one more reweighting step would move the fit, in scales."""
    sums, score, u = Sums(fit), fit.score, fit.standardized
    weights = score.loss.weight(u if score.spread is None else u / score.spread)
    weights = weights if score.prior is None else weights * score.prior
    if not fit.scale:  # an exact fit is stationary if the rows on it determine it
        return 0.0
    step = np.linalg.lstsq(sums.grams(weights)[0], sums.moments(weights * u)[0])[0]
    return max(float(np.linalg.norm(step)) - fit.rounding / fit.scale, 0.0)


def _row_terms(fit: Fit) -> tuple[Floats, Floats]:
    """The weights and spreads with which the fit minimises Σ weights·ρ(r/spread)."""
    score, weights = fit.score, fit.data.rows.whole().row_weights()
    spread = np.ones(len(weights)) if score.spread is None else score.spread
    return weights * spread**2 * (1.0 if score.prior is None else score.prior), spread * fit.scale


def _conic_twin(fit: Fit, solver: str) -> Solution:
    from cvx_robust.exact import solve_loss

    rows, loss, began = fit.data.rows, fit.score.loss, time.perf_counter()
    answer = solve_loss(rows.X, rows.y, *_row_terms(fit), loss.name, loss.c, solver)
    return _solution(fit, answer, solver, time.perf_counter() - began)


def _solution(fit: Fit, answer: Answer, solver: str, seconds: float) -> Solution:
    residuals, (weights, spread) = fit.data.rows.residuals(answer.coef), _row_terms(fit)
    objective = float(weights @ fit.score.loss.rho(residuals / spread)) if fit.scale else 0.0
    author = answer.author or solver
    outcome = answer.converged, answer.n_iter, seconds, author, answer.message
    return Solution(answer.coef, objective, residuals, None, *outcome, polish=answer.polish)
