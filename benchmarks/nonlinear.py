"""`curve_fit` beside SciPy's robust losses, against an oracle that knows the outliers.

Run `python benchmarks/nonlinear.py [TRIALS] [--seed SEED]`. It prints the tables of
docs/nonlinear.md: the accuracy, and the time over that of SciPy's Cauchy loss.
"""

import argparse
import time
from collections import defaultdict
from functools import partial

import numpy as np
from scipy import optimize

import cvx_robust as cr

N, OUTLIERS, SIGMA = 100, 0.2, 0.1


def sinusoid(t, amplitude, frequency, phase):
    return amplitude * np.sin(2 * np.pi * frequency * t + phase)


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def peak(t, height, centre, width, floor):
    return height * np.exp(-(((t - centre) / width) ** 2)) + floor


# Each model's last time, true parameters, and how far off the start may be.
MODELS = {
    sinusoid: (1, np.array([2.0, 3.0, 0.5]), np.array([0.6, 0.15, 0.4])),
    decay: (4, np.array([5.0, 1.3, 1.0]), np.array([1.5, 0.4, 0.3])),
    peak: (4, np.array([5.0, 2.0, 0.4, 1.0]), np.array([1.5, 0.2, 0.12, 0.3])),
}


def draw(f, n, rng):
    """Times, responses, a start, and the rows that are not outliers."""
    end, truth, spread = MODELS[f]
    t = np.linspace(0, end, n)
    y = f(t, *truth) + SIGMA * rng.standard_normal(n)
    bad, good = np.split(rng.permutation(n), [round(OUTLIERS * n)])
    y[bad] += SIGMA * rng.uniform(20, 100, len(bad))
    return t, y, truth + spread * rng.uniform(-1, 1, len(truth)), good


def timed(call, *args, **options):
    began = time.process_time()
    return call(*args, **options), time.process_time() - began


def by_scipy(loss, f_scale, f, t, y, p0):
    found = optimize.least_squares(lambda p: f(t, *p) - y, p0, loss=loss, f_scale=f_scale)
    return found.x


def by_us(method, f, t, y, p0):
    return cr.curve_fit(f, t, y, p0, method).coef


RIVALS = {f'`"{m}"`': partial(by_us, m) for m in ("ht", "rm", "lad", "bpdn", "m", "ols")}
for loss, tuning in {"soft_l1": 1.0, "huber": 1.345, "cauchy": 2.385, "arctan": 2.5}.items():
    RIVALS[f"SciPy `{loss}`"] = partial(by_scipy, loss, 1.0)
    RIVALS[f"SciPy `{loss}`, `f_scale={tuning}*σ`"] = partial(by_scipy, loss, tuning * SIGMA)


def measure(f, trials, seed):
    """Each rival's worst ratio of a parameter's RMSE to the oracle's, and its median time."""
    truth, rng = MODELS[f][1], np.random.default_rng(seed)
    errors, seconds = defaultdict(list), defaultdict(list)
    for _ in range(trials):
        t, y, p0, good = draw(f, N, rng)
        errors["oracle"].append(by_scipy("linear", 1.0, f, t[good], y[good], truth) - truth)
        for name, rival in RIVALS.items():
            coef, spent = timed(rival, f, t, y, p0)
            errors[name].append(coef - truth)
            seconds[name].append(spent)
    rmse = {name: np.sqrt(np.mean(np.square(e), axis=0)) for name, e in errors.items()}
    return {
        name: ((rmse[name] / rmse["oracle"]).max(), np.median(seconds[name])) for name in RIVALS
    }


def race(f, n, trials, seed):
    """The median seconds of the default fit and of SciPy's, which take turns on the same data."""
    rng, seconds = np.random.default_rng(seed), []
    cauchy = {"method": "trf", "loss": "cauchy", "f_scale": 2.385 * SIGMA}
    for _ in range(trials):
        call = f, *draw(f, n, rng)[:3]
        ours, theirs = timed(cr.curve_fit, *call), timed(optimize.curve_fit, *call, **cauchy)
        seconds.append((ours[1], theirs[1]))
    return np.median(seconds, axis=0)


def main(trials, seed):
    results = [measure(f, trials, seed) for f in (sinusoid, decay)]
    print("| Method | Sinusoid | Decay | ms |")
    print("|---|--:|--:|--:|")
    for name in RIVALS:
        ratios, seconds = zip(*(result[name] for result in results), strict=True)
        cells = [*(f"{ratio:.2f}" for ratio in ratios), f"{1e3 * np.mean(seconds):.1f}"]
        print(f"| {name} | {' | '.join(cells)} |")
    print("\n| Model | Points | `curve_fit`, ms | SciPy, ms | Ratio |")
    print("|---|--:|--:|--:|--:|")
    for n, count in {200: trials, 20_000: max(trials // 5, 3)}.items():
        for f in MODELS:
            ours, theirs = 1e3 * race(f, n, count, seed)
            print(f"| {f.__name__} | {n:,} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="?", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    main(**vars(parser.parse_args()))
