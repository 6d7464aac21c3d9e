"""Ids of tasks and of factors' levels, labels and classes: distinct values that can be looked up."""

import itertools
import numbers
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from groupmtl._input.columns import Coded, Column, factorize, identities, listing, scalars, typed
from groupmtl._input.times import INSTANTS, as_numpy_time, in_common_unit
from groupmtl._support.typing import Ints

_SHOWN_SETS = 20


class Ids:
    """`values`, in any order, with an index that is built at the first look-up. From then on a look-up costs
    the same however many there are."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ids, (self.values,)

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, Ints]:
        order = np.argsort(self.values, kind="stable")
        return self.values[order], order

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return dict(zip(identities(scalars(self.values)), itertools.count()))

    @cached_property
    def _by_look(self) -> dict[Any, list[Any]]:
        return _group_by_look(scalars(self.values))

    def locate(self, values: np.ndarray) -> Ints:
        """The position of each value, or -1."""
        if len(self) and values.dtype == self.values.dtype != object:
            known, order = self._sorted
            nearest = np.minimum(np.searchsorted(known, values), len(known) - 1)
            return np.where(known[nearest] == values, order[nearest], -1).astype(np.int32)
        return np.array([self._positions.get(key, -1) for key in identities(scalars(values))], dtype=np.int32)

    def number(self, given: Coded, what: str) -> tuple[Ints, np.ndarray]:
        """Each row's position, counting on past the end for new values; and the new values."""
        positions = self.locate(given.values)
        is_new = positions < 0
        new = given.values[is_new]
        positions[is_new] = len(self) + np.arange(len(new))
        if len(new) and (new.dtype != self.values.dtype or new.dtype.kind in "OUT"):
            groups = _group_by_look(scalars(new)).items()
            _warn_of(([*self._by_look.get(look, ()), *group] for look, group in groups), what)
        return positions[given.codes], new


def join_ids(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if not (len(first) and len(second)):
        return first if len(first) else second
    if first.dtype.kind == second.dtype.kind:
        return np.concatenate([first, second])
    return typed(scalars(first) + scalars(second))


def code_ids(column: Column, source: str, kind: str = "task") -> Coded:
    """A column of ids, in one NumPy type for each sort of id, so that a model does not depend on the
    container. `kind` is "task" or "factor"."""
    coded = factorize(column)
    if coded.codes.min(initial=0) < 0:
        rows = listing(np.flatnonzero(coded.codes < 0))
        raise ValueError(
            f"The {kind} id is missing in {source}, at row {rows}. Drop those rows or give them an id."
        )
    ids, sort = coded.values, coded.values.dtype.kind
    if sort in "fc":
        _check_whole(ids, source, kind)
    if sort in "fi" or (sort == "u" and ids.max(initial=0) < 2**63):
        ids = ids.astype(np.int64)
    elif sort in "US":
        ids = ids.astype(object)
    elif sort in "Mm":
        ids = in_common_unit(ids)
    return Coded(ids, coded.codes)


def _check_whole(ids: np.ndarray, source: str, kind: str) -> None:
    fractional = ids[~np.isfinite(ids) | (ids != np.round(ids.real))]
    if len(fractional):
        raise ValueError(
            f"The {kind} ids in {source} are not integers: {listing(fractional)}. Usually a pipeline has "
            f"scaled or moved the {kind} column: pass it through a ColumnTransformer untouched, and point "
            f"{'task_column' if kind == 'task' else 'factors'} at where it comes out. If these really are "
            "the ids, convert them to text."
        )
    if np.abs(ids).max(initial=0) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1):
        raise ValueError(
            f"The {kind} ids in {source} are too large for {ids.dtype} to tell apart. Keep them as integers "
            f"or text, in a data frame{' or in task=' if kind == 'task' else ''}."
        )


def warn_of_look_alikes(values: np.ndarray, what: str) -> None:
    """Among distinct values. Only the user knows whether they mean the same, so they are never merged."""
    if values.dtype.kind in "OUST" and len(set(map(_look, values.tolist()))) < len(values):
        _warn_of(_group_by_look(values.tolist()).values(), what)


def _warn_of(groups: Iterable[list[Any]], what: str) -> None:
    alike = [group for group in groups if len(group) > 1]
    if alike:
        shown = "; ".join(" and ".join(_told_apart(group)) for group in alike[:_SHOWN_SETS])
        more = f"; and {len(alike) - _SHOWN_SETS} more such sets" if len(alike) > _SHOWN_SETS else ""
        warnings.warn(
            f"Some {what} differ only by type, case, outer spaces or Unicode form, and are kept apart: "
            f"{shown}{more}. If they mean the same, spell them alike.",
            stacklevel=4,
        )


def _told_apart(group: list[Any]) -> list[str]:
    """Two forms of one accent print alike, so their code points are added."""
    printed = [unicodedata.normalize("NFKC", repr(value)) for value in group]
    return [
        f"{value!r} ({value!a})" if printed.count(text) > 1 else repr(value)
        for value, text in zip(group, printed, strict=True)
    ]


def _group_by_look(values: list[Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for value in values:
        groups[_look(value)].append(value)
    return dict(groups)


def _look(value: Any) -> Any:
    """What is left of a value without its type, case, outer spaces and Unicode form."""
    if not isinstance(value, str):
        if isinstance(value, tuple):
            return tuple(map(_look, value))
        if isinstance(value, bytes):
            value = value.decode(errors="backslashreplace")
        elif isinstance(value, INSTANTS):
            value = np.datetime_as_string(as_numpy_time(value), unit="auto")
        elif isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) and value % 1 == 0:
            value = round(value)
    # str.strip knows neither the zero-width space nor the byte order mark.
    return unicodedata.normalize("NFKC", str(value)).casefold().strip().strip("\u200b\ufeff")
