"""Each section's rows, kept as JSON with a description of the machine that measured them."""

import contextlib
import functools
import json
import os
import platform
from importlib import metadata
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks import r_session

ROOT = Path(__file__).parents[1]

_PACKAGES = (
    "cvx-robust numpy scipy numba pandas cvxpy clarabel pyscipopt pyqreg2 pinball-qr statsmodels "
    "scikit-learn skglm robustat-py"
)


def load(folder: Path, section: str) -> dict:
    path = folder / f"{section}.json"
    return json.loads(path.read_text()) if path.exists() else {"rows": {}}


def save(folder: Path, section: str, rows: dict[str, dict]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{section}.draft"
    draft.write_text(json.dumps({"machine": machine(), "rows": rows}, indent=1))
    draft.replace(folder / f"{section}.json")


@functools.cache
def machine() -> str:
    models = [
        line for line in Path("/proc/cpuinfo").read_text().split("\n") if "model name" in line
    ]
    processor = models[0].split(": ")[1] if models else platform.machine()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    pool = max(pools, key=lambda pool: pool["num_threads"])  # SCS brings a serial one
    blas = f"{pool['internal_api']} on {pool['num_threads']} threads"
    versions = [f"Python {platform.python_version()} with {blas}"]
    for package in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    text = f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB. {', '.join(versions)}."
    return f"{text} {r_session.ask('describe()')}." if r_session.available() else text
