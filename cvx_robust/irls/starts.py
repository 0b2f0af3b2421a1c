"""Starting points, and the search among them for the high-breakdown criteria."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvx_robust.irls.batch import MAX_ITER, SCALE, TOL, Batch, design_of, iterate
from cvx_robust.irls.linear_model import Design, Rule
from cvx_robust.numerics.arrays import Floats, Indices, is_sparse
from cvx_robust.numerics.compiling import allocating_kernel, kernel
from cvx_robust.numerics.implicit import formed, squared_lengths
from cvx_robust.numerics.linear import add_multiple, clip, dot
from cvx_robust.numerics.loss_formulas import HUBER, SKIP
from cvx_robust.numerics.order import order_statistics, spread_indices
from cvx_robust.problems.scales import FIXED, MAD, Scale

LEAST_SQUARES = Rule(SKIP, (1.0, 1.0, 1.0), Scale(FIXED))  # with a scale of infinity
_NEARLY_LAD = Rule(HUBER, (0.5, 0.5, 0.5), Scale(MAD))

_TYPICAL = 3.0  # rows within this many robust spreads in every column are not leverage points
_FAR = 15.0  # times the average leverage
_FEW = 5  # columns up to which the elemental starts are sure to include a clean one


class Level(NamedTuple):
    """A stage of the search: the best `candidates` take up to `steps` on this many `rows`."""

    rows: int
    candidates: int
    steps: int
    tol: float


def least_squares(design: Design, Y: Floats) -> Batch:
    """Least squares, by one reweighting step and a second for its rounding."""
    batch = Batch.starting_at(np.zeros((len(Y), 1, design.Qt.shape[0])), math.inf)
    return Batch.starting_at(iterate(design, Y, LEAST_SQUARES, batch, 1, 0.0, False).b)


def tame_least_squares(design: Design, Y: Floats) -> Batch:
    """Least squares with the responses beyond 100 MADs pulled in, so that none can ruin it."""
    tamed = np.empty(Y.shape)
    _winsorise(Y, tamed)
    if is_sparse(design.Qt):
        return least_squares(design, tamed)
    tamed *= 1 / Y.shape[1] if design.equal else design.weights / design.weights.sum()
    return Batch((design.Qt @ tamed.T).T[:, None].copy(), np.zeros((len(Y), 1, 4)))


def search(
    design: Design,
    Y: Floats,
    rule_for: Callable[[Design], Rule],
    outlyingness: Floats,
    seed: int,
    n_starts: int,
    max_iter: int = MAX_ITER,
    finalists: int = 1,
    tol: float = TOL,
) -> Batch:
    """Minimise a rule's criterion from many starts (after Rousseeuw and Van Driessen).

    All starts take two steps on a small sample, and fewer and fewer go on to larger ones. Beside
    the elemental starts stand two near-LAD fits, one of them blind to leverage points: with many
    columns, no random set of p rows is free of outliers. Four more lie to the sides of the rows.
    """
    p, n = design.Qt.shape
    small, medium = max(200, 6 * p), max(1500, 15 * p)
    levels = [
        Level(small, n_starts, 2, 1e-3),
        Level(medium, 10 if p < 50 else 3, min(max_iter, 100 if n < 2 * medium else 10), 1e-4),
        Level(10 * medium, 5 if p < 50 else 2, min(max_iter, 40), 1e-3),
    ]
    if n < 2 * levels[-1].rows or len(Y) > 1:  # many passes repay the cost of forming Q
        design = design._replace(Qt=formed(design.Qt))
    leverage = squared_lengths(design.Qt) if n >= 2 * small else np.zeros(n)
    # These chances put about eight rows of each rare category into every sample.
    chance = 8 * leverage * design.weights / design.weights.sum() * (outlyingness <= _TYPICAL)
    batch = None
    for level in levels:
        index = _sample(n, level.rows, chance, seed)
        part, Y_part = (design, Y) if index is None else _subset(design, Y, index)
        if batch is None:
            Q = np.ascontiguousarray(part.Qt.T[part.weights > 0])
            batch = Batch.starting_at(
                _elemental(Q, Y_part.compress(part.weights > 0, 1), n_starts, seed)
            )
        else:
            batch = batch.best(level.candidates)
        if level is levels[1]:
            distance = outlyingness if index is None else outlyingness[index]
            batch = batch.joined(_nearly_lad(part, Y_part, distance))
            if p > _FEW:
                batch = batch.joined(_either_side(part, Y_part))
        iterate(part, Y_part, rule_for(part), batch, level.steps, level.tol, level.steps > 2)
    assert batch is not None
    near = np.flatnonzero(leverage <= _FAR * max(p, 5))
    if n / 2 < len(near) < n:
        batch = iterate(design, Y, rule_for(design), batch.best(finalists), min(max_iter, 15), 1e-3)
        batch = batch.joined(_with_and_without(design, Y, rule_for, near, batch))
    batch = batch.best(finalists)
    return iterate(design, Y, rule_for(design), batch, max_iter, tol)


def sampled(design: Design, Y: Floats) -> tuple[Design, Floats] | None:
    """A sample large enough for a good start, or None where that would save little."""
    p, n = design.Qt.shape
    size = max(2000, 40 * p, n // 40)
    if n < 8 * size or is_sparse(design.Qt) or len(design.prior) + len(design.spread):
        return None
    return _subset(design, Y, spread_indices(n, size))


def default_starts(p: int, categories: int = 0) -> int:
    """Enough that one is clean, but for 1 time in 100,000, with half the rows bad; at most 500.

    Down to half as many serve where the effects of `categories` are settled afterwards.
    """
    needed = math.log(1e-5) / math.log1p(-(0.5 ** min(max(p, 1), 20)))
    count = min(needed, 500, 1e8 / max(p, 1) ** 3) / (1 + min(categories / max(p, 1), 1))
    return int(max(count, 50 if p < 50 else 1))


def elemental_starts(design: Design, y: Floats, count: int, seed: int) -> Floats:
    """Exact fits to `count` random sets of p rows."""
    used = design.weights > 0
    return _elemental(np.ascontiguousarray(design.Qt.T[used]), y[None, used].copy(), count, seed)[0]


def _nearly_lad(design: Design, Y: Floats, outlyingness: Floats) -> Batch:
    central = design._replace(prior=np.maximum(outlyingness / np.median(outlyingness), 1) ** -6.0)
    fits = []
    for part in (design, central):
        batch = Batch.starting_at(np.zeros((len(Y), 1, len(part.Qt))))
        iterate(part, Y, _NEARLY_LAD, batch, 100, 1e-2).state[..., SCALE] = 0.0
        fits.append(batch)
    return fits[0].joined(fits[1])


def _either_side(design: Design, Y: Floats) -> Batch:
    """Least squares and a flat fit, each moved to both quartiles of its residuals.

    One of them lies clear of outliers that all have the same sign.
    """
    b, n = tame_least_squares(design, Y).b, Y.shape[1]
    b = np.concatenate([b, np.zeros_like(b)], axis=1)
    quartiles = np.sort(Y[:, None] - b @ design.Qt)[..., [n // 4, 3 * n // 4], None]
    ones = design.Qt @ design.weights / design.weights.sum()
    return Batch.starting_at((b[:, :, None] + quartiles * ones).reshape(len(Y), 4, -1))


def _with_and_without(
    design: Design, Y: Floats, rule_for: Callable[[Design], Rule], near: Indices, batch: Batch
) -> Batch:
    """Variants of the best fit, drawn to the far rows and freed from them.

    Optima that differ in a few far rows are told apart only on all rows.
    """
    part, Y_part = _subset(design, Y, near)
    freed = iterate(part, Y_part, rule_for(part), batch.best(1), 15, 1e-3)
    drawn = iterate(design, Y, _NEARLY_LAD, batch.best(1), 5, 1e-2)
    return iterate(design, Y, rule_for(design), freed.joined(drawn), 15, 1e-3)


def _sample(n: int, size: int, chance: Floats, seed: int) -> Indices | None:
    if n < 2 * size:
        return None
    rare = np.flatnonzero(chance > 3 * size / n)
    rare = rare[np.random.default_rng(seed).random(len(rare)) < chance[rare]]
    return np.union1d((spread_indices(n, size) + seed) % n, rare)


def _subset(design: Design, Y: Floats, index: Indices) -> tuple[Design, Floats]:
    weights = None if design.equal else design.weights[index]
    return design_of(design.Qt.take(index, axis=1), weights), Y.take(index, axis=1)


@kernel
def _winsorise(Y: Floats, out: Floats) -> None:
    stride = (Y.shape[1] >> 9) | 1
    for t in range(len(Y)):
        values, centre, spread = out[t, : (Y.shape[1] + stride - 1) // stride], 0.0, 0.0
        for turn in range(2):
            for i in range(len(values)):
                values[i] = abs(Y[t, i * stride] - centre) if turn else Y[t, i * stride]
            spread = order_statistics(values, values[:0], len(values) / 2)[0]
            centre = centre if turn else spread
        for i in range(Y.shape[1]):
            out[t, i] = clip(Y[t, i], centre - 100 * spread, centre + 100 * spread)


@allocating_kernel
def _elemental(Q: Floats, Y: Floats, count: int, seed: int) -> Floats:
    """Built row by row, passing over dependent rows, so none is singular (Koller and Stahel)."""
    n, p = Q.shape
    b, units, order = np.zeros((len(Y), count, p)), np.empty((p, p)), np.empty(n, np.int64)
    for i in range(n):
        order[i] = i
    state = seed
    for c in range(count):
        rank = 0
        for drawn in range(n if p else 0):
            state = (state * 6364136223846793005 + 1442695040888963407) & 0x7FFFFFFFFFFFFFFF
            pick = drawn + (state >> 31) % (n - drawn)
            order[drawn], order[pick] = order[pick], order[drawn]
            row, unit = Q[order[drawn]], units[rank]
            for j in range(p):
                unit[j] = row[j]
            for k in range(rank):
                add_multiple(unit, -dot(unit, units[k]), units[k])
            length = math.sqrt(dot(unit, unit))
            if length > 1e-7 * math.sqrt(dot(row, row)):
                for j in range(p):
                    unit[j] /= length
                for t in range(len(Y)):
                    add_multiple(b[t, c], (Y[t, order[drawn]] - dot(row, b[t, c])) / length, unit)
                rank += 1
                if rank == p:
                    break
    return b
