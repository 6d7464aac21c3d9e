"""Sums that are taken over some rows at a time, and added up later."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class Totals:
    """Sums under the keys that have any, so that a piece with few of the tasks sends little."""

    keys: Ints  # ascending
    values: Floats  # a row for each

    @classmethod
    def of(cls, keys: Ints, columns: Sequence[Floats]) -> "Totals":
        distinct, place = np.unique(keys, return_inverse=True)
        return cls(distinct, np.column_stack([np.bincount(place, each, len(distinct)) for each in columns]))

    def __add__(self, other: "Totals") -> "Totals":
        keys = np.union1d(self.keys, other.keys)
        values = np.zeros((len(keys), self.values.shape[1]))
        values[np.searchsorted(keys, self.keys)] = self.values
        values[np.searchsorted(keys, other.keys)] += other.values
        return Totals(keys, values)

    def __sizeof__(self) -> int:
        """By this Dask decides what to move between workers, and what to spill to disk."""
        return self.keys.nbytes + self.values.nbytes

    def dense(self, n_keys: int) -> Floats:
        values = np.zeros((n_keys, self.values.shape[1]))
        values[self.keys] = self.values
        return values


def triangles(matrices: Floats) -> Floats:
    """The lower triangle of each symmetric matrix, which is all that need travel."""
    return matrices.reshape(len(matrices), -1).take(np.flatnonzero(np.tri(matrices.shape[1])), axis=1)


def from_triangles(values: Floats, side: int) -> Floats:
    matrices, (i, j) = np.empty((len(values), side, side)), np.tril_indices(side)
    matrices[:, i, j] = matrices[:, j, i] = values
    return matrices
