"""The tasks' data as the hierarchical model sees it: one matrix of moments [X y]ᵀ[X y] each."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from groupmtl._hierarchy.marginal import Marginal, Prior
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

_MOST_EXPANSIONS = 200
# Of its own diagonal, added to each task's moments. It outweighs their rounding errors, so that they are
# positive definite, and is far below the least noise.
_RIDGE = 1e-13


@dataclass
class Tasks:
    """Under the squared loss the moments are the data, once and for all."""

    moments: Floats
    counts: Floats  # each task's summed weight
    known_noise: ClassVar[bool] = False

    @staticmethod
    def from_moments(moments: Floats, counts: Floats) -> "Tasks":
        """Takes `moments` over."""
        diagonals = np.einsum("tii->ti", moments)
        diagonals[:] = np.abs(diagonals) * (1 + _RIDGE)
        return Tasks(moments, counts)

    def subset(self, tasks: Ints) -> Self:
        return replace(self, moments=self.moments[tasks], counts=self.counts[tasks])

    def settle(self, prior: Prior, membership: Floats | None = None, *, mode: bool = False) -> bool:
        """Brings the moments into line with the posterior under `prior`. Tells whether they had to move."""
        return False

    def marginal(self, prior: Prior, membership: Floats | None = None) -> Marginal:
        return Marginal(self.moments, self.counts, prior, membership)


@dataclass
class LogisticTasks(Tasks):
    """The moments are a quadratic expansion of the logistic loss, with unit noise."""

    features: Floats
    order: Ints
    starts: Ints
    labels: Floats
    weights: Floats
    known_noise: ClassVar[bool] = True

    def subset(self, tasks: Ints) -> Self:
        sizes = np.diff(self.starts)[tasks]
        starts = np.append(0, np.cumsum(sizes))
        kept = np.arange(starts[-1]) + np.repeat(self.starts[tasks] - starts[:-1], sizes)
        rows = {name: getattr(self, name)[kept] for name in ("order", "labels", "weights")}
        return replace(super().subset(tasks), starts=starts, **rows)

    def settle(self, prior: Prior, membership: Floats | None = None, *, mode: bool = False) -> bool:
        """Finds the best Gaussian approximation of the posterior or, with `mode`, the one at its mode.

        Each step goes part of the way to the new expansion. Unlike a damped Newton step this limits how
        fast curvature is forgotten, which is what throws separable tasks far out.
        """
        step, previous, last_move = 0.7, None, np.inf
        for count in range(_MOST_EXPANSIONS):
            means, covariances = self.marginal(prior, membership).posterior(with_covariances=not mode)
            if previous is not None:
                change = means - previous
                # The largest change of a task's coefficients, in the standard errors that its own rows give.
                moves = np.einsum("ti,tij,tj->t", change, self.moments[:, :-1, :-1], change)
                move = np.sqrt(moves.max(initial=0.0)) / step
                if move < (1e-3 if mode else 0.05):
                    return count > 1
                step, last_move = max(step / 2, 0.05) if move > last_move else min(1.2 * step, 0.8), move
            target = core.logistic_moments(
                self.features, self.order, self.starts, self.labels, self.weights, means, covariances
            )
            self.moments, previous = self.moments + step * (target - self.moments), means
        return True


def tasks_from_rows(
    features: Floats, order: Ints, starts: Ints, target: Floats, weights: Floats | None, logistic: bool
) -> Tasks:
    """Task t owns observations starts[t]:starts[t + 1], and observation i is row order[i] of `features`."""
    n_tasks, p = len(starts) - 1, features.shape[1]
    weights = np.ones(len(target)) if weights is None else weights
    counts = np.bincount(np.repeat(np.arange(n_tasks), np.diff(starts)), weights, n_tasks).astype(np.float64)
    if logistic:
        rows = np.ascontiguousarray(features), order, starts, target, weights
        moments = core.logistic_moments(*rows, np.zeros((n_tasks, p)), np.empty((0, p, p)))
        return LogisticTasks(moments, counts, *rows)
    grams = core.reduce_to_grams([(features, 0)], np.zeros(p), order, starts, target, weights)
    without_ones = np.delete(np.arange(p + 2), p)
    return Tasks.from_moments(np.ascontiguousarray(grams[:, without_ones[:, None], without_ones]), counts)
