"""`cvx-robust fit`."""

import os
from typing import Annotated

from cvx_robust.cli.commands import AsJson, Report, option
from cvx_robust.cli.console import waiting
from cvx_robust.cli.inference import Inference
from cvx_robust.cli.methods import Method
from cvx_robust.cli.outputs import Outputs
from cvx_robust.cli.source import Source

Scheduler = Annotated[str | None, option("The Dask cluster that fits a folder.", "ADDRESS")]


def fit(
    source: Source,
    estimator: Method,
    inference: Inference,
    outputs: Outputs,
    json: AsJson = False,
    scheduler: Scheduler = None,
) -> Report:
    """Fit a linear model that resists outliers, and list the suspect rows.

    Rows with a missing value are dropped and reported. FILE may be a folder of Parquet files of
    any size, which Dask reads. Examples:

    - `cvx-robust fit data.csv --target price --ignore id --out rows.csv --plot fit.png`
    - `cvx-robust fit data.xlsx --formula 'log(price) ~ size + C(site)' --json`
    - `cvx-robust fit data.csv --method quantile --tau 0.1,0.5,0.9 --noncrossing`
    - `cvx-robust fit wide.csv --method m --l1 cv`
    - `cvx-robust fit panel.csv --absorb firm,year --cluster firm --test 'a = b'`
    """
    from cvx_robust.cli import inputs, reports
    from cvx_robust.estimators import fitting

    arguments = estimator.arguments() | inference.arguments()
    if os.path.isdir(os.path.expanduser(source.file)):
        from cvx_robust.cli import folder

        frame, progress = folder.read_folder(source, outputs), folder.scheduled(scheduler)
    elif scheduler is not None:
        raise ValueError(f"--scheduler is for a folder of Parquet files, not {source.file}")
    else:
        outputs.check(source.file)
        frame = inputs.read(source, [*(inference.cluster or []), *(inference.absorb or [])])
        progress = waiting(f"fitting {len(frame):,} rows by {arguments['method']}")
    with progress:
        result = fitting.fit(**inputs.call_of(source, frame, arguments))
        used = reports.usage(frame, result.data)
        tests = inference.test or []
        report = reports.fields(result, tests) | used if json else reports.text(result, used, tests)
    outputs.write(result, frame.index)
    return Report(report, reports.has_converged(result))
