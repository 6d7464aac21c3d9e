"""The columns of X that have a role: the task's ids, the ids of other factors, the exposure and the time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from groupmtl._input.columns import Coded, factorize, listing, objects, scalars
from groupmtl._input.ids import Ids, code_ids
from groupmtl._input.numeric import as_numbers, check_finite
from groupmtl._input.table import Table
from groupmtl._support.typing import Floats


@dataclass(frozen=True)
class Factor:
    """A grouping of the rows besides their tasks. Columns go by their position in X."""

    name: str  # its column's, or those of its columns joined by ":"
    columns: tuple[int, ...]  # with several, a level is a tuple of their ids
    varying: tuple[int, ...]  # the feature columns whose effect varies by level, as the intercept does
    levels: np.ndarray

    @cached_property
    def ids(self) -> Ids:
        return Ids(self.levels)


class Placed(NamedTuple):
    """Roles, as positions in one X."""

    task_column: int | None
    factors: dict[tuple[int, ...], tuple[int, ...]]  # each factor's columns, to its varying ones
    exposure_column: int | None
    time_column: int | None


@dataclass(frozen=True)
class Roles:
    """The estimators' parameters of these names, as the user gave them."""

    task_column: Any = None
    factors: Any = None
    exposure_column: Any = None
    time_column: Any = None

    @classmethod
    def of(cls, estimator: Any) -> "Roles":
        """Of whichever of the parameters it has."""
        return cls(**{each.name: getattr(estimator, each.name, None) for each in fields(cls)})

    def place(self, table: Table) -> Placed:
        task, exposure, time = (
            None if (column := getattr(self, name)) is None else table.position(column, name)
            for name in ("task_column", "exposure_column", "time_column")
        )
        # The task column may be a part of a combination, as where classes are numbered within schools.
        groupings = [] if task is None else [({task}, "task_column")]
        factors = {}
        for key, varying in _listed_factors(self.factors):
            parts = key if isinstance(key, tuple) else (key,)
            columns = tuple(table.position(part, "factors") for part in parts)
            if not columns or len(set(columns)) < len(columns):
                raise ValueError(f"A combination in factors needs columns that differ, and {key!r} does not.")
            for earlier, role in groupings:
                if earlier == set(columns):
                    raise _two_roles(table, columns, role, "a factor")
            groupings.append((set(columns), "a factor"))
            parameter = f"factors[{key!r}]"
            factors[columns] = tuple(sorted({table.position(each, parameter) for each in varying}))

        role_of = {at: role for columns, role in reversed(groupings) for at in columns}
        if exposure is not None:
            if exposure in role_of:
                raise _two_roles(table, [exposure], role_of[exposure], "exposure_column")
            role_of[exposure] = "exposure_column"
        for at in sorted(role_of.keys() & set().union(*factors.values())):
            raise _two_roles(table, [at], role_of[at], "a feature that varies by a factor")
        if time is not None and time in role_of:
            raise _two_roles(table, [time], role_of[time], "time_column")
        return Placed(task, factors, exposure, time)


def _is_one_column(value: Any) -> bool:
    return isinstance(value, str) or not isinstance(value, Iterable)


def _listed_factors(factors: Any) -> list[tuple[Any, Iterable[Any]]]:
    """Each factor with its varying columns. A tuple is always one combination."""
    if factors is None:
        return []
    if isinstance(factors, Mapping):
        return [
            (key, () if each is None else [each] if _is_one_column(each) else each)
            for key, each in factors.items()
        ]
    if _is_one_column(factors) or (isinstance(factors, tuple) and factors):
        return [(factors, ())]
    if any(isinstance(key, list) for key in factors):
        raise ValueError(f"A combination in factors is written as a tuple, not as a list: {factors!r}.")
    return [(key, ()) for key in factors]


def _two_roles(table: Table, columns: Iterable[int], first: str, second: str) -> ValueError:
    named = " with ".join(map(table.describe, columns))
    return ValueError(f"Two roles are given to {named}: as {first}, and as {second}. Keep one.")


def read_levels(table: Table, columns: tuple[int, ...]) -> Coded:
    """A factor's level on each row. The combinations that occur are sorted by the first column, and so on."""
    parts = [code_ids(table.column(at), table.describe(at), "factor") for at in columns]
    if len(parts) == 1:
        return parts[0]
    codes = parts[0].codes
    for part in parts[1:]:
        codes = factorize(codes.astype(np.int64) * len(part.values) + part.codes).codes
    example = np.empty(codes.max() + 1, dtype=np.intp)
    example[codes] = np.arange(len(codes))
    ids = [part.values[part.codes[example]] for part in parts]
    # A saved model can hold NumPy's durations, and not Python's.
    lists = [list(each) if each.dtype.kind == "m" else scalars(each) for each in ids]
    return Coded(objects(zip(*lists, strict=True)), codes)


def read_offset(table: Table, position: int | None) -> Floats | None:
    """The logarithm of each row's exposure."""
    if position is None:
        return None
    source = f"the exposure, {table.describe(position)}"
    exposure = as_numbers(table.column(position), source).astype(np.float64)
    check_finite(exposure, source, "Every row needs an exposure: drop those that have none.")
    if exposure.min() <= 0:
        rows = np.flatnonzero(exposure <= 0)
        raise ValueError(
            f"The exposure must be positive, but {table.describe(position)} holds {listing(exposure[rows])}, "
            f"at row {listing(rows)}. A row without exposure tells nothing of a rate: drop it."
        )
    return np.log(exposure)
