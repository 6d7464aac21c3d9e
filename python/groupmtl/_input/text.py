"""Whether a column is text, and whether its text is really labels."""

import calendar
import math
import re
import warnings
from typing import Any

import numpy as np

from groupmtl._input.columns import Coded, Column, listing
from groupmtl._input.ids import warn_of_look_alikes
from groupmtl._support.typing import Ints

MAX_LEVELS = 10_000
# What can be nothing but a number or a date is refused: "1,5", "12,000", "$3.50", "17 %", "2024-02-21".
_PLAIN_AMOUNT = re.compile(r"\s*[-+]?[$€£¥]?\s*[-+]?\d[\d.,\s]*[%$€£¥]?\s*")
_PLAIN_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}")
# Digits that belong to a name: "s12", "plot_3", "AB1 2CD", "SKU-1234", "room #7".
_NAME = re.compile(r"\D*(?:[^\W\d]\d.*|[^\W\d]-\d+|#\d+)", re.DOTALL)
_WORD_AND_NUMBER = re.compile(r"(?:[^\W\d]+ )+(\d{1,9})")
# A month is no name, though its days count off as sites do. The names are those of the process's locale.
_MONTHS = {name.casefold() for name in (*calendar.month_name, *calendar.month_abbr)}
_WORD = re.compile(r"[^\W\d]+")
# So few amounts, such as doses or age bands, lose little by having a coefficient each.
_FEW_AMOUNTS = 6


def is_text(column: Column) -> bool:
    if isinstance(column, Coded):
        return True
    if column.dtype.kind == "O":
        return any(issubclass(kind, str) for kind in set(map(type, column)))
    if column.dtype.kind not in "UST":
        return False
    # NumPy turns a whole array into text when it stacks text ids beside numbers, and a hole into "nan".
    return not _is_number(next((value for value in column if value != "nan"), 0))


def _is_number(value: Any) -> bool:
    try:
        return math.isfinite(float(value))
    except (TypeError, ValueError):
        return False


def check_levels(values: np.ndarray, counts: Ints, categorical: bool, source: str) -> None:
    """Refuse text that one-hot encoding would turn into nonsense, and warn where it may. `counts` are the
    rows at each level."""
    if not categorical:
        _refuse_other_than_labels(values, counts, source)
    if len(values) > MAX_LEVELS:
        raise ValueError(
            f"Found {len(values)} levels in {source}, and at most {MAX_LEVELS} are encoded. Make it the "
            "task_column, drop it, or pass the sparse output of sklearn.preprocessing.OneHotEncoder."
        )
    warn_of_look_alikes(values, f"levels of {source}")
    if not categorical:
        amounts = _amounts([str(value) for value in values])
        # Most rows, or else most values: a placeholder such as "-" may fill the rest.
        if amounts.sum() > _FEW_AMOUNTS and (
            2 * counts[amounts].sum() > counts.sum() or amounts.mean() > 0.5
        ):
            warnings.warn(
                f"The text in {source} looks like amounts or dates ({listing(values[amounts], 3)}), but is "
                f"read as {len(values)} unrelated labels. Convert the column to numbers, or to a categorical "
                "type if these are labels.",
                stacklevel=2,
            )


def _amounts(texts: list[str]) -> np.ndarray:
    """Which texts hold a number that is no part of a name, whatever unit, sign or month is written beside it.

    "site 3" is spelt like "USD 3", and differs in that sites are counted off from near zero, with few gaps.
    """
    counted = [_WORD_AND_NUMBER.fullmatch(text) for text in texts]
    serials = [int(match[1]) for match in counted if match]
    are_serials = bool(serials) and 4 * min(serials) <= len(serials) and max(serials) <= 4 * len(serials)

    def is_name(text: str, match: re.Match[str] | None) -> bool:
        is_spelt_so = _NAME.fullmatch(text) or (match and are_serials)
        return bool(is_spelt_so) and _MONTHS.isdisjoint(_WORD.findall(text.casefold()))

    pairs = zip(texts, counted, strict=True)
    return np.array(
        [any(map(str.isdecimal, text)) and not is_name(text, match) for text, match in pairs], bool
    )


def _refuse_other_than_labels(values: np.ndarray, counts: Ints, source: str) -> None:
    n_rows = int(counts.sum())
    dates = np.array([bool(_PLAIN_DATE.match(str(value))) for value in values], dtype=bool)
    if 2 * counts[dates].sum() > n_rows:
        raise ValueError(
            f"Found dates stored as text in {source}. Convert them to numbers, such as days since a "
            "start, or to a categorical type if the dates are labels."
        )
    numeric = np.array(
        [_is_number(each) or bool(_PLAIN_AMOUNT.fullmatch(str(each))) for each in values], bool
    )
    if 2 * counts[numeric].sum() > n_rows:
        others = "" if numeric.all() else f" (but for {listing(values[~numeric])})"
        raise ValueError(
            f"Found numbers stored as text in {source}{others}. Convert the column to a numeric type, "
            "or to a categorical type if the numbers are labels."
        )
    if len(values) > max(10, 0.75 * n_rows):
        raise ValueError(
            f"The text in {source} is nearly unique per row ({len(values)} values in {n_rows} rows), "
            "like an identifier. Drop the column, or convert it to a categorical type to encode it."
        )
