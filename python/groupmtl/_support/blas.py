"""Keeps BLAS on one thread during a fit, and gives the program its own limit back.

BLAS's idle threads spin, as OpenMP's do, so a loop that calls both in turn can run ten times slower.

The limit belongs to the whole process. When two threads each save it, lower it and restore it, the second
saves the first's 1, and restores that for good if it ends last. So only the main thread lowers the limit
here, and it restores only a 1 that it set itself and that is still in place.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

_lowered: dict[LibController, int] = {}  # each library's limit before


@cache
def blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _empty_block() -> AbstractContextManager[object]:
    """From version 3.8, threadpoolctl ignores other threads until the one that set a limit has left a `limit`
    block. This block is over no library, so that leaving it undoes nothing."""
    return blas_libraries().select(user_api=[]).limit()


def _set_limits(limits: dict[LibController, int]) -> None:
    with _empty_block():
        for library, threads in limits.items():
            library.set_num_threads(threads)


def _restore() -> None:
    if _lowered:
        _set_limits({library: before for library, before in _lowered.items() if library.num_threads == 1})
        _lowered.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore)


@contextmanager
def serial_blas() -> Iterator[None]:
    if _lowered or threading.current_thread() is not threading.main_thread():
        yield
        return
    try:
        limits = {library: library.num_threads for library in blas_libraries().lib_controllers}
        _lowered.update({library: threads for library, threads in limits.items() if threads not in (1, None)})
        if _lowered:
            _set_limits(dict.fromkeys(_lowered, 1))
        yield
    finally:
        _restore()
