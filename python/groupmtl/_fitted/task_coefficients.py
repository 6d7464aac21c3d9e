"""The term that every model has: x · (the task's slopes) + the task's intercept."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from groupmtl._data.features import as_compressed, is_compressed
from groupmtl._fitted.term import BLOCK_SIZE, Cells, Term
from groupmtl._input import Schema
from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class TaskCoefficients(Term):
    # (n_problems, n_tasks + 1, n_features + 1) in the user's units, with the shared part included. The last
    # row is the population model, and the last column the intercept.
    coefficients: Floats

    def margins(self, cells: Cells) -> Floats:
        if not cells.schema.wide:
            return np.array([_row_margins(cells.features, coef, cells.task) for coef in self.coefficients])
        (coef,) = self.coefficients
        margins = _products(cells.features, coef[:, :-1].T)
        margins += coef[:, -1]
        return (margins[:, :-1] if cells.crossed else margins[cells.observed.row, cells.task])[None]

    def fits(self, schema: Schema) -> bool:
        return self.coefficients.shape[1:] == (len(schema.tasks) + 1, len(schema.coef_names) + 1)

    def with_tasks(self, coefficients: Floats) -> Self:
        old = self.coefficients
        return replace(self, coefficients=np.concatenate([old[:, :-1], coefficients, old[:, -1:]], axis=1))

    @property
    def has_posterior(self) -> bool:
        """Whether `errors`, and `doubt` for the known tasks, are there to be asked for."""
        return False

    def errors(self) -> Floats:
        """The standard deviations of `coefficients`, without the population's row."""
        raise NotImplementedError


def _products(features: Any, slopes: Floats) -> Floats:
    """NumPy would convert all of a float32 matrix at once."""
    if not isinstance(features, np.ndarray) or features.dtype == slopes.dtype:
        return features @ slopes
    products, step = np.empty((len(features), slopes.shape[1])), 1 + BLOCK_SIZE // (1 + len(slopes))
    for start in range(0, len(features), step):
        np.matmul(features[start : start + step], slopes, out=products[start : start + step])
    return products


def _row_margins(features: Any, coef: Floats, task: Ints) -> Floats:
    """Each row under its own task's coefficients, without a copy of them for every row."""
    if is_compressed(features):
        features = as_compressed(features)
        row = np.repeat(np.arange(len(task)), np.diff(features.indptr))
        slopes = np.bincount(row, features.data * coef[task[row], features.indices], len(task))
        return slopes + coef[task, -1]
    margins = coef[task, -1]
    step = 1 + BLOCK_SIZE // coef.shape[1]
    for start in range(0, len(task), step):
        rows = slice(start, start + step)
        margins[rows] += np.einsum("ij,ij->i", features[rows], coef[task[rows], :-1])
    return margins
