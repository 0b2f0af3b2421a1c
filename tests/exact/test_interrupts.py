"""Ctrl-C during each solver's native code."""

import subprocess
import sys

import clarabel
import pytest

# The signal is sent from outside, since SCIP lets no other thread of its process run.
SCRIPT = """
import os, subprocess, threading
import clarabel
import numpy as np
from cvxpy.reductions.solvers.solving_chain import SolvingChain
import cvx_robust as cr
from cvx_robust.exact import solve_exact

rng = np.random.default_rng(0)
X, y = rng.normal(size=(20_000, 20)), rng.normal(size=20_000)
endless = {"eps_abs": 1e-300, "eps_rel": 1e-300}
small = cr.LAD(X[:200, :5], y[:200])
jobs = {
    "SCS": (small, {**endless, "max_iters": 10**9}),
    "OSQP": (small, {**endless, "check_termination": 0}),
    "SCIP": (cr.L0(X[:60, :3], y[:60], 25), {"time_limit": 1e3}),
    "CLARABEL": (cr.LAD(X, y), {"max_step_fraction": 0.01}),
    "HIGHS": (cr.Huber(X[:5000], y[:5000], 1.0), {"time_limit": 2}),
}
if not hasattr(clarabel.DefaultSolver, "set_termination_callback"):
    del jobs["CLARABEL"]
cr.exact.rounds._FIRST_BURST = 10**9
solve = SolvingChain.solve_via_data


def signalled(*args):
    setting_up = args[-1].get("max_iter") == 0
    raw = solve(*args) if setting_up else None
    subprocess.Popen(["sh", "-c", f"sleep 0.5; kill -INT {os.getpid()}"])
    return raw if setting_up else solve(*args)


SolvingChain.solve_via_data = signalled
for solver, (problem, options) in jobs.items():
    try:
        solve_exact(problem, solver, max_iter=10**9, **options)
    except KeyboardInterrupt:
        print("stopped", solver, "with threads:", threading.active_count(), flush=True)
threading.enumerate()[-1].join()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_every_solver():
    setup = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    child = subprocess.run(
        [sys.executable, "-c", setup + SCRIPT], capture_output=True, text=True, timeout=300
    )
    assert child.returncode == 0, child.stderr
    can_stop = hasattr(clarabel.DefaultSolver, "set_termination_callback")
    for solver in ("SCS", "OSQP", "SCIP", *["CLARABEL"] * can_stop):
        assert f"stopped {solver} with threads: 1" in child.stdout
    assert "stopped HIGHS with threads: 2" in child.stdout  # without waiting for its run to end


THREADS = """
import signal, threading, time
from cvx_robust.exact.interrupts import interruptible
import numpy as np
import cvx_robust as cr

signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
problem = cr.LAD(rng.normal(size=(200, 5)), rng.normal(size=200))


def run(seconds):
    plain = cr.to_cvxpy(problem).problem
    data, chain, _ = plain.get_problem_data("OSQP")
    endless = {"check_termination": 0, "max_iter": 10**9, "time_limit": seconds}
    solve = lambda options, _: chain.solve_via_data(plain, data, False, False, options)
    return threading.Thread(target=interruptible, args=("OSQP", solve, endless))


def press():
    try:
        signal.raise_signal(signal.SIGINT)
        for _ in range(500):
            time.sleep(0.01)
    except KeyboardInterrupt:
        print("stopped", flush=True)


threads = [run(0.3), run(0.4)]  # the first to start is the first to end
for thread in threads:
    thread.start()
    time.sleep(0.1)
for thread in threads:
    thread.join()
press()
run(20).start()
time.sleep(0.3)
press()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_reaches_the_main_thread_after_and_while_osqp_runs_in_others():
    child = subprocess.run([sys.executable, "-c", THREADS], capture_output=True, text=True)
    assert child.stdout.count("stopped") == 2, child.stderr


# The signal comes once the solver's handler is in place, in a run too short to look at it.
DEAF_PHASES = """
import os, signal, threading, time
import numpy as np, osqp, scs
from scipy import sparse
from cvx_robust.exact.interrupts import _HANDLER, interruptible

signal.signal(signal.SIGINT, signal.default_int_handler)
own = _HANDLER.get(signal.SIGINT)
n = 900
A = sparse.csc_matrix(np.random.default_rng(0).normal(size=(n, n)))
ones = np.ones(n)


def set_up_scs(*_):
    return scs.SCS({"A": A, "b": ones, "c": ones}, {"z": n}, verbose=False, max_iters=1).solve()


def polish_osqp(*_):
    return model.solve(raise_error=False)


def press():
    while _HANDLER.get(signal.SIGINT) == own:
        time.sleep(0.001)
    time.sleep(0.04)
    os.kill(os.getpid(), signal.SIGINT)


model = osqp.OSQP()
loose = {"eps_abs": 1e3, "eps_rel": 1e3, "check_termination": 1, "polishing": True}
model.setup(sparse.identity(n, format="csc"), ones, A, ones, ones, verbose=False, **loose)
for solver, solve in [("SCS", set_up_scs), ("OSQP", polish_osqp)]:
    try:
        (presser := threading.Thread(target=press)).start()
        interruptible(solver, solve, {})
        presser.join()
    except KeyboardInterrupt:
        print("stopped", solver)
    assert _HANDLER.get(signal.SIGINT) == own
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs sigtimedwait")
def test_ctrl_c_while_scs_sets_up_and_while_osqp_polishes():
    child = subprocess.run(
        [sys.executable, "-c", DEAF_PHASES], capture_output=True, text=True, timeout=120
    )
    assert child.returncode == 0, child.stderr
    assert "stopped SCS" in child.stdout
    assert "stopped OSQP" in child.stdout
