"""`cvx-robust verify`."""

from functools import partial
from typing import Annotated

from cvx_robust.cli.commands import Outcome
from cvx_robust.cli.options import AsJson, option
from cvx_robust.cli.source import Source

_setting = partial(option, panel="Problems")


def verify(
    source: Source,
    json: AsJson = False,
    threshold: Annotated[float | None, _setting("Huber's. Default: 1.345 scales.", "X")] = None,
    lam: Annotated[float | None, _setting("BPDN's. Default: 1.345 scales.", "X")] = None,
    k: Annotated[int | None, _setting("L0's. Default: the rows flagged.", "N", "--k")] = None,
    tol: Annotated[float | None, _setting("The relative gap to accept.", "X")] = None,
    time_limit: Annotated[
        float | None, _setting("For each search of L0. Default: 20, or 5 without SCIP.", "SECONDS")
    ] = None,
    max_iter: Annotated[int | None, _setting("The limit on IRLS iterations.", "N")] = None,
    all_rows: Annotated[
        bool,
        _setting("Run SCS and OSQP on every row of a large file too.", None, "--all-rows"),
    ] = False,
) -> Outcome:
    """Solve LAD, Huber, BPDN and L0 by IRLS and by exact solvers, and certify each answer.

    Examples:

    - `cvx-robust verify data.csv`
    - `cvx-robust verify data.csv --target loss --k 4 --json`
    """
    from cvx_robust.cli.comparison import compare

    return compare(source, json, threshold, lam, k, tol, time_limit, max_iter, all_rows)
