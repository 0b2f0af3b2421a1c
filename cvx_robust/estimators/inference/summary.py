"""A fit's summary table."""

from typing import TYPE_CHECKING

import numpy as np

from cvx_robust.data.messages import Message, Wording
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.cautions import cautions_of
from cvx_robust.estimators.inference.publishing import coef_columns
from cvx_robust.numerics.arrays import Mask
from cvx_robust.tables import Table, number_text, pvalue_text, setting_text

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit

_LISTED = 12  # outliers named in the summary
_LONG = 20  # coefficients, beyond which some are folded
_MOST_LEVELS = 5  # coefficients of one term that a long summary lists
_REJECTED = 0.05  # the p-value of Durbin and Watson's test under which hac is suggested


def summary(fit: "Fit", level: float) -> Table:
    """The coefficients with their inference, then the diagnostics."""
    data, columns = fit.data, list(coef_columns(fit, level).values())
    dropped = f" ({data.n_dropped:,} more dropped for missing values)" if data.n_dropped else ""
    settings = ", ".join(setting_text(name, value) for name, value in fit.settings.items())
    title = [f"Fit of {data.target} by {fit.method!r} on {data.rows.n:,} rows{dropped}"]
    header = ["", "coef", "std err", "t", "p", f"{50 - 50 * level:.4g}%", f"{50 + 50 * level:.4g}%"]
    shown, folds = _folded(fit)
    names, rows = fit.names, []
    for j in np.flatnonzero(shown):
        coef, stderr, t, p, *ends = (column[j] for column in columns)
        cells = [*map(number_text, (coef, stderr, t), (".6g", ".4g", ".2f")), pvalue_text(p)]
        rows.append([names[j], *cells, *(number_text(end, ".6g") for end in ends)])
    if fit.penalty:
        header, rows = header[:2], [row[:2] for row in rows]
    return Table([*title, settings] if settings else title, header, rows, [*folds, *_notes(fit)])


def _folded(fit: "Fit") -> tuple[Mask, list[str]]:
    """The coefficients to list, and a note on each group of others."""
    shown = np.ones(len(fit.coef), dtype=bool)
    notes: list[str] = []
    if len(shown) <= _LONG:
        return shown, notes
    if fit.penalty and not fit.coef.all():
        shown = fit.coef != 0
        notes.append(f"not listed: {np.count_nonzero(~shown):,} coefficients that are 0")
    for term, columns in (fit.data.terms or {}).items():
        if _MOST_LEVELS < (count := np.count_nonzero(shown[columns])) < shown.sum():  # some stay
            shown[columns] = False
            notes.append(f"not listed: {count:,} coefficients of {term}{_joint_test(fit, term)}")
    return shown, notes


def _joint_test(fit: "Fit", term: str) -> str:
    try:
        return f" (all 0? p: {pvalue_text(fit.test(term).pvalue)})"
    except ValueError:  # they have no covariance, or a singular one
        return ""


def _notes(fit: "Fit") -> list[str]:
    steps = f"{fit.n_iter} iteration{'' if fit.n_iter == 1 else 's'}"
    outcome = f"converged in {steps}" if fit.converged else f"NOT CONVERGED after {steps}"
    r_squared = f"{fit.estimator.r_squared_name} {number_text(fit.r_squared, '.4f')}"
    notes = [f"scale {fit.scale:.5g}, {r_squared}, {outcome}"]
    notes += [
        *([] if fit.cv is None else [str(fit.cv)]),
        *fit.effects_notes(),
        *_noise_notes(fit),
        _outlier_note(fit),
        *_durbin_watson_notes(fit),
    ]
    notes += [fit.uncertainty.note, *cautions_of(fit)]
    collinear = () if fit.data.absorbed else fit.estimates.collinear  # the effects' notes name them
    notes += [f"collinear: {', '.join(fit.names[j] for j in group)}" for group in collinear]
    return notes + ([fit.uncertainty.doubt] if fit.uncertainty.doubt else [])


def _noise_notes(fit: "Fit") -> list[str]:
    meanings = {
        "weights": "only their ratios matter",
        "counts": f"{fit.data.rows.n_observations:,.0f} observations",
        "sigma": "each row's noise is its sigma times the scale",
    }
    notes = [
        f"{role}{'' if column is None else f' from {column}'}: {meanings[role]}"
        for role, column in fit.data.weighted_by.items()
    ]
    if step := fit.step * fit.data.typical_sigma():
        notes.append(f"y is rounded to steps of {step:.3g}, which the scale allows for")
    return notes if fit.noise.is_even else [*notes, f"allowing for {fit.noise}"]


def _outlier_note(fit: "Fit") -> str:
    count = int(fit.is_outlier.sum())
    note = f"{count:,} outlier{'' if count == 1 else 's'}"
    if fit.estimator.has_cutoff:
        unit = "scales" if fit.noise.is_even else "times their noise"
        note += f" beyond {fit.cutoff:.2f} {unit}" if fit.scale else " off the exact fit"
    if count and not fit.data.rows.is_dask:
        listed = ", ".join(map(str, fit.outlier_labels[:_LISTED]))
        note += f": row{'' if count == 1 else 's'} {listed}{', ...' if count > _LISTED else ''}"
    return note


def _durbin_watson_notes(fit: "Fit") -> list[str]:
    if fit.data.rows.is_dask or not fit.estimator.shows_durbin_watson:
        return []
    tests = [("", fit.durbin_watson())]
    if fit.is_outlier.any():
        tests.append(("without the outliers ", fit.durbin_watson(robust=True)))
    shown = [
        f"{how}{t.statistic:.3f} (p: {pvalue_text(t.pvalue)})" for how, t in tests if t.pvalue >= 0
    ]
    notes = [f"Durbin-Watson {'; '.join(shown)}"] if shown else []
    takes_hac = type(fit.data.rows) is Rows and fit.data.rows.counts is None  # unlike a curve
    if tests[-1][1].pvalue < _REJECTED and takes_hac and not (fit.dependence or fit.penalty):
        hac, cluster = Wording("hac=True", "--hac auto"), Wording("cluster=", "--cluster")
        opening = "neighbouring rows are correlated, which the standard errors ignore: use "
        notes.append(Message(opening, hac, " for a time series, or ", cluster, " for groups"))
    return notes
