"""The user's feature matrix, shared by a data set and all its subsets."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from groupmtl._families import Family
from groupmtl._input.column_table import ColumnTable, OneHot
from groupmtl._input.curves import Curves
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

_READABLE = (np.float64, np.float32, np.int64, np.int32)
_ORIGIN_SAMPLE = 256
_INDEXING_COST = 6  # of a stored entry, as in cpp/data/sparse_rows.cpp
# A column with more zeros than this has a mean within three standard deviations of zero, so it needs no other
# origin. One with fewer grows little when it is given one.
_FEW_ZEROS = 0.1
# Nor does a dense one, which lets it be read where it lies. Sums of its squares lose one digit that way. A
# column that came in single precision may lose three, as it is nine short of the sums.
_NEAR_ZERO, _NEAR_ZERO_IN_SINGLE = 3, 30
_SINGLE = float(np.finfo(np.float32).eps)
_BLOCK_CELLS = 1 << 16
# Shuffled rows make a fit half as long again. Whoever has this many bytes of float32 would rather wait than
# hold a copy.
_MOST_REORDERED = 1.5e9
# Single precision pays once the rows outgrow a core's own cache, and a row fills a few vectors. Its copy may
# take 512 MB.
_FEWEST_ROUGH, _MOST_ROUGH, _SHORTEST_ROUGH_ROW = 2**16, 2**27, 16


def _part(column: np.ndarray | OneHot) -> tuple[np.ndarray, int]:
    values, levels = (column.codes, column.n_levels) if isinstance(column, OneHot) else (column, 0)
    if values.dtype not in _READABLE:
        values = values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)
    return values[:, None], levels


def is_compressed(matrix: Any) -> bool:
    """Whether solvers pass over its stored entries alone."""
    return sparse.issparse(matrix) or (isinstance(matrix, ColumnTable) and matrix.is_thin)


def as_compressed(matrix: Any) -> sparse.csr_array:
    return sparse.csr_array(matrix) if isinstance(matrix, np.ndarray) else matrix.tocsr()


def as_dense(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=np.float64)


def choose_origin(matrix: Any, rows: Ints, precision: Floats) -> Floats:
    """A point near the mean of these rows, and zero wherever that is near enough."""
    sample = matrix[rows[:: 1 + len(rows) // _ORIGIN_SAMPLE]]
    mean = np.ravel(sample.mean(axis=0, dtype=np.float64))
    if is_compressed(matrix):
        return mean * (np.ravel((sample != 0).sum(axis=0)) > (1 - _FEW_ZEROS) * sample.shape[0])
    is_single, gaps = precision >= _SINGLE, sample - mean
    # A float32 within a factor of two of another differs from it by a float32 (Sterbenz).
    mean[is_single] = mean[is_single].astype(np.float32)
    spread = np.sqrt(np.einsum("ij,ij->j", gaps, gaps) / len(gaps))
    return mean * (np.abs(mean) > np.where(is_single, _NEAR_ZERO_IN_SINGLE, _NEAR_ZERO) * spread)


class Features:
    def __init__(self, matrix: Any, precision: Floats, origin: Floats, by_task: Ints | None = None) -> None:
        """`by_task` is the order that puts each task's rows together, where they are not already."""
        self.matrix, self.precision, self.origin, self._by_task = matrix, precision, origin, by_task
        self.is_sparse = sparse.issparse(matrix)  # as the user gave it

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker in another process is sent the matrix once, without its cached views and copies."""
        return Features, (self.matrix, self.precision, self.origin, self._by_task)

    def with_curves(self, curves: Curves) -> "Features":
        """They are centred already."""
        origin = np.pad(self.origin, (0, len(curves)))
        return Features(*curves.appended(self.matrix, self.precision), origin, self._by_task)

    @property
    def row_cost(self) -> int:
        """The work of a pass over one row of features that were not given as sparse, in dense entries."""
        is_thin = isinstance(self.matrix, ColumnTable) and self.matrix.is_thin
        return _INDEXING_COST * len(self.matrix.columns) if is_thin else self.matrix.shape[1]

    @cached_property
    def parts(self) -> list[tuple[np.ndarray, int]]:
        """Dense features as the core reads them, where they lie."""
        if isinstance(self.matrix, ColumnTable):
            return [_part(column) for column in self.matrix.columns]
        return [(self.matrix, 0)]

    @cached_property
    def _contiguous(self) -> tuple[np.ndarray, Ints | None]:
        """Rows that a solver can pass over at full speed, and the place of each original row among them."""
        matrix, order = self.matrix, self._by_task
        usable = isinstance(matrix, np.ndarray) and matrix.dtype in _READABLE[:2] and matrix.flags.aligned
        usable = usable and matrix.strides[1] == matrix.itemsize and not self.origin.any()
        if usable and (order is None or (matrix.dtype == np.float32 and matrix.nbytes > _MOST_REORDERED)):
            return matrix, None
        if order is None:
            return self._gathered(np.arange(len(matrix))), None
        place = np.empty(len(matrix), dtype=np.int64)
        place[order] = np.arange(len(order))
        return self._gathered(order), place

    def _gathered(self, order: Ints) -> np.ndarray:
        """A copy of these rows less the origin: in single precision, if that holds them exactly."""
        if (self.precision >= _SINGLE).any():
            single = np.empty((len(order), len(self.origin)), np.float32)
            step = 1 + _BLOCK_CELLS // len(self.origin)
            for start in range(0, len(order), step):
                block = core.gather_rows(self.parts, self.origin, order[start : start + step])
                with np.errstate(over="ignore"):
                    single[start : start + step] = block
                if not np.array_equal(single[start : start + step], block):
                    break
            else:
                return single
            del single
        return core.gather_rows(self.parts, self.origin, order)

    @cached_property
    def _rough(self) -> np.ndarray | None:
        """The contiguous rows in single precision, for all but the last steps of a descent."""
        matrix = self._contiguous[0]
        if matrix.shape[1] < _SHORTEST_ROUGH_ROW or matrix.size < _FEWEST_ROUGH:
            return None
        if matrix.dtype == np.float32:
            return matrix
        return core.narrow_rows(matrix) if matrix.size <= _MOST_ROUGH and matrix.flags.c_contiguous else None

    @cached_property
    def _compressed(self) -> tuple[Floats, Ints, Ints, int]:
        matrix, moved = as_compressed(self.matrix), np.flatnonzero(self.origin)
        if len(moved):
            n_rows = matrix.shape[0]
            shift = (
                np.tile(self.origin[moved], n_rows),
                np.tile(moved, n_rows),
                len(moved) * np.arange(n_rows + 1),
            )
            matrix = matrix - sparse.csr_array(shift, shape=matrix.shape)
        columns = matrix.indices.astype(np.int32, copy=False)
        return matrix.data, columns, matrix.indptr.astype(np.int64, copy=False), matrix.shape[1]

    def row_term(
        self,
        rows: Ints,
        starts: Ints,
        target: Floats,
        weight: Floats | None,
        family: Family,
        offset: Floats | None,
    ) -> core.Term:
        by_observation = starts, target, weight, family.native(), offset
        if is_compressed(self.matrix):
            values, columns, row_starts, width = self._compressed
            return core.sparse_term(values, columns, row_starts, width, rows, *by_observation)
        matrix, place = self._contiguous
        return core.dense_term(matrix, rows if place is None else place[rows], *by_observation, self._rough)

    def grams(self, rows: Ints, starts: Ints, target: Floats, weight: Floats | None) -> Floats:
        return core.reduce_to_grams(self.parts, self.origin, rows, starts, target, weight)
