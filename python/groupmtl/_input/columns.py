"""One column of user data, from any container, as an array or as codes into its distinct values."""

import itertools
import numbers
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe

from groupmtl._input.times import DURATIONS, INSTANTS, as_numpy_time, identity, in_common_unit
from groupmtl._support.native import core
from groupmtl._support.typing import Ints

_TEXT_CHUNK = 1 << 16
_NUMPY_TIMES = (np.datetime64, np.timedelta64)


@dataclass(frozen=True)
class Coded:
    """A column as `values[codes]`: the distinct values that occur, sorted, and -1 where one is missing."""

    values: np.ndarray
    codes: Ints
    categorical: bool = False  # the user declared it so

    def __len__(self) -> int:
        return len(self.codes)

    def decoded(self) -> np.ndarray:
        if self.codes.min(initial=0) >= 0:
            return self.values[self.codes]
        return np.append(self.values.astype(object), np.array([None]))[self.codes]


Column = np.ndarray | Coded


def listing(values: Any, limit: int = 5) -> str:
    """The first few values, quoted, for a message."""
    shown = [repr(_readable(value)) for value in values[:limit]]
    return ", ".join(shown) + (f" and {len(values) - limit} more" if len(values) > limit else "")


def _readable(value: Any) -> Any:
    if isinstance(value, _NUMPY_TIMES):
        return str(value if isinstance(value, np.datetime64) else _plain(value))
    return _plain(value)


def objects(values: Iterable[Any]) -> np.ndarray:
    """A one-dimensional array of Python objects, even where they are tuples."""
    return np.fromiter(values, dtype=object)


def scalars(values: np.ndarray) -> list[Any]:
    """`tolist`, except that times too fine for Python's types stay NumPy's, and do not become integers."""
    if values.dtype.kind not in "Mm":
        return values.tolist()
    values = in_common_unit(values)
    return [
        time if isinstance(item, int) else item for time, item in zip(values, values.tolist(), strict=True)
    ]


def identities(values: list[Any]) -> list[Any]:
    return values if set(map(type, values)) <= {str, int, float} else list(map(identity, values))


def is_missing(value: Any) -> bool:
    """None, NaN, NaT, or pandas' NA, whose comparisons are not booleans."""
    same = value == value
    return value is None or not isinstance(same, bool | np.bool_) or not same


def as_frame(data: Any) -> nw.DataFrame[Any] | None:
    if isinstance(data, np.ndarray):
        return None
    names = data.columns if is_pandas_dataframe(data) else getattr(data, "column_names", None)
    if names is not None and len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"Found a duplicate column name: {listing(repeated)}. Give each column its own.")
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("Got a lazy data frame. Call its collect() or compute() first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def as_array(data: Any) -> np.ndarray:
    """`np.asarray`, except that masked entries become missing and text does not swallow a list's numbers."""
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan if data.dtype.kind == "f" else None, data.data)  # type: ignore[arg-type]
    array = np.asarray(data)
    if array.dtype.kind in "US" and isinstance(data, list | tuple):
        return np.asarray(data, dtype=object)
    return array


def as_column(data: Any) -> Column:
    """A series, array or list. The caller checks the number of dimensions."""
    if not isinstance(data, np.ndarray):
        series = nw.from_native(data, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return from_series(series)
    return as_array(data)


def from_series(series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        return series.to_numpy()
    if series.implementation.is_pandas():
        codes, distinct = series.to_native().factorize()
        coded = _sorted(distinct.tolist(), codes)
    else:
        # In chunks, so that a Python string never exists for every row at once.
        chunks = (series[at : at + _TEXT_CHUNK].to_list() for at in range(0, len(series), _TEXT_CHUNK))
        coded = _factorize_objects(itertools.chain.from_iterable(chunks), len(series))
    return Coded(coded.values, coded.codes, categorical=dtype != nw.String)


def take_rows(data: Any, rows: Ints) -> Any:
    """Rows by position, in the container they came in."""
    if isinstance(data, list | tuple):
        return [data[row] for row in rows]
    return nw.to_native(nw.from_native(data, allow_series=True, pass_through=True)[rows], pass_through=True)


def factorize(column: Column) -> Coded:
    if isinstance(column, Coded):
        return column
    if column.dtype.kind in "OT":
        return _factorize_objects(column, len(column))
    column = np.ascontiguousarray(column) if column.flags.aligned else column.copy()
    # A long double may differ from a whole number by less than a double shows.
    if column.dtype.kind in "iufb" and column.itemsize <= 8 and (found := core.code_whole_numbers(column)):
        return Coded(found[0].astype(column.dtype, copy=False), found[1])
    changes = column[1:] != column[:-1]
    if 4 * np.count_nonzero(changes) + 4 < len(column):
        # Rows come in runs, as they do when sorted by task: code the first of each.
        starts = np.concatenate(([0], np.flatnonzero(changes) + 1, [len(column)]))
        heads = _factorize_array(column[starts[:-1]])
        return Coded(heads.values, np.repeat(heads.codes, starts[1:] - starts[:-1]))
    return _factorize_array(column)


def _factorize_array(column: np.ndarray) -> Coded:
    values, codes = np.unique(column, return_inverse=True)
    codes = codes.astype(np.int32)
    if len(values) and values[-1] != values[-1]:  # NaN and NaT sort last, as one value
        values = values[:-1]
        codes[codes == len(values)] = -1
    return Coded(values, codes)


def _factorize_objects(items: Iterable[Any], count: int) -> Coded:
    first_seen: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(first_seen.__getitem__, items), dtype=np.int32, count=count)
    return _sorted(list(first_seen), codes)


def _sorted(distinct: list[Any], codes: Ints) -> Coded:
    """Renumber codes so that the values are sorted, whatever order the container kept them in. Spellings of
    one instant or duration become one value."""
    rank = np.full(len(distinct) + 1, -1, dtype=np.int32)  # the spare entry keeps a code of -1
    if set(map(type, distinct)) == {str}:  # the usual ids, of which there may be very many
        places = sorted(range(len(distinct)), key=distinct.__getitem__)
        rank[places] = np.arange(len(places))
        return Coded(objects(distinct)[places], rank[codes])
    present = [at for at, value in enumerate(distinct) if not is_missing(value)]
    values = [_plain(distinct[at]) for at in present]
    keys = identities(values)
    value_of = dict(zip(keys, values, strict=True))
    try:
        order = sorted(value_of)
    except TypeError:  # numbers beside text
        order = sorted(value_of, key=lambda key: repr(value_of[key]))
    rank_of = dict(zip(order, itertools.count()))
    rank[present] = [rank_of[key] for key in keys]
    return Coded(typed([value_of[key] for key in order]), rank[codes])


def typed(values: list[Any]) -> np.ndarray:
    """Python objects in the NumPy type that holds them all exactly, so that equal ids compare equal."""
    kinds = set(map(type, values))
    if kinds and any(all(issubclass(kind, times) for kind in kinds) for times in (INSTANTS, DURATIONS)):
        return np.array([as_numpy_time(value) for value in values])
    if all(issubclass(kind, numbers.Real) and kind is not np.timedelta64 for kind in kinds):
        array = np.array(values)
        if array.tolist() == values:
            return array
    return objects(values)


def _plain(value: Any) -> Any:
    if isinstance(value, _NUMPY_TIMES):
        return scalars(np.array([value]))[0]
    return value.item() if isinstance(value, np.generic) else value


def has_own_index(data: Any) -> bool:
    """Whether a pandas object is indexed by anything but its positions."""
    return hasattr(data, "iloc") and list(data.index) != list(range(len(data)))


def keyed_by_index(data: Any) -> Any:
    """A series with its own index as a mapping, and anything else as it is."""
    return data.to_dict() if has_own_index(data) and data.ndim == 1 else data
