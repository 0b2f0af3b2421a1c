"""Break one party at a time: `verify` must never say "agree"."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solvers.solving_chain import SolvingChain
from support.random_problems import clean_data

import cvx_robust as cr
from cvx_robust.certificates import checker
from cvx_robust.data.rows import Rows
from cvx_robust.exact import coordinates, formulations
from cvx_robust.irls import finishing
from cvx_robust.numerics import whitening
from cvx_robust.problems import penalties

pytestmark = pytest.mark.filterwarnings("ignore")

X, Y = clean_data(60, 3, size=10)
WEIGHTS = np.random.default_rng(0).uniform(0.2, 5, 60)
EXACT = X @ [1, 2, 3] + 40 * (np.arange(60) < 5)
PROBLEMS = {
    "lad": lambda: cr.LAD(X, Y),
    "quantile": lambda: cr.Quantile(X, Y, 0.3),
    "huber": lambda: cr.Huber(X, Y, 0.7),
    "bpdn": lambda: cr.BPDN(X, Y, 0.7),
    "weighted": lambda: cr.LAD(X, Y, WEIGHTS),
    "penalised": lambda: cr.Huber(X, Y, 0.7, l1=3.0, l2=5.0),
    "exact fit": lambda: cr.LAD(X, EXACT),
    "tall": lambda: cr.Huber(*clean_data(3000, 2), 0.6745),  # the pilot is nearly its optimum
    "l0": lambda: cr.L0(X[:14], Y[:14], 3),
    "plain l0": lambda: cr.L0(X[:14], X[:14, 1] + np.sin(Y[:14]) + 1e3 * (np.arange(14) < 2), 2),
}
NOISE = {
    "noise": lambda rng, size: 5 * rng.normal(size=size),
    "faint noise": lambda rng, size: 1e-4 * rng.normal(size=size),
    "zeros": lambda rng, size: np.zeros(size),
}


def corrupt(monkeypatch, solver, make):
    """Replace each point and multiplier that this solver returns, and keep its status."""
    invert, rng = SolvingChain.invert, np.random.default_rng(0)

    def corrupted(chain, raw, inverse):
        solution = invert(chain, raw, inverse)
        for values in (solution.primal_vars, solution.dual_vars):
            for key in values if chain.solver.name() == solver else ():
                values[key] = make(rng, np.shape(values[key]))
        return solution

    monkeypatch.setattr(SolvingChain, "invert", corrupted)


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_unbroken_parties_agree(name):
    report = cr.verify(PROBLEMS[name]())
    assert report.verdict == "agree"
    for solver, solution in list(report.solutions.items())[1:]:
        assert (solution.solver, solution.converged) == (solver, True)
        assert solution.polish <= 0.01
        assert report.raw_gaps[solver] >= 0


@pytest.mark.parametrize("make", NOISE.values(), ids=NOISE)
@pytest.mark.parametrize(
    ("solver", "name"),
    [
        *((solver, name) for solver in ("SCS", "OSQP") for name in ("lad", "exact fit", "tall")),
        *[("CLARABEL", "huber"), ("HIGHS", "quantile"), ("SCIP", "l0"), ("SCIP", "plain l0")],
    ],
)
def test_a_solver_that_returns_nonsense(monkeypatch, solver, name, make):
    corrupt(monkeypatch, solver, make)
    monkeypatch.setattr("cvx_robust.exact.convex._MAX_ROUNDS", 8)
    report = cr.verify(PROBLEMS[name](), ["irls", solver])
    assert report.verdict != "agree"
    assert not report.solutions[solver].converged


@pytest.mark.parametrize("make", NOISE.values(), ids=NOISE)
@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
@pytest.mark.parametrize("options", [{"loss": "fair"}, {"loss": "lp"}, {"scale": "proposal2"}])
def test_nonsense_in_a_conic_twin(monkeypatch, solver, options, make):
    corrupt(monkeypatch, solver, make)
    for module in ("convex", "smooth", "proposal2"):
        monkeypatch.setattr(f"cvx_robust.exact.{module}._MAX_ROUNDS", 3)
    assert cr.fit(X[:, 1:], Y, "m", **options).verify().verdict != "agree"


@pytest.mark.parametrize("make", NOISE.values(), ids=NOISE)
@pytest.mark.parametrize("solver", ["CLARABEL", "OSQP"])
def test_nonsense_under_side_conditions(monkeypatch, solver, make):
    corrupt(monkeypatch, solver, make)
    monkeypatch.setattr("cvx_robust.exact.constrained._MAX_ROUNDS", 5)
    solution = cr.solve(cr.LAD(X, Y), solver, penalty=cp.tv, constraints=lambda c: [c[0] <= 9])
    assert not solution.converged
    assert np.isfinite(solution.coef).all()


@pytest.mark.parametrize("claim", [cp.INFEASIBLE, cp.UNBOUNDED])
def test_a_false_claim_that_there_is_no_optimum(monkeypatch, claim):
    invert = SolvingChain.invert

    def claiming(chain, raw, inverse):
        solution = invert(chain, raw, inverse)
        solution.status = claim if chain.solver.name() == "SCS" else solution.status
        return solution

    monkeypatch.setattr(SolvingChain, "invert", claiming)
    monkeypatch.setattr("cvx_robust.exact.constrained._MAX_ROUNDS", 3)
    solution = cr.solve(cr.LAD(X, Y), "SCS", penalty=lambda c: c[0], constraints=lambda c: c >= 1)
    assert (solution.converged, solution.solver) == (False, "pilot")


@pytest.mark.parametrize(("solver", "limit"), [("SCS", "max_iters"), ("OSQP", "max_iter")])
def test_one_iteration_of_a_solver(solver, limit):
    report = cr.verify(PROBLEMS["huber"](), options={solver: {limit: 1}})
    assert report.verdict == "disagree"
    assert report.solutions[solver].n_iter == 1


@pytest.mark.parametrize(
    ("name", "function", "wrong"),
    [
        ("lad", "lad", lambda real, r, w: formulations.Formula(w @ cp.square(r))),
        ("quantile", "quantile", lambda real, r, w, tau: real(r, w, 0.9 * tau)),
        ("huber", "huber", lambda real, r, w, threshold: real(r, w, 2 * threshold)),
        ("bpdn", "bpdn", lambda real, r, w, lam: real(r, 2 * w, lam / 2)),
        ("l0", "l0", lambda real, r, w, k, *rest: real(r, w, k - 1, *rest)),
    ],
)
def test_a_wrong_cvxpy_formula(monkeypatch, name, function, wrong):
    real = getattr(formulations, function)
    monkeypatch.setattr(formulations, function, lambda *args: wrong(real, *args))
    monkeypatch.setattr("cvx_robust.exact.convex._MAX_ROUNDS", 8)
    assert cr.verify(PROBLEMS[name]()).verdict == "disagree"


def judged(problem):
    """The verdict, and the solvers whose answers are proved."""
    report = cr.verify(problem)
    return report.verdict, {name for name, proof in report.certificates.items() if proof.optimal}


WRONG = {"quantile": lambda: cr.Quantile(X, Y, 0.7), "huber": lambda: cr.Huber(X, Y, 1.4)}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_parameter_on_the_fast_side(monkeypatch, name):
    problem = PROBLEMS[name]()
    wrong = WRONG[name]().term
    monkeypatch.setattr(type(problem), "term", wrong)
    assert judged(problem) == ("disagree", {"SCS", "OSQP"})


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_parameter_on_the_exact_side(monkeypatch, name):
    wrong = formulations.loss_term(WRONG[name]())
    for module in ("coordinates", "program"):
        monkeypatch.setattr(f"cvx_robust.exact.{module}.loss_term", lambda problem: wrong)
    assert judged(PROBLEMS[name]()) == ("disagree", {"irls"})


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_parameter_in_the_checker(monkeypatch, name):
    wrong = checker.loss_of(WRONG[name]())
    monkeypatch.setattr(checker, "loss_of", lambda problem: wrong)
    assert judged(PROBLEMS[name]()) == ("disagree", set())


def test_weights_that_the_fast_side_ignores(monkeypatch):
    real = finishing.Search.newton

    def unweighted(self, Qt, block, *args, **options):
        return real(self, Qt, block._replace(weights=None), *args, **options)

    monkeypatch.setattr(finishing.Search, "newton", unweighted)
    assert judged(PROBLEMS["weighted"]()) == ("disagree", {"SCS", "OSQP"})


def test_weights_that_the_exact_side_ignores(monkeypatch):
    real = coordinates.Coordinates.__init__

    def unweighted(self, problem, *args):
        real(self, cr.LAD(Rows(problem.X, problem.y), None), *args)

    monkeypatch.setattr(coordinates.Coordinates, "__init__", unweighted)
    assert judged(PROBLEMS["weighted"]()) == ("disagree", {"irls"})


@pytest.mark.parametrize("field", ["l1", "l2"])
@pytest.mark.parametrize(
    ("owner", "function", "right"),
    [(penalties.Penalty, "term", {"SCS", "OSQP"}), (coordinates, "_penalty_rows", {"irls"})],
)
def test_a_doubled_penalty_on_one_side(monkeypatch, owner, function, right, field):
    real = getattr(owner, function)
    monkeypatch.setattr(
        owner, function, lambda p: real(p._replace(**{field: 2 * getattr(p, field)}))
    )
    assert judged(PROBLEMS["penalised"]()) == ("disagree", right)


@pytest.mark.parametrize("make", [cr.LAD, lambda X, y: cr.L0(X[:12], y[:12], 2)])
def test_a_raised_rank_cutoff(monkeypatch, make):
    problem = make(X + np.array([0, 0, 1e9]), Y)
    assert cr.verify(problem).verdict == "agree"
    monkeypatch.setattr(whitening, "_COLLINEAR", 1e-7)
    report = cr.verify(problem)
    assert report.solutions["irls"].coef[2] == 0
    assert report.verdict != "agree"
    assert not any(proof.optimal or proof.redundant for proof in report.certificates.values())


@pytest.mark.parametrize("name", ["lad", "huber", "penalised"])
def test_a_fast_side_that_stops_early_and_claims_success(monkeypatch, name):
    real = finishing.Search.answer
    monkeypatch.setattr(
        finishing.Search, "answer", lambda *args: real(*args[:-1], finishing.OPTIMAL)
    )
    report = cr.verify(PROBLEMS[name](), options={"irls": {"max_iter": 1}})
    assert report.solutions["irls"].converged
    assert report.verdict == "disagree"


def test_a_wrong_textbook_formula(monkeypatch):
    monkeypatch.setattr(cr.LAD, "loss", np.square)
    report = cr.verify(cr.LAD(X, Y))
    assert report.verdict != "agree"
    assert not any(each.lower_bound for each in report.certificates.values())
