"""Each structure gets its factorisation, and each factorisation solves the same equations."""

import numpy as np
import pytest
from scipy import sparse

from cvx_robust.irls.interior import steps
from cvx_robust.irls.interior.structure import step_for
from cvx_robust.numerics.stacks import Stack

N = 400
rng = np.random.default_rng(0)
EYE = sparse.eye_array(N, format="csr")
CHAIN = sparse.vstack([EYE, EYE[2:] - 2 * EYE[1:-1] + EYE[:-2]], format="csr")
TREE = sparse.vstack([EYE, EYE[1:] - EYE[rng.integers(np.arange(1, N))]], format="csr")
NONE = np.empty((0, N))

STRUCTURES = {
    "dense": (Stack(rng.normal(size=(500, 70))), steps.DenseStep),
    "dense over sparse": (Stack(rng.normal(size=(300, N)), CHAIN), steps.DenseStep),
    "filled": (
        Stack(NONE, sparse.random_array((3000, N), density=0.02, random_state=rng, format="csr")),
        steps.DenseStep,
    ),
    "band": (Stack(NONE, CHAIN), steps.BandedStep),
    "shuffled band": (Stack(NONE, CHAIN[:, rng.permutation(N)]), steps.BandedStep),
    "tree": (Stack(NONE, TREE), steps.SparseStep),
    "long rows on a band": (Stack(rng.normal(size=(9, N)), CHAIN), steps.LongRowsStep),
    "long rows on a tree": (Stack(rng.normal(size=(9, N)), TREE), steps.LongRowsStep),
    "long columns": (
        Stack(np.empty((0, N + 3)), sparse.hstack([rng.normal(size=(798, 3)), CHAIN]).tocsr()),
        steps.LongColumnsStep,
    ),
}


def check(step):
    A, draw = step.A.as_dense(), np.random.default_rng(1)
    g, u = draw.normal(size=(2, len(A)))
    cost, ridge = draw.normal(size=A.shape[1]), np.full(A.shape[1], 1e-13)
    weights = draw.lognormal(size=len(A))
    for changed in (0, 20, 20, len(A)):  # rows of a steady weight are summed once
        weights = np.append(draw.lognormal(size=changed), weights[changed:])
        step.factorise(weights, ridge)
        move = step.solve(g, u, cost)
        dx = np.linalg.solve(A.T * weights @ A, A.T @ (weights * g + u) - cost)
        np.testing.assert_allclose(move.x, dx, atol=1e-9)
        np.testing.assert_allclose(move.fitted, A @ dx, atol=1e-9)
        np.testing.assert_allclose(move.u, weights * (g - A @ dx), atol=1e-8)


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_structure_picks_a_step_that_solves_the_normal_equations(name):
    A, kind = STRUCTURES[name]
    step = step_for(A)
    assert type(step) is kind
    check(step)


def test_the_whitened_step():
    check(steps.WhitenedStep(Stack(rng.normal(size=(50, 4)) + 5)))
