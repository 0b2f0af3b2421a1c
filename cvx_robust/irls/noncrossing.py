"""Quantiles that do not cross, by a sequence of small programs that starts at the separate fits.

Each round keeps the orders that have come nearest to being broken, and models the losses around
the present fit (`folding.py`). The kept orders link neighbours into runs. A run is settled, and
left out of further rounds, once it breaks no order and the model's dual point fits all its rows.
The models and the kept orders grow, so the rounds end.
"""

import numpy as np

from cvx_robust.data.rows import Block
from cvx_robust.irls.folding import Folded, Folder, Lottery
from cvx_robust.irls.joint_model import ROUGH, SOLVED, Model
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Mask
from cvx_robust.numerics.order import response_spread
from cvx_robust.numerics.whitening import whiten
from cvx_robust.problems.noncrossing import JointDesign
from cvx_robust.problems.program import Point, thinned, typical

_ORDERS = 3  # for each coefficient: new orders a round
_GROWTH, _WIDER = 1.25, 3.0  # of the near rows: after a wrong model, and one without optimum
_FAILURES = 6  # models that were not solved, after which the search gives up
_SWAMPING = 1e12  # times a quantile's scale: that of a linked one whose rounding would ruin it
_ROUNDING = 1e3 * EPS  # of its terms: a residual whose sign says nothing


def search_jointly(
    block: Block, taus: Floats, separate: Floats, max_iter: int | None
) -> tuple[Point, int]:
    """A point of the `joint_program` that may be optimal, and the iterations."""
    rounds, n_iter, failures = Rounds(block, taus, separate), 0, 0
    while rounds.is_open.any() and n_iter != max_iter and failures < _FAILURES:
        model, is_whole = rounds.model(), rounds.is_whole
        if (model.scales > _SWAMPING * np.maximum(model.sizes, rounds.spread)).any():
            break
        point, error, steps = model.solve(max_iter and max_iter - n_iter, is_whole)
        n_iter, failures = n_iter + steps, failures + (error > SOLVED)
        if error <= ROUGH:
            rounds.advance(model, point, is_whole and error <= SOLVED)
        elif is_whole:
            break
        else:
            rounds.widen(rounds.is_open, _WIDER)
    coef = separate + rounds.moved @ rounds.T.T
    return Point(coef.ravel(), rounds.dual.ravel()), n_iter


class Rounds:
    """The state of the search.

    Attributes
    ----------
    moved : how far each quantile is from its separate fit, in whitened coordinates.
    is_kept : the orders that the models have.
    is_open : the quantiles whose runs are not settled.
    dual : the whole program's dual point, with a line for each loss and each order.
    """

    def __init__(self, block: Block, taus: Floats, separate: Floats) -> None:
        count, X = len(taus), np.asfortranarray(block.X)
        basis, Qt = whiten(block.X, block.weights)
        self.X, self.T, self.taus = block.X, basis.T, taus
        self.lottery = Lottery(np.ascontiguousarray(Qt.T), block)
        self.first_r = np.array([compensated.residuals(X, block.y, coef) for coef in separate])
        gaps = [basis.coordinates(gap) for gap in np.diff(separate, axis=0)]
        self.first_gaps = np.reshape(gaps, (count - 1, len(Qt)))
        self.spread = response_spread(thinned(block.y)) or 1.0
        noise = _ROUNDING * (np.abs(separate) @ np.abs(X).mean(axis=0) + self.spread)
        self.folders = [Folder(self.lottery, *each) for each in zip(taus, noise, strict=True)]
        self.moved, self.r = np.zeros((count, len(Qt))), self.first_r.copy()
        self.is_kept, self.is_open = np.zeros((count - 1, len(X)), bool), np.ones(count, bool)
        self.dual = np.zeros((2 * count - 1, len(X)))
        self._keep_broken_orders()

    @property
    def is_whole(self) -> bool:
        """Whether the open quantiles' models are their losses themselves."""
        return all(self.folders[k].is_whole for k in np.flatnonzero(self.is_open))

    def widen(self, which: Mask, factor: float) -> None:
        """Give these quantiles more rows."""
        for k in np.flatnonzero(which):
            self.folders[k].near *= factor

    def model(self) -> Model:
        """That of the open quantiles around the present fit."""
        ks = np.flatnonzero(self.is_open)
        losses = [self.folders[k].fold(self.r[k]) for k in ks]
        orders = [self.lottery.Q[np.flatnonzero(self.is_kept[k])] for k in ks[:-1]]
        sizes = np.array([*map(self._size, ks.tolist(), losses)])
        cost = -(np.array([loss.rest for loss in losses]) @ self.lottery.Q).ravel()
        return Model(losses, cost, orders, self._gaps()[ks[:-1]], sizes)

    def advance(self, model: Model, optimum: Point, is_exact: bool) -> None:
        """Move to the model's optimum, and settle the runs for which it is the whole program's."""
        ks, runs, lines = np.flatnonzero(self.is_open), self._runs(), model.by_line(optimum.u)
        is_linked = np.bincount(runs)[runs] > 1  # the others are at their own optimum already
        self.moved[ks] += is_linked[ks, None] * model.moves(optimum)
        np.matmul(-self.moved, self.lottery.Q.T, out=self.r)
        self.r += self.first_r
        is_wrong, kept = np.zeros(len(runs), bool), [*map(np.flatnonzero, self.is_kept[ks[:-1]])]
        for k, loss, u, scale in zip(ks.tolist(), model.losses, lines, model.scales, strict=False):
            is_wrong[k] = not (self._unfold(k, loss, u, scale) <= SOLVED * model.width or is_exact)
        for k, rows, u in zip(ks.tolist(), kept, lines[len(ks) :], strict=False):
            self.dual[len(runs) + k, rows] = u
        self.widen(is_wrong, _GROWTH)
        is_wrong[:-1] |= self._keep_broken_orders()
        runs = self._runs()
        self.is_open = np.isin(runs, runs[is_wrong])
        if not self.is_open[ks].all():
            self._balance(model, ks, kept, optimum.u)

    def _unfold(self, k: int, loss: Folded, u: Floats, scale: float) -> float:
        """Find one quantile's dual values. Returns how far they disagree with its residuals."""
        folder, tau, dual, r = self.folders[k], self.taus[k], self.dual[k], self.r[k]
        weights, is_sampled = loss.weights * loss.factors, loss.factors > 1
        slopes = np.where(u <= (tau - 1) * weights, tau - 1, u / weights)
        slopes[u >= tau * weights] = tau
        assumed = np.where(is_sampled, tau - (loss.r <= 0), slopes)
        dual[:] = loss.rest
        dual[loss.members] = assumed[loss.groups] * self.lottery.weights[loss.members]
        slopes_now = folder.slopes(r)
        rows = np.flatnonzero(slopes_now != dual)
        noise = _ROUNDING * (np.abs(self.first_r[k, rows]) + self.spread)
        gap = np.abs(slopes_now[rows] - dual[rows]) @ (np.abs(r[rows]) - noise).clip(0.0)
        return float(gap / scale + np.abs(slopes - assumed) @ weights)

    def _balance(self, model: Model, ks: Indices, kept: list[Indices], u: Floats) -> None:
        """Let the free rows take up the imbalance that rounding has left on X itself."""
        lines, weights = np.append(ks, len(self.taus) + ks[:-1]), self.lottery.weights
        design, program = JointDesign(self.X, len(ks)), model.program
        imbalance = design.exact_imbalance(self.dual[lines].ravel(), np.zeros(design.shape[1]))
        imbalance = (imbalance.reshape(len(ks), -1) @ self.T).ravel()
        move = model.step.solve(np.zeros(len(u)), 0.0, -imbalance)
        changes = model.by_line(move.u * ((program.low < u) & (u < program.high)))
        for k, loss, du in zip(ks, model.losses, changes, strict=False):
            self.dual[k, loss.members] += (du / loss.weights)[loss.groups] * weights[loss.members]
        for line, rows, du in zip(lines[len(ks) :], kept, changes[len(ks) :], strict=True):
            self.dual[line, rows] += du

    def _keep_broken_orders(self) -> Mask:
        """Keep the worst orders of each line that has a broken one. Returns which lines do."""
        Q, lengths, is_first = self.lottery.Q, self.lottery.lengths, self.lottery.is_first
        noise = _ROUNDING * (np.linalg.norm(self.moved, axis=1) + self.spread)
        number, gaps = _ORDERS * (Q.shape[1] + 2), self._gaps()
        is_broken = np.zeros(len(gaps), bool)
        for k, falls in enumerate(-gaps @ Q.T):
            if falls.max() > 0:
                falls -= (noise[k] + noise[k + 1]) * lengths
                falls[self.is_kept[k] | ~is_first] = -np.inf
                if falls.max() > 0:
                    worst = np.argpartition(falls, -min(number, len(falls)))[-number:]
                    self.is_kept[k, worst[is_first[worst]]] = is_broken[k] = True
        return is_broken

    def _gaps(self) -> Floats:
        """How far each quantile is from the one before it."""
        return self.first_gaps + np.diff(self.moved, axis=0)

    def _runs(self) -> Indices:
        """For each quantile, the number of its run."""
        return np.append(0, np.cumsum(~self.is_kept.any(axis=1)))

    def _size(self, k: int, loss: Folded) -> float:
        """That of a typical residual in one quantile's model."""
        r = np.abs(loss.r)
        return typical(r[r > self.folders[k].noise]) or self.spread
