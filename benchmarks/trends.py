"""`cr.trend`: its time beside CVXPY with Clarabel, and its error beside filters and pybaselines.

Run `python -m benchmarks.trends`. All sides get one thread. A rival's best setting, and our best
lam, is the one with the least error against the true trend, which no user knows.
"""

import itertools
import tracemalloc
from collections.abc import Iterable
from functools import partial

import cvxpy as cp
import numpy as np
from scipy.ndimage import median_filter

import cvx_robust as cr
from benchmarks.tables import header, row, run
from benchmarks.timing import best, duration, figure, warmed
from benchmarks.trend_cases import BASELINES, SIGNALS, spectrum, spiky

LAM, DRAWS = 100.0, 5
LAMS = np.geomspace(0.3, 3e6, 36)
WINDOWS = (3, 5, 9, 15, 21, 31, 45, 65, 95)


def textbook(y: np.ndarray, ours: cr.Trend) -> cp.Problem:
    z = cp.Variable(len(y))
    loss = cp.huber(y - z, 1.345 * ours.scale) / 2 if ours.method == "m" else cp.abs(y - z)
    return cp.Problem(cp.Minimize(cp.sum(loss) + LAM * cp.norm1(cp.diff(z, 2))))


def by_clarabel(y: np.ndarray, ours: cr.Trend) -> cp.Problem:
    problem = textbook(y, ours)
    problem.solve("CLARABEL", max_threads=1)
    return problem


def against_clarabel(seed: int) -> None:
    header("Points", "Method", "Ours", "Clarabel", "Ratio", "Its objective over ours, less 1")
    for n, method in itertools.product((1000, 20_000, 100_000), ("m", "lad")):
        y = spiky("mixed", n, 0.1, seed)[1]
        ours = warmed(partial(cr.trend, y, method=method, lam=LAM))
        assert ours.answer.converged
        peer = best(partial(by_clarabel, y, ours.answer))
        theirs = peer.answer.objective.value
        peer.answer.variables()[0].value = ours.answer.fitted
        excess = theirs / peer.answer.objective.value - 1
        times = duration(ours.seconds), duration(peer.seconds)
        row(f"{n:,}", method, *times, f"{figure(peer.seconds / ours.seconds)}×", f"{excess:.0e}")


def growth(seed: int) -> None:
    header("Points", "One fit", "Its memory", "Choosing lam", "In fits at that lam")
    for n in (1000, 100_000, 1_000_000):
        y = spiky("mixed", n, 0.1, seed)[1]
        single, default = best(partial(cr.trend, y, lam=LAM)), best(partial(cr.trend, y))
        chosen = best(partial(cr.trend, y, lam=default.answer.lam))
        assert all(each.answer.converged for each in (single, default))
        tracemalloc.start()
        cr.trend(y, lam=LAM)
        memory = f"{figure(tracemalloc.get_traced_memory()[1] / 1e6)} MB"
        tracemalloc.stop()
        fits = figure(default.seconds / chosen.seconds)
        row(f"{n:,}", duration(single.seconds), memory, duration(default.seconds), fits)


def least_error(truth: np.ndarray, fits: Iterable[np.ndarray]) -> float:
    return min(float(np.sqrt(np.mean((fit - truth) ** 2))) for fit in fits)


def hampel(y: np.ndarray, window: int, cutoff: float) -> np.ndarray:
    medians = median_filter(y, window, mode="mirror")
    scales = 1.4826 * median_filter(np.abs(y - medians), window, mode="mirror")
    return np.where(np.abs(y - medians) > cutoff * scales, medians, y)


def filter_errors(truth: np.ndarray, y: np.ndarray, degree: int) -> list[float]:
    from statsmodels.nonparametric.smoothers_lowess import lowess

    x = np.arange(float(len(y)))
    fits = (
        [cr.trend(y, degree=degree).fitted],
        (cr.trend(y, degree=degree, lam=lam).fitted for lam in LAMS),
        (median_filter(y, window, mode="mirror") for window in WINDOWS),
        (hampel(y, window, cutoff) for window in WINDOWS for cutoff in (1, 2, 3)),
        (lowess(y, x, frac=window / len(y), return_sorted=False) for window in (*WINDOWS[2:], 150)),
    )
    return [least_error(truth, each) for each in fits]


def against_filters(seed: int) -> None:
    header(
        "Signal",
        "Spikes",
        "Default",
        "Best lam",
        "Median filter",
        "Hampel",
        "LOWESS",
        "Ratio",
        "Worst",
    )
    for (name, (degree, _)), share in itertools.product(SIGNALS.items(), (0, 0.05, 0.2)):
        draws = (spiky(name, 1000, share, seed + draw) for draw in range(DRAWS))
        errors = np.array([filter_errors(truth, y, degree) for truth, y in draws])
        means, worst = errors.mean(axis=0), (errors[:, 0] / errors[:, 1]).max()
        cells = [f"{error:.2f}" for error in (*means, means[0] / means[1], worst)]
        row(f"{name}, degree {degree}", f"{share:.0%}", *cells)


def baseline_errors(truth: np.ndarray, y: np.ndarray) -> list[float]:
    from pybaselines import Baseline

    rival, lams = Baseline(), np.geomspace(1e3, 1e11, 17)
    ours = partial(cr.trend, y, method="quantile", degree=2)
    fits = (
        [ours(tau=0.1).fitted],
        (ours(tau=tau, lam=lam).fitted for tau in (0.1, 0.2, 0.3, 0.4) for lam in LAMS[15::2]),
        (rival.asls(y, lam=lam, p=p)[0] for lam in lams for p in (0.001, 0.01, 0.03, 0.1)),
        (rival.airpls(y, lam=lam)[0] for lam in lams),
        (rival.arpls(y, lam=lam)[0] for lam in lams),
    )
    return [least_error(truth, each) for each in fits]


def against_pybaselines(seed: int) -> None:
    header("Baseline", "tau 0.1, default lam", "Best tau and lam", "asls", "airpls", "arpls")
    for name in BASELINES:
        errors = [baseline_errors(*spectrum(name, 2000, seed + draw)) for draw in range(DRAWS)]
        row(name, *(f"{error:.2f}" for error in np.mean(errors, axis=0)))


if __name__ == "__main__":
    run(
        "trends",
        __doc__,
        clarabel=against_clarabel,
        growth=growth,
        filters=against_filters,
        baselines=against_pybaselines,
    )
