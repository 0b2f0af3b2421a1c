"""Ctrl-C while a solver's native code runs, where Python cannot see it."""

import _thread
import contextlib
import ctypes
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

# These catch the signal themselves, stop, and say so only in their result.
_CAUGHT: dict[str, Callable[[Any], bool]] = {
    "SCS": lambda raw: raw["info"]["status_val"] == -5,
    "OSQP": lambda raw: raw.info.status == "interrupted",
    "SCIP": lambda raw: raw["scip_status"] == "userinterrupt",
}
# These also catch it while they set up or polish, and then never say so.
_FORGETFUL = ("SCS", "OSQP")
_CLARABEL_ITERATIONS = 200  # its own default

Solve = Callable[[dict[str, Any], dict[str, Any]], Any]


def interruptible(solver: str, solve: Solve, options: dict[str, Any]) -> Any:
    """`solve(options, cache)`, or a KeyboardInterrupt soon after Ctrl-C.

    `solve` leaves the solver's own object in `cache`, as CVXPY does.
    """
    is_main = threading.current_thread() is threading.main_thread()
    is_watched = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if solver in _CAUGHT:
        can_intercept = is_watched and solver in _FORGETFUL and hasattr(signal, "sigtimedwait")
        with _HANDLER.lent():
            raw = _intercepted(lambda: solve(options, {})) if can_intercept else solve(options, {})
            if _CAUGHT[solver](raw):
                _HANDLER.pass_on(is_main)
                raise KeyboardInterrupt
        return raw
    if is_main and solver == "HIGHS":
        return _awaited(lambda: solve(options, {}))
    if is_watched and solver == "CLARABEL":
        cache: dict[str, Any] = {}
        solve(options | {"max_iter": 0}, cache)  # only sets the solver up
        if hasattr(cache.get(solver), "set_termination_callback"):  # from Clarabel 0.11
            return _watched(cache[solver], options.get("max_iter", _CLARABEL_ITERATIONS))
    return solve(options, {})


class _Handler:
    """The process's handler of Ctrl-C, which a solver replaces by its own while it runs.

    Each solver puts back the one that it found, which in overlapping runs is another solver's.
    Python's `signal` works in the main thread only, so its C functions are used.
    """

    def __init__(self) -> None:
        address, number, api = ctypes.c_void_p, ctypes.c_int, ctypes.pythonapi
        self.get = ctypes.PYFUNCTYPE(address, number)(("PyOS_getsig", api))
        self.set = ctypes.PYFUNCTYPE(address, number, address)(("PyOS_setsig", api))
        self.lock, self.n_running = threading.Lock(), 0
        self.original, self.is_passed_on = None, False

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        with self.lock:
            if self.n_running == 0:
                self.original, self.is_passed_on = self.get(signal.SIGINT), False
            self.n_running += 1
        try:
            yield
        finally:
            with self.lock:
                self.set(signal.SIGINT, self.original)
                self.n_running -= 1

    def pass_on(self, is_main: bool) -> None:
        """Tell the main thread, once, of a Ctrl-C that solvers have caught."""
        with self.lock:
            if not (is_main or self.is_passed_on):
                _thread.interrupt_main()
            self.is_passed_on = True


_HANDLER = _Handler()


@contextlib.contextmanager
def _deferred() -> Iterator[list[bool]]:
    """Note each Ctrl-C in a list, and raise KeyboardInterrupt only when the block ends."""
    pressed: list[bool] = []
    previous = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, previous)
        if pressed:
            raise KeyboardInterrupt


def _intercepted(solve: Callable[[], Any]) -> Any:
    """Solve in a thread, while the main one takes Ctrl-C before any handler can.

    The system offers a signal to the main thread first. SIGURG, harmless if late, ends the wait.
    """
    main, awaited = threading.get_ident(), {signal.SIGINT, signal.SIGURG}
    with _deferred() as pressed, ThreadPoolExecutor(1) as pool:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        try:
            future = pool.submit(solve)
            future.add_done_callback(lambda _: signal.pthread_kill(main, signal.SIGURG))
            while not (pressed or future.done()):
                if (got := signal.sigtimedwait(awaited, 0.5)) and got.si_signo == signal.SIGINT:
                    pressed.append(True)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        while not future.done():  # until the solver is in a phase that listens
            signal.raise_signal(signal.SIGINT)
            wait([future], timeout=0.02)
        if pressed:
            _HANDLER.pass_on(is_main=True)
        return future.result()


def _watched(clarabel: Any, max_iter: int) -> Any:
    """Run Clarabel with a callback that stops it. It would swallow an exception raised there."""
    settings = clarabel.get_settings()
    settings.max_iter = max_iter
    clarabel.update(settings=settings)
    with _deferred() as pressed:
        clarabel.set_termination_callback(lambda _: bool(pressed))
        return clarabel.solve()


def _awaited(solve: Callable[[], Any]) -> Any:
    """Solve in a thread, as HiGHS cannot be stopped. It ends with its run or with the program."""
    future: Future[Any] = Future()

    def work() -> None:
        try:
            future.set_result(solve())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()  # an executor would hold up the exit
    while not future.done():
        wait([future], timeout=0.1)  # on Windows, a wait without a timeout is deaf too
    return future.result()
