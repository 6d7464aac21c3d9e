"""The columns of X other than the task id, as a finite numeric matrix."""

import math
import re
import warnings
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from groupmtl._input.column_table import ColumnTable, OneHot
from groupmtl._input.columns import Coded, Column, factorize, is_missing, listing, locate
from groupmtl._input.table import Table
from groupmtl._support.typing import Ints

Levels = dict[int, np.ndarray]  # by position in X, the levels of each one-hot encoded column

# Up to this many cells (128 MB) a dense copy is cheap; above it, separate columns stay separate.
MAX_COPIED_CELLS = 1 << 24
_MAX_LEVELS = 10_000
_MAX_MAGNITUDE = 1e140  # sums of squares must not overflow
# As spreadsheets write them: "1,5", "12,000", "$3.50", "17 %".
_AMOUNT = re.compile(r"\s*[-+]?[$€£¥]?\s*[-+]?\d[\d.,\s]*[%$€£¥]?\s*")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}")


def read_features(table: Table, task_position: int | None, levels: Levels | None) -> tuple[Any, Levels]:
    """The feature matrix and its encoding. `levels` is that of `fit`, or None to learn it."""
    kept = [at for at in range(table.shape[1]) if at != task_position]
    if not kept:
        raise ValueError(
            f"X has 0 feature(s) (shape=({table.shape[0]}, 0)) while a minimum of 1 is required: "
            "its only column is the task column."
        )
    if sparse.issparse(table.matrix):
        if levels:
            raise ValueError("X is sparse, but had text columns in fit. Pass a data frame like that one.")
        return _read_sparse(table, kept), {}
    matrix = None if levels else _numeric_matrix(table, task_position)
    if matrix is not None and _surely_finite(matrix):
        return matrix, {}

    learned: Levels = {}
    columns: list[np.ndarray | OneHot] = []
    for at in kept:
        column, source = table.column(at), table.describe(at)
        if levels is not None and at in levels:
            columns.append(_encode(factorize(column), levels[at], source))
        elif levels is None and _is_text(column):
            coded = factorize(column)
            _check_complete(coded, source)
            check_levels(coded.values, np.bincount(coded.codes), coded.categorical, source)
            learned[at] = coded.values
            columns.append(OneHot(coded.codes, len(coded.values)))
        else:
            columns.append(as_numbers(column, source))
            check_finite(columns[-1], source, "Impute them (sklearn.impute) or drop those rows.")  # type: ignore[arg-type]
    features = ColumnTable(columns)
    return features[:] if math.prod(features.shape) <= MAX_COPIED_CELLS else features, levels or learned


def as_numbers(column: Column, source: str) -> np.ndarray:
    """A real array, with NaN where a value is missing."""
    values = column.decoded() if isinstance(column, Coded) else column
    kind = values.dtype.kind
    if kind in "fiub":
        return values
    if kind == "c":
        raise ValueError(f"Complex data not supported: {source} holds complex numbers.")
    if kind in "Mm":
        raise ValueError(
            f"Found dates or durations in {source}. Convert them to numbers, such as days since a start."
        )
    try:
        try:
            return values.astype(np.float64)
        except TypeError:  # pandas' NA has no float
            return np.where(np.vectorize(is_missing)(values), np.nan, values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"Expected numbers in {source}: {error}.") from None


def check_finite(values: np.ndarray, source: str, mend: str) -> None:
    if values.dtype.kind != "f" or _surely_finite(values):
        return
    for bad, what, advice in (
        (np.isnan(values), "NaN (missing values)", mend),
        (np.isinf(values), "infinity", "Replace it or drop those rows."),
        (np.abs(values) > np.float64(_MAX_MAGNITUDE), "values too large to square", "Rescale them."),
    ):
        if bad.any():
            raise ValueError(f"Found {what} in {source}, at row {listing(np.nonzero(bad)[0])}. {advice}")


def _surely_finite(values: np.ndarray) -> bool:
    """One pass without a temporary. einsum, unlike dot, wakes no BLAS threads to spin beside the fit's."""
    axes = list(range(values.ndim))
    return float(np.einsum(values, axes, values, axes, [])) < _MAX_MAGNITUDE**2


def _numeric_matrix(table: Table, task_position: int | None) -> np.ndarray | None:
    """All features in one step where they are plain numbers: a view, or else a small copy."""
    small = math.prod(table.shape) <= MAX_COPIED_CELLS
    if table.frame is not None:
        if not small:
            return None
        frame = table.frame
        if task_position is not None:
            frame = frame.drop([frame.columns[task_position]])
        if not all(dtype in (nw.Float64, nw.Float32, nw.Int64) for dtype in frame.schema.values()):
            return None
        matrix = frame.to_numpy()
    elif table.matrix.dtype.kind not in "fiub":
        return None
    elif task_position is None:
        matrix = table.matrix
    elif task_position in (0, table.shape[1] - 1):
        matrix = table.matrix[:, 1:] if task_position == 0 else table.matrix[:, :-1]
    elif small:
        matrix = np.delete(table.matrix, task_position, axis=1)
    else:
        return None
    if matrix.dtype in (np.float64, np.float32) and matrix.flags.aligned:
        return matrix
    return matrix.astype(np.float64) if small and matrix.dtype.kind in "fiub" else None


def _read_sparse(table: Table, kept: list[int]) -> sparse.csr_array:
    matrix = table.matrix if len(kept) == table.shape[1] else table.matrix[:, kept]
    matrix = matrix.astype(np.float64, copy=False)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if not _surely_finite(matrix.data):
        at = matrix.indices[np.argmax(np.abs(matrix.data))]  # argmax stops at a NaN
        check_finite(matrix[:, [at]].toarray(), table.describe(kept[at]), "Impute them or drop those rows.")
    return matrix


def _is_text(column: Column) -> bool:
    if isinstance(column, Coded):
        return True
    if column.dtype.kind == "O":
        return any(issubclass(kind, str) for kind in set(map(type, column)))
    # NumPy turns a whole array into text when it stacks text ids beside numbers.
    return column.dtype.kind in "UST" and not _is_number(column[0])


def _is_number(value: Any) -> bool:
    try:
        return math.isfinite(float(value))
    except (TypeError, ValueError):
        return False


def _check_complete(coded: Coded, source: str) -> None:
    if coded.codes.min() < 0:
        raise ValueError(
            f"Found NaN (missing values) in {source}, at row {listing(np.flatnonzero(coded.codes < 0))}. "
            "Fill them with a level of their own, such as 'missing', or drop those rows."
        )


def check_levels(values: np.ndarray, counts: Ints, categorical: bool, source: str) -> None:
    """Refuse text that one-hot encoding would turn into nonsense. `counts` are the rows at each level."""
    n_levels, n_rows = len(values), int(counts.sum())
    if not categorical:
        if 2 * counts[[bool(_DATE.match(str(value))) for value in values]].sum() > n_rows:
            raise ValueError(
                f"Found dates stored as text in {source}. Convert them to numbers, such as days since a "
                "start, or to a categorical type if the dates are labels."
            )
        numeric = np.array([_is_number(value) or bool(_AMOUNT.fullmatch(str(value))) for value in values])
        if 2 * counts[numeric].sum() > n_rows:
            others = "" if numeric.all() else f" (but for {listing(values[~numeric])})"
            raise ValueError(
                f"Found numbers stored as text in {source}{others}. Convert the column to a numeric type, "
                "or to a categorical type if the numbers are labels."
            )
        if n_levels > max(10, 0.75 * n_rows):
            raise ValueError(
                f"The text in {source} is nearly unique per row ({n_levels} values in {n_rows} rows), "
                "like an identifier. Drop the column, or convert it to a categorical type to encode it."
            )
    if n_levels > _MAX_LEVELS:
        raise ValueError(
            f"Found {n_levels} levels in {source}, and at most {_MAX_LEVELS} are encoded. Make it the "
            "task_column, drop it, or pass the sparse output of sklearn.preprocessing.OneHotEncoder."
        )


def _encode(coded: Coded, levels: np.ndarray, source: str) -> OneHot:
    _check_complete(coded, source)
    positions = locate(coded.values, levels)
    if positions.min() < 0:
        warnings.warn(
            f"Levels of {source} that were not seen in fit contribute zero: "
            f"{listing(coded.values[positions < 0])}.",
            stacklevel=2,
        )
    return OneHot(positions[coded.codes], len(levels))
