"""The arguments of `fit`, before anything is read."""

from typing import Any, NamedTuple


class RawData(NamedTuple):
    """Training or held-out data, as the user passed it."""

    X: Any
    y: Any
    task: Any
    sample_weight: Any
