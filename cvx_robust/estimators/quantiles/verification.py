"""`Quantiles.verify`: the joint problem beside the CVXPY model of its textbook formula."""

from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from cvx_robust.data.rows import Block
from cvx_robust.data.validation import check_options
from cvx_robust.numerics.arrays import Floats
from cvx_robust.solving.verification import Verification, verify, worst

if TYPE_CHECKING:
    from cvx_robust.estimators.quantiles.result import Quantiles


def verify_quantiles(fits: "Quantiles", **options: Any) -> Verification:
    """See `Quantiles.verify`."""
    check_options(options, ("solvers", "options", "tol", "time_limit"), "Quantiles.verify")
    title = f"{len(fits)} quantiles of {fits.data.rows.n}×{len(fits.names)}"
    if not fits.noncrossing:
        return _together(title, {fit.score.tau: fit.verify(**options) for fit in fits})
    order, block = np.argsort(fits.tau), fits.data.rows.whole()
    model, coef = cvxpy_model(block.take(fits.data.rows.used()), fits.tau[order])
    solvers = options.pop("solvers", None) or ["CLARABEL"]  # first-order solvers stall on it
    found = verify(model, solvers, candidates={"irls": {coef: fits.coef[order]}}, **options)
    found.solutions["irls"].n_iter = int(fits.n_iter[0])
    return replace(found, title=f"{title} that do not cross")


def cvxpy_model(block: Block, taus: Floats) -> tuple[cp.Problem, cp.Variable]:
    """The joint problem for rising `taus`, and its variable of shape (T, p)."""
    coef = cp.Variable((len(taus), block.X.shape[1]), name="coef")
    fitted, total = [block.X @ coef[k] for k in range(len(taus))], 0
    for tau, own in zip(taus, fitted, strict=True):
        r = block.y - own
        total += block.row_weights() @ cp.maximum(tau * r, (tau - 1) * r)
    orders = [lower <= upper for lower, upper in pairwise(fitted)]
    return cp.Problem(cp.Minimize(total), orders), coef


def _together(title: str, parts: dict[float, Verification]) -> Verification:
    """One report, whose verdict is the worst."""

    def merged(field: str) -> Any:
        entries = ((tau, getattr(part, field)) for tau, part in parts.items())
        return {f"{name} at {tau:g}": value for tau, own in entries for name, value in own.items()}

    verdict = worst(part.verdict for part in parts.values())
    notes = tuple(f"at {tau:g}, {note}" for tau, part in parts.items() for note in part.notes)
    found = {name: merged(name) for name in ("solutions", "certificates", "distances", "raw_gaps")}
    return Verification(title, verdict, notes=notes, **found)
