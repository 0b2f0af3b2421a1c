"""What a gap is held against: a problem's scale and its rounding; and the words for a result.

Coefficients are optimal if

    gap ≤ accepted + min(rounding, max(bulk/10⁶, harmless)).

`accepted` is a millionth of one typical row's loss, or tol·bulk. The last three are an `Allowance`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.certificates.checker import Loss
from cvx_robust.data.rows import Block
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import EPS, Floats
from cvx_robust.numerics.order import response_spread
from cvx_robust.problems.results import Certificate
from cvx_robust.problems.scales import NORMAL_MAD

NOISE = 16 * EPS  # of its terms: the error that float64 coefficients may leave in a fitted value
LEAST_WIDTH = 4  # times NOISE: the search softens no less, and so its rivals err by as much
GROSS = 1e3  # robust scales, beyond which a row would dominate the objective's size

MATERIAL = 1e-6  # the share of the objective that rounding may excuse
_EXACT = 2 * EPS  # of its terms: a residual that is only the rounding of y and the coefficients
_FINEST = 1e-3  # of the response's spread: what stands in for the scale of an exact fit
_LEAST = 1e-140  # and for the scale of a response of zeros
_WELL_SCALED = 1e-12  # of the response's spread: rounding that no centring would reduce
_NO_OFFSET = 1e-10  # of the response's spread: rounding too fine to hide a clock's jitter
_CLEARLY_EXACT = 1e-6  # of the response's spread: residuals this small show an exact fit
_ORDINARY = 100  # times the typical row's noise: up to it, a row's rounding excuses any gap
_NEARLY = 1e-3  # a relative gap up to which the reason names the tol that would accept it
_LIKELY = 1 / 16  # of the most that rounding can cost: what it does cost a careful solver

ROUNDING = (
    "rounding the coefficients to float64 takes a material share of the objective. Subtract a "
    "typical value from y and from each column with a large offset, before forming powers or "
    "products, and drop fill values that the fit passes through; or give certify a larger tol"
)


class Allowance(NamedTuple):
    """The size of an objective, and what rounding can explain of its gap.

    Attributes
    ----------
    bulk : float
        The best objective found, with each row beyond `GROSS` scales moved in to one scale.
    rounding : float
        The part of the gap that rounding can explain.
    harmless : float
        As much of that as is excused whatever its share of the objective.
    """

    bulk: float
    rounding: float
    harmless: float

    @property
    def excused(self) -> float:
        """The part of a gap that rounding excuses: never a material share of the bulk."""
        return min(self.rounding, max(MATERIAL * self.bulk, self.harmless))


class Yardstick(NamedTuple):
    """The sizes of a problem's typical row, at the best coefficients known.

    Attributes
    ----------
    scale : float
        The robust scale of the residuals, in which distances are given.
    fine_scale : float
        One from their lower quartile, which holds even if most rows are outliers.
    row_loss : float
        The weighted loss of a residual of `fine_scale`.
    noise : float
        The rounding error of a typical fitted value.
    exact : bool
        Whether a quarter of the rows or more fit exactly, so that the scales are stand-ins.
    well_scaled : bool
        Whether `noise` is negligible beside the response, however small the objective is.
    """

    scale: float
    fine_scale: float
    row_loss: float
    noise: float
    exact: bool
    well_scaled: bool

    @classmethod
    def at(cls, loss: Callable[[Floats], Floats], sample: Block, coef: Floats) -> "Yardstick":
        """Measure these rows. Residuals that any fit could make zero do not count."""
        weights = sample.row_weights()
        X, y, _ = sample if sample.weights is None else sample.take(np.flatnonzero(weights))
        sizes, own = np.abs(compensated.residuals(X, y, coef)), abs(X) @ np.abs(coef)
        terms = _ranked(own, 0.5) + _ranked(np.abs(y[y != 0]), 0.1)
        sizes[(own > _ORDINARY * terms) & (sizes <= _EXACT * own)] = 0.0  # a far row on the fit
        sizes = np.sort(sizes)[min(len(coef), len(y) // 2) :]
        spread, quartile = response_spread(y), _ranked(sizes, 0.25)
        # The best coefficients known carry their own error, unless an offset could hide real noise.
        unit = LEAST_WIDTH * NOISE if EPS * terms <= _NO_OFFSET * spread else _EXACT
        exact = quartile <= min(unit * terms, _CLEARLY_EXACT * spread)
        fine = 3 * quartile or NOISE * terms
        if exact:
            missed = sizes[sizes > max(unit, NOISE) * terms]
            others = _ranked(missed, 0.25), _ranked(np.abs(y[y != 0]), 0.5)
            fine = _FINEST * min(spread, *(size or spread for size in others))
        fine = fine or _LEAST
        below, above = loss(np.array([-fine, fine]))
        # Their harmonic mean, since nearly all rows lie on the cheap side of an extreme quantile.
        row_loss = 2 * below * (above / (below + above)) if below else 0.0
        return cls(
            scale=max(min(_ranked(sizes, 0.5) / NORMAL_MAD, GROSS * fine), fine * exact) or fine,
            fine_scale=fine,
            row_loss=float(row_loss * _ranked(weights[weights > 0], 0.5)),
            noise=NOISE * terms,
            exact=exact,
            well_scaled=EPS * terms <= (_CLEARLY_EXACT if exact else _WELL_SCALED) * spread,
        )

    def typical_loss(self, bulk: float) -> float:
        """`row_loss`, unless heavy rows fit so well that all rows together cost less."""
        return self.row_loss if self.exact else min(self.row_loss, bulk)

    def noises(self, terms: Floats) -> tuple[Floats, Floats]:
        """The error of residuals summed from these terms: as far as it is ordinary, and in full."""
        own = NOISE * terms
        return self.noise + np.minimum(own, _ORDINARY * self.noise), self.noise + own

    def bulk(self, loss: Callable[[Floats], Floats], weights: Floats, r: Floats) -> float:
        """Σ weight·loss(r), with gross outliers moved in."""
        return float(weights @ loss(np.where(np.abs(r) > GROSS * self.scale, self.scale, r)))

    def allowance(
        self, bulk: float, loss: Loss, coef: Floats, block: Block, r: Floats, u: Floats
    ) -> Allowance:
        """That of a block's residuals r and dual values u."""
        weights, (ordinary, full) = block.row_weights(), self.noises(abs(block.X) @ np.abs(coef))
        shared = rounding_gaps(loss, r, ordinary)
        # A row far noisier than the typical one excuses its own gap, and no other row's.
        own, noisy = shared.copy(), np.flatnonzero(full > ordinary)
        gaps = np.minimum(rounding_gaps(loss, r[noisy], full[noisy]), loss.gaps(r[noisy], u[noisy]))
        own[noisy] = np.maximum(shared[noisy], gaps)
        return Allowance(bulk, float(weights @ own), float(weights @ shared) * self.well_scaled)


class Findings(NamedTuple):
    """What was proved about some coefficients. The best ones found cost `decrease` less."""

    objective: float
    lower_bound: float
    gap: float
    decrease: float
    distance: float
    allowance: Allowance

    def certificate(self, default: float, tol: float | None, limit: str) -> Certificate:
        """The status and its reason. `limit` says what stops a proof, if rounding does not."""
        size, rounding = max(self.allowance.bulk + self.decrease, self.gap), self.allowance.rounding
        accepted = default if tol is None else tol * size
        tolerance = accepted + self.allowance.excused
        relative_gap = 1.0 if size == np.inf else self.gap / size if size > 0 else 0.0
        status: Any = "unproved"
        if self.gap <= tolerance < np.inf:
            status, reason = "optimal", ""
        elif self.decrease > max(tolerance, _LIKELY * rounding):
            status, reason = "suboptimal", self._beaten(relative_gap)
        else:
            reason = ROUNDING if self.gap <= accepted + rounding else limit
        return Certificate(
            status,
            float(self.objective),
            float(self.lower_bound),
            float(self.gap),
            float(tolerance),
            float(relative_gap),
            float(self.distance),
            reason,
        )

    def _beaten(self, relative_gap: float) -> str:
        how_far = (
            f"other coefficients lower the objective by {self.decrease:.2g}, and their fitted "
            f"values differ by up to {self.distance:.2g} robust scales"
        )
        if relative_gap > _NEARLY:
            return how_far
        enough = 10.0 ** np.ceil(np.log10(1.01 * relative_gap))
        return f"nearly optimal: {how_far}; tol={enough:g} would accept it"


def rounding_gaps(loss: Loss, r: Floats, noise: Floats) -> Floats:
    """Each row's gap that an error of `noise` in its residual can cause.

    That is the error times the change of slope, which is none where the loss is linear.
    """
    width = loss.high - loss.low
    most = np.where(np.isinf(width) & (loss.softness == 0), 0.0, width)  # a bound has no slope
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        lower, upper = (np.nan_to_num(loss.softness * end) for end in (loss.low, loss.high))
        gaps = noise * np.fmin(most, noise / loss.softness)
    return gaps * ((r >= lower - noise) & (r <= upper + noise))


def _ranked(values: Floats, share: float) -> float:
    """The value with this share of the others below it, or 0 if there is none."""
    rank = int(share * len(values))
    return float(np.partition(values, rank)[rank]) if len(values) else 0.0
