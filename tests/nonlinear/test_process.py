"""LightGBM has an OpenMP runtime of its own. One process shows that threads, a fork and Ctrl-C still work."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, os, signal, sys, threading, numpy as np, groupmtl
from concurrent.futures import ThreadPoolExecutor
from groupmtl._nonlinear import growing, learners

assert "lightgbm" not in sys.modules
growing._ROWS_FOR_THREADS = growing._MOST_ROWS_OF_RANDOM = 0
growing._MOST_STEPS = 2
X = np.random.default_rng(0).normal(size=(400, 3))
y, task = (X > -0.5).all(axis=1) + 0.1 * X[::-1, 0], np.arange(400) % 4
model = groupmtl.HierarchicalRegressor(nonlinear="trees", random_state=0, n_jobs=2)

def predictions(_=None):
    return type(model)(**model.get_params()).fit(X, y, task=task).predict(X, task=task)

first = model.fit(X, y, task=task).predict(X, task=task)
print(type(model._model.terms[-1]).__name__)
with ThreadPoolExecutor(2) as pool:
    print("threads", all(np.allclose(each, first, atol=1e-9) for each in pool.map(predictions, range(2))))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print("fork", np.allclose(pool.apply_async(predictions).get(100), first, atol=1e-9))

signal.signal(signal.SIGINT, signal.default_int_handler)
grow = learners.Booster.grow
def endless(booster, pulls, weights, n_rounds, n_leaves):
    if once.acquire(blocking=False):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    return grow(booster, pulls, weights, 10**9, n_leaves)
learners.Booster.grow = endless
for model.n_jobs in (1, 2):
    once = threading.Lock()
    try:
        model.fit(X, -y, task=task)
    except KeyboardInterrupt:
        print("interrupted", np.array_equal(model.predict(X, task=task), first))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and sends SIGINT")
def test_threads_a_fork_and_ctrl_c():
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PROGRAM],
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
        timeout=200,
    )
    expected = ["Trees", "threads True", "fork True", "interrupted True", "interrupted True"]
    assert (done.returncode, done.stdout.splitlines(), done.stderr) == (0, expected, "")
