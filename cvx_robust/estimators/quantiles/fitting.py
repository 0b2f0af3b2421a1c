"""`fit` with a list of `tau`: each quantile from its neighbours, and then all jointly if asked."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from cvx_robust.data.messages import Keyword, Message, warn
from cvx_robust.data.validation import number_in
from cvx_robust.estimators.cautions import warn_unconverged
from cvx_robust.estimators.data import Data
from cvx_robust.estimators.estimates import Estimates, Score
from cvx_robust.estimators.fit import Fit
from cvx_robust.estimators.fitting import fit_data
from cvx_robust.estimators.inference.covariance import PENALTIES
from cvx_robust.estimators.methods.convex import L1, RegressionQuantile
from cvx_robust.estimators.quantiles.result import Quantiles
from cvx_robust.numerics.arrays import Floats
from cvx_robust.numerics.order import response_spread
from cvx_robust.problems.formulations import Quantile, require_dense
from cvx_robust.problems.results import ConvergenceWarning, warn_collinear

if TYPE_CHECKING:
    from cvx_robust.irls.nearby import Nearby

_FURTHEST = 2.0  # times the last change of the coefficients: a longer guess would be mostly noise
_ROUNDING = 1e-14  # of a tau: what a sum of equal steps may have gathered
_FILL = 1e6  # spreads of y, beyond which a response is taken for a fill value


def fit_quantiles(data: Data, options: dict[str, Any], cov: str = "sandwich") -> Quantiles:
    """The fits for the `options` of "quantile", whose `tau` is a list. It warns as `fit` does."""
    options = dict(options)
    taus, noncrossing = _checked(options.pop("tau")), options.pop("noncrossing", False)
    if not isinstance(noncrossing, bool | np.bool_):
        raise ValueError(Message(Keyword("noncrossing"), " must be True or False"))
    if noncrossing:
        _require_plain(data, options)
        method = JointQuantile(taus=tuple(taus.tolist()), max_iter=options.get("max_iter"))
        result = method.fit_all(data, cov)
    else:
        result = _separately(data, taus, options, cov)
    _warn(result)
    return result


def _warn(fits: Quantiles) -> None:
    if fits.data.absorbed:
        from cvx_robust.estimators.effects.notes import warn_of_effects

        outermost: Any = fits[int(np.abs(fits.tau - 0.5).argmax())]
        warn_of_effects(outermost)
    elif fits.estimates.collinear:
        warn_collinear(fits.estimates.collinear, fits.names)
    if fits.converged.all():
        return
    proof, method = fits.certificate, fits.estimates.method
    if proof is None or fits.n_iter[0] == method.max_iter or not fits.separate.converged.all():
        warn_unconverged(fits.estimates)
    else:
        cause = proof.reason or f"an order is broken by {proof.violation:.2g}"
        y = fits.data.rows.y[fits.data.rows.used()]
        if np.ptp(y) > _FILL * response_spread(y):
            cause = (
                f"y reaches {y[np.abs(y - np.median(y)).argmax()]:.10g}, and the rounding of "
                "a quantile that follows such fill values hides the others. Drop those rows"
            )
        message = Message("the quantiles that do not cross were not proved optimal: ", cause)
        warn(message, ConvergenceWarning)


def _checked(tau: Any) -> Floats:
    taus = [_as_meant(number_in(each, "tau", 0.0, 1.0)) for each in tau]
    if not taus:
        raise ValueError(Message(Keyword("tau"), " is an empty list"))
    if repeated := [each for k, each in enumerate(taus) if each in taus[:k]]:
        raise ValueError(Message(Keyword("tau"), f" lists {repeated[0]:g} twice"))
    return np.array(taus)


def _as_meant(tau: float) -> float:
    """0.3 for the 0.30000000000000004 of `np.arange`, since tau labels rows and columns."""
    short = round(tau, 10)
    return short if short < 1 and math.isclose(short, tau, rel_tol=_ROUNDING) else tau


def _require_plain(data: Data, options: dict[str, Any]) -> None:
    require_dense(data.rows, Message(Keyword("noncrossing")))
    given = [name for name in PENALTIES if options.get(name) is not None]
    if given := given + ["absorb"] * bool(data.absorbed):
        other = Keyword(given[0])
        raise ValueError(Message(Keyword("noncrossing"), " is not supported with ", other))


def _separately(data: Data, taus: Floats, options: dict[str, Any], cov: str) -> Quantiles:
    """From the middle outwards, so that quantiles which follow outliers start no others."""

    def ordinary(tau: float) -> Fit:
        return fit_data(data, "quantile", options | {"tau": tau}, cov)

    rising = sorted(taus.tolist())
    middle = rising.index(min(rising, key=lambda tau: abs(tau - 0.5)))
    first: Any = ordinary(rising[middle])
    found = {rising[middle]: first}
    is_shared = len(taus) > 1 and not isinstance(options.get("l1"), str)  # or each chooses its own
    nearby = first.estimator.nearby(first) if is_shared else None
    for side in rising[middle:], rising[middle::-1]:
        parts = _in_turn(nearby, first, side, ordinary) if nearby else map(ordinary, side[1:])
        found.update(zip(side[1:], parts, strict=True))
    return Quantiles(data, taus, [found[tau] for tau in taus.tolist()], cov)


def _in_turn(
    nearby: "Nearby", first: Fit, taus: list[float], ordinary: Callable[[float], Fit]
) -> Iterator[Fit | Estimates]:
    """Each quantile after the first, from a line through the two before it."""
    rows, steps = first.data.rows, np.diff([math.log(tau / (1 - tau)) for tau in taus])
    weights, last = rows.whole().row_weights(), nearby.at(first.coef)
    older, ratios = last, [0.0, *np.minimum(steps[1:] / steps[:-1], _FURTHEST)]
    for tau, ratio in zip(taus[1:], ratios, strict=False):
        guess = last.beyond(older, ratio)
        if answer := nearby.solve(Quantile(rows, None, tau).term, weights, guess):
            older, last = last, nearby.last
            yield _at(tau, first.estimates, answer.coef, True, answer.n_iter)
        else:
            yield (fit := ordinary(tau))
            older, last = last, nearby.at(fit.coef)


def _at(tau: float, like: Estimates, coef: Floats, converged: bool, n_iter: int) -> Estimates:
    """The estimates of one quantile, with the design and the settings of another's."""
    method: Any = like.method
    return replace(
        like,
        method=replace(method, tau=tau),
        score=Score(L1, tau=tau),
        settings=like.settings | {"tau": tau},
        coef=coef[None],
        converged=np.array([converged]),
        n_iter=np.array([n_iter]),
    )


@dataclass(kw_only=True)
class JointQuantile(RegressionQuantile):
    """The quantile `tau` among the `taus` that do not cross. A resample fits them all again."""

    taus: tuple[float, ...]

    def fit_all(self, data: Data, cov: str = "sandwich") -> Quantiles:
        """The joint fit. A row without weight is in no order either."""
        from cvx_robust.solving.noncrossing import solve_noncrossing

        taus, limit = np.array(self.taus), self.max_iter
        block = data.rows.whole().take(data.rows.used())
        separate, order = _separately(data, taus, {"max_iter": limit}, cov), np.argsort(taus)
        coef, proof, n_iter = solve_noncrossing(block, taus[order], separate.coef[order], limit)
        like = replace(separate.estimates, method=self)
        like.settings = like.settings | {"noncrossing": True}
        parts: list[Fit | Estimates] = [
            _at(tau, like, own, proof.optimal, n_iter)
            for tau, own in zip(self.taus, coef[np.argsort(order)], strict=True)
        ]
        return Quantiles(data, taus, parts, cov, proof, separate)

    def estimate(self, data: Data, Y: Floats) -> Estimates:
        fits = self.fit_all(replace(data, rows=data.rows_for(Y[0])))
        return fits[self.taus.index(self.tau)].estimates

    def nearby(self, fit: Fit) -> None:
        return None

    def problem(self, fit: Fit) -> NoReturn:
        raise ValueError("this quantile is optimal only together with the others: verify them all")
