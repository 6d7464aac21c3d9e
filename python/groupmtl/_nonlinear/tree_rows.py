"""A data set as trees see it: each row of X once, and an output for each column of a two-dimensional y."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from groupmtl._data import RowData
from groupmtl._data.features import as_compressed, is_compressed
from groupmtl._fitted.trees import N_CODES, TreeInputs, Trees
from groupmtl._input import Schema
from groupmtl._support.typing import Floats, Ints

_LEAST_ROWS_OF_ID = 10  # a level with fewer has no code: a split on it would rest on a handful
_MOST_ENTRIES = 5e7  # trees take the fullest columns of sparse features, up to 400 MB when dense


def choose_inputs(data: RowData, schema: Schema) -> TreeInputs:
    sources, (mean, spread) = schema.sources, data.moments
    is_useful = (spread > 0) & (sources.kind != "curve")
    if schema.time_feature is not None:  # trees would hold the last level, where the drift knows its future
        is_useful[schema.time_feature] = False
    numbers: Ints = np.flatnonzero(is_useful & (sources.kind != "level"))
    if is_compressed(matrix := data.features.matrix):
        filled = np.bincount(as_compressed(matrix).indices, minlength=data.n_features)
        numbers = _commonest(numbers, filled, 1 + int(_MOST_ENTRIES / matrix.shape[0]))
    levels = np.flatnonzero(is_useful & (sources.kind == "level"))
    labels = [levels[sources.column[levels] == each] for each in np.unique(sources.column[levels])]
    ids = {}
    sizes = data.n_tasks, *data.n_levels
    for factor, codes in enumerate(TreeRows.of(data).ids):
        counts = np.bincount(codes)
        listed = _commonest(np.flatnonzero(counts >= _LEAST_ROWS_OF_ID), counts, N_CODES - 1)
        if len(listed) and np.count_nonzero(counts) > 1:
            ids[factor] = listed
    return TreeInputs(
        numbers=numbers,
        labels=tuple(_commonest(each, mean, N_CODES - 1) for each in labels),
        factors=np.array([*ids], dtype=np.intp),
        levels=tuple(ids.values()),
        n_levels=np.array([sizes[each] for each in ids], dtype=np.intp),
    )


def _commonest(places: Ints, counts: np.ndarray, most: int) -> Ints:
    return np.sort(places[np.argsort(-counts[places], kind="stable")[:most]])


@dataclass(frozen=True)
class TreeRows:
    rows: Ints  # in X
    ids: list[Ints]  # of those rows, by factor; the columns of y count as one task
    cells: tuple[Ints, Ints]  # each observation's place in `rows`, and its output
    n_outputs: int

    @classmethod
    def of(cls, data: RowData, first_task: int = 0) -> Self:
        """The data's task 0 is the model's `first_task`."""
        task = data.task + first_task
        if not data.wide:
            return cls(data.rows, [task, *data.factors], (np.arange(len(task)), 0 * task), 1)
        rows, firsts, places = np.unique(data.rows, return_index=True, return_inverse=True)
        ids = [0 * firsts, *(each[firsts] for each in data.factors)]
        return cls(rows, ids, (places, task), first_task + data.n_tasks)

    def read(self, inputs: TreeInputs, data: RowData) -> Floats:
        return inputs.read(data.features.matrix, self.ids, self.rows)

    def table(self, per_observation: Floats) -> Floats:
        """(rows, outputs), with zeros for the holes of y."""
        table = np.zeros((len(self.rows), self.n_outputs))
        table[self.cells] = per_observation
        return table


def tree_margins(trees: Trees, data: RowData, first_task: int = 0) -> Floats:
    """(problems, observations)"""
    layout = TreeRows.of(data, first_task)
    return trees.moments(layout.read(trees.inputs, data), layout.n_outputs)[0][:, *layout.cells]


def beside_trees(data: RowData, trees: Trees, margins: Floats) -> RowData:
    """With the trees' margins as an offset."""
    offset = (margins[0] if len(margins) == 1 else margins) + (0 if data.offset is None else data.offset)
    return replace(data, offset=offset, offset_terms=(*data.offset_terms, trees))
