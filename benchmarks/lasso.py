"""Wide lassos beside skglm, HiGHS, scikit-learn and conquer.

Run `python -m benchmarks.lasso`. All sides get one thread, but for our folds of cross-validation.
Each peer runs at its default tolerance, on X in the layout that it prefers.
"""

import itertools
import time
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import cvx_robust as cr
from benchmarks import r_session
from benchmarks.tables import header, row, run
from benchmarks.timing import Timing, best, duration, figure, forked, warmed

SHAPES = ((100, 500), (200, 1000), (500, 3000), (1000, 50_000))
SHARES = (0.5, 0.2)  # of the least l1 that gives zeros
THRESHOLD, CAP = 1.345, 20.0


def design(n: int, p: int, rng: np.random.Generator) -> np.ndarray:
    """Each column shares a factor with its block of 50, and follows its neighbour."""
    X = rng.normal(size=(p, n))
    X[1:] = 0.8 * X[1:] + 0.6 * X[:-1]
    return (0.85 * X + 0.53 * rng.normal(size=(p // 50 + 1, n))[np.arange(p) // 50]).T


def slopes(p: int, k: int, rng: np.random.Generator) -> np.ndarray:
    coef = np.zeros(p)
    coef[rng.choice(p, k, replace=False)] = rng.choice([-1, 1], k) * rng.uniform(1, 2, k)
    return coef


def sample(n: int, p: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([seed, n])
    X = design(n, p, rng)
    y = X @ slopes(p, n // 25, rng) + rng.standard_t(3, n)
    return X, y + 50 * rng.normal(size=n) * (rng.random(n) < 0.05)


def top_of(problem) -> float:
    return float(np.abs(problem.term.slope(problem.y) @ problem.X).max() * problem.term.weight)


def ratio(peer: Timing, ours: Timing) -> str:
    return f"{'over ' * (peer.status == 'capped')}{figure(peer.seconds / ours.seconds)}×"


def shown(timing: Timing) -> str:
    return "over " * (timing.status == "capped") + duration(timing.seconds)


def by_skglm(X, y, l1s) -> np.ndarray:
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    solver = solvers.AndersonCD(fit_intercept=False, warm_start=True)
    model, found = GeneralizedLinearEstimator(datafits.Huber(THRESHOLD), None, solver), []
    for l1 in l1s:
        model.penalty = penalties.L1(l1 / len(y))
        found.append(model.fit(X, y).coef_.copy())
    return np.array(found)


def by_highs(X, y, l1, tau) -> np.ndarray:
    """On the dual, which is its faster form."""
    limits = np.full(2 * X.shape[1], l1)
    duals = linprog(-y, np.vstack([X.T, -X.T]), limits, bounds=(tau - 1, tau)).ineqlin.marginals
    return np.subtract(*np.split(duals, 2)[::-1])


def by_sklearn(X, y, l1, tau) -> np.ndarray:
    from sklearn.linear_model import QuantileRegressor

    return QuantileRegressor(quantile=tau, alpha=l1 / len(y), fit_intercept=False).fit(X, y).coef_


def solved(kind, *data, l1) -> cr.Solution:
    solution = cr.solve(kind(*data, l1=l1))
    assert solution.converged
    return solution


def huber(seed: int) -> None:
    header("Huber", "Support", "Ours", "skglm", "Ratio", "Its objective over ours, less 1")
    for (n, p), share in itertools.product(SHAPES, SHARES):
        X, y = sample(n, p, seed)
        l1 = share * top_of(cr.Huber(X, y, THRESHOLD, l1=1.0))
        ours = warmed(partial(solved, cr.Huber, X, y, THRESHOLD, l1=l1))
        peer = warmed(partial(by_skglm, X, y, [l1]))
        problem = cr.Huber(X, y, THRESHOLD, l1=l1)
        assert cr.certify(problem, ours.answer.coef).optimal
        excess = problem.objective(peer.answer[0]) / ours.answer.objective - 1
        cells = np.count_nonzero(ours.answer.coef), shown(ours), shown(peer), ratio(peer, ours)
        row(f"{n:,}×{p:,}", *cells, f"{excess:.0e}")


def quantile(seed: int) -> None:
    header("Quantile", "tau", "Support", "Ours", "HiGHS", "scikit-learn", "Ratio", "Excess")
    for (n, p), (share, tau) in itertools.product(SHAPES, zip(SHARES, (0.8, 0.5), strict=True)):
        X, y = sample(n, p, seed)
        l1 = share * top_of(cr.Quantile(X, y, tau, l1=1.0))
        ours = warmed(partial(solved, cr.Quantile, X, y, tau, l1=l1))
        problem = cr.Quantile(X, y, tau, l1=l1)
        cap = max(min(100 * ours.seconds, CAP), 12 * ours.seconds, 2.0)  # past the target of 10×
        assert cr.certify(problem, ours.answer.coef).optimal
        peers = [forked(partial(f, X, y, l1, tau), cap, n < 200) for f in (by_highs, by_sklearn)]
        peer = min(peers, key=lambda each: each.seconds)
        excess = "-"
        if peer.status == "ok":
            excess = f"{problem.objective(peer.answer) / ours.answer.objective - 1:.0e}"
        cells = np.count_nonzero(ours.answer.coef), *map(shown, [ours, *peers]), ratio(peer, ours)
        row(f"{n:,}×{p:,}", tau, *cells, excess)


def paths(seed: int) -> None:
    header("Path", "Last support", "Ours", "skglm", "Ratio", "Its least excess")
    by_skglm(*sample(100, 500, seed), [20.0, 10.0])
    for n, p in SHAPES:
        X, y = sample(n, p, seed)
        problem = cr.Huber(X, y, THRESHOLD, l1=1.0)
        l1s = top_of(problem) * np.geomspace(0.1, 1, 100)
        ours = (warmed if n < 1000 else best)(partial(cr.path, problem, l1s, over="l1"))
        assert ours.answer.converged.all()
        peer = best(partial(by_skglm, X, y, l1s[::-1]))
        theirs = [*map(cr.Huber.objective, ours.answer.problems, peer.answer[::-1])]
        excess = (theirs / ours.answer.objective - 1).min()
        cells = ours.answer.n_nonzero[0], shown(ours), shown(peer), ratio(peer, ours)
        row(f"{n:,}×{p:,}", *cells, f"{excess:.0e}")


def cross_validation(seed: int) -> None:
    header("5 folds", "Values", "Ours", "Its CPU time", "conquer, 50 values", "Ratio")
    for n, p in ((100, 500), (300, 1000)):
        X, y = sample(n, p, seed)
        call = partial(cr.fit, X, y, "quantile", tau=0.5, l1="cv")
        ours, began = warmed(call), time.process_time()
        assert call().converged
        spent = time.process_time() - began
        r_session.load(SimpleNamespace(X=np.c_[np.ones(n), X], y=y, counts=np.ones(n), tau=0.5))
        expression = "conquer::conquer.cv.reg(regressors, y, kfolds = 5, numLambda = 50)$coeff"
        peer = r_session.measure("conquer", expression, 60, False)
        cells = len(ours.answer.cv.values), shown(ours), duration(spent), shown(peer)
        row(f"{n:,}×{p:,}", *cells, ratio(peer, ours))


def prediction(seed: int) -> None:
    from sklearn.linear_model import LassoCV

    header("Rows×columns", "True slopes", '"m"', "Worst", '"lad"', "Worst")
    for n, p, k in ((100, 500, 5), (200, 1000, 10), (500, 200, 20)):
        ratios = []
        for draw in range(5):
            rng = np.random.default_rng([seed, draw])
            X = design(n + 2000, p, rng)
            y = X @ slopes(p, k, rng) + rng.normal(size=len(X))
            spoilt = y[:n] + 1000 * (np.arange(n) % 10 == 0)
            fits = [cr.fit(X[:n], spoilt, method, l1="cv") for method in ("m", "lad")]
            fits.append(LassoCV().fit(X[:n], y[:n]))
            *errors, clean = (np.linalg.norm(fit.predict(X[n:]) - y[n:]) for fit in fits)
            ratios.append(np.divide(errors, clean))
        cells = np.transpose([np.mean(ratios, axis=0), np.max(ratios, axis=0)]).ravel()
        row(f"{n:,}×{p:,}", k, *(f"{cell:.2f}" for cell in cells))


def sparse_designs(seed: int) -> None:
    header("Sparse", "Loss", "Support", "Solve", "Certify", "X", "Further memory")
    rng, n, p = np.random.default_rng(seed), 5000, 1_000_000
    X = sparse.random_array((n, p), density=2e-3, rng=rng, data_sampler=rng.standard_normal)
    X = X.tocsr()
    y = X @ (5 * slopes(p, 200, rng)) + rng.standard_t(3, n) / 2
    for kind, own, share in ((cr.Huber, [THRESHOLD], 0.5), (cr.LAD, [], 0.65)):
        problem = kind(X, y, *own, l1=share * top_of(kind(X, y, *own, l1=1.0)))
        ours = warmed(partial(cr.solve, problem))
        proof = best(partial(cr.certify, problem, ours.answer.coef), repeat=False)
        assert proof.answer.optimal
        tracemalloc.start()
        cr.solve(problem)
        sizes = X.data.nbytes + X.indices.nbytes, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        cells = kind.__name__, np.count_nonzero(ours.answer.coef), shown(ours), shown(proof)
        row(f"{n:,}×{p:,}", *cells, *(f"{figure(size / 1e6)} MB" for size in sizes))


if __name__ == "__main__":
    parts = huber, quantile, paths, cross_validation, prediction, sparse_designs
    run("lasso", __doc__, **{part.__name__: part for part in parts})
