"""Quantiles that do not cross, by a sequence of small programs that starts at the separate fits.

Each round keeps the orders that have come nearest to being broken, and models the losses around
the present fit. A row within a radius ρ of its kink is kept as it is. One at a distance d > ρ is
kept with the chance π = (ρ/d)^1.5 and the weight 1/π, and a linear cost makes the model's slope
that of all rows. Plain screening would leave the model flat beyond ρ, while the orders may move
the fit much further than that.

The model's optimum is that of the whole program once no order is broken, and no row beyond ρ has
changed side. The near rows and the kept orders grow in number, so the rounds end.
"""

import numpy as np
from scipy.linalg.lapack import dpbtrf, dpbtrs

from cvx_robust.irls.interior.search import Search
from cvx_robust.irls.interior.steps import Step
from cvx_robust.numerics.arrays import EPS, Floats, Indices
from cvx_robust.numerics.grams import add_weighted
from cvx_robust.numerics.order import spread_indices
from cvx_robust.numerics.stacks import Stack
from cvx_robust.numerics.whitening import basis_of
from cvx_robust.problems.noncrossing import JointDesign
from cvx_robust.problems.program import Point, Program
from cvx_robust.problems.terms import Term

_NEAR_ROWS, _ORDERS = 10, 3  # for each coefficient: rows within ρ at first, and new orders a round
_DECAY = 1.5
_GROWTH = 1.15  # of the number of near rows, in each round
_SAMPLE = 4000  # rows from which ρ is taken
_ROUNDING = 1e3 * EPS  # of its terms: a residual whose sign says nothing
_SHIFTS = 8 * EPS * 30.0 ** np.arange(10)  # of the diagonal: what may cover a Gram's rounding


class Rounds:
    """The state of the search for a `joint_program`. A model's unknowns are whitened moves.

    Attributes
    ----------
    near : how many rows of each quantile lie within ρ.
    r, u : the residuals and the dual values, with one line for each loss and each order.
    """

    def __init__(self, program: Program, start: Floats) -> None:
        design: JointDesign = program.rows.A
        self.program, self.start, self.count, self.n = program, start, design.count, len(design.X)
        basis = basis_of(design.X)
        if not basis.is_well_conditioned:  # the dual point must balance X itself to rounding
            basis = basis._replace(delicate=np.arange(basis.T.shape[1]))
        self.T, Q = basis.T, np.ascontiguousarray(basis.transposed(design.X).T)
        self.A, self.lengths = JointDesign(Q, self.count), np.linalg.norm(Q, axis=1).clip(EPS)
        random = np.random.default_rng(0)
        self.reach = self.lengths * (1 - random.random(self.n)) ** (-1 / _DECAY)
        self.distinct = np.unique((Q * random.random(Q.shape[1])).sum(1), return_index=True)[1]
        self.near, self.moved = _NEAR_ROWS * (Q.shape[1] + 2.0), np.zeros((self.count, Q.shape[1]))
        self.r = self.first_r = design.exact_residuals(program.target, start).reshape(-1, self.n)
        self.u = self.first_u = self._slopes()
        self.first_cost = -self.A.exact_imbalance(self.u, self.moved.ravel())
        self.is_kept = np.zeros((self.count - 1, self.n), bool)
        self._keep_broken_orders()

    def point(self) -> Point:
        """The present point of the whole program."""
        return Point(self.start + (self.moved @ self.T.T).ravel(), self.u.ravel())

    def search(self, max_iter: int | None) -> Search:
        """That of the model around the present fit."""
        program, size = self.program, self.count * self.n
        orders = size + np.flatnonzero(self.is_kept)
        parts = [*map(self._sampled, range(self.count)), (orders, np.ones(len(orders)))]
        rows, factors = map(np.concatenate, zip(*parts, strict=True))
        change = (self.u[: self.count] - self.first_u[: self.count]).ravel()
        change[rows[rows < size]] -= (factors * self.u.ravel()[rows])[rows < size]
        cost = self.first_cost - (change.reshape(-1, self.n) @ self.A.X).ravel()
        ranges = program.low[rows] * factors, program.high[rows] * factors, np.zeros(len(rows))
        search = Search(Program(Term(self.A[rows], self.r.ravel()[rows], *ranges), cost), max_iter)
        search.step = JointStep(search.program.A, self.A, rows)
        self.rows, self.is_exact = rows, factors == 1
        return search

    def advance(self, optimum: Point) -> bool:
        """Move to the model's optimum. Returns whether that is the whole program's."""
        self.moved += optimum.x.reshape(self.moved.shape)
        self.r = self.first_r - (self.A @ self.moved.ravel()).reshape(self.r.shape)
        before, self.u, exact = self.u, self._slopes(), self.rows[self.is_exact]
        strayed = (before != self.u).ravel()
        strayed[exact] = False
        if self._keep_broken_orders() or strayed.any():
            self.near *= _GROWTH
            return False
        self.u.ravel()[exact] = optimum.u[self.is_exact]
        return True

    def _slopes(self) -> Floats:
        """The dual values of rows that are off their kinks, and of orders that hold."""
        u, size = np.zeros(self.r.size), self.count * self.n
        ends = self.program.high[:size], self.program.low[:size]
        u[:size] = np.where(self.r.ravel()[:size] > 0, *ends)
        return u.reshape(self.r.shape)

    def _sampled(self, k: int) -> tuple[Indices, Floats]:
        """The rows that stand for one loss, and the factors on their weights."""
        sizes, sample = np.abs(self.r[k]), spread_indices(self.n, min(self.n, _SAMPLE))
        margins = np.sort(sizes[sample] / self.lengths[sample])
        margins = margins[margins > _ROUNDING * np.linalg.norm(self.moved[k])]
        rank = int(self.near / self.n * len(sample))
        radius = margins[rank] if rank < len(margins) else np.inf
        kept = np.flatnonzero(sizes <= radius * self.reach)
        return k * self.n + kept, (sizes[kept] / (radius * self.lengths[kept])).clip(1.0) ** _DECAY

    def _keep_broken_orders(self) -> bool:
        """In each line with a broken order, keep the worst. Returns whether there was any."""
        noise = _ROUNDING * np.linalg.norm(self.moved, axis=1)
        number, any_broken = min(_ORDERS * (self.T.shape[1] + 2), len(self.distinct)), False
        for k, (line, is_kept) in enumerate(zip(self.r[self.count :], self.is_kept, strict=True)):
            excess = line - (noise[k] + noise[k + 1]) * self.lengths
            excess = np.where(is_kept, -np.inf, excess)[self.distinct]
            if excess.max() > 0:
                is_kept[self.distinct[np.argpartition(excess, -number)[-number:]]] = True
                any_broken = True
        return any_broken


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
