"""The one table of many quantiles."""

from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.quantiles.slopes import Slopes, columns_of
from cvx_robust.numerics.arrays import Floats
from cvx_robust.tables import Table, number_text, pvalue_text, setting_text

if TYPE_CHECKING:
    from cvx_robust.estimators.quantiles.result import Quantiles

_LISTED = 9  # quantiles that fit side by side
_LONG = 25  # coefficients, beyond which those that a penalty has made 0 are left out


def summary(fits: "Quantiles") -> Table:
    """A column for each quantile, and one for the test that a coefficient is the same in all."""
    places = _roundest(fits.tau)
    listed = [fits[k] for k in places]
    data, first = fits.data, listed[0]
    dropped = f" ({data.n_dropped:,} more dropped for missing values)" if data.n_dropped else ""
    kind = "Non-crossing quantiles" if fits.noncrossing else "Quantiles"
    title = [f"{kind} of {data.target} on {data.rows.n:,} rows{dropped}"]
    title += [f"with {' and '.join(data.weighted_by)}"] * bool(data.weighted_by)
    pvalues, test = _tests([fits.separate[k] for k in places])
    is_shown = fits.coef.any(axis=0) | (not first.penalty or len(fits.names) <= _LONG)
    errors, rows = np.array([fit.stderr for fit in listed]).T, []
    for j in np.flatnonzero(is_shown).tolist():
        cells = [number_text(fit.coef[j], ".6g") for fit in listed]
        rows.append([fits.names[j], *cells, pvalues.get(j, "")])
        if not first.penalty:
            rows.append(["", *(f"({number_text(error, '.4g')})" for error in errors[j]), ""])
    rows.append(["R¹", *(number_text(fit.r_squared, ".4f") for fit in listed), ""])
    header = ["tau", *(f"{fit.score.tau:g}" for fit in listed), "p if equal"]
    if not pvalues:
        header, rows = header[:-1], [row[:-1] for row in rows]
    notes = [_outcome(fits), *_by_quantile(listed), test]
    if len(listed) < len(fits):
        notes.append(f"listed and tested: {len(listed)} of {len(fits)} quantiles")
    if not is_shown.all():
        notes.append(f"not listed: {np.count_nonzero(~is_shown):,} coefficients that are 0")
    notes += [f"collinear: {', '.join(fits.names[j] for j in g)}" for g in fits.estimates.collinear]
    return Table(title, header, rows, [note for note in notes if note])


def _roundest(taus: Floats) -> list[int]:
    """The places of the quantiles to list: the simplest fraction of each of some even stretches."""
    edges = np.linspace(0, len(taus), min(len(taus), _LISTED) + 1).round().astype(int)
    denominators = np.array([Fraction(tau).limit_denominator().denominator for tau in taus])
    stretches = np.split(np.argsort(taus), edges[1:-1])
    return [int(stretch[denominators[stretch].argmin()]) for stretch in stretches]


def _tests(fits: list[Fit]) -> tuple[dict[int, str], str]:
    """The p-value of each slope, and a note on all of them."""
    pvalues: dict[int, str] = {}
    if fits[0].penalty or len(fits) < 2:
        return pvalues, ""
    try:
        columns, slopes = columns_of(fits[0], None), Slopes(fits)
        pvalues = {j: pvalue_text(slopes.test([j]).pvalue) for j in columns}
        statistic, df, p = slopes.test(columns)
    except ValueError as cause:
        return pvalues, f"no test of equal slopes: {cause}"
    return pvalues, f"equal slopes: Wald statistic {statistic:.4g}, {df} df (p: {pvalue_text(p)})"


def _outcome(fits: "Quantiles") -> str:
    if fits.certificate is not None and fits.certificate.optimal:
        return f"jointly optimal, with a duality gap of {fits.certificate.gap:.2g}"
    failed = ", ".join(f"{tau:g}" for tau in fits.tau[~fits.converged])
    return f"NOT CONVERGED at tau {failed}" if failed else "all converged"


def _by_quantile(fits: list[Fit]) -> list[str]:
    """Each remark once, with its quantiles unless it is of all."""
    remarks: dict[str, list[str]] = {}
    for fit in fits:
        penalties = ", ".join(setting_text(*each) for each in fit.penalty.items())
        own = penalties, *fit.effects_notes(), fit.uncertainty.note, fit.uncertainty.doubt
        for remark in filter(None, own):
            remarks.setdefault(remark, []).append(f"{fit.score.tau:g}")
    return [
        remark if len(taus) == len(fits) else f"at tau {', '.join(taus)}, {remark}"
        for remark, taus in remarks.items()
    ]
