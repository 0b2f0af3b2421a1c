"""Where a curve's robust fit starts: the best of several fits, and the noise that goes with it."""

import math
from collections.abc import Iterator
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from cvx_robust import losses
from cvx_robust.data import rounding, validation
from cvx_robust.estimators import noise as noises
from cvx_robust.estimators.limits import LEAST_DIVISOR
from cvx_robust.estimators.noise import Judged, Noise, Residuals, Tail
from cvx_robust.estimators.nonlinear.curves import Curve
from cvx_robust.estimators.nonlinear.least_squares import (
    RCOND,
    Trial,
    descend,
    levenberg_marquardt,
    linear_reach,
    rms,
)
from cvx_robust.estimators.nonlinear.steps import Reached, Reweighted
from cvx_robust.estimators.nonlinear.stretches import rejected_stretch
from cvx_robust.estimators.thresholding import SCALE_WINDOW, SKIP, threshold_rule
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.order import quantile
from cvx_robust.problems import scales
from cvx_robust.problems.scales import universal_threshold

_FIXED = scales.Scale(scales.FIXED)
_APPROACHES = losses.get("huber"), losses.get("geman-mcclure", 2)  # two ways from p0 to a start
_ROUGH_ITER = 30
_ROUGH_TOL = 1e-2  # scales: a start only has to tell the rows apart
_ROUNDS = 8  # of fitting the curve and its noise in turn
_GENTLE = 2  # of those rounds, in which no row is rejected yet
_DRAWS = 300  # sets of rows for a linearised search, and the rows that it looks at
_WILD = 1e3  # median residuals at p0
_COST = attrgetter("cost")


class Start(NamedTuple):
    """A fit and its scale. If the `noise` is uneven, the curve has been divided by it."""

    curve: Curve
    coef: Floats
    scale: float = 0.0
    noise: Noise | None = None


def thresholding(
    curve: Curve, loss: losses.Loss, known: bool = False, widest: float = math.inf
) -> tuple[losses.Loss, scales.Scale]:
    """`threshold_rule` for the curve's rows, at up to `widest` standard deviations."""
    n = curve.n_observations
    z = min(universal_threshold(max(n, 3)), widest)
    return threshold_rule(loss, n, curve.p, curve.mean_weight, known, z)


def search(curve: Curve, p0: Floats, n_starts: int, rng: Any, may_grow: bool) -> Start:
    """The best hard-thresholded fit. Its noise is constant unless the evidence is clear."""
    count = validation.whole_number(n_starts, "n_starts", 0)
    random = np.random.default_rng(validation.seed_from(rng))
    even = _finished(curve, _best_of_many(curve, p0, count, random))
    if not may_grow:
        return even
    evidence, better = _Evidence(curve), None
    step = curve.coarse_step(even.coef, even.scale)
    if step or _is_suspect(even, p0, evidence):
        better = _likelier_fit(even, p0, evidence, random)
    if better is not None and not better.noise.is_even:
        divided, scale = _divided(curve, better.coef, better.noise)
        return Start(divided.changed(least_scale=scale), better.coef, scale, better.noise)
    if step:
        curve = curve.changed(step=step, least_scale=scales.LEAST_IN_STEPS * step)
        return start_near(curve, (better or even).coef)
    if better is None:
        return even
    if even.scale <= evidence.least:  # it has collapsed on ties, as it would again
        return start_near(curve.changed(least_scale=better.noise.level(0.0)), better.coef)
    found = start_near(curve, better.coef)
    return found if found.scale <= 1.5 * even.scale else even


def start_near(curve: Curve, coef: Floats) -> Start:
    """The hard-thresholded fit to which `coef` leads."""
    return _finished(curve, _settled(curve, coef))


def _settled(curve: Curve, coef: Floats) -> Reached:
    r = curve.linearised(coef, rough=True).r
    scale = max(scales.residual_scale(curve, r), curve.least_scale)
    return _narrow(curve).run(coef, scale, _ROUGH_ITER, _ROUGH_TOL)


def _finished(curve: Curve, found: Reached) -> Start:
    reached = _narrow(curve).run(found.coef, found.scale, 100)
    return Start(curve, reached.coef, reached.scale)


def _narrow(curve: Curve) -> Reweighted:
    loss, rule = thresholding(curve, SKIP, widest=SCALE_WINDOW)
    return Reweighted(curve, loss, rule)


def _best_of_many(curve: Curve, p0: Floats, count: int, random: np.random.Generator) -> Reached:
    """Fits are compared by Σ min(r², threshold²), not by their best half.

    Half of a decay or of a peak is flat, and any curve fits that.
    """
    loss, weights = thresholding(curve, SKIP)[0], curve.whole().row_weights() / curve.mean_weight

    def cost(r: Floats, scale: float) -> float:
        return 2 * float(weights @ loss.rho(r / scale))

    mad = scales.Scale(scales.MAD, target=curve.total_weight)
    found = []
    for approach in _APPROACHES:
        rough = Reweighted(curve, approach, mad).run(p0, 0.0, _ROUGH_ITER, _ROUGH_TOL)
        found.append(_settled(curve, rough.coef))
    scale, drawn = min(each.scale for each in found), []
    for coef, values in _fits_to_few_rows(curve, p0, count, random):
        r = curve.y - values
        drawn.append((scales.residual_scale(curve, r), cost(r, 3 * scale), coef))
    drawn.sort(key=itemgetter(0))  # the best by each measure goes on
    drawn[1:] = sorted(drawn[1:], key=itemgetter(1))
    found += [_settled(curve, coef) for _, _, coef in drawn[:2]]
    scale = min(each.scale for each in found)
    costs = np.array([cost(curve.residuals(each.coef), scale) for each in found])
    # Of equal fits, such as aliases of a sinusoid, the first has strayed least from p0.
    return found[int(np.argmax(costs <= costs.min() + 1))]


def _fits_to_few_rows(
    curve: Curve, p0: Floats, count: int, random: np.random.Generator
) -> Iterator[Trial]:
    """Least squares from p0 on random sets of p + 1 rows, some of which hold no outlier."""
    point, used = curve.linearised(p0), np.flatnonzero(curve.whole().row_weights())
    # A set with a wild response would only drive f to wild parameters.
    r, wild = point.r, _WILD * curve.quantile(np.abs(point.r), 0.5)
    size = min(curve.p + 1, len(used))
    sets = [random.choice(used, size, replace=False) for _ in range(count)]
    sets = [rows for rows in sets if abs(r[rows]).max() <= wild]
    if not sets:
        return
    equal, drawn = np.full(size, 1 / size), np.bincount(np.ravel(sets), minlength=curve.n)
    typical = quantile(np.array([rms(r[rows], equal) for rows in sets]), 0.5)
    reach = linear_reach(curve, point, drawn / drawn.sum(), typical)
    point = point._replace(rough=True)
    for rows in sets:
        yield levenberg_marquardt(curve, point, rows, r[rows], equal, reach, 5)


class _Candidate(NamedTuple):
    """A fit with the noise that suits it best, and the cost of both."""

    coef: Floats
    noise: Noise
    cost: float
    even_cost: float


class _Evidence:
    """The residuals of a curve, as the noise models take them."""

    def __init__(self, curve: Curve) -> None:
        self.curve, self.counts = curve, curve.sample_counts(curve.n)
        self.used, self.charge = self.counts > 0, noises.charge(self.counts.sum())
        step = rounding.resolution_of(curve.recorded[self.used], self.counts[self.used])
        step /= 1.0 if curve.sigma is None else curve.quantile(curve.sigma, 0.5)
        error = rounding.RELATIVE_ERROR * curve.quantile(np.abs(curve.y), 0.5)
        self.least = max(scales.LEAST_IN_STEPS * step, error)
        self.tail: Tail | None = None

    def at(self, coef: Floats) -> tuple[Residuals, Floats]:
        """The residuals and the Jacobian, whose leverages stand in for a rank."""
        point, weights = self.curve.linearised(coef), self.curve.relative_weights
        found = Residuals(point.r, point.values, self.counts, weights, 0.0, self.least, self.tail)
        return found.at(self.used), point.J[self.used]

    def judged(self, coef: Floats, noise: Noise | None, lenient: bool = False) -> _Candidate:
        """The noise that suits a fit, which was made under `noise` or else is only a guess.

        While the fit is rough, be `lenient`: growth is free of charge.
        """
        found, J = self.at(coef)
        free = found if noise is None else noises.without_leverage(found, noise, J)

        def priced(each: Judged) -> Judged:
            due = 0.0 if lenient or each.noise.is_even else self.charge
            return Judged(each.noise, noises.restricted_cost(found, each.noise, J) + due)

        even = priced(noises.even_noise(free))
        grown = map(priced, noises.growing_noises(free) if self.curve.sigma is None else [])
        best = noises.likeliest(even, grown, self.charge / 2)
        return _Candidate(coef, best.noise, best.cost, even.cost)


def _is_suspect(even: Start, p0: Floats, evidence: _Evidence) -> bool:
    """Whether the fit rests on ties or loses a stretch, or its residuals grow with a curve."""
    curve = even.curve
    rejected = np.abs(curve.linearised(even.coef).r) > 3 * max(even.scale, evidence.least)
    if even.scale <= evidence.least:
        return bool(rejected.any())
    if rejected_stretch(curve, rejected) is not None:
        return True
    if curve.sigma is not None:
        return False
    found, J = evidence.at(even.coef)
    free = noises.without_leverage(found, Noise(even.scale), J)
    # A fit that has rejected rows may have lost the signal, and then p0 knows better where it is.
    curves = [free.fitted, curve.values(p0)[evidence.used]] if rejected.any() else [free.fitted]
    return any(_may_grow(free._replace(fitted=fitted)) for fitted in curves)


def _may_grow(found: Residuals) -> bool:
    """Whether growth earns most of its charge, even in a fit that did not expect it."""
    grown = noises.growing_noises(found)
    if not grown:
        return False
    found = found._replace(tail=noises.tail_of(found, min(grown, key=_COST).noise))
    least = min(each.cost for each in noises.growing_noises(found))
    return least < noises.even_noise(found).cost + noises.charge(found.counts.sum()) / 4


def _likelier_fit(
    even: Start, p0: Floats, evidence: _Evidence, random: np.random.Generator
) -> _Candidate | None:
    """The likeliest fit under any noise, if it is clearly likelier than the even one.

    That one may have thrown the signal away, so p0 and least squares are starts too.
    """
    starts = even.coef, p0, _tame_least_squares(even.curve, p0)
    guesses = [(start, evidence.judged(start, None, lenient=True).noise) for start in starts]
    rough = min((_alternate(evidence, coef, noise, _GENTLE) for coef, noise in guesses), key=_COST)
    # Rows that not even growing noise explains show what outliers are like in these data.
    evidence.tail = noises.tail_of(evidence.at(rough.coef)[0], rough.noise)
    # A rough fit's errors make the noise look loud, and loud noise would keep outliers for good.
    quiet = rough.noise._replace(slope=rough.noise.slope / 16)
    starts = _through_few_rows(evidence, rough.coef, quiet, random), even.coef, p0
    candidates = [_alternate(evidence, rough.coef, rough.noise, _ROUNDS)]
    candidates += [_alternate(evidence, start, quiet, _ROUNDS) for start in starts]
    # A few outliers on a sharp peak pass for noise, unless constant noise gets its best fit too.
    constant = Noise(max(even.scale, evidence.least))
    rival = _through_few_rows(evidence, min(candidates, key=_COST).coef, constant, random)
    best = min(*candidates, evidence.judged(_settled(even.curve, rival).coef, constant), key=_COST)
    margin = evidence.charge if best.noise.is_even else 0.0
    return best if best.cost + margin < evidence.judged(even.coef, constant).even_cost else None


def _through_few_rows(
    evidence: _Evidence, coef: Floats, noise: Noise, random: np.random.Generator
) -> Floats:
    """The best of many linearised fits through p rows, which are drawn by their leverage."""
    curve, (found, J) = evidence.curve, evidence.at(coef)
    levels = np.broadcast_to(noise.level(found.fitted, found.weights), len(J))
    Q, R = np.linalg.qr(J / levels[:, None])
    leverage = (Q**2).sum(axis=1)
    rows = np.argsort(leverage)[-_DRAWS:]
    Q, r = Q[rows], (found.r / levels)[rows]
    sets = random.choice(len(rows), (_DRAWS, curve.p), p=leverage[rows] / leverage[rows].sum())
    moves = np.einsum("kij,kj->ki", np.linalg.pinv(Q[sets]), r[sets])
    costs = np.minimum(np.abs(r - moves @ Q.T), 3.0) ** 2 @ found.counts[rows]
    units = np.abs(R).max(axis=0) + LEAST_DIVISOR
    step = np.linalg.lstsq(R / units, moves[costs.argmin()], rcond=RCOND)[0] / units
    moved = np.clip(coef + step, curve.low, curve.high)
    # Far from where it was linearised, f may do anything.
    miss = curve.values(moved)[evidence.used] - found.fitted - J @ step
    return moved if np.abs(miss).max() <= np.abs(J @ step).max() else coef


def _tame_least_squares(curve: Curve, p0: Floats) -> Floats:
    """Least squares without the rows that lie far further from the curve at p0 than it varies."""
    point, weights = curve.linearised(p0), curve.whole().row_weights()
    reach = max(np.ptp(point.values), curve.quantile(np.abs(point.r), 0.5))
    weights *= np.abs(point.r) <= 10 * reach
    return descend(curve, point, point.r, weights / weights.sum())[0]


def _alternate(evidence: _Evidence, coef: Floats, noise: Noise, rounds: int) -> _Candidate:
    """Fit the curve and the noise in turn: first by a gentle loss, then by thresholding."""
    curve, before = evidence.curve, math.inf
    for turn in range(rounds):
        gentle = turn < _GENTLE
        loss = losses.get("cauchy") if gentle else thresholding(curve, SKIP)[0]
        divided, scale = _divided(curve, coef, noise)
        coef = Reweighted(divided, loss, _FIXED).run(coef, scale, 6, _ROUGH_TOL).coef
        found = evidence.judged(coef, noise, lenient=gentle)
        if not gentle and abs(found.cost - before) < 0.1:
            break
        noise, before = found.noise, found.cost
    return found


def _divided(curve: Curve, coef: Floats, noise: Noise) -> tuple[Curve, float]:
    """The curve with each row over its noise, relative to the typical noise; and that."""
    levels = noise.level(curve.values(coef), curve.relative_weights)
    if noise.is_even:
        return curve, levels
    typical = curve.quantile(levels, 0.5)
    divided = curve.divided(levels / typical)
    if not np.isscalar(curve.relative_weights):
        weights = curve.weights * divided.sigma ** (2 * _overlap(curve, levels))
        divided = divided.changed(weights=weights * (curve.total_weight / weights.sum()))
    return divided, typical


def _overlap(curve: Curve, levels: Floats) -> float:
    """How far, from 0 to 1, the weights already say what dividing by the noise would say again."""
    weights = curve.whole().row_weights()
    used = weights > 0
    logs = np.log([levels[used] ** -2.0, curve.relative_weights[used]])
    spread, shared = np.cov(logs, aweights=weights[used], bias=True)[0]
    return float(np.clip(shared / spread, 0, 1)) if spread > 0 else 0.0
