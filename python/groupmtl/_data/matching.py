"""Finds the rows of different classes at one *point*, that is, with the same task and features.

The k-th row of each class at a point make one *match*. Keeping a match whole can neither leak nor mislead
where its rows are a count's, and differs little where they meet by chance. If the matches are so regular
that the data must be a table of counts, its trials can be dealt one by one instead.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from groupmtl._data.folds import cells, ranks_within
from groupmtl._input.columns import Column, factorize
from groupmtl._support.typing import Ints

# In a table of counts, the classes at a point have one row each for every batch. Measurements of K classes
# that meet by chance give at most K - 1 such points for each other one. This many times that are asked.
_EVEN_PER_UNEVEN = 4
# A few conflicting duplicates make no table of counts. This share of all points must have several classes.
_MIXED_SHARE = 0.25
_BLOCK_CELLS = 1 << 18


class Matches(NamedTuple):
    number: Ints | None  # the same for the rows of one match, and rising with the task; None if all are alone
    is_table: bool  # laid out as a table of counts is


def match_classes(point: Ints, label: Ints) -> Matches:
    """Points are numbered from zero, without gaps."""
    rank = ranks_within(factorize(cells(point, label)).codes)
    n_classes = np.bincount(point[rank == 0])
    if n_classes.max() < 2:
        return Matches(None, False)
    match = factorize(cells(point, rank)).codes
    # At an uneven point, some repeat of a class finds no other class to match.
    uneven = np.bincount(point, (rank > 0) & (np.bincount(match)[match] == 1)) > 0
    n_even = np.count_nonzero((n_classes > 1) & ~uneven)
    by_chance = (np.count_nonzero(np.bincount(label)) - 1) * uneven.sum()
    is_table = n_even > _EVEN_PER_UNEVEN * by_chance and n_even >= _MIXED_SHARE * len(uneven)
    return Matches(match, bool(is_table))


def number_points(task: Ints, keys: Iterable[Column]) -> Ints:
    """One number for the rows that agree in their task and in every key, rising with the task."""
    point = factorize(task).codes
    for key in keys:
        point = factorize(cells(point, factorize(key).codes + 1)).codes  # a hole is a value too
        if point.max() + 1 == len(point):
            break
    return point


def fingerprints(matrix: Any) -> np.ndarray:
    """A 64-bit hash of each row. Zeros add nothing to it, so it is the same dense and sparse."""
    salts = np.random.default_rng(0).integers(2**64, size=matrix.shape[1], dtype=np.uint64) | np.uint64(1)

    def scrambled(values: np.ndarray, salt: np.ndarray) -> np.ndarray:
        bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # adding zero makes -0.0 into 0.0
        for _ in range(2):
            bits = (bits ^ (bits >> np.uint64(32))) * salt
        return bits

    if sparse.issparse(matrix):
        running = np.append(np.uint64(0), np.cumsum(scrambled(matrix.data, salts[matrix.indices])))
        return np.diff(running[matrix.indptr])
    step = 1 + _BLOCK_CELLS // (matrix.shape[1] + 1)
    blocks = (matrix[start : start + step] for start in range(0, matrix.shape[0], step))
    return np.concatenate([scrambled(block, salts).sum(axis=1) for block in blocks])
