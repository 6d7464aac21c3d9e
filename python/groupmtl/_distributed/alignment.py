"""Makes the partitions of y, task and weights hold the same rows as those of X.

Dask merges small parquet files into fewer partitions, the more so the fewer columns are read. It does that
alike for the inputs of one expression, unless one of them has been persisted or repartitioned, and a frame's
`npartitions` does not show it.
"""

from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dask_expr.io import FromGraph
from dask.delayed import delayed

from groupmtl._distributed.partitions import is_partitioned
from groupmtl._input.raw import RawData

_MEND = "Their rows must match: take both from one Dask DataFrame, after any persist, repartition or sort."


def aligned(given: RawData) -> RawData:
    """Where the partitions match already, nothing is computed, and a common source is still read once."""
    lazy = {name: data for name, data in given._asdict().items() if is_partitioned(data)}
    for name, data in lazy.items():
        # Two parts of one frame would both know their divisions, or neither.
        if data.npartitions != given.X.npartitions and data.known_divisions != given.X.known_divisions:
            raise ValueError(
                f"X has {given.X.npartitions} partitions and {name} has {data.npartitions}. {_MEND}"
            )
    lazy = {name: _with_true_count(data) for name, data in lazy.items()}
    if len(lazy) > 1 and not _stay_matched(list(lazy.values())):
        lazy = _cut_like_features(lazy)
    return given._replace(**lazy)


def _with_true_count(data: Any) -> Any:
    """A persisted frame may list more partitions than it holds, and then Dask cannot even compute it."""
    expression = data.expr
    for node in list(expression.find_operations(FromGraph)):
        if (count := len(node.operand("keys"))) != node.npartitions:
            mended = node.substitute_parameters({"divisions": (None,) * (count + 1)})
            expression = expression.substitute(node, mended)
    return data if expression is data.expr else type(data)(expression)


def _stay_matched(lazy: list[Any]) -> bool:
    if len({data.npartitions for data in lazy}) > 1:
        return False
    joint = dd.map_partitions(min, *lazy, meta=(None, object), enforce_metadata=False)
    return len({each.npartitions for each in joint.optimize(fuse=False).expr.dependencies()}) == 1


def _cut_like_features(lazy: dict[str, Any]) -> dict[str, Any]:
    """At the cost of one more pass, which counts the rows."""
    parts = {name: data.to_delayed() for name, data in lazy.items()}
    (sizes,) = dask.compute({name: list(map(delayed(len), each)) for name, each in parts.items()})
    bounds = {name: np.cumsum([0, *each]) for name, each in sizes.items()}
    for name in parts.keys() - {"X"}:
        own = bounds[name]
        if own[-1] != bounds["X"][-1]:
            raise ValueError(f"X has {bounds['X'][-1]} rows and {name} has {own[-1]}. {_MEND}")
        cut = []
        for features, start, stop in zip(parts["X"], bounds["X"], bounds["X"][1:], strict=False):
            first = min(int(np.searchsorted(own, start, "right")), len(own) - 1) - 1
            last = max(int(np.searchsorted(own, stop)), first + 1)
            cut.append(delayed(_splice)(name, features, start - own[first], *parts[name][first:last]))
        parts[name] = cut
    # Dask would turn a column of objects, such as dates, into text.
    with dask.config.set({"dataframe.convert-string": False}):
        return {name: dd.from_delayed(parts[name], lazy[name]._meta, verify_meta=False) for name in lazy}


def _splice(name: str, features: pd.DataFrame, skip: int, *pieces: Any) -> Any:
    rows = pd.concat(pieces).iloc[skip : skip + len(features)]
    # A range of numbers is made up for each partition, and says nothing of the rows.
    is_made_up = any(isinstance(each.index, pd.RangeIndex) for each in (features, *pieces))
    if not (is_made_up or rows.index.equals(features.index)):
        raise ValueError(f"X and {name} have other partitions, and their indices differ too. {_MEND}")
    return rows
