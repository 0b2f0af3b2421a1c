"""The rows of a fit with absorbed effects, in the coordinates in which they are solved.

Singletons and rows without weight are left out, and the others sorted by the largest factor. Each
group's median is taken from y and from each regressor, so that no offset costs digits. The
regressors then lose what the effects explain of them, and are whitened.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from cvx_robust.data.rows import Rows
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.effects.levels import Singletons, components, design_of
from cvx_robust.irls.interior.absorbed import AbsorbedStep
from cvx_robust.numerics.absorbed import group_quantiles, nearer, sorted_by
from cvx_robust.numerics.arrays import EPS, Floats, Indices
from cvx_robust.numerics.leverage import outlyingness
from cvx_robust.numerics.linear import weighted_gram
from cvx_robust.problems.program import thinned

_WILD = 100.0  # robust spreads, to which a row is pulled in where it would swamp the others
_EXPLAINED = 1e-10  # of a regressor's spread within groups: a rest that is the solver's error
_ROUNDED = 16 * EPS  # of its size: a rest that is the rounding of the data
_WELL_CONDITIONED = 1e-6  # the least eigenvalue of correlations whose Cholesky factor will do
_RIDGE = 1e-14  # of a level's weight, where no more than that connects it to the others


class Panel(Rows):
    """X is an `Absorbed` design, and p its rank. Only a `resistant` basis may drop wild rows.

    Attributes
    ----------
    order : the position of each row in the data.
    factors : the positions of the data's factors, from the largest to the smallest.
    T : the slopes are T times the first unknowns. A redundant regressor's row is zero.
    collinear : for each such regressor, those that explain it together with the effects, and itself.
    """

    def __init__(self, data: Data, resistant: bool) -> None:
        self.data, given = data, data.rows
        counts = given.sample_counts(given.n)
        self.singletons = Singletons.of([each.codes for each in data.absorbed], counts)
        counts[self.singletons.rows] = 0.0
        if not counts.any():
            raise ValueError("every row is alone in a level, so the effects fit y exactly")
        self.factors = np.argsort([-len(each.levels) for each in data.absorbed], kind="stable")
        factors = [data.absorbed[f] for f in self.factors]
        self.order, starts = sorted_by(factors[0].codes, counts > 0)
        codes = [each.codes[self.order] for each in factors]
        self.groups = codes[0][starts[:-1]]
        self.dummies, self.positions = design_of(starts, codes, [len(f.levels) for f in factors])
        del codes, counts
        if data.sigma is not None:
            self.dummies.multipliers = 1 / data.sigma[self.order]
        weights = None if given.weights is None else given.weights[self.order]
        counts = None if given.counts is None else given.counts[self.order]
        y = self.dummies.multiplied(given.y[self.order], -1)
        self.y_centres = self.centre(y[:, None])[:, 0]
        A = self.dummies.with_columns(self._whitened(weights, resistant))
        counts = weights if given.weights is given.counts else counts
        super().__init__(A, A.multiplied(y), weights, counts)

    def regressors(self) -> Floats:
        """A copy of those of the data, for these rows."""
        X = self.data.rows.X[:, int(self.data.intercept) :]
        X = np.ascontiguousarray(X[self.order])
        return X if self.data.sigma is None else X * self.data.sigma[self.order, None]

    def centre(self, X: Floats) -> Floats:
        """Subtract each group's medians in place, and return them. Of two, the less remote."""
        A, centres = self.dummies, np.empty((len(self.groups), X.shape[1]))
        for column, centre in zip(X.T, centres.T, strict=True):
            centre[:] = nearer(group_quantiles(column, A.starts), np.median(thinned(column)))
            column -= A.of_groups(centre)
        return centres

    def partial_out(self, X: Floats, weights: Floats) -> Floats:
        """See `AbsorbedStep.partial_out`."""
        A, step = self.dummies, AbsorbedStep(self.dummies)
        step.factorise(weights, _RIDGE * A.moments(A.multiplied(weights)) + 1e-300)
        return step.partial_out(X)

    def _whitened(self, weights: Floats | None, resistant: bool) -> Floats:
        A, X = self.dummies, self.regressors()
        sizes = np.median(np.abs(thinned(X)), axis=0)
        centres, weights = self.centre(X), np.ones(len(X)) if weights is None else weights
        wild = np.maximum(outlyingness(X) / _WILD, 1.0)
        pulled_in = weights / wild**2
        shares = A.multiplied(pulled_in, 2) / weights.sum()
        noise = _EXPLAINED * np.sqrt(np.einsum("i,ij,ij->j", shares, X, X))
        self.offsets = self.partial_out(X, pulled_in)
        self.offsets[A.n_levels :] += centres
        self._x_centres = centres
        noise += _ROUNDED * sizes * np.sqrt(shares.sum())
        self.T, self.collinear = _basis(_triangle(X, shares), noise)
        if not resistant and wild.max() > 1 and self.T.size:
            R = _triangle(X @ self.T, shares * wild**2)
            self.T = self.T @ solve_triangular(R, np.eye(len(R)))
        return X @ self.T

    @cached_property
    def heavy_weights(self) -> tuple[float, float]:
        if self.weights is None or self.weights is self.counts:
            return 1.0, 1.0
        relative = self.relative_weights
        top = np.argsort(-relative)[: self.p]
        ends = np.minimum(np.cumsum(self.sample_counts(self.n)[top]), self.p)
        mean = np.diff(ends, prepend=0) @ relative[top] / self.p
        return float(self.weights @ relative / self.total_weight), float(mean)

    def residuals(self, coef: Floats) -> Floats:
        return self.X.exact_residuals(self.y, coef)

    def slopes(self, x: Floats) -> Floats:
        """Those of the data's regressors, for the unknowns x."""
        return self.T @ x[: self.X.p]

    def _shifts(self, x: Floats) -> Floats:
        """What the effects in the data's coordinates exceed those in x by."""
        return np.append(np.zeros(self.X.n_levels), self.y_centres) - self.offsets @ self.slopes(x)

    def usual(self, x: Floats) -> Floats:
        """The unknowns that would give each level the median effect of its kind."""
        A, shifts = self.X, self._shifts(x)
        parts = np.split(x[A.p :] + shifts, [A.n_levels])
        medians = [np.full(len(part), np.median(part) if len(part) else 0.0) for part in parts]
        return np.append(x[: A.p], np.concatenate(medians) - shifts)

    def effects(self, x: Floats) -> list[Floats]:
        """For each factor of the data, its levels' effects. That of a redundant level is 0."""
        data, rows = self.data, self.singletons.rows
        rest = data.rows.y[rows] - data.rows.X[rows, int(data.intercept) :] @ self.slopes(x)
        return self._by_factor(x[self.X.p :] + self._shifts(x), rest)

    def partialled(self, X: Floats, weights: Floats) -> list[Floats]:
        """Take the effects out of the `regressors` in place. Returns them, a row for each level."""
        centres = self._x_centres
        X -= self.dummies.of_groups(centres)
        found = self.partial_out(X, weights)
        found[self.X.n_levels :] += centres
        alone = self.data.rows.X[self.singletons.rows, int(self.data.intercept) :]
        columns = [self._by_factor(*each) for each in zip(found.T, alone.T, strict=True)]
        sizes = [len(each.levels) for each in self.data.absorbed]
        return [np.reshape([own[f] for own in columns], (-1, n)).T for f, n in enumerate(sizes)]

    def _by_factor(self, values: Floats, rest: Floats) -> list[Floats]:
        """From the free levels' values, and what the singletons' own levels are to fit."""
        data, (levels, groups) = self.data, np.split(values, [self.X.n_levels])
        found = [np.zeros(len(data.absorbed[self.factors[0]].levels))]
        found[0][self.groups] = groups
        found += [np.append(levels, 0.0)[positions] for positions in self.positions]
        effects = [found[place] for place in np.argsort(self.factors)]
        rest = rest if data.sigma is None else rest * data.sigma[self.singletons.rows]
        self.singletons.fill_in([each.codes for each in data.absorbed], rest, effects)
        return effects


def normalised(effects: list[Floats], connected: list[list[Indices]]) -> list[Floats]:
    """The same sums, with each later factor's first level at 0 in each of the connected sets."""
    for own, (first, later) in zip(effects[1:], connected, strict=True):
        shifts, (labels, leaders) = np.zeros(len(first) + len(later)), np.unique(later, True)
        shifts[labels] = own[leaders]
        own -= shifts[later]
        effects[0] += shifts[first]
    return effects


def connected_sets(data: Data) -> list[list[Indices]]:
    """For each later factor, `components` with the first one, through the rows that have weight."""
    used = slice(None) if data.rows.weights is None else data.rows.weights > 0
    first, *others = data.absorbed
    return [
        components(first.codes[used], each.codes[used], (len(first.levels), len(each.levels)))
        for each in others
    ]


def _triangle(X: Floats, shares: Floats) -> Floats:
    """R, where RᵀR = Xᵀ·shares·X."""
    gram = weighted_gram(X, shares) if X.size else np.empty((0, 0))
    sizes = np.sqrt(gram.diagonal())
    if (
        sizes.all()
        and (np.linalg.eigvalsh(gram / np.outer(sizes, sizes)) > _WELL_CONDITIONED).all()
    ):
        return np.linalg.cholesky(gram).T
    padded = np.vstack([X * np.sqrt(shares)[:, None], np.zeros(gram.shape)])
    return np.linalg.qr(padded, mode="r")


def _basis(R: Floats, noise: Floats) -> tuple[Floats, list[tuple[int, ...]]]:
    """Whiten the columns, less each that the earlier ones explain to within their `noise`."""
    kept, collinear, sizes = np.arange(len(R)), [], np.linalg.norm(R, axis=0)
    while len(kept):
        own = np.linalg.qr(R[:, kept], mode="r")
        rests = np.abs(own.diagonal())
        np.fill_diagonal(own, np.where(rests > 0, own.diagonal(), 1.0))
        inverse = solve_triangular(own, np.eye(len(kept)))
        terms = np.abs(inverse * own.diagonal())
        if not len(lost := np.flatnonzero(rests <= noise[kept] @ terms)):
            return np.eye(len(R))[:, kept] @ inverse, collinear
        j = kept[lost[0]]
        parts = terms[: lost[0], lost[0]] * sizes[kept[: lost[0]]]
        others = kept[: lost[0]][parts > max(_WELL_CONDITIONED * sizes[j], noise[j])]
        collinear.append((*others.tolist(), int(j)))
        kept = kept[kept != j]
    return np.empty((len(R), 0)), collinear
