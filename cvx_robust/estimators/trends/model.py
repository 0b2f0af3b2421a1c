"""A trend's convex problem: Σ weight·loss(y − z) + lam·‖D z‖₁, or + lam·‖D z‖²/2."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.sparse import csr_array

from cvx_robust.certificates.convex import certify_convex
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.trends.differences import difference_matrix, repeated_sums
from cvx_robust.estimators.trends.signals import Signal
from cvx_robust.irls.convex import solve_convex
from cvx_robust.numerics.arrays import Floats, Indices, Matrix
from cvx_robust.problems.formulations import ConvexProblem
from cvx_robust.problems.penalties import Side
from cvx_robust.problems.results import Answer
from cvx_robust.problems.status import Status
from cvx_robust.problems.terms import Term
from cvx_robust.solving.programs import ProgramForm

Loss = Callable[[Rows], ConvexProblem]

_SURELY = 1 + 1e-9  # times the largest lam of any knot: what covers the rounding of its sums
_KNOT = 1e-7  # scales by which a knot must bend the trend, over the mean length of a piece


class Solved(NamedTuple):
    """The answer holds the trend on the grid, less the model's `base`."""

    answer: Answer
    lam: float
    knots: Indices  # the rows of D that are not zero


class TrendModel:
    """The problem for any lam, with the best polynomial taken out of y.

    That `base` costs no penalty. Without it, an offset or a slope would take the digits that D needs.
    """

    def __init__(
        self, signal: Signal, degree: int, norm: int, loss: Loss, scale: float, side: Side | None
    ) -> None:
        self.signal, self.degree, self.norm, self.scale, self.side = (
            signal,
            degree,
            norm,
            scale,
            side,
        )
        self.sites, grid = signal.sites, signal.grid
        self.constraints = None if side is None else side.constraints
        self.typical_sigma = 1.0 if signal.sigma is None else float(np.median(signal.sigma))
        if (count := np.count_nonzero(np.diff(self.sites)) + 1) <= degree:
            raise ValueError(
                f"a trend of degree {degree} needs values at {degree + 1} places, not {count}"
            )
        basis = legvander(2 * grid / (grid[-1] or 1.0) - 1, degree)
        X, middle = (
            signal.standardised(basis[self.sites]),
            float(np.median(signal.y[:: len(signal.y) // 999 + 1])),
        )
        self.polynomial = loss(Rows(X, signal.standardised(signal.y - middle), signal.weights))
        self.coef = solve_convex(self.polynomial).coef
        self.base, self.target = (
            middle + basis @ self.coef,
            self.polynomial.rows.residuals(self.coef),
        )

    @cached_property
    def D(self) -> Matrix:  # noqa: N802
        """The differences."""
        return difference_matrix(self.signal.grid, self.degree)

    @cached_property
    def largest_lam(self) -> float:
        """Nearly the lam from which the trend is one polynomial, under the ℓ1 penalty."""
        u, X = self.polynomial.term.slope(self.target), self.polynomial.X
        u = u * self.polynomial.term.weight * self.polynomial.rows.whole().row_weights()
        return self._lam_of(u - X @ np.linalg.lstsq(X.T @ X, u @ X)[0])

    def _lam_of(self, u: Floats) -> float:
        pulls = np.bincount(self.sites, self.signal.standardised(u), len(self.signal.grid))
        return float(np.abs(repeated_sums(self.signal.grid, self.degree, pulls)).max(initial=0.0))

    def solve(self, lam: float) -> Solved:
        """The optimum at this lam."""
        if self._is_polynomial(lam):
            return Solved(Answer(0 * self.base, Status.CONVERGED, 0), lam, np.empty(0, np.intp))
        form = ProgramForm(self._written(), self._terms(lam))
        answer = form.answer(form.optimum())
        z = answer.coef[: len(self.base)]
        knots = np.flatnonzero(np.abs(self.D @ z) > self._least_knot(z) if self.norm == 1 else ())
        return Solved(answer._replace(coef=z), lam, knots)

    def residuals(self, solved: Solved) -> Floats:
        """Those of the observed rows, each over its `sigma`."""
        return self.target - self.signal.standardised(solved.answer.coef[self.sites])

    def fitted(self, solved: Solved) -> Floats:
        """The trend on the grid."""
        return self.base + solved.answer.coef

    def _is_polynomial(self, lam: float) -> bool:
        """The polynomial's dual point is Dᵀv for one v. If |v| ≤ lam, the two prove it optimal."""
        has_rows = len(self.base) > self.degree + 1
        if self.side or (has_rows and (self.norm == 2 or lam < self.largest_lam / 2)):
            return False
        proof = certify_convex(self.polynomial, self.coef, None)
        return (
            proof.optimal and proof.dual is not None and lam >= _SURELY * self._lam_of(proof.dual)
        )

    def _terms(self, lam: float) -> list[Term]:
        n, weights, loss = len(self.sites), self.signal.weights, self.polynomial.term
        entries = (
            self.signal.standardised(np.ones(n)),
            self.sites.astype(np.int32),
            np.arange(n + 1, dtype=np.int32),
        )
        picks = csr_array(entries, shape=(n, len(self.base)))
        weight = loss.weight if weights is None else loss.weight * weights
        ranges = (-lam, lam, 0.0) if self.norm == 1 else (-np.inf, np.inf, 1 / lam)
        roughness = Term(self.D, np.zeros(self.D.shape[0]), *ranges)
        return [loss._replace(A=picks, target=self.target, weight=weight), roughness]

    def _written(self) -> Any:
        if (constraints := self.constraints) is None:
            return None
        from cvx_robust.modelling.written import Written

        return Written.of_side(Side(lambda z: constraints(z + self.base), None), len(self.base))

    def _least_knot(self, z: Floats) -> Floats:
        rounding = 64 * np.finfo(float).eps * (abs(self.D) @ np.abs(z))
        return rounding + _KNOT * self.scale * len(z) ** (-self.degree / 2)
