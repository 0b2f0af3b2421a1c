"""`cvx-robust fit`."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from cvx_robust.cli.commands import Outcome
from cvx_robust.cli.console import as_json, waiting
from cvx_robust.cli.methods import Method
from cvx_robust.cli.options import AsJson, option
from cvx_robust.cli.outputs import Outputs
from cvx_robust.cli.source import Source, usage, usage_notes

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

Scheduler = Annotated[str | None, option("The Dask cluster that fits a folder.", "ADDRESS")]


def fit(
    source: Source,
    estimator: Method,
    outputs: Outputs,
    json: AsJson = False,
    scheduler: Scheduler = None,
) -> Outcome:
    """Fit a linear model that resists outliers, and list the suspect rows.

    Rows with a missing value are dropped and reported. FILE may be a folder of Parquet files of
    any size, which Dask reads. Examples:

    - `cvx-robust fit data.csv --target price --ignore id --out rows.csv --plot fit.png`
    - `cvx-robust fit data.xlsx --formula 'log(price) ~ size + C(site)' --json`
    - `cvx-robust fit data.csv --method quantile --tau 0.9`
    """
    from cvx_robust.estimators import fitting

    arguments = estimator.arguments()
    if os.path.isdir(os.path.expanduser(source.file)):
        from cvx_robust.cli.folder import read_folder, scheduled

        frame = read_folder(source, outputs)
        with scheduled(scheduler):
            result = fitting.fit(**call_of(source, frame, arguments))
            return Outcome(report(result, usage(frame, result.data), json), result.converged)
    if scheduler is not None:
        raise ValueError(f"--scheduler is for a folder of Parquet files, not {source.file}")
    outputs.check(source.file)
    frame = source.read()
    with waiting(f"fitting {len(frame):,} rows by {arguments['method']}"):
        result = fitting.fit(**call_of(source, frame, arguments))
        text = report(result, usage(frame, result.data), json)
    outputs.write(result, frame.index)
    return Outcome(text, result.converged)


def call_of(source: Source, frame: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `fit`. The columns of --counts and --sigma are no regressors by default."""
    from cvx_robust.reading import find_column

    roles = [role for role in ("counts", "sigma") if isinstance(arguments.get(role), str)]
    columns = {role: find_column(frame, arguments[role]) for role in roles}
    model = replace(source, ignore=[*(source.ignore or []), *columns.values()]).model(frame)
    table = "X" if model.get("data") is None else "data"
    for role, name in columns.items():
        if name == model["y"]:
            raise ValueError(f"{name!r} is the target and in --{role} too; see --target")
        model[table] = model[table].assign(**{name: frame[name]})
    return model | arguments | columns


def report(result: "Fit", used: dict[str, Any], json: bool) -> str:
    """A fit, with the `usage` of its input, as a table or as JSON."""
    if json:
        return as_json(described(result) | used)
    return "\n".join([str(result.summary()), *usage_notes(used)])


def described(result: "Fit") -> dict[str, Any]:
    """What the JSON says of a fit."""
    from cvx_robust.estimators.cautions import cautions_of

    def by_name(values: Any) -> dict[str, Any]:
        return dict(zip(result.names, values, strict=True))

    listed = {} if result.data.rows.is_dask else {"outlier_rows": result.outlier_labels.tolist()}
    return {
        "method": result.method,
        "settings": result.settings,
        "converged": result.converged,
        "n_iter": result.n_iter,
        "coef": by_name(result.coef),
        "stderr": by_name(result.stderr),
        "pvalues": by_name(result.pvalues),
        "conf_int": by_name(result.conf_int()),
        "cov": result.cov_type,
        "weighted_by": result.data.weighted_by,
        "scale": result.scale,
        "noise": str(result.noise),
        "r_squared": result.r_squared,
        "n_outliers": int(result.is_outlier.sum()),
        **listed,
        "warnings": [*cautions_of(result), *filter(None, [result.uncertainty.doubt])],
    }
