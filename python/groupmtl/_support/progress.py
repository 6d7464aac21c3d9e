"""What `verbose` shows."""

from tqdm import tqdm


class ProgressBar(tqdm):
    # Even a disabled tqdm would start a monitor thread that never ends, and that makes a later fork unsafe.
    monitor_interval = 0
