"""How each method fits a curve."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cvx_robust.data.validation import number_in
from cvx_robust.estimators.estimates import Score
from cvx_robust.estimators.methods.convex import HUBER, L1, SQUARE, BasisPursuit
from cvx_robust.estimators.methods.m_estimation import M
from cvx_robust.estimators.methods.thresholding import HardThreshold
from cvx_robust.estimators.nonlinear.curves import Curve
from cvx_robust.estimators.nonlinear.search import thresholding
from cvx_robust.estimators.nonlinear.steps import Linearised, Reweighted, Steps
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems import scales
from cvx_robust.solving.thresholds import default_threshold, least_scale


class Plan(NamedTuple):
    """A method's steps, estimating equations and settings, and its scale if that was given."""

    steps: Steps
    score: Score
    settings: dict[str, Any]
    scale: float | None = None


def _least_squares(method: Any, curve: Curve, start: Floats) -> Plan:
    return Plan(Reweighted(curve, None, scales.named("std", SQUARE, curve.dof)), Score(SQUARE), {})


def _least_absolute(method: Any, curve: Curve, start: Floats) -> Plan:
    return Plan(Linearised(curve, None), Score(L1), {})


def _basis_pursuit(method: BasisPursuit, curve: Curve, start: Floats) -> Plan:
    lam = method.lam
    if lam is None:
        lam = default_threshold(curve, Linearised(curve, None).run(start, 0.0, 100).coef)
        lam = max(lam, HUBER.c * curve.least_scale)  # LAD ties with most low counts
    lam = number_in(lam, "lam")
    # A lam as small as rounding error would only push an exact fit off its rows.
    steps = Linearised(curve, lam if lam > 2 * least_scale(curve) else None)
    return Plan(steps, Score(HUBER), {"lam": lam})


def _thresholded(method: HardThreshold, curve: Curve, start: Floats) -> Plan:
    known = method.sigma is not None
    loss, _ = thresholding(curve, method.unit_loss, known)
    steps = Reweighted(curve, loss, scales.Scale(scales.FIXED))
    return Plan(steps, Score(loss), {"sigma": method.sigma} if known else {}, method.sigma)


def _m_estimate(method: M, curve: Curve, start: Floats) -> Plan:
    score = Score(method.checked_loss())
    if score.is_l1:
        return _least_absolute(method, curve, start)
    scale = method.checked_scale()
    steps = Reweighted(curve, score.loss, scales.named(scale, score.loss, curve.dof))
    settings = {"loss": score.loss, "scale": scale}
    return Plan(steps, score, settings, None if isinstance(scale, str) else scale)


class CurveMethod(NamedTuple):
    """What makes the plan, and the options of the linear method that a curve takes too."""

    plan: Callable[[Any, Curve, Floats], Plan]
    options: tuple[str, ...] = ()


CURVE_METHODS = {
    "ols": CurveMethod(_least_squares),
    "lad": CurveMethod(_least_absolute),
    "bpdn": CurveMethod(_basis_pursuit, ("lam",)),
    "ht": CurveMethod(_thresholded, ("sigma",)),
    "rm": CurveMethod(_thresholded, ("sigma",)),
    "m": CurveMethod(_m_estimate, ("loss", "c", "efficiency", "scale")),
}
