import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LogisticRegression, Ridge

from groupmtl.metrics import error_rate, mae, mean_auc, rmse, task_scorer

RNG = np.random.default_rng(0)
TASK = RNG.choice(["a", "b", "c"], 60, p=[0.2, 0.3, 0.5])
WEIGHT = RNG.integers(0, 4, 60)
LABELS, GUESSES = RNG.choice(["no", "yes"], (2, 60))
VALUES, SCORES = RNG.integers(0, 5, (2, 60)).astype(float)


@pytest.mark.parametrize(
    ("ours", "theirs", "truth", "prediction"),
    [
        (rmse, reference.root_mean_squared_error, VALUES, SCORES),
        (mae, reference.mean_absolute_error, VALUES, SCORES),
        (error_rate, reference.zero_one_loss, LABELS, GUESSES),
        (mean_auc, reference.roc_auc_score, LABELS, SCORES),
    ],
)
def test_measures_match_scikit_learn(ours, theirs, truth, prediction):
    expected = {
        task: theirs(truth[task == TASK], prediction[task == TASK], sample_weight=WEIGHT[task == TASK])
        for task in "abc"
    }
    pooled = theirs(truth, prediction, sample_weight=WEIGHT)
    overall = np.mean(list(expected.values())) if ours is mean_auc else pooled
    assert ours(truth, prediction, task=TASK, sample_weight=WEIGHT, per_task=True) == pytest.approx(expected)
    assert ours(truth, prediction, task=TASK, sample_weight=WEIGHT) == pytest.approx(overall)

    wide = pd.DataFrame({task: pd.Series(truth).where(task == TASK) for task in "cab"})
    repeated = np.column_stack([prediction] * 3)
    assert ours(wide, repeated, sample_weight=WEIGHT, per_task=True) == pytest.approx(expected)


def test_auc_leaves_out_a_task_with_one_class():
    with pytest.warns(UndefinedMetricWarning, match="'b'"):
        assert mean_auc([0, 1, 1], [0.1, 0.2, 0.0], task=list("aab")) == 1


@pytest.mark.parametrize(
    ("measure", "prediction", "message"),
    [(rmse, [1], "shape"), (mae, [1, np.nan], "NaN"), (error_rate, [0.2, 0.9], "continuous")],
)
def test_wrong_predictions_are_refused(measure, prediction, message):
    with pytest.raises(ValueError, match=message):
        measure([0, 1], prediction)


X = np.column_stack([np.unique(TASK, return_inverse=True)[1], SCORES])


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"scoring": "neg_mean_squared_error"},
        {"scoring": reference.get_scorer("neg_mean_squared_error")},
        {"scoring": reference.mean_squared_error, "greater_is_better": False},
    ],
)
def test_scorer_gives_each_task_one_vote(arguments):
    model = Ridge().fit(X, VALUES)
    errors = rmse(VALUES, model.predict(X), task=TASK, sample_weight=WEIGHT, per_task=True)
    scorer = pickle.loads(pickle.dumps(task_scorer(**arguments, task_column=0)))
    assert scorer(model, X, VALUES, WEIGHT) == pytest.approx(-np.mean(np.square(list(errors.values()))))


def test_scorer_copes_with_a_task_of_one_class():
    labels = np.where(TASK == "a", "no", LABELS)
    model = LogisticRegression().fit(X, labels)
    probability = model.predict_proba(X)[:, 1]
    losses = -np.log(np.where(labels == "yes", probability, 1 - probability))
    expected = -np.mean([losses[task == TASK].mean() for task in "abc"])
    assert task_scorer("neg_log_loss", task_column=0)(model, X, labels) == pytest.approx(expected)
    both = TASK != "a"
    expected = mean_auc(labels[both], probability[both], task=TASK[both])
    assert task_scorer("roc_auc", task_column=0)(model, X, labels) == pytest.approx(expected)


def test_scorer_refuses_a_misspelt_name_at_once():
    with pytest.raises(ValueError, match="not a valid scoring value"):
        task_scorer("rmse")
