"""How a solve can end."""

from enum import StrEnum

from cvx_robust.data.messages import Keyword, Message


class Status(StrEnum):
    """Each value is what users read, with the remedy. An answer's `detail` may say more."""

    CONVERGED = "converged"
    GIVEN = "given"  # someone's candidate, which no solver of ours has touched
    NOT_CONVERGED = "not converged"
    ITERATION_LIMIT = Message("iteration limit reached: raise ", Keyword("max_iter"))
    TIME_LIMIT = Message("time limit reached: raise ", Keyword("time_limit"))
    NODE_LIMIT = "node limit reached: raise max_nodes"
    PRECISION_LIMIT = "precision limit reached: rounding hides whether a better fit exists"
    NOT_REDUNDANT = "a column was left out that is not a combination of the others"
    NO_VALID_BOUND = "no valid big-M bound is known, so this is only a candidate: try solver='bnb'"
    REMOTE_ROWS = "rows lie far out in X, so this is only a candidate: try solver='bnb'"
    FAILED = "the solver ended at a point that fails the optimality check: try another solver"
    UNCERTIFIED = "the solver's own check passed, but the certificate's did not"

    def __new__(cls, text: str) -> "Status":
        member = str.__new__(cls, text)
        member._value_ = text  # StrEnum would strip a Message of its parts
        return member

    @property
    def is_candidate(self) -> bool:
        """Whether the solver finished, but on a model that need not hold the optimum."""
        return self in (Status.NO_VALID_BOUND, Status.REMOTE_ROWS)
