"""A folder of Parquet files as a Dask frame, and passes over it that report their progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import dask.dataframe as dd
import dask.threaded
import distributed
from dask.callbacks import Callback

SUFFIXES = (".parquet", ".parq", ".pq")
_CONNECT_SECONDS = 10

OnProgress = Callable[[int, int], None]  # takes the tasks done, and all tasks


def read_parquet(path: str) -> Any:
    """All Parquet files in and below the folder, as one Dask data frame."""
    return dd.read_parquet(path, parquet_file_extension=SUFFIXES)


def connect(address: str) -> Any:
    """A client of the cluster at `address`."""
    return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)


def watched(client: Any, watch: Callable[[], AbstractContextManager[OnProgress]]) -> Any:
    """A context in which each pass runs inside `watch()`: on the cluster, or else on threads."""

    def get(graph: Any, keys: Any, **_: Any) -> Any:
        with watch() as report:
            try:
                if client is None:
                    return _on_threads(graph, keys, report)
                return _on_cluster(client, graph, keys, report)
            except KeyError as error:
                raise ValueError(f"a file lacks a column of the first: {error}") from error

    return dask.config.set(scheduler=get)


def _on_threads(graph: Any, keys: Any, report: OnProgress) -> Any:
    def after_task(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        sizes = [len(state[stage]) for stage in ("finished", "running", "ready", "waiting")]
        report(sizes[0], sum(sizes))

    with Callback(posttask=after_task):
        return dask.threaded.get(graph, keys)


def _on_cluster(client: Any, graph: Any, keys: Any, report: OnProgress) -> Any:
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
