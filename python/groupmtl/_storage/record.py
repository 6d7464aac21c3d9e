"""A record: the fields of one class in a file, with their readers and the rules between them."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from groupmtl._fitted import (
    Model,
)
from groupmtl._storage.archive import NewerFile
from groupmtl._storage.shapes import (
    Place,
    Reader,
    Stored,
)


@dataclass(frozen=True)
class Record:
    cls: type
    fields: dict[str, Reader]
    # What must hold between the fields, each under the fault to report.
    rules: dict[str, Callable[[Any], Any]] = dataclasses.field(default_factory=dict)
    # The class's name for a field, where that is not the format's.
    attributes: dict[str, str] = dataclasses.field(default_factory=dict)

    def write(self, value: Any) -> dict[str, Any]:
        return {name: getattr(value, self.attributes.get(name, name)) for name in self.fields}

    def read(self, stored: dict[str, Any], place: Place) -> Any:
        if unknown := stored.keys() - self.fields.keys():
            raise NewerFile(f"has the field {place.at(min(unknown)).path}, which this release lacks")
        # A model has sizes of its own: add_tasks leaves out the members that have no weight.
        place = Place(place.path, {} if self.cls is Model else place.model_sizes)
        arguments = {
            self.attributes.get(name, name): reader(stored[name], place.at(name))
            for name, reader in self.fields.items()
            if name in stored
        }
        value = self.cls(**arguments)
        for fault, holds in self.rules.items():
            place.require(holds(value), fault)
        return value


RECORDS: dict[str, Record] = {}  # by name. Records refer to each other, so records.py fills it afterwards


def record(kind: type) -> Reader:
    """Reads the record of that class, or of a subclass."""

    def read(value: Any, place: Place) -> Any:
        known = isinstance(value, Stored) and issubclass(RECORDS[value.name].cls, kind)
        place.require(known, "is not the record that belongs there")
        return RECORDS[value.name].read(value.fields, place)

    return read
