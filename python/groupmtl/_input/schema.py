"""What `fit` learns about the shape of the input, and the reading of more data in that shape."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from groupmtl._input.columns import Coded, listing, objects
from groupmtl._input.curves import Curves
from groupmtl._input.features import Encoding
from groupmtl._input.ids import Ids, join_ids
from groupmtl._input.observations import Observations
from groupmtl._input.roles import Factor, read_levels, read_offset
from groupmtl._input.table import Table, find_column
from groupmtl._input.targets import TargetTable, read_weights
from groupmtl._input.task_ids import read_ids
from groupmtl._input.time_column import read_times
from groupmtl._input.units import TargetUnits
from groupmtl._support.typing import Floats, Ints


class Sources(NamedTuple):
    """For each coefficient: its name, the position in X of the column that it comes from, and whether it
    belongs to that column's "number", to a "level" of its labels, or to the "flag" of its missing numbers.
    Those of the kind "curve" come last, and each curve or interaction counts as a further column of X."""

    name: np.ndarray
    column: Ints
    kind: np.ndarray


def feature_columns(width: int, others: Iterable[int | None]) -> Ints:
    """The positions in X that are left when those with another role are taken out."""
    taken = [at for at in others if at is not None]
    return np.delete(np.arange(width), taken) if taken else np.arange(width)


@dataclass(frozen=True)
class Schema:
    """Plain values, which can be saved. Columns go by their position in X."""

    tasks: np.ndarray
    classes: np.ndarray | None
    n_features_in: int
    feature_names_in: np.ndarray | None
    wide: bool  # y had a column per task
    task_column: int | None
    # These three are an Encoding's.
    levels: dict[int, np.ndarray] = field(default_factory=dict)
    means: Floats | None = None
    flagged: tuple[int, ...] = ()
    factors: tuple[Factor, ...] = ()
    exposure_column: int | None = None
    time_column: int | None = None
    time_kind: str | None = None  # what that column held: one of TIME_KINDS
    target_units: TargetUnits | None = None  # under scale_targets
    curves: Curves | None = None  # features beyond the encoded ones, which `coef_` leaves out

    @cached_property
    def task_ids(self) -> Ids:
        return Ids(self.tasks)

    @cached_property
    def encoding(self) -> Encoding:
        others = [
            self.task_column,
            self.exposure_column,
            *(at for each in self.factors for at in each.columns),
        ]
        return Encoding(feature_columns(self.n_features_in, others), self.levels, self.means, self.flagged)

    def column_name(self, position: int) -> str:
        return f"x{position}" if self.feature_names_in is None else self.feature_names_in[position]

    @cached_property
    def sources(self) -> Sources:
        found = [
            (name, at, kind)
            for at, encoder in self.encoding.encoders.items()
            for name, kind in encoder.coefficients(self.column_name(at))
        ]
        if self.curves is not None:
            found += self.curves.sources([name for name, _, _ in found], self.n_features_in)
        names, columns, kinds = ([each[part] for each in found] for part in range(3))
        return Sources(objects(names), np.array(columns, dtype=np.intp), np.array(kinds, dtype=str))

    @property
    def coef_names(self) -> np.ndarray:
        return self.sources.name.copy()

    @property
    def n_linear(self) -> int:
        """The number of coefficients before those of the curves."""
        return len(self.sources.name) - len(self.curves or ())

    @property
    def time_feature(self) -> int | None:
        """The coefficient of the time column."""
        return None if self.time_column is None else int(self.coefs_of([self.time_column])[0])

    def linear_part(self, values: Floats) -> Floats:
        """Of values whose last axis has the coefficients and then the intercept, all but the curves'."""
        return values if self.curves is None else np.delete(values, np.s_[self.n_linear : -1], axis=-1)

    def in_user_units(self, coefficients: Floats, are_spreads: bool = False) -> Floats:
        """A model's coefficients, or their standard errors, as `coef_` has them."""
        linear, units = self.linear_part(coefficients), self.target_units
        return linear if units is None else units.restored(linear, are_spreads)

    def coefs_of(self, columns: Sequence[int]) -> Ints:
        """The coefficients that come from these positions in X, such as a factor's `varying`."""
        return np.flatnonzero(np.isin(self.sources.column, columns))

    def coef_positions(self, columns: Iterable[Any], parameter: str) -> Ints:
        """The coefficients that come from columns of X, which `parameter` gives by name or position."""
        labels = None if self.feature_names_in is None else list(self.feature_names_in)
        chosen = [find_column(column, labels, self.n_features_in, parameter) for column in columns]
        for at in np.setdiff1d(chosen, self.encoding.columns).tolist():
            role = {self.task_column: "the task", self.exposure_column: "the exposure"}.get(at, "a factor's")
            raise ValueError(
                f"{parameter} includes {role} column, {self.column_name(at)!r}, which has no coefficient."
            )
        return self.coefs_of(chosen)

    def extended(self, ids: np.ndarray, levels: Sequence[np.ndarray] = ()) -> "Schema":
        """With more tasks, and more levels for each factor: the `unseen` and `unseen_levels` of some data."""
        factors = self.factors
        if len(levels):
            pairs = zip(factors, levels, strict=True)
            factors = tuple(replace(factor, levels=join_ids(factor.levels, new)) for factor, new in pairs)
        return replace(self, tasks=join_ids(self.tasks, ids), factors=factors)

    def describe_unseen_levels(self, observed: Observations) -> list[str]:
        """A phrase for each factor that has some, for a message."""
        pairs = zip(self.factors, observed.unseen_levels, strict=True)
        return [f"Level {listing(new)} of the factor {factor.name!r}" for factor, new in pairs if len(new)]

    def read(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        task: Any = None,
        *,
        name: str,
        adding: bool = False,
        updating: bool = False,
        scoring: bool = False,
    ) -> Observations:
        """Read more data as the training data was read. `name` is the estimator's, for messages.

        For a wide model without y, `task` comes back empty: every task is predicted for every row.
        With `adding`, unnamed columns of y are new tasks, and a task without a target is an error.
        With `updating`, they are the known tasks, and only a new task needs a target.
        With `scoring`, a label that is not among `classes` has the target -1 instead of being an error.
        """
        table = Table(X)
        rows = self.read_rows(table, name)
        ids = read_ids(table, self.task_column, task)
        wide = self.wide and not ((adding or updating) and ids is not None)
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
            if adding or updating or scoring:
                raise no_target(name)
            return rows if ids is None else self._with_tasks(rows, ids)

        given = TargetTable.open(y, table.shape[0])
        if not wide and given.n_columns not in (None, 1):
            raise ValueError(f"y has {given.n_columns} columns, but {name} was fitted on a y with one.")
        targets = given.read(classify=self.classes is not None, wide=wide)
        weight = read_weights(sample_weight, given, targets)
        if ids is None:
            assert targets.column is not None
            ids = Coded(self._column_ids(given, adding, updating), targets.column)
        if adding:
            check_usable(ids, weight)
        elif updating:
            check_usable(ids, weight, among=self.task_ids.locate(ids.values) < 0)
        target = targets.values if self.classes is None else self._class_indices(targets.values, scoring)
        return replace(self._with_tasks(rows, ids), row=targets.row, target=target, weight=weight)

    def read_rows(self, table: Table, name: str) -> Observations:
        """All that X holds, but for the tasks."""
        self._check_columns(table, name)
        numbered = [
            factor.ids.number(read_levels(table, factor.columns), f"levels of the factor {factor.name!r}")
            for factor in self.factors
        ]
        if self.time_column is not None:
            read_times(table, self.time_column, self.time_kind)
        encoded = self.encoding.read(table)
        return Observations(
            *(encoded if self.curves is None else self.curves.appended(*encoded)),
            row=None,
            task=np.empty(0, np.int32),
            target=None,
            weight=None,
            unseen=self.tasks[:0],
            factors=tuple(codes for codes, _ in numbered),
            n_levels=tuple(len(factor.levels) for factor in self.factors),
            unseen_levels=tuple(new for _, new in numbered),
            offset=read_offset(table, self.exposure_column),
            time_feature=self.time_feature,
        )

    def _with_tasks(self, observed: Observations, ids: Coded) -> Observations:
        task, unseen = self.task_ids.number(ids, "task ids")
        return replace(observed, task=task, unseen=unseen)

    def _column_ids(self, given: TargetTable, adding: bool, updating: bool) -> np.ndarray:
        """The tasks of y's columns: by name where they have names, else by position."""
        n_columns, n_tasks = given.n_columns or 1, len(self.tasks)
        # Names that are all new are new tasks, unless the model has only positions to match them by.
        are_new = adding or (updating and (n_columns != n_tasks or self.tasks.dtype.kind not in "iu"))
        if given.names is not None and (are_new or (self.task_ids.locate(given.names) >= 0).any()):
            return given.names
        if adding:
            return np.arange(n_tasks, n_tasks + n_columns)
        if n_columns != n_tasks:
            raise ValueError(f"y has {n_columns} column(s), but the model has {n_tasks} tasks, one for each.")
        return self.tasks

    def _class_indices(self, labels: Coded, scoring: bool) -> Floats:
        assert self.classes is not None
        indices = Ids(self.classes).locate(labels.values)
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


def no_target(name: str) -> ValueError:
    return ValueError(f"{name} requires y to be passed, but the target y is None.")


def check_usable(ids: Coded, weight: Floats | None, among: np.ndarray | bool = True) -> None:
    unusable = (np.bincount(ids.codes, weights=weight, minlength=len(ids.values)) == 0) & among
    if unusable.any():
        raise ValueError(
            f"No usable target for task {listing(ids.values[unusable])}: each one is missing or has a "
            "sample weight of zero. Leave the task out."
        )
