"""`fit` with a list of `tau`: each quantile from its neighbours, and then all jointly if asked."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from cvx_robust.data.messages import Keyword, Message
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
from cvx_robust.problems.formulations import Quantile, require_dense
from cvx_robust.problems.results import ConvergenceWarning, warn_collinear

_FURTHEST = 2.0  # times the last change of the coefficients: a longer guess would be mostly noise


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
    if result.estimates.collinear:
        warn_collinear(result.estimates.collinear, result.names)
    if result.certificate and not result.certificate.optimal:
        cause = "the quantiles that do not cross were not proved optimal: "
        warnings.warn(Message(cause, result.certificate.reason), ConvergenceWarning, stacklevel=3)
    elif not result.converged.all():
        warn_unconverged(result.estimates)
    return result


def _checked(tau: Any) -> Floats:
    taus = [number_in(each, "tau", 0.0, 1.0) for each in tau]
    if not taus:
        raise ValueError(Message(Keyword("tau"), " is an empty list"))
    for repeated in (each for k, each in enumerate(taus) if each in taus[:k]):
        raise ValueError(Message(Keyword("tau"), f" lists {repeated:g} twice"))
    return np.array(taus)


def _require_plain(data: Data, options: dict[str, Any]) -> None:
    require_dense(data.rows, Keyword("noncrossing"))
    given = [name for name in PENALTIES if options.get(name) is not None]
    for name in given + ["absorb"] * bool(data.absorbed):
        raise ValueError(Message(Keyword("noncrossing"), " is not supported with ", Keyword(name)))


def _separately(data: Data, taus: Floats, options: dict[str, Any], cov: str) -> Quantiles:
    """From the middle outwards, so that quantiles which follow outliers start no others."""
    order = np.argsort(taus)
    found: dict[int, Fit | Estimates] = {}

    def ordinary(k: int) -> Fit:
        return fit_data(data, "quantile", options | {"tau": float(taus[k])}, cov)

    middle = int(np.abs(taus[order] - 0.5).argmin())
    first = ordinary(order[middle])
    method: Any = first.estimator
    is_shared = len(taus) > 1 and not isinstance(options.get("l1"), str)  # each chooses its own
    nearby = method.nearby(first) if is_shared else None
    weights = nearby and data.rows.whole().row_weights()
    coef, logits = {order[middle]: first.coef}, np.log(taus / (1 - taus))
    for step in (1, -1):
        for place in range(middle + step, len(taus) if step > 0 else -1, step):
            k, last, answer = order[place], order[place - step], None
            if nearby:
                guess, problem = coef[last], Quantile(data.rows, None, taus[k], **first.penalty)
                if 0 <= place - 2 * step < len(taus) and (older := order[place - 2 * step]) in coef:
                    ratio = (logits[k] - logits[last]) / (logits[last] - logits[older])
                    guess = guess + min(ratio, _FURTHEST) * (guess - coef[older])
                answer = nearby.solve(problem, weights, nearby.at(guess))
            if answer:
                own = replace(method, tau=float(taus[k]))
                found[k] = _estimates(first.estimates, own, answer.coef, True, answer.n_iter)
            else:
                found[k] = ordinary(k)
            coef[k] = found[k].coef.ravel()
    return Quantiles(data, taus, [found.get(k, first) for k in range(len(taus))], cov)


def _estimates(
    like: Estimates, method: RegressionQuantile, coef: Floats, converged: bool, n_iter: int
) -> Estimates:
    """Those of one quantile, with the design and the settings of another's."""
    return replace(
        like,
        method=method,
        score=Score(L1, tau=method.tau),
        settings=like.settings | {"tau": method.tau},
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

        taus, block, limit = np.array(self.taus), data.rows.whole(), self.max_iter
        separate, order = _separately(data, taus, {"max_iter": limit}, cov), np.argsort(taus)
        if data.rows.n_weighted < data.rows.n:
            block = block.take(np.flatnonzero(block.row_weights()))
        coef, proof, n_iter = solve_noncrossing(block, taus[order], separate.coef[order], limit)
        like = replace(separate.estimates, settings={"tau": self.tau, "noncrossing": True})
        parts: list[Fit | Estimates] = [
            _estimates(like, replace(self, tau=tau), own, proof.optimal, n_iter)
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
