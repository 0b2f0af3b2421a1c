"""Benchmarks that print Markdown tables, and their command line."""

import argparse
import warnings
from collections.abc import Callable

from threadpoolctl import threadpool_limits


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" + "|--:" * (len(names) - 1) + "|")


def run(module: str, description: str | None, **parts: Callable[[int], None]) -> None:
    """Call the parts that the command line names with its seed, on one thread of BLAS."""
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{module}", description=description)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seed", type=int, default=0, help="another seed draws fresh data")
    options = parser.parse_args()
    threadpool_limits(1)
    warnings.simplefilter("ignore")  # peers warn of tolerances, and sweeps try absurd settings
    for name in options.only:
        parts[name](options.seed)
