"""Who gets the cores: OpenMP threads inside the kernels, or joblib workers over the folds of a search."""

import atexit
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import joblib
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config

from groupmtl._support.blas import serial_blas
from groupmtl._support.native import core

Result = TypeVar("Result")

# The core polls every 0.1 s, so work that takes this long to stop is held up in the user's own code.
_LONGEST_WAIT_SECONDS = 10


class _Batch:
    """What the jobs of one `run_jobs` share.

    Ctrl-C reaches the main thread alone. When it ends a `run_jobs`, the jobs still running in other threads
    find their batch over at the core's next poll, and stop; so do the jobs that they started.
    """

    def __init__(self, threads: int = 1, parent: "_Batch | None" = None) -> None:
        self.threads, self.parent, self.over = threads, parent, False
        self.running: set[object] = set()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # A job in another process has one worker's share, a thread, and its backend stops it.
        return _Batch, ()


class _Current(threading.local):
    batch: _Batch | None = None


_current = _Current()
# A mark for each open `kernel_threads` or pool. Sets need no lock, which a fork could copy while it is held.
_running: set[object] = set()
_exiting = threading.Event()


@contextmanager
def _counted_in(running: set[object]) -> Iterator[None]:
    mark = object()
    try:
        running.add(mark)
        yield
    finally:
        running.discard(mark)


def _wait_for(running: set[object]) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while running and time.monotonic() < deadline:
        time.sleep(0.002)


def check_cancelled() -> None:
    batch = _current.batch
    if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
        # SystemExit ends a thread in silence, but joblib would wait for ever for a job that raised it.
        raise SystemExit if batch is None else CancelledError
    while batch is not None:
        if batch.over:
            raise CancelledError
        batch = batch.parent


@atexit.register
def _stop_daemon_threads() -> None:
    """Python ends a daemon thread where it next asks for the GIL. In the core, that aborts the process."""
    _exiting.set()
    _wait_for(_running)


def _forget_other_threads() -> None:
    _current.batch = None
    _running.clear()


core.set_cancellation_check(check_cancelled)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=core.release_threads, after_in_child=_forget_other_threads)


@cache
def _cores() -> int:
    return int(joblib.cpu_count())


def _in_worker() -> bool:
    return _current.batch is not None or bool(get_active_backend()[0].nesting_level)


def _own_share() -> int:
    """The threads that OMP_NUM_THREADS, threadpoolctl and an enclosing joblib loop leave to this one."""
    if _current.batch is not None:
        return _current.batch.threads
    # joblib caps OpenMP in its worker processes, but not in its worker threads.
    if threading.current_thread() is not threading.main_thread() and _in_worker():
        return 1
    return min(core.thread_limit(), _cores())


def _thread_count(n_jobs: int | None) -> int:
    """In a worker, "all the cores" are that worker's. A job of our own never exceeds them."""
    if n_jobs is None or _current.batch is not None:
        return _own_share()
    if n_jobs > 0:
        return min(n_jobs, _cores())
    return max(1, (_own_share() if _in_worker() else _cores()) + 1 + n_jobs)


@contextmanager
def kernel_threads(n_jobs: int | None) -> Iterator[None]:
    """Limits the calling thread's kernels, and keeps BLAS off their cores."""
    # A BLAS built on OpenMP sets OpenMP's limit with its own, so ours is read before that and set after.
    before, count = core.thread_limit(), _thread_count(n_jobs)
    try:
        with _counted_in(_running), serial_blas():
            check_cancelled()
            core.set_thread_limit(count)
            yield
    finally:
        core.set_thread_limit(before)


def _run_job(
    job: Callable[..., Result], arguments: tuple[Any, ...], batch: _Batch, config: dict[str, Any]
) -> Result:
    before, _current.batch = _current.batch, batch
    try:
        with _counted_in(batch.running), kernel_threads(None), config_context(**config):
            return job(*arguments)
    finally:
        _current.batch = before


@contextmanager
def _start_method_left_open() -> Iterator[None]:
    """joblib's pools, even of threads, settle multiprocessing's start method, which is not ours to set."""
    was_open = multiprocessing.get_start_method(allow_none=True) is None
    try:
        yield
    finally:
        default = multiprocessing.get_all_start_methods()[0]
        if was_open and multiprocessing.get_start_method(allow_none=True) == default:
            multiprocessing.set_start_method(None, force=True)


def _workers(n_jobs: int | None) -> tuple[int | None, int]:
    """What to ask of joblib, and how many workers that gives."""
    if _exiting.is_set():
        return 1, 1
    if n_jobs is None:
        # A preference for threads makes joblib forget the `n_jobs` of a `parallel_config`.
        n_jobs = get_active_backend()[1]
    if _current.batch is not None or (n_jobs is not None and n_jobs < 0 and _in_worker()):
        n_jobs = _thread_count(n_jobs)
    return n_jobs, 1 if n_jobs == 1 else get_active_backend(prefer="threads")[0].effective_n_jobs(n_jobs)


def run_jobs(
    job: Callable[..., Result], calls: Sequence[tuple[Any, ...]], n_jobs: int | None
) -> list[Result]:
    """`job(*arguments)` for each call: on joblib if `n_jobs` or a `parallel_config` asks for it.

    However it ends, it leaves no job running.
    """
    n_jobs, workers = _workers(n_jobs)
    if workers == 1 or not calls:
        return [job(*arguments) for arguments in calls]
    batch, config = _Batch(max(1, min(workers, _cores()) // len(calls)), _current.batch), get_config()
    try:
        # The exit waits for joblib to close its pool. If multiprocessing ends it meanwhile, that can hang.
        with _counted_in(_running), _start_method_left_open():
            # Not scikit-learn's Parallel, whose jobs each reset the warning filters that all threads share.
            parallel = joblib.Parallel(n_jobs=n_jobs, prefer="threads")
            return list(parallel(joblib.delayed(_run_job)(job, each, batch, config) for each in calls))
    except CancelledError:
        check_cancelled()  # for the cause, in this thread's own terms
        raise
    finally:
        batch.over = True
        _wait_for(batch.running)
