"""What an estimator does when X is a Dask DataFrame."""

import copy
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from narwhals.dependencies import is_dask_dataframe as is_lazy
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from groupmtl._data import Dataset, PartitionedData
from groupmtl._distributed.alignment import aligned
from groupmtl._distributed.partitions import check_layout, map_partitions, read_partition, summarize
from groupmtl._distributed.passes import Partitions
from groupmtl._distributed.reduction import Reduction, count_blocks, union_of_ids
from groupmtl._distributed.survey import survey
from groupmtl._families import FAMILIES
from groupmtl._input import Roles, Schema, listing
from groupmtl._input.raw import RawData
from groupmtl._input.units import TargetUnits
from groupmtl._support.capabilities import check_capability
from groupmtl._support.parameters import check_count
from groupmtl._support.typing import Floats


def _check_supported(estimator: Any, held_out_is_lazy: bool) -> None:
    roles = Roles.of(estimator)
    for parameter in ("factors", "time_column"):
        if (value := getattr(roles, parameter)) is not None and (np.isscalar(value) or len(value)):
            raise ValueError(
                f"{parameter} cannot be fitted on a Dask DataFrame, whose rows are reduced to sums by task. "
                f"Call compute() on the frame or on a sample of it, or leave {parameter}=None."
            )
    if not FAMILIES[family := getattr(estimator, "family", "gaussian")].is_convex:
        raise ValueError(
            f"family={family!r} cannot be fitted on a Dask DataFrame: its fit starts from each task's "
            "median, which is no sum of the partitions'. Call compute() on the frame, or on a sample of it."
        )
    if held_out_is_lazy and getattr(estimator, "scoring", None) is not None:
        raise ValueError(
            "The rows of a Dask DataFrame stay on the workers, so candidates are compared by their mean "
            "loss. Leave scoring=None, or pass X_val and y_val in memory."
        )


def read_training(
    estimator: Any, given: RawData, held_out: RawData | None, takes_holes: bool = False
) -> tuple[Schema, Dataset]:
    _check_supported(estimator, held_out is None or is_lazy(held_out.X))
    name, cv = type(estimator).__name__, getattr(estimator, "cv", 5) if held_out is None else 5
    if not isinstance(cv, numbers.Integral):
        raise ValueError(
            "The rows of a Dask DataFrame stay on the workers, so cv must be a number of folds. For another "
            "split, pass its held-out rows as X_val and y_val."
        )
    check_count("cv", cv, 2)
    given = aligned(given)
    schema, precision, origin, target_origin, targets = survey(
        given, Roles.of(estimator), takes_holes, is_classifier(estimator), name
    )
    check_capability(estimator._name, len(schema.tasks), len(origin), sparse=False)
    if not estimator.fit_intercept:
        origin, target_origin = np.zeros_like(origin), 0.0
    if estimator._scales_targets(schema):
        units = TargetUnits.learn(targets, estimator.fit_intercept)
        schema, target_origin = replace(schema, target_units=units), 0.0
    family, n_tasks = estimator._family(schema), len(schema.tasks)
    n_blocks = count_blocks(n_tasks, len(origin), int(cv), family)
    seed = check_random_state(estimator.random_state).randint(2**31 - 1)
    data: Dataset
    if family.is_quadratic:
        data, unseen = Reduction(schema, name, precision, origin, target_origin, n_blocks, seed).run(given)
    else:
        pieces = Partitions(given, schema, name, family, origin, n_blocks, seed)
        data = PartitionedData.read(
            pieces, (n_blocks, n_tasks), family, precision, origin, estimator.fit_intercept
        )
        unseen = pieces.unseen
    if len(unseen):
        raise ValueError(
            f"X changed between two passes over it: task {listing(unseen)} is new in the second. "
            "Give its random steps a seed, or persist() it."
        )
    return schema, data


def read_held_out(
    estimator: Any, schema: Schema, given: RawData, like: Dataset
) -> tuple[Dataset, np.ndarray]:
    """A validation set, and the ids in it that `schema` lacks."""
    _check_supported(estimator, held_out_is_lazy=True)
    name = type(estimator).__name__
    check_layout(schema, given, name)
    count_blocks(len(schema.tasks), like.n_features, 1, like.family)
    if like.family.is_quadratic:
        return Reduction(schema, name, like.precision, like.origin, like.target_origin).run(aligned(given))
    pieces = Partitions(aligned(given), schema, name, like.family, like.origin, 1, 0)
    shape = 1, len(schema.tasks) + (len(pieces.unseen) > 0)
    return PartitionedData.read(pieces, shape, like.family, like.precision, like.origin, False), pieces.unseen


def predict(estimator: Any, method: str, X: Any, task: Any, **options: Any) -> Any:
    """`method` on each partition: a lazy series, or a lazy frame where it gives several values for a row."""
    # A later fit must not change what is still to be computed.
    model, given = copy.copy(estimator), RawData(X, None, task, None)
    schema = model._schema
    check_layout(schema, given, type(model).__name__)
    dtype = schema.classes.dtype if method == "predict" and is_classifier(model) else np.dtype(np.float64)
    dtype = np.dtype(object) if dtype.kind in "US" else dtype
    columns, nothing = _columns(schema, method), np.empty(0, dtype)

    def wrap(values: Any, index: pd.Index) -> Any:
        if columns is None:
            return pd.Series(values, index, dtype=dtype)
        return pd.DataFrame(values.reshape(len(index), len(columns)), index, columns, dtype=dtype)

    def work(part: RawData, _: int) -> Any:
        values = getattr(model, method)(part.X, task=part.task, **options) if len(part.X) else nothing
        return wrap(values, part.X.index)

    return map_partitions(work, aligned(given), wrap(nothing, X._meta.index))


def _columns(schema: Schema, method: str) -> Any:
    if method == "predict_interval":
        bounds = ["lower", "upper"]
        if schema.classes is not None and len(schema.classes) > 2:
            return pd.MultiIndex.from_product([schema.classes, bounds])
        return pd.MultiIndex.from_product([schema.tasks, bounds]) if schema.wide else bounds
    if schema.wide:
        return schema.tasks
    if schema.classes is None or method == "predict":
        return None
    return schema.classes if method.endswith("_proba") or len(schema.classes) > 2 else None


@dataclass(frozen=True)
class _Errors:
    weight: float
    mean: float  # of the target
    spread: float  # its sum of squares about that mean
    residual: float
    unseen: np.ndarray

    def __add__(self, other: "_Errors") -> "_Errors":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        return _Errors(
            weight,
            self.mean + share * gap,
            self.spread + other.spread + self.weight * share * gap**2,
            self.residual + other.residual,
            union_of_ids(self.unseen, other.unseen),
        )


def r2_score(estimator: Any, given: RawData) -> float:
    model, name = copy.copy(estimator), type(estimator).__name__
    check_layout(model._schema, given, name, scoring=True)

    def work(part: RawData, _: int) -> _Errors | None:
        observed = read_partition(model._schema, part, name)
        if observed is None:
            return None
        target = np.asarray(observed.target)
        weight = np.ones(len(target)) if observed.weight is None else observed.weight
        mean = target[0] + np.average(target - target[0], weights=weight)
        spread, residual = (weight * np.square([target - mean, target - model._fitted.means(observed)])).sum(
            axis=1
        )
        return _Errors(weight.sum(), mean, spread, residual, observed.unseen)

    errors = summarize(work, _Errors.__add__, aligned(given))
    if errors is None:
        raise ValueError("No partition of X has a row with a target and a positive sample weight.")
    model._report_unknown_tasks(errors.unseen)
    # For a constant target, scikit-learn's convention.
    return float(1 - errors.residual / errors.spread if errors.spread else errors.residual == 0)


def accuracy(estimator: Any, given: RawData) -> float:
    model, name = copy.copy(estimator), type(estimator).__name__
    check_layout(model._schema, given, name, scoring=True)

    def work(part: RawData, _: int) -> tuple[Floats, np.ndarray] | None:
        if (observed := read_partition(model._schema, part, name, scoring=True)) is None:
            return None
        is_right = model._class_indices(model._fitted.margins(observed)) == observed.target
        return np.bincount(is_right, observed.weight, 2).astype(np.float64), observed.unseen

    found = summarize(work, lambda a, b: (a[0] + b[0], union_of_ids(a[1], b[1])), aligned(given))
    if found is None:
        raise ValueError("No partition of X has a row with a target and a positive sample weight.")
    model._report_unknown_tasks(found[1])
    return float(found[0][1] / found[0].sum())
