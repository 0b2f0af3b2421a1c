"""How good an answer is. Each check takes anyone's coefficients, and smaller is better."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm

import cvx_robust as cr
from benchmarks.cases import HUBER_C, Case

PROPOSAL2_BETA = 1 + 2 * (HUBER_C**2 - 1) * norm.sf(HUBER_C) - 2 * HUBER_C * norm.pdf(HUBER_C)


class Check(NamedTuple):
    """`passed` is our answer's standing, or None when only a peer's score can tell."""

    score: Callable[[np.ndarray], float]
    passed: bool | None = None


def convex(problem, ours: np.ndarray) -> Check:
    """Our duality gap plus the excess over our objective, in median row losses."""

    def row_losses(coef: np.ndarray) -> np.ndarray:
        weights = 1.0 if problem.weights is None else problem.weights
        return weights * problem.loss(problem.y - problem.X @ coef)

    certificate, losses, penalty = cr.certify(problem, ours), row_losses(ours), problem.penalty

    def score(coef: np.ndarray) -> float:
        excess = 0.0
        if penalty is not None:
            coef = coef.clip(penalty.low, penalty.high)
            excess = penalty.value(coef) - penalty.value(ours)
        excess += np.sum(row_losses(coef) - losses)
        return float((certificate.gap + excess) / np.median(losses))

    return Check(score, certificate.optimal)


def huber_equations(rule: str, case: Case, ours: np.ndarray) -> Check:
    """The imbalance of Huber's equations at the rule's own scale, in about standard errors."""
    rows = np.repeat(np.arange(len(case.y)), case.counts.astype(int))
    X, y = case.X[rows], case.y[rows]
    gram, target = X.T @ X, (len(y) - X.shape[1]) * PROPOSAL2_BETA

    def score(coef: np.ndarray) -> float:
        r = y - X @ coef
        if rule == "mad":
            scale = np.median(np.abs(r)) / norm.ppf(0.75)
        else:
            scale = _scale(r, lambda u: np.minimum(u * u, HUBER_C**2), target)
        force = X.T @ (r / scale).clip(-HUBER_C, HUBER_C)
        return float(np.sqrt(force @ np.linalg.solve(gram, force)))

    return Check(score, score(ours) <= 1e-4)


def trimmed_sum(case: Case, k: int) -> Check:
    return Check(lambda coef: float(np.sort((case.y - case.X @ coef) ** 2)[:-k].sum()))


def s_scale(case: Case) -> Check:
    def rho(u: np.ndarray) -> np.ndarray:
        inside = np.maximum(1 - (u / 1.54764) ** 2, 0.0)
        return 1 - inside * inside * inside

    n, p = case.X.shape
    return Check(lambda coef: _scale(case.y - case.X @ coef, rho, (n - p) / 2))


def _scale(r: np.ndarray, rho: Callable[[np.ndarray], np.ndarray], target: float) -> float:
    def excess(log_scale: float) -> float:
        return rho(r / np.exp(log_scale)).sum() - target

    guess = np.log(np.mean(np.abs(r)))
    return float(np.exp(brentq(excess, guess - 15, guess + 15)))
