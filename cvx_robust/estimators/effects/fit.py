"""A `Fit` with absorbed effects.

Its rows hold the regressors less what the effects explain of them, under the curvature of the
loss. By the theorem of Frisch, Waugh and Lovell, their sandwich is the slopes' block of the one
that dummies would give.
"""

import copy
import math
from dataclasses import replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from cvx_robust.data.cells import refuse
from cvx_robust.data.messages import warn
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.cautions import FitWarning, cautions_of
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.effects import notes
from cvx_robust.estimators.effects.dormant import on_active_rows, without
from cvx_robust.estimators.effects.estimation import Solution, solve
from cvx_robust.estimators.effects.panel import Panel, connected_sets, normalised
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.inference import flags, prediction
from cvx_robust.estimators.labelling import Labelling
from cvx_robust.estimators.limits import LEAST_DIVISOR, MOST_SCALES
from cvx_robust.estimators.methods import METHODS
from cvx_robust.estimators.noise import Noise
from cvx_robust.estimators.weighting import Weighting
from cvx_robust.frames.tables import as_frame, has_names
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Mask, is_dask
from cvx_robust.numerics.loss_formulas import LP
from cvx_robust.numerics.order import quantile
from cvx_robust.problems.scales import NORMAL_MAD

_INLIERS = 3.5  # scales
_CANCELLED = 1e6  # times their sum: effects that take up fill values, and leave it few digits
_LEAST_CURVATURE = 1e-3  # of a row's weight, so that a level without curvature still has a mean


class AbsorbedFit(Fit):
    """`coef` holds the slopes, and `effects` the rest.

    Attributes
    ----------
    source : the data as they were given.
    n_singletons : the rows that an effect of their own fits exactly. They count for nothing else.
    n_copies : likewise, the rows of levels that only repeat one observation.
    dormant : the other rows of levels in which nothing happens. They do not enter the scale.
    """

    def __init__(self, source: Data, solution: Solution, cov: str) -> None:
        panel, estimates, self.dormant = solution
        x, s_coef = estimates.coef[0], estimates.s_coef
        s_coef = None if s_coef is None else panel.slopes(s_coef[0])[None]
        estimates = replace(estimates, coef=panel.slopes(x)[None], s_coef=s_coef)
        estimates.collinear = panel.collinear
        self.source, self.n_copies, self._least_scale = source, len(panel.copies), panel.rounding(x)
        is_aside = source.rows.sample_counts(source.rows.n) > 0
        is_aside[panel.order] = False
        self.n_singletons = int(is_aside.sum()) - self.n_copies
        self.connected = connected_sets(source)
        self._effects = normalised(panel.effects(x), self.connected)
        own, coef, rank = panel.residuals(x), estimates.coef[0], panel.p - panel.X.p
        weights = _curvatures(panel, own, estimates)
        panel.release_columns()  # the new columns take their memory
        X, self._centres = panel.partialled(weights)
        del weights
        r = self._residuals_at(coef) if panel.n + is_aside.sum() < len(X) else np.zeros(len(X))
        r[panel.order], r[is_aside] = own, 0.0
        within = _within(source, Rows(X, X @ coef + r), is_aside, panel.mean_weight)
        within.absorbed_rank = rank
        super().__init__(within, estimates, cov=cov)
        self.scaled_residuals, self.residuals = r, source.undivided(r)

    @staticmethod
    def of(data: Data, method: Any, cov: str = "sandwich") -> "AbsorbedFit":
        return AbsorbedFit(data, solve(data, method), cov)

    def _residuals_at(self, coef: Floats) -> Floats:
        source = self.source
        effects = _summed(self._effects, [each.codes for each in source.absorbed])
        rest = source.rows.y - source.rows.X[:, int(source.intercept) :] @ coef
        return rest - (effects if source.sigma is None else effects / source.sigma)

    @cached_property
    def effects(self) -> dict[str, Any]:  # type: ignore[override]
        """The first factor holds the constant. Each later one starts at 0 in each connected set.

        A level whose rows have no weight has no effect.
        """
        weights = self.source.rows.weights
        return {
            name: pd.Series(
                np.where(np.bincount(codes, weights) > 0, own, np.nan), levels, name=name
            )
            for (name, codes, levels), own in zip(self.source.absorbed, self._effects, strict=True)
        }

    @property
    def rank(self) -> float:
        return super().rank + self.data.absorbed_rank

    @property
    def fitted(self) -> Floats:
        source = self.source
        slopes = source.undivided(source.rows.X[:, int(source.intercept) :] @ self.coef)
        found = slopes + _summed(self._effects, [each.codes for each in source.absorbed])
        y = source.undivided(source.rows.y)
        largest = sum(np.abs(each).max() for each in self._effects)
        have_cancelled = largest > _CANCELLED * (np.abs(y) + np.abs(self.residuals))
        return np.where(have_cancelled, y - self.residuals, found)

    @cached_property
    def _scale_and_step(self) -> tuple[float, float]:
        """A quantile passes through a row of each level, so Huber's fit gives its scale."""
        if not self.estimator.resists_outliers or self.data.rows.n_observations <= self.rank:
            return METHODS["ols"].residual_scale(self)
        if math.isnan(self.estimated_scale):
            return self.of(self.source, METHODS["m"])._scale_and_step
        scale, step = super()._scale_and_step
        if step or self.settings.get("scale") not in ("mad", "mad-centered"):
            return scale, step  # the other rules allow for the degrees of freedom
        return _corrected_mad(self, scale) if scale > self.rounding else scale, 0.0

    @cached_property
    def noise(self) -> Noise:
        return flags.noise_of(on_active_rows(self, self.dormant))

    @cached_property
    def score(self) -> Score:
        score = self.estimator.score(self)
        if score.loss.kind == LP or not self.scale or math.isnan(self.estimated_scale):
            return score
        return Score(replace(score.loss, c=score.loss.c * (self.estimated_scale / self.scale)))

    @cached_property
    def rounding(self) -> float:
        return super().rounding + self._least_scale

    @cached_property
    def studentized(self) -> Floats:
        """A row that its levels' effects left out is also off by their error.

        So is the other row of a pair, of which a quantile passes through one.
        """
        found, score = super().studentized, self.score
        if (score.loss.convex and not score.is_l1) or not self.scale:
            return found
        errors = self._effect_variances([each.codes for each in self.source.absorbed])
        errors = errors if self.source.sigma is None else errors / self.source.sigma**2
        errors = (2 * errors) ** 2 if score.is_l1 else errors * (1 - self.weights)
        return found / np.sqrt(1 + np.minimum(errors, 1.0))

    def _effect_variances(self, codes: list[Indices]) -> Floats:
        """Of the sum of these levels' means, in squared scales, if the factors were balanced."""
        source, kept = self.source, self.source.rows.whole().row_weights()
        kept *= ~self.rejected if self.estimator.resists_outliers else 1.0
        kept /= 1.0 if source.sigma is None else source.sigma**2
        totals = [np.bincount(each.codes, kept) for each in source.absorbed]
        least = kept.mean() / MOST_SCALES + LEAST_DIVISOR
        found = _summed([1 / np.maximum(each, least) for each in totals], codes)
        return found - (len(codes) - 1) / kept.sum()

    @cached_property
    def r_squared(self) -> float:
        """The effects count as a part of the fit."""
        whole = copy.copy(self)
        whole.rejected, whole.score = self.rejected, self.score
        whole.data = replace(self.source, intercept=True)
        return self.estimator.r_squared(whole)

    def breakdowns(self) -> list[str]:
        """Only a collapse. Among many short groups some always lose half of their rows."""
        return (
            cautions_of(self)
            if self.estimated_scale <= self._least_scale and not self.scale
            else []
        )

    def effects_notes(self) -> list[str]:
        return notes.described(self)

    def predict(
        self,
        X: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        *,
        weights: Any = None,
        sigma: Any = None,
        absorb: Any = None,
    ) -> Any:
        """As `Fit.predict`. New rows' levels are in their columns of X, or else in `absorb`."""
        source = self.source
        if X is None:
            design = (
                source.rows.X if source.sigma is None else source.rows.X * source.sigma[:, None]
            )
        elif is_dask(X):
            raise ValueError(
                "a fit with absorbed effects cannot predict Dask data: call .compute()"
            )
        else:
            design = source.design(X)
        design = design[:, int(source.intercept) :]
        if X is None and absorb is None:
            codes = [each.codes for each in source.absorbed]
        else:
            codes = self._codes(X, absorb, len(design))
        effects = [np.append(each.to_numpy(), np.nan) for each in self.effects.values()]
        values = design @ self.coef + _summed(effects, codes)
        for (first, later), own in zip(self.connected, codes[1:], strict=True):
            if ((first[codes[0]] != later[own]) & ~np.isnan(values)).any() and X is not None:
                warn(notes.UNCONNECTED, FitWarning)
        if interval is not None:
            errors = self.uncertainty.of_predictions(design - _summed(self._centres, codes))
            variances = self._effect_variances(codes) / _efficiency(self.score)
            errors = np.hypot(errors, self.scale * np.sqrt(variances))
            given = Weighting(weights, None, sigma)
            values = prediction.with_interval(self, X, values, errors, interval, level, given)
        return prediction.labelled(values, X, source.target)

    def _codes(self, X: Any, absorb: Any, n_rows: int) -> list[Indices]:
        """The new rows' levels. After missing="drop", a row without one has the code −1."""
        factors, encoder = self.source.absorbed, self.source.encoder
        frame = as_frame(X, "the new data") if has_names(X) else pd.DataFrame(index=range(n_rows))
        names = [each.name for each in factors]
        if absorb is None and not set(names) <= {*frame.columns, *frame.index.names}:
            raise ValueError(
                f"the new rows need their levels of {names}: as columns, or in absorb="
            )
        if absorb is None:
            lost = set(names) - set(frame.columns)
            frame = frame.assign(**{name: frame.index.get_level_values(name) for name in lost})
        labelling = Labelling(absorb=names if absorb is None else absorb)
        given = labelling.checked(frame, "raise" if encoder is None else encoder.missing).absorb
        if len(given) != len(factors):
            raise ValueError(f"absorb must hold the levels of each of {names}, in that order")
        codes = []
        for own, new in zip(factors, given, strict=True):
            found = np.append(own.levels.get_indexer(new.levels), -1)[new.codes]
            labels = pd.Series(
                new.levels.astype(object).take(new.codes), frame.index, name=own.name
            )
            refuse(labels, (found < 0) & (new.codes >= 0), "the fit saw no level {cell}")
            codes.append(found)
        return codes

    def refit(self, index: Indices, counts: Floats | None) -> Fit:
        method = self.estimator.resampled(self, index)
        return self.of(self.source.resampled(index, counts), method, self.cov_type)

    def verify(self, **options: Any) -> Any:
        from cvx_robust.estimators.effects.verification import verify_absorbed

        return verify_absorbed(self, **options)


def _summed(by_level: list[Floats], codes: list[Indices]) -> Floats:
    return sum(values[own] for values, own in zip(by_level, codes, strict=True))  # type: ignore[return-value]


def _efficiency(score: Score) -> float:
    """That of an effect beside a mean, for normal noise."""
    if not score.is_l1:
        return score.loss.efficiency()
    return NormalDist().pdf(NormalDist().inv_cdf(score.tau)) ** 2 / (score.tau * (1 - score.tau))


def _corrected_mad(fit: AbsorbedFit, scale: float) -> float:
    """The MAD of the residuals about the mean of their group's inliers, each over √(1 − h).

    Those of a robust fit are shrunk unevenly, so that no single factor corrects them.
    """
    rows, r, sigma = fit.data.rows, fit.scaled_residuals, fit.data.sigma
    codes = max(fit.data.absorbed, key=lambda each: len(each.levels)).codes
    counts, m = rows.sample_counts(rows.n), 1.0 if sigma is None else 1 / sigma
    n, n_groups = rows.n_observations, np.count_nonzero(np.bincount(codes, counts))
    counts[fit.dormant] = 0.0
    for _ in range(3):
        kept = np.abs(r) <= _INLIERS * scale
        totals = np.maximum(np.bincount(codes, kept * counts * m * m), LEAST_DIVISOR)[codes]
        rest = r - m * np.bincount(codes, kept * counts * m * r)[codes] / totals
        free = 1 - kept * m * m / totals
        if not len(used := np.flatnonzero((free > EPS**0.5) & (counts > 0))):
            break
        sizes = np.abs(rest[used]) / np.sqrt(free[used] * (n - fit.rank) / (n - n_groups))
        weights = None if rows.weights is None else rows.weights[used]
        scale = max(quantile(sizes, 0.5, weights) / NORMAL_MAD, fit.estimated_scale)
    return scale


def _curvatures(panel: Panel, r: Floats, estimates: Estimates) -> Floats:
    weights, loss = panel.whole().row_weights(), estimates.score.loss
    if estimates.score.is_l1 or not estimates.method.resists_outliers:
        return weights
    scale = estimates.scale[0] if estimates.parameter is None else estimates.parameter[0] / loss.c
    u = r / scale
    return weights * (np.maximum(loss.psi_prime(u), 0.0) + _LEAST_CURVATURE * loss.weight(u))


def _within(source: Data, rows: Rows, is_aside: Mask, mean_weight: float) -> Data:
    """The data without the intercept and the effects, in which rows set aside have no weight."""
    given, first = source.rows, int(source.intercept)
    weights, counts, unit = given.weights, given.counts, 1.0
    if is_aside.any():
        kept, unit = without(source, is_aside).rows, mean_weight
        counts = kept.counts
        weights = counts if given.weights is given.counts else kept.whole().row_weights() / unit
    terms = source.terms and {k: [j - first for j in own] for k, own in source.terms.items()}
    data = replace(source, rows=Rows(rows.X, rows.y, weights, counts), intercept=False, terms=terms)
    data.given_names = source.names[first:]
    data.weight_unit *= unit
    return data
