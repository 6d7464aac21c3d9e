"""The same data in another form gives the same model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from common.cases import (
    assert_same_fit,
    every_classifier,
    every_estimator,
    example,
    fixed,
    folds_of,
    main_classifiers,
    main_estimators,
    main_regressors,
    reference,
    response,
    searching,
)
from groupmtl._input import features
from groupmtl.datasets import stack_tasks

ROWS = np.arange(48)
# Sums taken in another order may stop a solver an iteration sooner or later.
SOLVER_TOLERANCE = 2e-3


def read_only(array):
    array.setflags(write=False)
    return array


FORMS = {
    "pandas": lambda d: (d.frame, pd.Series(d.y), "id"),
    "shuffled index": lambda d: (d.frame.set_index(ROWS[::-1]), pd.Series(d.y), "id"),
    "nullable": lambda d: (d.frame.convert_dtypes(), pd.Series(d.y).convert_dtypes(), "id"),
    "categories": lambda d: (
        d.frame.astype({"id": pd.CategoricalDtype(["t3", "t9", "t1", "t0", "t2"])}),
        d.y,
        3,
    ),
    "long ids": lambda d: (d.frame.assign(id=d.task + 2**60), d.y, "id"),
    "dates": lambda d: (d.frame.assign(id=pd.to_datetime(d.task, unit="D")), d.y, "id"),
    "polars": lambda d: (pl.DataFrame(d.frame.to_dict("list")), pl.Series(d.y), "id"),
    "float32": lambda d: (np.column_stack([d.task, d.X]).astype(np.float32), d.y, 0),
    "read-only": lambda d: (read_only(np.insert(d.X, 1, d.task, axis=1)), read_only(d.y), 1),
    "strided": lambda d: (np.column_stack([d.X, d.task])[::-1].repeat(2, axis=1)[::-1, ::2], d.y, -1),
    "lists": lambda d: (d.frame.to_numpy().tolist(), d.y.tolist(), 3),
}


@main_estimators
@pytest.mark.parametrize("form", FORMS)
def test_containers(cls, form):
    data = example(cls)
    X, y, column = FORMS[form](data)
    model = fixed(cls, task_column=column, cv=folds_of(ROWS)).fit(X, y)
    assert_same_fit(model, reference(cls), SOLVER_TOLERANCE if form == "float32" else 1e-6)
    assert_allclose(
        response(model, X), np.sum(data.X * model.coef_[data.task], 1) + model.intercept_[data.task]
    )


@main_estimators
def test_lists_of_per_task_arrays(cls):
    data = example(cls)
    X, y, task = stack_tasks(np.split(data.X, 4), np.split(data.y, 4))
    assert_same_fit(fixed(cls, cv=folds_of(ROWS)).fit(X, y, task=task), reference(cls))


@main_estimators
@pytest.mark.parametrize("large", [False, True])
def test_text_boolean_and_integer_columns(cls, large, monkeypatch):
    if large:
        monkeypatch.setattr(features, "MAX_COPIED_CELLS", 0)
    data = example(cls)
    frame = data.frame.assign(x0=data.X[:, 0] > 0, x1=(ROWS % 5).astype(np.uint8), x2=list("abc") * 16)
    encoded = pd.get_dummies(frame.drop(columns="id")).to_numpy(dtype=float)
    model = fixed(cls, task_column="id").fit(frame, data.y)
    expected = fixed(cls).fit(encoded, data.y, task=data.task)
    assert model.coef_names_.tolist() == ["x0", "x1", "x2=a", "x2=b", "x2=c"]
    assert_same_fit(model, expected)
    with pytest.warns(UserWarning, match="'x2'.*contribute zero: 'z'"):
        unseen = response(model, frame.assign(x2="z"))
    assert_allclose(
        unseen, response(model, frame) - np.sum(encoded * model.coef_[data.task], 1, where=ROWS[:5] > 1)
    )


@every_estimator
def test_sparse_features(cls):
    data, model = example(cls), fixed(cls, cv=folds_of(ROWS))
    X = sparse.csr_array(data.X)
    if not get_tags(model).input_tags.sparse:
        with pytest.raises(ValueError, match="sparse"):
            model.fit(X, data.y, task=data.task)
        return
    assert_same_fit(model.fit(X, data.y, task=data.task), reference(cls), 10 * SOLVER_TOLERANCE)
    assert_allclose(response(model, X, task=data.task), response(model, data.X, task=data.task))


@main_estimators
def test_prediction_on_one_row_or_some_tasks(cls):
    data, model = example(cls), reference(cls)
    everything = response(model, data.X, task=data.task)
    for rows in ([30], [47, 13, 46]):
        assert_allclose(response(model, data.X[rows], task=data.task[rows]), everything[rows])


@every_estimator
def test_row_order(cls):
    data, order = example(cls), np.random.RandomState(1).permutation(ROWS)
    model = fixed(cls, cv=folds_of(order)).fit(data.X[order], data.y[order], task=data.task[order])
    assert_same_fit(model, reference(cls), SOLVER_TOLERANCE)


@every_estimator
def test_a_weight_is_a_count_of_rows(cls):
    data, weight = example(cls), np.random.RandomState(1).randint(0, 4, len(ROWS))
    rows = np.repeat(ROWS, weight)
    repeated = fixed(cls, cv=folds_of(rows)).fit(data.X[rows], data.y[rows], task=data.task[rows])
    weighted = fixed(cls, cv=folds_of(ROWS)).fit(data.X, data.y, weight, task=data.task)
    assert_same_fit(weighted, repeated, SOLVER_TOLERANCE)


@every_estimator
def test_two_dimensional_y_equals_the_long_form(cls):
    rng = np.random.RandomState(0)
    X = rng.standard_normal((20, 3))
    y = X @ (1 + rng.standard_normal((3, 4))) + rng.standard_normal((20, 4))
    y = np.where(rng.random_sample(y.shape) < 0.2, np.nan, y > 0 if is_classifier(cls()) else y)
    row, task = np.nonzero(~np.isnan(y))
    wide = fixed(cls, cv=folds_of(np.arange(20)), scale_targets=False)
    wide.fit(X, pd.DataFrame(y, columns=list("dcba")))
    long = fixed(cls, cv=folds_of(row)).fit(X[row], y[row, task], task=task)
    assert wide.tasks_.tolist() == list("dcba")
    assert_same_fit(wide, long, SOLVER_TOLERANCE)
    assert wide.predict(X).shape == y.shape
    assert wide.score(X, y) == pytest.approx(long.score(X[row], y[row, task], task=task), abs=1e-3)


@main_classifiers
@pytest.mark.parametrize("labels", [[-1, 1], [0, 2], [False, True], ["no", "yes"]], ids=str)
def test_labels(cls, labels):
    data, labels = example(cls), np.array(labels)
    model = fixed(cls, cv=folds_of(ROWS)).fit(data.X, labels[data.y], task=data.task)
    assert_same_fit(model, reference(cls))
    expected = labels[reference(cls).predict(data.X, task=data.task)]
    assert_array_equal(model.predict(data.X, task=data.task), expected, strict=True)


@every_classifier
def test_more_than_two_classes(cls):
    data = example(cls)
    y = np.array(list("abc"))[data.X.argmax(axis=1)]
    model = fixed(cls, task_column="id").fit(data.frame, y)
    assert model.coef_.shape == (4, 3, 3)
    probability = model.predict_proba(data.frame)
    assert_allclose(probability.sum(axis=1), 1)
    assert_array_equal(model.classes_[probability.argmax(axis=1)], model.predict(data.frame))
    assert model.score(data.frame, y) > 0.7


@every_estimator
def test_the_origin_does_not_matter(cls):
    data, shift = example(cls), np.array([1e6, -3e4, 7])
    raised = 0 if is_classifier(cls()) else 1e6
    model = fixed(cls, cv=folds_of(ROWS)).fit(data.X + shift, data.y + raised, task=data.task)
    expected = response(reference(cls), data.X, task=data.task)
    assert_allclose(
        response(model, data.X + shift, task=data.task) - raised, expected, atol=3 * SOLVER_TOLERANCE
    )


@main_regressors
def test_the_targets_units_do_not_matter_to_a_search(cls):
    data = example(cls)
    small, large = (searching(cls).fit(data.X, data.y * unit, task=data.task) for unit in (1e-6, 1e6))
    assert_allclose(small.coef_ * 1e6, large.coef_ / 1e6, atol=5 * SOLVER_TOLERANCE)


@main_estimators
def test_a_search_is_reproduced_by_its_seed_and_by_its_choices(cls):
    data = example(cls)
    model = searching(cls).fit(data.X, data.y, task=data.task)
    assert_same_fit(searching(cls, n_jobs=2).fit(data.X, data.y, task=data.task), model)
    again = searching(cls).set_params(**model.best_params_).fit(data.X, data.y, task=data.task)
    assert_same_fit(again, model, SOLVER_TOLERANCE)
