"""Counts with mean μ = e^m and variance μ + μ²/θ: Poisson counts whose rates have a gamma distribution.
The loss is half the deviance at the given θ."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from groupmtl._families.counts import Counts
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

# θ is sought between a spread of rates that no data could show, and a variance that exceeds Poisson's by a
# millionth at the mean count.
_LEAST_THETA, _LEAST_EXCESS = 1e-3, 1e-6


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    theta: float = 1.0
    typical: float = 0.0  # a typical count, for `loss_scale`

    name = "negative_binomial"

    def native(self) -> core.Family:
        return core.negative_binomial(self.theta)

    @property
    def shape(self) -> float:
        return self.theta

    def with_shape(self, value: float) -> "NegativeBinomial":
        return replace(self, theta=float(value))

    @property
    def is_valid(self) -> bool:
        return 0 < self.theta < np.inf and 0 <= self.typical < np.inf

    def describe(self) -> str:
        return f"negative_binomial, with a log link and theta {self.theta:.4g}"

    def fitted_to(self, target: Floats, margins: Floats, weight: Floats | None) -> "NegativeBinomial":
        """The search is in log(1 + mean / θ), in which the likelihood has no plateau toward Poisson's."""
        weight = np.ones(len(target)) if weight is None else weight
        weight = weight / weight.sum()
        counts, which = np.unique(target, return_inverse=True)
        shares, mean = np.bincount(which, weight), max(float(weight @ target), 1.0)

        def surprise(excess: float) -> float:
            native = core.negative_binomial(mean / np.expm1(excess))
            return float(weight @ native.losses(margins, target) + shares @ native.normalisers(counts))

        limits = _LEAST_EXCESS, np.log1p(mean / _LEAST_THETA)
        best = (
            minimize_scalar(surprise, bounds=limits, options={"xatol": 1e-7}).x if target.any() else limits[0]
        )
        return NegativeBinomial(float(mean / np.expm1(best)), float(np.expm1(shares @ np.log1p(counts))))

    @property
    def loss_scale(self) -> float:
        """The variance over the mean at a typical count, which then has the curvature of a Poisson count."""
        return 1 + self.typical / self.theta

    def derivatives(self, margins: Floats, target: Floats) -> tuple[Floats, Floats]:
        mean = self.mean(margins)
        share = self.theta / (self.theta + mean)
        return share * (mean - target), share**2 * mean * (1 + target / self.theta)

    def variance(self, margins: Floats) -> Floats:
        mean = self.mean(margins)
        return mean * (1 + mean / self.theta)
