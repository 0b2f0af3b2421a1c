"""The covariance B⁻¹MB⁻¹ under `cluster` or `hac`, from any method's bread and scores.

The default and the classical one differ only in their degrees of freedom. By default a coefficient
has (Σγ)²/Σγ² − 1, where γ is a group's expected part of its variance (Carter, Schnepel and
Steigerwald). That is G − 1 for equal clusters, and falls as a few come to decide it. γ is the part
for independent rows times Moulton's 1 + (size − 1)·ρ, with the ρ that explains the variance found.
With lags, they are lowered further to make up for the correlation that the window cuts off.

The scores of a cluster sum to 0 in any direction that it alone determines, such as its own dummy's.
The noise there is hidden from M, so predictions and joint tests add that of independent rows.
"""

from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.rows import Block
from cvx_robust.estimators.cautions import cluster_cautions
from cvx_robust.estimators.inference.dependence import Clusters, Dependence, Windows
from cvx_robust.estimators.inference.sums import (
    Covariance,
    NoCovariance,
    Sums,
    inverse_of,
    root_of,
)
from cvx_robust.estimators.inference.two_way import is_negative, repaired
from cvx_robust.estimators.limits import LEAST_DIVISOR, LEAST_FACTOR, MOST_SCALES
from cvx_robust.numerics.arrays import Floats, Mask, Matrix, is_sparse

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_ALONE = 1.2  # effective groups, under which one has over 90% of a coefficient's variance
_FEW = 3.0  # effective groups, under which a coefficient may be a contrast of two clusters
_HIDDEN = 0.1  # of the variance for independent rows, under which it has collapsed
_PER_SHORTFALL = 2 / (1.96**2 + 1)  # the 1/dof by which a 95% interval makes up for a unit of bias
_LISTED = 3  # coefficients named in a warning


def correlated(fit: "Fit", sums: Sums, dependence: Dependence) -> Covariance:
    """The covariance that allows for the dependence."""
    if dependence.dof < 1:
        raise NoCovariance("all rows are in one cluster")
    equations = fit.estimator.linearised(fit, sums)
    inverse = inverse_of(equations.bread)
    to_coef = sums.to_coef(inverse)
    meat, repair = _meat(sums, dependence, equations.scores, to_coef)
    inner = equations.unit**2 * inverse @ meat @ inverse + equations.unseen

    found, independent = (
        np.einsum("ij,ij->i", to_coef @ each, to_coef)
        for each in (meat, sums.meat(equations.scores**2))
    )
    inflation = found / np.maximum(independent, found / sums.n + LEAST_DIVISOR)
    hidden, is_hidden = _hidden(sums, dependence)
    groups = np.where(is_hidden, 1.0, _groups(sums, dependence, to_coef, inflation))
    alone = to_coef.any(axis=1) & (groups < np.where(inflation < _HIDDEN, _FEW, _ALONE))
    doubts = [equations.doubt, *cluster_cautions(fit), _resting_on_few(fit, alone), repair]
    dof, most = _dof(sums, dependence, groups, inflation, equations.bread_noise)
    return Covariance(inner, dof, most, str(dependence), "; ".join(filter(None, doubts)), hidden)


def _meat(
    sums: Sums, dependence: Dependence, scores: Matrix, to_coef: Floats
) -> tuple[Floats, str]:
    """M, and a note on any repair, which spares the coefficients that rest on most clusters."""
    meat, crossed = dependence.meats(partial(_scores, sums.basis, sums.row_weight), scores)
    if crossed is None or not is_negative(meat, crossed):
        return meat, ""
    groups = _groups(sums, dependence, to_coef, np.ones(len(to_coef)))
    best = np.argsort(-groups)[: np.count_nonzero(groups >= _FEW)]
    note = "the two-way covariance had negative eigenvalues, which were replaced"
    return repaired(meat, crossed, to_coef[best]), note


def _dof(
    sums: Sums, dependence: Dependence, groups: Floats, inflation: Floats, bread_noise: float
) -> tuple[Any, float]:
    """The degrees of freedom of each coefficient, and the most that any can have."""
    most = dependence.dof
    if sums.fit.cov_type == "classical":
        return most, most
    noise = 1 / np.maximum(groups - 1, 1.0) + bread_noise
    if dependence.lags is not None:
        most = max(min(most, sums.n / (dependence.lags + 1) - 1), 1.0)
        noise += _PER_SHORTFALL * _shortfall(inflation, dependence.lags)
    return np.clip(1 / noise, 1.0, most), most


def _hidden(sums: Sums, dependence: Dependence) -> tuple[Floats | None, Any]:
    """The root of the covariance that M cannot show, and the coefficients that it dominates."""
    counted = _counted(sums.fit)
    gram = sums.gram(counted)
    whitening = root_of(inverse_of(gram))
    rows = partial(_whitened, sums.basis, sums.row_weight, whitening)
    found = (way.own_directions(rows, counted) for way in dependence.ways)
    own = [each for each in found if each is not None]
    if not own:
        return None, False
    # The two ways' dummies may span the same direction, such as the constant.
    _, sizes, axes = np.linalg.svd(np.vstack(own), full_matrices=False)
    directions = whitening @ axes[sizes > _HIDDEN].T
    independent = sums.fit.estimator.covariance(sums.fit, sums).inner
    root = directions @ root_of(directions.T @ gram @ independent @ gram @ directions)
    part, whole = (((sums.contrasts @ each) ** 2).sum(axis=1) for each in (directions, whitening))
    return root, part > whole / 2


def _counted(fit: "Fit") -> Matrix:
    """The square of the factor on each row's score, which is 0 for a rejected row."""
    factor = fit.score.factors()[0] if fit.score.loss.convex else fit.weights
    return np.ones_like(fit.residuals) * factor**2  # a pass takes no single number for all rows


def _groups(sums: Sums, dependence: Dependence, to_coef: Floats, inflation: Floats) -> Floats:
    """(Σγ)²/Σγ² for each coefficient, whose variance the dependence multiplies by `inflation`."""
    squares = partial(_squared_effects, sums.basis, sums.row_weight, to_coef)

    def of_way(way: Clusters | Windows) -> Floats:
        parts = way.totals(squares, sums.relative_weights * _counted(sums.fit))
        parts /= np.maximum(parts.sum(axis=0), LEAST_DIVISOR)
        others = np.maximum(way.observations - 1, 0.0)
        most = np.maximum(others @ parts, LEAST_FACTOR)  # what a ρ of 1 would add to the inflation
        parts *= 1 + np.outer(others, np.clip((inflation - 1) / most, 0.0, 1.0))
        return parts.sum(axis=0) ** 2 / np.maximum((parts**2).sum(axis=0), LEAST_DIVISOR)

    return np.min([of_way(way) / way.overlap for way in dependence.ways], axis=0)


def _shortfall(inflation: Floats, lags: int) -> Floats:
    """The share of the variance that Bartlett's weights miss in AR(1) scores.

    It is 2ρ/(1 − ρ²)/(L + 1), and their inflation is (1 + ρ)/(1 − ρ).
    """
    inflation = np.maximum(inflation, 1.0)
    return (inflation - 1 / inflation) / 2 / (lags + 1)


def _resting_on_few(fit: "Fit", alone: Mask) -> str:
    names = list(compress(fit.names, alone))
    if not names:
        return ""
    more = len(names) - _LISTED
    listed = ", ".join(names[:_LISTED]) + f" and {more:,} more" * (more > 0)
    groups = "clusters" if fit.data.clusters else "stretches of time"
    return f"the intervals of {listed} are unreliable: one or two {groups} decide each"


def _whitened(
    basis: Any, row_weight: float, whitening: Floats, block: Block, factors: Floats
) -> Floats:
    roots = np.sqrt(block.row_weights() / row_weight * factors)
    return basis.transposed(block.X).T @ whitening * roots[:, None]


def _scores(basis: Any, row_weight: float, block: Block, scores: Floats) -> Matrix:
    Q, factors = basis.transposed(block.X).T, (block.row_weights() / row_weight * scores)[:, None]
    return Q.multiply(factors).tocsr() if is_sparse(Q) else Q * factors


def _squared_effects(
    basis: Any, row_weight: float, to_coef: Floats, block: Block, factors: Floats
) -> Floats:
    squares = np.minimum(np.abs(basis.transposed(block.X).T @ to_coef.T), MOST_SCALES) ** 2
    return squares * (block.row_weights() / row_weight * factors)[:, None]
