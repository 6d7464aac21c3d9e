"""Tasks' coefficients with a full covariance matrix each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from groupmtl._fitted.task_coefficients import TaskCoefficients
from groupmtl._fitted.term import BLOCK_SIZE, Cells, Doubt
from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class TaskPosterior(TaskCoefficients):
    """A margin's variance is z' C z, for z = (x - center, 1)[columns] * units and the task's covariance C."""

    center: Floats
    columns: Ints
    units: Floats
    unseen_covariance: Floats  # (n_problems, p, p)
    covariances: Floats | None = None  # (n_problems, n_tasks, p, p); a classifier has none
    # (n_problems, p): from the population model to an unseen task's mean. A classifier's tasks are modes,
    # and so is their average, which lies closer to even odds than that mean.
    unseen_shift: Floats | None = None

    def _standardised(self, rows: Any) -> Floats:
        rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
        extended = np.column_stack([rows - self.center, np.ones(len(rows))])
        return np.take(extended, self.columns, axis=1) * self.units

    def _where_unseen(self, cells: Cells, of_rows: Callable[[Floats], Floats]) -> Floats | None:
        unseen = np.flatnonzero(cells.task == len(cells.schema.tasks))
        if not len(unseen):
            return None
        values, step = (
            np.zeros((len(self.coefficients), *cells.shape)),
            1 + BLOCK_SIZE // (len(self.center) + 1),
        )
        for at in np.split(unseen, range(step, len(unseen), step)):
            rows = at if cells.observed.row is None else cells.observed.row[at]
            values[:, at] = of_rows(self._standardised(cells.features[rows]))
        return values

    def margins(self, cells: Cells) -> Floats:
        margins, shift = super().margins(cells), self.unseen_shift
        moves = None if shift is None else self._where_unseen(cells, lambda z: shift @ z.T)
        return margins if moves is None else margins + moves

    def unseen_variances(self, cells: Cells) -> Floats | None:
        return self._where_unseen(cells, lambda z: _quadratic(z, self.unseen_covariance))

    def doubt(self, cells: Cells) -> Doubt | None:
        if self.covariances is None:
            return None
        z = self._standardised(cells.features)
        if cells.crossed:
            return Doubt(_quadratic(z, self.covariances).swapaxes(1, 2), {})
        unseen = cells.task == len(cells.schema.tasks)
        own = np.einsum("ni,knij,nj->kn", z, self.covariances[:, np.where(unseen, 0, cells.task)], z)
        own[:, unseen] = _quadratic(z[unseen], self.unseen_covariance)
        return Doubt(np.maximum(own, 0), {})

    def numbers_per_row(self, cells: Cells) -> int:
        side = len(self.center) + 1
        return side * (len(cells.schema.tasks) if cells.crossed else side)

    def with_tasks(self, coefficients: Floats, covariances: Floats | None = None) -> Self:
        extended = super().with_tasks(coefficients)
        if self.covariances is None or covariances is None:
            return extended
        return replace(extended, covariances=np.concatenate([self.covariances, covariances], axis=1))

    @property
    def has_posterior(self) -> bool:
        return self.covariances is not None

    def errors(self) -> Floats:
        assert self.covariances is not None
        variances = np.zeros_like(self.coefficients[:, :-1])
        variances[..., self.columns] = np.einsum("...ii->...i", self.covariances) * self.units**2
        origin = self._standardised(np.zeros((1, len(self.center))))
        variances[..., -1] = _quadratic(origin, self.covariances)[..., 0]
        return np.sqrt(np.maximum(variances, 0))


def _quadratic(z: Floats, matrices: Floats) -> Floats:
    """z' C z for each matrix and, on the last axis, each row."""
    return np.maximum(((z @ matrices) * z).sum(axis=-1), 0)
