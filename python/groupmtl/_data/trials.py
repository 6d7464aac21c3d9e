"""Weighted class labels that are counts of trials, and how folds and resamples treat them.

A weighted row is normally one measurement, which a fold must take whole: on both sides it would validate
itself. But 30 successes and 10 failures at one *point* (the same task and features), given as two rows, are
40 trials. Parted as rows, each is tested by a model that saw only the other, and a search learns to ignore
the data. So rows of different classes at one point are never parted as rows:

- In a table of counts, the trials are dealt one by one, as if each were a row.
- Otherwise, as with shares or repeated batches, the rows at a point are matched up across classes, and each
  match stays whole. That can neither leak nor mislead, and differs little where rows meet by chance.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from groupmtl._data.folds import Rng, assign_folds, cells, ranks_within
from groupmtl._input.columns import Column, factorize
from groupmtl._support.typing import Floats, Ints

# Measurements that meet by chance repeat a class about as often as they differ in it, and a table of counts
# never does. This many points with several classes are asked for each repeat.
_MIXED_PER_REPEAT = 4
# A few conflicting duplicates make no table of counts. This share of the points must have several classes.
_MIXED_SHARE = 0.25
# Trials are listed one by one up to this many in all, or up to this many for each row.
_FEW_TRIALS, _FEW_TRIALS_PER_ROW = 200_000, 20
_BLOCK_CELLS = 1 << 18


class Matches(NamedTuple):
    number: Ints | None  # the same for the rows of one match, and rising with the task; None if all are alone
    is_table: bool  # laid out as a table of counts is


def match_classes(point: Ints, label: Ints) -> Matches:
    """The k-th row of each class at a point make one match. Points are numbered from zero, without gaps."""
    rank = ranks_within(factorize(cells(point, label)).codes)
    n_mixed = np.count_nonzero(np.bincount(point[rank == 0]) > 1)
    if not n_mixed:
        return Matches(None, False)
    is_table = n_mixed > _MIXED_PER_REPEAT * np.count_nonzero(rank) and n_mixed >= _MIXED_SHARE * (
        point.max() + 1
    )
    return Matches(factorize(cells(point, rank)).codes, bool(is_table))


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


def deal_trials(task: Ints, label: Ints, counts: Floats, n_folds: int, rng: Rng) -> list[Floats]:
    """For each fold that gets any, how many of each row's trials it holds out.

    An even share for each fold would not do: it would repeat the training rows' noise exactly.
    """
    whole = counts.astype(np.int64)
    if counts.sum() > max(_FEW_TRIALS, _FEW_TRIALS_PER_ROW * len(counts)):
        shares = _generator(rng).multinomial(whole, np.full(n_folds, 1 / n_folds)).T
        held = [
            share * (np.bincount(task, whole - share) > 0)[task] for share in shares
        ]  # no task is emptied
    else:
        row = np.repeat(np.arange(len(counts)), whole)
        folds = assign_folds(task[row], n_folds, rng, label[row])
        held = [np.bincount(row[folds == fold], minlength=len(counts)) for fold in range(folds.max() + 1)]
    return [share.astype(np.float64) for share in held if share.any()]


def draw_trials(starts: Ints, counts: Floats, rng: Rng) -> Floats:
    """A bootstrap sample of each task's trials, as new counts. `starts` bounds each task's rows."""
    generator = _generator(rng)
    tasks = (each for each in np.split(counts, starts[1:-1]) if len(each))
    drawn = [generator.multinomial(int(each.sum()), each / each.sum()) for each in tasks]
    return np.concatenate(drawn).astype(np.float64)


def _generator(rng: Rng) -> np.random.Generator:
    """RandomState's multinomial takes no array of sizes, nor on Windows one beyond 32 bits."""
    return np.random.default_rng(int.from_bytes(rng.bytes(8)))
