"""Look for false claims on random models: python tests/stress_models.py COUNT FIRST_SEED [--jobs N]

The generator knows each model's status. A reference solver only proposes points, on the well-scaled
twin, and CVXPY evaluates them: a claim is false when such a point refutes it. An honest failure,
such as "not converged", is counted apart from a false claim.
"""

import argparse
import sys
import time
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from support.random_models import random_model

import cvx_robust as cr

FALSE = "FALSE"
PASSED = ("optimal", "infeasible", "unbounded")
TOLERANCE = 1e-6  # of objectives and constraints, in the twin's units
CLEAR = 1e-3  # a point that misses by this much is clearly spoilt
TIGHT = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
REFERENCES = (
    ("CLARABEL", TIGHT),
    ("HIGHS", {"time_limit": 5.0}),
    ("CLARABEL", {}),
    ("CLARABEL", {"use_quad_obj": False}),  # CVXPY 1.10 cannot otherwise put cumsum in quad_form
)


class Verdict(NamedTuple):
    ending: str
    reason: str = ""


class FalseClaim(Exception):
    pass


def claim(holds, reason):
    if not holds:
        raise FalseClaim(reason)


def judge(seed):
    """How the seed's model ended: one of PASSED, an honest failure, or FALSE."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        case = random_model(seed)
        try:
            ending, reason = outcome(case, np.random.default_rng([seed, 2]))
        except FalseClaim as error:
            ending, reason = FALSE, str(error)
        except Exception as error:
            ending, reason = FALSE, f"raised {error!r}"
    return Verdict(ending, f"{reason} ({case.kind}, {case.truth}, {case.hazards})")


def outcome(case, rng):
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            solution = cr.solve(case.model)
    except ValueError as error:
        words = [word for word in ("infeasible", "unbounded") if word in str(error)]
        if not words:
            raise
        claim(words == [case.truth], f"called {' or '.join(words)}: {error}")
        if case.truth == "infeasible":
            return judge_conflict(case, error.constraints)
        return Verdict("unbounded")
    warned = any(issubclass(each.category, cr.ConvergenceWarning) for each in caught)
    claim(warned != solution.converged, f"converged is {solution.converged}, warned is {warned}")
    if not solution.converged:
        return Verdict("not converged", f"{solution.solver}: {solution.status}")
    claim(case.truth == "optimal", f"{solution.solver} converged")
    verdict = judge_answer(case, solution, rng)
    if solution.solver != "irls":
        return Verdict("fell back", f"{solution.solver}: {solution.status}; {verdict.ending}")
    return verdict


def judge_conflict(case, conflict):
    """The constraints that were named must have no common point."""
    twins = dict(zip(map(id, case.model.constraints), case.twin.model.constraints, strict=True))
    claim(conflict and all(id(each) in twins for each in conflict), "not the model's constraints")
    alone = cp.Problem(cp.Minimize(0), [twins[id(each)] for each in conflict])
    claim(not reference_solves(alone), f"the {len(conflict)} constraints named are not in conflict")
    if alone.status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
        return Verdict("infeasible")
    return Verdict("no reference", "for the conflict")


def judge_answer(case, solution, rng):
    given, twin = case.given, case.twin
    for each in given.unknowns:
        value = each.variable.value
        claim(value is not None and np.isfinite(value).all(), "a variable has no finite value")
    ours, cost, duals = given.point(), cost_of(given), duals_of(given)
    proof = cr.certify(case.model)

    reach = max(np.abs(value).max() for value in ours)
    missed = violation(given)
    claim(missed <= TOLERANCE + 1e-11 * reach, f"a constraint is missed by {missed:.3g}")

    if not reference_solves(twin.model):
        return Verdict("no reference", str(twin.model.status))
    size = 1 + abs(cost_of(twin))
    bought = sum(np.sum(np.abs(c.dual_value) * c.violation()) for c in twin.model.constraints)
    given.move_to(twin.point())
    best = cost_of(given)
    allowed = TOLERANCE * size + 2 * bought + 1e-13 * abs(best)  # outliers leave their rounding
    claim(cost <= best + allowed, f"cost {cost:.12g}, but {best:.12g} can be reached")
    for name, value in (("solution", solution.objective), ("certificate", proof.objective)):
        stated = as_cost(given, value)
        claim(abs(stated - cost) <= allowed, f"the {name} states {stated:.12g}, not {cost:.12g}")
    check_bound(given, proof, min(best, cost) + allowed)
    gap = proof.gap / given.objective_unit
    claim(proof.status != "suboptimal", f"our answer is called suboptimal, with gap {gap:.3g}")
    if proof.status == "optimal":
        distance = cost - as_cost(given, proof.lower_bound)
        claim(max(gap, distance) <= CLEAR * (size + abs(cost)), f"optimal with gap {distance:.3g}")

    check_spoilt(given, ours, best + allowed, CLEAR * (size + abs(best)), rng)
    if "outliers" not in case.hazards and not check_duals(twin, ours, duals):
        return Verdict("no reference", "for the duals")
    if proof.status != "optimal":
        return Verdict("unproved", getattr(proof, "reason", ""))
    return Verdict("optimal")


def check_bound(version, proof, reachable):
    bound = as_cost(version, proof.lower_bound)
    claim(bound <= reachable, f"bound {bound:.12g}, but {reachable:.12g} can be reached")


def check_spoilt(given, ours, reachable, clear, rng):
    """Step towards the planted point, which keeps the constraints, or else anywhere."""
    step = 10 ** rng.uniform(-2, 0)
    if rng.random() < 0.5:
        moves = [each.planted - x for each, x in zip(given.unknowns, ours, strict=True)]
    else:
        moves = [rng.normal(size=np.shape(x)) for x in ours]
    given.move_to([x + step * move for x, move in zip(ours, moves, strict=True)])
    excess, missed = cost_of(given) - reachable, violation(given)
    proof = cr.certify(given.model)
    check_bound(given, proof, reachable)
    reach = max(np.abs(x).max() for x in ours)
    if excess > clear or missed > CLEAR * (1 + reach):
        fault = f"costs {excess:.3g} more and misses a constraint by {missed:.3g}"
        claim(proof.status != "optimal", f"a point that {fault} is called optimal")


def check_duals(twin, ours, duals):
    """The Lagrangian's least value must be our cost. Returns whether a reference could tell.

    It is convex, so a box around our point is enough, and keeps rounding from making it unbounded.
    """
    constraints = twin.model.constraints
    if not constraints:
        return True
    twin.move_to(ours)
    cost, weight = cost_of(twin), sum(np.abs(dual).sum() for dual in duals)
    lagrangian = sense(twin) * twin.model.objective.expr
    for constraint, dual in zip(constraints, duals, strict=True):
        if isinstance(constraint, cp.constraints.Inequality):
            claim(dual.min() >= -TOLERANCE, f"an inequality has the dual {dual.min():.3g}")
            dual = np.maximum(dual, 0)
        lagrangian = lagrangian + cp.sum(cp.multiply(dual, constraint.expr))
    box = []
    for each, x in zip(twin.unknowns, ours, strict=True):
        box += [each.variable >= x - 1, each.variable <= x + 1]
    if not reference_solves(cp.Problem(cp.Minimize(lagrangian), box)):
        return False
    least = float(lagrangian.value)
    allowed = 10 * TOLERANCE * (1 + abs(cost)) + 1e-8 * (weight + sum(map(np.size, ours)))
    claim(least >= cost - allowed, f"the duals prove only {least:.10g}, for the cost {cost:.10g}")
    return True


def reference_solves(model):
    """Whether a reference solver leaves a point in the model that is optimal and truly feasible."""
    for solver, options in REFERENCES:
        try:
            model.solve(solver, ignore_dpp=True, **options)
        except (cp.SolverError, NotImplementedError, ValueError, TypeError):  # CVXPY 1.7's own
            continue
        if model.status == cp.INFEASIBLE and solver == "CLARABEL":
            return False
        if model.status == cp.OPTIMAL:
            for variable in model.variables():
                variable.value = variable.project(variable.value)
            if all(np.max(each.violation()) <= 1e-8 for each in model.constraints):
                return True
    return False


def sense(version):
    return -1 if isinstance(version.model.objective, cp.Maximize) else 1


def as_cost(version, objective):
    """An objective as something to minimise, in the twin's units."""
    return sense(version) * float(objective) / version.objective_unit


def cost_of(version):
    return as_cost(version, version.model.objective.value)


def violation(version):
    """The most by which the values miss a constraint or a bound, in the twin's units."""
    rows = zip(version.model.constraints, version.row_units, strict=True)
    misses = [np.max(constraint.residual / unit) for constraint, unit in rows]
    for each, x in zip(version.unknowns, version.point(), strict=True):
        misses.append(np.max(np.maximum(each.low - x, x - each.high)))
    return max(0.0, *misses)


def duals_of(version):
    """The constraints' duals, in the twin's units."""
    duals = []
    for constraint, unit in zip(version.model.constraints, version.row_units, strict=True):
        dual = constraint.dual_value
        claim(dual is not None and np.isfinite(dual).all(), "a constraint has no finite dual")
        claim(np.size(dual) == constraint.size, "a dual has the wrong size")
        duals.append(np.reshape(dual, constraint.shape) * unit / version.objective_unit)
    return duals


def reported(seed):
    began = time.perf_counter()
    ending, reason = judge(seed)
    seconds = time.perf_counter() - began
    if ending not in PASSED or seconds > 10:
        print(seed, f"{seconds:.1f}s", ending, reason, flush=True)
    return ending, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=5000)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        endings, seconds = zip(*pool.map(reported, seeds, chunksize=10), strict=True)
    tally = defaultdict(list)
    for seed, ending in zip(seeds, endings, strict=True):
        tally[ending].append(seed)
    for ending, found in sorted(tally.items()):
        print(f"{ending}: {len(found)}", "" if ending in PASSED else found)
    print(f"mean {1000 * np.mean(seconds):.0f} ms, slowest {max(seconds):.1f} s")
    return FALSE in tally


if __name__ == "__main__":
    sys.exit(main())
