"""The estimators and the small data of the common tests. A row in the table of capabilities joins them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from sklearn.utils import Bunch

from groupmtl._estimator.registry import estimator_classes
from groupmtl._support.capabilities import CAPABILITIES

CLASSES = estimator_classes()
MAIN = {name: cls for name, cls in CLASSES.items() if CAPABILITIES[cls._name].module == "groupmtl"}


def over(classes, ending=""):
    chosen = {name: cls for name, cls in classes.items() if name.endswith(ending)}
    return pytest.mark.parametrize("cls", chosen.values(), ids=chosen.keys())


# The comparison methods share the input path and the search, so they run only what tests a model itself.
every_estimator, main_estimators = over(CLASSES), over(MAIN)
every_classifier, main_classifiers = over(CLASSES, "Classifier"), over(MAIN, "Classifier")
main_regressors = over(MAIN, "Regressor")

STRENGTHS = {"lam": 0.3, "gamma": 0.1, "beta": 0.05, "n_components": 2, "n_groups": 2, "n_small": 1}


def searching(cls, **params):
    """Strengths at "auto", on few folds. A parameter that the estimator lacks is left out."""
    params = {"random_state": 0, "cv": 2, **params}
    if cls._name == "AutoMTL":
        ending = "Classifier" if is_classifier(cls()) else "Regressor"
        params.setdefault(
            "candidates", [CLASSES[model + ending]() for model in ("Independent", "GroupTraceNorm")]
        )
    return cls(**{name: value for name, value in params.items() if name in cls().get_params()})


def fixed(cls, **params):
    """Every strength a number, which is the cheapest fit."""
    if cls._name in ("GAMTL", "GBDSP"):  # flat valleys, in which the default tol stops anywhere
        params.setdefault("tol", 1e-11)
    model = searching(cls, **params)
    for each in [model, *getattr(model, "candidates", ())]:
        names = [name for name in getattr(each, "_strengths", ()) if name not in params]
        each.set_params(**{name: STRENGTHS.get(name, 0.3) for name in names})
    return model


def along(values, model):
    """The model, set to search its last strength over `values` if it has one."""
    for each in [model, *getattr(model, "candidates", ())]:
        each.set_params(**dict.fromkeys(getattr(each, "_strengths", ())[-1:], values))
    return model


def example(cls, n_tasks=4, n_rows=12, n_features=3, seed=0):
    """Long data in task order. Features are multiples of 1/8, which float32 holds exactly."""
    rng = np.random.RandomState(seed)
    task = np.repeat(np.arange(n_tasks), n_rows)
    X = np.round(8 * rng.standard_normal((len(task), n_features))) / 8
    coef = 1 + 0.7 * rng.standard_normal((n_tasks, n_features))
    signal = np.sum(X * coef[task], axis=1) + 0.7 * rng.standard_normal(len(task))
    y = (signal > 0).astype(int) if is_classifier(cls()) else signal
    frame = pd.DataFrame(X).add_prefix("x").assign(id=np.array([f"t{each}" for each in task], dtype=object))
    return Bunch(X=X, y=y, task=task, frame=frame, signal=signal)


def folds_of(row_numbers):
    """Explicit folds that follow a row's number wherever the row is moved, and however often."""
    return [(np.flatnonzero(row_numbers % 2 != k), np.flatnonzero(row_numbers % 2 == k)) for k in (0, 1)]


@cache
def reference(cls):
    """The fit on `example(cls)` that its other forms are compared with. Tests leave it unchanged."""
    data = example(cls)
    return fixed(cls, cv=folds_of(np.arange(len(data.y)))).fit(data.X, data.y, task=data.task)


def response(model, X, **kwargs):
    return (model.decision_function if is_classifier(model) else model.predict)(X, **kwargs)


def assert_same_fit(model, expected, atol=1e-6):
    assert_allclose(model.coef_, expected.coef_, atol=atol, rtol=0)
    assert_allclose(model.intercept_, expected.intercept_, atol=atol, rtol=0)
