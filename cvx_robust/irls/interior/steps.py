"""The weighted least-squares step of a program, by whichever factorisation suits its structure.

For weights D, wanted residuals g, and an imbalance e, each step solves

    du = D·(g − A·dx),    Aᵀdu + e = ridge·dx,

which is (AᵀDA + ridge)·dx = AᵀDg + e. The tiny ridge settles directions that no row sees.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from cvx_robust.numerics import banded
from cvx_robust.numerics.arrays import EPS, Floats, Indices, Matrix
from cvx_robust.numerics.grams import DenseGram, SparseSystem, add_to_lower, add_weighted
from cvx_robust.numerics.stacks import Stack
from cvx_robust.numerics.whitening import whiten

SHIFT = 8 * EPS  # of the diagonal: what covers the rounding of a Gram matrix


class Move(NamedTuple):
    """dx, du, and the change A·dx of the fitted values."""

    x: Floats
    u: Floats
    fitted: Floats


class Step:
    """A matrix A with its latest factorisation."""

    stiffest = 1e10  # the ratio to a typical weight that the factorisation can tell apart

    def __init__(self, A: Stack) -> None:
        self.A = A

    def factorise(self, weights: Floats, ridge: Floats) -> None:
        """Take D from `weights`."""
        self.weights = weights
        self._factorise(ridge)

    def _factorise(self, ridge: Floats) -> None:
        raise NotImplementedError

    def inverse_times(self, right: Floats) -> Floats:
        """(AᵀDA + ridge)⁻¹ times a vector, or times each row of a matrix."""
        raise NotImplementedError

    def sandwich(self, E: Floats) -> Floats:
        """The lower triangle of E·(AᵀDA + ridge)⁻¹·Eᵀ."""
        return self.inverse_times(E) @ E.T

    def solve(self, g: Floats, u: Floats | float, cost: Floats) -> Move:
        """The step for the imbalance Aᵀu − cost."""
        pull = self.weights * g
        pull += u
        dx = self.inverse_times(self.A.moments(pull) - cost)
        fitted = self.A @ dx
        du = np.subtract(g, fitted, out=pull)
        du *= self.weights
        return Move(dx, du, fitted)


class DenseStep(Step):
    """Cholesky's factorisation of the whole Gram matrix, by LAPACK."""

    def __init__(self, A: Stack) -> None:
        super().__init__(A)
        self.gram = DenseGram(A.top)

    def _factorise(self, ridge: Floats) -> None:
        A, D = self.A, self.weights
        gram = self.gram.lower(D[: A.split])
        if (B := A.bottom) is not None:
            add_to_lower(B.indptr, B.indices, B.data, D[A.split :], gram)
        self.factor = cholesky(gram, ridge)

    def inverse_times(self, right: Floats) -> Floats:
        return dpotrs(self.factor, right.T)[0].T if right.size else right


class BandedStep(Step):
    """Givens rotations of rows that each span few columns, once these are put in `order`.

    They never form AᵀDA, and so keep twice the digits: enough for long polynomial pieces.
    """

    stiffest = 1e22

    def __init__(self, A: Stack, order: Indices | None = None) -> None:
        super().__init__(A)
        self.order = order
        self.band = banded.Band(A.as_sparse() if order is None else A.as_sparse()[:, order])

    def _factorise(self, ridge: Floats) -> None:
        self.band.factorise(self.weights, ridge if self.order is None else ridge[self.order])

    def inverse_times(self, right: Floats) -> Floats:
        if self.order is None:
            return self.band.solve(right)
        solved = np.empty(right.shape)
        solved[..., self.order] = self.band.solve(right[..., self.order])
        return solved

    def sandwich(self, E: Floats) -> Floats:
        half = self.band.half_solve(E if self.order is None else E[:, self.order])
        return half @ half.T


class SparseStep(Step):
    """An LDLᵀ factorisation by QDLDL, whose ordering is found once.

    The `long` rows E would fill the Gram matrix H of the others, so they keep their own du:

        H·dx − Eᵀdu = b,    E·dx + du/D = g.
    """

    def __init__(self, A: Stack, long: Indices) -> None:
        import qdldl

        super().__init__(A)
        self.long, self.system = long, SparseSystem(A.as_sparse(), long)
        self.solver = qdldl.Solver(self.system.pattern(), upper=True)

    def _factorise(self, ridge: Floats) -> None:
        self.solver.update(self.system.weighted(self.weights, 8 * SHIFT, ridge), upper=True)

    def inverse_times(self, right: Floats) -> Floats:
        if right.ndim > 1:
            return np.array([self.inverse_times(row) for row in right])
        return self.solver.solve(np.append(right, np.zeros(len(self.long))))[: len(right)]

    def solve(self, g: Floats, u: Floats | float, cost: Floats) -> Move:
        pull = self.weights * g
        pull[self.long] = 0.0
        right = np.append(self.A.moments(pull + u) - cost, g[self.long])
        solved = self.solver.solve(right)
        fitted = self.A @ (dx := solved[: len(cost)])
        du = self.weights * (g - fitted)
        du[self.long] = -solved[len(cost) :]
        return Move(dx, du, fitted)


class LongRowsStep(Step):
    """A sparse step for the bottom of A. The few dense rows E on top keep their own du:

    (D⁻¹ + E·H⁻¹·Eᵀ)·du = g − E·H⁻¹·b,    dx = H⁻¹·(b + Eᵀdu),

    where H and b are the matrix and the right side of the other rows.
    """

    def __init__(self, A: Stack, inner: Step) -> None:
        super().__init__(A)
        self.inner, self.E = inner, np.ascontiguousarray(A.top)
        self.squares = self.E**2

    def _factorise(self, ridge: Floats) -> None:
        own, others = np.split(self.weights, [len(self.E)])
        self.inner.factorise(others, ridge + SHIFT * (own @ self.squares))
        self.factor = cholesky(self.inner.sandwich(self.E), 1 / own)

    def solve(self, g: Floats, u: Floats | float, cost: Floats) -> Move:
        k, inner = len(self.E), self.inner
        pull = np.zeros(len(g)) + u
        pull[k:] += inner.weights * g[k:]
        right = self.A.moments(pull) - cost
        own = dpotrs(self.factor, g[:k] - self.E @ inner.inverse_times(right))[0]
        dx = inner.inverse_times(right + own @ self.E)
        fitted = self.A @ dx
        return Move(dx, np.append(own, inner.weights * (g[k:] - fitted[k:])), fitted)


class LongColumnsStep(Step):
    """A sparse step absorbs all but a few dense columns X, which leaves a small dense one.

    That is the theorem of Frisch, Waugh and Lovell. Z holds the coefficients of X on the others.
    """

    def __init__(self, A: Stack, long: Indices, short: Indices, inner: Step) -> None:
        super().__init__(A)
        self.long, self.short, self.inner = long, short, inner
        self.X, self.S = A.as_sparse()[:, long].toarray(order="F"), inner.A
        self.squares, self.rest = Stack(A.top, A.as_sparse().power(2)), np.empty_like(self.X)

    def _factorise(self, ridge: Floats) -> None:
        D, columns = self.weights, self.X.T
        ridge = ridge + SHIFT * self.squares.moments(D)
        self.inner.factorise(D, ridge[self.short])
        self.Z = self.inner.inverse_times(np.array([self.S.moments(D * x) for x in columns]))
        for x, z, out in zip(columns, self.Z, self.rest.T, strict=True):
            np.subtract(x, self.S @ z, out=out)
        gram = add_weighted(self.rest, D, np.zeros((len(columns),) * 2))
        self.factor = cholesky(add_weighted(self.Z.T, ridge[self.short], gram), ridge[self.long])

    def inverse_times(self, right: Floats) -> Floats:
        solved, short = np.empty(right.shape), right[..., self.short]
        own = dpotrs(self.factor, (right[..., self.long] - short @ self.Z.T).T)[0].T
        solved[..., self.long] = own
        solved[..., self.short] = self.inner.inverse_times(short) - own @ self.Z
        return solved


class WhitenedStep(Step):
    """Whitens the weighted rows afresh each time: slow, but right however the columns cancel."""

    stiffest = 1e16

    def __init__(self, A: Stack) -> None:
        super().__init__(A)
        self.rows = A.as_dense()

    def _factorise(self, ridge: Floats) -> None:
        basis, Qt = whiten(self.rows, self.weights)
        self.T, self.inner = basis.T, DenseStep(Stack(Qt.T))
        self.inner.factorise(self.weights, np.zeros(len(Qt)))

    def solve(self, g: Floats, u: Floats | float, cost: Floats) -> Move:
        move = self.inner.solve(g, u, cost @ self.T)
        return move._replace(x=self.T @ move.x)


def cholesky(gram: Matrix, ridge: Floats) -> Floats:
    """The factor of a lower triangle plus the ridge, shifted until rounding lets it be definite."""
    diagonal, shift = gram.ravel()[:: len(gram) + 1], SHIFT
    diagonal += ridge
    while shift < 1:
        diagonal *= 1 + shift
        factor, failed = dpotrf(gram.T, clean=False)
        if not failed:
            return factor
        shift *= 30
    return np.full(gram.shape, np.nan)
