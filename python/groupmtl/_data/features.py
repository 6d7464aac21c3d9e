"""The user's feature matrix, shared by a data set and all its subsets."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from groupmtl._families import Family
from groupmtl._input.column_table import ColumnTable, OneHot
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

_READABLE = (np.float64, np.float32, np.int64, np.int32)


def _part(column: np.ndarray | OneHot) -> tuple[np.ndarray, int]:
    values, levels = (column.codes, column.n_levels) if isinstance(column, OneHot) else (column, 0)
    if values.dtype not in _READABLE:
        values = values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)
    return values[:, None], levels


class Features:
    def __init__(self, matrix: Any, origin: Floats, by_task: Ints | None) -> None:
        """`by_task` is the order that puts each task's rows together, where they are not already."""
        self.matrix, self.origin, self._by_task = matrix, origin, by_task
        self.is_sparse = sparse.issparse(matrix)

    def __getstate__(self) -> dict[str, Any]:
        """A worker in another process is sent the matrix once, without its cached views and copies."""
        return {name: vars(self)[name] for name in ("matrix", "origin", "_by_task", "is_sparse")}

    @cached_property
    def parts(self) -> list[tuple[np.ndarray, int]]:
        """Dense features as the core reads them, where they lie."""
        if isinstance(self.matrix, ColumnTable):
            return [_part(column) for column in self.matrix.columns]
        return [(self.matrix, 0)]

    @cached_property
    def _contiguous(self) -> tuple[Floats, Ints | None]:
        """Rows that a solver can pass over at full speed, and the place of each original row among them."""
        matrix, order = self.matrix, self._by_task
        usable = isinstance(matrix, np.ndarray) and matrix.dtype == np.float64 and matrix.flags.aligned
        if usable and matrix.strides[1] == 8 and order is None and not self.origin.any():
            return matrix, None
        if order is None:
            return core.gather_rows(self.parts, self.origin, np.arange(len(matrix))), None
        place = np.empty(len(matrix), dtype=np.int64)
        place[order] = np.arange(len(order))
        return core.gather_rows(self.parts, self.origin, order), place

    @cached_property
    def _compressed(self) -> tuple[Floats, Ints, Ints, int]:
        matrix = self.matrix
        columns = matrix.indices.astype(np.int32, copy=False)
        return matrix.data, columns, matrix.indptr.astype(np.int64, copy=False), matrix.shape[1]

    def row_term(
        self, rows: Ints, starts: Ints, target: Floats, weight: Floats | None, family: Family
    ) -> core.Term:
        if self.is_sparse:
            return core.sparse_term(*self._compressed, rows, starts, target, weight, family.native(), None)
        matrix, place = self._contiguous
        return core.dense_term(
            matrix, rows if place is None else place[rows], starts, target, weight, family.native(), None
        )

    def grams(self, rows: Ints, starts: Ints, target: Floats, weight: Floats | None) -> Floats:
        return core.reduce_to_grams(self.parts, self.origin, rows, starts, target, weight)
