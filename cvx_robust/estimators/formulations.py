"""The methods that are one of the problems: "ols", "lad", "quantile", "bpdn" and "l0"."""

from typing import Any

import numpy as np

from cvx_robust import losses
from cvx_robust.data.rows import Rows
from cvx_robust.data.validation import whole_number
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score, joined
from cvx_robust.irls import batch as batches
from cvx_robust.irls.convex import solve_convex
from cvx_robust.irls.many import solve_many, suits_many
from cvx_robust.irls.trimmed import best_trimmed
from cvx_robust.numerics import loss_formulas
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.leverage import EqualRows
from cvx_robust.problems.formulations import BPDN, L0, LAD, ConvexProblem, Huber, Quantile
from cvx_robust.solving.thresholds import default_threshold, is_wide

SKIP = losses.Loss("hard threshold", 1.0, False, loss_formulas.SKIP)

_L1, _HUBER, _SQUARE = losses.get("l1"), losses.get("huber"), losses.get("lp", c=2)


def ols(data: Data, Y: Floats, *, l1: Any = None, l2: Any = None, bounds: Any = None) -> Estimates:
    """Least squares."""
    penalty = penalty_of(data, l1, l2, bounds)
    problems = [least_squares_problem(rows, penalty) for rows in _each(data, Y)]
    return solved(problems, Y, Score(_SQUARE, "ols"), penalty, None)


def lad(
    data: Data,
    Y: Floats,
    *,
    l1: Any = None,
    l2: Any = None,
    bounds: Any = None,
    max_iter: int | None = None,
) -> Estimates:
    """Least absolute deviations."""
    penalty = penalty_of(data, l1, l2, bounds)
    problem = LAD(data.rows, None, **penalty)
    return solved([problem], Y, Score(_L1, "quantile"), penalty, max_iter)


def quantile(
    data: Data,
    Y: Floats,
    *,
    tau: float = 0.5,
    l1: Any = None,
    l2: Any = None,
    bounds: Any = None,
    max_iter: int | None = None,
) -> Estimates:
    """The regression quantile `tau`."""
    penalty = penalty_of(data, l1, l2, bounds)
    problem = Quantile(data.rows, None, tau, **penalty)
    score = Score(_L1, "quantile", tau=problem.tau)
    return solved([problem], Y, score, {"tau": problem.tau, **penalty}, max_iter)


def bpdn(
    data: Data,
    Y: Floats,
    *,
    lam: float | None = None,
    l1: Any = None,
    l2: Any = None,
    bounds: Any = None,
    max_iter: int | None = None,
) -> Estimates:
    """Basis pursuit denoising (Schuster, eq. 6)."""
    penalty = penalty_of(data, l1, l2, bounds)
    problems = [BPDN(data.rows, None, 1.0 if lam is None else lam, **penalty)]
    if lam is None:
        together = len(Y) > 1 and not is_wide(data.rows)
        pairs = zip(_each(data, Y), lad(data, Y).coef if together else [None] * len(Y), strict=True)
        problems = [
            BPDN(rows, None, default_threshold(rows, coef, problems[0].penalty), **penalty)
            for rows, coef in pairs
        ]
    estimates = solved(problems, Y, Score(_HUBER, "huber"), penalty, max_iter)
    estimates.parameter = np.resize([problem.lam for problem in problems], len(Y))
    return estimates


def l0(
    data: Data,
    Y: Floats,
    *,
    k: int | None = None,
    n_starts: int | None = None,
    rng: Any = None,
    max_iter: int | None = None,
) -> Estimates:
    """Least squares without the k worst rows (Schuster, eq. 5)."""
    if k is None and len(Y) > 1:
        options: Any = {"n_starts": n_starts, "rng": rng, "max_iter": max_iter}
        each = zip(_each(data, Y), Y, strict=True)
        return joined([l0(data, y[None], k=default_k(rows), **options) for rows, y in each])
    first = _each(data, Y[:1])[0]
    problem = L0(first, None, default_k(L0(first, None, 0).rows) if k is None else k)
    rows = EqualRows.of(problem.X, problem.weights)
    best = best_trimmed(rows, Y, problem.k, _limit(max_iter), n_starts, rng)
    coef, state = best.b[:, 0] @ rows.basis.T.T, best.state[:, 0].T
    return Estimates(
        coef,
        np.full(len(Y), np.nan),
        state[batches.CONVERGED] > 0,
        state[batches.N_ITER].astype(np.intp),
        rows.basis.collinear(),
        Score(SKIP, "kept", flags=True),
        parameter=np.full(len(Y), problem.k),
        flagged=np.array([~problem.kept(r) for r in Y - coef @ problem.X.T]),
    )


def default_k(rows: Rows) -> int:
    """The number of rows that hard thresholding flags, from its high-breakdown start."""
    from cvx_robust.estimators.fitting import fit_rows

    if rows.n_weighted <= rows.p + 1:
        return 0
    flagged = fit_rows(rows, "ht").rejected
    return min(int(flagged.sum()), rows.n_weighted - rows.p)


def least_squares_problem(rows: Rows, penalty: dict[str, Any]) -> Huber:
    """Least squares, ½ Σ r²: Huber's loss with a threshold far beyond any residual."""
    largest = max(rows.map(lambda block: np.abs(block.y).max(initial=0.0)))
    return Huber(rows, None, 1e12 * (float(largest) or 1.0), **penalty)


def penalty_of(data: Data, l1: Any, l2: Any, bounds: Any) -> dict[str, Any]:
    """The penalty of a problem on the full design, which leaves the intercept free."""
    if l1 is None and l2 is None and bounds is None:
        return {}

    def padded(values: Any, free: float) -> Any:
        columns = data.rows.p - 1
        if values is None or not data.intercept or np.shape(values) not in ((), (columns,)):
            return values
        return [free, *np.broadcast_to(values, columns)]

    penalty = {"l1": padded(l1, 0.0), "l2": padded(l2, 0.0), "bounds": bounds}
    if hasattr(bounds, "__len__") and len(bounds) == 2:
        penalty["bounds"] = padded(bounds[0], -np.inf), padded(bounds[1], np.inf)
    return {name: value for name, value in penalty.items() if value is not None}


def solved(
    problems: list[Any], Y: Floats, score: Score, settings: dict[str, Any], max_iter: int | None
) -> Estimates:
    """Solve a convex problem for each response; a single problem serves them all."""
    first: ConvexProblem = problems[0]
    unknown, max_iter = np.full(len(Y), np.nan), _limit(max_iter)
    if len(Y) > 1 and first.penalty is None and suits_many(first.rows):
        shapes = np.resize([problem.term.dual_range for problem in problems], (len(Y), 3))
        coef, converged, n_iter, basis = solve_many(first.rows, Y, shapes, max_iter)
        return Estimates(coef, unknown, converged, n_iter, basis.collinear(), score, settings)
    if len(Y) > 1 and len(problems) == 1:
        problems = [first.with_response(y) for y in Y]
    answers = [solve_convex(problem, max_iter) for problem in problems]
    return Estimates(
        np.array([answer.coef for answer in answers]),
        unknown,
        np.array([answer.converged for answer in answers]),
        np.array([answer.n_iter for answer in answers]),
        answers[0].collinear,
        score,
        settings,
    )


def _each(data: Data, Y: Floats) -> list[Rows]:
    return [data.rows] if data.rows.is_dask else [data.rows.with_response(y) for y in Y]


def _limit(max_iter: int | None) -> int | None:
    return None if max_iter is None else whole_number(max_iter, "max_iter")
