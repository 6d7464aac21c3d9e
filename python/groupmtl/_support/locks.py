"""A lock for any object, kept outside it, so that the object can still be copied and pickled."""

import os
import threading
from contextlib import AbstractContextManager
from weakref import WeakKeyDictionary

_LOCKS: WeakKeyDictionary[object, AbstractContextManager[bool]] = WeakKeyDictionary()

# The thread that held a lock does not exist in a forked child. Windows has no fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOCKS.clear)


def lock_of(owner: object) -> AbstractContextManager[bool]:
    return _LOCKS.setdefault(owner, threading.RLock())
