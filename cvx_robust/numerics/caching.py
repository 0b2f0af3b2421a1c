"""Machine code kept on disk. Whatever goes wrong here costs a compilation, and nothing else.

Numba's own cache stops at a damaged file or a full disk, ignores folders that it cannot write
to, and sets up the compiler before it loads anything, which takes half a second.
"""

import contextlib
import os
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numba


def attach_cache(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Give a kernel a cache. Its name must change whenever its code does."""
    cache = _Cache(function)
    with contextlib.suppress(AttributeError):
        dispatcher._cache.load_overload, dispatcher._cache.save_overload = cache.load, cache.save


class _Cache:
    """Numba's private names are looked up only where a failure is harmless."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__qualname__.rpartition('.')[2]}"
        self.home = os.path.dirname(function.__code__.co_filename)

    def load(self, signature: Any, context: Any) -> Any:
        for folder in self._folders():
            with contextlib.suppress(Exception):
                from numba.core.compiler import CompileResult
                from numba.core.runtime import rtsys

                if saved := self._file(folder, signature, context.codegen()).load(signature):
                    rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(zlib.decompress(saved)))
        return None

    def save(self, signature: Any, compiled: Any) -> None:
        for folder in self._folders():
            with contextlib.suppress(Exception):
                from numba.core.serialize import dumps

                if not compiled.library.has_dynamic_globals:  # addresses last for one process
                    os.makedirs(folder, exist_ok=True)
                    file = self._file(folder, signature, compiled.codegen)
                    file.flush()  # it may be damaged
                    # Level 0 only adds a checksum, without which damaged code would be run.
                    file.save(signature, zlib.compress(dumps(compiled._reduce()), level=0))
                return

    def _folders(self) -> Iterator[str]:
        if chosen := os.environ.get("NUMBA_CACHE_DIR") or getattr(numba.config, "CACHE_DIR", ""):
            yield os.path.join(chosen, "cvx_robust")
        else:
            yield os.path.join(self.home, "__pycache__")
            shared = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
            yield os.path.join(shared, "cvx_robust")

    def _file(self, folder: str, signature: Any, codegen: Any) -> Any:
        """One for each signature and machine, so that processes never write over each other."""
        from numba.core.caching import IndexDataCacheFile

        machine = codegen.magic_tuple(), sys.implementation.cache_tag, numba.__version__
        build = repr((signature, machine, getattr(numba.config, "BOUNDSCHECK", None) or 0))
        return IndexDataCacheFile(folder, f"{self.name}-{zlib.crc32(build.encode()):08x}", build)
