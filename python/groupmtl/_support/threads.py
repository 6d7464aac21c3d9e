"""Who gets the cores: OpenMP threads inside the kernels, or joblib workers over the folds of a search."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import joblib
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from threadpoolctl import ThreadpoolController

from groupmtl._support.native import core

Result = TypeVar("Result")


class _Batch:
    """What the jobs of one `run_jobs` share.

    Ctrl-C reaches the main thread alone. When it ends a `run_jobs`, the jobs still running in other threads
    find their batch over at the core's next poll, and stop; so do the jobs that they started.
    """

    def __init__(self, threads: int = 1, parent: "_Batch | None" = None) -> None:
        self.threads, self.parent, self.over = threads, parent, False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # A job in another process has one worker's share, a thread, and its backend stops it.
        return _Batch, ()


class _Current(threading.local):
    batch: _Batch | None = None


_current = _Current()


def check_cancelled() -> None:
    batch = _current.batch
    while batch is not None:
        if batch.over:
            raise CancelledError
        batch = batch.parent


core.set_cancellation_check(check_cancelled)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=core.release_threads)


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


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_blas_is_held = threading.Lock()


@contextmanager
def _serial_blas() -> Iterator[None]:
    """BLAS's idle threads spin, as OpenMP's do, so a loop that calls both in turn runs ten times slower.

    The limit belongs to the process. Of overlapping fits only the first sets it, and so can restore it.
    """
    if not _blas_is_held.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _blas_is_held.release()


@contextmanager
def kernel_threads(n_jobs: int | None) -> Iterator[None]:
    """Limits the calling thread's kernels, and keeps BLAS off their cores."""
    # A BLAS built on OpenMP sets OpenMP's limit with its own, so ours is read before that and set after.
    before, count = core.thread_limit(), _thread_count(n_jobs)
    try:
        with _serial_blas():
            core.set_thread_limit(count)
            yield
    finally:
        core.set_thread_limit(before)


def _run_job(
    job: Callable[..., Result], arguments: tuple[Any, ...], batch: _Batch, config: dict[str, Any]
) -> Result:
    before, _current.batch = _current.batch, batch
    try:
        check_cancelled()
        with kernel_threads(None), config_context(**config):
            return job(*arguments)
    finally:
        _current.batch = before


def run_jobs(
    job: Callable[..., Result], calls: Sequence[tuple[Any, ...]], n_jobs: int | None
) -> list[Result]:
    """`job(*arguments)` for each call: on joblib if `n_jobs` or a `parallel_config` asks for it."""
    if _current.batch is not None or (n_jobs is not None and n_jobs < 0 and _in_worker()):
        n_jobs = _thread_count(n_jobs)
    workers = 1 if n_jobs == 1 else joblib.effective_n_jobs(n_jobs)
    if workers == 1 or not calls:
        return [job(*arguments) for arguments in calls]
    batch, config = _Batch(max(1, min(workers, _cores()) // len(calls)), _current.batch), get_config()
    try:
        # Not scikit-learn's Parallel, whose jobs each reset the warning filters that all threads share.
        parallel = joblib.Parallel(n_jobs=n_jobs, prefer="threads")
        return list(parallel(joblib.delayed(_run_job)(job, each, batch, config) for each in calls))
    finally:
        batch.over = True
