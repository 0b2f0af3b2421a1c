"""What a method hands to `Fit`: estimates for one or many responses, and how they weigh rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.data.rows import Rows
from cvx_robust.irls.batch import CONVERGED, N_ITER, SCALE, Batch
from cvx_robust.irls.categories import Category
from cvx_robust.losses import Loss
from cvx_robust.numerics.arrays import Floats, Indices, Mask
from cvx_robust.numerics.whitening import Basis

if TYPE_CHECKING:
    from cvx_robust.estimators.methods.base import Method


@dataclass(slots=True, eq=False)
class Score:
    """The estimating equations: Σ weights·prior·loss.weight(r/(scale·spread))·r·x = 0.

    `prior` and `spread` are None where they are 1.
    """

    loss: Loss
    prior: Floats | None = None
    spread: Floats | None = None
    tau: float = 0.5

    @property
    def is_plain(self) -> bool:
        """Whether all rows enter alike."""
        return self.prior is None and self.spread is None

    @property
    def is_l1(self) -> bool:
        """Whether the loss is that of a quantile, which needs no scale and has no ψ′."""
        return self.loss.name == "l1"

    def factors(self) -> tuple[Any, Any]:
        """`prior` and `spread`, with 1 for None."""
        return (
            1.0 if self.prior is None else self.prior,
            1.0 if self.spread is None else self.spread,
        )

    def loss_weights(self, rows: Rows) -> Floats:
        """What multiplies each ρ(r/(scale·spread)) in the sum whose gradient the equations are."""
        prior, spread = self.factors()
        return rows.whole().row_weights() * prior * spread**2


@dataclass(slots=True, eq=False)
class Estimates:
    """The arrays have one entry, or row, for each response.

    Attributes
    ----------
    settings : the options in force, as the summary shows them.
    scale : NaN where it is to be taken from the residuals when asked for.
    parameter : the lam or k of each response.
    flagged : the outliers, where they do not follow from the final residuals.
    s_coef : the S-estimate that gave the scale.
    step : the step to which the scale takes y as rounded, or 0.
    categories : those of the design, if the method has looked for them.
    cause : what kept a fit from converging, if more iterations would not help.
    """

    method: "Method"
    score: Score
    settings: dict[str, Any]
    coef: Floats
    scale: Floats
    converged: Mask
    n_iter: Indices
    collinear: Sequence[Sequence[int]]
    parameter: Floats | None = None
    flagged: Mask | None = None
    s_coef: Floats | None = None
    step: Floats | None = None
    categories: list[Category] | None = None
    cause: str = ""

    @classmethod
    def of_batch(
        cls, method: "Method", score: Score, settings: dict[str, Any], batch: Batch, basis: Basis
    ) -> "Estimates":
        """Those of each response's first candidate in a finished batch."""
        coef, state = basis.T.dot(batch.b[:, 0].T).T, batch.state[:, 0].T
        converged, n_iter = state[CONVERGED] > 0, state[N_ITER].astype(np.intp)
        return cls(
            method, score, settings, coef, state[SCALE], converged, n_iter, basis.collinear()
        )

    def put(self, index: int, single: "Estimates") -> None:
        """Overwrite the entries of one response."""
        self.cause = self.cause or single.cause
        for name in _PER_RESPONSE:
            if getattr(self, name) is not None and getattr(single, name) is not None:
                getattr(self, name)[index] = getattr(single, name)[0]


_PER_RESPONSE = ("coef", "scale", "converged", "n_iter", "parameter", "flagged", "s_coef", "step")


def joined(parts: Sequence[Estimates]) -> Estimates:
    """The estimates of several groups of responses as one."""
    if len(parts) == 1:
        return parts[0]
    present = [name for name in _PER_RESPONSE if getattr(parts[0], name) is not None]
    arrays: Any = {name: np.concatenate([getattr(p, name) for p in parts]) for name in present}
    return replace(parts[0], **arrays)
