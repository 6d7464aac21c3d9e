"""Natural calls that could give a wrong answer without a word."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold

import groupmtl
from groupmtl import HTEMTLRegressor, IndependentClassifier, IndependentRegressor
from groupmtl.metrics import error_rate, mae, mean_auc, rmse, task_scorer
from oracles import fit, low_rank_tasks

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("metric", [rmse, mae, mean_squared_error, error_rate, log_loss])
def test_task_scorer_negates_errors(metric):
    classify = metric in (error_rate, log_loss)
    data = low_rank_tasks(classify, rows=(40, 50))
    cls = IndependentClassifier if classify else IndependentRegressor
    model = fit(cls(lam=[0.01, 1e4], scoring=task_scorer(metric), random_state=0), data)
    assert model.best_params_["lam"] == 0.01


def test_task_scorer_gives_the_auc_scores_and_not_labels():
    data = low_rank_tasks(True, rows=(40, 50))
    model = fit(IndependentClassifier(lam=1.0), data)
    expected = mean_auc(data.y, model.predict_proba(data.X, task=data.task), task=data.task)
    assert task_scorer(mean_auc)(model, data.X, data.y, task=data.task) == pytest.approx(expected)


def test_a_bare_metric_is_no_scoring():
    with pytest.raises(ValueError, match="task_scorer"):
        fit(IndependentRegressor(scoring=rmse), low_rank_tasks())


def test_metrics_match_columns_by_name_and_labels_by_kind():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [5.0, 7.0]})
    assert rmse(frame, frame[["b", "a"]]) == 0
    with pytest.raises(ValueError, match="both be text"):
        error_rate([0, 1], ["0", "1"])


def test_score_warns_of_unknown_labels():
    data = low_rank_tasks(True)
    with pytest.warns(UserWarning, match="count as errors: -1"):
        fit(IndependentClassifier(lam=1.0), data).score(data.X, 2 * data.y - 1, task=data.task)


def test_folds_that_hold_out_whole_tasks_warn():
    data = low_rank_tasks(n_tasks=12)
    with pytest.warns(UserWarning, match="training fold lacks.*TaskKFold"):
        fit(IndependentRegressor(cv=KFold(3)), data)
    fit(IndependentRegressor(cv=KFold(3), unknown_task="ignore"), data)
    fit(IndependentRegressor(cv=KFold(3, shuffle=True, random_state=0)), data)


def test_no_cv_is_the_default():
    fits = [fit(IndependentRegressor(cv=cv, random_state=0), low_rank_tasks()) for cv in (None, 5)]
    np.testing.assert_array_equal(*(each.cv_results_["mean_test_score"] for each in fits))


def test_targets_in_different_units_warn():
    X = low_rank_tasks().X
    model = HTEMTLRegressor(lam=1, gamma=1, beta=1).fit(X, X[:, :4] * [1, 5, 0, 1])
    with pytest.warns(UserWarning, match="Column 3 of y"):
        model.fit(X, X[:, :4] * [1, 1, 1, 1000])


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("{},5", "numbers"), ("${}.50", "numbers"), ("{} %", "numbers"), ("2020-01-1{}", "dates")],
)
def test_formatted_numbers_and_dates_are_not_encoded(pattern, message):
    frame = pd.DataFrame({"x": [pattern.format(row % 4) for row in range(20)]})
    with pytest.raises(ValueError, match=f"{message} stored as text in column 'x'"):
        IndependentRegressor().fit(frame, np.arange(20.0))


def test_a_number_that_is_one_columns_name_and_anothers_position():
    frame = pd.DataFrame(np.eye(3), columns=[1, 2, 3])
    with pytest.raises(ValueError, match="read as a position"):
        IndependentRegressor(task_column=2).fit(frame, np.arange(3.0))


def test_task_ids_cannot_be_reordered_in_place():
    with pytest.raises(ValueError, match="read-only"):
        fit(IndependentRegressor(lam=1.0), low_rank_tasks()).tasks_.sort()


def test_plot_needs_no_import_of_its_own(monkeypatch):
    monkeypatch.delitem(vars(groupmtl), "plot", raising=False)
    assert callable(groupmtl.plot.convergence)
