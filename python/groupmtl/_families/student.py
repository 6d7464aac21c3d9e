"""Student's t noise about the margin, with ν degrees of freedom and the scale s. The loss is
(ν + 1)/2 · log(1 + (y - m)² / (ν s²)), so the pull of a wild target fades with its distance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq

from groupmtl._families.blur import SCORES, SHARES, blurred_quantiles
from groupmtl._families.family import Family
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

# Learned degrees of freedom lie between these. The fewest leave a finite variance. The most lose 0.2% of the
# efficiency under normal noise, and let no target pull harder than a residual of 3.5 scales would there.
_FEWEST, _MOST = 2.1, 50.0
# At this many, a fit would have to pass through 16 targets in 17 for the likelihood to lose its maximum.
_STEADY = 16.0
# For each 1/ν, the mean loss at which it is best. The two are nearly proportional, so this inverts to 1e-8.
_INVERSES = np.linspace(1 / _MOST, 1 / _FEWEST, 2000)
_MEAN_LOSSES = special.psi((1 / _INVERSES + 1) / 2) - special.psi(1 / _INVERSES / 2)
# Residuals beyond this many times the median one are wild even for the fewest degrees of freedom, which give
# one in 10,000. Up to this share of the rows they have no say in the shape, and then they count as that far.
_FARTHEST, _WILD_SHARE = 100.0, 0.05
# Where a fit passes through most targets the likelihood has no maximum, and the scale stops at this share of
# the targets' median size.
_NARROWEST = 1e-8


@dataclass(frozen=True)
class Student(Family):
    freedom: float = 4.0
    scale: float = 1.0

    name = "student"
    has_units = True
    is_convex = False
    least_shape = 2.0  # the variance is finite above it

    def native(self) -> core.Family:
        return core.student(self.freedom, self.scale)

    @property
    def shape(self) -> float:
        return self.freedom

    def with_shape(self, value: float) -> "Student":
        return Student(float(value), self.scale)

    @property
    def is_valid(self) -> bool:
        return 2 < self.freedom < np.inf and 0 < self.scale < np.inf

    def describe(self) -> str:
        return f"student, with {self.freedom:.3g} degrees of freedom and scale {self.scale:.4g}"

    def fitted_to(self, target: Floats, margins: Floats, weight: Floats | None) -> "Student":
        """For the width w = s √ν, the best ν solves ψ((ν + 1)/2) - ψ(ν/2) = E log(1 + r²/w²), and the best w
        has (ν + 1) E r² / (w² + r²) = 1.

        The largest residual is moved in to the next. Otherwise one wild target would send ν to its floor,
        and so change the weight of every other row.
        """
        weight = np.ones(len(target)) if weight is None else weight
        sizes = np.abs(target - margins)
        if not sizes.any():
            return self
        unit = median_size(sizes, weight)
        wild = sizes > _FARTHEST * unit
        if weight @ wild <= _WILD_SHARE * weight.sum():
            weight = weight * ~wild
        order = np.argsort(-sizes)
        second = sizes[order[np.argmax(np.cumsum(weight[order]) > min(1.0, weight.sum() / 4))]]
        squares, shares = (
            (np.minimum(sizes, min(second, _FARTHEST * unit)) / unit) ** 2,
            weight / weight.sum(),
        )

        def freedom(log_width: float) -> float:
            loss = shares @ np.log1p(squares * np.exp(-2 * log_width))
            return float(1 / np.interp(loss, _MEAN_LOSSES, _INVERSES))

        def slope(log_width: float) -> float:
            return float(
                (freedom(log_width) + 1) * shares @ (squares / (squares + np.exp(2 * log_width))) - 1
            )

        floor = _NARROWEST * max(median_size(np.abs(target), weight) / unit, 1.0)
        best = _root(slope, np.log(floor), np.log(max(floor, _FARTHEST * _MOST)))
        return Student(freedom(best), float(unit * np.exp(best) / np.sqrt(freedom(best))))

    def steadied(self) -> "Student":
        """Under heavy tails a flexible fit passes through many targets and gives up the others. Its residuals
        then suggest heavier tails and a smaller scale, and so on until the scale is zero."""
        return Student(max(self.freedom, _STEADY), self.scale)

    def widened(self, reach: float) -> "Student":
        return Student(self.freedom, max(self.scale, reach))

    @property
    def loss_scale(self) -> float:
        """One over the Fisher information. A row's mean curvature is then 1, as under least squares."""
        return self.scale**2 * (self.freedom + 3) / (self.freedom + 1)

    def bounds(self, margins: Floats, doubt: Floats, noise: Floats, level: float) -> Floats:
        blur = np.sqrt(doubt)
        both = blur + np.sqrt(noise * (1 - 2 / self.freedom))
        half = both * _blurred(self.freedom, level)(blur / np.where(both > 0, both, 1.0))
        return np.stack([margins - half, margins + half], axis=-1)

    def centre(self, target: Floats, weight: Floats | None, offset: Floats | None) -> float:
        return weighted_median(target, weight)

    def mean(self, margins: Floats) -> Floats:
        return margins

    def variance(self, margins: Floats) -> Floats:
        return np.full_like(margins, self.scale**2 * self.freedom / (self.freedom - 2))

    def averaged(self, margins: Floats, variances: Floats) -> Floats:
        return margins


def weighted_median(values: Floats, weight: Floats | None) -> float:
    """The lower one, where two qualify."""
    order = np.argsort(values)
    below = np.arange(1, len(values) + 1) if weight is None else np.cumsum(weight[order])
    return float(values[order[np.searchsorted(below, below[-1] / 2)]])


def median_size(sizes: Floats, weight: Floats) -> float:
    """Of those that are not zero."""
    return weighted_median(sizes[sizes > 0], weight[sizes > 0]) if sizes.any() else 0.0


def _root(falling: Callable[[float], float], low: float, high: float) -> float:
    """Or the nearer limit."""
    if falling(low) <= 0:
        return low
    return high if falling(high) >= 0 else float(brentq(falling, low, high, xtol=1e-9))


@lru_cache(maxsize=16)
def _blurred(freedom: float, level: float) -> CubicSpline:
    values = -np.sign(SCORES) * special.stdtrit(freedom, special.ndtr(-np.abs(SCORES)))
    return CubicSpline(SHARES, blurred_quantiles(values, (1 + level) / 2))
