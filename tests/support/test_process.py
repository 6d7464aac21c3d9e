"""What only a process of its own can show: how it exits, and what a fit leaves set in it."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import multiprocessing, os, signal, threading, time, joblib, numpy as np, groupmtl
from groupmtl._support.native import core
from groupmtl._support.threads import kernel_threads, run_jobs

begun = threading.Semaphore(0)

def long_call():
    with kernel_threads(None):
        begun.release()
        core.self_expression_admm(np.random.default_rng(0).normal(size=(40, 40)), 1.0, 1.0, -1.0, 10**7)

class Slow:
    "Draws out the interpreter's exit, so that a thread in the core meets it."
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

slow = Slow()
"""


def run(program):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + program], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize(
    "work",
    [
        "run_jobs(long_call, [()] * 4, 2)",
        "joblib.Parallel(2, prefer='threads')(joblib.delayed(long_call)() for _ in range(4))",
    ],
)
def test_the_process_exits_cleanly_after_ctrl_c(work):
    done = run(f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
def press():
    begun.acquire(), begun.acquire()
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=press).start()
try:
    {work}
except KeyboardInterrupt:
    print("interrupted")
""")
    assert (done.stdout, done.stderr) == ("interrupted\n", "")


def test_the_process_exits_cleanly_while_daemon_threads_fit():
    done = run("""
threading.Thread(target=long_call, daemon=True).start()
threading.Thread(target=run_jobs, args=(long_call, [()] * 4, 2), daemon=True).start()
for _ in range(3):
    begun.acquire()
""")
    assert not done.stderr


def test_a_fit_leaves_the_start_method_open_and_no_thread_behind():
    run("""
X = np.random.default_rng(0).normal(size=(60, 2))
for options in ({}, {"verbose": 1}, {"n_jobs": 2}):
    for model in (groupmtl.IndependentRegressor, groupmtl.AutoMTLRegressor):
        model(**options).fit(X, X[:, 0] + X[::-1, 1], task=np.arange(60) % 3).task_groups()
        assert multiprocessing.get_start_method(allow_none=True) is None, (model, options)
for thread in set(threading.enumerate()) - {threading.main_thread()}:
    thread.join(20)
    assert not thread.is_alive(), thread
multiprocessing.set_start_method("spawn")
run_jobs(int, [()] * 2, 2)
assert multiprocessing.get_start_method(allow_none=True) == "spawn"
""")
