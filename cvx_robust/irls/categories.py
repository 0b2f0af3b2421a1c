"""The categories in a design, and a search that settles the effect of each.

Random starts take a category's effect from one of its rows, and reweighting cannot carry it to
another cluster of them. With many categories, no start is right in all.
"""

from typing import NamedTuple

import numpy as np

from cvx_robust.irls.batch import CRITERION, SCALE, Batch, iterate
from cvx_robust.irls.linear_model import Design, Rule
from cvx_robust.numerics.arrays import Floats, Indices, Mask
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.implicit import formed
from cvx_robust.numerics.loss_formulas import tukey
from cvx_robust.numerics.order import spread_indices

_ROWS = 100  # of a category, among which its other effects are sought
_RIVAL = 3.0  # rows by which another effect may fit worse, and still be tried
_TRIALS = 12  # other effects tried in a round
_ROUNDS = 12
_WORK = 3e8  # N·p² up to which all trials are made


class Category(NamedTuple):
    """The `rows` that an indicator column marks, or with `is_reference` that none of several do.

    `values` is that column, or for a reference level the intercept's.
    """

    columns: tuple[int, ...]
    is_reference: bool
    rows: Indices
    values: Floats


def categories_of(X: Floats) -> list[Category]:
    """Those of the 0/1 columns. Neighbours that share no row are the levels of one factor."""
    sample = X[:: len(X) // 200 + 1]
    if sample.all():
        return []
    # Rows may have been divided by their noise levels, and then so has the first column.
    zero = sample == 0
    plain = (zero | (sample == 1) | (sample == sample[:, :1])).all(axis=0)
    columns = np.flatnonzero(plain & zero.any(axis=0))
    if not len(columns):
        return []
    marks, has_constant = (X != 0)[:, columns].T, not zero[:, 0].any()
    factors: list[tuple[list[int], Mask]] = []
    found = []
    for j, marked in zip(columns.tolist(), np.ascontiguousarray(marks), strict=True):
        if not factors or (factors[-1][1] & marked).any():
            factors.append(([], np.zeros(len(X), bool)))
        factors[-1][0].append(j)
        factors[-1][1][:] |= marked
        found.append(Category((j,), False, np.flatnonzero(marked), X[:, j]))
    for levels, taken in factors if has_constant else ():
        found.append(Category(tuple(levels), True, np.flatnonzero(~taken), X[:, 0]))
    return [each for each in found if len(each.rows)]


def settled(
    design: Design,
    Y: Floats,
    rule: Rule,
    batch: Batch,
    categories: list[Category],
    far: Floats,
    limits: tuple[int, float],
) -> Batch:
    """The best fit of each response, once no other effect of a category leads to a better one.

    `far` is each row's outlyingness, and `limits` are the result's iterations and tolerance.
    """
    design = design._replace(Qt=formed(design.Qt))
    (p, n), chosen = design.Qt.shape, [_some(len(each.rows)) for each in categories]
    pairs = list(zip(categories, chosen, strict=True))
    index = np.concatenate([each.rows[some] for each, some in pairs])
    moves = np.concatenate([each.values[each.rows[some]] for each, some in pairs])
    ends, directions = np.cumsum([len(some) for some in chosen]), None
    Q, sizes = design.Qt[:, index], np.array([len(each.rows) for each in categories])
    weights = design.weights[index] / design.weights.mean()
    trials = int(min(_TRIALS, len(categories), _WORK / (n * p * p + 1)))
    shifts, losses = np.empty((2, len(Y), len(categories)))
    for _ in range(_ROUNDS):
        b, state = batch.b[:, 0], batch.state[:, 0]
        widths = 1.55 * state[:, SCALE]
        _other_effects(Y[:, index] - b @ Q, moves, weights, ends, widths, shifts, losses)
        losses *= sizes / np.diff(ends, prepend=0)
        if not (losses < _RIVAL).any():
            break
        directions = _directions(design, categories, far) if directions is None else directions
        order = losses.argsort(axis=1)[:, :trials]
        singles = np.take_along_axis(shifts * (losses < _RIVAL), order, 1)
        together = (shifts * (losses < 0)) @ directions
        steps = np.concatenate([together[:, None], singles[..., None] * directions[order]], axis=1)
        steps = steps[:, steps.any(axis=(0, 2))]
        if not steps.size:
            break
        tried = Batch.starting_at(b[:, None] + steps, state[:, None, SCALE])
        tried = iterate(design, Y, rule, tried, min(limits[0], 30), 2e-3).best(1)
        better = tried.state[:, 0, CRITERION] < (1 - 1e-5) * state[:, CRITERION]
        if not better.any():
            break
        tried = iterate(design, Y, rule, tried, *limits)
        batch.b[better], batch.state[better] = tried.b[better], tried.state[better]
    return batch


def _directions(design: Design, categories: list[Category], far: Floats) -> Floats:
    """For each category, the b whose fitted values mark its rows. `far` rows count less."""
    weighted = design.Qt * (design.weights / far**2)
    marks = [weighted[:, each.rows] @ each.values[each.rows] for each in categories]
    return np.linalg.lstsq(weighted @ design.Qt.T, np.array(marks).T)[0].T


def _some(size: int) -> Indices:
    return np.arange(size) if size <= _ROWS else spread_indices(size, _ROWS)


@kernel
def _other_effects(
    R: Floats,
    moves: Floats,
    weights: Floats,
    ends: Indices,
    widths: Floats,
    shifts: Floats,
    losses: Floats,
) -> None:
    """For each response and category, the best shift onto a row that is now rejected, and its loss.

    The loss is the rise in the sum of Tukey's ρ, which is 1 for a rejected row.
    """
    for t in range(len(R)):
        r, inverse = R[t], 1.0 / widths[t]
        for k in range(len(ends)):
            start = ends[k - 1] if k else 0
            shifts[t, k], losses[t, k] = 0.0, np.inf
            for onto in range(start, ends[k]):
                if abs(r[onto]) * inverse < 0.7 or weights[onto] == 0 or moves[onto] == 0:
                    continue
                shift, loss = r[onto] / moves[onto], 0.0
                for i in range(start, ends[k]):
                    after = tukey((r[i] - shift * moves[i]) * inverse)[0]
                    loss += 6.0 * weights[i] * (after - tukey(r[i] * inverse)[0])
                if loss < losses[t, k]:
                    shifts[t, k], losses[t, k] = shift, loss
