"""What a program's gap and violations are held against, and the certificate that follows."""

from dataclasses import replace

import numpy as np

from cvx_robust.certificates import programs
from cvx_robust.certificates.programs import Primal
from cvx_robust.certificates.yardstick import GROSS, NOISE, Allowance, Findings, rounding_gaps
from cvx_robust.numerics.arrays import EPS, Floats, Indices
from cvx_robust.numerics.order import response_spread
from cvx_robust.problems.program import Point, Program, typical
from cvx_robust.problems.results import Certificate

RELATIVE_GAP = 1e-9  # of the objective, less its gross outliers
FEASIBLE = 1e-9  # of the residuals' scale: the violation of a constraint that holds

_NEGLIGIBLE = 1e-12  # of the targets' spread: a change of the residuals that no one could mean
_STAND_IN = 1e-3  # of that spread: the scale of an exact fit
_OWN_DIGITS = 1e3  # times the accepted violation: the share by which a limit itself may be missed
_SAME = 1e-7  # of their terms: two evaluations of one expression, with unseen cancellation
_PIECES = 100.0  # times one row's error: what may add up in an expression of many pieces
_SAMPLE = 2000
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
        self.program = program
        self.best, self.dual = programs.primal(program, best.x), programs.dual(program, best.u)
        self._spread, units = _spread(program), program.units
        sizes = np.abs(self.best.r)
        scale = typical((sizes > self.best.noise + _NEGLIGIBLE * self._spread * units.rows) * sizes / units.rows)
        self.scale = min(scale, GROSS * self._spread) or _STAND_IN * self._spread
        self._gauge_objective()
        # An unknown whose rows all have u = 0 has no terms to hold its imbalance against.
        gain = (self.dual.surplus * units.columns).max() * self.scale
        self.is_balanced = bool(gain <= NOISE * self.bulk)

    def _gauge_objective(self) -> None:
        program, best = self.program, self.best
        losses, paid = ~program.is_constraint, program.cost != 0
        reach = self._spread * program.units.rows[losses]
        widths = program.rows.half_width[losses] * reach
        # A steep penalty is only as steep as its dual values, or as the gentler rows are.
        gentle = np.minimum(widths, typical(widths[widths < np.inf], 0.25))
        slopes = np.maximum(np.abs(self.dual.u[losses]) * reach, np.where(widths < np.inf, gentle, np.inf))
        with np.errstate(divide="ignore"):
            squares = reach * reach / program.softness[losses] / 2
        linear = np.abs(program.cost * program.units.columns)[paid] * self._spread

        def costs_of(share: float) -> Floats:
            return np.append(np.minimum(share * slopes, share**2 * squares), share * linear)

        costs, stand_ins = np.append(best.costs[losses], np.abs(program.cost * best.x)[paid]), costs_of(_STAND_IN)
        sample = costs[:: (len(costs) // _SAMPLE) | 1]
        middle = np.sort(sample)[(len(sample) - 1) // 2] if len(sample) else 0.0
        self.bulk = float(np.minimum(costs, GROSS * max(middle, typical(stand_ins))).sum())
        self.negligible = float(costs_of(_NEGLIGIBLE).sum())
        if self.bulk <= GROSS * self.negligible:
            self.bulk = float(stand_ins.sum())

    def allowed_violations(self, point: Primal, tol: float | None) -> Floats:
        """By how much each constraint may be broken: far less than any scale that it lies beside."""
        program, rows = self.program, self.program.constraints
        share, units, limits = max(FEASIBLE, tol or 0.0), program.units.rows[rows], program.target[rows]
        scale = min(max(self.scale, _STAND_IN * self._spread), typical(np.abs(limits) / units) or np.inf)
        own = np.where(limits != 0, _OWN_DIGITS * (np.abs(limits) + point.noise[rows] / NOISE), np.inf)
        return share * np.minimum(scale * units, own) + point.noise[rows] + NOISE * np.abs(limits)

    def evaluated_violations(self, point: Primal, tol: float | None) -> Floats:
        """The same where CVXPY evaluates the constraints, with rounding of its own."""
        program, rows = self.program, self.program.constraints
        terms = point.noise / NOISE + np.abs(program.target) + self.scale * program.units.rows
        return _SAME * terms[rows] + _PIECES * self.allowed_violations(point, tol)

    def evaluation_error(self, point: Primal, tol: float | None) -> float:
        """How far the objective may differ where CVXPY evaluates it."""
        program, slopes = self.program, np.abs(programs.loss_of(self.program).slope(point.r, 1.0))
        slopes = np.where(program.softness > 0, slopes, program.high - program.low)
        slopes[program.constraints] = np.abs(self.dual.u[program.constraints])
        terms = point.costs.sum() + np.abs(program.cost) @ np.abs(point.x) + abs(program.constant)
        rounding = slopes @ (point.noise + NOISE * np.abs(program.target))
        return float(max(_SAME, tol or 0.0) * (terms + self.bulk) + _PIECES * rounding)

    def broken(self, point: Primal, tol: float | None = None) -> Indices:
        """The rows of the constraints that do not hold, the worst first."""
        program = self.program
        if not len(program.constraints):
            return program.constraints
        excess = program.violations(point.r) / (self.allowed_violations(point, tol) + 1e-300)
        found = np.flatnonzero(~(excess <= 1))
        return program.constraints[found[np.argsort(-excess[found])]]

    def distance(self, point: Primal, other: Primal) -> float:
        """The largest difference of two points' residuals, in robust scales."""
        moved = np.abs(self.program.A @ (point.x - other.x)) / self.program.units.rows
        return float(moved.max(initial=0.0) / self.scale)

    def certificate(self, point: Primal, tol: float | None = None) -> Certificate:
        """The certificate of a point. If it breaks a constraint, the caller says which."""
        program, best, (u, imbalance, _) = self.program, self.best, self.dual
        gaps = programs.gaps(program, point, u)
        reach = np.maximum(np.abs(point.x), np.abs(best.x)) + self.scale * program.units.columns
        charge = float(np.abs(imbalance) @ reach)
        gap, lower_bound = np.abs(gaps).sum() + charge, point.objective - gaps.sum() - charge
        decrease = distance = 0.0
        if point is not best and not len(self.broken(best)):
            rival = np.abs(programs.gaps(program, best, u)).sum()
            decrease = max(gaps.sum() - rival - imbalance @ (point.x - best.x), 0.0)
            distance = self.distance(point, best)
        if not self.is_balanced:
            gap, lower_bound = np.inf, -np.inf
        accepted = RELATIVE_GAP * self.bulk + self.negligible
        rounding = 0.0 if gap <= accepted else self._rounding(point) + charge
        allowance = Allowance(self.bulk, rounding, 0.0)
        findings = Findings(point.objective, lower_bound, gap, decrease, distance, allowance)
        certificate = findings.certificate(accepted, tol, _NO_POINT)
        violation = float(program.violations(point.r).max(initial=0.0))
        if len(self.broken(point, tol)):
            return replace(certificate, status="suboptimal", reason="", violation=violation)
        return certificate

    def _rounding(self, point: Primal) -> float:
        """The gap that rounding the unknowns to float64 can cause."""
        program, rows = self.program, self.program.constraints
        losses = rounding_gaps(programs.loss_of(program), point.r, point.noise)
        return float(losses.sum() + np.abs(self.dual.u[rows]) @ point.noise[rows])


def _spread(program: Program) -> float:
    """The typical target in the program's units, less any offset that the targets share."""
    targets = program.target[program.target != 0]
    sample = targets[:: (len(targets) // _SAMPLE) | 1]
    share = response_spread(sample) / typical(np.abs(sample)) if len(sample) else 1.0
    return program.typical_target * min(4 * share, 1.0)
