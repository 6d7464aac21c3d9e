"""Targets and sample weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from groupmtl._input.columns import (
    Coded,
    Column,
    as_column,
    as_frame,
    factorize,
    from_series,
    listing,
    objects,
    typed,
)
from groupmtl._input.numeric import as_numbers, check_finite
from groupmtl._support.typing import Floats, Ints

_MISSING_TARGET = "Drop those rows: only a two-dimensional y may have holes."


@dataclass(frozen=True)
class Targets:
    """The observed entries of y. For a two-dimensional y they are ordered by column, then by row."""

    values: Any  # Floats for regression, Coded for classification
    row: Ints | None = None
    column: Ints | None = None


@dataclass(frozen=True)
class TargetTable:
    """y as given, with the columns of a two-dimensional y laid end to end."""

    cells: Column
    n_rows: int
    n_columns: int | None  # None for a one-dimensional y
    names: np.ndarray | None = None

    @classmethod
    def open(cls, y: Any, n_rows: int | None = None) -> "TargetTable":
        table = cls._open(y.toarray() if sparse.issparse(y) else y)
        if n_rows is not None and table.n_rows != n_rows:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: X has {n_rows} rows and y has {table.n_rows}."
            )
        return table

    @classmethod
    def _open(cls, y: Any) -> "TargetTable":
        frame = as_frame(y)
        if frame is not None and frame.shape[1]:
            columns = [from_series(frame.get_column(name)) for name in frame.columns]
            arrays = [column.decoded() if isinstance(column, Coded) else column for column in columns]
            if not all(array.dtype.kind in "fiub" for array in arrays):
                arrays = [objects(array) for array in arrays]
            return cls(np.concatenate(arrays), *frame.shape, names=typed(list(frame.columns)))
        cells = as_column(y)
        if isinstance(cells, Coded) or cells.ndim == 1:
            return cls(cells, len(cells), None)
        if cells.ndim != 2 or cells.shape[1] == 0:
            raise ValueError(
                f"y should be a 1d array, or a 2d array with a column per task, but has shape {cells.shape}."
            )
        return cls(cells.ravel(order="F"), *cells.shape)

    @property
    def column_ids(self) -> np.ndarray:
        return np.arange(self.n_columns or 1) if self.names is None else self.names

    def read(self, *, classify: bool, wide: bool) -> Targets:
        return self._labels(wide) if classify else self._numbers(wide)

    def _numbers(self, wide: bool) -> Targets:
        values = np.ascontiguousarray(as_numbers(self.cells, "y"), dtype=np.float64)
        if not wide:
            check_finite(values, "y", _MISSING_TARGET)
            return Targets(values)
        observed = ~np.isnan(values)
        check_finite(np.where(observed, values, 0.0).reshape(-1, self.n_rows).T, "y", "")
        return self._observed(values[observed], observed)

    def _labels(self, wide: bool) -> Targets:
        labels = factorize(self.cells)
        check_classes(labels.values)
        observed = labels.codes >= 0
        if wide:
            return self._observed(Coded(labels.values, labels.codes[observed]), observed)
        if not observed.all():
            rows = listing(np.flatnonzero(~observed))
            raise ValueError(f"Found NaN (missing values) in y, at row {rows}. {_MISSING_TARGET}")
        return Targets(labels)

    def _observed(self, values: Any, observed: np.ndarray) -> Targets:
        if not observed.any():
            raise ValueError("y has no usable target: every cell is NaN.")
        column, row = np.nonzero(observed.reshape(-1, self.n_rows))
        return Targets(values, row.astype(np.int32), column.astype(np.int32))


def read_weights(sample_weight: Any, table: TargetTable, targets: Targets) -> Floats | None:
    """One weight per observation. With a two-dimensional y they may be given per row or per cell."""
    if sample_weight is None:
        return None
    weight = as_numbers(as_column(sample_weight), "sample_weight").astype(np.float64, copy=False)
    if weight.ndim == 0:
        weight = np.full(table.n_rows, weight)
    if targets.row is not None and weight.shape == (table.n_rows, table.n_columns):
        weight = weight[targets.row, targets.column]
    elif weight.shape != (table.n_rows,):
        raise ValueError(
            f"sample_weight must hold one weight for each of the {table.n_rows} rows, "
            f"but has shape {weight.shape}."
        )
    elif targets.row is not None:
        weight = weight[targets.row]
    check_finite(weight, "sample_weight", "Give those rows a weight; zero leaves them out.")
    if weight.min() < 0:
        raise ValueError(
            f"Negative values in sample_weight, at row {listing(np.flatnonzero(weight < 0))}. "
            "Weights are frequencies, so they must be zero or more."
        )
    if not weight.any():
        raise ValueError("Every sample weight is zero: sample_weight needs a positive entry.")
    return np.ascontiguousarray(weight)


def check_classes(classes: np.ndarray) -> None:
    if classes.dtype.kind == "c":
        raise ValueError("Complex data not supported: y holds complex numbers.")
    if classes.dtype.kind == "f":
        if np.isinf(classes).any():
            raise ValueError("Found infinity in y, which is no class label.")
        fractional = classes[classes != np.round(classes)]
        if len(fractional):
            raise ValueError(
                f"Unknown label type: continuous. y holds {listing(fractional, 3)}, but a classifier needs "
                "class labels. Use a regressor, or convert the labels to integers or text."
            )
