"""What a method hands to `Fit`: estimates for one or many responses, and how they weigh rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from cvx_robust.irls.categories import Category
from cvx_robust.losses import Loss
from cvx_robust.numerics.arrays import Floats, Indices, Mask

CovarianceKind = Literal["ols", "huber", "sandwich", "s-scale", "kept", "quantile"]


@dataclass(slots=True, eq=False)
class Score:
    """The estimating equations: Σ weights·prior·loss.weight(r/(scale·spread))·r·x = 0.

    `prior` and `spread` are None where they are 1. `flags` says that the rows beyond the loss's
    constant are the outliers, as the estimator itself has it.
    """

    loss: Loss
    covariance: CovarianceKind
    prior: Floats | None = None
    spread: Floats | None = None
    tau: float = 0.5
    flags: bool = False


@dataclass(slots=True, eq=False)
class Estimates:
    """The arrays have one entry, or row, for each response.

    Attributes
    ----------
    scale : NaN where it is to be taken from the residuals when asked for.
    settings : the options in force, as the summary shows them and the exact twin needs them.
    parameter : the lam or k of each response.
    flagged : the outliers, where they do not follow from the final residuals.
    s_coef : the S-estimate that gave the scale.
    step : the step to which the scale takes y as rounded, or 0.
    categories : those of the design, if the method has looked for them.
    """

    coef: Floats
    scale: Floats
    converged: Mask
    n_iter: Indices
    collinear: Sequence[Sequence[int]]
    score: Score
    settings: dict[str, Any] = field(default_factory=dict)
    parameter: Floats | None = None
    flagged: Mask | None = None
    s_coef: Floats | None = None
    step: Floats | None = None
    categories: list[Category] | None = None

    def put(self, index: int, single: "Estimates") -> None:
        """Overwrite the entries of one response."""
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
