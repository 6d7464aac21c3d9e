"""The door to Dask, which is optional and slow to import."""

from typing import Any

from narwhals.dependencies import is_dask_dataframe as is_lazy

__all__ = ["distributed", "is_lazy"]


def distributed() -> Any:
    """`groupmtl._distributed`. Whoever holds a Dask DataFrame has Dask."""
    from groupmtl import _distributed

    return _distributed
