"""Between a data set and the hierarchical model's own coordinates.

Those are the library's model space with a root mean square of 1 for each feature and for the target, without
the features that are constant, and in this order: the intercept, the slopes that vary, the others.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from groupmtl._data import Dataset, RowData
from groupmtl._data.problem import ModelSpace, Setting
from groupmtl._hierarchy.covariance import FLAT, LEAST_NOISE, MEANS, NOISE, OFFSETS, SLOPES, Frame
from groupmtl._hierarchy.marginal import Belief
from groupmtl._hierarchy.tasks import Tasks, tasks_from_rows
from groupmtl._support.typing import Floats, Ints

_FLAT_LOG_VARIANCE = 9.0
# Where rows can be fitted exactly the noise falls to its floor, and rounding errors grow by the inverse.
_LEAST_NOISE_WITHIN = 1e-6


@dataclass(frozen=True)
class Coordinates:
    space: ModelSpace
    columns: Ints  # the model-space coefficient behind each of ours; the last one there is the intercept
    target_scale: float

    @classmethod
    def of(cls, data: Dataset, fit_intercept: bool, varies: np.ndarray) -> "Coordinates":
        """`varies` has an entry for each slope and for the intercept."""
        space = data.model_space(Setting(fit_intercept, standardize=False, share_mean=True))
        mean, spread = data.moments
        sizes = np.append(np.hypot(spread, mean - space.center), 1.0)
        multiplier = space.multiplier / np.where(sizes > 0, sizes, np.inf)
        order = np.roll(np.arange(len(varies)), 1)
        columns = np.concatenate([order[(each & (multiplier != 0))[order]] for each in (varies, ~varies)])
        squares = 0.0
        if data.family.is_quadratic:
            constant = space.to_user_units(np.zeros((1, data.n_tasks, data.n_features + 1)))
            squares = data.task_losses(constant).sum() / data.task_rows.sum()
        if not np.isfinite(squares):
            raise ValueError("The target is too large: its squares overflow. Rescale it.")
        scale = float(np.sqrt(max(squares, 0.0))) or 1.0
        return cls(ModelSpace(space.center, multiplier, space.baseline), columns, scale)

    def features(self, rows: Floats | sparse.csr_array) -> Floats:
        """Rows of the user's features, as the model sees them."""
        rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
        extended = np.column_stack([rows - self.space.center, np.ones(len(rows))])
        return np.take(extended, self.columns, axis=1) * self.space.multiplier[self.columns]

    def model_space(self, coefficients: Floats) -> Floats:
        full = np.zeros((len(coefficients), len(self.space.multiplier)))
        full[:, self.columns] = self.target_scale * coefficients
        return full

    def training_tasks(self, data: Dataset) -> list[Tasks]:
        """One set per problem, from the data that gave these coordinates. Regression needs no rows."""
        if data.family.has_labels:
            assert isinstance(data, RowData)
            return self.tasks(data)
        problem = data.problems(Setting(bool(self.space.multiplier[-1]), False, True))[0]
        _, gradient, losses = problem.evaluate(problem.zeros())
        units = self.space.multiplier[self.columns]
        grams = problem.task_hessians(problem.zeros())
        moments = np.empty((data.n_tasks, len(units) + 1, len(units) + 1))
        for at, column in enumerate(self.columns):
            moments[:, at, :-1] = grams[:, column, self.columns] * (units[at] * units)
        moments[:, -1, :-1] = moments[:, :-1, -1] = -gradient[:-1, self.columns] * (units / self.target_scale)
        moments[:, -1, -1] = 2 * losses / self.target_scale**2
        return [Tasks.from_moments(moments, data.task_rows)]

    def tasks(self, data: RowData) -> list[Tasks]:
        """One set per problem, from any rows."""
        used, order = np.unique(data.rows, return_inverse=True)
        features = self.features(data.features.matrix[used])
        shift, logistic = data.target_origin - self.space.baseline, data.family.has_labels
        return [
            tasks_from_rows(
                features, order, data.starts, (target + shift) / self.target_scale, data.weight, logistic
            )
            for target in data.problem_targets()
        ]

    def frame(self, tasks: Tasks, n_varying: int, *, standardize: bool, share_mean: bool) -> Frame:
        """Slopes are expected to be alike per standard deviation of their feature, or else per unit."""
        is_slope, q = self.columns < len(self.space.center), n_varying
        expected = np.ones(len(self.columns))
        if not standardize:
            multipliers = self.space.multiplier[self.columns[is_slope]]
            expected[is_slope] = np.square(multipliers.min(initial=np.inf) / multipliers)
        # At the anchors, the shared slopes together explain the target, and the deviations an eighth of it.
        expected[is_slope] /= expected[is_slope].sum()
        anchors, shared = np.log(np.maximum(expected, 1e-10)), ~is_slope | share_mean
        kinds = [NOISE], np.where(is_slope, SLOPES, OFFSETS)[:q], np.where(is_slope, MEANS, FLAT)[shared]
        return Frame(
            basis=np.eye(q),
            mean=Belief(np.zeros(len(anchors)), np.eye(len(anchors))[:, shared]),
            inherited=np.zeros((len(anchors), 0)),
            kinds=np.concatenate(kinds),
            anchors=np.concatenate(
                [[0.0], anchors[:q] - 2, np.where(is_slope, anchors, _FLAT_LOG_VARIANCE)[shared]]
            ),
            least_noise=max(LEAST_NOISE, _LEAST_NOISE_WITHIN * self._variance_within(tasks)),
        )

    def _variance_within(self, tasks: Tasks) -> float:
        """Of the target, about each task's own mean if there is an intercept."""
        sums = tasks.moments[:, -1, :-1][:, self.columns == len(self.space.center)].sum(axis=1)
        between = np.square(sums) / np.maximum(tasks.counts, 1e-300)
        return (
            0.0
            if tasks.known_noise
            else float((tasks.moments[:, -1, -1] - between).sum() / tasks.counts.sum())
        )
