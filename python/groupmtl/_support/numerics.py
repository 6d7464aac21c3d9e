"""Small array functions that NumPy lacks."""

import numpy as np

from groupmtl._support.typing import Floats, Ints


def group_medians(values: Floats, weights: Floats, groups: Ints, n_groups: int = 0) -> Floats:
    """The lower weighted median of each group. That of a group without rows is arbitrary."""
    order, totals = np.lexsort((values, groups)), np.bincount(groups, weights, n_groups)
    middles = np.searchsorted(np.cumsum(weights[order]), np.cumsum(totals) - totals / 2)
    return values[order[np.minimum(middles, len(order) - 1)]]


def triangular_root(factor: Floats) -> Floats:
    """A lower triangle L, no wider than high, with L L' = factor factor'. No digits are lost to squaring."""
    return np.asarray(np.linalg.qr(factor.T, mode="r")).T


def lower_roots(covariances: Floats) -> Floats:
    """Cholesky factors of matrices that are definite but for rounding."""
    return np.asarray(np.linalg.cholesky(covariances * (1 + 1e-11 * np.eye(covariances.shape[-1]))), float)
