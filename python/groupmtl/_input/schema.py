"""What `fit` learns about the shape of the input, and the arrays that models are given."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from groupmtl._input.columns import Coded, factorize, listing, locate
from groupmtl._input.features import read_features
from groupmtl._input.table import Table, find_column
from groupmtl._input.targets import TargetTable, read_weights
from groupmtl._input.task_ids import join_ids, number_tasks, read_ids
from groupmtl._support.typing import Floats, Ints


@dataclass(frozen=True)
class Observations:
    """Validated data. Arrays may be views of the user's own, so nothing may write to them.

    An observation is a row of long data, or an observed cell of a two-dimensional y.
    """

    # (n_rows, d), finite: a float64 or float32 array with any strides, a canonical float64 CSR array, or
    # a ColumnTable for a large input that is not one block of memory.
    features: Any
    row: Ints | None  # each cell's row of `features`, ordered by column of y; None for long data
    task: Ints  # int32 index into Schema.tasks; unseen ids are numbered on from its end
    target: Floats | None  # for a classifier, the index into Schema.classes
    weight: Floats | None  # None is all ones
    unseen: np.ndarray  # the ids that are not in Schema.tasks, in the order of their numbers


@dataclass(frozen=True)
class Schema:
    tasks: np.ndarray
    classes: np.ndarray | None
    n_features_in: int
    feature_names_in: np.ndarray | None
    wide: bool  # y had a column per task
    task_column: int | None  # its position in X
    levels: dict[int, np.ndarray] = field(default_factory=dict)  # of the encoded columns, by position in X

    @property
    def coef_names(self) -> np.ndarray:
        names: list[str] = []
        for at in range(self.n_features_in):
            name = f"x{at}" if self.feature_names_in is None else self.feature_names_in[at]
            if at in self.levels:
                names.extend(f"{name}={level}" for level in self.levels[at])
            elif at != self.task_column:
                names.append(name)
        return np.array(names, dtype=object)

    def coef_positions(self, columns: Iterable[Any], parameter: str) -> Ints:
        """The coefficients that belong to columns of X, which `parameter` gives by name or position."""
        labels = None if self.feature_names_in is None else list(self.feature_names_in)
        chosen = [find_column(column, labels, self.n_features_in, parameter) for column in columns]
        if self.task_column in chosen:
            raise ValueError(f"{parameter} includes the task column, which has no coefficient.")
        widths = [
            len(self.levels[at]) if at in self.levels else int(at != self.task_column)
            for at in range(self.n_features_in)
        ]
        return np.flatnonzero(np.isin(np.repeat(np.arange(self.n_features_in), widths), chosen))

    def extended(self, ids: np.ndarray) -> "Schema":
        return replace(self, tasks=join_ids(self.tasks, ids))

    def read(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        task: Any = None,
        *,
        name: str,
        adding: bool = False,
        scoring: bool = False,
    ) -> Observations:
        """Read more data as the training data was read. `name` is the estimator's, for messages.

        For a wide model without y, `task` comes back empty: every task is predicted for every row.
        With `adding`, unnamed columns of y are new tasks, and a task without a target is an error.
        With `scoring`, a label that is not among `classes` has the target -1 instead of being an error.
        """
        table = Table(X)
        self._check_columns(table, name)
        ids = read_ids(table, self.task_column, task)
        features, _ = read_features(table, self.task_column, self.levels)
        wide = self.wide and not (adding and ids is not None)
        if wide and ids is not None:
            raise ValueError(
                f"{name} was fitted on a two-dimensional y, so it takes no task=: each task is a column."
            )
        if not wide and ids is None:
            if len(self.tasks) > 1 or adding:
                raise ValueError(
                    f"{name} needs each row's task. Pass task=, or keep the ids in X and set task_column, "
                    "which also works through scorers, cross_val_predict and GridSearchCV.predict."
                )
            ids = Coded(self.tasks, np.zeros(table.shape[0], dtype=np.int32))
        if y is None:
            if adding or scoring:
                raise _no_target(name)
            if ids is None:
                return Observations(features, None, np.empty(0, np.int32), None, None, self.tasks[:0])
            numbers, unseen = number_tasks(ids.values, self.tasks)
            return Observations(features, None, numbers[ids.codes], None, None, unseen)

        given = TargetTable.open(y, table.shape[0])
        if not wide and given.n_columns not in (None, 1):
            raise ValueError(f"y has {given.n_columns} columns, but {name} was fitted on a y with one.")
        targets = given.read(classify=self.classes is not None, wide=wide)
        weight = read_weights(sample_weight, given, targets)
        if ids is None:
            assert targets.column is not None
            ids = Coded(self._column_ids(given, adding), targets.column)
        if adding:
            _check_usable(ids, weight)
        numbers, unseen = number_tasks(ids.values, self.tasks)
        target = targets.values if self.classes is None else self._class_indices(targets.values, scoring)
        return Observations(features, targets.row, numbers[ids.codes], target, weight, unseen)

    def _column_ids(self, given: TargetTable, adding: bool) -> np.ndarray:
        """The tasks of y's columns: by name where they have names, else by position."""
        n_columns, n_tasks = given.n_columns or 1, len(self.tasks)
        if given.names is not None and (adding or (locate(given.names, self.tasks) >= 0).any()):
            return given.names
        if adding:
            return np.arange(n_tasks, n_tasks + n_columns)
        if n_columns != n_tasks:
            raise ValueError(f"y has {n_columns} column(s), but the model has {n_tasks} tasks, one for each.")
        return self.tasks

    def _class_indices(self, labels: Coded, scoring: bool) -> Floats:
        assert self.classes is not None
        indices = locate(labels.values, self.classes)
        if indices.min() < 0 and not (scoring and indices.max() >= 0):
            raise ValueError(
                f"y holds labels that were not seen in fit: {listing(labels.values[indices < 0])}. "
                f"The classes are {listing(self.classes)}."
            )
        if indices.min() < 0:
            unseen = listing(labels.values[indices < 0])
            warnings.warn(f"Labels that were not seen in fit count as errors: {unseen}.", stacklevel=2)
        return indices.astype(np.float64)[labels.codes]

    def _check_columns(self, table: Table, name: str) -> None:
        """The wording follows scikit-learn's, which its estimator checks and its users' code match."""
        fitted, given = self.feature_names_in, table.names
        if fitted is not None and given is not None and not np.array_equal(fitted, given):
            message = "The feature names should match those that were passed during fit.\n"
            unseen, missing = sorted(set(given) - set(fitted)), sorted(set(fitted) - set(given))
            for title, names in (
                ("unseen at fit time", unseen),
                ("seen at fit time, yet now missing", missing),
            ):
                if names:
                    message += f"Feature names {title}:\n" + "".join(f"- {each}\n" for each in names[:10])
            if not unseen and not missing:
                message += "Feature names must be in the same order as they were in fit.\n"
            raise ValueError(message + "Select the columns in the model's feature_names_in_.")
        if table.shape[1] != self.n_features_in:
            raise ValueError(
                f"X has {table.shape[1]} features, but {name} is expecting {self.n_features_in} features as "
                f"input{'' if self.task_column is None else ', the task column included'}."
            )
        if fitted is not None and given is None:
            message = f"X does not have valid feature names, but {name} was fitted with feature names"
            warnings.warn(message, stacklevel=2)
        elif fitted is None and given is not None:
            warnings.warn(f"X has feature names, but {name} was fitted without feature names", stacklevel=2)


def read_training(
    X: Any, y: Any, sample_weight: Any, task: Any, *, task_column: Any, classify: bool, name: str
) -> tuple[Schema, Observations]:
    if y is None:
        raise _no_target(name)
    table = Table(X)
    position = None if task_column is None else table.position(task_column, "task_column")
    ids = read_ids(table, position, task)
    features, levels = read_features(table, position, None)
    given = TargetTable.open(y, table.shape[0])
    wide = _is_wide(given, ids is not None, classify)
    targets = given.read(classify=classify, wide=wide)
    weight = read_weights(sample_weight, given, targets)
    if targets.column is not None:
        ids = Coded(given.column_ids, targets.column)
    elif ids is None:
        ids = Coded(np.zeros(1, dtype=np.int64), np.zeros(table.shape[0], dtype=np.int32))
    if wide or weight is not None:
        _check_usable(ids, weight)
    classes, target = None, targets.values
    if classify:
        _check_class_count(target, weight, wide)
        classes, target = target.values, target.codes.astype(np.float64)
    schema = Schema(ids.values, classes, table.shape[1], table.names, wide, position, levels)
    return schema, Observations(features, targets.row, ids.codes, target, weight, ids.values[:0])


def _no_target(name: str) -> ValueError:
    return ValueError(f"{name} requires y to be passed, but the target y is None.")


def _is_wide(given: TargetTable, has_ids: bool, classify: bool) -> bool:
    """Whether y's columns are tasks. A single column is one, unless it can only be a column vector."""
    if given.n_columns is None:
        return False
    if given.n_columns == 1 and (has_ids or (classify and len(factorize(given.cells).values) > 2)):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Use y.ravel() or a series.",
            DataConversionWarning,
            stacklevel=2,
        )
        return False
    if has_ids:
        raise ValueError(
            f"Tasks are named twice: y has {given.n_columns} columns, each of which is a task, and "
            "task_column or task= is given too. Use one of them."
        )
    return True


def _check_usable(ids: Coded, weight: Floats | None) -> None:
    unusable = np.bincount(ids.codes, weights=weight, minlength=len(ids.values)) == 0
    if unusable.any():
        raise ValueError(
            f"No usable target for task {listing(ids.values[unusable])}: each one is missing or has a "
            "sample weight of zero. Leave the task out."
        )


def _check_class_count(labels: Coded, weight: Floats | None, wide: bool) -> None:
    present = labels.values if weight is None else labels.values[np.bincount(labels.codes, weight) > 0]
    if len(present) < 2:
        among = "" if weight is None else " among the rows of positive weight"
        raise ValueError(f"y has only one class{among}, {listing(present)}. A classifier needs two or more.")
    if wide and len(labels.values) > 2:
        raise ValueError(
            f"The columns of a two-dimensional y must be binary, with the same two labels, but y holds "
            f"{listing(labels.values)}. For more classes, use one row per observation and a task column."
        )
