"""Python values to and from JSON, with numeric arrays set aside. docs/saved-models.md is the specification.

A JSON object always has a "type". Reading calls only the constructors in the tables here, so a file
cannot name code to run.
"""

import dataclasses
import datetime
import decimal
import inspect
import math
import sys
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from groupmtl._input.columns import keyed_by_index, objects
from groupmtl._storage.records import RECORDS

# Values that are stored as text: the class, how to write one and how to read it. Subclasses come first.
_TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),  # only NaN and the infinities, which JSON lacks
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
}


class Unstorable(TypeError):
    """The value is code, or an object that the format has no place for."""


class Encoder:
    def __init__(self, classes: Mapping[str, type]) -> None:
        self.names = {cls: name for name, cls in classes.items()}
        self.names |= {record.cls: name for name, record in RECORDS.items()}
        self.arrays: list[np.ndarray] = []
        self._indices: dict[int, int] = {}  # by id, so that an array which records share is written once

    def encode(self, value: Any) -> Any:
        value = keyed_by_index(value)
        if isinstance(value, np.ndarray | np.datetime64 | np.timedelta64):
            return self._array(np.asarray(value), scalar=not isinstance(value, np.ndarray))
        if isinstance(value, np.generic):
            value = value.item()
        if (
            value is None
            or isinstance(value, int | str)
            or (isinstance(value, float) and math.isfinite(value))
        ):
            return value
        for name, (cls, write, _) in _TEXTS.items():
            if isinstance(value, cls):
                return {"type": name, "text": write(value)}
        if isinstance(value, list | range):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple | set):
            return {"type": "tuple" if isinstance(value, tuple) else "set", "items": self.encode(list(value))}
        if isinstance(value, Mapping):
            return {
                "type": "mapping",
                "keys": self.encode(list(value)),
                "values": self.encode([*value.values()]),
            }
        if isinstance(value, np.random.RandomState):
            return self._random_state(value)
        if _is_pandas(value, "Interval"):  # the levels that pandas.cut makes
            return {"type": "interval", "items": self.encode([value.left, value.right, value.closed])}
        if _is_pandas(value, "Period"):
            return {"type": "period", "ordinal": value.ordinal, "frequency": value.freqstr}
        if type(value) in self.names:
            name = self.names[type(value)]
            fields = RECORDS[name].write(value) if name in RECORDS else _arguments(value)
            return {"type": "record", "name": name, "fields": {k: self.encode(v) for k, v in fields.items()}}
        if hasattr(value, "__array__"):  # such as a series
            return self._array(np.asarray(value), scalar=False)
        raise Unstorable(f"a saved model cannot hold an object of type {type(value).__name__}")

    def _array(self, array: np.ndarray, scalar: bool) -> Any:
        if array.dtype.hasobject:
            return {
                "type": "objects",
                "shape": list(array.shape),
                "items": self.encode(array.ravel().tolist()),
            }
        index = self._indices.setdefault(id(array), len(self.arrays))
        if index == len(self.arrays):
            self.arrays.append(array)
        return {"type": "scalar" if scalar else "array", "index": index}

    def _random_state(self, rng: np.random.RandomState) -> Any:
        state = rng.get_state(legacy=False)
        if state["bit_generator"] != "MT19937":
            raise Unstorable(f"a saved model cannot hold a RandomState over {state['bit_generator']}")
        return {"type": "random_state", "state": self.encode(dict(state))}


class Decoder:
    def __init__(
        self, classes: Mapping[str, Callable[..., Any]], read_array: Callable[[int], np.ndarray]
    ) -> None:
        self.classes = classes
        self.read_array = read_array

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "array":
                return self.read_array(node["index"])
            case "scalar":
                return self.read_array(node["index"])[()]
            case "objects":
                return objects(self.decode(node["items"])).reshape(node["shape"])
            case "tuple":
                return tuple(self.decode(node["items"]))
            case "set":
                return set(self.decode(node["items"]))
            case "mapping":
                return dict(zip(self.decode(node["keys"]), self.decode(node["values"]), strict=True))
            case "random_state":
                rng = np.random.RandomState()
                rng.set_state(self.decode(node["state"]))
                return rng
            case "interval":
                import pandas as pd

                left, right, closed = self.decode(node["items"])
                if isinstance(left, datetime.datetime):
                    left, right = pd.Timestamp(left), pd.Timestamp(right)
                return pd.Interval(left, right, closed)
            case "period":
                import pandas as pd

                return pd.Period(ordinal=node["ordinal"], freq=node["frequency"])
            case "record":
                fields = {name: self.decode(field) for name, field in node["fields"].items()}
                return self.classes[node["name"]](**fields)
            case name:
                return _TEXTS[name][2](node["text"])


def _is_pandas(value: Any, name: str) -> bool:
    """pandas is optional, and a value of its types implies that it has been imported."""
    return isinstance(value, getattr(sys.modules.get("pandas"), name, ()))


def _arguments(value: Any) -> dict[str, Any]:
    """The keyword arguments that rebuild an unfitted estimator, a splitter or a scorer."""
    if isinstance(value, BaseEstimator):
        return value.get_params(deep=False)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    # scikit-learn's repeated splitters keep the arguments of the one they repeat in `cvargs`.
    attributes = vars(value) | getattr(value, "cvargs", {})
    return {name: attributes[name] for name in inspect.signature(type(value)).parameters}
