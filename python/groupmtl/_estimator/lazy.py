"""The door to Dask, which is optional and slow to import."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import joblib
from narwhals.dependencies import is_dask_dataframe as is_lazy

from groupmtl._data import Dataset, PartitionedData

__all__ = ["distributed", "is_lazy", "jobs_for"]


def distributed() -> Any:
    """`groupmtl._distributed`. Whoever holds a Dask DataFrame has Dask."""
    from groupmtl import _distributed

    return _distributed


def jobs_for(*sets: Dataset | None) -> AbstractContextManager[Any]:
    """Folds that make passes over a cluster's rows must run here. As jobs on its workers, they would wait for
    passes that wait for them."""
    makes_passes = any(isinstance(each, PartitionedData) for each in sets)
    return joblib.parallel_config(backend="threading") if makes_passes else nullcontext()
