"""A feature matrix kept as separate columns, so that a large input is never copied whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from groupmtl._support.typing import Floats, Ints

_BLOCK_CELLS = 1 << 20
# A stored entry costs about six dense ones. Past this many features for each, the sparse form wins clearly.
_THIN = 32


@dataclass(frozen=True)
class OneHot:
    """Indicator columns of `n_levels` levels. A code of -1 sets none."""

    codes: Ints
    n_levels: int

    def __len__(self) -> int:
        return len(self.codes)


class ColumnTable:
    """Reads like a float64 matrix: `table[rows]` is a dense array, `np.asarray(table)` the whole of it."""

    ndim = 2
    dtype = np.dtype(np.float64)

    def __init__(self, columns: list[np.ndarray | OneHot]) -> None:
        self.columns = columns
        self.widths = [column.n_levels if isinstance(column, OneHot) else 1 for column in columns]
        self.shape = (len(columns[0]), sum(self.widths))
        # Labels with many levels make a matrix that is nearly all zeros.
        self.is_thin = self.shape[1] > _THIN * len(columns)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> Floats:
        count = len(range(len(self))[rows]) if isinstance(rows, slice) else len(self._first()[rows])
        dense = np.empty((self.shape[1], count))
        at = 0
        for column in self.columns:
            if isinstance(column, OneHot):
                dense[at : at + column.n_levels] = column.codes[rows] == np.arange(column.n_levels)[:, None]
                at += column.n_levels
            else:
                dense[at] = column[rows]
                at += 1
        return dense.T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        if self.is_thin:
            return self.tocsr() @ other
        return np.concatenate([self[rows] @ other for rows in self.blocks()])

    def tocsr(self) -> sparse.csr_array:
        """With one stored entry for each row and column of the table."""
        shape = len(self), len(self.columns)
        values, places = np.empty(shape), np.zeros(shape, dtype=np.int32)
        for at, column in enumerate(self.columns):
            values[:, at] = column.codes >= 0 if isinstance(column, OneHot) else column
            if isinstance(column, OneHot):
                places[:, at] = np.maximum(column.codes, 0)
        places += np.cumsum([0, *self.widths[:-1]], dtype=np.int32)
        starts = np.arange(len(self) + 1) * len(self.columns)
        return sparse.csr_array((values.ravel(), places.ravel(), starts), shape=self.shape)

    def blocks(self) -> list[slice]:
        """Consecutive ranges of rows, each a few megabytes when dense."""
        step = max(1, _BLOCK_CELLS // self.shape[1])
        return [slice(start, start + step) for start in range(0, len(self), step)]

    def _first(self) -> np.ndarray:
        first = self.columns[0]
        return first.codes if isinstance(first, OneHot) else first
