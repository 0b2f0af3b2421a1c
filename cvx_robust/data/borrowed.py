"""Rows whose large arrays still belong to the caller, who may change them."""

from cvx_robust.data.rows import Rows
from cvx_robust.data.validation import check_finite
from cvx_robust.numerics.arrays import Matrix


class BorrowedRows(Rows):
    """`Rows` with a digest of each array that was too large to copy."""

    def __init__(
        self, X: Matrix, y: Matrix, weights: Matrix | None, digests: dict[str, int]
    ) -> None:
        super().__init__(X, y, weights)
        self.digests = digests

    def with_response(self, y: Matrix) -> Rows:
        if y is self.y:
            return self
        digests = {name: digest for name, digest in self.digests.items() if name != "y"}
        return BorrowedRows(self.X, y, self.weights, digests)

    def require_unchanged(self) -> None:
        for name, digest in self.digests.items():
            try:
                unchanged = check_finite(getattr(self, name), name) == digest
            except ValueError:
                unchanged = False
            if not unchanged:
                raise ValueError(
                    f"{name} was changed after the problem was made. An array this large is not "
                    f"copied: make a new problem, or give it {name}.copy()"
                )
