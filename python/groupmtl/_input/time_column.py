"""The column that puts a task's rows in time. It is a feature too, in which dates and durations are days."""

import numpy as np

from groupmtl._input.columns import Coded, factorize, listing, objects
from groupmtl._input.numeric import as_numbers, check_finite
from groupmtl._input.table import Table
from groupmtl._input.text import is_text
from groupmtl._input.times import in_common_unit

NUMBERS, DATES, DURATIONS = TIME_KINDS = "numbers", "dates", "durations"


def read_times(table: Table, position: int, fitted_kind: str | None = None) -> str:
    """Which of TIME_KINDS the column holds. From now on the table gives it as numbers."""
    column, source = table.column(position), f"the time, {table.describe(position)}"
    if isinstance(column, Coded) or column.dtype.kind not in "fiub":
        column = factorize(column)
        if len(column.values) and all(hasattr(each, "to_timestamp") for each in column.values):
            periods = factorize(objects(each.to_timestamp() for each in column.values))
            column = Coded(periods.values, np.append(periods.codes, -1)[column.codes])
        if column.codes.min() < 0:
            rows = listing(np.flatnonzero(column.codes < 0))
            raise ValueError(f"Found missing values in {source}, at row {rows}. {_MEND}")
        column = column.decoded()
    if is_text(column):
        raise ValueError(f"Found text in {source}. Convert it to dates or numbers.")
    kind = {"M": DATES, "m": DURATIONS}.get(column.dtype.kind, NUMBERS)
    if kind != (fitted_kind or kind):
        raise ValueError(f"Found {kind} in {source}, which held {fitted_kind} in fit.")
    if kind != NUMBERS:
        column = in_common_unit(column)
        column = (column - np.zeros((), column.dtype)) / np.timedelta64(1, "D")
    table.converted[position] = as_numbers(column, source)
    check_finite(table.converted[position], source, _MEND)
    return kind


_MEND = "Every row needs a time: drop those that have none."
