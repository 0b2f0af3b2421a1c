"""One task of a simulation: a few trials of one scenario, fitted by every estimator."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.bounds import inverse_root
from cvx_robust.data import validation
from cvx_robust.estimators.data import prepare
from cvx_robust.estimators.fits import Fits
from cvx_robust.estimators.fitting import METHODS, options_of
from cvx_robust.numerics.arrays import Floats
from cvx_robust.studies.scenarios import Sample, Scenario


class Measurements(NamedTuple):
    """An estimator's results, with one entry or row for each trial. NaN stands for unknown."""

    error: Floats
    converged: Floats
    n_iter: Floats
    false_flags: Floats
    missed: Floats


class Trials(NamedTuple):
    """Each estimator's measurements, and the oracle's errors and variances on the same data."""

    measured: dict[str, Measurements]
    oracle_error: Floats
    oracle_variance: Floats

    @classmethod
    def joined(cls, parts: "list[Trials]") -> "Trials":
        """The trials of all parts, in order."""
        measured, errors, variances = zip(*parts, strict=True)
        by_name = {name: _joined([each[name] for each in measured]) for name in measured[0]}
        return cls(by_name, np.concatenate(errors), np.concatenate(variances))


class Task(NamedTuple):
    """Each trial has a generator of its own, so only the seed and its number set its data."""

    scenario: Scenario
    estimators: dict[str, Any]
    seed: list[int]
    numbers: range
    flags: bool

    def run(self) -> Trials:
        scenario = self.scenario
        samples = [scenario.draw(np.random.default_rng([*self.seed, i])) for i in self.numbers]
        groups = [[sample] for sample in samples] if callable(scenario.X) else [samples]
        measured = {
            name: _joined([self._measure(name, group) for group in groups])
            for name in self.estimators
        }
        errors, variances = zip(*(_oracle(each, scenario.sigma) for each in samples), strict=True)
        return Trials(measured, np.array(errors), np.array(variances))

    def _measure(self, name: str, samples: list[Sample]) -> Measurements:
        """One estimator on samples that share their design."""
        estimator, X = self.estimators[name], samples[0].X
        fits: Any
        if callable(estimator):
            fits = [estimator(X.copy(), sample.y.copy()) for sample in samples]
            coef = np.array([_coefficients(name, fit, X.shape[1]) for fit in fits])
            converged = np.array([getattr(fit, "converged", np.nan) for fit in fits], dtype=float)
            n_iter = np.array([getattr(fit, "n_iter", np.nan) for fit in fits], dtype=float)
        else:
            fits = _fit_all(X, np.array([sample.y for sample in samples]), *estimator)
            coef, converged, n_iter = fits.coef, fits.converged * 1.0, fits.n_iter * 1.0
        false_flags, missed = np.full((2, len(samples)), np.nan)
        for i, fit in enumerate(fits if self.flags else ()):
            if (flagged := getattr(fit, "is_outlier", None)) is not None:
                bad = samples[i].delta != 0
                false_flags[i], missed[i] = _share(flagged[~bad]), _share(~flagged[bad])
        error = coef - np.asarray(self.scenario.coef)
        return Measurements(error, converged, n_iter, false_flags, missed)


def checked(estimators: Any) -> dict[str, Any]:
    """Estimators by name, each as a function or as (method, options)."""
    if isinstance(estimators, str):
        estimators = [estimators]
    if not isinstance(estimators, Mapping):
        estimators = {validation.one_of(each, "method", METHODS): each for each in estimators}
    if not estimators:
        raise ValueError("estimators is empty: give at least one")
    return {name: _checked(name, estimator) for name, estimator in estimators.items()}


def _checked(name: str, estimator: Any) -> Any:
    if callable(estimator):
        return estimator
    match estimator:
        case str():
            return _checked(name, (estimator, {}))
        case (method, Mapping() as options):
            validation.one_of(method, "method", METHODS)
            validation.check_options(options, options_of(method), f"the method {method!r}")
            seed = {"rng": validation.fixed_seed(options["rng"])} if "rng" in options else {}
            return method, {**options, **seed}
    raise ValueError(
        f"the estimator {name!r} must be a method's name, (name, options) or a function of X and y"
    )


def _fit_all(X: Floats, Y: Floats, method: str, options: dict[str, Any]) -> Fits:
    """`fit_many` without its threads, or its warnings, whose content goes into the table."""
    data = prepare(X, Y[0], intercept=False)
    return Fits(data, Y, method, options, METHODS[method](data, Y, **options))


def _coefficients(name: str, result: Any, p: int) -> Floats:
    coef = validation.float_array(getattr(result, "coef", result), f"the result of {name!r}")
    if coef.size != p:
        raise ValueError(f"{name!r} returned {coef.size} coefficients, but X has {p} columns")
    return coef.ravel()


def _oracle(sample: Sample, sigma: float) -> tuple[Floats, Floats]:
    clean = sample.delta == 0
    try:
        root = inverse_root(sample.X[clean])
    except ValueError:  # the clean rows do not determine the coefficients
        unknown = np.full(sample.X.shape[1], np.nan)
        return unknown, unknown
    return root @ (sample.noise[clean] @ (sample.X[clean] @ root)), sigma**2 * (root**2).sum(axis=1)


def _share(mask: Any) -> float:
    return float(mask.mean()) if len(mask) else np.nan


def _joined(parts: list[Measurements]) -> Measurements:
    return Measurements(*map(np.concatenate, zip(*parts, strict=True)))
