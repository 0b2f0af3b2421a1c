"""Categories with many levels, which are absorbed without being asked.

Up to the limit of a design, their dummies keep their coefficients, and only the solver does without
them. Beyond it, they join the factors of `absorb`.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from cvx_robust.data.groupings import Grouping
from cvx_robust.data.many_levels import MANY_LEVELS, TooManyLevels
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.effects.dormant import on_active_rows
from cvx_robust.estimators.effects.estimation import obstacle, solve
from cvx_robust.estimators.effects.notes import dormancy
from cvx_robust.estimators.effects.panel import NoRowsLeft, connected_sets, normalised
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.inference import flags
from cvx_robust.estimators.noise import Noise
from cvx_robust.frames.tables import as_frame
from cvx_robust.numerics.arrays import Floats, Indices, dense, is_dask


class DummiesFit(Fit):
    """An ordinary fit, some of whose `factors` were absorbed to find it."""

    factors: list[str]
    copies: Indices
    dormant: Indices
    least_scale: float

    @cached_property
    def _scale_and_step(self) -> tuple[float, float]:
        active = self._active()
        if active is self or not math.isnan(self.estimated_scale):
            return super()._scale_and_step
        rows = active.data.rows  # a dummy without rows must use up no degree of freedom
        seen = np.flatnonzero(rows.weights @ abs(rows.X))
        active.data = replace(active.data, rows=rows.with_columns(rows.X[:, seen]))
        return self.estimator.residual_scale(active)

    @cached_property
    def rounding(self) -> float:
        return max(super().rounding, self.least_scale)

    @cached_property
    def noise(self) -> Noise:
        return flags.noise_of(self._active())

    def _active(self) -> Fit:
        return on_active_rows(self, np.append(self.copies, self.dormant))

    @cached_property
    def effects(self) -> dict[str, Any]:  # type: ignore[override]
        """The coefficients of their dummies, with the intercept in the first factor's."""
        found, constant = {}, self.coef[0] * self.data.intercept
        for term in self.factors:
            name, levels = _category(self.data, term)
            own = np.append(0.0, self.coef[self.data.terms[term]])[-len(levels) :]  # type: ignore[index]
            found[name], constant = pd.Series(own + constant, levels, name=name), 0.0
        return found

    def effects_notes(self) -> list[str]:
        note = f"absorbed {', '.join(self.factors)} to find the fit"
        return [note, *dormancy(len(self.copies), len(self.dormant))]


def fit_by_absorbing(data: Data, method: Any, cov: str) -> Fit | None:
    """The fit of a design with a large category, unless it has none or needs its dummies."""
    factors = [] if data.rows.is_dask or obstacle(method) else _large_factors(data)
    rows, taken = data.rows, [j for each in factors for j in data.terms[each.name]]  # type: ignore[index]
    if 2 * len(taken) < rows.p or np.ndim(getattr(method, "start", "")):
        return None
    others = np.setdiff1d(np.arange(int(data.intercept), rows.p), taken)
    rest = rows.with_columns(dense(rows.X[:, others]))
    inner = replace(data, rows=rest, intercept=False, absorbed=tuple(factors))
    try:
        panel, estimates, dormant = solve(inner, method)
    except NoRowsLeft:
        return None
    connected = connected_sets(inner)

    def in_full(x: Floats) -> Floats:
        coef, effects = np.zeros(rows.p + 1), normalised(panel.effects(x), connected)
        coef[others], coef[0 if data.intercept else -1] = panel.slopes(x), effects[0][0]
        effects[0] -= coef[0] * data.intercept
        for each, own in zip(factors, effects, strict=True):
            coef[each.levels] = own
        return coef[None, :-1]

    absent = np.setdiff1d(taken, np.concatenate([each.levels for each in factors]))
    shared = factors[0].levels[1:3].tolist()  # they stand for all the dummies in a warning
    collinear = [(*shared, *others[list(group)].tolist()) for group in panel.collinear]
    for each, (_, labels) in zip(factors[1:], connected, strict=True):
        leaders = np.unique(labels, return_index=True)[1]
        collinear += [(*shared, int(each.levels[j])) for j in leaders if j]
    collinear += [(j,) for j in absent.tolist()]
    s_coef = None if estimates.s_coef is None else in_full(estimates.s_coef[0])
    changes: Any = {"coef": in_full(estimates.coef[0]), "s_coef": s_coef, "collinear": collinear}
    X = csr_array(rows.X)
    # Of collinear columns, it must be the one whose coefficient was set to 0 that has no error.
    X.data = X.data * ~np.isin(X.indices, [group[-1] for group in collinear])
    sparse = replace(data, rows=rows.with_columns(X))
    fit = DummiesFit(sparse, replace(estimates, **changes), cov=cov)
    fit.factors = [each.name for each in factors]
    fit.copies, fit.dormant = panel.copies, dormant
    fit.least_scale = panel.rounding(estimates.coef[0])
    return fit


def _category(data: Data, term: str) -> tuple[str, Any]:
    """The column, with its levels, of a term that is nothing but a category."""
    for name, levels in getattr(data.encoder, "levels", {}).items():
        if term in _spellings(name):
            return name, pd.Index(levels, name=name, tupleize_cols=False)
    return "", ()


def _spellings(name: str) -> list[str]:
    return [
        form.format(own) for own in (name, f"`{name}`") for form in ("{}", "C({})", "factor({})")
    ]


def _large_factors(data: Data) -> list[Grouping]:
    """Their levels are the positions of their dummies, and −1 for a reference level."""
    X = data.rows.X
    found: list[Grouping] = []
    for term, columns in (data.terms or {}).items():
        if len(columns) < MANY_LEVELS or not (count := len(_category(data, term)[1])):
            continue
        has_reference = count > len(columns)
        if has_reference == (data.intercept or bool(found)):  # or else another spans the constant
            numbers = np.arange(len(columns), dtype=float) + has_reference
            codes = np.rint(data.undivided(X[:, columns[0] : columns[-1] + 1] @ numbers))
            levels = pd.Index([-1, *columns] if has_reference else columns)
            found.append(Grouping(term, codes.astype(np.intp), levels).take(np.arange(len(codes))))
    return found


def refuse_large_categories(data: Data) -> None:
    """Beside absorbed factors, none is to keep its dummies."""
    for term, columns in (data.terms or {}).items():
        if len(columns) >= MANY_LEVELS and (name := _category(data, term)[0]):
            raise TooManyLevels(f"{term} has many levels: add it to the absorbed factors", name)


def absorbing(error: TooManyLevels, X: Any, data: Any, given: Any) -> tuple[Any, list[Any]]:
    """X and `absorb` with the error's column absorbed, if the model has it as a plain category."""
    from cvx_robust.frames import formulas

    name = error.column
    given = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if is_dask(X) or is_dask(data) or any(each == name for each in given if isinstance(each, str)):
        raise error
    if isinstance(X, str):
        sides = formulas.parse(X, list(as_frame(data, "data").columns), True)
        terms = [term for term in sides.right if name in formulas.sources([term])]
        written = ":".join(factor.expr for term in terms for factor in term.factors)
        if written not in _spellings(name):
            raise error
        X = f"{X} - {f'`{name}`' if written == name else written}"
    return X, [*given, name]
