"""Test signals whose true trend is known. The noise is standard normal."""

import numpy as np

SIGNALS = {  # each with the degree that suits it
    "steps": (
        0,
        lambda t: np.array([0, 6, 2, 10, 9, 3.0])[np.digitize(t, [0.1, 0.3, 0.45, 0.6, 0.85])],
    ),
    "kinks": (1, lambda t: np.interp(t, [0, 0.15, 0.4, 0.5, 0.8, 1], [0, 12, 4, 15, 13, 0])),
    "smooth": (2, lambda t: 6 * np.sin(7 * t) + 4 * np.exp(-(((t - 0.6) / 0.06) ** 2))),
    "mixed": (1, lambda t: 5 * np.sin(9 * t) + 8 * (t > 0.6) + 20 * np.abs(t - 0.3)),
}
BASELINES = {
    "wave": lambda t: 30 + 20 * np.sin(4 * t) + 15 * t,
    "decay": lambda t: 5 + 60 * np.exp(-3 * t),
    "hump": lambda t: 10 + 25 * np.exp(-(((t - 0.5) / 0.25) ** 2)),
}


def spiky(name: str, n: int, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The trend, and a series in which this share of the rows has a spike of ±6 to ±34."""
    rng, truth = np.random.default_rng([seed, n]), SIGNALS[name][1](np.linspace(0, 1, n))
    spikes = (rng.random(n) < share) * rng.choice([-1, 1], n) * rng.uniform(6, 34, n)
    return truth, truth + rng.normal(size=n) + spikes


def spectrum(name: str, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The baseline, and a spectrum with nine peaks of 10 to 80 on it."""
    rng, t = np.random.default_rng([seed, n]), np.linspace(0, 1, n)
    heights, centres, widths = rng.uniform([10, 0.05, 0.004], [80, 0.95, 0.012], (9, 3)).T
    peaks = np.exp(-(((t[:, None] - centres) / widths) ** 2) / 2) @ heights
    return BASELINES[name](t), BASELINES[name](t) + peaks + rng.normal(size=n)
