"""Checks of constructor parameters, which scikit-learn leaves to `fit`."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from groupmtl._support.typing import Floats

Strength: TypeAlias = float | Sequence[float] | Floats | str
Params: TypeAlias = dict[str, Any]

_SIMPLE = str | bool | np.bool_ | None


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def is_number(value: Any) -> bool:
    # The concrete types first, as asking an abstract one is slow.
    return isinstance(value, (float, int, numbers.Real)) and not isinstance(value, bool)


def check_choice(name: str, value: Any, *choices: str | bool | None) -> None:
    if not isinstance(value, _SIMPLE) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def check_number(name: str, value: Any, *, positive: bool = False) -> None:
    if not is_number(value) or not math.isfinite(value) or value < 0 or (positive and value == 0):
        kind = "positive" if positive else "non-negative"
        raise ValueError(f"{name} must be a finite, {kind} number, not {value!r}.")


def check_count(name: str, value: Any, smallest: int = 1) -> None:
    if not isinstance(value, (int, numbers.Integral)) or isinstance(value, bool) or int(value) < smallest:
        raise ValueError(f"{name} must be an integer of at least {smallest}, not {value!r}.")


def check_strength(name: str, value: Any, *, positive: bool = False) -> None:
    if is_auto(value):
        return
    if is_number(value):
        return check_number(name, value, positive=positive)
    if np.ndim(value) != 1 or len(value) == 0:
        raise ValueError(
            f"{name} must be a number, a sequence of numbers to search, or 'auto', not {value!r}."
        )
    for each in value:
        check_number(f"Each value of {name}", each, positive=positive)


def check_level(level: Any) -> None:
    if not is_number(level) or not 0 < level < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, such as 0.9, not {level!r}.")
