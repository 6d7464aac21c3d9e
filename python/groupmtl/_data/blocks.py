"""Data in random blocks of rows, and regression data reduced to one Gram matrix per task and block."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from groupmtl._data.dataset import Dataset, Fold
from groupmtl._data.folds import Rng
from groupmtl._families import Gaussian
from groupmtl._support.native import core
from groupmtl._support.typing import Floats

# Enough for halves and bootstrap samples to vary, within a fold's training rows too.
BLOCKS_PER_FOLD = 4


class InBlocks(Dataset):
    """Each task's rows are dealt to random blocks. A subset or resample is the same blocks with other
    multiplicities, `counts[b, t]`."""

    counts: Floats

    def _count(self, block_rows: Floats, counts: Floats | None) -> None:
        self.counts = np.where(block_rows > 0, 1.0 if counts is None else counts, 0.0)
        self.task_rows = (self.counts * block_rows).sum(axis=0)

    @abstractmethod
    def _with(self, counts: Floats) -> Dataset: ...

    @property
    @abstractmethod
    def grams(self) -> Floats:
        """Each task's."""

    def grams_like(self, other: Dataset) -> Floats:
        # A Dask validation set is reduced about the training set's origins to begin with.
        assert np.array_equal(self.origin, other.origin)
        return self.grams[: other.n_tasks]

    def _make_terms(self) -> list[core.Term]:
        return [core.gram_term(self.grams)]

    def _require_blocks(self, needed: int) -> None:
        if len(self.counts) < needed:
            size = 8e-9 * needed * self.family.n_problems * self.n_tasks * (self.n_features + 2) ** 2
            raise ValueError(
                f"Splitting these rows {needed} ways would take {size:.3g} GB of Gram matrices, more than is "
                "kept of a Dask DataFrame. Use fixed strengths, a smaller cv, or X_val and y_val."
            )

    def _hold_out(self, masks: Iterator[np.ndarray]) -> list[Fold]:
        folds = []
        for mask in masks:
            # No task gives up all its rows.
            held = self.counts * mask * (self.counts * ~mask).any(axis=0)
            if held.any():
                folds.append(Fold(self._with(self.counts - held), self._with(held)))
        return folds

    def folds(self, n_folds: int, rng: Rng) -> list[Fold]:
        self._require_blocks(n_folds)
        # The blocks are random already.
        fold_of_block = np.arange(len(self.counts))[:, None] % n_folds
        return self._hold_out(fold_of_block == fold for fold in range(n_folds))

    def halves(self, rng: Rng) -> Fold:
        self._require_blocks(2)
        present = self.counts > 0
        ranks = np.where(present, rng.random(present.shape), 2.0).argsort(axis=0).argsort(axis=0)
        held = self.counts * (ranks < present.sum(axis=0) // 2)
        return Fold(self._with(self.counts - held), self._with(held))

    def resample(self, rng: Rng) -> Dataset:
        # The Bayesian bootstrap: exponential weights, which never empty a task.
        counts = self.counts * rng.standard_exponential(self.counts.shape)
        return self._with(counts * self.counts.sum(axis=0) / np.maximum(counts.sum(axis=0), 1e-300))


class BlockData(InBlocks):
    """`blocks[b, t]` is the weighted sum of z z' over task t's rows in block b, for z = (x, 1, y) less the
    origins."""

    family = Gaussian()

    def __init__(
        self,
        blocks: Floats,
        precision: Floats,
        origin: Floats,
        target_origin: float,
        counts: Floats | None = None,
    ) -> None:
        self.blocks, self.origin, self.target_origin = blocks, origin, target_origin
        self.precision, self.n_features = precision, len(origin)
        self._count(blocks[:, :, -2, -2], counts)

    @classmethod
    def pool(cls, train: Dataset, held_out: Dataset) -> tuple["BlockData", "BlockData"]:
        """Both sets as one, and the held-out part of it, with the training set's origins and tasks."""
        blocks = np.array([each.grams_like(train) for each in (train, held_out)])
        pooled = cls(blocks, train.precision, train.origin, train.target_origin)
        return pooled, pooled._with(np.array([[0.0], [1.0]]))

    @cached_property
    def grams(self) -> Floats:
        return np.einsum("bt,btij->tij", self.counts, self.blocks)

    def _with(self, counts: Floats) -> "BlockData":
        return BlockData(self.blocks, self.precision, self.origin, self.target_origin, counts)
