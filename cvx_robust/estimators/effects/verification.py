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
from cvx_robust.estimators.fit import Fit
from cvx_robust.numerics.absorbed import dummies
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
    """The same estimates on a sparse design, without the singletons and the redundant columns."""
    source, given = fit.source, fit.data.rows
    rows = np.flatnonzero(given.whole().row_weights())
    kept = np.setdiff1d(np.arange(given.p), [group[-1] for group in fit.estimates.collinear])
    blocks, coef = [csr_array(source.rows.X[rows][:, kept + source.intercept])], [fit.coef[kept]]
    sets = [None, *(later for _, later in fit.connected)]
    for each, effects, labels in zip(source.absorbed, fit.effects.values(), sets, strict=True):
        is_free = np.bincount(each.codes[rows], minlength=len(effects)) > 0
        if labels is not None:
            is_free[np.unique(labels, return_index=True)[1]] = False
        block = dummies(each.codes[None, rows], len(effects))[:, is_free]
        blocks.append(block if source.sigma is None else divide_rows(block, source.sigma[rows]))
        coef.append(effects.to_numpy()[is_free])
    weights = None if given.weights is None else given.weights[rows]
    data = Data(Rows(hstack(blocks, format="csr"), source.rows.y[rows], weights), False)
    twin = Fit(data, replace(fit.estimates, coef=np.concatenate(coef)[None], collinear=()))
    twin.scale, twin.score, twin.rounding = fit.scale, fit.score, fit.rounding
    twin.estimated_scale = fit.scale or fit.estimated_scale
    return twin


def _movement(fit: Fit) -> float:
    """The root mean square by which one more reweighting step would move the fit, in scales."""
    if not fit.scale:
        return 0.0
    rows, u = fit.data.rows, fit.standardized
    roots = np.sqrt(fit.score.loss.weight(u) * rows.whole().row_weights())
    X = rows.X * roots[:, None]
    X = (X / np.maximum(np.sqrt((X * X).sum(axis=0)), 1e-150)).tocsr()
    step = X @ lsmr(X, roots * u, atol=_PRECISE**2, btol=0.0, maxiter=300)[0]
    return max(float(np.sqrt(step @ step / rows.total_weight)) - fit.rounding / fit.scale, 0.0)
