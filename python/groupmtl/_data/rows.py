"""Data held as rows. A subset is a list of row numbers, so no fold or task copies the features."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from groupmtl._data.blocks import BLOCKS_PER_FOLD, BlockData
from groupmtl._data.dataset import Dataset, Fold
from groupmtl._data.features import Features
from groupmtl._data.folds import Rng, assign_folds
from groupmtl._families import Family
from groupmtl._input import Observations
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

# Gram matrices may always take this many numbers, and beyond it little more than the features do.
_SMALL = 2e6
# From this many observations on, folds and resamples are sums of Gram blocks.
_MANY_ROWS = 200_000
_ORIGIN_SAMPLE = 256
_FEW_FEATURES = 64


class RowData(Dataset):
    """Observations of positive weight, ordered by task. Observation i is row `rows[i]` of the features."""

    def __init__(
        self,
        features: Features,
        rows: Ints,
        starts: Ints,
        target: Floats,
        weight: Floats | None,
        *,
        family: Family,
        target_origin: float,
        wide: bool,
        whole: bool = False,
    ) -> None:
        self.features, self.rows, self.starts, self.target, self.weight = (
            features,
            rows,
            starts,
            target,
            weight,
        )
        self.family, self.target_origin, self.wide = family, target_origin, wide
        self.origin, self.n_features = features.origin, len(features.origin)
        counts = np.diff(starts).astype(np.float64)
        self.task_rows = (
            counts if weight is None else np.bincount(self.task, weight, len(counts)).astype(float)
        )
        self._blocks: BlockData | None = None
        self._is_whole = whole

    @classmethod
    def read(cls, observed: Observations, n_tasks: int, family: Family, centered: bool) -> "RowData":
        """Tasks numbered from `n_tasks - 1` up are merged into the last."""
        assert observed.target is not None
        matrix, weight, wide = observed.features, observed.weight, observed.row is not None
        order, starts = core.sort_by_key(np.minimum(observed.task, n_tasks - 1, dtype=np.int64), n_tasks)
        shuffled = not wide and bool((order[1:] < order[:-1]).any())
        by_task = order if shuffled else None
        if weight is not None:
            kept = weight[order] > 0
            order, starts = order[kept], np.append(0, np.cumsum(kept))[starts]
            weight = weight[order]
        rows = order if observed.row is None else observed.row[order].astype(np.int64)
        target = observed.target[order]
        family.check_targets(target)

        origin, target_origin = np.zeros(matrix.shape[1]), 0.0
        if centered and not sparse.issparse(matrix):
            origin = matrix[rows[:: 1 + len(rows) // _ORIGIN_SAMPLE]].mean(axis=0, dtype=np.float64)
        if centered and family.has_units:
            # Taken about one value, so that a constant target becomes exactly zero.
            target_origin = float(target[0] + np.average(target - target[0], weights=weight))
            target -= target_origin
        features = Features(matrix, origin, by_task)
        return cls(
            features,
            rows,
            starts,
            target,
            weight,
            family=family,
            target_origin=target_origin,
            wide=wide,
            whole=True,
        )

    @property
    def task(self) -> Ints:
        """Each observation's task."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))

    def problem_targets(self) -> list[Floats]:
        return self.family.problem_targets(self.target)

    def _sum_by_task(self, values: Floats) -> Floats:
        return np.diff(np.append(0, np.cumsum(values))[self.starts])

    @cached_property
    def _least_losses(self) -> Floats | float:
        least = self.family.least_losses(self.target)
        return (
            0.0 if least is None else self._sum_by_task(least * (1 if self.weight is None else self.weight))
        )

    def _grams_fit(self, blocks: int, share: float) -> bool:
        """Whether Gram blocks would take at most `share` of the rows' size and time per pass."""
        side, shape = self.n_features + 2, self.features.matrix.shape
        size = blocks * self.n_tasks * side**2
        affordable = size <= share * side * len(self.rows) and size <= max(
            _SMALL, share * shape[0] * shape[1]
        )
        return affordable and self.family.is_quadratic and not self.features.is_sparse

    def grams_like(self, other: Dataset) -> Floats:
        matrix = self.features.matrix
        features = Features(matrix.toarray() if self.features.is_sparse else matrix, other.origin, None)
        target = self.target + (self.target_origin - other.target_origin)
        return features.grams(self.rows, self.starts, target, self.weight)[: other.n_tasks]

    def _is_small_whole(self) -> bool:
        """Such data goes to Gram matrices however few its rows. One fit costs little either way, and it then
        takes the same steps as on Dask, or with weights in place of repeated rows."""
        side = self.n_features + 2
        return self._is_whole and side <= _FEW_FEATURES and self.n_tasks * side**2 <= _SMALL

    def _make_terms(self) -> list[core.Term]:
        if self._blocks is not None:
            return self._blocks.terms
        if self._grams_fit(1, _FEW_FEATURES if self._is_small_whole() else 1.5):
            return [core.gram_term(self.features.grams(self.rows, self.starts, self.target, self.weight))]
        return self._row_terms()

    def _row_terms(self) -> list[core.Term]:
        return [
            self.features.row_term(self.rows, self.starts, target, self.weight, self.family)
            for target in self.problem_targets()
        ]

    def _one_sided(self, index: int) -> tuple[np.ndarray, bool]:
        edges = self.family.edges(self.problem_targets()[index])
        if edges is None:
            return super()._one_sided(index)
        return np.abs(self._sum_by_task(edges)) == np.diff(self.starts), abs(edges.sum()) == len(edges)

    def margins(self, coefficients: Floats) -> Floats:
        """(n_problems, n_observations), in the order of `rows`."""
        pairs = zip(self._row_terms(), coefficients, strict=True)
        return np.array([term.margins(self._from_origin(coef)) for term, coef in pairs]) + self.target_origin

    def reweighted(self, factors: np.ndarray) -> "RowData":
        """The observations whose factor is positive, their weights multiplied by it. A mask selects."""
        kept = np.flatnonzero(factors)
        weight = None if self.weight is None else self.weight[kept]
        if factors.dtype != bool:
            weight = factors[kept] * (1.0 if weight is None else weight)
        common: dict[str, Any] = {
            "family": self.family,
            "target_origin": self.target_origin,
            "wide": self.wide,
        }
        return RowData(
            self.features,
            self.rows[kept],
            np.searchsorted(kept, self.starts),
            self.target[kept],
            weight,
            **common,
        )

    def take_rows(self, rows: Ints) -> "RowData":
        """The observations on the given rows of X, each as often as it is listed."""
        times = np.bincount(rows, minlength=self.features.matrix.shape[0])[self.rows]
        return self.reweighted(times > 0 if times.max() <= 1 else times)

    def _deal(self, n_folds: int, rng: Rng, within_tasks: bool) -> Ints:
        """Each observation's fold. Rows are dealt in their order in X, so the folds are TaskKFold's."""
        n_rows = self.features.matrix.shape[0]
        task, strata = np.full(n_rows, -1, dtype=np.int32), None
        task[self.rows] = self.task if within_tasks else 0
        present = task >= 0
        if self.family.has_labels and not self.wide:
            strata = np.zeros(n_rows, dtype=np.int32)
            strata[self.rows] = self.target
            strata = strata[present]
        dealt = assign_folds(task[present], n_folds, rng, strata)
        folds = np.empty(n_rows, dtype=dealt.dtype)
        folds[present] = dealt
        return folds[self.rows]

    def _as_blocks(self, n_folds: int, rng: Rng) -> BlockData | None:
        """Large regression data as Gram blocks, reduced once."""
        n_blocks = n_folds * BLOCKS_PER_FOLD
        if self._blocks is None and len(self.rows) >= _MANY_ROWS and self._grams_fit(n_blocks, 0.15):
            cells = np.maximum(self._deal(n_blocks, rng, not self.wide), 0).astype(np.int64) * self.n_tasks
            cells += self.task
            order, starts = core.sort_by_key(cells, n_blocks * self.n_tasks)
            del cells
            weight = None if self.weight is None else self.weight[order]
            grams = self.features.grams(self.rows[order], starts, self.target[order], weight)
            self._blocks = BlockData(
                grams.reshape(n_blocks, self.n_tasks, *grams.shape[1:]), self.origin, self.target_origin
            )
        return self._blocks

    def folds(self, n_folds: int, rng: Rng) -> list[Fold]:
        blocks = self._as_blocks(n_folds, rng)
        return blocks.folds(n_folds, rng) if blocks else self.row_folds(n_folds, rng)

    def row_folds(self, n_folds: int, rng: Rng) -> list[Fold]:
        """Folds that keep their rows, however many there are."""
        # Where no task has a row to spare, whole tasks are held out.
        folds = self._deal(n_folds, rng, within_tasks=not self.wide and np.diff(self.starts).max() > 1)
        return [
            Fold(self.reweighted(folds != fold), self.reweighted(folds == fold))
            for fold in range(folds.max() + 1)
        ]

    def halves(self, rng: Rng) -> Fold:
        if blocks := self._as_blocks(5, rng):
            return blocks.halves(rng)
        held = (
            assign_folds(self.task, 2, rng, self.target.astype(np.int32) if self.family.has_labels else None)
            == 1
        )
        return Fold(self.reweighted(~held), self.reweighted(held))

    def resample(self, rng: Rng) -> Dataset:
        if blocks := self._as_blocks(5, rng):
            return blocks.resample(rng)
        task = self.task
        drawn = self.starts[task] + (rng.random(len(task)) * np.diff(self.starts)[task]).astype(np.int64)
        return self.reweighted(np.bincount(drawn, minlength=len(task)))
