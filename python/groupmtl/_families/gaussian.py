"""Normal noise about the margin: the loss is (y - m)² / 2."""

from dataclasses import dataclass

import numpy as np

from groupmtl._families.family import Family
from groupmtl._support.native import core
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Gaussian(Family):
    name = "gaussian"
    is_quadratic = True
    has_units = True
    scorer_name = "neg_mean_squared_error"

    def native(self) -> core.Family:
        return core.gaussian()

    def mean(self, margins: Floats) -> Floats:
        return margins

    def variance(self, margins: Floats) -> Floats:
        return np.ones_like(margins)

    def averaged(self, margins: Floats, variances: Floats) -> Floats:
        return margins

    def centre(self, target: Floats, weight: Floats | None, offset: Floats | None) -> float:
        # Taken about one value, so that a constant target becomes exactly zero.
        return float(target[0] + np.average(target - target[0], weights=weight))

    def dispersion(self, mean_deviance: float) -> float:
        return mean_deviance
