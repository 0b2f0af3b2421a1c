"""A trend's convex problem: Σ weight·loss(y − z) + lam·‖D z‖₁, or + lam·‖D z‖²/2."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.sparse import csr_array

from cvx_robust.certificates.convex import certify_convex
from cvx_robust.certificates.programs import Primal
from cvx_robust.certificates.yardstick import NOISE
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.trends.differences import difference_matrix, repeated_sums
from cvx_robust.estimators.trends.signals import Signal
from cvx_robust.irls.convex import solve_convex
from cvx_robust.numerics.arrays import Floats, Indices, Matrix
from cvx_robust.numerics.balancing import Units
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.penalties import Side
from cvx_robust.problems.program import thinned, typical
from cvx_robust.problems.results import Answer
from cvx_robust.problems.status import Status
from cvx_robust.problems.terms import Term
from cvx_robust.solving.programs import ProgramForm

Loss = Callable[[Rows], ConvexProblem]

_ENVELOPE = 0.15  # from the median: a quantile that runs along one edge of the data
_SURELY = 1 + 1e-9  # times the largest lam of any knot: what covers the rounding of its sums
_KNOT = 1e-3  # of a typical row's loss: a bend that costs less is within the proof's tolerance


class Solved(NamedTuple):
    """The answer holds the trend on the grid, less the model's `base`."""

    answer: Answer
    lam: float
    knots: Indices  # the rows of D that are not zero


class _Form(ProgramForm):
    def __init__(self, written: Any, terms: list[Term]) -> None:
        super().__init__(written, terms)
        if self.n_own == len(self.program.cost):  # all unknowns are values of the trend
            columns = np.ones(self.n_own)
            rows = self.program.A.terms(columns)
            self.program.units = Units(np.where(rows > 0, rows, 1.0), columns)

    def cost_of_terms(self, point: Primal) -> float:
        return float(point.costs.sum())  # the user writes only constraints


@dataclass(eq=False)
class TrendModel:
    """The problem for any lam, with the best polynomial taken out of y.

    That `base` costs no penalty. Left in, an offset or a slope would take the digits that D needs.

    Attributes
    ----------
    loss : ConvexProblem
        One without rows, for the kind of loss and its parameter.
    target : array
        The observed rows less the base, each over its `sigma`.
    """

    signal: Signal
    degree: int
    norm: int
    make_loss: Loss
    scale: float
    constraints: Callable[[Any], Any] | None

    def __post_init__(self) -> None:
        signal, self.sites, self.size = self.signal, self.signal.sites, len(self.signal.grid)
        self.typical_sigma = 1.0 if signal.sigma is None else float(np.median(signal.sigma))
        self.typical_weight = 1.0 if signal.weights is None else float(np.median(signal.weights))
        if (count := np.count_nonzero(np.diff(self.sites)) + 1) <= self.degree:
            needed = f"needs values at {self.degree + 1} places"
            raise ValueError(f"a trend of degree {self.degree} {needed}, not {count}")
        self._middle = float(np.median(thinned(signal.y)))
        polynomial = self._polynomial()
        self._coef = solve_convex(polynomial).coef
        self.target = polynomial.rows.residuals(self._coef)
        sizes = np.abs(polynomial.y)
        self.target[np.abs(self.target) <= NOISE * (sizes + typical(sizes))] = 0.0
        self.largest_lam = self._rough_lam_of(polynomial)
        self.loss = polynomial.with_rows(Rows(np.empty((0, 1)), np.empty(0)))

    @cached_property
    def base(self) -> Floats:
        """The polynomial on the grid."""
        return self._middle + self._basis() @ self._coef

    @property
    def is_envelope(self) -> bool:
        """Whether the trend is a baseline under the data, or a roof over them."""
        return abs(getattr(self.loss, "tau", 0.5) - 0.5) > _ENVELOPE

    @property
    def pull(self) -> float:
        """The typical size of the weighted loss's slope at a row of noise."""
        term = self.loss.term
        if term.softness:
            return self.typical_weight * term.weight * min(1.0, self.scale / term.softness)
        return self.typical_weight * term.weight * math.sqrt(-term.low * term.high)

    def _basis(self) -> Floats:
        return legvander(2 * self.signal.grid / (self.signal.grid[-1] or 1.0) - 1, self.degree)

    def _polynomial(self) -> ConvexProblem:
        X, y = map(
            self.signal.standardised, (self._basis()[self.sites], self.signal.y - self._middle)
        )
        return self.make_loss(Rows(X, y, self.signal.weights))

    def _rough_lam_of(self, polynomial: ConvexProblem) -> float:
        """Nearly the lam from which the trend is that polynomial, under the ℓ1 penalty."""
        term, X = polynomial.term, polynomial.X
        u = term.slope(self.target) * term.weight * polynomial.rows.whole().row_weights()
        return self._lam_of(u - X @ np.linalg.lstsq(X.T @ X, u @ X)[0])

    def differences(self) -> Matrix:
        """D."""
        return difference_matrix(self.signal.grid, self.degree)

    def _lam_of(self, u: Floats) -> float:
        pulls: Matrix = np.bincount(self.sites, self.signal.standardised(u), len(self.signal.grid))
        return float(np.abs(repeated_sums(self.signal.grid, self.degree, pulls)).max(initial=0.0))

    def solve(self, lam: float) -> Solved:
        """The optimum at this lam."""
        if self._is_polynomial(lam):
            return Solved(
                Answer(np.zeros(self.size), Status.CONVERGED, 0), lam, np.empty(0, np.intp)
            )
        form = _Form(self._written(), self._terms(lam))
        answer = form.answer(form.optimum())
        z = answer.coef[: self.size]
        return Solved(answer._replace(coef=z), lam, self._knots(z, lam))

    def residuals(self, solved: Solved) -> Floats:
        """Those of the observed rows, each over its `sigma`."""
        return self.target - self.signal.standardised(solved.answer.coef[self.sites])

    def fitted(self, solved: Solved) -> Floats:
        """The trend on the grid."""
        return self.base + solved.answer.coef

    def _is_polynomial(self, lam: float) -> bool:
        """The polynomial's dual point is Dᵀv for one v. If |v| ≤ lam, the two prove it optimal."""
        has_rows = self.size > self.degree + 1
        if self.constraints or (has_rows and (self.norm == 2 or lam < self.largest_lam / 2)):
            return False
        proof = certify_convex(self._polynomial(), self._coef, None)
        return (
            proof.optimal and proof.dual is not None and lam >= _SURELY * self._lam_of(proof.dual)
        )

    def _terms(self, lam: float) -> list[Term]:
        n, weights, loss = len(self.sites), self.signal.weights, self.loss.term
        entries = (
            self.signal.standardised(np.ones(n)),
            self.sites.astype(np.int32),
            np.arange(n + 1, dtype=np.int32),
        )
        picks = csr_array(entries, shape=(n, self.size))
        if getattr(self.loss, "is_least_squares", False):
            loss = Term(loss.A, loss.target, -np.inf, np.inf, 1.0)
        weight = loss.weight if weights is None else loss.weight * weights
        ranges = (-lam, lam, 0.0) if self.norm == 1 else (-np.inf, np.inf, 1 / lam)
        roughness = Term(D := self.differences(), np.zeros(D.shape[0]), *ranges)
        return [loss._replace(A=picks, target=self.target, weight=weight), roughness]

    def _written(self) -> Any:
        if (constraints := self.constraints) is None:
            return None
        from cvx_robust.modelling.written import Written

        return Written.of_side(Side(lambda z: constraints(z + self.base), None), self.size)

    def _knots(self, z: Floats, lam: float) -> Indices:
        if self.norm == 2:
            return np.empty(0, np.intp)
        D = self.differences()
        least = _KNOT * self.scale / max(lam / self.pull, 1 / self.typical_sigma)
        return np.flatnonzero(np.abs(D @ z) > least + 4 * NOISE * (abs(D) @ np.abs(z)))
