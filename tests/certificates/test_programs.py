"""The checker of programs, on points and rays that are known by hand."""

import numpy as np
import pytest

from cvx_robust.certificates import programs
from cvx_robust.certificates.program_yardstick import Judge
from cvx_robust.problems.program import Point, Program
from cvx_robust.problems.terms import Term

ONE = np.ones((1, 1))


def limited_median(outlier):
    """Σ|y − x| with x ≤ 1.5, whose optimum is 1.5 with u = (−1, 1, 1, −1)."""
    data = Term(np.ones((3, 1)), np.array([1.0, 2.0, outlier]), -1.0, 1.0, 0.0)
    return Program.of([data, Term(ONE, np.array([1.5]), -np.inf, 0.0, 0.0)], np.zeros(1))


def judged(program, x, u, at=None):
    judge = Judge(program, Point(np.array([x]), np.array(u, dtype=float)))
    return judge.certificate(judge.best if at is None else programs.primal(program, np.array([at])))


@pytest.mark.parametrize("outlier", [3.0, 1e30])
def test_gaps_are_exact_beside_any_outlier(outlier):
    program, u = limited_median(outlier), [-1, 1, 1, -1]
    assert judged(program, 1.5, u).optimal
    near = judged(program, 1.5, u, at=1.4999)
    assert (near.status, near.gap) == ("suboptimal", pytest.approx(1e-4))
    assert judged(program, 1.5, u, at=1.50001).violation == pytest.approx(1e-5)


@pytest.mark.parametrize("u", [[-1, 1, 1, 0], [-1, 1, 1, -1 + 1e-12], [-3, 1, 1, 1], [np.nan] * 4])
def test_an_unbalanced_point_proves_nothing(u):
    certificate = judged(limited_median(3.0), 1.5, u)
    assert (certificate.status, certificate.lower_bound) == ("unproved", -np.inf)


def between(low, high, cost=0.0):
    terms = Term(ONE, np.array([low]), 0.0, np.inf, 0.0), Term(ONE, np.array([high]), -np.inf, 0, 0)
    return Program.of(terms, np.array([cost]))


@pytest.mark.parametrize(
    ("limits", "ray", "expected"),
    [
        ((2, 1), [1, -1], True),
        ((1, 1), [1, -1], False),
        ((1, 2), [-1, 1], False),
        ((2, 1), [1, -1 + 1e-12], False),
    ],
)
def test_rays_of_farkas(limits, ray, expected):
    assert programs.is_infeasible(between(*limits), np.zeros(1), np.array(ray, float)) is expected


@pytest.mark.parametrize(("cost", "expected"), [(-3.01, True), (-3.0, False), (1.0, False)])
def test_a_cost_must_fall_faster_than_the_losses_rise(cost, expected):
    program = Program(limited_median(3.0).take(np.arange(3)).rows, np.array([cost]))
    assert programs.is_descent(program, np.ones(1)) is expected
    assert not programs.is_descent(between(0, 1, cost), np.ones(1))


def test_a_wrong_unit_does_not_excuse_an_imbalance():
    # |x₀| + |3 − x₁| at x = 0, where u = (0, 1) leaves x₁ out of balance.
    program = Program.of([Term(np.eye(2), np.array([0.0, 3.0]), -1.0, 1.0, 0.0)], np.zeros(2))
    program.units = program.units._replace(columns=np.array([1.0, 1e-20]))
    assert not programs.is_balanced(program, programs.dual(program, np.array([0, 1.0])), 1.0, 3.0)
