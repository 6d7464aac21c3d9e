"""Saved models: a versioned file without pickle. docs/saved-models.md describes it.

archive    the ZIP container, written atomically
values     Python values to and from JSON
record     how one class's fields are read and checked
records    the fields of a fitted model, by the names and shapes that the format gives them
           (those of its terms are in term_records)
states     the arrays that particular models keep
shapes     the checks that records and states are written in
version1   release 0.1.0's records, as today's
"""

import inspect
import os
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from sklearn import model_selection

from groupmtl._fitted import Fitted
from groupmtl._storage import archive, version1
from groupmtl._storage.records import RECORDS, read_fitted
from groupmtl._storage.shapes import Stored
from groupmtl._storage.values import Decoder, Encoder, Unstorable
from groupmtl._support.version import VERSION


def _with_splitters(classes: Mapping[str, type]) -> dict[str, type]:
    splitters = {
        name: cls
        for name, cls in vars(model_selection).items()
        if inspect.isclass(cls) and hasattr(cls, "get_n_splits")
    }
    return splitters | dict(classes)


def write_estimator(
    path: str | os.PathLike[str], estimator: Any, fitted: Fitted, classes: Mapping[str, type]
) -> None:
    """`classes` are the public ones, which are stored as their names and their constructors' arguments."""
    encoder, name = Encoder(_with_splitters(classes)), type(estimator).__name__
    if type(estimator) not in encoder.names:
        raise TypeError(f"save takes groupmtl's own estimators, and {name} is a subclass. Use pickle.")
    try:
        document = {"written_by": VERSION, "estimator": name, "fitted": encoder.encode(fitted)}
    except Unstorable as error:
        raise TypeError(
            f"Cannot save the task ids, labels or levels: {error}. Convert them to text or integers."
        ) from None
    document["parameters"] = {}
    for parameter, value in estimator.get_params(deep=False).items():
        try:
            document["parameters"][parameter] = encoder.encode(value)
        except Unstorable as error:
            message = f"{parameter} is not saved: {error}. The loaded model has its default."
            warnings.warn(message, stacklevel=3)
    archive.write(path, document, encoder.arrays)


def read_estimator(path: str | os.PathLike[str], classes: Mapping[str, type]) -> Any:
    with archive.read(path) as (document, read_array):
        if document["estimator"] not in classes:
            raise archive.NewerFile(f"holds a {document['estimator']}, which this release lacks")
        unread = {name: partial(Stored.of, name) for name in RECORDS}
        decoder = Decoder(_with_splitters(classes) | unread, read_array)
        parameters = {name: decoder.decode(value) for name, value in document["parameters"].items()}
        stored = decoder.decode(document["fitted"])
        if document["version"] == 1:
            version1.upgrade(stored)
        return classes[document["estimator"]](**parameters)._restore(read_fitted(stored))
