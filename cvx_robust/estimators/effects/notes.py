"""What is said of absorbed effects: in the summary, and as warnings."""

from typing import TYPE_CHECKING

import numpy as np

from cvx_robust.data.messages import warn
from cvx_robust.estimators.cautions import FitWarning
from cvx_robust.problems.results import CollinearityWarning

if TYPE_CHECKING:
    from cvx_robust.estimators.effects.fit import AbsorbedFit

UNCONNECTED = (
    "some new rows pair levels that no chain of fitted rows connects, so their predictions are "
    "arbitrary"
)


_LISTED = 5
_SHORT = 15  # rows for each effect, under which a quantile loses a tenth of its own slope or more


def described(fit: "AbsorbedFit") -> list[str]:
    """The factors, and what was done about singletons and disconnected levels."""
    factors = fit.source.absorbed
    listed = ", ".join(f"{each.name} ({len(each.levels):,} levels)" for each in factors)
    notes = [f"absorbed {listed}: {fit.data.absorbed_rank:,} degrees of freedom"]
    if count := fit.n_singletons:
        rows = "1 singleton is" if count == 1 else f"{count:,} singletons are"
        notes.append(f"{rows} alone in a level: fitted exactly, and left out of all else")
    notes += dormancy(fit.n_copies, len(fit.dormant))
    for each, (_, labels) in zip(factors[1:], fit.connected, strict=True):
        if (count := len(np.unique(labels[fit.effects[each.name].notna()]))) > 1:
            notes.append(
                f"{factors[0].name} and {each.name} fall into {count:,} disconnected sets: "
                "effects compare only within a set"
            )
    return notes + _halved(fit) + _explained(fit) + _biased(fit)


def dormancy(n_copies: int, n_dormant: int) -> list[str]:
    """What was done about the levels in which nothing happens."""
    cases = {
        "y and X are constant: fitted exactly, and left out of the scale": n_copies,
        "y and a regressor are constant: in the fit, but left out of the scale": n_dormant,
    }
    return [f"{count:,} rows are in levels where {text}" for text, count in cases.items() if count]


def warn_of_effects(fit: "AbsorbedFit") -> None:
    """Of the regressors that the effects explain, and of a quantile in short groups."""
    for sentence in _explained(fit):
        warn(sentence, CollinearityWarning)
    for sentence in _biased(fit):
        warn(sentence, FitWarning)


def _explained(fit: "AbsorbedFit") -> list[str]:
    causes = []
    for *others, lost in fit.estimates.collinear:
        beside = f" and {_listed([repr(fit.names[j]) for j in others])}" if others else ""
        causes.append(f"{fit.names[lost]!r} is collinear with the effects{beside}")
    if not causes:
        return []
    return [f"{_listed(causes, '; ')}: such a slope cannot be found, and is set to 0"]


def _biased(fit: "AbsorbedFit") -> list[str]:
    tau, size = fit.estimates.score.tau, fit.data.rows.n_observations / fit.data.absorbed_rank
    if tau == 0.5 or (size >= _SHORT and size * min(tau, 1 - tau) >= 1):
        return []
    return [
        f"with {size:.3g} rows for each effect, the slopes of the quantile {tau:g} are biased "
        "towards the median's if the noise depends on the regressors, however many levels there are"
    ]


def _halved(fit: "AbsorbedFit") -> list[str]:
    """The levels that have lost half of their rows or more."""
    if fit.score.loss.convex or not fit.rejected.any():
        return []
    counts, named = fit.data.rows.sample_counts(fit.data.rows.n), []
    for name, codes, levels in fit.source.absorbed:
        lost, total = np.bincount(codes, counts * fit.rejected), np.bincount(codes, counts)
        if len(found := levels[(2 * lost >= total) & (total > 0)]):
            named.append(f"{name} {_listed(list(map(str, found)))}")
    if not named:
        return []
    return [f"the effects of {'; '.join(named)} rest on half of their rows or fewer"]


def _listed(items: list[str], mark: str = ", ") -> str:
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return mark.join(items[:_LISTED]) + more
