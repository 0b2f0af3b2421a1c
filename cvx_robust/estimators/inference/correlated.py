"""The covariance B⁻¹MB⁻¹ under `cluster` or `hac`, from any method's bread and scores.

The default and the classical one differ only in their degrees of freedom. By default a coefficient
has (Σγ)²/Σγ² − 1, where γ is a group's expected part of its variance (Carter, Schnepel and
Steigerwald). That is G − 1 for equal clusters, and falls as a few come to decide it. γ is the part
for independent rows times Moulton's 1 + (size − 1)·ρ, with the ρ that explains the variance found.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.rows import Block
from cvx_robust.estimators.cautions import cluster_cautions
from cvx_robust.estimators.inference.dependence import Dependence
from cvx_robust.estimators.inference.sums import (
    Covariance,
    Linearised,
    NoCovariance,
    Sums,
    inverse_of,
)
from cvx_robust.estimators.limits import LEAST_DIVISOR, MOST_SCALES
from cvx_robust.numerics.arrays import Floats, Matrix, is_sparse

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_ALONE = 1.2  # effective groups, under which one has over 90% of a coefficient's variance
_LISTED = 3  # coefficients named in a warning


def correlated(fit: "Fit", sums: Sums, dependence: Dependence) -> Covariance:
    """The covariance that allows for the dependence."""
    if dependence.dof < 1:
        raise NoCovariance("all rows are in one cluster")
    equations = fit.estimator.linearised(fit, sums)
    meat, mended = dependence.meat(partial(_scores, sums.basis, sums.row_weight), equations.scores)
    inverse = inverse_of(equations.bread)
    inner = equations.unit**2 * inverse @ meat @ inverse + equations.unseen

    to_coef = sums.to_coef(inverse)
    found = np.einsum("ij,ij->i", to_coef @ meat, to_coef)
    groups = [_groups(fit, sums, way, to_coef, equations, found) for way in dependence.ways]
    effective = np.min(groups, axis=0)
    doubts = [equations.doubt, _too_few(fit, dependence, effective, to_coef.any(axis=1))]
    if mended:
        doubts.append("the two-way covariance had negative eigenvalues, which were replaced")
    dof = most = dependence.dof
    if fit.cov_type != "classical":
        if dependence.lags is not None:
            most = max(min(most, sums.n / (dependence.lags + 1) - 1), 1.0)
        dof = np.clip(1 / (1 / np.maximum(effective - 1, 1.0) + equations.bread_noise), 1.0, most)
    return Covariance(inner, dof, most, str(dependence), "; ".join(filter(None, doubts)))


def _groups(
    fit: "Fit", sums: Sums, way: Any, to_coef: Floats, equations: Linearised, found: Floats
) -> Floats:
    """(Σγ)²/Σγ² for each coefficient, whose variance was `found`."""
    counted = fit.score.factors()[0] if fit.score.loss.convex else fit.weights
    squares = partial(_squared_effects, sums.basis, sums.row_weight, to_coef)
    relative = sums.relative_weights + 0 * fit.residuals
    parts = way.totals(squares, relative * counted**2)
    independent = np.einsum("ij,ij->i", to_coef @ sums.meat(equations.scores**2), to_coef)
    parts /= np.maximum(parts.sum(axis=0), LEAST_DIVISOR)
    others = np.maximum(way.observations - 1, 0.0)[:, None]
    most = np.maximum((others * parts).sum(axis=0), 1e-9)
    inflation = found / np.maximum(independent, found * 1e-12 + LEAST_DIVISOR)
    parts *= 1 + others * np.clip((inflation - 1) / most, 0.0, 1.0)
    return parts.sum(axis=0) ** 2 / np.maximum((parts**2).sum(axis=0), LEAST_DIVISOR) / way.overlap


def _too_few(fit: "Fit", dependence: Dependence, groups: Floats, estimated: Any) -> str:
    if cautions := cluster_cautions(fit):
        return "; ".join(cautions)
    names = [fit.names[j] for j in np.flatnonzero(estimated & (groups < _ALONE))]
    if not names:
        return ""
    more = len(names) - _LISTED
    listed = ", ".join(names[:_LISTED]) + f" and {more} more" * (more > 0)
    group = "cluster" if dependence.lags is None else "stretch of time"
    return f"the intervals of {listed} are unreliable: each rests on one {group}"


def _scores(basis: Any, row_weight: float, block: Block, scores: Floats) -> Matrix:
    Q, factors = basis.transposed(block.X).T, (block.row_weights() / row_weight * scores)[:, None]
    return Q.multiply(factors).tocsr() if is_sparse(Q) else Q * factors


def _squared_effects(
    basis: Any, row_weight: float, to_coef: Floats, block: Block, factors: Floats
) -> Floats:
    squares = np.minimum(np.abs(basis.transposed(block.X).T @ to_coef.T), MOST_SCALES) ** 2
    return squares * (block.row_weights() / row_weight * factors)[:, None]
