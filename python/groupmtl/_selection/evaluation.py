"""Held-out outcomes grouped by task."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from groupmtl._input import Ids
from groupmtl._input.columns import Coded, as_array, as_frame, factorize, typed
from groupmtl._input.numeric import as_numbers, check_finite
from groupmtl._input.targets import TargetTable, check_classes, read_weights
from groupmtl._input.task_ids import ids_from
from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class Outcomes:
    """The observed targets of positive weight. Only tasks that have one are in `ids`."""

    truth: Any  # Floats, or Coded labels
    task: Ints
    ids: np.ndarray
    weight: Floats
    where: tuple[Ints, ...]  # each observation's index in y
    shape: tuple[int, ...]
    names: np.ndarray | None  # of y's columns

    @classmethod
    def read(cls, y: Any, task: Any, sample_weight: Any, *, classify: bool) -> "Outcomes":
        table = TargetTable.open(y)
        wide = table.n_columns is not None and (task is None or table.n_columns > 1)
        if wide and task is not None:
            raise ValueError("Tasks are named twice: by the columns of a two-dimensional y, and by task=.")
        targets = table.read(classify=classify, wide=wide)
        weight = read_weights(sample_weight, table, targets)
        weight = np.ones(len(targets.values)) if weight is None else weight
        kept: Ints = np.flatnonzero(weight)
        if targets.row is None or targets.column is None:
            ids = ids_from(0 if task is None else task, table.n_rows, "task")
            where, shape = [kept], [table.n_rows]
        else:
            ids = Coded(table.column_ids, targets.column)
            where, shape = [targets.row[kept], targets.column[kept]], [table.n_rows, len(ids.values)]
        present = factorize(ids.codes[kept])
        truth = Coded(targets.values.values, targets.values.codes[kept]) if classify else targets.values[kept]
        return cls(
            truth,
            present.codes,
            ids.values[present.values],
            weight[kept],
            tuple(where),
            tuple(shape),
            table.names,
        )

    def numbers(self, prediction: Any) -> Floats:
        values = as_numbers(self._observed(prediction), "the predictions").astype(np.float64)
        check_finite(values, "the predictions", "Every observed target needs one.")
        return values

    def labels(self, prediction: Any) -> Coded:
        labels = factorize(self._observed(prediction))
        check_classes(labels.values)
        if labels.codes.min() < 0:
            raise ValueError(
                "Found NaN (missing values) in the predictions. Every observed target needs one."
            )
        return labels

    def _observed(self, prediction: Any) -> np.ndarray:
        array = as_array(prediction)
        if array.squeeze().shape != tuple(size for size in self.shape if size != 1):
            raise ValueError(f"The predictions have shape {array.shape}, but y_true has {self.shape}.")
        array, frame = array.reshape(self.shape), as_frame(prediction)
        if frame is not None and self.names is not None and array.ndim == 2:
            by_name = Ids(typed(list(frame.columns))).locate(self.names)
            array = array[:, by_name] if by_name.min() >= 0 else array
        return array[self.where]
