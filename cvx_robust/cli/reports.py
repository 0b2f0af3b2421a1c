"""What the commands say of a fit and of their input, in words and as the fields of JSON."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cvx_robust.cli.inputs import empty_columns
from cvx_robust.cli.wording import in_options
from cvx_robust.estimators.cautions import cautions_of
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.quantiles.result import Quantiles
from cvx_robust.numerics.arrays import is_dask

_LISTED = 12  # dropped rows
_NAMED = 40  # columns
_CURVE = ("best_value", "values", "scores", "n_nonzero")  # of a cross-validation


def has_converged(result: Fit | Quantiles) -> bool:
    """Whether the fit has, or that of every quantile."""
    return bool(np.all(result.converged))


def text(result: Fit | Quantiles, used: dict[str, Any], hypotheses: Sequence[str] = ()) -> str:
    """A fit as a table, with the tests of some hypotheses and the `usage` of its input."""
    table = result.summary()
    notes = [*map(in_options, table.notes)]
    for hypothesis in hypotheses:
        for fit in [result] if isinstance(result, Fit) else result:
            statistic, df, p = fit.test(hypothesis)
            where = "" if fit is result else f" at tau {fit.score.tau:g}"
            found = f"Wald statistic {statistic:.4g}, df {df}, p {p:.2g}"
            notes.append(f"test of {hypothesis}{where}: {found}")
    return str(replace(table, notes=[*notes, *usage_notes(used)]))


def fields(result: Fit | Quantiles, hypotheses: Sequence[str] = ()) -> dict[str, Any]:
    """What the JSON says of a fit, or of many quantiles."""
    if isinstance(result, Fit):
        return _fit_fields(result, hypotheses)
    try:
        equal_slopes = result.equal_slopes()._asdict()
    except ValueError:  # they have no covariance, or a singular one
        equal_slopes = None
    return {
        "method": result.method,
        "tau": result.tau,
        "noncrossing": result.noncrossing,
        "converged": has_converged(result),
        "quantiles": [_fit_fields(fit, hypotheses) for fit in result],
        "equal_slopes": equal_slopes,
    }


def _fit_fields(result: Fit, hypotheses: Sequence[str]) -> dict[str, Any]:
    def by_name(values: Any) -> dict[str, Any]:
        return dict(zip(result.names, values, strict=True))

    dependence = result.dependence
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
        "dof": by_name(np.broadcast_to(result.uncertainty.dof, result.coef.shape)),
        "cov": result.cov_type,
        "clusters": dependence.n_clusters if dependence else {},
        "hac": dependence.lags if dependence else None,
        "tests": [{"hypothesis": each, **result.test(each)._asdict()} for each in hypotheses],
        "cv": result.cv and {name: getattr(result.cv, name) for name in _CURVE},
        "effects": {name: each.to_dict() for name, each in result.effects.items()},
        "effects_notes": result.effects_notes(),
        "weighted_by": result.data.weighted_by,
        "scale": result.scale,
        "noise": str(result.noise),
        "r_squared": result.r_squared,
        "n_outliers": int(result.is_outlier.sum()),
        **listed,
        "warnings": [*cautions_of(result), *filter(None, [result.uncertainty.doubt])],
    }


def usage(frame: Any, data: Any) -> dict[str, Any]:
    """Which columns and rows of the file went into `data`, a `Data` or an `Encoded`."""
    used = {
        "target": data.target,
        "columns": data.encoder.sources,
        "time_origins": data.encoder.origins,
        "n_rows": len(data.labels),
        "n_dropped": data.n_dropped,
    }
    if is_dask(frame):  # rows are counted, but not listed
        return used
    return used | _left_out(frame, data.kept if data.n_dropped else None)


def series_usage(frame: Any, series: dict[str, Any]) -> dict[str, Any]:
    """The same for the arguments of `trend`."""
    y, x = series["y"], series["x"]
    return {
        "target": y.name,
        "columns": [] if x is None else [x.name],
        "time_origins": {},
        "n_rows": len(y),
        "n_dropped": len(frame) - len(y),
    } | _left_out(frame, frame.index.get_indexer(y.index))


def _left_out(frame: Any, kept: Any) -> dict[str, Any]:
    empty = [f"column {name!r} is empty and is left out" for name in empty_columns(frame)]
    return {
        "left_out": [*frame.attrs.get("left_out", []), *empty],
        "dropped_rows": [] if kept is None else np.delete(frame.index.to_numpy(), kept),
        "first_row": frame.index[0],
    }


def usage_notes(used: dict[str, Any]) -> list[str]:
    """`usage` in words."""
    named, more = used["columns"][:_NAMED], len(used["columns"]) - _NAMED
    notes = [f"columns used: {', '.join(named) or 'none'}" + f" and {more:,} more" * (more > 0)]
    notes += [f"{name} counts seconds from {when}" for name, when in used["time_origins"].items()]
    if "dropped_rows" not in used:
        return notes
    notes += used["left_out"]
    if count := used["n_dropped"]:
        rows = ", ".join(map(str, used["dropped_rows"][:_LISTED])) + ", ..." * (count > _LISTED)
        notes.append(f"{count:,} dropped for missing values: row{'s' * (count > 1)} {rows}")
    return [*notes, f"rows are numbered as in the file, whose data start at {used['first_row']}"]
