"""The losses of M-estimation, as functions of the standardised residual u = r/scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.validation import number_in, one_of
from cvx_robust.numerics import loss_formulas as formulas
from cvx_robust.numerics.arrays import Floats


class _Family(NamedTuple):
    kind: int
    c: float  # for 95% efficiency at the normal distribution
    convex: bool


_FAMILIES = {
    "huber": _Family(formulas.HUBER, 1.345, True),
    "fair": _Family(formulas.FAIR, 1.39978, True),
    "lp": _Family(formulas.LP, 1.57878, True),
    "l1": _Family(formulas.LP, 1.0, True),
    "cauchy": _Family(formulas.CAUCHY, 2.38495, False),
    "welsch": _Family(formulas.WELSCH, 2.98464, False),
    "tukey": _Family(formulas.TUKEY, 4.685061, False),
    "geman-mcclure": _Family(formulas.GEMAN_MCCLURE, 3.78742, False),
    "hampel": _Family(formulas.HAMPEL, 1.35217, False),
    "andrews": _Family(formulas.ANDREWS, 1.33871, False),
}
NAMES = tuple(_FAMILIES)

_HAMPEL_KNOTS = (3.5 / 1.5, 8 / 1.5)  # the second and third, over the first, as in robustbase


@dataclass(frozen=True)
class Loss:
    """A loss ρ with its tuning constant. Make one with `get` or `custom`.

    Every method takes a number or an array. Except for Lp and L1, ρ(u) ≈ u²/2 near zero.

    Attributes
    ----------
    name : str
    c : float
        The tuning constant: for "lp" the power, and for "hampel" the first knot.
    convex : bool
    """

    name: str
    c: float
    convex: bool
    kind: int = -1
    knots: tuple[float, float] = _HAMPEL_KNOTS

    @property
    def constants(self) -> formulas.Constants:
        """The constants as the compiled formulas take them."""
        return self.c, self.c * self.knots[0], self.c * self.knots[1]

    def rho(self, u: Any) -> Floats:
        """The loss ρ(u)."""
        return formulas.evaluated(self.kind, self.constants, formulas.RHO, u)

    def weight(self, u: Any) -> Floats:
        """The IRLS weight ψ(u)/u."""
        return formulas.evaluated(self.kind, self.constants, formulas.WEIGHT, u)

    def psi(self, u: Any) -> Floats:
        """The influence ψ(u) = ρ′(u)."""
        return self.weight(u) * u

    def psi_prime(self, u: Any) -> Floats:
        """The curvature ψ′(u)."""
        return formulas.evaluated(self.kind, self.constants, formulas.CURVATURE, u)

    def efficiency(self) -> float:
        """The efficiency at the normal distribution, (E Z·ψ(Z))² / E ψ(Z)²."""
        u = (np.arange(200_000) + 0.5) * 5e-5
        density, psi = np.exp(-u * u / 2), self.psi(u)
        return float((density @ (u * psi)) ** 2 / (density @ psi**2 * density.sum()))

    def with_efficiency(self, efficiency: float) -> "Loss":
        """The same loss with the constant that gives this efficiency."""
        from scipy.optimize import brentq

        efficiency = number_in(efficiency, "efficiency", 0.0, 1.0)
        span = (1.0, 2.0) if self.kind == formulas.LP else (1e-2, 1e3)
        least, most = (replace(self, c=c).efficiency() for c in span)
        if not least < efficiency < most:
            raise ValueError(
                f"the {self.name} loss has efficiencies from {least:.3f} to {most:.3f}, "
                f"not {efficiency}"
            )
        c = brentq(lambda c: replace(self, c=c).efficiency() - efficiency, *span)
        return replace(self, c=c)

    def __repr__(self) -> str:
        return self.name if self.name == "l1" else f"{self.name}(c={self.c:.5g})"


@dataclass(frozen=True, repr=False)
class _CustomLoss(Loss):
    unit_rho: Callable[[Floats], Floats] = np.square
    unit_psi: Callable[[Floats], Floats] = np.square

    def rho(self, u: Any) -> Floats:
        return self.c**2 * self.unit_rho(np.divide(u, self.c))

    def weight(self, u: Any) -> Floats:
        t = np.maximum(np.abs(u) / self.c, 1e-8)
        return self.unit_psi(t) / t

    def psi_prime(self, u: Any) -> Floats:
        t, half = np.divide(u, self.c), 1e-6
        return (self.unit_psi(t + half) - self.unit_psi(t - half)) / (2 * half)


def get(loss: str | Loss, c: Any = None, efficiency: float | None = None) -> Loss:
    """A loss by name, with its constant given, derived from an efficiency, or set for 95%.

    With t = |u|/c, the weights ψ(u)/u are:

    - "huber": min(1, 1/t)
    - "fair": 1/(1 + t)
    - "lp": |u|^(c − 2), for a power c from 1 to 2
    - "l1": 1/|u|
    - "cauchy": 1/(1 + t²)
    - "welsch": exp(−t²)
    - "tukey": max(0, 1 − t²)²
    - "geman-mcclure": 1/(1 + t²)²
    - "hampel": ψ rises to c, is flat to 2.33c and falls to zero at 5.33c; or give three knots
    - "andrews": sin(t)/t up to t = π

    Examples
    --------
    >>> get("tukey", efficiency=0.85)
    tukey(c=3.4437)
    >>> get("huber", c=2.0).psi([1.0, 5.0])
    array([1., 2.])
    """
    if not isinstance(loss, Loss):
        family = _FAMILIES[one_of(loss, "loss", NAMES)]
        loss = Loss(loss, family.c, family.convex, family.kind)
    if c is None and efficiency is None:
        return loss
    if loss.name == "l1" or (c is not None and efficiency is not None):
        raise ValueError(
            Message(
                "give ",
                Keyword("c"),
                " or ",
                Keyword("efficiency"),
                ", not both; the l1 loss takes neither",
            )
        )
    if efficiency is not None:
        return loss.with_efficiency(efficiency)
    if loss.kind == formulas.HAMPEL and np.shape(c) == (3,):
        if not 0 < c[0] <= c[1] < c[2] < math.inf:
            raise ValueError(f"Hampel's knots must be positive and increasing, not {c!r}")
        return replace(loss, c=float(c[0]), knots=(c[1] / c[0], c[2] / c[0]))
    c = number_in(c, "c")
    if loss.kind == formulas.LP and not 1 <= c <= 2:
        raise ValueError(
            Message(Keyword("c"), f", the power of the lp loss, must be from 1 to 2, not {c}")
        )
    return get("l1") if loss.kind == formulas.LP and c == 1 else replace(loss, c=c)


def custom(
    rho: Callable[[Floats], Floats], psi: Callable[[Floats], Floats], name: str = "custom"
) -> Loss:
    """Your own symmetric loss, from NumPy functions for ρ and ψ = ρ′ at c = 1.

    The weight ψ(u)/u must not grow with |u|, or reweighting need not descend.

    Examples
    --------
    >>> log_cosh = custom(lambda t: np.logaddexp(t, -t) - np.log(2), np.tanh, "log-cosh")
    >>> get(log_cosh, efficiency=0.95)
    log-cosh(c=1.2047)
    """
    t = np.geomspace(1e-2, 50, 200)
    slope, values = (rho(t * 1.000001) - rho(t * 0.999999)) / (2e-6 * t), psi(t)
    if not np.allclose(slope, values, rtol=1e-3, atol=1e-4 * np.abs(values).max()):
        raise ValueError("psi is not the derivative of rho")
    if not np.allclose(psi(-t), -values):
        raise ValueError("the loss must be symmetric: psi(-t) = -psi(t)")
    if values.min() < 0 or (np.diff(values / t) > 1e-9 * values[0] / t[0]).any():
        raise ValueError("the weight psi(t)/t must not be negative, nor grow with |t|")
    convex = bool((np.diff(values) >= -1e-12 * values.max()).all())
    return _CustomLoss(name, 1.0, convex, unit_rho=rho, unit_psi=psi)
