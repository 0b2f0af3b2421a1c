"""Quantiles that do not cross: the fast side's rounds, and the proof on the whole program."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cvx_robust.certificates.program_yardstick import Judge
from cvx_robust.data.rows import Block
from cvx_robust.irls.noncrossing import search_jointly
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.noncrossing import joint_program
from cvx_robust.problems.results import Certificate


class JointOptimum(NamedTuple):
    """The coefficients, of shape (T, p), and their certificate on all rows and all orders."""

    coef: Floats
    certificate: Certificate
    n_iter: int


@np.errstate(all="ignore")  # a run that diverges overflows, and its points fail
def solve_noncrossing(
    block: Block, taus: Floats, separate: Floats, max_iter: int | None = None
) -> JointOptimum:
    """The joint optimum for rising `taus`, from their `separate` fits. Weights are positive."""
    program = joint_program(block, taus)
    point, n_iter = search_jointly(block, taus, separate, max_iter)
    judge = Judge(program, point)
    coef, proof = point.x.reshape(separate.shape), judge.certificate(judge.best)
    if not proof.optimal and len(judge.broken(judge.best)):
        coef = _in_order(block.X, coef.copy())
        judge = Judge(program, point._replace(x=coef.ravel()))
        proof = judge.certificate(judge.best)
    proof = replace(proof, dual=judge.dual.u.reshape(-1, len(block.y)))
    return JointOptimum(coef, proof, n_iter)


def _in_order(X: Floats, coef: Floats) -> Floats:
    """From the middle outwards, move each quantile that crosses its neighbour.

    It moves along a positive column, such as the intercept's, or else becomes that neighbour.
    """
    middle, positive = (len(coef) - 1) // 2, np.flatnonzero(X.min(axis=0) > 0)
    for inner, k in *pairwise(range(middle, len(coef))), *pairwise(range(middle, -1, -1)):
        falls = (k - inner) * (X @ (coef[inner] - coef[k]))
        if falls.max() > 0 and len(positive):
            coef[k, positive[0]] += (k - inner) * (falls / X[:, positive[0]]).max()
        elif falls.max() > 0:
            coef[k] = coef[inner]
    return coef
