"""The second pass over a Dask DataFrame: its rows become Gram matrices, which add up across partitions."""

from dataclasses import dataclass

import numpy as np

from groupmtl._data import BlockData
from groupmtl._data.blocks import BLOCKS_PER_FOLD
from groupmtl._data.features import Features
from groupmtl._data.folds import assign_folds
from groupmtl._data.totals import Totals, triangles
from groupmtl._distributed.partitions import read_partition, summarize
from groupmtl._families import Family
from groupmtl._input import Schema
from groupmtl._input.columns import factorize
from groupmtl._input.ids import join_ids
from groupmtl._input.raw import RawData
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

# In bytes: several blocks per fold are a convenience, and one is a need.
_AMPLE, _LARGEST = 1e8, 2e9


def count_blocks(n_tasks: int, n_features: int, n_folds: int, family: Family) -> int:
    """As many as fit. A single block serves a fit that splits no rows. Where the loss is not a square, Gram
    matrices are kept for each fold and problem, and blocks cost nothing."""
    size = 8 * family.n_problems * n_tasks * (n_features + 2) ** 2
    if size > _LARGEST:
        raise ValueError(
            f"The Gram matrices of {n_tasks:,} tasks and {n_features:,} features would take {size / 1e9:.3g} "
            f"GB, and the limit for a Dask DataFrame is {_LARGEST / 1e9:.3g} GB. Use fewer features, or fit "
            "in memory, on a sparse X if most features come from text columns."
        )
    if n_folds * size > _LARGEST:
        return 1
    if not family.is_quadratic:
        return n_folds * BLOCKS_PER_FOLD
    return n_folds * int(np.clip(_AMPLE // (n_folds * size), 1, BLOCKS_PER_FOLD))


@dataclass(frozen=True)
class _Sums:
    grams: Totals  # their triangles, under the keys block * (n_tasks + 1) + task
    unseen: np.ndarray

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.grams + other.grams, union_of_ids(self.unseen, other.unseen))

    def __sizeof__(self) -> int:
        return self.grams.__sizeof__()


def union_of_ids(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return factorize(join_ids(first, second)).values


def deal(task: Ints, row: Ints | None, n_blocks: int, rng: np.random.Generator) -> Ints:
    """Each observation's block. A partition deals a task's rows out evenly, from a block chosen at random,
    so that partitions need not know of each other. The cells of one row of X stay together."""
    if n_blocks == 1:
        return np.zeros(len(task), dtype=np.int64)
    task = task if row is None else np.zeros(row.max() + 1, dtype=np.int32)
    blocks = (
        assign_folds(task, n_blocks, rng) + rng.integers(n_blocks, size=task.max() + 1)[task]
    ) % n_blocks
    return blocks if row is None else blocks[row]


@dataclass(frozen=True)
class Reduction:
    schema: Schema
    name: str
    precision: Floats
    origin: Floats
    target_origin: float
    n_blocks: int = 1
    seed: int = 0

    def run(self, given: RawData) -> tuple[BlockData, np.ndarray]:
        """The data, and the ids that the schema lacks. Their rows, if any, make one more task."""
        sums = summarize(self._reduce, _Sums.__add__, given)
        if sums is None:
            raise ValueError("No partition of X has a row with a target and a positive sample weight.")
        n_tasks, side = len(self.schema.tasks), len(self.origin) + 2
        blocks = np.zeros((self.n_blocks, n_tasks + (len(sums.unseen) > 0), side, side))
        (block, task), (i, j) = np.divmod(sums.grams.keys[:, None], n_tasks + 1), np.tril_indices(side)
        blocks[block, task, i, j] = blocks[block, task, j, i] = sums.grams.values
        return BlockData(blocks, self.precision, self.origin, self.target_origin), sums.unseen

    def _reduce(self, part: RawData, number: int) -> _Sums | None:
        observed = read_partition(self.schema, part, self.name)
        if observed is None:
            return None
        if self.schema.target_units is not None:
            observed = self.schema.target_units.standardised(observed)
        assert observed.target is not None
        n_tasks = len(self.schema.tasks)
        blocks = deal(observed.task, observed.row, self.n_blocks, np.random.default_rng([self.seed, number]))
        cells = factorize(blocks * (n_tasks + 1) + np.minimum(observed.task, n_tasks))
        order, starts = core.sort_by_key(cells.codes, len(cells.values))
        grams = Features(observed.features, self.precision, self.origin).grams(
            order if observed.row is None else observed.row[order],
            starts,
            observed.target[order] - self.target_origin,
            None if observed.weight is None else observed.weight[order],
        )
        return _Sums(Totals(cells.values, triangles(grams)), observed.unseen)
