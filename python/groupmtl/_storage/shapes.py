"""Readers of a record's fields. Each takes the stored value and returns it checked, or raises ValueError.

A shape is written like "problems, tasks+1, rank". A name takes its size where it is first met, and keeps
it: the names in _MODEL_WIDE throughout one model, and any other within one record.
"""

import numbers
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_MODEL_WIDE = ("problems", "tasks", "fitted", "features")


class Stored(NamedTuple):
    """A record as the file has it."""

    name: str
    fields: dict[str, Any]

    @classmethod
    def of(cls, name: str, /, **fields: Any) -> "Stored":
        return cls(name, fields)


@dataclass(frozen=True)
class Place:
    """Where a value stands in the file, and the sizes met so far."""

    path: str
    model_sizes: dict[str, int] = field(default_factory=dict)
    record_sizes: dict[str, int] = field(default_factory=dict)

    def at(self, name: object) -> "Place":
        return Place(f"{self.path}.{name}", self.model_sizes, self.record_sizes)

    def require(self, holds: Any, fault: str) -> None:
        if not holds:
            raise ValueError(f"{self.path} {fault}")

    def match(self, shape: tuple[int, ...], pattern: str) -> None:
        axes, fault = re.findall(r"([\w.]+)(\+1)?", pattern), f"has shape {shape}, which does not match"
        self.require(len(axes) == len(shape), f"{fault} ({pattern})")
        for size, (name, plus) in zip(shape, axes, strict=True):
            sizes = self.model_sizes if name in _MODEL_WIDE else self.record_sizes
            expected = sizes.setdefault(name, size - bool(plus))
            self.require(0 <= expected == size - bool(plus), f"{fault} ({pattern}) with {name} = {expected}")


Reader = Callable[[Any, Place], Any]


def plain(kind: type) -> Reader:
    def read(value: Any, place: Place) -> Any:
        place.require(isinstance(value, kind), f"is not of type {kind.__name__}")
        return value

    return read


flag, integer, number, text = map(plain, (bool, numbers.Integral, numbers.Real, str))


def array(shape: str, kinds: str | None = "f", *, finite: bool = False) -> Reader:
    """`kinds` are NumPy's codes for the types allowed; None allows all."""

    def read(value: Any, place: Place) -> np.ndarray:
        # A NumPy scalar is stored as a plain number.
        value = np.asarray(value) if isinstance(value, numbers.Real) else plain(np.ndarray)(value, place)
        place.require(kinds is None or value.dtype.kind in kinds, f"holds values of type {value.dtype}")
        place.match(value.shape, shape)
        place.require(not finite or np.isfinite(value).all(), "holds values that are not finite")
        return value

    return read


def optional(reader: Reader) -> Reader:
    return lambda value, place: None if value is None else reader(value, place)


def sequence(reader: Reader, length: str | None = None, kind: type = list) -> Reader:
    def read(value: Any, place: Place) -> Any:
        plain(kind)(value, place)
        if length:
            place.match((len(value),), length)
        return kind(reader(item, place.at(index)) for index, item in enumerate(value))

    return read


def named_arrays(shapes: dict[str, str]) -> Reader:
    """A mapping whose keys match these patterns. A shape may name a pattern's group as \\1."""

    def read(value: Any, place: Place) -> dict[str, np.ndarray]:
        arrays = {}
        for key, item in plain(dict)(value, place).items():
            found = next(filter(None, (re.fullmatch(pattern, key) for pattern in shapes)), None)
            place.at(key).require(found, "is not an array of any model")
            assert found is not None
            arrays[key] = array(found.expand(shapes[found.re.pattern]), "biufUO")(item, place.at(key))
        return arrays

    return read
