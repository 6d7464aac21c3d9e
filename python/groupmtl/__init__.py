"""Grouped multi-task learning on a C++ core."""

import importlib
import os
from types import ModuleType
from typing import Any

from groupmtl import baselines, datasets, kernels, metrics, model_selection
from groupmtl._estimator.registry import PUBLIC_CLASSES as _PUBLIC_CLASSES
from groupmtl._models.auto import AutoMTLClassifier, AutoMTLRegressor
from groupmtl._models.bigmtl import BiGMTLClassifier, BiGMTLRegressor
from groupmtl._models.hierarchical import HierarchicalClassifier, HierarchicalRegressor
from groupmtl._models.htemtl import HTEMTLClassifier, HTEMTLRegressor
from groupmtl._models.independent import IndependentClassifier, IndependentRegressor
from groupmtl._models.joint_lasso import JointLassoClassifier, JointLassoRegressor
from groupmtl._models.trace_norm import GroupTraceNormClassifier, GroupTraceNormRegressor
from groupmtl._storage import read_estimator as _read_estimator
from groupmtl._support.version import VERSION as _VERSION

__version__ = _VERSION

__all__ = [
    "AutoMTLClassifier",
    "AutoMTLRegressor",
    "BiGMTLClassifier",
    "BiGMTLRegressor",
    "GroupTraceNormClassifier",
    "GroupTraceNormRegressor",
    "HTEMTLClassifier",
    "HTEMTLRegressor",
    "HierarchicalClassifier",
    "HierarchicalRegressor",
    "IndependentClassifier",
    "IndependentRegressor",
    "JointLassoClassifier",
    "JointLassoRegressor",
    "baselines",
    "datasets",
    "kernels",
    "load",
    "metrics",
    "model_selection",
]


_PUBLIC_CLASSES.update(
    TaskKFold=model_selection.TaskKFold, TaskTimeSeriesSplit=model_selection.TaskTimeSeriesSplit
)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one. The file holds no code."""
    return _read_estimator(path, _PUBLIC_CLASSES)


def __getattr__(name: str) -> ModuleType:
    """`groupmtl.plot` is imported on first use, because Matplotlib is optional."""
    if name == "plot":
        return importlib.import_module("groupmtl.plot")
    raise AttributeError(f"module 'groupmtl' has no attribute {name!r}")
