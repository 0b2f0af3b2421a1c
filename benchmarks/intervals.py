"""How often the default 95% intervals hold the truth.

Run `python benchmarks/intervals.py [TRIALS]`. It prints the table of docs/inference.md.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import numpy as np

import cvx_robust as cr

OUTLIER_SHARE, OUTLIER_SIZE = 0.1, 10.0
SEED = 2027  # not one on which the constants of the covariances were chosen


class Case(NamedTuple):
    """N rows, p coefficients, a kind of data, and whether a tenth of the rows are outliers."""

    n: int
    p: int
    kind: str
    outliers: bool

    def noise(self, rng, size):
        values = rng.standard_t(3, size) if self.kind == "heavy tails" else rng.normal(size=size)
        if self.outliers:
            bad = rng.permutation(size)[: round(OUTLIER_SHARE * size)]
            values[bad] += OUTLIER_SIZE * rng.choice([-1, 1], len(bad))
        return values

    def regressors(self, rng):
        X = rng.normal(size=(self.n, self.p - 1))
        if self.kind == "growing":
            X[:, 0] = np.exp(X[:, 0] / 2)
        elif self.kind == "dummies":
            X[:, 1:] = np.eye(self.p - 1)[np.arange(self.n) % (self.p - 1), 1:]
        return X

    def sample(self, rng):
        """X, y and the true slopes. Where the noise grows, it is in proportion to x1."""
        X, noise = self.regressors(rng), self.noise(rng, self.n)
        slopes = np.r_[3.0 if self.kind == "growing" else 0.4, np.full(self.p - 2, 0.4)]
        y = X @ slopes + noise * {"growing": X[:, 0], "ties": 0.5}.get(self.kind, 1.0)
        return X, np.round(y) if self.kind == "ties" else y, slopes


def linear(case, rng, method, tau=0.5):
    """A fit and the truth of its slopes, or where the noise grows, of the slope that it upsets."""
    X, y, slopes = case.sample(rng)
    fit = cr.fit(X, y, method, **({"tau": tau} if method == "quantile" else {}))
    if case.kind != "growing":
        return fit, slice(1, None), slopes
    return fit, slice(1, 2), slopes[:1] + noise_quantile(case, tau)


@cache
def noise_quantile(case, tau):
    noise = case.noise(np.random.default_rng(0), 1_000_000)
    return np.quantile(np.r_[noise, -noise], tau)


def curve(case, rng):
    """The same data, with the first slope as the exponential of a parameter."""
    X, y, slopes = case.sample(rng)

    def f(X, level, log_slope, *others):
        return level + X @ np.r_[np.exp(log_slope / 10) * 10 - 10, others]

    def jac(X, level, log_slope, *others):
        return np.column_stack([np.ones(len(X)), X[:, 0] * np.exp(log_slope / 10), X[:, 1:]])

    truth = np.r_[10 * np.log1p(slopes[0] / 10), slopes[1:]]
    fit = cr.curve_fit(f, X, y, np.r_[0.0, truth] + rng.normal(0, 0.3, case.p), jac=jac)
    return (fit, slice(1, 2), truth[:1]) if case.kind == "growing" else (fit, slice(1, None), truth)


METHODS = {f'`"{name}"`': partial(linear, method=name) for name in ("mm", "m", "ht", "lad")}
METHODS |= {f"`tau={t}`": partial(linear, method="quantile", tau=t) for t in (0.8, 0.99)}
METHODS["`curve_fit`"] = curve

SHAPES = {
    "even": [(6, 2), (12, 3), (12, 6), (30, 3), (30, 15), (100, 25), (100, 50), (2000, 4)],
    "growing": [(12, 2), (30, 3), (100, 25), (235, 2), (2000, 4)],
    "heavy tails": [(12, 3), (30, 15), (200, 4)],
    "ties": [(30, 3), (500, 3)],
    "dummies": [(60, 21), (200, 21)],
}
CASES = [
    Case(n, p, kind, outliers)
    for kind, shapes in SHAPES.items()
    for n, p in shapes
    for outliers in (False, True)
]


def cell(case, method, trials):
    """The coverage of the intervals that are given, marked * if most fits warn of them."""
    held, warned = [], 0
    for trial in range(trials):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fit, chosen, truth = method(case, np.random.default_rng([SEED, trial, case.n, case.p]))
            low, high = fit.conf_int()[chosen].T
        warned += bool(fit.uncertainty.doubt or np.isnan(low).any())
        held += list(((low < truth) & (truth < high))[~np.isnan(low)])
    return (f"{100 * np.mean(held):.0f}" if held else "-") + "\\*" * (2 * warned > trials)


def line(trials, clean, spoilt):
    # Each trial tests all the slopes, so wide cases need fewer. Curves are slow, and get half.
    count = trials if clean.kind == "growing" else max(trials // (clean.p - 1), trials // 10)
    cells = [
        " / ".join(cell(case, method, count // (1 + (method is curve))) for case in (clean, spoilt))
        for method in METHODS.values()
    ]
    return f"| {clean.kind} | {clean.n:,} | {clean.p} | {' | '.join(cells)} |"


def main(trials=1000):
    print(f"| Data | N | p | {' | '.join(METHODS)} |")
    print(f"|---|--:|--:|{'--:|' * len(METHODS)}")
    with ProcessPoolExecutor() as pool:
        for each in pool.map(partial(line, trials), CASES[::2], CASES[1::2]):
            print(each, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
