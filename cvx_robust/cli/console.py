"""Reports go to standard output; messages and progress go to standard error."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any

_PATIENCE = 2.0  # seconds before a log is told what the wait is for
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_IN_ASCII = str.maketrans({"²": "^2", "×": "x", "±": "+-", "−": "-", "′": "'", "·": "*"})


def notify(message: str) -> None:
    """Write a message, if anyone is listening."""
    with contextlib.suppress(OSError):
        _write(message, sys.stderr)


def show(report: str) -> None:
    """Write the report. A reader may stop early, as `head` does."""
    with contextlib.suppress(BrokenPipeError):
        _write(report, sys.stdout)


def _write(text: str, stream: Any) -> None:
    if stream is None:
        return
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)  # a cell is no terminal command
    if not (stream.encoding or "utf").lower().startswith("utf"):
        text = text.translate(_IN_ASCII)
    try:
        print(text, file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or exiting would flush again
        raise


def is_terminal() -> bool:
    """Whether messages go to a terminal."""
    return sys.stderr is not None and sys.stderr.isatty()


@contextlib.contextmanager
def waiting(activity: str) -> Iterator[None]:
    """Say what takes time: with a spinner in a terminal, and elsewhere in a line if it lasts."""
    if is_terminal():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(activity), spinner="line"):
            yield
        return
    timer = threading.Timer(_PATIENCE, notify, [f"{activity} ..."])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
