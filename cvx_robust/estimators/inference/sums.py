"""Sums over a fit's rows, from which its covariance is built."""

from functools import partial
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvx_robust.data.rows import Block, totals
from cvx_robust.data.sampling import spanning_sample
from cvx_robust.estimators.leverage import squared_lengths
from cvx_robust.estimators.limits import LEAST_DIVISOR, LEAST_FACTOR, MOST_SCALES, ROUNDING_MARGIN
from cvx_robust.losses import Loss
from cvx_robust.numerics.arrays import Floats, Indices, Matrix, is_sparse
from cvx_robust.numerics.linear import weighted_gram
from cvx_robust.numerics.whitening import Basis, basis_of

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_FAR = 1e6  # scales, beyond which a difference of ψ is only rounding error
_RARE = 0.099  # the leverage of a row in a group of at most ten
LEAST_EIGENVALUE = 1e-15  # relative: the rounding error of a symmetric eigenproblem
LEAST_FREE = 1e-8  # of 1 − h, which rounding can make negative
_REMOTE_WEIGHT = 1e-12  # lets a remote row span a direction that no other row does, and no more
_SINGULAR = 1e-12  # an eigenvalue over the largest, under which it may be rounding error

TIED_QUANTILE = (
    "the responses around this quantile are all equal, so they have no density: "
    "choose a tau beyond the ties"
)


class NoCovariance(Exception):
    """The residuals cannot give a covariance. The message says why."""


class Covariance(NamedTuple):
    """The covariance in the basis of `Sums`. The other fields are those of `Uncertainty`."""

    inner: Floats
    dof: Any
    residual_dof: float
    name: str
    doubt: str = ""
    hidden: Floats | None = None


class Linearised(NamedTuple):
    """A fit's error is about unit·bread⁻¹·Σ weight·score·q, in the basis of `Sums`.

    Attributes
    ----------
    unseen : a covariance to be added, of which the scores show nothing.
    bread_noise : what the error of the bread adds to the inverse of the degrees of freedom.
    """

    scores: Matrix
    bread: Floats
    unit: float = 1.0
    unseen: Any = 0.0
    bread_noise: float = 0.0
    doubt: str = ""


class Sums:
    """Passes over a fit's rows, in a basis q of the rows that it did not reject.

    A factor is a number, or one value for each row. `rank` counts any absorbed effects too. Degrees
    of freedom are found for the rows of `contrasts`, which by default give the coefficients.
    """

    def __init__(self, fit: "Fit", contrasts: Floats | None = None) -> None:
        self.fit, self.rows = fit, fit.data.rows
        self.n, self.row_weight = self.rows.n_observations, self.rows.mean_weight
        self.relative_weights = self.rows.relative_weights
        self.bandwidth = 1.5 * self.n ** (-1 / 3)  # in scales, of the differences that smooth ψ′
        self.basis = _basis(fit)
        self.contrasts = self.basis.T if contrasts is None else contrasts
        self.rank = self.basis.T.shape[1] + fit.data.absorbed_rank

    def grams(self, *factors: Any) -> list[Floats]:
        """Σ weight·factor·qqᵀ for each factor."""
        return self._totals(partial(_grams, self.basis, self.row_weight), *factors)

    def gram(self, factor: Any) -> Floats:
        """`grams` for one factor."""
        return self.grams(factor)[0]

    def meat(self, squares: Any) -> Floats:
        """The variance of the estimating equations, from the square of each row's score.

        A count repeats a row of this sum, but a weight enters it twice.
        """
        return self.gram(squares * self.relative_weights)

    def bread_and_meat(self, slopes: Any, squares: Any) -> list[Floats]:
        """The `gram` of the slopes and the `meat` of the squares, in one pass."""
        return self.grams(slopes, squares * self.relative_weights)

    def moments(self, *factors: Any) -> list[Floats]:
        """Σ weight·factor·q for each factor."""
        return self._totals(partial(_moments, self.basis, self.row_weight), *factors)

    def means(self, *factors: Any) -> list[float]:
        """The weighted mean of each factor."""
        return [total / self.rows.total_weight for total in self._totals(_sums, *factors)]

    def mean(self, factor: Any) -> float:
        """`means` for one factor."""
        return self.means(factor)[0]

    def each(self, function: Any, u: Matrix) -> Matrix:
        """A function of each row's value."""
        return self.rows.per_row(lambda _, part: function(part), u)

    def secant(self, loss: Loss, u: Matrix, half: Any) -> Matrix:
        """ψ′ as a difference over u ± half, which also sees the jumps of ψ."""
        change = self.each(loss.psi, u + half) - self.each(loss.psi, u - half)
        return np.where(abs(u) < _FAR, change / (2 * half), 0.0)

    def distances(self, factor: Any, inverse: Floats | None = None) -> Matrix:
        """qᵀ·G⁻¹·q times the weight of one observation, where G is the factor's `gram`.

        Absorbed effects add what their dummies would, if the factors were balanced.
        """
        inverse = inverse_of(self.gram(factor)) if inverse is None else inverse
        lengths = self.rows.per_row(partial(squared_lengths, self.basis, inverse=inverse))
        if self.fit.data.absorbed_rank:
            lengths = lengths + self._effect_distances(factor)
        return lengths * self.relative_weights

    def _effect_distances(self, factor: Any) -> Floats:
        """One over the weight of the row's level of each factor, so that they sum to the rank."""
        data, weights = self.fit.data, self.rows.whole().row_weights() / self.row_weight * factor
        largest, *others = (
            1 / np.maximum(np.bincount(each.codes, weights), LEAST_FREE)[each.codes]
            for each in sorted(data.absorbed, key=lambda each: -len(each.levels))
        )
        if not others:
            return largest
        # A row that is alone in its level has all its leverage from that.
        rest = sum(others) * np.maximum(1 - largest * factor * self.relative_weights, 0.0)
        missing = max(data.absorbed_rank - weights @ largest, 0.0)
        return largest + rest * missing / max(weights @ rest, LEAST_FREE)

    def to_coef(self, inverse: Floats) -> Floats:
        """From a sum of scores to the error of each coefficient, up to a factor of its own."""
        found = np.asarray(self.contrasts @ inverse)
        return found / np.maximum(np.abs(found).max(axis=1, initial=0.0), LEAST_DIVISOR)[:, None]

    def concentration(self, inverse: Floats, squares: Any, doubts: Matrix) -> Floats:
        """For each coefficient, Σ doubt·v²/(Σ v)², where v is a row's term of its variance."""
        sums = partial(_variance_terms, self.basis, self.to_coef(inverse), self.row_weight)
        terms = squares * self.relative_weights
        once, twice = self._totals(sums, terms, terms * self.relative_weights * doubts)
        return twice / np.maximum(once**2, LEAST_DIVISOR)

    def in_rare_category(self) -> Matrix:
        """Whether the 0/1 columns put a row in a group of at most ten."""
        binary = np.flatnonzero(self._totals(_distance_from_binary)[0] == 0)
        if len(binary) <= self.fit.data.intercept:
            return self.fit.residuals * 0 > 0
        gram = sum(self.rows.map(partial(_gram_of, binary))) / self.row_weight
        inverse: Any = np.linalg.pinv(gram, _SINGULAR, hermitian=True)
        return self.rows.per_row(partial(_leverage_of, binary, inverse)) > _RARE

    def _totals(self, function: Any, *factors: Any) -> list[Any]:
        vectors = [self.fit.residuals * 0 + each if np.isscalar(each) else each for each in factors]
        return totals(self.rows.map(function, *vectors))


def sandwich_of(bread: Floats, meat: Floats) -> Floats:
    """B⁻¹MB⁻¹."""
    inverse = inverse_of(bread)
    return inverse @ meat @ inverse


def inverse_of(gram: Floats) -> Floats:
    """The inverse, huge in any direction that no row informs."""
    sizes = np.sqrt(np.maximum(np.diag(gram), LEAST_FACTOR))
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    vectors = vectors / sizes[:, None]
    return (vectors / np.maximum(values, LEAST_EIGENVALUE)) @ vectors.T


def root_of(matrix: Floats) -> Floats:
    """L with LLᵀ equal to the matrix, less any negative eigenvalues."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return vectors * np.sqrt(np.maximum(values, 0.0))


def is_positive(gram: Floats) -> bool:
    """Whether the matrix is positive definite beyond its rounding error."""
    values = np.linalg.eigvalsh(gram)
    return not len(values) or bool(values[0] > _SINGULAR * values[-1])


def leverage_excess(free: Matrix, typical: float) -> Matrix:
    """The typical 1 − h over a row's own. As in HC4, its powers guard against noisy far rows."""
    return np.minimum(typical / np.maximum(free, LEAST_FREE), 4.0)


def epanechnikov(t: Matrix) -> Matrix:
    """The kernel, with a peak of 1."""
    return 1 - np.minimum(t * t, 1.0)


def hall_sheather(tau: float, n: float) -> float:
    """The share of n rows, on each side of a quantile, from which to take its density."""
    z = NormalDist().inv_cdf(tau)
    return (1.96**2 * 1.5 * NormalDist().pdf(z) ** 2 / ((2 * z * z + 1) * n)) ** (1 / 3)


def _basis(fit: "Fit") -> Basis:
    rows, convex = fit.data.rows, fit.score.loss.convex
    many = rows.n > 100_000 + 500 * rows.p and not is_sparse(rows.X)
    sampled = rows.is_dask or (many and not convex)
    sample = spanning_sample(rows, 20_000 + 100 * rows.p) if sampled else rows.whole()
    if convex or is_sparse(sample.X):
        return basis_of(sample.X, sample.weights)
    if sampled:
        limit = fit.cutoff * fit.scale + ROUNDING_MARGIN * fit.rounding
        far = np.abs(sample.y - sample.X @ fit.coef) > limit
    else:
        far = fit.rejected
    # Rejected rows may lie far out, so each is shrunk to the size of the kept ones.
    reach = np.abs(sample.X[~far]).max(axis=0, initial=0.0)
    size = (np.abs(sample.X[far]) / np.where(reach > 0, reach, np.inf)).max(axis=1, initial=1.0)
    weights = sample.row_weights()
    weights[far] *= np.where(size > 10, _REMOTE_WEIGHT, 1.0) / size**2
    return basis_of(sample.X, weights)


def _grams(basis: Basis, row_weight: float, block: Block, *factors: Floats) -> list[Floats]:
    weights, T = block.row_weights() / row_weight, basis.T
    if basis.is_benign(block.X):
        return [T.T @ weighted_gram(block.X, weights * factor) @ T for factor in factors]
    Q = basis.transposed(block.X).T
    return [weighted_gram(Q, weights * factor) for factor in factors]


def _moments(basis: Basis, row_weight: float, block: Block, *factors: Floats) -> list[Floats]:
    weights = block.row_weights() / row_weight
    if basis.is_benign(block.X):
        return [(weights * factor) @ block.X @ basis.T for factor in factors]
    Qt = basis.transposed(block.X)
    return [Qt @ (weights * factor) for factor in factors]


def _sums(block: Block, *factors: Floats) -> list[float]:
    weights = block.weights
    return [float(np.sum(factor if weights is None else factor * weights)) for factor in factors]


def _variance_terms(
    basis: Basis, to_coef: Floats, row_weight: float, block: Block, once: Floats, twice: Floats
) -> tuple[Floats, Floats]:
    squares = np.minimum(np.abs(basis.transposed(block.X).T @ to_coef.T), MOST_SCALES) ** 2
    weights = block.row_weights() / row_weight * once
    return weights @ squares, (weights * twice) @ squares**2


def _distance_from_binary(block: Block) -> tuple[Floats]:
    def distance(X: Matrix) -> Floats:
        return abs(X * X - X).sum(axis=0)

    found = distance(block.X[:20])
    found[found == 0] = distance(block.X[:, found == 0])
    return (found,)


def _gram_of(columns: Indices, block: Block) -> Floats:
    return weighted_gram(block.X[:, columns], block.row_weights())


def _leverage_of(columns: Indices, inverse: Floats, block: Block) -> Floats:
    X = block.X[:, columns]
    return np.asarray((X * (X @ inverse)).sum(axis=1))
