"""Between a data set and the hierarchical model's standard units: a root mean square of 1 for each feature,
and for a target that has a unit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from groupmtl._data import Dataset, RowData
from groupmtl._data.problem import ModelSpace, Setting
from groupmtl._families.student import median_size
from groupmtl._hierarchy.rows import Rows, roots_as_rows
from groupmtl._support.typing import Floats

# Up to this many numbers (8 MB) rows are kept as they are, which loses no digits. Beyond it, a Gaussian task
# with many rows is replaced by the root of its Gram matrix.
_FEW_NUMBERS = 1e6
_SD_PER_MAD = 1.4826  # of a normal distribution


@dataclass(frozen=True)
class Coordinates:
    space: ModelSpace
    target_scale: float
    weight_kind: str = "frequency"

    @classmethod
    def of(cls, data: Dataset, fit_intercept: bool, weight_kind: str, unscaled: np.ndarray) -> Self:
        """The `unscaled` features keep their unit."""
        space = data.model_space(Setting(fit_intercept, standardize=False, share_mean=True))
        mean, spread = data.moments
        sizes = np.hypot(spread, mean - space.center)
        sizes = np.append(np.where(unscaled & (sizes > 0), 1.0, sizes), 1.0)
        scale = _spread_of_margins(data, space)
        if weight_kind == "inverse_variance":
            assert isinstance(data, RowData)
            scale = float(np.hypot(scale, np.sqrt(len(data.rows) / data.task_rows.sum())))
        if not np.isfinite(scale):
            raise ValueError("The target is too large: its squares overflow. Rescale it.")
        multiplier = space.multiplier / np.where(sizes > 0, sizes, np.inf)
        return cls(ModelSpace(space.center, multiplier, space.baseline), scale or 1.0, weight_kind)

    @property
    def units(self) -> Floats:
        """From a standard coefficient to the user's slope, or to the margin at the mean row."""
        return self.target_scale * self.space.multiplier

    def to_user_units(self, coefficients: Floats) -> Floats:
        return self.space.to_user_units(self.target_scale * coefficients)

    def rows(self, data: Dataset) -> list[Rows]:
        """One set per problem."""
        if not isinstance(data, RowData) or self._gains_from_grams(data):
            return [self._rows_from_grams(data)]
        return self.every_row(data)

    def every_row(self, data: RowData) -> list[Rows]:
        """The same with a row for each observation, however many they are."""
        features = np.ones((len(data.rows), data.n_features + 1))
        np.subtract(data.dense_rows(), self.space.center, out=features[:, :-1])
        features *= self.space.multiplier
        rows = Rows.of_tasks(features, data.target, data.task, data.n_tasks, data.family)
        rows = replace(
            rows,
            codes=(data.task, *data.factors),
            sizes=(
                data.n_tasks,
                *(max(n, codes.max() + 1) for n, codes in zip(data.n_levels, data.factors, strict=True)),
            ),
            noise_is_given=self.weight_kind == "inverse_variance",
        )
        weight = rows.weight if data.weight is None else data.weight
        if self.weight_kind == "frequency":
            rows = replace(rows, weight=weight)
        else:
            rows = replace(rows, precision=weight * self.target_scale ** (2 * rows.noise_is_given))
        offset = rows.offset if data.offset is None else data.offset
        if not data.family.has_units:
            offsets = np.broadcast_to(offset + self.space.baseline, (data.family.n_problems, len(weight)))
            pairs = zip(data.problem_targets(), offsets, strict=True)
            return [replace(rows, target=target, offset=own) for target, own in pairs]
        target = data.target + (data.target_origin - self.space.baseline) - offset
        return [replace(rows, target=target / self.target_scale)]

    def _gains_from_grams(self, data: RowData) -> bool:
        side = data.n_features + 2
        is_plain = data.family.is_quadratic and not data.factors and self.weight_kind == "frequency"
        return (
            is_plain
            and data.time_feature is None
            and len(data.rows) > max(_FEW_NUMBERS / side, 2 * side * data.n_tasks)
        )

    def _rows_from_grams(self, data: Dataset) -> Rows:
        """As many rows a task as there are columns, with the same sums of squares and the same total
        weight."""
        problem = data.problems(Setting(bool(self.space.multiplier[-1]), False, True))[0]
        _, gradient, losses = problem.evaluate(problem.zeros())
        side, present = data.n_features + 2, np.flatnonzero(data.task_rows)
        moments = np.empty((data.n_tasks, side, side))
        moments[:, :-1, :-1] = problem.task_hessians(problem.zeros())
        moments[:, -1, :-1] = moments[:, :-1, -1] = -gradient[:-1]
        moments[:, -1, -1] = 2 * losses
        weight = np.repeat(data.task_rows[present] / side, side)
        roots = roots_as_rows(moments[present]).reshape(-1, side) / np.sqrt(weight)[:, None]
        # These data have a centre and a baseline of their own, which need not be ours.
        ones = roots[:, -2:-1]
        roots[:, :-2] += ones * (problem.space.center - self.space.center)
        target = roots[:, -1] + ones[:, 0] * (problem.space.baseline - self.space.baseline)
        features, task = roots[:, :-1] * self.space.multiplier, np.repeat(present, side)
        return replace(
            Rows.of_tasks(features, target / self.target_scale, task, data.n_tasks, data.family),
            weight=weight,
        )


def _spread_of_margins(data: Dataset, space: ModelSpace) -> float:
    if data.family.is_quadratic:
        constant = space.to_user_units(np.zeros((1, data.n_tasks, data.n_features + 1)))
        return float(np.sqrt(max(data.task_losses(constant).sum(), 0.0) / data.task_rows.sum()))
    if not data.family.has_units:
        return 1.0
    assert isinstance(data, RowData)
    weight = np.ones(len(data.target)) if data.weight is None else data.weight
    return _SD_PER_MAD * median_size(np.abs(data.target), weight)  # the target is measured from its median
