"""A word on the wait while Numba compiles."""

from typing import Any

from numba.core import event

from cvx_robust.cli.console import notify


class CompilationNotice(event.Listener):
    """Explains the wait, once, when Numba compiles a kernel that is not in its cache."""

    is_given = False

    def on_start(self, _: Any) -> None:
        if not self.is_given:
            self.is_given = True
            notify("compiling kernels for this machine; later runs take them from a cache")

    def on_end(self, _: Any) -> None:
        pass


def announced() -> Any:
    """A context in which the first compilation is announced."""
    return event.install_listener("numba:compile", CompilationNotice())
