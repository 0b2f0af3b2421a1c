"""A folder of Parquet files as the input of `cvx-robust fit`, on Dask, with progress shown."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.progress import Progress

from cvx_robust.cli.console import is_terminal, notify
from cvx_robust.cli.outputs import Outputs
from cvx_robust.cli.source import READING_OPTIONS, Source
from cvx_robust.cli.wording import flag

try:
    from cvx_robust.dask import folders
except ImportError:
    raise ValueError("a folder needs Dask: pip install 'cvx-robust[dask]'") from None


def read_folder(source: Source, outputs: Outputs) -> Any:
    """All Parquet files in and below the folder, as one Dask data frame."""
    source.check()
    if outputs != Outputs():
        raise ValueError("--out and --plot would gather all rows, so they are not for a folder")
    for name in READING_OPTIONS:
        if getattr(source, name) is not None:
            raise ValueError(f"{flag(name)} is not for a folder of Parquet files")
    path = os.path.abspath(os.path.expanduser(source.file))
    if not any(name.endswith(folders.SUFFIXES) for *_, names in os.walk(path) for name in names):
        raise ValueError(f"{source.file} is a folder that holds no Parquet files")
    return folders.read_parquet(path)


@contextlib.contextmanager
def scheduled(address: str | None) -> Iterator[None]:
    """Run Dask's passes on this machine's threads, or on the cluster at `address`, in view."""
    with contextlib.nullcontext() if address is None else folders.connect(address) as client:
        if client is not None and not client.nthreads():
            notify(f"waiting for a worker to join {address}")
        numbers = itertools.count(1)
        with folders.watched(client, lambda: _bar(f"pass {next(numbers)} over the data")):
            yield


@contextlib.contextmanager
def _bar(activity: str) -> Iterator[folders.OnProgress]:
    """A bar in a terminal, and elsewhere a line."""
    if not is_terminal():
        notify(f"{activity} ...")
    with Progress(console=Console(stderr=True), transient=True, disable=not is_terminal()) as bar:
        task = bar.add_task(activity, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
