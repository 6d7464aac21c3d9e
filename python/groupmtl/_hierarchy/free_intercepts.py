"""The tasks' intercepts under `scale_targets`.

Centring each target on its own mean leaves intercepts that all but agree, and the evidence then learns that
they cannot differ. But the mean of a few rows is far from a target's level, and a new task would be held to
it, without any doubt. So the learned prior gets the variance of a standardised target on top. No error of a
mean is larger than that.
"""

from dataclasses import replace

import numpy as np

from groupmtl._hierarchy.structure import Structure
from groupmtl._support.numerics import triangular_root
from groupmtl._support.typing import Floats


def with_free_intercepts(structure: Structure) -> Structure:
    prior = structure.task_prior
    return replace(
        structure,
        roots=[_widened(structure.roots[0]), *structure.roots[1:]],
        task_prior=replace(prior, roots=np.array([_widened(root) for root in prior.roots])),
        rivals=tuple((weight, with_free_intercepts(each)) for weight, each in structure.rivals),
    )


def _widened(root: Floats) -> Floats:
    return triangular_root(np.hstack([root, np.eye(len(root), 1)]))
