"""The user's X, whatever its container: its shape, its columns' names, and a column at a time."""

import numbers
from typing import Any

import numpy as np
from scipy import sparse

from groupmtl._input.columns import Column, as_array, as_frame, from_series, listing


class Table:
    """Exactly one of `frame` and `matrix` (a NumPy array or a CSR array) is set."""

    def __init__(self, X: Any) -> None:
        self.frame = None if sparse.issparse(X) else as_frame(X)
        data: Any = _as_matrix(X) if self.frame is None else self.frame
        self.matrix: Any = data if self.frame is None else None
        self.shape: tuple[int, int] = data.shape
        self.labels: list[Any] | None = None if self.frame is None else self.frame.columns
        self.converted: dict[int, np.ndarray] = {}  # columns that stand in for X's own
        if self.shape[0] == 0:
            raise ValueError(f"X has 0 sample(s) (shape={self.shape}) while a minimum of 1 is required.")

    @property
    def names(self) -> np.ndarray | None:
        """scikit-learn's `feature_names_in_`: unset where no label is text."""
        if self.labels is None or not any(isinstance(label, str) for label in self.labels):
            return None
        return np.array([str(label) for label in self.labels], dtype=object)

    def describe(self, position: int) -> str:
        return f"column {position if self.labels is None else self.labels[position]!r} of X"

    def name(self, position: int) -> str:
        names = self.names
        return f"x{position}" if names is None else names[position]

    def column(self, position: int) -> Column:
        if position in self.converted:
            return self.converted[position]
        if self.frame is not None:
            assert self.labels is not None
            return from_series(self.frame.get_column(self.labels[position]))
        if sparse.issparse(self.matrix):
            return self.matrix[:, [position]].toarray().ravel()
        return self.matrix[:, position]

    def position(self, column: Any, parameter: str) -> int:
        return find_column(column, self.labels, self.shape[1], parameter)


def find_column(column: Any, labels: list[Any] | None, width: int, parameter: str) -> int:
    """The position of a column that `parameter` gives by name or by position."""
    if isinstance(column, numbers.Integral) and not isinstance(column, bool):
        if not -width <= int(column) < width:
            raise ValueError(f"{parameter}={column} is out of range as a position: X has {width} columns.")
        if labels is not None and column in labels and labels.index(column) != int(column) % width:
            raise ValueError(
                f"{parameter}={column} is read as a position, but X has a column of that name at position "
                f"{labels.index(column)}. Give the columns text names."
            )
        return int(column) % width
    if not isinstance(column, str):
        raise TypeError(f"{parameter} must be the name or the position of one column, not {column!r}.")
    if labels is None:
        raise ValueError(
            f"{parameter}={column!r} is a name, but X has no column names. Pass a data frame or the "
            "column's position. In a pipeline, call set_output(transform='pandas') to keep the names."
        )
    if column not in labels:
        renamed = [label for label in labels if str(label).endswith(f"__{column}")]
        mend = (
            f"A ColumnTransformer renamed it to {renamed[0]!r}: give it verbose_feature_names_out=False."
            if renamed
            else f"Its columns are {listing(labels, 10)}."
        )
        raise ValueError(f"{parameter}={column!r} is not a column of X. {mend}")
    return labels.index(column)


def _as_matrix(X: Any) -> Any:
    if isinstance(X, list | tuple) and X and np.ndim(X[0]) == 2:
        raise ValueError(
            "X is a list of matrices. groupmtl.datasets.stack_tasks(X, y) joins per-task arrays."
        )
    matrix = X if sparse.issparse(X) else as_array(X)
    if matrix.ndim != 2:
        raise ValueError(
            f"X must have 2 dimensions, rows by features, but has {matrix.ndim}. Reshape your data with "
            "X.reshape(-1, 1) for one feature or X.reshape(1, -1) for one row."
        )
    if matrix.dtype.kind == "c":
        raise ValueError("Complex data not supported: X holds complex numbers.")
    if sparse.issparse(matrix):
        matrix = sparse.csr_array(matrix)
        matrix.check_format(full_check=True)  # the kernels trust the indices
    elif isinstance(X, list | tuple) and matrix.dtype.kind == "f" and (np.abs(matrix) >= 2**53).any():
        return np.asarray(X, dtype=object)  # the cast may have rounded long integer ids
    return matrix
