"""What the families of counts share: the log link, and targets that are never negative."""

from dataclasses import dataclass

import numpy as np

from groupmtl._families.family import Family
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Counts(Family):
    def mean(self, margins: Floats) -> Floats:
        return np.exp(margins)

    def averaged(self, margins: Floats, variances: Floats) -> Floats:
        return margins + variances / 2  # the mean of a lognormal

    def rough_margins(self, target: Floats) -> Floats:
        return np.log(target + 0.5)

    def check_targets(self, target: Floats) -> None:
        if (target < 0).any():
            row = int(np.argmax(target < 0))
            raise ValueError(
                f"y is {target[row]:g} in row {row}, but family={self.name!r} needs counts of 0 or more."
            )

    def edges(self, target: Floats) -> Floats:
        return np.where(target == 0, -1.0, 0.0)
