"""A column as finite numbers."""

import datetime
import warnings
from functools import cache

import numpy as np

from groupmtl._input.columns import Coded, Column, is_missing, listing
from groupmtl._input.times import DURATIONS, INSTANTS
from groupmtl._support.native import core

_MAX_MAGNITUDE = 1e140  # sums of squares must not overflow
_DOUBLE_PRECISION = float(np.finfo(np.float64).eps)


def as_numbers(column: Column, source: str) -> np.ndarray:
    """A real array, with NaN where a value is missing."""
    values = column.decoded() if isinstance(column, Coded) else column
    kind = values.dtype.kind
    if kind in "fiub":
        return values
    if kind == "c":
        raise ValueError(f"Complex data not supported: {source} holds complex numbers.")
    if kind in "Mm":
        raise _times_found(source)
    if kind == "O" and isinstance(next(values.flat, None), np.datetime64 | np.timedelta64):
        warnings.warn(
            f"The dates or durations in {source} are read as counts of their own unit. Convert them to "
            "numbers, such as days since a start.",
            stacklevel=2,
        )
    try:
        try:
            return values.astype(np.float64)
        except TypeError:  # pandas' NA has no float
            return np.where(np.vectorize(is_missing)(values), np.nan, values).astype(np.float64)
    except (TypeError, ValueError) as error:
        if any(map(_is_time, values.flat)):
            raise _times_found(source) from None
        raise type(error)(f"Expected numbers in {source}: {error}.") from None


def _is_time(value: object) -> bool:
    # pandas' Period is known by its method.
    return isinstance(value, (*INSTANTS, *DURATIONS, datetime.time)) or hasattr(value, "to_timestamp")


def _times_found(source: str) -> ValueError:
    return ValueError(
        f"Found dates or durations in {source}. Convert them to numbers, such as days since a start, "
        "or name the column as the time_column of Hierarchical or AutoMTL."
    )


@cache
def precision_of(dtype: np.dtype) -> float:
    """The relative spacing of a type's values, once they are read as float64."""
    return max(float(np.finfo(dtype).eps), _DOUBLE_PRECISION) if dtype.kind == "f" else _DOUBLE_PRECISION


def check_finite(values: np.ndarray, source: str, mend: str) -> None:
    if values.dtype.kind != "f" or surely_finite(values):
        return
    for bad, what, advice in (
        (np.isnan(values), "NaN (missing values)", mend),
        (np.isinf(values), "infinity", "Replace it or drop those rows."),
        (np.abs(values) > np.float64(_MAX_MAGNITUDE), "values too large to square", "Rescale them."),
    ):
        if bad.any():
            raise ValueError(f"Found {what} in {source}, at row {listing(np.nonzero(bad)[0])}. {advice}")


def surely_finite(values: np.ndarray) -> bool:
    """One pass without a temporary. A dot product would wake BLAS's threads to spin beside the fit's."""
    return core.sum_of_squares(values) < _MAX_MAGNITUDE**2
