"""The simulations of Genov and Atanasov, each as a table."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from cvx_robust.estimators.data import prepare
from cvx_robust.estimators.fitting import METHODS, fit
from cvx_robust.estimators.m_estimation import SCHEMES
from cvx_robust.estimators.selection.ranking import select
from cvx_robust.losses import get
from cvx_robust.numerics.arrays import Floats

# Eq. 14. The noise and the ten shifts give the paper's noise-to-signal ratios of 7.76% and 32%.
COEF = np.array([-68.0, 13.0, 23.0])
N, NOISE, SHIFT, N_OUTLIERS = 100, 2.05, 25.9, 10
LOSSES = ("huber", "cauchy", "geman-mcclure", "welsch", "tukey", "fair", "lp", "l1")
SIX_MODELS = ["x2", "x1", "x1 + x2", "x1*x2", "x1*x2 + x1^2", "x1*x2 + x1^2 + x2^2"]

MOTOR = {"Intercept": 49.2, "x1": -5.49, "x2": 0.97, "x3": 5.32, "x4": -0.28}
MOTOR |= {"x1:x2": 0.73, "x1:x3": -4.97}
MOTOR_NOISE = 0.25  # an assumption: the paper prints neither its responses nor their scale
MOTOR_MODELS = {
    "linear": "x1 + x2 + x3 + x4",
    "large effects": "x1*x3",
    "without x4": "x1*x2 + x1*x3",
    "paper": "x1*x2 + x1*x3 + x4",
    "all pairs": "x1*x2 + x1*x3 + x1*x4 + x2*x3 + x2*x4 + x3*x4",
}

_PAPER: dict[str, Any] = {"method": "mallows", "scale": "mad-centered"}
_PER_DESIGN = 25  # trials
_STOP, _MAX_PASSES = 1e-4, 100  # eq. 16
_NEVER = 1e-300  # a tolerance at which the library does not stop before eq. 16 does


def draw(random: np.random.Generator, size: int, interaction: float = 0.0) -> tuple[Floats, Floats]:
    """One design, and `size` responses in rows."""
    X = random.normal(size=(N, 2))
    shifts = np.zeros((size, N))
    shifts[:, :N_OUTLIERS] = SHIFT * random.choice([-1, 1], (size, N_OUTLIERS))
    noise = NOISE * random.normal(size=(size, N)) + random.permuted(shifts, axis=1)
    return X, COEF[0] + X @ COEF[1:] + interaction * X.prod(axis=1) + noise


def relative_error(coef: Floats) -> Floats:
    """Qb of eq. 15, with the root over the whole ratio."""
    return np.linalg.norm(coef - COEF, axis=-1) / np.linalg.norm(COEF)


def iterated(X: Floats, Y: Floats, form: str, **options: Any) -> tuple[Floats, Floats]:
    """The plain iteration from least squares, stopped by eq. 16: coefficients and passes.

    The passes are NaN where 100 were not enough.
    """
    data = prepare(X, Y[0])
    coef, passes = METHODS["ols"](data, Y).coef, np.full(len(Y), np.nan)
    plain = {"start": "ols", "accelerate": False, "tol": _NEVER}
    for count in range(1, _MAX_PASSES + 1):
        active = np.flatnonzero(np.isnan(passes))
        if not len(active):
            break
        found = METHODS[form](data, Y[active], max_iter=count, **plain, **options).coef
        passes[active[np.abs(found - coef[active]).max(axis=1) <= _STOP]] = count
        coef[active] = found
    return coef, passes


def operations(form: str, scheme: str, scale: str, studentize: bool, passes: float) -> float:
    """Additions, multiplications and comparisons of a fit, as docs/genov-atanasov.md lists them."""
    p = len(COEF)
    product_with_X, factorise = 2 * N * p, N * p * (p + 1) + p**3 / 3
    solve = product_with_X + 2 * p * p
    leverages = (form != "m") + studentize
    once = factorise + solve + bool(leverages) * N * (p * p + 2 * p + 2)
    each: float = product_with_X + {"mad-centered": 10, "std": 2, "proposal2": 6}[scale] * N
    each += (4 + leverages) * N + solve
    each += {"weights": N * p + factorise, "pseudo": N}.get(scheme, p)
    return once + passes * each


def schemes(trials: int) -> pd.DataFrame:
    """Table I, with and without studentized residuals."""
    records = []
    for studentize, form, scheme in product((False, True), ("m", "mallows", "schweppe"), SCHEMES):
        for scale in ["proposal2"] if scheme == "huber-kleiner" else ["mad-centered", "std"]:
            options: dict[str, Any] = {"scheme": scheme, "scale": scale, "studentize": studentize}
            found = _summarised([iterated(X, Y, form, **options) for X, Y in _samples(trials)])
            work = operations(form, passes=found["iterations"], **options)
            records.append({"form": form} | options | found | {"operations": round(work)})
    return pd.DataFrame(records)


def losses(trials: int) -> pd.DataFrame:
    """The eight losses in the M form, with modified weights and eq. 9's scale."""
    records = []
    for loss in LOSSES:
        parts = []
        for X, Y in _samples(trials):
            if loss == "l1":  # solved exactly, with no passes to count
                coef = METHODS["lad"](prepare(X, Y[0]), Y).coef
                parts.append((coef, np.full(len(Y), np.nan)))
            else:
                parts.append(iterated(X, Y, "m", loss=loss, scale="mad-centered"))
        unknown = {"stopped": np.nan} if loss == "l1" else {}
        records.append({"loss": loss} | _summarised(parts) | unknown)
    return pd.DataFrame(records)


def six_models() -> pd.DataFrame:
    """Table II, for one sample."""
    X, Y = draw(np.random.default_rng(0), 1)
    return _with_coefficients(X, Y[0], SIX_MODELS)


def lfr_readings(trials: int) -> pd.DataFrame:
    """The six models' LFR under each reading of eq. 11: its median and central 95% of samples."""
    random, huber, found = np.random.default_rng(2), get("huber"), []
    for X, Y in (draw(random, 1) for _ in range(trials)):
        terms = np.column_stack([X, X.prod(axis=1), X**2])
        designs = [terms[:, 1:2], *(terms[:, :size] for size in range(1, 6))]  # SIX_MODELS
        fits = [fit(design, Y[0], **_PAPER) for design in designs]
        r, s = np.array([each.residuals for each in fits]), np.array([[f.scale] for f in fits])
        c = huber.c
        readings = {
            "standardised, common scale": huber.rho(r / s[-1]),
            "standardised, own scale": huber.rho(r / s),
            "raw": huber.rho(r),
            "raw, threshold c·s": s**2 * huber.rho(r / s),
            "raw, branch by r/s": np.where(abs(r / s) <= c, r**2 / 2, c * abs(r) - c**2 / 2),
        }
        found.append([costs.mean(axis=1) for costs in readings.values()])
    labels = [list(readings), [f"M{number}" for number in range(1, 7)]]
    index = pd.MultiIndex.from_product(labels, names=["reading", "model"])
    points = np.quantile(found, [0.5, 0.025, 0.975], axis=0).reshape(3, -1)
    return pd.DataFrame(points.T, index, ["LFR", "low", "high"]).reset_index()


def motor() -> pd.DataFrame:
    """The appendix's 2⁴ experiment, for one set of responses simulated from its fitted model."""
    table = _with_coefficients(*_motor_data(np.random.default_rng(0)), MOTOR_MODELS)
    return table.assign(data="simulated")


def choices(trials: int, case: float | str) -> pd.DataFrame:
    """How often each criterion picks the true model, given an interaction's size or "motor"."""
    random = np.random.default_rng(1)
    if isinstance(case, str):
        samples = [_motor_data(random) for _ in range(trials)]
        label, truth = "motor (simulated)", "paper"
    else:
        samples = [(X, Y[0]) for X, Y in (draw(random, 1, case) for _ in range(trials))]
        label, truth = f"interaction {case:g}", "M4" if case else "M3"
    models, records = MOTOR_MODELS if isinstance(case, str) else SIX_MODELS, []
    for options in (_PAPER, {"method": "mm"}):
        found = [
            select(*each, candidates=models, **options).to_dict()["models"] for each in samples
        ]
        for criterion in ("AICR", "AICCR", "AICR-SUM", "BICR"):
            winners = [min((row[criterion], row["model"]) for row in rows)[1] for rows in found]
            share = winners.count(truth) / trials
            error = np.sqrt(share * (1 - share) / trials)
            records.append((label, options["method"], criterion, share, error))
    return pd.DataFrame(records, columns=["case", "method", "criterion", "right", "right_se"])


def _samples(trials: int) -> Iterator[tuple[Floats, Floats]]:
    """The same samples at every call, so that estimators differ by more than their luck."""
    random = np.random.default_rng(0)
    for start in range(0, trials, _PER_DESIGN):
        yield draw(random, min(_PER_DESIGN, trials - start))


def _summarised(parts: list[tuple[Floats, Floats]]) -> dict[str, float]:
    coef, passes = (np.concatenate(column) for column in zip(*parts, strict=True))
    errors, counts = pd.Series(relative_error(coef)), pd.Series(passes)
    found = {"Qb": errors.mean(), "Qb_se": errors.sem(), "iterations": counts.mean()}
    return found | {"stopped": counts.notna().mean()}


def _motor_data(random: np.random.Generator) -> tuple[Floats, Floats]:
    X = np.array(list(product([-1.0, 1.0], repeat=4)))
    design = np.column_stack([np.ones(16), X, X[:, :1] * X[:, 1:3]])
    return X, design @ list(MOTOR.values()) + MOTOR_NOISE * random.normal(size=16)


def _with_coefficients(X: Floats, y: Floats, models: Any) -> pd.DataFrame:
    found = select(X, y, candidates=models, criterion="paper", **_PAPER)
    return found.table.join(found.coef, on="model")
