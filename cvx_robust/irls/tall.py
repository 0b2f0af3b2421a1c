"""Convex problems with many rows: solve a sample, screen, finish, and confirm on all rows."""

import math

import numpy as np

from cvx_robust.data.rows import Block, Rows, stack
from cvx_robust.data.sampling import spanning_sample
from cvx_robust.irls.finishing import NOTHING_FOLDED, WILD, Search
from cvx_robust.numerics.arrays import EPS, Floats, is_sparse
from cvx_robust.numerics.implicit import squared_lengths
from cvx_robust.numerics.order import least_size, quantile
from cvx_robust.numerics.whitening import Basis
from cvx_robust.problems.results import Answer
from cvx_robust.problems.screening import Screen
from cvx_robust.problems.terms import Term

_ROUNDS = 6
_FEW_KINKED, _FEW_SMOOTH = 8000, 16_000  # rows, up to which a sample does not repay its overhead


def sample_size(n: int, p: int) -> int:
    """The size that balances the sample against the rows that its error leaves undecided."""
    return int(0.8 * (n * p) ** (2 / 3)) + 40 * p


def is_tall(rows: Rows, term: Term) -> bool:
    """Whether a sample is the quicker way."""
    few = _FEW_SMOOTH if term.softness else _FEW_KINKED
    if rows.is_dask or rows.n <= few or is_sparse(rows.X):
        return rows.is_dask
    # A sample says less of an extreme quantile, and of rows with uneven weights.
    weights = rows.weights
    evenness = 1.0 if weights is None else rows.total_weight**2 / (weights @ weights) / rows.n
    worth = max(math.sqrt(-term.low * term.high * evenness), 0.5)
    return worth * rows.n > max(few, 3 * sample_size(rows.n, rows.p))


def solve_tall(search: Search, start: Floats | None) -> Answer:
    """The optimum, or an answer that has not converged where screening does not work."""
    rows = search.problem.rows
    sample = spanning_sample(rows, sample_size(rows.n, rows.p))
    for _ in range(_ROUNDS):
        screen, basis, b = _pilot(search, sample, start)
        rounds = 3 * _ROUNDS if rows.is_dask else _ROUNDS  # Dask rows have no other way
        status, residuals = search.screened(screen, rows, b, NOTHING_FOLDED, rounds)
        if status != WILD:
            break
        sample = stack([sample, screen.wild_rows(rows)])
    answer = search.answer(basis, b, status)
    return answer._replace(residuals=residuals) if search.problem.penalty is None else answer


def _pilot(search: Search, sample: Block, start: Floats | None) -> tuple[Screen, Basis, Floats]:
    """A rough solution on the sample, and a screen as wide as its error."""
    rows, term, weights = search.problem.rows, search.term, sample.row_weights()
    if search.problem.penalty is not None:
        sample = sample._replace(weights=weights * (rows.total_weight / weights.sum()))
    basis, Qt, b = search.set_up(sample, start)
    # The share of rows within the error of the pilot, whatever the density of the residuals.
    spread = math.sqrt(-term.low * term.high * len(b) * (weights @ weights))
    share = min(0.5, (4.5 + 3 / math.sqrt(len(b) + 1)) * spread / weights.sum())
    if rows.is_dask:  # a pass costs far more than an exact pilot
        search.finish(Qt, sample, b)
    else:
        search.newton(Qt, sample, b, enough=int(2 * share * len(sample.y)))
    by_leverage = bool(squared_lengths(Qt).max(initial=0.0) > 3 * len(b) + 30)
    sizes = np.abs(sample.y - b @ Qt)
    rounding = 64 * EPS * basis.cancellation * math.hypot(*b, least_size(sample.y))
    untied = sizes[sizes > rounding]
    radius = (quantile(untied, share) if len(untied) else 0.0) + rounding
    return Screen(term.dual_range, basis, radius, by_leverage), basis, b
