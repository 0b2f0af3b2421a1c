"""What a gap is held against: a problem's scale and its rounding; and the words for a result."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data.rows import Block
from cvx_robust.numerics import compensated
from cvx_robust.numerics.arrays import EPS, Floats
from cvx_robust.numerics.order import response_spread
from cvx_robust.problems.results import Certificate
from cvx_robust.problems.scales import NORMAL_MAD

NOISE = 16 * EPS  # of its terms: the error that float64 coefficients may leave in a fitted value
GROSS = 1e3  # robust scales, beyond which a row would swamp the objective's size

_MATERIAL = 1e-6  # the share of the objective that rounding may excuse
_EXACT = 2 * EPS  # of its terms: a residual that is only the rounding of y and the coefficients
_FINEST = 1e-3  # of the response's spread: what stands in for the scale of an exact fit
_LEAST = 1e-140  # and for the scale of a response of zeros
_WELL_SCALED = 1e-12  # of the response's spread: rounding that no centring would reduce
_CLEARLY_EXACT = 1e-6  # of the response's spread: residuals this small show an exact fit
_LIKELY = 1 / 16  # of the most that rounding can cost: what it does cost a careful solver

ROUNDING = (
    "rounding the coefficients to float64 takes a material share of the objective. Subtract a "
    "typical value from y and from each column with a large offset, before forming powers or "
    "products, and drop fill values that the fit passes through; or give certify a larger tol"
)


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
        sizes = np.sort(np.abs(compensated.residuals(X, y, coef)))
        sizes = sizes[min(len(coef), len(y) // 2) :]
        terms = _ranked(abs(X) @ np.abs(coef), 0.5) + _ranked(np.abs(y[y != 0]), 0.1)
        spread, quartile = response_spread(y), _ranked(sizes, 0.25)
        # The best coefficients known carry their own error, unless an offset could hide real noise.
        well_scaled = EPS * terms <= _WELL_SCALED * spread
        exact = quartile <= min((NOISE if well_scaled else _EXACT) * terms, _CLEARLY_EXACT * spread)
        fine = 3 * quartile or NOISE * terms
        if exact:
            fine = _FINEST * min(spread, _ranked(sizes[sizes > NOISE * terms], 0.25) or spread)
        fine = fine or _LEAST
        below, above = loss(np.array([-fine, fine]))
        # Their harmonic mean, since nearly all rows lie on the cheap side of an extreme quantile.
        row_loss = 2 * below * (above / (below + above)) if below else 0.0
        return cls(
            max(min(_ranked(sizes, 0.5) / NORMAL_MAD, GROSS * fine), fine * exact) or fine,
            fine,
            float(row_loss * _ranked(weights[weights > 0], 0.5)),
            NOISE * terms,
            exact,
            well_scaled or (exact and EPS * terms <= _CLEARLY_EXACT * spread),
        )


class Findings(NamedTuple):
    """What was proved about some coefficients.

    Attributes
    ----------
    decrease : float
        How much lower the objective of the best coefficients found is.
    bulk : float
        The objective there, with each row beyond `GROSS` scales moved in to one scale.
    rounding : float
        The part of the gap that rounding can explain.
    harmless : float
        As much of that as is excused whatever its share of the objective.
    """

    objective: float
    lower_bound: float
    gap: float
    decrease: float
    distance: float
    bulk: float
    rounding: float
    harmless: float

    def certificate(
        self, default: float, tol: float | None, limit: str, **more: Any
    ) -> Certificate:
        """The status and its reason. `limit` says what stops a proof, if rounding does not."""
        size = max(self.bulk + self.decrease, self.gap)
        accepted = default if tol is None else tol * size
        tolerance = accepted + excused(self.rounding, self.bulk, self.harmless)
        relative_gap = self.gap / size if size > 0 else 0.0
        status: Any = "unproved"
        if self.gap <= tolerance:
            status, reason = "optimal", ""
        elif self.decrease > max(tolerance, _LIKELY * self.rounding):
            status, reason = "suboptimal", self._beaten(relative_gap)
        else:
            reason = ROUNDING if self.gap <= accepted + self.rounding else limit
        figures = self.objective, self.lower_bound, self.gap, tolerance, relative_gap, self.distance
        return Certificate(status, *map(float, figures), reason=reason, **more)  # type: ignore[arg-type,misc]

    def _beaten(self, relative_gap: float) -> str:
        how_far = (
            f"other coefficients lower the objective by {self.decrease:.2g}, and their fitted "
            f"values differ by up to {self.distance:.2g} robust scales"
        )
        if relative_gap > 1e-3:
            return how_far
        enough = 10.0 ** np.ceil(np.log10(1.01 * relative_gap))
        return f"nearly optimal: {how_far}; tol={enough:g} would accept it"


def excused(rounding: float, bulk: float, harmless: float) -> float:
    """The part of a gap that rounding excuses: never a material share of the objective's bulk."""
    return min(rounding, max(_MATERIAL * bulk, harmless))


def _ranked(values: Floats, share: float) -> float:
    """The value with this share of the others below it, or 0 if there is none."""
    rank = int(share * len(values))
    return float(np.partition(values, rank)[rank]) if len(values) else 0.0
