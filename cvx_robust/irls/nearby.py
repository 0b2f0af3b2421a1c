"""Solving again near a known fit: at the next quantile, or with a resample's weights.

The design is whitened once, and the known fit takes the place of the screening's pilot
(Chernozhukov, Fernández-Val and Melly). How wide a screen it needs follows from its descent
direction g under the new loss and weights. With a density f of residuals at the kink, the optimum
lies about |g|/(2·f·Σ weight) away, so a share of about

    |g|/Σ weight

of the rows lies within one such move of the kink, whatever f is.
"""

import math
from typing import NamedTuple

import numpy as np

from cvx_robust.data.refinement import hides_responses
from cvx_robust.data.rows import Block
from cvx_robust.irls.convex import step_limit
from cvx_robust.irls.finishing import Search
from cvx_robust.irls.newton import OPTIMAL, OUT_OF_STEPS
from cvx_robust.irls.tall import is_tall
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.compiling import allocating_kernel
from cvx_robust.numerics.implicit import squared_lengths
from cvx_robust.numerics.linear import add_gram, clip, dot, factorise, moments
from cvx_robust.numerics.order import order_statistics
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.results import Answer
from cvx_robust.problems.screening import classify, crossings
from cvx_robust.problems.terms import DualRange, Term

_WIDTH = 3.2  # expected moves, within which a row is near
_SPARE_ROWS = 10  # for each coefficient: near rows beyond those, which hold the fit in place
_REACH = 4.0  # in radii: a longer move has surely taken folded rows off their pieces
_SAMPLE = 1024  # at least: rows from which the radius is taken
_SPANNED = 1e-6  # of the rows' weight: the least curvature of a direction that they determine
_MANY_ROWS = 20_000  # from which a new sample can beat all the rows, whitened already
_FEW_COLUMNS = 50  # beyond which a penalised problem gains more by setting columns aside
_SHRUNK = 1e4  # the fall of b² after which the folded rows carry too much of the old b's rounding
_ON_FIT = 1e-12  # of the fit's size: residuals that say nothing of the radius


class Known(NamedTuple):
    """A fit in whitened coordinates, with its residuals."""

    b: Floats
    residuals: Floats

    def beyond(self, older: "Known", ratio: float) -> "Known":
        """The fit that lies `ratio` times the last change further on."""
        return Known(*(new + ratio * (new - old) for new, old in zip(self, older, strict=True)))


class Screen(NamedTuple):
    """The rows within a `radius` of a kink, their Qᵀ, and the curvature and slope of the others."""

    near: Indices
    Qt: Floats
    folded: Floats
    radius: float
    spans: bool  # whether all that determines the fit


class Nearby:
    """The whitened rows of a dense problem in memory, to be solved with other losses or weights."""

    def __init__(self, problem: ConvexProblem, coef: Floats, max_iter: int | None) -> None:
        self.rows, self.term = problem.rows, problem.term
        self.search = Search(problem, max_iter or step_limit(self.rows.p))
        self.basis, Qt, _ = self.search.set_up(self.rows.whole(), coef)
        self.Qt, self.y = np.ascontiguousarray(Qt), np.array(self.rows.y)
        self.stretch = np.sqrt(squared_lengths(Qt) / max(len(Qt), 1))
        self.last = self.at(coef)

    @staticmethod
    def of(problem: ConvexProblem, coef: Floats, max_iter: int | None = None) -> "Nearby | None":
        """For a problem whose optimum is `coef`; None if no one basis serves its neighbours."""
        rows = problem.rows
        if type(rows.X) is not np.ndarray or problem.side or rows.n_weighted < 2 * rows.p:
            return None
        if problem.penalty is not None and rows.p > _FEW_COLUMNS:
            return None
        if not rows.y.any():  # no scale would tell Newton's method when to stop
            return None
        nearby = Nearby(problem, coef, max_iter)
        return None if nearby.search.anchored or not len(nearby.Qt) else nearby

    def at(self, coef: Floats) -> Known:
        """The fit with these coefficients."""
        return self._known(self.basis.coordinates(coef))

    def _known(self, b: Floats) -> Known:
        return Known(b, self.y - b @ self.Qt)

    def solve(self, term: Term, weights: Floats, known: Known) -> Answer | None:
        """The optimum for this term's loss and these weights. It becomes the `last` fit.

        None leaves it to an ordinary solve: a sample would be the better pilot, the weighted rows
        miss a direction, the fit follows fill values, or the steps ran out.
        """
        search, width = self.search, 1.0
        search.term, search.steps = term, 0
        shape = term.dual_range
        while True:
            rows = self.Qt, weights, self.stretch
            screen = _screen(rows, known.residuals, known.b, shape, width)
            near, Qt, radius = screen.near, screen.Qt, screen.radius
            block, b, status = Block(Qt.T, self.y[near], weights[near]), known.b.copy(), -1
            if radius == math.inf and self.rows.n > _MANY_ROWS and is_tall(self.rows, term):
                return None
            if screen.spans:
                status = search.finish(Qt, block, b, screen.folded, _REACH * radius)
            if status == OPTIMAL:
                before, known = known, self._known(b)
                has_shrunk = radius < math.inf and dot(before.b, before.b) > _SHRUNK * dot(b, b)
                strays = _strays(before.residuals, known.residuals, shape, near, weights)
                if not (has_shrunk or strays):
                    break
            elif status == OUT_OF_STEPS or radius == math.inf:
                return None
            width *= 2
        answer, self.last = search.answer(self.basis, b, status), known
        return None if hides_responses(self.rows, answer.coef, known.residuals) else answer


@allocating_kernel
def _screen(
    rows: tuple[Floats, Floats, Floats], r: Floats, b: Floats, dual_range: DualRange, width: float
) -> Screen:
    """That around the fit b, whose residuals are r, at `width` times the usual share of rows."""
    Qt, weights, stretch = rows
    (p, n), (low, high, softness) = Qt.shape, dual_range
    u, descent, total = np.empty(n), np.empty(p), 0.0
    slope = 1.0 / softness if softness else 1e300
    for i in range(n):
        u[i] = weights[i] * clip(r[i] * slope, low, high)
        total += weights[i]
    moments(Qt, u, descent)
    share = width * (_WIDTH * np.sqrt(dot(descent, descent)) / total + _SPARE_ROWS * p / n)
    radius = _radius(r, stretch, dual_range, share, _ON_FIT * np.sqrt(dot(b, b)))
    near, _, curvature = classify(r, dual_range, radius, stretch)
    near, part = _weighted(near, Qt, weights)

    folded = np.zeros((p + 1 if radius < np.inf else 0, p))
    gram, mass = np.zeros((p, p)), 0.0
    if len(folded):
        own = _taken(u, near)
        for j in range(p):
            folded[p, j] = descent[j] - dot(part[j], own)
        if softness:
            mass = _fold_squares(Qt, weights, curvature, slope, gram, folded)
    return Screen(near, part, folded, radius, _spans(part, _taken(weights, near), gram, mass))


@allocating_kernel
def _weighted(near: Indices, Qt: Floats, weights: Floats) -> tuple[Indices, Floats]:
    """Those of the near rows that have weight, and their Qᵀ."""
    count = 0
    for i in near:
        near[count] = i
        count += weights[i] > 0
    part = np.empty((len(Qt), count))
    for j in range(len(Qt)):
        for k in range(count):
            part[j, k] = Qt[j, near[k]]
    return near[:count], part


@allocating_kernel
def _taken(values: Floats, near: Indices) -> Floats:
    own = np.empty(len(near))
    for k in range(len(near)):
        own[k] = values[near[k]]
    return own


@allocating_kernel
def _fold_squares(
    Qt: Floats, weights: Floats, curvature: Floats, slope: float, gram: Floats, folded: Floats
) -> float:
    """Put the far rows of the quadratic piece in `gram` and `folded`. Returns their weight."""
    mass = 0.0
    for i in range(len(weights)):
        curvature[i] *= weights[i]
        mass += curvature[i]
    add_gram(Qt, curvature, gram)
    for j in range(len(gram)):
        for k in range(j + 1):
            folded[j, k] = folded[k, j] = gram[j, k] * slope
    return mass


@allocating_kernel
def _spans(part: Floats, weights: Floats, gram: Floats, mass: float) -> bool:
    """Whether the near rows, with a `gram` of folded ones of this weight, fix every direction."""
    p = len(gram)
    for weight in weights:
        mass += weight
    add_gram(part, weights, gram)
    for j in range(p):
        gram[j, j] -= _SPANNED * mass
    return factorise(gram, 0.0, 1.0, np.empty((p, p + 1))) == 0


@allocating_kernel
def _radius(r: Floats, stretch: Floats, dual_range: DualRange, share: float, tied: float) -> float:
    """That within which this share of the rows lies. It is infinite where folding gains little."""
    low, high, softness = dual_range
    stride = (len(r) // _SAMPLE) | 1
    margins, count = np.empty(len(r) // stride + 1), 0
    for i in range(0, len(r), stride):
        margin = min(abs(r[i] - softness * low), abs(r[i] - softness * high))
        margins[count] = margin / stretch[i]
        count += margin > tied and stretch[i] > 0
    if not (share < 0.6 and count):
        return np.inf
    return order_statistics(margins[:count], margins[:0], share * count + 1)[0]


@allocating_kernel
def _strays(
    before: Floats, after: Floats, dual_range: DualRange, near: Indices, weights: Floats
) -> bool:
    """Whether a folded row has left its piece. The `near` rows rise."""
    k = 0
    for i in crossings(before, after, dual_range):
        while k < len(near) and near[k] < i:
            k += 1
        if weights[i] > 0 and (k == len(near) or near[k] != i):
            return True
    return False
