"""`cvx-robust verify`."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from cvx_robust.cli.commands import AsJson, Report, option
from cvx_robust.cli.source import Source

_setting = partial(option, panel="Problems")


@dataclass(frozen=True)
class Settings:
    """The options that set the problems' parameters and the solvers' limits."""

    threshold: Annotated[float | None, _setting("Huber's. Default: 1.345 scales.", "X")] = None
    lam: Annotated[float | None, _setting("BPDN's. Default: 1.345 scales.", "X")] = None
    k: Annotated[int | None, _setting("L0's. Default: the rows flagged.", "N", "--k")] = None
    tol: Annotated[float | None, _setting("The relative gap to accept.", "X")] = None
    time_limit: Annotated[
        float | None, _setting("For each search of L0. Default: 20, or 5 without SCIP.", "SECONDS")
    ] = None
    max_iter: Annotated[int | None, _setting("The limit on IRLS iterations.", "N")] = None
    all_rows: Annotated[
        bool, _setting("Run SCS and OSQP on every row of a large file too.", None, "--all-rows")
    ] = False


def verify(source: Source, settings: Settings, json: AsJson = False) -> Report:
    """Solve LAD, Huber, BPDN and L0 by IRLS and by exact solvers, and certify each answer.

    Examples:

    - `cvx-robust verify data.csv`
    - `cvx-robust verify data.csv --target loss --k 4 --json`
    """
    from cvx_robust.cli.comparison import compare

    return compare(source, settings, json)
