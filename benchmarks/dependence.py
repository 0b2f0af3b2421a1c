"""Clustered and Newey-West errors: how near they are to other packages', and how often they hold.

`python -m benchmarks.dependence` prints the tables of docs/inference.md. The peers are pyfixest,
statsmodels, and R's sandwich and MASS.
"""

import io
import shutil
import subprocess
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import cvx_robust as cr
from benchmarks.tables import header, row, run

METHODS = {name: {"method": name} for name in ("ols", "lad", "m", "ht", "mm")}
METHODS["tau=0.8"] = {"method": "quantile", "tau": 0.8}
SLOPE = 1.0
TRIALS = 300


def with_outliers(rng, noise, share):
    """Some of the rows shifted by ±10 times the noise."""
    return noise + 10 * rng.choice([-1, 0, 1], len(noise), p=[share / 2, 1 - share, share / 2])


def clustered(rng, share, spread, absorb=False):
    """50 clusters of lognormal size. x1 is a cluster's own; half of x2 and of the noise is."""
    sizes = np.exp(spread * rng.normal(size=50))
    g = np.repeat(np.arange(50), 2 + np.rint(900 * sizes / sizes.sum()).astype(int))

    def mixed():
        if absorb:  # the effects would remove what a cluster shares
            return autoregressive(rng, len(g))
        return (rng.normal(size=50)[g] + rng.normal(size=len(g))) / np.sqrt(2)

    X = np.column_stack([mixed() if absorb else rng.normal(size=50)[g], mixed()])
    y = SLOPE * X.sum(axis=1) + with_outliers(rng, mixed(), share)
    return X, y, {"cluster": g} | ({"absorb": g} if absorb else {})


def two_way(rng, share):
    """40 firms in 25 years. Both have a part in each regressor and in the noise."""
    firm, year = np.divmod(np.arange(1000), 25)

    def mixed():
        return (rng.normal(size=40)[firm] + rng.normal(size=25)[year]) / 2 + rng.normal(
            0, 0.7, 1000
        )

    X = np.column_stack([mixed(), mixed()])
    return X, SLOPE * X.sum(axis=1) + with_outliers(rng, mixed(), share), {"cluster": [firm, year]}


def autoregressive(rng, n, rho=0.5):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=n + 100))[100:]


def series(rng, share, hac):
    """500 rows with AR(1) noise of 0.5. x1 is a trend, and x2 is AR(1) too."""
    X = np.column_stack([np.linspace(-1, 1, 500), autoregressive(rng, 500)])
    y = SLOPE * X.sum(axis=1) + with_outliers(rng, autoregressive(rng, 500), share)
    return X, y, {"hac": hac}


DESIGNS = {
    "50 clusters, sizes of log-sd 0.5": partial(clustered, spread=0.5),
    "50 clusters, sizes of log-sd 1": partial(clustered, spread=1.0),
    "The same, absorbed": partial(clustered, spread=1.0, absorb=True),
    "40 firms by 25 years": two_way,
    "AR(1), `hac=True`": partial(series, hac=True),
    "AR(1), `hac=4`": partial(series, hac=4),
}


def held(design, share, options, seed, trials=TRIALS):
    """For each slope, the percentage of 95% intervals that hold it."""
    found = []
    for trial in range(trials):
        X, y, dependence = design(np.random.default_rng([seed, trial]), share)
        low, high = cr.fit(X, y, **options, **dependence).conf_int()[-2:].T
        found.append((low < SLOPE) & (high > SLOPE))
    return 100 * np.mean(found, axis=0)


def coverage(seed):
    columns = METHODS | {"ols, classical": {"method": "ols", "cov": "classical"}}
    header("Data", *columns)
    for name, design in DESIGNS.items():
        cells = (
            " / ".join(f"{held(design, share, options, seed).mean():.0f}" for share in (0, 0.1))
            for options in columns.values()
        )
        row(name, *cells)


def panel(seed, n=600):
    """Unbalanced, with weights, heavy tails, and firms that lie within states."""
    rng = np.random.default_rng(seed)
    firm, year = rng.integers(60, size=n), rng.integers(21, size=n)
    a, b, noise = rng.normal(size=(3, 60))[:, firm] + rng.normal(size=(3, 21))[:, year]
    a, b = a + rng.normal(size=n), b + rng.normal(size=n)
    y = a - b + noise + rng.standard_t(3, n) + rng.normal(size=60)[firm] * a
    columns = {"firm": firm, "state": firm % 23, "year": year, "w": rng.uniform(1, 3, n)}
    return pd.DataFrame({"y": y, "a": a, "b": b} | columns)


def from_pyfixest(frame):
    import pyfixest

    for formula in ("y ~ a + b", "y ~ a + b | firm", "y ~ a + b | firm + year"):
        for cluster in (["firm"], ["state"], ["year"], ["firm", "year"]):
            for weights in (None, "w"):
                vcov = {"CRV1": "+".join(cluster)}
                theirs = pyfixest.feols(formula, frame, vcov, weights=weights)
                ours = cr.fit(formula, None, "ols", True, weights, data=frame, cluster=cluster)
                yield ours.stderr, theirs.se().to_numpy()


def from_statsmodels(frame):
    from statsmodels.formula.api import wls

    for lags in (0, 1, 4, 30):
        for weights in (1 + 0 * frame["w"], frame["w"]):
            theirs = wls("y ~ a + b", frame, weights=weights).fit("qr", "HAC", {"maxlags": lags})
            ours = cr.fit("y ~ a + b", None, "ols", True, weights, data=frame, hac=lags)
            yield ours.stderr, theirs.bse.to_numpy()


def from_r(frame):
    if not shutil.which("Rscript"):
        raise ImportError("no Rscript")
    script = """library(sandwich); d <- read.csv(file("stdin"))
    m <- MASS::rlm(y ~ a + b, d, acc = 1e-13, maxit = 500)
    for (v in list(vcovCL(m, d$firm, "HC1"), NeweyWest(m, 4, prewhite = FALSE)))
      cat(sprintf("%.17g", sqrt(diag(v))), "\\n")"""
    text = subprocess.check_output(["Rscript", "-e", script], input=frame.to_csv(), text=True)
    dependences = {"cluster": "firm"}, {"hac": 4}
    for dependence, theirs in zip(dependences, np.loadtxt(io.StringIO(text)), strict=True):
        yield cr.fit("y ~ a + b", data=frame, method="m", **dependence).stderr, theirs


def peers(seed):
    header("Ours, and theirs", "Cases", "Largest relative difference")
    for name, pairs in (
        ('`"ols"` with `cluster`, and pyfixest', from_pyfixest),
        ('`"ols"` with `hac`, and statsmodels', from_statsmodels),
        ('`"m"` with either, and R\'s sandwich on `rlm`', from_r),
    ):
        try:
            gaps = [np.abs(ours / theirs - 1).max() for ours, theirs in pairs(panel(seed))]
            row(name, len(gaps), f"{np.max(gaps):.0e}")
        except ImportError:
            row(name, "not installed", "")


if __name__ == "__main__":
    run("dependence", __doc__, peers=peers, coverage=coverage)
