"""Quantiles that do not cross: the fast side's rounds, and the proof on the whole program."""

from dataclasses import replace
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
    point, n_iter = search_jointly(block, taus, separate, max_iter)
    judge = Judge(joint_program(block, taus), point)
    proof = replace(judge.certificate(judge.best), dual=judge.dual.u.reshape(-1, len(block.y)))
    return JointOptimum(point.x.reshape(separate.shape), proof, n_iter)
