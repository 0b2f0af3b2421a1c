"""Many quantiles, quantiles that do not cross, the bootstrap, and the test of equal slopes.

The regressors have the correlations 0.7^|j − k|, and are normal or have Student's tails with 5
degrees of freedom. The noise is Student's with 2, and its size varies with the first regressor.
"excess" is the most by which our objective exceeds the peer's, as a share of it.
"""

from collections.abc import Callable

import numpy as np

import cvx_robust as cr
from benchmarks import r_session
from benchmarks.cases import Case
from benchmarks.tables import header, row, run
from benchmarks.timing import Timing, best, duration, figure, warmed

TAILS = {"normal": None, "t₅": 5}
CAP = 30.0  # seconds for a peer; `pfnb` now and then never ends


def drawn(n: int, p: int, random: np.random.Generator, tails=None, uneven=0.4) -> Case:
    """A design whose first column is the intercept."""
    places = np.arange(p - 1)
    root = np.linalg.cholesky(0.7 ** np.abs(places[:, None] - places))
    X = random.standard_normal((n, p - 1)) @ root.T
    if tails:
        X /= np.sqrt(random.chisquare(tails, (n, 1)) / tails)
    noise = np.exp(2 * uneven * np.tanh(X[:, 0] / 2)) * random.standard_t(2, n)
    return Case(np.column_stack([np.ones(n), X]), 1 + X @ random.standard_normal(p - 1) + noise)


def evenly(count: int) -> np.ndarray:
    return np.arange(1, count + 1) / (count + 1)


def objectives(case: Case, coef: np.ndarray, taus: np.ndarray) -> np.ndarray:
    r = case.y - coef @ case.X.T
    return (r * (taus[:, None] - (r < 0))).sum(axis=1)


def fit(case: Case, tau, **options):
    return cr.fit(case.X[:, 1:], case.y, "quantile", tau=tau, **options)


def in_r(case: Case, expression: str, repeat: bool = True) -> Timing:
    if not r_session.available():
        return Timing("skipped: no Rscript")
    r_session.load(case)
    return r_session.measure("quantreg", expression, CAP, repeat)


def compared(ours: Timing, peer: Timing, excess: Callable[[np.ndarray], float] | None) -> list:
    if peer.status != "ok":
        return [duration(ours.seconds), peer.status, "", *[""] * bool(excess)]
    cells = [duration(ours.seconds), duration(peer.seconds), figure(peer.seconds / ours.seconds)]
    return [*cells, f"{excess(peer.answer):.0e}"] if excess else cells


def many(seed: int) -> None:
    header("99 quantiles", "ours", "quantreg `pfnb`", "times faster", "excess")
    for n, p, tails in [(50_000, 20, "normal"), (50_000, 20, "t₅")]:
        case = drawn(n, p, np.random.default_rng(seed), TAILS[tails])
        row(f"{n:,}×{p}, {tails}", *_many(case, evenly(99)))


def _many(case: Case, taus: np.ndarray) -> list:
    ours = warmed(lambda: fit(case, taus))
    own = objectives(case, ours.answer.coef, taus)
    peer = in_r(case, "quantreg::rq.fit.pfnb(X, y, 1:99 / 100)$coefficients")
    return compared(
        ours, peer, lambda coef: max(own / objectives(case, coef.reshape(99, -1), taus) - 1)
    )


def noncrossing(seed: int) -> None:
    peer = "CVXPY, Clarabel", "times faster", "excess", "its worst crossing"
    header("9 that do not cross", "crossings", "ours", *peer)
    for tails in TAILS:
        case = drawn(2_000, 6, np.random.default_rng(seed), TAILS[tails])
        row(f"2,000×6, {tails}", *_beside_cvxpy(case, evenly(9)))
    columns = "crossings", "joint", "as a list", "ratio", "one by one", "ratio", "relative gap"
    header("19 that do not cross", *columns)
    for tails in TAILS:
        case = drawn(50_000, 20, np.random.default_rng(seed), TAILS[tails])
        row(f"50,000×20, {tails}", *_beside_separate(case, evenly(19)))


def _crossings(fits) -> str:
    assert fits.certificate.optimal
    assert (np.diff(fits.fitted) >= 0).all()
    return f"{np.count_nonzero(np.diff(fits.separate.fitted) < 0):,}"


def _beside_cvxpy(case: Case, taus: np.ndarray) -> list:
    from cvx_robust.data.rows import Block
    from cvx_robust.estimators.quantiles.verification import cvxpy_model

    def by_cvxpy() -> np.ndarray:
        model, coef = cvxpy_model(Block(case.X, case.y, None), taus)
        model.solve("CLARABEL")
        return coef.value

    ours = warmed(lambda: fit(case, taus, noncrossing=True))
    own = objectives(case, ours.answer.coef, taus).sum()
    peer = best(by_cvxpy)
    cells = compared(ours, peer, lambda coef: own / objectives(case, coef, taus).sum() - 1)
    worst = max(-np.diff(case.X @ peer.answer.T).min(), 0.0)
    return [_crossings(ours.answer), *cells, f"{worst:.0e}"]


def _beside_separate(case: Case, taus: np.ndarray) -> list:
    joint = warmed(lambda: fit(case, taus, noncrossing=True))
    cells = [_crossings(joint.answer), duration(joint.seconds)]
    for separate in best(lambda: fit(case, taus)), best(lambda: [fit(case, tau) for tau in taus]):
        cells += [duration(separate.seconds), figure(joint.seconds / separate.seconds)]
    return [*cells, f"{joint.answer.certificate.relative_gap:.0e}"]


def bootstrap(seed: int) -> None:
    header("LAD and 200 resamples", "ours", "quantreg `pxy`", "times faster")
    shapes = [(500, 4), (2_000, 5), (5_000, 30), (20_000, 10), (100_000, 10)]
    for n, p, tails in [*((*shape, "normal") for shape in shapes), (20_000, 10, "t₅")]:
        case = drawn(n, p, np.random.default_rng(seed), TAILS[tails])
        row(f"{n:,}×{p}, {tails}", *_bootstrap(case))


def _bootstrap(case: Case) -> list:
    ours = warmed(lambda: cr.fit(case.X[:, 1:], case.y, "lad").bootstrap(200))
    start = "quantreg::rq.fit(X, y, method = 'fn')$coefficients"
    peer = in_r(case, f"quantreg::boot.rq(X, y, 0.5, 200, 'pxy', coef = {start})$B")
    return compared(ours, peer, None)


def size(seed: int, trials: int = 400) -> None:
    """How often the test rejects at 5%, where the noise is even and where it is not."""
    header("Equal slopes", "size", "power", "size of `anova.rq`", "its power")
    for n, p, count in [(100, 3, 3), (500, 4, 3), (500, 4, 9), (2_000, 6, 5)]:
        random, ours, theirs = np.random.default_rng(seed), [], []
        for uneven, repeats in (0.0, trials), (0.25, trials // 4):
            cases = [drawn(n, p, random, uneven=uneven) for _ in range(repeats)]
            ours.append(
                np.mean([fit(c, evenly(count)).equal_slopes().pvalue < 0.05 for c in cases])
            )
            theirs.append(_anova(cases, count))
        row(f"{n:,}×{p}, {count} quantiles", *(f"{share:.1%}" for share in ours), *theirs)


def _anova(cases: list[Case], count: int) -> str:
    stacked = Case(np.vstack([case.X for case in cases]), np.hstack([case.y for case in cases]))
    model = f"quantreg::rq(y[i] ~ regressors[i, ], 1:{count} / {count + 1})"
    rows = f"split(seq_along(y), rep(1:{len(cases)}, each = {len(cases[0].y)}))"
    found = in_r(stacked, f"sapply({rows}, function(i) anova({model})$table$pvalue)", False)
    return f"{np.mean(found.answer < 0.05):.1%}" if found.status == "ok" else found.status


if __name__ == "__main__":
    run("quantiles", __doc__, many=many, noncrossing=noncrossing, bootstrap=bootstrap, size=size)
