"""Quantiles that do not cross: the fast side's rounds, and the proof on the whole program."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cvx_robust.certificates.program_yardstick import Judge
from cvx_robust.data.rows import Block
from cvx_robust.irls.interior.search import Search
from cvx_robust.irls.noncrossing import Rounds
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.noncrossing import joint_program
from cvx_robust.problems.program import Point
from cvx_robust.problems.results import Certificate

_STARTS = 3  # each from the last one's point, whose rounding it mends
_WIDENINGS, _WIDER = 5, 3.0  # of a model that has no optimum, as its rows may be too few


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
    program, x, n_iter = joint_program(block, taus), separate.ravel(), 0
    for _ in range(_STARTS):
        rounds, widenings, is_done = Rounds(program, x), 0, False
        while not is_done and n_iter != max_iter:
            search = rounds.search(max_iter and max_iter - n_iter)
            is_last = rounds.near >= rounds.n or widenings == _WIDENINGS
            point, is_optimal = _optimum(search, is_last)
            n_iter += search.n_iter
            if is_optimal or is_last:
                is_done = rounds.advance(point) or not is_optimal
            else:
                rounds.near, widenings = _WIDER * rounds.near, widenings + 1
        judge = Judge(program, rounds.point())
        x, certificate = judge.best.x, judge.certificate(judge.best)
        if certificate.optimal or n_iter == max_iter:
            break
    certificate = replace(certificate, dual=judge.dual.u.reshape(-1, len(block.y)))
    return JointOptimum(x.reshape(separate.shape), certificate, n_iter)


def _optimum(search: Search, is_last: bool) -> tuple[Point, bool]:
    """A model's proved optimum, or else the last point that was tried."""
    for point in search.all_points() if is_last else search.first_points():
        judge = Judge(search.program, point)
        if judge.certificate(judge.best).optimal:
            return point, True
    return point, False
