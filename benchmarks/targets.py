"""The sections other than `peers`. Each yields named measurements, to be made one by one."""

import functools
import os
import subprocess
import sys
import tempfile
import tracemalloc
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

import cvx_robust as cr
from benchmarks import checks, rivals
from benchmarks.cases import Case, spoil, synthetic
from benchmarks.peers import WORKS
from benchmarks.storage import ROOT
from benchmarks.timing import Timing, best, duration, figure, forked, warmed

Measurements = Iterator[tuple[str, Callable[[], dict]]]
later = functools.partial

_PROBLEMS = {"LAD": rivals.quantile_problem, "Huber": rivals.huber_problem}
_PROOF_LIMIT = 60.0
_WIDTHS = (3, 5, 8)
_FORMULAS = {"np.log(x0) + x1 + I(x1**2)": ["a", "x1", "b"], "x1 + C(g)": ["x1", "g"]}
_LADDER = (30, 40, 50, 60, 80, 100, 125, 160, 200, 250, 320, 400, *(500 * 2**i for i in range(12)))


def row(result: str, target: str = "", met: bool = True, detail: str = "", **more) -> dict:
    fields = {"result": result, "target": target, "met": bool(met), "detail": detail}
    return {"status": "ok"} | fields | more


def _faster(
    ours: float, name: str, peer: Timing | None, target: float, right: bool, note=""
) -> dict:
    if peer is None or peer.seconds is None:
        return row(duration(ours), "", right, note if peer is None else f"{name} {peer.status}")
    ratio, bound = peer.seconds / ours, "> " * (peer.status == "capped")
    detail = f"{duration(ours)} against {bound}{duration(peer.seconds)} for {name}{note}"
    detail += "; our answer FAILED its check" * (not right)
    return row(f"{bound}{figure(ratio)}×", f"≥ {target:,}×", ratio >= target and right, detail)


def _within(ours: float, base: float, name: str, target: float, right: bool = True) -> dict:
    detail = f"{duration(ours)} against {duration(base)} for {name}"
    detail += "; our answer FAILED its check" * (not right)
    return row(f"{figure(ours / base)}×", f"≤ {target}×", ours <= target * base and right, detail)


def _solve(problem_of: Callable, case: Case) -> tuple[float, checks.Check, np.ndarray]:
    timing = warmed(lambda: cr.solve(problem_of(case)).coef)
    return timing.seconds, checks.convex(problem_of(case), timing.answer), timing.answer


def _python(*arguments: str, **environment: str) -> str:
    command, environment = [sys.executable, "-c", *arguments], os.environ | environment
    done = subprocess.run(
        command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-100:])
    return done.stdout


def many(options: Namespace) -> Measurements:
    case = synthetic(100, 3)

    def measure(key: str, count: int, method: str, settings: dict) -> dict:
        rng = np.random.default_rng(1)
        Y = spoil(case.X @ rng.standard_normal((3, count)), rng)
        sample = [Case(case.X, y.copy()) for y in Y.T[-5:]]
        singles = [cr.fit(one.X, one.y, method, False, **settings).coef for one in sample]
        cr.fit_many(case.X, Y[:, :5], method, False, **settings)
        ours = best(lambda: cr.fit_many(case.X, Y, method, False, **settings).coef)
        right = np.allclose(singles, ours.answer[-5:], atol=1e-5)
        peers = [] if options.only_us else WORKS[key].peers
        times = {peer: t for peer in peers if (t := peer.time(case, options.cap).seconds)}
        if not times:
            return _faster(ours.seconds, "", None, 5, right)
        peer = min(times, key=times.get)
        each = np.mean([peer.time(one, options.cap).seconds or times[peer] for one in sample])
        loop = Timing("ok", each * count)
        return _faster(ours.seconds, f"a loop over {peer.name}", loop, 5, right)

    for key, count, method, settings in [
        ("lad", 10_000, "lad", {}),
        ("huber", 10_000, "bpdn", {"lam": case.threshold}),
        ("mad", 10_000, "m", {}),
        ("proposal2", 10_000, "m", {"scale": "proposal2"}),
        ("l0", 1000, "l0", {"k": 48}),
        ("mm", 1000, "mm", {}),
    ]:
        count = max(count // options.shrink, 5)
        if key in options.work:
            name = f"{WORKS[key].title}, {count:,} responses"
            yield name, later(measure, key, count, method, settings)


def scaling(options: Namespace) -> Measurements:
    n = 1_000_000 // options.shrink
    large, small = synthetic(n, 10), synthetic(n // 10, 10)
    X, y = large.X, large.y

    @functools.cache
    def seconds(key: str, is_large: bool) -> float:
        return warmed(lambda: WORKS[key].ours(large if is_large else small)).seconds

    def floor(key: str) -> dict:
        base = warmed(lambda: np.linalg.solve(X.T @ X, X.T @ y)).seconds
        right = WORKS[key].check(large, WORKS[key].ours(large)).passed
        return _within(seconds(key, True), base, "the normal equations", 3, right)

    def growth(key: str) -> dict:
        return _within(seconds(key, True), seconds(key, False), f"{n // 10:,} rows", 12)

    def memory(key: str) -> dict:
        seconds(key, True)  # compiling allocates too
        tracemalloc.start()
        WORKS[key].ours(large)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return row(f"{peak / X.nbytes:.2f} of X", "< 1", peak < X.nbytes, f"{peak / 1e6:.0f} MB")

    for key, work in WORKS.items():
        if key in ("lad", "huber") and key in options.work:
            yield f"{work.title}: time at {n:,}×10", later(floor, key)
        if key in options.work:
            yield f"{work.title}: ten times the rows", later(growth, key)
            yield f"{work.title}: peak extra memory", later(memory, key)


def exact(options: Namespace) -> Measurements:
    limit = _PROOF_LIMIT / options.shrink

    def solve(n: int, p: int, solver: str, time_limit: float = limit) -> cr.Solution:
        case = synthetic(n, p, share=0.2, size=10.0)
        return cr.solve(cr.L0(case.X, case.y, n // 5), solver, time_limit=time_limit)

    def against_scip() -> dict:
        case = synthetic(30, 3, share=0.2, size=10.0)
        ours = warmed(lambda: cr.solve(cr.L0(case.X, case.y, 6), "bnb"))
        if options.only_us:
            return _faster(ours.seconds, "", None, 1000, ours.answer.converged)
        solve(10, 2, "SCIP", _PROOF_LIMIT)  # imports CVXPY before the clock starts
        scip = forked(lambda: solve(30, 3, "SCIP", _PROOF_LIMIT).objective, options.cap, False)
        same = scip.answer is None or np.isclose(scip.answer, ours.answer.objective, rtol=1e-6)
        return _faster(ours.seconds, "CVXPY with SCIP", scip, 1000, ours.answer.converged and same)

    def proof(n: int, p: int) -> float | None:
        solve(n, p, "bnb", 0.01)  # loads the kernels that this size needs
        timing = best(lambda: solve(n, p, "bnb"), repeat=False)
        return timing.seconds if timing.answer.converged else None

    def required() -> dict:
        seconds = proof(200, 3)
        return row(duration(seconds) if seconds else "not proved", "≤ 60 s", seconds is not None)

    def ladder(p: int) -> list[tuple[int, float]]:
        proved = []
        for n in _LADDER:
            if (seconds := proof(n, p)) is not None:
                proved.append((n, seconds))
            if seconds is None or seconds > limit / 3:
                break
        return proved

    @functools.cache
    def ladders() -> dict[int, list]:
        with ThreadPoolExecutor(2) as pool:
            return dict(zip(_WIDTHS, pool.map(ladder, _WIDTHS), strict=True))

    def largest(p: int) -> dict:
        n, seconds = ladders()[p][-1]
        return row(f"{n:,}", detail=f"in {duration(seconds)}", p=p, proved=ladders()[p])

    yield "N = 30, k = 6, p = 3", against_scip
    yield "N = 200, k = 40, p = 3", required
    for p in _WIDTHS:
        yield f"Largest N proved within a minute, p = {p}", later(largest, p)


def startup(options: Namespace) -> Measurements:
    def first_fit(method: str, **environment: str) -> str:
        data = "x = np.arange(100.0); y = x + np.sin(7 * x); y[::10] += 50"
        code = f"import numpy as np, cvx_robust as cr; {data}; cr.fit(x, y, {method!r})"
        return _python(code, **environment)

    def warm(method: str) -> dict:
        seconds = warmed(lambda: first_fit(method)).seconds
        return row(duration(seconds), "≤ 1 s", seconds <= 1)

    def cold(method: str) -> dict:
        with tempfile.TemporaryDirectory() as empty:
            seconds = best(lambda: first_fit(method, NUMBA_CACHE_DIR=empty), repeat=False).seconds
        return row(duration(seconds), "≤ 15 s", seconds <= 15)

    for method in ("mm", "lad"):
        yield f'New process to first "{method}" fit, kernels cached', later(warm, method)
        yield f'New process to first "{method}" fit, empty cache', later(cold, method)


def interfaces(options: Namespace) -> Measurements:
    def table(n: int) -> pd.DataFrame:
        case = synthetic(n, 10)
        return pd.DataFrame(case.X[:, 1:]).add_prefix("x").assign(y=case.y).copy()

    frame = table(100_000 // options.shrink)
    regressors, response = frame.drop(columns="y"), frame["y"]
    X, y = np.ascontiguousarray(regressors), response.to_numpy()

    def beside_arrays(method: str, call: Callable[[], np.ndarray]) -> dict:
        base, ours = warmed(lambda: cr.fit(X, y, method).coef[1:]), warmed(call)
        right = np.allclose(ours.answer, base.answer, atol=1e-5)
        return _within(ours.seconds, base.seconds, "arrays", 1.2, right)

    def with_frame(method: str) -> dict:
        return beside_arrays(method, lambda: cr.fit(regressors, response, method).coef[1:])

    def with_sklearn(method: str, name: str) -> dict:
        from cvx_robust import sklearn

        return beside_arrays(method, lambda: getattr(sklearn, name)().fit(X, y).coef_)

    def with_formula(terms: str) -> dict:
        """On groups of 300 rows, against frames that hold the formula's columns ready-made."""
        rows = table(3000)[["x0", "x1", "y"]].assign(g=np.arange(3000) % 4)
        groups = [group for _, group in rows.assign(x0=np.exp(rows.x0)).groupby(rows.index // 300)]
        made = [g.assign(a=np.log(g.x0), b=g.x1**2, g=g.g.astype("category")) for g in groups]
        made = [group[[*_FORMULAS[terms], "y"]] for group in made]
        base = warmed(lambda: [cr.fit(group, "y", "lad").coef for group in made])
        ours = warmed(lambda: [cr.fit(f"y ~ {terms}", data=g, method="lad").coef for g in groups])
        right = np.allclose(ours.answer, base.answer)
        return _within(ours.seconds / len(groups), base.seconds / len(groups), "a frame", 2, right)

    def command_line(n: int) -> dict:
        def fit(path: Path) -> str:
            return _python("from cvx_robust.cli import main; main()", "fit", str(path), "--json")

        with tempfile.TemporaryDirectory() as folder:
            small, large = Path(folder, "small.csv"), Path(folder, "large.csv")
            table(100).to_csv(small, index=False)
            table(n).round(6).to_csv(large, index=False)
            start, read = (
                warmed(lambda: fit(small)).seconds,
                best(lambda: pd.read_csv(large)).seconds,
            )
            whole = warmed(lambda: fit(large)).seconds
        return _within(whole - start, read, f"pandas.read_csv, after {duration(start)} to start", 2)

    for method, name in (("lad", "LADRegressor"), ("m", "MRegressor"), ("mm", "MMRegressor")):
        yield f'pandas frame, "{method}", {len(y):,}×10', later(with_frame, method)
        yield f"{name}, {len(y):,}×10", later(with_sklearn, method, name)
    for terms in _FORMULAS:
        yield f'Formula `y ~ {terms}`, "lad", groups of 300 rows', later(with_formula, terms)
    n = 1_000_000 // options.shrink
    yield f"cvx-robust fit, CSV of {n:,}×10", later(command_line, n)


def penalised(options: Namespace) -> Measurements:
    base = synthetic(10_000 // min(options.shrink, 10), 50)
    lasso, boxed = replace(base, l1=0.05 * len(base.y)), replace(base, bounds=(-1.0, 1.0))

    def against(case: Case, peer: rivals.Peer, target: int) -> dict:
        seconds, check, coef = _solve(rivals.huber_problem, case)
        theirs = None if options.only_us else peer.time(case, options.cap)
        note = f"; gap {check.score(coef):.0e}"
        if theirs is not None and theirs.answer is not None:
            note += f" against {check.score(theirs.answer):.0e}"
        return _faster(seconds, peer.name, theirs, target, check.passed, note)

    size = f"{len(base.y):,}×50"
    yield f"Bounded Huber, {size}, against CVXPY", later(against, boxed, rivals.CVXPY_HUBER, 10)
    yield f"l1 Huber, {size}, against CVXPY", later(against, lasso, rivals.CVXPY_HUBER, 10)
    yield f"l1 Huber, {size}, against skglm", later(against, lasso, rivals.SKGLM, 2)


def sparse(options: Namespace) -> Measurements:
    n, p = 1_000_000 // options.shrink, 1000 // min(options.shrink, 10)

    def measure(name: str) -> dict:
        code = f"from benchmarks.targets import sparse_fit; sparse_fit({name!r}, {n}, {p})"
        seconds, peak, optimal = map(float, _python(code).split())
        detail = f"{duration(seconds)}, {'certified' if optimal else 'NOT certified'}"
        return row(f"{peak / 1e6:,.0f} MB", "≤ 1,000 MB", peak <= 1e9 and optimal, detail)

    for name in _PROBLEMS:
        yield f"{name}, {n:,}×{p:,} with 5 entries a row", later(measure, name)


def sparse_fit(name: str, n: int, p: int) -> None:
    """In a process of its own: print the seconds, the peak bytes and whether it is optimal."""

    def design(n: int, p: int) -> Case:
        rng = np.random.default_rng(0)
        columns = rng.integers(p // 5, size=(n, 5)) + p // 5 * np.arange(5)
        entries = rng.standard_normal(5 * n), columns.ravel(), 5 * np.arange(n + 1)
        X = scipy.sparse.csr_array(entries, shape=(n, p))
        return Case(X, spoil(X @ rng.standard_normal(p), rng))

    cr.solve(_PROBLEMS[name](design(50_000, 20)))
    case = design(n, p)
    timing = best(lambda: cr.solve(_PROBLEMS[name](case)).coef, repeat=False)
    kibibytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    optimal = cr.certify(_PROBLEMS[name](case), timing.answer).optimal
    print(timing.seconds, 1024 * int(kibibytes), int(optimal))
