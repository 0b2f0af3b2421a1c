"""The optimisation problems: validated, immutable data with an objective."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from cvx_robust.data import validation
from cvx_robust.data.borrowed import BorrowedRows
from cvx_robust.data.messages import Keyword, Message
from cvx_robust.data.rows import Block, Rows
from cvx_robust.data.validation import coefficients, number_in, whole_number
from cvx_robust.numerics.arrays import MAX_COLUMNS, Floats, Indices, Matrix, is_dask, is_sparse
from cvx_robust.problems.penalties import Penalty, Side, checked_penalty, checked_side
from cvx_robust.problems.terms import Term

LASSO = Message(". To select among many columns, add a lasso penalty with ", Keyword("l1", "="))


class Problem:
    """What all problems share. X is used as given: no intercept is added.

    Small arrays are copied. One of over 250,000 entries is held as a read-only view, to spare its
    memory. If it is changed later, the problem raises a ValueError at its next use.
    """

    rows: Rows
    penalty: Penalty | None = None
    side: Side | None = None
    columns: Any = None  # their names, if X was a frame
    _parameter: str | None = None

    @classmethod
    def _hold(cls, X: Any, y: Any, weights: Any) -> Rows:
        return X if isinstance(X, Rows) else checked_rows(X, y, weights)

    def _set(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def _with(self, **fields: Any) -> Self:
        other = copy.copy(self)
        other._set(**fields)
        return other

    def _default(self) -> float:
        """The parameter that was left out. Choosing it takes a solver: see `tuning.defaults`."""
        raise TypeError(f"this {type(self).__name__} needs its {self._parameter}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"problems are immutable: make a new one to change {name}")

    @property
    def X(self) -> Matrix:
        """The design, of shape (N, p)."""
        return self.rows.X

    @property
    def y(self) -> Floats:
        """The response."""
        return self.rows.y

    @property
    def weights(self) -> Floats | None:
        """What multiplies each row's loss, or None."""
        return self.rows.weights

    @property
    def parameters(self) -> dict[str, float]:
        """The problem's own parameter (tau, threshold, lam or k), given or chosen."""
        return {self._parameter: getattr(self, self._parameter)} if self._parameter else {}

    def with_response(self, y: Floats) -> Self:
        """The same problem for another response, which the caller has validated."""
        return self.with_rows(self.rows.with_response(y))

    def with_rows(self, rows: Rows) -> Self:
        """The same problem on other rows, which the caller has validated."""
        return self._with(rows=rows)

    def with_parameter(self, value: float) -> Self:
        """The same problem at another tau, threshold, lam or k."""
        other = self._with()
        other._hold_parameter(value)
        return other

    def _hold_parameter(self, value: Any) -> None:
        raise NotImplementedError

    def with_penalty(self, penalty: Penalty | None) -> Self:
        """The same problem with another penalty and bounds, which the caller has validated."""
        return self._with(penalty=penalty)

    def on_columns(self, columns: Indices) -> Self:
        """The same problem where all other coefficients are zero."""
        penalty = self.penalty and Penalty(*(field[columns] for field in self.penalty))
        return self.with_rows(self.rows.with_columns(self.X[:, columns])).with_penalty(penalty)

    def with_side(self, side: Side | None) -> Self:
        """The same problem with these side conditions too."""
        if side is None:
            return self
        return self._with(side=side if self.side is None else self.side.joined(side))

    def within_bounds(self, coef: Floats) -> Floats:
        """The nearest coefficients that keep to the bounds."""
        return coef if self.penalty is None else coef.clip(self.penalty.low, self.penalty.high)

    def objective(self, coef: Any) -> float:
        """The objective at `coef`, with the best outlier vector where there is one.

        It includes any `penalty`. Whether `constraints` hold is for `certify` to say.
        """
        coef = coefficients(coef, require_problem(self).rows.p)
        total = self.objective_from(self.rows.residuals(coef), coef)
        return total if self.side is None else total + self.side.value(coef)

    def objective_from(self, residuals: Floats, coef: Floats) -> float:
        """The objective without side conditions, from the residuals of `coef`."""
        raise NotImplementedError

    def delta(self, residuals: Floats) -> Floats | None:
        """The outlier vector δ that is best for these residuals, if the problem has one."""
        return None

    def __repr__(self) -> str:
        shown = "".join(f", {name}={value:.6g}" for name, value in self.parameters.items())
        return f"{type(self).__name__}({self.rows.n}×{self.rows.p}{shown})"


class ConvexProblem(Problem):
    """Σ weight·loss(r) + Σ l1·|coef| + ½ Σ l2·coef² within bounds, where r = y − X·coef."""

    loss: Callable[[Floats], Floats]  # of each residual, by the textbook formula

    @property
    def term(self) -> Term:
        """The loss as the fast side states it. No proof rests on it, nor does `objective`.

        Newton's widths suit a range of u that is 2 wide. The rows' weights multiply the term's.
        """
        raise NotImplementedError

    def with_scale(self, factor: float) -> Self:
        """The same problem for noise that is so many times as large: any threshold follows it."""
        return self

    def with_l1(self, factor: float) -> Self:
        """The same problem with its l1 multiplied."""
        assert self.penalty is not None
        l1 = self.penalty.l1  # one number for all columns stays one, however long a path is
        l1 = factor * l1 if l1.strides[0] else np.broadcast_to(factor * l1[0], l1.shape)
        return self.with_penalty(self.penalty._replace(l1=l1))

    def _hold_data(
        self, X: Any, y: Any, weights: Any, l1_l2_bounds: tuple, constraints_penalty: tuple
    ) -> None:
        rows, side = self._hold(X, y, weights), checked_side(*constraints_penalty)
        penalty = checked_penalty(rows.p, *l1_l2_bounds)
        require_rows(rows, 0 if side else rows.p if penalty is None else penalty.n_free(), LASSO)
        self._set(rows=rows, penalty=penalty, side=side, columns=getattr(X, "columns", None))

    def objective_from(self, residuals: Floats, coef: Floats) -> float:
        total = sum(self.rows.map(partial(_total_loss, self.loss), residuals))
        return total if self.penalty is None else total + self.penalty.value(coef)


class _ThresholdProblem(ConvexProblem):
    """Huber's loss, at the threshold that is the problem's parameter."""

    _parameter: str

    @property
    def term(self) -> Term:
        threshold = getattr(self, self._parameter)
        return Term(self.rows.X, self.rows.y, -1.0, 1.0, threshold, threshold)

    def with_scale(self, factor: float) -> Self:
        return self.with_parameter(factor * getattr(self, self._parameter))

    def _hold_parameter(self, value: float | None) -> None:
        value = number_in(self._default() if value is None else value, self._parameter)
        self._set(**{self._parameter: value}, loss=partial(_huber_loss, value))


def _pinball_loss(tau: float, r: Floats) -> Floats:
    return r * (tau - (r < 0))


def _huber_loss(threshold: float, r: Floats) -> Floats:
    size = np.abs(r)
    inner = np.minimum(size, threshold)
    return inner * (size - inner / 2)


def _total_loss(loss: Callable[[Floats], Floats], block: Block, residuals: Floats) -> float:
    losses = loss(residuals)
    return float(np.add.reduce(losses if block.weights is None else losses * block.weights))


class LAD(ConvexProblem):
    """Least absolute deviations: minimise Σ |r|, where r = y − X·coef.

    Parameters
    ----------
    X : array of shape (N, p)
        A NumPy, SciPy sparse or Dask array, used as given: no intercept is added.
    y : array of shape (N,)
    weights : array of shape (N,), optional
        Each multiplies its row's loss.
    l1, l2 : float or array of shape (p,), optional
        Add Σ l1·|coef| + ½ Σ l2·coef² to the objective.
    bounds : (low, high), optional
        Each a number, one number per coefficient, or None for no bound.
    constraints, penalty : function of the CVXPY variable `coef`, optional
        They return a list of convex constraints, and a convex term to add to the objective.

    Examples
    --------
    >>> LAD([[1.0], [1.0], [1.0]], [1.0, 2.0, 10.0]).objective([2.0])
    9.0
    """

    loss = np.abs

    def __init__(
        self,
        X: Any,
        y: Any,
        weights: Any = None,
        *,
        l1: Any = None,
        l2: Any = None,
        bounds: Any = None,
        constraints: Any = None,
        penalty: Any = None,
    ) -> None:
        self._hold_data(X, y, weights, (l1, l2, bounds), (constraints, penalty))

    @property
    def term(self) -> Term:
        return Term(self.rows.X, self.rows.y, -1.0, 1.0, 0.0, 1.0)


class Quantile(ConvexProblem):
    """Quantile regression: minimise Σ r·(tau − [r < 0]).

    `tau` lies strictly between 0 and 1. The other parameters are those of `LAD`.

    Examples
    --------
    >>> Quantile([[1.0], [1.0]], [0.0, 4.0], tau=0.75).objective([0.0])
    3.0
    """

    tau: float
    _parameter = "tau"

    def __init__(
        self,
        X: Any,
        y: Any,
        tau: float = 0.5,
        weights: Any = None,
        *,
        l1: Any = None,
        l2: Any = None,
        bounds: Any = None,
        constraints: Any = None,
        penalty: Any = None,
    ) -> None:
        self._hold_parameter(tau)
        self._hold_data(X, y, weights, (l1, l2, bounds), (constraints, penalty))

    def _hold_parameter(self, value: float) -> None:
        tau = number_in(value, "tau", 0.0, 1.0)
        self._set(tau=tau, loss=partial(_pinball_loss, tau))

    @property
    def term(self) -> Term:
        return Term(self.rows.X, self.rows.y, 2 * self.tau - 2, 2 * self.tau, 0.0, 0.5)


class Huber(_ThresholdProblem):
    """Minimise the sum of r²/2 inside the threshold t, and t·|r| − t²/2 outside."""

    threshold: float
    is_least_squares = False
    _parameter = "threshold"

    def __init__(
        self,
        X: Any,
        y: Any,
        threshold: float | None = None,
        weights: Any = None,
        *,
        l1: Any = None,
        l2: Any = None,
        bounds: Any = None,
        constraints: Any = None,
        penalty: Any = None,
    ) -> None:
        self._hold_data(X, y, weights, (l1, l2, bounds), (constraints, penalty))
        self._hold_parameter(threshold)


class BPDN(_ThresholdProblem):
    """Minimise ½‖r − δ‖² + lam·‖δ‖₁ over coef and δ, which leaves Huber's loss at `lam`."""

    lam: float
    _parameter = "lam"

    def __init__(
        self,
        X: Any,
        y: Any,
        lam: float | None = None,
        weights: Any = None,
        *,
        l1: Any = None,
        l2: Any = None,
        bounds: Any = None,
        constraints: Any = None,
        penalty: Any = None,
    ) -> None:
        self._hold_data(X, y, weights, (l1, l2, bounds), (constraints, penalty))
        self._hold_parameter(lam)

    def delta(self, residuals: Floats) -> Floats:
        return residuals - residuals.clip(-self.lam, self.lam)


class L0(Problem):
    """Least trimmed squares: minimise ‖r − δ‖² with at most k nonzero δ (Schuster, eq. 5)."""

    k: int
    _parameter = "k"

    def __init__(self, X: Any, y: Any, k: int | None = None, weights: Any = None) -> None:
        rows = self._hold(X, y, weights)
        require_dense(rows, "L0")
        require_rows(rows, rows.p)
        self._set(rows=rows, columns=getattr(X, "columns", None))
        self._hold_parameter(k)

    def _hold_parameter(self, value: int | None) -> None:
        rows, k = self.rows, whole_number(self._default() if value is None else value, "k", 0)
        most = rows.n_weighted - rows.p
        if k > most:
            raise ValueError(
                Message(
                    Keyword("k", " = "),
                    f"{k} leaves too few rows: with {rows.n_weighted} rows and {rows.p} "
                    f"coefficients, k can be at most {most}",
                )
            )
        self._set(k=k)

    def kept(self, residuals: Floats) -> Matrix:
        """A mask of the N − k rows of smallest weighted squared residual."""
        sizes = np.abs(residuals) * (1.0 if self.weights is None else np.sqrt(self.weights))
        kept = np.ones(len(sizes), dtype=bool)
        if self.k:
            kept[np.argpartition(sizes, -self.k)[-self.k :]] = False
        return kept

    def objective_from(self, residuals: Floats, coef: Floats) -> float:
        inliers = np.where(self.kept(residuals), residuals, 0.0)
        return float(inliers @ (inliers if self.weights is None else inliers * self.weights))

    def delta(self, residuals: Floats) -> Floats:
        return np.where(self.kept(residuals), 0.0, residuals)


def least_squares(rows: Rows, **penalty: Any) -> Huber:
    """½ Σ weight·r², as Huber's loss with a threshold far beyond any residual."""
    largest = max(rows.map(lambda block: np.abs(block.y).max(initial=0.0)))
    problem = Huber(rows, None, 1e12 * (float(largest) or 1.0), **penalty)
    problem._set(is_least_squares=True)
    return problem


def checked_rows(X: Any, y: Any, weights: Any = None) -> Rows:
    """Validate users' arrays and hold them read-only."""
    if is_dask(X) or is_dask(y):
        from cvx_robust.dask.rows import DaskRows

        return DaskRows.checked(X, y, weights)
    X = validation.design_matrix(X)
    y = validation.row_vector(y, "y", X.shape[0])
    if weights is not None:
        weights = validation.row_vector(weights, "weights", X.shape[0])
    digests = validation.check_rows(X, y, weights)
    return BorrowedRows(X, y, weights, digests) if digests else Rows(X, y, weights)


def require_rows(rows: Rows, n_coef: int, remedy: str = "") -> None:
    """Refuse data with fewer rows than coefficients to determine, or too many of those."""
    if n_coef > MAX_COLUMNS and not is_sparse(rows.X):
        limit = f"a dense X may have {MAX_COLUMNS:,} columns without a penalty, not {n_coef:,}"
        raise ValueError(Message(limit, remedy))
    if rows.n_weighted < max(n_coef, 1):
        kind = "rows" if rows.n_weighted == rows.n else "rows of nonzero weight"
        cause = f"too few rows: {rows.n_weighted} {kind} for {rows.p} coefficients"
        raise ValueError(Message(cause, remedy if rows.n_weighted else ""))


def require_dense(rows: Rows, what: str) -> None:
    """Refuse sparse and Dask designs, rather than make them dense unasked."""
    if rows.is_dask or is_sparse(rows.X):
        kind, remedy = ("Dask", ".compute()") if rows.is_dask else ("sparse", ".toarray()")
        raise ValueError(
            Message(what, f" is not supported on {kind} data: call {remedy} if it fits in memory")
        )


def is_model(problem: Any) -> bool:
    """Whether this is a `cvxpy.Problem`, judged without importing CVXPY."""
    return hasattr(problem, "get_problem_data")


def require_problem(problem: Any) -> Problem:
    """Refuse anything but a problem whose data are as they were given."""
    if not isinstance(problem, Problem):
        kind = type(problem).__name__
        raise ValueError(f"expected a problem (LAD, Quantile, Huber, BPDN or L0), not a {kind}")
    problem.rows.require_unchanged()
    return problem
