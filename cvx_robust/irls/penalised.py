"""Penalties and bounds as extra rows, which Newton's method treats like rows of data."""

import numpy as np

from cvx_robust.data.rows import stack_rows
from cvx_robust.numerics.arrays import EPS, Floats, Matrix, is_sparse
from cvx_robust.problems.penalties import Penalty
from cvx_robust.problems.terms import Term

NO_PENALTY = np.empty((5, 0))


def table_of(term: Term) -> Floats:
    """The target, weight, low, high and softness of each row, as `newton` takes them."""
    weight = np.full(len(term.target), term.weight)
    return np.array([term.target, weight, term.low, term.high, term.softness])


def appended(Qt: Matrix, term: Term) -> Matrix:
    """The transposed design with the term's rows last."""
    return stack_rows([Qt.T, term.A]).T if is_sparse(Qt) else np.hstack([Qt, term.A.T.copy()])


def snapped(coef: Floats, penalty: Penalty, scaled: Term, b: Floats, noise: float) -> Floats:
    """`coef` with exact zeros and bounds wherever the `scaled` term has them but for rounding."""
    tolerance = 16 * EPS * np.sqrt(len(b) * (b @ b)) + noise
    reached = (scaled.softness == 0) & (np.abs(scaled.target - scaled.A @ b) <= tolerance)
    term = penalty.term()
    coef[term.A.columns[reached]] = term.target[reached]
    return coef.clip(penalty.low, penalty.high)
