"""A warning for a two-dimensional y whose columns are in different units."""

import warnings

import numpy as np

from groupmtl._input.columns import listing
from groupmtl._input.observations import Observations

# At this ratio of spreads, a typical column has a thousandth of the largest one's say in the squared error.
_SWAMPING = 30


def check_common_unit(tasks: np.ndarray, observed: Observations) -> None:
    task, target = observed.task, observed.target
    assert target is not None
    counts = np.bincount(task)
    spreads = np.sqrt(np.bincount(task, (target - (np.bincount(task, target) / counts)[task]) ** 2) / counts)
    varying = spreads[spreads > 1e-12 * np.abs(target).max()]
    if len(varying) and spreads.max() > _SWAMPING * (typical := np.quantile(varying, 0.5, method="lower")):
        warnings.warn(
            f"Column {listing(tasks[spreads > _SWAMPING * typical])} of y has up to "
            f"{spreads.max() / typical:,.0f} times the spread of the others, and will swamp them in sharing "
            "and in validation. Divide each column by its standard deviation.",
            stacklevel=4,
        )
