"""A folder of Parquet files as the input of `cvx-robust fit`, on Dask, with progress shown."""

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import Progress

from cvx_robust.cli.console import say
from cvx_robust.cli.outputs import Outputs
from cvx_robust.cli.source import READING_OPTIONS, Source
from cvx_robust.cli.wording import flag

try:
    import dask.dataframe as dd
    import dask.threaded
    import distributed
    from dask.callbacks import Callback
except ImportError:
    raise ValueError("a folder needs Dask: pip install 'cvx-robust[dask]'") from None

_CONNECT_SECONDS = 10
_SUFFIXES = (".parquet", ".parq", ".pq")

Report = Callable[[int, int], None]  # takes the tasks done, and all tasks


def read_folder(source: Source, outputs: Outputs) -> Any:
    """All Parquet files in and below the folder, as one Dask data frame."""
    source.check()
    if outputs != Outputs():
        raise ValueError("--out and --plot would gather all rows, so they are not for a folder")
    for name in READING_OPTIONS:
        if getattr(source, name) is not None:
            raise ValueError(f"{flag(name)} is not for a folder of Parquet files")
    path = os.path.abspath(os.path.expanduser(source.file))
    if not any(name.endswith(_SUFFIXES) for *_, names in os.walk(path) for name in names):
        raise ValueError(f"{source.file} is a folder that holds no Parquet files")
    return dd.read_parquet(path, parquet_file_extension=_SUFFIXES)


@contextlib.contextmanager
def scheduled(address: str | None) -> Iterator[None]:
    """Run Dask's passes on this machine's threads, or on the cluster at `address`, in view."""
    with contextlib.ExitStack() as stack:
        client = None
        if address is not None:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            stack.enter_context(client)
            if not client.nthreads():
                say(f"waiting for a worker to join {address}")
        numbers = itertools.count(1)

        def get(graph: Any, keys: Any, **_: Any) -> Any:
            with _bar(f"pass {next(numbers)} over the data") as report:
                try:
                    if client is None:
                        return _on_threads(graph, keys, report)
                    return _on_cluster(client, graph, keys, report)
                except KeyError as error:
                    raise ValueError(f"a file lacks a column of the first: {error}") from error

        with dask.config.set(scheduler=get):
            yield


@contextlib.contextmanager
def _bar(activity: str) -> Iterator[Report]:
    """A bar in a terminal, and elsewhere a line."""
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    if not is_terminal:
        say(f"{activity} ...")
    with Progress(console=Console(stderr=True), transient=True, disable=not is_terminal) as bar:
        task = bar.add_task(activity, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _on_threads(graph: Any, keys: Any, report: Report) -> Any:
    def after_task(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        sizes = [len(state[stage]) for stage in ("finished", "running", "ready", "waiting")]
        report(sizes[0], sum(sizes))

    with Callback(posttask=after_task):
        return dask.threaded.get(graph, keys)


def _on_cluster(client: Any, graph: Any, keys: Any, report: Report) -> Any:
    packed = client.get(graph, keys, sync=False)
    futures = distributed.futures_of(packed)
    for done, future in enumerate(distributed.as_completed(futures, loop=client.loop), 1):
        if future.status == "error":
            break
        report(done, len(futures))
    try:
        return client.gather(packed)
    except distributed.KilledWorker as error:
        raise OSError("workers keep dying on one partition: give them more memory") from error
