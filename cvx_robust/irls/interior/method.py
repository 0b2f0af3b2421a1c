"""Mehrotra's predictor-corrector method for a sum of terms.

With r = target − A·x, a point is optimal if Aᵀu = cost and, for each row,

    r − softness·u = w − z,    z·(u − low) = w·(high − u) = 0,    z, w ≥ 0,

where z and w are how far the residual lies beyond the row's lower and upper kink. The method asks
the two products to equal μ, and lets μ fall. Newton's step for that is weighted least squares, with

    D = 1/max(softness + z/(u − low) + w/(high − u), δ).

So it is a reweighting: a row at a kink gets a large weight, and an outlier a small one. δ keeps the
weight of an equation finite. It slows the change of u, and does not move the optimum.

The slacks u − low and high − u are variables of their own, since u cannot hold their digits. An
infinite end has an infinite slack, and no excess.
"""

import math

import numpy as np

from cvx_robust.irls.interior import ends
from cvx_robust.irls.interior.steps import Step
from cvx_robust.numerics.arrays import Floats, Indices, Mask
from cvx_robust.numerics.linear import add_multiple
from cvx_robust.problems.program import Program, typical

_TO_THE_END = (0.99, 0.9995)  # how much of the way to an end a step may go: at first, and at last
_EQUATION = 1e6  # the weight of an equation, over that of a loss at its kink
_RIDGE, _LEAST_RIDGE = 1e-4, 1e-9  # of μ, which keeps x from running off along a flat ray
_TRUSTED = 1 / 3  # the predicted step's length from which its second order counts in full
_EQUAL_STEPS = 0.9  # the length from which the primal and the dual step are made equal
_SHARPER = 1e8  # the factor on the weight of a row whose piece is taken as known
_FINEST = 1e-12  # of the level: a μ below which steps may follow rounding
_AT_KINK = 1e-10  # of its terms: a residual that an earlier run meant to be zero


class InteriorPoint:
    """The iterate. Line 0 of `slack` and `excess` is for the lower ends, and line 1 for the upper.

    Attributes
    ----------
    scale : float
        The distance to the optimum that is expected, in the program's units.
    level : float
        What a move of that length typically costs: the unit of μ.
    gap : float
        The sum of the products, whose mean is μ.
    left : float
        The share of the gap that the predicted step would leave.
    """

    def __init__(
        self, program: Program, step: Step, start: Floats, least_scale: float = 0.0
    ) -> None:
        self.program, self.step, self.x = program, step, start.copy()
        self.r, self.best_x = program.target.copy(), start
        if start.any():
            self.r = program.A.exact_residuals(program.target, start)
        self.scale = max(_expected_distance(program, start, self.r), least_scale)
        reach = self.scale * program.units.rows
        mu, self.level = _levels(program, reach, self.scale)
        self.u, self.weights = np.empty(len(reach)), np.empty(len(reach))
        self.slack, self.excess = np.empty((2, 2, len(reach)))
        ranges = program.low, program.high, program.softness
        self._n_ends = ends.centre(self.r, reach, ranges, mu, self.u, self.slack, self.excess)
        self.gap, self._is_factorised = mu * self._n_ends, False

    @property
    def mu(self) -> float:
        """The mean product."""
        return self.gap / max(self._n_ends, 1)

    def factorise(self) -> None:
        """With this point's weights, unless that is the step's factorisation already."""
        if not self._is_factorised:
            gives = self.level / self.scale, self.mu / _EQUATION, self.level / self.step.stiffest
            state = self.u, self.slack, self.excess, self.program.softness, self.program.units.rows
            ends.weigh(*state, gives, self.weights)
            self.step.factorise(self.weights, self._ridge())
            self._is_factorised = True

    def predict(self) -> Floats:
        """The du of the step that would make μ zero."""
        self.factorise()
        predicted = self.step.solve(self._wanted(), self.u, self.program.cost).u
        primal_rate, dual_rate, first, second = ends.rates(self.slack, self.excess, predicted)
        primal, dual = _lengths(primal_rate, dual_rate, share=1.0)
        change = dual * first - primal * (self.gap + first) - primal * dual * (first + second)
        self.left = max(1 + change / self.gap, 0.0) if self.gap else 0.0
        self._trust = min(min(primal, dual) / _TRUSTED, 1.0)
        return predicted

    def advance(self, predicted: Floats) -> None:
        """Correct the predicted step towards the central path, and go as far as the ends allow."""
        target, g, aims = (
            self.mu * min(self.left, 1.0) ** 3,
            self._wanted(),
            np.empty_like(self.slack),
        )
        ends.aim(self.slack, self.excess, predicted, target, self._trust, aims, g)
        move = self.step.solve(g, self.u, self.program.cost)
        fastest = ends.excess_changes(self.slack, self.excess, move.u, aims)
        share = min(max(_TO_THE_END[0], 1 - self.left), _TO_THE_END[1])
        primal, dual = _lengths(*fastest, share=share)
        self.x = self.x.copy()  # the old one may be `best_x`
        add_multiple(self.x, primal, move.x)
        add_multiple(self.r, -primal, move.fitted)
        add_multiple(self.u, dual, move.u)
        self.gap = ends.move_ends(self.slack, self.excess, move.u, aims, primal, dual)
        self._is_factorised = False

    def remember(self) -> None:
        """Hold this x as `best_x`, unless it may be the result of rounding."""
        if self.mu > _FINEST * self.level or not self._n_ends:
            self.best_x = self.x

    def _wanted(self) -> Floats:
        """r − softness·u."""
        g = self.program.softness * self.u
        return np.subtract(self.r, g, out=g)

    def _ridge(self) -> Floats:
        pull = max(_RIDGE * min(self.mu, self.level), _LEAST_RIDGE * self.level) / self.scale**2
        return pull / np.square(self.program.units.columns)

    def sharpen(self, softer: Mask, stiffer: Indices) -> None:
        """Factorise with far smaller and far larger weights for these rows, until `factorise`."""
        np.divide(self.weights, _SHARPER, out=self.weights, where=softer)
        gentle = self.level / self.scale / self.program.units.rows[stiffer]
        least = self.level / self.step.stiffest / (gentle * (gentle + np.abs(self.u[stiffer])))
        most = 1 / np.maximum(self.program.softness[stiffer], least)
        self.weights[stiffer] = np.minimum(_SHARPER * self.weights[stiffer], most)
        self.step.factorise(self.weights, self._ridge())
        self._is_factorised = False


def _lengths(primal_rate: float, dual_rate: float, share: float) -> tuple[float, float]:
    """The steps that go this share of the way to the nearest end, but no more than 1."""
    primal, dual = share / max(primal_rate, share), share / max(dual_rate, share)
    both = min(primal, dual)  # unequal steps leave a part of r − softness·u unmet
    return (both, both) if both > _EQUAL_STEPS else (primal, dual)


def _expected_distance(program: Program, x: Floats, r: Floats) -> float:
    """That to a typical row's kink, or to those rows that cannot be left behind as outliers."""
    units, usual = program.units.rows, program.typical_target
    if x.any():
        is_apart = np.abs(r) > _AT_KINK * program.A.terms(x)
        usual = program.typical_distance(r * is_apart) or usual
    broken = (program.violations(r) / units[program.constraints]).max(initial=0.0)
    squares = np.isinf(np.where(r > 0, program.high, program.low)) & ~program.is_constraint
    stiffness = 1 / program.softness[squares]
    mean_square = stiffness @ r[squares] ** 2 / (stiffness @ units[squares] ** 2 or 1.0)
    return max(usual, float(broken), math.sqrt(mean_square))


def _levels(program: Program, reach: Floats, scale: float) -> tuple[float, float]:
    """The mean and the typical cost of a move by `reach`: the first μ, and its unit."""
    with np.errstate(divide="ignore"):
        slopes = np.minimum(program.rows.half_width, reach / program.softness)
    costs = np.append(slopes * reach, np.abs(program.cost) * scale * program.units.columns)
    costs = costs[(costs > 0) & (costs < np.inf)]
    return (float(costs.mean()), typical(costs, 0.25)) if len(costs) else (1.0, 1.0)
