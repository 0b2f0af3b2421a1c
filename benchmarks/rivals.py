"""The peers. Each is set up outside the clock, on its own layout, and computes no covariance
unless its fit cannot be had without one."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import cvx_robust as cr
from benchmarks import r_session
from benchmarks.cases import HUBER_C, Case, synthetic
from benchmarks.checks import PROPOSAL2_BETA
from benchmarks.timing import Timing, capped_best, failure, forked

Call = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Peer:
    """`setup` returns the call to time. For an R package it is the expression to time."""

    package: str
    method: str
    setup: Callable[[Case], Call] | str
    takes_weights: bool = True
    max_entries: float = np.inf
    survives_fork: bool = True  # robustat-py hangs in a child once its threads have started

    @property
    def name(self) -> str:
        return f"{'R ' * isinstance(self.setup, str)}{self.package} {self.method}"

    def suits(self, case: Case) -> bool:
        return (self.takes_weights or case.weights is None) and case.X.size <= self.max_entries

    def time(self, case: Case, cap: float, rival: float = np.inf) -> Timing:
        if isinstance(self.setup, str):
            if not r_session.available():
                return Timing("skipped: not installed")
            r_session.load(case)
            run = functools.partial(r_session.measure, self.package, self.setup)
            return capped_best(run, cap, rival)
        try:
            warm_up = self.setup(synthetic(200, 3))
            if self.survives_fork:
                with warnings.catch_warnings(action="ignore"):
                    warm_up()  # imports and compiles once, for all children
            run = functools.partial(forked, self.setup(case), warm_up=warm_up)
            return capped_best(run, cap, rival)
        except ImportError:
            return Timing("skipped: not installed")
        except Exception as error:
            return Timing(failure(error))


def pyqreg(preprocess: bool, case: Case) -> Call:
    from pyqreg import QuantReg

    case, rng = case.by_columns(), np.random.default_rng(0)
    if preprocess:
        return lambda: QuantReg(case.y, case.X).fit_preproc_ipm(case.tau, rng)
    return lambda: QuantReg(case.y, case.X).fit_ipm(case.tau)


def pinball(method: str, case: Case) -> Call:
    from pinball.linear.solvers import get_solver

    # Its interior point code takes the transpose, so it reads rows; its simplex reads columns.
    X = np.asarray(case.X, order="F" if method == "br" else "C")
    return lambda: get_solver(method).solve(X, case.y, case.tau).coefficients


def statsmodels_quantile(case: Case) -> Call:
    from statsmodels.regression.quantile_regression import QuantReg

    return lambda: QuantReg(case.y, case.X).fit(case.tau, vcov="iid").params


def statsmodels_huber(scale: str, case: Case) -> Call:
    from statsmodels.robust.robust_linear_model import RLM
    from statsmodels.robust.scale import HuberScale

    options = {
        "fixed": {"update_scale": False, "start_scale": case.threshold / HUBER_C},
        "mad": {},
        "proposal2": {"scale_est": HuberScale(d=HUBER_C)},
    }[scale]
    return lambda: RLM(case.y, case.X).fit(**options).params


def sklearn_quantile(case: Case) -> Call:
    from sklearn.linear_model import QuantileRegressor

    model = QuantileRegressor(quantile=case.tau, alpha=0, fit_intercept=False, solver="highs-ipm")
    return lambda: model.fit(case.X, case.y).coef_


def sklearn_huber(case: Case) -> Call:
    from sklearn.linear_model import HuberRegressor

    # Its scale solves Σ min(r², ε²s²) = N·s². This ε makes the fit that of proposal 2.
    n, p = case.counts.sum(), case.X.shape[1]
    epsilon = HUBER_C * np.sqrt(n / ((n - p) * PROPOSAL2_BETA))
    model = HuberRegressor(epsilon=epsilon, alpha=0.0, fit_intercept=False, max_iter=1000)
    X = np.ascontiguousarray(case.X)
    return lambda: model.fit(X, case.y, case.weights).coef_


def skglm(case: Case) -> Call:
    from skglm.datafits import Huber
    from skglm.penalties import L1
    from skglm.solvers import AndersonCD

    (n, p), X = case.X.shape, np.asfortranarray(case.X)
    # It minimises the mean loss. This tolerance leaves about the gap that `certify` accepts.
    solver = AndersonCD(p0=p, tol=1e-3 / np.sqrt(n * p), fit_intercept=False)
    return lambda: solver.solve(X, case.y, Huber(case.threshold), L1((case.l1 or 0.0) / n))[0]


def robustat(fixed: bool, case: Case) -> Call:
    import robustat_py as rp

    # It takes the centred MAD of the least-squares residuals once, and keeps that scale.
    X, c = np.ascontiguousarray(case.X), HUBER_C
    if fixed:
        c = case.threshold / rp.Mad().scale(case.y - X @ np.linalg.solve(X.T @ X, X.T @ case.y))
    return lambda: rp.MEstimator(rp.Huber(c), rp.Mad()).fit(X, case.y).coefficients


def plain_cvxpy(problem_of: Callable[[Case], object], case: Case) -> Call:
    def call() -> np.ndarray:
        model = cr.to_cvxpy(problem_of(case))
        model.problem.solve(solver="CLARABEL")
        return model.coef.value

    return call


def quantile_problem(case: Case) -> cr.LAD | cr.Quantile:
    if case.tau == 0.5:
        return cr.LAD(case.X, case.y, case.weights)
    return cr.Quantile(case.X, case.y, case.tau, case.weights)


def huber_problem(case: Case) -> cr.Huber:
    return cr.Huber(case.X, case.y, case.threshold, case.weights, l1=case.l1, bounds=case.bounds)


def _rlm(scale: str) -> list[Peer]:
    call = "MASS::rlm(X, y, {}scale.est = {!r}, maxit = 200)$coefficients"
    weighted = call.format("weights = w, wt.method = 'case', ", scale)
    return [Peer("MASS", "rlm", f"if (any(w != 1)) {weighted} else {call.format('', scale)}")]


_SIMPLEX = 100_000  # entries; the simplex method takes time that grows with N²
_with = functools.partial

QUANTILE = [
    Peer("pyqreg2", "ipm", _with(pyqreg, False)),
    Peer("pyqreg2", "preproc-ipm", _with(pyqreg, True)),
    Peer("pinball-qr", "br", _with(pinball, "br"), max_entries=_SIMPLEX),
    Peer("pinball-qr", "fn", _with(pinball, "fn")),
    Peer("pinball-qr", "pfn", _with(pinball, "pfn")),
    Peer("quantreg", "br", "quantreg::rq.fit.br(X, y, tau)$coefficients", max_entries=_SIMPLEX),
    Peer("quantreg", "fn", "quantreg::rq.fit.fnb(X, y, tau)$coefficients"),
    Peer("quantreg", "pfn", "quantreg::rq.fit.pfn(X, y, tau)$coefficients"),
    Peer("quantreg", "pfnb", "quantreg::rq.fit.pfnb(X, y, tau)$coefficients"),
    Peer("statsmodels", "QuantReg", statsmodels_quantile),
    Peer("scikit-learn", "QuantileRegressor", sklearn_quantile),
    Peer("CVXPY", "Clarabel", _with(plain_cvxpy, quantile_problem)),
]
SKGLM = Peer("skglm", "AndersonCD", skglm, takes_weights=False)
CVXPY_HUBER = Peer("CVXPY", "Clarabel", _with(plain_cvxpy, huber_problem))
HUBER = [
    SKGLM,
    Peer(
        "robustat-py", "MEstimator", _with(robustat, True), takes_weights=False, survives_fork=False
    ),
    Peer("statsmodels", "RLM", _with(statsmodels_huber, "fixed"), takes_weights=False),
    CVXPY_HUBER,
]
HUBER_MAD = [
    Peer(
        "robustat-py",
        "MEstimator",
        _with(robustat, False),
        takes_weights=False,
        survives_fork=False,
    ),
    *_rlm("MAD"),
    Peer("statsmodels", "RLM", _with(statsmodels_huber, "mad"), takes_weights=False),
]
HUBER_PROPOSAL2 = [
    Peer("scikit-learn", "HuberRegressor", sklearn_huber),
    *_rlm("proposal 2"),
    Peer("statsmodels", "RLM", _with(statsmodels_huber, "proposal2"), takes_weights=False),
]
_LTS = "robustbase::ltsReg(regressors, y, mcd = FALSE)$raw.coefficients"
# Where its S-estimate does not converge, lmrob stops there and returns that.
_MM = (
    "{fit <- robustbase::lmrob.fit(X, y, robustbase::lmrob.control(cov = 'none')); "
    "(if (is.null(fit$init.S)) fit else fit$init.S)$coefficients}"
)
LTS = [Peer("robustbase", "ltsReg", _LTS, takes_weights=False)]
MM = [Peer("robustbase", "lmrob", _MM, takes_weights=False)]
