"""Student's t noise about the margin, with ν degrees of freedom and the scale s. The loss is
(ν + 1)/2 · log(1 + (y - m)² / (ν s²)), so the pull of a wild target fades with its distance."""

from dataclasses import dataclass

import numpy as np

from groupmtl._families.family import Family
from groupmtl._support.native import core
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Student(Family):
    freedom: float = 4.0
    scale: float = 1.0

    name = "student"
    has_units = True
    least_shape = 2.0  # the variance is finite above it

    def native(self) -> core.Family:
        return core.student(self.freedom, self.scale)

    @property
    def shape(self) -> float:
        return self.freedom

    def with_shape(self, value: float) -> "Student":
        return Student(float(value), self.scale)

    def mean(self, margins: Floats) -> Floats:
        return margins

    def variance(self, margins: Floats) -> Floats:
        return np.full_like(margins, self.scale**2 * self.freedom / (self.freedom - 2))

    def averaged(self, margins: Floats, variances: Floats) -> Floats:
        return margins
