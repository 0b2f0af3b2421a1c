"""Quantiles that do not cross, by a sequence of small programs that starts at the separate fits.

Each round keeps the orders that have come nearest to being broken, and models the losses around
the present fit. A row within a radius ρ of its kink is kept as it is. One at a distance d > ρ is
kept with the chance π = (ρ/d)^1.5, or more if it has leverage, and with the weight 1/π. A linear
cost makes the model's slope that of all rows. Plain screening would leave the model flat beyond ρ,
while the orders may move the fit much further than that.

The model's optimum is that of the whole program once no order is broken, and no row beyond ρ has
reached its kink. The near rows and the kept orders grow in number, so the rounds end.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dpbtrf, dpbtrs

from cvx_robust.data.rows import Block
from cvx_robust.irls.interior.search import Search
from cvx_robust.irls.interior.steps import SHIFT, Step
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import EPS, Floats, Indices
from cvx_robust.numerics.balancing import Units
from cvx_robust.numerics.grams import add_weighted
from cvx_robust.numerics.order import response_spread, spread_indices
from cvx_robust.numerics.stacks import Stack
from cvx_robust.numerics.whitening import whiten
from cvx_robust.problems.noncrossing import JointDesign
from cvx_robust.problems.program import Point, Program, thinned, typical
from cvx_robust.problems.terms import Term

_NEAR_ROWS, _ORDERS = 10, 3  # for each coefficient: rows within ρ at first, and new orders a round
_DECAY = 1.5
_ANYWHERE = 0.5  # times the near rows: those drawn by leverage, which keep the model bounded
_GROWTH = 1.15  # of the number of near rows, in each round
_WIDENINGS, _WIDER = 5, 3.0  # and after a model without an optimum, whose rows were too few
_SOLVED = 1e-11  # of a model's scale: a hundredth of what the proof accepts
_SAMPLED = 20  # of the near rows: those in the sample from which ρ is taken
_ROUNDING = 1e3 * EPS  # of its terms: a residual whose sign says nothing
_SHIFTS = SHIFT * 30.0 ** np.arange(10)  # of the diagonal: what may cover a Gram's rounding


def search_jointly(
    program: Program, block: Block, separate: Floats, max_iter: int | None
) -> tuple[Point, int]:
    """A point of the `joint_program` that may be optimal, and the iterations that it took."""
    rounds, n_iter, widenings, is_done = Rounds(program, block, separate), 0, 0, False
    while not is_done and n_iter != max_iter:
        search = rounds.search(max_iter and max_iter - n_iter)
        is_last = rounds.near >= rounds.n or widenings == _WIDENINGS
        error, point = _best(search, search.all_points() if is_last else search.first_points())
        n_iter += search.n_iter
        if error <= _SOLVED or is_last:
            is_done = rounds.advance(point) or error > _SOLVED
        else:
            rounds.near, widenings = _WIDER * rounds.near, widenings + 1
    return rounds.point(), n_iter


def _best(search: Search, points: Iterator[Point]) -> tuple[float, Point]:
    """The first point that solves a model, whose scale is 1, or else the least wrong."""
    model = search.program
    best = np.inf, Point(search.origin, np.zeros(len(model.target)))
    width, lengths = (model.high - model.low)[~model.is_constraint].sum(), model.units.rows
    for x, u in points:
        r = model.target - model.A @ x
        gap = np.abs((model.rows.slope(r, 0.0) - u) * r).sum()
        imbalance = np.abs(model.A.moments(u) - model.cost).sum()
        broken = (model.violations(r) / lengths[model.constraints]).max(initial=0.0)
        if (error := (gap + imbalance) / width + broken) < best[0]:
            best = error, Point(x, u)
        if error <= _SOLVED:
            break
    return best


class Rounds:
    """The state of the search for a `joint_program`.

    Attributes
    ----------
    moved : how far each quantile is from its `separate` fit, in whitened coordinates.
    gaps : and how far from the one before it.
    r : the residuals, with one line for each loss and each order.
    u : the slopes of the losses there.
    dual : the whole program's dual point, which is 0 until the last round.
    is_kept : the orders that the model has. Those link the quantiles into runs.
    rows, factors, scales, origin : the last model's rows and their weights, each quantile's unit
        in it, and the fit from which it started.
    near : how many rows of each quantile lie within ρ.
    """

    def __init__(self, program: Program, block: Block, separate: Floats) -> None:
        self.program, self.separate, X = program, separate, np.asfortranarray(block.X)
        self.count, self.n, weights = len(separate), len(block.y), block.row_weights()
        basis, Qt = whiten(block.X, block.weights)
        self.T, self.A = basis.T, JointDesign(np.ascontiguousarray(Qt.T), self.count)
        self.first_r = np.array([compensated.residuals(X, block.y, coef) for coef in separate])
        gaps = [basis.coordinates(gap) for gap in np.diff(separate, axis=0)]
        self.first_gaps = np.reshape(gaps, (self.count - 1, len(Qt)))
        self.moved = np.zeros((self.count, len(Qt)))
        terms = np.abs(separate) @ np.abs(block.X).mean(axis=0)
        self.spread = response_spread(thinned(block.y)) or 1.0
        self.noise = _ROUNDING * (terms + self.spread)
        self.lengths, random = np.linalg.norm(Qt, axis=0).clip(EPS), np.random.default_rng(0)
        self.leverage = weights * self.lengths**2 / (weights @ self.lengths**2)
        self.lots = 1 - random.random(self.n)  # a row is kept if its chance exceeds its lot
        self.reach = self.lengths * self.lots ** (-1 / _DECAY)
        self.distinct = np.unique((Qt.T * random.random(len(Qt))).sum(1), return_index=True)[1]
        self.near = _NEAR_ROWS * (len(Qt) + 2.0)
        self.is_kept = np.zeros((self.count - 1, self.n), bool)
        self.r, self.dual = np.empty((2 * self.count - 1, self.n)), np.zeros(len(program.target))
        self._evaluate()

    def point(self) -> Point:
        """The present point of the whole program."""
        coef = self.separate + self.moved @ self.T.T
        return Point(coef.ravel(), self.dual)

    def search(self, max_iter: int | None) -> Search:
        """That of the model around the present fit.

        Its unknowns are the differences from the first quantile of each run, so that the orders'
        targets are exactly 0. Rounding in them could leave equal quantiles with no feasible point.
        """
        orders = self.count * self.n + np.flatnonzero(self.is_kept)
        parts = [*map(self._sampled, range(self.count)), (orders, np.ones(len(orders)))]
        self.rows, self.factors = map(np.concatenate, zip(*parts, strict=True))
        self.scales = self._scales([self.r.ravel()[own] for own, _ in parts[:-1]])
        self.origin = np.zeros(self.moved.shape)
        for k in np.flatnonzero(self.is_kept.any(axis=1)):
            self.origin[k + 1] = self.origin[k] + self.gaps[k] / self.scales[k]
        search = Search(self._model(len(self.rows) - len(orders)), max_iter)
        search.origin = self.origin.ravel()
        search.step = self.step = JointStep(search.program.A, self.A, self.rows)
        return search

    def _model(self, n_losses: int) -> Program:
        rows, factors, losses = self.rows, self.factors, self.rows[:n_losses]
        A, target, folded = self.A[rows], np.zeros(len(rows)), self.u.copy()
        target[:n_losses] = (A @ self.origin.ravel())[:n_losses]
        target[:n_losses] += self.r.ravel()[losses] / self.scales[losses // self.n]
        folded[losses] *= 1 - factors[:n_losses]
        low, high = self.program.low[rows] * factors, self.program.high[rows] * factors
        cost = -(folded.reshape(-1, self.n) @ self.A.X).ravel()
        model = Program(Term(A, target, low, high, np.zeros(len(rows))), cost)
        model.units = Units(self.lengths[rows % self.n], np.ones(len(cost)))
        return model

    def advance(self, optimum: Point) -> bool:
        """Move to the model's optimum. Returns whether that is the whole program's."""
        runs, move = self._runs(), optimum.x.reshape(self.moved.shape) - self.origin
        is_linked = np.bincount(runs)[runs] > 1  # the others are at their own optimum already
        self.moved += (is_linked * self.scales)[:, None] * move
        u, rows, is_exact = self.u, self.rows, self.factors == 1
        is_broken = self._evaluate()
        strayed = np.setdiff1d(np.flatnonzero(u != self.u), rows[is_exact], True)
        has_strayed = (np.abs(self.r.ravel()[strayed]) > _ROUNDING * self.spread).any()
        slopes = optimum.u[~is_exact] / self.factors[~is_exact]
        if is_broken or has_strayed or not np.allclose(slopes, u[rows[~is_exact]], atol=0.0):
            self.near *= _GROWTH
            return False
        self.dual[: len(u)] = u
        self.dual[rows[is_exact]] = optimum.u[is_exact]
        self._balance()
        return True

    def _evaluate(self) -> bool:
        """Find r and u, and keep the worst orders of each broken line. Returns whether any was."""
        self.gaps, count = self.first_gaps + np.diff(self.moved, axis=0), self.count
        np.matmul(-np.vstack([self.moved, self.gaps]), self.A.X.T, out=self.r)
        self.r[:count] += self.first_r
        high, low = (end.reshape(self.r.shape) for end in (self.program.high, self.program.low))
        self.u = np.where(self.r[:count] > 0, high[:count], low[:count]).ravel()
        noise = _ROUNDING * (np.linalg.norm(self.moved, axis=1) + self.spread)
        number, is_broken = min(_ORDERS * (self.T.shape[1] + 2), len(self.distinct)), False
        for k, (line, is_kept) in enumerate(zip(self.r[count:], self.is_kept, strict=True)):
            if line.max() > 0:
                excess = line - (noise[k] + noise[k + 1]) * self.lengths
                excess = np.where(is_kept, -np.inf, excess)[self.distinct]
                if excess.max() > 0:
                    is_kept[self.distinct[np.argpartition(excess, -number)[-number:]]] = True
                    is_broken = True
        return is_broken

    def _sampled(self, k: int) -> tuple[Indices, Floats]:
        """The rows that stand for one loss, and the factors on their weights."""
        sizes = np.abs(self.r[k])
        sample = spread_indices(self.n, math.ceil(self.n * _SAMPLED / self.near))
        untied = sample[sizes[sample] > self.noise[k]]
        margins = np.sort(sizes[untied] / self.lengths[untied])
        radius = margins[_SAMPLED] if len(margins) > _SAMPLED else np.inf
        least = _ANYWHERE * self.near * self.leverage
        kept = np.flatnonzero((sizes <= radius * self.reach) | (self.lots <= least))
        factors = (sizes[kept] / (radius * self.lengths[kept])) ** _DECAY
        return k * self.n + kept, np.minimum(factors, 1 / least[kept]).clip(1.0)

    def _balance(self) -> None:
        """Let the free rows take up the imbalance that rounding has left on X itself."""
        program, rows, u = self.program, self.rows, self.dual
        imbalance = program.A.exact_imbalance(u, program.cost).reshape(self.count, -1)
        is_free = (program.low[rows] < u[rows]) & (u[rows] < program.high[rows])
        move = self.step.solve(np.zeros(len(rows)), 0.0, -(imbalance @ self.T).ravel())
        u[rows] += move.u * is_free

    def _runs(self) -> Indices:
        """For each quantile, the number of its run: of neighbours that kept orders link."""
        return np.append(0, np.cumsum(~self.is_kept.any(axis=1)))

    def _scales(self, residuals: list[Floats]) -> Floats:
        """Each run has its own, as some may follow huge outliers."""
        untied = (r[r > noise] for r, noise in zip(map(np.abs, residuals), self.noise, strict=True))
        runs, sizes = self._runs(), np.array([typical(r) for r in untied])
        return np.array([sizes[runs == run].max() or self.spread for run in runs])


class JointStep(Step):
    """For some rows of a `JointDesign`. Their Gram matrix is block tridiagonal, and so a band."""

    def __init__(self, A: Stack, design: JointDesign, rows: Indices) -> None:
        super().__init__(A)
        self.count, self.p = design.count, design.X.shape[1]
        self.cuts = np.searchsorted(rows, len(design.X) * np.arange(1, 2 * self.count - 1))
        parts = np.split(rows % len(design.X), self.cuts)
        self.lines = [np.asfortranarray(design.X[part]) for part in parts]

    def _factorise(self, ridge: Floats) -> None:
        count, p = self.count, self.p
        grams = np.zeros((len(self.lines), p, p))
        for X, D, gram in zip(self.lines, np.split(self.weights, self.cuts), grams, strict=True):
            add_weighted(X, D, gram)
        orders = np.tril(grams[count:]) + np.tril(grams[count:], -1).transpose(0, 2, 1)
        columns = np.zeros((count, 3 * p, p))  # of blocks, from the diagonal one down
        columns[:, :p] = grams[:count]
        columns[1:, :p] += orders
        columns[:-1, : 2 * p] += np.concatenate([orders, -orders], axis=1)
        j = np.arange(p)[:, None]
        band = columns[:, j + np.arange(2 * p), j].reshape(count * p, 2 * p).T
        band[0] += ridge
        for shift in _SHIFTS:
            band[0] *= 1 + shift
            self.factor, failed = dpbtrf(band, lower=True)
            if not failed:
                break

    def inverse_times(self, right: Floats) -> Floats:
        return dpbtrs(self.factor, right.T, lower=True)[0].T
