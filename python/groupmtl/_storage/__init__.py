"""Saved models: a versioned file without pickle. docs/saved-models.md describes it."""

import inspect
import os
import warnings
from typing import Any

from sklearn import model_selection as sklearn_selection

from groupmtl import model_selection
from groupmtl._data.problem import ModelSpace, Setting, Solution
from groupmtl._fitted import Fitted, FittedAttributes, Model
from groupmtl._input import Schema
from groupmtl._selection.evaluation import TaskScorer
from groupmtl._storage import archive
from groupmtl._storage.values import Decoder, Encoder, Unstorable
from groupmtl._support.capabilities import estimator_classes

# The names on the left, and the classes' field names, are the format. A class may move or be renamed. A new
# field needs a default, so that earlier files still open.
_RECORDS: dict[str, type] = {
    "fitted": Fitted,
    "schema": Schema,
    "model": Model,
    "setting": Setting,
    "space": ModelSpace,
    "solution": Solution,
    "task_scorer": TaskScorer,
    "TaskKFold": model_selection.TaskKFold,
    "TaskTimeSeriesSplit": model_selection.TaskTimeSeriesSplit,
}


def _classes() -> dict[str, type]:
    splitters = {
        name: cls
        for name, cls in vars(sklearn_selection).items()
        if inspect.isclass(cls) and hasattr(cls, "get_n_splits")
    }
    return splitters | estimator_classes() | _RECORDS


class Storable(FittedAttributes):
    def save(self: Any, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, for `groupmtl.load`. A failure leaves an earlier file whole.

        A parameter that is code, such as a scoring function, is left at its default with a warning. Only
        fitting again would use it.
        """
        from groupmtl import __version__  # the package imports this module first

        fitted, encoder = self._require_fitted(), Encoder(_classes())
        name = type(self).__name__
        if type(self) not in encoder.names:
            raise TypeError(f"save takes groupmtl's own estimators, and {name} is a subclass. Use pickle.")
        try:
            document = {"written_by": __version__, "estimator": name, "fitted": encoder.encode(fitted)}
        except Unstorable as error:
            raise TypeError(
                f"Cannot save the task ids, labels or levels: {error}. Convert them to text or integers."
            ) from None
        document["parameters"] = {}
        for parameter, value in self.get_params(deep=False).items():
            try:
                document["parameters"][parameter] = encoder.encode(value)
            except Unstorable as error:
                message = f"{parameter} is not saved: {error}. The loaded model has its default."
                warnings.warn(message, stacklevel=2)
        archive.write(path, document, encoder.arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one. The file holds no code."""
    with archive.read(path) as (document, read_array):
        estimators = estimator_classes()
        if document["estimator"] not in estimators:
            raise archive.NewerFile(f"holds a {document['estimator']}, which this release lacks")
        decoder = Decoder(_classes(), read_array)
        parameters = {name: decoder.decode(value) for name, value in document["parameters"].items()}
        estimator = estimators[document["estimator"]](**parameters)
        fitted = decoder.decode(document["fitted"])
        if fitted.model.coefficients.shape[1:] != (
            len(fitted.schema.tasks) + 1,
            len(fitted.schema.coef_names) + 1,
        ):
            raise ValueError("its coefficients do not match its tasks and features")
        estimator._fitted = fitted
        return estimator
