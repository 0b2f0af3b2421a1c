"""What is said of absorbed effects: in the summary, and as warnings."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cvx_robust.estimators.effects.fit import AbsorbedFit

UNCONNECTED = (
    "some new rows pair levels that no chain of fitted rows connects, so their predictions are "
    "arbitrary"
)

_LISTED = 5


def described(fit: "AbsorbedFit") -> list[str]:
    """The factors, and what was done about singletons and disconnected levels."""
    factors = fit.source.absorbed
    listed = ", ".join(f"{each.name} ({len(each.levels):,} levels)" for each in factors)
    notes = [f"absorbed {listed}: {fit.data.absorbed_rank:,} degrees of freedom"]
    if count := fit.n_singletons:
        rows = "1 singleton is" if count == 1 else f"{count:,} singletons are"
        notes.append(f"{rows} alone in a level: fitted exactly, and left out of all else")
    for each, (_, labels) in zip(factors[1:], fit.connected, strict=True):
        if (count := len(np.unique(labels[fit.effects[each.name].notna()]))) > 1:
            notes.append(
                f"{factors[0].name} and {each.name} fall into {count:,} disconnected sets: "
                "effects compare only within a set"
            )
    return notes + explained(fit)


def explained(fit: "AbsorbedFit") -> list[str]:
    """A sentence on the regressors that the effects explain."""
    names = [repr(fit.names[group[0]]) for group in fit.estimates.collinear if len(group) == 1]
    return [f"the effects explain {', '.join(names)}: no slope can be found, so it is 0"] * bool(
        names
    )


def cautions(fit: "AbsorbedFit") -> list[str]:
    return []
