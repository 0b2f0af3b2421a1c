"""Best-of-several timing, in a forked process that is killed at a cap."""

import multiprocessing
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Repeat for at least ENOUGH seconds, and RUNS times unless that takes over LONG seconds.
# ENOUGH outlasts the tenth of a second for which BLAS's new threads spin in a forked process.
ENOUGH, RUNS, LONG = 0.3, 3, 1.5


@dataclass
class Timing:
    """`status` is "ok", "capped" (`seconds` is then a lower bound), or why there is no time."""

    status: str
    seconds: float | None = None
    answer: Any = None


def best(call: Callable[[], Any], repeat: bool = True) -> Timing:
    times, spent = [], 0.0
    while not times or (repeat and spent < (LONG if len(times) < RUNS else ENOUGH)):
        began = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - began)
        spent += times[-1]
    return Timing("ok", min(times), answer)


def warmed(call: Callable[[], Any]) -> Timing:
    """`best` in this process, after one call that compiles and loads what it needs."""
    call()
    return best(call)


def failure(error: Exception) -> str:
    return f"failed: {type(error).__name__}: {' '.join(str(error).split())[:100]}"


def forked(
    call: Callable[[], Any], cap: float, repeat: bool, warm_up: Callable[[], Any] = lambda: None
) -> Timing:
    """`best` in a child, which inherits the data and all compiled code."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        warnings.simplefilter("ignore")  # the checks judge convergence
        try:
            warm_up()
            sender.send(None)
            sender.send(best(call, repeat))
        except Exception as error:
            sender.send(Timing(failure(error)))

    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        if not receiver.poll(60):
            return Timing("failed: stuck in its warm-up")
        return receiver.recv() or (receiver.recv() if receiver.poll(cap) else Timing("capped", cap))
    except EOFError:
        return Timing("failed: crashed")
    finally:
        child.kill()
        child.join()


def capped_best(run: Callable[[float, bool], Timing], cap: float, rival: float) -> Timing:
    """One run under the cap, then repeats if it was quick or came near the `rival` time."""
    first = run(cap, False)
    if first.status != "ok" or first.seconds > min(max(0.2, 2 * rival), 2 * LONG):
        return first
    again = run(cap + 2 * LONG, True)
    return again if again.status == "ok" and again.seconds < first.seconds else first


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e6)} µs"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
