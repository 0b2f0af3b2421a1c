"""What solvers and certificates return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cvx_robust.data.messages import warn
from cvx_robust.numerics.arrays import Floats
from cvx_robust.problems.status import Status


class Iterate(NamedTuple):
    """One step of the textbook iteration."""

    coef: Floats
    objective: float


class Answer(NamedTuple):
    """What a solver hands to `solve`, which completes it to a `Solution`."""

    coef: Floats
    status: Status
    n_iter: int
    collinear: tuple[tuple[int, ...], ...] = ()
    residuals: Floats | None = None
    history: tuple[Iterate, ...] = ()
    polish: float | None = None
    lower_bound: float | None = None
    raw_coef: Floats | None = None
    author: str | None = None  # who found `coef`, if the solver that was asked did not
    side_cost: float = 0.0  # the value of the user's own penalty
    fragile: bool = False  # the design lost rank or digits, so the status needs a certificate
    detail: str = ""  # what went wrong, where the status alone does not say
    duals: tuple[Floats, ...] = ()  # of the user's own constraints, in CVXPY's signs
    slopes: Floats | None = None  # u for each row, from a solver that has checked it
    fallback: str = ""  # why the default solver was not the fast side

    @property
    def converged(self) -> bool:
        """Whether the optimality conditions were checked, and hold."""
        return self.status is Status.CONVERGED

    @property
    def message(self) -> str:
        """The status in words."""
        return self.detail or self.status.value

    def solution(
        self, objective: float, residuals: Floats, delta: Floats | None, solver: str, seconds: float
    ) -> "Solution":
        """The answer, completed by what the original data give for it."""
        return Solution(
            self.coef,
            objective,
            residuals,
            delta,
            self.converged,
            self.n_iter,
            seconds,
            self.author or solver,
            self.message,
            self.history,
            self.polish,
            self.lower_bound,
            self.raw_coef,
            self.status,
            self.duals,
            self.fallback,
        )


PILOT = "pilot"  # the author of an answer for which a CVXPY solver gave no point


@dataclass(slots=True, eq=False)
class Solution:
    """One solver's answer to a problem.

    Attributes
    ----------
    coef : array of shape (p,)
    objective : float
        Computed from `coef` and the original data.
    residuals : array of shape (N,)
        y − X·coef.
    delta : array of shape (N,), or None
        The outlier vector of BPDN and L0.
    converged : bool
        Whether the optimality conditions were checked, and hold. For L0 by "irls" that is a local
        optimum; "bnb" and "SCIP" prove the global one.
    n_iter : int
    seconds : float
    solver : str
        Who found `coef`. It is "pilot", the exact side's rough start, if a solver gave no point.
    status : str
        "converged", or why not.
    history : tuple of Iterate
        Each step's `coef` and `objective`, with ``accelerate=False``.
    polish : float or None
        How far our finishing moved a CVXPY solver's fit, in robust scales: at most 0.01.
    raw_coef : array of shape (p,), or None
        That solver's own last point, before the finishing.
    lower_bound : float or None
        What an exact L0 solver proved about the optimum, also when its time ran out.
    ending : Status
        The kind of `status`, for code to test.
    duals : tuple of arrays
        One for each of the user's own constraints, in CVXPY's signs.
    fallback : str
        What kept the model off the fast side, such as the name of an atom. Otherwise empty.

    For a `cvxpy.Problem`, `coef` holds the entries of its variables in the order of
    `model.variables()`, each in C order, and `residuals` is empty.
    """

    coef: Floats
    objective: float
    residuals: Floats = field(repr=False)
    delta: Floats | None = field(repr=False)
    converged: bool
    n_iter: int
    seconds: float
    solver: str
    status: str
    history: tuple[Iterate, ...] = field(default=(), repr=False)
    polish: float | None = field(default=None, repr=False)
    lower_bound: float | None = field(default=None, repr=False)
    raw_coef: Floats | None = field(default=None, repr=False)
    ending: Status = field(default=Status.CONVERGED, repr=False)
    duals: tuple[Floats, ...] = field(default=(), repr=False)
    fallback: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class Certificate:
    """The evidence on whether some coefficients are optimal. `print` shows it in words.

    Attributes
    ----------
    status : "optimal", "suboptimal" or "unproved"
        "suboptimal" is proved too. "unproved" means that a limit or rounding stopped the proof.
    objective : float
    lower_bound : float
        No coefficients have a smaller objective. Where a model is maximised, none have a larger.
    gap : float
        objective − lower_bound, summed row by row so that huge outliers cannot swamp it.
    tolerance : float
        The largest gap that counts as optimal.
    relative_gap : float
        gap/objective, where a row over 1,000 robust scales from the optimum counts as one scale.
    distance : float
        The largest difference in fitted values from the best coefficients found, in robust scales.
    reason : str
        Why the status is not "optimal", and what to do about it. Otherwise empty.
    violation : float
        How far the coefficients lie outside their bounds, or break a constraint.
    redundant : tuple of int
        The columns that are combinations of others, to their last digits. The proof leaves them
        out.
    dual : array of shape (N,), or None
        The dual point of a convex problem: one value per row of data.
    """

    status: Literal["optimal", "suboptimal", "unproved"]
    objective: float
    lower_bound: float
    gap: float
    tolerance: float
    relative_gap: float
    distance: float
    reason: str = ""
    violation: float = 0.0
    redundant: tuple[int, ...] = ()
    dual: Floats | None = field(default=None, repr=False)
    is_maximised: bool = field(default=False, repr=False)
    is_clipped: bool = field(default=False, repr=False)  # judged after clipping to the bounds

    @property
    def optimal(self) -> bool:
        """Whether the coefficients are proved optimal."""
        return self.status == "optimal"

    @property
    def clipping(self) -> str:
        """The `violation` in words, or nothing."""
        words = f"judged after clipping to the bounds, which it missed by {self.violation:.2g}"
        return words if self.is_clipped else ""

    @property
    def redundancy(self) -> str:
        """The `redundant` columns in words, or nothing."""
        listed = ", ".join(map(str, self.redundant))
        return f"the proof leaves out as redundant: column {listed}" if listed else ""

    def __str__(self) -> str:
        side = "upper" if self.is_maximised else "lower"
        figures = (
            f"objective {self.objective:.10g}, {side} bound {self.lower_bound:.10g}",
            f"gap {self.gap:.2g}, tolerance {self.tolerance:.2g}, "
            f"relative gap {self.relative_gap:.2g}, distance {self.distance:.2g} robust scales",
        )
        heading = f"{self.status}: {self.reason}" if self.reason else self.status
        return "\n  ".join(filter(None, [heading, *figures, self.clipping, self.redundancy]))


class CollinearityWarning(UserWarning):
    """Columns of X depend on each other, so the coefficients are not unique."""


class ConvergenceWarning(UserWarning):
    """An iteration stopped before it converged."""


def warn_collinear(groups: Sequence[Sequence[int]], names: Sequence[str] | None = None) -> None:
    """Name the columns that depend on each other."""
    labels = [[repr(names[j]) if names else str(j) for j in group] for group in groups[:5]]
    labels = [[*each[:10], "…", each[-1]] if len(each) > 20 else each for each in labels]
    causes = [
        f"columns {', '.join(group)} are collinear" if group[1:] else f"column {group[0]} is zero"
        for group in labels
    ]
    more = f" (and {len(groups) - 5} more)" if len(groups) > 5 else ""
    warn(
        f"{'; '.join(causes)}{more}: the fitted values are right, "
        "but the coefficients are not unique",
        CollinearityWarning,
    )
