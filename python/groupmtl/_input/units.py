"""The units of the columns of a two-dimensional y.

Under `scale_targets`, the data and the whole `Model` are in standard units, (y - origin) / scale. Targets are
converted on their way into a data set, and predictions and each task's coefficients on their way out.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from groupmtl._input.columns import listing
from groupmtl._input.observations import Observations
from groupmtl._support.typing import Floats, Ints

# At this ratio of spreads, a typical column has a thousandth of the largest one's say in the squared error.
_SWAMPING = 30
# A column is constant if its spread is under this share of its mean: four steps of a float64.
_ROUNDING = 4 * np.finfo(np.float64).eps


@dataclass(frozen=True)
class TargetMoments:
    """Of each task's targets of positive weight. Those of two sets of rows add up."""

    counts: Floats
    weights: Floats
    means: Floats
    spreads: Floats

    @classmethod
    def of(cls, observed: Observations, n_tasks: int, robust: bool = False) -> Self:
        """`robust` takes the median and, unless most targets are equal, the median deviation."""
        task, target, weight = _weighted(observed)

        def total(values: Floats) -> Floats:
            return np.bincount(task, values, n_tasks).astype(np.float64)

        weights = total(weight)
        share = weight / weights[task]
        means = total(share * target)
        means += total(share * (target - means[task]))  # which makes a constant exact
        gaps = target - means[task]
        sizes = total(share * np.abs(gaps))  # so that no square underflows
        spreads = sizes * np.sqrt(total(share * np.square(_ratio(gaps, sizes[task]))))
        if robust:
            means = _medians(task, target, weight, weights)
            typical = _medians(task, np.abs(target - means[task]), weight, weights) / ndtri(0.75)
            spreads = np.where(typical > 0, typical, spreads)
        return cls(total(np.ones(len(task))), weights, means, spreads)

    def __add__(self, other: Self) -> Self:
        weights, gaps = self.weights + other.weights, other.means - self.means
        ours, theirs = _ratio(self.weights, weights), _ratio(other.weights, weights)
        parts = np.sqrt([ours, theirs, ours * theirs]) * [self.spreads, other.spreads, gaps]
        means = self.means + theirs * gaps
        return type(self)(self.counts + other.counts, weights, means, np.hypot.reduce(parts))


@dataclass(frozen=True)
class TargetUnits:
    """Each task's. A constant has the scale 0, so it is predicted as itself under any model."""

    origins: Floats
    scales: Floats

    @classmethod
    def learn(cls, moments: TargetMoments, centred: bool, known_noise: bool = False) -> Self:
        """`known_noise` says that the weights are inverse variances."""
        means, spreads = moments.means, moments.spreads
        if centred:
            spreads = np.where(spreads > _ROUNDING * np.abs(means), spreads, 0.0)
            # One value shows no spread, and is no evidence of a constant. Its size is all that has its unit.
            spreads = np.where(moments.counts == 1, np.where(means == 0, 1.0, np.abs(means)), spreads)
        else:
            means, spreads = np.zeros_like(means), np.hypot(means, spreads)
        if known_noise:
            spreads = np.maximum(spreads, np.sqrt(_ratio(moments.counts, moments.weights)))
        return cls(means, spreads)

    def extended(self, moments: TargetMoments, centred: bool, known_noise: bool = False) -> Self:
        """From the moments of further rows, for the tasks that are new and for constants that now vary. A
        constant's earlier rows are zeros at any scale."""
        fresh, n_old = self.learn(moments, centred, known_noise), len(self.scales)
        moved = np.hypot(moments.spreads[:n_old], moments.means[:n_old] - self.origins)
        moved *= (moments.counts[:n_old] > 0) & (moved > _ROUNDING * np.abs(self.origins))
        scales = np.append(np.where(self.scales > 0, self.scales, moved), fresh.scales[n_old:])
        return type(self)(np.append(self.origins, fresh.origins[n_old:]), scales)

    def of_tasks(self, task: Ints) -> tuple[Floats, Floats]:
        """The origins and the scales. An unseen task has the median ones."""
        at = np.minimum(task, len(self.scales))
        origins, scales = (np.append(each, np.median(each))[at] for each in (self.origins, self.scales))
        return origins, scales

    def standardised(self, observed: Observations, known_noise: bool = False) -> Observations:
        assert observed.target is not None
        (origins, scales), weight = self.of_tasks(observed.task), observed.weight
        if known_noise and weight is not None:
            weight = weight * scales * scales
        return replace(observed, target=_ratio(observed.target - origins, scales), weight=weight)

    def restored(self, coefficients: Floats, are_spreads: bool = False) -> Floats:
        """In the user's units, from (n_problems, n_tasks, n_coefs + 1) in standard ones. A further row, the
        population's, has no unit of its own, and stays as it is."""
        restored, n_tasks = coefficients.copy(), len(self.scales)
        restored[:, :n_tasks] *= self.scales[:, None]
        restored[:, :n_tasks, -1] += 0.0 if are_spreads else self.origins
        return restored


def check_common_unit(tasks: np.ndarray, observed: Observations) -> None:
    spreads = TargetUnits.learn(moments := TargetMoments.of(observed, len(tasks)), centred=True).scales
    spreads[moments.counts == 1] = 0
    varying = spreads[spreads > 0]
    if len(varying) and spreads.max() > _SWAMPING * (typical := np.quantile(varying, 0.5, method="lower")):
        warnings.warn(
            f"Column {listing(tasks[spreads > _SWAMPING * typical])} of y has up to "
            f"{spreads.max() / typical:,.0f} times the spread of the others, and will swamp them in sharing "
            "and in validation. Set scale_targets=True.",
            stacklevel=4,
        )


def _weighted(observed: Observations) -> tuple[Ints, Floats, Floats]:
    assert observed.target is not None
    if observed.weight is None:
        return observed.task, observed.target, np.ones(len(observed.task))
    kept = observed.weight > 0
    return observed.task[kept], observed.target[kept], observed.weight[kept]


def _ratio(values: Floats, sizes: Floats) -> Floats:
    return np.divide(values, sizes, out=np.zeros(len(values)), where=sizes > 0)


def _medians(task: Ints, values: Floats, weight: Floats, totals: Floats) -> Floats:
    """Zero for a task without values."""
    order = np.lexsort([values, task])
    # In shares of each task's weight, the k-th task that has values runs from k to k + 1.
    below, halves = np.cumsum((weight / totals[task])[order]), np.cumsum(totals > 0) - 0.5
    slack = 1e-9  # an even split has two middle values, whatever the rounding
    lower, upper = (values[order[np.searchsorted(below, halves + each)]] for each in (-slack, slack))
    return np.where(totals > 0, lower / 2 + upper / 2, 0.0)
