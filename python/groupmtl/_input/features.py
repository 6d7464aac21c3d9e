"""The columns of X that are features, as a finite numeric matrix."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from groupmtl._input import sparse_features
from groupmtl._input.column_table import ColumnTable, OneHot
from groupmtl._input.columns import Coded, factorize
from groupmtl._input.encoders import Encoder, Labels, Numbers, warn_of_empty
from groupmtl._input.ids import Ids
from groupmtl._input.numeric import as_numbers, precision_of, surely_finite
from groupmtl._input.table import Table
from groupmtl._input.text import is_text
from groupmtl._support.typing import Floats, Ints

# Up to this many cells (128 MB) a dense copy is cheap; above it, separate columns stay separate.
MAX_COPIED_CELLS = 1 << 24


class Encoded(NamedTuple):
    matrix: Any
    precision: Floats  # for each of its columns, the relative spacing of the type that it came in


@dataclass(frozen=True)
class Encoding:
    """How features are made from X. Columns go by their position in it."""

    columns: Ints  # those that are features
    levels: dict[int, np.ndarray] = field(default_factory=dict)  # of each column of labels
    means: Floats | None = None  # of each column of numbers, to fill its holes; None refuses all holes
    flagged: tuple[int, ...] = ()  # the columns whose holes have a coefficient

    @cached_property
    def encoders(self) -> dict[int, Encoder]:
        flagged, means = set(self.flagged), self.means
        return {
            at: Labels(Ids(self.levels[at]), means is not None, at in flagged)
            if at in self.levels
            else Numbers(None if means is None else float(means[at]), at in flagged)
            for at in self.columns.tolist()
        }

    def read(self, table: Table) -> Encoded:
        if sparse.issparse(table.matrix):
            if self.levels:
                raise ValueError("X is sparse, but had text columns in fit. Pass a data frame like that one.")
            matrix = sparse_features.encode(table, self.columns, self.means, self.flagged)
            return Encoded(matrix, np.full(matrix.shape[1], precision_of(table.matrix.dtype)))
        if not (self.levels or self.flagged) and (plain := _plain_numbers(table, self.columns)):
            return plain
        return _side_by_side([_encode(table, at, encoder) for at, encoder in self.encoders.items()])


def learn_features(
    table: Table, columns: Ints, takes_holes: bool, weight: Floats | None
) -> tuple[Encoding, Encoded]:
    """`weight` is each row's, for the means."""
    means = np.zeros(table.shape[1]) if takes_holes else None
    if sparse.issparse(table.matrix):
        flagged: tuple[int, ...] = ()
        if means is not None:
            means[columns], flagged = sparse_features.survey(table, columns, weight)
        encoding = Encoding(columns, {}, means, flagged)
        return encoding, encoding.read(table)
    if plain := _plain_numbers(table, columns):
        if means is not None:
            weight = np.ones(table.shape[0]) if weight is None else weight
            means[columns] = np.einsum("i,ij->j", weight / weight.sum(), plain.matrix)
        return Encoding(columns, {}, means), plain

    levels, flagged, encoded = {}, (), []
    for at in columns.tolist():
        column, source = table.column(at), table.describe(at)
        encoder: Encoder = Numbers()
        if is_text(column):
            column = factorize(column)
            encoder, levels[at] = Labels.learn(column, source, takes_holes), column.values
        elif means is not None:
            column = as_numbers(column, source)
            encoder = Numbers.learn(column, weight)
            means[at] = encoder.fill
        if encoder.flagged:
            flagged += (at,)
            if not len(column.values) if isinstance(column, Coded) else np.isnan(column).all():
                warn_of_empty(source)
        encoded.append(_encode(table, at, encoder, column))
    return Encoding(columns, levels, means, flagged), _side_by_side(encoded)


class _EncodedColumn(NamedTuple):
    parts: list[np.ndarray | OneHot]
    precision: float


def _encode(table: Table, at: int, encoder: Encoder, column: Any = None) -> _EncodedColumn:
    column = table.column(at) if column is None else column
    dtype = column.dtype if isinstance(column, np.ndarray) else np.dtype(np.float64)
    return _EncodedColumn(encoder.encode(column, table.describe(at)), precision_of(dtype))


def _side_by_side(columns: list[_EncodedColumn]) -> Encoded:
    table = ColumnTable([part for column in columns for part in column.parts])
    precision = np.repeat([column.precision for column in columns for _ in column.parts], table.widths)
    is_small = math.prod(table.shape) <= MAX_COPIED_CELLS and not table.is_thin
    return Encoded(table[:] if is_small else table, precision)


def _plain_numbers(table: Table, columns: Ints) -> Encoded | None:
    """All features in one step where they are finite numbers: a view, or else a small copy."""
    if not len(columns):
        return Encoded(np.empty((table.shape[0], 0)), np.empty(0))
    small = math.prod(table.shape) <= MAX_COPIED_CELLS
    if table.frame is not None:
        if not small:
            return None
        frame = table.frame
        if len(columns) < table.shape[1]:
            others = np.delete(np.arange(table.shape[1]), columns)
            frame = frame.drop([frame.columns[at] for at in others])
        dtypes = list(frame.schema.values())
        if not all(dtype in (nw.Float64, nw.Float32, nw.Int64) for dtype in dtypes):
            return None
        matrix = frame.to_numpy()
        precision = np.array(
            [precision_of(np.dtype("f4" if each == nw.Float32 else "f8")) for each in dtypes]
        )
    else:
        is_range = columns[-1] - columns[0] + 1 == len(columns)
        if table.matrix.dtype.kind not in "fiub" or not (is_range or small):
            return None
        matrix = table.matrix[:, columns[0] : columns[-1] + 1] if is_range else table.matrix.take(columns, 1)
        precision = np.full(len(columns), precision_of(matrix.dtype))
    if not (matrix.dtype in (np.float64, np.float32) and matrix.flags.aligned):
        if not (small and matrix.dtype.kind in "fiub"):
            return None
        matrix = matrix.astype(np.float64)
    return Encoded(matrix, precision) if surely_finite(matrix) else None
