"""The reweighting step of an `Absorbed` design, and the search for each level's effect.

Among many short groups some always converge slowly, since few of their rows have curvature. So
each group's effect is first moved to its own optimum, and the step is taken from there.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from cvx_robust.irls.interior.absorbed import AbsorbedStep
from cvx_robust.irls.linear_model import Design, Rule, weigh_rows
from cvx_robust.irls.loop import Ending, reweight
from cvx_robust.numerics.absorbed import Absorbed, sorted_by
from cvx_robust.numerics.arrays import EPS, Floats, Indices
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.loss_formulas import HUBER, LP, SKIP, TUKEY, Constants, huber, skip, tukey
from cvx_robust.numerics.loss_formulas import unit_terms as terms
from cvx_robust.numerics.order import UNWEIGHTED
from cvx_robust.problems.program import typical
from cvx_robust.problems.scales import estimate_scale

_RIDGE = 1e-9  # of an unknown's own weight: it holds a level still whose rows are all rejected
_ROUGH = 1e-3  # the relative error that a step may have
_OLDEST, _STALE = 8, 1.5  # a factorisation serves so many steps, unless a weight has grown so much
_MANY = 100  # levels of the later factors, from which Newton's steps pay
_NEAR = 0.02  # scales: the last step's move of the fitted values, from which they are safe
_LEAST_CURVATURE = 0.1  # of a row's weight, which bounds their length
_UNSEEN = 1e-7  # scales: the most by which the rounding of a few huge effects may stir the others
_SETTLED = 1e-4  # of the loss's constant: a Newton step whose square is negligible
_LONGEST = 0.2  # of that constant: a longer first step could leave for another local optimum
_MOST_STEPS = 60  # for one level, which cover a billion thresholds
_TRIED = 12  # rows of a level from which other effects are sought
_FILL = 1e10  # thresholds: an effect that went so far would lose its digits
_TIE = 1e-9  # of a level's weight: costs that differ by less are equal
_WIDER = 2**0.5  # a second row at up to this many thresholds may be cheaper to keep than to reject


class AbsorbedModel:
    """A model for `loop.reweight`, whose b is the unknowns times the roots of their weights."""

    def __init__(self, A: Absorbed, y: Floats, weights: Floats | None, floor: float) -> None:
        self.A, self.y, self.floor, self.step = A, y, floor, AbsorbedStep(A, _ROUGH)
        given = np.ones(len(y)) if weights is None else np.array(weights)
        self.design = Design(A, given, weights is None, UNWEIGHTED, UNWEIGHTED)
        self.multipliers = UNWEIGHTED if A.multipliers is None else A.multipliers
        shares = A.moments(A.multiplied(given))
        shares[: A.p] = A.multiplied(given, 2).sum()
        self.ridge, self.units = _RIDGE * shares, np.sqrt(shares / given.sum())
        self.typical_y = typical(np.abs(y))

    @contextmanager
    def reweighted(self, **fields: Any) -> Iterator[None]:
        """For a while, with these fields of the `Design`."""
        before, self.design = self.design, self.design._replace(**fields)
        yield
        self.design = before

    def run(
        self, rule: Rule, x: Floats, scale: float, max_iter: int, tol: float, accelerate: bool
    ) -> Ending:
        """`loop.reweight` for the unknowns x."""
        self.rule, self.age, b = rule, _OLDEST, x * self.units
        self.tol, self.moved = tol, np.inf
        ending = reweight(self, b, scale, max_iter, tol, accelerate)
        x[:] = b / self.units
        return ending

    def measure(
        self, b: Floats, scale: float, refresh: bool, change: Floats
    ) -> tuple[float, float, float]:
        """See `loop.reweight`. It also moves the groups' effects in b."""
        A, rule, x, m = self.A, self.rule, b / self.units, self.A.first_group
        r, rounding = A.residuals(self.y, x), self.rounding(x)
        scale = scale or self.scale_of(rule, r, 0.0, rounding)
        if not callable(rule.loss) and scale < np.inf:
            rows = r, self.design.weights, self.multipliers
            _settle(rule.loss, rule.constants, rows, A.starts, max(scale, rounding), x[m:])
            b[m:] = x[m:] * self.units[m:]
        scale, weights = self.scale_of(rule, r, scale, rounding), np.empty(len(r))
        criterion = weigh_rows(self.design, rule, r, scale, weights)
        wanted, self.age = self._curvatures(r, scale, weights), self.age + 1
        if (refresh and self.age > _OLDEST) or (wanted > _STALE * self.step.weights).any():
            self.step.factorise(wanted, self.ridge)
            self.age = 0
        dx, moves = self.step.descent(np.multiply(r, weights, out=r))
        # Along a chain of levels the effects add up each other's errors, and the fit does not.
        given = self.design.weights
        self.moved = math.sqrt(np.einsum("i,i,i", moves, moves, given) / given.sum()) / scale
        is_moving = (np.abs(dx) > 2 * EPS * np.abs(x)) & (self.moved > self.tol or scale == np.inf)
        np.multiply(dx * is_moving, self.units, out=change)
        return scale, criterion, rounding + min(EPS * float(np.linalg.norm(b)), _UNSEEN * scale)

    def _curvatures(self, r: Floats, scale: float, weights: Floats) -> Floats:
        """The rows' weights in the step's matrix: near an optimum of many levels, nearly Newton's.

        Some of those levels always have far less curvature than weight, and would creep.
        """
        rule = self.rule
        if rule.fixed_gram:
            return self.design.weights
        if rule.loss != TUKEY or self.A.n_levels < _MANY or not self.moved < _NEAR:
            return weights
        squares = np.square(np.clip(r / (scale * rule.constants[0]), -0.5, 0.5))
        return weights * np.maximum((1 - 5 * squares) / (1 - squares), _LEAST_CURVATURE)  # ψ′/w

    def rounding(self, x: Floats) -> float:
        """That of a typical residual."""
        slopes = np.abs(x[: self.A.p]) @ self.units[: self.A.p]
        return float(8 * EPS * (self.typical_y + slopes) + self.floor)

    def scale_of(self, rule: Rule, r: Floats, guess: float, floor: float) -> float:
        """The rule's scale of these residuals."""
        weights, spare = self.design.weights, np.empty((2, len(r)))
        return estimate_scale(rule.scale, r, weights, self.design.equal, guess, floor, spare)

    def relocate(self, rule: Rule, x: Floats, scale: float, usual: Floats) -> int:
        """Move each effect to the best of its local optima, and count the moves.

        Among equals, such as either row of a pair, it takes the one nearest to the `usual` value.
        """
        if callable(rule.loss):
            return 0
        A, r, loss = self.A, self.A.residuals(self.y, x), (rule.loss, rule.constants)
        rows, m = (r, self.design.weights, self.multipliers), A.first_group
        count = _relocate(*loss, rows, A.starts, scale, usual[m:], x[m:])
        for codes in A.codes:
            order, starts = sorted_by(codes, codes < A.n_levels)
            own = A.p + codes[order[starts[:-1]]]
            part: Any = tuple(each[order] if len(each) else each for each in rows)
            effects = x[own]
            count += _relocate(*loss, part, starts, scale, usual[own], effects)
            x[own], r[order] = effects, part[0]
        return count


Level = tuple[Floats, Floats, Floats]  # residuals, weights, and multipliers or nothing


@kernel
def _sums(
    kind: int, constants: Constants, rows: Level, first: int, end: int, shift: float, width: float
) -> tuple[float, float, float, float]:
    """Σ ρ, Σ ψ, Σ ψ/r and Σ ψ′ over a level's rows, once its effect has moved by `shift`."""
    (r, weights, multipliers), inverse = rows, 1.0 / width
    cost = pull = weight = curvature = 0.0
    for i in range(np.uint64(first), np.uint64(end)):
        m = multipliers[i] if len(multipliers) else 1.0
        left = r[i] - m * shift
        t = abs(left) * inverse
        if kind == TUKEY:
            found = tukey(t)
        elif kind == HUBER:
            found = huber(t)
        else:
            found = skip(t) if kind == SKIP else terms(kind, t, constants)
        cost += weights[i] * found[0]
        pull += weights[i] * found[1] * m * left
        weight += weights[i] * found[1] * m * m
        curvature += weights[i] * found[2] * m * m
    return cost, pull, weight, curvature


@kernel
def _descend(
    kind: int, constants: Constants, rows: Level, first: int, end: int, shift: float, width: float
) -> float:
    """The nearest optimum from `shift`, by Newton's steps within a bracket."""
    m = rows[2][first] if len(rows[2]) else 1.0
    low, high, longest = -np.inf, np.inf, _LONGEST * width / m
    for _ in range(_MOST_STEPS):
        _, pull, weight, curvature = _sums(kind, constants, rows, first, end, shift, width)
        if not abs(pull) > 16 * EPS * width * (weight / m + rows[1][first] * m):
            break
        plain, before = abs(pull) / weight, shift
        length = min(abs(pull) / curvature if curvature > 0 else np.inf, max(longest, plain))
        low, high = (shift, high) if pull > 0 else (low, shift)
        shift += length if pull > 0 else -length
        if shift != before and not low < shift < high:
            shift = (low + high) / 2
        if abs(shift - before) * m < _SETTLED * width:
            break
        longest *= 1.5
    return shift


@kernel
def _move(rows: Level, first: int, end: int, shift: float) -> None:
    for i in range(np.uint64(first), np.uint64(end)):
        rows[0][i] -= shift * (rows[2][i] if len(rows[2]) else 1.0)


@kernel
def _settle(
    kind: int, constants: Constants, rows: Level, starts: Indices, scale: float, effects: Floats
) -> None:
    width = scale if kind == LP else scale * constants[0]
    for g in range(len(effects)):
        shift = _descend(kind, constants, rows, starts[g], starts[g + 1], 0.0, width)
        _move(rows, starts[g], starts[g + 1], shift)
        effects[g] += shift


@kernel
def _relocate(
    kind: int,
    constants: Constants,
    rows: Level,
    starts: Indices,
    scale: float,
    usual: Floats,
    effects: Floats,
) -> int:
    """The rivals start at a row that has lost half of its weight, or from a wider loss."""
    (r, weights, multipliers), width, count = rows, scale * constants[0], 0
    for g in range(len(effects)):
        first, end = starts[g], starts[g + 1]
        level, wanted = (kind, constants, rows, first, end), usual[g] - effects[g]
        best = here = _descend(*level, 0.0, width)
        least, tie = _sums(*level, best, width)[0], _TIE * weights[first] * (end - first)
        for i in range(first - 1, end, (end - first) // _TRIED + 1):
            m = multipliers[max(i, first)] if len(multipliers) else 1.0
            if i < first:
                start = _descend(*level, here, _WIDER * width)
            elif 0.5 * width < abs(r[i] - m * here) < _FILL * width:
                start = r[i] / m
            else:
                continue
            shift = _descend(*level, start, width)
            cost = _sums(*level, shift, width)[0]
            is_nearer = cost <= least + tie and abs(shift - wanted) < abs(best - wanted)
            if abs(shift - best) * m > 0.01 * width and (cost < least - tie or is_nearer):
                best, least = shift, cost
        _move(rows, first, end, best)
        effects[g] += best
        count += best != here
    return count
