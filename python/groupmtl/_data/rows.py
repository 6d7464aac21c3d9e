"""Data held as rows. A subset is a list of row numbers, so no fold or task copies the features."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from groupmtl._data.blocks import BLOCKS_PER_FOLD, BlockData
from groupmtl._data.dataset import Dataset, Fold
from groupmtl._data.errors import Errors
from groupmtl._data.features import Features, as_compressed, as_dense, choose_origin, is_compressed
from groupmtl._data.folds import Rng, forward_steps
from groupmtl._data.matching import fingerprints, match_classes, number_points
from groupmtl._data.sampling import ByMatch, ByObservation, ByTrial, Sample, Sampling, deal_rows
from groupmtl._families import Family
from groupmtl._input import Observations
from groupmtl._input.curves import feature_values
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

# Gram matrices may always take this many numbers, and beyond it little more than the features do.
_SMALL = 2e6
# Beyond this many (160 MB) they must also be no larger than the features are in single precision. The rule is
# the same for both types, so that they take the same steps.
_LARGE = 2e7
# From this many observations on, folds and resamples are sums of Gram blocks.
_MANY_ROWS = 200_000
_FEW_FEATURES = 64


@dataclass(eq=False, repr=False)
class RowData(Dataset):
    """Observations of positive weight, ordered by task. Observation i is row `rows[i]` of the features, and
    the other arrays but `starts` have an entry for each observation too."""

    features: Features
    rows: Ints
    starts: Ints  # where each task's observations begin, and where the last one's end
    target: Floats
    weight: Floats | None
    _: KW_ONLY
    family: Family
    target_origin: float
    wide: bool
    margin_origin: float = 0.0
    # A known part of the margin, such as the log exposure. With several problems it has a row for each.
    offset: Floats | None = None
    offset_terms: tuple[Any, ...] = ()  # fitted terms that are in it, for a scorer that starts from X
    factors: tuple[Ints, ...] = ()  # codes into the levels of each of the schema's factors
    n_levels: tuple[int, ...] = ()  # the schema's numbers of those; a code beyond them is an unseen level
    time_feature: int | None = None
    sampling: Sampling = ByObservation()  # noqa: RUF009 (it is immutable)
    is_whole: bool = False

    def __post_init__(self) -> None:
        self.origin, self.precision = self.features.origin, self.features.precision
        self.n_features = len(self.origin)
        counts = np.diff(self.starts).astype(np.float64)
        self.task_rows = (
            counts if self.weight is None else np.bincount(self.task, self.weight, len(counts)).astype(float)
        )
        self._blocks: BlockData | None = None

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
        family.check_targets(target, rows)

        origin = choose_origin(matrix, rows, observed.precision) if centered else np.zeros(matrix.shape[1])
        offset = None if observed.offset is None else observed.offset[rows]
        centre = family.centre(target, weight, offset) if centered else 0.0
        target_origin = centre if family.has_units else 0.0
        target -= target_origin
        data = cls(
            Features(matrix, observed.precision, origin, by_task),
            rows,
            starts,
            target,
            weight,
            family=family,
            target_origin=target_origin,
            wide=wide,
            margin_origin=centre - target_origin,
            offset=offset,
            factors=tuple(codes[rows] for codes in observed.factors),
            n_levels=observed.n_levels,
            time_feature=observed.time_feature,
            is_whole=True,
        )
        # Under equal weights the rows are trials already.
        if family.has_labels and weight is not None and np.ptp(weight):
            data.sampling = data._sampling_of_weighted_classes(weight)
        return data

    def _sampling_of_weighted_classes(self, weight: Floats) -> Sampling:
        matrix = self.features.matrix
        hashes = fingerprints(as_compressed(matrix) if is_compressed(matrix) else matrix)
        keys = [hashes[self.rows], *self.factors, *([] if self.offset is None else [self.offset])]
        match, is_table = match_classes(number_points(self.task, keys), self.target.astype(np.int32))
        if is_table and np.array_equal(weight, np.round(weight)) and weight.sum() < 2**53:
            return ByTrial()
        # The cells of one row of a two-dimensional y stay together unless there is good reason.
        return ByObservation() if match is None or (self.wide and not is_table) else ByMatch(match)

    @classmethod
    def pool(cls, train: "RowData", held_out: "RowData") -> tuple["RowData", "RowData"]:
        """Both sets as one, and the held-out part of it, with the training set's origins and tasks."""
        parts = train, held_out
        matrices = [part.features.matrix for part in parts]
        if is_compressed(matrices[0]):
            matrix = sparse.vstack([as_compressed(each) for each in matrices], format="csr")
        else:
            matrix = np.vstack([as_dense(each) for each in matrices])
        task = np.concatenate([part.task for part in parts])
        order = np.argsort(task, kind="stable")[: np.count_nonzero(task < train.n_tasks)]
        weights = [np.ones(len(part.rows)) if part.weight is None else part.weight for part in parts]
        pooled = cls(
            Features(matrix, train.precision, train.origin),
            np.append(train.rows, held_out.rows + matrices[0].shape[0])[order],
            np.searchsorted(task[order], np.arange(train.n_tasks + 1)),
            np.append(train.target, held_out.target + (held_out.target_origin - train.target_origin))[order],
            np.concatenate(weights)[order],
            family=train.family,
            target_origin=train.target_origin,
            wide=train.wide,
            margin_origin=train.margin_origin,
            offset=None if train.offset is None else np.hstack([part.offset for part in parts])[..., order],  # type: ignore[misc]
            factors=tuple(
                np.append(*pair)[order] for pair in zip(train.factors, held_out.factors, strict=True)
            ),
            n_levels=train.n_levels,
            time_feature=train.time_feature,
        )
        return pooled, pooled.reweighted(order >= len(train.rows))

    @property
    def task(self) -> Ints:
        """Each observation's task."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))

    @property
    def times(self) -> Floats:
        """Each observation's, where there is a time column."""
        assert self.time_feature is not None
        return feature_values(self.features.matrix, self.time_feature)[self.rows]

    @property
    def _sample(self) -> Sample:
        label = self.target.astype(np.int32) if self.family.has_labels else None
        return Sample(self.task, label, self.weight, self.rows, self.wide)

    def dense_rows(
        self, observations: slice | np.ndarray = slice(None), columns: Ints | None = None
    ) -> Floats:
        """A new array of these observations' features, or of some of them, in the user's units and origin."""
        matrix, rows = self.features.matrix, self.rows[observations]
        if columns is None:
            return as_dense(matrix[rows])
        return as_dense((as_compressed(matrix) if is_compressed(matrix) else matrix)[rows][:, columns])

    def observed(self) -> Observations:
        """For a model's terms, with a row of features for each observation."""
        rows, none = np.arange(len(self.rows)) if self.wide else None, np.empty(0)
        return Observations(
            self.dense_rows(), self.precision, rows, self.task, None, None, none, self.factors
        )

    def problem_targets(self) -> list[Floats]:
        return self.family.problem_targets(self.target)

    def _sum_by_task(self, values: Floats) -> Floats:
        return np.diff(np.append(0, np.cumsum(values))[self.starts])

    def _grams_fit(self, blocks: int, share: float) -> bool:
        """Whether Gram blocks would take at most `share` of the rows' size and time per pass."""
        size, cost = blocks * self.n_tasks * (self.n_features + 2) ** 2, self.features.row_cost
        cells = self.features.matrix.shape[0] * cost
        most = max(_SMALL, min(share * cells, max(_LARGE, cells / 2)))
        affordable = size <= min(share * (cost + 2) * len(self.rows), most)
        return affordable and self.family.is_quadratic and not self.features.is_sparse and self.offset is None

    def grams_like(self, other: Dataset) -> Floats:
        matrix = self.features.matrix
        features = Features(
            matrix.toarray() if self.features.is_sparse else matrix, self.precision, other.origin
        )
        target = self.target + (self.target_origin - other.target_origin)
        return features.grams(self.rows, self.starts, target, self.weight)[: other.n_tasks]

    def _is_small_whole(self) -> bool:
        """Such data goes to Gram matrices however few its rows. One fit costs little either way, and it then
        takes the same steps as on Dask, or with weights in place of repeated rows."""
        side = self.n_features + 2
        return self.is_whole and side <= _FEW_FEATURES and self.n_tasks * side**2 <= _SMALL

    def _make_terms(self) -> list[core.Term]:
        if self._blocks is not None:
            return self._blocks.terms
        if self._grams_fit(1, _FEW_FEATURES if self._is_small_whole() else 1.5):
            return [core.gram_term(self.features.grams(self.rows, self.starts, self.target, self.weight))]
        return self._row_terms()

    @property
    def term_offset(self) -> Floats | None:
        """Each observation's margin at the zero point, measured as `target` is."""
        if self.offset is not None:
            return self.offset + self.margin_origin
        return np.full(len(self.rows), self.margin_origin) if self.margin_origin else None

    def _row_terms(self) -> list[core.Term]:
        offset, targets = self.term_offset, self.problem_targets()
        offsets = [offset] * len(targets) if offset is None or offset.ndim == 1 else list(offset)
        return [
            self.features.row_term(self.rows, self.starts, target, self.weight, self.family, each)
            for target, each in zip(targets, offsets, strict=True)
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

    def errors(self, coefficients: Floats | None) -> Errors:
        margins = (
            self.term_offset if coefficients is None else self.margins(coefficients)[0] - self.target_origin
        )
        weight = np.ones(len(self.rows)) if self.weight is None else self.weight
        return Errors(self.target, np.zeros(len(weight)) if margins is None else margins, weight)

    def reweighted(self, times: np.ndarray) -> "RowData":
        """The observations with a positive entry, their weights multiplied by that whole number. A mask
        selects."""
        if times.dtype != bool:
            return self._with_weights(times * (1.0 if self.weight is None else self.weight))
        kept = np.flatnonzero(times)
        return self._subset(kept, None if self.weight is None else self.weight[kept])

    def _with_weights(self, weight: np.ndarray) -> "RowData":
        kept = np.flatnonzero(weight)
        return self._subset(kept, weight[kept].astype(np.float64, copy=False))

    def _subset(self, kept: Ints, weight: Floats | None) -> "RowData":
        return replace(
            self,
            rows=self.rows[kept],
            starts=np.searchsorted(kept, self.starts),
            target=self.target[kept],
            weight=weight,
            offset=None if self.offset is None else np.take(self.offset, kept, axis=-1),
            factors=tuple(codes[kept] for codes in self.factors),
            sampling=self.sampling.subset(kept),
            is_whole=False,
        )

    def own_weights(self, rows: Ints) -> Floats | None:
        """Where this fold holds only a share of the given rows of X, their weights in it, shaped like y. They
        must be sorted, and include all of its own."""
        parts_rows = isinstance(self.sampling, (ByTrial, ByMatch) if self.wide else ByTrial)
        if self.is_whole or not parts_rows:
            return None
        weights = np.zeros((len(rows), self.n_tasks if self.wide else 1))
        weights[np.searchsorted(rows, self.rows), self.task if self.wide else 0] = self.weight
        return weights if self.wide else weights[:, 0]

    def take_rows(self, rows: Ints) -> "RowData":
        """The observations on the given rows of X, each as often as it is listed."""
        times = np.bincount(rows, minlength=self.features.matrix.shape[0])[self.rows]
        return self.reweighted(times > 0 if times.max() <= 1 else times)

    def _as_blocks(self, n_folds: int, rng: Rng) -> BlockData | None:
        """Large regression data as Gram blocks, reduced once."""
        n_blocks = n_folds * BLOCKS_PER_FOLD
        is_due = self._blocks is None and len(self.rows) >= _MANY_ROWS and not self.factors
        if is_due and self.time_feature is None and self._grams_fit(n_blocks, 0.15):
            cells = np.maximum(deal_rows(self._sample, n_blocks, rng, not self.wide), 0).astype(np.int64)
            cells *= self.n_tasks
            cells += self.task
            order, starts = core.sort_by_key(cells, n_blocks * self.n_tasks)
            del cells
            weight = None if self.weight is None else self.weight[order]
            grams = self.features.grams(self.rows[order], starts, self.target[order], weight)
            grams = grams.reshape(n_blocks, self.n_tasks, *grams.shape[1:])
            self._blocks = BlockData(grams, self.precision, self.origin, self.target_origin)
        return self._blocks

    def folds(self, n_folds: int, rng: Rng) -> list[Fold]:
        blocks = self._as_blocks(n_folds, rng)
        return blocks.folds(n_folds, rng) if blocks else self.row_folds(n_folds, rng)

    def row_folds(self, n_folds: int, rng: Rng) -> list[Fold]:
        """Folds that keep their rows, however many there are."""
        if self.time_feature is not None and np.ptp(times := self.times):
            steps = forward_steps(self.task * (not self.wide), times, n_folds)
            latest_first = np.unique(steps[steps >= 0])[::-1]
            return [Fold(self.reweighted(steps < at), self.reweighted(steps == at)) for at in latest_first]
        return [self._holding_out(held) for held in self.sampling.folds(self._sample, n_folds, rng)]

    def _holding_out(self, held: np.ndarray) -> Fold:
        if held.dtype == bool:
            return Fold(self.reweighted(~held), self.reweighted(held))
        assert self.weight is not None
        return Fold(self._with_weights(self.weight - held), self._with_weights(held))

    def halves(self, rng: Rng) -> Fold:
        blocks = self._as_blocks(5, rng)
        return blocks.halves(rng) if blocks else self._holding_out(self.sampling.half(self._sample, rng))

    def resample(self, rng: Rng) -> Dataset:
        blocks = self._as_blocks(5, rng)
        return blocks.resample(rng) if blocks else self._with_weights(self.sampling.draw(self._sample, rng))
