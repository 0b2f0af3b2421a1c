"""The library's messages, with flags in place of Python's keywords."""

from cvx_robust.data.messages import Keyword, Message, Wording

_FLAGGED = {
    *("method", "loss", "c", "efficiency", "scale", "scheme", "start", "leverage", "sigma"),
    *("tau", "lam", "k", "l1", "l2", "bounds", "threshold", "max_iter", "n_starts", "time_limit"),
    *("criterion", "candidates", "decimal", "header", "trials", "tol", "counts", "degree", "norm"),
    *("cluster", "hac", "absorb", "noncrossing", "n_folds"),
}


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
    return "".join(map(_worded, message.parts)) if isinstance(message, Message) else message


def _worded(part: str | Keyword | Wording) -> str:
    match part:
        case Message():
            return in_options(part)
        case Keyword(name, sign) if name in _FLAGGED:
            return f"{flag(name)} " if sign else flag(name)
        case Wording():
            return part.in_shell
    return str(part)
