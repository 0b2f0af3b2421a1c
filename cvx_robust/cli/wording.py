"""The library's messages, with flags in place of Python's keywords."""

from cvx_robust.data.messages import Keyword, Message, Wording

_FLAGGED = {
    *("method", "loss", "c", "efficiency", "scale", "scheme", "start", "leverage", "sigma"),
    *("tau", "lam", "k", "l1", "l2", "bounds", "threshold", "max_iter", "n_starts", "time_limit"),
    *("criterion", "candidates", "decimal", "header", "trials"),
}
# What the library still says in plain text. An entry goes when its source becomes a Message.
_UNMARKED = {
    "raise max_iter": "raise --max-iter",
    "raise time_limit": "raise --time-limit",
    "se method=": "se --method ",
    "use scheme=": "use --scheme ",
    "leave out scale=": "leave out --scale ",
    "give c or efficiency": "give --c or --efficiency",
}
_UNMARKED_STARTS = ("sigma must", "l1 must", "l2 must", "c, the", "leverage is", "k = ", "start=")


def flag(keyword: str) -> str:
    """The option for a keyword of the library."""
    return "--seed" if keyword == "rng" else f"--{keyword.replace('_', '-')}"


def in_options(message: str) -> str:
    """The message as the command line words it.

    Examples
    --------
    >>> in_options(Message("column 'max_iter': use ", Keyword("method", "="), "'m'"))
    "column 'max_iter': use --method 'm'"
    """
    if isinstance(message, Message):
        return "".join(map(_worded, message.parts))
    for words, flagged in _UNMARKED.items():
        message = message.replace(words, flagged)
    if message.startswith(_UNMARKED_STARTS):
        return "--" + message.replace("k = ", "k ", 1).replace("start=", "start ", 1)
    return message


def _worded(part: str | Keyword | Wording) -> str:
    match part:
        case Message():
            return in_options(part)
        case Keyword(name, sign) if name in _FLAGGED:
            return f"{flag(name)} " if sign else flag(name)
        case Wording():
            return part.in_shell
    return str(part)
