"""What the encoder of numbers does, for all the columns of a sparse X at once. A hole is a stored NaN."""

import numpy as np
from scipy import sparse

from groupmtl._input.encoders import MEND_HOLES, warn_of_empty
from groupmtl._input.numeric import check_finite, surely_finite
from groupmtl._input.table import Table
from groupmtl._support.typing import Floats, Ints


def _select(table: Table, columns: Ints) -> sparse.csr_array:
    matrix = table.matrix if len(columns) == table.shape[1] else table.matrix[:, columns]
    matrix = matrix.astype(np.float64, copy=False)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _rows_of_entries(matrix: sparse.csr_array) -> Ints:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def survey(table: Table, columns: Ints, weight: Floats | None) -> tuple[Floats, tuple[int, ...]]:
    """Each column's weighted mean, and the columns that have a hole in a row of positive weight."""
    matrix = _select(table, columns)
    weight = np.ones(table.shape[0]) if weight is None else weight
    known = np.isfinite(matrix.data)  # infinity is refused when the matrix is encoded
    entry_weight, values = weight[_rows_of_entries(matrix)], np.where(known, matrix.data, 0.0)

    def by_column(entries: np.ndarray) -> Floats:
        return np.bincount(matrix.indices, entries, len(columns)).astype(np.float64)

    # Zeros are counted, so that a column without any gets no weight for them from rounding.
    has_zeros = by_column(entry_weight > 0) < np.count_nonzero(weight)
    zeros = np.maximum(weight.sum() - by_column(entry_weight), 0.0) * has_zeros
    total = zeros + by_column(entry_weight * known)
    for at in columns[by_column(np.isnan(matrix.data)) == table.shape[0]].tolist():
        warn_of_empty(table.describe(at))
    means = np.zeros(len(columns))
    for _ in range(2):  # the second pass takes out the first's rounding, so that a constant stays itself
        gaps = by_column(entry_weight * known * (values - means[matrix.indices])) - zeros * means
        means += gaps / np.where(total > 0, total, 1.0)
    return means, tuple(columns[by_column(entry_weight * ~known) > 0].tolist())


def encode(table: Table, columns: Ints, means: Floats | None, flagged: tuple[int, ...]) -> sparse.csr_array:
    matrix = _select(table, columns)
    if not flagged and surely_finite(matrix.data):
        return matrix
    holes, values = np.isnan(matrix.data), matrix.data
    if means is not None:
        values = np.where(holes, means[columns[matrix.indices]], values)
    rows = _rows_of_entries(matrix)
    if not surely_finite(values):
        at = matrix.indices[np.argmax(np.abs(values))]  # argmax stops at a NaN
        column = np.bincount(rows[matrix.indices == at], values[matrix.indices == at])
        check_finite(column, table.describe(int(columns[at])), MEND_HOLES)
    has_flag = np.isin(columns, flagged)
    place = (np.arange(len(columns)) + np.cumsum(has_flag) - has_flag)[matrix.indices]
    holes &= has_flag[matrix.indices]
    entries = np.append(values, np.ones(holes.sum()))
    where = np.append(rows, rows[holes]), np.append(place, place[holes] + 1)
    return sparse.csr_array((entries, where), shape=(table.shape[0], len(columns) + has_flag.sum()))
