"""The fast side of L0: reweighting with 0/1 weights from many starts."""

from typing import Any

import numpy as np

from cvx_robust.data.validation import seed_from, whole_number
from cvx_robust.irls import batch as batches
from cvx_robust.irls.batch import Batch, design_of, iterate
from cvx_robust.irls.linear_model import Design, Rule
from cvx_robust.irls.starts import default_starts, search
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.leverage import EqualRows
from cvx_robust.numerics.loss_formulas import SKIP
from cvx_robust.problems.formulations import L0
from cvx_robust.problems.results import Answer
from cvx_robust.problems.scales import TRIMMED, Scale
from cvx_robust.problems.status import Status

_SMALL = 500  # up to here local optima abound, and a thorough search costs little


def best_trimmed(
    rows: EqualRows,
    Y: Floats,
    k: int,
    max_iter: int | None = None,
    n_starts: int | None = None,
    rng: Any = None,
    start: Floats | None = None,
) -> Batch:
    """The best local optimum found for each response, `start` being one more of the starts."""
    Y, design, (p, n) = rows.responses(Y), design_of(rows.Qt, None), rows.Qt.shape
    limit, small = max_iter or batches.MAX_ITER, n <= _SMALL
    if n_starts is None:
        n_starts = (
            max(default_starts(p), min(30_000 // n, 1000))
            if small and p < 50
            else default_starts(p)
        )

    def rule_for(part: Design) -> Rule:
        size = len(part.weights)
        return trimming_rule(n - k if size == n else max(size * (n - k) // n, p + 1))

    effort = whole_number(n_starts, "n_starts"), limit, 3 if small else 1
    found = search(design, Y, rule_for, rows.distance, seed_from(rng), *effort)
    if start is not None:
        given = Batch.starting_at(rows.basis.coordinates(start)[None, None])
        found = found.joined(iterate(design, Y, rule_for(design), given, limit))
    for _ in range(min(limit, n) if small and k and p else 0):
        if not _exchange(rows.Qt, Y, k, found.b):
            break
        iterate(design, Y, rule_for(design), found, limit)
    return found.best(1)


def trimming_rule(kept: float) -> Rule:
    """Weight 1 for the best rows, of total weight `kept`, and 0 for the rest."""
    return Rule(SKIP, (1.0, 1.0, 1.0), Scale(TRIMMED, 0.0, float(kept)))


def solve_trimmed(problem: L0, **options: Any) -> Answer:
    """`best_trimmed` for the problem's one response."""
    rows = EqualRows.of(problem.X, problem.weights)
    best = best_trimmed(rows, problem.y[None], problem.k, **options)
    state = best.state[0, 0]
    status = Status.CONVERGED if state[batches.CONVERGED] else Status.ITERATION_LIMIT
    n_iter = int(state[batches.N_ITER])
    return Answer(rows.basis.T @ best.b[0, 0], status, n_iter, rows.basis.collinear())


def _exchange(Qt: Floats, Y: Floats, k: int, b: Floats) -> bool:
    """Make each candidate's best swap of a kept row for a trimmed one, if any helps (Hawkins)."""
    r = Y[:, None] - b @ Qt
    order = np.argsort(np.abs(r), axis=-1)
    r, Q = np.take_along_axis(r, order, -1), Qt.T[order]
    inner, outer, r_in, r_out = Q[..., :-k, :], Q[..., -k:, :], r[..., :-k, None], r[..., None, -k:]
    gram = inner.mT @ inner
    ridge = 1e-13 * np.trace(gram, axis1=-2, axis2=-1)[..., None, None] + 1e-300
    inverse = np.linalg.inv(gram + ridge * np.eye(len(Qt)))
    to_in, to_out = inner @ inverse, outer @ inverse
    stay, cross = 1 - (to_in * inner).sum(-1)[..., None], to_in @ outer.mT
    join = 1 + (to_out * outer).sum(-1)[..., None, :]
    with np.errstate(all="ignore"):
        divisor = stay * join + cross**2
        change = (r_out**2 * stay - r_in**2 * join + 2 * r_in * r_out * cross) / divisor
    change = np.where((divisor > 1e-8 * join) & np.isfinite(change), change, 0.0)
    change = change.reshape(*b.shape[:2], -1)
    rounding = 1e-28 * Qt.shape[1] * (b * b).sum(-1)
    helps = change.min(-1) < -1e-9 * (r_in**2).sum((-2, -1)) - rounding
    for t, c in np.argwhere(helps):
        leaves, joins = divmod(change[t, c].argmin(), k)
        kept = order[t, c, :-k].copy()
        kept[leaves] = order[t, c, joins - k]
        b[t, c] = np.linalg.lstsq(Qt.T[kept], Y[t, kept])[0]
    return bool(helps.any())
