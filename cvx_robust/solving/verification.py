"""`verify`: both sides of a problem, each certified, and a verdict."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from cvx_robust.certificates import excess
from cvx_robust.certificates.l0 import judge_l0, prove_l0
from cvx_robust.data.messages import Message
from cvx_robust.data.rows import Rows
from cvx_robust.data.validation import coefficients, number_in
from cvx_robust.numerics.arrays import EPS, Floats
from cvx_robust.problems.formulations import L0, Problem, is_model, require_problem
from cvx_robust.problems.results import PILOT, Answer, Certificate, Solution, warn_collinear
from cvx_robust.problems.scales import residual_scale
from cvx_robust.problems.status import Status
from cvx_robust.solving.certification import certify
from cvx_robust.solving.fast import (
    CONIC_SOLVER,
    has_columns_to_spare,
    is_readable,
    needs_program,
    proper_name,
)
from cvx_robust.solving.solve import completed, solve_quietly
from cvx_robust.tables import Table, Tabular

Verdict = Literal["agree", "disagree", "inconclusive"]

_SAME_FIT = 1e-3  # robust scales; optimal fits that lie further apart are distinct minimisers
_LEAST_UNIT = 1e6 * EPS  # of the fitted values, so that their rounding is no distance


class Finding(NamedTuple):
    """The result of one check. A mere remark agrees."""

    verdict: Verdict = "agree"
    note: str = ""


@dataclass(frozen=True, repr=False, eq=False)
class Verification(Tabular):
    """What each solver answered, and whether the answers are proved optimal.

    Attributes
    ----------
    verdict : str
        "agree": each solver reached an answer of its own, and each answer is proved optimal.
        "disagree": one is proved not to be. "inconclusive": a limit, rounding or a solver's failure
        stopped a proof.
    solutions : dict of Solution
    certificates : dict of Certificate
    distances : dict of float
        The largest difference of each solver's fitted values from the first's, in robust scales.
    notes : tuple of str
        The reasons for the verdict.
    stationarity : float or None
        For a fit without a certificate, the scales by which one more step would move it.
    raw_gaps : dict of float
        The gap of each CVXPY solver's own last point, before our finishing.
    """

    title: str
    verdict: Verdict
    solutions: dict[str, Solution]
    certificates: dict[str, Certificate]
    distances: dict[str, float]
    notes: tuple[str, ...]
    stationarity: float | None = None
    raw_gaps: dict[str, float] = field(default_factory=dict)

    def report(self) -> Table:
        header = ["solver", "objective", "gap", "relative", "distance", "raw gap", "polish"]
        header += ["iterations", "ms", "proof"]
        rows = []
        for name, solution in self.solutions.items():
            proof = self.certificates.get(name)
            gaps = (proof.gap, proof.relative_gap) if proof else (None, None)
            figures = *gaps, self.distances[name], self.raw_gaps.get(name), solution.polish
            rows.append([
                f"{PILOT}, not {name}" if solution.solver == PILOT != name else name,
                f"{(proof or solution).objective:.10g}",
                *("-" if figure is None else f"{figure:.1e}" for figure in figures),
                str(solution.n_iter),
                f"{1e3 * solution.seconds:.2f}",
                proof.status if proof else "-",
            ])  # fmt: skip
        return Table([self.title], header, rows, [*self.notes, f"verdict: {self.verdict}"])

    def to_dict(self) -> dict[str, Any]:
        """The report in plain types, ready for JSON."""
        solvers = {
            name: {
                "coef": solution.coef.tolist(),
                "objective": solution.objective,
                "distance": self.distances[name],
                "polish": solution.polish,
                "n_iter": solution.n_iter,
                "seconds": solution.seconds,
                "status": solution.status,
                "solved_by": solution.solver,
                "raw_gap": self.raw_gaps.get(name),
            }
            for name, solution in self.solutions.items()
        }
        for name, certificate in self.certificates.items():
            solvers[name] |= {
                "gap": certificate.gap,
                "certificate": certificate.status,
                "relative_gap": certificate.relative_gap,
                "reason": certificate.reason,
            }
        return {"verdict": self.verdict, "solvers": solvers, "notes": list(self.notes)}


def verify(
    problem: Any,
    solvers: Sequence[str] | None = None,
    *,
    candidates: Mapping[str, Any] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    tol: float | None = None,
    time_limit: float = 20.0,
) -> Verification:
    """Solve a problem on both sides, certify each answer, and compare.

    Parameters
    ----------
    problem : LAD, Quantile, Huber, BPDN, L0 or cvxpy.Problem
        A `cvxpy.Problem` is left as it was.
    solvers : list of str, optional
        By default "irls", "SCS" and "OSQP"; for L0, "irls" and, within its size limit, "SCIP".
    candidates : dict, optional
        Other people's answers, by name and as `certify` takes them, to be judged too.
    options : dict, optional
        For each solver's name, its options for `solve`, such as ``{"irls": {"max_iter": 2}}``.
    tol : float, optional
        The relative gap to accept, as in `certify`.
    time_limit : float
        Seconds for each CVXPY solver on a model or on L0, and again for L0's branch and bound.

    Examples
    --------
    >>> import cvx_robust as cr
    >>> problem = cr.Huber([[1, 0], [1, 1], [1, 2], [1, 3], [1, 4]], [1, 3, 5, 700, 9], 1.0)
    >>> cr.verify(problem).verdict
    'agree'
    >>> cr.verify(problem, candidates={"mine": [1.0, 2.0]}).verdict
    'disagree'
    """
    tol = None if tol is None else number_in(tol, "tol", 0.0, 1.0)
    if not isinstance(candidates, Mapping | None):
        raise ValueError("candidates must map names to coefficients, such as {'mine': coef}")
    solvers = [solvers] if isinstance(solvers, str) else solvers
    if is_model(problem) or (
        needs_program(require_problem(problem)) and not has_columns_to_spare(problem)
    ):
        from cvx_robust.solving.model_verification import verify_model

        return verify_model(problem, solvers, candidates or {}, options or {}, tol, time_limit)
    remarks: list[Finding] = []
    if solvers is None:
        solvers, remarks = _default_solvers(problem)
    limit = time_limit if isinstance(problem, L0) else None
    solutions: dict[str, Solution] = {}
    collinear: Sequence[Sequence[int]] = ()
    for name, accelerate, own in runs(solvers, candidates or {}, options or {}, limit):
        solutions[name], collinear = solve_quietly(problem, name, accelerate, own)
    for name, coef in (candidates or {}).items():
        answer = Answer(coefficients(coef, problem.rows.p, name), Status.GIVEN, 0)
        solutions[name] = completed(problem, answer, name, 0.0)
    if collinear:
        warn_collinear(collinear)
    return _compared(problem, solutions, tol, time_limit, remarks)


def concluded(
    title: str,
    solutions: dict[str, Solution],
    distances: dict[str, float],
    findings: Sequence[Finding],
    certificates: dict[str, Certificate] | None = None,
    **figures: Any,
) -> Verification:
    """The verification whose verdict is the worst of the findings, and whose notes are theirs."""
    verdict = worst(finding.verdict for finding in findings)
    notes = tuple(finding.note for finding in findings if finding.note)
    return Verification(title, verdict, solutions, certificates or {}, distances, notes, **figures)


def runs(
    solvers: Sequence[str], candidates: Collection[str], options: Any, time_limit: float | None
) -> Iterator[tuple[str, bool, dict[str, Any]]]:
    """Each solver's name, `accelerate` and other options, once the arguments are checked."""
    if not isinstance(options, Mapping) or not all(
        isinstance(own, Mapping) for own in options.values()
    ):
        raise ValueError("options must map solvers to options, such as {'irls': {'max_iter': 2}}")
    if unused := [name for name in options if name not in solvers]:
        raise ValueError(f"options are given for {unused}, but the solvers are {list(solvers)}")
    if clashes := [name for name in candidates if name in solvers]:
        raise ValueError(f"the candidate {clashes[0]!r} has the name of a solver")
    if not solvers and not candidates:
        raise ValueError("nothing to verify: give a solver or a candidate")
    for name in solvers:
        limit = {} if proper_name(name) == "irls" else {"time_limit": time_limit}
        own = limit | dict(options.get(name, {}))
        yield name, bool(own.pop("accelerate", True)), own


def _compared(
    problem: Problem,
    solutions: dict[str, Solution],
    tol: float | None,
    time_limit: float,
    remarks: list[Finding],
) -> Verification:
    """Certify the solutions and give the verdict."""
    if isinstance(problem, L0):
        best = min(solutions.values(), key=lambda solution: solution.objective)
        proof = prove_l0(problem, best.coef, time_limit, None)
        certificates = {
            name: judge_l0(problem, s.coef, proof, tol) for name, s in solutions.items()
        }
    else:
        certificates = {name: certify(problem, s.coef, tol) for name, s in solutions.items()}
    distances = distances_from_first(problem.rows, solutions)
    raw_gaps = {
        name: max(certificates[name].gap + excess(problem, solution.coef, solution.raw_coef), 0.0)
        for name, solution in solutions.items()
        if solution.raw_coef is not None
    }
    findings = remarks + findings_on(solutions, certificates, distances, tol)
    return concluded(repr(problem), solutions, distances, findings, certificates, raw_gaps=raw_gaps)


def findings_on(
    solutions: Mapping[str, Solution],
    certificates: Mapping[str, Certificate],
    distances: Mapping[str, float],
    tol: float | None,
) -> list[Finding]:
    """What the certificates say of each solution, and of all together."""
    findings = []
    for name, certificate in certificates.items():
        verdict, why = _verdict_on(solutions[name], certificate)
        findings.append(Finding(verdict, why and Message(f"{name} ", why)))
        if certificate.clipping:
            findings.append(Finding(note=f"{name}: {certificate.clipping}"))
    redundancies = sorted({certificate.redundancy for certificate in certificates.values()})
    findings += [Finding(note=note) for note in redundancies]
    agreed = all(finding.verdict == "agree" for finding in findings)
    if agreed and tol is None and max(distances.values()) > _SAME_FIT:
        note = "the minimiser is not unique: these fits differ, and each is optimal"
        findings.append(Finding(note=note))
    return findings


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on several checks together."""
    return max(verdicts, key=("agree", "inconclusive", "disagree").index)


def _verdict_on(solution: Solution, certificate: Certificate) -> tuple[Verdict, str]:
    """The verdict on one answer, and why it is not "agree"."""
    finished = solution.converged or solution.ending is Status.GIVEN
    repeats = solution.ending is Status.UNCERTIFIED or solution.status == certificate.reason
    status = "" if finished or repeats else Message(" (", solution.status, ")")
    verdict: Verdict = "inconclusive"
    if solution.solver == PILOT and not finished:
        return verdict, Message("gave no answer", status, ": its row shows our own rough start")
    if certificate.status == "suboptimal":
        verdict = verdict if solution.ending is Status.TIME_LIMIT else "disagree"
        return verdict, Message("is not optimal", status, ": ", certificate.reason)
    if not certificate.optimal:
        return verdict, Message("is neither proved nor refuted", status, ": ", certificate.reason)
    if finished or solution.polish is not None or solution.solver in ("irls", "bnb"):
        return "agree", ""
    return verdict, Message("did not converge", status, ", so this optimum may be our start's")


def distances_from_first(rows: Rows, solutions: Mapping[str, Solution]) -> dict[str, float]:
    """The largest difference in fitted values from the first solution, in its robust scale."""
    first = next(iter(solutions.values()))
    used = rows.used()
    scale = residual_scale(rows, first.residuals)
    rounding = _LEAST_UNIT * float(np.median((abs(rows.X) @ np.abs(first.coef))[used]))
    unit = max(scale, rounding) or 1.0  # an exact fit has no scale

    def distance(coef: Floats) -> float:
        return float(np.abs(rows.X @ (coef - first.coef))[used].max() / unit)

    return {name: distance(solution.coef) for name, solution in solutions.items()}


def exact_solvers(problem: Problem) -> list[str]:
    """The CVXPY solvers that check a problem by default."""
    if not isinstance(problem, L0):
        return ["SCS", "OSQP"] if is_readable(problem) else [CONIC_SOLVER, "SCS"]
    from cvx_robust.exact import MAX_SCIP_ROWS

    return ["SCIP"] if problem.rows.n <= MAX_SCIP_ROWS else []


def _default_solvers(problem: Problem) -> tuple[list[str], list[Finding]]:
    if problem.rows.is_dask:
        raise ValueError("verify would gather the Dask array for CVXPY: use certify")
    if exact := exact_solvers(problem):
        return ["irls", *exact], []
    from cvx_robust.exact import MAX_SCIP_ROWS

    note = f"SCIP was left out: {problem.rows.n:,} rows are past its limit of {MAX_SCIP_ROWS}"
    return ["irls"], [Finding(note=note)]
