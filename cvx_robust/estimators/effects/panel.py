"""The rows of a fit with absorbed effects, in the coordinates in which they are solved.

Singletons and rows without weight are left out, and the others sorted by the largest factor. Each
group's median is taken from y and from each regressor, so that no offset costs digits. The
regressors then lose what the effects explain of them, and are whitened.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from cvx_robust.data.groupings import Grouping
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.effects.levels import Singletons, components, design_of
from cvx_robust.estimators.limits import LEAST_DIVISOR
from cvx_robust.irls.interior.absorbed import AbsorbedStep
from cvx_robust.numerics.absorbed import group_quantiles, nearer, sorted_by
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Matrix
from cvx_robust.numerics.leverage import outlyingness
from cvx_robust.numerics.linear import weighted_gram
from cvx_robust.numerics.order import response_spread
from cvx_robust.problems.program import thinned

_WILD = 100.0  # robust spreads, to which a row is pulled in where it would swamp the others
_EXPLAINED = 1e-10  # of a regressor's spread within groups: a rest that is the solver's error
_ROUNDED = 16 * EPS  # of its size: a rest that is the rounding of the data
_WELL_CONDITIONED = 1e-6  # the least eigenvalue of correlations whose Cholesky factor will do
_REMOTE = 1e8  # spreads of y, beyond which an effect would cost half of the digits
_BLOCK = 8192  # rows
_RIDGE = 1e-14  # of a level's weight, where no more than that connects it to the others


class NoRowsLeft(ValueError):
    """The effects leave nothing to fit."""


class Panel(Rows):
    """X is an `Absorbed` design, and p its rank. Only a `resistant` basis may drop wild rows.

    Attributes
    ----------
    order : the position of each row in the data.
    factors : the positions of the data's factors, from the largest to the smallest.
    T : the slopes are T times the first unknowns. A redundant regressor's row is zero.
    collinear : for each such regressor, those that explain it beside the effects, and itself.
    """

    def __init__(self, data: Data, resistant: bool, tau: float = 0.5) -> None:
        self.data, given = data, data.rows
        counts: Any = given.sample_counts(given.n)
        self.singletons = Singletons.of([each.codes for each in data.absorbed], counts)
        counts[self.singletons.rows] = 0.0
        if not counts.any():
            raise NoRowsLeft("every row is alone in a level, so the effects fit y exactly")
        self.factors = np.argsort([-len(each.levels) for each in data.absorbed], kind="stable")
        factors = [data.absorbed[f] for f in self.factors]
        self.order, starts = sorted_by(factors[0].codes, counts > 0)
        codes = [each.codes[self.order] for each in factors]
        self.groups = codes[0][starts[:-1]]
        self.dummies, self.positions = design_of(starts, codes, [len(f.levels) for f in factors])
        del codes
        if data.sigma is not None:
            self.dummies.multipliers = 1 / data.sigma[self.order]
        weights = None if given.weights is None else given.weights[self.order]
        counts = None if given.counts is None else counts[self.order]
        y = self.dummies.multiplied(given.y[self.order], -1)
        self.remote = [_take_out_remote(y, each, self.order) for each in data.absorbed]
        self.y_centres = self.centre(y, self._pulls(weights), tau)
        A = self.dummies.with_columns(self._whitened(weights, resistant))
        counts = weights if given.weights is given.counts else counts
        super().__init__(A, A.multiplied(y), weights, counts)

    def _regressor(self, j: int) -> Floats:
        """A column of the data for these rows. One at a time, they need no copy of them all."""
        column = self.data.rows.X[:, j + self.data.intercept][self.order]
        return self.dummies.multiplied(column, -1)

    def _pulls(self, weights: Floats | None) -> Floats | None:
        """The rows' weights in a quantile of their group."""
        A = self.dummies
        return (
            weights if A.multipliers is None else A.multiplied(1.0 if weights is None else weights)
        )

    def centre(self, column: Floats, weights: Floats | None = None, tau: float = 0.5) -> Floats:
        """Subtract each group's quantile in place, and return those. Of two, the less remote."""
        ends = group_quantiles(column, self.dummies.starts, weights, tau)
        centres = nearer(ends, np.median(thinned(column)))
        column -= self.dummies.of_groups(centres)
        return centres

    def effects_step(self, weights: Floats) -> AbsorbedStep:
        """Weighted least squares on the effects alone."""
        A, step = self.dummies, AbsorbedStep(self.dummies)
        step.factorise(weights, _RIDGE * A.moments(A.multiplied(weights)) + LEAST_DIVISOR)
        return step

    def _whitened(self, weights: Floats | None, resistant: bool) -> Floats:
        A, p = self.dummies, self.data.rows.p - self.data.intercept
        X, sizes, self._centres = np.empty((len(self.order), p)), np.empty(p), []
        for j in range(p):
            sizes[j] = np.median(np.abs(thinned(column := self._regressor(j))))
            self._centres.append(self.centre(column))
            X[:, j] = column
        wild = np.maximum(outlyingness(X) / _WILD, 1.0) ** 2
        step = self.effects_step(1 / wild if weights is None else weights / wild)
        shares = A.multiplied(step.weights, 2) / (len(X) if weights is None else weights.sum())
        noise = _EXPLAINED * np.sqrt(np.einsum("i,ij,ij->j", shares, X, X))
        noise += _ROUNDED * sizes * np.sqrt(shares.sum())
        self.offsets = np.empty((A.shape[1], p))
        for j in range(p):
            self.offsets[:, j] = step.take_out(X[:, j])
            self.offsets[A.n_levels :, j] += self._centres[j]
        self.T, self.collinear = _basis(_triangle(X, shares), noise)
        Q = _transformed(X, self.T)
        if resistant or wild.max() == 1 or not Q.size:
            return Q
        again = solve_triangular(_triangle(Q, shares * wild), np.eye(Q.shape[1]))
        self.T = self.T @ again
        return _transformed(Q, again)

    @cached_property
    def heavy_weights(self) -> tuple[float, float]:
        """A group's effect can pass through only one of its rows, however heavy they all are."""
        if self.weights is None or self.weights is self.counts:
            return 1.0, 1.0
        relative, m, starts = self.relative_weights, self.X.first_group, self.X.starts
        tops = np.flatnonzero(
            relative == self.X.of_groups(np.maximum.reduceat(relative, starts[:-1]))
        )
        heaviest = tops[np.searchsorted(tops, starts[:-1])]
        counts = self.sample_counts(self.n)
        counts[heaviest] -= 1
        top = np.argsort(-relative * (counts > 0))[:m]
        total = np.diff(np.minimum(np.cumsum(counts[top]), m), prepend=0) @ relative[top]
        mean = (total + relative[heaviest].sum()) / self.p
        return float(self.weights @ relative / self.total_weight), float(mean)

    @cached_property
    def used_weight(self) -> float:
        """The weight that a fit uses up: Kish's Σw²/Σw for each group and each other unknown."""
        if self.weights is None or self.weights is self.counts:
            return self.p
        both = self.weights * self.relative_weights, self.weights
        groups = np.divide(*(np.add.reduceat(each, self.X.starts[:-1]) for each in both))
        used = float(groups.sum() + self.X.first_group * self.heavy_weights[0])
        return self.mean_weight * min(used, self.p * self.heavy_weights[1])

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
        return self._by_factor(x[self.X.p :] + self._shifts(x), rest, self.remote)

    def partialled(self, weights: Floats) -> tuple[Floats, list[Floats]]:
        """All the data's regressors less their effects; and those, with a row for each level."""
        data, A, step = self.data, self.dummies, self.effects_step(weights)
        X = np.zeros((data.rows.n, len(self.T)), order="F")
        effects = [np.zeros((len(each.levels), len(self.T))) for each in data.absorbed]
        for j in np.flatnonzero(self.T.any(axis=1)).tolist():
            column = self._regressor(j) - A.of_groups(self._centres[j])
            found = step.take_out(column) + np.append(np.zeros(A.n_levels), self._centres[j])
            X[:, j][self.order] = A.multiplied(column)
            alone = data.rows.X[self.singletons.rows, j + data.intercept]
            for table, own in zip(effects, self._by_factor(found, alone), strict=True):
                table[:, j] = own
        return X, effects

    def _by_factor(self, values: Floats, rest: Floats, added: Any = None) -> list[Floats]:
        """From the free levels' values, and what the singletons' own levels are to fit."""
        data, (levels, groups) = self.data, np.split(values, [self.dummies.n_levels])
        found = [np.zeros(len(data.absorbed[self.factors[0]].levels))]
        found[0][self.groups] = groups
        found += [np.append(levels, 0.0)[positions] for positions in self.positions]
        effects = [found[place] for place in np.argsort(self.factors)]
        effects = effects if added is None else list(map(np.add, effects, added))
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


def _take_out_remote(y: Floats, factor: Grouping, order: Indices) -> Any:
    """Subtract the median of each level that holds nothing but fill values, and return those."""
    sample = thinned(y)
    is_remote = np.abs(y - np.median(sample)) > _REMOTE * response_spread(sample)
    if not is_remote.any():
        return 0.0
    codes, centres = factor.codes[order], np.zeros(len(factor.levels))
    rows, starts = sorted_by(codes, (np.bincount(codes, ~is_remote) == 0)[codes])
    centres[codes[rows[starts[:-1]]]] = group_quantiles(y[rows], starts)[0]
    y -= centres[codes]
    return centres


def _transformed(X: Floats, T: Floats) -> Floats:
    """X·T, in the memory of X."""
    out = X.ravel()[: len(X) * T.shape[1]].reshape(len(X), T.shape[1])
    for start in range(0, len(X), _BLOCK):
        out[start : start + _BLOCK] = X[start : start + _BLOCK] @ T
    return out


def _triangle(X: Floats, shares: Floats) -> Matrix:
    """R, where RᵀR = Xᵀ·shares·X."""
    gram = weighted_gram(X, shares) if X.size else np.empty((0, 0))
    sizes = np.sqrt(gram.diagonal())
    if (
        sizes.all()
        and (np.linalg.eigvalsh(gram / np.outer(sizes, sizes)) > _WELL_CONDITIONED).all()
    ):
        return np.linalg.cholesky(gram).T
    R: Matrix = np.zeros(gram.shape)
    for span in (slice(start, start + _BLOCK) for start in range(0, len(X), _BLOCK)):
        R = np.linalg.qr(np.vstack([R, X[span] * np.sqrt(shares[span, None])]), mode="r")
    return R


def _basis(R: Floats, noise: Floats) -> tuple[Floats, list[tuple[int, ...]]]:
    """Whiten the columns, less each that the earlier ones explain to within their `noise`."""
    kept, sizes = np.arange(len(R)), np.linalg.norm(R, axis=0)
    collinear: list[tuple[int, ...]] = []
    while len(kept):
        own: Matrix = np.linalg.qr(R[:, kept], mode="r")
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
