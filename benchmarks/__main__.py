"""Time cvx_robust beside its peers, check every answer, and write the results into docs/."""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import cvx_robust as cr
from benchmarks import peers, report, storage, targets
from benchmarks.cases import DATA, SHAPES
from benchmarks.operations import operations
from benchmarks.timing import failure

TARGETS = {
    "many": targets.many,
    "scaling": targets.scaling,
    "exact": targets.exact,
    "startup": targets.startup,
    "interfaces": targets.interfaces,
    "penalised": targets.penalised,
    "sparse": targets.sparse,
    "operations": operations,
}
SECTIONS = ["peers", *TARGETS]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, steps = parser.add_argument, [*SECTIONS, "report"]
    add("sections", nargs="*", default=steps, help=f"any of {', '.join(steps)}; by default all")
    for name, choices in (("work", peers.WORKS), ("shape", SHAPES), ("data", DATA)):
        add(f"--{name}", nargs="+", choices=choices, default=list(choices))
    add("--match", default="", help="outside peers, only the rows whose name holds this text")
    add("--only-us", action="store_true", help="use the peers' saved times, and save nothing")
    add("--diamonds", type=Path, help="a CSV with carat, depth, table, x, y, z and price")
    add("--cap", type=float, default=20.0, help="seconds after which a peer is killed")
    add("--patience", type=float, default=3.0, help="or after this times the fastest peer's time")
    add("--shrink", type=int, default=1, help="outside peers, divide sizes by this, as a trial")
    add("--results", type=Path, default=storage.ROOT / "results", help="the folder of JSON files")
    add("--docs", type=Path, default=storage.ROOT / "docs", help="the folder of speed.md")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(steps):
        parser.error(f"unknown section {unknown.pop()!r}: choose from {', '.join(steps)}")
    if options.diamonds and not options.diamonds.is_file():
        parser.error(f"no such file: {options.diamonds}")
    if options.shrink > 1 and options.results == parser.get_default("results"):
        options.results /= "trial"
        options.sections = [section for section in options.sections if section != "report"]
    return options


def measured(section: str, options: argparse.Namespace) -> Iterator[dict]:
    for name, measure in TARGETS[section](options):
        if options.match in name:
            try:
                yield {"name": name} | measure()
            except Exception as error:
                yield {"name": name, "status": failure(error)}


def show(row: dict, options: argparse.Namespace) -> None:
    columns = [row["work"], *report.cell_columns(row)] if "work" in row else None
    print(" | ".join(filter(None, columns or report.target_columns(row))), flush=True)
    if not options.only_us:
        for name, peer in row.get("peers", {}).items():
            print(f"    {name}: {report.time_text(peer)}", flush=True)


def run(section: str, options: argparse.Namespace) -> None:
    began, fresh = time.perf_counter(), {}
    saved = storage.load(options.results, section)["rows"]
    print(f"\n## {section}", flush=True)
    for row in peers.run(options, saved) if section == "peers" else measured(section, options):
        show(row, options)
        fresh[row["name"]] = row
        if not options.only_us:
            saved[row["name"]] = row
            storage.save(options.results, section, saved)
    if section == "peers":
        print(report.means(fresh))
    print(f"{section} took {time.perf_counter() - began:.0f} s", flush=True)


def main() -> None:
    options = parse()
    warnings.simplefilter("ignore", cr.ConvergenceWarning)  # the checks judge convergence
    for section in options.sections:
        if section != "report":
            run(section, options)
        elif not options.only_us or options.sections == ["report"]:
            report.write(options.results, SECTIONS, options.docs)


if __name__ == "__main__":
    main()
