"""Monte Carlo comparisons of estimators, with the error of the comparison itself."""

import math
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from cvx_robust.data.validation import seed_from, whole_number
from cvx_robust.numerics.arrays import Floats
from cvx_robust.studies.output import tracked
from cvx_robust.studies.scenarios import Scenario
from cvx_robust.studies.trials import Measurements, Task, Trials, checked

_PER_TASK = 100  # trials
_TASK_ROWS = 1_000_000  # of all its trials together, which a task holds at once


def simulate(
    scenarios: Scenario | Iterable[Scenario],
    estimators: Any,
    trials: int = 1000,
    *,
    rng: Any = None,
    flags: bool = False,
    executor: Executor | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Fit every estimator to the same simulated data, and tabulate the errors.

    Parameters
    ----------
    scenarios : a `Scenario`, or several
    estimators : list of methods' names, or mapping from label to estimator
        An estimator is a method's name, ``(name, options)``, or a function of X and y that returns
        coefficients or an object with `coef`. Where options depend on the scenario, give a function
        from the scenario to the mapping.
    trials : int
        For each scenario.
    rng : seed or generator, optional
    flags : bool
        Also measure `false_flags` and `missed`: the shares of clean rows flagged as outliers, and
        of outliers not flagged.
    executor : `concurrent.futures.Executor`, optional
        Spreads the work, and does not change the result.
    progress : bool
        Show a bar on standard error, if that is a terminal or a notebook.

    Returns
    -------
    data frame
        One row for each scenario, estimator and coefficient. After the scenario's labels come
        `bias`; `rmse`; `oracle_bound`, the root of the mean of `bounds.oracle`; `vs_oracle`, the
        RMSE over that of the oracle estimator on the same data; the share that `converged`; and
        the mean `n_iter`. A column ending in `_se` is a Monte Carlo standard error.

    Examples
    --------
    >>> from cvx_robust.studies import Outliers
    >>> line = Scenario(np.vander(np.arange(50.0), 2), [2, 1], outliers=Outliers(0.2, sd=1e3))
    >>> table = simulate(line, ["ols", "ht"], trials=200, progress=False)
    >>> (table.groupby("estimator")["vs_oracle"].max() < 1.05).to_dict()
    {'ht': True, 'ols': False}
    """
    points = [scenarios] if isinstance(scenarios, Scenario) else list(scenarios)
    if not points or not all(isinstance(point, Scenario) for point in points):
        raise ValueError("scenarios must be a Scenario, or a list of at least one")
    trials, seed = whole_number(trials, "trials", 2), seed_from(rng)
    tasks, counts = [], []
    for index, point in enumerate(points):
        chosen = checked(estimators(point) if callable(estimators) else estimators)
        parts = _split(point, trials)
        tasks += [Task(point, chosen, [seed, index], part, flags) for part in parts]
        counts.append(len(parts))
    # Tasks are handed out first: a process pool must not fork once the bar's thread runs.
    pending = map(Task.run, tasks) if executor is None else executor.map(Task.run, tasks)
    frames = []
    with closing(tracked(pending, len(tasks), progress)) as results:
        for index, (point, count) in enumerate(zip(points, counts, strict=True)):
            numbered = {"scenario": index} if len(points) > 1 and not point.labels else {}
            found = Trials.joined(list(islice(results, count)))
            frames.append(_table(found, {**numbered, **point.labels}, flags))
    return pd.concat(frames, ignore_index=True)


def _split(scenario: Scenario, trials: int) -> list[range]:
    """The trials of each task. One draw gives their size, and shows a faulty scenario at once."""
    X = scenario.draw(np.random.default_rng(0)).X
    size = max(1, min(_PER_TASK, _TASK_ROWS // (X.size if callable(scenario.X) else len(X))))
    return [range(start, min(start + size, trials)) for start in range(0, trials, size)]


def _table(trials: Trials, labels: dict[str, Any], flags: bool) -> pd.DataFrame:
    frames = [
        pd.DataFrame({"estimator": name} | _statistics(measured, trials, flags))
        for name, measured in trials.measured.items()
    ]
    table = pd.concat(frames, ignore_index=True)
    for position, (name, value) in enumerate(labels.items()):
        if name in table:
            raise ValueError(f"the label {name!r} is also a column of the results: rename it")
        table.insert(position, name, [value] * len(table))
    return table


def _statistics(measured: Measurements, trials: Trials, flags: bool) -> dict[str, Any]:
    """The errors of roots and ratios follow from the delta method."""
    rmse, shares = _rms_and_shares(measured.error)
    oracle, oracle_shares = _rms_and_shares(trials.oracle_error)
    ratio = rmse / np.where(oracle > 0, oracle, np.nan)
    columns = {
        "coefficient": np.arange(len(rmse)),
        "trials": len(shares),
        "bias": measured.error.mean(axis=0),
        "bias_se": _error_of_mean(measured.error),
        "rmse": rmse,
        "rmse_se": rmse * _error_of_mean(shares) / 2,
        "oracle_bound": np.sqrt(trials.oracle_variance.mean(axis=0)),
        "vs_oracle": ratio,
        "vs_oracle_se": ratio * _error_of_mean(shares - oracle_shares) / 2,
        "converged": measured.converged.mean(),
        "n_iter": measured.n_iter.mean(),
    }
    for name in ("false_flags", "missed") if flags else ():
        known = pd.Series(getattr(measured, name))  # a trial without outliers misses none
        columns |= {name: known.mean(), f"{name}_se": known.sem()}
    return columns


def _rms_and_shares(errors: Floats) -> tuple[Floats, Floats]:
    """The root mean square, and each square over the mean square."""
    rms = np.sqrt((errors**2).mean(axis=0))
    return rms, (errors / np.where(rms > 0, rms, 1.0)) ** 2


def _error_of_mean(values: Floats) -> Floats:
    return values.std(axis=0, ddof=1) / math.sqrt(len(values))
