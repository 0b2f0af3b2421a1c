"""One quantile's loss in few rows, as a model of it around the present fit.

A row within a radius ρ of its kink is kept as it is. One at a distance d > ρ is kept with the
chance π = (ρ/d)^1.5, or more if it is heavy or has leverage, and with the weight 1/π. A linear cost
makes the model's slope that of all rows. Plain screening would leave the model flat beyond ρ, while
the orders of quantiles may move the fit much further than that.

Rows that are tied at the fit have no slope to fold. Neighbours among them are merged into their
mean row, whose loss is at most theirs, and is equal to it while they stay on one side of the fit.
Any fit that parts a group splits it (Park and Klabjan). Copies of a row are always merged.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvx_robust.data.rows import Block
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Mask
from cvx_robust.numerics.order import spread_indices

_NEAR_ROWS = 10  # for each coefficient: rows within ρ at first
_DECAY = 1.5
_ANYWHERE = 0.5  # times the near rows: those drawn by leverage, which keep the model bounded
_SAMPLED = 20  # of the near rows: those in the sample from which ρ is taken
_CROWDED = 5  # times the near rows: the most that are kept, where many lie just beyond ρ
_PLANES = 24  # that cut the rows into cells


class Lottery:
    """The whitened rows, with the draws that all quantiles share. A row's copies share its draws.

    Attributes
    ----------
    distinct : one row for each distinct x.
    firsts, labels : one row for each distinct (x, y), and each row's place among those.
    lots : a row is kept if its chance exceeds its lot.
    """

    def __init__(self, Q: Floats, block: Block) -> None:
        self.Q, self.weights, random = Q, block.row_weights(), np.random.default_rng(0)
        self.lengths = np.linalg.norm(Q, axis=1).clip(EPS)
        keys = (Q * random.random(Q.shape[1])).sum(axis=1)
        self.distinct = np.unique(keys, return_index=True)[1]
        self.firsts = self.labels = np.arange(len(Q))
        if len(self.distinct) < len(Q):
            _, self.firsts, self.labels = np.unique(keys + 1j * block.y, True, True)
        totals = np.bincount(self.labels, self.weights)
        self.lots = 1 - random.random(len(totals))[self.labels]
        self.leverage = totals[self.labels] * self.lengths**2 / (self.weights @ self.lengths**2)
        self.units = self.lengths * (totals / totals.mean()).clip(1.0)[self.labels] ** (1 / _DECAY)
        self.reach = self.units * self.lots ** (-1 / _DECAY)

    @cached_property
    def cells(self) -> Indices:
        """For each row, a bit for its side of each of some random planes through the rows."""
        random, cells = np.random.default_rng(1), np.zeros(len(self.Q), np.intp)
        for bit, normal in enumerate(random.standard_normal((_PLANES, self.Q.shape[1]))):
            heights = self.Q @ normal
            cells += (heights > np.median(random.choice(heights, 3))) * (1 << bit)
        return cells


class Folded(NamedTuple):
    """The model of a loss. Its row g is the mean of the `members` whose `groups` entry is g.

    Their weight is taken `factors` times, and `cost` makes up the rest of all rows' `slopes`.
    """

    members: Indices
    groups: Indices
    X: Floats
    r: Floats
    lengths: Floats
    weights: Floats
    factors: Floats
    cost: Floats
    slopes: Floats


class Folder:
    """Makes the models of one quantile's loss, each finer than the last.

    Attributes
    ----------
    near : how many distinct rows lie within ρ.
    noise : the size of a residual that is a tie.
    sides : for a row that is merged with others, a code of its sides of the fits so far; else 0.
    """

    def __init__(self, lottery: Lottery, tau: float, noise: float) -> None:
        self.lottery, self.tau, self.noise = lottery, tau, noise
        self.near = _NEAR_ROWS * (lottery.Q.shape[1] + 2.0)
        self.sides = np.zeros(len(lottery.Q), np.intp)

    @property
    def is_whole(self) -> bool:
        """Whether the model is the loss itself."""
        return self.near >= len(self.lottery.firsts)

    def slopes(self, r: Floats) -> Floats:
        """Those of all rows at these residuals."""
        return (self.tau - (r <= 0)) * self.lottery.weights

    def fold(self, r: Floats) -> Folded:
        """The model around the fit with these residuals."""
        lottery, sizes = self.lottery, np.abs(r)
        is_tied, least = self._tied(r, sizes), _ANYWHERE * self.near * lottery.leverage
        radius, is_drawn = self._radius(sizes), lottery.lots <= least
        rows = np.flatnonzero((sizes <= radius * lottery.reach) | is_drawn | is_tied)
        factors = (sizes[rows] / (radius * lottery.units[rows])) ** _DECAY
        factors = np.where(is_tied[rows], 1.0, np.minimum(factors, 1 / least[rows]).clip(1.0))
        labels, is_merged = lottery.labels[rows], is_tied[rows] & ~is_drawn[rows]
        if is_merged.any():
            merged, planes = rows[is_merged], min(round(math.log2(self.near)), _PLANES)
            cells = lottery.cells[merged] % (1 << planes)
            labels[is_merged] = ~((self.sides[merged] << planes) + cells)
        return self._merged(r, rows, labels, factors)

    def _radius(self, sizes: Floats) -> float:
        """ρ, from a sample of the rows that are not tied."""
        if self.is_whole:
            return np.inf
        lottery, firsts = self.lottery, self.lottery.firsts
        sample = firsts[spread_indices(len(firsts), math.ceil(len(firsts) * _SAMPLED / self.near))]
        rows = sample[(sizes[sample] > self.noise) & (self.sides[sample] == 0)]
        limits = (lottery.lengths, _SAMPLED), (lottery.reach, _CROWDED * _SAMPLED)
        ranked = ((np.sort(sizes[rows] / units[rows]), rank) for units, rank in limits)
        return min(margins[rank] if len(margins) > rank else np.inf for margins, rank in ranked)

    def _tied(self, r: Floats, sizes: Floats) -> Mask:
        """Which rows are or have been among many ties. Their `sides` take in this fit."""
        is_tied, is_on_fit = self.sides > 0, sizes <= self.noise
        if self.is_whole:
            return np.zeros(len(r), bool)
        if np.count_nonzero(is_on_fit[self.lottery.firsts]) > self.near:
            is_tied |= is_on_fit
        if is_tied.any():
            codes = 3 * self.sides[is_tied] + np.sign(r * ~is_on_fit)[is_tied]
            self.sides[is_tied] = 1 + np.unique(codes, return_inverse=True)[1]
        return is_tied

    def _merged(self, r: Floats, rows: Indices, labels: Indices, factors: Floats) -> Folded:
        lottery, slopes = self.lottery, self.slopes(r)
        u = slopes.copy()
        u[rows] *= 1 - factors
        order = np.argsort(labels)
        members, labels = rows[order], labels[order]
        is_first = np.append(True, labels[1:] != labels[:-1])
        starts, groups = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        weights = np.add.reduceat(lottery.weights[members], starts)
        means = np.column_stack([lottery.Q[members], r[members], lottery.lengths[members]])
        if len(starts) < len(members):
            shares = lottery.weights[members] / weights[groups]
            means = np.add.reduceat(means * shares[:, None], starts)
        fields = means[:, :-2], means[:, -2], means[:, -1], weights, factors[order[starts]]
        return Folded(members, groups, *fields, -u @ lottery.Q, slopes)
