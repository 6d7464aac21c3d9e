"""Counts whose variance is their mean μ = e^m: the loss is half the deviance, μ - y - y log(μ / y)."""

from dataclasses import dataclass

from groupmtl._families.counts import Counts
from groupmtl._support.native import core
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Poisson(Counts):
    name = "poisson"
    scorer_name = "neg_mean_poisson_deviance"

    def native(self) -> core.Family:
        return core.poisson()

    def describe(self) -> str:
        return "poisson, with a log link"

    def variance(self, margins: Floats) -> Floats:
        return self.mean(margins)
