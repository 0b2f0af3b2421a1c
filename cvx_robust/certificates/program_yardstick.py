"""What a program's gap and violations are held against, and the certificate that follows.

A point is optimal if it keeps the constraints, and

    gap ≤ bulk/10⁹ + negligible + min(rounding, bulk/10⁶).

`bulk` is the size of the objective, and `negligible` what it costs to move each residual by 1e-12
of the targets' spread. `rounding` is the gap that float64 unknowns can cause.
"""

from dataclasses import replace

import numpy as np

from cvx_robust.certificates import programs
from cvx_robust.certificates.programs import Primal
from cvx_robust.certificates.yardstick import (
    GROSS,
    MATERIAL,
    NOISE,
    ROUNDING,
    Allowance,
    Findings,
    rounding_gaps,
)
from cvx_robust.numerics.arrays import Floats, Indices
from cvx_robust.numerics.order import response_spread
from cvx_robust.problems.program import Point, Program, thinned, typical
from cvx_robust.problems.results import Certificate

RELATIVE_GAP = 1e-9  # of the objective, less its gross outliers
FEASIBLE = 1e-9  # of the residuals' scale: the violation of a constraint that holds

_NEGLIGIBLE = 1e-12  # of the targets' spread: a change of the residuals that no one could mean
_STAND_IN = 1e-3  # of that spread: the scale of an exact fit
_OWN_DIGITS = 1e3  # times the accepted violation: the share by which a limit itself may be missed
_SAME = 1e-7  # of their terms: two evaluations of one expression, with unseen cancellation
_PIECES = 100.0  # times one row's error: what may add up in an expression of many pieces
_NO_POINT = "the search found no dual point that closes the gap, and no better values"


class Judge:
    """Judges any values of a program's unknowns by one dual point, and by the best x known.

    Attributes
    ----------
    scale : float
        A robust scale of the residuals, in the program's units.
    bulk : float
        The size of the objective, without what gross outliers add to it.
    """

    def __init__(self, program: Program, best: Point) -> None:
        self.program, self._spread = program, _spread(program)
        self.best, self.dual = programs.primal(program, best.x), programs.dual(program, best.u)
        sizes, noise, units = map(thinned, (self.best.r, self.best.noise, program.units.rows))
        sizes = (np.abs(sizes) - noise) / units
        scale = typical(sizes[sizes > _NEGLIGIBLE * self._spread])
        self.scale = min(scale, GROSS * self._spread) or _STAND_IN * self._spread
        self.bulk, self._negligible = self._objective_sizes()
        self.is_balanced = programs.is_balanced(program, self.dual, self.scale, self.bulk)

    def _objective_sizes(self) -> tuple[float, float]:
        """`bulk` and `negligible`."""
        program, paid = self.program, np.flatnonzero(self.program.cost)
        rows, factor = program.some_losses
        linear = _capped(np.abs(program.cost * program.units.columns)[paid] * self._spread)
        slopes, squares = self._costs_of_a_spread(rows)
        stand_ins, negligible = (
            _capped(np.minimum(share * slopes, share**2 * squares))
            for share in (_STAND_IN, _NEGLIGIBLE)
        )
        least = factor * negligible.sum() + _NEGLIGIBLE * linear.sum()
        costs = self.best.costs, np.abs(program.cost * self.best.x)[paid]
        ranked = np.sort(np.append(costs[0][rows], thinned(costs[1])))
        middle = ranked[(len(ranked) - 1) // 2] if len(ranked) else 0.0
        most = GROSS * max(middle, typical(np.append(stand_ins, _STAND_IN * thinned(linear))))
        bulk = sum(np.minimum(part, most).sum() for part in costs)
        if bulk <= GROSS * least:  # an exact fit
            bulk = factor * stand_ins.sum() + _STAND_IN * linear.sum()
        return float(bulk), float(least)

    def _costs_of_a_spread(self, rows: Indices) -> tuple[Floats, Floats]:
        """What a residual of one spread costs on each row's linear piece, and on its square.

        A steep penalty counts only as steep as its dual values, or as the gentler rows are.
        """
        program, reach = self.program, self._spread * self.program.units.rows[rows]
        widths = (program.high[rows] - program.low[rows]) / 2 * reach
        has_ends = widths < np.inf
        widths[has_ends] = np.minimum(widths[has_ends], typical(widths[has_ends], 0.25))
        with np.errstate(divide="ignore"):
            squares = reach * reach / program.softness[rows] / 2
        return np.maximum(np.abs(self.dual.u[rows]) * reach, widths), squares

    def allowed_violations(self, point: Primal, tol: float | None) -> Floats:
        """By how much each constraint may be broken: far less than any scale beside it."""
        program, rows = self.program, self.program.constraints
        units, limits = program.units.rows[rows], np.abs(program.target[rows])
        scale = min(max(self.scale, _STAND_IN * self._spread), typical(limits / units) or np.inf)
        rounding = point.noise[rows] + NOISE * limits
        own = np.where(limits != 0, _OWN_DIGITS / NOISE * rounding, np.inf)
        return max(FEASIBLE, tol or 0.0) * np.minimum(scale * units, own) + rounding

    def evaluated_violations(self, point: Primal, tol: float | None) -> Floats:
        """The same where CVXPY evaluates the constraints, with rounding of its own."""
        program, rows = self.program, self.program.constraints
        terms = point.noise / NOISE + np.abs(program.target) + self.scale * program.units.rows
        return _SAME * terms[rows] + _PIECES * self.allowed_violations(point, tol)

    def evaluation_error(self, point: Primal, tol: float | None) -> float:
        """How far the objective may differ where CVXPY evaluates it."""
        program, noise = self.program, point.noise + NOISE * np.abs(self.program.target)
        with np.errstate(divide="ignore", invalid="ignore"):
            slopes = np.fmin(
                program.high - program.low, (np.abs(point.r) + noise) / program.softness
            )
        slopes[program.constraints] = np.abs(self.dual.u[program.constraints])
        terms = point.costs.sum() + np.abs(program.cost) @ np.abs(point.x) + abs(program.constant)
        return float(max(_SAME, tol or 0.0) * (terms + self.bulk) + _PIECES * (slopes @ noise))

    def broken(self, point: Primal, tol: float | None = None) -> Indices:
        """The rows of the constraints that do not hold, the worst first."""
        rows, violations = self.program.constraints, self.program.violations(point.r)
        if not violations.any():
            return rows[:0]
        allowed = self.allowed_violations(point, tol)
        found = np.flatnonzero(~(violations <= allowed))
        return rows[found[np.argsort(allowed[found] / violations[found])]]

    def distance(self, point: Primal, other: Primal) -> float:
        """The largest difference of two points' residuals, in robust scales."""
        moved = np.abs(self.program.A @ (point.x - other.x)) / self.program.units.rows
        return float(moved.max(initial=0.0) / self.scale)

    def certificate(self, point: Primal, tol: float | None = None) -> Certificate:
        """That of a point. If it breaks a constraint, the `reason` is left to the caller."""
        program, best, (u, imbalance, _) = self.program, self.best, self.dual
        gaps = programs.gaps(program, point, u)
        reach = np.maximum(np.abs(point.x), np.abs(best.x)) + self.scale * program.units.columns
        charge = float(np.abs(imbalance) @ reach)
        signed = gaps.sum()
        gap, lower_bound = np.abs(gaps, out=gaps).sum() + charge, point.objective - signed - charge
        lower_bound = min(lower_bound, best.objective)  # which may keep its limits only to rounding
        decrease = distance = 0.0
        if point is not best and not len(self.broken(best)):
            rival = np.abs(programs.gaps(program, best, u)).sum()
            decrease = max(signed - rival - imbalance @ (point.x - best.x), 0.0)
            distance = self.distance(point, best)
        if not (self.is_balanced and gap < np.inf):
            gap, lower_bound = np.inf, -np.inf
        accepted = RELATIVE_GAP * self.bulk + self._negligible
        rounding = 0.0 if gap <= accepted and tol is None else self._rounding(point) + charge
        allowance = Allowance(self.bulk, rounding, 0.0)
        findings = Findings(point.objective, lower_bound, gap, decrease, distance, allowance)
        certificate = findings.certificate(accepted, tol, _NO_POINT)
        if not len(self.broken(point, tol)):
            return certificate
        violation = float(program.violations(point.r).max())
        return replace(certificate, status="suboptimal", reason="", violation=violation)

    def in_doubt(self, certificate: Certificate, doubt: float) -> Certificate:
        """The certificate where the rows' objective may be off the model's by this rounding."""
        gap, bound = certificate.gap + doubt, certificate.lower_bound - doubt
        if doubt > MATERIAL * self.bulk and (certificate.optimal or certificate.gap < doubt):
            return replace(
                certificate, status="unproved", reason=ROUNDING, gap=gap, lower_bound=bound
            )
        return replace(
            certificate, gap=gap, lower_bound=bound, tolerance=certificate.tolerance + doubt
        )

    def _rounding(self, point: Primal) -> float:
        program, rows = self.program, self.program.constraints
        losses = rounding_gaps(programs.loss_of(program), point.r, point.noise)
        return float(losses.sum() + np.abs(self.dual.u[rows]) @ point.noise[rows])


def _capped(sizes: Floats) -> Floats:
    """One row or column whose unit is far too large must not excuse the gap of all the others."""
    return np.minimum(sizes, typical(sizes) / RELATIVE_GAP) if len(sizes) else sizes


def _spread(program: Program) -> float:
    """The typical target in the program's units, less any offset that the losses' targets share."""
    is_given = program.target != 0
    of_losses = is_given & ~program.is_constraint  # limits are often equal but for rounding
    targets = thinned(program.target[of_losses if of_losses.any() else is_given])
    fractions, powers = np.frexp(targets)
    targets = np.ldexp(np.round(fractions / NOISE) * NOISE, powers)  # rounding is no spread
    share = response_spread(targets) / typical(np.abs(targets)) if len(targets) else 1.0
    return program.typical_target * min(4 * share, 1.0)
