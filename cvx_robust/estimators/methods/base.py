"""The base of all methods, and the options that several share."""

import functools
import inspect
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.validation import whole_number
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.inference import classical, diagnostics
from cvx_robust.estimators.inference.covariance import PENALTIES
from cvx_robust.estimators.inference.quantiles import quantile_linearised, quantile_sandwich
from cvx_robust.estimators.inference.sandwich import sandwich
from cvx_robust.estimators.inference.sums import Covariance, Linearised, Sums
from cvx_robust.estimators.m_estimation import equivalent_problem
from cvx_robust.estimators.pass_workspace import PassWorkspace
from cvx_robust.estimators.workspace import Workspace
from cvx_robust.numerics.arrays import Floats, Indices, Matrix, is_sparse
from cvx_robust.problems.formulations import ConvexProblem, Problem
from cvx_robust.problems.penalties import checked_side
from cvx_robust.problems.scales import outlier_cutoff, residual_scale

if TYPE_CHECKING:
    from cvx_robust.estimators.fit import Fit


@dataclass(kw_only=True)
class Method:
    """An estimator, whose fields are its options.

    A subclass needs a `name` and `estimate`. The rest follows from the `Score` in its estimates,
    as for an M-estimator, unless it says otherwise.
    """

    name: ClassVar[str]
    parameter_name: ClassVar[str] = ""  # the option that `Estimates.parameter` holds
    r_squared_name: ClassVar[str] = "robust R²"
    resists_outliers: ClassVar[bool] = True
    high_breakdown: ClassVar[bool] = False  # by default it resists bad leverage points too
    absorbs: ClassVar[bool] = False  # it can fit effects without their dummies
    has_cutoff: ClassVar[bool] = True  # its outliers are the rows beyond `cutoff`
    shows_durbin_watson: ClassVar[bool] = True

    max_iter: int | None = None

    def __post_init__(self) -> None:
        if self.max_iter is not None:
            self.max_iter = whole_number(self.max_iter, "max_iter")

    @classmethod
    @functools.cache
    def option_names(cls) -> tuple[str, ...]:
        """Those that `fit` accepts, a class's own before the inherited ones."""
        options = {each.name for each in fields(cls) if each.repr}
        declared = (name for each in cls.__mro__ for name in inspect.get_annotations(each))
        return tuple(name for name in dict.fromkeys(declared) if name in options)

    def with_options(self, options: dict[str, Any]) -> Self:
        """The same method with these options, and the defaults for the others."""
        return type(self)(**options)

    def __call__(self, data: Data, Y: Floats, **options: Any) -> Estimates:
        return self.with_options(options).estimate(data, Y)

    def estimate(self, data: Data, Y: Floats) -> Estimates:
        """Fit the design of `data` to each row of Y. Dask rows bring their one response."""
        raise NotImplementedError

    def workspace(self, data: Data, Y: Floats, resistant: bool) -> Workspace:
        """Where to reweight these rows, which must outnumber the coefficients to give a scale."""
        rows = data.rows
        if rows.n_observations <= rows.p:
            cause = (
                f"too few rows: a scale needs more than {rows.p}, the number of coefficients, "
                f"but there are {rows.n_observations:g}. To select among many columns, use "
            )
            lasso = Keyword("method", "="), "'m' with ", Keyword("l1", "="), "'cv'"
            raise ValueError(Message(cause, *lasso))
        if self.high_breakdown and is_sparse(rows.X):
            others = Message(Keyword("method", "="), "'m', 'lad' or 'quantile'")
            cause = f"the method {self.name!r} is not supported on sparse data: use "
            raise ValueError(Message(cause, others, ", or call .toarray() if it fits in memory"))
        if data.absorbed:
            from cvx_robust.estimators.effects.workspace import PanelWorkspace

            return PanelWorkspace(rows, self.max_iter, data.step)  # type: ignore[arg-type]
        if rows.is_dask:
            return PassWorkspace(rows, resistant, self.max_iter, data.step)
        return Workspace(rows, Y, resistant, self.max_iter, data.step)

    def for_residuals(self) -> Self:
        """The method for a fit's residuals, which a start that was given for y does not suit."""
        return self

    def resampled(self, fit: "Fit", index: Indices) -> Self:
        """The method for the fit's rows at `index`, with its parameter as that was chosen."""
        name = self.parameter_name
        return replace(self, **{name: fit.settings[name]}) if name else self

    def residual_scale(self, fit: "Fit") -> tuple[float, float]:
        """The scale, if the estimates have none, and the step of y for which it allows."""
        rows, r = fit.data.rows, fit.scaled_residuals
        if fit.median_residual:
            r = r - fit.median_residual
        rank = fit.rank if rows.n_observations < 2 * rows.p else None
        return diagnostics.allowing_for_step(fit.data, r, residual_scale(rows, r, rank))

    def score(self, fit: "Fit") -> Score:
        """The estimating equations, in units of the fit's scale."""
        return fit.estimates.score

    def weights(self, fit: "Fit") -> Matrix:
        """See `Fit.weights`. Those of Lp and L1 are cut off at 1."""
        loss, (prior, spread) = fit.score.loss, fit.score.factors()
        unit = min(float(loss.weight(0.0)), 1.0)
        weights = fit.data.rows.per_row(lambda _, u: loss.weight(u), fit.standardized / spread)
        return np.minimum(weights / unit, 1.0) * prior

    def cutoff(self, fit: "Fit") -> float:
        """See `Fit.cutoff`."""
        return outlier_cutoff(fit.data.rows.n_observations)

    def delta(self, fit: "Fit") -> Matrix:
        """See `Fit.delta`."""
        return np.where(fit.rejected, fit.residuals, 0.0)

    def r_squared(self, fit: "Fit") -> float:
        """See `Fit.r_squared`."""
        return diagnostics.r_squared(fit, centred=fit.data.intercept)

    def covariance(self, fit: "Fit", sums: Sums) -> Covariance:
        """The default covariance."""
        return quantile_sandwich(fit, sums) if fit.score.is_l1 else sandwich(fit, sums)

    def classical_covariance(self, fit: "Fit", sums: Sums) -> Covariance:
        """The covariance that other packages give."""
        if not fit.score.is_l1:
            return classical.huber(fit, sums)
        # A kernel takes the zero residual of each absorbed level for a high density.
        return (quantile_sandwich if fit.data.absorbed else classical.powell)(fit, sums)

    def linearised(self, fit: "Fit", sums: Sums) -> Linearised:
        """The bread and the rows' scores, from which `cluster` and `hac` make a covariance."""
        return (quantile_linearised if fit.score.is_l1 else classical.linearised)(fit, sums)

    def problem(self, fit: "Fit") -> Problem | None:
        """The problem whose optimum the fit is. Without one, `verify` checks stationarity."""
        return equivalent_problem(fit)


@dataclass(kw_only=True)
class Penalised(Method):
    """A method that takes penalties and constraints."""

    l1: Any = None
    l2: Any = None
    bounds: Any = None
    constraints: Any = None
    penalty: Any = None

    def posed(self, data: Data) -> ConvexProblem:
        """The problem that the method solves, once `at_scale` has fixed any scale."""
        raise NotImplementedError

    def at_scale(self, scale: float) -> Self:
        """The method for noise of this scale; itself if it needs none, or was given one."""
        return self

    def additions(self, data: Data) -> dict[str, Any]:
        """The keywords of a problem on the full design, which leave the intercept free."""
        if all(getattr(self, name) is None for name in PENALTIES):
            return {}

        def padded(values: Any, free: float) -> Any:
            columns = data.rows.p - 1
            if isinstance(values, str | None) or not data.intercept:
                return values
            if np.shape(values) not in ((), (columns,)):
                return values
            return [free, *np.broadcast_to(values, columns).tolist()]

        bounds = self.bounds
        if hasattr(bounds, "__len__") and len(bounds) == 2:
            bounds = padded(bounds[0], -np.inf), padded(bounds[1], np.inf)
        penalty = {"l1": padded(self.l1, 0.0), "l2": padded(self.l2, 0.0), "bounds": bounds}
        if side := checked_side(self.constraints, self.penalty):
            penalty |= (side.without_first() if data.intercept else side)._asdict()
        return {name: value for name, value in penalty.items() if value is not None}


@dataclass(kw_only=True)
class RandomStarts(Method):
    """A method that may search from random starts."""

    n_starts: int | None = None
    rng: Any = None
    guess: Floats | None = field(default=None, repr=False)  # no option: it replaces the search

    def workspace(self, data: Data, Y: Floats, resistant: bool) -> Workspace:
        space = super().workspace(data, Y, resistant)
        space.guess = self.guess
        return space

    def for_residuals(self) -> Self:
        return replace(self, guess=None)

    def resampled(self, fit: "Fit", index: Indices) -> Self:
        seed = None if self.rng is None else int(index.sum())
        s_coef = fit.estimates.s_coef
        guess = None if s_coef is None else s_coef[fit.index]
        return replace(super().resampled(fit, index), rng=seed, guess=guess)
