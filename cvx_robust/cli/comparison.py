"""The work of `cvx-robust verify`: which solvers run on which rows, and the report."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cvx_robust.cli import inputs
from cvx_robust.cli.commands import Report
from cvx_robust.cli.console import waiting
from cvx_robust.cli.reports import usage, usage_notes
from cvx_robust.cli.source import Source
from cvx_robust.cli.wording import in_options
from cvx_robust.data.validation import number_in, whole_number
from cvx_robust.exact import suits_scip
from cvx_robust.frames import encode
from cvx_robust.numerics.whitening import whiten
from cvx_robust.problems.formulations import LAD, Problem
from cvx_robust.problems.results import CollinearityWarning, warn_collinear
from cvx_robust.solving import verification
from cvx_robust.solving.verification import Verification, worst
from cvx_robust.tuning.defaults import BPDN, L0, Huber

if TYPE_CHECKING:
    from cvx_robust.cli.verify import Settings

_CONVEX_SOLVERS = ["irls", "SCS", "OSQP"]
_MAX_EXACT_ROWS, _SAMPLE_ROWS = 60_000, 10_000
_MAX_EXACT_WORK = 50_000_000  # rows × columns², at which a problem takes about 15 s
_SCIP_SECONDS = 20.0
_SEARCH_SECONDS = 5.0  # without SCIP: a proof that takes longer seldom ends at all


def compare(source: Source, settings: "Settings", json: bool) -> Report:
    """Verify the four problems on a file."""
    if settings.time_limit is not None:
        number_in(settings.time_limit, "time_limit")
    if settings.max_iter is not None:
        whole_number(settings.max_iter, "max_iter")
    frame = inputs.read(source)
    data = encode(**inputs.model_of(source, frame))
    X, y, weights = data.X, data.y, data.weights
    with waiting("choosing the parameters"):
        problems: dict[str, Problem] = {
            "LAD": LAD(X, y, weights),
            "Huber": Huber(X, y, settings.threshold, weights),
            "BPDN": BPDN(X, y, settings.lam, weights),
            "L0": L0(X, y, settings.k, weights),
        }
    if collinear := whiten(X, weights)[0].collinear():
        warn_collinear(collinear, data.names)
    warnings.simplefilter("ignore", CollinearityWarning)  # the solvers' own has no names
    checks = {name: _checks(problem, settings) for name, problem in problems.items()}

    verdicts = {name: worst(c.verdict for c in each) for name, each in checks.items()}
    # L0 is NP-hard, so a proof that runs out of time says nothing against the others.
    is_settled = all(
        verdict == "agree" or (name, verdict) == ("L0", "inconclusive")
        for name, verdict in verdicts.items()
    )
    used = usage(frame, data)
    if json:
        details = {}
        for name, each in checks.items():
            whole, *sample = (_described(check, data.names) for check in each)
            extra = {"verdict": verdicts[name], "sample": sample[0] if sample else None}
            details[name] = {"parameters": problems[name].parameters} | whole | extra
        report = {"verdict": worst(verdicts.values()), "problems": details} | used
        return Report(report, is_settled)
    opening = "\n".join([f"Verification of {data.target} on {len(y):,} rows", *usage_notes(used)])
    tables = [str(check) for each in checks.values() for check in each]
    closing = ", ".join(f"{name}: {verdict}" for name, verdict in verdicts.items())
    return Report("\n\n".join([opening, *tables, closing]), is_settled)


def _checks(problem: Problem, settings: "Settings") -> list[Verification]:
    """The verification on all rows, and one on a sample if that is where SCS and OSQP ran."""
    tol, time_limit = settings.tol, settings.time_limit
    options = {"irls": {} if settings.max_iter is None else {"max_iter": settings.max_iter}}

    def check(problem: Problem, solvers: list[str], *notes: str, **limit: float) -> Verification:
        wait = "".join(f", searching for up to {seconds:g} s" for seconds in limit.values())
        with waiting(f"verifying {problem} with {', '.join(solvers)}{wait}"):
            found = verification.verify(problem, solvers, options=options, tol=tol, **limit)  # type: ignore[arg-type]
        return replace(found, notes=(*notes, *map(in_options, found.notes)))

    if isinstance(problem, L0):
        if suits_scip(problem):
            return [check(problem, ["irls", "SCIP"], time_limit=time_limit or _SCIP_SECONDS)]
        seconds = time_limit or _SEARCH_SECONDS
        note = f"too large for SCIP: the proof is left to the branch and bound, for {seconds:g} s"
        return [check(problem, ["irls"], note, time_limit=seconds)]
    p = problem.rows.p
    limit = min(_MAX_EXACT_ROWS, max(_MAX_EXACT_WORK // p**2, 2000))
    if settings.all_rows or problem.rows.n_weighted <= limit:
        return [check(problem, _CONVEX_SOLVERS)]
    sample = _sample(problem, max(min(limit // 2, _SAMPLE_ROWS), 2 * p))
    why = f"SCS and OSQP are slow at this size, so they run on {sample.rows.n:,} of the rows"
    return [
        check(problem, ["irls"], "the certificate covers all rows"),
        check(sample, _CONVEX_SOLVERS, f"{why}; --all-rows gives them all"),
    ]


def _sample(problem: Problem, size: int) -> Problem:
    """The problem with the same parameter on some of its rows, the same ones in every run."""
    counted = np.flatnonzero(problem.rows.whole().row_weights())
    rows = np.sort(np.random.default_rng(0).choice(counted, min(size, len(counted)), replace=False))
    weights = None if problem.weights is None else problem.weights[rows]
    kind: Any = type(problem)
    return kind(problem.X[rows], problem.y[rows], weights=weights, **problem.parameters)


def _described(check: Verification, names: tuple[str, ...]) -> dict[str, Any]:
    described = {"problem": check.title, **check.to_dict()}
    for solver in described["solvers"].values():
        solver["coef"] = dict(zip(names, solver["coef"], strict=True))
    return described
