"""The errors of a model that has no optimum, each with a checked ray; and of one that is conic."""

from collections.abc import Sequence
from typing import Any

_LONGEST = 60  # characters: a longer constraint mostly spells out its data
_MOST_NAMED = 8


class InfeasibleError(ValueError):
    """No point meets all constraints. `constraints` lists those that are in conflict."""

    def __init__(self, conflict: Sequence[tuple[str, Any]] = ()) -> None:
        super().__init__(conflict)
        self.names = [name for name, _ in conflict]
        self.constraints = [constraint for _, constraint in conflict if constraint is not None]

    def __str__(self) -> str:
        return f"the model is infeasible: nothing meets {_listed(self.names) or 'its constraints'}"


class UnboundedError(ValueError):
    """The objective improves for ever along a ray, which moves the variables named in `moving`."""

    def __init__(self, moving: Sequence[str] = ()) -> None:
        super().__init__(moving)
        self.moving = list(moving)

    def __str__(self) -> str:
        ray = f"a ray in {_listed(self.moving)}" if self.moving else "a ray"
        return f"the model is unbounded: its objective improves for ever along {ray}"


class Unreadable(ValueError):
    """A model is no sum of terms, because of what the argument names."""

    def __str__(self) -> str:
        return f"the fast side does not take {self.args[0]}"


def name_of(position: int, constraint: Any) -> str:
    """A constraint's place in its list, and its text if that is short."""
    text = str(constraint)
    is_short = len(text) <= _LONGEST and "\n" not in text
    return f"constraint {position} ({text})" if is_short else f"constraint {position}"


def _listed(names: Sequence[str]) -> str:
    shown = list(names[:_MOST_NAMED])
    shown += [f"{len(names) - _MOST_NAMED} more"] if len(names) > _MOST_NAMED else []
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
