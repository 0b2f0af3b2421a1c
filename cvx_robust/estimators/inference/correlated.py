"""The covariance B⁻¹MB⁻¹ under `cluster` or `hac`, from any method's bread and scores.

The default and the classical one differ only in their degrees of freedom. By default a coefficient
has (Σγ)²/Σγ² − 1, where γ is a group's expected part of its variance (Carter, Schnepel and
Steigerwald). That is G − 1 for equal clusters, and falls as a few come to decide it. γ is the part
for independent rows times Moulton's 1 + (size − 1)·ρ, with the ρ that explains the variance found.
With lags, they are lowered further to make up for the correlation that the window cuts off.
"""

from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.rows import Block
from cvx_robust.estimators.cautions import cluster_cautions
from cvx_robust.estimators.inference.dependence import Dependence
from cvx_robust.estimators.inference.sums import (
    Covariance,
    NoCovariance,
    Sums,
    inverse_of,
)
from cvx_robust.estimators.limits import LEAST_DIVISOR, LEAST_FACTOR, MOST_SCALES
from cvx_robust.numerics.arrays import Floats, Mask, Matrix, is_sparse

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_ALONE = 1.2  # effective groups, under which one has over 90% of a coefficient's variance
_HIDDEN = 0.1  # of the variance for independent rows, under which it has collapsed
_PER_SHORTFALL = 2 / (1.96**2 + 1)  # the 1/dof by which a 95% interval makes up for a unit of bias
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
    found, independent = (
        np.einsum("ij,ij->i", to_coef @ each, to_coef)
        for each in (meat, sums.meat(equations.scores**2))
    )
    inflation = found / np.maximum(independent, found / sums.n + LEAST_DIVISOR)
    groups = np.min([_groups(sums, way, to_coef, inflation) for way in dependence.ways], axis=0)
    # A cluster's own dummy makes its scores sum to 0, which hides its noise.
    alone = to_coef.any(axis=1) & (groups < np.where(inflation < _HIDDEN, 3.0, _ALONE))
    doubts = [equations.doubt, *(cluster_cautions(fit) or _resting_on_few(fit, alone))]
    if mended:
        doubts.append("the two-way covariance had negative eigenvalues, which were replaced")
    dof = most = dependence.dof
    if fit.cov_type != "classical":
        noise = 1 / np.maximum(groups - 1, 1.0) + equations.bread_noise
        if dependence.lags is not None:
            most = max(min(most, sums.n / (dependence.lags + 1) - 1), 1.0)
            noise += _PER_SHORTFALL * _shortfall(inflation, dependence.lags)
        dof = np.clip(1 / noise, 1.0, most)
    return Covariance(inner, dof, most, str(dependence), "; ".join(filter(None, doubts)))


def _groups(sums: Sums, way: Any, to_coef: Floats, inflation: Floats) -> Floats:
    """(Σγ)²/Σγ² for each coefficient, whose variance the dependence multiplies by `inflation`."""
    fit = sums.fit
    counted = fit.score.factors()[0] if fit.score.loss.convex else fit.weights
    squares = partial(_squared_effects, sums.basis, sums.row_weight, to_coef)
    parts = way.totals(squares, sums.relative_weights * counted**2 + 0 * fit.residuals)
    parts /= np.maximum(parts.sum(axis=0), LEAST_DIVISOR)
    others = np.maximum(way.observations - 1, 0.0)
    most = np.maximum(others @ parts, LEAST_FACTOR)  # what a ρ of 1 would add to the inflation
    parts *= 1 + np.outer(others, np.clip((inflation - 1) / most, 0.0, 1.0))
    return parts.sum(axis=0) ** 2 / np.maximum((parts**2).sum(axis=0), LEAST_DIVISOR) / way.overlap


def _shortfall(inflation: Floats, lags: int) -> Floats:
    """The share of the variance that Bartlett's weights miss in AR(1) scores.

    It is 2ρ/(1 − ρ²)/(L + 1), and their inflation is (1 + ρ)/(1 − ρ).
    """
    inflation = np.maximum(inflation, 1.0)
    return (inflation - 1 / inflation) / 2 / (lags + 1)


def _resting_on_few(fit: "Fit", alone: Mask) -> list[str]:
    names = list(compress(fit.names, alone))
    more = len(names) - _LISTED
    listed = ", ".join(names[:_LISTED]) + f" and {more:,} more" * (more > 0)
    groups = "clusters" if fit.data.clusters else "stretches of time"
    return [f"the intervals of {listed} are unreliable: one or two {groups} decide each"] * any(
        alone
    )


def _scores(basis: Any, row_weight: float, block: Block, scores: Floats) -> Matrix:
    Q, factors = basis.transposed(block.X).T, (block.row_weights() / row_weight * scores)[:, None]
    return Q.multiply(factors).tocsr() if is_sparse(Q) else Q * factors


def _squared_effects(
    basis: Any, row_weight: float, to_coef: Floats, block: Block, factors: Floats
) -> Floats:
    squares = np.minimum(np.abs(basis.transposed(block.X).T @ to_coef.T), MOST_SCALES) ** 2
    return squares * (block.row_weights() / row_weight * factors)[:, None]
