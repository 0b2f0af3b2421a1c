"""The reweighting step of a linear model whose rows are in memory."""

from typing import Any, NamedTuple

import numpy as np

from cvx_robust.irls.step import CholeskyStep, few_changed
from cvx_robust.losses import Loss
from cvx_robust.numerics.arrays import EPS, Floats, Matrix
from cvx_robust.numerics.compiling import compiled_as, inlined, inlined_methods, kernel
from cvx_robust.numerics.linear import (
    back_substitute,
    dot,
    multiply,
)
from cvx_robust.numerics.loss_formulas import SKIP, WEIGHT, Constants, evaluate
from cvx_robust.numerics.order import order_statistics
from cvx_robust.problems.scales import BISQUARE, TRIMMED, Scale, estimate_scale

_REMOTE = 1e6  # times the squared move of a typical row: that of a remote one
_UNSEEN = 1e-8  # in scales: a remote row's move that does not matter
_UNMOVED = 1e-5  # of a direction's length: a row that it moves by rounding alone
_FEW_ROWS = 500  # under which a Gram matrix is summed afresh, as an update saves nothing


class Rule(NamedTuple):
    """How residuals become weights.

    `loss` is a kind of `loss_formulas`, or for a custom loss its weight function. With
    `fixed_gram`, steps use XᵀX in place of XᵀWX: the scheme of modified residuals.
    """

    loss: Any
    constants: Constants
    scale: Scale
    fixed_gram: bool = False


def rule_of(loss: Loss, scale: Scale, fixed_gram: bool = False) -> Rule:
    """The rule of a built-in or custom loss."""
    return Rule(loss.kind if loss.kind >= 0 else loss.weight, loss.constants, scale, fixed_gram)


class Design(NamedTuple):
    """Whitened rows. A row weighs weights·prior·w(r/(scale·spread)).

    Only `weights` count in the scale; `equal` says that they are all 1. `prior` and `spread` are
    empty when they are all 1.
    """

    Qt: Matrix
    weights: Floats
    equal: bool
    prior: Floats
    spread: Floats


@inlined
def rounding_error(b: Floats, floor: float) -> float:
    """The rounding error of a fitted value, below which no scale means anything."""
    return 4 * EPS * np.sqrt(len(b) * dot(b, b)) + floor


def _weigh_built_in(loss: int, constants: Constants, u: Floats) -> None:
    evaluate(loss, constants, WEIGHT, u, u)


@compiled_as(_weigh_built_in)
def weigh(loss: Any, constants: Constants, u: Floats) -> None:
    """Overwrite the standardised residuals with their weights."""
    if callable(loss):
        u[:] = loss(u)
    else:
        _weigh_built_in(loss, constants, u)


@kernel
def _subtract_from(y: Floats, values: Floats) -> None:
    for i in range(len(y)):
        values[i] = y[i] - values[i]


@kernel
def _standardise(r: Floats, scale: float, spread: Floats, out: Floats) -> None:
    inverse = 1.0 / scale
    for i in range(len(r)):
        out[i] = r[i] * inverse
    for i in range(len(spread)):
        out[i] /= spread[i]


@kernel
def _trim(r: Floats, weights: Floats, cutoff: float, target: float, out: Floats) -> float:
    """Keep the best rows, of total weight `target`; returns their sum of squares."""
    total = squares = 0.0
    for i in range(len(r)):
        out[i] = weights[i] if abs(r[i]) <= cutoff else 0.0
        total += out[i]
        squares += out[i] * r[i] * r[i]
    for i in range(len(r) if total > target else 0):
        if abs(r[i]) == cutoff:
            excess = min(out[i], total - target)
            out[i] -= excess
            total -= excess
            squares -= excess * cutoff * cutoff
    return squares


@kernel
def _unweighted_direction(factor: Floats, direction: Floats) -> None:
    """A direction that moves no row of nonzero weight: a category has lost all its rows."""
    p, found = len(direction), False
    for j in range(p):
        direction[j] = 0.0
    for j in range(p):
        if factor[j, p] and not found:
            found = True
            for m in range(j):
                direction[m] = -factor[j, m]
            back_substitute(factor, direction[:j])
            direction[j] = 1.0


@kernel
def _reach_a_row(r: Floats, move: Floats, weights: Floats, step: Floats) -> bool:
    """Stretch the step to the median of the rows that it moves, which costs the others nothing."""
    least, count = _UNMOVED * np.sqrt(dot(step, step)), 0
    for i in range(len(r)):
        if abs(move[i]) > least and weights[i] > 0:
            move[count] = r[i] / move[i]
            count += 1
    length = order_statistics(move[:count], move[:0], count / 2)[0] if count else 0.0
    for j in range(len(step)):
        step[j] *= length
    return length != 0


@inlined
def weigh_rows(design: Design, rule: Rule, r: Floats, scale: float, weights: Floats) -> float:
    """Write each row's weight. Returns the criterion that the rule minimises, or 0."""
    if rule.scale.rule == TRIMMED:
        return _trim(r, design.weights, scale, rule.scale.target, weights)
    _standardise(r, scale, design.spread, weights)
    weigh(rule.loss, rule.constants, weights)
    multiply(weights, design.weights)
    multiply(weights, design.prior)
    return scale if rule.scale.rule == BISQUARE else 0.0


@inlined_methods
class LinearModel(NamedTuple):
    """A design, a response and a rule, with work space. The scale stays above `floor`."""

    design: Design
    y: Floats
    rule: Rule
    floor: float
    step: CholeskyStep
    table: Floats
    descent: Floats

    def measure(
        self, b: Floats, scale: float, refresh: bool, change: Floats
    ) -> tuple[float, float, float]:
        """See `loop.reweight`."""
        design, rule, step = self.design, self.rule, self.step
        r, weights, spare = self.table[0], self.table[1], self.table[2:]
        step.fitted(b, r)
        _subtract_from(self.y, r)
        rounding = rounding_error(b, self.floor)
        scale = estimate_scale(rule.scale, r, design.weights, design.equal, scale, rounding, spare)
        criterion = weigh_rows(design, rule, r, scale, weights)

        wanted = design.weights if rule.fixed_gram else weights
        first = step.held[0] < 0
        # With weights of 0 and 1, an up-to-date Gram matrix makes the step exact.
        refresh = refresh or (rule.loss == SKIP and few_changed(wanted, step.held))
        if first or (refresh and not rule.fixed_gram):
            is_flat = step.factorise(wanted, first | (len(r) < _FEW_ROWS), spare[:0], np.inf) > 0
            if is_flat:
                _unweighted_direction(step.factor, change)
                step.fitted(change, spare[0])
                if _reach_a_row(r, spare[0], design.weights, change):
                    return scale, criterion, rounding
        multiply(r, weights)
        step.moments(r, self.descent)
        step.solve(self.descent, change)
        # A step that is tiny for the others can still move a remote row far, and is not the last.
        moved = dot(self.descent, change) * step.factor[0, 0] ** 2 if len(change) else 0.0
        unseen = _UNSEEN * scale + 100 * rounding
        unsettled = moved > _REMOTE * dot(change, change) + unseen**2
        return scale, criterion, -np.inf if unsettled else rounding
