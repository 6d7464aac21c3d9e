"""The arrays that models are given."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class Observations:
    """Validated data. Arrays may be views of the user's own, so nothing may write to them.

    An observation is a row of long data, or an observed cell of a two-dimensional y.
    """

    # (n_rows, d), finite: a float64 or float32 array with any strides, a canonical float64 CSR array, or
    # a ColumnTable for a large input that is not one block of memory, or that has labels with many levels.
    features: Any
    precision: Floats  # for each feature, the relative spacing of the type that it came in
    row: Ints | None  # each cell's row of `features`, ordered by column of y; None for long data
    task: Ints  # int32 index into Schema.tasks; unseen ids are numbered on from its end
    target: Floats | None  # for a classifier, the index into Schema.classes
    weight: Floats | None  # None is all ones
    unseen: np.ndarray  # the ids that are not in Schema.tasks, in the order of their numbers
    # For each of Schema.factors: a code for each row of `features`, numbered as tasks are; how many levels
    # the schema has; and the levels that it lacks.
    factors: tuple[Ints, ...] = ()
    n_levels: tuple[int, ...] = ()
    unseen_levels: tuple[np.ndarray, ...] = ()
    offset: Floats | None = None  # the log exposure of each row of `features`
    time_feature: int | None = None  # the column of `features` that holds the time

    def row_weights(self) -> Floats | None:
        """The summed weight of the observations on each row of `features`."""
        return weights_by_row(self.row, self.weight, self.features.shape[0])


def weights_by_row(row: Ints | None, weight: Floats | None, n_rows: int) -> Floats | None:
    return weight if row is None else np.bincount(row, weight, n_rows).astype(np.float64)
