"""The public classes that a saved model may name. The layers that define them enter them here."""

from typing import TypeVar

from groupmtl._estimator.docstrings import completed_docstring
from groupmtl._selection.task_scorer import TaskScorer
from groupmtl._support.capabilities import CAPABILITIES

Class = TypeVar("Class", bound=type)

PUBLIC_CLASSES: dict[str, type] = {"task_scorer": TaskScorer}


def public(cls: Class) -> Class:
    """Marks an estimator that users construct, which is then documented in full and can be saved."""
    cls.__doc__ = completed_docstring(cls)
    PUBLIC_CLASSES[cls.__name__] = cls
    return cls


def estimator_classes() -> dict[str, type]:
    """Every estimator by name, in the order of the table of capabilities."""
    names = (model + kind for model in CAPABILITIES for kind in ("Regressor", "Classifier"))
    return {name: PUBLIC_CLASSES[name] for name in names}
