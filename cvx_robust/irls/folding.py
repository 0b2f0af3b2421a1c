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

_NEAR_ROWS = 14  # for each coefficient: rows within ρ at first
_DECAY = 1.5
_ANYWHERE = 0.5  # times the near rows: those drawn by leverage, which keep the model bounded
_SAMPLED = 20  # of the near rows: those in the sample from which ρ is taken
_CROWDED = 5  # times the near rows: the most that are kept, where many lie just beyond ρ
_PLANES = 24  # that cut the rows into cells


class Lottery:
    """The whitened rows, with the draws that all quantiles share. A row's copies share its draws.

    Attributes
    ----------
    is_first : marks one row for each distinct x but 0.
    shuffled, labels : one row for each distinct (x, y), and each row's number among those.
    lots : a row is kept if its chance exceeds its lot.
    """

    def __init__(self, Q: Floats, block: Block) -> None:
        self.Q, self.weights, random = Q, block.row_weights(), np.random.default_rng(0)
        self.lengths = np.sqrt(np.einsum("ij,ij->i", Q, Q)).clip(EPS)
        keys = np.einsum("ij,j->i", Q, random.random(Q.shape[1]))
        distinct, self.is_first = np.unique(keys, return_index=True)[1], np.zeros(len(Q), bool)
        self.is_first[distinct] = self.lengths[distinct] > EPS
        firsts = self.labels = np.arange(len(Q))
        if len(distinct) < len(Q):
            _, firsts, self.labels = np.unique(keys + 1j * block.y, True, True)
        totals = np.bincount(self.labels, self.weights)
        self.lots = 1 - random.random(len(totals))[self.labels]
        self.shuffled = random.permutation(firsts)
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

    Their weight is taken `factors` times, and the `rest` of each row's slope is a linear cost.
    """

    tau: float
    members: Indices
    groups: Indices
    X: Floats
    r: Floats
    lengths: Floats
    weights: Floats
    factors: Floats
    rest: Floats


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
        return self.near >= len(self.lottery.shuffled)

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
        lottery = self.lottery
        sample = lottery.shuffled[: math.ceil(len(lottery.shuffled) * _SAMPLED / self.near)]
        rows = sample[(sizes[sample] > self.noise) & (self.sides[sample] == 0)]
        limits = (lottery.lengths, _SAMPLED), (lottery.reach, _CROWDED * _SAMPLED)
        ranked = ((np.sort(sizes[rows] / units[rows]), rank) for units, rank in limits)
        return min(margins[rank] if len(margins) > rank else np.inf for margins, rank in ranked)

    def _tied(self, r: Floats, sizes: Floats) -> Mask:
        """Which rows are or have been among many ties. Their `sides` take in this fit."""
        is_tied, is_on_fit = self.sides > 0, sizes <= self.noise
        if self.is_whole:
            return np.zeros(len(r), bool)
        labels = self.lottery.labels[is_on_fit]
        if len(labels) > self.near and len(np.unique(labels)) > self.near:
            is_tied |= is_on_fit
        if is_tied.any():
            codes = 3 * self.sides[is_tied] + np.sign(r * ~is_on_fit)[is_tied]
            self.sides[is_tied] = 1 + np.unique(codes, return_inverse=True)[1]
        return is_tied

    def _merged(self, r: Floats, rows: Indices, labels: Indices, factors: Floats) -> Folded:
        lottery, rest = self.lottery, self.slopes(r)
        rest[rows] *= 1 - factors
        order = labels.argsort(kind="stable")
        members, labels = rows[order], labels[order]
        is_first = np.concatenate([[True], labels[1:] != labels[:-1]])
        starts, groups = is_first.nonzero()[0], is_first.cumsum() - 1
        X, r, lengths = lottery.Q.take(members, axis=0), r[members], lottery.lengths[members]
        weights = own = lottery.weights[members]
        if len(starts) < len(members):
            weights = np.add.reduceat(own, starts)
            shares = own / weights[groups]
            X, r, lengths = (np.add.reduceat((a.T * shares).T, starts) for a in (X, r, lengths))
        factors = factors[order[starts]]
        return Folded(self.tau, members, groups, X, r, lengths, weights, factors, rest)
