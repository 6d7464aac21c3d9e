"""A lock for any object, kept outside it, so that the object can still be copied and pickled."""

import os
import threading
import weakref
from contextlib import AbstractContextManager

# By id, since a user's subclass may not be hashable.
_LOCKS: dict[int, AbstractContextManager[bool]] = {}

# The thread that held a lock does not exist in a forked child. Windows has no fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOCKS.clear)


def lock_of(owner: object) -> AbstractContextManager[bool]:
    fresh = threading.RLock()
    lock = _LOCKS.setdefault(id(owner), fresh)  # atomic, so racing threads get the same one
    if lock is fresh:
        weakref.finalize(owner, _LOCKS.pop, id(owner), None)
    return lock
