"""What the families of counts share: the log link, and targets that are never negative."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from groupmtl._families.count_quantiles import count_quantiles
from groupmtl._families.family import Family
from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class Counts(Family):
    has_counts = True

    def mean(self, margins: Floats) -> Floats:
        return np.exp(margins)

    def averaged(self, margins: Floats, variances: Floats) -> Floats:
        return margins + variances / 2  # the mean of a lognormal

    def rough_margins(self, target: Floats) -> Floats:
        return np.log(target + 0.5)

    def centre(self, target: Floats, weight: Floats | None, offset: Floats | None) -> float:
        """The log of the pooled rate. Where nothing was counted, half a count stands in."""
        weight = np.ones(len(target)) if weight is None else weight
        exposure = special.logsumexp(np.zeros(len(target)) if offset is None else offset, b=weight)
        return float(np.log(weight @ target or 0.5) - exposure)

    def bounds(self, margins: Floats, doubt: Floats, noise: Floats, level: float) -> Floats:
        """Whole numbers, so they hold it with at least that probability."""
        flat = margins.ravel(), np.sqrt(doubt).ravel(), self.shape or np.inf
        tails = [count_quantiles(*flat, (1 + side * level) / 2) for side in (-1, 1)]
        return np.stack(tails, axis=-1).reshape(*margins.shape, 2)

    def deviations(self, margins: Floats, doubt: Floats, noise: Floats) -> Floats:
        """Var y = E(μ + μ²/θ) + Var μ, for a lognormal μ."""
        mean = self.mean(self.averaged(margins, doubt))
        return np.sqrt(mean) * np.sqrt(1 + mean * (np.expm1(doubt) + np.exp(doubt) / (self.shape or np.inf)))

    def check_targets(self, target: Floats, rows: Ints) -> None:
        if len(negative := np.flatnonzero(target < 0)):
            first = negative[rows[negative].argmin()]
            raise ValueError(
                f"family={self.name!r} needs counts that are not negative, but y holds {target[first]:g} at "
                f"row {rows[first]}" + f", and {len(negative) - 1:,} more below 0" * (len(negative) > 1) + "."
            )

    def edges(self, target: Floats) -> Floats:
        return np.where(target == 0, -1.0, 0.0)
