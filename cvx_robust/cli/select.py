"""`cvx-robust select`."""

from dataclasses import replace
from typing import Annotated, Any

from cvx_robust.cli.commands import AsJson, Report, option
from cvx_robust.cli.console import waiting
from cvx_robust.cli.methods import Method
from cvx_robust.cli.outputs import Outputs
from cvx_robust.cli.source import Source
from cvx_robust.cli.wording import in_options

_FAMILIES = "linear, interactions, quadratic"
_CRITERIA = "bicr, aicr-sum, aicr, aiccr, paper"
_METHODS = "mm, m, mallows, schweppe, lad, ols"


def select(
    source: Source,
    outputs: Outputs,
    json: AsJson = False,
    candidates: Annotated[
        list[str] | None,
        option(f"{_FAMILIES}, or repeated, each a model: 'a + b + a:b'.", "MODELS"),
    ] = None,
    criterion: Annotated[str, option(f"{_CRITERIA}. Default: bicr.", "NAME")] = "bicr",
    method: Annotated[str, option(f"{_METHODS}. Default: mm.", "NAME")] = "mm",
    loss: Annotated[str | None, option("As for fit.", "NAME")] = None,
    c: Annotated[float | None, option("As for fit.", "X", "--c")] = None,
    seed: Annotated[int | None, option("As for fit.", "N")] = None,
    counts: Annotated[str | None, option("As for fit.", "COLUMN")] = None,
    cov: Annotated[str | None, option("As for fit.", "NAME")] = None,
) -> Report:
    """Rank candidate models by a robust criterion, and report the best.

    The candidates are drawn from the linear, interaction and square terms. Examples:

    - `cvx-robust select data.csv --target yield --plot best.png`
    - `cvx-robust select data.csv --candidates 'a + b' --candidates 'a + b + a^2'`
    """
    from cvx_robust.cli import inputs, reports
    from cvx_robust.estimators.selection import ranking, terms

    arguments = Method(method, loss, c, counts=counts, cov=cov, seed=seed).arguments()
    arguments["candidates"] = candidates or None
    if candidates and len(candidates) == 1 and candidates[0] in terms.FAMILIES:
        arguments["candidates"] = candidates[0]
    outputs.check(source.file)
    frame = inputs.read(source)
    with waiting(f"comparing models on {len(frame):,} rows"):
        call = inputs.call_of(source, frame, arguments)
        found = ranking.select(criterion=criterion.lower(), **call)
    used = reports.usage(frame, found.best.data)
    report: Any
    if json:
        report = found.to_dict() | used
        report["best"] |= reports.fields(found.best)
        report["set_aside"] = frame.index[found.set_aside].tolist()
    else:
        table = found.report()
        table = replace(table, notes=[in_options(note) for note in table.notes])
        report = f"{table}\n\n{reports.text(found.best, used)}"
    outputs.write(found.best, frame.index)
    return Report(report, found.best.converged)
