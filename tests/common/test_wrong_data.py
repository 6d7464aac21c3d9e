"""Wrong data gets a message that names the column or task, and the fitted model stays as it was."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from common.cases import every_estimator, example, fixed, main_estimators, reference, response


def with_hole(values):
    return pd.Series(values).mask(np.arange(len(values)) == 5)


@every_estimator
def test_a_refused_fit_names_the_cause_and_changes_nothing(cls):
    data = example(cls)
    frame, y = data.frame, data.y
    model = fixed(cls, missing="error", task_column="id").fit(frame, y)
    before = response(model, frame)
    for message, *arguments in [
        ("NaN.*'x1'.*row 5.*Impute", frame.assign(x1=with_hole(frame.x1)), y),
        ("infinity.*'x1'", frame.assign(x1=np.inf), y),
        ("NaN.*in y, at row 5", frame, with_hole(y)),
        ("numbers stored as text.*'x2'", frame.astype({"x2": str}), y),
        ("'note'.*nearly unique", frame.assign(note=[f"n{row}" for row in frame.index]), y),
        ("task id is missing.*'id'.*row 5", frame.assign(id=with_hole(frame.id)), y),
        ("'id'.*not integers.*pipeline", frame.assign(id=data.task / 3), y),
        ("No usable target for task 't2'", frame, y, data.task != 2),
        ("48 rows and y has 47", frame, y[1:]),
        ("0 sample", frame[:0], y[:0]),
        ("named twice", frame, np.column_stack([y, y])),
        ("'id' is not a column", frame.drop(columns="id"), y),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    assert_array_equal(response(model, frame), before)
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- z\n.*missing:\n- x0"):
        model.predict(frame.rename(columns={"x0": "z"}))


@every_estimator
def test_a_negative_strength_is_named(cls):
    data = example(cls)
    strengths = {"lam", "gamma", "beta", "mu", "alpha", "intercept_penalty"} & cls().get_params().keys()
    for name in (*sorted(strengths | set(getattr(cls(), "_strengths", ()))), "unknown_task"):
        with pytest.raises(ValueError, match=name):
            fixed(cls, **{name: -1}).fit(data.X, data.y, task=data.task)


@main_estimators
def test_prediction_needs_a_task(cls):
    with pytest.raises(ValueError, match="needs each row's task"):
        reference(cls).predict(example(cls).X)


@main_estimators
def test_an_unknown_task_gets_the_population_model(cls):
    model, X = copy.deepcopy(reference(cls)), example(cls).X[:2]
    with pytest.warns(UserWarning, match="77.*TaskKFold"):
        values = response(model, X, task=[77, 1])
    typical = X[0] @ model.population_coef_ + model.population_intercept_
    if cls.__name__ in ("HierarchicalClassifier", "AutoMTLClassifier"):  # an average is less extreme
        assert 0 < values[0] / typical < 1
    else:
        assert_allclose(values[0], typical)
    assert_allclose(values[1], X[1] @ model.coef_[1] + model.intercept_[1])
    with warnings.catch_warnings(action="error"):
        model.set_params(unknown_task="ignore").predict(X, task=[77, 1])
    with pytest.raises(ValueError, match="77"):
        model.set_params(unknown_task="error").predict(X, task=[77, 1])
