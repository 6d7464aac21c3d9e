"""Low-rank representations of given points. Both are in closed form."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import svd

from groupmtl._support.typing import Floats
from groupmtl.kernels import _matrix


def _singular_spaces(points: ArrayLike) -> tuple[Floats, Floats]:
    matrix = _matrix("points", points)
    left, values, right = svd(matrix / (np.abs(matrix).max() or 1.0), full_matrices=False)
    kept = values > max(matrix.shape) * np.finfo(float).eps * values[0]
    return left[:, kept], right[kept].T


def lrr(points: ArrayLike) -> Floats:
    """Low-rank representation (Liu, Lin, Yan, Sun, Yu and Ma): the C of least trace norm with X = XC.

    The points are the columns of X, as tasks are those of W. C is the projection on X's row space, and is
    block-diagonal where they lie in independent subspaces. For noisy points use `kernels.self_expression`.
    """
    right = _singular_spaces(points)[1]
    return right @ right.T


def latent_lrr(points: ArrayLike) -> tuple[Floats, Floats]:
    """Latent low-rank representation (Liu and Yan): a (Z, L) of least |Z|_* + |L|_* with X = XZ + LX.

    The points are the columns of X. The least value is X's rank, and every division of the work between Z and
    L reaches it. This is the even one: half the projections on X's row and column spaces.
    """
    left, right = _singular_spaces(points)
    return right @ right.T / 2, left @ left.T / 2
