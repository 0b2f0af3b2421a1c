"""Objectives against their formulas, and the errors of bad input."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from support.random_problems import clean_data

import cvx_robust as cr

X, Y = clean_data(30, 3)
WEIGHTS = np.random.default_rng(1).random(30)
COEF = np.array([0.3, -1.0, 2.0])


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def test_objectives_are_their_formulas():
    r = Y - X @ COEF
    huber = np.where(abs(r) <= 2, r**2 / 2, 2 * abs(r) - 2)
    bpdn = cr.BPDN(X, Y, 2.0, WEIGHTS)
    delta = bpdn.delta(r)
    expected = {
        cr.LAD(X, Y, WEIGHTS): WEIGHTS @ abs(r),
        cr.Quantile(X, Y, 0.9, WEIGHTS): WEIGHTS @ (r * (0.9 - (r < 0))),
        cr.Huber(X, Y, 2.0, WEIGHTS): WEIGHTS @ huber,
        bpdn: WEIGHTS @ ((r - delta) ** 2 / 2 + 2 * abs(delta)),
        cr.L0(X, Y, 4, WEIGHTS): np.sort(WEIGHTS * r**2)[:-4].sum(),
        cr.LAD(X, Y, l1=[0, 1, 2], l2=3): abs(r).sum() + 5 + 1.5 * COEF @ COEF,
        cr.LAD(X, Y, bounds=(0, None)): np.inf,
    }
    for problem, value in expected.items():
        assert problem.objective(COEF) == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: cr.LAD(changed(X, (4, 2), np.nan), Y), r"X .*NaN.* row 4, column 2"),
        (lambda: cr.LAD(sparse.csr_array(changed(X, (4, 2), np.inf)), Y), "infinite.*row 4, col"),
        (lambda: cr.LAD(X, changed(Y, 7, -np.inf)), "y has an infinite value in row 7"),
        (lambda: cr.LAD(X, changed(Y, 7, 1e300)), "past the limit"),
        (lambda: cr.LAD(X, Y * 1e-200), "all of y is under the limit"),
        (lambda: cr.fit(X, Y, intercept="no"), "True or False"),
        (lambda: cr.LAD(X, np.ma.masked_less(Y, 0)), "missing"),
        (lambda: cr.LAD(X, Y, changed(WEIGHTS, 3, -1)), "negative.*row 3"),
        (lambda: cr.LAD(X, Y, 0 * WEIGHTS), "too few rows"),
        (lambda: cr.LAD(X, Y[1:]), "shape"),
        (lambda: cr.LAD(X, Y, WEIGHTS[1:]), "weights has shape"),
        (lambda: cr.LAD(Y, Y), "two-dimensional"),
        (lambda: cr.LAD(X[:2], Y[:2]), "too few rows"),
        (lambda: cr.LAD(X[:0], Y[:0]), "too few rows"),
        (lambda: cr.LAD(X + 1j, Y), "real numbers"),
        (lambda: cr.LAD([["a"]], [1]), "real numbers"),
        (lambda: cr.Quantile(X, Y, 1), "tau"),
        (lambda: cr.Quantile(X, Y, np.nan), "tau"),
        (lambda: cr.Huber(X, Y, 0), "threshold"),
        (lambda: cr.BPDN(X, Y, np.inf), "lam"),
        (lambda: cr.L0(X, Y, 28), "at most 27"),
        (lambda: cr.L0(X, Y, -1), "k must"),
        (lambda: cr.L0(X, Y, 2.5), "k must"),
        (lambda: cr.L0(sparse.csr_array(X), Y, 2), "sparse"),
        (lambda: cr.LAD(X, Y, l1=-1), "l1"),
        (lambda: cr.LAD(X, Y, l2=[1, 2]), "one per coefficient"),
        (lambda: cr.LAD(X, Y, bounds=(1, 0)), "no value"),
        (lambda: cr.LAD(X, Y).objective([1, 2]), "3 columns"),
        (lambda: cr.solve(cr.LAD(X, Y), "bnb"), "L0 only"),
        (lambda: cr.solve(cr.LAD(X, Y), maxiter=3), "max_iter"),
        (lambda: cr.solve(cr.LAD(X, Y), "nonesuch"), "SCS"),
        (lambda: cr.solve(X), "expected a problem"),
        (lambda: cr.certify(cr.LAD(X, Y), [1, np.nan, 2]), "NaN"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_problems_are_immutable_and_leave_the_callers_arrays_alone():
    design, response = X.copy(), Y.copy()
    problem = cr.Huber(design, response)
    before = problem.objective(COEF)
    cr.solve(problem)
    assert (design == X).all()
    design[:], response[:] = 0, 0
    assert pickle.loads(pickle.dumps(problem)).objective(COEF) == before
    with pytest.raises(AttributeError):
        problem.threshold = 1.0
    with pytest.raises(ValueError, match="read-only"):
        problem.y[0] = 1.0


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_default_parameters_follow_the_noise_and_the_outliers(unit):
    design, y = clean_data(400, 3, share=0)
    y[:40] = 1e30
    assert cr.Huber(design, y * unit).threshold == pytest.approx(1.5 * unit, rel=0.2)
    assert cr.BPDN(design, y * unit).lam == cr.Huber(design, y * unit).threshold
    assert cr.L0(design, y * unit).k in (40, 41)


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: np.multiply(X, 10, out=X),
        lambda X, y: np.negative(X, out=X),
        lambda X, y: X.__setitem__((777, 1), np.nan),
        lambda X, y: y.__setitem__(5, np.nextafter(y[5], 0)),
        lambda X, y: y.sort(),
    ],
)
def test_a_large_array_that_changes_later_is_refused(change):
    design, y = clean_data(260_000, 2)
    problem = cr.Huber(design, y, 1.0)
    coef = cr.solve(problem).coef
    change(design, y)
    for use in (cr.solve, cr.verify, cr.path, cr.to_cvxpy, lambda p: cr.certify(p, coef)):
        with pytest.raises(ValueError, match="was changed after the problem was made"):
            use(problem)


def test_another_response_keeps_the_guard_on_a_large_design():
    design, y = clean_data(260_000, 2)
    twin = cr.Huber(design, y, 1.0).with_response(2 * y)
    y[0] += 1  # which the twin does not use
    assert cr.solve(twin).converged
    design *= 10
    with pytest.raises(ValueError, match="X was changed after the problem was made"):
        cr.solve(twin)
