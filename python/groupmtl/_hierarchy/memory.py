"""Refuses a fit that would run out of memory, before it has taken any."""

import os
import sys
from collections.abc import Sequence

import numpy as np

# Copies that exist at once, counted in cpp/mixed and posterior.py. Of a level's own block: the cross
# products, the factor, its inverse twice, the summaries twice and the roots. Of its loadings: the cross
# products, their solution, the loadings and the fitted model's. Of the rows: the features, and the engine's
# columns with their source.
_COPIES = np.array([10, 4, 3])
# Of tasks that are solved in parts: the priors and the roots, the loadings, and the features.
_COPIES_IN_PARTS = np.array([2, 1, 1])


def _available_bytes() -> float:
    if sys.platform == "win32":  # it pages to disk, and has no such limit
        return float("inf")
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # The interpreter and its libraries map about a gigabyte.
    return physical if limit == resource.RLIM_INFINITY else min(physical, max(limit - 1e9, limit / 10))


def check_memory(
    n_rows: int, sizes: Sequence[int], widths: Sequence[int], n_shared: int, at_once: float = 1.0
) -> None:
    """`sizes` and `widths` are each factor's numbers of levels and of varying columns, and `at_once` is the
    share of the tasks that one engine holds."""
    levels = np.multiply(sizes, widths, dtype=float)
    numbers = [levels @ widths, levels.sum() * n_shared, n_rows * (n_shared + sum(widths))]
    copies = at_once * _COPIES + (1 - at_once) * _COPIES_IN_PARTS
    needed, available = 8 * float(copies @ numbers), _available_bytes()
    if needed > available:
        raise ValueError(
            f"Hierarchical would need {needed / 1e9:.3g} GB for {sizes[0]:,} tasks with {widths[0]:,} "
            f"varying effects and {n_shared:,} shared ones, and this process has {available / 1e9:.3g} GB. "
            "Name fewer columns in varying. HTEMTL, GroupTraceNorm and Independent have no such limit."
        )
