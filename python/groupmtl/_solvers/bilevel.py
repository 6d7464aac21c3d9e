"""BiGMTL's upper level: projected stochastic descent on the memberships θ."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from groupmtl._data import BlockData, Dataset, Fold, PartitionedData, RowData
from groupmtl._data.expansion import ExpandedProblem
from groupmtl._data.folds import Rng
from groupmtl._data.problem import Problem, Setting, Solution
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

INNER_STEPS = 500  # of the unrolled solver, as on the poster
_DUAL_MEMORY = 0.7  # the share of its state that survives a change of split
_INNER_TOL = 1e-4  # of the implicit one: far below the noise of a random split
_REACH = 0.1  # likewise, of the last step in the margins, where the rows lie elsewhere
_STEP = 0.1  # how far a task's memberships move for a gradient of its usual size
# The smoothed penalty depends on θ², so a membership at zero would get no gradient and never return.
_FLOOR = 0.05

# Each class's training and validation problem.
Split = list[tuple[Problem, Problem]]


def project_on_simplex(rows: Floats) -> Floats:
    """The nearest non-negative rows that sum to 1. The threshold is the largest sorted partial mean."""
    partial = (np.cumsum(-np.sort(-rows, axis=1), axis=1) - 1) / np.arange(1, rows.shape[1] + 1)
    return np.maximum(rows - partial.max(axis=1, keepdims=True), 0)


def pair_up(fold: Fold, setting: Setting, whole: Dataset) -> Split:
    return list(zip(fold.train.problems(setting, whole), fold.test.problems(setting, whole), strict=True))


def fresh_splits(data: Dataset, setting: Setting, rng: Rng) -> Iterator[Split]:
    """Random halves, each used both ways round, which halves their cost and cancels some of their noise."""
    while True:
        split = pair_up(data.halves(rng), setting, data)
        yield split
        yield [(validation, train) for train, validation in split]


def pool(train: Dataset, held_out: Dataset) -> tuple[Dataset, Dataset]:
    """Both sets as one, and the held-out part of it, which now has the training set's origins and tasks."""
    if isinstance(train, RowData) and isinstance(held_out, RowData):
        return RowData.pool(train, held_out)
    return (BlockData if train.family.is_quadratic else PartitionedData).pool(train, held_out)


@dataclass
class Implicit:
    """Hypergradients of the smoothed problem. Each solve starts from the last."""

    lam: float
    eps: float
    mu: float
    points: list[Floats]

    def __call__(self, split: Split, theta: Floats) -> Floats:
        total = np.zeros_like(theta)
        for i, (train, validation) in enumerate(split):
            if isinstance(train, ExpandedProblem):
                train, validation = self._near_solution(i, train, validation, theta)
            _, gradient, self.points[i] = core.implicit_hypergradient(
                train.native,
                validation.native,
                theta,
                self.lam,
                self.eps,
                self.mu,
                self.points[i],
                _INNER_TOL,
            )
            total += gradient
        return total

    def _near_solution(
        self, i: int, train: ExpandedProblem, validation: Problem, theta: Floats
    ) -> list[Problem]:
        """A hypergradient needs both losses only to second order, at the solution of the lower level."""

        def solve(local: Problem, _: Solution | None) -> Solution:
            self.points[i] = core.implicit_hypergradient(
                local.native, local.native, theta, self.lam, self.eps, self.mu, self.points[i], _INNER_TOL
            )[2]
            return Solution(self.points[i], np.zeros(1), True, 1)

        train.move_to(self.points[i])
        train.minimised(solve, None, _REACH)
        return [each.near(self.points[i]) for each in (train, validation)]


@dataclass
class Unrolled:
    """The poster's hypergradients.

    The dual iteration goes on from the last call, since 500 steps alone leave it far from the solution. Its
    state is a sum over all earlier steps, which under `fresh` splits were taken on rows that now validate,
    so there it fades.
    """

    lam: float
    eps: float
    fresh: bool
    dual: list[Floats] = field(default_factory=list)

    def __call__(self, split: Split, theta: Floats) -> Floats:
        ((train, validation),) = split
        kept = _DUAL_MEMORY if self.fresh else 1.0
        start = [kept * each for each in self.dual] if len(self.dual) == theta.shape[1] else []
        _, gradient, _, self.dual = core.unrolled_hypergradient(
            train.native, validation.native, theta, self.lam, self.eps, INNER_STEPS, start
        )
        return gradient


def descend(
    theta: Floats, hypergradient: Implicit | Unrolled, splits: Iterator[Split], steps: int, *, fresh: bool
) -> Floats:
    """The mean of the later iterates.

    Under `fresh` splits each task's step is scaled by its own recent gradients, so that neither the target's
    units nor a task's size sets its pace. The noise of one fixed split never averages out, and θ would fit
    it. There a task is held to its first group, which it leaves only for a gradient above the usual size.
    """
    direction, power, total = np.zeros_like(theta), np.zeros((len(theta), 1)), np.zeros_like(theta)
    home = theta == theta.max(axis=1, keepdims=True)
    for step in range(steps):
        gradient = hypergradient(next(splits), (1 - _FLOOR) * theta + _FLOOR / theta.shape[1])
        gradient -= gradient.mean(axis=1, keepdims=True)
        direction += (gradient - direction) / 2
        if fresh:
            power += (np.square(gradient).mean(axis=1, keepdims=True) - power) / min(step + 1, 10)
        elif step == 0:
            power += np.square(gradient).mean()
        # A task that the validation rows say little about should not be moved by its noise.
        size = np.sqrt(power + 0.01 * power.mean())
        move = -direction / np.where(size > 0, size, 1.0)
        theta = project_on_simplex(theta + _STEP * (move if fresh else move.clip(-2, 2) + home))
        if step >= steps // 2:
            total += theta
    return total / total.sum(axis=1, keepdims=True)
