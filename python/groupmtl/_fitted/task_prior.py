"""The hierarchical model's learned prior of a task, in its standard units."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class ScalePrior:
    """Of a task's noise, and of its scale, the factor on its group's covariance. See
    _hierarchy/task_scales.py."""

    ratios: Floats  # of scale to noise
    log_weights: Floats
    noises: Floats  # the centre of the noise at each ratio
    freedom: float  # of the noise's inverse gamma; infinite where the noise is fixed

    @classmethod
    def common(cls, noise: float) -> Self:
        return cls(np.array([1 / noise]), np.zeros(1), np.array([noise]), np.inf)

    @property
    def is_common(self) -> bool:
        return len(self.ratios) == 1


@dataclass(frozen=True)
class TaskPrior:
    """A task is in group g with the probability `shares[g]`, and its deviation is then
    N(centres[g], scale roots[g] roots[g]')."""

    shares: Floats
    centres: Floats
    roots: Floats
    scales: ScalePrior

    @classmethod
    def plain(cls, root: Floats, noise: float) -> Self:
        return cls(np.ones(1), np.zeros((1, len(root))), root[None], ScalePrior.common(noise))

    @property
    def is_plain(self) -> bool:
        return len(self.shares) == 1 and self.scales.is_common
