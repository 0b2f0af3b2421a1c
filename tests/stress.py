"""Look for false claims on random problems: python tests/stress.py [COUNT [FIRST_SEED]].

Small problems are held against their exact optimum, and larger ones against the exact objective of
the best answer. An honest failure, such as "unproved", is counted apart from a false claim.
"""

import sys
import time
import warnings
from collections import Counter
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from fractions import Fraction

import numpy as np
from support import oracle
from support.oracle import exact
from support.random_problems import random_problem, random_side, small_problem

import cvx_robust as cr

SIDE_SOLVERS = ["CLARABEL", "CLARABEL", "CLARABEL", "SCS", "OSQP", "HIGHS", "SCIP"]
FALSE = "FALSE"


def outcome(seed):
    """The kind of problem, how it ended, and a description."""
    rng = np.random.default_rng([seed, 1])
    kind = rng.choice(["solver against solver", "oracle", "side conditions"], p=[0.3, 0.4, 0.3])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", cr.CollinearityWarning)
        warnings.simplefilter("ignore", cr.ConvergenceWarning)
        if kind == "solver against solver":
            problem, hazards = random_problem(seed)
            return kind, *verified(problem, rng, small=False), f"{problem} {hazards}"
        problem, unit, hazards = small_problem(rng)
        if kind == "oracle" or isinstance(problem, cr.L0):
            return "oracle", *verified(problem, rng, small=True), f"{problem} {hazards}"
        solver = str(rng.choice(SIDE_SOLVERS))
        found = constrained(problem, *random_side(rng, problem, unit), solver)
        return kind, *found, f"{solver} {problem} {hazards}"


def verified(problem, rng, small):
    """The verdict, unless a claim about a solver's answer or about a spoilt one is false."""
    report = cr.verify(problem)
    fast = report.solutions["irls"].coef
    spoilt = fast * (1 + 10 ** rng.uniform(-14, 0) * rng.normal(size=len(fast)))
    answers = [(s.coef, s, report.certificates[name]) for name, s in report.solutions.items()]
    answers.append((spoilt, None, cr.certify(problem, spoilt)))
    if problem.penalty is not None:
        answers = [(coef.clip(*problem.penalty[2:]), *rest) for coef, *rest in answers]
    rows = None if isinstance(problem, cr.L0) else oracle.rows_of(problem)
    costs = [
        oracle.trimmed_cost(problem, exact(coef))
        if rows is None
        else oracle.cost(rows, exact(coef))
        for coef, _, _ in answers
    ]
    optima = {}
    for (coef, solution, proof), cost in zip(answers, costs, strict=True):
        others = [j for j in range(len(coef)) if j not in proof.redundant]
        if not all(oracle.is_redundant(problem, j, others) for j in proof.redundant):
            return FALSE, f"{proof.redundant} are not redundant"
        key = tuple(coef[list(proof.redundant)])
        if not small and not key:
            optima[key] = min(costs[:-1])
        elif not small:  # an unconverged fit may have drawn on a redundant column's last digits
            optima[key] = min(cost, costs[0]) if report.solutions["irls"].converged else cost
        elif key not in optima and rows is None:
            optima[key] = oracle.trimmed_optimum(problem, others)
        elif key not in optima:
            optima[key] = oracle.optimum(rows + held(coef, proof.redundant))
        if fault := false_claim(problem, solution, proof, cost, optima[key], small):
            return FALSE, f"{solution.solver if solution else 'spoilt'}: {fault}"
    return report.verdict, "; ".join(note[:110] for note in report.notes)


def held(coef, columns):
    """Rows that keep redundant columns' coefficients, whose rounding the optimum would exploit."""
    return [oracle.row(np.eye(len(coef))[j], coef[j], -np.inf, np.inf) for j in columns]


def false_claim(problem, solution, proof, cost, least, is_optimum):
    """What is wrong with a certificate and a status, given that the cost `least` can be reached."""
    excess, last_digit = float(cost - least), 4e-16 * float(cost) + 1e-100
    slack = 1e-3 * proof.tolerance + 1e-100
    if proof.redundant:  # their rounding is in the cost, but in no proof
        slack += proof.tolerance
    local = isinstance(problem, cr.L0) and solution and solution.solver == "irls"
    claims = {
        "objective": abs(proof.objective - float(cost)) <= 100 * last_digit,
        "lower bound": proof.lower_bound
        <= float(least) + last_digit + slack * bool(proof.redundant),
        "gap": excess <= proof.gap * (1 + 1e-9) + slack,
        "optimal": not proof.optimal or excess <= proof.tolerance + slack,
        "tolerance": not proof.optimal or excess <= 1e-5 * float(least) + negligible(problem),
        "suboptimal": proof.status != "suboptimal"
        or bool(proof.violation or proof.redundant or not is_optimum)
        or excess > proof.tolerance - slack,
        "converged": not (solution and solution.converged)
        or bool(local)
        or excess <= 10 * proof.tolerance + slack,
        "solver's bound": not solution
        or (solution.lower_bound or 0.0) <= float(least) * (1 + 1e-6) + slack,
    }
    failed = [claim for claim, holds in claims.items() if not holds]
    return failed and f"{failed}, excess {excess:.3g}, least {float(least):.10g}, {proof!r}"


def negligible(problem):
    """The cost of missing every row by a millionth of a typical response."""
    size = 1e-6 * np.median(np.abs(problem.y[problem.y != 0])) if problem.y.any() else 1e-100
    loss = size**2 if isinstance(problem, cr.L0) else problem.loss(np.array([size, -size])).max()
    return problem.rows.total_weight * loss


def constrained(problem, side_rows, options, solver):
    """How a solve under side conditions ended, unless its status is false."""
    rows = oracle.rows_of(problem) + [oracle.row(*each) for each in side_rows]
    try:
        solution = cr.solve(problem, solver, **options)
    except ValueError as error:
        claim = next((word for word in ("infeasible", "unbounded") if word in str(error)), None)
        if claim is None:
            raise
        least = oracle.optimum(rows)
        return (claim, "") if least == claim else (FALSE, f"{claim}, but {least}"[:60])
    coef = solution.coef
    if not np.isfinite(coef).all():
        return FALSE, "coefficients that are not finite"
    if not solution.converged:
        least = oracle.optimum(rows)
        return "not converged", f"{least if isinstance(least, str) else ''} {solution.status[:60]}"
    redundant = cr.certify(cr.LAD(problem.X, problem.y, problem.weights), coef).redundant
    least = oracle.optimum(rows)
    if redundant and not isinstance(least, str):  # far along a rounded null direction, it is less
        least = oracle.optimum(rows + held(coef, redundant))
        least = oracle.cost(rows, exact(coef)) if isinstance(least, str) else least
    if isinstance(least, str):
        return ("converged", "") if redundant and least == "unbounded" else (FALSE, least)
    cost = oracle.cost(rows, exact(coef))
    terms = sum(abs(oracle.cost([each], exact(coef))) for each in rows)
    allowed = Fraction(1e-5) * terms + Fraction(negligible(problem))
    if abs(cost - least) > allowed or abs(Fraction(solution.objective) - cost) > allowed:
        return FALSE, f"cost {float(cost):.10g}, optimum {float(least):.10g}"
    return "converged", ""


def reported(seed):
    began = time.perf_counter()
    try:
        kind, ending, why, description = outcome(seed)
    except Exception as error:
        kind, ending, why, description = "any", FALSE, repr(error), ""
    seconds = time.perf_counter() - began
    if ending not in ("agree", "converged", "infeasible", "unbounded") or seconds > 10:
        print(seed, f"{seconds:.1f}s", ending, description, why, flush=True)
    return f"{kind}: {ending}", seconds


def surviving(seeds):
    """The outcomes. If a solver takes its process down, the seeds are halved to find out which."""
    try:
        with ProcessPoolExecutor() as pool:
            return list(pool.map(reported, seeds, chunksize=10))
    except BrokenExecutor:
        if len(seeds) > 1:
            return surviving(seeds[::2]) + surviving(seeds[1::2])
        print(seeds[0], "crashed", flush=True)
        return [("any: crashed", 0.0)]


if __name__ == "__main__":
    count, first = [*map(int, sys.argv[1:]), *(10_000, 0)[len(sys.argv) - 1 :]]
    seeds = range(first, first + count)
    outcomes = [each for i in range(0, count, 500) for each in surviving(seeds[i : i + 500])]
    endings = Counter(ending for ending, _ in outcomes)
    print(*(f"{ending}: {count}" for ending, count in sorted(endings.items())), sep="\n")
    print(f"slowest {max(seconds for _, seconds in outcomes):.1f} s")
    sys.exit(any(ending.endswith(FALSE) for ending in endings))
