"""`cr.solve` on users' CVXPY models, beside CVXPY's solvers and R's quantreg.

Run `python -m benchmarks.models`. The clock runs from a new `cvxpy.Problem` to the answer. An
answer counts if its objective and its constraints, as CVXPY evaluates them, are right to 1e-6.
All sides get one thread. The exit status is 1 if one of our answers does not count.
"""

import argparse
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
from threadpoolctl import threadpool_limits

import cvx_robust as cr
from benchmarks import r_session
from benchmarks.cases import Case
from benchmarks.model_cases import MODELS, SIZES, Build, draw, regressors
from benchmarks.timing import ENOUGH, LONG, RUNS, Timing, duration, failure, figure, forked, warmed

ACCURACY = 1e-6
# A point that is off by ACCURACY can undercut the optimum, so the best objective needs less.
FEASIBLE = 1e-9
CAP = 30.0  # seconds for a peer, until one has counted
SLACK = 0.05  # seconds past the fastest peer, since a child's first run is slower

# Each peer's settings, from the loosest. The first that reaches ACCURACY is timed. Clarabel
# goes first, so that an accurate objective is known before any run is cut short.
TOLERANCES = [{"eps_abs": eps, "eps_rel": eps} for eps in (1e-4, 1e-5, 1e-6, 1e-7, 1e-9)]
TIGHT = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
PEERS = {
    "CLARABEL": [{"max_threads": 1}, {"max_threads": 1, **TIGHT}],
    "SCS": [{**tolerance, "max_iters": 10**7} for tolerance in TOLERANCES],
    "OSQP": [{**tolerance, "max_iter": 10**7} for tolerance in TOLERANCES],
    "HIGHS": [{"threads": 1}],
}


@dataclass
class Run:
    """`status` is "ok", "capped", or why there is no answer."""

    solver: str
    status: str = "ok"
    seconds: float | None = None
    objective: float | None = None
    violation: float | None = None
    details: dict = field(default_factory=dict)


@dataclass
class Cell:
    """One model at one size, with all the runs that it took."""

    model: str
    size: str
    rows: int
    variables: int
    ours: Run
    peers: list[Run] = field(default_factory=list)

    def error(self, run: Run) -> float:
        """The relative distance from the best feasible objective. Every model minimises."""
        answers = [other for other in (self.ours, *self.peers) if other.status == "ok"]
        limit = max(FEASIBLE, min(other.violation for other in answers))
        least = min(other.objective for other in answers if other.violation <= limit)
        return abs(run.objective - least) / (abs(least) or 1.0)

    def fault(self, run: Run) -> str | None:
        """Why the run does not count."""
        if run.status != "ok":
            return run.status
        if run.violation > ACCURACY:
            return f"failed: constraints off by {run.violation:.1e}"
        if self.error(run) > ACCURACY:
            return f"failed: objective off by {self.error(run):.1e}"
        return None

    def fastest(self) -> Run | None:
        counted = [run for run in self.peers if not self.fault(run)]
        return min(counted, key=lambda run: run.seconds, default=None)

    def ratio(self) -> float | None:
        peer = self.fastest()
        return peer.seconds / self.ours.seconds if peer and not self.fault(self.ours) else None


def violation(problem: cp.Problem) -> float:
    """The worst violation, relative to the largest entry on its constraint's sides, or to 1."""
    domains = [limit for variable in problem.variables() for limit in variable.domain]
    relative = [
        np.max(limit.violation()) / max(1.0, *(np.abs(side.value).max() for side in limit.args))
        for limit in problem.constraints + domains
    ]
    return float(max(relative, default=0.0))


def timed(solver: str, build: Build, solve: Callable[[cp.Problem], dict], repeat: bool) -> Run:
    """The best time by the rules of `timing.best`, with a new problem for each run."""
    times = []
    while not times or (repeat and sum(times) < (LONG if len(times) < RUNS else ENOUGH)):
        problem = build()
        began = time.perf_counter()
        details = solve(problem)
        times.append(time.perf_counter() - began)
    objective = problem.objective.value
    if objective is None or not np.isfinite(objective):
        return Run(solver, "failed: no answer", details=details)
    return Run(solver, "ok", min(times), float(objective), violation(problem), details)


def run_ours(build: Build) -> Run:
    def solve(problem: cp.Problem) -> dict:
        solution = cr.solve(problem)
        if not solution.converged:
            raise RuntimeError("not converged")
        return {"solver": str(solution.solver), "n_iter": int(solution.n_iter)}

    try:
        solve(build())
        return timed("ours", build, solve, repeat=True)
    except Exception as error:
        return Run("ours", failure(error))


def run_peer(solver: str, settings: dict, build: Build, cap: float, repeat: bool) -> Run:
    """In a child that is stopped at the cap, and that first warms up on a tiny model."""

    def solve(problem: cp.Problem) -> dict:
        problem.solve(solver=solver, **settings)
        return settings

    _, tiny = draw("shares", "tiny", 0)
    child = forked(partial(timed, solver, build, solve, repeat), cap, False, lambda: solve(tiny()))
    return child.answer or Run(solver, child.status, child.seconds, details=settings)


def race(cell: Cell, build: Build) -> None:
    """Add each peer's runs to the cell, and repeat those that come near the fastest."""
    for solver, ladder in PEERS.items():
        for settings in ladder:
            leader = cell.fastest()
            cap = leader.seconds + SLACK if leader else CAP
            run = run_peer(solver, settings, build, cap, repeat=False)
            cell.peers.append(run)
            if run.status != "ok" or not cell.fault(run):
                break
    for run in [run for run in cell.peers if not cell.fault(run)]:
        if run.seconds < min(LONG, 1.5 * cell.fastest().seconds + SLACK):
            cell.peers.append(run_peer(run.solver, run.details, build, CAP, repeat=True))


def measure(model: str, size: str, seed: int, only_us: bool) -> Cell:
    rows, build = draw(model, size, seed)
    variables = sum(variable.size for variable in build().variables())
    cell = Cell(model, size, rows, variables, run_ours(build))
    if not only_us:
        race(cell, build)
    return cell


def constrained_lad(seed: int, only_us: bool) -> Cell:
    """LAD whose 19 slopes sum to one, with the first nine of them nonnegative."""
    n, p = 20_000, 20
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), regressors(n, p - 1, rng)])
    y = X @ rng.normal(1 / p, 0.2, p) + rng.standard_t(2, n)

    def constraints(c: cp.Variable) -> list:
        return [cp.sum(c[1:]) == 1, c[1:10] >= 0]

    def solve() -> np.ndarray:
        solution = cr.solve(cr.LAD(X, y, constraints=constraints))
        if not solution.converged:
            raise RuntimeError("not converged")
        return solution.coef

    def judged(solver: str, timing: Timing) -> Run:
        if timing.status != "ok":
            return Run(solver, timing.status)
        c = cp.Variable(p)
        c.value = timing.answer
        problem = cp.Problem(cp.Minimize(cp.norm1(y - X @ c)), constraints(c))
        return Run(solver, "ok", timing.seconds, float(problem.objective.value), violation(problem))

    try:
        ours = judged("ours", warmed(solve))
    except Exception as error:
        ours = Run("ours", failure(error))
    cell = Cell("constrained-lad", "large", n, p, ours)
    if not only_us:
        # rq.fit.fnc takes only R·c ≥ r, so the equality is a pair of inequalities.
        r_session.load(Case(X, y))
        r_session.ask(
            f"s <- c(0, rep(1, {p - 1})); R <- rbind(s, -s, diag({p})[2:10, ]); cat('\\n')"
        )
        call = "quantreg::rq.fit.fnc(X, y, R, c(1, -1, rep(0, 9)))$coefficients"
        cell.peers.append(judged("rq.fit.fnc", r_session.measure("quantreg", call, CAP, True)))
    return cell


def print_header() -> None:
    print("| Model | Size | Rows × variables | Ours | Fastest peer | Its name | Ratio |")
    print("|---|---|--:|--:|--:|---|--:|")


def print_row(cell: Cell) -> None:
    peer, ratio = cell.fastest(), cell.ratio()
    columns = [
        cell.model,
        cell.size,
        f"{cell.rows:,} × {cell.variables:,}",
        cell.fault(cell.ours) or duration(cell.ours.seconds),
        duration(peer.seconds) if peer else "–",
        peer.solver if peer else "none counted" if cell.peers else "–",
        f"{figure(ratio)}×" if ratio else "–",
    ]
    print(f"| {' | '.join(columns)} |", flush=True)


def print_summary(cells: list[Cell]) -> None:
    rated = [cell for cell in cells if cell.ratio()]
    tiny = [cell for cell in rated if cell.size == "tiny"]
    larger = [cell for cell in rated if cell.size != "tiny"]
    print()
    if larger:
        mean = statistics.geometric_mean(map(Cell.ratio, larger))
        print(f"- Geometric mean of {len(larger)} small and large cells: {figure(mean)}×")
    for label, group in (("small and large", larger), ("tiny", tiny)):
        if group:
            cell = min(group, key=Cell.ratio)
            print(f"- Least of the {label}: {figure(cell.ratio())}× ({cell.model}, {cell.size})")
    if len(rated) < len(cells):
        print(f"- Left out, since ours failed or no peer counted: {len(cells) - len(rated)}")


def print_objectives(cell: Cell) -> None:
    print()
    for run in (cell.ours, *cell.peers):
        print(f"- Objective, {run.solver}: {cell.fault(run) or f'{run.objective:.12g}'}")


def main() -> int:
    names = [*MODELS, "constrained-lad"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="models to run")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--seed", type=int, default=0, help="another seed draws fresh data")
    parser.add_argument("--only-us", action="store_true", help="skip the peers")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every run to this file")
    options = parser.parse_args()
    threadpool_limits(1)

    cells = []
    if models := [name for name in MODELS if name in options.only]:
        print("## CVXPY models\n")
        print_header()
        for model, size in itertools.product(models, options.sizes):
            cells.append(measure(model, size, options.seed, options.only_us))
            print_row(cells[-1])
        if options.only_us:
            print("\nWithout peers, only convergence and the constraints are checked.")
        else:
            print_summary(cells)
        print()
    if "constrained-lad" in options.only and "large" in options.sizes:
        print("## LAD with 1 equality and 9 inequalities, beside R's quantreg\n")
        if options.only_us or r_session.available():
            cells.append(constrained_lad(options.seed, options.only_us))
            print_header()
            print_row(cells[-1])
            print_objectives(cells[-1])
        else:
            print("Skipped: Rscript is not on the PATH.")
    if options.json:
        records = [
            {**asdict(cell), "fault": cell.fault(cell.ours), "ratio": cell.ratio()}
            for cell in cells
        ]
        options.json.write_text(json.dumps({"seed": options.seed, "cells": records}, indent=1))
    return int(any(cell.fault(cell.ours) for cell in cells))


if __name__ == "__main__":
    sys.exit(main())
