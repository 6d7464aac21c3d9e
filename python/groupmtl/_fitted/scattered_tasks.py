"""Tasks' coefficients without a prior, whose own scatter says what an unseen task could be."""

from dataclasses import dataclass

import numpy as np

from groupmtl._fitted.task_coefficients import TaskCoefficients
from groupmtl._fitted.term import BLOCK_SIZE, Cells, Doubt
from groupmtl._input import Schema
from groupmtl._support.typing import Floats

# Evenly spaced tasks that stand for all. They give a standard deviation to within 5%.
_MOST_TASKS = 256


@dataclass(frozen=True)
class ScatteredTasks(TaskCoefficients):
    n_fitted: int  # tasks added later do not change an unseen one

    def fits(self, schema: Schema) -> bool:
        return super().fits(schema) and 0 < self.n_fitted <= len(schema.tasks)

    def unseen_variances(self, cells: Cells) -> Floats | None:
        unseen = np.flatnonzero(cells.task == len(cells.schema.tasks))
        if not len(unseen):
            return None
        sample = self.coefficients[:, : self.n_fitted : 1 + (self.n_fitted - 1) // _MOST_TASKS]
        variances, step = np.zeros((len(sample), *cells.shape)), BLOCK_SIZE // _MOST_TASKS
        for out, gaps in zip(variances, sample - self.coefficients[:, -1:], strict=True):
            for at in np.split(unseen, range(step, len(unseen), step)):
                features = cells.features[at if cells.observed.row is None else cells.observed.row[at]]
                out[at] = np.square(features @ gaps[:, :-1].T + gaps[:, -1]).mean(axis=1)
        return variances

    def doubt(self, cells: Cells) -> Doubt | None:
        variances = self.unseen_variances(cells)
        return None if variances is None else Doubt(variances, {})
