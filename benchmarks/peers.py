"""The table of each work on each shape and kind of data, against the fastest peer."""

import functools
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import cvx_robust as cr
from benchmarks import cases, checks, rivals
from benchmarks.cases import DATA, SHAPES, Case
from benchmarks.rivals import Peer
from benchmarks.timing import Timing, capped_best, failure, forked


class Work(NamedTuple):
    title: str
    ours: Callable[[Case], np.ndarray]
    check: Callable[[Case, np.ndarray], checks.Check]
    peers: list[Peer]
    convex: bool = True

    @property
    def cell_target(self) -> float:
        return 2 if self.convex else 5


def _solved(title: str, problem_of: Callable, peers: list[Peer]) -> Work:
    return Work(
        title,
        lambda case: cr.solve(problem_of(case)).coef,
        lambda case, coef: checks.convex(problem_of(case), coef),
        peers,
    )


def _with_scale(title: str, rule: str, peers: list[Peer]) -> Work:
    return Work(
        title,
        lambda case: cr.fit(case.X, case.y, "m", False, counts=case.weights, scale=rule).coef,
        functools.partial(checks.huber_equations, rule),
        peers,
    )


def _half(case: Case) -> int:
    """The number of rows that ltsReg trims by default."""
    n, p = case.X.shape
    return n - (n + p + 1) // 2


WORKS = {
    "lad": _solved("LAD and quantile", rivals.quantile_problem, rivals.QUANTILE),
    "huber": _solved("Huber, fixed threshold", rivals.huber_problem, rivals.HUBER),
    "mad": _with_scale("Huber, MAD scale", "mad", rivals.HUBER_MAD),
    "proposal2": _with_scale("Huber, proposal 2 scale", "proposal2", rivals.HUBER_PROPOSAL2),
    "l0": Work(
        "L0 by reweighting",
        lambda case: cr.solve(cr.L0(case.X, case.y, _half(case))).coef,
        lambda case, _: checks.trimmed_sum(case, _half(case)),
        rivals.LTS,
        convex=False,
    ),
    "mm": Work(
        "MM",
        lambda case: cr.fit(case.X, case.y, "mm", False).estimates.s_coef[0],
        lambda case, _: checks.s_scale(case),
        rivals.MM,
        convex=False,
    ),
}


def cells() -> Iterator[tuple[str, str, str]]:
    for name, work in WORKS.items():
        yield from ((name, shape, "plain") for shape in SHAPES)
        absent = ["tau-0.05"] * (name != "lad") + ["weights"] * (not work.convex)
        for shape in ("10000x10", "100000x20") if work.convex else ("10000x10",):
            yield from ((name, shape, data) for data in DATA[1:] if data not in absent)


def run(options: Namespace, saved: dict[str, dict]) -> Iterator[dict]:
    for name, shape, data in cells():
        if name not in options.work or shape not in options.shape or data not in options.data:
            continue
        cell = {"name": f"{name} {shape} {data}", "work": name, "shape": shape, "data": data}
        if shape == "diamonds" and options.diamonds is None:
            if cell["name"] not in saved:
                yield cell | {"status": "skipped: no --diamonds file"}
            continue
        if shape == "diamonds":
            case = cases.diamonds(options.diamonds)
        else:
            case = cases.synthetic(*SHAPES[shape], data)
        try:
            yield cell | _measured(cell, case, options, saved)
        except Exception as error:
            yield cell | {"status": failure(error)}


def _measured(cell: dict, case: Case, options: Namespace, saved: dict[str, dict]) -> dict:
    work = WORKS[cell["work"]]
    call = functools.partial(work.ours, case)
    check = work.check(case, call())  # this call also compiles, so the child need not
    ours = _record(capped_best(functools.partial(forked, call), 120, np.inf), check)
    if options.only_us:
        peers = saved.get(cell["name"], {}).get("peers", {})
    else:
        history = [saved.get(f"{cell['work']} {shape} plain", {}) for shape in _no_larger(cell)]
        history = [earlier["peers"] for earlier in history if "peers" in earlier]
        theirs = case.weights_folded_in() if cell["work"] == "lad" else case
        peers = _race(work.peers, theirs, check, history, options)
    return ours | {"passed": check.passed, "peers": peers}


def _no_larger(cell: dict) -> list[str]:
    """The shapes whose plain cells tell what to skip: with no more rows, and no more work."""
    n, p = SHAPES[cell["shape"]]
    shapes = [shape for shape, (m, q) in SHAPES.items() if m <= n and m * q * q <= n * p * p]
    return shapes[:-1] if cell["data"] == "plain" else shapes


def _race(
    peers: list[Peer], case: Case, check: checks.Check, history: list[dict], options: Namespace
) -> dict[str, dict]:
    def last_time(peer: Peer) -> float:
        return (history[-1].get(peer.name, {}).get("seconds") if history else None) or np.inf

    peers = sorted((peer for peer in peers if peer.suits(case)), key=last_time)
    results, fastest = {}, np.inf
    for peer in peers:
        # The likeliest winner always runs, so that no ratio rests on a guess.
        reason = _skip_reason(peer, peers, history, options.cap) if fastest < np.inf else None
        cap = min(options.cap, max(1.0, options.patience * fastest))
        timing = Timing(f"skipped: {reason}") if reason else peer.time(case, cap, fastest)
        results[peer.name] = _record(timing, check)
        if results[peer.name]["status"] == "ok":
            fastest = min(fastest, timing.seconds)
    return results


def _skip_reason(peer: Peer, peers: list[Peer], history: list[dict], cap: float) -> str | None:
    slow = []
    for results in history:
        times = {p.name: s for p in peers if (s := results.get(p.name, {}).get("seconds"))}
        if times.get(peer.name, 0) >= cap:
            return "past the cap on a smaller shape"
        if peer.name in times:
            slow.append(times[peer.name] > 10 * min(times.values()))
    return "10 times slower on two smaller shapes" if sum(slow[-2:]) == 2 else None


def _record(timing: Timing, check: checks.Check) -> dict:
    if timing.status != "ok":
        return {"status": timing.status, "seconds": timing.seconds}
    if timing.answer is None or not len(timing.answer) or not np.isfinite(timing.answer).all():
        return {"status": "failed: no finite answer", "seconds": None}
    return {"status": "ok", "seconds": timing.seconds, "score": check.score(timing.answer)}


class Standing(NamedTuple):
    """A cell against its fastest peer. With `at_least` that peer was capped."""

    peer: str
    ratio: float
    at_least: bool
    misses: list[str]


def standing(cell: dict) -> Standing | None:
    timed = {name: peer for name, peer in cell.get("peers", {}).items() if peer["seconds"]}
    if cell["status"] != "ok" or not timed:
        return None
    name = min(timed, key=lambda name: (timed[name]["seconds"], timed[name]["status"] != "ok"))
    peer, ratio = timed[name], timed[name]["seconds"] / cell["seconds"]
    target = 1 if cell["shape"] == "100x3" else WORKS[cell["work"]].cell_target
    accurate = cell["passed"]
    if accurate is None:
        accurate = cell["score"] <= peer.get("score", np.inf) * (1 + 1e-8)
    misses = [f"under {target}×"] * (ratio < target) + ["accuracy"] * (not accurate)
    return Standing(name, ratio, peer["status"] == "capped", misses)
