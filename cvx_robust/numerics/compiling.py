"""The one way in which the package compiles a function."""

import _signal  # signal's own wrappers take longer than a small kernel
import functools
import inspect
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

import numba
import numpy as np
from numba.core.types import BaseNamedTuple
from numba.extending import overload, overload_method, typeof_impl

from cvx_robust.numerics.caching import attach_cache
from cvx_robust.numerics.linking import AS_PART

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

# Sums may be reordered so that loops vectorise. NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz"}
_OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED: Any = {
    "jit_options": {"fastmath": _REORDER, "_nrt": False, **_OPTIONS, **AS_PART},
    "strict": False,
}
_stamps: dict[int, int] = {}


def kernel(function: F) -> F:
    """Compile on first call, release the GIL, and cache the machine code on disk.

    A kernel makes no array and returns none. Numba then need not count references, which takes
    half the time of small fits and of compiling them.
    """
    return _compile(function, fastmath=_REORDER, _nrt=False)


def allocating_kernel(function: F) -> F:
    """A `kernel` that may make and return arrays."""
    return _compile(function, fastmath=_REORDER, _nrt=True)


def strict_kernel(function: F) -> F:
    """An `allocating_kernel` that keeps the written order of arithmetic, for proofs."""
    return _compile(function, fastmath=False, _nrt=True)


def inlined(function: F) -> F:
    """Run as plain Python when called from Python, and as part of any kernel that calls it."""
    return compiled_as(function)(function)


def inlined_methods(cls: C) -> C:
    """Let kernels call the methods of a named tuple, each of which is then `inlined`."""

    def register(method: Callable[..., Any]) -> None:
        @functools.wraps(method)
        def choose(self: Any, *_: Any) -> Any:
            return method if self.instance_class is cls else None

        _stamps[id(cls)] = _stamp(method)
        overload_method(BaseNamedTuple, method.__name__, **_INLINED)(choose)

    for name, member in vars(cls).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            register(member)
    return cls


def compiled_as(implementation: Callable[..., Any]) -> Callable[[F], F]:
    """Make kernels that call the decorated Python function run `implementation` instead."""

    def register(function: F) -> F:
        _stamps[id(function)] = _stamp(implementation)
        overload(function, **_INLINED)(lambda *_: implementation)
        return function

    return register


def _compile(function: F, **options: Any) -> F:
    # The name carries the code of the kernel and of its callees, so no cached copy is ever stale.
    stamp = _stamp(function)
    function.__qualname__ += f"_{stamp:08x}"
    compiled: Any = numba.njit(nogil=True, **options, **_OPTIONS)(function)
    if compiled is function:  # NUMBA_DISABLE_JIT: as in machine code, 1/0 and 0·∞ pass in silence
        return cast(F, np.errstate(all="ignore")(function))
    attach_cache(compiled, function)
    result = function.__annotations__.get("return", Any)
    is_plain = set(get_args(result) or [result]) <= {None, bool, int, float}
    entry = _Kernel(compiled) if is_plain else _Shielded(compiled)
    entry.part = functools.cache(lambda: numba.njit(**options, **_OPTIONS, **AS_PART)(function))
    _stamps[id(entry)] = stamp
    return cast(F, entry)


class _Kernel(functools.partial):
    """Python calls the machine code, and other kernels take in the `part`."""

    part: Callable[[], Any]


class _Shielded(_Kernel):
    """A kernel that holds Ctrl-C back until it has returned.

    Numba runs Python code to hand back an array or a named tuple, and crashes if that raises.
    """

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        is_main = threading.current_thread() is threading.main_thread()
        if not (is_main and callable(_signal.getsignal(_signal.SIGINT))):
            return self.func(*args, **keywords)
        pressed: list[Any] = []
        handler = _signal.signal(_signal.SIGINT, lambda *event: pressed.append(event))
        try:
            return self.func(*args, **keywords)
        finally:
            _signal.signal(_signal.SIGINT, handler)
            if pressed:
                handler(*pressed[0])


@typeof_impl.register(_Kernel)
def _type_in_kernels(callee: _Kernel, _: Any) -> Any:
    return numba.typeof(callee.part())


def _stamp(function: Callable[..., Any]) -> int:
    """A digest of this file, the function's, and its module's compiled code and numbers so far."""
    values = list(function.__globals__.values())
    known = [_stamps[id(value)] for value in values if id(value) in _stamps]
    known += [value for value in values if type(value) in (int, float)]  # they are compiled in
    files = _digest(__file__), _digest(function.__code__.co_filename)
    return zlib.crc32(repr((files, known)).encode())


@functools.cache
def _digest(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())
