"""What `verbose` shows."""

import os
import threading

from tqdm.std import TqdmDefaultWriteLock, tqdm


class ProgressBar(tqdm):
    # Even a disabled tqdm would start a monitor thread that never ends, and that makes a later fork unsafe.
    monitor_interval = 0


# tqdm's usual lock is this one together with one from multiprocessing, whose making settles the program's
# start method. A forked child gets a new lock, as the thread that holds this one does not exist there.
ProgressBar.set_lock(TqdmDefaultWriteLock.th_lock)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: ProgressBar.set_lock(threading.RLock()))
