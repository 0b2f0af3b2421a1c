"""`trend` and its result."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cvx_robust.data.messages import Keyword, Message, warn
from cvx_robust.data.validation import number_in, one_of, whole_number
from cvx_robust.estimators.trends import noise
from cvx_robust.estimators.trends.choice import chosen
from cvx_robust.estimators.trends.differences import interpolated
from cvx_robust.estimators.trends.model import Loss, Solved, TrendModel
from cvx_robust.estimators.trends.signals import Signal, signal_of
from cvx_robust.numerics.arrays import Indices, Mask
from cvx_robust.problems.formulations import LAD, Huber, Quantile, least_squares
from cvx_robust.problems.penalties import checked_side
from cvx_robust.problems.results import ConvergenceWarning
from cvx_robust.solving.thresholds import EFFICIENT
from cvx_robust.tables import Table, Tabular

METHODS = ("m", "lad", "quantile", "ht", "ols")
MAX_DEGREE = 3

_REFITS = 4
_LISTED = 12


class Trend(Tabular):
    """A fitted trend. Values for each row come as a series if y was one.

    Attributes
    ----------
    method : str
    degree, norm : int
    lam : float
        The weight of the penalty, given or chosen.
    scale : float
        The noise's standard deviation; with a `sigma` for each row, the common factor on them.
    converged : bool
        Whether the trend is proved to be the optimum at this lam.
    status : str
        "converged", or why not.
    """

    def __init__(
        self, signal: Signal, method: str, model: TrendModel, solved: Solved, dropped: Mask | None
    ) -> None:
        self.signal, self.method, self.model, self.solved = signal, method, model, solved
        self.degree, self.norm, self.scale = model.degree, model.norm, model.scale
        self.lam, self.converged = solved.lam, solved.answer.converged
        self.status, self.n_iter = solved.answer.message, solved.answer.n_iter
        self.on_grid, self._dropped = model.fitted(solved), dropped

    @property
    def fitted(self) -> Any:
        """The trend at each row, gaps included."""
        return self.signal.labelled(self.on_grid[self.signal.places], self.signal.name)

    @property
    def residuals(self) -> Any:
        """y less the trend: NaN in a gap."""
        residuals = self.signal.given - self.on_grid[self.signal.places]
        return self.signal.labelled(residuals, self.signal.name)

    @cached_property
    def outliers(self) -> Indices:
        """The positions in the input of the spikes, a baseline's peaks, or what "ht" dropped."""
        signal, is_spike = self.signal, self._dropped
        if is_spike is None:
            fitted = self.on_grid[signal.sites]
            if self.method == "quantile":  # which does not run through the middle of the noise
                fitted = fitted + np.median(signal.y - fitted)
            # A baseline's peaks are smooth, and would pass for the sides of steps.
            find = noise.far_rows if self.model.is_envelope else noise.spikes
            is_spike = find(signal, fitted, self.scale)
        return np.sort(signal.observed[is_spike]).astype(np.intp)

    @property
    def is_outlier(self) -> Any:
        """True for each of the `outliers`."""
        mask = np.zeros(len(self.signal.given), bool)
        mask[self.outliers] = True
        return self.signal.labelled(mask, "outlier")

    @property
    def knots(self) -> Indices:
        """The positions in the input of the rows at which a new piece starts, in the order of x."""
        first = np.empty(len(self.on_grid), np.intp)
        first[self.signal.places[::-1]] = np.arange(len(self.signal.places))[::-1]
        return first[self.solved.knots + self.degree // 2 + 1]

    def predict(self, x: Any = None) -> Any:
        """The trend at these places. Beyond the data, its first or last piece goes on."""
        if x is None:
            return self.fitted
        signal = self.signal
        places = (signal.axis.numbers(x) - signal.origin) / signal.spacing
        values = interpolated(signal.grid, self.on_grid, self.degree, places)
        if hasattr(x, "iloc"):
            return type(x)(values, x.index, name=signal.name)
        return values if np.ndim(x) else values[0]

    def to_frame(self) -> Any:
        """Each row's fitted value, residual and flag, under its label."""
        import pandas as pd

        columns = {"fitted": self.fitted, "residual": self.residuals, "outlier": self.is_outlier}
        arrays = {name: np.asarray(values) for name, values in columns.items()}
        return pd.DataFrame(arrays, index=self.signal.labels)

    def verify(self, **options: Any) -> Any:
        """Check the trend against its CVXPY model. The options are those of `verify`."""
        from cvx_robust.estimators.trends.verification import verify_trend

        return verify_trend(self.model, self.solved, self._title(), **options)

    def plot(self, ax: Any = None) -> Any:
        """Draw the data, the trend, the spikes and the knots. Returns the axes."""
        from cvx_robust.plots.trends import plot_trend

        return plot_trend(self, ax)

    def _title(self) -> str:
        name = "y" if self.signal.name is None else self.signal.name
        return f"Trend of {name} by {self.method!r} on {len(self.signal.given):,} rows"

    def report(self) -> Table:
        signal, loss = self.signal, self.model.loss
        shown = {"degree": self.degree, "norm": self.norm, "lam": self.lam}
        shown |= {} if self.method in ("ht", "ols") else loss.parameters
        shown |= {"scale": self.scale} | ({"knots": len(self.knots)} if self.norm == 1 else {})
        rows = self.outliers if signal.labels is None else signal.labels[self.outliers]
        listed = ", ".join(map(str, rows[:_LISTED].astype(str))) + ", ..." * (len(rows) > _LISTED)
        notes = [f"{len(rows):,} outlier{'s' * (len(rows) != 1)}" + f": {listed}" * bool(listed)]
        if gaps := int(np.isnan(signal.given).sum()):
            notes.append(f"{gaps:,} missing value{'s' * (gaps > 1)} filled")
        notes.append("proved optimal" if self.converged else f"NOT CONVERGED: {self.status}")
        cells = [[name, f"{value:.6g}"] for name, value in shown.items()]
        return Table([self._title()], ["", "value"], cells, notes)


def trend(
    y: Any,
    x: Any = None,
    method: str = "m",
    degree: int = 1,
    lam: float | None = None,
    norm: int = 1,
    *,
    tau: float | None = None,
    weights: Any = None,
    sigma: Any = None,
    constraints: Callable[[Any], Any] | None = None,
) -> Trend:
    """The trend z of a series with spikes, which minimises Σ loss(y − z) + lam·‖D z‖₁.

    D is `np.diff(·, degree + 1)` for evenly spaced x, so z is a polynomial between a few knots.

    Parameters
    ----------
    y : array or series
        NaN is a gap, which the trend fills.
    x : array of numbers or times, optional
        They may be uneven, unsorted or repeated. Left out, they are a series' index if that holds
        times or sorted numbers, and otherwise 0, 1, 2 and so on.
    method : str
        "m" is Huber's loss at 1.345 scales, "lad" is |r|, and "ols" is r²/2. "quantile" gives
        baselines and envelopes. "ht" drops the spikes of "m", and refits by least squares.
    degree : int
        0 for steps, 1 for broken lines, and 2 or 3 for smoother curves.
    lam : float, optional
        Left out, it is chosen from the data, whatever the units of x and y.
    norm : 1 or 2
        With 2 the penalty is lam·‖D z‖²/2, which smooths without knots.
    tau : float, optional
        The quantile, by default 0.5.
    weights : array, optional
        Each multiplies its row's loss. They are scaled to the mean 1.
    sigma : array or float, optional
        Each row's noise level, up to a common factor; or the one known standard deviation.
    constraints : function of the CVXPY expression z, optional
        It returns a list of linear constraints on the trend at the distinct x, in rising order.

    Examples
    --------
    >>> y = np.where(np.arange(60) < 30, 1.0, 5.0) + np.sin(np.arange(60.0) ** 2) / 10
    >>> y[[7, 44]] = 100
    >>> steps = trend(y, degree=0)
    >>> steps.outliers, steps.predict([7, 44]).round(1)
    (array([ 7, 44]), array([1., 5.]))
    """
    method, degree = one_of(method, "method", METHODS), whole_number(degree, "degree", 0)
    if degree > MAX_DEGREE or norm not in (1, 2):
        name, wanted = ("degree", "0, 1, 2 or 3") if degree > MAX_DEGREE else ("norm", "1 or 2")
        raise ValueError(Message(Keyword(name), f" must be {wanted}"))
    if tau is not None and method != "quantile":
        raise ValueError(Message(Keyword("tau"), " is for ", Keyword("method", "="), "'quantile'"))
    lam = None if lam is None else number_in(lam, "lam")
    is_known = sigma is not None and not np.ndim(sigma)
    signal = signal_of(y, x, weights, None if is_known else sigma)
    scale = number_in(sigma, "sigma") if is_known else noise.noise_scale(signal)
    loss = _loss_of(method, scale, 0.5 if tau is None else tau)
    checked_side(constraints, None)
    model = TrendModel(signal, degree, int(norm), loss, scale, constraints)
    solved, dropped = chosen(model) if lam is None else model.solve(lam), None
    if method == "ht":
        model, solved, dropped = _without_spikes(model, solved, is_given=lam is not None)
    found = Trend(signal, method, model, solved, dropped)
    if not found.converged:
        problem = f"the trend at lam {found.lam:.3g} is not proved optimal: "
        warn(Message(problem, found.status), ConvergenceWarning)
    return found


def _loss_of(method: str, scale: float, tau: float) -> Loss:
    losses: dict[str, Loss] = {
        "lad": lambda rows: LAD(rows, None),
        "quantile": lambda rows: Quantile(rows, None, tau),
        "ols": least_squares,
    }
    return losses.get(method, lambda rows: Huber(rows, None, EFFICIENT * scale))


def _without_spikes(
    model: TrendModel, solved: Solved, is_given: bool
) -> tuple[TrendModel, Solved, Mask]:
    """Least squares on the rows that are no spikes, until those stay the same."""
    signal, dropped = model.signal, None
    for _ in range(_REFITS):
        spikes = noise.spikes(signal, model.fitted(solved)[signal.sites], model.scale)
        if dropped is not None and np.array_equal(spikes, dropped):
            break
        model = replace(model, signal=signal.without(spikes), make_loss=least_squares)
        is_settled, dropped = is_given or dropped is not None, spikes
        solved = model.solve(solved.lam) if is_settled else chosen(model, solved.lam)
    assert dropped is not None
    return model, solved, dropped
