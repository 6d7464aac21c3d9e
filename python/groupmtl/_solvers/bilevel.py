"""BiGMTL's upper level: projected stochastic descent on the memberships θ."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from groupmtl._data import BlockData, Dataset, Fold, PartitionedData, RowData
from groupmtl._data.expansion import ExpandedProblem
from groupmtl._data.folds import Rng, deal_halves
from groupmtl._data.problem import Problem, Setting, Solution
from groupmtl._solvers.fit import Fit
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

INNER_STEPS = 500  # of the unrolled solver, as on the poster
_DUAL_MEMORY = 0.7  # the share of its state that survives a change of split
INNER_TOL = 1e-3  # of the implicit one: the gradient's error is then well below a random split's noise
_REACH = 0.1  # likewise, of the last step in the margins, where the rows lie elsewhere
# The single-precision route takes Gram matrices up to this side, and this many numbers in them or the rows.
_WIDEST_ROUGH, _LARGEST_ROUGH = 64, 3e7
_MOST_ROUGH_ROWS = 1000  # in a task, on average: beyond it halves are cheaper as sums of Gram blocks

# Each class's training and validation problem.
Split = list[tuple[Problem, Problem]]
# The hypergradient at θ, on the next split.
Gradient = Callable[[Floats], Floats]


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
                train = self._near_solution(i, train, theta)
            validation = validation.near(self.points[i])
            _, gradient, self.points[i] = core.implicit_hypergradient(
                train.native,
                validation.native,
                theta,
                self.lam,
                self.eps,
                self.mu,
                self.points[i],
                INNER_TOL,
            )
            total += gradient
        return total

    def _near_solution(self, i: int, train: ExpandedProblem, theta: Floats) -> Problem:
        """A hypergradient needs both losses only to second order, at the solution of the lower level."""

        def solve(local: Problem, _: Solution | None) -> Solution:
            self.points[i] = core.implicit_hypergradient(
                local.native, local.native, theta, self.lam, self.eps, self.mu, self.points[i], INNER_TOL
            )[2]
            return Solution(self.points[i], np.zeros(1), True, 1)

        train.move_to(self.points[i])
        train.minimised(solve, None, _REACH)
        return train.near(self.points[i])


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


def on_splits(hypergradient: Implicit | Unrolled, splits: Iterator[Split]) -> Gradient:
    return lambda theta: hypergradient(next(splits), theta)


def on_fresh_halves(hypergradient: Implicit | Unrolled, whole: Fit, n_groups: int, rng: Rng) -> Gradient:
    """Either route draws the same halves."""
    data = whole.data
    if (
        isinstance(hypergradient, Implicit)
        and isinstance(data, RowData)
        and _is_small_regression(data, whole.setting)
    ):
        halves = rough_halves(data, whole.problems[0], hypergradient)
        if halves.resolves(n_groups):
            masks = (mask for held in deal_halves(data.task, rng) for mask in (held, ~held))
            return lambda theta: halves.hypergradient(theta, next(masks), INNER_TOL)
    return on_splits(hypergradient, fresh_splits(data, whole.setting, rng))


def _is_small_regression(data: RowData, setting: Setting) -> bool:
    """And one whose halves have the weights and ridges of the whole."""
    side, n_rows = data.n_features + 2, len(data.rows)
    is_small = side <= _WIDEST_ROUGH and side * max(n_rows, side * data.n_tasks) <= _LARGEST_ROUGH
    has_loose_intercepts = (
        setting.fit_intercept and not setting.intercept_penalty and np.diff(data.starts).min() < 2
    )
    is_plain = data.family.is_quadratic and data.offset is None and setting.loss_reduction == "sum"
    return is_small and is_plain and n_rows <= _MOST_ROUGH_ROWS * data.n_tasks and not has_loose_intercepts


def rough_halves(data: RowData, whole: Problem, implicit: Implicit) -> core.RoughHalves:
    """See cpp/solvers/rough_halves.hpp."""
    (point,), space = implicit.points, whole.space
    rows = np.empty((len(data.rows), data.n_features + 2))
    rows[:, :-2] = (data.dense_rows() - space.center) * space.multiplier[:-1]
    rows[:, -2] = space.multiplier[-1]
    rows[:, -1] = data.target - np.einsum("ij,ij->i", rows[:, :-1], (point[:-1] + point[-1])[data.task])
    if data.weight is not None:
        rows *= np.sqrt(data.weight)[:, None]
    return core.RoughHalves(whole.native, rows, data.starts, point, implicit.lam, implicit.eps, implicit.mu)
