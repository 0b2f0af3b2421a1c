"""Levels in which nothing happens, such as a firm whose y and X are always zero.

Such a level's rows show no noise, so they would shrink a scale. If they agree in all else too,
they are one singleton and its copies, and no fit depends on them. Otherwise they still say that
the other factors' effects are equal, as an unchanged control group does, and stay in the fit.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cvx_robust.data.groupings import Grouping
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.fit import Fit
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Mask

_SAME = 8 * EPS  # relative: values that differ only by rounding


def copies_in_levels(data: Data, counts: Floats) -> tuple[Mask, Indices]:
    """The rows of the levels that only repeat one observation, and one row to stand for each."""
    found, leaders = np.zeros(len(counts), bool), [np.empty(0, np.intp)]
    for factor, first, is_flat in _flat_levels(data, counts):
        is_flat &= _constant_regressors(data, factor, first, counts).all(axis=0)
        for other in data.absorbed:
            is_flat &= _constant(other.codes, factor, first, counts)
        leaders.append(first[is_flat & ~found[first]])
        found |= is_flat[factor.codes] & (counts > 0)
    return found, np.concatenate(leaders)


def dormant_rows(data: Data, counts: Floats) -> Mask:
    """Those of the levels in which y is constant, and so is a regressor that varies in others.

    It need not be all regressors: a trend or the dummies of years move in any level.
    """
    found = np.zeros(len(counts), bool)
    for factor, first, is_flat in _flat_levels(data, counts):
        are_constant = _constant_regressors(data, factor, first, counts)
        if len(varying := are_constant[~are_constant.all(axis=1)]):
            is_flat &= varying.any(axis=0)
        found |= is_flat[factor.codes] & (counts > 0)
    return found


def without(data: Data, rows: Indices | Mask) -> Data:
    """The same data, in which these rows have no weight."""
    given = data.rows
    weights, counts = given.whole().row_weights(), given.sample_counts(given.n)
    weights[rows] = counts[rows] = 0.0
    weights = counts if given.weights is given.counts else weights
    return replace(data, rows=Rows(given.X, given.y, weights, counts))


def on_active_rows(fit: Fit, dormant: Indices) -> Fit:
    """A copy of the fit, from which to tell the size of the noise."""
    if not len(dormant):
        return fit
    active = copy.copy(fit)
    active.data = without(fit.data, dormant)
    return active


def _flat_levels(data: Data, counts: Floats) -> Iterator[tuple[Grouping, Indices, Mask]]:
    """Each factor with a level of several equal y: a row of each level, and which those are."""
    used, y = np.flatnonzero(counts), data.undivided(data.rows.y)
    for factor in data.absorbed:
        codes = factor.codes if len(used) == len(y) else factor.codes[used]
        first, last = np.zeros((2, len(factor.levels)), np.intp)
        first[codes[::-1]], last[codes] = used[::-1], used
        is_flat = ((first != last) | (counts[first] > 1)) & _are_same(y[last], y[first])
        if is_flat.any():  # which is rare, so that most fits look no further
            is_flat &= _constant(y, factor, first, counts) & (np.bincount(factor.codes, counts) > 0)
        if is_flat.any():
            yield factor, first, is_flat


def _constant_regressors(data: Data, factor: Grouping, first: Indices, counts: Floats) -> Mask:
    columns = data.rows.X.T[int(data.intercept) :]
    found = [_constant(data.undivided(each), factor, first, counts) for each in columns]
    return np.array(found, bool).reshape(len(columns), len(first))


def _constant(values: np.ndarray, factor: Grouping, first: Indices, counts: Floats) -> Mask:
    """For each level, whether its rows that count have the value of the `first`."""
    differs, found = ~_are_same(values, values[first][factor.codes]), np.ones(len(first), bool)
    found[factor.codes[differs & (counts > 0)]] = False
    return found


def _are_same(values: np.ndarray, others: np.ndarray) -> Mask:
    return np.abs(values - others) <= _SAME * np.abs(others)
