"""`verify` for absorbed effects: on the data as they were given, with real dummies."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.linalg import lsmr

from cvx_robust.data.rows import Rows, divide_rows
from cvx_robust.data.validation import check_options
from cvx_robust.estimators import verification
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.effects.panel import connected_sets
from cvx_robust.estimators.fit import Fit
from cvx_robust.numerics.absorbed import dummies
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.problems.program import typical
from cvx_robust.solving.verification import Verification

if TYPE_CHECKING:
    from cvx_robust.estimators.effects.fit import AbsorbedFit

_PRECISE = 1e-8  # the relative error of the step whose length is judged


def verify_absorbed(fit: "AbsorbedFit", **options: Any) -> Verification:
    """See `Fit.verify`."""
    check_options(options, ("solvers", "options", "tol", "time_limit"), "Fit.verify")
    twin = with_dummies(fit)
    if twin.estimator.problem(twin) is not None:
        return verification.verify_fit(twin, **options)
    movement = _movement(twin)
    finding = verification.stationarity(twin.score.loss, movement)
    return verification.by_stationarity(twin, "reweighting step", movement, finding, {})


def with_dummies(fit: "AbsorbedFit") -> Fit:
    """The same estimates on a sparse design of all the rows that have weight.

    It lacks only redundant levels, and the regressors that are here confirmed to be collinear.
    """
    source, given = fit.source, fit.source.rows
    rows = np.flatnonzero(given.whole().row_weights())
    blocks, coef = [csr_array(given.X[rows, int(source.intercept) :])], [fit.coef]
    sets = [None, *(later for _, later in connected_sets(source))]
    for each, effects, labels in zip(source.absorbed, fit.effects.values(), sets, strict=True):
        is_free = np.bincount(each.codes[rows], minlength=len(effects)) > 0
        if labels is not None:
            is_free[np.unique(labels, return_index=True)[1]] = False
        block = dummies(each.codes[None, rows], len(effects))[:, is_free]
        blocks.append(block if source.sigma is None else divide_rows(block, source.sigma[rows]))
        coef.append(effects.to_numpy()[is_free])
    X, claimed = hstack(blocks, format="csr"), [group[-1] for group in fit.estimates.collinear]
    kept = np.setdiff1d(np.arange(X.shape[1]), _explained(X, claimed))
    weights = None if given.weights is None else given.weights[rows]
    data = Data(Rows(X[:, kept], given.y[rows], weights), False)
    twin = Fit(data, replace(fit.estimates, coef=np.concatenate(coef)[None, kept], collinear=()))
    twin.scale, twin.score, twin.rounding = fit.scale, fit.score, fit.rounding
    twin.estimated_scale = fit.scale or fit.estimated_scale
    return twin


def _explained(X: Matrix, claimed: list[int]) -> list[int]:
    """Those of the claimed columns that the other columns reproduce in every row."""
    others, found = _unit_columns(X[:, np.setdiff1d(np.arange(X.shape[1]), claimed)]), []
    for j in claimed:
        sizes = np.abs(column := X[:, [j]].toarray().ravel())
        rest = column - _projected(others, column)
        if (np.abs(rest) <= _PRECISE * (sizes + typical(sizes, 0.1))).all():
            found.append(j)
    return found


def _unit_columns(X: Matrix) -> Matrix:
    return (X / np.maximum(np.sqrt((X * X).sum(axis=0)), 1e-150)).tocsr()


def _projected(X: Matrix, column: Floats) -> Floats:
    return X @ lsmr(X, column, atol=_PRECISE**2, btol=0.0, maxiter=300)[0]


def _movement(fit: Fit) -> float:
    """The root mean square by which one more reweighting step would move the fit, in scales."""
    if not fit.scale:
        return 0.0
    rows, u = fit.data.rows, fit.standardized
    roots = np.sqrt(fit.score.loss.weight(u) * rows.whole().row_weights())
    step = _projected(_unit_columns(rows.X * roots[:, None]), roots * u)
    return max(float(np.sqrt(step @ step / rows.total_weight)) - fit.rounding / fit.scale, 0.0)
