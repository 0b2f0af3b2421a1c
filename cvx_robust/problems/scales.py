"""Robust scales of residuals."""

import math
from typing import NamedTuple

import numpy as np

from cvx_robust.data.rows import Rows
from cvx_robust.losses import Loss
from cvx_robust.numerics.arrays import Floats, Matrix
from cvx_robust.numerics.compiling import kernel
from cvx_robust.numerics.linear import clip
from cvx_robust.numerics.loss_formulas import HUBER, tukey
from cvx_robust.numerics.order import order_statistics, window_mean

FIXED, MAD, MAD_CENTERED, STD, PROPOSAL2, BISQUARE, INLIERS, TRIMMED = range(8)

NORMAL_MAD = 0.6744897501960817  # the median of |Z|
BISQUARE_C = 1.54764  # gives the M-scale 50% breakdown, consistent at the normal distribution
FADE = 0.1  # a hard edge at c would give neighbouring fixed points, so it spans c·(1 ± FADE)

_POINTS = 8  # that stand for a rounding interval
LEAST_IN_STEPS = 0.45  # so that no cutoff rejects the values next to the fit


class Scale(NamedTuple):
    """A rule for the scale s of residuals r with weights w.

    - FIXED: s stays as it is.
    - MAD, MAD_CENTERED: median |r|, or median |r − median r|, over 0.67449.
    - STD: Σ w·r² = target·s².
    - PROPOSAL2: Σ w·min(r², c²s²) = target·s².
    - BISQUARE: Σ w·χ(r/s) = target, with χ Tukey's loss rising to 1 at c.
    - INLIERS: Σ w·r² = (Σ w − lost)·target·s², with w fading to 0 around |r| = c·s.
    - TRIMMED: s is the largest |r| among the best rows of total weight `target`.

    A median is the mean over a `width` of the weight, which keeps it continuous in the weights.
    It leaves out the best rows, up to a share `skipped` of the weight.
    With a `step`, each residual is spread evenly over an interval of that length.
    """

    rule: int
    c: float = 0.0
    target: float = 0.0
    lost: float = 0.0
    width: float = 0.0
    step: float = 0.0
    skipped: float = 0.0

    def on(self, rows: Rows, step: float = 0.0) -> "Scale":
        """The rule for these rows, whose responses are rounded to `step` if that is not 0."""
        rule = self
        if step and self.rule in (MAD, MAD_CENTERED):  # the smooth scale of the same breakdown
            rule = Scale(BISQUARE, BISQUARE_C, self.target / 2, step=step)
        elif step and self.rule not in (FIXED, STD, TRIMMED):
            rule = self._replace(step=step)
        if rows.weights is rows.counts or rule.rule in (FIXED, STD, INLIERS, TRIMMED):
            return rule
        # Without this, a fit through a few rows that hold half of the weight would have no scale.
        overfitted = rows.overfitted_share
        if rule.rule in (MAD, MAD_CENTERED):
            return rule._replace(width=rows.mean_weight, skipped=overfitted)
        return rule._replace(target=rule.target * (1 - overfitted))


def normal_moments_within(c: float) -> tuple[float, float]:
    """P(|Z| ≤ c) and E[Z²; |Z| ≤ c] for a standard normal Z."""
    inside = math.erf(c / math.sqrt(2))
    return inside, inside - c * math.sqrt(2 / math.pi) * math.exp(-c * c / 2)


def inliers(c: float, lost: float) -> Scale:
    """The scale of the rows within c scales, consistent at the normal distribution."""
    edges = [normal_moments_within(c * (1 + FADE * node)) for node in (-(3**-0.5), 3**-0.5)]
    inside, squares = map(sum, zip(*edges, strict=True))
    return Scale(INLIERS, c, squares / inside, lost)


def named(scale: str | float, loss: Loss, dof: float) -> Scale:
    """The rule of "mad", "mad-centered", "std", "proposal2" or a fixed number."""
    if scale != "proposal2":
        rules: dict[str | float, int] = {"mad": MAD, "mad-centered": MAD_CENTERED, "std": STD}
        return Scale(rules.get(scale, FIXED), 0.0, dof)
    c = loss.c if loss.kind == HUBER else 1.345
    inside, squares = normal_moments_within(c)
    return Scale(PROPOSAL2, c, dof * (squares + c * c * (1 - inside)))


def estimate(scale: Scale, r: Floats, weights: Floats | None, guess: float = 0.0) -> float:
    """`estimate_scale` for callers without work space."""
    equal, spare = weights is None, np.empty((2, len(r)))
    shares = np.ones(len(r)) if equal else np.array(weights)
    return estimate_scale(scale, np.array(r), shares, equal, guess, 1e-150, spare)


def residual_scale(rows: Rows, residuals: Matrix, rank: float | None = None) -> float:
    """The MAD of the residuals beyond the p smallest, or `rank`, which a fit can make zero."""
    n = rows.n_observations
    left = (1 - (rows.p if rank is None else rank) / n) * (1 - rows.overfitted_share)
    share = min(1 - left / 2, 1 - 0.25 / n)
    return rows.quantile(abs(residuals), share, rows.mean_weight) / NORMAL_MAD


def rounded_scale(r: Floats, weights: Floats | None, step: float) -> float:
    """A scale of 50% breakdown for the residuals of responses that are rounded to `step`."""
    total = len(r) if weights is None else weights.sum()
    return estimate(Scale(BISQUARE, BISQUARE_C, total / 2, step=step), r, weights, step)


@kernel
def scale_sums(scale: Scale, r: Floats, weights: Floats, s: float) -> tuple[float, float]:
    """The two sums over rows from which `next_scale` improves s."""
    count, first, second = _POINTS if scale.step else 1, 0.0, 0.0
    for k in range(count):
        sums = _shifted_sums(scale, r, scale.step * ((k + 0.5) / count - 0.5), weights, s)
        first, second = first + sums[0] / count, second + sums[1] / count
    return first, second


@kernel
def _shifted_sums(
    scale: Scale, r: Floats, shift: float, weights: Floats, s: float
) -> tuple[float, float]:
    first = second = 0.0
    if scale.rule == BISQUARE:
        inverse = 1.0 / (scale.c * s)
        for i in range(len(r)):
            t = min(abs(r[i] + shift) * inverse, 1.0)
            rho, weight, _ = tukey(t)
            first += weights[i] * 6.0 * rho
            second += weights[i] * 6.0 * weight * t * t
        return first, second
    limit = np.inf if scale.rule == STD else scale.c * s
    fading = scale.rule == INLIERS
    for i in range(len(r)):
        size = abs(r[i] + shift)
        inside = clip(0.5 + (1 - size / limit) / (2 * FADE), 0.0, 1.0) if fading else size <= limit
        first += weights[i] * inside * size * size
        second += weights[i] * (inside if fading else 1.0 - inside)
    return first, second


@kernel
def next_scale(scale: Scale, s: float, first: float, second: float) -> float:
    """A Newton step on the rule's equation."""
    least = LEAST_IN_STEPS * scale.step
    if scale.rule == BISQUARE:
        change = (first - scale.target) / max(second, 1e-300)
        return max(s * math.exp(min(max(change, -1.0), 1.0)), least)
    if scale.rule == INLIERS:
        room = (second - scale.lost) * scale.target
    else:
        room = scale.target - second * scale.c * scale.c
    return max(math.sqrt(first / room) if room > 0 else 4 * s, least)


@kernel
def _ranked(
    scale: Scale, r: Floats, weights: Floats, centre: float, signed: int, spare: Floats
) -> float:
    """The rule's order statistic of r if it is `signed`, and else of |r − centre|."""
    values, shares = spare[0], spare[1, : len(weights)]
    total = 0.0 if len(weights) else float(len(r))
    for i in range(len(weights)):
        shares[i] = weights[i]
        total += weights[i]
    for i in range(len(r)):
        values[i] = r[i] if signed else abs(r[i] - centre)
    if scale.rule == TRIMMED:
        return order_statistics(values, shares, scale.target)[0]
    width = min(scale.width, total) if len(weights) else 0.0
    start = min(total * (1 + scale.skipped) / 2, total - width / 2) - width / 2
    low, high = order_statistics(values, shares, start)
    if not width:
        return (low + high) / 2

    for i in range(len(r)):  # the selection has overwritten them
        values[i] = r[i] if signed else abs(r[i] - centre)
    return window_mean(values, weights, high, start + width, width)


@kernel
def estimate_scale(
    scale: Scale, r: Floats, weights: Floats, equal: bool, s: float, floor: float, spare: Floats
) -> float:
    """The rule's scale, at least `floor`, from the guess s or, if that is 0, from the MAD.

    `equal` says that all weights are 1, and `spare` is work space of shape (2, N).
    """
    rule = scale.rule
    if rule == FIXED:
        return max(s, floor)
    by_rank = rule in (MAD, MAD_CENTERED, TRIMMED)
    if by_rank or s == 0:
        centre = 0.0
        for signed in range(rule == MAD_CENTERED, -1, -1):
            centre = _ranked(scale, r, weights[: 0 if equal else len(r)], centre, signed, spare)
        s = max(centre if rule == TRIMMED else centre / NORMAL_MAD, floor)
    small, large = 0.0, np.inf
    for _ in range(0 if by_rank else 1000):
        first, second = scale_sums(scale, r, weights, s)
        better = max(next_scale(scale, s, first, second), floor)
        if abs(better - s) <= (1e-7 if rule == BISQUARE else 1e-13) * s:
            return better  # Newton's error is the square of its step
        small, large = (s, large) if better > s else (small, s)
        if rule == BISQUARE and not small < better < large:
            better = math.sqrt(small) * math.sqrt(large)
        s = better
    return s


def universal_threshold(n: float) -> float:
    """√(2 log N), which the largest of N standard normal values seldom exceeds."""
    return math.sqrt(2 * math.log(n))


def outlier_cutoff(n: float) -> float:
    """The universal threshold, but at least 2.5."""
    return max(2.5, universal_threshold(n))


def small_sample_cutoff(z: float, n: float, p: int) -> float:
    """Student's quantile with the normal tail of z, times the average error of a prediction."""
    dof = max(n - p, 3)
    return math.sqrt(dof * math.expm1(z * z * (dof - 1.5) / (dof - 1) ** 2) * (1 + p / n))
