"""Work on the partitions of X and of the series that go with it."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import delayed

from groupmtl._input import Observations, Schema
from groupmtl._input.raw import RawData
from groupmtl._support.threads import kernel_threads

Result = TypeVar("Result")

# A merge holds all its inputs at once, and each may be as large as the final sums.
_FAN_IN = 2


def is_partitioned(data: Any) -> bool:
    return isinstance(data, dd.DataFrame | dd.Series)


def blank_row(given: RawData) -> RawData:
    """One row of ones under the same column names. Reading it finds every mistake that is not in the values,
    before any partition is computed."""
    for name, data in given._asdict().items():
        if not (is_partitioned(data) or data is None or (name != "y" and pd.api.types.is_scalar(data))):
            raise TypeError(
                f"X is a Dask DataFrame, so {name} must be a Dask Series with the same partitions, not a "
                f"{type(data).__name__}. Take both from one Dask DataFrame."
            )

    def blank(data: Any) -> Any:
        if isinstance(data, dd.DataFrame):
            return pd.DataFrame(1.0, index=[0], columns=data.columns)
        return np.ones(1) if is_partitioned(data) else data

    return RawData(*map(blank, given))


def check_layout(schema: Schema, given: RawData, name: str, scoring: bool = False) -> None:
    X, y, task, weight = blank_row(given)
    replace(schema, classes=None, levels={}, flagged=()).read(X, y, weight, task, name=name, scoring=scoring)


def read_partition(schema: Schema, part: RawData, name: str, scoring: bool = False) -> Observations | None:
    """None where no row counts. That is an error only if it holds of every partition."""
    X, y, task, weight = part
    weightless = isinstance(weight, pd.Series) and weight.notna().all() and (weight == 0).all()
    if weightless or (schema.wide and y.isna().all(axis=None)):
        return None
    return schema.read(X, y, weight, task, name=name, scoring=scoring)


class _OnPartition:
    """`work(part, number)`, as a function that Dask neither looks into nor mistakes for another. It would
    rebuild an estimator, which is a dataclass, from its parameters alone."""

    def __init__(self, work: Callable[[RawData, int], Any], given: RawData) -> None:
        self._work, self._token = work, uuid.uuid4().hex
        self._lazy = [name for name, data in given._asdict().items() if is_partitioned(data)]
        self._scalars = given._replace(**dict.fromkeys(self._lazy))
        self.__name__ = "groupmtl"

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, *parts: Any, partition_info: dict[str, Any]) -> Any:
        number = partition_info["number"]
        try:
            # Dask runs a partition on each core already.
            with kernel_threads(1):
                return self._work(self._scalars._replace(**dict(zip(self._lazy, parts, strict=True))), number)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"In partition {number}: {error}") from error


def map_partitions(work: Callable[[RawData, int], Any], given: RawData, meta: Any) -> Any:
    """One expression over all the inputs, so that their common source is read once and their rows match."""
    lazy = filter(is_partitioned, given)
    return dd.map_partitions(_OnPartition(work, given), *lazy, meta=meta, enforce_metadata=False)


def each_partition(work: Callable[[RawData, int], Result | None], given: RawData) -> list[Any]:
    """For each partition, a delayed list of its one result, or an empty list where that is None."""

    def boxed(part: RawData, number: int) -> pd.Series:
        result = work(part, number) if len(part.X) else None
        return pd.Series([] if result is None else [result], dtype=object)

    return list(map(delayed(list, pure=False), map_partitions(boxed, given, (None, object)).to_delayed()))


def merge_tree(level: list[Any], merge: Callable[[Result, Result], Result]) -> Result | None:
    """Merges such lists on the workers, in a fixed order. None stands for no rows."""

    def merged(*boxes: list[Result]) -> list[Result]:
        results = [result for box in boxes for result in box]
        return [reduce(merge, results)] if results else []

    step = delayed(merged, pure=False)
    while len(level) > 1:
        level = [step(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
    return next(iter(level[0].compute()), None)


def summarize(
    work: Callable[[RawData, int], Result | None], merge: Callable[[Result, Result], Result], given: RawData
) -> Result | None:
    return merge_tree(each_partition(work, given), merge)
