"""Sums of decision trees, as a term. They are plain arrays, so a fitted model needs no LightGBM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from groupmtl._data.features import as_compressed, as_dense, is_compressed
from groupmtl._fitted.term import BLOCK_SIZE, Cells, Doubt, Term
from groupmtl._input import Schema
from groupmtl._support.native import core
from groupmtl._support.typing import Floats, Ints

N_CODES = 256  # of a label or an id


@dataclass(frozen=True)
class Forest:
    """cpp/trees/forest.hpp describes the fields."""

    roots: Ints
    columns: Ints
    thresholds: Floats
    sets: Ints
    children: Ints  # (splits, 2)
    left_shares: Floats
    set_bits: np.ndarray  # (sets, N_CODES / 8) bytes
    values: Floats  # (leaves, outputs)

    def sums(self, inputs: Floats) -> Floats:
        """(rows, outputs)"""
        splits = self.columns, self.thresholds, self.sets, self.children, self.left_shares
        return core.forest_sums(inputs, self.roots, *splits, self.set_bits, self.values)

    def times(self, factor: float) -> Self:
        return replace(self, values=factor * self.values)

    @classmethod
    def joined(cls, parts: Sequence["Forest"]) -> Self:
        """Their sum."""
        sizes = [(len(each.columns), len(each.values), len(each.set_bits)) for each in parts]
        roots, children, sets = [], [], []
        for each, (split, leaf, first_set) in zip(parts, np.cumsum([(0, 0, 0), *sizes], 0), strict=False):
            roots.append(each.roots + np.where(each.roots < 0, -leaf, split))
            children.append(each.children + np.where(each.children < 0, -leaf, split))
            sets.append(np.where(each.sets < 0, -1, each.sets + first_set))
        moved = {"roots": roots, "children": children, "sets": sets}
        kept = ("columns", "thresholds", "left_shares", "set_bits", "values")
        fields: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in parts]) for name in kept
        }
        fields |= {name: np.concatenate(each).astype(np.int32) for name, each in moved.items()}
        return cls(**fields)

    @property
    def is_valid(self) -> bool:
        """`load` asks. No node has two parents, so no descent has a cycle."""
        nodes = np.sort(np.append(self.roots, self.children))
        return (
            self.children.shape[1] == 2
            and np.array_equal(nodes, np.arange(-len(self.values), len(self.columns)))
            and self.set_bits.shape[1] * 8 == N_CODES
            and self.sets.max(initial=-1) < len(self.set_bits)
        )


@dataclass(frozen=True)
class TreeInputs:
    """What trees split on: some features as numbers, then a code for each label and each id column. A code is
    1 + the level's place in its list, or 0 for a level that is too rare to be listed."""

    numbers: Ints
    labels: tuple[Ints, ...]  # the features of each label's listed levels
    factors: Ints  # of the id columns, 0 being the tasks
    levels: tuple[Ints, ...]  # the listed ones of each
    n_levels: Ints  # that each had in the fit. A later one has the code NaN

    def __len__(self) -> int:
        return len(self.numbers) + len(self.labels) + len(self.factors)

    def read(self, features: Any, ids: Sequence[Ints], rows: Ints) -> Floats:
        """These rows of the features. `ids` are theirs, by factor."""
        used, blocks = np.concatenate([self.numbers, *self.labels]), []
        edges = np.cumsum([len(self.numbers), *map(len, self.labels)])[:-1]
        is_thin = is_compressed(features)
        source = as_compressed(features)[:, used] if is_thin else features
        step = 1 + BLOCK_SIZE // (1 + source.shape[1])
        for part in np.split(rows, range(step, len(rows), step)):
            numbers, *labels = np.split(as_dense(source[part])[:, slice(None) if is_thin else used], edges, 1)
            blocks.append(
                np.column_stack([numbers, *(each @ (1 + np.arange(len(each.T))) for each in labels)])
            )
        codes = []
        for factor, listed, count in zip(self.factors, self.levels, self.n_levels, strict=True):
            table = np.append(np.zeros(count), np.nan)
            table[listed] = 1 + np.arange(len(listed))
            codes.append(table[np.minimum(ids[factor], count)])
        return np.column_stack([np.vstack(blocks), *codes])

    def fits(self, schema: Schema) -> bool:
        sizes = [0 if schema.wide else len(schema.tasks), *(len(each.levels) for each in schema.factors)]
        return {*np.concatenate([self.numbers, *self.labels])} <= {*range(schema.n_linear)} and all(
            0 <= factor < len(sizes)
            and 0 <= listed.min(initial=0) <= listed.max(initial=0) < count <= sizes[factor]
            for factor, listed, count in zip(self.factors, self.levels, self.n_levels, strict=True)
        )


@dataclass(frozen=True)
class Trees(Term):
    """The mean of some forests, each grown without one fold of the rows. A leaf has one value, or one for
    each column that a two-dimensional y had in the fit."""

    inputs: TreeInputs
    forests: tuple[tuple[Forest, ...], ...]  # by problem and fold; a problem may have none
    # (problems, id columns): the mean square of what knowing a row's level adds to the trees
    level_variances: Floats

    def fits(self, schema: Schema) -> bool:
        forests = [each for by_fold in self.forests for each in by_fold]
        return (
            self.inputs.fits(schema)
            and self.level_variances.shape[1] == len(self.inputs.factors)
            and all({*each.columns.tolist()} <= {*range(len(self.inputs))} for each in forests)
            and len(widths := {each.values.shape[1] for each in forests}) == 1
            and 0 < widths.pop() <= (len(schema.tasks) if schema.wide else 1)
        )

    def moments(self, inputs: Floats, n_outputs: int) -> Floats:
        """(2, problems, rows, outputs): the mean and the variance over the folds. Further outputs get 0."""
        moments = np.zeros((2, len(self.forests), len(inputs), n_outputs))
        for mean, variance, by_fold in zip(*moments, self.forests, strict=True):
            for count, forest in enumerate(by_fold, 1):
                own = slice(forest.values.shape[1])
                gaps = forest.sums(inputs)[:, :n_outputs] - mean[:, own]
                mean[:, own] += gaps / count
                variance[:, own] += np.square(gaps) * (1 - 1 / count) / len(by_fold)
        return moments

    def margins(self, cells: Cells) -> Floats:
        return self._of_cells(cells)[0]

    def doubt(self, cells: Cells) -> Doubt:
        """For ids that the trees do not know. Their other errors are in the noise, because the other terms
        were fitted beside the trees' predictions for rows that they had not seen."""
        is_new = np.isnan(self._read(cells)[:, len(self.inputs) - len(self.inputs.factors) :])
        return Doubt(cells.from_rows(self.level_variances @ is_new.T), {})

    def doubt_in_noise(self, cells: Cells) -> Floats:
        """The jackknife's variance. It lacks the bias that all the folds share."""
        return self._of_cells(cells)[1] * (max(map(len, self.forests)) - 1)

    def numbers_per_row(self, cells: Cells) -> int:
        return len(self.inputs)

    def _read(self, cells: Cells) -> Floats:
        ids = [cells.task, *map(cells.in_window, cells.observed.factors)]
        return self.inputs.read(cells.features, ids, np.arange(cells.features.shape[0]))

    def _of_cells(self, cells: Cells) -> Floats:
        inputs = self._read(cells)
        if not cells.schema.wide:
            return self.moments(inputs, 1)[..., 0]
        moments = self.moments(inputs, len(cells.schema.tasks) + 1)
        return moments[..., :-1] if cells.crossed else moments[..., cells.observed.row, cells.task]
