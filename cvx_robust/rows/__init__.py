"""Validated rows of data, and the passes through which large fits touch them."""

from typing import Any

from cvx_robust import validation
from cvx_robust.arrays import is_lazy
from cvx_robust.rows.borrowed import BorrowedRows
from cvx_robust.rows.memory import Rows

__all__ = ["Rows", "checked_rows"]


def checked_rows(X: Any, y: Any, weights: Any = None) -> Rows:
    """Validate users' arrays and hold them read-only."""
    if is_lazy(X) or is_lazy(y):
        from cvx_robust.rows.lazy import LazyRows

        return LazyRows.checked(X, y, weights)
    X = validation.design_matrix(X)
    y = validation.row_vector(y, "y", X.shape[0])
    if weights is not None:
        weights = validation.row_vector(weights, "weights", X.shape[0])
    digests = validation.check_rows(X, y, weights)
    return BorrowedRows(X, y, weights, digests) if digests else Rows(X, y, weights)
