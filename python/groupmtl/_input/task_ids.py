"""Which task each row belongs to."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from groupmtl._input.columns import Coded, as_column, objects
from groupmtl._input.ids import code_ids
from groupmtl._input.table import Table


def read_ids(table: Table, position: int | None, task: Any) -> Coded | None:
    """The ids in a column of X or in `task`; None when neither names any."""
    if isinstance(task, str) and task in (table.labels or ()):
        raise ValueError(f"task= takes the ids themselves. To read them from X, set task_column={task!r}.")
    if position is None:
        return None if task is None else ids_from(task, table.shape[0], "task")
    if task is not None:
        raise ValueError("Tasks are named twice, by task_column and by task=. Use one of them.")
    return code_ids(table.column(position), table.describe(position))


def ids_in_column(X: Any, task_column: Any) -> Coded:
    table = Table(X)
    position = table.position(task_column, "task_column")
    return code_ids(table.column(position), table.describe(position))


def ids_from(task: Any, n_rows: int, source: str) -> Coded:
    """The ids in an array beside the data. A single id stands for every row."""
    if isinstance(task, list) and task and isinstance(task[0], tuple):
        task = objects(task)
    if isinstance(task, Iterator | Set | Mapping):
        raise TypeError(f"{source} must be an array or a list of ids, not a {type(task).__name__}.")
    column = as_column(task)
    if isinstance(column, np.ndarray):
        if column.ndim == 0:
            return Coded(code_ids(column.reshape(1), source).values, np.zeros(n_rows, dtype=np.int32))
        if column.shape[1:] not in ((), (1,)):
            raise ValueError(f"{source} must hold one id per row, but has shape {column.shape}.")
        column = column.reshape(-1)
    if len(column) != n_rows:
        raise ValueError(f"{source} has {len(column)} ids for {n_rows} rows: their lengths must match.")
    return code_ids(column, source)
