"""BLAS on one thread, for work that is made of many short calls.

Each threaded call waits for its slowest thread. When other work holds a core, that wait is a whole
time slice, and a fit takes up to 17 times as long as on one thread.
"""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

_TINY = 20_000  # entries of X, on which BLAS starts no threads anyway
_LONG = 5e8  # operations in one Gram matrix, which then repays its threads
_WIDE = 500  # columns, from which each block of that matrix's rows outlasts a time slice
_LIMITING = threading.Lock()


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit is the whole process's, so of calls that overlap only the first sets it."""
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with _controller("scipy.linalg" in sys.modules).limit(limits=1):
            yield
    finally:
        _LIMITING.release()


def threads_for(n: int, p: int) -> AbstractContextManager[None]:
    """The limit that suits work on an N×p design."""
    return one_thread() if n * p > _TINY and (n * p * p < _LONG or p < _WIDE) else nullcontext()


@functools.cache
def _controller(with_scipy: bool) -> Any:
    """That of the libraries which are loaded. SciPy brings one of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
