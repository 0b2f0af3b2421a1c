"""Messages that keep their parts, so that the command line can word them with its flags."""

import inspect
import warnings
from typing import NamedTuple, Self


class Keyword(NamedTuple):
    """The name of an argument, with the `sign` that parts it from a value, if one follows."""

    name: str
    sign: str = ""

    def __str__(self) -> str:
        return self.name + self.sign


class Wording(NamedTuple):
    """Words, such as a remedy, that differ between Python and the command line."""

    in_python: str
    in_shell: str

    def __str__(self) -> str:
        return self.in_python


class Message(str):
    """The text of an error, a warning or a note, as Python's users read it, and its `parts`.

    Examples
    --------
    >>> error = ValueError(Message("use ", Keyword("method", "="), "'m'"))
    >>> print(error)
    use method='m'
    >>> message_of(error).parts[1].name
    'method'
    """

    parts: tuple[str | Keyword | Wording, ...]

    def __new__(cls, *parts: str | Keyword | Wording) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message


def message_of(error: BaseException) -> str:
    """The text of an error or a warning: a `Message`, if it was given one."""
    return error.args[0] if error.args and isinstance(error.args[0], Message) else str(error)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("cvx_robust.", "functools")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
