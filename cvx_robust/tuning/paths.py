"""`path`: one problem solved over a grid of its parameter, and a choice among the solutions."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvx_robust.certificates import conic
from cvx_robust.data import validation
from cvx_robust.data.messages import warn
from cvx_robust.data.rows import Rows
from cvx_robust.estimators.fitting import fit_rows
from cvx_robust.estimators.thresholding import SKIP, threshold_rule
from cvx_robust.numerics.arrays import Floats, Indices, Mask, is_sparse
from cvx_robust.numerics.threads import threads_for
from cvx_robust.problems import scales
from cvx_robust.problems.formulations import (
    L0,
    ConvexProblem,
    Huber,
    Problem,
    Quantile,
    least_squares,
    require_problem,
    require_rows,
)
from cvx_robust.problems.penalties import checked_penalty, checked_side
from cvx_robust.problems.results import Answer, ConvergenceWarning, Solution, warn_collinear
from cvx_robust.solving.claims import confirmed
from cvx_robust.solving.continuation import Continuation
from cvx_robust.solving.fast import has_columns_to_spare, solve_fast, suits_working_set
from cvx_robust.solving.remedies import remote_factors
from cvx_robust.solving.solve import Plan, answer_to, completed
from cvx_robust.solving.thresholds import default_threshold, is_wide, least_scale, penalty_keywords
from cvx_robust.tables import Table, Tabular

_GRID = 40  # about this many values make a default grid
_SHOWN = 5  # coefficients in the table
_L1_GRID, _WIDE_SPAN, _TALL_SPAN = 100, 0.05, 0.001  # values, and the last over the first
_NO_CHOICE = {
    "tau": "each one estimates another quantile",
    "l1": "choose one by cross-validation, with l1='cv' in fit",
}


class Reference(NamedTuple):
    """Least squares on the rows within `cutoff` scales of it: what the choices are judged by."""

    coef: Floats
    residuals: Floats
    scale: float
    cutoff: float

    @property
    def flagged(self) -> Mask:
        return np.abs(self.residuals) > self.cutoff * self.scale


class Path(Tabular):
    """The solutions of one problem over its parameter. `path[i]` is the i-th `Solution`.

    Attributes
    ----------
    parameter : "lam", "threshold", "k", "tau" or "l1"
    values : array of shape (M,)
        In rising order.
    coef : array of shape (M, p)
    objective, converged, n_iter : arrays of shape (M,)
    n_outliers : array of shape (M,)
        The rows beyond lam or the threshold, the k trimmed rows, or the rows under a quantile.
    n_nonzero : array of shape (M,)
        The number of coefficients that are not zero.
    names : list of str
        Those of the columns, if X was a frame.
    criterion : array of shape (M,), or None for tau and l1
        What `best` minimises; see `path`.
    seconds : float
    """

    def __init__(
        self,
        parameter: str,
        values: Floats,
        problems: Sequence[Any],
        answers: Sequence[Answer],
        solver: str,
        seconds: float,
        reference: Reference | None,
    ) -> None:
        self.problems, self.solver, self.seconds = problems, solver, seconds
        self.parameter, self.values, self._reference = parameter, values, reference
        self.coef = np.array([answer.coef for answer in answers])
        self._answers = [a._replace(coef=coef) for a, coef in zip(answers, self.coef, strict=True)]
        self.n_nonzero = np.count_nonzero(self.coef, axis=1)
        self.converged = np.array([answer.converged for answer in answers])
        self.n_iter = np.array([answer.n_iter for answer in answers])
        self.objective, counts, criterion = np.array([self._judge(i) for i in range(len(self))]).T
        self.n_outliers = counts.astype(np.intp)
        self.criterion = None if reference is None else criterion

    def __len__(self) -> int:
        return len(self.problems)

    def __getitem__(self, index: int) -> Solution:
        require_problem(self.problems[index])
        return self._solution(index)

    @cached_property
    def names(self) -> list[str]:
        given = self.problems[0].columns
        return (
            [f"coef[{j}]" for j in range(self.coef.shape[1])]
            if given is None
            else [*map(str, given)]
        )

    @cached_property
    def columns(self) -> Indices:
        """The columns to show first. Along l1, they are those that enter, in that order."""
        if self.parameter != "l1":
            return np.arange(self.coef.shape[1])
        entered = np.flatnonzero(self.coef.any(axis=0))
        sizes = np.abs(self.coef[::-1, entered])
        first = np.argmax(sizes > 0, axis=0)
        return entered[np.lexsort([-sizes[first, np.arange(len(entered))], first])]

    def _solution(self, index: int) -> Solution:
        problem, seconds = self.problems[index], self.seconds / len(self)
        return completed(problem, self._answers[index], self.solver, seconds)

    @property
    def best_index(self) -> int:
        """The place of the chosen value. Of equally good ones it is the smallest."""
        if self.criterion is None:
            raise ValueError(f"{self.parameter} has no best value: {_NO_CHOICE[self.parameter]}")
        usable = self.converged | ~self.converged.any()
        return int(np.argmin(np.where(usable, self.criterion, np.inf)))

    @property
    def best_value(self) -> float:
        """The lam, threshold or k chosen from the data."""
        return self.values[self.best_index].item()

    @property
    def best(self) -> Solution:
        """The solution at `best_value`."""
        return self[self.best_index]

    @property
    def outliers(self) -> Indices:
        """The rows with a nonzero δ at `best_value`; for Huber, those that the reference drops."""
        problem, reference = self.problems[self.best_index], self._reference
        if isinstance(problem, Huber) and reference is not None:
            return np.flatnonzero(reference.flagged & (problem.rows.whole().row_weights() > 0))
        return np.flatnonzero(_flagged(problem, self.best.residuals))

    @cached_property
    def entry(self) -> Floats:
        """For each row, the largest lam or the smallest k at which it is an outlier, or NaN.

        A lam or threshold is interpolated between the values, as the path is piecewise linear.
        """
        if self.criterion is None:
            raise ValueError(f"rows do not become outliers along {self.parameter}")
        rows, by_k = self.problems[0].rows, self.parameter == "k"
        entry, before = np.full(rows.n, np.nan), None
        for i in range(len(self))[:: 1 if by_k else -1]:
            r, value = rows.residuals(self.coef[i]), self.values[i]
            new = _flagged(self.problems[i], r) & np.isnan(entry)
            if by_k or before is None:
                entry[new] = value if by_k else np.abs(r[new])
            else:
                excess, last = np.abs(r[new]) - value, self.values[i + 1]
                room = last - np.sign(r[new]) * before[new]
                entry[new] = value + (last - value) * excess / (excess + room)
            before = r
        return entry

    @property
    def order(self) -> Indices:
        """The rows in the order in which they become outliers, as lam falls or k rises."""
        order = np.argsort(self.entry if self.parameter == "k" else -self.entry, kind="stable")
        return order[: np.count_nonzero(~np.isnan(self.entry))]

    def plot(self, ax: Any = None, kind: str | None = None) -> Any:
        """Draw the path; `cvx_robust.plots.paths.plot_path` lists the kinds."""
        from cvx_robust.plots.paths import plot_path

        return plot_path(self, ax, kind)

    def report(self) -> Table:
        rows, chosen = self.problems[0].rows, self.criterion is not None
        counted = {"tau": "rows under", "threshold": "rows beyond", "l1": "nonzero"}
        header = [self.parameter, "objective", counted.get(self.parameter, "outliers")]
        counts = self.n_nonzero if self.parameter == "l1" else self.n_outliers
        columns, shown = [self.values, self.objective, counts], self.columns[:_SHOWN]
        if self.criterion is not None:
            header, columns = [*header, "criterion"], [*columns, self.criterion]
        header += [self.names[j] for j in shown]
        cells = [
            [f"{x:.6g}" for x in row] for row in zip(*columns, *self.coef.T[shown], strict=True)
        ]
        notes = [f"{rest} more coefficients are in .coef"] if (rest := rows.p - len(shown)) else []
        for i in np.flatnonzero(~self.converged).tolist():
            notes.append(f"NOT CONVERGED at {cells[i][0]}: {self._answers[i].message}")
        if chosen:
            cells[self.best_index][0] += " *"
            first = ", ".join(map(str, self.order[:12])) or "none"
            notes += [f"first rows to become outliers: {first}", "* chosen from the data"]
        name = type(self.problems[0]).__name__
        title = f"Path of {name}({rows.n}×{rows.p}) over {self.parameter}, by {self.solver}"
        return Table([title], header, cells, notes)

    def _judge(self, index: int) -> tuple[float, int, float]:
        problem, solution, reference = self.problems[index], self._solution(index), self._reference
        rows, flagged = problem.rows, _flagged(problem, solution.residuals)
        if reference is None:
            return solution.objective, flagged.sum(), np.nan
        weights = rows.whole().row_weights() * (rows.n_observations / rows.total_weight)
        # A wide fit can follow the outliers at no cost on the other rows, so there all rows count.
        wide = problem.penalty is not None and is_wide(rows)
        if wide or isinstance(problem, Huber):
            apart = rows.X @ (solution.coef - reference.coef) / reference.scale
            terms = apart if wide else np.where(reference.flagged, 0.0, apart)
        else:
            r = solution.residuals if isinstance(problem, L0) else reference.residuals
            terms = np.where(flagged, reference.cutoff, r / reference.scale)
        return solution.objective, flagged.sum(), weights @ terms.clip(-1e140, 1e140) ** 2


def path(
    problem: Problem,
    values: Any = None,
    solver: str | None = None,
    *,
    over: str | None = None,
    **options: Any,
) -> Path:
    """Solve a problem for many values of its parameter, and choose one from the data.

    The choice rests on a reference fit, least squares on the rows within c scales s of it, where c
    is the threshold of "ht". For lam and k it is the value whose outliers minimise
    Σ (r/s)² over the other rows + c²·(their number). For Huber's threshold, and under a penalty
    with N < 2p, it is the value whose fitted values are nearest to the reference's.

    Parameters
    ----------
    problem : BPDN, Huber, L0, Quantile or, over l1, LAD
        Its own lam, threshold, k or tau is ignored. Its weights and all else are kept.
    values : array, optional
        By default, lam and threshold run from a quarter of a scale to where no row is an outlier,
        k from 0 to well past the number of outliers, and tau from 0.05 to 0.95. 100 values of l1
        run from the least that gives zeros to a twentieth of that, or with N ≥ p a thousandth.
    solver : str, optional
        "irls" and "bnb" start each value from the last. A CVXPY solver compiles one model for all.
    over : str, optional
        "l1" varies the lasso in place of the problem's own parameter. An l1 for each column keeps
        its ratios, and the values stand for the largest.
    **options
        Those of `solve`, `constraints` and `penalty` included.

    Examples
    --------
    >>> import cvx_robust as cr
    >>> x = np.arange(30.0)
    >>> X, y = np.column_stack([np.ones(30), x]), 1 + 2 * x + np.sin(7 * x)
    >>> y[[4, 20]] += [15, -40]
    >>> cr.path(cr.BPDN(X, y)).order[:2]
    array([20,  4])
    >>> cr.path(cr.L0(X, y)).best_value
    2
    """
    own = list(require_problem(problem).parameters)
    if over is None and not own:
        raise ValueError("LAD has no parameter to vary: use over='l1', Quantile, Huber, BPDN or L0")
    valid = [*own, "l1"] if isinstance(problem, ConvexProblem) else own
    over = validation.one_of(own[0] if over is None else over, "over", valid)
    if problem.rows.is_dask:
        raise ValueError("path is not supported on Dask data: call solve for each value")
    side = checked_side(options.pop("constraints", None), options.pop("penalty", None))
    problem = problem.with_side(side)
    plan = Plan.of(problem, solver, True, options)
    if values is not None:
        values = np.unique(validation.float_array(values, "values"))
        if not len(values):
            raise ValueError("values is empty: give at least one, or leave it out")
    reference = None if over in _NO_CHOICE else _reference(problem)
    if over == "l1":
        values, problems = _along_l1(problem, values)
    else:
        values = _grid(problem, reference) if values is None else values
        problems = [problem.with_parameter(value) for value in values.tolist()]
        values = np.array([each.parameters[over] for each in problems])
    began, way = time.perf_counter(), -1 if over == "l1" else 1  # a lasso starts from its zeros
    with threads_for(problem.rows.n, problem.rows.p):
        answers = _solve_all(problems[::way], plan, shares_penalty=over != "l1")[::way]
    seconds = time.perf_counter() - began
    found = Path(over, values, problems, answers, plan.solver, seconds, reference)
    if answers[0].collinear:
        warn_collinear(answers[0].collinear)
    if not found.converged.all():
        failed = np.flatnonzero(~found.converged)
        message = f"{len(failed)} of {len(found)} values failed: {answers[failed[0]].message}"
        warn(f"{plan.solver}: {message}", ConvergenceWarning)
    return found


def _along_l1(problem: Any, values: Floats | None) -> tuple[Floats, list[Any]]:
    """The values and their problems."""
    from cvx_robust.solving.lasso_grid import least_zeroing_factor

    rows, given = problem.rows, penalty_keywords(problem.penalty)
    if not np.any(given.get("l1", 0.0)):
        problem = problem.with_penalty(
            checked_penalty(rows.p, 1.0, given.get("l2"), given.get("bounds"))
        )
    problem = problem.with_l1(1 / problem.penalty.l1.max())
    if values is None:
        top = least_zeroing_factor(problem) or 1.0
        values = top * np.geomspace(_WIDE_SPAN if rows.n < rows.p else _TALL_SPAN, 1, _L1_GRID)
    elif not 0 <= values[0] <= values[-1] < np.inf:
        raise ValueError("values of l1 must be finite and not negative")
    problems = [problem.with_l1(value) for value in values]
    require_rows(rows, 0 if problem.side else problems[0].penalty.n_free(), ", at an l1 of 0")
    return values, problems


def _solve_all(problems: list[Any], plan: Plan, shares_penalty: bool) -> list[Answer]:
    """The answers, without their residuals, which would take M×N numbers."""
    is_ours = plan.solver in ("irls", "bnb")
    if is_ours and set(plan.options) <= {"max_iter"} and all(map(suits_working_set, problems)):
        solver = Continuation(plan.options.get("max_iter"))
        return [solver.solve(problem)._replace(slopes=None) for problem in problems]
    is_one_model = shares_penalty and not has_columns_to_spare(problems[0])
    if not is_ours and is_one_model and remote_factors(problems[0]) is None:
        from cvx_robust.exact import solve_exact_path

        found = solve_exact_path(problems, plan.solver, referee=conic, **plan.options)
        pairs = zip(problems, found, strict=True)
        checked = (a if p.side else confirmed(p, a, plan.solver) for p, a in pairs)
        return [answer._replace(residuals=None) for answer in checked]
    answers: list[Answer] = []
    for problem in problems:
        answers.append(answer_to(problem, plan)[0]._replace(residuals=None))
        if is_ours:
            plan.options["start"] = answers[-1].coef
    return answers


def _flagged(problem: Any, r: Floats) -> Mask:
    if isinstance(problem, L0):
        flagged = ~problem.kept(r)
    elif isinstance(problem, Quantile):
        flagged = r < -1e-12 * np.abs(problem.y)
    else:
        low, high, softness = problem.term.dual_range
        flagged = (r < softness * low) | (r > softness * high)
    return flagged if problem.weights is None else flagged & (problem.weights > 0)


def _reference(problem: Problem) -> Reference:
    """Hard thresholding, which for penalised or sparse problems starts from a Huber fit."""
    rows, penalty, n = problem.rows, penalty_keywords(problem.penalty), problem.rows.n_observations
    if not penalty and not is_sparse(rows.X) and n > rows.p:
        fit = fit_rows(rows, "ht")
        return Reference(fit.coef, fit.residuals, fit.scale or 16 * fit.rounding, fit.cutoff)
    start = Huber(rows, None, default_threshold(rows, penalty=problem.penalty), **penalty)
    coef, kept, scale = solve_fast(start).coef, None, 0.0
    floor = least_scale(rows) + 1e-150
    for _ in range(20):
        r, free = rows.residuals(coef), min(int(np.count_nonzero(coef)), int(n / 2))
        loss, rule = threshold_rule(SKIP, n, free, rows.total_weight / n, False)
        scale = max(scales.estimate(rule, r, rows.weights, scale), floor)
        reference = Reference(coef, r, scale, loss.c)
        last, kept = kept, np.flatnonzero(~reference.flagged)
        inliers = Rows(*rows.whole().take(kept))
        if np.array_equal(last, kept) or (inliers.n_weighted < rows.p and n > rows.p):  # type: ignore[arg-type]
            break
        coef = solve_fast(least_squares(inliers, **penalty), start=coef).coef
    return reference


def _grid(problem: Problem, reference: Reference | None) -> Any:
    rows = problem.rows
    if reference is None:
        return np.arange(1, 20) / 20
    if isinstance(problem, L0):
        count = np.count_nonzero(reference.flagged & (rows.whole().row_weights() > 0))
        most = max(min((rows.n_weighted - rows.p) // 2, 2 * count + 10), count)
        spread = np.linspace(0, most, most + 1 if most <= _GRID else _GRID // 2).round()
        near = count + np.arange(-5, 6)
        grid = np.union1d(spread, near[(near >= 0) & (near <= most)]).astype(np.intp)
        return grid[grid <= rows.n_weighted - rows.p]
    plain = solve_fast(least_squares(rows, **penalty_keywords(problem.penalty))).coef
    sizes = np.abs(rows.residuals(plain))[rows.whole().row_weights() > 0]
    top = max(1.01 * sizes.max(), reference.scale)
    # The choice falls within a few scales, so most values go there, however gross the outliers.
    bend = min(top, 2 * reference.cutoff * reference.scale)
    fine = np.geomspace(reference.scale / 4, bend, _GRID * 3 // 4)
    return np.union1d(fine, np.geomspace(bend, top, _GRID // 4 + 1)[1:] if top > bend else [])
