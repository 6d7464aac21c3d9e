"""Splitters that divide each task's rows, so that every task is in every training set.

They read task ids from `task_column` of X if it is given, or else from `groups`. With neither, as for a
two-dimensional y, the rows are split as one task.
"""

import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_random_state, check_scalar, indexable

from groupmtl._data.folds import assign_folds, assign_matches, cells, order_within, ranks_within
from groupmtl._data.matching import fingerprints, match_classes, number_points
from groupmtl._input.columns import Coded, Column, as_column, factorize, listing, take_rows
from groupmtl._input.table import Table
from groupmtl._input.task_ids import ids_from, ids_in_column
from groupmtl._support.typing import Ints

__all__ = ["TaskKFold", "TaskTimeSeriesSplit", "task_train_test_split"]

_MAX_NUMERIC_CLASSES = 20


class _TaskSplitter(BaseCrossValidator):
    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(self, n_splits: int, task_column: str | int | None) -> None:
        self.n_splits = check_scalar(n_splits, "n_splits", numbers.Integral, min_val=2)
        self.task_column = task_column

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits


class TaskKFold(_TaskSplitter):
    """K folds within each task, stratified when y holds classes.

    y counts as classes when it is text, categorical, or has at most 20 distinct whole numbers. A task's
    only row is never held out; `cross_val_predict`, which needs every row tested, refuses such data. In a
    table of counts, where the same task and features have a row for each class, those rows stay together.
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        task_column: str | int | None = None,
        shuffle: bool = True,
        random_state: Any = None,
    ) -> None:
        super().__init__(n_splits, task_column)
        self.shuffle = shuffle
        self.random_state = random_state

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        check_consistent_length(X, y)
        task = _task_codes(X, self.task_column, groups, "groups")
        rng = check_random_state(self.random_state) if self.shuffle else None
        classes = _classes(y)
        match = None if classes is None else _counted_together(X, task, classes, self.n_splits)
        if classes is None or match is None:
            folds = assign_folds(task, self.n_splits, rng, classes)
        else:
            folds = assign_matches(task, classes, match, self.n_splits, rng)
        if folds.max() < self.n_splits - 1:
            raise ValueError(
                f"n_splits={self.n_splits} is more than the {np.count_nonzero(folds >= 0)} rows that can be "
                "held out (a task's only row cannot). Use fewer folds."
            )
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


class TaskTimeSeriesSplit(_TaskSplitter):
    """scikit-learn's `TimeSeriesSplit` within each task: train on its past and test on what follows.

    Rows are ordered by `time_column`, or else taken to be in time order. Rows of a task that share a time
    stay on one side. `gap` rows of each task are left out before its test rows. A task too short for a
    split trains on its earliest time alone and is not tested. Each task has its own clock: one task's
    training rows may be later than another's test rows.
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        task_column: str | int | None = None,
        time_column: str | int | None = None,
        gap: int = 0,
    ) -> None:
        super().__init__(n_splits, task_column)
        self.time_column = time_column
        self.gap = check_scalar(gap, "gap", numbers.Integral, min_val=0)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        check_consistent_length(X, y)
        task = _task_codes(X, self.task_column, groups, "groups")
        moment = cells(task, np.arange(len(task)) if self.time_column is None else self._time_ranks(X))
        in_order = np.sort(moment)
        sizes = np.bincount(task)
        ends = np.cumsum(sizes)
        begins = ends - sizes
        step = np.maximum(sizes // (self.n_splits + 1), 1)

        def before(position: Ints) -> np.ndarray:
            """The rows strictly earlier than their task's row at this position of `in_order`."""
            return (position >= ends)[task] | (moment < in_order[np.clip(position, begins, ends - 1)][task])

        earliest = moment == in_order[begins][task]
        for remaining in range(self.n_splits, 0, -1):
            start = ends - remaining * step
            # Rows that tie with the first test row are tested too, so the gap lies before them all.
            first_tested = np.searchsorted(in_order, in_order[np.maximum(start, begins)])
            train = before(first_tested - self.gap)
            has_past = np.bincount(task, weights=train) > 0
            test = before(start + step) & ~before(start) & has_past[task]
            if not test.any():
                raise ValueError(
                    f"No task has enough distinct times for n_splits={self.n_splits} and gap={self.gap}. "
                    "Lower one of them."
                )
            yield np.flatnonzero(train | earliest), np.flatnonzero(test)

    def _time_ranks(self, X: Any) -> Ints:
        table = Table(X)
        position = table.position(self.time_column, "time_column")
        times = factorize(table.column(position))
        if times.codes.min() < 0:
            rows = listing(np.flatnonzero(times.codes < 0))
            raise ValueError(f"The time is missing in {table.describe(position)}, at row {rows}.")
        if isinstance(times.values[0], str):
            raise ValueError(
                f"The times in {table.describe(position)} are text, which need not sort in time order. "
                "Convert them to dates or numbers."
            )
        return times.codes


def task_train_test_split(
    *arrays: Any,
    task: Any = None,
    task_column: str | int | None = None,
    test_size: float | None = None,
    train_size: float | None = None,
    shuffle: bool = True,
    stratify: Any = None,
    random_state: Any = None,
) -> list[Any]:
    """scikit-learn's `train_test_split` within each task; returns the two parts of each array in turn.

    Ids come from `task` or from `task_column` of the first array. List `task` among the arrays too to have
    it split. A size is a share of each task (a float, rounded per task) or a number of its rows (an int);
    the default tests on a quarter. Every task keeps a training row. With `stratify`, each of a task's
    classes is divided in proportion. Without `shuffle`, a task's first rows train.
    """
    if not arrays or (task is None) == (task_column is None):
        raise ValueError("Pass one or more arrays, and name the tasks with either task= or task_column=.")
    arrays = indexable(*arrays)
    codes = _task_codes(arrays[0], task_column, task, "task")
    check_consistent_length(codes, stratify)
    sizes: Ints = np.bincount(codes)
    n_train: Ints
    if train_size is None:
        n_train = sizes - _count(0.25 if test_size is None else test_size, sizes, "test_size")
    else:
        n_train = _count(train_size, sizes, "train_size")
    n_train = np.maximum(n_train, 1)
    n_test = sizes
    if train_size is not None and test_size is not None:
        n_test = _count(test_size, sizes, "test_size")
        if max(train_size, test_size) < 1 < train_size + test_size:
            raise ValueError(f"train_size={train_size} and test_size={test_size} sum to more than 1.")

    rng = check_random_state(random_state) if shuffle else None
    order = order_within(codes, rng)
    if stratify is not None:
        # Spread each class evenly over its task's order, with one row of it at the very front.
        _, cell = np.unique(cells(codes, factorize(as_column(stratify)).codes + 1), return_inverse=True)
        rank = ranks_within(cell, order[np.argsort(cell[order], kind="stable")])
        place = np.where(rank == 0, 0, (rank + 0.5) / np.bincount(cell)[cell])
        order = order[np.lexsort((place[order], codes[order]))]
    beyond = ranks_within(codes, order) - n_train[codes]
    train, test = np.flatnonzero(beyond < 0), np.flatnonzero((beyond >= 0) & (beyond < n_test[codes]))
    if not len(test):
        raise ValueError("No task has a row left for testing. Lower train_size or raise test_size.")
    return [take_rows(array, rows) for array in arrays for rows in (train, test)]


def _task_codes(X: Any, task_column: str | int | None, ids: Any, source: str) -> Ints:
    if task_column is not None:
        return ids_in_column(X, task_column).codes
    return ids_from(0 if ids is None else ids, X.shape[0] if hasattr(X, "shape") else len(X), source).codes


def _classes(y: Any) -> Ints | None:
    if y is None:
        return None
    column = as_column(y)
    if not isinstance(column, Coded) and column.ndim != 1:
        return None
    labels = factorize(column)
    if labels.values.dtype.kind in "iuf" and not labels.categorical:
        whole = np.array_equal(labels.values, np.round(labels.values))
        if not whole or len(labels.values) > _MAX_NUMERIC_CLASSES:
            return None
    return labels.codes + 1  # a missing label is a stratum too


def _counted_together(X: Any, task: Ints, classes: Ints, n_splits: int) -> Ints | None:
    """The matches of a table of counts, if X is one and has enough of them. A splitter sees no weights, so it
    cannot deal the trials one by one."""
    if len(getattr(X, "shape", ())) != 2:
        return None
    try:
        table = Table(X)
        keys: Iterable[Column] = map(table.column, range(table.shape[1]))
        if sparse.issparse(table.matrix):
            keys = [fingerprints(table.matrix)]
        match, is_table = match_classes(number_points(task, keys), classes)
    except (TypeError, ValueError):  # a pipeline may take an X that no model here would, such as one of lists
        return None
    if match is None or not is_table:
        return None
    # Every row that could be tested alone must still be, or cross_val_predict would refuse the data.
    sizes = np.bincount(task[np.unique(match, return_index=True)[1]])
    return match if sizes[sizes > 1].sum() >= n_splits and (sizes > 1)[np.bincount(task) > 1].all() else None


def _count(size: float, sizes: Ints, name: str) -> Ints:
    if isinstance(size, numbers.Integral):
        return np.minimum(check_scalar(size, name, numbers.Integral, min_val=1), sizes)
    check_scalar(size, name, numbers.Real, min_val=0, max_val=1, include_boundaries="neither")
    return np.round(size * sizes).astype(np.intp)
