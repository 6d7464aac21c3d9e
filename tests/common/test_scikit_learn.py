"""Each estimator among scikit-learn's own tools."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.inspection import permutation_importance
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from common.cases import (
    MAIN,
    assert_same_fit,
    every_estimator,
    example,
    fixed,
    main_estimators,
    reference,
    response,
    searching,
)
from groupmtl.metrics import task_scorer
from groupmtl.model_selection import TaskKFold, TaskTimeSeriesSplit


def scorer_name(cls):
    return "neg_log_loss" if is_classifier(cls()) else "neg_mean_absolute_error"


@every_estimator
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(cls):
    results = check_estimator(fixed(cls), on_fail=None, legacy=cls in MAIN.values())
    assert {
        each["check_name"]: str(each["exception"]) for each in results if each["status"] == "failed"
    } == {}
    assert sum(each["status"] == "passed" for each in results) >= (40 if cls in MAIN.values() else 10)


@every_estimator
def test_pickle_and_clone(cls):
    data, model = example(cls), reference(cls)
    assert_same_fit(pickle.loads(pickle.dumps(model)), model, atol=0)
    assert not hasattr(clone(model), "coef_")
    assert_same_fit(clone(model).fit(data.X, data.y, task=data.task), model, atol=1e-9)


@main_estimators
def test_grid_search_over_a_pipeline(cls):
    data = example(cls)
    scale = ColumnTransformer(
        [("scale", StandardScaler(), ["x0", "x1", "x2"])],
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    pipeline = Pipeline(
        [("columns", scale.set_output(transform="pandas")), ("model", fixed(cls, task_column="id"))]
    )
    name = scorer_name(cls)
    search = GridSearchCV(
        pipeline,
        {"model__fit_intercept": [False, True]},
        scoring={"pooled": name, "by_task": task_scorer(name)},
        refit="pooled",
        cv=TaskKFold(2, task_column="id", random_state=0),
        error_score="raise",
    ).fit(data.frame, data.y)
    # Every task has six test rows, so the mean over tasks is the mean over rows.
    assert_allclose(search.cv_results_["mean_test_by_task"], search.cv_results_["mean_test_pooled"])
    assert search.best_estimator_[-1].tasks_.tolist() == ["t0", "t1", "t2", "t3"]
    assert search.predict(data.frame[:1]).shape == (1,)


@main_estimators
def test_a_pipeline_that_scales_the_task_column_is_caught(cls):
    data = example(cls)
    with pytest.raises(ValueError, match="pipeline has scaled or moved"):
        make_pipeline(StandardScaler(), fixed(cls, task_column=0)).fit(np.c_[data.task, data.X], data.y)


@main_estimators
def test_cross_val_predict(cls):
    data, model = example(cls), fixed(cls, task_column="id")
    cv = TaskKFold(2, task_column="id", random_state=0)
    method = "predict_proba" if is_classifier(model) else "predict"
    predicted = cross_val_predict(model, data.frame, data.y, cv=cv, method=method)
    train, test = next(cv.split(data.frame, data.y))
    model.fit(data.frame.iloc[train], data.y[train])
    assert_allclose(predicted[test], getattr(model, method)(data.frame.iloc[test]))


@main_estimators
def test_permutation_importance(cls):
    data = example(cls)
    frame = data.frame.assign(x2=1.0)
    model = fixed(cls, task_column="id").fit(frame, data.y)
    importance = permutation_importance(model, frame, data.y, n_repeats=2, random_state=0).importances_mean
    assert importance[0] > 0 == importance[2]


@main_estimators
def test_task_scorer_lets_a_grid_search_skip_holes(cls):
    data = example(cls)
    y = np.column_stack([data.y, data.y]).astype(float)
    y[::3, 0] = y[1::4, 1] = np.nan
    scorer = task_scorer(scorer_name(cls))
    grid = {"fit_intercept": [True]}
    search = GridSearchCV(fixed(cls), grid, scoring=scorer, cv=TaskKFold(2), error_score="raise").fit(
        data.X, y
    )
    if is_classifier(search):
        losses = -np.log(np.abs(1 - y - search.predict_proba(data.X)))
    else:
        losses = np.abs(y - search.predict(data.X))
    assert search.score(data.X, y) == pytest.approx(-np.nanmean(losses, axis=0).mean())


@main_estimators
def test_task_is_routed(cls):
    data, cv = example(cls), TaskKFold(2, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            fixed(cls).set_fit_request(task=True).set_score_request(task=True).set_predict_request(task=True)
        )
        params = {"task": data.task, "groups": data.task}
        routed = [
            cross_validate(model, data.X, data.y, cv=cv, params=params, scoring=scoring, error_score="raise")
            for scoring in (None, task_scorer(scorer_name(cls)))
        ]
        pipeline = make_pipeline(StandardScaler(), model).fit(data.X, data.y, task=data.task)
        assert pipeline.predict(data.X, task=data.task).shape == data.y.shape
    splits = list(cv.split(data.X, data.y, data.task))
    scoring = {"own": "accuracy" if is_classifier(model) else "r2", "named": scorer_name(cls)}
    expected = cross_validate(fixed(cls, task_column="id"), data.frame, data.y, cv=splits, scoring=scoring)
    assert_allclose([each["test_score"] for each in routed], [expected["test_own"], expected["test_named"]])


@main_estimators
def test_the_validation_set_is_routed_through_a_pipeline(cls):
    data = example(cls)
    X, y, task = data.X[::2], data.y[::2], data.task[::2]
    held_out = {"y_val": data.y[1::2], "task_val": data.task[1::2]}
    with sklearn.config_context(enable_metadata_routing=True):
        model = searching(cls).set_fit_request(task=True, X_val=True, y_val=True, task_val=True)
        pipeline = Pipeline([("scale", StandardScaler()), ("model", model)], transform_input=["X_val"])
        pipeline.fit(X, y, task=task, X_val=data.X[1::2], **held_out)
    scale = pipeline[0].transform
    assert_same_fit(model, searching(cls).fit(scale(X), y, task=task, X_val=scale(data.X[1::2]), **held_out))
    assert "split1_test_score" not in model.cv_results_


@main_estimators
def test_a_splitter_is_used_as_given(cls):
    data = example(cls)
    lam = {"lam": [0.1, 1.0], "task_column": "id", "scoring": get_scorer(scorer_name(cls))}
    for splitter in (TaskTimeSeriesSplit(2, task_column="id"), KFold(2, shuffle=True, random_state=0)):
        by_splitter, by_list = (
            fixed(cls, cv=cv, **lam).fit(data.frame, data.y)
            for cv in (splitter, list(splitter.split(data.frame)))
        )
        assert_array_equal(response(by_splitter, data.frame), response(by_list, data.frame))
