"""Instants and durations, which are the same value in every zone, unit and container."""

import datetime
from typing import Any

import numpy as np

INSTANTS = (datetime.date, np.datetime64)
DURATIONS = (datetime.timedelta, np.timedelta64)


def in_common_unit(times: Any) -> Any:
    """NumPy times in microseconds, which reach every year, or in nanoseconds where those tell them apart."""
    coarse = times.astype(f"{times.dtype.kind}8[us]")
    if np.datetime_data(times.dtype)[0] in ("ns", "ps", "fs", "as") and np.any(coarse != times):
        return times.astype(f"{times.dtype.kind}8[ns]")
    return coarse


def as_numpy_time(value: Any) -> Any:
    """An instant with a zone is given in UTC, and a date is its midnight."""
    if hasattr(value, "to_numpy"):  # pandas' own, which may have nanoseconds
        return in_common_unit(value.to_numpy())
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return in_common_unit(np.datetime64(value) if isinstance(value, INSTANTS) else np.timedelta64(value))


def identity(value: Any) -> Any:
    """A key that is equal where two values are the same id. NumPy's own times will not do: their hashes
    depend on the unit, and a duration equals an integer."""
    if isinstance(value, tuple):
        return tuple(map(identity, value))
    if not isinstance(value, INSTANTS + DURATIONS):
        return value
    time = as_numpy_time(value)
    return type(time), int(time.astype(np.int64)) * (1000 if np.datetime_data(time.dtype)[0] == "us" else 1)
