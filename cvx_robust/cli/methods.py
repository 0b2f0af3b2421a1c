"""The options that choose and tune an estimator."""

import contextlib
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated, Any

from cvx_robust.cli.commands import option
from cvx_robust.cli.wording import flag

# Spelled out, so that the help needs no numerical code. A test holds them to the library's lists.
_METHODS = "ols, lad, quantile, bpdn, l0, ht, rm, m, mallows, schweppe, s, mm"
_LOSSES = "huber, fair, lp, l1, cauchy, welsch, tukey, geman-mcclure, hampel, andrews"
_SCALES = "mad, mad-centered, std, proposal2"
_SCHEMES = "weights, residuals, pseudo, huber-kleiner"

_tuning = partial(option, panel="Method")
Real = float | None
Whole = int | None
Word = str | None


@dataclass(frozen=True)
class Method:
    """Each field is the argument of `fit` with that name."""

    method: Annotated[str, _tuning(f"{_METHODS}. Default: mm.", "NAME")] = "mm"
    loss: Annotated[Word, _tuning(f"{_LOSSES}.", "NAME")] = None
    c: Annotated[Real, _tuning("The loss's tuning constant.", "X", "--c")] = None
    efficiency: Annotated[Real, _tuning("In place of --c. Default: 0.95.", "X")] = None
    scale: Annotated[Word, _tuning(f"{_SCALES}, or a number.", "RULE")] = None
    scheme: Annotated[Word, _tuning(f"{_SCHEMES}.", "NAME")] = None
    leverage: Annotated[Word, _tuning("hat or robust, for mallows and schweppe.", "NAME")] = None
    studentize: Annotated[bool, _tuning("Studentize the residuals.", None, "--studentize")] = False
    start: Annotated[Word, _tuning("ols, lad, s (for m) or lts (for ht and rm).", "NAME")] = None
    sigma: Annotated[
        Word, _tuning("Each row's noise level; or for ht and rm, the known one.", "COLUMN|X")
    ] = None
    counts: Annotated[Word, _tuning("How many times each row was seen.", "COLUMN")] = None
    cov: Annotated[Word, _tuning("sandwich or classical. Default: sandwich.", "NAME")] = None
    tau: Annotated[Word, _tuning("The quantile, or several: 0.1,0.5,0.9.", "X[,X]")] = None
    noncrossing: Annotated[
        bool, _tuning("Keep several quantiles in order.", None, "--noncrossing")
    ] = False
    lam: Annotated[Real, _tuning("The weight of bpdn's penalty on outliers.", "X")] = None
    k: Annotated[Whole, _tuning("The number of rows that l0 trims.", "N", "--k")] = None
    l1: Annotated[Word, _tuning("A lasso penalty on the slopes; cv chooses it.", "X|cv")] = None
    n_folds: Annotated[Whole, _tuning("The folds of --l1 cv. Default: 5.", "N")] = None
    l2: Annotated[Real, _tuning("A ridge penalty on the slopes.", "X")] = None
    bounds: Annotated[
        tuple[float, float] | None, _tuning("Limits on every slope, such as 0 inf.", "LOW HIGH")
    ] = None
    max_iter: Annotated[Whole, _tuning("The limit on iterations.", "N")] = None
    n_starts: Annotated[Whole, _tuning("The number of random starts.", "N")] = None
    seed: Annotated[Whole, _tuning("For other random starts or folds.", "N")] = None

    def arguments(self) -> dict[str, Any]:
        """The method and the options that were given, refused if they are another method's."""
        from cvx_robust.data.validation import one_of
        from cvx_robust.estimators.fitting import METHODS, options_of
        from cvx_robust.estimators.inference.covariance import COVARIANCES
        from cvx_robust.estimators.m_estimation import SCALES

        given = {name: v for name, v in asdict(self).items() if v is not None and v is not False}
        method = one_of(given.pop("method").lower(), "--method", METHODS)
        if "seed" in given:
            if given["seed"] < 0:
                raise ValueError(f"--seed must not be negative, but is {self.seed}")
            given["rng"] = given.pop("seed")
        with contextlib.suppress(KeyError, ValueError):  # what is no number names a column
            given["sigma"] = float(given["sigma"])
        if "cov" in given:
            given["cov"] = one_of(given["cov"].lower(), "--cov", COVARIANCES)
        allowed = {"counts", "cov", *options_of(method)}
        if self.tau is not None:
            taus = [_number(each, "--tau") for each in self.tau.split(",")]
            given["tau"] = taus if len(taus) > 1 else taus[0]
        if str(self.l1).lower() == "cv":
            given["l1"], allowed = "cv", allowed | {"n_folds", "rng"}
        elif self.n_folds is not None:
            raise ValueError("--n-folds is for --l1 cv")
        elif self.l1 is not None:
            given["l1"] = _number(self.l1, "--l1")
        if isinstance(given.get("sigma"), str):  # every method takes a column
            allowed.add("sigma")
        for name in given:
            if name not in allowed:
                owners = ", ".join(each for each in METHODS if name in options_of(each))
                raise ValueError(f"{flag(name)} is not for --method {method}, but for {owners}")
        if self.scale is not None:
            try:
                given["scale"] = float(self.scale)
            except ValueError:
                one_of(self.scale, "--scale", SCALES)
        return {"method": method, **given}


def _number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{option} must be a number, not {text!r}") from None
