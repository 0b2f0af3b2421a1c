"""`cvx-robust select`."""

from dataclasses import replace
from typing import Annotated

from cvx_robust.cli.commands import Outcome
from cvx_robust.cli.console import as_json, waiting
from cvx_robust.cli.fit import call_of, described, report
from cvx_robust.cli.methods import Method
from cvx_robust.cli.options import AsJson, option
from cvx_robust.cli.outputs import Outputs
from cvx_robust.cli.source import Source, usage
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
) -> Outcome:
    """Rank candidate models by a robust criterion, and report the best.

    The candidates are drawn from the linear, interaction and square terms. Examples:

    - `cvx-robust select data.csv --target yield --plot best.png`
    - `cvx-robust select data.csv --candidates 'a + b' --candidates 'a + b + a^2'`
    """
    from cvx_robust.estimators.selection.ranking import select as rank_models
    from cvx_robust.estimators.selection.terms import FAMILIES

    arguments = Method(method, loss, c, counts=counts, cov=cov, seed=seed).arguments()
    is_family = candidates and len(candidates) == 1 and candidates[0] in FAMILIES
    arguments["candidates"] = candidates[0] if candidates and is_family else candidates or None
    outputs.check(source.file)
    frame = source.read()
    with waiting(f"comparing models on {len(frame):,} rows"):
        ranking = rank_models(criterion=criterion.lower(), **call_of(source, frame, arguments))
    best = ranking.best
    used = usage(frame, best.data)
    if json:
        found = ranking.to_dict()
        found["best"] |= described(best)
        found["set_aside"] = frame.index[ranking.set_aside].tolist()
        text = as_json(found | used)
    else:
        table = ranking.report()
        table = replace(table, notes=[in_options(note) for note in table.notes])
        text = f"{table}\n\n{report(best, used, json=False)}"
    outputs.write(best, frame.index)
    return Outcome(text, best.converged)
