"""The program that is read from a model has the model's value at any point."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from cvx_robust.certificates.programs import primal
from cvx_robust.modelling.reading import Reading
from cvx_robust.problems.impossible import Unreadable

rng = np.random.default_rng(0)
A, B, w = rng.normal(size=(5, 4)), rng.normal(size=(3, 2)), rng.random(4)
WIDE = rng.normal(size=(2, 12))
CHAIN = sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(599, 600))
x, M, s, long = cp.Variable(4), cp.Variable((4, 3)), cp.Variable(), cp.Variable(600)

AFFINE = {
    "product": A @ x - 1,
    "row product": x @ A.T,
    "sparse product": sparse.csr_array(A) @ x,
    "left": A @ M,
    "right": M @ B,
    "sparse right": M @ sparse.csr_array(B),
    "long sums": WIDE @ cp.reshape(long[:36], (12, 3), order="F"),
    "slices": M[1:, ::2].T,
    "fancy": x[[3, 3, 0]] + M[np.array([True, False, True, True]), 1],
    "axis": cp.sum(M, axis=0) + cp.sum(M[:3], axis=1) / 4,
    "broadcast": cp.multiply(M, w[:, None]) + s,
    "stacks": cp.vstack([cp.hstack([x[:2], s]), M[0], np.ones(3)]),
    "differences": cp.diff(M, 2, axis=0),
    "short sum": cp.cumsum(M, axis=1),
    "long sum": cp.cumsum(cp.reshape(long, (200, 3), order="C"), axis=0),
    "diagonal": cp.diag(x) + cp.trace(M[:3]) + cp.kron(np.ones((2, 4)), M[:2, :1]),
    "convolution": cp.convolve([1.0, 2.0, 3.0], x),
    "parameter": cp.Parameter((5, 4), value=A) @ x + cp.Parameter(value=2.0) * s,
}
CONVEX = {
    "pinball": cp.sum(cp.maximum(0.3 * (A @ x), -0.7 * (A @ x))),
    "insensitive": cp.sum(cp.pos(cp.abs(A @ x) - 0.5)),
    "overlapping": cp.sum(cp.pos(cp.abs(A @ x) + 0.5)),
    "three pieces": w @ cp.maximum(x, -2 * x, s),
    "base with a helper": cp.sum(cp.maximum(cp.norm1(M), x)),
    "concave": -cp.min(cp.minimum(x, 1)) + cp.sum(cp.neg(M)),
    "reductions": cp.sum(cp.max(cp.abs(M), axis=1)) + cp.norm(M[0], "inf") + cp.tv(long),
    "huber": w @ cp.huber(x, 0.4) + cp.sum(cp.huber(cp.pos(M), 0.2)),
    "squares": cp.sum_squares(cp.pos(cp.abs(M) - 0.3)) + cp.square(cp.norm1(x)),
    "quotient": cp.quad_over_lin(x, 3.0) + cp.sum(cp.square(cp.maximum(x, 0.5))),
    "singular form": cp.quad_form(x - 1, cp.psd_wrap(A[:2].T @ A[:2])),
    "sparse form": cp.quad_form(long, CHAIN.T @ CHAIN, assume_PSD=True),
    "linear": w @ x + 3,
}
WEIGHED = {
    name: cp.sum(cp.multiply(rng.random(each.shape), cp.abs(each - 0.1)))
    for name, each in AFFINE.items()
}


@pytest.mark.parametrize("name", [*WEIGHED, *CONVEX])
def test_the_program_costs_what_cvxpy_says(name):
    cost = (WEIGHED | CONVEX)[name]
    reading, draw = Reading(cost.variables(), cost, []), np.random.default_rng(1)
    for _ in range(3):
        for variable in cost.variables():
            variable.value = draw.normal(size=variable.shape)
        point = primal(reading.program, reading.unknowns())
        assert point.objective == pytest.approx(cost.value, rel=1e-11)
        assert reading.program.violations(point.r).max(initial=0) < 1e-12


@pytest.mark.parametrize("name", ["pinball", "insensitive", "huber", "singular form"])
def test_common_losses_need_no_helper(name):
    assert not Reading(CONVEX[name].variables(), CONVEX[name], []).helpers


@pytest.mark.parametrize(
    ("cost", "constraints", "cause"),
    [
        (cp.norm(x), [], "norm2"),
        (cp.log_sum_exp(x), [], "log_sum_exp"),
        (cp.sum(cp.power(x, 4)), [], "power"),
        (cp.sum(x), [cp.sum_squares(x) <= 1], "square inside a constraint"),
        (cp.max(cp.huber(x)), [], "huber inside"),
        (cp.sum(x), [cp.SOC(x[0], x[1:])], "SOC"),
    ],
)
def test_other_atoms_are_named(cost, constraints, cause):
    with pytest.raises(Unreadable, match=cause):
        Reading([x], cost, constraints)
