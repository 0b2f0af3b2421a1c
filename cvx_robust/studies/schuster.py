"""The simulations of Schuster's section 3, and one more with moderate outliers."""

import os
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvx_robust import bounds
from cvx_robust.data.validation import whole_number
from cvx_robust.numerics.arrays import Floats
from cvx_robust.reading import write_table
from cvx_robust.studies.monte_carlo import simulate
from cvx_robust.studies.output import made_folder, write_comparison, write_figure
from cvx_robust.studies.scenarios import Outliers, Scenario
from cvx_robust.studies.schuster_plots import SHOWN, draw
from cvx_robust.tables import Table

N = 100  # the paper gives none
COEF = (-0.1, 7.0, 3.0)
TRIALS = 1000

_HUGE = 1e6
_SNR_DB = (0, 20, 40, 60, 70)  # σ is the paper's λ at 60 dB
_SIGMA_AT_SNR_10 = 10**-0.5
_BOUND_DRAWS = 500
_MODERATE_PERCENT = 20  # our reading of the paper's "low to moderate" contamination

# What the paper's text and captions say of each RMSE over the oracle's. It tabulates no values.
_AT_THE_BOUND = dict.fromkeys(("BPDN, λ = 0.001", "HT, from LAD", "HT, adaptive"), "near 1")
_CLAIMS = {
    "figure1": _AT_THE_BOUND | {"RM, from LAD": "near 1"},
    "figure2": _AT_THE_BOUND,
    "figure3": _AT_THE_BOUND,
    "figure4": {"HT, from LAD": "near 1", "RM, from LAD": "near 1"},
    "figure5": {"BPDN, λ = 0.001": "below LAD", "HT, from LAD": "near 1", "RM, from LAD": "near 1"},
}


class Experiment(NamedTuple):
    """A figure's points. `ours` are the methods with default settings that join the paper's."""

    title: str
    scenarios: list[Scenario]
    ours: tuple[str, ...]
    featured: str = "HT, from LAD"  # drawn with LAD against the bounds


def experiments() -> dict[str, Experiment]:
    """Each figure's experiment, by the stem of its files.

    Examples
    --------
    >>> experiments()["figure5"].scenarios[-1].labels
    {'outlier_percent': 45}
    """

    def over_snr(outliers: Any) -> list[Scenario]:
        return [_point(10 ** (-db / 20), outliers, snr_db=db) for db in _SNR_DB]

    def drawn_once(share: float) -> Floats:
        return Outliers(share, sd=_HUGE)(np.random.default_rng(0), N)

    sigma = _SIGMA_AT_SNR_10
    shares = [
        _point(sigma, Outliers(percent / 100, -_HUGE, _HUGE), outlier_percent=percent)
        for percent in (0, 10, 20, 25, 30, 35, 40, 45)
    ]
    sizes = [
        _point(sigma, Outliers(0.2, size * sigma), outlier_sigmas=size)
        for size in (3, 4, 5, 6, 8, 10)
    ]
    random = Outliers(0.2, sd=_HUGE)
    return {
        "figure1": Experiment("No outliers", over_snr(None), ("ht",)),
        "figure2": Experiment("10% fixed outliers", over_snr(drawn_once(0.1)), ("ht",)),
        "figure3": Experiment("20% fixed outliers", over_snr(drawn_once(0.2)), ("ht",)),
        "figure4": Experiment("20% random outliers", over_snr(random), ("rm",), "RM, from LAD"),
        "figure5": Experiment("Outliers of mean −10⁶, SNR 10", shares, ("ht", "rm")),
        "moderate": Experiment("20% one-sided moderate outliers, SNR 10", sizes, ("ht", "mm")),
    }


def estimators(scenario: Scenario, ours: tuple[str, ...] = ()) -> dict[str, Any]:
    """The paper's estimators, BPDN with λ scaled to the noise, and `ours`."""
    return {
        "LAD": "lad",
        "BPDN, λ = 0.001": ("bpdn", {"lam": 0.001}),
        "BPDN, λ = 1.345σ": ("bpdn", {"lam": 1.345 * scenario.sigma}),
        "HT, from LAD": ("ht", {"start": "lad"}),
        "HT, adaptive": ("ht", {"start": "ols"}),
        "RM, from LAD": ("rm", {"start": "lad"}),
    } | {f"{method.upper()}, default": method for method in ours}


def run(
    experiment: Experiment,
    trials: int = TRIALS,
    *,
    rng: Any = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """The table of `simulate`, with the RMSE of each bound that applies as a further column."""
    chosen = partial(estimators, ours=experiment.ours)
    table = simulate(
        experiment.scenarios, chosen, trials, rng=rng, executor=executor, progress=progress
    )
    draws = min(trials, _BOUND_DRAWS)
    return table.merge(pd.concat([_bounds(point, draws) for point in experiment.scenarios]))


def reproduce(out: Path, *, trials: int | None = None, progress: bool = True) -> list[Path]:
    """Write Figures 1 to 5 and the moderate outliers into the folder `out`, as CSV and PNG.

    `trials` is the number for each point, by default the paper's 1,000. Returns the files' paths,
    of which the last sets the paper's claims beside our values, as text.
    """
    trials = TRIALS if trials is None else whole_number(trials, "trials", 2)
    out = made_folder(out)
    written, tables = [], {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for seed, (stem, experiment) in enumerate(experiments().items()):
            table = run(experiment, trials, rng=seed, executor=pool, progress=progress)
            tables[stem], title = table, f"{experiment.title} ({trials:,} trials)"
            numbers, picture = out / f"schuster-{stem}.csv", out / f"schuster-{stem}.png"
            write_table(table, numbers)
            write_figure(draw(table, title, experiment.featured), picture, dpi=110)
            written += [numbers, picture]
    written.append(out / "schuster-comparison.txt")
    write_comparison([_comparison(tables, trials)], written[-1])
    return written


def _comparison(tables: dict[str, pd.DataFrame], trials: int) -> Table:
    rows = []
    for stem, claims in _CLAIMS.items():
        table = tables[stem][tables[stem]["coefficient"] == SHOWN]
        if "outlier_percent" in table:
            table, lad = table[table["outlier_percent"] <= _MODERATE_PERCENT], "above 1"
        else:
            lad = f"{(table['lad_predicted'] / table['oracle_bound']).mean():.2f}, predicted"
        for name, claim in ({"LAD": lad} | claims).items():
            ours = table[table["estimator"] == name]
            span = f"{ours['vs_oracle'].min():.2f} to {ours['vs_oracle'].max():.2f}"
            error = f"{ours['vs_oracle_se'].max():.2f}"
            rows.append([f"Fig. {stem[-1]}: {name}", claim, span, error])
    return Table(
        [f"Schuster's results and ours: the RMSE of θ₃ over the oracle's, in {trials:,} trials"],
        ["estimator", "paper", "ours", "largest std err"],
        rows,
        [
            "The paper has plots but no tables, so its column gives what its text claims.",
            f"Ours range over the SNRs, and in Fig. 5 over 0 to {_MODERATE_PERCENT}% of outliers.",
        ],
    )


def _point(sigma: float, outliers: Any, **labels: int) -> Scenario:
    X = np.vander(np.arange(float(N)), len(COEF), increasing=True)
    return Scenario(X, COEF, sigma, outliers, labels=labels)


def _bounds(point: Scenario, draws: int) -> pd.DataFrame:
    """Averaged over the outliers' positions, where those are random."""
    X, sigma, model, rng = point.X, point.sigma, point.outliers, np.random.default_rng(0)
    is_random = isinstance(model, Outliers)
    masks = [point.draw(rng).delta != 0 for _ in range(draws if is_random else 1)]

    def rmse(bound: Callable[[Any], Floats]) -> Floats:
        return np.sqrt(np.mean([np.diag(bound(mask)) for mask in masks], axis=0))

    columns = {"crb_no_outliers": np.sqrt(np.diag(bounds.crb(X, sigma)))}
    if not is_random or model.mean == 0:
        columns["lad_predicted"] = rmse(partial(bounds.lad, X, sigma))
    if is_random and model.mean == 0:
        columns["crb_random_model"] = rmse(lambda mask: bounds.crb(X, sigma, mask * model.sd**2))
    return pd.DataFrame({**point.labels, "coefficient": np.arange(len(COEF)), **columns})
