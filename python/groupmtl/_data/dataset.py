"""What a model may ask of its data, whatever the layout."""

import copy
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from groupmtl._data.errors import Errors
from groupmtl._data.folds import Rng
from groupmtl._data.problem import ModelSpace, Problem, Setting
from groupmtl._families import Family
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

# The ridge on the shared mean, and on an intercept that one class would send to infinity, in rows' worth.
_WEAK_RIDGE = 0.1
# A feature is constant if its standard deviation is within this many steps of the type that it came in: as
# much as the rounding of a long sum leaves.
_ROUNDING_STEPS = 4
# It is so too if its variance is under this share of its mean square about the origin, which is what the
# rounding of our own sums leaves.
_CANCELLED = 1e-13


class Fold(NamedTuple):
    train: "Dataset"
    test: "Dataset"


class Moments(NamedTuple):
    """Of each feature, pooled over tasks and weighted."""

    mean: Floats
    spread: Floats  # the standard deviation; exactly zero for a constant


class Dataset(ABC):
    """Every subset keeps all the tasks, though some may have no rows.

    Features, and a target that has units, are held relative to an origin near their mean, so that sums of
    squares lose no digits. Without an intercept the origins are zero.
    """

    n_features: int
    family: Family
    task_rows: Floats  # each task's summed sample weight
    precision: Floats  # for each feature, the relative spacing of the type that it came in
    origin: Floats
    target_origin: float
    # Where the target cannot be moved, as counts cannot, the margins are measured from this instead.
    margin_origin: float = 0.0

    @property
    def n_tasks(self) -> int:
        return len(self.task_rows)

    @abstractmethod
    def folds(self, n_folds: int, rng: Rng) -> list[Fold]:
        """Shuffled within tasks, as TaskKFold does. Fewer where there are too few rows."""

    @abstractmethod
    def resample(self, rng: Rng) -> "Dataset":
        """A bootstrap sample within each task."""

    @abstractmethod
    def halves(self, rng: Rng) -> Fold:
        """A fresh even split within each task."""

    @abstractmethod
    def grams_like(self, other: "Dataset") -> Floats:
        """The Gram matrices of `other`'s tasks, about its origins."""

    @abstractmethod
    def _make_terms(self) -> list[core.Term]: ...

    def _one_sided(self, index: int) -> tuple[np.ndarray, bool]:
        """For one problem: the tasks whose intercept the data cannot fix, and whether that holds of all
        the tasks pooled."""
        return self.task_rows == 0, False

    @cached_property
    def terms(self) -> list[core.Term]:
        """One, or one per class where there are more than two."""
        return self._make_terms()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "terms"}

    def with_family(self, family: Family) -> Self:
        """The same rows under another shape."""
        if family == self.family:
            return self
        other = copy.copy(self)  # without the terms
        other.family = family
        return other

    @cached_property
    def moments(self) -> Moments:
        squares, sums = self.terms[0].moments()
        if not np.isfinite(squares).all():
            raise ValueError("The features are too large: their squares overflow. Rescale them.")
        total = sums[-1] or 1.0
        mean, second = sums[:-1] / total, squares[:-1] / total
        variance = second - mean**2
        mean += self.origin
        constant = variance <= np.maximum(_CANCELLED * second, (_ROUNDING_STEPS * self.precision * mean) ** 2)
        return Moments(mean, np.sqrt(np.where(constant, 0.0, variance)))

    def row_weight(self, loss_reduction: str) -> float:
        """What a typical row counts for in the objective."""
        return (
            1.0 if loss_reduction == "sum" else np.count_nonzero(self.task_rows) / float(self.task_rows.sum())
        )

    def model_space(self, setting: Setting) -> ModelSpace:
        mean, spread = self.moments
        varies = spread > 0
        multiplier = np.full(self.n_features + 1, float(setting.fit_intercept))
        multiplier[:-1] = 1 / np.where(varies, spread, 1.0) if setting.standardize else 1.0
        if not setting.fit_intercept:
            return ModelSpace(np.zeros(self.n_features), multiplier, 0.0)
        multiplier[:-1] *= varies
        return ModelSpace(mean, multiplier, self.target_origin + self.margin_origin)

    def problems(self, setting: Setting, whole: "Dataset | None" = None) -> list[Problem]:
        """One per term. With `whole`, which this is a part of, points mean the same in both."""
        reference = whole or self
        space = reference.model_space(setting)
        mean, spread = reference.moments
        weak = _WEAK_RIDGE * reference.row_weight(setting.loss_reduction)
        task_weight = np.full(self.n_tasks, self.family.loss_scale)
        if setting.loss_reduction == "mean":
            task_weight /= np.where(self.task_rows > 0, self.task_rows, 1.0)

        shared = np.full(self.n_features + 1, float(setting.share_mean))
        shared[-1] = setting.intercept_penalty > 0
        shared *= space.multiplier != 0
        # The mean's ridge follows each feature's size, so it is as weak in one unit as in another.
        size = (spread**2 + (mean - space.center) ** 2) * space.multiplier[:-1] ** 2
        mean_ridge = weak * np.where(size > 0, size, 1.0)

        problems = []
        for index in range(self.family.n_problems):
            offset_ridge = np.full(self.n_tasks, setting.intercept_penalty if setting.fit_intercept else 1.0)
            shared_ridge = np.append(mean_ridge, 0.0)
            if setting.fit_intercept:
                loose_tasks, all_loose = self._one_sided(index)
                shared_ridge[-1] = weak * all_loose
                offset_ridge[loose_tasks] = setting.intercept_penalty or weak
            fields = (space, self.family, shared, shared_ridge, offset_ridge, self.task_rows, task_weight)
            problems.append(self._problem(index, space.center - self.origin, *fields))
        return problems

    def _problem(self, index: int, center: Floats, *fields: Any) -> Problem:
        """`fields` are a Problem's, after the first."""
        space, _, shared, shared_ridge, offset_ridge, _, task_weight = fields
        arrays = space.multiplier, shared, shared_ridge, task_weight, offset_ridge
        return Problem(core.Problem(self.terms[index], center, *arrays), *fields)

    def errors(self, coefficients: Floats | None) -> Errors:
        """For a family with a shape. None stands for the zero point."""
        raise NotImplementedError

    def _from_origin(self, coef: Floats) -> Floats:
        baseline = self.target_origin + self.margin_origin
        if not (baseline or np.count_nonzero(self.origin)):
            return coef[: self.n_tasks]
        moved = coef[: self.n_tasks].copy()
        moved[:, -1] += np.einsum("tj,j", moved[:, :-1], self.origin) - baseline
        return moved

    def task_losses(self, coefficients: Floats) -> Floats:
        """Each task's summed loss as the family scores it, such as the squared error or the log loss, summed
        over the problems. `coefficients` is shaped like `Model.coefficients`."""
        pairs = zip(self.terms, coefficients, strict=True)
        first, *others = (term.losses(self._from_origin(coef)) for term, coef in pairs)
        return self.family.score_factor * sum(others, start=first)
