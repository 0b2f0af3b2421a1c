"""Absorbed effects: their speed and memory, their answers beside quantreg's, and short panels."""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

import cvx_robust as cr
from benchmarks import r_session
from benchmarks.tables import header, row, run

SLOPES = np.arange(1.0, 6.0)
NAMES = [f"x{j}" for j in range(1, 6)]


def frame_of(rng: np.random.Generator, **factors: np.ndarray) -> pd.DataFrame:
    """Five regressors that are correlated with the effects, and noise from Student's t with 3."""
    effects = sum(rng.normal(size=codes.max() + 1)[codes] for codes in factors.values())
    X = rng.normal(size=(len(effects), len(SLOPES))) + effects[:, None] / 2
    y = X @ SLOPES + effects + rng.standard_t(3, len(X))
    return pd.DataFrame(dict(zip(NAMES, X.T, strict=True)) | {"y": y} | factors)


def firms(seed: int, n: int, n_firms: int, years: bool) -> pd.DataFrame:
    """Each row is of a random firm, and perhaps of one of 20 years."""
    rng = np.random.default_rng(seed)
    factors = {"firm": rng.integers(0, n_firms, n), "year": rng.integers(0, 20, n)}
    return frame_of(rng, **(factors if years else {"firm": factors["firm"]}))


def workers(seed: int, n: int) -> pd.DataFrame:
    """Five years of each worker, who moves to a random firm in a fifth of them."""
    rng, rows = np.random.default_rng(seed), np.arange(n)
    moves, sizes = (rng.random(n) < 0.2) | (rows % 5 == 0), rng.lognormal(size=n // 50)
    firm = rng.choice(len(sizes), moves.sum(), p=sizes / sizes.sum())[np.cumsum(moves) - 1]
    return frame_of(rng, worker=rows // 5, firm=firm)


def formula_of(frame: pd.DataFrame) -> str:
    return f"y ~ {' + '.join(NAMES)} | {' + '.join(frame.columns[len(NAMES) + 1 :])}"


def ours(frame: pd.DataFrame, method: str, **options: Any) -> Any:
    fit = cr.fit(formula_of(frame), data=frame, method=method, **options)
    assert fit.converged
    return fit


def pyfixest(frame: pd.DataFrame) -> Any:
    from pyfixest import feols

    return feols(formula_of(frame), frame)


def timed(call: Callable[..., Any], frame: pd.DataFrame, *rest: Any, runs: int = 2) -> float:
    """The least processor time of some runs, after one on a part of the rows."""
    call(frame.iloc[: len(frame) // 4], *rest)
    times = []
    for _ in range(runs):
        began = time.process_time()
        call(frame, *rest)
        times.append(time.process_time() - began)
    return min(times)


def copies(frame: pd.DataFrame, method: str) -> float:
    """The peak of the memory that a fit allocates, over the size of the frame."""
    tracemalloc.start()
    ours(frame, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / frame.memory_usage().sum()


def speed(seed: int) -> None:
    header("1,000,000 rows", "Method", "Seconds", "pyfixest, seconds", "Ratio", "Copies")
    for name, years in (("50,000 firms", False), ("and 20 years", True)):
        frame = firms(seed, 10**6, 50_000, years)
        peer = timed(pyfixest, frame)
        for method in ("m", "lad", "mm"):
            own = timed(ours, frame, method)
            figures = f"{own:.2f}", f"{peer:.2f}", f"{own / peer:.1f}"
            row(name, method, *figures, f"{copies(frame, method):.1f}")


def mobility(seed: int) -> None:
    header("50,000 workers in 5,000 firms, 250,000 rows", "Seconds")
    frame = workers(seed, 250_000)
    row("pyfixest, least squares", f"{timed(pyfixest, frame, runs=1):.1f}")
    for method in ("ols", "m", "lad", "mm"):
        row(method, f"{timed(ours, frame, method, runs=1):.1f}")


_SFN = (
    "{{ d <- read.csv({path!r}); X <- Matrix::sparse.model.matrix(~ {terms}, d); "
    "X <- as(as(Matrix::t(X), 'CsparseMatrix'), 'dgCMatrix'); "
    "A <- new('matrix.csr', ra = X@x, ja = X@i + 1L, ia = X@p + 1L, dimension = rev(X@Dim)); "
    "control <- list(tmpmax = 1e7, nnzlmax = 2e7, nsubmax = 2e7); "
    "took <- system.time(fit <- rq.fit.sfn(A, d$y, {tau}, control = control)); "
    "r <- d$y - as.vector(Matrix::crossprod(X, as.vector(fit$coefficients))); "
    "cat(sum(took[1:2]), sprintf('%.17g', sum(r * ({tau} - (r < 0)))), '\\n') }}"
)


def sfn(frame: pd.DataFrame, tau: float) -> tuple[float, float]:
    """The processor time of quantreg's sparse solver, given its design, and its objective."""
    terms = " + ".join([*NAMES, *(f"factor({name})" for name in frame.columns[len(NAMES) + 1 :])])
    r_session.ask("suppressMessages(library(quantreg)); cat('\\n')")
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        frame.to_csv(file.name, index=False)
        seconds, objective = r_session.ask(
            _SFN.format(path=file.name, terms=terms, tau=tau)
        ).split()
    return float(seconds), float(objective)


def quantreg(seed: int) -> None:
    if not r_session.available():
        print("\nquantreg: skipped, since there is no Rscript")
        return
    header("Rows, firms", "tau", "Seconds", "sfn, seconds", "Ratio", "Objective over sfn's, less 1")
    for n, n_firms, years, tau in (
        (50_000, 2000, False, 0.5),
        (50_000, 2000, True, 0.9),
        (200_000, 10_000, True, 0.5),
    ):
        frame = firms(seed, n, n_firms, years)
        (peer, least), r = sfn(frame, tau), ours(frame, "quantile", tau=tau).residuals
        own = timed(lambda part, tau=tau: ours(part, "quantile", tau=tau), frame)
        name, excess = (
            f"{n:,}, {n_firms:,}{' and 20 years' * years}",
            r @ (tau - (r < 0)) / least - 1,
        )
        row(name, tau, f"{own:.3f}", f"{peer:.1f}", f"{peer / own:.0f}", f"{excess:.0e}")


def bias(seed: int) -> None:
    """y = effect + x + (1 + x/2)·noise, so the quantile's slope exceeds the median's by z/2."""
    taus, rng, n = (0.75, 0.9, 0.95), np.random.default_rng(seed), 600_000
    header("Rows in a group", *(f"tau = {tau}" for tau in taus))
    for size in (2, 3, 5, 10, 20, 50):
        group, x = np.arange(n) // size, rng.uniform(0, 2, n)
        y = rng.normal(size=n)[group] + x + (1 + x / 2) * rng.normal(size=n)
        slopes = [cr.fit(x, y, "quantile", tau=tau, absorb=group).coef[0] for tau in taus]
        shares = 2 * (np.array(slopes) - 1) / [NormalDist().inv_cdf(tau) for tau in taus]
        row(size, *(f"{1 - share:.0%}" for share in shares))


def resistance(seed: int) -> None:
    """The largest error of three slopes, 1, 2 and 3, and in brackets the scale, which is 1."""
    methods, rng, n = ("ols", "m", "mm", "ht"), np.random.default_rng(seed), 12_000
    header("Rows in a group", "A tenth of the rows", *methods)
    for size in (2, 3, 10):
        group, year = np.divmod(np.arange(n), size)
        effects = 3 * rng.normal(size=n)[group] + np.sin(year)
        X, is_bad = rng.normal(size=(n, 3)) + effects[:, None], rng.random(n) < 0.1
        y = X @ SLOPES[:3] + effects + rng.normal(size=n)
        for name, data in {
            "as the others": (X, y),
            "y + 50": (X, y + 50 * is_bad),
            "x1 + 10": (X + np.outer(is_bad, [10, 0, 0]), y),
        }.items():
            fits = [cr.fit(*data, method, absorb=[group, year]) for method in methods]
            row(
                size, name, *(f"{abs(f.coef - SLOPES[:3]).max():.2f} ({f.scale:.2f})" for f in fits)
            )


if __name__ == "__main__":
    parts = speed, quantreg, mobility, bias, resistance
    run("panels", __doc__, **{part.__name__: part for part in parts})
