"""The compile cache under damage, Ctrl-C in a kernel, and kernels without the compiler's help."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KERNELS = """
import numpy as np
from cvx_robust.numerics.compiling import allocating_kernel, kernel

@kernel
def total(n: int) -> float:
    sum = 0.0
    for i in range(n):
        sum += np.sqrt(i)
    return sum

@allocating_kernel
def arrays(n: int) -> tuple[np.ndarray, np.ndarray]:
    return np.array([total(n)]), np.empty(2)
"""
# Each `load()` is like a new process: it imports afresh, and tells whether it had to compile.
PRELUDE = """
import os, pathlib, runpy
from numba.core import event

def load(expected=1.0):
    with event.install_recorder("numba:compile") as compilations:
        assert runpy.run_path("kernels.py", run_name="kernels")["total"](2) == expected
    return "compiled" if compilations.buffer else "cached"

def saved(pattern):
    files = list(pathlib.Path().rglob(pattern))
    assert files
    return files
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    environment = {key: value for key, value in os.environ.items() if "NUMBA" not in key}

    def run(code):
        script = f"{PRELUDE}\nif True:{code}"
        env = environment | {"XDG_CACHE_HOME": str(tmp_path / "user")}
        done = subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    return run


def test_a_cache_goes_by_content_and_mends_itself(run):
    run("""
        assert [load(), load()] == ["compiled", "cached"]
        for pattern in ("*.nbi", "*.nbc"):
            for share in (0, 0.5):
                for file in saved(pattern):
                    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
                assert [load(), load()] == ["compiled", "cached"]
        os.utime("kernels.py", (1, 1))
        assert load() == "cached"

        from cvx_robust.numerics import compiling
        source = pathlib.Path("kernels.py")
        source.write_text(source.read_text().replace("sum = 0.0", "sum = 5.0"))
        os.utime("kernels.py", (1, 1))
        compiling._digest.cache_clear()
        assert load(6.0) == "compiled"
    """)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_folders_that_cannot_be_written(run):
    run("""
        import resource
        free = resource.getrlimit(resource.RLIMIT_FSIZE)
        for size in (0, 2000):  # the disk is full at once, or after the index
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, free[1]))
            assert [load(), load()] == ["compiled", "compiled"]
        resource.setrlimit(resource.RLIMIT_FSIZE, free)
        assert load() == "compiled"
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, free[1]))
        assert load() == "cached"
        resource.setrlimit(resource.RLIMIT_FSIZE, free)

        os.rename("__pycache__", "gone")
        pathlib.Path("__pycache__").touch()
        assert [load(), load()] == ["compiled", "cached"]
        assert saved("user/**/*.nbc")
    """)


def test_damage_inside_a_cache_file_is_noticed(run):
    run("""
        assert load() == "compiled"
        for share in (0.1, 0.3, 0.5, 0.7, 0.9):
            for file in saved("*.nbc"):
                content = bytearray(file.read_bytes())
                start = int(share * len(content))
                content[start : start + 256] = bytes(byte ^ 1 for byte in content[start:][:256])
                file.write_bytes(content)
            assert [load(), load()] == ["compiled", "cached"]
    """)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_read_only_install_uses_its_filled_cache(run):
    run("""
        # By a relative path, since the other user may not enter the folders above.
        code = compile(pathlib.Path("kernels.py").read_text(), "kernels.py", "exec")
        runpy.run_path = lambda _, run_name: exec(code, names := {"__name__": run_name}) or names
        assert [load(), load()] == ["compiled", "cached"]
        paths = [pathlib.Path(), *saved("*")]
        for path in paths:
            path.chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # root could write anyway
        try:
            assert not os.access("__pycache__", os.W_OK, effective_ids=True)
            assert load() == "cached"
        finally:
            os.seteuid(user)
            for path in paths:
                path.chmod(0o755)
    """)


def test_a_private_name_of_numba_may_go(run):
    run("""
        import numba.core.caching
        assert [load(), load()] == ["compiled", "cached"]
        del numba.core.caching.IndexDataCacheFile
        assert load() == "compiled"
    """)


def test_ctrl_c_in_a_kernel_that_returns_arrays(run):
    run("""
        import _thread, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        arrays = runpy.run_path("kernels.py", run_name="kernels")["arrays"]
        assert arrays(2)[0] == 1
        for _ in range(3):
            try:
                threading.Timer(0.02, _thread.interrupt_main).start()
                while True:
                    arrays(10**7)
            except KeyboardInterrupt:
                assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    """)


@pytest.mark.parametrize(
    ("setting", "chosen"),
    [
        ("NUMBA_DISABLE_JIT", "solvers or estimators or searches"),
        ("NUMBA_BOUNDSCHECK", "solvers"),
    ],
)
def test_a_slice_of_the_tests_with(setting, chosen):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests/numerics/test_kernel_slice.py", "-k", chosen],
        cwd=ROOT,
        env=os.environ | {setting: "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
