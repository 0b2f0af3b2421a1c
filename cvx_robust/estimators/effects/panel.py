"""The rows of a fit with absorbed effects, in the coordinates in which they are solved.

Singletons and rows without weight are left out, and the others sorted by the largest factor. Each
remote level's value and each group's median is taken from y and from each regressor, so that no
offset costs digits. The regressors then lose what the effects explain of them, and are whitened.
The solver and the checker see only these columns, so `has_lost_digits` bounds their rounding.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from cvx_robust.data.rounding import RELATIVE_ERROR
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.effects.dormant import copies_in_levels
from cvx_robust.estimators.effects.levels import Singletons, components, design_of
from cvx_robust.estimators.limits import LEAST_DIVISOR
from cvx_robust.irls.interior.absorbed import AbsorbedStep
from cvx_robust.numerics.absorbed import group_quantiles, nearer, sorted_by
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Matrix
from cvx_robust.numerics.leverage import outlyingness
from cvx_robust.numerics.linear import weighted_gram
from cvx_robust.problems.program import thinned, typical

_WILD = 100.0  # robust spreads, to which a row is pulled in where it would swamp the others
_EXPLAINED = 1e-10  # of a regressor's spread within groups: a rest that is the solver's error
_ROUNDED = 16 * EPS  # of its size: a rest that is the rounding of the data
_WELL_CONDITIONED = 1e-6  # the least eigenvalue of correlations whose Cholesky factor will do
_REMOTE = 1e4  # spreads of a column, beyond which a level's offset is worth taking out
_LOST = 1e-5  # of a column's spread: a rounding error that could show in the slopes
_FEWEST_TERMS = 16  # of a residual, as far as its rounding goes: reweighting adds its own
_BLOCK = 8192  # rows
_RIDGE = 1e-14  # of a level's weight, where no more than that connects it to the others


class NoRowsLeft(ValueError):
    """The effects leave nothing to fit."""


class _Offsets(NamedTuple):
    """What a column has lost to each factor's remote levels, and to each group.

    `size` is that of its typical value, apart from those that cancelled exactly.
    """

    remote: list[Any]
    centres: Floats
    spread: float
    size: float


class Panel(Rows):
    """X is an `Absorbed` design, and p its rank. Only a `resistant` basis may drop wild rows.

    Attributes
    ----------
    copies : the rows of the levels that only repeat one observation. Like singletons, they are
        left out, unless the fit `counts_copies`.
    order : the position of each row in the data.
    factors : the positions of the data's factors, from the largest to the smallest.
    T : the slopes are T times the first unknowns. A redundant regressor's row is zero.
    collinear : for each such regressor, those that explain it beside the effects, and itself.
    """

    def __init__(self, data: Data, resistant: bool, tau: float, counts_copies: bool) -> None:
        self.data, given = data, data.rows
        counts: Any = given.sample_counts(given.n)
        self.singletons, self.copies = _set_aside(data, counts, counts_copies)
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
        self._y = self._centred(y, self.dummies.pulls(weights), tau)
        A = self.dummies.with_columns(self._whitened(weights, resistant))
        counts = weights if given.weights is given.counts else counts
        super().__init__(A, A.multiplied(y), weights, counts)

    def _regressor(self, j: int) -> Floats:
        """A column of the data for these rows. One at a time, they need no copy of them all."""
        column = self.data.rows.X[:, j + self.data.intercept][self.order]
        return self.dummies.multiplied(column, -1)

    def _centred(self, column: Floats, weights: Floats | None = None, tau: float = 0.5) -> _Offsets:
        """Subtract in place the values of remote levels, and then each group's quantile."""
        given, spread = np.abs(thinned(column)), _spread(column)
        remote = self._take_out_remote(column, spread)
        is_left = thinned(column) != 0
        centres = self.centre(column, weights, tau)
        is_left &= thinned(column) != 0
        size = float(np.median(given[is_left] if is_left.any() else given))
        return _Offsets(remote, centres, spread, size)

    def _take_out_remote(self, column: Floats, spread: float) -> list[Any]:
        """For each factor, what is subtracted from its levels, if some lie far from the others.

        That is the value in the level's range nearest to the median, so fill values become 0.
        """
        found: list[Any] = [0.0] * len(self.factors)
        for f in self.factors[:0:-1]:  # `centre` serves the largest
            if np.ptp(column) <= (reach := _REMOTE * spread):
                break
            factor, sample = self.data.absorbed[f], np.sort(thinned(column))
            codes, (low, high) = factor.codes[self.order], np.empty((2, len(factor.levels)))
            low[:], high[:] = np.inf, -np.inf
            np.minimum.at(low, codes, column)
            np.maximum.at(high, codes, column)
            values = np.where(low <= high, np.clip(sample[len(sample) // 2], low, high), 0.0)
            if np.ptp(values[low <= high]) > reach:
                found[f] = values
                column -= values[codes]
        return found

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
        X, self._columns = np.empty((len(self.order), p)), []
        for j in range(p):
            self._columns.append(self._centred(column := self._regressor(j)))
            X[:, j] = column
        spreads, sizes = np.reshape([each[2:] for each in self._columns], (p, 2)).T
        wild = np.maximum(outlyingness(X) / _WILD, 1.0) ** 2
        step = self.effects_step(1 / wild if weights is None else weights / wild)
        shares = A.multiplied(step.weights, 2) / (len(X) if weights is None else weights.sum())
        noise = _EXPLAINED * np.sqrt(np.einsum("i,ij,ij->j", shares, X, X))
        noise += _ROUNDED * sizes * np.sqrt(shares.sum())
        self.offsets = np.empty((A.shape[1], p))
        for j in range(p):
            self.offsets[:, j] = step.take_out(X[:, j])
            self.offsets[A.n_levels :, j] += self._columns[j].centres
        self.T, self.collinear = _basis(_triangle(X, shares), noise)
        errors = EPS * np.abs(self.offsets[: A.n_levels]).max(axis=0, initial=0.0)
        whitened = errors * np.abs(self.T).sum(axis=1) * np.sqrt(shares.sum())
        self._are_sound = (whitened <= _LOST) & (self.T.any(axis=1) | (errors <= _LOST * spreads))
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
        return self.X.residuals(self.y, coef)

    def rounding(self, x: Floats) -> float:
        """The size under which a scale has collapsed. Zeros among the responses do not lower it."""
        terms = typical(np.abs(thinned(self.X.X)) @ np.abs(x[: self.X.p])) + typical(np.abs(self.y))
        given = self._y.size + np.abs(self.slopes(x)) @ [each.size for each in self._columns]
        return RELATIVE_ERROR * max(self.p, _FEWEST_TERMS) ** 0.5 * terms + EPS * float(given)

    def has_lost_digits(self, x: Floats) -> bool:
        """Whether effects far beyond a column's spread have cancelled, and left their rounding."""
        error = EPS * np.abs(x[self.X.p : self.X.first_group]).max(initial=0.0) / _LOST
        is_sound = error <= self._y.spread or error <= typical(np.abs(self.residuals(x)))
        return not (is_sound and self._are_sound.all())

    def release_columns(self) -> None:
        """Once a fit is read off, free the memory of X and y. `partialled` still works."""
        self.X, self.y = self.dummies, np.empty(0)

    def slopes(self, x: Floats) -> Floats:
        """Those of the data's regressors, for the unknowns x."""
        return self.T @ x[: self.X.p]

    def _shifts(self, x: Floats) -> Floats:
        """What the effects in the data's coordinates exceed those in x by."""
        return np.append(np.zeros(self.X.n_levels), self._y.centres) - self.offsets @ self.slopes(x)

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
        remote = self._y.remote
        for slope, own in zip(self.slopes(x), self._columns, strict=True):
            remote = [each - slope * part for each, part in zip(remote, own.remote, strict=True)]
        return self._by_factor(x[self.X.p :] + self._shifts(x), rest, remote)

    def partialled(self, weights: Floats) -> tuple[Floats, list[Floats]]:
        """All the data's regressors less their effects; and those, with a row for each level."""
        data, A, step = self.data, self.dummies, self.effects_step(weights)
        X = np.zeros((data.rows.n, len(self.T)), order="F")
        effects = [np.zeros((len(each.levels), len(self.T))) for each in data.absorbed]
        for j in np.flatnonzero(self.T.any(axis=1)).tolist():
            remote = self._take_out_remote(column := self._regressor(j), self._columns[j].spread)
            column -= A.of_groups(self._columns[j].centres)
            found = step.take_out(column) + np.append(
                np.zeros(A.n_levels), self._columns[j].centres
            )
            X[:, j][self.order] = A.multiplied(column)
            alone = data.rows.X[self.singletons.rows, j + data.intercept]
            for table, own in zip(effects, self._by_factor(found, alone, remote), strict=True):
                table[:, j] = own
        return X, effects

    def _by_factor(self, values: Floats, rest: Floats, remote: list[Any]) -> list[Floats]:
        """From the free levels' values, and what the singletons' own levels are to fit."""
        data, (levels, groups) = self.data, np.split(values, [self.dummies.n_levels])
        found = [np.zeros(len(data.absorbed[self.factors[0]].levels))]
        found[0][self.groups] = groups
        found += [np.append(levels, 0.0)[positions] for positions in self.positions]
        effects = [found[place] for place in np.argsort(self.factors)]
        effects = list(map(np.add, effects, remote))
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


def _set_aside(data: Data, counts: Floats, counts_copies: bool) -> tuple[Singletons, Indices]:
    """Find the singletons and the copies, and set their counts to zero."""
    codes, copies = [each.codes for each in data.absorbed], np.empty(0, np.intp)
    if not counts_copies:
        are_copies, leaders = copies_in_levels(data, counts)
        if np.count_nonzero(are_copies) < np.count_nonzero(counts):  # or else the fit is exact
            copies = np.flatnonzero(are_copies)
            counts[copies], counts[leaders] = 0.0, 1.0
    singletons = Singletons.of(codes, counts)
    counts[singletons.rows] = 0.0
    return singletons, copies


def _spread(column: Floats) -> float:
    """From the gaps between its values, so that fill values do not raise it, however many."""
    gaps = np.diff(values := np.unique(thinned(column)))
    are_real = gaps > _ROUNDED * np.abs(values[1:])
    gaps = gaps[are_real] if are_real.any() else gaps
    return typical(gaps, 0.25) * len(gaps)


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
