"""`cvx-robust trend`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from cvx_robust.cli.commands import AsJson, Report, option
from cvx_robust.cli.console import waiting
from cvx_robust.cli.outputs import Outputs
from cvx_robust.cli.source import File

if TYPE_CHECKING:
    from cvx_robust.estimators.trends.trend import Trend

_series, _tuning = partial(option, panel="Series"), partial(option, panel="Method")
Word = str | None
Real = float | None

_SHAPES = {"rising": (1, 1), "falling": (1, -1), "convex": (2, 1), "concave": (2, -1)}


def trend(
    source: File,
    outputs: Outputs,
    target: Annotated[Word, _series("The values. Default: the last column.", "COLUMN")] = None,
    x: Annotated[
        Word,
        _series("Times or places, or row for the order. Default: the times.", "COLUMN", "--x"),
    ] = None,
    weights: Annotated[Word, _series("Multiplies each row's loss.", "COLUMN")] = None,
    sigma: Annotated[Word, _series("Each row's noise level, or the known one.", "COLUMN|X")] = None,
    method: Annotated[str, _tuning("m, lad, quantile, ht or ols. Default: m.", "NAME")] = "m",
    degree: Annotated[int, _tuning("0 for steps, up to 3. Default: 1, broken lines.", "N")] = 1,
    lam: Annotated[Real, _tuning("The stiffness. Default: chosen from the data.", "X")] = None,
    norm: Annotated[int, _tuning("2 for a squared penalty. Default: 1.", "N")] = 1,
    tau: Annotated[Real, _tuning("The quantile, such as 0.1 for a baseline.", "X")] = None,
    shape: Annotated[list[str] | None, _tuning(f"{', '.join(_SHAPES)}.", "NAME")] = None,
    json: AsJson = False,
) -> Report:
    """Follow the trend or baseline of a series with spikes, and list the spikes.

    A missing value is a gap, which the trend fills. Examples:

    - `cvx-robust trend log.csv --x time --target level --out rows.csv --plot trend.png`
    - `cvx-robust trend spectrum.csv --method quantile --tau 0.1 --degree 2`
    """
    from cvx_robust.cli import inputs, reports
    from cvx_robust.cli.series import series_of, with_gaps
    from cvx_robust.estimators.trends import trend as trends

    outputs.check(source.file)
    frame = with_gaps(inputs.read(source))
    series = series_of(frame, target, x, weights, sigma)
    limits = _constraints(shape, series["x"]) if shape else None
    settings: dict[str, Any] = {"degree": degree, "lam": lam, "norm": norm, "tau": tau}
    with waiting(f"finding the trend of {len(series['y']):,} rows"):
        found = trends.trend(**series, method=method.lower(), **settings, constraints=limits)
        used = reports.series_usage(frame, series)
        notes = reports.usage_notes(used)
        report = _fields(found) | used if json else "\n".join([str(found), *notes])
    outputs.write(found, frame.index, _draw)
    return Report(report, found.converged)


def _constraints(shapes: list[str], x: Any) -> Any:
    from cvx_robust.data.validation import one_of
    from cvx_robust.estimators.trends.signals import shaped

    return shaped([_SHAPES[one_of(shape.lower(), "--shape", _SHAPES)] for shape in shapes], x)


def _fields(found: "Trend") -> dict[str, Any]:
    rows = found.signal.labels
    own = ("method", "degree", "norm", "lam", "scale", "converged", "status", "n_iter")
    return {name: getattr(found, name) for name in own} | {
        "n_outliers": len(found.outliers),
        "outlier_rows": rows[found.outliers],
        "knot_rows": rows[found.knots],
    }


def _draw(found: "Trend") -> Any:
    from matplotlib.figure import Figure

    from cvx_robust.plots.trends import TREND_SIZE

    return found.plot(Figure(TREND_SIZE, layout="constrained").add_subplot()).figure
