"""The first reading of data, in `fit`, from which the schema is learned."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from groupmtl._input.columns import Coded, factorize, listing
from groupmtl._input.features import learn_features
from groupmtl._input.ids import warn_of_look_alikes
from groupmtl._input.observations import Observations, weights_by_row
from groupmtl._input.roles import Factor, Roles, read_levels, read_offset
from groupmtl._input.schema import Schema, check_usable, feature_columns, no_target
from groupmtl._input.table import Table
from groupmtl._input.targets import TargetTable, read_weights
from groupmtl._input.task_ids import read_ids
from groupmtl._input.time_column import read_times
from groupmtl._support.typing import Floats


def read_training(
    X: Any,
    y: Any,
    sample_weight: Any,
    task: Any,
    *,
    roles: Roles = Roles(),  # noqa: B008 (it is immutable)
    takes_holes: bool = False,
    classify: bool,
    name: str,
) -> tuple[Schema, Observations]:
    if y is None:
        raise no_target(name)
    table = Table(X)
    if table.shape[1] == 0 and task is None and np.ndim(y) < 2:
        raise ValueError(f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required.")
    placed = roles.place(table)
    ids = read_ids(table, placed.task_column, task)
    given = TargetTable.open(y, table.shape[0])
    wide = _is_wide(given, ids is not None, classify)
    targets = given.read(classify=classify, wide=wide)
    weight = read_weights(sample_weight, given, targets)
    if targets.column is not None:
        ids = Coded(given.column_ids, targets.column)
    elif ids is None:
        ids = Coded(np.zeros(1, dtype=np.int64), np.zeros(table.shape[0], dtype=np.int32))
    if wide or weight is not None:
        check_usable(ids, weight)
    warn_of_look_alikes(ids.values, "task ids")

    factors, codes = [], []
    for columns, varying in placed.factors.items():
        levels, label = read_levels(table, columns), ":".join(map(table.name, columns))
        warn_of_look_alikes(levels.values, f"levels of the factor {label!r}")
        factors.append(Factor(label, columns, varying, levels.values))
        codes.append(levels.codes)
    others = [placed.task_column, placed.exposure_column, *(at for each in placed.factors for at in each)]
    row_weight = weights_by_row(targets.row, weight, table.shape[0]) if takes_holes else None
    time_kind = None if placed.time_column is None else read_times(table, placed.time_column)
    encoding, features = learn_features(
        table, feature_columns(table.shape[1], others), takes_holes, row_weight
    )

    classes, target = None, targets.values
    if classify:
        warn_of_look_alikes(target.values, "class labels")
        check_class_count(target, weight, wide)
        classes, target = target.values, target.codes.astype(np.float64)
    schema = Schema(
        tasks=ids.values,
        classes=classes,
        n_features_in=table.shape[1],
        feature_names_in=table.names,
        wide=wide,
        task_column=placed.task_column,
        levels=encoding.levels,
        means=encoding.means,
        flagged=encoding.flagged,
        factors=tuple(factors),
        exposure_column=placed.exposure_column,
        time_column=placed.time_column,
        time_kind=time_kind,
    )
    return schema, Observations(
        *features,
        row=targets.row,
        task=ids.codes,
        target=target,
        weight=weight,
        unseen=ids.values[:0],
        factors=tuple(codes),
        n_levels=tuple(len(factor.levels) for factor in factors),
        unseen_levels=tuple(factor.levels[:0] for factor in factors),
        offset=read_offset(table, placed.exposure_column),
        time_feature=schema.time_feature,
    )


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


def check_class_count(labels: Coded, weight: Floats | None, wide: bool) -> None:
    present = labels.values if weight is None else labels.values[np.bincount(labels.codes, weight) > 0]
    if len(present) < 2:
        among = "" if weight is None else " among the rows of positive weight"
        raise ValueError(f"y has only one class{among}, {listing(present)}. A classifier needs two or more.")
    if wide and len(labels.values) > 2:
        raise ValueError(
            f"The columns of a two-dimensional y must be binary, with the same two labels, but y holds "
            f"{listing(labels.values)}. For more classes, use one row per observation and a task column."
        )
