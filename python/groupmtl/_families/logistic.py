"""Labels with log odds m: the loss is log(1 + e^m) - y m. Of many classes, each faces the rest."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from groupmtl._families.family import Family
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

# A logistic variable is a normal one whose standard deviation is twice a Kolmogorov variable. That scale's
# logarithm has a smooth density with under 1e-11 of its mass outside this range, so the trapezoid rule
# converges geometrically, and 30 points give eight digits.
_SCALES = np.geomspace(0.42, 8.5, 30)
_TERMS = np.arange(1, 30)[:, None]
_WEIGHTS = ((-1.0) ** (_TERMS - 1) * (_TERMS * _SCALES) ** 2 * np.exp(-((_TERMS * _SCALES) ** 2) / 2)).sum(0)
_WEIGHTS /= _WEIGHTS.sum()


@dataclass(frozen=True)
class Logistic(Family):
    n_classes: int = 2

    name = "logistic"
    has_labels = True
    score_factor = 1.0  # the log loss

    def native(self) -> core.Family:
        return core.logistic()

    def mean(self, margins: Floats) -> Floats:
        return special.expit(margins)

    def variance(self, margins: Floats) -> Floats:
        return special.expit(margins) * special.expit(-margins)

    def averaged(self, margins: Floats, variances: Floats) -> Floats:
        """P(m) = E expit(m + √v Z) is a mixture of Φ(m / √(s² + v)) over the scales s. The rarer label's is
        computed, and far in the tail through P(m) = exp(m + v/2) P(-m - v), which keeps its digits."""
        low = -np.abs(margins)
        log_factor = np.minimum(low + variances / 2, 0)
        near = low - 2 * log_factor
        mixture = sum(
            weight * special.ndtr(near / np.sqrt(scale**2 + variances))
            for scale, weight in zip(_SCALES, _WEIGHTS, strict=True)
        )
        log_rare = log_factor + np.log(np.maximum(mixture, np.finfo(float).tiny))
        return np.sign(margins) * (np.log1p(-np.exp(log_rare)) - log_rare)

    def rough_margins(self, target: Floats) -> Floats:
        return special.logit((target + 0.5) / 2)

    def edges(self, target: Floats) -> Floats:
        return 2 * target - 1

    def problem_targets(self, target: Floats) -> list[Floats]:
        if self.n_classes == 2:
            return [target]
        return [(target == label).astype(np.float64) for label in range(self.n_classes)]

    @property
    def n_problems(self) -> int:
        return 1 if self.n_classes == 2 else self.n_classes
