"""One regression or binary problem in model space: centred, scaled, with offsets and a shared mean.

A *point* has shape (n_tasks + 1, n_features + 1):

    point[:-1, :-1]   W transposed: the deviations that a model's penalty acts on
    point[:-1, -1]    the tasks' offsets
    point[-1, :-1]    the shared mean
    point[-1, -1]     the global intercept

Entries that the setting switches off stay at zero. cpp/data/problem.hpp has the map itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from groupmtl._families import Family
from groupmtl._support.native import core
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Setting:
    """The choices that turn data into problems."""

    fit_intercept: bool
    standardize: bool
    share_mean: bool
    loss_reduction: str = "sum"
    # The ridge on offsets from a global intercept. Zero gives each task a free intercept of its own.
    intercept_penalty: float = 0.0


@dataclass(frozen=True)
class ModelSpace:
    """A task's margin is `((x - center) * multiplier[:-1]) @ v[:-1] + multiplier[-1] * v[-1] + baseline`,
    where v is its row of the point plus the last row."""

    center: Floats
    multiplier: Floats  # zero for a constant feature beside an intercept, and for an absent intercept
    baseline: float

    def to_user_units(self, v: Floats) -> Floats:
        """Slopes and, last, the intercept, for each row of model-space coefficients."""
        coef = v * self.multiplier
        coef[..., -1] += self.baseline - np.einsum("...j,j", coef[..., :-1], self.center)
        return coef

    def coefficients(self, point: Floats, task_rows: Floats) -> Floats:
        """Each task's in the user's units, and last the population's. That is the mean of the tasks that have
        rows, and those without get it too."""
        return core.fitted_coefficients(point, task_rows, self.center, self.multiplier, self.baseline)


@dataclass(frozen=True)
class Solution:
    point: Floats
    history: Floats  # the objective at the start and after each iteration
    converged: bool
    n_iter: int
    state: dict[str, np.ndarray] = field(default_factory=dict)  # whatever is particular to the model

    @classmethod
    def of(cls, solved: tuple[Floats, Floats, bool], **state: np.ndarray) -> "Solution":
        point, history, converged = solved
        return cls(point, history, converged, max(len(history) - 1, 1), state)


@dataclass(frozen=True)
class Problem:
    """The weighted losses plus the ridges on offsets and mean. One thread at a time may use it."""

    native: core.Problem
    space: ModelSpace
    family: Family
    shared: Floats  # 1 where the last row of a point is in use
    shared_ridge: Floats
    offset_ridge: Floats
    task_rows: Floats  # each task's summed sample weight
    task_weight: Floats  # what each task's summed loss is multiplied by

    @property
    def n_tasks(self) -> int:
        return len(self.task_rows)

    @property
    def n_features(self) -> int:
        return len(self.space.center)

    @cached_property
    def kept(self) -> dict[Any, Any]:
        """What a solver leaves for the next strength of a path."""
        return {}

    def zeros(self) -> Floats:
        return np.zeros((self.n_tasks + 1, self.n_features + 1))

    def admit(self, point: Floats) -> Floats:
        """A copy of a point from another setting, with the entries that this one lacks set to zero."""
        point = point * (self.space.multiplier != 0)
        point[-1] *= self.shared
        return point

    def near(self, point: Floats) -> "Problem":
        """One that the core can take, and that equals this one to second order at the point."""
        return self

    def minimised(
        self, solve: Callable[["Problem", Solution | None], Solution], start: Solution | None, reach: float
    ) -> Solution:
        """What the solver finds. Where the rows lie elsewhere it runs once a pass, until it moves the
        margins by less than about `reach`."""
        return solve(self, start)

    def evaluate(self, point: Floats) -> tuple[float, Floats, Floats]:
        """The value, its gradient, and each task's weighted loss."""
        return self.near(point).native.evaluate(point)

    def hessian_product(self, point: Floats, direction: Floats) -> Floats:
        return self.near(point).native.hessian_product(point, direction)

    def task_hessians(self, point: Floats) -> Floats:
        """(n_tasks, d + 1, d + 1), without ridges: the Gram matrices, under the squared loss."""
        return self.near(point).native.task_hessians(point)

    def hessian_diagonals(self, point: Floats) -> Floats:
        """The diagonals of `task_hessians`, at the cost of one pass."""
        return self.near(point).native.hessian_diagonals(point)
