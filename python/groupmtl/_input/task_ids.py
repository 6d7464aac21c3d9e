"""Which task each row belongs to."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from groupmtl._input.columns import Coded, Column, as_column, factorize, listing, locate, objects, typed
from groupmtl._input.table import Table
from groupmtl._support.typing import Ints


def read_ids(table: Table, position: int | None, task: Any) -> Coded | None:
    """The ids in a column of X or in `task`; None when neither names any."""
    if isinstance(task, str) and task in (table.labels or ()):
        raise ValueError(f"task= takes the ids themselves. To read them from X, set task_column={task!r}.")
    if position is None:
        return None if task is None else ids_from(task, table.shape[0], "task")
    if task is not None:
        raise ValueError("Tasks are named twice, by task_column and by task=. Use one of them.")
    return _code_ids(table.column(position), table.describe(position))


def ids_in_column(X: Any, task_column: Any) -> Coded:
    table = Table(X)
    position = table.position(task_column, "task_column")
    return _code_ids(table.column(position), table.describe(position))


def ids_from(task: Any, n_rows: int, source: str) -> Coded:
    """The ids in an array beside the data. A single id stands for every row."""
    if isinstance(task, list) and task and isinstance(task[0], tuple):
        task = objects(task)
    if isinstance(task, Iterator | Set | Mapping):
        raise TypeError(f"{source} must be an array or a list of ids, not a {type(task).__name__}.")
    column = as_column(task)
    if isinstance(column, np.ndarray):
        if column.ndim == 0:
            return Coded(_code_ids(column.reshape(1), source).values, np.zeros(n_rows, dtype=np.int32))
        if column.shape[1:] not in ((), (1,)):
            raise ValueError(f"{source} must hold one id per row, but has shape {column.shape}.")
        column = column.reshape(-1)
    if len(column) != n_rows:
        raise ValueError(f"{source} has {len(column)} ids for {n_rows} rows: their lengths must match.")
    return _code_ids(column, source)


def number_tasks(ids: np.ndarray, known: np.ndarray) -> tuple[Ints, np.ndarray]:
    """Each distinct id's index in `known`, counting on past its end for new ids; and the new ids."""
    numbers = locate(ids, known)
    new = numbers < 0
    numbers[new] = len(known) + np.arange(np.count_nonzero(new))
    return numbers, ids[new]


def join_ids(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if first.dtype.kind == second.dtype.kind:
        return np.concatenate([first, second])
    return typed(first.tolist() + second.tolist())


def _code_ids(column: Column, source: str) -> Coded:
    coded = factorize(column)
    if coded.codes.min(initial=0) < 0:
        rows = np.flatnonzero(coded.codes < 0)
        raise ValueError(
            f"The task id is missing in {source}, at row {listing(rows)}. Drop those rows or give them an id."
        )
    return Coded(_canonical(coded.values, source), coded.codes)


def _canonical(ids: np.ndarray, source: str) -> np.ndarray:
    """One NumPy type for each kind of id, so that a model does not depend on the container."""
    kind = ids.dtype.kind
    if kind in "fc":
        _check_whole(ids, source)
    if kind in "fi" or (kind == "u" and ids.max(initial=0) < 2**63):
        return ids.astype(np.int64)
    if kind in "US":
        return ids.astype(object)
    return ids.astype("datetime64[us]") if kind == "M" else ids


def _check_whole(ids: np.ndarray, source: str) -> None:
    fractional = ids[~np.isfinite(ids) | (ids != np.round(ids.real))]
    if len(fractional):
        raise ValueError(
            f"The task ids in {source} are not integers: {listing(fractional)}. Usually a pipeline has "
            "scaled or moved the task column: pass it through a ColumnTransformer untouched, and point "
            "task_column at where it comes out. If these really are the ids, convert them to text."
        )
    if np.abs(ids).max(initial=0) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1):
        raise ValueError(
            f"The task ids in {source} are too large for {ids.dtype} to tell apart. Keep them as integers "
            "or text, in a data frame or in task=."
        )
