"""Counts with mean μ = e^m and variance μ + μ²/θ: Poisson counts whose rates have a gamma distribution.
The loss is half the deviance at the given θ."""

from dataclasses import dataclass

from groupmtl._families.counts import Counts
from groupmtl._support.native import core
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    theta: float = 1.0

    name = "negative_binomial"

    def native(self) -> core.Family:
        return core.negative_binomial(self.theta)

    @property
    def shape(self) -> float:
        return self.theta

    def with_shape(self, value: float) -> "NegativeBinomial":
        return NegativeBinomial(float(value))

    def variance(self, margins: Floats) -> Floats:
        mean = self.mean(margins)
        return mean * (1 + mean / self.theta)
